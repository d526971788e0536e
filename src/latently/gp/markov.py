"""The exact solver in linear time, for Matern kernels on one input: a Kalman filter along it."""

import math
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from latently._core.arrays import Array
from latently.gp.bridges import bridge
from latently.gp.kernels import Kernel, Matern, Sum
from latently.gp.solver import (
    NOISE_FLOORS,
    VALUE,
    Evidence,
    Level,
    Objective,
    Rows,
    Spread,
)
from latently.gp.space import Space
from latently.gp.transitions import PIECE_STEPS, Transitions, observation_of
from latently.inference.kalman import loops
from latently.inference.kalman.passes import (
    SMOOTHED,
    Pass,
    Series,
    StateMoments,
    as_input,
    forward_scratch,
    sizes_of,
)
from latently.inference.kalman.stretches import filter_in_stretches
from latently.inference.kalman.system import System, initial_state

_STRETCH = 2**17  # steps
_LOG_STEP = 1e-4  # of central differences


def is_markov(kernel: Kernel) -> bool:
    """Whether the kernel is a Matern, or a sum of them."""
    if isinstance(kernel, Sum):
        return is_markov(kernel.k1) and is_markov(kernel.k2)
    return type(kernel) is Matern


class Line:
    """Rows in the order of their one input."""

    def __init__(self, rows: Rows) -> None:
        times = rows.X[:, 0]
        is_sorted = bool((times[1:] >= times[:-1]).all())
        self.order = slice(None) if is_sorted else np.argsort(times, kind="stable")
        self.rows, self.times = rows, times[self.order]
        self.gaps = np.full(len(times), np.inf)
        np.subtract(self.times[1:], self.times[:-1], out=self.gaps[1:])
        self.outputs = [as_input(column[self.order, None]) for column in rows.residuals.T]

    def unsorted(self, values: Array) -> Array:
        """Values along the line, back in the order of the rows."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


class MarkovPosterior:
    """The function given the rows. The level is one more state, with a diffuse start."""

    width = 32  # the cells of work that a predicted row takes

    def __init__(self, kernel: Kernel, noise: Any, line: Line, n_jobs: int | None) -> None:
        self._terms, self._line, self._n_jobs = cast(list[Matern], kernel.parts), line, n_jobs
        floor = NOISE_FLOORS[0] * sum(term.variance for term in self._terms)
        self._noise = np.maximum(noise[line.order] if np.ndim(noise) else noise, floor)
        fits_level, total, means, variance = line.rows.fits_level, 0.0, [], 0.0
        for y in line.outputs:
            sweep = _Sweep(self._terms, line, y, self._noise, smooths=False)
            total += sweep.filter(n_jobs)
            state = sweep.run.states[0, :, -1] * fits_level
            variance = float(np.sum(state[: sweep.run.n] ** 2))
            # The diffuse likelihood integrates over the level, where we want its best value.
            total -= 0.5 * math.log(variance) if fits_level else 0.0
            means.append(state[sweep.run.n])
        self.evidence, self.level = Evidence(total), Level(np.array(means), variance)

    @property
    def objective(self) -> Objective:
        """The same rows' evidence at other hyperparameters."""
        return partial(markov_evidence, self._line, self._n_jobs)

    def predict(self, X: Array, spread: Spread) -> tuple[Array, Any]:
        """The function's mean (m, outputs), and its variance (m,) or covariance (m, m)."""
        (means, cov, lag_cov), line, times = self._states, self._line, X[:, 0]
        later = np.searchsorted(line.times, times, side="right")
        i, j = np.maximum(later - 1, 0), np.minimum(later, len(line.times) - 1)
        before = np.where(later > 0, times - line.times[i], np.inf)
        after = np.where(later < len(line.times), line.times[j] - times, np.inf)
        left, right, variance = bridge(self._terms, line.rows.fits_level, before, after)
        mean = np.einsum("km,mko->mo", left, means.take(i, 0))
        mean += np.einsum("km,mko->mo", right, means.take(j, 0))
        if spread != "variance":
            return mean, self._covariance(times) if spread == "covariance" else None
        form = partial(np.einsum, "km,mkl,lm->m")
        variance += form(left, cov[i], left) + form(right, cov[j], right)
        return mean, variance + 2 * form(right, lag_cov[j], left)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each residual's mean and variance given the other rows."""
        (means, cov, _), line, noise = self._states, self._line, self._noise
        shown = observation_of(self._terms, line.rows.fits_level)
        mean, variance = shown @ means, cov @ shown @ shown
        y, rest = np.hstack(line.outputs), np.maximum(1 - variance / noise, np.finfo(float).eps)
        return line.unsorted(y - (y - mean) / rest[:, None]), line.unsorted(noise / rest)

    @cached_property
    def _states(self) -> StateMoments:
        """Smoothed, at the rows. The means are (n, states, outputs)."""
        means = []
        for y in self._line.outputs:
            sweep = _Sweep(self._terms, self._line, y, self._noise, smooths=True)
            sweep.filter(1)
            means.append((states := sweep.run.moments()).mean)
        return states._replace(mean=np.stack(means, axis=2))

    def _covariance(self, times: Array) -> Array:
        """From a pass with these times among the rows, as gaps."""
        old, ranks = self._line, np.argsort(times, kind="stable")
        later = np.searchsorted(old.times, times[ranks], side="right")
        y = np.insert(old.outputs[0], later, np.nan, axis=0)
        line = Line(
            Rows(np.insert(old.times, later, times[ranks])[:, None], y, old.rows.fits_level)
        )
        noise = np.insert(self._noise, later, self._noise[0]) if self._noise.ndim else self._noise
        sweep = _Sweep(self._terms, line, line.outputs[0], noise, smooths=True)
        sweep.filter(1)
        steps, records, back = later + np.arange(len(times)), sweep.run.records, np.argsort(ranks)
        roots = records.roots[steps]  # which the smoother overwrites
        shared = sweep.run.moments().cov[steps] @ sweep.observation
        ordered = _covariances(records.links, steps, roots, shared, sweep.observation)
        return ordered.take(back, 0).take(back, 1)


