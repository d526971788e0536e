"""Direct maximisation of a likelihood over a few parameters.

It is BFGS on central differences, for functions that may be undefined in places and whose
arguments may have any units: each difference is sized by the curvature last seen along it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from latently._core.arrays import Array
from latently._core.checks import not_negative, whole_number
from latently._core.errors import warn_unconverged
from latently._core.progress import progress
from latently.inference.em import EMResult
from latently.inference.settings import diagnostics_of
from latently.optimize.quasi_newton import with_secant
from latently.statespace.results import RunawayError

Objective = Callable[[Array], float]
Gradient = Callable[[Array], Array]

_BEND = 1e-5  # the second difference aimed at: far above rounding, yet well within a standard error
_MOST_DIFFERENCES = 60  # axes, if there is a gradient
_PROBED_BEND, _PROBES = 1e-5, (2, 2, 4, 8)  # the moves in each round
_LARGEST_STEP = 1e4  # times the first
_DEFAULT_TOL = 1e-8
_SCOUTING_GAIN = 30.0
_FINENESS = 1e-4  # a round goes on until this share of the gain that matters is left
_HALVINGS = 40
_SUMMIT = 3.0  # how far below a maximum its quadratic model may be trusted


class Settings(Protocol):
    """An estimator, as far as the search reads it."""

    max_iter: int
    tol: float | None
    verbose: bool


class Climb:
    """BFGS from one start: the best `point` so far, and the objective after each step to it."""

    def __init__(self, objective: Objective, gradient: Gradient | None, start: Array) -> None:
        self._objective, self._gradient = objective, gradient
        self.point, self.height = start, self._at(start)
        self.history, self.converged = list[float](), False
        self._steps = 1e-4 * np.where(start == 0, 1.0, abs(start))
        self._longest = _LARGEST_STEP * np.maximum(self._steps, 1e-4)
        self._probes = np.full(len(start), 1e-5)
        self._hessian: Array | None = None

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The fitted attributes that tell how the search went."""
        history, point = np.array(self.history), self.point
        return diagnostics_of(EMResult(point, history, self.converged, False, None, point))

    def heights(self, gain: float, is_rough: bool = False) -> Iterator[float]:
        """Step until a round gains no more than `gain`. A rough climb has one round."""
        self.history, self.converged = [], False
        while not self.converged:
            # Later rounds forget the curvature, so one that gains nothing confirms the maximum.
            before, is_afresh = self.height, self._hessian is None or bool(self.history)
            slope, curvature = self._survey()
            hessian = np.diag(curvature) if is_afresh or self._hessian is None else self._hessian
            while len(slope):
                _, direction, is_spoilt = dposv(hessian, slope)
                rate, start = 0.0 if is_spoilt else float(slope @ direction), self.point
                self._hessian = hessian
                self._search(direction, rate)
                if not rate > _FINENESS * gain or self.point is start:
                    break
                yield self._recorded()
                earlier, slope = slope, self._slope(is_rough)
                hessian = with_secant(hessian, self.point - start, earlier - slope)
            self.converged = is_rough or (is_afresh and not self.height - before > gain)
            yield self._recorded()

    def is_on_summit_of(self, other: "Climb") -> bool:
        """Whether this point lies just below the other's maximum, as that one's curvature says."""
        if other._hessian is None or not other.converged:
            return False
        apart, fall = self.point - other.point, other.height - self.height
        return bool(abs(apart @ other._hessian @ apart / 2 - fall) < fall / 3 < _SUMMIT / 3)

    def _recorded(self) -> float:
        self.history.append(self.height)
        return self.height

    def _at(self, point: Array) -> float:
        try:
            result = self._objective(point)
        except (ValueError, OverflowError, ZeroDivisionError):
            return -math.inf
        return result if math.isfinite(result) else -math.inf

    def _slope(self, is_rough: bool) -> Array:
        if self._gradient:
            return self._gradient(self.point)
        if is_rough:  # by one side alone: half the cost, and good enough to compare starts
            ahead = np.array([self._at(self.point + move) for move in np.diag(self._steps)])
            if np.isfinite(ahead).all():
                return (ahead - self.height) / self._steps
        return self._differences()[0]

    def _survey(self) -> tuple[Array, Array]:
        """`_differences`, unless there are so many axes that they would take most of the time."""
        if self._gradient and len(self.point) > _MOST_DIFFERENCES:
            slope = self._gradient(self.point)
            with suppress(ValueError, OverflowError, ZeroDivisionError):
                return slope, self._probed(self._gradient, slope)
        return self._differences()

    def _probed(self, gradient: Gradient, slope: Array) -> Array:
        """Curvatures under which the Hessian's rows have equal norms, from moves along all axes.

        It is the stochastic equilibration of Bradley and Murray (2011).
        """
        rng, steps = np.random.default_rng(0), self._probes
        for count in _PROBES:
            moves = steps * rng.choice([-1.0, 1.0], (count, len(steps)))
            changes = np.array([gradient(self.point + move) - slope for move in moves])
            bends = np.maximum(np.sqrt((changes**2).mean(axis=0)) * steps, 1e-4 * _PROBED_BEND)
            if not np.isfinite(bends).all():
                raise ValueError("A probe left the bounds.")
            curvature = bends / steps**2
            steps = np.minimum(np.sqrt(_PROBED_BEND / curvature), self._longest)
        self._probes = steps
        return curvature

    def _differences(self) -> tuple[Array, Array]:
        """The slope and the size of the curvature along each axis, to which the steps adapt."""
        x, height, steps = self.point, self.height, self._steps
        slope, curvature = np.zeros(len(x)), np.ones(len(x))
        aim = max(_BEND, 1e-11 * abs(height))
        for i, axis in enumerate(np.eye(len(x))):
            for _ in range(4):
                step = steps[i]
                up, down = self._at(x + step * axis), self._at(x - step * axis)
                if min(up, down) == -math.inf:  # at an edge, only a move away from it can help
                    inward = max(max(up, down) - height, 0.0) / step
                    slope[i], curvature[i] = (inward if up > down else -inward), aim / step**2
                    break
                bend = max(abs(up + down - 2 * height), 1e-4 * aim)
                slope[i], curvature[i] = (up - down) / (2 * step), bend / step**2
                steps[i] = min(step * math.sqrt(aim / bend), self._longest[i])
                if 0.1 < steps[i] / step < 10:
                    break
        return slope, curvature

    def _search(self, direction: Array, rate: float) -> None:
        """Move to a higher point along the direction, if there is one."""
        x, height, length = self.point, self.height, 1.0
        for _ in range(_HALVINGS):
            if not length * rate > 1e-15 * abs(height):
                return
            reached = self._at(x + length * direction)
            if reached >= height + 1e-4 * length * rate:
                # Where the slope has hardly eased, longer steps are worth a try.
                while reached - height > 0.75 * length * rate:
                    if not (further := self._at(x + 2 * length * direction)) > reached:
                        break
                    length, reached = 2 * length, further
                self.point, self.height = x + length * direction, reached
                return
            length /= 3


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
) -> Climb:
    """Climb from the best of the starts, which are compared on `scout` if that is cheaper.

    The climb ends when under `tol` a row is left to gain. An error at the first start is raised.
    Elsewhere, a `ValueError` marks the point as out of bounds. A `gradient` saves differences, and
    may be inexact, since on few axes they still have the last word. `spent` steps count towards
    `max_iter`.
    """
    max_iter = whole_number("max_iter", settings.max_iter) - spent
    gain = n_rows * (default_tol if settings.tol is None else not_negative("tol", settings.tol))
    if math.isnan(height := objective(starts[0])):
        raise RunawayError
    if not math.isfinite(height):
        raise ValueError("The starting parameters give the data probability zero.")
    with progress("Likelihood", settings.verbose) as report, np.errstate(all="ignore"):
        if len(starts) == 1:
            best = Climb(objective, gradient, starts[0])
        else:
            best = _best_heat(scout or objective, gradient, starts, max_iter)
            best = best if scout is None else Climb(objective, gradient, best.point)
        for height in islice(best.heights(gain), max_iter):
            report(height)
    if not best.converged:
        warn_unconverged("The fit", settings.max_iter)
    return best


def highest(objective: Objective, points: Iterable[Array]) -> Array:
    """The best of some points, or the first if none is within bounds."""
    with np.errstate(all="ignore"):
        return max(points, key=lambda point: Climb(objective, None, point).height)


def _best_heat(
    objective: Objective, gradient: Gradient | None, starts: Sequence[Array], max_iter: int
) -> Climb:
    """A rough climb from each start, which ends early where it follows an earlier one up."""
    heats: list[Climb] = []
    for start in starts:
        heat = Climb(objective, gradient, start)
        for _ in islice(heat.heights(_SCOUTING_GAIN, is_rough=True), max_iter):
            if any(map(heat.is_on_summit_of, heats)):
                break
        heats.append(heat)
    return max(heats, key=lambda heat: heat.height)
