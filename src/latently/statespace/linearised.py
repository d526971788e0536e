"""The extended and unscented filters, which differ only in how they make a function linear.

Either way, a function of a Gaussian state becomes loadings on the state's own sources, and on any
further ones for its curvature. The linear recursions then take each move and each observation as a
step of their own, and their smoother serves unchanged.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from latently._core.arrays import Array
from latently.inference.kalman import loops
from latently.inference.kalman.passes import (
    Pass,
    Series,
    StateMoments,
    as_input,
    forward_scratch,
    sizes_of,
)
from latently.inference.kalman.system import System, initial_state, root
from latently.statespace.results import RunawayError


@dataclass(frozen=True)
class Function:
    """A caller's function of the state and of any inputs, whose results are checked."""

    name: str
    call: Callable[..., Any]
    size: int
    jacobian: Callable[..., Any] | None = None

    def at(self, points: Array, inputs: Array) -> Array:
        """Its values (count, size) at these states, which it is free to overwrite."""
        call = self.call
        values = [call(x, inputs) for x in points] if len(inputs) else list(map(call, points))
        return self.checked(values, (len(points), self.size), self.name)

    def tangent(self, point: Array, inputs: Array) -> tuple[Array, Array]:
        """Its value (1, size) at one state, and the caller's Jacobian as one row."""
        assert self.jacobian is not None
        others = (inputs,) if len(inputs) else ()
        value, slopes = self.call(point.copy(), *others), self.jacobian(point.copy(), *others)
        return (
            self.checked(value, (1, self.size), self.name),
            self.checked(slopes, (1, self.size * len(point)), self.name + "_jacobian"),
        )

    @staticmethod
    def checked(values: Any, shape: tuple[int, int], name: str) -> Array:
        """Results as an array of this shape."""
        array = np.array(values, dtype=np.float64)
        if array.size != shape[0] * shape[1]:
            found = array.size // shape[0]
            raise ValueError(f"{name} must return {shape[1]} number(s); got {found}.")
        if not (math.isfinite(np.vdot(array, array)) or np.isfinite(array).all()):
            raise ValueError(
                f"{name} returned NaN or infinity for a state that the filter reached."
            )
        return array.reshape(shape)


class Noises(NamedTuple):
    """A nonlinear model's parameters."""

    transition_cov: Array
    observation_cov: Array
    initial_mean: Array
    initial_cov: Array


class Rule(Protocol):
    """A way to make a function of N(mean, L.T @ L) linear."""

    n_rows: int

    def __call__(self, function: Function, mean: Array, L: Array, inputs: Array) -> Array:
        """Rows: its mean, its loadings on the n sources, and those on any further ones."""


class Extended:
    """The tangent at the mean, from the caller's Jacobian or from central differences."""

    def __init__(self, n: int) -> None:
        self.n_rows, self._signs = n + 1, _cross_of_points(n)

    def __call__(self, function: Function, mean: Array, L: Array, inputs: Array) -> Array:
        n = len(mean)
        if function.jacobian is not None:
            value, slopes = function.tangent(mean, inputs)
            return np.concatenate((value, L.dot(slopes.reshape(-1, n).T)))
        # Small beside the state's spread, unless that is vague, and large beside rounding.
        size, spread = abs(mean), np.sqrt((L * L).sum(axis=0))
        steps = np.maximum(1e-4 * np.minimum(spread, np.maximum(size, 1.0)), 1e-7 * size) + 1e-300
        points = mean + self._signs * steps
        widths = (points[1 : n + 1] - points[n + 1 :]).diagonal()[:, None]
        values = function.at(points, inputs)
        return np.concatenate([values[:1], L @ ((values[1 : n + 1] - values[n + 1 :]) / widths)])


