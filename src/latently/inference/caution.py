"""Cautious starts. With few rows for each covariance, a free search ends in fits to the noise.

Their partitions first settle under a model in which the clusters share one variance a column, which
few rows can fix, and which gives the columns that part them their due. Margins are in nats.
"""

from collections.abc import Sequence

import numpy as np

from latently._core.arrays import Array

_HARMLESS_OVERFIT = 12.0
_SETTLING_STEPS = 6
_SETTLED = 0.1  # of a row
_LEAST_SPREAD = 1e-3  # of the columns' variance, within clusters


class Caution:
    """`overfit` is what `count` components gain by chance on so few rows."""

    def __init__(self, overfit: float, count: int) -> None:
        self.margin, self._count = max(overfit - _HARMLESS_OVERFIT, 0.0), count
        self._head_starts: dict[int, float] = {}
        self._par: float | None = None  # the best fit among the first partitions

    def covers(self, attempt: int) -> bool:
        """Whether this attempt is a cautious one."""
        return self.margin > 0 and attempt % 2 == 0

    def head_start(self, attempt: int) -> float:
        """Over a free start. A partition that the plain model finds poor forfeits as much of it."""
        return self._head_starts.get(attempt, 0.0)

    def settle(
        self,
        features: Array,
        weights: Array,
        clusters: Array,
        attempts: Sequence[int],
        rng: np.random.Generator | None,
    ) -> Array:
        """These attempts' partitions (S, n), after some steps of EM.

        With a generator the labels are drawn, which tries the rows in doubt on either side.
        """
        model = _Pooled(features, weights, self._count)
        odds = model.settled_odds(clusters)
        labels = (odds if rng is None else odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
        keeps_all = np.all(model.shares(labels).any(axis=2), axis=1, keepdims=True)
        clusters = np.where(keeps_all, labels, clusters)
        fits = model.log_likelihoods(clusters)
        self._par = fits.max() if self._par is None else self._par
        head_starts = self.margin + np.clip(fits - self._par, -self.margin, self.margin)
        self._head_starts.update(zip(attempts, head_starts.tolist(), strict=True))
        return clusters


class _Pooled:
    """The plain model, for S partitions at once."""

    def __init__(self, features: Array, weights: Array, count: int) -> None:
        self._features, self._weights, self._count = features, weights / weights.mean(), count
        self._squares = features**2
        self._totals = self._weights @ self._squares

    def shares(self, clusters: Array) -> Array:
        """Each row's weight in each cluster, (S, K, n)."""
        return (clusters[:, None] == np.arange(self._count)[:, None]) * self._weights

    def log_likelihoods(self, clusters: Array) -> Array:
        """Of each partition, less a constant."""
        sizes, _, precisions = self._fit(self.shares(clusters))
        by_column = np.log(precisions).sum(axis=(1, 2)) * len(self._weights) / 2
        return by_column + (sizes * np.log(sizes)).sum(axis=(1, 2))

    def settled_odds(self, clusters: Array) -> Array:
        """Log odds (S, K, n), in which no row has a say in its own.

        Among many columns it would never leave the cluster that it helped to shape.
        """
        shares = self.shares(clusters)
        for _ in range(_SETTLING_STEPS):
            sizes, means, precisions = self._fit(shares)
            distances = precisions @ self._squares.T - 2 * (means * precisions) @ self._features.T
            distances += (means**2 * precisions).sum(axis=2, keepdims=True)
            others = np.maximum(sizes - shares, 0.5)
            odds = np.log(sizes) - distances * (sizes**2 / 2) / (others * (others + 1))
            before, shares = shares, np.exp(odds - odds.max(axis=1, keepdims=True))
            shares *= self._weights / shares.sum(axis=1, keepdims=True)
            if abs(shares - before).max() < _SETTLED:
                break
        return odds

    def _fit(self, shares: Array) -> tuple[Array, Array, Array]:
        """Sizes (S, K, 1), means (S, K, d) and precisions (S, 1, d)."""
        sizes = shares.sum(axis=2, keepdims=True) + 1e-9
        means = shares @ self._features / sizes
        within = self._totals - (sizes * means**2).sum(axis=1, keepdims=True)
        least = _LEAST_SPREAD * self._totals.mean() + 1e-300
        return sizes, means, len(self._weights) / (within + least)
