"""Rays within the constraints along which the objective falls for ever, however gently.

Newton's steps cannot follow a ray on which the costs nearly cancel: the constraints beside it are
stiffer by more digits than a float has. Projecting the gradient on the cone of rays finds it.
"""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import nnls

from latently._core.arrays import Array, divide, everywhere
from latently.optimize.differences import EPSILON
from latently.optimize.iterate import State
from latently.optimize.result import largest

_ROUNDING = 1e-13  # of a sum's terms


def open_cells(state: State) -> Array | None:
    """The cells that a ray may move, or None if no cell is free to lower the objective."""
    constraints, (matrix, diagonal, _) = state.constraints, state.bend
    is_straight = (diagonal <= 0) | (matrix is not None)
    downhill = np.where(state.point.gradient < 0, constraints.upper, constraints.lower)
    return is_straight if np.count_nonzero(is_straight & np.isinf(downhill)) else None


def is_balanced(state: State, shift: Array) -> bool:
    """Whether the Lagrangian's quadratic model is level at x + shift, which rules out any ray."""
    matrix, diagonal, _ = state.bend
    rest = state.survey.imbalance + (diagonal * shift if matrix is None else matrix.dot(shift))
    return everywhere(np.abs(rest) <= _ROUNDING * _terms(state))


def has_ray(state: State, cells: Array, reach: float) -> bool:
    """Whether a ray of the local model, in these cells, holds good as far as `reach`."""
    units, count = np.where((terms := _terms(state)) > 0, terms, 1.0)[cells], len(state.duals)
    bend = state.bend.matrix
    rows = (state.normals if bend is None else np.vstack([state.normals, bend]))[:, cells] / units
    rows = divide(rows, np.abs(rows).max(axis=1, keepdims=True))
    if not everywhere(np.isfinite(rows)):
        return False
    walls, level = rows[:count], rows[count:]
    way, edges = _within(walls, level, -state.point.gradient[cells] / units)
    if not way.any():
        return False
    ray = np.zeros(len(cells))
    # That cancelled, so put it back on the edges that it runs along.
    ray[cells] = _within(walls, np.vstack([level, edges]), way / largest(way))[0] / units
    ray *= reach / largest(ray)
    return all(_holds(state, ray * share) for share in (1e-12, 1e-9, 1e-6, 1e-3, 1.0))


def _terms(state: State) -> Array:
    """How large the forces are that cancel in each cell."""
    (jacobian, places, _, matrix), duals = state.survey.normals, state.duals
    terms = np.abs(state.point.gradient) + duals[: len(jacobian)].dot(np.abs(jacobian))
    terms += np.abs(state.levels).dot(np.abs(matrix))
    return terms + np.bincount(places, duals[len(jacobian) :], len(terms))


def _within(walls: Array, level: Array, way: Array) -> tuple[Array, Array]:
    """The nearest d to `way` with walls d ≤ 0 and level d = 0, and the walls that turned it."""
    basis = null_space(level, _ROUNDING)
    normals, way = walls @ basis, way @ basis
    normals[np.abs(normals).sum(axis=1) < _ROUNDING] = 0.0
    pushes = nnls(normals.T, way, maxiter=30 * len(walls))[0] if normals.size else 0 * walls[:, 0]
    way = basis @ (way - pushes @ normals)
    return np.where(np.abs(way) > _ROUNDING / 8, way, 0.0), walls[pushes > 0]


def _holds(state: State, move: Array) -> bool:
    """Whether the move breaks nothing, and ends on as steep a slope, but for rounding."""
    point = state.point
    far = State(state.constraints, point.objective.at(point.x + move), state.duals, state.levels)
    broken = np.concatenate([far.values - np.maximum(state.values, 0), abs(far.misses)])
    allowed = _ROUNDING * np.abs(state.normals).dot(np.abs(far.point.x))
    if not (everywhere(broken <= allowed) and far.point.value < np.inf):
        return False
    slope, doubt = point.gradient.dot(move), np.abs(point.gradient).dot(np.abs(move))
    blur = 16 * EPSILON * np.abs(far.point.x) @ np.abs(point.hessian) @ np.abs(move)
    return bool(slope < -_ROUNDING * doubt and far.point.gradient.dot(move) < slope / 2 + blur)
