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
_MIRRORED_ROWS = 8
FARTHEST = 1e280  # squared distance


@inlined
def _squared_distance(rows: Array, i: int, others: Array, j: int, rates: Array) -> Any:
    squares = full(others, 0.0)
    for k in range(len(rates)):
        step = (rows[i, k] - load(others, (k, j))) * rates[k]
        squares += step * step
    return minimum(squares, FARTHEST)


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
    out: Array,
) -> None:
    """The Gram matrix."""
    for i in range(len(rows)):
        stop = min(reach + i, out.shape[1])
        for j in range(0, stop, LANES):
            store_clipped(out, (i, j), _squared_distance(rows, i, others, j, rates))
        for j in range(0, stop, LANES):
            store_clipped(
                out, (i, j), variance * _profile(form, alpha, load_clipped(out, (i, j)))[0]
            )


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
    """Each row's Σ weights * derivative at variance 1: by variance, each length, and alpha.

    One row of weights may serve all the rows.
    """
    for i in range(len(rows)):
        stop, own = min(reach + i, len(scratch)), min(i, len(weights) - 1)
        by_variance = by_alpha = full(others, 0.0)
        for j in range(0, stop, LANES):
            store(scratch, j, _squared_distance(rows, i, others, j, rates))
        for j in range(0, stop, LANES):
            weight = load_clipped(weights, (own, j))
            value, slope, shape = _profile(form, alpha, load(scratch, j))
            by_variance += weight * value
            by_alpha += weight * shape
            store(scratch, j, weight * slope)
        out[i, 0] = total(by_variance)
        out[i, len(rates) + 1] = total(by_alpha)
        for k in range(len(rates)):
            by_length = full(others, 0.0)
            for j in range(0, stop, LANES):
                step = (rows[i, k] - load(others, (k, j))) * rates[k]
                by_length += (load(scratch, j) * step) * step
            out[i, k + 1] = total(by_length)
