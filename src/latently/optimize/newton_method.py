"""Newton's method for minima."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import OptimizeResult

from latently._core.arrays import Array, everywhere
from latently._core.checks import not_negative, whole_number
from latently._core.linalg import safe_threads_for
from latently.optimize.differences import EPSILON
from latently.optimize.line_search import NOISE, RUNAWAY, backtrack
from latently.optimize.objective import Function, Objective, Point
from latently.optimize.probe import point_below
from latently.optimize.result import Trail, largest

_FLAT_CURVATURE = 1e-8  # taken, as a share of the largest, where rounding hides the true one
_CLEARLY_NEGATIVE = 1e-7  # as a share of the largest; finite differences are no more exact
_NEGLIGIBLE_STEP = 1e-6  # as a share of x, once no step gains anything
_BLUR = 1e-8


class NewtonStep(NamedTuple):
    """The way to the minimum of the local quadratic, once its curvature is made positive."""

    direction: Array
    gain: float  # what that quadratic promises: half the squared Newton decrement
    scales: Array  # coordinates times these are free of units
    escape: Array | None  # a direction of negative curvature, if there is one
    is_definite: bool


def newton(
    fun: Function,
    x0: Any,
    args: Any = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Function | None = None,
    gtol: float = 0.0,
    xtol: float = 1e-14,
    ftol: float = 1e-22,
    tol: float | None = None,
    maxiter: int = 1000,
    callback: Callable[..., Any] | None = None,
    bounds: Any = None,
    constraints: Any = (),
    disp: bool = False,
) -> OptimizeResult:
    """Minimise by damped Newton steps, x ← x − t inv(H) g, with t from 1 down by backtracking.

    Where H is not positive definite, it is shifted by twice its lowest eigenvalue, so that every
    step descends. A saddle or a maximum is left along its negative curvature, and a flat inflection
    by trying points beyond it. A step costs O(n³), and nothing is evaluated twice at a point. By
    default it runs to the limit of rounding, whatever the units of x and of the function. Valid as
    `method=` of `scipy.optimize.minimize`.

    Parameters
    ----------
    fun : callable
        `fun(x, *args)` is a number, and infinite or NaN outside its domain.
    x0 : array of any shape, with n cells
    args : tuple
    jac, hess : callable or True, optional
        The gradient, and the Hessian (n, n); finite differences by default. With `jac=True`, `fun`
        returns (value, gradient), and with `hess=True` (value, gradient, Hessian). A constant
        Hessian may be given as an array.
    hessp : callable, optional
        `hessp(x, v, *args)` is H v. It stands in for `hess`.
    gtol : float
        Stop when no cell of the gradient is larger.
    xtol : float
        Stop when the next step is at most this share of x.
    ftol : float
        Stop when the next step promises at most this share of the value.
    tol : float, optional
        SciPy's name for `gtol`.
    maxiter : int
    callback : callable, optional
        Called after each step, as SciPy does. It may raise `StopIteration`.
    bounds, constraints
        Refused: see `minimize_convex`.
    disp : bool
        Print why it stopped.

    Returns
    -------
    scipy.optimize.OptimizeResult
        With `jac` and `hess` at `x`, `next_step` (not taken), `reason`, and the `path`.

    Examples
    --------
    >>> import latently as lt
    >>> from scipy.optimize import rosen, rosen_der, rosen_hess
    >>> lt.optimize.newton(rosen, [-1.2, 1], jac=rosen_der, hess=rosen_hess).x.round(12)
    array([1., 1.])
    """
    if bounds is not None or constraints:
        raise ValueError("newton takes no bounds or constraints. Use minimize_convex.")
    limits = _Limits(
        not_negative("gtol", gtol if tol is None else tol),
        not_negative("xtol", xtol),
        not_negative("ftol", ftol),
        whole_number("maxiter", maxiter, 0),
    )
    objective = Objective(fun, x0, args, jac, hess, hessp)
    trail = Trail(objective.shape, callback)
    with np.errstate(all="ignore"):  # a trial point may lie outside the domain
        point, step, reason = _descend(objective.first(), limits, trail)
    return trail.result(
        reason,
        disp,
        jac=objective.unflatten(point.gradient),
        hess=point.hessian,
        next_step=objective.unflatten(step),
        **objective.counts,
    )


class _Limits(NamedTuple):
    gtol: float
    xtol: float
    ftol: float
    maxiter: int


def _descend(point: Point, limits: _Limits, trail: Trail) -> tuple[Point, Array, str]:
    last, last_gain = None, np.inf
    while True:
        trail.visit(point.x, point.value, slope := largest(point.gradient))
        if not (math.isfinite(slope) and everywhere(np.isfinite(point.hessian))):
            return point, np.zeros_like(point.x), "not finite"
        step = newton_step(
            point.gradient, point.hessian, partial(point.objective.steps, point.x, 1.0)
        )
        reason = (
            "gradient" if slope <= limits.gtol else _convergence(point, step, last_gain, limits)
        )
        limit = trail.limit(limits.maxiter)
        if limit and not (reason and step.escape is None):
            return point, step.direction, limit
        following = _escape(point, step) if reason else _advance(point, step)
        if following is None and not reason:
            is_close = _is_short(point, step, _NEGLIGIBLE_STEP) or _is_noise(point, step)
            reason = "precision" if is_close else "stalled"
        if following is None and _may_be_inflection(point, last, step):
            following = point_below(point, trail.values[0] - point.value)
        if following is None:
            assert reason is not None
            return point, step.direction, "unbounded" if _has_slid(point, step, trail) else reason
        if limit:
            return point, step.direction, limit
        if following.value == -np.inf or largest(following.x) > RUNAWAY:
            return point, step.direction, "unbounded"
        last, point, last_gain = point, following, step.gain


def _advance(point: Point, step: NewtonStep) -> Point | None:
    # On a ridge, Newton's steps would only creep along it to the saddle.
    is_on_ridge = step.escape is not None and not point.gradient @ step.escape
    return (
        (_escape(point, step) if is_on_ridge else None)
        or _search(point, step.direction, not step.is_definite)
        or _escape(point, step)
    )


def _escape(point: Point, step: NewtonStep) -> Point | None:
    """A lower point along the negative curvature, if there is any."""
    if step.escape is None:
        return None
    direction = step.escape / largest(step.escape / point.objective.steps(point.x, 1.0))
    return _search(point, direction) or _search(point, -direction)


def _may_be_inflection(point: Point, last: Point | None, step: NewtonStep) -> bool:
    """Whether some curvature is fading, as x³'s does by half at each step, or may be absent."""
    if point.objective.estimates_hessian or not point.hessian.diagonal().all():
        return True
    if last is None:
        return not step.is_definite
    move = point.x - last.x
    return bool(move @ point.hessian @ move < 0.6 * (move @ last.hessian @ move))


