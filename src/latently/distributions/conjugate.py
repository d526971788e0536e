"""Families with a conjugate prior: MAP, posterior, posterior predictive and marginal likelihood."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed, generator
from latently._core.by_label import by_label
from latently._core.checks import sample_size
from latently._core.column_types import ColumnType
from latently._core.columns import Columns
from latently._core.errors import listing
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.distributions.family import Family


class ConjugateFamily(Family):
    """A family whose `prior` setting takes a conjugate prior, or "weak" for one scaled to the data.

    The three Bayesian methods need no earlier fit. Without a prior they use the weak one.
    """

    allows_missing = True
    prior_type: ClassVar[type]
    prior: Any
    _prior: Any = None  # with every field given in full; set by `prepare`

    def posterior(self, X: Any, sample_weight: Any = None) -> Any:
        """The posterior given X. It is of the prior's class, and can serve as the next prior."""
        family, table, posterior = self._condition(X, sample_weight)
        return family._public(posterior, table.schema)

    def posterior_predictive(self, X: Any, sample_weight: Any = None) -> "Predictive":
        """The distribution of a new row given X, with the parameters integrated out."""
        family, table, posterior = self._condition(X, sample_weight)
        return Predictive(family, table.schema, posterior)

    def log_marginal_likelihood(self, X: Any, sample_weight: Any = None) -> float:
        """The log-probability of X, with the parameters integrated out."""
        family, table, posterior = self._condition(X, sample_weight)
        # By Bayes' rule, p(X) = p(X | θ) p(θ) / p(θ | X) at any θ.
        point = family._typical(posterior)

        def log_likelihood(block: Block) -> float:
            return float(block.row_weights @ family.log_density(point, block.X)[:, 0])

        with Workers() as workers:
            total = workers.fold(log_likelihood, table.blocks(1))
        return total + family.log_prior(point) - family._log_conjugate(posterior, point)

    def log_prior(self, params: Any) -> float:
        return 0.0 if self._prior is None else self._log_conjugate(self._prior, params)

    def draw_gaps(
        self, params: Any, X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        """The default is right where the columns are independent given the component."""
        return np.where(np.isnan(X), self.draw(params, components, rng), X)

    def _statistics_are_sufficient(self) -> bool:
        return True

    def _has_closed_form(self) -> bool:
        return True

    def _gaps_drop_out(self) -> bool:
        return True

    def with_prior(self, prior: Any) -> Self | None:
        if self.prior is not None and prior == "weak":
            return self
        if prior != "weak" and not isinstance(prior, self.prior_type):
            return None
        return type(self)(**self.get_params(deep=False) | {"prior": prior})

    def column_types(self, names: Sequence[Hashable]) -> dict[Hashable, ColumnType]:
        about = self._prior_columns()
        return super().column_types(
            about.names if about and set(about.names) == set(names) else names
        )

    def _prior_columns(self) -> Schema | None:
        return getattr(getattr(self, "prior", None), "_about", None)

    def _public(self, posterior: Any, schema: Schema) -> Any:
        """A posterior of one component, without its component axis."""
        values = {name: value for name, value in vars(posterior).items() if name != "_about"}
        return type(posterior)(**self.rearrange(values, lambda value: value[0]), _about=schema)

    def _given_prior(self, table: Table) -> Any:
        """The `prior` setting as an object, if it will be used."""
        about, schema = self._prior_columns(), table.schema
        if about and about.library and schema.library and about.names != schema.names:
            raise ValueError(
                f"The prior is of {listing(about.names)}, not {listing(schema.names)}."
            )
        if self.prior is None or isinstance(self.prior, self.prior_type):
            return by_label(self.prior, schema) if len(table) else None
        if isinstance(self.prior, str) and self.prior == "weak":
            return self.prior_type() if len(table) else None
        raise ValueError(
            f'The prior of {type(self).__name__} must be "weak" or a {self.prior_type.__name__}; '
            f"got {self.prior!r}."
        )

    def _condition(self, X: Any, sample_weight: Any) -> tuple[Self, Table, Any]:
        columns = Columns(X)
        table = self._read_for_fit(self, columns, columns.names, sample_weight)
        family = self._with_some_prior().prepare(table)
        family._check_conjugate(table)
        with Workers() as workers:
            statistics = workers.fold(
                lambda block: family.statistics(block.X, block.row_weights[:, None], None),
                table.blocks(1),
            )
        return family, table, family._update(statistics)

    def _check_conjugate(self, table: Table) -> None:
        """Refuse data for which the posterior has no closed form."""

    def _update(self, statistics: Any) -> Any:
        """The posterior of each component."""
        raise NotImplementedError

    def _typical(self, posterior: Any) -> Any:
        """Parameters well inside the posterior's support."""
        raise NotImplementedError

    def _log_conjugate(self, distribution: Any, params: Any) -> float:
        """The log-density of the parameters under a prior or a posterior."""
        raise NotImplementedError

    def _log_predictive(self, posterior: Any, X: Array) -> Array:
        """(n,), for one component. The default is right where the density is linear in θ."""
        return self.log_density(self._typical(posterior), X)[:, 0]

    def _draw_predictive(self, posterior: Any, count: int, rng: np.random.Generator) -> Array:
        return self.draw(self._typical(posterior), np.zeros(count, np.intp), rng)


@dataclass(frozen=True, repr=False)
class Predictive:
    """The distribution of a new row, with the parameters integrated out."""

    _family: ConjugateFamily
    _schema: Schema
    _posterior: Any

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row's observed cells, each as the one next row."""
        table = self._family._read(self._schema, Columns(X))
        self._family.check(table)
        parts = [self._family._log_predictive(self._posterior, b.X) for b in table.blocks(1)]
        return np.concatenate(parts)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Independent draws of the next row."""
        count, rng = sample_size(n_samples, 4 * len(self._schema.names)), generator(random_state)
        rows = self._family._draw_predictive(self._posterior, count, rng)
        return containers.new_rows(self._schema, rows)
