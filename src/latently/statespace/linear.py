"""Exact inference for any estimator whose model is linear and Gaussian."""

from typing import Any, Unpack

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, whole_number
from latently._core.sequences import Arrangement
from latently.inference.kalman.passes import (
    FILTERED,
    SCORES,
    SMOOTHED,
    Pass,
    Series,
    StateMoments,
    propagate,
)
from latently.inference.kalman.system import root
from latently.statespace.estimator import StateEstimator, extended, refuse_impossible
from latently.statespace.parameters import Parameters, apply
from latently.statespace.reading import Layout, Training
from latently.statespace.results import RunawayError, refuse_overflow
from latently.statespace.tracking import Tracker

_MORE_STEPS = (
    "It needs more observed steps, fewer states (as from fewer harmonics), or a finite initial_cov."
)


class LinearEstimator(StateEstimator):
    """The Kalman filter and smoother on a subclass's matrices."""

    def _current(self) -> Parameters:
        """The matrices as the attributes now stand: a caller may have edited them."""
        raise NotImplementedError

    def _start(self, series: Series, level: int = 0) -> Pass:
        return self._current().start(series, level, getattr(self, "n_jobs", None))

    def _total(self, series: Series) -> float:
        run = _refuse_too_short(self._start(series))
        total = run.run()
        refuse_overflow(run.states)
        return total

    def _scores(self, series: Series) -> Array:
        run = _refuse_too_short(self._start(series, SCORES))
        run.run()
        refuse_overflow(run.states)
        return run.records.scores

    def _moments(self, series: Series, arrangement: Arrangement, smooth: bool) -> StateMoments:
        run = self._start(series, SMOOTHED if smooth else FILTERED)
        moments = conditioned(run, arrangement, must_resolve=smooth).moments()
        if run.is_blurred:
            raise RunawayError
        return moments

    def _signal(
        self, mean: Array, cov: Array, series: Series, steps: Array
    ) -> tuple[Array, Array, Array]:
        return _signal(self._current().at(series, steps), mean, cov)

    def _ahead(
        self, series: Series, arrangement: Arrangement, inputs: Array
    ) -> tuple[Array, Array, Array]:
        params = self._current().spanning(int(np.diff(series.bounds).max()), inputs.shape[1])
        so_far = conditioned(params.start(series, 0, getattr(self, "n_jobs", None)), arrangement)
        if params.varying:
            longer, future = extended(series, inputs)
            run = params.start(longer, FILTERED)
        else:
            # A first step makes no move, so one blank step stands for each sequence so far.
            count = len(inputs)
            blank = np.full((count, params.n_outputs), np.nan)
            longer, future = extended(Series(blank, inputs[:, 0], np.arange(count + 1)), inputs)
            run = Pass(params.kept_system, so_far.states, longer, FILTERED)
        run.run()
        mean, cov, _ = run.moments()
        return _signal(params.at(longer, future), mean[future], cov[future])

    def _simulate(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        count = len(inputs)
        params = self._current().spanning(count)
        n, shocks, effects = params.n_states, params.shocks, params.effects
        moves = apply(shocks.mT, rng.standard_normal((count, shocks.shape[-2])))
        moves += apply(effects[..., n:], np.column_stack([inputs, np.ones(count)]))
        first = root(np.nan_to_num(params.initial_cov, posinf=0.0))
        moves[0] = params.initial_mean + rng.standard_normal(n) @ first
        states = propagate(params.transition, moves)
        errors = rng.standard_normal((count, params.n_outputs))
        return params.signal(states) + apply(root(params.observation_cov).mT, errors), states

    def sample_states(
        self, X: Any, n_draws: int = 1, random_state: Seed = None, **layout: Unpack[Layout]
    ) -> Any:
        """Draw whole paths of the state given the observations, (n_draws, T, n).

        The parameters stay as they are. For a list of sequences, the result is a list.
        """
        steps, series = self._read_series(X, **layout)
        size = whole_number("n_draws", n_draws) * len(series.y) * self._n_states
        fits_in_memory(2 * size, f"{n_draws:,} draws of the path", "Ask for fewer.")
        run = conditioned(self._start(series, SMOOTHED), steps.arrangement)
        paths = steps.arrangement.restore(run.draw_paths(n_draws, self._rng(random_state)))
        if isinstance(paths, list):
            return [path.swapaxes(0, 1) for path in paths]
        return paths.swapaxes(0, 1)

    def tracker(self, past: Any = None, **layout: Any) -> Tracker:
        """A filter that takes one row at a time, from the start or after the rows of `past`."""
        self._require_fit()
        params = self._current()
        if past is None:
            opening = params.opening(None)
            return Tracker(params, self._schema, self._timing, opening.state, credit=opening.credit)
        steps, series = self._read_series(past, **layout)
        if len(series.bounds) > 2:
            raise ValueError("A tracker follows one sequence, but past holds several.")
        run = conditioned(params.start(series), steps.arrangement, must_resolve=False)
        reached = run.states[0], len(series.y), steps.arrangement.last_times
        return Tracker(params, self._schema, self._timing, *reached)


def conditioned(run: Pass, arrangement: Arrangement, must_resolve: bool = True) -> Pass:
    """The pass, once run, unless the data rules out a distribution of the states."""
    starts, total = run.states.copy(), run.run()
    refuse_overflow(run.states)
    if total == -np.inf:
        again = Pass(run.system, starts, run.series, SCORES)
        again.run()
        refuse_impossible(again.records.scores, arrangement)
    if must_resolve and run.unresolved.any():
        last = int(arrangement.bounds[1 + run.unresolved.argmax()]) - 1
        raise ValueError(
            f"The observations up to {arrangement.describe(last)} leave part of the diffuse start "
            f"unknown. {_MORE_STEPS}"
        )
    return run


def _refuse_too_short(run: Pass) -> Pass:
    """Such a sequence's likelihood would depend on how vague the stand-in for its start is."""
    if np.any(run.is_too_short):
        bounds, place = run.series.bounds, np.argmax(run.is_too_short)
        raise ValueError(
            f"A sequence of {bounds[place + 1] - bounds[place]:,} steps leaves part of the diffuse "
            f"start unknown. {_MORE_STEPS}"
        )
    return run


def refuse_unresolved(params: Parameters, training: Training) -> None:
    """`conditioned`, for every sequence of a fit."""
    training.total(lambda own: bool(conditioned(params.start(own.series), own.steps.arrangement)))


def _signal(params: Parameters, mean: Array, cov: Array) -> tuple[Array, Array, Array]:
    observation = params.observation
    return params.signal(mean), observation @ cov @ observation.mT, params.observation_cov
