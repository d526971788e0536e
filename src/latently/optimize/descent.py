"""Gradient descent, free or within a convex set."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from latently._core.arrays import Array
from latently._core.checks import not_negative, one_of, positive, whole_number
from latently.optimize.convex_set import ConvexSet, Intersection
from latently.optimize.line_search import RUNAWAY, backtrack, minimise_along
from latently.optimize.newton_method import newton_step
from latently.optimize.objective import Function, Objective, Point
from latently.optimize.probe import point_below, rounding
from latently.optimize.result import Trail, largest
from latently.optimize.sets import Box, read_bounds

_USUAL_SHRINKAGE = 1e-8  # of the gradient, without a tolerance
_NEARBY = 1e-6  # as a share of x: a minimum this close is reached, once no step gains anything
_FAR = 1e-2  # as a share of x
_FEW_CELLS = 50  # so that one Hessian costs no more than a short run
_PATIENCE = 100  # steps without a new low of the value or of the gradient
_LONGEST_RISE = 1e12  # times the first gradient


def gradient_descent(
    fun: Function,
    x0: Any,
    args: Any = (),
    *,
    jac: Any = None,
    step: float | str = "backtracking",
    gtol: float | None = None,
    xtol: float = 0.0,
    tol: float | None = None,
    maxiter: int = 100_000,
    within: ConvexSet | None = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    hess: Any = None,
    hessp: Any = None,
    disp: bool = False,
) -> OptimizeResult:
    """Minimise by steps x ← P(x − t g), where P projects on a convex set if there is one.

    Valid as `method=` of `scipy.optimize.minimize`.

    Parameters
    ----------
    fun, x0, args, jac, callback, disp
        As for `newton`.
    step : float or {"backtracking", "exact"}
        A fixed t; or one that starts from the curvature met in the last step and shrinks until the
        value falls enough; or the one that minimises along the line.
    gtol : float, optional
        Stop when no cell of the gradient is larger. Within a set, that is the part of the gradient
        which the set does not block. By default, stop when it has shrunk to 1e-8 of its first
        size and the steps to 1e-8 of x. With up to 50 cells, the Hessian there is then checked, and
        a saddle or a slope that is merely gentle ends as "no minimum".
    xtol : float
        Stop after a step that moves no cell by more.
    tol : float, optional
        SciPy's name for `gtol`.
    maxiter : int
    within : ConvexSet, optional
        It projects `x0` too.
    bounds : scipy.optimize.Bounds or sequence of (lower, upper), optional
    constraints
        Refused: give `within`, or see `minimize_convex`.
    hess, hessp
        Not used.

    Returns
    -------
    scipy.optimize.OptimizeResult
        With `jac` at `x`, `reason`, and the `path`.

    Examples
    --------
    >>> import latently as lt
    >>> def distance(x):
    ...     return (x[0] - 3) ** 2 + (x[1] - 4) ** 2
    >>> disc = lt.optimize.Ball([0, 0], 1)
    >>> lt.optimize.gradient_descent(distance, [0, 0], within=disc).x.round(6)
    array([0.6, 0.8])
    """
    if constraints:
        raise ValueError("gradient_descent takes a set as within=. Or use minimize_convex.")
    objective = Objective(fun, x0, args, jac)
    if bounds is not None:
        box = Box(
            *(side.reshape(objective.shape) for side in read_bounds(bounds, len(objective.start)))
        )
        within = box if within is None else Intersection(within, box)
    gtol = gtol if tol is None else tol
    descent = _Descent(
        objective,
        within,
        one_of("step", step, ("backtracking", "exact"))
        if isinstance(step, str)
        else positive("step", step),
        None if gtol is None else not_negative("gtol", gtol),
        not_negative("xtol", xtol),
        whole_number("maxiter", maxiter, 0),
    )
    trail = Trail(objective.shape, callback)
    with np.errstate(all="ignore"):  # a trial point may lie outside the domain
        point, reason = descent.run(trail)
        if reason in ("gradient", "precision") and descent.is_misled(point, trail):
            reason = "no minimum"
    return trail.result(reason, disp, jac=objective.unflatten(point.gradient), **objective.counts)


def projected_gradient_descent(
    fun: Function, x0: Any, within: ConvexSet, **options: Any
) -> OptimizeResult:
    """`gradient_descent` within a convex set."""
    return gradient_descent(fun, x0, within=within, **options)


@dataclass(frozen=True)
class _Descent:
    objective: Objective
    within: ConvexSet | None
    step: float | str
    gtol: float | None
    xtol: float
    maxiter: int

    def run(self, trail: Trail) -> tuple[Point, str]:
        point = self.objective.first(self._project(self.objective.start))
        length, moved = self._first_length(point), np.inf
        lengths = deque([length], maxlen=20)  # the longest shows how far off the minimum may be
        lows, n_idle, n_flat = (np.inf, np.inf), 0, 0
        while True:
            free = self._free_gradient(point, length)
            trail.visit(point.x, point.value, free)
            n_idle = 0 if point.value < lows[0] or free < lows[1] else n_idle + 1
            lows = min(lows[0], point.value), min(lows[1], free)
            # A gentle slope shows itself only a step or two after a steep one has gone.
            n_flat = n_flat + 1 if self._is_flat(trail, point, max(lengths)) else 0
            if reason := self._reason(trail, moved, n_flat >= 3):
                return point, reason
            if n_idle == _PATIENCE and self._is_at_minimum(point):
                return point, "precision"
            found = self._advance(point, length)
            if found is None:
                return point, "precision" if n_flat or self._is_at_minimum(point) else "stalled"
            following, length = found
            if reason := self._runaway(following, trail):
                return point, reason
            if self.step == "backtracking":
                length = _length_from_curvature(point, following, length)
            lengths.append(length)
            point, moved = following, largest(following.x - point.x)

    def is_misled(self, point: Point, trail: Trail) -> bool:
        """Whether the curvature shows a way down that the default test of the gradient missed."""
        is_asked_for = self.gtol is not None and trail.residuals[-1] <= self.gtol
        is_held = self.within is not None and largest(point.gradient) > _NEARBY * trail.residuals[0]
        if is_asked_for or is_held or len(point.x) > _FEW_CELLS:
            return False
        if not np.isfinite(point.hessian).all():
            return False
        fall = abs(trail.values[0] - point.value)
        way = newton_step(point.gradient, point.hessian).direction
        # A wild start makes any gain look slight, so a far step is judged by the value itself.
        is_far = largest(way) > _FAR * self._size(point)
        scale = min(fall, abs(point.value)) if is_far else fall
        enough = point.value - _NEARBY * scale - rounding(point)
        trials = (self._project(point.x + length * way) for length in (1.0, 1e-2, 1e-4))
        if fall and any(self.objective.at(x).value < enough for x in trials):
            return True
        return point_below(point, fall, self._project) is not None

    def _project(self, x: Array) -> Array:
        if self.within is None or not np.isfinite(x).all():
            return x
        return self.within.project(x.reshape(self.objective.shape)).ravel()

    def _first_length(self, point: Point) -> float:
        if not isinstance(self.step, str):
            return self.step
        return (largest(point.x) or 1.0) / (largest(point.gradient) or 1.0)

    def _free_gradient(self, point: Point, length: float) -> float:
        """The size of the gradient that the set does not block."""
        size = largest(point.gradient)
        if self.within is None or not 0 < size < np.inf:
            return size
        # A long probe would make any gradient look small beside a bounded set.
        probe = (largest(point.x) or length * size) / size
        probe = min(max(length, 1e-4 * probe), probe)
        return largest(point.x - self._project(point.x - probe * point.gradient)) / probe

    def _reason(self, trail: Trail, moved: float, is_flat: bool) -> str | None:
        if not np.isfinite(trail.residuals[-1]):
            return "not finite"
        if trail.residuals[-1] <= (self.gtol or 0.0) or is_flat:
            return "gradient"
        return "step" if self.xtol and moved <= self.xtol else trail.limit(self.maxiter)

    def _size(self, point: Point) -> float:
        """Of x. The start gives a scale to a minimum at zero."""
        return largest(point.x) + 1e-4 * min(largest(self.objective.start) or 1.0, 1.0)

    def _is_flat(self, trail: Trail, point: Point, length: float) -> bool:
        """The default test, which gives way to a tolerance of the user's."""
        free, first = trail.residuals[-1], max(trail.residuals[0], largest(point.gradient))
        is_small = free <= _USUAL_SHRINKAGE * min(first, self._size(point) / length)
        return is_small and self.gtol is None and not self.xtol

    def _is_at_minimum(self, point: Point) -> bool:
        """Whether the set blocks a short step, or the slope turns well before its end."""
        distance = _NEARBY * self._size(point)
        move = (
            self._project(point.x - distance * point.gradient / largest(point.gradient)) - point.x
        )
        beyond = self.objective.at(point.x + move)
        is_blocked = largest(move) <= 1e-5 * distance
        return is_blocked or bool(beyond.gradient @ move >= -2 * (point.gradient @ move))

    def _advance(self, point: Point, length: float) -> tuple[Point, float] | None:
        def reach(distance: float) -> Array:
            return self._project(point.x - distance * point.gradient)

        if self.step == "backtracking":
            return backtrack(point, reach, length)
        if self.step != "exact":
            x = reach(length)
            return None if np.array_equal(x, point.x) else (self.objective.at(x), length)
        if self.within is None:
            return minimise_along(point, -point.gradient, length)
        found = minimise_along(point, reach(length) - point.x, 1.0, limit=1.0)
        return found and (found[0], length * (2.0 if found[1] == 1 else found[1]))

    def _runaway(self, point: Point, trail: Trail) -> str | None:
        if point.value == -np.inf or (largest(point.x) > RUNAWAY and point.value < trail.values[0]):
            return "unbounded"
        has_risen = point.value > trail.values[0]
        is_wild = has_risen and largest(point.gradient) > _LONGEST_RISE * trail.residuals[0]
        return "diverged" if is_wild or not np.isfinite(point.value) else None


def _length_from_curvature(before: Point, after: Point, length: float) -> float:
    """Barzilai and Borwein's step: one over the curvature along the last move."""
    move, turn = after.x - before.x, after.gradient - before.gradient
    turn[move == 0] = 0.0  # such cells are held by the set
    bend = float(move @ turn)
    if not bend > 0:
        return min(4 * length, 1e300)
    # The short form damps steep directions, and so clears the way for a long step.
    long, short = float(move @ move) / bend, bend / float(np.maximum(turn @ turn, 1e-300))
    return min(short if short < 0.9 * long else long, 1e300)
