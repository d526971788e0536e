"""A primal-dual interior-point method: Mehrotra's predictor and corrector, with a line search.

It solves g(x) + s = 0, A x = b, and ∇f + J'λ + A'v = 0, with s, λ > 0 and each s λ driven to zero.
The start need not be feasible, but an inequality that holds strictly there goes on holding, as far
as it is linear.
"""

import math
import statistics
from functools import partial

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.linalg import inner_products
from latently.optimize import barrier_loops as loops
from latently.optimize import rays
from latently.optimize.constraints import Constraints
from latently.optimize.iterate import State
from latently.optimize.line_search import NOISE
from latently.optimize.objective import Objective
from latently.optimize.probe import rounding
from latently.optimize.result import Trail, largest
from latently.optimize.saddle import NO_MATRIX, factorise

_FLOOR = 1e-6  # of the start's scales, for a solution at zero
_DEEP_FLOOR = 1e-12  # sought while steps help, since the solution may be merely small
_ROUNDING = 1e-14
_ACCEPTABLE = 1e3  # times tol, where rounding stops progress
_FAR = 1e13  # times the problem's own sizes: x has run away, or the multipliers have
_FAINT = 1e-5  # of the largest force
_STEPS_AHEAD = 40  # in which so faint a cost may come to matter


class InteriorPoint:
    """One run from one start."""

    def __init__(self, objective: Objective, constraints: Constraints, x: Array) -> None:
        self._objective, self._constraints = objective, constraints
        point = objective.first(_inside(x, constraints.lower, constraints.upper))
        count, levels = constraints.n_inequalities, np.zeros(constraints.equalities.count)
        bare = State(constraints, point, np.zeros(count), levels)
        if not np.isfinite(values := bare.values).all():
            raise ValueError("A constraint is not finite at x0. Start where all of them are.")
        self._size, self._reach = _distances(bare)
        self._variation = bare.variation(self._size) or 1.0
        room = self._size * bare.survey.steepness[:count]
        is_kept = values < -1e-6 * room
        is_kept[constraints.n_general :] = True
        slacks = np.where(is_kept, -values, np.maximum(room, values))
        slacks[slacks <= 0] = 1.0
        self.state = State(constraints, point, self._variation / slacks, levels, slacks)
        self._first, self._damping, self._faintest = self.state, 0.0, math.inf
        self._move = tuple(map(np.zeros, (len(x), count, count, len(levels))))
        self._scratch = tuple(map(np.zeros, (len(x), len(x), len(levels))))

    def run(self, trail: Trail, tol: float, maxiter: int) -> str:
        """Step until there is a reason to stop. `state` is then the last iterate."""
        least, n_idle = math.inf, 0
        while True:
            state = self.state
            error = self._error(state, tol)
            trail.visit(state.point.x, state.point.value, error)
            if not math.isfinite(error):
                return "not finite"
            if error <= tol and not trail.limit(maxiter) and (finer := self._finer(state, tol)):
                self.state = finer
                continue
            least, n_idle = (error, 0) if error < 0.9 * least else (least, n_idle + 1)
            is_close = error <= _ACCEPTABLE * tol
            may_stop = error <= tol or (is_close and n_idle >= 3)
            following = self._hidden_gain(state, tol) if may_stop else None
            if error <= tol and following is None:
                return "optimal"
            if reason := self._runaway() or trail.limit(maxiter):
                return reason
            if (following := following if may_stop else self._step(state)) is None:
                return "precision" if is_close else "stalled"
            self.state = following

    def has_ray(self) -> bool:
        """Whether the objective falls for ever from the last iterate, where no step could tell."""
        state, move = self.state, self._move
        if (cells := rays.open_cells(state)) is None:
            return False
        barrier = state.slacks.dot(state.duals) / max(len(state.duals), 1)
        self._aim(state, self._system(state), barrier)
        duals, levels = np.maximum(state.duals + move[2], 0.0), state.levels + move[3]
        if rays.is_balanced(State(self._constraints, state.point, duals, levels), move[0]):
            return False
        return rays.has_ray(state, cells, _FAR * max(self._reach, state.survey.sizes.x))

    def _scales(self, state: State, floor: float = _FLOOR) -> tuple[float, float]:
        """The sizes of x and of the objective by which errors are judged."""
        size = state.survey.sizes.x + floor * min(self._size, 1.0)
        unit = (floor / _FLOOR) ** 2
        least = unit * min(_FLOOR * self._variation, 1.0)
        return size, min(abs(state.point.value) + unit, state.variation(size) + least)

    def _error(self, state: State, tol: float, floor: float = _FLOOR) -> float:
        """The largest KKT residual, each as a share of its own scale, with room for rounding."""
        (size, worth), sizes = self._scales(state, floor), state.survey.sizes
        slack = _ROUNDING / tol
        primal = loops.violation(state.iterate, state.survey.steepness, size, slack)
        force = sizes.force + worth / size + slack * state.bend.largest * size
        dual = np.float64(sizes.imbalance) / force  # Python's floats would raise on a zero
        gap = np.float64(sizes.gap) / (worth + slack * sizes.work)
        return math.nan if math.isnan(primal + dual + gap) else float(max(primal, dual, gap))

    def _finer(self, state: State, tol: float) -> State | None:
        """The next iterate, if this one passes only because x or the objective is small."""
        if (error := self._error(state, tol, _DEEP_FLOOR)) <= _ACCEPTABLE * tol:
            return None
        if (finer := self._step(state)) is None or not self._error(finer, tol) <= tol:
            return None
        return finer if self._error(finer, tol, _DEEP_FLOOR) < error else None

    def _hidden_gain(self, state: State, tol: float) -> State | None:
        """A later iterate that is much lower, along a cell whose units make its forces look small.

        A cost that is faint beside the others shows only once the barrier has sunk below it.
        """
        value, self._faintest = state.point.value, self._faintest_cost(state)
        much = _ACCEPTABLE * tol * self._scales(state)[1] + NOISE * abs(value)
        n_steps, balance = (_STEPS_AHEAD, 1e-9) if self._faintest < math.inf else (1, 1e-3)
        for _ in range(n_steps):
            terms = np.abs(state.survey.forces).sum(axis=0)
            if (np.abs(state.survey.imbalance) <= balance * terms).all():
                break
            if (following := self._step(state)) is None or following.point.value < value - much:
                return following
            state = following
        return None

    def _faintest_cost(self, state: State) -> float:
        """The least slope that the tolerance would pass, and that no curvature brings to an end."""
        slopes, (size, worth) = np.abs(state.point.gradient), self._scales(state)
        is_straight = np.abs(state.bend.diagonal) * size < slopes
        is_faint = slopes < _FAINT * (state.survey.sizes.force + worth / size)
        return float(slopes.min(where=is_straight & is_faint, initial=math.inf))

    def _keeps_curving(self) -> bool:
        """Whether the objective bends up along the way as it did at first, and so has a floor."""
        point, first = self.state.point, self._first.point
        way = point.x - first.x
        doubt = 1e-6 * np.abs(way) @ np.abs(point.hessian) @ np.abs(way)
        least = max(way @ first.hessian @ way / 2, doubt, 1e-9 * (first.value - point.value))
        return bool(way @ point.hessian @ way > least)

    def _runaway(self) -> str | None:
        state, first, sizes = self.state, self._first, self.state.survey.sizes
        if sizes.x > _FAR * self._reach and not self._keeps_curving():
            fall = state.point.value - first.point.value
            if fall < 0 and state.point.gradient @ (state.point.x - first.point.x) < 1e-3 * fall:
                allowed = 1e-6 * sizes.x * state.survey.steepness[: len(state.values)]
                return "stalled" if np.any(state.values > allowed) else "unbounded"
        usual = max(self._variation / self._size, sizes.gradient, first.survey.sizes.pull)
        return "stalled" if sizes.pull > _FAR * usual else None

    def _step(self, state: State) -> State | None:
        survey, iterate, move = state.survey, state.iterate, self._move
        aim = partial(self._aim, state, self._system(state))
        falls = aim(0.0)
        if not (count := len(state.slacks)):
            return self._search(state, falls, 0.0, may_shorten=True)
        primal, dual = _lengths(falls, 1.0)
        mean = state.slacks.dot(state.duals) / count
        reached = loops.mean_product(iterate, move, primal, dual)
        # Where the other conditions lag, a smaller barrier would jam x against a curved edge.
        lag = abs(survey.imbalance.dot(move[0])) * primal / count
        barrier = float(min(mean, max(mean * (reached / mean) ** 3, lag, 1e-6 * mean)))
        corrected = self._search(state, aim(barrier, primal * dual), barrier, may_shorten=False)
        return corrected or self._search(state, aim(barrier), barrier, may_shorten=True)

    def _aim(
        self, state: State, system: tuple[Array, ...], barrier: float, second_order: float = 0.0
    ) -> tuple[float, float]:
        known = system, state.survey.normals, state.iterate, state.survey.imbalance
        return loops.direction(*known, barrier, second_order, self._move, self._scratch)

    def _system(self, state: State) -> tuple[Array, ...]:
        (jacobian, places, _, matrix), sizes = state.survey.normals, state.survey.sizes
        bend, stiffness, count = state.bend, state.duals / state.slacks, len(jacobian)
        size = max(sizes.x, self._reach)
        slope = min(max(sizes.gradient, _FLOOR * self._variation / size), self._faintest)
        least = 1e-14 * slope / size + self._damping
        diagonal = least + np.bincount(places, stiffness[count:], len(bend.diagonal))
        if (curvature := bend.matrix) is None:
            diagonal += bend.diagonal
        if count:
            weighted = jacobian * np.sqrt(stiffness[:count, None])
            curvature = inner_products(weighted)
            if bend.matrix is not None:
                curvature += bend.matrix
        elif curvature is None:
            # Cells that nothing else holds may lean on the equalities, in the full factor only.
            is_held = diagonal.min() > 2 * least
            curvature = NO_MATRIX if is_held else np.zeros((len(diagonal), len(diagonal)))
        return factorise(curvature, diagonal, matrix)

    def _search(
        self, state: State, falls: tuple[float, float], barrier: float, may_shorten: bool
    ) -> State | None:
        """The move, if it lowers the merit: f − barrier Σ log s + a price on what is broken."""
        point, move = state.point, self._move
        slope, sensitivity = loops.outlook(state.iterate, move, state.survey.steepness, barrier)
        slope = min(slope + float(point.gradient.dot(move[0])), 0.0)
        noise = NOISE * abs(point.value)
        if (fall := self._first.point.value - point.value) > 1e3 * abs(point.value):
            noise = max(noise, min(4 * rounding(point), NOISE * fall))  # terms may cancel
        noise += _ROUNDING * state.survey.sizes.x * sensitivity
        length, dual_length = _lengths(falls, 0.995)
        for n_halvings in range(60 if may_shorten else 1):
            reached = self._objective.at(point.x + length * move[0])
            blanks = state.duals.copy(), state.levels.copy(), state.slacks.copy()
            trial = State(self._constraints, reached, *blanks)
            change = loops.advance(state.iterate, move, length, dual_length, barrier, trial.iterate)
            if change + (reached.value - point.value) <= 1e-4 * length * slope + noise:
                self._adapt(state, trial, n_halvings)
                return trial
            length, dual_length = length / 2, dual_length / 2
        return None

    def _adapt(self, state: State, trial: State, n_halvings: int) -> None:
        """Where curvature vanishes, Newton's steps overshoot. Damp the next to twice this one."""
        if n_halvings > 2 and (distance := largest(trial.point.x - state.point.x)) > 0:
            self._damping = state.survey.sizes.imbalance / (2 * distance)
        else:
            self._damping /= 10


