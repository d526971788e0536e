"""Constraints in SciPy's forms, brought to g(x) ≤ 0, A x = b, and bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.optimize.differences import BALANCED_STEP, central_differences, differentiate
from latently.optimize.objective import Objective, finite_array, shaped
from latently.optimize.result import largest


class Rows(Protocol):
    """Some inequalities g(x) ≤ 0."""

    @property
    def count(self) -> int: ...
    def values(self, x: Array) -> Array: ...
    def jacobian(self, x: Array) -> Array: ...
    def hessian(self, x: Array, weights: Array) -> Array | None:
        """Of weights·g, or None where g is linear."""


@dataclass(frozen=True)
class LinearRows:
    """matrix x − limits."""

    matrix: Array
    limits: Array

    @property
    def count(self) -> int:
        return len(self.limits)

    def values(self, x: Array) -> Array:
        return self.matrix.dot(x) - self.limits

    def jacobian(self, x: Array) -> Array:
        return self.matrix

    def hessian(self, x: Array, weights: Array) -> None:
        return None


class _Sides(NamedTuple):
    """lower ≤ value ≤ upper as sign * value − limit ≤ 0: the upper sides, then the lower."""

    places: Array
    signs: Array
    limits: Array

    @classmethod
    def of(cls, lower: Array, upper: Array) -> "_Sides":
        limits = np.array([upper, -lower])
        is_below, places = (np.isfinite(limits) & (lower != upper)).nonzero()
        return cls(places.copy(), 1.0 - 2.0 * is_below, limits[is_below, places])


class _CurvedRows:
    """A `NonlinearConstraint`, with finite differences for the derivatives that it lacks."""

    def __init__(self, given: NonlinearConstraint, objective: Objective) -> None:
        self._given, self._objective = given, objective
        self._size = len(self.all_values(objective.start))
        self.lower, self.upper = _limits(given, self._size)
        self._sides = _Sides.of(self.lower, self.upper)
        self.count = len(self._sides.places)

    def all_values(self, x: Array) -> Array:
        return np.array(self._given.fun(self._objective.unflatten(x)), np.float64).ravel()

    def all_slopes(self, x: Array) -> Array:
        if not callable(self._given.jac):
            return differentiate(self.all_values, x, self._objective.steps(x))
        slopes = self._given.jac(self._objective.unflatten(x))
        return shaped("A constraint's Jacobian", slopes, (self._size, len(x)))

    def values(self, x: Array) -> Array:
        return self._sides.signs * self.all_values(x)[self._sides.places] - self._sides.limits

    def jacobian(self, x: Array) -> Array:
        return self._sides.signs[:, None] * self.all_slopes(x)[self._sides.places]

    def hessian(self, x: Array, weights: Array) -> Array:
        spread = np.bincount(self._sides.places, self._sides.signs * weights, self._size)
        if callable(self._given.hess):
            hessian = self._given.hess(self._objective.unflatten(x), spread)
            return shaped("A constraint's Hessian", hessian, (len(x), len(x)))
        steps = self._objective.steps(x, BALANCED_STEP * (1 if callable(self._given.jac) else 20))
        hessian = differentiate(lambda at: spread @ self.all_slopes(at), x, steps)
        return (hessian + hessian.T) / 2

    def equalities(self) -> LinearRows:
        """The rows whose two limits are the same, which must be linear."""
        x, tight = self._objective.start, self.lower == self.upper
        if not tight.any():
            return LinearRows(np.empty((0, len(x))), np.empty(0))
        # Long steps, which are exact for what is linear.
        steps = np.full(len(x), largest(x) or 1.0)
        matrix = central_differences(lambda at: self.all_values(at)[tight], x, steps)
        at_start, move = self.all_values(x)[tight], steps * np.sin(np.arange(1, len(x) + 1))
        misses = self.all_values(x + move)[tight] - at_start - matrix @ move
        if not np.all(np.abs(misses) <= 1e-9 * (np.abs(matrix) @ steps + np.abs(at_start))):
            raise ValueError("An equality constraint must be linear, or the problem is not convex.")
        return LinearRows(matrix, matrix @ x - at_start + self.upper[tight])


@dataclass(frozen=True)
class Constraints:
    """Stacked, the inequalities are the general ones, then the lower bounds, then the upper."""

    blocks: Sequence[Rows]
    equalities: LinearRows
    lower: Array
    upper: Array

    @classmethod
    def read(
        cls, given: Sequence[Any], lower: Array, upper: Array, objective: Objective
    ) -> "Constraints":
        """Cells whose bounds meet become the last equalities."""
        blocks: list[Rows] = []
        equalities = []
        for constraint in map(_as_scipy_object, given):
            if isinstance(constraint, LinearConstraint):
                rows, level = _split(constraint, len(lower))
            else:
                curved = _CurvedRows(constraint, objective)
                rows, level = curved, curved.equalities()
            blocks += [rows] if rows.count else []
            equalities.append(level)
        fixed = np.flatnonzero(lower == upper)
        equalities.append(LinearRows(1.0 * (fixed[:, None] == np.arange(len(lower))), lower[fixed]))
        matrix = np.ascontiguousarray(np.concatenate([rows.matrix for rows in equalities]))
        return cls(
            blocks, LinearRows(matrix, np.concatenate([r.limits for r in equalities])), lower, upper
        )

    @cached_property
    def n_general(self) -> int:
        """The inequalities that are not bounds."""
        return sum(block.count for block in self.blocks)

    @property
    def n_inequalities(self) -> int:
        """With the bounds."""
        return self.n_general + len(self.bounds.places)

    @cached_property
    def bounds(self) -> _Sides:
        """The finite bounds, as inequalities on single cells."""
        places, signs, limits = _Sides.of(-self.upper, -self.lower)
        return _Sides(places, -signs, limits)

    def values(self, x: Array) -> Array:
        """Every inequality's g(x)."""
        places, signs, limits = self.bounds
        general = [block.values(x) for block in self.blocks]
        return np.concatenate([*general, signs * x[places] - limits])

    def jacobian(self, x: Array) -> Array:
        """Of the general inequalities."""
        parts = [block.jacobian(x) for block in self.blocks]
        whole = parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, len(x))), *parts])
        return np.ascontiguousarray(whole)

    def hessian(self, x: Array, weights: Array) -> Array | None:
        """Σ weight * Hessian over the inequalities, or None if they are all linear."""
        total, start = None, 0
        for block in self.blocks:
            part = block.hessian(x, weights[start : (start := start + block.count)])
            if part is not None:
                total = part if total is None else total + part
        return total


