"""Weighted means and centred scatter that merge without losing digits."""

from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.jit import compiled
from latently._core.quadratic import column_scatter, has_gaps


@dataclass(frozen=True)
class Moments:
    """Statistics of K components, which merge with `+`.

    Joint moments have shapes (K,), (K, d) and (K, d, d). Moments by column are all (K, d).
    """

    weight: Array
    mean: Array
    scatter: Array

    def __add__(self, other: "Moments") -> "Moments":
        merged = Moments(self.weight.copy(), self.mean.copy(), self.scatter.copy())
        _merge(*merged._jointly(), *other._jointly())
        return merged

    def __mul__(self, factor: float) -> "Moments":
        """The moments of the same rows, each with its weight times `factor`."""
        return Moments(self.weight * factor, self.mean, self.scatter * factor)

    def _jointly(self) -> tuple[Array, Array, Array]:
        """Views in which moments by column are K * d components of one column each."""
        count = self.weight.size
        size = self.mean.size // max(count, 1)
        return (
            self.weight.reshape(count),
            self.mean.reshape(count, size),
            self.scatter.reshape(count, size, size),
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
def _merge(
    weight: Array,
    mean: Array,
    scatter: Array,
    other_weight: Array,
    other_mean: Array,
    other_scatter: Array,
) -> None:
    size = mean.shape[1]
    for k in range(len(weight)):
        if other_weight[k] == 0:
            continue
        total = weight[k] + other_weight[k]
        share = other_weight[k] / total
        for i in range(size):
            pull = weight[k] * share * (other_mean[k, i] - mean[k, i])
            for j in range(i + 1):
                scatter[k, i, j] += other_scatter[k, i, j] + pull * (other_mean[k, j] - mean[k, j])
                scatter[k, j, i] = scatter[k, i, j]
        # Step from the heavier mean: the lighter may be far away, and mere rounding noise.
        for i in range(size):
            if share < 0.5:
                mean[k, i] += share * (other_mean[k, i] - mean[k, i])
            else:
                mean[k, i] = other_mean[k, i] + weight[k] / total * (mean[k, i] - other_mean[k, i])
        weight[k] = total
