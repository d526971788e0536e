"""How far to go along a direction of descent."""

from collections.abc import Callable

import numpy as np

from latently._core.arrays import Array
from latently.optimize.differences import EPSILON
from latently.optimize.objective import Point

_SUFFICIENT = 1e-4  # Armijo's share of the decrease that the slope promises
NOISE = 1e4 * EPSILON  # values that differ by less than this share may differ by rounding alone


def backtrack(
    start: Point, reach: Callable[[float], Array], length: float = 1.0
) -> tuple[Point, float] | None:
    """The first point `reach(length)` that lowers the value enough, as the length shrinks.

    It comes with its length. None means that the step shrank to nothing.
    """
    while not np.array_equal(x := reach(length), start.x) and length > 0:
        trial = start.objective.at(x)
        promised = float(start.gradient @ (x - start.x))
        change = trial.value - start.value if np.isfinite(x).all() else np.inf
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
