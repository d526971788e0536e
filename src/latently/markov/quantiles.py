"""Quantiles of many mixtures that share their components.

`cdf` takes cells (n, d) to each component's probabilities (n, K, d). `weights` are (n, K).
"""

from collections.abc import Callable

import numpy as np

from latently._core.arrays import Array, divide

Cdf = Callable[[Array], Array]

_SIGN = np.int64(-(2**63))
_FEW_ROWS, _TABLE_BITS = 256, 11
_SECANT_STEPS, _SETTLED = 4, 1e-14


def mixture_quantiles(cdf: Cdf, weights: Array, size: int, share: float) -> Array:
    """In each of `size` columns, the least value that has this share at or below it, (n, d)."""
    if len(weights) <= _FEW_ROWS + weights.shape[1]:
        return _bisected(cdf, weights, size, share)
    # A mixture's quantile lies among those of its components.
    own = _bisected(cdf, np.eye(weights.shape[1]), size, share)
    are_counts = (own % 1 == 0).all(axis=0) & (cdf(own) == cdf(own + 0.5)).all(axis=(0, 1))
    grid = np.linspace(own.min(axis=0) - are_counts, own.max(axis=0), 2**_TABLE_BITS + 1)
    grid = np.where(are_counts, np.floor(grid), grid)
    table = cdf(grid)
    columns = (_bracket(grid[:, j], table[:, :, j], weights, share) for j in range(size))
    earlier, latest, miss_before, miss = np.stack(list(columns), axis=-1)
    is_settled = (latest - earlier <= 1) & are_counts | np.isnan(miss)
    for _ in range(0 if are_counts.all() else _SECANT_STEPS):
        slope = (miss - miss_before) * ~are_counts
        step = divide(miss * (latest - earlier) * np.sign(slope), abs(slope))
        earlier, miss_before, latest = latest, miss, np.clip(latest - step, grid[0], grid[-1])
        miss = _mixed(weights, cdf(latest)) - share
    is_settled |= (abs(miss) <= _SETTLED) & ~are_counts
    if len(rest := np.flatnonzero(~is_settled.all(axis=1))):
        latest[rest] = _bisected(cdf, weights[rest], size, share)
    return latest


def _bracket(grid: Array, table: Array, weights: Array, share: float) -> Array:
    """The two neighbours on one column's grid that hold each quantile, and their misses, (4, n)."""
    table, below = np.ascontiguousarray(table), np.zeros(len(weights), np.intp)

    def miss(places: Array) -> Array:
        return np.einsum("nk,nk->n", weights, table.take(places, axis=0)) - share

    for bit in reversed(range(_TABLE_BITS)):
        below += (miss(below + 2**bit) < 0) * 2**bit
    return np.array([grid[below], grid[below + 1], miss(below), miss(below + 1)])


def _bisected(cdf: Cdf, weights: Array, size: int, share: float) -> Array:
    """By bisection over all floats in order, which is exact for counts too."""
    high = np.full((len(weights), size), 1e150).view(np.int64)
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        enough = _mixed(weights, cdf(_floats(middle))) >= share
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return _floats(high)


def _mixed(weights: Array, by_component: Array) -> Array:
    return np.einsum("nk,nkd->nd", weights, by_component)


def _floats(ranks: Array) -> Array:
    """The floats with these places in the order of all floats, counted from zero."""
    return np.where(ranks < 0, -ranks | _SIGN, ranks).view(np.float64)
