"""Newton's method for equations."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import OptimizeResult

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory, not_negative, whole_number
from latently.optimize.convex_set import norm
from latently.optimize.differences import BALANCED_STEP, EPSILON, differentiate
from latently.optimize.objective import Function, Objective, shaped
from latently.optimize.result import Trail, largest

_ROUNDING = 1e-9  # residuals this small beside their terms pass for zero, once steps barely help
_WELL_POSED = 1e-10
_SECANT_GAIN, _CREEPING = 0.8, 0.99  # shares of the norm that a step leaves
_FLAT = 1e-3  # the most that the norm may change, as a share, for a like change in x at a minimum


def newton_root(
    fun: Function,
    x0: Any,
    args: Any = (),
    *,
    jac: Any = None,
    xtol: float = 1e-14,
    ftol: float = 0.0,
    maxiter: int = 500,
    callback: Callable[..., Any] | None = None,
    disp: bool = False,
) -> OptimizeResult:
    """Solve F(x) = 0 by steps x ← x − inv(J) F, damped wherever they fail to lower |F|.

    The damping is Levenberg and Marquardt's, so J may be singular, and the equations may be more or
    fewer than the unknowns. Where |F| has a local minimum that is not zero, it stops there without
    success. A step costs O(m n²) for m equations. Without `jac`, in a square system of three or
    more, it goes on by Broyden's updates for as long as they lower |F| well.

    Parameters
    ----------
    fun : callable
        `fun(x, *args)` is a number or an array of residuals.
    x0 : number or array
    jac : callable or True, optional
        The Jacobian (m, n); finite differences by default. With True, `fun` returns both.
    xtol : float
        Stop when a change of this share in x could account for each residual.
    ftol : float
        Stop when no residual is larger.
    args, maxiter, callback, disp
        As for `newton`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `fun` holds the residuals, and `fun_path` their norms.

    Examples
    --------
    >>> import latently as lt
    >>> print(lt.optimize.newton_root(lambda x: x**2 - 2, 1.0).x.round(12))
    1.414213562373
    """
    xtol, ftol = not_negative("xtol", xtol), not_negative("ftol", ftol)
    maxiter, objective = whole_number("maxiter", maxiter, 0), Objective(fun, x0, args, jac)
    trail = Trail(objective.shape, callback)
    with np.errstate(all="ignore"):  # a trial point may lie outside the domain
        point = _Equations(objective, objective.start)
        if not np.isfinite(point.size):
            raise ValueError("fun is not finite at x0. Start where it is.")
        secants: Iterator[_Equations] = iter(())
        while True:
            trail.visit(point.x, point.size, largest(point.residuals))
            is_over = largest(point.residuals) <= ftol or trail.limit(maxiter)
            if not is_over and (following := next(secants, None)):
                point = following
                continue
            if reason := _reason(point, xtol, ftol) or trail.limit(maxiter):
                break
            following = point.improve()
            is_slow = following is None or following.size > _SECANT_GAIN * point.size
            if is_slow and _has_new_scales(point):
                following = (point := _Equations(objective, point.x)).improve()
            is_stuck = following is None or following.size > _CREEPING * point.size
            if is_stuck and _is_rounding(point):
                reason = "precision"
                break
            if following is None and (reason := _verdict(point)) == "no root":
                following = point.nudge()
            if following is None:
                break
            point, secants = following, point.secants(following)
        jacobian = point.jacobian
    residuals = np.array(point.returned[0], np.float64)[()]
    assert reason is not None
    fields = {"fun": residuals, "jac": jacobian, "residual_name": "largest residual"}
    return trail.result(reason, disp, **fields, **objective.counts)


class _Equations:
    """The residuals at a point, and their linear model."""

    def __init__(self, objective: Objective, x: Array) -> None:
        self.objective, self.x = objective, x
        self.returned = _evaluate(objective, x)
        self.residuals = np.array(self.returned[0], np.float64).ravel()
        self.size = norm(self.residuals)

    @cached_property
    def jacobian(self) -> Array:
        objective, x, shape = self.objective, self.x, (len(self.residuals), len(self.x))
        fits_in_memory(4 * shape[0] * shape[1], "The Jacobian", "Solve fewer equations at once.")
        if objective.jac is True:
            return shaped("The Jacobian", self.returned[1], shape)
        if callable(objective.jac):
            return shaped("The Jacobian", objective.call(objective.jac, "njev", x), shape)

        def residuals(at: Array) -> Array:
            values = np.array(_evaluate(objective, at)[0], np.float64).ravel()
            # An overflow gives one residual for all.
            return values if len(values) == shape[0] else values + np.zeros(shape[0])

        return differentiate(residuals, x, objective.steps(x))

    @cached_property
    def terms(self) -> Array:
        """How large the parts are that cancel in each residual. The start scales a root at zero."""
        return np.abs(self.jacobian).dot(np.abs(self.x) + EPSILON * np.abs(self.objective.start))

    def improve(self) -> "_Equations | None":
        """The least damped step that lowers the residual's norm."""
        step = _solve(self.jacobian, self.residuals)
        for length in (1.0, 0.5, 0.25):
            if (trial := _Equations(self.objective, self.x - length * step)).size < self.size:
                return trial
        scales = _largest_along(self.jacobian, 0)
        matrix = self.jacobian / scales
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        pulls, damping = values * (self.residuals @ left), 1e-12
        while np.isfinite(damping):
            x = self.x - (pulls / (values**2 + damping)) @ right / scales
            if np.array_equal(x, self.x):
                break
            if (trial := _Equations(self.objective, x)).size < self.size:
                return trial
            damping *= 10
        return None

    def secants(self, point: "_Equations") -> Iterator["_Equations"]:
        """Points on from the following one by Broyden's updates, while they do well.

        Each costs one evaluation, where new differences would cost two for every unknown.
        """
        n_unknowns, last = len(self.x), self
        if not self.objective.estimates_gradient or not 2 < n_unknowns == len(self.residuals):
            return
        factors, pivots, is_singular = lapack.dgetrf(self.jacobian)
        if is_singular:
            return
        inverse, units = lapack.dgetri(factors, pivots)[0], self.objective.steps(self.x, 1.0)
        while True:
            move = point.x - last.x
            along = (move / units**2).dot(inverse)
            change = point.residuals - last.residuals
            miss = (move - inverse.dot(change)) / along.dot(change)
            inverse = blas.dger(1.0, miss, along, a=inverse, overwrite_a=True)
            step = inverse.dot(point.residuals)
            if not norm(step / units) < norm(move / units):  # it may be bound for another root
                break
            trial = _Equations(self.objective, point.x - step)
            if not trial.size < _SECANT_GAIN * point.size:
                break
            last, point = point, trial
            yield point

    def nudge(self) -> "_Equations | None":
        """A better point along some axis: the norm is as flat at a peak as at a minimum."""
        axes = np.diag(self.objective.steps(self.x, 1e-2))
        trials = (_Equations(self.objective, self.x + move) for move in [*axes, *-axes])
        return next((trial for trial in trials if trial.size < self.size), None)


