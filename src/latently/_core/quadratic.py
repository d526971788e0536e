"""Quadratic forms of a block of rows about K centres: distances, and weighted scatter.

Every difference is taken before any product, so no offset in the data costs digits. In the loops
`x` is (d, n), with the row index `r` innermost; `k` is a centre, and `i` and `j` are columns.
"""

from typing import Any, NamedTuple

import numpy as np

from latently._core import portable, simd
from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, lanes_last
from latently._core.transpose import fortran_copy

TILE = 4  # columns whose sums stay in registers together
_CHUNK = 256  # rows that stay in the nearest cache together
_TILE_ROWS = 64
_NEGLIGIBLE = 1e-15  # rows that together have less of a component's weight are lost in rounding
CANCELLATION = 1e3  # the most that a sum of squares may exceed its centred value


class Fills(NamedTuple):
    """Values for the missing cells of a block, which differ by component."""

    starts: Array  # (n + 1,): row r has the cells from starts[r] up to starts[r + 1]
    cells: Array  # (gaps, 2): row and column
    values: Array  # (gaps, K or more)


NO_FILLS = Fills(np.empty(0, np.intp), np.empty((0, 2), np.intp), np.empty((0, 0)))


def has_gaps(X: Array) -> bool:
    """Whether any cell is NaN. On a device none is, as the input path refuses them."""
    return isinstance(X, np.ndarray) and bool(np.count_nonzero(np.isnan(X)))


def partial_gaps(X: Array) -> Array:
    """The NaN cells of those rows that have some other cell."""
    gaps = np.isnan(X)
    return gaps & ~gaps.all(axis=1, keepdims=True)


def rows_innermost(X: Array) -> Array:
    """The transpose of (n, m) in the one layout that the loops are compiled for."""
    x = X.T
    ready = x.dtype == np.float64 and x.flags.c_contiguous and x.flags.writeable
    return x if ready else fortran_copy(X).T


def scaled_norms(
    X: Array, gappy: bool, centres: Array, scales: Array, offsets: Array, factor: float
) -> Array:
    """offsets[k] + factor * |scales[k] * (x - centres[k])|², as (n, K).

    If `gappy`, NaN cells add nothing.
    """
    if not isinstance(X, np.ndarray):
        return portable.scaled_norms(X, centres, scales, offsets, factor)
    out = np.empty((len(centres), len(X)))
    _scaled_norms(rows_innermost(X), gappy, centres, scales, offsets, factor, out)
    return out.T


def whitened_norms(
    X: Array, centres: Array, whiteners: Array, offsets: Array, factor: float, fills: Fills
) -> Array:
    """offsets[k] + factor * |whiteners[k] @ (x - centres[k])|², as (n, K).

    `whiteners` are lower triangular, with rows of zeros up to a multiple of `TILE`. One may serve
    for all.
    """
    if not isinstance(X, np.ndarray):
        return portable.whitened_norms(X, centres, whiteners, offsets, factor)
    out = np.empty((len(centres), len(X)))
    tile = np.empty((X.shape[1], LANES))
    _whitened_norms(rows_innermost(X), *fills, centres, whiteners, offsets, factor, tile, out)
    return out.T


