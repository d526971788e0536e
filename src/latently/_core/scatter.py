"""The mean and centred scatter of a whole table in one pass, which most linear models need.

In the loops, `r` is a row, and `i` and `j` are columns.
"""

import math
from typing import Any

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cells import NO_WEIGHTS, Cells, read_only
from latently._core.devices import as_float64, column_sums, is_on_device, namespace, to_host
from latently._core.jit import compiled, inlined
from latently._core.moments import Moments, column_moments
from latently._core.simd import LANES, VECTOR_BYTES, lanes_last, padded
from latently._core.table import Table
from latently._core.workers import Workers

_WORTH_COMPILING = 2**14  # cells
_WIDEST_COMPILED = 320  # columns, beyond which BLAS is quicker
_TILE_ROWS = 64
_CANCELLATION = 8.0  # the most that a sum of squares may exceed its centred value
_GUESS_ROWS = 16


def table_moments(table: Table, workers: Workers) -> Moments:
    """`block_moments` of all the rows.

    The table need not have been scanned: scan it if the result is not finite.
    """
    return workers.fold(
        lambda block: block_moments(block.X, block.weights),
        table.views(cells=scatter_cells(len(table.schema.names))),
    )


def table_column_moments(table: Table, workers: Workers) -> Moments:
    """Those of each column's observed cells, all (1, d)."""
    return workers.fold(lambda b: column_moments(b.X, b.row_weights[:, None]), table.blocks(1))


def scatter_cells(width: int) -> int:
    """The cells in a block that is long enough to be worth merging its scatter matrix."""
    return max(2**20, min(8 * width**2, 2**23))


def block_moments(X: Any, weights: Any = None, y: Any = None) -> Moments:
    """One component's moments of the columns of `X`, then those of `y` (n, m), on any device.

    A constant column gets its own value as its mean, and a scatter of exactly zero. A cell that is
    not finite makes its column's moments not finite, without a warning.
    """
    xp, n_rows = namespace(X), X.shape[0]
    total = float(n_rows if weights is None else xp.sum(weights))
    is_large = not is_on_device(X) and X.size >= _WORTH_COMPILING
    with np.errstate(all="ignore"):
        if is_large and total:
            mean, scatter = _guessed_moments(X, weights, y, total)
        else:
            mean, rows = centred_rows(X, weights, y)
            scatter = to_host(rows.T @ rows)
    return Moments(np.array([total]), mean[None], scatter[None])


def class_moments(X: Array, codes: Array, weights: Array | None, count: int) -> Moments:
    """`block_moments` of the rows of each of `count` classes."""
    totals = np.bincount(codes, weights, count).astype(np.float64)
    divisors = np.where(totals > 0, totals, 1.0)[:, None]
    with np.errstate(all="ignore"):
        means = _guessed_means(X, codes, weights, count) * (totals[:, None] > 0)
        for _ in range(3):
            sums, products = _class_sums(means, X, codes, weights)
            means, excess = means + sums / divisors, sums / np.sqrt(divisors)
            scatter = products - excess[:, :, None] * excess[:, None]
            raw, centred = products.diagonal(0, 1, 2), scatter.diagonal(0, 1, 2)
            if not np.any(raw > _CANCELLATION * centred):
                break
    return Moments(totals, means, scatter)


