"""The categorical family."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from latently._core import simd
from latently._core.arrays import Array, divide, draw_categories, log
from latently._core.cached import cached_property
from latently._core.column_types import ColumnType
from latently._core.jit import compiled
from latently._core.quadratic import rows_innermost
from latently._core.schema import Schema
from latently._core.simd import LANES, lanes_last
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Stacker
from latently.distributions.priors import Dirichlet
from latently.inference.domains import Domain, ListOf, Simplex
from latently.inference.variates import draw_probs_in_runs

_FEATURE_LABELS = 32  # a column's commonest labels, by which starts tell rows apart


@dataclass(frozen=True)
class CategoricalParameters:
    """One (K, labels) array of probabilities a column."""

    probs: list[Array]

    @cached_property
    def lookup(self) -> Array:
        """Log-probabilities, a row for each column's each label, then zeros for a gap."""
        by_label = np.concatenate(self.probs, axis=1).T
        logs = np.zeros((len(by_label) + 1, simd.padded(by_label.shape[1])))
        logs[:-1, : by_label.shape[1]] = log(by_label)
        return logs


class Categorical(ConjugateFamily):
    """Independent columns of labels: `P(x[j] = categories_[j][c]) = probs[j][k, c]`.

    In a mixture this is latent class analysis. A row costs O(K d).

    Parameters
    ----------
    categories : list or dict, optional
        The labels of every column, or of each column by name. By default those seen, sorted.
    prior : Dirichlet or "weak", optional

    Attributes
    ----------
    probs_ : list of ndarray of shape (1, labels)
    categories_ : dict

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.Categorical().fit(["rain", "sun", "sun", None, "sun"])
    >>> model.categories_[0].tolist(), model.probs_[0]
    (['rain', 'sun'], array([[0.25, 0.75]]))
    """

    parameter_type = CategoricalParameters
    prior_type = Dirichlet
    _is_discrete = True

    def __init__(
        self,
        *,
        categories: Sequence[Any] | Mapping[Hashable, Sequence[Any]] | None = None,
        prior: Dirichlet | str | None = None,
    ) -> None:
        self.categories = categories
        self.prior = prior

    def column_types(self, names: Sequence[Hashable]) -> dict[Hashable, ColumnType]:
        return dict.fromkeys(super().column_types(names), "categorical")

    def declared_categories(self, names: Sequence[Hashable]) -> dict[Hashable, Sequence[Any]]:
        given: Any = self.categories
        if given is None and (about := self._prior_columns()):
            given = {name: labels.tolist() for name, labels in about.categories.items()}
        if given is None or isinstance(given, Mapping):
            return dict(given or {})
        if isinstance(given, str) or not isinstance(given, Collection) or not len(given):
            raise ValueError(f"categories must be a list of labels, or a dict; got {given!r}.")
        given = list(given)
        if np.ndim(given[0]) == 0:
            return dict.fromkeys(names, given)
        if len(given) != len(names):
            raise ValueError(f"categories has {len(given)} lists for {len(names)} columns.")
        return dict(zip(names, given, strict=True))

    def layout(
        self, values: Mapping[str, Any], count: int, names: Sequence[Hashable] | None
    ) -> dict[Hashable, int]:
        if "probs" not in values:
            raise ValueError("from_params needs probs.")
        probs = values["probs"]
        bare = np.ndim(probs[0]) < (1 if count == 1 else 2)
        sizes = [np.size(part) // count for part in ([probs] if bare else probs)]
        if names is not None and len(names) != len(sizes):
            raise ValueError(f"probs has {len(sizes)} arrays for {len(names)} columns.")
        return dict(zip(names or range(len(sizes)), sizes, strict=True))

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        sizes = [len(table.schema.categories[name]) for name in table.schema.names]
        prepared._sizes, prepared._offsets = np.array(sizes), np.cumsum([0, *sizes])
        if (prior := self._given_prior(table)) is not None:
            given = prior.concentration
            if not prior._is_by_column:
                given = [given] * len(sizes)
            if len(given) != len(sizes):
                raise ValueError(f"The prior has {len(given)} arrays for {len(sizes)} columns.")
            parts = [Dirichlet(part).sized(size) for part, size in zip(given, sizes, strict=True)]
            prepared._prior = Dirichlet([part.concentration for part in parts])
        return prepared

    def domains(self, *components: int) -> dict[str, Domain]:
        return {"probs": ListOf([Simplex((*components, size)) for size in self._sizes.tolist()])}

    def log_density(self, params: CategoricalParameters, X: Array) -> Array:
        sums = np.empty((len(X), params.lookup.shape[1]))
        _walk(rows_innermost(X), self._offsets, False, params.lookup, sums)
        return sums[:, : len(params.probs[0])]

    def statistics(self, X: Array, weights: Array, params: Any) -> Array:
        """Weighted counts, (K, all columns' labels)."""
        by_row = lanes_last(weights)
        counts = np.zeros((self._offsets[-1] + 1, by_row.shape[1]))
        _walk(rows_innermost(X), self._offsets, True, counts, by_row)
        return counts[:-1, : weights.shape[1]].T

    def _summed_log_density(self, params: CategoricalParameters, statistics: Array) -> float:
        return xlogy(statistics, np.concatenate(params.probs, axis=1)).sum()

    def _stacker(self) -> Stacker:
        return np.vstack

    def _by_column(self, values: Array) -> list[Array]:
        edges = self._offsets.tolist()
        return [values[:, edges[j] : edges[j + 1]] for j in range(self.n_columns)]

    def estimate(
        self, statistics: Array, current: CategoricalParameters | None, fixed: Collection[str]
    ) -> CategoricalParameters:
        if self._prior is not None:
            return CategoricalParameters(self._update(statistics).mode())
        sizes = self._sizes
        totals = np.add.reduceat(statistics, self._offsets[:-1], axis=1).repeat(sizes, axis=1)
        if np.count_nonzero(totals) == totals.size:
            return CategoricalParameters(self._by_column(statistics / totals))
        kept = 1 / sizes.repeat(sizes) if current is None else np.concatenate(current.probs, axis=1)
        return CategoricalParameters(self._by_column(divide(statistics, totals, kept)))

    def features(self, X: Array, weights: Array) -> Array:
        parts = []
        for codes, counts in zip(
            X.T, self._by_column(self.statistics(X, weights[:, None], None)), strict=True
        ):
            commonest = np.argsort(-counts[0], kind="stable")[:_FEATURE_LABELS]
            centred = (codes[:, None] == commonest) - divide(counts[0, commonest], counts.sum())
            parts.append(np.where(np.isnan(codes)[:, None], 0.0, centred * 2**0.5))
        return np.hstack(parts)

    def draw(
        self, params: CategoricalParameters, components: Array, rng: np.random.Generator
    ) -> Array:
        return np.column_stack([draw_categories(probs, components, rng) for probs in params.probs])

    def moments(self, params: CategoricalParameters | None = None) -> tuple[Array, Array]:
        """Mean and variance of each label's indicator, both (K, all columns' labels)."""
        probs = np.concatenate(self._own(params)[1].probs, axis=1)
        return probs, probs * (1 - probs)

    def cdf(self, params: CategoricalParameters, X: Array) -> Array:
        """NaN, since labels have no order."""
        return np.full((len(X), len(params.probs[0]), X.shape[1]), np.nan)

    def fill_gaps(
        self, params: CategoricalParameters, X: Array, responsibilities: Array
    ) -> tuple[Array, Array]:
        rows, columns = np.nonzero(np.isnan(X))
        likeliest = np.empty(len(rows))
        for column in np.unique(columns):
            here = columns == column
            likeliest[here] = (responsibilities[rows[here]] @ params.probs[column]).argmax(axis=1)
        return likeliest, np.full(len(rows), np.nan)

    def natural_parameters(self, params: CategoricalParameters | None = None) -> tuple[Array, ...]:
        """The log-probabilities, a column at a time, which go with the labels' indicators."""
        return tuple(log(probs) for probs in self._own(params)[1].probs)

    def log_normalizer(self, params: CategoricalParameters | None = None) -> Array:
        """Zeros (K,), since the natural parameters are normalised."""
        return np.zeros(len(self._own(params)[1].probs[0]))

    def draw_parameters(
        self, statistics: Array, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> CategoricalParameters:
        alphas = statistics + np.concatenate(self._prior.concentration)
        return CategoricalParameters(
            self._by_column(draw_probs_in_runs(alphas, self._offsets, rng))
        )

    def _axis_labels(self, values: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
        return {"probs": {name: (None, schema.categories[name].tolist()) for name in schema.names}}

    def _log_priors(self, params: CategoricalParameters) -> Array:
        return self._prior.log_densities(params.probs)

    def _update(self, statistics: Array) -> Dirichlet:
        return Dirichlet(self._by_column(statistics + np.concatenate(self._prior.concentration)))

    def _typical(self, posterior: Dirichlet) -> CategoricalParameters:
        return CategoricalParameters(posterior.mean())

    def _log_conjugate(self, distribution: Dirichlet, params: CategoricalParameters) -> float:
        return distribution.log_density(params.probs)


@compiled
def _walk(x: Array, offsets: Array, counting: bool, by_label: Array, by_row: Array) -> None:
    """Add each row's values to those of its labels or, if not counting, sum its labels' values."""
    for r in range(x.shape[1]):
        for k in range(0, by_row.shape[1], LANES):
            values = simd.load(by_row, (r, k)) if counting else simd.full(x, 0.0)
            for j in range(len(x)):
                label = offsets[j] + int(x[j, r]) if x[j, r] == x[j, r] else len(by_label) - 1
                if counting:
                    simd.store(by_label, (label, k), simd.load(by_label, (label, k)) + values)
                else:
                    values += simd.load(by_label, (label, k))
            simd.store(by_row, (r, k), values)
