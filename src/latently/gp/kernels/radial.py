"""Kernels that depend on the distance between two points alone."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, contiguous, is_on_device, namespace, to_host
from latently._core.simd import lanes_last, padded
from latently._core.table import device_spans
from latently.gp.inputs import Features
from latently.gp.kernels import loops
from latently.gp.kernels.base import Bounds, Elementary, Names
from latently.gp.kernels.columnwise import add_up, as_setting, each_column, pooled, usual_lengths


class Radial(Elementary):
    """k(x, z) = variance * profile(r²), with r² = Σ ((x - z) / length_scale)².

    A subclass needs only `profile`.

    Parameters
    ----------
    length_scale : float or array of shape (d,), optional
        One for all the columns, or one for each. None is one for each, from its spread.
    variance, columns, bounds, fixed
        See `Elementary`.
    """

    hyperparameters: ClassVar[tuple[str, ...]] = ("variance", "length_scale")
    by_column = ("length_scale",)

    def __init__(
        self,
        length_scale: Any = None,
        variance: float | None = None,
        columns: Names = None,
        *,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(variance, columns, bounds=bounds, fixed=fixed)
        self.length_scale = length_scale

    def profile(self, r2: Any) -> tuple[Any, Any]:
        """The correlation at squared distance r², and -2 times its derivative by r²."""
        raise NotImplementedError

    @property
    def is_fused(self) -> bool:
        # A subclass may have changed the profile.
        return self.may_compile and type(self).__module__ == __name__ and self._form() is not None

    def covariance(self, x: Any, z: Any) -> Any:
        if x.ndim == 3 and self._takes_strips(x):
            strips = [self.profile(r2)[0] for _, _, r2 in self._strips(x, z)]
            return self.variance * (strips[0] if len(strips) == 1 else namespace(x).concat(strips))
        if not (self._runs_loops(x) and x.ndim == 3):
            return self.variance * self.profile(add_up(self._squares(x, z)))[0]
        out = np.empty((x.shape[0], z.shape[1]))
        loops.fill(
            *self._for_loops(x[:, 0], z[0]), z.shape[1], self.variance, _scratch(z.shape[1]), out
        )
        return out

    def gram(self, rows: Any, others: Any) -> Any:
        if not (rows is others and self._runs_loops(rows)):
            return super().gram(rows, others)
        matrix = np.empty((len(rows), len(rows)))
        self.fill_strip(rows, slice(0, len(rows)), matrix)
        loops.mirror(matrix)
        return matrix

    def fill_strip(self, X: Any, rows: slice, matrix: Any) -> None:
        if not self._runs_loops(X):
            return super().fill_strip(X, rows, matrix)
        arguments = self._for_loops(self.own(X[rows]), self.own(X[: rows.stop]))
        return loops.fill(
            *arguments, rows.start + 1, self.variance, _scratch(rows.stop), matrix[rows]
        )

    def contract_strip(self, X: Any, rows: slice, weights: Any) -> Array:
        if not self._runs_loops(X):
            return super().contract_strip(X, rows, weights)
        return self._sums(X[rows], X[: rows.stop], rows.start + 1, weights[rows]).sum(axis=0)

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        value, slope = self.profile(add_up(self._squares(x, z)))
        yield self.variance * value
        slope = self.variance * slope
        yield from (slope * square for square in pooled(self.length_scale, self._squares(x, z)))
        if len(self.hyperparameters) > 2:
            yield from self._shape_derivatives(x, z)

    def typical(self, X: Array, y: Array) -> dict[str, Any]:
        return {"variance": 1.0, "length_scale": as_setting(usual_lengths(X))}

    def _shape_derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        """Those by any further hyperparameters."""
        return list(super().derivatives(x, z))[1 + np.size(self.length_scale) :]

    def _squares(self, x: Any, z: Any) -> Iterator[Any]:
        for k, length in enumerate(each_column(self.length_scale, x)):
            yield ((x[..., k] - z[..., k]) / length) ** 2

    def _strips(self, x: Any, z: Any) -> Iterator[tuple[slice, Any, Any]]:
        """On a device: some rows, their squared differences (a, d, b), and their r² (a, b).

        Each is read by one product, where a column at a time would move four times the memory.
        """
        rates = beside(x, np.array(each_column(self.length_scale, x)) ** -2)
        columns = contiguous(z[0, ...].T)
        for span in device_spans(x.shape[0], z.shape[1] * z.shape[2]):
            squares = contiguous(x[span, 0, :])[:, :, None] - columns
            squares *= squares
            yield span, squares, (rates[None, :] @ squares)[:, 0, :]

    def _covariance(self, x: Any, z: Any) -> Any:
        if x is z:
            at_zero = 1.0 if self.is_fused else self.profile(np.zeros(1))[0].item()
            return namespace(x).full_like(x[..., 0], self.variance * at_zero)
        return super()._covariance(x, z)

    def _contract(self, x: Any, z: Any, weights: Any) -> Array:
        if x is z:  # at distance zero, only the variance matters
            sums = np.zeros((x.shape[0], len(self.names)))
            sums[:, 0] = to_host(weights * self._covariance(x, z))
            return sums
        if self._takes_strips(x) and type(self).__module__ == __name__:
            return self._sums_on_device(self.own(x), self.own(z), weights)
        if not self._runs_loops(x):
            return super()._contract(x, z, weights)
        return self._sums(x[:, 0], z[0], z.shape[1], weights)

    def _sums(self, rows: Array, others: Array, reach: int, weights: Array) -> Array:
        """`contract_rows` by the compiled loop."""
        arguments = self._for_loops(self.own(rows), self.own(others))
        sums = np.empty((len(weights), np.size(self.length_scale) + 2))
        weights = weights if weights.strides[0] else weights[:1]  # one row, broadcast
        weights = weights if weights.flags.carray else weights.copy()
        loops.contract(*arguments, reach, weights, _scratch(len(others)), sums)
        return self.variance * (sums if arguments[0] == loops.RATIONAL else sums[:, :-1])

    def _sums_on_device(self, x: Any, z: Any, weights: Any) -> Array:
        xp, pieces = namespace(x), []
        for span, squares, r2 in self._strips(x, z):
            (value, slope), own = self.profile(r2), weights[span, :]
            others = [value, *self._shape_slopes(r2, value, slope)]
            sums = [xp.sum(own * each, axis=1, keepdims=True) for each in others]
            pieces.append(xp.concat([(squares @ (own * slope)[:, :, None])[..., 0], *sums], axis=1))
        by_length, by_variance, by_shape = np.hsplit(
            to_host(xp.concat(pieces)), [x.shape[2], x.shape[2] + 1]
        )
        by_setting = pooled(self.length_scale, (by_length / self.length_scale**2).T)
        return self.variance * np.column_stack([by_variance, *by_setting, by_shape])

    def _shape_slopes(self, r2: Any, value: Any, slope: Any) -> list[Any]:
        """The profile's derivatives by the logarithms of any further hyperparameters."""
        return []

    def _form(self) -> tuple[int, float] | None:
        """The profile as the compiled loops know it."""
        return None

    def _runs_loops(self, points: Any) -> bool:
        return isinstance(points, np.ndarray) and self.is_fused

    def _takes_strips(self, points: Any) -> bool:
        """They square before they scale, which the tiniest lengths would not survive."""
        return is_on_device(points) and bool(np.min(self.length_scale) > 1e-100)

    def _for_loops(self, rows: Array, others: Array) -> tuple[int, float, Array, Array, Array]:
        rates = np.empty(rows.shape[1])
        rates[:] = 1 / self.length_scale
        form = self._form()
        assert form is not None
        return *form, rows.copy(), lanes_last(others.T, "edge"), rates


