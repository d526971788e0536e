"""The exact solver in linear time, for Matern kernels on one input: a Kalman filter along it."""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.jit import compiled
from latently.gp.bridges import bridge
from latently.gp.kernels import Kernel, Matern, Sum
from latently.gp.line_means import LEAST_NOISE, LineMeans
from latently.gp.solver import (
    NOISE_FLOORS,
    VALUE,
    Evidence,
    Level,
    Objective,
    Rows,
    Spread,
    gaussian_evidence,
    is_by_row,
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
from latently.inference.kalman.system import System, initial_state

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
        is_sorted = everywhere(times[1:] >= times[:-1])
        self.order = slice(None) if is_sorted else np.argsort(times, kind="stable")
        self.rows, self.times = rows, as_input(times[self.order])
        self.gaps, self.y = np.empty(len(times)), rows.residuals[self.order]
        self.gaps[0] = np.inf
        np.subtract(self.times[1:], self.times[:-1], out=self.gaps[1:])

    def neighbours(self, times: Array) -> tuple[Array, Array, Array]:
        """Each time's next row, and how far it lies from the row before that and from that."""
        found = np.empty(len(times), np.intp), np.empty(len(times)), np.empty(len(times))
        _locate(self.times, as_input(times), *found)
        return found

    def unsorted(self, values: Array) -> Array:
        """Values along the line, back in the order of the rows."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


@compiled
def _locate(rows: Array, times: Array, later: Array, before: Array, after: Array) -> None:
    low, last = 0, len(rows) - 1
    for t in range(len(times)):
        time, high = times[t], low + 2  # times in order have their place near the last one's
        if high > last or rows[high] <= time:
            high = last + 1
        if low and rows[low - 1] > time:
            low = 0
        while low < high:
            middle = (low + high) >> 1
            low, high = (low, middle) if rows[middle] > time else (middle + 1, high)
        later[t] = low
        before[t] = time - rows[low - 1] if low else np.inf
        after[t] = rows[low] - time if low <= last else np.inf


class MarkovPosterior:
    """The function given the rows. Spreads, and all else under very little noise, need `_Sweep`."""

    width = 32  # the cells of work that a predicted row takes

    def __init__(self, kernel: Kernel, noise: Any, line: Line) -> None:
        self._terms, self._line = cast(list[Matern], kernel.parts), line
        variance = sum(term.variance for term in self._terms)
        noise = noise[line.order] if is_by_row(noise) else noise
        self._noise = np.asarray(np.maximum(noise, NOISE_FLOORS[0] * variance))
        self._means = LineMeans(self._terms, line.gaps, self._noise)
        self._is_noisy = self._noise.min() >= LEAST_NOISE * variance
        self.evidence, self.level = self._by_means() if self._is_noisy else self._by_sweeps()

    def _by_means(self) -> tuple[Evidence, Level]:
        y, fits_level = self._line.y, self._line.rows.fits_level
        sides = np.column_stack([y, np.ones(len(y))]) if fits_level else y
        products, log_det = self._means.filter(as_input(sides))
        level, misfit = Level(np.zeros(y.shape[1]), 0.0), products.diagonal()[: y.shape[1]].sum()
        if fits_level:
            level = Level.of(products[-1], fits_level)
            misfit -= level.mean @ products[-1, :-1]
        return gaussian_evidence(float(misfit), log_det, *y.shape), level

    def _by_sweeps(self) -> tuple[Evidence, Level]:
        fits_level, total, means, variance = self._line.rows.fits_level, 0.0, [], 0.0
        for y in self._line.y.T:
            sweep = _Sweep(self._terms, self._line, y, self._noise, smooths=False)
            state = sweep.run.states[0, :, -1] * fits_level
            variance = float(np.sum(state[: sweep.run.n] ** 2))
            # The diffuse likelihood integrates over the level, where we want its best value.
            total += sweep.total - (0.5 * math.log(variance) if fits_level else 0.0)
            means.append(state[sweep.run.n])
        return Evidence(total), Level(np.array(means), variance)

    @property
    def objective(self) -> Objective:
        """The same rows' evidence at other hyperparameters."""
        return partial(markov_evidence, self._line)

    def predict(self, X: Array, spread: Spread) -> tuple[Array, Any]:
        """The function's mean (m, outputs), and its variance (m,) or covariance (m, m)."""
        line, times = self._line, X[:, 0]
        later, before, after = line.neighbours(times)
        joint = self._covariance(times) if spread == "covariance" else None
        if self._is_noisy and spread != "variance":
            return self._means.between(
                self._smoothed, later, before, after
            ) + self.level.mean, joint
        means, cov, lag_cov = self._states
        i, j = np.maximum(later - 1, 0), np.minimum(later, len(line.times) - 1)
        left, right, variance = bridge(self._terms, line.rows.fits_level, before, after)
        mean = np.einsum("km,mko->mo", left, means.take(i, 0))
        mean += np.einsum("km,mko->mo", right, means.take(j, 0))
        if spread != "variance":
            return mean, joint
        form = partial(np.einsum, "km,mkl,lm->m")
        variance += form(left, cov[i], left) + form(right, cov[j], right)
        return mean, variance + 2 * form(right, lag_cov[j], left)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each residual's mean and variance given the other rows."""
        (means, cov, _), line, noise = self._states, self._line, self._noise
        shown = observation_of(self._terms, line.rows.fits_level)
        mean, variance = shown @ means, cov @ shown @ shown
        y, rest = line.y, np.maximum(1 - variance / noise, np.finfo(float).eps)
        return line.unsorted(y - (y - mean) / rest[:, None]), line.unsorted(noise / rest)

    @cached_property
    def _smoothed(self) -> Array:
        return self._means.smooth(as_input(self._line.y - self.level.mean))

    @cached_property
    def _states(self) -> StateMoments:
        """Smoothed, at the rows. The means are (n, states, outputs)."""
        means = []
        for y in self._line.y.T:
            states = _Sweep(self._terms, self._line, y, self._noise, smooths=True).run.moments()
            means.append(states.mean)
        return states._replace(mean=np.stack(means, axis=2))

    def _covariance(self, times: Array) -> Array:
        """From a pass with these times among the rows, as gaps."""
        old, ranks = self._line, np.argsort(times, kind="stable")
        later = np.searchsorted(old.times, times[ranks], side="right")
        y = np.insert(old.y[:, :1], later, np.nan, axis=0)
        line = Line(
            Rows(np.insert(old.times, later, times[ranks])[:, None], y, old.rows.fits_level)
        )
        noise = np.insert(self._noise, later, self._noise[0]) if self._noise.ndim else self._noise
        sweep = _Sweep(self._terms, line, line.y[:, 0], noise, smooths=True)
        steps, records, back = later + np.arange(len(times)), sweep.run.records, np.argsort(ranks)
        roots = records.roots[steps]  # which the smoother overwrites
        shared = sweep.run.moments().cov[steps] @ sweep.observation
        ordered = _covariances(records.links, steps, roots, shared, sweep.observation)
        return ordered.take(back, 0).take(back, 1)


class _Sweep:
    """A finished Kalman pass, whose system was made a piece at a time since every step has its own.

    The level is one more state, with a diffuse start.
    """

    def __init__(
        self, terms: list[Matern], line: Line, y: Array, noise: Array, smooths: bool
    ) -> None:
        fits_level, depth, self.total = line.rows.fits_level, SMOOTHED * smooths, 0.0
        self.observation = observation_of(terms, fits_level)
        n, transitions = len(self.observation), Transitions(terms, fits_level, smooths, len(y))
        variances = np.append(np.zeros(n - 1), np.inf if fits_level else 0.0)
        y, inputs, bounds = (
            as_input(y[:, None]),
            as_input(np.empty((len(y), 0))),
            np.array([0, len(y)]),
        )
        start = initial_state(np.zeros(n), np.diag(variances))
        self.run = run = Pass(System.blank(n, 1, 0, n + 1), start, Series(y, inputs, bounds), depth)
        sizes, scratch = sizes_of(n, 1, len(y)), forward_scratch(run.system, n, 1, depth)
        for first in range(0, len(y), PIECE_STEPS):
            piece = slice(first, first + PIECE_STEPS)
            system = transitions.system(line.gaps[piece], noise[piece] if noise.ndim else noise)
            data, records = (
                (y[piece], inputs[piece], bounds),
                tuple(own[piece] for own in run.records),
            )
            arguments = data, tuple(system), run.states, scratch, records
            self.total += loops.forward(sizes, *arguments, 0, len(y[piece]))
            run.records.slots[piece] += first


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


def markov_evidence(line: Line, kernel: Kernel, noise: Any, order: int) -> Evidence:
    """The evidence, and its gradient by central differences, which cost two passes each."""
    evidence = MarkovPosterior(kernel, noise, line).evidence
    if order == VALUE:
        return evidence
    space = Space(kernel, 1.0, frees_noise=bool(np.any(noise)))  # a factor on every row's noise

    def value(theta: Array) -> float:
        point = space.at(theta)
        return MarkovPosterior(point.kernel, point.noise * noise, line).evidence.value

    gradient, steps = np.zeros(len(space.is_free)), _LOG_STEP * np.eye(len(space.theta))
    gradient[space.is_free] = [value(space.theta + s) - value(space.theta - s) for s in steps]
    return evidence._replace(gradient=gradient / (2 * _LOG_STEP))
