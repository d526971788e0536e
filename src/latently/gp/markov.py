"""The exact solver in linear time, for Matern kernels on one input: a Kalman filter along it."""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from latently._core.arrays import Array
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

    width = 0  # every prediction is one pass along the line, so the rows must come all at once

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
        old, ranks = self._line, np.argsort(X[:, 0], kind="stable")
        times = X[ranks, 0]
        before = np.searchsorted(old.times, times, side="right")
        residuals = np.insert(np.hstack(old.outputs), before, np.nan, axis=0)
        line = Line(
            Rows(np.insert(old.times, before, times)[:, None], residuals, old.rows.fits_level)
        )
        noise = np.insert(self._noise, before, self._noise[0]) if self._noise.ndim else self._noise
        mean, spreads = self._smooth(line, noise, before + np.arange(len(times)), spread)
        back = np.argsort(ranks)
        if spread == "covariance":
            return mean[back], spreads.take(back, 0).take(back, 1)
        return mean[back], spreads[back] if spread == "variance" else None

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each residual's mean and variance given the other rows."""
        line, noise = self._line, self._noise
        mean, variance = self._smooth(line, noise, np.arange(len(line.times)), "variance")
        y, rest = np.hstack(line.outputs), np.maximum(1 - variance / noise, np.finfo(float).eps)
        return line.unsorted(y - (y - mean) / rest[:, None]), line.unsorted(noise / rest)

    def _smooth(self, line: Line, noise: Array, steps: Array, spread: Spread) -> tuple[Array, Any]:
        means = []
        for y in line.outputs:
            sweep = _Sweep(self._terms, line, y, noise, smooths=True)
            sweep.filter(1)
            records, observation = sweep.run.records, sweep.observation
            roots = records.roots[steps]  # which the smoother overwrites
            states = sweep.run.moments()
            means.append(states.mean[steps] @ observation)
        shared = states.cov[steps] @ observation
        if spread != "covariance":
            return np.column_stack(means), shared @ observation
        return np.column_stack(means), _covariances(
            records.links, steps, roots, shared, observation
        )


class _Sweep:
    """A Kalman pass whose system is made a piece at a time, since every step has its own."""

    def __init__(
        self, terms: list[Matern], line: Line, y: Array, noise: Array, smooths: bool
    ) -> None:
        self._transitions = partial(Transitions, terms, line.rows.fits_level, smooths)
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
    space = Space(kernel, noise, frees_noise=np.ndim(noise) == 0 and noise > 0)

    def value(theta: Array) -> float:
        point = space.at(theta)
        return MarkovPosterior(point.kernel, point.noise, line, n_jobs).evidence.value

    gradient, steps = np.zeros(len(space.is_free)), _LOG_STEP * np.eye(len(space.theta))
    gradient[space.is_free] = [value(space.theta + s) - value(space.theta - s) for s in steps]
    return evidence._replace(gradient=gradient / (2 * _LOG_STEP))
