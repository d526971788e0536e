"""Probabilities from counts, and from log-densities without underflow."""

from typing import Any, NamedTuple

import numpy as np

from latently._core import portable, simd
from latently._core.arrays import Array, divide
from latently._core.devices import namespace
from latently._core.jit import compiled
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, padded


class Shares(NamedTuple):
    """What Bayes' rule makes of a block."""

    responsibilities: Array  # (n, K), times the rows' weights
    log_totals: Array  # (n,): the logarithm of each row's normaliser
    counts: Array  # (K,): the responsibilities' sums


def normalised(counts: Array, otherwise: Any = 0.0) -> Array:
    """Each count's share along the last axis, and `otherwise` where the total is not positive."""
    shares = np.array(counts, np.float64, order="C")
    if shares.size and _normalise(shares.reshape(-1, shares.shape[-1])):
        return shares
    return divide(counts, counts.sum(axis=-1, keepdims=True), otherwise)


@compiled
def _normalise(rows: Array) -> bool:
    """On a small model's counts, NumPy's calls would cost a tenth of a whole step of EM."""
    for r in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            total += rows[r, j]
        if not total > 0:
            return False
        for j in range(0, rows.shape[1], LANES):  # a true division, so that x / x is 1
            simd.store_clipped(rows, (r, j), simd.load_clipped(rows, (r, j)) / total)
    return True


def softmax(log_densities: Array, log_priors: Array, weights: Array | None = None) -> Shares:
    """Normalise `log_densities` (n, K), which may be overwritten, plus `log_priors` (K,).

    A row that is impossible under every component gets zeros, and minus infinity.
    """
    if not isinstance(log_densities, np.ndarray):
        return Shares(*portable.softmax(log_densities, log_priors, weights))
    values = rows_innermost(log_densities)
    n_components, n_rows = values.shape
    work, counts = np.empty((2, padded(n_rows))), np.empty(n_components)
    work[1, :n_rows], work[1, n_rows:] = 1.0 if weights is None else weights, 0.0
    _softmax(values, log_priors, work, counts)
    return Shares(values.T, work[0, :n_rows], counts)


def every_class(scores: Any) -> Any:
    """A score for each class, where a lone column is the log odds of the second of two."""
    if scores.shape[1] > 1:
        return scores
    xp = namespace(scores)
    return xp.concat([xp.zeros_like(scores.T), scores.T]).T


def probabilities(scores: Any) -> Any:
    """The softmax of each row of `scores` (n, K), which may be overwritten."""
    return softmax(scores, np.zeros(scores.shape[1])).responsibilities


def log_probabilities(scores: Any) -> Any:
    """The logarithm of `probabilities`, which stays finite where they underflow."""
    if not isinstance(scores, np.ndarray):
        xp = namespace(scores)
        below = scores - xp.max(scores, axis=1, keepdims=True)
        return below - xp.log(xp.sum(xp.exp(below), axis=1, keepdims=True))
    values = rows_innermost(scores)
    _log_softmax(values)
    return values.T


def likeliest(scores: Any, n_classes: int) -> Any:
    """The first place of each row's highest score. Two classes may share one, as their log odds."""
    xp = namespace(scores)
    if scores.shape[1] < n_classes:
        return xp.astype(scores[:, 0] > 0, xp.int8)
    if not isinstance(scores, np.ndarray):
        return xp.argmax(scores, axis=1)
    places = np.empty(len(scores))
    _likeliest(rows_innermost(scores), places)
    return places.astype(np.intp)


@compiled
def _likeliest(values: Array, places: Array) -> None:
    """NumPy's argmax makes a call for each row."""
    for r in range(0, values.shape[1], LANES):
        peak, place = simd.load_clipped(values, (0, r)), simd.full(values, 0.0)
        for k in range(1, len(values)):
            score = simd.load_clipped(values, (k, r))
            peak, place = simd.maximum(score, peak), simd.where(score > peak, k, place)
        simd.store_clipped(places, r, place)


@compiled
def _log_softmax(values: Array) -> None:
    for r in range(0, values.shape[1], LANES):
        peak, total = simd.full(values, -np.inf), simd.full(values, 0.0)
        for k in range(len(values)):
            peak = simd.maximum(simd.load_clipped(values, (k, r)), peak)
        for k in range(len(values)):
            total += simd.exp(simd.load_clipped(values, (k, r)) - peak)
        log_total = simd.log(total)
        for k in range(len(values)):
            simd.store_clipped(values, (k, r), simd.load_clipped(values, (k, r)) - peak - log_total)


@compiled
def _softmax(values: Array, log_priors: Array, work: Array, counts: Array) -> None:
    """The second row of `work` brings the weights, and the first takes the log totals away."""
    n_components, n_rows = values.shape
    for r in range(0, n_rows, LANES):
        peak = simd.full(values, -np.inf)
        for k in range(n_components):
            peak = simd.maximum(simd.load_clipped(values, (k, r)) + log_priors[k], peak)
        total = simd.full(values, 0.0)
        for k in range(n_components):
            term = simd.exp(simd.load_clipped(values, (k, r)) + log_priors[k] - peak)
            simd.store_clipped(values, (k, r), term)
            total += term
        total = simd.maximum(total, 1.0)
        simd.store(work, (0, r), peak + simd.log(total))
        simd.store(work, (1, r), simd.load(work, (1, r)) / total)
    for k in range(n_components):
        count = simd.full(values, 0.0)
        for r in range(0, n_rows, LANES):
            share = simd.load_clipped(values, (k, r)) * simd.load(work, (1, r))
            simd.store_clipped(values, (k, r), share)
            count += share
        counts[k] = simd.total(count)
