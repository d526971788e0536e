"""Linear maps of rows about a centre, in one matrix product where that costs no digits."""

from typing import Any

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, everywhere
from latently._core.cells import read_only
from latently._core.devices import beside, namespace
from latently._core.jit import compiled

PROJECTED_CELLS = 2**20  # in a block. So little work a cell repays no thread on fewer
_WORTH_COMPILING = 2**15  # cells
_FAR = 16  # spreads from the origin; nearer than this, centring can wait until after the product


class Projection:
    """x -> (x - centre) @ matrix + offset, for columns of about this `spread`, on any device.

    A row with a cell that is not finite gives results that are not finite, without a warning.
    """

    def __init__(
        self, centre: Array, spread: Array, matrix: Array, offset: Any = 0.0, single: bool = False
    ) -> None:
        """With `single`, the rows and the results are float32."""
        dtype = np.float32 if single else np.float64
        is_far = np.count_nonzero(abs(centre) > _FAR * spread)
        self._shift = centre.astype(dtype) if is_far else None
        rest = centre if self._shift is None else centre - self._shift
        self._matrix = np.asfortranarray(matrix, dtype)
        self._offset = (offset - rest @ matrix).astype(dtype, copy=False)
        self._single = single

    def __call__(self, X: Any) -> Any:
        xp = namespace(X)
        rows = xp.astype(X, xp.float32 if self._single else xp.float64, copy=False)
        with np.errstate(all="ignore"):
            if self._shift is not None:
                rows = rows - beside(X, self._shift)
            result = product(rows, self._matrix)
            result += beside(X, self._offset)
        return result


def product(rows: Any, matrix: Array) -> Any:
    """rows @ matrix, on any device. For a few results a row, BLAS would mostly be copying.

    On the host, the result has the row innermost.
    """
    if not isinstance(rows, np.ndarray):
        return rows @ beside(rows, matrix)
    size, count = matrix.shape
    is_worth = rows.size >= _WORTH_COMPILING and 1 < count <= min(16, size // 4)
    if not (is_worth and rows.flags.forc):
        return (matrix.T @ rows.T).T
    weights = np.array(matrix.T, rows.dtype, order="C")
    out = np.zeros((count, len(rows)), rows.dtype)
    if rows.flags.c_contiguous:
        _dot_rows(read_only(rows), weights, out)
    else:
        _add_columns(read_only(rows.T), weights, out)
    return out.T


@compiled
def _dot_rows(x: Array, weights: Array, out: Array) -> None:
    """Three rows `r` by two results `k` at a time, with the columns `j` along the vectors."""
    last_row, last_result, lanes = len(x) - 1, len(weights) - 1, simd.lanes(x)
    whole = (x.shape[1] - 1) // lanes * lanes
    for r0 in range(0, last_row + 1, 3):
        r1, r2 = min(r0 + 1, last_row), min(r0 + 2, last_row)
        for k0 in range(0, last_result + 1, 2):
            k1 = min(k0 + 1, last_result)
            u, v = simd.load_clipped(weights, (k0, whole)), simd.load_clipped(weights, (k1, whole))
            a, b = simd.load_clipped(x, (r0, whole)), simd.load_clipped(x, (r1, whole))
            c = simd.load_clipped(x, (r2, whole))
            au, bu, cu, av, bv, cv = a * u, b * u, c * u, a * v, b * v, c * v
            for j in range(0, whole, lanes):
                u, v = simd.load(weights, (k0, j)), simd.load(weights, (k1, j))
                a, b, c = simd.load(x, (r0, j)), simd.load(x, (r1, j)), simd.load(x, (r2, j))
                au, bu, cu = au + a * u, bu + b * u, cu + c * u
                av, bv, cv = av + a * v, bv + b * v, cv + c * v
            out[k0, r0], out[k0, r1], out[k0, r2] = simd.total(au), simd.total(bu), simd.total(cu)
            out[k1, r0], out[k1, r1], out[k1, r2] = simd.total(av), simd.total(bv), simd.total(cv)


@compiled
def _add_columns(columns: Array, weights: Array, out: Array) -> None:
    """Four columns `j` at a time into every result `k`, with the rows `r` along the vectors."""
    size, n_rows, lanes = len(columns), columns.shape[1], simd.lanes(columns)
    for j in range(0, size - 3, 4):
        j0, j1, j2, j3 = np.uintp(j), np.uintp(j + 1), np.uintp(j + 2), np.uintp(j + 3)
        for r in range(0, n_rows - lanes + 1, lanes):
            a, b = simd.load(columns, (j, r)), simd.load(columns, (j + 1, r))
            c, d = simd.load(columns, (j + 2, r)), simd.load(columns, (j + 3, r))
            for k in range(np.uintp(len(out))):
                w, so_far = weights[k], simd.load(out, (k, r))
                simd.store(out, (k, r), so_far + a * w[j0] + b * w[j1] + c * w[j2] + d * w[j3])
    for j in range(size):  # the edges that those leave
        first = n_rows - n_rows % lanes if j < size - size % 4 else 0
        for k in range(len(out)):
            for r in range(np.uintp(first), np.uintp(n_rows)):
                out[k, r] += columns[j, r] * weights[k, j]


def is_finite(values: Any) -> bool:
    """Whether every cell is finite, on any device."""
    if isinstance(values, np.ndarray):
        return everywhere(np.isfinite(values))
    xp = namespace(values)
    return bool(xp.all(xp.isfinite(values)))
