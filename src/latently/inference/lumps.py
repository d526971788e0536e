"""Whether a partition is evident: its clusters lie well apart, and each is one Gaussian lump.

A rival optimum would have to join two of the clusters and split another. Where the cheapest join
loses clearly more than any split promises, there is none to look for. Gains and losses are in nats.
"""

import math
from typing import Protocol

import numpy as np

from latently._core.arrays import Array, divide, everywhere
from latently._core.cached import cached_property
from latently._core.jit import compiled
from latently.inference.starts import squared_distances

WIDEST = 256  # columns; the principal axes of more would cost as much as a search
_FEWEST_ROWS = 10  # of a cluster, and half a row more for each column
_CHANCE_GAIN = 20.0  # and one more for each column
_CAUTION = 4.0  # times what a split promises, since moments tell only part of it
_NOISE = 4.0  # standard deviations of what a split promises
_TWO_PEAKS, _HEAVY = 3.75, 3.75  # standard errors
_THIN = 1e-12  # a variance, as a share of the largest
_SURE = 30.0  # log odds


class Shape(Protocol):
    """What a model asks of its covariances."""

    @property
    def dense(self) -> bool: ...
    @property
    def tied(self) -> bool: ...
    @property
    def spherical(self) -> bool: ...


class Lumps:
    """The clusters of some standardised rows."""

    def __init__(self, features: Array, weights: Array, clusters: Array, count: int) -> None:
        varies = features.any(axis=0)
        self._features = features if everywhere(varies) else features[:, varies]
        self.clusters = clusters
        self._weights = weights * (weights.sum() / (weights @ weights))  # as many as they are worth
        self._members = (clusters == np.arange(count)[:, None]) * self._weights
        self._sizes = self._members.sum(axis=1, keepdims=True)
        self._centres = divide(self._members @ self._features, self._sizes)

    @cached_property
    def _residuals(self) -> Array:
        residuals = self._centres.take(self.clusters, axis=0)
        return np.subtract(self._features, residuals, out=residuals)

    @cached_property
    def _squares(self) -> Array:
        return np.einsum("ij,ij->j", self._residuals, self._residuals)

    def tidied(self) -> "Lumps":
        """With each row at its nearest centre, in units of the columns' spread within clusters.

        K-means has their whole spread for its units, and so leaves a few rows astray.
        """
        scales = divide(1.0, np.sqrt(self._squares))
        clusters = squared_distances(self._features * scales, self._centres * scales).argmin(axis=1)
        if everywhere(clusters == self.clusters):
            return self
        return Lumps(self._features, self._weights, clusters, len(self._centres))

    def are_evident(self, shape: Shape, overfit: float) -> bool:
        """Whether EM from them needs no other start, though one may gain `overfit` on few rows."""
        n_columns = self._features.shape[1]
        if n_columns < 2 or self._sizes.min() < _FEWEST_ROWS + n_columns / 2:
            return False  # so few moments would miss too much
        margin = (self._cheapest_join() - _CHANCE_GAIN - n_columns - overfit) / _CAUTION
        # Past what noise explains, moments cannot tell a slight skew from a spike that gains much.
        most = min(margin, _NOISE * (1 + math.sqrt(n_columns)))
        if not margin > 0:
            return False
        scatters = []
        for own in self._members:
            promise, scatter = self._split_promise(np.flatnonzero(own))
            if not promise < most:
                return False
            scatters.append(scatter)
        return self._misfit(np.array(scatters), shape) < min(margin, _NOISE * (1 + n_columns / 2))

    def have_memory(self) -> bool:
        """Whether rows stray from their centres as the row before did, beyond chance."""
        residuals = self._residuals
        correlations = divide(np.einsum("ij,ij->j", residuals[1:], residuals[:-1]), self._squares)
        return len(residuals) * (correlations @ correlations) > 2 * len(correlations) + 8

    def _cheapest_join(self) -> float:
        """The least that one Gaussian loses in place of two, along the line between two centres."""
        clusters, centres, sizes = self.clusters, self._centres, self._sizes
        # How far each row has gone from its own centre to each other one, as a share of the way.
        ways = self._residuals @ centres.T
        ways -= np.take_along_axis(ways, clusters[:, None], axis=1)
        ways *= divide(1.0, ((centres[:, None] - centres) ** 2).sum(axis=2))[clusters]
        is_pair = ~np.eye(len(centres), dtype=bool)
        variances = np.where(is_pair, self._members @ ways**2 / sizes, 1.0)
        if not variances.min() > 0:
            return 0.0
        shares = sizes / (sizes + sizes.T)
        peaks, within = np.log(shares / np.sqrt(variances)), shares * variances
        joined = within + within.T + shares * shares.T
        # Rows between the two owe some of their density to the other one.
        odds = ways**2 / variances[clusters] - (1 - ways) ** 2 / variances.T[clusters]
        odds = odds / 2 + (peaks.T - peaks)[clusters]
        borrowed = np.log1p(np.exp(np.clip(odds, -_SURE, _SURE)))
        losses = sizes * (peaks + np.log(joined) / 2) + self._members @ borrowed
        return (losses + losses.T)[is_pair].min()

    def _misfit(self, scatters: Array, shape: Shape) -> float:
        """The most that a cluster loses to the shape, beyond chance. A split would regain some."""
        if shape.dense and not shape.tied:
            return 0.0
        sizes, n_columns = self._sizes[:, 0], scatters.shape[1]
        own = scatters / sizes[:, None, None]
        allowed = scatters.sum(axis=0, keepdims=True) / sizes.sum() if shape.tied else own
        if shape.dense:
            ratios = np.linalg.pinv(allowed[0], _THIN, hermitian=True) @ (own - allowed)
        else:
            variances = allowed.diagonal(0, 1, 2)[:, :, None]
            if shape.spherical:  # in the features' own units
                units = self._squares[:, None]
                variances = (variances * units).mean(axis=1, keepdims=True) / units
            ratios = own / variances - np.eye(n_columns)
        n_cells = n_columns * (n_columns + 1) / 2
        n_free = n_cells if shape.dense else 1 if shape.spherical else n_columns
        n_held = n_cells - n_free * (sizes / sizes.sum() if shape.tied else 1)
        return (sizes * (ratios * ratios.mT).sum(axis=(1, 2)) / 4 - n_held / 2).max()

    def _split_promise(self, rows: Array) -> tuple[float, Array]:
        """How far a cluster is from Gaussian, along its columns or its axes; and its scatter."""
        weights, cells = self._weights[rows], self._residuals.take(rows, axis=0)
        cells *= divide(1.0, np.sqrt(self._squares))
        rooted = cells * np.sqrt(weights)[:, None]
        scatter = rooted.T @ rooted
        spectrum, axes = np.linalg.eigh(scatter)
        if not scatter.diagonal().min() > _THIN * spectrum[-1]:
            return math.inf, scatter
        is_kept = spectrum > _THIN * spectrum[-1]
        white = cells @ (axes[:, is_kept] / np.sqrt(spectrum[is_kept]))
        # Mardia's kurtosis sees two clusters that cross, which no one direction may show.
        size, usual = weights.sum(), white.shape[1] * (white.shape[1] + 2)
        kurtosis = size * (weights @ np.einsum("ij,ij->i", white, white) ** 2)
        if kurtosis > usual * (size - 1) / (size + 1) + _HEAVY * math.sqrt(8 * usual / size):
            return math.inf, scatter
        sums = (_abnormality(v, weights, np.zeros((3, v.shape[1]))) for v in (cells, white))
        return max(sums), scatter


@compiled
def _abnormality(cells: Array, weights: Array, sums: Array) -> float:
    """Jarque and Bera's statistic, halved and less its mean, summed over centred columns.

    It is infinite if one of them has two peaks, for which it would be far too small.
    """
    size = total = 0.0
    for r in range(len(cells)):
        size += weights[r]
        for j in range(cells.shape[1]):
            square = weights[r] * cells[r, j] * cells[r, j]
            sums[0, j] += square
            sums[1, j] += square * cells[r, j]
            sums[2, j] += square * cells[r, j] * cells[r, j]
    for j in range(cells.shape[1]):
        skew = sums[1, j] / sums[0, j] * math.sqrt(size / sums[0, j])
        kurtosis = sums[2, j] / sums[0, j] * size / sums[0, j]
        # Kurtosis less squared skew is 3 for a Gaussian, and 1 for two points.
        if kurtosis - skew * skew < 1 + 2 * math.exp(-_TWO_PEAKS * math.sqrt(6 / size)):
            return math.inf
        total += size * (skew * skew / 12 + (kurtosis - 3) * (kurtosis - 3) / 48) - 1
    return total
