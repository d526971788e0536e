"""The likeliest path of a hidden chain.

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states.
"""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.simd import LANES
from latently._core.workers import Workers
from latently.inference.chain_sweep import Emit, Piece, Sweep
from latently.inference.forward_backward import Chain


def viterbi(chain: Chain, sweep: Sweep, emit: Emit, workers: Workers) -> tuple[Array, Array]:
    """The likeliest path (T,), and each step's part of its log-probability, which may be -inf."""
    n_steps, count = sweep.pieces[-1].stop, len(chain.start)
    path, gains = np.empty(n_steps, np.intp), np.empty(n_steps)
    matrix, log_start = chain.logs[0][0], chain.log_start

    def decode(pieces: list[Piece]) -> int:
        first, stop = pieces[0].first, pieces[0].stop
        sources, scores = np.empty((stop - first, count), np.uint16), np.empty((3, len(log_start)))
        results = sources, gains[first:stop], path[first:stop]
        for steps, bounds, *_ in pieces:
            emissions = np.empty((steps.stop - steps.start, len(log_start)))
            _pad(np.asarray(emit(steps)[0], np.float64), emissions)
            _advance(matrix, log_start, emissions, bounds, steps.start - first, scores, *results)
        whole = bounds if len(pieces) == 1 else np.array([0, stop - first])
        _trace_back(sources, whole, path[first:stop])
        return 0

    workers.fold(decode, sweep.strings)
    return path, gains


@compiled
def _pad(log_emissions: Array, padded: Array) -> None:
    """`lanes_last`, which NumPy takes longer over than the recursion does if states are few."""
    for t in range(len(padded)):
        simd.store(padded, (t, padded.shape[1] - LANES), simd.full(padded, -np.inf))
        for j in range(log_emissions.shape[1]):
            padded[t, j] = log_emissions[t, j]


@compiled
def _advance(
    matrix: Array,
    log_start: Array,
    emissions: Array,
    bounds: Array,
    n_earlier: int,
    scores: Array,
    sources: Array,
    gains: Array,
    path: Array,
) -> None:
    """The first row of `scores` carries on to the next piece. `path` gets each sequence's end."""
    count, width = matrix.shape
    for s in range(len(bounds) - 1):
        for row in range(np.uintp(bounds[s]), np.uintp(bounds[s + 1])):
            t, is_first = row + np.uintp(n_earlier), not n_earlier and row == np.uintp(bounds[s])
            peak = simd.full(matrix, -1e308)
            for j in range(0, width, LANES):
                peak = simd.maximum(simd.load(emissions, (row, j)), peak)
            # Scores stay near zero, so that neither length nor an outlier costs digits.
            offset, peak = simd.largest(peak), simd.full(matrix, -np.inf)
            for j in range(0, width, LANES):
                best = simd.load(log_start, j) if is_first else simd.full(matrix, -np.inf)
                source = rival = candidate = simd.full(matrix, 0.0)
                rival_best = simd.full(matrix, -np.inf)
                half = 0 if is_first else (count + 1) // 2
                for i in range(half):  # two halves that do not wait for one another
                    other = np.uintp(count - half + i)
                    low = simd.load(matrix, (i, j)) + scores[0, i]
                    high = simd.load(matrix, (other, j)) + scores[0, other]
                    source = simd.where(low > best, candidate, source)
                    rival = simd.where(high > rival_best, candidate, rival)
                    best, rival_best = simd.maximum(low, best), simd.maximum(high, rival_best)
                    candidate += 1.0
                simd.store(
                    scores, (2, j), simd.where(rival_best > best, rival + (count - half), source)
                )
                best = simd.maximum(rival_best, best) + (simd.load(emissions, (row, j)) - offset)
                simd.store(scores, (1, j), best)
                peak = simd.maximum(best, peak)
            highest = simd.largest(peak)
            gains[t] = offset + highest
            for j in range(0, width, LANES):
                simd.store(scores, (0, j), simd.load(scores, (1, j)) - max(highest, -1e308))
            for i in range(count):
                sources[t, i] = np.int32(scores[2, i])
        last = 0
        for i in range(count):
            last = i if scores[0, i] > scores[0, last] else last
        path[n_earlier + bounds[s + 1] - 1] = last


@compiled
def _trace_back(sources: Array, bounds: Array, path: Array) -> None:
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 1, bounds[s], -1):
            path[t - 1] = sources[t, path[t]]
