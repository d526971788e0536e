"""The centres from which k-means begins: the best of a few fits to a small sketch of the data."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from latently._core.arrays import Array, divide
from latently._core.roots import column_squares
from latently._core.table import Table
from latently._core.workers import Workers
from latently.inference.lloyd import Clustering, lloyd
from latently.inference.seeds import random_seeds, spread_seeds
from latently.inference.starts import rebalanced
from latently.inference.subsample import Landmarks, subsample

_SCOUTING_STEPS = 15
_MISLED = 1.2  # times a sketch's inertia; up to this, it has only fitted its own noise
# With many clusters, moving a few centres of one start does more good than starting afresh.
_USUAL_STARTS, _MANY_CLUSTERS = 3, 20
# K centres span K - 1 axes, and many times more columns only bury them in noise.
_SPARE_AXES, _WIDE, _POWER_STEPS = 8, 8, 2


class Start(NamedTuple):
    """Centres, and the inertia that the sketch leads one to expect of them."""

    centres: Array
    inertia: float  # infinite if the sketch was all the rows


@dataclass(frozen=True)
class Starts:
    """Of `count` centres. Seeds come by k-means++ if `is_spread`, and otherwise by weight alone."""

    table: Table
    count: int
    is_spread: bool
    n_starts: int | None
    rng: np.random.Generator
    workers: Workers

    def first(self) -> Start:
        return self._best(subsample(self.table, self._size, self.rng)[0])

    def after(self, start: Start, centres: Array, sizes: Array, inertia: float) -> Start | None:
        """If a fit's inertia shows that the sketch missed something, one from a better sketch.

        That favours the costly rows, and those of small clusters, lest it lose what was found.
        """
        if not inertia > _MISLED * start.inertia:
            return None
        scales = np.full(centres.shape, math.sqrt(sizes.sum() / inertia))
        landmarks = Landmarks(centres, scales, divide(sizes.mean(), sizes))
        scout, _ = subsample(self.table, 2 * self._size, self.rng, remote_from=landmarks)
        return self._best(scout)

    @property
    def _size(self) -> int:
        return max(2048, 40 * self.count)

    def _best(self, scout: Table) -> Start:
        table, count, rng, weights = self.table, self.count, self.rng, scout.row_weights
        n_axes = count + _SPARE_AXES
        is_wide = len(table.schema.names) >= _WIDE * n_axes
        rows = _leading_scores(scout.values, weights, n_axes, rng) if is_wide else scout.values
        # As the whole table is laid out, so that one compiled loop serves both.
        like = table.values if table.is_in_memory else scout.values
        rows = np.asarray(rows, like.dtype, order="F" if np.isfortran(like) else "C")

        draw = spread_seeds if self.is_spread else random_seeds
        found: list[Clustering] = []
        for _ in range(self.n_starts or (1 if count > _MANY_CLUSTERS else _USUAL_STARTS)):
            seeds = rows[draw(rows, weights, count, rng)]
            found.append(lloyd(rows, weights, seeds, _SCOUTING_STEPS, 0.0, self.workers))
            inertias = [clustering.inertia for clustering in found]
            if self.n_starts is None and len(found) == 2 and math.isclose(*inertias):
                break
        best = rebalanced(rows, weights, found[np.argmin(inertias)], rng, self.workers)
        centres = _means(scout.values, weights, best.labels, count) if is_wide else best.centres
        if len(scout) == len(table):
            return Start(centres, math.inf)
        if not is_wide:
            return Start(centres, best.inertia)
        costs = column_squares((scout.values - centres[best.labels]).T)
        return Start(centres, float(weights @ costs))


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
