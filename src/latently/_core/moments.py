"""Weighted means and centred scatter that merge without losing digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.jit import compiled
from latently._core.quadratic import column_scatter, has_gaps


@dataclass(frozen=True)
class Moments:
    """Statistics of K components, which merge with `+`.

    Joint moments have shapes (K,), (K, d) and (K, d, d). Moments by column are all (K, d).
    Pooled ones have only the sum of the components' scatter, (1, d, d).
    """

    weight: Array
    mean: Array
    scatter: Array

    def __add__(self, other: "Moments") -> "Moments":
        if self.is_pooled != other.is_pooled:
            return self.pooled() + other.pooled()
        weight, mean, gaps = self.weight.copy(), self.mean.copy(), np.empty(self.mean.shape)
        rows = (weight.size, mean.size // max(weight.size, 1))
        theirs = other.weight.ravel(), other.mean.reshape(rows)
        _merge_means(weight.ravel(), mean.reshape(rows), *theirs, gaps.reshape(rows))
        with np.errstate(all="ignore"):
            scatter = self._plus_products(gaps)
            scatter += other.scatter
        return Moments(weight, mean, scatter)

    def __mul__(self, factor: float) -> "Moments":
        """The moments of the same rows, each with its weight times `factor`."""
        return Moments(self.weight * factor, self.mean, self.scatter * factor)

    @classmethod
    def stacked(cls, parts: Sequence["Moments"]) -> "Moments":
        """The components of each part in turn."""
        fields = zip(*((part.weight, part.mean, part.scatter) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    @property
    def is_pooled(self) -> bool:
        return len(self.scatter) < len(self.weight)

    def pooled(self) -> "Moments":
        """With the components' scatter summed."""
        return self if self.is_pooled else replace(self, scatter=self.scatter.sum(0, keepdims=True))

    def unpooled(self) -> "Moments":
        """With a scatter matrix for each component. If it was pooled, the first has it all."""
        if not self.is_pooled:
            return self
        scatter = np.zeros((len(self.weight), *self.scatter.shape[1:]))
        scatter[0] = self.scatter[0]
        return replace(self, scatter=scatter)

    def scatter_about(self, means: Array) -> Array:
        """The scatter about other points than the moments' own means."""
        roots = np.sqrt(self.weight).reshape(len(means), -1)
        return self._plus_products((self.mean - means) * roots)

    def _plus_products(self, gaps: Array) -> Array:
        """The scatter, and each gap's outer product in the same layout."""
        if self.is_pooled:
            return self.scatter + gaps.T @ gaps
        products = gaps * gaps if self.scatter.ndim == 2 else np.einsum("ki,kj->kij", gaps, gaps)
        products += self.scatter
        return products

    def _jointly(self) -> tuple[Array, Array, Array]:
        """Views in which moments by column are K * d components of one column each."""
        count = self.weight.size
        size = self.mean.size // max(count, 1)
        return (
            self.weight.reshape(count),
            self.mean.reshape(count, size),
            self.unpooled().scatter.reshape(count, size, size),
        )


def column_moments(X: Array, weights: Array, guesses: Array | None = None) -> Moments:
    """Moments of each column's observed cells under `weights` (n, K)."""
    if guesses is None:
        guesses = np.zeros((weights.shape[1], X.shape[1]))
    return Moments(*column_scatter(X, has_gaps(X), weights, guesses))


def explained_share(unexplained: Array, total: Array) -> float:
    """R² from each output's sums of squares, averaged. A constant scores 1 if met, and else 0."""
    return float(np.mean(1 - divide(unexplained, total, otherwise=unexplained > 0)))


@compiled
def _merge_means(
    weight: Array, mean: Array, other_weight: Array, other_mean: Array, gaps: Array
) -> None:
    """In place. The outer products of `gaps` are what the two means' distance adds to scatter."""
    for k in range(len(weight)):
        total = weight[k] + other_weight[k]
        share = other_weight[k] / total if other_weight[k] else 0.0
        pull = math.sqrt(weight[k] * share)
        for i in range(mean.shape[1]):
            gap = other_mean[k, i] - mean[k, i] if other_weight[k] else 0.0
            gaps[k, i] = pull * gap
            # Step from the heavier mean: the lighter may be far away, and mere rounding noise.
            if share < 0.5:
                mean[k, i] += share * gap
            else:
                mean[k, i] = other_mean[k, i] - weight[k] / total * gap
        weight[k] = total
