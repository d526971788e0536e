"""Components that share a covariance matrix, at d² + K d a row instead of K d².

Both sums are taken about one origin, and then moved to each mean. That costs digits where the
means lie far apart, so such blocks are left to the loops that take each difference first.
"""

from dataclasses import dataclass

import numpy as np

from latently._core import quadratic
from latently._core.arrays import Array, divide
from latently._core.moments import Moments
from latently._core.projection import Projection
from latently._core.quadratic import CANCELLATION, NO_FILLS

_LEAST_COLUMNS, _LEAST_SAVING = 10, 2000  # the second is in multiplications a row


@dataclass(frozen=True)
class Pooled:
    """With W the whitener, u = x - origin and m = W (mean - origin): |W u|² - 2 u' W' m + |m|²."""

    means: Array
    origin: Array
    whitener: Array
    crosses: Projection  # the last two terms

    @classmethod
    def if_quicker(cls, means: Array, whitener: Array, variances: Array) -> "Pooled | None":
        """None if there is little to save, or the means lie too far apart."""
        count, size = means.shape
        if size < _LEAST_COLUMNS or (count - 1) * size**2 < _LEAST_SAVING:
            return None
        origin = means[0] + (means - means[0]).mean(axis=0)  # exact in a constant column
        with np.errstate(over="ignore", invalid="ignore"):
            whitened = (means - origin) @ whitener[0].T
            reaches = np.vecdot(whitened, whitened)
        if not reaches.max() < CANCELLATION * size:
            return None
        crosses = Projection(origin, np.sqrt(variances), -2 * (whitened @ whitener[0]).T, reaches)
        return cls(means, origin, whitener, crosses)

    def norms(self, X: Array, offsets: Array, factor: float) -> Array:
        """`whitened_norms` of complete rows."""
        about_origin = self.origin[None], self.whitener, np.zeros(1), 1.0
        values = self.crosses(X)
        values += quadratic.whitened_norms(X, *about_origin, NO_FILLS)
        values *= factor
        values += offsets
        return values

    def moments(self, X: Array, weights: Array) -> Moments | None:
        """Pooled moments of complete rows. None if they have lost digits."""
        rows, totals = X - self.origin, weights.sum(axis=0)
        sums = weights.T @ rows
        rows *= np.sqrt(weights.sum(axis=1))[:, None]
        products, between = rows.T @ rows, divide(sums, np.sqrt(totals)[:, None])
        scatter = products - between.T @ between
        if np.count_nonzero(products.diagonal() > CANCELLATION * scatter.diagonal()):
            return None
        means = np.where(totals[:, None], self.origin + divide(sums, totals[:, None]), self.means)
        return Moments(totals, means, scatter[None])
