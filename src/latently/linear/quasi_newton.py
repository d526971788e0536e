"""Limited-memory BFGS that starts from a good guess of the Hessian, for convex functions."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.progress import Report
from latently.optimize.line_search import backtrack
from latently.optimize.objective import Objective

_MEMORY = 12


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
) -> Descent:
    """Descend until the next step promises at most `ftol` of the value, and take that step too.

    `solve` multiplies a flat vector by the inverse of the guess. SciPy's L-BFGS takes no such
    guess, which saves most of the passes over the data.
    """
    point, n_iter = Objective(slope, start, jac=True).first(), 0
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    scale = 1.0
    while True:
        report(point.value)
        step = _direction(point.gradient, history, solve, scale)
        if -float(point.gradient @ step) / 2 <= ftol * point.value:
            return Descent((point.x + step).reshape(start.shape), point.value, n_iter, True)
        found = backtrack(point, _along(point.x, step)) if n_iter < max_iter else None
        if found is None:  # short of the cap, rounding has stopped it
            return Descent(point.x.reshape(start.shape), point.value, n_iter, n_iter < max_iter)
        moved, turned = found[0].x - point.x, found[0].gradient - point.gradient
        if (curvature := float(moved @ turned)) > 0:
            history.append((moved, turned, curvature))
            scale = curvature / float(turned @ solve(turned))
        point, n_iter = found[0], n_iter + 1


def _along(x: Array, step: Array) -> Callable[[float], Array]:
    return lambda length: x + length * step


def _direction(
    gradient: Array, history: Any, solve: Callable[[Array], Array], scale: float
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
