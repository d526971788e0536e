"""How columns are standardised, from statistics that merge."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, divide
from latently._core.jit import compiled
from latently._core.moments import Moments, column_moments
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES


class Scaling(NamedTuple):
    """z = (x − mean) / scale, and zero where the scale is: a constant column says nothing."""

    mean: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        """The one that changes nothing."""
        return cls(np.zeros(width), np.ones(width))

    @property
    def factors(self) -> Array:
        """What a deviation is multiplied by."""
        return divide(1.0, self.scale)


@dataclass(frozen=True)
class Spread:
    """Each column's moments, and what lies at its two ends."""

    moments: Moments
    ends: Array  # (2, d): the highest value of x, and of −x
    inside: Array  # (2, d): the weight of the rows short of that end

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Spread":
        """The statistics of some rows."""
        columns = rows_innermost(values)
        weights = np.ones(len(values)) if weights is None else np.array(weights)
        ends, inside = np.empty((2, 2, len(columns)))
        _find_ends(columns, weights, ends, inside)
        guesses = columns[None, :, weights.argmax()]
        return cls(column_moments(columns.T, weights[:, None], guesses), ends, inside)

    @classmethod
    def of_sparse(cls, values: Any, weights: Array | None) -> "Spread":
        """The same of a CSR array, at the cost of its stored cells."""
        weights = np.ones(values.shape[0]) if weights is None else np.array(weights)
        stats, total = np.zeros((values.shape[1], 8)), weights.sum()
        stats[:, :2] = -np.inf
        _spread_of_stored(*csr_parts(values), weights, total, stats)
        stats = stats.T.copy()
        moments = Moments(np.full((1, values.shape[1]), total), stats[4:5], stats[5:6])
        return cls(moments, stats[:2], stats[2:4])

    def __add__(self, other: "Spread") -> "Spread":
        ends = np.maximum(self.ends, other.ends)
        inside = [np.where(s.ends < ends, s.moments.weight, s.inside) for s in (self, other)]
        return Spread(self.moments + other.moments, ends, inside[0] + inside[1])

    def scaling(self) -> Scaling:
        """The standard deviation, with the rows that pile up at one end left out of its count.

        A rare label, or a pixel that is nearly always blank, then stays near 1 where it is not
        zero. By the plain deviation, it would be a huge number.
        """
        mean = self.moments.mean[0].copy()
        scale = np.sqrt(divide(self.moments.scatter[0], self.inside.min(axis=0)))
        ranges = self.ends.sum(axis=0)
        scale = np.where(ranges < 1e-140, ranges / 4, scale)  # the squares may have underflowed
        scale[ranges <= 4 * np.spacing(np.abs(mean))] = 0.0
        return Scaling(mean, scale)


def csr_parts(values: Any) -> tuple[Array, Array, Array]:
    """Where rows start, their columns, and their cells. Unsigned columns index more quickly."""
    return values.indptr, values.indices.view(f"u{values.indices.itemsize}"), values.data


@compiled
def _spread_of_stored(
    starts: Array, places: Array, cells: Array, weights: Array, total: float, stats: Array
) -> None:
    """A row of `stats` is a column's two ends, the weights inside them, its mean and scatter."""
    high, low, below, above, mean, scatter, count, stored = 0, 1, 2, 3, 4, 5, 6, 7
    n_counted = 0
    for r in range(len(weights)):
        n_counted += weights[r] > 0
        for i in range(starts[r], starts[r + 1] if weights[r] > 0 else 0):
            own, cell = stats[places[i]], cells[i]
            own[high], own[low] = max(own[high], cell), max(own[low], -cell)
            own[mean] += weights[r] * cell
            own[count] += 1
            own[stored] += weights[r]
    for j in range(len(stats)):
        own = stats[j]
        own[mean] /= total
        if own[count] < n_counted:  # the other rows hold zeros
            zeros = max(total - own[stored], 0.0)
            own[below], own[above] = zeros * (own[high] > 0), zeros * (own[low] > 0)
            own[high], own[low] = max(own[high], 0.0), max(own[low], 0.0)
            own[scatter] = zeros * own[mean] * own[mean]
    for r in range(len(weights)):
        for i in range(starts[r], starts[r + 1]):
            own, cell = stats[places[i]], cells[i]
            own[below] += weights[r] * (cell < own[high])
            own[above] += weights[r] * (-cell < own[low])
            own[scatter] += weights[r] * (cell - own[mean]) * (cell - own[mean])


@compiled
def _find_ends(columns: Array, weights: Array, ends: Array, inside: Array) -> None:
    for j in range(len(columns)):
        column = columns[j]
        highs, lows = simd.full(columns, -np.inf), simd.full(columns, np.inf)
        for r in range(0, len(column), LANES):
            cells, counts = simd.load_clipped(columns, (j, r)), simd.load_clipped(weights, r) > 0.0
            highs = simd.maximum(simd.where(counts, cells, highs), highs)
            lows = simd.minimum(simd.where(counts, cells, lows), lows)
        high, low = simd.largest(highs), -simd.largest(0.0 - lows)
        below, above = 0.0, 0.0
        for r in range(len(column)):
            below += weights[r] * (column[r] < high)
            above += weights[r] * (column[r] > low)
        ends[0, j], ends[1, j], inside[0, j], inside[1, j] = high, -low, below, above
