"""A check of a gradient against finite differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.checks import not_negative
from latently.optimize.differences import EPSILON, central_differences
from latently.optimize.objective import Function, Objective

_N_STEPS = 14


@dataclass(frozen=True)
class GradientCheck:
    """A gradient beside its estimate. It is true if they agree."""

    passed: bool
    error: float  # the largest of `errors`
    worst: tuple[int, ...]  # where that is
    errors: Array  # relative, and beyond the estimate's own uncertainty
    given: Array
    estimate: Array

    def __bool__(self) -> bool:
        return self.passed


def check_gradient(
    fun: Function, jac: Any, x: Any, args: Any = (), *, tol: float = 1e-6
) -> GradientCheck:
    """Compare a gradient with central differences, cell by cell.

    Each cell takes the step, of 14, at which its differences are steadiest, so that units and
    offsets do not matter. That costs 28 evaluations a cell.

    Parameters
    ----------
    fun, jac, args
        As for `newton`.
    x : array of any shape
    tol : float
        The largest relative error that passes.

    Examples
    --------
    >>> import latently as lt
    >>> check = lt.optimize.check_gradient(lambda x: x @ x, lambda x: [2 * x[0], x[1]], [1, 2])
    >>> check.passed, check.worst, round(check.error, 6)
    (False, (1,), 0.5)
    """
    if not (callable(jac) or jac is True):
        raise ValueError("jac must be the gradient's function, or True if fun returns both.")
    objective = Objective(fun, x, args, jac)
    with np.errstate(all="ignore"):
        point = objective.first()
        estimate, doubt = _steadiest(objective, abs(point.value))
        given = point.gradient
        excess = np.maximum(np.abs(given - estimate) - doubt, 0.0)
        errors = divide(excess, np.maximum(np.abs(given), np.abs(estimate)))
    errors[~np.isfinite(given + estimate)] = np.inf
    worst = tuple(map(int, np.unravel_index(errors.argmax(), objective.shape)))
    error, arrays = float(errors.max()), map(objective.unflatten, (errors, given, estimate))
    return GradientCheck(error <= not_negative("tol", tol), error, worst, *arrays)


def _steadiest(objective: Objective, size: float) -> tuple[Array, Array]:
    """The best estimate of each partial derivative, and how far off it may be."""
    x = objective.start
    # A small cell may be in small units, or merely near zero. The steps span both.
    sizes = np.abs(x) + (x == 0)
    steps = np.geomspace(1e-2 * max(sizes.max(), 1.0), 1e-13 * sizes, _N_STEPS)
    slopes = np.array([central_differences(lambda at: objective.at(at).value, x, h) for h in steps])
    rounding = 16 * EPSILON * (size / steps + np.abs(slopes * x) / steps)
    doubts = np.nan_to_num(np.abs(np.diff(slopes, axis=0)) + rounding[1:], nan=np.inf)
    best = doubts.argmin(axis=0), np.arange(len(x))
    return slopes[1:][best], doubts[best]
