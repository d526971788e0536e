"""What every kernel is, and how kernels combine.

Points are arrays of any array-API library, with the column on the last axis. `x` and `z` broadcast:
they are (a, 1, d) and (1, b, d) for a Gram matrix, and both (a, d) for its diagonal. Derivatives
are with respect to the logarithm of each hyperparameter, held ones included.
"""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from latently._core.arrays import Array, everywhere
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory
from latently._core.devices import beside, namespace, to_host
from latently._core.errors import listing
from latently._core.indexes import has_index
from latently.gp.inputs import Features, read_points

Bounds = Mapping[str, tuple[float, float]] | None
Names = Sequence[Hashable] | str | int | None

_LOG_STEP = 1e-5  # of central differences


class Kernel(BaseEstimator):
    """A covariance function. To write a new one, subclass `Elementary` or `Radial`."""

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel

    def __call__(self, X: Any, Z: Any = None, *, eval_gradient: bool = False) -> Any:
        """The Gram matrix between the rows of `X` and of `Z`, which is `X` by default: (a, b).

        With `eval_gradient`, also its derivatives by the logarithm of each hyperparameter that
        is not `fixed`: (a, b, p). Hyperparameters that are None count as 1.
        """
        features, rows, others = read_points(X, Z)
        kernel = self.reading(features).with_parts(Elementary.with_ones)
        free = np.concatenate([part.is_free for part in kernel.parts])
        cells = rows.shape[0] * others.shape[0] * (1 + 2 * len(free) * eval_gradient)
        fits_in_memory(cells, "The Gram matrix", "Ask for it in parts.")
        matrix = kernel.gram(rows, others)
        if not eval_gradient:
            return matrix
        xp = namespace(matrix)
        slopes = xp.stack(list(kernel._derivatives(rows[:, None, :], others[None, :, :])), axis=-1)
        return matrix, xp.take(slopes, beside(matrix, np.flatnonzero(free)), axis=2)

    def diag(self, X: Any) -> Any:
        """The diagonal of the Gram matrix, (a,)."""
        features, rows, _ = read_points(X)
        return self.reading(features).with_parts(Elementary.with_ones).variances(rows)

    def __add__(self, other: "Kernel | float") -> "Sum":
        return Sum(self, _as_kernel(other))

    def __radd__(self, other: float) -> "Sum":
        return Sum(_as_kernel(other), self)

    def __mul__(self, other: "Kernel | float") -> "Product":
        return Product(self, _as_kernel(other))

    def __rmul__(self, other: float) -> "Product":
        return Product(_as_kernel(other), self)

    @property
    def parts(self) -> list["Elementary"]:
        """The elementary kernels in this one, from left to right."""
        raise NotImplementedError

    def with_parts(self, change: Callable[["Elementary"], "Elementary"]) -> "Kernel":
        """The same sums and products of `change(part)`, which is called from left to right."""
        raise NotImplementedError

    def reading(self, features: Features) -> "Kernel":
        """A checked copy that knows where its columns lie among these features."""
        return self.with_parts(lambda part: part._reading(features))

    def gram(self, rows: Any, others: Any) -> Any:
        """The Gram matrix of checked float64 points, as a new array."""
        return self._covariance(rows[:, None, :], others[None, :, :])

    def variances(self, rows: Any) -> Any:
        """Its diagonal."""
        return self._covariance(rows, rows)

    def contract(self, rows: Any, others: Any, weights: Any) -> Array:
        """Σ weights * derivative, for each derivative of the Gram matrix."""
        return self.contract_rows(rows, others, weights).sum(axis=0)

    def contract_rows(self, rows: Any, others: Any, weights: Any) -> Array:
        """The same sums along each row, (a, p), on the host."""
        return self._contract(rows[:, None, :], others[None, :, :], weights)

    @property
    def is_fused(self) -> bool:
        """Whether one compiled loop does the work on the host, with no arrays between its steps."""
        return False

    def fill_strip(self, X: Any, rows: slice, matrix: Any) -> None:
        """Write these rows of the Gram matrix, at least as far as its diagonal."""
        matrix[rows, : rows.stop] = self.gram(X[rows, :], X[: rows.stop, :])

    def contract_strip(self, X: Any, rows: slice, weights: Any) -> Array:
        """`contract` for these rows of the Gram matrix, with weights that end at its diagonal."""
        return self.contract(X[rows, :], X[: rows.stop, :], weights[rows, : rows.stop])

    def contract_variances(self, rows: Any, weights: Any) -> Array:
        """`contract` for the diagonal."""
        return self._contract(rows, rows, weights).sum(axis=0)

    def _covariance(self, x: Any, z: Any) -> Any:
        raise NotImplementedError

    def _derivatives(self, x: Any, z: Any) -> Iterator[Any]:
        raise NotImplementedError

    def _contract(self, x: Any, z: Any, weights: Any) -> Array:
        xp, slopes = namespace(weights), self._derivatives(x, z)
        sums = [weights * s if x is z else xp.vecdot(weights, s) for s in slopes]
        return to_host(xp.stack(sums, axis=1))


