"""The forward and backward recursions in scaled probabilities, on the arrays of `Messages`.

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states. Sequence `s` has the steps from `bounds[s]` up to `bounds[s + 1]`.
"""

import math
from typing import Any

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES

# `exp` flushes below 1e-260, so dividing by this leaves errors far below it still.
SAFE = 1e-120
_LOW = 1e-15  # the total at which messages are scaled up again
_STRIP = 32  # steps that stay in cache while they are counted
_FLUSHED = 1e-250  # smaller transitions count as zero, and so make nothing subnormal


@inlined
def _product(vectors: Array, t: Any, matrix: Array, count: int, j: int) -> Any:
    """A vector of `vectors[t] @ matrix`, as four sums that do not wait for one another."""
    s0 = s1 = s2 = s3 = simd.full(matrix, 0.0)
    for i in range(0, count, 4):
        s0 += simd.load(matrix, (i, j)) * vectors[t, i]
        s1 += simd.load(matrix, (i + 1, j)) * vectors[t, i + 1]
        s2 += simd.load(matrix, (i + 2, j)) * vectors[t, i + 2]
        s3 += simd.load(matrix, (i + 3, j)) * vectors[t, i + 3]
    return (s0 + s1) + (s2 + s3)


@inlined
def _exponentiate(logs: Array, out: Array, totals: Array) -> None:
    """From (K, n) to (n, padded), each step over its peak, which goes to the first of `totals`.

    Here steps lie along the vectors, so that few states waste no lanes.
    """
    count, n_steps = logs.shape
    for t in range(0, n_steps, LANES):
        peak, length = simd.full(logs, -np.inf), min(LANES, n_steps - t)
        for i in range(count):
            peak = simd.maximum(simd.load_clipped(logs, (i, t)), peak)
        simd.store(totals, (0, t), peak)
        for step in range(t, t + length):
            simd.store(out, (step, out.shape[1] - LANES), simd.full(logs, 0.0))
        for i in range(count):
            simd.store(totals, (1, t), simd.exp(simd.load_clipped(logs, (i, t)) - peak))
            for step in range(np.uintp(t), np.uintp(t + length)):
                out[step, i] = totals[1, step]


@compiled
def forward_scaled(
    transmat: Array,
    start: Array,
    opening: Array,
    log_emissions: Array,
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    tables: Array,
    work: Array,
    totals: Array,
) -> float:
    """The counted steps' log-likelihood, or NaN on coming near underflow."""
    (count, n_steps), width = log_emissions.shape, work.shape[2]
    matrix, predicted, filtered = tables[0], work[0], work[1]
    for i in range(width):
        for j in range(0, width, LANES):
            row = simd.load_clipped(transmat, (i, j)) if i < count else simd.full(matrix, 0.0)
            simd.store(matrix, (i, j), simd.where(row > _FLUSHED, row, 0.0))
    _exponentiate(log_emissions, filtered, totals)
    least = simd.full(matrix, 1.0)
    for s in range(len(bounds) - 1):
        first, scale = np.uintp(bounds[s]), 1.0
        for t in range(first, np.uintp(bounds[s + 1])):
            mass = simd.full(matrix, 0.0)
            for j in range(0, width, LANES):
                if t > first:
                    ahead = _product(filtered, t - np.uintp(1), matrix, count, j)
                    least = simd.minimum(simd.first(ahead * scale, count - j, 1.0), least)
                else:
                    ahead = simd.load_clipped(start if s else opening, j)
                joint = ahead * simd.load(filtered, (t, j))
                simd.store(predicted, (t, j), ahead * scale)
                simd.store(filtered, (t, j), joint)
                mass += joint
            total = simd.total(mass)
            totals[1, t], scale = total * scale, 1.0 / total
            if not total > _LOW:  # until then, no step waits for the last one's division
                if not totals[1, t] > SAFE or simd.anywhere(least < SAFE):
                    return math.nan
                for j in range(0, width, LANES):
                    simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * scale)
                scale = 1.0
            totals[2, t] = scale
    if simd.anywhere(least < SAFE):
        return math.nan
    for t in range(n_steps):
        for j in range(0, width, LANES):
            simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * totals[2, t])
    for t in range(0, n_steps, LANES):
        masses = simd.first(simd.load(totals, (1, t)), n_steps - t, 1.0)
        simd.store(totals, (0, t), simd.load(totals, (0, t)) + simd.log(masses))
    sums = simd.full(matrix, 0.0)
    for t in range(first_counted, stop_counted, LANES):
        sums += simd.first(simd.load(totals, (0, t)), stop_counted - t, 0.0)
    return simd.total(sums)


