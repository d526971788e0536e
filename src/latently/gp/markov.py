"""The exact solver in linear time, for Matern kernels on one input: a Kalman filter along it."""

import math
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from latently._core.arrays import Array
from latently._core.table import even_spans
from latently.gp.kernels import Kernel, Matern, Sum
from latently.gp.solver import NOISE_FLOORS, Evidence, Level, Objective, Rows, Spread
from latently.gp.space import Space
from latently.gp.transitions import PIECE_STEPS, Transitions
from latently.inference.kalman import loops
from latently.inference.kalman.passes import (
    SMOOTHED,
    Pass,
    Records,
    Series,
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
        is_sorted = bool((times[1:] >= times[:-1]).all())
        self.order = slice(None) if is_sorted else np.argsort(times, kind="stable")
        self.rows, self.times = rows, times[self.order]
        self.gaps = np.diff(self.times, prepend=-np.inf)
        self.outputs = [as_input(column[self.order, None]) for column in rows.residuals.T]

    def unsorted(self, values: Array) -> Array:
        """Values along the line, back in the order of the rows."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


class MarkovPosterior:
    """The function given the rows. The level is one more state, with a diffuse start."""

    width = 0  # every prediction is one pass along the line, so the rows must come all at once

    def __init__(self, kernel: Kernel, noise: Any, line: Line) -> None:
        self._terms, self._line = cast(list[Matern], kernel.parts), line
        floor = NOISE_FLOORS[0] * sum(term.variance for term in self._terms)
        self._noise = np.maximum(noise[line.order] if np.ndim(noise) else noise, floor)

    @cached_property
    def _filtered(self) -> tuple[float, Level]:
        line, fits_level = self._line, self._line.rows.fits_level
        transitions = Transitions(self._terms, fits_level, smooths=False)
        n, total, means, variance = transitions.n, 0.0, [], 0.0
        for y in line.outputs:
            value, run = self._filter(transitions, line, y, self._noise, 0)
            variance = float(np.sum(run.states[0, :n, -1] ** 2)) * fits_level
            # The diffuse likelihood integrates over the level, where we want its best value.
            total += value - (0.5 * math.log(variance) if fits_level else 0.0)
            means.append(run.states[0, n, -1] * fits_level)
        return total, Level(np.array(means), variance)

    @property
    def evidence(self) -> Evidence:
        """The log marginal likelihood."""
        return Evidence(self._filtered[0])

    @property
    def level(self) -> Level:
        """The level given the rows."""
        return self._filtered[1]

    @property
    def objective(self) -> Objective:
        """The same rows' evidence at other hyperparameters."""
        return partial(markov_evidence, self._line)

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
        if spread == "none":
            return mean[back], None
        return mean[back], spreads[back] if spread == "variance" else spreads[np.ix_(back, back)]

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each residual's mean and variance given the other rows."""
        line = self._line
        steps, noise = np.arange(len(line.times)), np.broadcast_to(self._noise, line.times.shape)
        mean, variance = self._smooth(line, self._noise, steps, "variance")
        y, rest = np.hstack(line.outputs), np.maximum(1 - variance / noise, np.finfo(float).eps)
        left_out = y - (y - mean) / rest[:, None]
        return line.unsorted(left_out), line.unsorted(noise / rest)

    def _smooth(self, line: Line, noise: Array, steps: Array, spread: Spread) -> tuple[Array, Any]:
        transitions = Transitions(self._terms, line.rows.fits_level, smooths=True)
        observation, means = transitions.observation, []
        for y in line.outputs:
            run = self._filter(transitions, line, y, noise, SMOOTHED)[1]
            roots = run.records.roots[steps] if spread == "covariance" else np.empty(0)
            states = run.moments()
            means.append(states.mean[steps] @ observation)
        shared = states.cov[steps] @ observation
        if spread != "covariance":
            return np.column_stack(means), shared @ observation
        return np.column_stack(means), _covariances(
            run.records.links, steps, roots, shared, observation
        )

    @staticmethod
    def _filter(
        transitions: Transitions, line: Line, y: Array, noise: Array, level: int
    ) -> tuple[float, Pass]:
        """As `Pass.run`, but the system is made a piece at a time, since every step has its own."""
        n, total = transitions.n, 0.0
        variances = np.append(np.zeros(n - 1), np.inf if line.rows.fits_level else 0.0)
        blank, inputs = System.blank(n, 1, 0, n + 1), as_input(np.empty((len(y), 0)))
        series = Series(y, inputs, np.array([0, len(y)]))
        run = Pass(blank, initial_state(np.zeros(n), np.diag(variances)), series, level)
        sizes, scratch = sizes_of(n, 1, len(y)), forward_scratch(blank, n, 1, level)
        for piece in even_spans(len(y), PIECE_STEPS):
            system = transitions.system(line.gaps[piece], noise[piece] if noise.ndim else noise)
            count, records = piece.stop - piece.start, Records(*(r[piece] for r in run.records))
            data = y[piece], inputs[piece], np.array([0, count])
            total += loops.forward(
                sizes, data, tuple(system), run.states, scratch, tuple(records), 0, count
            )
            records.slots[:] += piece.start
        return total, run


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


def markov_evidence(line: Line, kernel: Kernel, noise: Any, with_gradient: bool) -> Evidence:
    """The evidence, and its gradient by central differences, which cost two passes each."""
    evidence = MarkovPosterior(kernel, noise, line).evidence
    if not with_gradient:
        return evidence
    space = Space(kernel, noise, frees_noise=np.ndim(noise) == 0 and noise > 0)

    def value(theta: Array) -> float:
        point = space.at(theta)
        return MarkovPosterior(point.kernel, point.noise, line).evidence.value

    gradient, steps = np.zeros(len(space.is_free)), _LOG_STEP * np.eye(len(space.theta))
    gradient[space.is_free] = [value(space.theta + s) - value(space.theta - s) for s in steps]
    return evidence._replace(gradient=gradient / (2 * _LOG_STEP))
