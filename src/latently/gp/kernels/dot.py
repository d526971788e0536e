"""Kernels of the product of two points, whose functions are polynomials."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import whole_number
from latently._core.devices import beside, namespace
from latently.gp.inputs import Features
from latently.gp.kernels.base import Bounds, Elementary, Names
from latently.gp.kernels.columnwise import as_setting, pooled, spreads


class Linear(Elementary):
    """k(x, z) = Σ variance * (x - center) (z - center): Bayesian linear regression.

    Parameters
    ----------
    variance : float or array of shape (d,), optional
        The prior variance of the slopes. None is one for each column, from its spread.
    center : float or array of shape (d,), optional
        Where the function is zero. None is the data's mean, or 0 under `optimize=False`.
    columns, bounds, fixed
        See `Elementary`.
    """

    by_column = ("variance", "center")

    def __init__(
        self,
        variance: Any = None,
        columns: Names = None,
        *,
        center: Any = None,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(variance, columns, bounds=bounds, fixed=fixed)
        self.center = center

    def covariance(self, x: Any, z: Any) -> Any:
        return _dot(*_scaled(self.center, np.sqrt(self.variance), x, z))

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        return pooled(self.variance, _terms(*_scaled(self.center, np.sqrt(self.variance), x, z)))

    def typical(self, X: Array, y: Array) -> dict[str, Any]:
        center, reach = _center_and_reach(self.center, X)
        return {"variance": as_setting(reach**-2.0), "center": center}


class Polynomial(Elementary):
    """k(x, z) = variance * (1 + Σ (x - center) (z - center) / length_scale²)^degree.

    Parameters
    ----------
    degree : int
    length_scale, variance, columns, bounds, fixed
        See `Radial`.
    center
        See `Linear`.
    """

    hyperparameters = ("variance", "length_scale")
    by_column = ("length_scale", "center")

    def __init__(
        self,
        degree: int = 2,
        *,
        length_scale: Any = None,
        variance: float | None = None,
        columns: Names = None,
        center: Any = None,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(variance, columns, bounds=bounds, fixed=fixed)
        self.degree = degree
        self.length_scale = length_scale
        self.center = center

    def covariance(self, x: Any, z: Any) -> Any:
        base = 1 + _dot(*_scaled(self.center, 1 / self.length_scale, x, z))
        return self.variance * _power(base, self.degree)

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        x, z = _scaled(self.center, 1 / self.length_scale, x, z)
        base = 1 + _dot(x, z)
        lower = self.variance * _power(base, self.degree - 1)
        yield lower * base
        yield from (-2 * self.degree * lower * t for t in pooled(self.length_scale, _terms(x, z)))

    def typical(self, X: Array, y: Array) -> dict[str, Any]:
        center, reach = _center_and_reach(self.center, X)
        return {"variance": 2.0**-self.degree, "length_scale": as_setting(reach), "center": center}

    def _reading(self, features: Features) -> Self:
        return super()._reading(features).replace(degree=whole_number("degree", self.degree))


def _center_and_reach(center: Any, X: Array) -> tuple[Any, Array]:
    """The centre, and a length a column in which the rows lie about 1 away from it."""
    mean = X[0] + (X - X[0]).mean(axis=0)
    center = as_setting(mean) if center is None else center
    return center, np.hypot(spreads(X), mean - center) * math.sqrt(X.shape[1])


def _scaled(center: Any, factor: Any, x: Any, z: Any) -> tuple[Any, Any]:
    center, factor = beside(x, 0.0 if center is None else center), beside(x, factor)
    return (x - center) * factor, (z - center) * factor


def _power(base: Any, degree: int) -> Any:
    """By products, as `**` takes twenty times as long beyond a square."""
    if degree <= 2:
        return base**degree
    square = _power(base, degree // 2) ** 2
    return square * base if degree % 2 else square


def _dot(x: Any, z: Any) -> Any:
    return x[:, 0, :] @ z[0, :, :].T if x.ndim == 3 else namespace(x).vecdot(x, z)


def _terms(x: Any, z: Any) -> Iterator[Any]:
    return (x[..., k] * z[..., k] for k in range(x.shape[-1]))
