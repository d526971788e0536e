"""The scores of a model of independent rows, which follow from each row's log-likelihood."""

import math
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import to_host


def weighted_total(by_row: Array, weights: Array | None) -> float:
    """The weighted sum, to which a row of weight zero adds nothing even if it is impossible."""
    by_row = to_host(by_row)
    return float(by_row.sum() if weights is None else np.where(weights > 0, by_row, 0) @ weights)


class RowScores:
    """A row's weight is the number of times that it counts."""

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        """Each row's log-likelihood, and the checked weights."""
        raise NotImplementedError

    def _count_parameters(self) -> int:
        return vars(self)["n_parameters_"]

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row's observed cells, (n,)."""
        return self._weighed_rows(X, None)[0]

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> float:
        """The total log-likelihood."""
        return self._total(X, sample_weight)[0]

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        total, n_rows = self._total(X, sample_weight)
        return total / n_rows

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._total(X, sample_weight, as_counts=True)[0] + 2 * self._count_parameters()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, n_rows = self._total(X, sample_weight, as_counts=True)
        return -2 * total + math.log(n_rows) * self._count_parameters()

    def _total(self, X: Any, sample_weight: Any, as_counts: bool = False) -> tuple[float, float]:
        by_row, weights = self._weighed_rows(X, sample_weight)
        if weights is None:
            return weighted_total(by_row, None), by_row.shape[0]
        if as_counts and weights.sum() < 1.5 < np.count_nonzero(weights):
            raise ValueError(
                f"The weights sum to {weights.sum():.3g}, but BIC and AIC take them as counts of "
                "rows. Scale them to sum to the number of rows."
            )
        return weighted_total(by_row, weights), float(weights.sum())