def column_scatter(
    X: Array, gappy: bool, weights: Array, guesses: Array
) -> tuple[Array, Array, Array]:
    """Weight, mean and centred sum of squares of each column's observed cells, all (K, d).

    `guesses` (K, d) of the means save a pass over the block when they are near.
    """
    if not isinstance(X, np.ndarray):
        return portable.column_scatter(X, weights)
    means = guesses.copy()
    totals, squares = np.empty(means.shape), np.empty(means.shape)
    active = np.empty(len(X) // LANES + 1, np.intp)
    x, w = rows_innermost(X), rows_innermost(weights)
    _column_scatter(x, gappy, w, active, totals, means, squares)
    return totals, means, squares


def scatter(X: Array, weights: Array, guesses: Array, fills: Fills) -> tuple[Array, Array, Array]:
    """Weight (K,), mean (K, d) and centred scatter matrix (K, d, d) under `weights` (n, K)."""
    if not isinstance(X, np.ndarray):
        return portable.scatter(X, weights)
    rows, means = lanes_last(X), lanes_last(guesses)
    n_components, n_columns = guesses.shape
    totals, scatters = np.empty(n_components), np.zeros((n_components, n_columns, n_columns))
    width = rows.shape[1]
    tiles = np.empty((2, _TILE_ROWS, width | LANES))  # an odd length spreads rows over the cache
    sums, active = np.empty((width + 1, width)), np.empty(len(X) + 1, np.intp)
    _scatter(rows, *fills, rows_innermost(weights), active, tiles, sums, totals, means, scatters)
    return totals, means[:, :n_columns].copy(), scatters


@compiled
def _scaled_norms(
    x: Array, gappy: bool, centres: Array, scales: Array, offsets: Array, factor: float, out: Array
) -> None:
    n_columns, n_rows = x.shape
    last = len(centres) - 1
    for r in range(0, n_rows, LANES):
        for k0 in range(0, last + 1, 2):
            k1 = min(k0 + 1, last)
            norm0 = norm1 = simd.full(x, 0.0)
            if gappy or r + LANES > n_rows:
                for j in range(n_columns):
                    cells = simd.load_clipped(x, (j, r))
                    z0 = simd.where(cells == cells, (cells - centres[k0, j]) * scales[k0, j], 0.0)
                    z1 = simd.where(cells == cells, (cells - centres[k1, j]) * scales[k1, j], 0.0)
                    norm0 += z0 * z0
                    norm1 += z1 * z1
            else:
                for j in range(n_columns):
                    cells = simd.load(x, (j, r))
                    z0 = (cells - centres[k0, j]) * scales[k0, j]
                    z1 = (cells - centres[k1, j]) * scales[k1, j]
                    norm0 += z0 * z0
                    norm1 += z1 * z1
            simd.store_clipped(out, (k0, r), norm0 * factor + offsets[k0])
            simd.store_clipped(out, (k1, r), norm1 * factor + offsets[k1])


@compiled
def _whitened_norms(
    x: Array,
    gap_starts: Array,
    gaps: Array,
    fills: Array,
    centres: Array,
    whiteners: Array,
    offsets: Array,
    factor: float,
    tile: Array,
    out: Array,
) -> None:
    n_columns, n_rows = x.shape
    zero = simd.full(x, 0.0)
    for chunk in range(0, n_rows, _CHUNK):
        for k in range(len(centres)):
            own = np.uintp(k % len(whiteners))
            for r in range(chunk, min(chunk + _CHUNK, n_rows), LANES):
                for j in range(n_columns):
                    simd.store(tile, (j, 0), simd.load_clipped(x, (j, r)) - centres[k, j])
                if len(gaps):
                    for gap in range(gap_starts[r], gap_starts[min(r + LANES, n_rows)]):
                        j = gaps[gap, 1]
                        tile[j, gaps[gap, 0] - r] = fills[gap, k] - centres[k, j]
                norm = zero
                for i in range(0, n_columns, TILE):
                    z0 = z1 = z2 = z3 = zero
                    for j in range(min(i + TILE, n_columns)):
                        deviation = simd.load(tile, (j, 0))
                        z0 += deviation * whiteners[own, i, j]
                        z1 += deviation * whiteners[own, i + 1, j]
                        z2 += deviation * whiteners[own, i + 2, j]
                        z3 += deviation * whiteners[own, i + 3, j]
                    norm += z0 * z0 + z1 * z1 + (z2 * z2 + z3 * z3)
                simd.store_clipped(out, (k, r), norm * factor + offsets[k])


@inlined
def _weigh(w: Array, k: int) -> tuple[float, float]:
    """A component's whole weight, and the weight up to which a row can be left out."""
    total = simd.full(w, 0.0)
    for r in range(0, w.shape[1], LANES):
        total += simd.load_clipped(w, (k, r))
    return simd.total(total), simd.total(total) * _NEGLIGIBLE / w.shape[1]


@inlined
def _recentre(total: float, centre: float, first: Any, second: Any) -> tuple[float, float, bool]:
    """Mean and centred squares from sums about `centre`, and whether it was too far to trust."""
    shift = simd.total(first) / total if total > 0 else 0.0
    raw = simd.total(second)
    centred = max(raw - shift * shift * total, 0.0)
    return centre + shift, centred, raw > CANCELLATION * centred


@compiled
def _column_scatter(
    x: Array, gappy: bool, w: Array, active: Array, totals: Array, means: Array, squares: Array
) -> None:
    last = len(x) - 1
    zero = simd.full(x, 0.0)
    for k in range(len(w)):
        total, threshold = _weigh(w, k)
        n_active = 0
        for r in range(0, w.shape[1], LANES):
            active[n_active] = r
            n_active += simd.anywhere(simd.load_clipped(w, (k, r)) > threshold)
        n_plain = 0 if gappy else max(n_active - 1, 0)  # whole vectors without gaps
        for j0 in range(0, last + 1, 2):
            j1 = min(j0 + 1, last)
            for _ in range(3):
                centre0, centre1 = means[k, j0], means[k, j1]
                seen0 = seen1 = sum0 = sum1 = square0 = square1 = zero
                for place in range(n_plain):
                    r = active[place]
                    weight = simd.load(w, (k, r))
                    t0, t1 = simd.load(x, (j0, r)) - centre0, simd.load(x, (j1, r)) - centre1
                    sum0 += weight * t0
                    sum1 += weight * t1
                    square0 += weight * t0 * t0
                    square1 += weight * t1 * t1
                for place in range(n_plain, n_active):
                    r = active[place]
                    weight = simd.load_clipped(w, (k, r))
                    t0 = simd.load_clipped(x, (j0, r)) - centre0
                    t1 = simd.load_clipped(x, (j1, r)) - centre1
                    seen0 += simd.where(t0 == t0, weight, 0.0)
                    seen1 += simd.where(t1 == t1, weight, 0.0)
                    t0, t1 = simd.where(t0 == t0, t0, 0.0), simd.where(t1 == t1, t1, 0.0)
                    sum0 += weight * t0
                    sum1 += weight * t1
                    square0 += weight * t0 * t0
                    square1 += weight * t1 * t1
                totals[k, j0] = simd.total(seen0) if gappy else total
                totals[k, j1] = simd.total(seen1) if gappy else total
                means[k, j0], squares[k, j0], far0 = _recentre(
                    totals[k, j0], centre0, sum0, square0
                )
                means[k, j1], squares[k, j1], far1 = _recentre(
                    totals[k, j1], centre1, sum1, square1
                )
                if not (far0 or far1):
                    break


@compiled
def _scatter(
    rows: Array,
    gap_starts: Array,
    gaps: Array,
    fills: Array,
    w: Array,
    active: Array,
    tiles: Array,
    sums: Array,
    totals: Array,
    means: Array,
    scatters: Array,
) -> None:
    """Here columns lie along the vectors, so that each row of negligible weight can be left out."""
    n_rows, width = rows.shape
    n_columns = scatters.shape[1]
    for k in range(len(w)):
        totals[k], threshold = _weigh(w, k)
        n_active = 0
        for r in range(n_rows):
            active[n_active] = r
            n_active += w[k, r] > threshold
        for _ in range(3 if n_active else 0):
            for i in range(width + 1):  # the last row of `sums` is for first moments
                for j in range(0, width, LANES):
                    simd.store(sums, (i, j), simd.full(w, 0.0))
            for chunk in range(0, n_active, _TILE_ROWS):
                # The first tile holds deviations, and the second weighted deviations.
                length = min(_TILE_ROWS, n_active - chunk)
                for place in range(length if len(gaps) else 0):
                    r = active[chunk + place]
                    for gap in range(gap_starts[r], gap_starts[r + 1]):
                        rows[r, gaps[gap, 1]] = fills[gap, k]
                for j in range(0, width, LANES):
                    mean, first = simd.load(means, (k, j)), simd.load(sums, (width, j))
                    for place in range(length):
                        r = active[chunk + place]
                        deviation = simd.load(rows, (r, j)) - mean
                        simd.store(tiles, (0, place, j), deviation)
                        simd.store(tiles, (1, place, j), deviation * w[k, r])
                        first += deviation * w[k, r]
                    simd.store(sums, (width, j), first)
                for j in range(0, width, LANES):
                    for i in range(j, n_columns, TILE):
                        s0, s1 = simd.load(sums, (i, j)), simd.load(sums, (i + 1, j))
                        s2, s3 = simd.load(sums, (i + 2, j)), simd.load(sums, (i + 3, j))
                        for place in range(length):
                            weighted = simd.load(tiles, (1, place, j))
                            s0 += weighted * tiles[0, place, i]
                            s1 += weighted * tiles[0, place, i + 1]
                            s2 += weighted * tiles[0, place, i + 2]
                            s3 += weighted * tiles[0, place, i + 3]
                        for offset, result in enumerate((s0, s1, s2, s3)):
                            simd.store(sums, (i + offset, j), result)
            lost_digits = False
            for i in range(n_columns):
                shift = sums[width, i] / totals[k]
                means[k, i] += shift
                for j in range(i + 1):
                    scatters[k, i, j] = scatters[k, j, i] = sums[i, j] - shift * sums[width, j]
                lost_digits |= sums[i, i] > CANCELLATION * scatters[k, i, i]
            if not lost_digits:
                break
