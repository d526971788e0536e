"""How far to go along a direction of descent."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq

from latently._core.arrays import Array, everywhere
from latently.optimize.differences import EPSILON
from latently.optimize.objective import Point
from latently.optimize.result import largest

_SUFFICIENT = 1e-4  # Armijo's share of the decrease that the slope promises
NOISE = 1e4 * EPSILON  # values that differ by less than this share may differ by rounding alone
RUNAWAY = 1e100  # a coordinate this large, with the value still falling, shows that it has no bound


def backtrack(
    start: Point, reach: Callable[[float], Array], length: float = 1.0
) -> tuple[Point, float] | None:
    """The first point `reach(length)` that lowers the value enough, as the length shrinks.

    It comes with its length. None means that the step shrank to nothing.
    """
    while np.count_nonzero(move := (x := reach(length)) - start.x) and length > 0:
        trial = start.objective.at(x)
        promised = float(start.gradient.dot(move))
        change = trial.value - start.value if everywhere(np.isfinite(x)) else np.inf
        if _is_enough(start, trial, change, promised):
            return trial, length
        # The lowest point of the parabola through what is known, within safe limits.
        share = promised / (2 * (promised - change)) if change > promised else 0.1
        length *= min(share, 0.5) if share > 0.1 else 0.1
    return None


def _is_enough(start: Point, trial: Point, change: float, promised: float) -> bool:
    noise = NOISE * abs(start.value)
    if not (abs(change) <= noise and abs(promised) <= noise):
        return change < 0 and change <= _SUFFICIENT * promised
    # The values cannot tell, but the slopes can: on a parabola this is the same test.
    slope = float(trial.gradient @ (trial.x - start.x))
    return promised < slope <= -(1 - 2 * _SUFFICIENT) * promised


def minimise_along(
    start: Point, direction: Array, length: float, limit: float = np.inf
) -> tuple[Point, float] | None:
    """The nearby point at which the slope along the direction is zero, with its distance.

    A root is found to full precision, where comparing values would give half the digits.
    """
    reach = cache(lambda distance: start.objective.at(start.x + distance * direction))

    def slope(distance: float) -> float:
        point = reach(distance) if distance else start
        is_lower = point.value <= start.value + NOISE * abs(start.value)
        rise = float(point.gradient @ direction) if np.isfinite(point.value) else np.nan
        # Beyond a hill, or outside the domain, counts as uphill.
        return rise if rise > 0 or (is_lower and rise <= 0) else -float(start.gradient @ direction)

    if not slope(0.0) < 0:
        return None
    near, far = 0.0, length
    while slope(far) < 0:
        if far >= limit or largest(reach(far).x) > RUNAWAY:
            return reach(far), far
        near, far = far, 4 * far
    best = brentq(slope, near, far, xtol=1e-300, rtol=1e-10, disp=False)
    point = reach(best)
    is_level = abs(slope(best)) < abs(slope(0.0)) / 2 and not np.array_equal(point.x, start.x)
    if is_level or point.value < start.value:
        return point, best
    return backtrack(start, lambda distance: start.x + distance * direction, far)