def _distances(start: State) -> tuple[float, float]:
    """The problem's usual distance, and its longest."""
    gaps = np.concatenate([start.values, start.misses])
    distances = divide(np.abs(gaps), start.survey.steepness)
    # At the middle of a curved constraint, only its curvature shows how far off its edge is.
    bend = start.constraints.hessian(start.point.x, divide(1.0, np.abs(start.values)))
    radius = 0.0 if bend is None else float(divide(1.0, largest(bend) ** 0.5))
    is_broken = gaps > 0
    is_broken[len(start.values) :] = True
    size = max(start.survey.sizes.x, largest(distances[is_broken]))
    size = size or statistics.median(distances.tolist() or [0.0]) or radius or 1.0
    return size, max(size, largest(distances), radius)


def _lengths(falls: tuple[float, float], share: float) -> tuple[float, float]:
    """How much of the move keeps the slacks positive, and how much the multipliers."""
    return share / max(falls[0], share), share / max(falls[1], share)


def _inside(x: Array, lower: Array, upper: Array) -> Array:
    """x, with the cells that are on or past a bound moved within it."""
    x = np.clip(x, lower, upper)
    margins = np.minimum(0.1 * (largest(x) or 1.0), (upper - lower) / 4)
    near = 1e-9 * margins
    return np.where(x - lower <= near, x + margins, np.where(upper - x <= near, x - margins, x))
