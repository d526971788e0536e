"""The kernel of functions that repeat."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace
from latently.gp.kernels.base import Bounds, Elementary, Names
from latently.gp.kernels.columnwise import add_up, as_setting, each_column, pooled, spreads
from latently.gp.kernels.radial import RBF

_OVERSAMPLING = 5  # frequencies within the width of a peak
_TREND_DEGREE = 3


class Periodic(Elementary):
    """k(x, z) = variance * exp(-2 Σ sin²(π (x - z) / period) / length_scale²).

    The sum is over the columns, which keeps the kernel positive semi-definite in any dimension.

    Parameters
    ----------
    length_scale : float or array of shape (d,), optional
        It has no unit. The smaller it is, the more detail a cycle has.
    period : float or array of shape (d,), optional
        None starts from the strongest cycle in the data.
    variance, columns, bounds, fixed
        See `Elementary`.
    """

    hyperparameters = ("variance", "length_scale", "period")
    by_column = ("length_scale", "period")

    def __init__(
        self,
        length_scale: Any = None,
        variance: float | None = None,
        columns: Names = None,
        *,
        period: Any = None,
        bounds: Bounds = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__(variance, columns, bounds=bounds, fixed=fixed)
        self.length_scale = length_scale
        self.period = period

    def covariance(self, x: Any, z: Any) -> Any:
        # An RBF between the points' places on a circle, which takes no sine of a pair.
        xp, origin = namespace(x), _first(z)
        ends = [self._angles(points - origin) for points in (x, z)]
        circles = [xp.concat([xp.sin(angles), xp.cos(angles)], axis=-1) for angles in ends]
        lengths = np.tile(each_column(self.length_scale, x), 2)
        return RBF(lengths, self.variance).covariance(*circles)

    def derivatives(self, x: Any, z: Any) -> Iterable[Any]:
        value = self.covariance(x, z)
        yield value
        by_length, by_period = zip(*self._log_slopes(x, z), strict=True)
        yield from (value * term for term in pooled(self.length_scale, by_length))
        yield from (value * term for term in pooled(self.period, by_period))

    def typical(self, X: Array, y: Array) -> dict[str, Any]:
        period = self.period
        if period is None:
            period = as_setting(np.array([_strongest_period(column, y) for column in X.T]))
        return {"variance": 1.0, "length_scale": 1.0, "period": period}

    def _angles(self, offsets: Any) -> Any:
        return offsets * beside(offsets, 2 * math.pi / self.period)

    def _log_slopes(self, x: Any, z: Any) -> Iterator[tuple[Any, Any]]:
        """The derivatives of log k by each column's length scale and period."""
        xp, origin = namespace(x), _first(z)
        left, right = self._angles(x - origin), self._angles(z - origin)
        for k, length in enumerate(each_column(self.length_scale, x)):
            a, b, rate = left[..., k], right[..., k], length**-2.0
            sin_a, cos_a, sin_b, cos_b = xp.sin(a), xp.cos(a), xp.sin(b), xp.cos(b)
            chord = add_up([(sin_a - sin_b) ** 2, (cos_a - cos_b) ** 2])
            yield rate * chord, (a - b) * (rate * sin_a * cos_b - rate * cos_a * sin_b)


def _first(points: Any) -> Any:
    return points[(0,) * (points.ndim - 1) + (...,)]


def _strongest_period(column: Array, y: Array) -> float:
    """The highest peak in the periodogram of y, less its trend, from two cycles up."""
    times, distinct = (column - column.min()) / (np.ptp(column) or 1.0), np.unique(column)
    if len(distinct) < 2 * _TREND_DEGREE:
        return float(4 * spreads(column[:, None])[0])
    trend = np.vander(times, _TREND_DEGREE + 1)
    rest = y - trend @ np.linalg.lstsq(trend, y)[0]
    most_cycles = int(min(np.ptp(column) / np.median(np.diff(distinct)) / 2, 2 * len(distinct)))
    # The rows are binned on a grid far finer than the shortest cycle, for the sake of the FFT.
    cells = 16 * most_cycles
    binned = np.bincount(np.rint(times * cells).astype(np.intp), rest)
    power = abs(np.fft.rfft(binned, _OVERSAMPLING * cells))[: _OVERSAMPLING * most_cycles + 1]
    power[: 2 * _OVERSAMPLING] = -1.0
    return float(np.ptp(column) * _OVERSAMPLING / max(np.argmax(power), 1))
