"""The radial kernels, fused: distance, profile and derivatives in one sweep over the pairs.

`rows` is (a, d), `others` is (d, b) padded to whole vectors, and `rates` are 1 / length scale.
Row i meets the first `reach` + i others, rounded up to whole vectors, which spares a triangle.
Differences are taken before scaling, so an offset in the data costs no digits.
"""

from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import (
    LANES,
    exp,
    full,
    load,
    load_clipped,
    log,
    minimum,
    sqrt,
    store,
    store_clipped,
    total,
    where,
)

GAUSSIAN, MATERN_1, MATERN_3, MATERN_5, RATIONAL = range(5)
TILE = 4  # rows, each with a row of `scratch`
_MIRRORED_ROWS = 8
FARTHEST = 1e280  # squared distance


@inlined
def _squared_distances(
    rows: Array, top: int, others: Array, stop: int, rates: Array, scratch: Array
) -> None:
    """Of a tile of rows, so that the others are read only once for them all."""
    last = len(rows) - 1
    p, q, r, s = (
        rows[top],
        rows[min(top + 1, last)],
        rows[min(top + 2, last)],
        rows[min(top + 3, last)],
    )
    for j in range(0, stop, LANES):
        a = b = c = d = full(others, 0.0)
        for k in range(len(rates)):
            cells, rate = load(others, (k, j)), rates[k]
            e, f = (cells - p[k]) * rate, (cells - q[k]) * rate
            g, h = (cells - r[k]) * rate, (cells - s[k]) * rate
            a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
        store(scratch, (0, j), minimum(a, FARTHEST))
        store(scratch, (1, j), minimum(b, FARTHEST))
        store(scratch, (2, j), minimum(c, FARTHEST))
        store(scratch, (3, j), minimum(d, FARTHEST))


@inlined
def _profile(form: int, alpha: float, r2: Any) -> tuple[Any, Any, Any]:
    """As `Radial.profile`, and then the derivative by log alpha."""
    if form == GAUSSIAN:
        value = exp(-0.5 * r2)
        return value, value, value
    if form == RATIONAL:
        base = 1.0 + r2 * (0.5 / alpha)
        power = -alpha * log(base)
        value = exp(power)
        slope = value / base
        return value, slope, value * power + 0.5 * r2 * slope
    s = sqrt(r2 * (2.0 * form - 1.0))
    decay = exp(0.0 - s)
    if form == MATERN_5:
        return (1.0 + s + s * s * (1 / 3)) * decay, (5 / 3) * (1.0 + s) * decay, decay
    if form == MATERN_3:
        return (1.0 + s) * decay, 3.0 * decay, decay
    return decay, where(s > 0.0, decay / s, 0.0), decay


@compiled
def fill(
    form: int,
    alpha: float,
    rows: Array,
    others: Array,
    rates: Array,
    reach: int,
    variance: float,
    scratch: Array,
    out: Array,
) -> None:
    """The Gram matrix."""
    size = scratch.shape[1]
    for i in range(len(rows)):
        if i % TILE == 0:
            _squared_distances(rows, i, others, min(reach + i + TILE, size), rates, scratch)
        for j in range(0, min(reach + i, size), LANES):
            value = _profile(form, alpha, load(scratch, (i % TILE, j)))[0]
            store_clipped(out, (i, j), variance * value)


@compiled
def mirror(matrix: Array) -> None:
    """Copy the lower triangle to the upper, a few whole cache lines at a time."""
    for first in range(0, len(matrix), _MIRRORED_ROWS):
        for i in range(first + 1, len(matrix)):
            for j in range(np.uintp(first), np.uintp(min(first + _MIRRORED_ROWS, i))):
                matrix[j, np.uintp(i)] = matrix[np.uintp(i), j]


@compiled
def contract(
    form: int,
    alpha: float,
    rows: Array,
    others: Array,
    rates: Array,
    reach: int,
    weights: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Each row's Σ weights * derivative at variance 1: by variance, the lengths, and alpha.

    `out` has room for each length, or for one that serves all. One row of weights may serve all.
    """
    size, n_lengths = scratch.shape[1], out.shape[1] - 2
    for top in range(0, len(rows), TILE):
        _squared_distances(rows, top, others, min(reach + top + TILE, size), rates, scratch)
        for i in range(top, min(top + TILE, len(rows))):
            by_variance = by_length = by_alpha = full(others, 0.0)
            for j in range(0, min(reach + i, size), LANES):
                weight = load_clipped(weights, (min(i, len(weights) - 1), j))
                r2 = load(scratch, (i - top, j))
                value, slope, shape = _profile(form, alpha, r2)
                by_variance += weight * value
                by_length += weight * slope * r2
                by_alpha += weight * shape
                store(scratch, (i - top, j), weight * slope)
            out[i, 0], out[i, 1], out[i, -1] = total(by_variance), total(by_length), total(by_alpha)
        for k in range(n_lengths if n_lengths > 1 else 0):
            for i in range(top, min(top + TILE, len(rows))):
                by_length = full(others, 0.0)
                for j in range(0, min(reach + i, size), LANES):
                    step = (rows[i, k] - load(others, (k, j))) * rates[k]
                    by_length += (load(scratch, (i - top, j)) * step) * step
                out[i, k + 1] = total(by_length)
