"""Where to start: varied partitions of some rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.quadratic import scaled_norms
from latently._core.table import even_spans
from latently._core.workers import Workers
from latently.inference.lloyd import Clustering, lloyd
from latently.inference.seeds import random_seeds, spread_seeds

_LLOYD_STEPS = 10
_WIDEST_WHITENED = 512  # columns, whose cube it costs
_WEIGHED_PAIRS = 2**16  # at a time
_WORTH_A_MOVE = 0.05  # of a cluster's inertia


def squared_distances(X: Array, centres: Array) -> Array:
    """From each row to each centre, (n, K)."""
    centres = np.array(centres, dtype=np.float64, order="C")
    return scaled_norms(X, False, centres, np.ones(centres.shape), np.zeros(len(centres)), 1.0)


def partition(
    features: Array, weights: Array, count: int, rng: np.random.Generator, attempt: int
) -> Array:
    """A cluster for each row. Successive attempts look at the unit-free features differently.

    Plain k-means finds round, separate clusters. Reweighting the columns keeps any one of them,
    such as a flag, from deciding every start. Whitening finds long clusters that lie side by side,
    and seeds left where they fell find small or overlapping ones.
    """
    if count == 1:
        return np.zeros(len(features), dtype=np.intp)
    style = attempt % 6
    if style in (1, 4) or (style == 3 and features.shape[1] > _WIDEST_WHITENED):
        features = features * rng.exponential(size=features.shape[1])
    elif style == 3:
        features = _whitened(features, weights)
    if style == 5:
        labels = _nearest(features, random_seeds(features, weights, count, rng))
        if np.bincount(labels, minlength=count).all():  # else equal rows were drawn
            return labels
    if style in (2, 4, 5):
        trials = 1 if style == 4 else None
        return _nearest(features, spread_seeds(features, weights, count, rng, trials))
    stages = by_kmeans(features, weights, count, rng)
    return list(stages)[-1] if attempt in (0, 1, 3) else next(stages)


def by_kmeans(
    features: Array, weights: Array, count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Lloyd's clusters and then, if moving their centres helps, better ones."""
    rows = np.ascontiguousarray(features)
    seeds = spread_seeds(rows, weights, count, rng)
    clustering = lloyd(rows, weights, rows[seeds], _LLOYD_STEPS, 0.0, Workers(1))
    yield clustering.labels
    better = rebalanced(rows, weights, clustering, rng, Workers(1))
    if better is not clustering:
        yield better.labels


def _nearest(features: Array, seeds: Array) -> Array:
    return squared_distances(features, features[seeds]).argmin(axis=1)


def rebalanced(
    X: Array, weights: Array, clustering: Clustering, rng: np.random.Generator, workers: Workers
) -> Clustering:
    """Move centres from where they crowd to where they lack, for as long as the inertia falls.

    Lloyd's algorithm cannot, so with many clusters it usually ends with one split and two joined.
    """
    count = len(clustering.centres)
    moves = (count + 3) // 4 if count > 2 else 0
    while moves and clustering.inertia > 0:
        costliest = np.argsort(-np.bincount(clustering.labels, clustering.costs))[:moves]
        extra = _drawn_by_cost(clustering, rng)[costliest]
        spare = lloyd(X, weights, np.vstack([clustering.centres, X[extra]]), 3, 0.0, workers)
        sizes = np.bincount(spare.labels, weights, len(spare.centres))
        trial = lloyd(X, weights, _joined(spare.centres, sizes, count), 5, 0.0, workers)
        if trial.inertia > clustering.inertia * (1 - _WORTH_A_MOVE * moves / count):
            moves //= 2
        clustering = min(clustering, trial, key=lambda candidate: candidate.inertia)
    return clustering


def _drawn_by_cost(clustering: Clustering, rng: np.random.Generator) -> Array:
    """A row of each cluster, with a chance in proportion to its cost."""
    lots = clustering.costs / rng.exponential(size=len(clustering.costs))
    best, rows = np.zeros(len(clustering.centres)), np.zeros(len(clustering.centres), np.intp)
    np.maximum.at(best, clustering.labels, lots)
    winners = np.flatnonzero((lots == best[clustering.labels]) & (lots > 0))
    rows[clustering.labels[winners]] = winners
    return rows


def _joined(centres: Array, sizes: Array, count: int) -> Array:
    """`count` centres, from joining the pairs that add least to the inertia (Ward's rule)."""
    costs = squared_distances(centres, centres).T
    for span in even_spans(len(sizes), _WEIGHED_PAIRS // len(sizes) + 1):
        costs[span] *= divide(sizes[span, None] * sizes, sizes[span, None] + sizes)
    np.fill_diagonal(costs, np.inf)
    partners, least, taken = costs.argmin(axis=1), costs.min(axis=1), np.zeros(len(sizes))
    centres, dropped = centres.copy(), list[Any]()
    while len(centres) - len(dropped) > count:
        b = partners[a := least.argmin()]
        if taken[b] and least[a] < np.inf:
            partners[a] = (others := costs[a] + taken).argmin()
            least[a] = others[partners[a]]
            continue
        centres[a] += (centres[b] - centres[a]) * divide(sizes[b], sizes[a] + sizes[b])
        taken[a] = taken[b] = least[a] = least[b] = np.inf
        dropped.append(b)
    return np.delete(centres, dropped, axis=0)


def _whitened(features: Array, weights: Array) -> Array:
    centred = features - weights @ features / weights.sum()
    variances, axes = np.linalg.eigh((centred.T * weights) @ centred)
    return centred @ (axes / np.sqrt(variances + 1e-3 * variances[-1] + 1e-300))
