"""What a factor model needs of complete rows: their mean, and a root of their covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import beside
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_constant, is_usable, root_of
from latently._core.scatter import centred_rows, table_moments
from latently._core.table import Table
from latently._core.workers import Workers


@dataclass(frozen=True)
class Spread:
    """The covariance about `mean`, with divisor `weight`, is root' root."""

    weight: float
    mean: Array  # (d,)
    root: Array  # (m, d), which for PCA may lie on a device

    @classmethod
    def of_moments(cls, moments: Moments) -> Self:
        """From the moments of one component."""
        weight, mean = float(moments.weight[0]), moments.mean[0]
        covariance = moments.scatter[0] / weight
        constant = is_constant(mean, covariance.diagonal())
        covariance[constant], covariance[:, constant] = 0.0, 0.0
        return cls(weight, mean.copy(), root_of(covariance))

    @cached_property
    def variances(self) -> Array:
        """Of each column, (d,)."""
        return column_squares(self.root)

    def root_about(self, point: Array) -> Array:
        """A root of the mean square deviation from another point than the mean."""
        return self.root if point is self.mean else np.vstack([self.root, self.mean - point])


def wide_spread(table: Table) -> Spread | None:
    """From all the rows at once. None if some cell is missing or out of range."""
    fits_in_memory(2 * len(table) * len(table.schema.names), "Centring X", "Use fewer columns.")
    weights = None if table.weights is None else beside(table.values, table.weights)
    with np.errstate(all="ignore"):
        mean, rows = centred_rows(table.values, weights)
        rows /= table.total_weight**0.5
    spread = Spread(table.total_weight, mean, rows)
    return spread if is_usable(table.schema.names, spread.mean, spread.variances) else None


def usable_moments(table: Table, workers: Workers) -> Moments | None:
    """The moments in one pass. None if some cell is missing or out of range."""
    size = len(table.schema.names)
    fits_in_memory(6 * size**2, f"The covariance of {size:,} columns", "Use fewer columns.")
    moments = table_moments(table, workers)
    variances = moments.scatter[0].diagonal() / moments.weight[0]
    return moments if is_usable(table.schema.names, moments.mean[0], variances) else None
