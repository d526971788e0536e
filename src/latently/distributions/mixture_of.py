"""A mixture as a family, so that each component of a model can itself be a mixture."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array, draw_categories
from latently._core.checks import whole_number
from latently._core.column_types import ColumnType
from latently._core.softmax import softmax
from latently._core.table import Table
from latently.distributions.family import Family, Gather
from latently.distributions.mixing import Mixed, MixedStatistics
from latently.distributions.priors import likeliest_probs
from latently.inference.domains import Domain, Simplex
from latently.inference.starts import partition

_WEIGHTS = "mixture_weights"


class MixtureOf(Family):
    """Components that are mixtures: p(x | k) = Σ mixture_weights[k, i] p(x | k, i).

    The inner parameters keep their names, with axes (K, m, ...). A row costs m times the family's.

    Parameters
    ----------
    family : Family
    n_components : int
        m, the number within each component.

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.MixtureOf(lt.Poisson(), 2).fit([0, 1, 2, 1, 40, 44])
    >>> sorted(model.rates_.round(2).ravel().tolist())
    [1.0, 42.0]
    """

    def __init__(self, family: Family, n_components: int = 2) -> None:
        self.family = family
        self.n_components = n_components

    @property
    def allows_missing(self) -> bool:  # type: ignore[override]
        return self.family.allows_missing

    def column_types(self, names: Sequence[Hashable]) -> dict[Hashable, ColumnType]:
        if not isinstance(self.family, Family) or isinstance(self.family, MixtureOf):
            raise ValueError(f"MixtureOf needs a family that is no mixture; got {self.family!r}.")
        return self.family.column_types(names)

    def declared_categories(self, names: Sequence[Hashable]) -> dict[Hashable, Sequence[Any]]:
        return self.family.declared_categories(names)

    def layout(
        self, values: Mapping[str, Any], count: int, names: Sequence[Hashable] | None
    ) -> dict[Hashable, int]:
        return self.family.layout(values, count * self.n_components, names)

    def check(self, table: Table) -> None:
        self.family.check(table)

    def prepare(self, table: Table) -> Self:
        whole_number("n_components", self.n_components)
        prepared = super().prepare(table)
        prepared.family = self.family.prepare(table)
        return prepared

    def with_prior(self, prior: Any) -> Self | None:
        family = self.family.with_prior(prior)
        return family and type(self)(family, self.n_components)

    def parameter_names(self) -> tuple[str, ...]:
        inner = self.family.parameter_names()
        return inner and (*inner, _WEIGHTS)

    def location_names(self) -> tuple[str, ...]:
        return self.family.location_names()

    def shared_names(self) -> tuple[str, ...]:
        return self.family.shared_names()

    def domains(self, *components: int) -> dict[str, Domain]:
        inner = self.family.domains(*components, self.n_components)
        return inner and inner | {_WEIGHTS: Simplex((*components, self.n_components))}

    def export(self, params: Mixed) -> dict[str, Any]:
        nested = self.family.rearrange(
            self.family.export(params.components),
            lambda value: value.reshape(*params.weights.shape, *value.shape[1:]),
        )
        return nested | {_WEIGHTS: params.weights}

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> Mixed:
        inner = {name: value for name, value in values.items() if name != _WEIGHTS}
        flat = self.family.rearrange(inner, lambda value: value.reshape(-1, *value.shape[2:]))
        return Mixed(values[_WEIGHTS], self.family.assemble(flat, like and like.components))

    def _within(self, params: Mixed, inner: Array) -> tuple[Array, Array]:
        """From inner log-densities: the outer ones (n, K), and shares within each (K, m, n)."""
        shares = np.ascontiguousarray(inner.T).reshape(*params.weights.shape, -1)
        outer = [
            softmax(part.T, w).log_totals
            for part, w in zip(shares, params.log_weights, strict=True)
        ]
        return np.array(outer).T, shares

    @staticmethod
    def _spread(shares: Array, weights: Array) -> Array:
        """The outer components' weights (n, K), shared out among the inner ones (n, K m)."""
        return (shares * weights.T[:, None]).reshape(-1, len(weights)).T

    def log_density(self, params: Mixed, X: Array) -> Array:
        return self._within(params, self.family.log_density(params.components, X))[0]

    def evaluate(self, params: Mixed, X: Array) -> tuple[Array, Gather]:
        inner, gather_inner = self.family.evaluate(params.components, X)
        outer, shares = self._within(params, inner)

        def gather(weights: Array) -> MixedStatistics:
            spread = self._spread(shares, weights)
            return MixedStatistics(spread.sum(axis=0), gather_inner(spread))

        return outer, gather

    def statistics(self, X: Array, weights: Array, params: Mixed) -> MixedStatistics:
        return MixtureOf.evaluate(self, params, X)[1](weights)

    def estimate(
        self, statistics: MixedStatistics, current: Mixed, fixed: Collection[str]
    ) -> Mixed:
        counts = statistics.counts.reshape(current.weights.shape)
        weights = likeliest_probs(counts, None, current.weights)
        return Mixed(
            weights, self.family.estimate(statistics.components, current.components, fixed)
        )

    def start(self, X: Array, weights: Array, rng: np.random.Generator) -> Mixed:
        features = self.family.features(X, weights.sum(axis=1))
        shares = np.zeros((weights.shape[1], self.n_components, len(X)))
        for within, own in zip(shares, weights.T, strict=True):
            rows = np.flatnonzero(own)
            if len(rows):
                style = int(rng.integers(6))
                within[
                    partition(features[rows], own[rows], self.n_components, rng, style), rows
                ] = 1
        spread = self._spread(shares, weights)
        counts = spread.sum(axis=0).reshape(shares.shape[:2])
        inner_weights = likeliest_probs(counts, None, 1 / self.n_components)
        return Mixed(inner_weights, self.family.start(X, spread, rng))

    def _summary_rows(self, params: Mixed) -> dict[str, list[str]]:
        return {"inner shares": [" ".join(f"{w:.0%}" for w in own) for own in params.weights]}

    def usual_starts(self) -> int:
        return 12

    def features(self, X: Array, weights: Array) -> Array:
        return self.family.features(X, weights)

    def draw(self, params: Mixed, components: Array, rng: np.random.Generator) -> Array:
        inner = components * self.n_components + draw_categories(params.weights, components, rng)
        return self.family.draw(params.components, inner, rng)

    def moments(self, params: Mixed | None = None) -> tuple[Array, Array]:
        prepared, own = self._own(params)
        means, variances = (
            part.reshape(*own.weights.shape, -1) for part in prepared.family.moments(own.components)
        )
        mean = np.einsum("km,kmd->kd", own.weights, means)
        return mean, np.einsum("km,kmd->kd", own.weights, variances + (means - mean[:, None]) ** 2)

    def cdf(self, params: Mixed, X: Array) -> Array:
        inner = self.family.cdf(params.components, X).reshape(len(X), *params.weights.shape, -1)
        return np.einsum("km,nkmd->nkd", params.weights, inner)

    def fill_gaps(self, params: Mixed, X: Array, responsibilities: Array) -> tuple[Array, Array]:
        shares = self._within(params, self.family.log_density(params.components, X))[1]
        return self.family.fill_gaps(params.components, X, self._spread(shares, responsibilities))

    def log_prior(self, params: Mixed) -> float:
        return self.family.log_prior(params.components)

    def constrain(self, params: Mixed) -> Mixed:
        return Mixed(params.weights, self.family.constrain(params.components))

    def is_collapsed(self, params: Mixed, sizes: Array, fixed: Collection[str]) -> bool:
        inner_sizes = (sizes[:, None] * params.weights).ravel()
        return self.family.is_collapsed(params.components, inner_sizes, fixed)