def _guessed_means(X: Array, codes: Array, weights: Array | None, count: int) -> Array:
    """From a few rows of each class. A column that is constant there gets its exact value."""
    members = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    own = codes if weights is None else codes[members]
    chosen = np.zeros((count, _GUESS_ROWS), np.intp)
    chosen[:, 0][own] = members
    chosen[:] = chosen[:, :1]  # for the places that a small class leaves empty
    some = slice(None, None, len(own) // (8 * chosen.size) | 1)  # odd, to reach every place
    chosen[own[some], members[some] % _GUESS_ROWS] = members[some]
    rows = X[chosen].astype(np.float64)
    return rows[:, 0] + (rows - rows[:, :1]).sum(axis=1) / _GUESS_ROWS


def _class_sums(
    centres: Array, X: Array, codes: Array, weights: Array | None
) -> tuple[Array, Array]:
    """`sums_about` for each class."""
    (count, size), width = centres.shape, padded(centres.shape[1])
    if size > _WIDEST_COMPILED:
        found = [
            sums_about(centre, X[codes == k], None if weights is None else weights[codes == k])
            for k, centre in enumerate(centres)
        ]
        return np.array([sums for sums, _ in found]), np.array([products for _, products in found])
    tiles, sums = (aligned_zeros(count, n, width | LANES) for n in (_TILE_ROWS, width + 1))
    roots = np.ones(len(X)) if weights is None else np.sqrt(weights)
    waiting = np.zeros(count, np.intp), np.empty((count, _TILE_ROWS))
    _sum_classes(Cells.of(X), read_only(codes), roots, lanes_last(centres), *waiting, tiles, sums)
    return sums[:, width, :size], sums[:, :size, :size]


def centred_rows(X: Any, weights: Any = None, y: Any = None) -> tuple[Array, Any]:
    """The mean of the columns of `X` and `y`, and √weight * (row - mean) as a new array."""
    xp, n_rows = namespace(X), X.shape[0]
    # About one of the rows first, so that an offset costs no digits.
    first = 0 if weights is None else int(xp.argmax(weights))
    origin = xp.concat([as_float64(part[first, :]) for part in (X, y) if part is not None])
    rows = _rows_about(origin, X, y)
    if weights is None:
        shift = column_sums(rows) / n_rows
        rows -= shift
    else:
        shift = weights @ rows / (float(xp.sum(weights)) or 1.0)
        rows -= shift
        rows *= xp.sqrt(weights)[:, None]
    return to_host(origin + shift), rows


def _rows_about(centre: Any, X: Any, y: Any) -> Any:
    """The rows of `X` and `y` side by side, less the centre, as a new array."""
    size = X.shape[1]
    if y is None:
        return X - centre
    if is_on_device(X):
        return namespace(X).concat([X - centre[:size], y - centre[size:]], axis=1)
    rows = np.empty((len(X), len(centre)), order="C" if X.strides[0] >= X.strides[1] else "F")
    np.subtract(X, centre[:size], out=rows[:, :size])
    np.subtract(y, centre[size:], out=rows[:, size:])
    return rows


def _guessed_moments(
    X: Array, weights: Array | None, y: Array | None, total: float
) -> tuple[Array, Array]:
    """Sums about a guess of the mean, taken again in the rare case that the guess was far off."""
    y = np.empty((len(X), 0)) if y is None else y
    some: slice | Array = slice(None, None, len(X) // 32 + 1)
    if weights is not None:
        some = np.searchsorted(np.cumsum(weights), np.linspace(0.01, 0.99, 32) * total)
    mean = centred_rows(X[some], None, y[some])[0]
    for _ in range(3):
        sums, products = sums_about(mean, X, weights, y)
        mean, excess = mean + sums / total, sums / np.sqrt(total)
        scatter = np.outer(-excess, excess)
        scatter += products
        if not np.any(products.diagonal() > _CANCELLATION * scatter.diagonal()):
            break
    return mean, scatter


def sums_about(
    centre: Array, X: Array, weights: Array | None, y: Array | None = None
) -> tuple[Array, Array]:
    """Σ w (row − centre) and Σ w (row − centre)(row − centre)', for the rows of `X` and `y`."""
    size, y = len(centre), np.empty((len(X), 0)) if y is None else np.ascontiguousarray(y)
    width, roots = padded(size), NO_WEIGHTS if weights is None else np.sqrt(weights)
    if X.shape[1] > _WIDEST_COMPILED:
        rows = _rows_about(centre, X, y)
        if weights is not None:
            rows *= roots[:, None]
        return (np.ones(len(X)) if weights is None else roots) @ rows, rows.T @ rows
    # An odd number of vectors to a row spreads the tile over the cache.
    buffers = aligned_zeros(_TILE_ROWS + width + 2, width | LANES)
    tile, sums, centres = buffers[:_TILE_ROWS], buffers[_TILE_ROWS:-1], buffers[-1, :width]
    centres[:size] = centre
    _sum_tiles(Cells.of(X), read_only(y), roots, centres, tile, sums)
    return sums[width, :size], sums[:size, :size]


def aligned_zeros(*shape: int) -> Array:
    """Zeros whose vectors do not straddle cache lines."""
    size = math.prod(shape)
    cells = np.zeros(size + LANES)
    start = -cells.ctypes.data % VECTOR_BYTES // 8
    return cells[start : start + size].reshape(shape)


@inlined
def _mirror(sums: Array, size: int) -> None:
    for i in range(size):
        for j in range(i):
            sums[j, i] = sums[i, j]


@compiled
def _sum_tiles(x: Cells, y: Array, roots: Array, centre: Array, tile: Array, sums: Array) -> None:
    cells, n_rows, n_columns, row_step, column_step = x
    size = n_columns + y.shape[1]
    for start in range(0, n_rows, len(tile)):
        length = min(len(tile), n_rows - start)
        if column_step == 1:
            for r in range(length):
                first, out = np.uintp((start + r) * row_step), tile[r]
                for j in range(np.uintp(n_columns)):
                    out[j] = cells[first + j]
        else:
            for j in range(n_columns):
                first = np.uintp(j * column_step + start)
                for r in range(np.uintp(length)):
                    tile[r, j] = cells[first + r]
        for j in range(n_columns, size):
            for r in range(length):
                tile[r, j] = y[start + r, j - n_columns]
        _add_tile(x, start + length, length, size, roots[start:], centre, tile, sums)
    _mirror(sums, size)


@compiled
def _sum_classes(
    x: Cells,
    codes: Array,
    roots: Array,
    centres: Array,
    lengths: Array,
    tile_roots: Array,
    tiles: Array,
    sums: Array,
) -> None:
    """Each row waits in its class's tile until that is full, so that memory is read in order."""
    cells, n_rows, size, row_step, column_step = x
    ahead = 0
    for r in range(n_rows + len(tiles)):
        k = codes[r] if r < n_rows else r - n_rows  # past the rows, each tile is emptied
        if r < n_rows:
            first, out = np.uintp(r * row_step), tiles[k, lengths[k]]
            if column_step == 1:
                for j in range(np.uintp(size)):
                    out[j] = cells[first + j]
            else:
                for j in range(np.uintp(size)):
                    out[j] = cells[first + j * np.uintp(column_step)]
            tile_roots[k, lengths[k]] = roots[r]
            lengths[k] += 1
        if lengths[k] == _TILE_ROWS or r >= n_rows:
            ahead = max(ahead + _TILE_ROWS, r + 1)
            _add_tile(x, ahead, lengths[k], size, tile_roots[k], centres[k], tiles[k], sums[k])
            lengths[k] = 0
    for k in range(len(tiles)):
        _mirror(sums[k], size)


@inlined
def _add_tile(
    x: Cells,
    next_row: int,
    length: int,
    size: int,
    roots: Array,
    centre: Array,
    tile: Array,
    sums: Array,
) -> None:
    """Add the lower triangle of the tile's products to `sums`, and its sums to the last row."""
    cells, _, n_columns, row_step, column_step = x
    # The next tile is fetched a little at a time, while this one is multiplied.
    ahead, step = next_row * row_step, column_step if column_step > 1 else length
    last, width = ahead + (n_columns - 1) * step, len(centre)
    for j in range(0, width, LANES):
        middle, first = simd.load(centre, j), simd.load(sums, (width, j))
        for r in range(length):
            root = roots[r] if len(roots) else 1.0
            deviation = (simd.load(tile, (r, j)) - middle) * root
            simd.store(tile, (r, j), deviation)
            first += deviation * root
        simd.store(sums, (width, j), first)
    for j in range(0, width, LANES):
        for i in range(j, size, 4):
            s0, s1 = simd.load(sums, (i, j)), simd.load(sums, (i + 1, j))
            s2, s3 = simd.load(sums, (i + 2, j)), simd.load(sums, (i + 3, j))
            u = np.uintp(i)
            for r in range(length):
                vector, row = simd.load(tile, (r, j)), tile[r]
                simd.prefetch(cells, ahead + r)
                s0 += vector * row[u]
                s1 += vector * row[u + np.uintp(1)]
                s2 += vector * row[u + np.uintp(2)]
                s3 += vector * row[u + np.uintp(3)]
            ahead = min(ahead + step, last)
            simd.store(sums, (i, j), s0)
            simd.store(sums, (i + 1, j), s1)
            simd.store(sums, (i + 2, j), s2)
            simd.store(sums, (i + 3, j), s3)
