"""Stepwise EM for a linear model, whose statistics are of residuals and so go out of date."""

from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.workers import Workers
from latently.distributions.gaussian.ellipsoids import raised_to_floor
from latently.inference.stepwise import blend, plain
from latently.statespace.learning import LinearProblem
from latently.statespace.parameters import Parameters
from latently.statespace.statistics import Origins, Statistics


def learn_batch(
    problem: LinearProblem, earlier: dict[str, Any] | None, weight_seen: float, n_jobs: int | None
) -> tuple[Parameters, dict[str, Any]]:
    """The next parameters from those that the problem was given, and what to keep for later."""
    params = problem.start(np.random.default_rng(0), 0)
    if earlier is not None and "initial_cov" in problem.freedom.free:
        params = _with_room_to_start(params, earlier["values"]["start"][-1, -1])
    with Workers(n_jobs) as workers:
        statistics = problem.measure(params, workers, True)[0]
    if earlier is not None:
        before = _rebased(
            Statistics(**earlier["values"]),
            _coefficients(params),
            earlier["coefficients"],
            problem.origins,
            Origins(**earlier["origins"]),
        )
        statistics = blend(before, statistics, weight_seen, problem, is_exact=False)
    return problem.m_step(statistics, params), kept(statistics, params, problem)


def _with_room_to_start(params: Parameters, n_sequences: float) -> Parameters:
    """A few sequences can leave `initial_cov` singular, from which EM would never recover."""
    if params.noise_loading is not None or "transition_cov" in params.varying:
        return params
    fading = min((params.n_states + params.n_outputs) / n_sequences, 1.0)
    least = np.maximum(params.transition_cov.diagonal() * fading, 1e-300)
    return replace(params, initial_cov=raised_to_floor(params.initial_cov[None], least)[0])


def kept(statistics: Statistics, params: Parameters, problem: LinearProblem) -> dict[str, Any]:
    """Statistics that were gathered under these parameters, as plain arrays."""
    return {
        "values": plain(statistics),
        "origins": plain(problem.origins),
        "coefficients": _coefficients(params),
    }


def _coefficients(params: Parameters) -> dict[str, Array]:
    """Of each regression, with the constant last. What varies is held, so any step does."""
    firsts: dict[str, Any] = {name: stack[0] for name, stack in params.varying.items()}
    own = replace(params, **firsts)
    return {
        "start": own.initial_mean[:, None],
        "moves": own.effects,
        "outputs": np.column_stack([own.observation, own.offset]),
    }


def _rebased(
    statistics: Statistics,
    coefficients: dict[str, Array],
    old_coefficients: dict[str, Array],
    origins: Origins,
    old_origins: Origins,
) -> Statistics:
    """The same sums for the residuals of new coefficients, and regressors about new origins."""
    grams = {}
    for name, gram in vars(statistics).items():
        change = coefficients[name] - old_coefficients[name]
        origin, old = (getattr(each, name, np.empty(0)) for each in (origins, old_origins))
        size, linear = len(change), np.eye(len(gram))
        linear[:size, size:] = -change
        linear[:size, -1] -= change[:, :-1] @ old
        linear[size:-1, -1] = old - origin
        grams[name] = linear @ gram @ linear.T
    return Statistics(**grams)
