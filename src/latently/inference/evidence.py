"""The log-likelihood of a block of rows under B mixtures, or B hidden chains, at once.

The log-densities come as (n, B K), with each model's K components together. In the loops `b` is a
model, `r` a row, and `k` and `i` are components.
"""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, log
from latently._core.jit import compiled
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, lanes_last

# Totals are multiplied up, and their logarithm is taken only on nearing the limits of a float.
_FAR = 1e100
_TILE = 64  # steps


class MixtureEvidence:
    """Sums over the blocks that `add` is given. `weights` are (B, K)."""

    def __init__(self, weights: Array) -> None:
        self._log_weights, self.totals = log(weights), np.zeros(len(weights))

    def add(self, log_densities: Array, rows: slice) -> None:
        _add_mixtures(rows_innermost(log_densities), self._log_weights, self.totals)


class ChainEvidence:
    """The same for starts (B, K) and matrices (B, K, K). `opens` marks each sequence's first step.

    The blocks must come in order. A chain so nearly split that scaling may underflow gets NaN.
    """

    def __init__(self, starts: Array, matrices: Array, opens: Array) -> None:
        self._opens = opens
        self._moves = lanes_last(np.hstack([matrices, starts[:, None]]).transpose(1, 2, 0), "edge")
        self._filtered = np.zeros(self._moves.shape[1:])
        self._totals = np.where(self._moves.min(axis=(0, 1)) > 1 / _FAR, 0.0, np.nan)
        self.totals = self._totals[: len(starts)]

    def add(self, log_densities: Array, rows: slice) -> None:
        tile = np.empty((_TILE, len(self._filtered), LANES))
        chains = self._moves, self._filtered, self._totals
        _add_chains(rows_innermost(log_densities), self._opens[rows], tile, *chains)


@compiled
def _add_mixtures(values: Array, log_weights: Array, totals: Array) -> None:
    count, n_rows = log_weights.shape[1], values.shape[1]
    for b in range(len(totals)):
        logs, product = simd.full(values, 0.0), simd.full(values, 1.0)
        for r in range(0, n_rows, LANES):
            # The largest term is 1 and needs no exponential, so each term meets the peak so far.
            peak = simd.load_clipped(values, (b * count, r)) + log_weights[b, 0]
            total = simd.full(values, 1.0)
            for k in range(1, count):
                term = simd.load_clipped(values, (b * count + k, r)) + log_weights[b, k]
                ratio = simd.exp(simd.minimum(term - peak, peak - term))
                total = simd.where(term > peak, total * ratio + 1.0, total + ratio)
                peak = simd.maximum(term, peak)
            if r + LANES > n_rows:
                peak, total = simd.first(peak, n_rows - r, 0.0), simd.first(total, n_rows - r, 1.0)
            logs, product = logs + peak, product * total
            if simd.anywhere(product > _FAR):
                logs, product = logs + simd.log(product), simd.full(values, 1.0)
        totals[b] += simd.total(logs + simd.log(product))


@compiled
def _add_chains(
    values: Array, opens: Array, tile: Array, moves: Array, filtered: Array, totals: Array
) -> None:
    """Models lie along the vectors. The last row of `moves` is the start."""
    count, n_rows = len(filtered), values.shape[1]
    for b in range(0, len(totals), LANES):
        logs, product = simd.load(totals, b), simd.full(values, 1.0)
        for first in range(0, n_rows, _TILE):
            length = min(_TILE, n_rows - first)
            for lane in range(LANES):
                for k in range(count):
                    own = np.uintp(min((b + lane) * count, len(values) - count) + k)
                    for r in range(length):
                        tile[np.uintp(r), k, lane] = values[own, np.uintp(first + r)]
            for r in range(length):
                peak = simd.full(values, -np.inf)
                for k in range(count):
                    peak = simd.maximum(simd.load(tile, (r, k, 0)), peak)
                for k in range(count):
                    simd.store(tile, (r, k, 0), simd.exp(simd.load(tile, (r, k, 0)) - peak))
                logs += peak
            for r in range(length):
                total, is_first = simd.full(values, 0.0), opens[first + r]
                for k in range(count):
                    joint = simd.load(moves, (count, k, b)) if is_first else simd.full(values, 0.0)
                    for i in range(0 if is_first else count):
                        joint += simd.load(filtered, (i, b)) * simd.load(moves, (i, k, b))
                    joint *= simd.load(tile, (r, k, 0))
                    simd.store(tile, (r, k, 0), joint)
                    total += joint
                scale, product = 1.0 / total, product * total
                for k in range(count):
                    simd.store(filtered, (k, b), simd.load(tile, (r, k, 0)) * scale)
                if simd.anywhere(product < 1 / _FAR):
                    logs, product = logs + simd.log(product), simd.full(values, 1.0)
        simd.store(totals, b, logs + simd.log(product))
