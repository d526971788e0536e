"""The centres from which k-means begins: the best of a few fits to a small sketch of the data."""

import math

import numpy as np
from scipy.linalg import qr

from latently._core.arrays import Array, divide
from latently._core.table import Table
from latently._core.workers import Workers
from latently.inference.lloyd import Clustering, lloyd
from latently.inference.seeds import random_seeds, spread_seeds
from latently.inference.starts import rebalanced, subsample

_SCOUTING_STEPS = 15
# With many clusters, moving a few centres of one start does more good than starting afresh.
_USUAL_STARTS, _MANY_CLUSTERS = 3, 20
# K centres span K - 1 axes, and many times more columns only bury them in noise.
_SPARE_AXES, _WIDE, _POWER_STEPS = 8, 8, 2


def best_start(
    table: Table,
    count: int,
    is_spread: bool,
    n_starts: int | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Array:
    """`count` centres. Seeds come by k-means++ if `is_spread`, and otherwise by weight alone."""
    scout, _ = subsample(table, max(2048, 40 * count), rng)
    weights = scout.row_weights
    n_axes = count + _SPARE_AXES
    is_wide = len(table.schema.names) >= _WIDE * n_axes
    rows = _leading_scores(scout.values, weights, n_axes, rng) if is_wide else scout.values
    # As the whole table is laid out, so that one compiled loop serves both.
    like = table.values if table.is_in_memory else scout.values
    rows = np.asarray(rows, like.dtype, order="F" if np.isfortran(like) else "C")

    draw = spread_seeds if is_spread else random_seeds
    found: list[Clustering] = []
    for _ in range(n_starts or (1 if count > _MANY_CLUSTERS else _USUAL_STARTS)):
        seeds = rows[draw(rows, weights, count, rng)]
        found.append(lloyd(rows, weights, seeds, _SCOUTING_STEPS, 0.0, workers))
        inertias = [clustering.inertia for clustering in found]
        if n_starts is None and len(found) == 2 and math.isclose(*inertias):
            break
    best = rebalanced(rows, weights, found[np.argmin(inertias)], rng, workers)
    return _means(scout.values, weights, best.labels, count) if is_wide else best.centres


def _leading_scores(X: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows along about their `count` leading principal axes, by the power method."""
    shares = (weights / weights.sum()).astype(X.dtype)
    centred, scores = X - shares @ X, rng.standard_normal((len(X), count), X.dtype)
    for _ in range(_POWER_STEPS):
        pulls = divide(shares[:, None] * scores, abs(scores).max()).astype(X.dtype)
        scores = centred @ qr((pulls.T @ centred).T, mode="economic", check_finite=False)[0]
    return scores


def _means(X: Array, weights: Array, labels: Array, count: int) -> Array:
    """A cluster without rows gets the first row."""
    shares = (labels == np.arange(count)[:, None]) * weights
    shares[~shares.any(axis=1), 0] = 1.0
    return shares / shares.sum(axis=1, keepdims=True) @ X
