"""What a convex set offers, and the operations that keep sets convex."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import dnrm2
from scipy.optimize import brentq

from latently._core.arrays import Array
from latently._core.errors import ConvergenceWarning, warn
from latently.optimize.objective import finite_array
from latently.optimize.result import largest

_MOST_STEPS = 20_000
_RESOLUTION = 1e-14  # of an iterated projection, as a share of the sizes in it
_HOPELESS = 1e5  # multipliers this many times the points show that sets do not meet


class ConvexSet:
    """A closed convex set. A set of your own needs only `nearest`, and `shape` if it has one.

    `C + v` translates, `2 * C` scales, `A @ C` is a linear image, `C + D` holds the sums of their
    points, and `C & D` the points in both. `x in C` tests membership.

    Examples
    --------
    >>> from latently.optimize import Ball, Box
    >>> rounded_square = Box(-1, 1) + Ball([0, 0], 1)
    >>> rounded_square.project([4, 5]).round(9), [1.5, 1.5] in rounded_square
    (array([1.6, 1.8]), True)
    """

    shape: tuple[int, ...] | None = None  # of a point, where only one will do
    __array_ufunc__ = None  # so that NumPy leaves `array + set` and `array @ set` to the set

    def nearest(self, x: Array) -> Array:
        """The projection of a checked float array, which must not be changed."""
        raise NotImplementedError

    def project(self, x: Any) -> Array:
        """The point of the set that is nearest to `x`."""
        return self.nearest(self._check(x))

    def distance(self, x: Any) -> float:
        """The Euclidean distance from `x` to the set."""
        x = self._check(x)
        return norm(x - self.nearest(x))

    def contains(self, x: Any, tol: float = 1e-9) -> bool:
        """Whether `x` lies within `tol` of the set, or within its own rounding."""
        return self.distance(x) <= tol + 100 * _RESOLUTION * largest(self._check(x))

    def preimage(self, matrix: Array, x: Array) -> Array:
        """A point z of the set that minimises |matrix z − x|. Some sets have an exact way."""
        shape = self.shape or (matrix.shape[1],)
        rate = 1 / (np.linalg.norm(matrix, 2) ** 2 or 1.0)

        def step(z: Array) -> Array:
            return self.nearest((z - rate * (matrix @ z - x) @ matrix).reshape(shape)).ravel()

        start = self.nearest(np.linalg.lstsq(matrix, x)[0].reshape(shape)).ravel()
        return _settle(step, start, math.sqrt(rate) * largest(x))

    def _as_ball(self) -> tuple[Array, float] | None:
        """The centre and the radius, if the set is a ball."""
        return None

    def _check(self, x: Any) -> Array:
        x = finite_array("The point", x)
        if self.shape is not None and x.shape != self.shape:
            raise ValueError(f"This set's points have shape {self.shape}; got {x.shape}.")
        return x

    def __contains__(self, x: Any) -> bool:
        return self.contains(x)

    def __add__(self, other: Any) -> "ConvexSet":
        return MinkowskiSum(self, other) if isinstance(other, ConvexSet) else Moved(self, 1, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "ConvexSet":
        return self + (-other if isinstance(other, ConvexSet) else np.negative(other))

    def __mul__(self, factor: float) -> "ConvexSet":
        return Moved(self, factor, 0.0)

    __rmul__ = __mul__

    def __neg__(self) -> "ConvexSet":
        return self * -1

    def __rmatmul__(self, matrix: Any) -> "ConvexSet":
        return AffineImage(self, matrix)

    def __and__(self, other: "ConvexSet") -> "ConvexSet":
        return Intersection(self, other)

    def __repr__(self) -> str:
        parts = (f"{name}={value!r}" for name, value in vars(self).items() if name != "shape")
        return f"{type(self).__name__}({', '.join(parts)})"


class Moved(ConvexSet):
    """{factor * z + offset : z in the set}."""

    def __init__(self, base: ConvexSet, factor: float, offset: Any) -> None:
        if np.ndim(factor):
            raise ValueError("A set is scaled by one number. Use np.diag(factors) @ set for more.")
        self.base, self.factor = base, float(finite_array("The factor", factor))
        self.offset = finite_array("The offset", offset)
        self.shape = common_shape(base.shape, self.offset.shape or None)

    def nearest(self, x: Array) -> Array:
        if self.factor == 0:
            return np.zeros_like(x) + self.offset
        return self.factor * self.base.nearest((x - self.offset) / self.factor) + self.offset

    def preimage(self, matrix: Array, x: Array) -> Array:
        offset = np.broadcast_to(self.offset.ravel(), matrix.shape[1])
        return self.factor * self.base.preimage(self.factor * matrix, x - matrix @ offset) + offset

    def _as_ball(self) -> tuple[Array, float] | None:
        ball = self.base._as_ball()
        return ball and (self.factor * ball[0] + self.offset, abs(self.factor) * ball[1])


class AffineImage(ConvexSet):
    """{matrix z + offset : z in the set}, for any matrix. Its points are vectors."""

    def __init__(self, base: ConvexSet, matrix: Any, offset: Any = 0.0) -> None:
        self.base, self.matrix = base, np.atleast_2d(finite_array("The matrix", matrix))
        self.offset = finite_array("The offset", offset)
        if self.matrix.ndim > 2 or (base.shape and math.prod(base.shape) != self.matrix.shape[1]):
            raise ValueError(
                f"A matrix of shape {self.matrix.shape} cannot map points of shape {base.shape}."
            )
        self.shape = common_shape(self.matrix.shape[:1], self.offset.shape or None)

    def nearest(self, x: Array) -> Array:
        return self.matrix @ self.base.preimage(self.matrix, x - self.offset) + self.offset

    def preimage(self, matrix: Array, x: Array) -> Array:
        offset = np.broadcast_to(self.offset, matrix.shape[1])
        return self.matrix @ self.base.preimage(matrix @ self.matrix, x - matrix @ offset) + offset


class _Combination(ConvexSet):
    def __init__(self, *sets: ConvexSet) -> None:
        if not sets or not all(isinstance(one, ConvexSet) for one in sets):
            raise TypeError(f"{type(self).__name__} takes one or more convex sets; got {sets!r}.")
        self.sets: list[ConvexSet] = [
            part for one in sets for part in (one.sets if isinstance(one, type(self)) else [one])
        ]
        self.shape = common_shape(*(one.shape for one in sets))


class MinkowskiSum(_Combination):
    """{a + b + ... : each from its own set}. Projection is by accelerated projected gradients."""

    def nearest(self, x: Array) -> Array:
        last, *others = sorted(self.sets, key=lambda one: one._as_ball() is None)
        if others and (ball := last._as_ball()):  # which only thickens the rest
            center, radius = ball
            core = center + MinkowskiSum(*others).nearest(x - center)
            distance = norm(x - core)
            return x if distance <= radius else core + (x - core) * (radius / distance)

        def step(parts: Array) -> Array:
            rest = x - parts.sum(axis=0)
            moved = parts + (rest - last.nearest(rest)) / len(others)
            return np.array([one.nearest(part) for one, part in zip(others, moved, strict=True)])

        if not others:
            return last.nearest(x)
        total = _settle(step, np.zeros((len(others), *x.shape)), largest(x)).sum(axis=0)
        return total + last.nearest(x - total)


class Intersection(_Combination):
    """The points in every set. Unless one of two is a ball, projection is by Dykstra's method.

    Projecting raises `ValueError` where the sets have no point in common.
    """

    def contains(self, x: Any, tol: float = 1e-9) -> bool:
        return all(one.contains(x, tol) for one in self.sets)

    def nearest(self, x: Array) -> Array:
        last, *others = sorted(self.sets, key=lambda one: one._as_ball() is None)
        if len(others) == 1 and (ball := last._as_ball()):
            return _nearest_within(others[0], x, *ball)
        if not others:
            return last.nearest(x)
        size = max(largest(x), *(largest(one.nearest(x)) for one in self.sets))

        def step(pushes: Array) -> Array:
            """Each other set's multiplier is how far it pushes the point."""
            if largest(pushes) > _HOPELESS * size:
                raise ValueError("The sets have no point in common.")
            probes = last.nearest(x - pushes.sum(axis=0)) + len(others) * pushes
            nearest = [one.nearest(probe) for one, probe in zip(others, probes, strict=True)]
            return (probes - nearest) / len(others)

        return last.nearest(x - _settle(step, np.zeros((len(others), *x.shape)), size).sum(axis=0))


