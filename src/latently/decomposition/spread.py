"""What a factor model needs of complete rows: their mean, and a root of their covariance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.axes import Axes, principal_axes
from latently._core.checks import fits_in_memory
from latently._core.devices import beside
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_constant, is_usable, root_of
from latently._core.scatter import centred_rows, table_moments
from latently._core.table import Table, even_spans
from latently._core.workers import Workers

_CENTRED_CELLS = 2**19  # at a time, so that they stay in cache


@dataclass(frozen=True)
class Spread:
    """The covariance about `mean`, with divisor `weight`, is root' root."""

    weight: float
    mean: Array  # (d,)
    variances: Array  # (d,)
    root: Array  # (m, d), which for PCA may lie on a device

    @classmethod
    def of_moments(cls, moments: Moments) -> Self:
        """From the moments of one component."""
        weight, mean = float(moments.weight[0]), moments.mean[0]
        covariance = moments.scatter[0] / weight
        constant = is_constant(mean, covariance.diagonal())
        covariance[constant], covariance[:, constant] = 0.0, 0.0
        return cls(weight, mean.copy(), covariance.diagonal().copy(), root_of(covariance))

    def axes(self, count: int, n_jobs: int | None = 1) -> Axes:
        """The covariance's leading eigenpairs."""
        return principal_axes(self.root, count, n_jobs, self.variances.sum())

    def root_about(self, point: Array) -> Array:
        """A root of the mean square deviation from another point than the mean."""
        return self.root if point is self.mean else np.vstack([self.root, self.mean - point])


def wide_spread(table: Table, workers: Workers) -> Spread | None:
    """From all the rows at once. None if some cell is missing or out of range."""
    X, size, total = table.values, len(table.schema.names), table.total_weight
    fits_in_memory(2 * len(table) * size, "Centring X", "Use fewer columns.")
    weights = None if table.weights is None else beside(X, table.weights)
    by_columns = table.is_in_memory and X.flags.f_contiguous
    spans = even_spans(size, _CENTRED_CELLS // len(table) + 1 if by_columns else size)
    root = np.empty_like(X, np.float64) if len(spans) > 1 else None

    @np.errstate(all="ignore")
    def centre(span: slice) -> tuple[Array, Array, Any]:
        mean, rows = centred_rows(X[:, span], weights)
        if root is None:
            rows *= total**-0.5
            return mean, column_squares(rows), rows
        np.multiply(rows, total**-0.5, out=root[:, span])
        return mean, column_squares(root[:, span]), root

    means, variances, roots = zip(*workers.map(centre, spans), strict=True)
    spread = Spread(total, np.concatenate(means), np.concatenate(variances), roots[0])
    return spread if is_usable(table.schema.names, spread.mean, spread.variances) else None


def check_room(size: int) -> None:
    """Refuse more columns than the work on their covariance has memory for."""
    fits_in_memory(6 * size**2, f"The covariance of {size:,} columns", "Use fewer columns.")


def usable_moments(table: Table, workers: Workers) -> Moments | None:
    """The moments in one pass. None if some cell is missing or out of range."""
    check_room(len(table.schema.names))
    moments = table_moments(table, workers)
    variances = moments.scatter[0].diagonal() / moments.weight[0]
    return moments if is_usable(table.schema.names, moments.mean[0], variances) else None
