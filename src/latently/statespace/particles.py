"""The bootstrap particle filter, and a smoother that draws paths back through its particles."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from latently._core.arrays import Array, draw_categories
from latently._core.checks import fits_in_memory
from latently._core.errors import ConvergenceWarning, warn
from latently.inference.kalman.passes import Series, StateMoments
from latently.inference.kalman.system import root
from latently.statespace.linearised import Function, Noises

_FEWEST_EFFECTIVE = 2  # particles, under which the cloud has no spread to speak of
_MOST_PATHS = 500
_MOST_PAIRS = 2**20  # of a path and a particle, at one step


class Cloud(NamedTuple):
    """The filter's particles at one step."""

    points: Array  # (N, n)
    weights: Array
    score: float  # the log of an estimate of the step's likelihood given its past


class Swarm:
    """A function applied to all particles: in one call, for as long as that proves right."""

    def __init__(self, function: Function) -> None:
        self._function, self._takes_columns = function, True

    def __call__(self, points: Array, inputs: Array) -> Array:
        function = self._function
        # With as many particles as states, an array along the wrong axis would go unnoticed.
        if self._takes_columns and len(points) > max(points.shape[1], function.size):
            probes = [0, len(points) // 2, -1]
            expected = function.at(points[probes], inputs)
            try:
                columns = function.call(points.T.copy(), *[inputs[:, None]] * bool(len(inputs)))
                values = function.checked(columns, (function.size, len(points)), function.name).T
                if np.allclose(values[probes], expected, rtol=1e-10, atol=0):
                    return values
            except Exception:  # the function is for one state at a time
                pass
            self._takes_columns = False
        return function.at(points.copy(), inputs)


def clouds(
    f: Function, g: Function, noises: Noises, series: Series, count: int, rng: np.random.Generator
) -> Iterator[Cloud]:
    """The particles at each step. They are resampled when half their weight has gathered."""
    fits_in_memory(8 * count * (f.size + g.size), f"{count:,} particles", "Use fewer.")
    move, observe, shocks = Swarm(f), Swarm(g), root(noises.transition_cov)
    whiteners: dict[bytes, tuple[Array, float]] = {}
    has_collapsed = False
    for first, stop in pairwise(series.bounds):
        points = rng.standard_normal((count, f.size)) @ root(noises.initial_cov)
        points, weights = points + noises.initial_mean, np.full(count, 1 / count)
        for t in range(first, stop):
            if t > first:
                if weights @ weights > 2 / count:
                    points, weights = points[_resampled(weights, rng)], np.full(count, 1 / count)
                points = move(points, series.inputs[t]) + rng.standard_normal(points.shape) @ shocks
            seen, score = ~np.isnan(series.y[t]), 0.0
            if seen.any():
                if (key := seen.tobytes()) not in whiteners:
                    noise = noises.observation_cov[np.ix_(seen, seen)]
                    whiteners[key] = _whitener(noise, "observation_cov", "filter")
                whitener, constant = whiteners[key]
                errors = (series.y[t] - observe(points, series.inputs[t]))[:, seen] @ whitener
                weights, mass = _reweighted(weights, -0.5 * np.einsum("ij,ij->i", errors, errors))
                score = float(mass) + constant
                if not has_collapsed and weights @ weights > 1 / _FEWEST_EFFECTIVE:
                    has_collapsed = True
                    _warn_of_collapse(t - first)
            yield Cloud(points, weights, score)


def _warn_of_collapse(step: int) -> None:
    warn(
        f"At step {step} the weight fell on a single particle, so spreads and likelihoods are "
        'unreliable. Use more n_particles, a narrower initial_cov, or method="unscented".',
        ConvergenceWarning,
    )


def _resampled(weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling: evenly spaced marks, with one random shift."""
    marks = (rng.random() + np.arange(len(weights))) / len(weights)
    return np.minimum(np.cumsum(weights).searchsorted(marks), len(weights) - 1)


def _reweighted(weights: Array, log_factors: Array) -> tuple[Array, Array]:
    """The weights times the factors, normalised along the last axis, and the log of their sum."""
    logs = np.where(weights > 0, log_factors, -np.inf)
    peak = logs.max(axis=-1, keepdims=True)
    products = weights * np.exp(logs - peak)
    total = products.sum(axis=-1, keepdims=True)
    return products / total, (peak + np.log(total))[..., 0]


def _whitener(cov: Array, name: str, task: str) -> tuple[Array, float]:
    """W such that noise @ W is standard, and the log-density of zero."""
    if not root(cov).any(axis=1).all():
        raise ValueError(
            f"The particle {task} weighs particles by a density, so {name} must not be singular. "
            'method="unscented" allows that.'
        )
    factor = np.linalg.cholesky(cov)
    constant = -np.log(factor.diagonal()).sum() - 0.5 * len(cov) * math.log(2 * math.pi)
    return solve_triangular(factor, np.eye(len(cov)), lower=True).T, constant


def moments_of(sets: Iterator[tuple[Array, Array]]) -> StateMoments:
    """The mean and covariance of each set of weighted points."""
    means, covs = [], []
    for points, weights in sets:
        means.append(weights @ points)
        scaled = (points - means[-1]) * np.sqrt(weights)[:, None]
        covs.append(scaled.T @ scaled)
    return StateMoments(np.array(means), np.array(covs), np.empty(0))


def smoothed_backwards(
    filtered: list[Cloud], f: Function, noises: Noises, series: Series, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """The particles under their smoothed weights, from the last step to the first."""
    whitener = _whitener(noises.transition_cov, "transition_cov", "smoother")[0]
    move, lasts = Swarm(f), set((series.bounds - 1).tolist())
    count = max(min(_MOST_PATHS, _MOST_PAIRS // len(filtered[0].points)), 100)
    paths = np.empty(0)
    for t in reversed(range(len(filtered))):
        points, weights, _ = filtered[t]
        chances, rows = weights[None], np.zeros(count, np.intp)
        if t not in lasts:
            centre = paths.mean(axis=0)
            aims = (move(points, series.inputs[t + 1]) - centre) @ whitener
            closeness = (paths - centre) @ whitener @ aims.T - 0.5 * (aims**2).sum(axis=1)
            chances, rows = _reweighted(weights, closeness)[0], np.arange(count)
        paths = points[draw_categories(chances, rows, rng)]
        yield points, chances.mean(axis=0)