class Elementary(Kernel):
    """A kernel with hyperparameters of its own. A subclass needs only `covariance`.

    Parameters
    ----------
    variance : float, optional
        Like every hyperparameter, it is where a fit starts. None starts from the data's scale.
    columns : list of column names, optional
        The columns that the kernel sees. All by default.
    bounds : dict, optional
        (low, high) by the hyperparameter's name. The default ones follow the data's scale.
    fixed : tuple of names
        The hyperparameters that a fit holds.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> class Brownian(lt.kernels.Elementary):
    ...     def covariance(self, x, z):
    ...         return self.variance * np.minimum(x[..., 0], z[..., 0])
    >>> Brownian(2.0)([1, 3])
    array([[2., 2.],
           [2., 6.]])
    """

    hyperparameters: ClassVar[tuple[str, ...]] = ("variance",)  # positive, and named as in __init__
    by_column: ClassVar[tuple[str, ...]] = ()  # the settings that may have a value a column
    may_compile = True  # whether work with this kernel is worth compiling loops for

    places: Array | None = None  # of the kernel's own features, unless it sees all of them

    def __init__(
        self,
        variance: Any = None,
        columns: Names = None,
        *,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        self.variance = variance
        self.columns = columns
        self.bounds = bounds
        self.fixed = fixed

    def __repr__(self) -> str:
        settings = inspect.signature(type(self)).parameters.values()
        given = {s.name: v for s in settings if (v := getattr(self, s.name)) is not s.default}
        return f"{type(self).__name__}({', '.join(f'{k}={_shown(v)}' for k, v in given.items())})"

    def covariance(self, x: Any, z: Any) -> Any:
        """k(x, z), in proportion to `variance`, for points (..., d) that broadcast."""
        raise NotImplementedError

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        """∂k / ∂log h for each value h of each hyperparameter. Central differences by default."""
        logs = np.log(self.values)
        for step in _LOG_STEP * np.eye(len(logs)):
            above, below = (self.with_values(np.exp(logs + side)) for side in (step, -step))
            yield (above.covariance(x, z) - below.covariance(x, z)) / (2 * _LOG_STEP)

    def typical(self, X: Array, y: Array) -> dict[str, Any]:
        """Settings that suit these rows of the kernel's columns, for a function of variance 1."""
        ones = self.with_ones().replace(variance=1.0)
        return {"variance": 1 / (float(np.mean(ones.covariance(X, X))) or 1.0)}

    @property
    def parts(self) -> list["Elementary"]:
        return [self]

    @property
    def names(self) -> list[str]:
        """The hyperparameter that each of `values` belongs to."""
        return [name for name in self.hyperparameters for _ in range(_size(getattr(self, name)))]

    @property
    def values(self) -> Array:
        """The hyperparameters, end to end."""
        return np.concatenate([getattr(self, name) for name in self.hyperparameters], axis=None)

    @property
    def is_free(self) -> Array:
        """Which of `values` a fit may change."""
        held = self._held()
        return np.array([name not in held for name in self.names])

    def replace(self, **settings: Any) -> Self:
        """A copy with these settings changed."""
        changed = object.__new__(type(self))  # `copy` is slow, by way of `__getstate__`
        changed.__dict__ = self.__dict__ | settings
        return changed

    def with_parts(self, change: Callable[["Elementary"], "Elementary"]) -> Kernel:
        return change(self)

    def with_values(self, values: Array) -> Self:
        """A copy with other `values`."""
        settings: dict[str, Any] = {}
        for name in self.hyperparameters:
            is_each = isinstance(old := getattr(self, name), np.ndarray)
            size = len(old) if is_each else 1
            settings[name], values = (
                values[:size].copy() if is_each else float(values[0]),
                values[size:],
            )
        return self.replace(**settings)

    def with_defaults(self, settings: Mapping[str, Any]) -> Self:
        """A copy with these settings in place of those that are None."""
        return self.replace(**{k: v for k, v in settings.items() if getattr(self, k) is None})

    def with_ones(self) -> Self:
        """A copy with 1 for each hyperparameter that is None."""
        return self.with_defaults(dict.fromkeys(self.hyperparameters, 1.0))

    def own(self, points: Any) -> Any:
        """The kernel's own columns of the points."""
        if self.places is None:
            return points
        return namespace(points).take(points, beside(points, self.places), axis=points.ndim - 1)

    def _covariance(self, x: Any, z: Any) -> Any:
        return self.covariance(self.own(x), self.own(z))

    def _derivatives(self, x: Any, z: Any) -> Iterator[Any]:
        return iter(self.derivatives(self.own(x), self.own(z)))

    def _held(self) -> Sequence[str]:
        return (self.fixed,) if isinstance(self.fixed, str) else self.fixed

    def _reading(self, features: Features) -> Self:
        kind, places = type(self).__name__, features.find(self.columns)
        for name in (*self._held(), *(self.bounds or ())):
            if name not in self.hyperparameters:
                known = listing(self.hyperparameters)
                raise ValueError(f"{kind} has no hyperparameter {name!r}. It has {known}.")
        for name, pair in (self.bounds or {}).items():
            if np.shape(pair) != (2,) or not 0 < pair[0] <= pair[1] < math.inf:
                raise ValueError(f"The bounds of {name} must be 0 < low <= high; got {pair!r}.")
        names = {*self.hyperparameters, *self.by_column}
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if any(map(has_index, given.values())):
            given = by_label(given, None, [features.names[place] for place in places])
        checked = {name: self._checked(name, value, len(places)) for name, value in given.items()}
        return self.replace(**checked, places=None if self.columns is None else places)

    def _checked(self, name: str, value: Any, width: int) -> float | Array:
        if type(value) is float and 0 < value < math.inf:
            return value
        values, is_hyper = np.array(value), name in self.hyperparameters
        shapes = [(), (width,)] if name in self.by_column else [()]
        if values.dtype.kind in "fiu" and values.shape in shapes:
            least = 0 if is_hyper else -math.inf
            if everywhere((values > least) & (values < math.inf)):
                return values.astype(np.float64) if values.ndim else float(values)
        need = "a positive number" if is_hyper else "a number"
        each = f", or one for each of its {width} column(s)" if name in self.by_column else ""
        raise ValueError(f"{type(self).__name__}'s {name} must be {need}{each}; got {value!r}.")


class Constant(Elementary):
    """k(x, z) = variance: a level that is the same everywhere. See `Elementary`."""

    def covariance(self, x: Any, z: Any) -> Any:
        return self.variance * namespace(x).ones_like(x[..., 0] - z[..., 0])

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        return [self.covariance(x, z)]


class _Pair(Kernel):
    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2

    @property
    def parts(self) -> list[Elementary]:
        return self.k1.parts + self.k2.parts

    def with_parts(self, change: Callable[[Elementary], Elementary]) -> Kernel:
        return type(self)(self.k1.with_parts(change), self.k2.with_parts(change))


class Sum(_Pair):
    """`k1 + k2`: the sum of two independent functions."""

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}"

    def _covariance(self, x: Any, z: Any) -> Any:
        return self.k1._covariance(x, z) + self.k2._covariance(x, z)

    def _derivatives(self, x: Any, z: Any) -> Iterator[Any]:
        yield from self.k1._derivatives(x, z)
        yield from self.k2._derivatives(x, z)

    def _contract(self, x: Any, z: Any, weights: Any) -> Array:
        return np.hstack([side._contract(x, z, weights) for side in (self.k1, self.k2)])


