"""How columns are standardised, from statistics that merge."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, divide
from latently._core.jit import compiled, inlined
from latently._core.moments import Moments, column_moments
from latently._core.quadratic import rows_innermost
from latently._core.scatter import aligned_zeros
from latently._core.simd import LANES

# A sparse column's figures fill one cache line: its two ends, the weight inside each, and these.
_INSIDE, _MEAN, _SCATTER, _WEIGHT, _COUNT = 2, 4, 5, 6, 7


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
        """The statistics of some rows' observed cells."""
        columns = rows_innermost(values)
        weights = np.ones(len(values)) if weights is None else np.array(weights)
        ends, inside = np.empty((2, 2, len(columns)))
        _find_ends(columns, weights, ends, inside)
        guesses = np.nan_to_num(columns[None, :, weights.argmax()])
        return cls(column_moments(columns.T, weights[:, None], guesses), ends, inside)

    @classmethod
    def of_sparse(cls, values: Any, weights: Array | None) -> "Spread":
        """The same of a CSR array, at the cost of its stored cells."""
        weights = np.ones(values.shape[0]) if weights is None else np.array(weights)
        stats, total = aligned_zeros(values.shape[1], 8), weights.sum()
        stats[:, :_INSIDE] = -np.inf
        _spread_of_stored(*csr_parts(values), weights, total, stats)
        stats = stats.T.copy()
        moments = Moments(
            np.full((1, values.shape[1]), total), stats[None, _MEAN], stats[None, _SCATTER]
        )
        return cls(moments, stats[:_INSIDE], stats[_INSIDE:_MEAN])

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
    n_counted, last = 0, np.uintp(len(places) - 1)
    for r in range(len(weights)):
        weight = weights[r]
        n_counted += weight > 0
        for i in range(np.uintp(starts[r]), np.uintp(starts[r + 1] if weight > 0 else 0)):
            simd.prefetch(stats, (places[min(i + np.uintp(12), last)], 0))
            _add_cell(stats[places[i]], cells[i], weight)
    for j in range(len(stats)):
        if stats[j, _COUNT] < n_counted:  # the other rows hold zeros
            _add_cell(stats[j], 0.0, max(total - stats[j, _WEIGHT], 1e-16 * total))


@inlined
def _add_cell(own: Array, cell: float, weight: float) -> None:
    """Welford's update. A cell beyond an end puts all the earlier ones inside it."""
    high, low, earlier, gap = own[0], own[1], own[_WEIGHT], cell - own[_MEAN]
    own[_INSIDE] = max(earlier * (cell > high), own[_INSIDE] + weight * (cell < high))
    own[_INSIDE + 1] = max(earlier * (-cell > low), own[_INSIDE + 1] + weight * (-cell < low))
    own[0], own[1] = max(high, cell), max(low, -cell)
    step = gap * (weight / (earlier + weight))
    own[_MEAN] += step if earlier else cell
    own[_SCATTER] += gap * step * earlier
    own[_WEIGHT] += weight
    own[_COUNT] += 1


@compiled
def _find_ends(columns: Array, weights: Array, ends: Array, inside: Array) -> None:
    for j in range(len(columns)):
        column = columns[j]
        highs, lows = simd.full(columns, -np.inf), simd.full(columns, np.inf)
        for r in range(0, len(column), LANES):
            cells = simd.load_clipped(columns, (j, r))
            counts = simd.where(cells == cells, simd.load_clipped(weights, r), 0.0) > 0.0
            highs = simd.maximum(simd.where(counts, cells, highs), highs)
            lows = simd.minimum(simd.where(counts, cells, lows), lows)
        high, low = simd.largest(highs), -simd.largest(0.0 - lows)
        below, above = 0.0, 0.0
        for r in range(len(column)):
            below += weights[r] * (column[r] < high)
            above += weights[r] * (column[r] > low)
        ends[0, j], ends[1, j], inside[0, j], inside[1, j] = high, -low, below, above