def _as_scipy_object(constraint: Any) -> LinearConstraint | NonlinearConstraint:
    if isinstance(constraint, LinearConstraint | NonlinearConstraint):
        return constraint
    if callable(constraint):
        return NonlinearConstraint(constraint, -np.inf, 0.0)
    if isinstance(constraint, Mapping) and constraint.get("type") in ("eq", "ineq"):
        args, jac = constraint.get("args", ()), constraint.get("jac")
        return NonlinearConstraint(
            lambda x: constraint["fun"](x, *args),
            0.0,
            0.0 if constraint["type"] == "eq" else np.inf,
            (lambda x: jac(x, *args)) if jac else "3-point",
        )
    raise TypeError(
        "A constraint is a function g with g(x) ≤ 0, a LinearConstraint, a NonlinearConstraint or "
        f'a dict with "type" and "fun"; got {constraint!r}.'
    )


def _limits(constraint: Any, count: int) -> tuple[Array, Array]:
    lower, upper = (np.array(side, np.float64).ravel() for side in (constraint.lb, constraint.ub))
    if {len(lower), len(upper)} - {1, count}:
        raise ValueError(
            f"A constraint has {count} rows, but {max(len(lower), len(upper))} limits."
        )
    if not ((lower < np.inf).all() and (upper > -np.inf).all()):
        raise ValueError("A constraint has a limit that is NaN, or infinite on the wrong side.")
    return np.full(count, lower), np.full(count, upper)


def _split(constraint: LinearConstraint, size: int) -> tuple[Rows, LinearRows]:
    """The inequalities and the equalities."""
    matrix = finite_array("A constraint's matrix", constraint.A)
    if matrix.shape[1] != size:
        raise ValueError(f"A constraint's matrix has {matrix.shape[1]} columns, but x has {size}.")
    lower, upper = _limits(constraint, len(matrix))
    (places, signs, limits), tight = _Sides.of(lower, upper), lower == upper
    inequalities = LinearRows(signs[:, None] * matrix[places], limits)
    return inequalities, LinearRows(matrix[tight], upper[tight])