class Unscented:
    """The scaled unscented transform, with its covariance written as a sum of squares."""

    def __init__(self, n: int, alpha: float, beta: float, kappa: float) -> None:
        reach, eye = alpha * (n + kappa) ** 0.5, np.eye(n)
        slopes, bends = np.hstack([eye, -eye]) / (2 * reach), np.hstack([eye, eye]) / (2 * reach)
        shift = bends.sum(axis=0) / reach
        # The covariance is slopes'slopes + bends'(I + excess 11')bends, whose root is this.
        excess = (beta - alpha**2) / reach**2
        if 1 + n * excess < -1e-12:
            raise ValueError("beta must be at least -alpha² kappa / n, or variances turn negative.")
        bends += (max(1 + n * excess, 0.0) ** 0.5 - 1) / n * bends.sum(axis=0)
        self._weights, self._offsets = (
            np.vstack([shift, slopes, bends]),
            reach * _cross_of_points(n),
        )
        self.n_rows = 2 * n + 1

    def __call__(self, function: Function, mean: Array, L: Array, inputs: Array) -> Array:
        values = function.at(mean + np.dot(self._offsets, L), inputs)
        rows = np.dot(self._weights, values[1:] - values[0])
        rows[0] += values[0]
        return rows


def _cross_of_points(n: int) -> Array:
    return np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])


def run_linearised(
    rule: Rule, f: Function, g: Function, noises: Noises, series: Series, level: int
) -> Pass:
    """A finished pass whose step 2t is the move into step t, and 2t + 1 its observation."""
    n, p, n_steps = f.size, g.size, len(series.y)
    y = np.full((2 * n_steps, p), np.nan)
    y[1::2] = series.y
    halves = Series(as_input(y), as_input(np.empty((len(y), 0))), 2 * series.bounds)
    bends = rule.n_rows - n - 1
    moving, seeing = (System.blank(n, p, 0, bends + max(n, p)) for _ in range(2))
    moving.noise[0, bends : bends + n, p : p + n] = root(noises.transition_cov)
    seeing.noise[0, bends : bends + p, :p] = errors = root(noises.observation_cov)
    opening = System.blank(n, p, 0, bends + max(n, p))
    opening.moves[0, :, p : p + n] = np.vstack([root(noises.initial_cov), noises.initial_mean])

    # The systems act on the state's sources, so every step starts from standard normals.
    standard = initial_state(np.zeros(n), np.eye(n))
    run = Pass(moving, standard, halves, level)
    states, scratch = run.states[:1], forward_scratch(moving, n, p, level)
    exact, sizes, records = not errors.any(axis=1).all(), sizes_of(n, p), tuple(run.records)
    data = halves.y, halves.inputs, np.array([0, len(y)])
    state, carried = states[0], seeing.moves[0, :, p : p + n]
    L, mean, both = state[:n], state[n], state[: n + 1]

    def stepper(system: System, columns: slice) -> Callable[[Array | None, int], None]:
        """A function that takes one half step, with a rule's rows in these columns."""
        centre, loadings = system.moves[0, n, columns], system.moves[0, :n, columns]
        curvature, layout = system.noise[0, :bends, columns], (*system[:3], exact, None)

        def advance(rows: Array | None, half: int) -> None:
            if rows is not None:
                centre[:], loadings[:] = rows[0], rows[1 : n + 1]
                if bends:
                    curvature[:] = rows[n + 1 :]
            state[:] = standard
            loops.forward(sizes, data, layout, states, scratch, records, half, half + 1)

        return advance

    begin, see = stepper(opening, slice(0)), stepper(seeing, slice(p))
    move = stepper(moving, slice(p, p + n))
    firsts, counts = set(series.bounds.tolist()), (~np.isnan(series.y)).sum(axis=1).tolist()
    for t, inputs in enumerate(series.inputs):
        if t in firsts:
            begin(None, 2 * t)
        else:
            move(rule(f, mean, L, inputs), 2 * t)
        carried[:] = both
        see(rule(g, mean, L, inputs) if counts[t] else None, 2 * t + 1)
        if math.isnan(mean[0]):
            raise RunawayError
    return run


def at_observations(moments: StateMoments) -> StateMoments:
    """The moments of such a pass at the caller's steps."""
    return StateMoments(moments.mean[1::2].copy(), moments.cov[1::2].copy(), moments.lag_cov[:0])
