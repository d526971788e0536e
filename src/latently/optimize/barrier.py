"""A primal-dual interior-point method: Mehrotra's predictor and corrector, with a line search.

It solves g(x) + s = 0, A x = b, and ∇f + J'λ + A'v = 0, with s, λ > 0 and each s λ driven to zero.
The start need not be feasible, but an inequality that holds strictly there goes on holding, as far
as it is linear.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, divide
from latently.optimize.constraints import Constraints
from latently.optimize.line_search import NOISE
from latently.optimize.objective import Objective, Point
from latently.optimize.probe import rounding
from latently.optimize.result import Trail, largest
from latently.optimize.saddle import SaddleSystem

_FLOOR = 1e-6  # of the start's scales, for a solution at zero
_ROUNDING = 1e-14
_ACCEPTABLE = 1e3  # times tol, where rounding stops progress
_FAR = 1e13  # times the problem's own sizes: x has run away, or the multipliers have


class Move(NamedTuple):
    """Values of the unknowns, or changes in them."""

    x: Array
    slacks: Array
    duals: Array  # λ
    levels: Array  # v


@dataclass(frozen=True)
class State:
    """An iterate, and what is known at it."""

    constraints: Constraints
    point: Point
    values: Array  # g(x)
    slacks: Array
    duals: Array
    levels: Array

    @cached_property
    def jacobian(self) -> Array:
        return self.constraints.jacobian(self.point.x)

    @cached_property
    def hessian(self) -> Array:
        """Of the Lagrangian."""
        bend = self.constraints.hessian(self.point.x, self.duals)
        return self.point.hessian if bend is None else self.point.hessian + bend

    @cached_property
    def misses(self) -> Array:
        """A x − b."""
        return self.constraints.equalities.values(self.point.x)

    @cached_property
    def forces(self) -> tuple[Array, Array, Array]:
        """The three terms of the Lagrangian's gradient."""
        pull = self.constraints.pull(self.jacobian, self.duals)
        return self.point.gradient, pull, self.levels @ self.constraints.equalities.matrix

    @cached_property
    def imbalance(self) -> Array:
        """The Lagrangian's gradient."""
        return self.forces[0] + self.forces[1] + self.forces[2]

    @cached_property
    def steepness(self) -> Array:
        """How fast each inequality changes with x, and then each equality."""
        rows = np.abs(self.jacobian).sum(axis=1), np.ones(len(self.values) - len(self.jacobian))
        return np.concatenate([*rows, np.abs(self.constraints.equalities.matrix).sum(axis=1)])

    def variation(self, size: float) -> float:
        """How much the objective changes over a distance."""
        return (largest(self.point.gradient) + largest(self.point.hessian) * size) * size