def _has_slid(point: Point, step: NewtonStep, trail: Trail) -> bool:
    """Whether x has run so far down a level valley that rounding hides the slope ahead."""
    is_far = largest(point.x) > 1e12 * max(largest(point.objective.start), 1.0)
    return is_far and not step.is_definite and trail.residuals[-1] > 1e-3 * trail.residuals[0]


def _search(point: Point, direction: Array, may_stretch: bool = False) -> Point | None:
    found = backtrack(point, lambda length: point.x + length * direction)
    if found is None:
        return None
    # Without curvature the step's length was a guess: go on while the fall stays as steep.
    best, length = found
    slope = float(point.gradient @ direction) if may_stretch else 0.0
    while best.value - point.value < 0.9 * length * slope < -NOISE * abs(point.value):
        length *= 4
        further = point.objective.at(point.x + length * direction)
        if not further.value < best.value or largest(best.x) > RUNAWAY:
            break
        best = further
    return best


def _convergence(point: Point, step: NewtonStep, last_gain: float, limits: _Limits) -> str | None:
    if step.gain <= limits.ftol * abs(point.value):
        return "decrease"
    if _is_short(point, step, limits.xtol):
        return "step"
    if not step.gain > 0.9 * last_gain:
        return None
    # Finite differences cannot follow a flat minimum, such as that of x⁴, any further than this.
    is_blurred = np.all(np.abs(step.direction) <= _BLUR * point.objective.least_scales)
    is_blurred &= point.objective.estimates_hessian and step.escape is None
    return "precision" if is_blurred or _is_noise(point, step) else None


def _is_short(point: Point, step: NewtonStep, share: float) -> bool:
    # The start gives a scale to a minimum at zero.
    sizes = np.abs(point.x) + EPSILON * np.abs(point.objective.start)
    return largest(step.scales * step.direction) <= share * largest(step.scales * sizes)


def _is_noise(point: Point, step: NewtonStep) -> bool:
    """Whether rounding hides the gain. A large constant in the value must not hide a long step."""
    share = NOISE if _is_short(point, step, 1e-4) else 16 * EPSILON
    return step.gain <= share * abs(point.value)


def newton_step(
    gradient: Array, hessian: Array, units: Callable[[], Array] | None = None
) -> NewtonStep:
    """A descent direction from any symmetric matrix. `units` gives the usual sizes of x's cells."""
    scales = np.sqrt(np.abs(hessian.diagonal()))
    scales[scales < 1e-150] = 1.0
    slopes, curvature = gradient / scales, hessian / scales / scales[:, None]
    resolution = 16 * len(slopes) * EPSILON
    with safe_threads_for(len(slopes)):
        factor, direction, failed = lapack.dposv(curvature, -slopes, lower=True)
    if not failed and lapack.dpocon(factor, 1.0, uplo="L")[0] > resolution:
        return NewtonStep(direction / scales, -float(slopes.dot(direction)) / 2, scales, None, True)
    values, vectors = np.linalg.eigh(curvature)
    top = largest(values)
    escape = vectors[:, 0] / scales if values[0] < -_CLEARLY_NEGATIVE * top else None
    metric = scales
    if values[0] < -resolution * top and units is not None:
        # By its curvature alone, a cell that hardly matters yet would be sent far away.
        metric = 1 / (sizes := units())
        values, vectors = np.linalg.eigh(hessian * sizes * sizes[:, None])
        top = largest(values)
    values -= 2 * min(values[0], 0.0)
    values[values <= resolution * top] = _FLAT_CURVATURE * top or 1.0
    direction = -vectors @ (gradient / metric @ vectors / values) / metric
    return NewtonStep(direction, -float(gradient @ direction) / 2, scales, escape, False)
