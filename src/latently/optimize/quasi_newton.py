"""Curvature learned from gradients, and steps on it within bounds, for the models' own searches.

With many parameters, `quasi_newton` keeps the last few moves. With few, a search keeps the whole
matrix by `with_secant`, since each model has its own way to get slopes and to choose a length.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.progress import Report
from latently.optimize.line_search import backtrack
from latently.optimize.objective import Objective

_MEMORY = 12
_NO_ROOM = 1e-9

_History = deque[tuple[Array, Array, float]]  # moves, changes of the gradient, and their products


class Descent(NamedTuple):
    """Where a search ended."""

    x: Array
    value: float
    n_iter: int
    converged: bool


def quasi_newton(
    slope: Callable[[Array], tuple[float, Array]],
    start: Array,
    solve: Callable[[Array], Array],
    ftol: float,
    max_iter: int,
    report: Report,
    renew: Callable[[Array, int], Callable[[Array], Array] | None] | None = None,
) -> Descent:
    """Limited-memory BFGS from a good guess of the Hessian, for a positive, convex function.

    It descends until the next step promises at most `ftol` of the value, and takes that step too.
    `solve` multiplies a flat vector by the inverse of the guess. SciPy's L-BFGS takes no such
    guess, which saves most of the passes over the data. `renew` may give a better one for the point
    after so many steps.
    """
    point, n_iter = Objective(slope, start, jac=True).first(), 0
    history: _History = deque(maxlen=_MEMORY)
    scale = 1.0
    while True:
        report(point.value)
        step = _direction(point.gradient, history, solve, scale)
        if -float(point.gradient @ step) / 2 <= ftol * point.value:
            return Descent((point.x + step).reshape(start.shape), point.value, n_iter, True)
        found = backtrack(point, _along(point.x, step)) if n_iter < max_iter else None
        if found is None:  # short of the cap, rounding has stopped it
            return Descent(point.x.reshape(start.shape), point.value, n_iter, n_iter < max_iter)
        if renew and (better := renew(found[0].x, n_iter + 1)):
            solve, scale = better, 1.0
        moved, turned = found[0].x - point.x, found[0].gradient - point.gradient
        if (curvature := float(moved @ turned)) > 0:
            history.append((moved, turned, curvature))
            scale = curvature / float(turned @ solve(turned))
        point, n_iter = found[0], n_iter + 1


def _along(x: Array, step: Array) -> Callable[[float], Array]:
    return lambda length: x + length * step


def _direction(
    gradient: Array, history: _History, solve: Callable[[Array], Array], scale: float
) -> Array:
    """The two-loop recursion."""
    step, shares = np.negative(gradient), []
    for moved, turned, curvature in reversed(history):
        shares.append(moved @ step / curvature)
        step -= shares[-1] * turned
    step = scale * solve(step)
    for moved, turned, curvature in history:
        step += (shares.pop() - turned @ step / curvature) * moved
    return step


def with_secant(curvature: Array, step: Array, change: Array) -> Array:
    """The BFGS update of a Hessian, with Powell's damping to keep it positive definite.

    `change` is how much the gradient grew over the step.
    """
    expected = curvature @ step
    modelled, found = float(step @ expected), float(step @ change)
    if not modelled > 0:
        return curvature
    if found < 0.2 * modelled:
        share = 0.8 * modelled / (modelled - found)
        change, found = share * change + (1 - share) * expected, 0.2 * modelled
    return curvature - np.outer(expected, expected / modelled) + np.outer(change, change / found)


def bounded_step(pull: Array, curvature: Array, low: Array, high: Array) -> Array | None:
    """Solve curvature @ step = pull, with each cell that would pass a limit held at it.

    The limits lie on either side of zero. None means that the curvature is not positive definite.
    """
    step, is_free = np.zeros(len(pull)), np.where(pull > 0, high, -low) > _NO_ROOM
    while is_free.any():
        step[is_free], rows = 0.0, curvature[is_free]
        _, step[is_free], failed = lapack.dposv(rows[:, is_free], pull[is_free] - rows @ step)
        if failed:
            return None
        if not (is_out := (step < low) | (step > high)).any():
            break
        step, is_free = step.clip(low, high), is_free & ~is_out
    return step
