"""Forward-backward for B hidden chains at once, which lie along the vectors.

This serves to compare starts, so it stays in scaled probabilities: no transition counts for less
than `RAREST`. A chain's table is its matrix, with its start as a last row. In the loops `b` is
the first of a vector of chains, `t` a step, `i` a state that is left, and `j` one that is entered.
"""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.simd import LANES, lanes_last

RAREST = 1e-30


class ChainsAbreast:
    """Runs chains of `count` states along the same steps. `opens` marks each sequence's first."""

    def __init__(self, opens: Array, count: int) -> None:
        self._opens = opens
        # A step's filtered states and its likelihoods; below those, its total.
        self._filtered, self._ratios = np.empty((2, len(opens), count + 1, LANES))

    def log_likelihoods(self, log_emissions: Array, tables: Array) -> Array:
        """Of each step given the earlier ones, (B, n), from (K, B, n) and tables (B, K + 1, K)."""
        scores, moves = np.empty(log_emissions.shape[1:]), _along_vectors(tables)
        for b in range(0, len(tables), LANES):
            self._forward(log_emissions, moves, b, scores)
            _add_logs(self._ratios, b, scores)
        return scores

    def smooth(self, log_emissions: Array, tables: Array) -> Array:
        """Overwrite `log_emissions` with the posteriors, and return the tables' expected counts."""
        peaks, moves = np.empty(log_emissions.shape[1:]), _along_vectors(tables)
        counts = np.zeros(moves.shape)
        for b in range(0, len(tables), LANES):
            self._forward(log_emissions, moves, b, peaks)
            _backward(self._opens, moves, b, self._filtered, self._ratios, counts, log_emissions)
        return (counts * moves).transpose(2, 0, 1)[: len(tables)]

    def _forward(self, log_emissions: Array, moves: Array, b: int, peaks: Array) -> None:
        _exponentiate(log_emissions, b, np.empty(LANES), self._ratios, peaks)
        _forward(self._opens, moves, b, self._filtered, self._ratios)


def _along_vectors(tables: Array) -> Array:
    return lanes_last(np.maximum(tables, RAREST).transpose(1, 2, 0), 1.0)


@compiled
def _exponentiate(logs: Array, b: int, spare: Array, ratios: Array, peaks: Array) -> None:
    """Each step's likelihoods over their peak. Lanes that have no chain get ones."""
    count, n_chains, n_steps = logs.shape
    for t in range(0, n_steps, LANES):
        steps = range(np.uintp(t), np.uintp(min(t + LANES, n_steps)))
        for step in steps:
            for j in range(count):
                simd.store(ratios, (step, j, 0), simd.full(logs, 1.0))
        for lane in range(min(LANES, n_chains - b)):
            peak = simd.full(logs, -np.inf)
            for j in range(count):
                peak = simd.maximum(simd.load_clipped(logs, (j, b + lane, t)), peak)
            simd.store_clipped(peaks, (b + lane, t), peak)
            for j in range(count):
                simd.store(spare, 0, simd.exp(simd.load_clipped(logs, (j, b + lane, t)) - peak))
                for step in steps:
                    ratios[step, j, lane] = spare[step - np.uintp(t)]


@compiled
def _forward(opens: Array, moves: Array, b: int, filtered: Array, ratios: Array) -> None:
    """Each step's likelihoods are divided by its total."""
    count = moves.shape[1]
    for t in range(len(opens)):
        total = simd.full(moves, 0.0)
        for j in range(count):
            joint = simd.load(moves, (count, j, b)) if opens[t] else simd.full(moves, 0.0)
            for i in range(0 if opens[t] else count):
                joint += simd.load(filtered, (t - 1, i, 0)) * simd.load(moves, (i, j, b))
            joint *= simd.load(ratios, (t, j, 0))
            simd.store(filtered, (t, j, 0), joint)
            total += joint
        scale = 1.0 / total
        simd.store(ratios, (t, count, 0), total)
        for j in range(count):
            simd.store(filtered, (t, j, 0), simd.load(filtered, (t, j, 0)) * scale)
            simd.store(ratios, (t, j, 0), simd.load(ratios, (t, j, 0)) * scale)


@compiled
def _add_logs(ratios: Array, b: int, scores: Array) -> None:
    below = ratios.shape[1] - 1
    for t in range(len(ratios)):
        simd.store(ratios, (t, below, 0), simd.log(simd.load(ratios, (t, below, 0))))
    for lane in range(min(LANES, len(scores) - b)):
        for t in range(len(ratios)):
            scores[np.uintp(b + lane), t] += ratios[t, np.uintp(below), lane]


@compiled
def _backward(
    opens: Array, moves: Array, b: int, filtered: Array, ratios: Array, counts: Array, out: Array
) -> None:
    """The ratios become posterior / predicted. The counts lack their factor of `moves`."""
    count, n_chains, n_steps = out.shape
    for back in range(n_steps):
        t = n_steps - 1 - back
        for i in range(count if back and not opens[t + 1] else 0):
            own, onward = simd.load(filtered, (t, i, 0)), simd.full(moves, 0.0)
            for j in range(count):
                following = simd.load(ratios, (t + 1, j, 0))
                onward += following * simd.load(moves, (i, j, b))
                simd.store(counts, (i, j, b), simd.load(counts, (i, j, b)) + own * following)
            simd.store(filtered, (t, i, 0), own * onward)
            simd.store(ratios, (t, i, 0), simd.load(ratios, (t, i, 0)) * onward)
        for j in range(count if opens[t] else 0):
            first = simd.load(counts, (count, j, b)) + simd.load(ratios, (t, j, 0))
            simd.store(counts, (count, j, b), first)
    for j in range(count):
        for lane in range(min(LANES, n_chains - b)):
            for t in range(n_steps):
                out[j, np.uintp(b + lane), t] = filtered[t, j, lane]
