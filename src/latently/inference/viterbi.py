"""The likeliest path of a hidden chain.

The best paths into all states soon share one past, so the pieces of a long sequence can each begin
a little early, on any thread. A piece is run again unless it arrives with the scores that the one
before it left.

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states.
"""

from typing import NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, are_near
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES
from latently._core.workers import Workers
from latently.inference.chain_sweep import Emit, Piece, Sweep
from latently.inference.forward_backward import Chain

_AGREEMENT = 1e-11
_LOW = -32.0  # the best score at which all are raised again


class _Leg(NamedTuple):
    """A run over some steps. Scores are each state's best log-probability, less the highest."""

    entry: Array | None  # the scores before it, unless it opens its sequences
    exit: Array
    log_probability: float


def viterbi(chain: Chain, sweep: Sweep, emit: Emit, workers: Workers) -> tuple[Array, float]:
    """The likeliest path (T,), and its log-probability, which may be minus infinity."""
    n_steps, count = sweep.pieces[-1].stop, len(chain.start)
    path, sources = np.empty(n_steps, np.intp), np.empty((n_steps, count), np.uint16)
    matrix, log_start = chain.logs[0], chain.log_start

    def run(steps: slice, bounds: Array, entry: Array | None, *results: Array) -> _Leg:
        emissions, scores = np.empty((bounds[-1], len(log_start))), np.empty((3, len(log_start)))
        scores[0] = 0.0 if entry is None else entry
        total = _below_peaks(np.asarray(emit(steps)[0], np.float64), emissions)
        total += _advance(matrix, log_start, emissions, bounds, entry is None, scores, *results)
        return _Leg(entry, scores[0], total)

    def cross(piece: Piece, entry: Array | None) -> _Leg:
        return run(piece.steps, piece.bounds, entry, sources[piece.steps], path[piece.steps])

    def guess(piece: Piece) -> _Leg | None:
        start, margin = piece.steps.start, sweep.margin
        if start == piece.first:
            return cross(piece, None)
        if not chain.forgets:
            return None
        unkept = np.empty_like(sources[:margin]), np.empty_like(path[:margin])
        run_up = run(slice(start - margin, start), np.array([0, margin]), np.zeros(1), *unkept)
        return cross(piece, run_up.exit)

    def finish(pieces: list[Piece]) -> float:
        last, total = None, 0.0
        for piece in pieces:
            leg = legs[piece.steps.start]
            if leg is None or not _follows(leg, last):
                leg = cross(piece, last)
            last, total = leg.exit, total + leg.log_probability
        bounds = piece.bounds if len(pieces) == 1 else np.array([0, piece.stop - piece.first])
        _trace_back(sources, piece.first + bounds, path)
        return total

    starts = (piece.steps.start for piece in sweep.pieces)
    legs = dict(zip(starts, workers.map(guess, sweep.pieces), strict=True))
    return path, workers.fold(finish, sweep.strings)


def _follows(leg: _Leg, scores: Array | None) -> bool:
    return leg.entry is None or scores is None or are_near(leg.entry, scores, _AGREEMENT)


@compiled
def _below_peaks(log_emissions: Array, padded: Array) -> float:
    """Each step's over their peak, so that no outlier costs digits. Returns the peaks' sum."""
    total = 0.0
    for t in range(len(padded)):
        simd.store(padded, (t, padded.shape[1] - LANES), simd.full(padded, -np.inf))
        peak = -1e308
        for j in range(log_emissions.shape[1]):
            peak = max(peak, log_emissions[t, j])
        for j in range(log_emissions.shape[1]):
            padded[t, j] = log_emissions[t, j] - peak
        total += peak
    return total


@inlined
def _raise(scores: Array) -> float:
    """Bring the highest of the first row to zero, and return what it was."""
    peak = simd.full(scores, -np.inf)
    for j in range(0, scores.shape[1], LANES):
        peak = simd.maximum(simd.load(scores, (0, j)), peak)
    highest = simd.largest(peak)
    for j in range(0, scores.shape[1], LANES):
        simd.store(scores, (0, j), simd.load(scores, (0, j)) - max(highest, -1e308))
    return highest


@compiled
def _advance(
    matrix: Array,
    log_start: Array,
    emissions: Array,
    bounds: Array,
    opens: bool,
    scores: Array,
    sources: Array,
    path: Array,
) -> float:
    """The first row of `scores` carries on from step to step. `path` gets each sequence's end."""
    (count, width), total = matrix.shape, 0.0
    for s in range(len(bounds) - 1):
        for t in range(np.uintp(bounds[s]), np.uintp(bounds[s + 1])):
            is_first, peak = opens and t == np.uintp(bounds[s]), simd.full(matrix, -np.inf)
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
                best = simd.maximum(rival_best, best) + simd.load(emissions, (t, j))
                simd.store(scores, (int(width > LANES), j), best)
                peak = simd.maximum(best, peak)
            for j in range(0, width * (width > LANES), LANES):
                simd.store(scores, (0, j), simd.load(scores, (1, j)))
            if not simd.anywhere(peak > _LOW):  # until then, no step waits for the last one's peak
                total += _raise(scores)
            for i in range(count):
                sources[t, i] = np.int32(scores[2, i])
        total, last = total + _raise(scores), 0
        for i in range(count):
            last = i if scores[0, i] > scores[0, last] else last
        path[bounds[s + 1] - 1] = last
    return total


@compiled
def _trace_back(sources: Array, bounds: Array, path: Array) -> None:
    for s in range(len(bounds) - 1):
        state = np.uintp(path[bounds[s + 1] - 1])
        for t in range(bounds[s + 1] - 1, bounds[s], -1):
            state = np.uintp(sources[np.uintp(t), state])
            path[np.uintp(t - 1)] = state
