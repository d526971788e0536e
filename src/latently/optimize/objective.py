"""A user's function, with derivatives that are worked out at most once a point."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently.optimize.differences import BALANCED_STEP, differentiate, smooth_share
from latently.optimize.result import largest

Function = Callable[..., Any]

_FAR_BELOW = 0.01
_SECOND_STEP = 5 * BALANCED_STEP  # differences of differences lose more to rounding


def _own_copy(value: Any) -> Array:
    if not isinstance(value, np.ndarray) and issparse(value):
        return np.ascontiguousarray(value.toarray(), np.float64)
    return np.array(value, np.float64, order="C")


def finite_array(name: str, value: Any) -> Array:
    """A float64 copy of an argument, which must hold finite numbers."""
    array = _own_copy(value)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite; it holds {array[~np.isfinite(array)][0]}.")
    return array


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A copy of what a user's function returned, which may be a buffer that it reuses."""
    array = _own_copy(value)
    try:
        return array.reshape(shape)
    except ValueError:
        wanted = f"have shape {shape}" if shape else "be one number"
        raise ValueError(f"{name} must {wanted}; got shape {array.shape}.") from None


def _square(name: str, value: Any, size: int) -> Any:
    """`shaped` for a square matrix, which stays sparse if it is so."""
    if not isinstance(value, np.ndarray) and issparse(value) and value.shape == (size, size):
        return value.copy()
    return shaped(name, value, (size, size))


class Bend(NamedTuple):
    """A Hessian in the form that is cheapest to work with."""

    matrix: Array | None  # None if it is diagonal
    diagonal: Array
    largest: float

    @classmethod
    def of(cls, hessian: Any) -> "Bend":
        """From a square array, which is kept, or from a sparse one."""
        diagonal = np.array(hessian.diagonal(), np.float64)
        if isinstance(hessian, np.ndarray):
            is_coupled = np.count_nonzero(hessian[0, 1:])  # which usually settles it
            is_diagonal = not is_coupled and np.count_nonzero(hessian) == np.count_nonzero(diagonal)
        elif not (is_diagonal := hessian.count_nonzero() == np.count_nonzero(diagonal)):
            hessian = _own_copy(hessian)
        if is_diagonal:
            return cls(None, diagonal, largest(diagonal))
        return cls(hessian, diagonal, largest(hessian))


class Objective:
    """Takes SciPy's `fun`, `jac` and `hess`. Points are flat here, and shaped as `x0` for them."""

    def __init__(
        self,
        fun: Function,
        x0: Any,
        args: Any = (),
        jac: Any = None,
        hess: Any = None,
        hessp: Function | None = None,
    ) -> None:
        start = finite_array("x0", x0)
        if not start.size:
            raise ValueError("x0 is empty, so there is nothing to solve for.")
        if isinstance(jac, np.ndarray | list):
            raise TypeError("jac must be a function, or True if fun returns it too; got an array.")
        self.shape, self.start = start.shape, start.ravel()
        self.fun, self.jac, self.hess, self.hessp = fun, jac, hess, hessp
        self.constant_hessian = None
        if isinstance(hess, np.ndarray | list) or issparse(hess):
            self.constant_hessian = _square("hess", hess, start.size)
        self.args = args if isinstance(args, tuple) else (args,)
        self.n_returned = 3 if hess is True else 2 if jac is True else 1
        self.counts = {"nfev": 0, "njev": 0, "nhev": 0}
        self._has_scale = np.zeros(start.size, bool)

    @property
    def estimates_gradient(self) -> bool:
        """Whether the gradient comes from finite differences."""
        return self.n_returned == 1 and not callable(self.jac)

    @property
    def estimates_hessian(self) -> bool:
        """Whether the Hessian comes from finite differences."""
        is_given = self.hess is True or callable(self.hess) or self.hessp is not None
        return not is_given and self.constant_hessian is None

    @cached_property
    def least_scales(self) -> Array:
        """How small each coordinate is taken to be while it passes through zero."""
        return np.where(self.start == 0, 1.0, np.minimum(np.abs(self.start), 1.0))

    def check_scales(self, function: Callable[[Array, int], float], x: Array, order: int) -> bool:
        """Lower `least_scales` where they prove too long, as for the weight of a large column.

        `function(x, i)` is what will be differenced along cell i, `order` times.
        """
        scales, is_changed = self.least_scales, False
        for i in np.flatnonzero((np.abs(x) < _FAR_BELOW * scales) & ~self._has_scale).tolist():
            step = _SECOND_STEP * scales[i]
            if share := smooth_share(function, x, i, step, order):
                scales[i], self._has_scale[i] = share * scales[i], True
                is_changed |= share < 1
        return is_changed

    @cached_property
    def constant_bend(self) -> Bend | None:
        """Of a Hessian that was given as an array."""
        return None if self.constant_hessian is None else Bend.of(self.constant_hessian)

    def at(self, x: Array) -> "Point":
        """The function at a point. Nothing is evaluated until it is asked for."""
        return Point(self, x)

    def value_at(self, x: Array) -> float:
        """The function's value."""
        return Point(self, x).value

    def first(self, x: Array | None = None) -> "Point":
        """The start, which must lie in the function's domain."""
        point = self.at(self.start if x is None else x)
        if not np.isfinite(point.value):
            raise ValueError(f"fun is {point.value} at x0. Start where it is finite.")
        return point

    def unflatten(self, x: Array) -> Any:
        """A copy in the shape of `x0`: a number, if that was one."""
        return x.copy() if x.shape == self.shape else x.reshape(self.shape).copy()[()]

    def call(self, function: Function, count: str, x: Array, *more: Any) -> Any:
        """One counted call of the user's function."""
        self.counts[count] += 1
        return function(self.unflatten(x), *more, *self.args)

    def steps(self, x: Array, fraction: float = BALANCED_STEP) -> Array:
        """Steps for finite differences, in each coordinate's own units."""
        return fraction * np.maximum(np.abs(x), self.least_scales)


