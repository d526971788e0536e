"""What a factor model needs of complete rows: their mean, and a root of their covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import beside
from latently._core.errors import ColumnError
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_constant, root_of
from latently._core.scatter import centred_rows, table_moments
from latently._core.schema import LARGEST_NUMBER, Schema
from latently._core.table import Table
from latently._core.workers import Workers

_NARROW = 64  # columns, whose scatter matrix costs nothing however few the rows are


@dataclass(frozen=True)
class Spread:
    """The covariance about `mean`, with divisor `weight`, is root' root."""

    weight: float
    mean: Array  # (d,)
    root: Array  # (m, d), with m at most the rows or the columns; for PCA, on any device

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


def is_wide(table: Table) -> bool:
    """Whether the rows are a smaller summary than their scatter matrix."""
    return len(table.schema.names) > max(len(table), _NARROW)


def wide_spread(table: Table) -> Spread | None:
    """From all the rows at once. None if some cell is missing or out of range."""
    weights = None if table.weights is None else beside(table.values, table.weights)
    with np.errstate(all="ignore"):
        mean, rows = centred_rows(table.values, weights)
        rows /= table.total_weight**0.5
    spread = Spread(table.total_weight, mean, rows)
    return spread if _is_usable(table.schema, spread.mean, spread.variances) else None


def usable_moments(table: Table, workers: Workers) -> Moments | None:
    """The moments in one pass. None if some cell is missing or out of range."""
    size = len(table.schema.names)
    fits_in_memory(6 * size**2, f"The covariance of {size:,} columns", "Use fewer columns.")
    moments = table_moments(table, workers)
    variances = moments.scatter[0].diagonal() / moments.weight[0]
    return moments if _is_usable(table.schema, moments.mean[0], variances) else None


def _is_usable(schema: Schema, mean: Array, variances: Array) -> bool:
    if not (abs(mean).max() <= LARGEST_NUMBER and variances.max() <= LARGEST_NUMBER**2):
        return False
    if variances.min() < 1e-290:
        tiny = (variances < 1e-290) & (mean != 0) & (abs(mean) < 1e-140)
        if tiny.any():
            problem = "varies by less than 1e-140, which is past the limit. Rescale it"
            raise ColumnError(schema.names[np.argmax(tiny)], problem)
    return True