class Product(_Pair):
    """`k1 * k2`: points are alike only where both kernels find them so."""

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in (self.k1, self.k2))

    def _covariance(self, x: Any, z: Any) -> Any:
        return self.k1._covariance(x, z) * self.k2._covariance(x, z)

    def _derivatives(self, x: Any, z: Any) -> Iterator[Any]:
        for side, other in ((self.k1, self.k2), (self.k2, self.k1)):
            factor = other._covariance(x, z)
            yield from (slope * factor for slope in side._derivatives(x, z))

    def _contract(self, x: Any, z: Any, weights: Any) -> Array:
        left = self.k1._contract(x, z, weights * self.k2._covariance(x, z))
        return np.hstack([left, self.k2._contract(x, z, weights * self.k1._covariance(x, z))])


def _size(setting: Any) -> int:
    return 1 if isinstance(setting, float) else np.size(setting)  # which is slow on a number


def _shown(setting: Any) -> str:
    if isinstance(setting, np.ndarray):
        return f"[{', '.join(map(_shown, setting.tolist()))}]"
    return f"{setting:.6g}" if isinstance(setting, float) else repr(setting)


def _as_kernel(other: Any) -> Kernel:
    if not isinstance(other, Kernel | Real):
        raise TypeError(f"A kernel combines with a kernel or a number; got {type(other).__name__}.")
    return other if isinstance(other, Kernel) else Constant(other)
