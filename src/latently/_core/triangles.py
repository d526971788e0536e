"""Two operations on a lower triangle L, where SciPy's wrappers leave speed unused."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, full, load, store, store_clipped

_TILE = 4  # rows whose sums stay in registers together


def solve_without_gil(factor: Array, right: Array, transposed: bool) -> Array:
    """inv(L) @ right, or inv(L.T) @ right. `scipy.linalg` would let one thread solve at a time."""
    lower, out = np.ascontiguousarray(factor, np.float64), np.array(right, np.float64, order="F")
    if lower.shape != (len(out), len(out)):
        raise ValueError(f"A factor of shape {lower.shape} cannot solve for shape {out.shape}.")
    rows, columns = (ctypes.byref(ctypes.c_int(size)) for size in out.shape)
    one, form = ctypes.byref(ctypes.c_double(1.0)), (b"L", b"U", b"N" if transposed else b"T", b"N")
    _dtrsm()(*form, rows, columns, one, lower.ctypes.data, rows, out.ctypes.data, rows)
    return out


@cache
def _dtrsm() -> Any:
    address = get_cython_function_address("scipy.linalg.cython_blas", "dtrsm")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(address)


def invert_in_cache(factor: Array) -> Array:
    """inv(L), in place if L is C-ordered. While L fits in cache, LAPACK takes thrice as long."""
    factor = np.ascontiguousarray(factor)
    _invert(factor, np.zeros((len(factor) + _TILE, LANES)))
    return factor


@compiled
def _invert(factor: Array, panel: Array) -> None:
    """A few columns at a time, which the later ones no longer need of L."""
    n = len(factor)
    for first in range(0, n, LANES):
        for i in range(first, n):
            store(panel, (i, 0), full(panel, 0.0))
        for j in range(min(LANES, n - first)):
            panel[first + j, j] = 1.0
        for i in range(first, n, _TILE):
            _substitute(factor, panel, first, i)
        for i in range(first, n):
            store_clipped(factor, (i, first), load(panel, (i, 0)))


@inlined
def _substitute(factor: Array, panel: Array, first: int, i: int) -> None:
    """Solve for a tile of rows from `i` on, given those from `first` up to it."""
    last = len(factor) - 1
    p, q = factor[i], factor[min(i + 1, last)]
    r, s = factor[min(i + 2, last)], factor[min(i + 3, last)]
    a = b = c = d = full(panel, 0.0)
    for k in range(np.uintp(first), np.uintp(i)):
        known = load(panel, (k, 0))
        a, b, c, d = a + p[k] * known, b + q[k] * known, c + r[k] * known, d + s[k] * known
    for row, sums in enumerate((a, b, c, d), i):
        if row <= last:
            rest = load(panel, (row, 0)) - sums
            for j in range(i, row):
                rest -= factor[row, j] * load(panel, (j, 0))
            store(panel, (row, 0), rest * (1 / factor[row, row]))
