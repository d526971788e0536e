"""Linear maps of rows about a centre, in one matrix product where that costs no digits."""

from typing import Any

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.devices import beside, namespace
from latently._core.jit import compiled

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
    """rows @ matrix, on any device. For a few results a row, BLAS would mostly be copying."""
    size, count = matrix.shape
    is_large = isinstance(rows, np.ndarray) and rows.size >= _WORTH_COMPILING
    if not (is_large and rows.flags.c_contiguous and 1 < count <= min(16, size // 4)):
        return rows @ beside(rows, matrix)
    out = np.empty((count, len(rows)), rows.dtype)
    _multiply(read_only(rows), np.array(matrix.T, rows.dtype, order="C"), out)
    return out.T


@compiled
def _multiply(x: Array, weights: Array, out: Array) -> None:
    """Four rows `r` by two results `k` at a time, with the columns `j` along the vectors."""
    last_row, last_result, lanes = len(x) - 1, len(weights) - 1, simd.lanes(x)
    whole = (x.shape[1] - 1) // lanes * lanes
    for r0 in range(0, last_row + 1, 4):
        r1, r2, r3 = min(r0 + 1, last_row), min(r0 + 2, last_row), min(r0 + 3, last_row)
        for k0 in range(0, last_result + 1, 2):
            k1 = min(k0 + 1, last_result)
            u, v = simd.load_clipped(weights, (k0, whole)), simd.load_clipped(weights, (k1, whole))
            a, b = simd.load_clipped(x, (r0, whole)), simd.load_clipped(x, (r1, whole))
            c, d = simd.load_clipped(x, (r2, whole)), simd.load_clipped(x, (r3, whole))
            au, bu, cu, du, av, bv, cv, dv = a * u, b * u, c * u, d * u, a * v, b * v, c * v, d * v
            for j in range(0, whole, lanes):
                u, v = simd.load(weights, (k0, j)), simd.load(weights, (k1, j))
                a, b = simd.load(x, (r0, j)), simd.load(x, (r1, j))
                c, d = simd.load(x, (r2, j)), simd.load(x, (r3, j))
                au, bu, cu, du = au + a * u, bu + b * u, cu + c * u, du + d * u
                av, bv, cv, dv = av + a * v, bv + b * v, cv + c * v, dv + d * v
            out[k0, r0], out[k0, r1] = simd.total(au), simd.total(bu)
            out[k0, r2], out[k0, r3] = simd.total(cu), simd.total(du)
            out[k1, r0], out[k1, r1] = simd.total(av), simd.total(bv)
            out[k1, r2], out[k1, r3] = simd.total(cv), simd.total(dv)


def is_finite(values: Any) -> bool:
    """Whether every cell is finite, on any device."""
    xp = namespace(values)
    return bool(xp.all(xp.isfinite(values)))
