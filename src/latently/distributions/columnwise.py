"""Exponential families whose columns are independent, so that missing cells simply drop out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Gather, Stacker

_NEVER = -1e200  # stands for minus infinity in a matrix product, where 0 * inf would be NaN


def weigh(cells: Array, coefficients: Array) -> Array:
    """cells (n, d) times coefficients (K, d), as (n, K). Zero times minus infinity is zero."""
    if coefficients.min() > -np.inf:
        return (coefficients @ cells.T).T
    sums = (np.maximum(coefficients, _NEVER) @ cells.T).T
    sums[sums <= _NEVER] = -np.inf
    return sums


class Columnwise(ConjugateFamily):
    """log p(x) = η · T(x) - A + h(x) in each column. Statistics are (1 + s, K, d): weight, ΣT."""

    _takes_any_layout = True

    def natural_parameters(self, params: Any = None) -> tuple[Array, ...]:
        """η: a (K, d) array for each sufficient statistic. `params` defaults to the fit."""
        return self._natural(self._own(params)[1])[0]

    def log_normalizer(self, params: Any = None) -> Array:
        """A (K,), summed over the columns."""
        return self._natural(self._own(params)[1])[1].sum(axis=1)

    def _natural(self, params: Any) -> tuple[tuple[Array, ...], Array]:
        """η, and A by column."""
        raise NotImplementedError

    def _sufficient(self, X: Array, gaps: Array | None) -> Sequence[Array]:
        """T, with zeros in the gaps."""
        return [X if gaps is None else np.where(gaps, 0.0, X)]

    def _log_density(self, params: Any, sufficient: Sequence[Array], seen: Array | None) -> Array:
        natural, normalizers = self._natural(params)
        total = weigh(sufficient[0], natural[0])
        for cells, coefficients in zip(sufficient[1:], natural[1:], strict=True):
            total += weigh(cells, coefficients)
        total -= normalizers.sum(axis=1) if seen is None else weigh(seen, normalizers)
        return total

    def _read_block(self, X: Array) -> tuple[Sequence[Array], Array | None]:
        gaps = np.isnan(X)
        if not gaps.any():
            return self._sufficient(X, None), None
        return self._sufficient(X, gaps), 1.0 - gaps

    def evaluate(self, params: Any, X: Array) -> tuple[Array, Gather]:
        block = self._read_block(X)
        return self._log_density(params, *block), lambda weights: _sums(weights, *block)

    def log_density(self, params: Any, X: Array) -> Array:
        return self._log_density(params, *self._read_block(X))

    def statistics(self, X: Array, weights: Array, params: Any) -> Array:
        return _sums(weights, *self._read_block(X))

    def _stacker(self) -> Stacker:
        return np.hstack

    def conditional_moments(self, params: Any, X: Array) -> tuple[Array, Array]:
        (means, variances), columns = self.moments(params), np.nonzero(np.isnan(X))[1]
        return means.T[columns], variances.T[columns]


def _sums(weights: Array, sufficient: Sequence[Array], seen: Array | None) -> Array:
    sums = np.empty((1 + len(sufficient), weights.shape[1], sufficient[0].shape[1]))
    sums[0] = weights.sum(axis=0)[:, None] if seen is None else weights.T @ seen
    sums[1:] = [weights.T @ cells for cells in sufficient]
    return sums
