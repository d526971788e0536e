"""The rows from which k-means begins. In the loops `r` is a row, `j` a column and `t` a trial."""

import math

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, divide
from latently._core.jit import compiled
from latently._core.simd import LANES

_CALL_WORK = 2**28  # multiply-adds between chances for Ctrl-C


def random_seeds(X: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows drawn by weight, without replacement while there are enough."""
    keys = divide(rng.exponential(size=len(X)), weights, np.inf)
    return np.resize(np.argsort(keys)[:count], count)


def spread_seeds(
    X: Array, weights: Array, count: int, rng: np.random.Generator, trials: int | None = None
) -> Array:
    """The rows that k-means++ picks, each the best of a few draws by squared distance."""
    trials = trials or 2 + int(math.log(count))
    (n_rows, n_columns), length = X.shape, simd.padded(len(X))
    # A vector of rows at a time, with their columns side by side, so that wide rows stay in cache.
    rows, mass = np.zeros((length, n_columns)), np.zeros(length)
    rows[:n_rows], mass[:n_rows] = X, weights
    tiles = rows.reshape(-1, LANES, n_columns).transpose(0, 2, 1).copy()
    draws = rng.random(1 + (count - 1) * trials)
    seeds, nearest = np.empty(count, np.intp), np.full(length, np.inf)
    picks, by_trial = np.empty(trials, np.intp), np.empty((trials, length))
    batch = max(_CALL_WORK // (rows.size * trials), 1)
    for first in range(0, count, batch):
        stop = min(first + batch, count)
        _spread(rows, tiles, mass, draws, first, stop, picks, by_trial, nearest, seeds)
    return seeds


@compiled
def _spread(
    rows: Array,
    tiles: Array,
    mass: Array,
    draws: Array,
    first: int,
    stop: int,
    picks: Array,
    by_trial: Array,
    nearest: Array,
    seeds: Array,
) -> None:
    length, n_columns = rows.shape
    for k in range(first, stop):
        n_trials, pull = len(picks) if k else 1, by_trial[0]
        for by_distance in (k > 0, False):  # by weight alone if every row lies on a seed
            total = 0.0
            for r in range(length):
                total += mass[r] * nearest[r] if by_distance else mass[r]
                pull[r] = total
            if total > 0:
                break
        for t in range(n_trials):
            mark = draws[1 + (k - 1) * len(picks) + t if k else 0] * total
            low, high = 0, length - 1
            while low < high:
                middle = (low + high) // 2
                is_past = pull[middle] > mark or pull[middle] == total
                low, high = (low, middle) if is_past else (middle + 1, high)
            picks[t] = low

        for tile in range(len(tiles)):
            near = simd.load(nearest, (tile * LANES,))
            for t in range(0, n_trials, 2):
                u = min(t + 1, n_trials - 1)
                one, other = rows[picks[t]], rows[picks[u]]
                to_one = to_other = simd.full(tiles, 0.0)
                for j in range(n_columns):
                    cells = simd.load(tiles, (tile, j, 0))
                    from_one, from_other = cells - one[j], cells - other[j]
                    to_one += from_one * from_one
                    to_other += from_other * from_other
                simd.store(by_trial, (t, tile * LANES), simd.minimum(to_one, near))
                simd.store(by_trial, (u, tile * LANES), simd.minimum(to_other, near))

        best, least = 0, np.inf
        for t in range(n_trials):
            inertia = 0.0
            for r in range(length):
                inertia += mass[r] * by_trial[t, r]
            if inertia < least:
                best, least = t, inertia
        seeds[k] = picks[best]
        for r in range(length):
            nearest[r] = by_trial[best, r]