@compiled
def backward_scaled(
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    last: Array,
    tables: Array,
    work: Array,
    by_state: Array,
    sums: Array,
) -> None:
    """The predictions become posterior / predicted: the `ratios`."""
    count, width = len(by_state), work.shape[2]
    transposed, products = tables[1], tables[2]
    ratios, filtered, posteriors = work[0], work[1], work[2]
    for i in range(width):
        for j in range(width):
            transposed[j, i], products[i, j] = tables[0, i, j], 0.0
    for s in range(len(bounds) - 1):
        for back in range(bounds[s + 1] - bounds[s]):
            t = np.uintp(bounds[s + 1] - 1 - back)
            for j in range(0, width, LANES):
                inverse = 1.0 / simd.maximum(simd.load(ratios, (t, j)), SAFE)
                posterior = simd.load(filtered, (t, j))
                if back:
                    posterior *= _product(ratios, t + np.uintp(1), transposed, count, j)
                elif len(last):
                    posterior = simd.load_clipped(last, j)
                simd.store(posteriors, (t, j), simd.minimum(posterior, 1.0))
                simd.store(ratios, (t, j), posterior * inverse)
        for j in range(0, width, LANES):  # no transition leads to a sequence's start
            simd.store(ratios, (bounds[s], j), simd.full(work, 0.0))
    stop = min(stop_counted, len(filtered) - 1)
    for first in range(first_counted, stop, _STRIP):
        _add_products(filtered, ratios, first, min(first + _STRIP, stop), count, products)
    for i in range(count):
        for j in range(count):
            sums[i, j] = tables[0, i, j] * products[i, j]
    count_states(posteriors, bounds, first_counted, stop_counted, by_state, sums)


@compiled
def count_states(
    posteriors: Array, bounds: Array, first: int, stop: int, by_state: Array, sums: Array
) -> None:
    """Copy the posteriors to `by_state`. The last two rows of `sums` get openings and occupancy."""
    count = len(by_state)
    for strip in range(first, stop, _STRIP):
        for i in range(count):
            total = 0.0
            for t in range(np.uintp(strip), np.uintp(min(strip + _STRIP, stop))):
                by_state[i, t] = share = posteriors[t, i]
                total += share
            sums[count + 1, i] += total
    for s in range(len(bounds) - 1):
        for i in range(count):
            sums[count, i] += posteriors[bounds[s], i]


@inlined
def _add_products(
    left: Array, right: Array, first: int, stop: int, count: int, sums: Array
) -> None:
    """Add up the outer products of `left[t]` and `right[t + 1]`, four rows at a time."""
    for j in range(0, len(sums), LANES):
        for i in range(0, count, 4):
            s0, s1 = simd.load(sums, (i, j)), simd.load(sums, (i + 1, j))
            s2, s3 = simd.load(sums, (i + 2, j)), simd.load(sums, (i + 3, j))
            for t in range(np.uintp(first), np.uintp(stop)):
                following = simd.load(right, (t + np.uintp(1), j))
                s0 += following * left[t, i]
                s1 += following * left[t, i + 1]
                s2 += following * left[t, i + 2]
                s3 += following * left[t, i + 3]
            simd.store(sums, (i, j), s0)
            simd.store(sums, (i + 1, j), s1)
            simd.store(sums, (i + 2, j), s2)
            simd.store(sums, (i + 3, j), s3)
