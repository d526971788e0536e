"""Newton's method within bounds, on whatever curvature there is.

An evaluation costs O(n³) and all else is free, so this exists to take few of them. It uses the
solver's own curvature if there is one, and otherwise learns one by BFGS from a given start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.progress import Report
from latently.gp.solver import CURVATURE, GRADIENT, Evidence
from latently.optimize.quasi_newton import bounded_step, with_secant

_LONGEST_STEP = 2.0  # in any one logarithm
_SHORT_STEP = 0.3  # over which the curvature holds
_MOST_RETREATS = 6
_CAUTION = 0.1  # the curvature is only approximate, and so is the gain that it promises


class Summit(NamedTuple):
    """Where a climb ended."""

    theta: Array
    value: float
    n_iter: int
    converged: bool
    curvature: Array | None = None


def climb(
    evaluate: Callable[[Array, int], Evidence],
    theta: Array,
    curvature: Array,
    bounds: Array,
    allowance: float,
    max_iter: int,
    report: Report,
) -> Summit:
    """Go up until less than `allowance` is left to gain, or rounding hides the way."""
    here = evaluate(theta, CURVATURE)
    curvature = curvature if here.curvature is None else here.curvature
    for n_iter in range(max_iter):
        assert here.gradient is not None
        step = _newton_step(here.gradient, curvature, bounds - theta)
        promise = float(here.gradient @ step)
        if promise / 2 <= _CAUTION * allowance:
            return Summit(theta, here.value, n_iter, True, curvature)
        is_short = abs(step).max() <= _SHORT_STEP
        if is_short and promise / 2 <= allowance:  # so small a step needs no checking
            return Summit(theta + step, here.value + promise / 2, n_iter + 1, True, curvature)
        for _ in range(_MOST_RETREATS):
            there = evaluate(theta + step, GRADIENT if is_short else CURVATURE)
            if (gain := there.value - here.value) > 0:
                break
            shrink = np.fmax(promise / (2 * (promise - gain)), 0.1)  # the top of a parabola
            step, promise = shrink * step, shrink * promise
        else:
            return Summit(theta, here.value, n_iter, True, curvature)
        curvature = curvature if there.curvature is None else there.curvature
        curvature = with_secant(curvature, step, here.gradient - there.gradient)
        theta, here = theta + step, there
        report(here.value)
    return Summit(theta, here.value, max_iter, False, curvature)


def _newton_step(gradient: Array, curvature: Array, room: Array) -> Array:
    """A step that goes up, and stays within `room`, (2, p)."""
    # A hyperparameter that fades away has a slope but no curvature. This keeps its steps short.
    damped = curvature + np.diag(0.5 * abs(gradient) + 1e-9 * (1 + curvature.diagonal()))
    low, high = np.clip(room, -_LONGEST_STEP, _LONGEST_STEP)
    step = bounded_step(gradient, damped, low, high)
    if step is not None and gradient @ step - step @ damped @ step / 2 > 0:
        return step
    return np.clip(gradient / abs(damped).sum(axis=1), low, high)