class Point:
    """A point, with the value, gradient and Hessian there."""

    def __init__(self, objective: Objective, x: Array) -> None:
        self.objective, self.x = objective, x

    @cached_property
    def _returned(self) -> Any:
        objective, count = self.objective, self.objective.n_returned
        try:
            returned = objective.call(objective.fun, "nfev", self.x)
        except OverflowError:  # Python's own floats raise where NumPy's give infinity
            return np.inf, np.full(self.x.size, np.nan)
        if count == 1:
            return (returned,)
        if not isinstance(returned, tuple | list) or len(returned) < count:
            setting, parts = ("hess", ", Hessian") if count == 3 else ("jac", "")
            raise ValueError(f"With {setting}=True, fun must return (value, gradient{parts}).")
        objective.counts["njev"] += 1
        objective.counts["nhev"] += count == 3
        return returned[0], *(copy(part) for part in returned[1:count])

    @cached_property
    def value(self) -> float:
        """The function's value."""
        value = self._returned[0]
        return float(value if isinstance(value, float) else shaped("fun's value", value, ()))

    @cached_property
    def gradient(self) -> Array:
        """The gradient, flat."""
        objective, x = self.objective, self.x
        if objective.n_returned > 1:
            return shaped("The gradient", self._returned[1], x.shape)
        if callable(objective.jac):
            return shaped("The gradient", objective.call(objective.jac, "njev", x), x.shape)
        objective.check_scales(lambda at, _: objective.value_at(at), x, 2)
        near, far = (self._slopes(size * BALANCED_STEP) for size in (2, 4))
        return near + (near - far) / 3  # Richardson's: the errors of second order cancel

    def _slopes(self, fraction: float) -> Array:
        objective = self.objective
        return differentiate(objective.value_at, self.x, objective.steps(self.x, fraction))

    @cached_property
    def bend(self) -> Bend:
        """The Hessian again. One that comes as a sparse diagonal is not made dense for this."""
        if (constant := self.objective.constant_bend) is not None:
            return constant
        return Bend.of(self.hessian if (given := self._given_hessian) is None else given)

    @cached_property
    def _given_hessian(self) -> Any:
        """The user's own, dense or sparse, if there is one."""
        objective = self.objective
        if objective.constant_hessian is not None:
            return objective.constant_hessian
        if objective.n_returned > 2:
            given = self._returned[2]
        elif callable(objective.hess):
            given = objective.call(objective.hess, "nhev", self.x)
        else:
            return None
        return _square("The Hessian", given, self.x.size)

    @cached_property
    def hessian(self) -> Array:
        """The Hessian, (n, n)."""
        objective, x, shape = self.objective, self.x, (self.x.size, self.x.size)
        fits_in_memory(3 * x.size**2, "The Hessian", "Use gradient descent or L-BFGS.")
        if (given := self._given_hessian) is not None:
            return given if isinstance(given, np.ndarray) else shaped("The Hessian", given, shape)
        if objective.hessp is not None:
            axes = map(objective.unflatten, np.eye(x.size))
            products = [objective.call(objective.hessp, "nhev", x, axis) for axis in axes]
            return shaped("hessp's products", products, shape)
        if not objective.estimates_gradient:
            objective.check_scales(lambda at, i: objective.at(at).gradient[i], x, 1)
            hessian = differentiate(lambda at: objective.at(at).gradient, x, objective.steps(x))
        else:
            steps = objective.steps(x, _SECOND_STEP)
            hessian = differentiate(lambda at: objective.at(at)._slopes(_SECOND_STEP), x, steps)
        return np.add(hessian, hessian.T, order="C") / 2