def _scratch(n_others: int) -> Array:
    return np.empty((loops.TILE, padded(n_others)))


class RBF(Radial):
    """k = variance * exp(-r² / 2): functions that are infinitely smooth. See `Radial`.

    Examples
    --------
    >>> import latently as lt
    >>> lt.kernels.RBF(2.0)([0, 2]).round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])
    """

    def profile(self, r2: Any) -> tuple[Any, Any]:
        value = namespace(r2).exp(-0.5 * r2)
        return value, value

    def _form(self) -> tuple[int, float]:
        return loops.GAUSSIAN, 0.0


class Matern(Radial):
    """k = variance * p(s) exp(-s), with s = √(2 nu) r. See `Radial`.

    p is 1, 1 + s or 1 + s + s² / 3 for `nu` of 0.5, 1.5 or 2.5, and the functions have no, one
    or two derivatives.
    """

    def __init__(
        self,
        length_scale: Any = None,
        variance: float | None = None,
        columns: Names = None,
        *,
        nu: float = 2.5,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(length_scale, variance, columns, bounds=bounds, fixed=fixed)
        self.nu = nu

    def profile(self, r2: Any) -> tuple[Any, Any]:
        xp = namespace(r2)
        s = xp.sqrt(2 * self.nu * xp.where(r2 > loops.FARTHEST, loops.FARTHEST, r2))
        decay = xp.exp(-s)
        if self.nu == 2.5:
            return (1 + s + s * s / 3) * decay, 5 / 3 * (1 + s) * decay
        if self.nu == 1.5:
            return (1 + s) * decay, 3 * decay
        return decay, decay / xp.where(s > 0, s, math.inf)

    def _form(self) -> tuple[int, float]:
        return loops.MATERN_1 + int(self.nu), 0.0

    def _reading(self, features: Features) -> Self:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. For infinity, use RBF.")
        return super()._reading(features)


class RationalQuadratic(Radial):
    """k = variance * (1 + r² / (2 alpha))^-alpha: RBFs of many length scales. See `Radial`."""

    hyperparameters = ("variance", "length_scale", "alpha")

    def __init__(
        self,
        length_scale: Any = None,
        variance: float | None = None,
        columns: Names = None,
        *,
        alpha: Any = None,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(length_scale, variance, columns, bounds=bounds, fixed=fixed)
        self.alpha = alpha

    def profile(self, r2: Any) -> tuple[Any, Any]:
        xp, excess = namespace(r2), r2 / (2 * self.alpha)
        value = xp.exp(-self.alpha * xp.log1p(excess))
        return value, value / (1 + excess)

    def _shape_derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        r2 = add_up(self._squares(x, z))
        return [self.variance * each for each in self._shape_slopes(r2, *self.profile(r2))]

    def _shape_slopes(self, r2: Any, value: Any, slope: Any) -> list[Any]:
        power = -self.alpha * namespace(r2).log1p(r2 / (2 * self.alpha))
        return [value * power + r2 * slope / 2]

    def _form(self) -> tuple[int, float]:
        return loops.RATIONAL, self.alpha
