"""What PCA and the factor models share: rows of numbers, mapped to a few components and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import as_float64, beside, namespace, to_host
from latently._core.estimator import TableEstimator
from latently._core.moments import Moments
from latently._core.partitioned.methods import TransformerMixin
from latently._core.projection import is_finite
from latently._core.row_scores import RowScores
from latently._core.schema import Schema
from latently._core.table import Table
from latently.decomposition.factors import Factors


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RowScores, TableEstimator):
    """Tables are not scanned on the way in: a bad cell shows in the result, and is named then."""

    _fits_partitions = True
    components_: Array
    mean_: Array
    moments_: Moments | None

    def _factors(self) -> Factors:
        """The density, as the attributes now stand."""
        raise NotImplementedError

    def get_covariance(self) -> Array:
        """The columns' covariance under the model, (d, d)."""
        return self._with_room_for_matrix().covariance()

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._with_room_for_matrix().precision()

    def _with_room_for_matrix(self) -> Factors:
        factors = self._factors()
        size = len(factors.mean)
        fits_in_memory(2 * size**2, f"A matrix of {size:,} columns", "Use components_ instead.")
        return factors

    def _read_training(self, X: Any, sample_weight: Any) -> Table:
        return self._read_numbers(X, sample_weight, scan=False)

    def _read_new(self, X: Any, sample_weight: Any = None, *, scan: bool = False) -> Table:
        return super()._read_new(X, sample_weight, scan=scan)

    def _earlier_moments(self) -> Moments:
        if (moments := vars(self).get("moments_")) is None:
            raise ValueError(
                "This model keeps no moments to add to, since it was built from parameters or "
                "fitted to very many columns. Use partial_fit from the first rows on."
            )
        return moments

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        table = self._read_new(X, sample_weight)
        return to_host(self._score_rows(table)), table.weights

    def _score_rows(self, table: Table) -> Any:
        factors = self._factors()
        scores = self._gather_rows(lambda b: factors.score_complete(b.X), table.views(cells=2**16))
        return self._mend(scores, table, lambda X: factors.infer(X).log_likelihoods)

    def _mend(self, results: Any, table: Table, of_gaps: Callable[[Array], Array]) -> Any:
        """Results for complete rows, with those of any others worked out afresh, or refused."""
        if not is_finite(results):
            self._scan(table)
            rows = np.flatnonzero(np.isnan(to_host(results).reshape(len(table), -1)[:, 0]))
            if len(rows):
                gappy = replace(table, weights=None).take(rows)
                blocks = gappy.blocks(3 * len(self.components_) ** 2)
                results[rows] = self._gather_rows(lambda block: of_gaps(block.X), blocks)
        return results

    def _restore(self, X: Any, matrix: Array) -> Any:
        """mean + X @ matrix, for scores in an array or a frame."""
        columns, places = self._columns(X), tuple(range(len(matrix)))
        if len(columns.names) != len(matrix):
            raise ValueError(
                f"X has {len(columns.names)} columns, but the model has {len(matrix)} components."
            )
        size = columns.n_rows * matrix.shape[1]
        fits_in_memory(size, f"{columns.n_rows:,} restored rows", "Ask for them in parts.")
        scores = Schema(places, places).encode(columns, type(self).__name__)
        xp, ones = namespace(scores), beside(scores, np.ones((columns.n_rows, 1)))
        with_ones = xp.concat([as_float64(scores), ones], axis=1)  # which saves a pass for the mean
        rows = with_ones @ beside(scores, np.vstack([matrix, self.mean_]))
        return xp.astype(rows, scores.dtype, copy=False)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
