"""Whether chains have mixed, and how much their draws are worth.

Each function takes draws shaped (chain, draw, ...) and returns one figure for each trailing cell.
The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Every chain is
split in two, so that a drift shows in a single chain too. Fewer than four draws give NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy.special import ndtri

from latently._core.arrays import Array, divide

_FLOATS_AT_ONCE = 1 << 17
FEWEST_DRAWS = 4


def rhat(draws: Any) -> Array:
    """Rank-normalised R-hat: near 1 if the chains agree in location and in spread.

    It is NaN for a cell that is the same in every draw.
    """
    return rhat_and_ess(draws)[0]


def rhat_and_ess(draws: Any) -> Array:
    """`rhat` and `ess_bulk` on a first axis, for less than the cost of each in turn."""

    def both(cells: Array) -> Array:
        halves = _halves(cells)
        scores = _normal_scores(halves)
        folded = _normal_scores(abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
        return np.array([np.fmax(_spread_ratio(scores), _spread_ratio(folded)), _ess(scores)])

    return _by_cell(both, draws, 2)


def ess_bulk(draws: Any) -> Array:
    """How many independent draws would locate the middle of the distribution as well."""
    return _by_cell(lambda cells: _ess(_normal_scores(_halves(cells))), draws)


def ess_tail(draws: Any) -> Array:
    """How many independent draws would locate the 5% and 95% quantiles as well."""

    def of_tails(cells: Array) -> Array:
        ends = np.quantile(cells, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return np.minimum(*(_ess(_halves(1.0 * (cells <= end))) for end in ends))

    return _by_cell(of_tails, draws)


def mcse(draws: Any) -> Array:
    """The Monte Carlo standard error of the mean."""

    def of_means(cells: Array) -> Array:
        scaled, units = unit_free(cells, (1, 2))
        return units * scaled.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_halves(scaled)))

    return _by_cell(of_means, draws)


def unit_free(draws: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Draws put between 0 and 1, where squares neither overflow nor vanish, and their range."""
    above = 1.0 * draws - draws.min(axis=axes, keepdims=True)
    units = above.max(axis=axes, keepdims=True)
    return divide(above, units), units.squeeze(axes)


def _by_cell(function: Callable[[Array], Array], draws: Any, *leading: int) -> Array:
    """Apply a function of (cell, chain, draw) to as many cells at a time as stay in cache."""
    draws = np.asarray(draws)
    if draws.ndim < 2 or not draws.shape[0]:
        raise ValueError(f"Draws must have shape (chain, draw, ...); got {draws.shape}.")
    n_chains, n_draws, *shape = draws.shape
    figures = np.full((*leading, math.prod(shape)), np.nan)
    if n_draws >= FEWEST_DRAWS:
        cells = np.moveaxis(draws.reshape(n_chains, n_draws, -1), 2, 0)
        step = max(_FLOATS_AT_ONCE // (n_chains * n_draws), 1)
        for first in range(0, len(cells), step):
            part = np.ascontiguousarray(cells[first : first + step], np.float64)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                found, has_nan = function(part), np.isnan(part).any(axis=(1, 2))
            figures[..., first : first + step] = np.where(has_nan, np.nan, found)
    return figures.reshape((*leading, *shape))[()]


def _halves(cells: Array) -> Array:
    half = cells.shape[2] // 2
    return np.concatenate([cells[..., :half], cells[..., -half:]], axis=1)


def _normal_scores(cells: Array) -> Array:
    """Each draw's rank within its cell, as a normal quantile. Ties share their mean rank."""
    pooled = cells.reshape(len(cells), -1)
    size = pooled.shape[1]
    by_twice_the_rank = ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25))
    scores = np.empty_like(pooled)
    for values, out in zip(pooled, scores, strict=True):
        order = values.argsort()
        ordered = values[order]
        firsts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
        if len(firsts) == size - 1:
            out[order] = by_twice_the_rank[::2]
        else:
            edges = np.concatenate([[0], firsts, [size]])
            out[order] = by_twice_the_rank[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(cells.shape)


def _spread_ratio(cells: Array) -> Array:
    """The standard deviation of all draws, over that within a chain."""
    n_draws = cells.shape[2]
    between = cells.mean(axis=2).var(axis=1, ddof=1)
    within = (cells - cells[..., :1]).var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + (n_draws - 1) / n_draws)


def _autocorrelations(cells: Array) -> Array:
    """By lag, with the spread between chains counted as correlation that never dies."""
    n_draws = cells.shape[2]
    means = cells.mean(axis=2, keepdims=True)
    padded = scipy.fft.next_fast_len(2 * n_draws, real=True)
    spectrum = scipy.fft.rfft(cells - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariances = scipy.fft.irfft(power, padded)[:, :n_draws] / n_draws
    variance = covariances[:, :1]
    shortfall = variance * n_draws / (n_draws - 1) - covariances
    correlations = 1 - shortfall / (variance + means.var(axis=1, ddof=1))
    correlations[:, 0] = 1
    return correlations


def _ess(cells: Array) -> Array:
    """Geyer's estimate: sum pairs of lags while they stay positive, and never let them rise."""
    total, n_pairs = cells[0].size, max((cells.shape[2] - 1) // 2, 1)
    correlations = _autocorrelations(cells)[:, : 2 * n_pairs]
    evens = correlations[:, ::2]
    pairs = evens + correlations[:, 1::2]
    counted = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    summed = (np.minimum.accumulate(pairs[:, :-1], axis=1) * counted).sum(axis=1)
    last = np.arange(len(cells)), counted.sum(axis=1)
    # One more even lag lowers the estimate's variance for chains that alternate.
    extra = np.where((evens[last] > 0) | (pairs[last] >= 0), evens[last], 0.0)
    time = np.maximum(2 * summed - 1 + extra, 1 / np.log10(total))
    return np.where(np.ptp(cells, axis=(1, 2)) == 0, total, total / time)