def _evaluate(objective: Objective, x: Array) -> Any:
    """The residuals as `fun` gives them, and then the Jacobian if it gives that too."""
    objective.counts["njev"] += objective.jac is True
    try:
        returned = objective.call(objective.fun, "nfev", x)
    except OverflowError:
        return np.inf, None
    return returned if objective.jac is True else (returned,)


def _solve(matrix: Array, right: Array) -> Array:
    """The shortest least-squares solution, by elimination where there is clearly only one."""
    if matrix.shape[0] == matrix.shape[1]:
        *_, solution, conditioning, _, _, failed = lapack.dgesvx(matrix, right[:, None])
        if not failed and conditioning > _WELL_POSED:
            return solution[:, 0]
    matrix = matrix / (scales := _largest_along(matrix, 0))
    # Each equation in its own units, or rounding would hide the small ones.
    units = _largest_along(matrix, 1) if len(matrix) <= len(scales) else np.ones(len(matrix))
    return np.linalg.lstsq(matrix / units[:, None], right / units)[0] / scales


def _largest_along(matrix: Array, axis: int) -> Array:
    sizes = np.abs(matrix).max(axis=axis)
    return np.where(sizes > 0, sizes, 1.0)


def _reason(point: _Equations, xtol: float, ftol: float) -> str | None:
    if largest(point.residuals) <= ftol:
        return "residual"
    if not everywhere(np.isfinite(point.jacobian)):
        return "not finite"
    return "step" if everywhere(np.abs(point.residuals) <= xtol * point.terms) else None


def _has_new_scales(point: _Equations) -> bool:
    """Whether the differences were too long for some unknown, and have been shortened."""
    objective, weights = point.objective, np.cos(np.arange(len(point.residuals)))

    def blend(x: Array, _: int) -> float:
        return float(np.sum(_Equations(objective, x).residuals * weights))

    return objective.estimates_gradient and objective.check_scales(blend, point.x, 1)


def _is_rounding(point: _Equations) -> bool:
    objective, x = point.objective, point.x
    # A double root has no slope. The steps are uneven, or a difference of cells would not move.
    way, sizes = objective.steps(x, 1.0) * np.cos(np.arange(len(x))), np.abs(point.residuals)

    def change(length: float) -> Array:
        return _Equations(objective, x + length * way).residuals - point.residuals

    if not everywhere(sizes <= _ROUNDING * (point.terms + np.abs(change(BALANCED_STEP)))):
        return False
    # Far from zero, as with dates, so small a share of the terms may yet be a true miss.
    is_noise = sizes <= 100 * EPSILON * (np.abs(point.jacobian) @ objective.steps(x, 1.0))
    for length in _ROUNDING * np.logspace(0, -4, 25):
        if everywhere(is_noise):
            break
        near, far = (change(k * length) - change(-k * length) for k in (1, 2))
        is_still = (far == 0) & (length == _ROUNDING) & (change(length) == 0)
        is_noise |= is_still | (sizes <= 100 * np.abs(far - 2 * near))
    return everywhere(is_noise)


def _verdict(point: _Equations) -> str:
    """Why no step helps, where the residuals are more than rounding."""
    objective, x = point.objective, point.x
    slopes = differentiate(lambda at: _Equations(objective, at).size, x, objective.steps(x))
    is_flat = largest(slopes * objective.steps(x, 1.0)) <= _FLAT * point.size
    return "no root" if is_flat else "stalled"
