"""A second opinion, from values alone, on a point where the derivatives see no way down."""

from collections.abc import Callable, Iterator

import numpy as np

from latently._core.arrays import Array
from latently.optimize.differences import EPSILON
from latently.optimize.line_search import NOISE
from latently.optimize.objective import Point
from latently.optimize.result import largest

_DISTANCES = (1e-1, 1e-2, 1e-3, 1e-4)  # as shares of x
_FLAT = 1e-6  # of the steepest curvature, with each cell in its own units


def point_below(
    point: Point, fall: float, project: Callable[[Array], Array] = np.asarray
) -> Point | None:
    """A nearby point below the tangent plane, which shows a saddle or a flat inflection.

    A convex function has none. `fall` is how far the value has come, and so scales its rounding.
    """
    noise = rounding(point) + NOISE * abs(fall)
    for direction in _suspects(point):
        for distance in _DISTANCES:
            for sign in (1, -1):
                trial = point.objective.at(project(point.x + sign * distance * direction))
                change = trial.value - point.value
                if change < -noise - 2 * abs(point.gradient @ (trial.x - point.x)):
                    return trial
            if abs(change) <= noise:  # a shorter move would show even less
                break
    return None


def rounding(point: Point) -> float:
    """How much of the value may be rounding, since a value near zero may hide terms that cancel."""
    sizes, (matrix, diagonal, _) = np.abs(point.x), point.bend
    terms = np.abs(diagonal) * sizes if matrix is None else np.abs(matrix) @ sizes
    return NOISE * abs(point.value) + EPSILON * float(sizes @ terms)


def _suspects(point: Point) -> Iterator[Array]:
    """The direction of least curvature, then a blend of all the flat ones if there are more."""
    units = point.objective.steps(point.x, 1.0)
    values, vectors = np.linalg.eigh(point.hessian * units * units[:, None])
    yield units * vectors[:, 0]
    if (count := np.count_nonzero(values <= _FLAT * largest(values))) > 1:
        blend = vectors[:, :count] @ np.sin(np.arange(1, count + 1))
        yield units * blend / largest(blend)
