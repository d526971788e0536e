"""Whether constraints can be met: the least t by which all must be loosened."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently.optimize.barrier import InteriorPoint
from latently.optimize.constraints import Constraints, LinearRows, Rows
from latently.optimize.objective import Objective
from latently.optimize.result import Trail, largest

_TOL, _MOST_STEPS = 1e-10, 200


class Feasibility(NamedTuple):
    """The point that breaks the constraints least, and multipliers that prove it if it must."""

    is_feasible: bool | None  # None if the search failed
    x: Array
    duals: Array
    levels: Array


@dataclass(frozen=True)
class _Loosened:
    """g(x) ≤ t * units, for points (x, t). The units make t a distance."""

    rows: Rows
    units: Array

    @property
    def count(self) -> int:
        return self.rows.count

    def values(self, x: Array) -> Array:
        return self.rows.values(x[:-1]) - x[-1] * self.units

    def jacobian(self, x: Array) -> Array:
        return np.column_stack([self.rows.jacobian(x[:-1]), -self.units])

    def hessian(self, x: Array, weights: Array) -> Array | None:
        hessian = self.rows.hessian(x[:-1], weights)
        return None if hessian is None else np.pad(hessian, (0, 1))


def least_violation(constraints: Constraints, x: Array) -> Feasibility:
    """Search from `x`, which lies within the bounds. Those are not loosened."""
    level, size = constraints.equalities, largest(x) or 1.0
    blocks = [*constraints.blocks, level, LinearRows(-level.matrix, -level.limits)]
    loosened = [_Loosened(rows, _units(rows, x, size)) for rows in blocks]
    worst = max(largest(np.maximum(b.rows.values(x), 0.0) / b.units) for b in loosened)
    start, last = np.append(x, 2 * worst + size), np.eye(1, len(x) + 1, len(x))[0]
    flat = np.zeros((len(start), len(start)))
    objective = Objective(lambda at: at[-1], start, (), lambda _: last, lambda _: flat)
    is_fixed = constraints.lower == constraints.upper  # and so among the equalities
    lower = np.append(np.where(is_fixed, -np.inf, constraints.lower), 0.0)
    upper = np.append(np.where(is_fixed, np.inf, constraints.upper), np.inf)
    relaxed = Constraints(loosened, LinearRows(flat[:0], last[:0]), lower, upper)
    solver = InteriorPoint(objective, relaxed, start)
    reason = solver.run(Trail(start.shape), _TOL, _MOST_STEPS)

    state, general = solver.state, constraints.n_general
    found, t = state.point.x[:-1], state.point.x[-1]
    above, below = state.duals[general : relaxed.n_general].reshape(2, -1)
    on_bounds = state.duals[relaxed.n_general :][relaxed.bounds.places < len(x)]
    is_feasible = bool(t <= 1e-8 * min(start[-1], 1.0) + 1e-13 * largest(found))
    verdict = is_feasible if is_feasible or reason in ("optimal", "precision") else None
    return Feasibility(verdict, found, np.r_[state.duals[:general], on_bounds], above - below)


def _units(rows: Rows, x: Array, size: float) -> Array:
    slopes = np.abs(rows.jacobian(x)).sum(axis=1)
    if not isinstance(rows, LinearRows):  # x may be where a curved one is flat
        slopes = np.maximum(slopes, np.abs(rows.values(x)) / size)
    return np.where(slopes > 0, slopes, 1.0)
