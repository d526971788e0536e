"""The forward and backward recursions in logarithms, for chains that scaling would underflow.

The layout and the letters are those of `scaled_messages`. `matrix` and `sources` are a chain's
`logs`.
"""

import math

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES

_FLUSHED = 1e-250  # smaller probabilities count as zero, and so never become subnormal


@inlined
def _peak(values: Array, t: int) -> float:
    peak = simd.full(values, -np.inf)
    for j in range(0, values.shape[1], LANES):
        peak = simd.maximum(simd.load(values, (t, j)), peak)
    return simd.largest(peak)


@compiled
def forward_in_logs(
    matrix: Array,
    sources: Array,
    starts: Array,
    emissions: Array,
    bounds: Array,
    predicted: Array,
    filtered: Array,
    totals: Array,
) -> None:
    """`starts` has the first sequence's prediction, and then every other's."""
    width = emissions.shape[1]
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1]):
            offset = max(_peak(emissions, t), -1e308)
            for j in range(0, width, LANES):
                prediction = simd.load(starts, (min(s, 1), j))
                if t > bounds[s]:
                    rows = j // LANES
                    peak, mass = simd.full(starts, -np.inf), simd.full(starts, 0.0)
                    for place in range(sources[rows, -1]):
                        i = sources[rows, place]
                        peak = simd.maximum(simd.load(matrix, (i, j)) + filtered[t - 1, i], peak)
                    for place in range(sources[rows, -1]):
                        i = sources[rows, place]
                        mass += simd.exp(simd.load(matrix, (i, j)) + filtered[t - 1, i] - peak)
                    prediction = peak
                    if simd.anywhere(mass > 1.0):  # where one source decides, no step waits for it
                        prediction += simd.log(simd.maximum(mass, 1.0))
                simd.store(predicted, (t, j), prediction)
                simd.store(filtered, (t, j), prediction + (simd.load(emissions, (t, j)) - offset))
            highest, mass = max(_peak(filtered, t), -1e308), simd.full(starts, 0.0)
            for j in range(0, width, LANES):
                mass += simd.exp(simd.load(filtered, (t, j)) - highest)
            total = simd.total(mass)
            rest = 0.0 if total == 1.0 else math.log(total)
            totals[t] = rest if rest == -np.inf else offset + highest + rest
            for j in range(0, width, LANES):
                simd.store(
                    filtered, (t, j), (simd.load(filtered, (t, j)) - highest) - max(rest, 0.0)
                )


@compiled
def backward_in_logs(
    matrix: Array,
    sources: Array,
    predicted: Array,
    filtered: Array,
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    sums: Array,
    posteriors: Array,
    moves: Array,
) -> None:
    """`posteriors` brings each sequence's last. `sums` is room for a vector a state."""
    count, width = len(sums), filtered.shape[1]
    zero = simd.full(sums, 0.0)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 2, bounds[s] - 1, -1):
            for i in range(count):
                simd.store(sums, (i, 0), zero)
            for j in range(0, width, LANES):
                following, prediction = (
                    simd.load(posteriors, (t + 1, j)),
                    simd.load(predicted, (t + 1, j)),
                )
                for place in range(
                    sources[j // LANES, -1] if simd.anywhere(following > 0.0) else 0
                ):
                    i = sources[j // LANES, place]
                    pair = following * simd.exp(
                        simd.load(matrix, (i, j)) + filtered[t, i] - prediction
                    )
                    pair = simd.where(pair > _FLUSHED, pair, 0.0)
                    simd.store(sums, (i, 0), simd.load(sums, (i, 0)) + pair)
                    if first_counted <= t < stop_counted:
                        simd.store(moves, (i, j), simd.load(moves, (i, j)) + pair)
            total = 0.0
            for i in range(width):
                posteriors[t, i] = simd.total(simd.load(sums, (i, 0))) if i < count else 0.0
                total += posteriors[t, i]
            for j in range(0, width, LANES):  # large logarithms round, and that must not build up
                simd.store(posteriors, (t, j), simd.load(posteriors, (t, j)) / max(total, _FLUSHED))
