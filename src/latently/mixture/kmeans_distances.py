"""From each row to each centre, by differences, so that a small distance keeps its digits."""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.jit import compiled
from latently._core.simd import LANES
from latently._core.table import row_spans
from latently._core.workers import Workers

_TILE = 4  # centres whose sums stay in registers together
_STRIP = 64  # rows whose distances are written out together


def distances(X: Array, centres: Array, workers: Workers) -> Array:
    """(n, K) in the rows' own precision, from sums in float64."""
    (count, n_columns), rows = centres.shape, read_only(X)
    points = np.resize(centres, (simd.padded(count, _TILE), n_columns))
    out = np.empty((count, len(X)), X.dtype)

    def measure(span: slice) -> None:
        tile, found = np.empty((n_columns, LANES)), np.empty((len(points), _STRIP))
        _distances(rows, span.start, span.stop, points, tile, found, out)

    workers.map(measure, row_spans(len(X), count + n_columns))
    return out.T


@compiled
def _distances(
    X: Array, start: int, stop: int, points: Array, tile: Array, found: Array, out: Array
) -> None:
    for first in range(start, stop, _STRIP):
        length = min(_STRIP, stop - first)
        for at in range(0, length, LANES):
            for lane in range(LANES):
                r = np.uintp(min(first + at + lane, stop - 1))
                for j in range(len(tile)):
                    tile[j, lane] = X[r, j]
            for k in range(0, len(points), _TILE):
                s0 = s1 = s2 = s3 = simd.full(tile, 0.0)
                for j in range(len(tile)):
                    cells = simd.load(tile, (j, 0))
                    d0, d1 = cells - points[k, j], cells - points[k + 1, j]
                    d2, d3 = cells - points[k + 2, j], cells - points[k + 3, j]
                    s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
                for offset, squares in enumerate((s0, s1, s2, s3)):
                    simd.store(found, (k + offset, at), simd.sqrt(squares))
        for k in range(len(out)):
            own = out[k, first : first + length]
            for at in range(length):
                own[at] = found[k, at]