class _Sweep:
    """A Kalman pass whose system is made a piece at a time, since every step has its own."""

    def __init__(
        self, terms: list[Matern], line: Line, y: Array, noise: Array, smooths: bool
    ) -> None:
        self._transitions = partial(Transitions, terms, line.rows.fits_level, smooths, len(y))
        self._gaps, self._noise, self._depth = line.gaps, noise, SMOOTHED * smooths
        self.observation = observation_of(terms, line.rows.fits_level)
        n = len(self.observation)
        variances = np.append(np.zeros(n - 1), np.inf if line.rows.fits_level else 0.0)
        series = Series(y, as_input(np.empty((len(y), 0))), np.array([0, len(y)]))
        start = initial_state(np.zeros(n), np.diag(variances))
        self.run = Pass(System.blank(n, 1, 0, n + 1), start, series, self._depth)
        # Only a filter that forgets its start can be shared out, and a level is never forgotten.
        self._n_stretches = 0 if smooths or line.rows.fits_level else len(y) // _STRETCH // 2 * 2

    def filter(self, n_jobs: int | None) -> float:
        """Run the filter, and return the log-likelihood."""
        states, n_steps = self.run.states, len(self._gaps)
        if self._n_stretches:
            return filter_in_stretches(self._advance, states, n_steps, self._n_stretches, n_jobs)
        return self._advance(states, 0, n_steps)

    def _advance(self, states: Array, first: int, stop: int, is_run_up: bool = False) -> float:
        run, transitions, total = self.run, self._transitions(), 0.0
        (y, inputs, bounds), noise = run.series, self._noise
        sizes, scratch = (
            sizes_of(run.n, 1, len(y)),
            forward_scratch(run.system, run.n, 1, self._depth),
        )
        for start in range(first, stop, PIECE_STEPS):
            count = min(PIECE_STEPS, stop - start)
            piece = slice(start, start + count)
            system = transitions.system(self._gaps[piece], noise[piece] if noise.ndim else noise)
            data = y[piece], inputs[piece], bounds
            records = tuple([own[piece] for own in run.records] if self._depth else run.records)
            total += loops.forward(sizes, data, tuple(system), states, scratch, records, 0, count)
            if self._depth:
                run.records.slots[piece] += start
        return total


def _covariances(
    links: Array, steps: Array, roots: Array, shared: Array, observation: Array
) -> Array:
    """The function's covariance between the steps, from Cov(state, function) at each.

    An earlier step's sources regress on a later one's through the product of the links between.
    """
    with_sources = (np.linalg.pinv(roots.mT, 1e-14) @ shared[:, :, None])[:, :, 0]
    covariance = np.zeros((len(steps), len(steps)))
    for i in reversed(range(len(steps))):
        if i + 1 < len(steps):
            with_sources[i + 1 :] @= _product(links[steps[i + 1] : steps[i] : -1])
        covariance[i, i:] = covariance[i:, i] = with_sources[i:] @ (roots[i] @ observation)
    return covariance


def _product(matrices: Array) -> Array:
    while len(matrices) > 1:
        even = len(matrices) // 2 * 2
        matrices = np.concatenate([matrices[:even:2] @ matrices[1:even:2], matrices[even:]])
    return matrices[0]


def markov_evidence(
    line: Line, n_jobs: int | None, kernel: Kernel, noise: Any, order: int
) -> Evidence:
    """The evidence, and its gradient by central differences, which cost two passes each."""
    evidence = MarkovPosterior(kernel, noise, line, n_jobs).evidence
    if order == VALUE:
        return evidence
    space = Space(kernel, 1.0, frees_noise=bool(np.any(noise)))  # a factor on every row's noise

    def value(theta: Array) -> float:
        point = space.at(theta)
        return MarkovPosterior(point.kernel, point.noise * noise, line, n_jobs).evidence.value

    gradient, steps = np.zeros(len(space.is_free)), _LOG_STEP * np.eye(len(space.theta))
    gradient[space.is_free] = [value(space.theta + s) - value(space.theta - s) for s in steps]
    return evidence._replace(gradient=gradient / (2 * _LOG_STEP))
