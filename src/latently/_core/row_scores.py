"""The scores of a model of independent rows, which follow from each row's log-likelihood."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import to_host


def weighted_total(by_row: Array, weights: Array | None) -> float:
    """The weighted sum, to which a row of weight zero adds nothing even if it is impossible."""
    by_row = to_host(by_row)
    return float(by_row.sum() if weights is None else np.where(weights > 0, by_row, 0) @ weights)


def criterion(
    name: str, total: float, weight: float, n_parameters: int, is_weighted: bool = False
) -> float:
    """AIC or BIC, from the log-likelihood of rows that have this weight in all."""
    if is_weighted and weight < 1.5:
        raise ValueError(
            f"The weights sum to {weight:.3g}, but {name} takes them as counts of rows. Scale them "
            "to sum to the number of rows."
        )
    return -2 * total + (2 if name == "aic" else math.log(weight)) * n_parameters


class RowScores:
    """A row's weight is the number of times that it counts."""

    _count_parameters: Callable[[], int]

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        """Each row's log-likelihood, and the checked weights."""
        raise NotImplementedError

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
        return self._criterion("aic", X, sample_weight)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._criterion("bic", X, sample_weight)

    def _criterion(self, name: str, X: Any, sample_weight: Any) -> float:
        total, weight = self._total(X, sample_weight)
        is_weighted = sample_weight is not None and np.count_nonzero(to_host(sample_weight)) > 1
        return criterion(name, total, weight, self._count_parameters(), bool(is_weighted))

    def _total(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        by_row, weights = self._weighed_rows(X, sample_weight)
        weight = by_row.shape[0] if weights is None else float(weights.sum())
        return weighted_total(by_row, weights), weight