def _nearest_within(base: ConvexSet, x: Array, center: Array, radius: float) -> Array:
    """The projection on the set's part of a ball, which is that of a point on the way to x."""

    def reached(share: float) -> Array:
        return base.nearest(center + share * (x - center))

    def excess(share: float) -> float:
        return norm(reached(share) - center) - radius

    if excess(1.0) <= 0:
        return reached(1.0)
    if (least := excess(0.0)) > 100 * _RESOLUTION * (radius + largest(center)):
        raise ValueError("The sets have no point in common.")
    return reached(brentq(excess, 0, 1, xtol=1e-300, maxiter=2000) if least < 0 else 0.0)


def norm(x: Array) -> float:
    """The Euclidean norm, without overflow or underflow."""
    return dnrm2(x.ravel()) if x.size else 0.0


def common_shape(*shapes: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The one shape among those that are given."""
    given = {shape for shape in shapes if shape is not None}
    if len(given) > 1:
        raise ValueError(f"These shapes do not match: {', '.join(map(str, sorted(given)))}.")
    return given.pop() if given else None


def _settle(step: Callable[[Array], Array], start: Array, size: float) -> Array:
    """The fixed point of a proximal gradient step, by Nesterov's momentum with restarts."""
    point, ahead, age = start, start, 0
    for _ in range(_MOST_STEPS):
        following = step(ahead)
        if largest(following - ahead) <= _RESOLUTION * max(size, largest(following)):
            return following
        age = 0 if np.vdot(ahead - following, following - point) > 0 else age + 1
        point, ahead = following, following + age / (age + 3) * (following - point)
    message = (
        f"A projection is inexact: it had not settled after {_MOST_STEPS:,} steps. "
        "Sets that are intersected may only touch, or narrowly miss each other."
    )
    warn(message, ConvergenceWarning)
    return point
