"""Convex sets whose projections are exact."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, brentq, lsq_linear, nnls

from latently._core.arrays import Array, divide
from latently._core.checks import not_negative, positive, whole_number
from latently.optimize.convex_set import ConvexSet, common_shape, norm
from latently.optimize.differences import EPSILON
from latently.optimize.objective import finite_array
from latently.optimize.result import largest


class _Plane(ConvexSet):
    _least_excess: float

    def __init__(self, normal: Any, offset: float = 0.0) -> None:
        self.normal = finite_array("normal", normal)
        self.offset, self.shape = float(finite_array("offset", offset)), self.normal.shape
        if not self.normal.any():
            raise ValueError("normal must not be zero.")

    def nearest(self, x: Array) -> Array:
        length = norm(self.normal)
        unit = self.normal / length
        return x - max(float(np.vdot(unit, x)) - self.offset / length, self._least_excess) * unit

    def preimage(self, matrix: Array, x: Array) -> Array:
        # In a basis that starts with the normal, the set is a box.
        basis, triangle = np.linalg.qr(self.normal.reshape(-1, 1), "complete")
        basis[:, 0] *= np.sign(triangle[0, 0])
        lower, upper = np.full(len(basis), -np.inf), np.full(len(basis), np.inf)
        upper[0] = self.offset / abs(triangle[0, 0])
        lower[0] = upper[0] if self._least_excess else -np.inf
        return basis @ Box(lower, upper).preimage(matrix @ basis, x)


class Hyperplane(_Plane):
    """{x : normal·x = offset}."""

    _least_excess = -np.inf


class HalfSpace(_Plane):
    """{x : normal·x ≤ offset}."""

    _least_excess = 0.0


class Ball(ConvexSet):
    """{x : |x − center| ≤ radius}. One number as the centre serves any dimension."""

    def __init__(self, center: Any = 0.0, radius: float = 1.0) -> None:
        self.center, self.radius = finite_array("center", center), not_negative("radius", radius)
        self.shape = self.center.shape or None

    def nearest(self, x: Array) -> Array:
        distance = norm(x - self.center)
        if distance <= self.radius:
            return x
        return self.center + (x - self.center) * (self.radius / distance)

    def preimage(self, matrix: Array, x: Array) -> Array:
        # A ridge regression, with the penalty at which its solution just fits in the ball.
        center = np.broadcast_to(self.center.ravel(), matrix.shape[1])
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        values[values <= EPSILON * max(matrix.shape) * values[0]] = 0.0
        pulls = values * ((x - matrix @ center) @ left)

        def excess(penalty: float) -> float:
            return norm(divide(pulls, values**2 + penalty)) - self.radius

        if not self.radius:
            return center
        most = 2 * norm(pulls) / self.radius
        penalty = brentq(excess, 0, most, xtol=1e-300, maxiter=2000) if excess(0) > 0 else 0.0
        return center + divide(pulls, values**2 + penalty) @ right

    def _as_ball(self) -> tuple[Array, float]:
        return self.center, self.radius


class Box(ConvexSet):
    """{x : lower ≤ x ≤ upper}. A limit may be infinite, and one number serves every cell."""

    def __init__(self, lower: Any = -np.inf, upper: Any = np.inf) -> None:
        self.lower, self.upper = np.array(lower, np.float64), np.array(upper, np.float64)
        self.shape = common_shape(self.lower.shape or None, self.upper.shape or None)
        if not np.all((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)):
            raise ValueError("The box is empty: each lower limit must be at most its upper one.")

    def nearest(self, x: Array) -> Array:
        return np.clip(x, self.lower, self.upper)

    def preimage(self, matrix: Array, x: Array) -> Array:
        lower, upper = (np.resize(limit, matrix.shape[1]) for limit in (self.lower, self.upper))
        free = lower < upper
        z = np.where(free, 0.0, lower)
        if free.any():
            rest = x - matrix @ z
            scale = largest(rest) or largest(matrix) or 1.0  # the solver's tolerance is absolute
            units = divide(scale, np.abs(matrix[:, free]).max(axis=0), 1.0)
            limits = lower[free] / units, upper[free] / units
            scaled = matrix[:, free] * units / scale
            found = lsq_linear(scaled, rest / scale, limits, "bvls", 1e-15, max_iter=50 * len(z))
            z[free] = found.x * units
        return z


class Simplex(ConvexSet):
    """{x : x ≥ 0, Σ x = total}, in any dimension. `points.T @ Simplex()` is their convex hull."""

    def __init__(self, total: float = 1.0) -> None:
        self.total = positive("total", total)

    def nearest(self, x: Array) -> Array:
        x = x - x.max()  # which changes nothing, but keeps the digits of a far point
        falling = np.sort(x, axis=None)[::-1]
        levels = (np.cumsum(falling) - self.total) / np.arange(1, x.size + 1)
        return np.maximum(x - levels.max(), 0.0)

    def preimage(self, matrix: Array, x: Array) -> Array:
        # The shortest mixture of the corners, seen from x, is a non-negative least squares.
        corners = self.total * matrix - x[:, None]
        rows = np.vstack([corners / (largest(corners) or 1.0), np.ones(matrix.shape[1])])
        shares = nnls(rows, np.eye(len(rows))[-1])[0]
        return self.total * shares / shares.sum()


class PSDCone(ConvexSet):
    """The symmetric matrices with no negative eigenvalue, of any `size` unless one is given."""

    def __init__(self, size: int | None = None) -> None:
        self.shape = None if size is None else (whole_number("size", size),) * 2

    def nearest(self, x: Array) -> Array:
        if x.ndim != 2 or x.shape[0] != x.shape[1]:
            raise ValueError(f"This cone's points are square matrices; got shape {x.shape}.")
        values, vectors = np.linalg.eigh((x + x.T) / 2)
        root = vectors * np.sqrt(np.maximum(values, 0.0))
        return root @ root.T


def read_bounds(bounds: Any, size: int) -> tuple[Array, Array]:
    """The lower and upper limits in SciPy's `Bounds`, in pairs, or in one pair for every cell."""
    if isinstance(bounds, Bounds):
        sides = [np.ravel(bounds.lb), np.ravel(bounds.ub)]
    else:
        pairs = np.array((None, None) if bounds is None else bounds, dtype=object)
        if pairs.shape[-1:] != (2,):
            raise ValueError(f"bounds must be (lower, upper) pairs; got shape {pairs.shape}.")
        sides = [
            np.array([absent if limit is None else limit for limit in side], np.float64)
            for side, absent in zip(pairs.reshape(-1, 2).T, (-np.inf, np.inf), strict=True)
        ]
    if len(sides[0]) not in (1, size) or np.isnan(np.concatenate(sides)).any():
        raise ValueError(f"bounds must give limits for 1 or {size} cells, and none may be NaN.")
    return np.full(size, sides[0], np.float64), np.full(size, sides[1], np.float64)