class InteriorPoint:
    """One run from one start."""

    def __init__(self, objective: Objective, constraints: Constraints, x: Array) -> None:
        self._objective, self._constraints = objective, constraints
        point = objective.first(_inside(x, constraints.lower, constraints.upper))
        values, levels = constraints.values(point.x), np.zeros(constraints.equalities.count)
        if not np.isfinite(values).all():
            raise ValueError("A constraint is not finite at x0. Start where all of them are.")
        bare = State(constraints, point, values, values, values, levels)
        gaps = np.concatenate([values, bare.misses])
        distances = divide(np.abs(gaps), bare.steepness)
        # At the middle of a curved constraint, only its curvature shows how far off its edge is.
        bend = constraints.hessian(point.x, divide(1.0, np.abs(values)))
        radius = 0.0 if bend is None else float(divide(1.0, largest(bend) ** 0.5))
        is_broken = np.concatenate([values > 0, np.ones(len(levels), bool)])
        typical = float(np.median(distances)) if len(distances) else 0.0
        self._size = (
            max(largest(point.x), largest(distances[is_broken])) or typical or radius or 1.0
        )
        self._reach = max(self._size, largest(distances), radius)
        self._variation = bare.variation(self._size) or 1.0
        room = self._size * bare.steepness[: len(values)]
        is_kept = (values < -1e-6 * room) | (np.arange(len(values)) >= constraints.n_general)
        slacks = np.where(is_kept, -values, np.maximum(room, values))
        slacks[slacks <= 0] = 1.0
        self.state = State(constraints, point, values, slacks, self._variation / slacks, levels)
        self._first, self._damping = self.state, 0.0

    def run(self, trail: Trail, tol: float, maxiter: int) -> str:
        """Step until there is a reason to stop. `state` is then the last iterate."""
        least, n_idle = np.inf, 0
        while True:
            state = self.state
            error = self._error(state, tol)
            trail.visit(state.point.x, state.point.value, error)
            if not np.isfinite(error):
                return "not finite"
            if error <= tol and not self._can_gain(state, tol):
                return "optimal"
            if reason := self._runaway() or trail.limit(maxiter):
                return reason
            least, n_idle = (error, 0) if error < 0.9 * least else (least, n_idle + 1)
            is_close = error <= _ACCEPTABLE * tol
            is_done = is_close and n_idle >= 3 and not self._can_gain(state, tol)
            following = None if is_done else self._step(state)
            if following is None:
                return "precision" if is_close else "stalled"
            self.state = following

    def _scales(self, state: State) -> tuple[float, float]:
        """The sizes of x and of the objective by which errors are judged."""
        size = largest(state.point.x) + _FLOOR * min(self._size, 1.0)
        floor = _FLOOR * min(self._variation, 1 / _FLOOR)
        return size, min(abs(state.point.value) + 1, state.variation(size) + floor)

    def _error(self, state: State, tol: float) -> float:
        """The largest KKT residual, each as a share of its own scale, with room for rounding."""
        (size, worth), slack = self._scales(state), _ROUNDING / tol
        terms = state.steepness * size
        gaps = np.concatenate([np.maximum(state.values, 0.0), np.abs(state.misses)])
        primal = largest(divide(gaps, np.minimum(terms, 1.0) + slack * terms, gaps))
        force = max(map(largest, state.forces))
        bend = largest(state.hessian) * size
        dual = largest(state.imbalance) / (force + worth / size + slack * bend)
        gap = state.duals @ np.abs(state.values) + np.abs(state.levels @ state.misses)
        return float(np.max([primal, dual, gap / (worth + slack * force * size)]))

    def _can_gain(self, state: State, tol: float) -> bool:
        """Whether a step still gains much, along a cell whose units make its forces look small."""
        if np.all(np.abs(state.imbalance) <= 1e-3 * np.abs(state.forces).sum(axis=0)):
            return False
        following, value = self._step(state), state.point.value
        much = _ACCEPTABLE * tol * self._scales(state)[1] + NOISE * abs(value)
        return following is not None and following.point.value < value - much

    def _keeps_curving(self) -> bool:
        """Whether the objective bends up along the way as it did at first, and so has a floor."""
        point, first = self.state.point, self._first.point
        way = point.x - first.x
        doubt = 1e-6 * np.abs(way) @ np.abs(point.hessian) @ np.abs(way)
        least = max(way @ first.hessian @ way / 2, doubt, 1e-9 * (first.value - point.value))
        return bool(way @ point.hessian @ way > least)

    def _runaway(self) -> str | None:
        point, first = self.state.point, self._first.point
        if largest(point.x) > _FAR * self._reach and not self._keeps_curving():
            fall = point.value - first.value
            if fall < 0 and point.gradient @ (point.x - first.x) < 1e-3 * fall:
                excess = (
                    self.state.values
                    - 1e-6 * largest(point.x) * self.state.steepness[: len(self.state.values)]
                )
                return "stalled" if np.any(excess > 0) else "unbounded"
        pulls = np.concatenate([self.state.duals, self.state.levels]) * self.state.steepness
        usual = max(self._variation / self._size, largest(point.gradient))
        usual = max(
            usual, largest(self._first.duals * self._first.steepness[: len(self._first.duals)])
        )
        return "stalled" if largest(pulls) > _FAR * usual else None

    def _step(self, state: State) -> State | None:
        system, products = self._system(state), state.slacks * state.duals
        predicted = _direction(state, system, -products)
        if not len(products):
            return self._search(state, predicted, 0.0, may_shorten=True)
        primal, dual = _lengths(state, predicted, 1.0)
        reached = (state.slacks + primal * predicted.slacks) @ (
            state.duals + dual * predicted.duals
        )
        mean = float(products.mean())
        # Where the other conditions lag, a smaller barrier would jam x against a curved edge.
        lag = abs(float(state.imbalance @ predicted.x)) * primal / len(products)
        barrier = min(mean, max(mean * (reached / products.sum()) ** 3, lag, 1e-6 * mean))
        second_order = primal * dual * predicted.slacks * predicted.duals
        corrected = _direction(state, system, barrier - products - second_order)
        return self._search(state, corrected, barrier, may_shorten=False) or self._search(
            state, _direction(state, system, barrier - products), barrier, may_shorten=True
        )

    def _system(self, state: State) -> SaddleSystem:
        constraints, hessian = self._constraints, state.hessian
        stiffness, count = state.duals / state.slacks, constraints.n_general
        size = max(largest(state.point.x), self._reach)
        least = 1e-14 * max(largest(state.point.gradient), _FLOOR * self._variation / size) / size
        least += self._damping
        diagonal = least + np.bincount(constraints.bounds.places, stiffness[count:], len(hessian))
        own = hessian.diagonal()
        is_diagonal = not count and np.count_nonzero(hessian) == np.count_nonzero(own)
        if is_diagonal and np.all(own + diagonal > 2 * least):
            return SaddleSystem(own + diagonal, constraints.equalities.matrix)
        weighted = state.jacobian * np.sqrt(stiffness[:count, None])
        curvature = hessian + weighted.T @ weighted if count else hessian.copy()
        curvature.flat[:: len(curvature) + 1] += diagonal
        return SaddleSystem(curvature, constraints.equalities.matrix)

    def _search(self, state: State, move: Move, barrier: float, may_shorten: bool) -> State | None:
        """The step, if it lowers f − barrier Σ log s + a price on each broken constraint."""
        prices = 2 * np.abs(np.concatenate([state.duals + move.duals, state.levels + move.levels]))

        def owed(at: State) -> float:
            return float(prices @ np.abs(np.concatenate([at.values + at.slacks, at.misses])))

        debt = owed(state)
        slope = float(state.point.gradient @ move.x - barrier * np.sum(move.slacks / state.slacks))
        slope -= debt
        noise = NOISE * abs(state.point.value)
        if (fall := self._first.point.value - state.point.value) > 1e3 * abs(state.point.value):
            noise = max(noise, min(4 * rounding(state.point), NOISE * fall))  # terms may cancel
        noise += _ROUNDING * largest(state.point.x) * float(prices @ state.steepness)
        length, dual_length = _lengths(state, move, 0.995)
        for n_halvings in range(60 if may_shorten else 1):
            trial = self._advance(state, move, length, dual_length)
            change = trial.point.value - state.point.value + owed(trial) - debt
            change -= barrier * float(np.log(trial.slacks / state.slacks).sum())
            if change <= 1e-4 * length * min(slope, 0.0) + noise:
                self._adapt(state, trial, n_halvings)
                return trial
            length, dual_length = length / 2, dual_length / 2
        return None

    def _adapt(self, state: State, trial: State, n_halvings: int) -> None:
        """Where curvature vanishes, Newton's steps overshoot. Damp the next to twice this one."""
        distance = largest(trial.point.x - state.point.x)
        is_wild = n_halvings > 2 and distance > 0
        self._damping = largest(state.imbalance) / (2 * distance) if is_wild else self._damping / 10

    def _advance(self, state: State, move: Move, length: float, dual_length: float) -> State:
        x = state.point.x + length * move.x
        values, slacks = self._constraints.values(x), state.slacks + length * move.slacks
        # Where an edge curves, the slack follows it, so long as that leaves room.
        slacks = np.where(-values > 0.1 * slacks, -values, slacks)
        duals = state.duals + dual_length * move.duals
        levels = state.levels + dual_length * move.levels
        return State(self._constraints, self._objective.at(x), values, slacks, duals, levels)


def _direction(state: State, system: SaddleSystem, wanted: Array) -> Move:
    """Newton's step, with this change wanted in each product s λ."""
    constraints, residuals = state.constraints, state.values + state.slacks
    shifts = (wanted + state.duals * residuals) / state.slacks
    top = -state.imbalance - constraints.pull(state.jacobian, shifts)
    x, levels = system.solve(top, -state.misses)
    slacks = -residuals - constraints.times(state.jacobian, x)
    return Move(x, slacks, (wanted - state.duals * slacks) / state.slacks, levels)


def _lengths(state: State, move: Move, share: float) -> tuple[float, float]:
    """How much of the move keeps the slacks positive, and how much the multipliers."""
    falls = (-move.slacks / state.slacks).max(initial=0), (-move.duals / state.duals).max(initial=0)
    return share / max(falls[0], share), share / max(falls[1], share)


def _inside(x: Array, lower: Array, upper: Array) -> Array:
    """x, with the cells that are on or past a bound moved within it."""
    x = np.clip(x, lower, upper)
    margins = np.minimum(0.1 * (largest(x) or 1.0), (upper - lower) / 4)
    near = 1e-9 * margins
    return np.where(x - lower <= near, x + margins, np.where(upper - x <= near, x - margins, x))
