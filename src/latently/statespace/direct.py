"""Direct maximisation of a likelihood over a few parameters.

It is BFGS on central differences, for functions that may be undefined in places and whose
arguments may have any units: each difference is sized by the curvature last seen along it.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import not_negative, whole_number
from latently._core.errors import ConvergenceWarning
from latently._core.progress import Report, progress, silent
from latently.statespace.results import RunawayError

Objective = Callable[[Array], float]
Gradient = Callable[[Array], Array]

_BEND = 1e-6  # the second difference aimed at: far above rounding, yet well within a standard error
_LARGEST_STEP = 1e4  # times the first
_DEFAULT_TOL = 1e-8
_SCOUTING_GAIN = 30.0
_FINENESS = 1e-4  # a round goes on until this share of the gain that matters is left
_HALVINGS = 40


class Settings(Protocol):
    """An estimator, as far as the search reads it."""

    max_iter: int
    tol: float | None
    verbose: bool


@dataclass(frozen=True)
class Maximum:
    """The best point found, the objective after each step to it, and whether it is a maximum."""

    point: Array
    history: Array
    converged: bool

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The fitted attributes that tell how the search went."""
        return diagnostics(self.history, self.converged)


def diagnostics(history: Array, converged: bool) -> dict[str, Any]:
    """The fitted attributes of a search that went this way."""
    return {"history_": history, "n_iter_": len(history), "converged_": converged}


def maximize(
    objective: Objective,
    starts: Sequence[Array],
    n_rows: int,
    settings: Settings,
    *,
    default_tol: float = _DEFAULT_TOL,
    spent: int = 0,
    scout: Objective | None = None,
    gradient: Gradient | None = None,
) -> Maximum:
    """Climb from the best of the starts, which are compared on `scout` if that is cheaper.

    The climb ends when under `tol` a row is left to gain. An error at the first start is raised.
    Elsewhere, a `ValueError` marks the point as out of bounds. A `gradient` saves differences, and
    may be inexact, since they still have the last word. `spent` steps count towards `max_iter`.
    """
    max_iter = whole_number("max_iter", settings.max_iter) - spent
    gain = n_rows * (default_tol if settings.tol is None else not_negative("tol", settings.tol))
    if math.isnan(height := objective(starts[0])):
        raise RunawayError
    if not math.isfinite(height):
        raise ValueError("The starting parameters give the data probability zero.")
    start = starts[0]
    with progress("Likelihood", settings.verbose) as report, np.errstate(all="ignore"):
        if len(starts) > 1:
            scouted = _guarded(scout or objective)
            heats = [
                _climb(scouted, gradient, x, _SCOUTING_GAIN, max_iter, silent, is_heat=True)
                for x in starts
            ]
            start = max(heats, key=lambda heat: heat.history[-1]).point
        best = _climb(_guarded(objective), gradient, start, gain, max_iter, report)
    if not best.converged:
        message = f"The fit had not converged after max_iter={settings.max_iter} steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return best


def _guarded(objective: Objective) -> Objective:
    def value(point: Array) -> float:
        try:
            result = objective(point)
        except (ValueError, OverflowError, ZeroDivisionError):
            return -math.inf
        return result if math.isfinite(result) else -math.inf

    return value


def _climb(
    f: Objective,
    gradient: Gradient | None,
    x: Array,
    gain: float,
    max_iter: int,
    report: Report,
    is_heat: bool = False,
) -> Maximum:
    steps = 1e-4 * np.where(x == 0, 1.0, abs(x))
    longest = _LARGEST_STEP * np.maximum(steps, 1e-4)
    height, history = f(x), list[float]()
    while len(history) < max_iter:
        # Each round forgets the curvature, so one that gains nothing confirms the maximum.
        before = height
        slope, curvature = _differences(f, x, height, steps, longest)
        inverse = np.diag(1 / curvature)
        while len(history) < max_iter:
            direction = inverse @ slope
            moved, height = _search(f, x, height, direction, float(slope @ direction))
            history.append(height)
            report(height)
            move, x = moved - x, moved
            if not (slope @ direction > _FINENESS * gain and move.any()):
                break
            turn = slope
            if gradient:
                slope = gradient(x)
            elif is_heat:
                slope = _rough_slope(f, x, height, steps, longest)
            else:
                slope = _differences(f, x, height, steps, longest)[0]
            turn = turn - slope
            if (bend := move @ turn) > 0:
                expected = inverse @ turn
                half = np.outer(move / bend, move * (1 + turn @ expected / bend) / 2 - expected)
                inverse += half + half.T
        if not height - before > gain:
            return Maximum(x, np.array(history), True)
    return Maximum(x, np.array(history), False)


def _differences(
    f: Objective, x: Array, height: float, steps: Array, longest: Array
) -> tuple[Array, Array]:
    """The slope and the size of the curvature along each axis. `steps` are adapted in place."""
    slope, curvature = np.zeros(len(x)), np.ones(len(x))
    aim = max(_BEND, 1e-11 * abs(height))
    for i, axis in enumerate(np.eye(len(x))):
        for _ in range(4):
            step = steps[i]
            up, down = f(x + step * axis), f(x - step * axis)
            if min(up, down) == -math.inf:  # at an edge, only a move away from it can help
                inward = max(max(up, down) - height, 0.0) / step
                slope[i], curvature[i] = (inward if up > down else -inward), aim / step**2
                break
            bend = max(abs(up + down - 2 * height), 1e-4 * aim)
            slope[i], curvature[i] = (up - down) / (2 * step), bend / step**2
            steps[i] = min(step * math.sqrt(aim / bend), longest[i])
            if 0.1 < steps[i] / step < 10:
                break
    return slope, curvature


def _rough_slope(f: Objective, x: Array, height: float, steps: Array, longest: Array) -> Array:
    """By one side alone: half the cost, and good enough to compare starts."""
    slope = (np.array([f(x + move) for move in np.diag(steps)]) - height) / steps
    return slope if np.isfinite(slope).all() else _differences(f, x, height, steps, longest)[0]


def _search(
    f: Objective, x: Array, height: float, direction: Array, rate: float
) -> tuple[Array, float]:
    """A higher point along the direction, or the same point if there is none."""
    length = 1.0
    for _ in range(_HALVINGS):
        if not length * rate > 1e-15 * abs(height):
            break
        reached = f(x + length * direction)
        if reached >= height + 1e-4 * length * rate:
            # Where the slope has hardly eased, longer steps are worth a try.
            while reached - height > 0.75 * length * rate:
                if not (further := f(x + 2 * length * direction)) > reached:
                    break
                length, reached = 2 * length, further
            return x + length * direction, reached
        length /= 3
    return x, height
