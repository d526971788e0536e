"""K components of a family, mixed by weights. A family on its own is the case K = 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from latently._core.arrays import Array, log
from latently._core.by_label import by_label
from latently._core.cached import cached_property
from latently._core.devices import namespace
from latently._core.errors import ImpossibleEvidenceError
from latently._core.softmax import Shares, softmax
from latently._core.sums import Sums
from latently._core.table import Block, Table
from latently.inference.domains import Constant, Domain, Simplex
from latently.inference.settings import named_values

if TYPE_CHECKING:
    from latently.distributions.family import Family


@dataclass(frozen=True)
class Mixed:
    """A mixture's parameters."""

    weights: Array
    components: Any

    @cached_property
    def log_weights(self) -> Array:
        return log(self.weights)


@dataclass(frozen=True)
class MixedStatistics(Sums):
    """The weight that each component has drawn, and the family's statistics."""

    counts: Array
    components: Any


@dataclass(frozen=True)
class Mixing:
    """A mixture's structure: a prepared family, and how many components of it there are."""

    family: Family
    n_components: int

    def blocks(self, table: Table) -> Sequence[Block]:
        """The rows as the family's arithmetic likes them."""
        return table.blocks(self.n_components, self.family._takes_any_layout)

    @cached_property
    def own_domains(self) -> dict[str, Domain]:
        """Of the parameters that do not belong to the family."""
        return {"weights": Simplex((self.n_components,))}

    @cached_property
    def domains(self) -> dict[str, Domain]:
        """Every parameter's domain, as far as the family declares them."""
        return self.own_domains | self.family.domains(self.n_components)

    @property
    def has_every_domain(self) -> bool:
        return len(self.domains) > len(self.own_domains)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, or none if the family does not declare its own."""
        return self.family.parameter_names() and (*self.own_domains, *self.family.parameter_names())

    def export(self, mixed: Mixed) -> dict[str, Any]:
        """The parameters by name."""
        own = {name: getattr(mixed, name) for name in self.own_domains}
        return own | self.family.export(mixed.components)

    def assemble(self, values: Mapping[str, Any], like: Mixed | None = None) -> Mixed:
        """The inverse of `export`."""
        rest = {name: value for name, value in values.items() if name not in self.own_domains}
        return self._join(values, self.family.assemble(rest, like and like.components), like)

    def _join(self, values: Mapping[str, Any], components: Any, like: Mixed | None) -> Mixed:
        return Mixed(values["weights"], components)

    def overlay(self, mixed: Mixed, values: Mapping[str, Any]) -> Mixed:
        """The parameters, with some of them replaced."""
        return self.assemble(self.export(mixed) | dict(values), mixed) if values else mixed

    def checked(self, values: Mapping[str, Any], source: str) -> dict[str, Any]:
        """A caller's values as fresh arrays, with those that the family's settings give."""
        checked = {n: d.value for n, d in self.domains.items() if isinstance(d, Constant)}
        for name, value in named_values(values, source, self.names or None).items():
            domain = self.domains.get(name) or Domain(np.shape(value))
            checked[name] = domain.check(name, self._by_label(name, value))
        return checked

    def _by_label(self, name: str, value: Any) -> Any:
        """Components may be named like a column's labels, over which only `probs` run."""
        schema = self.family._prepared_for
        if schema is None or name in self.own_domains or isinstance(value, np.ndarray):
            return value
        return by_label(value, schema if name.endswith("probs") else replace(schema, categories={}))

    def is_complete(self, values: Mapping[str, Any]) -> bool:
        """Whether these are all the parameters."""
        return bool(self.names) and all(name in values for name in self.names)

    def reordered(self, mixed: Mixed, order: Array) -> Mixed:
        """The same mixture, with its components in this order."""
        values = self.family.rearrange(self.family.export(mixed.components), lambda v: v[order])
        return Mixed(mixed.weights[order], self.family.assemble(values, mixed.components))

    def posterior(self, mixed: Mixed, block: Block) -> Shares:
        """Each row's responsibilities (n, K), and its log-likelihood (n,)."""
        return softmax(self.family.log_density(mixed.components, block.X), mixed.log_weights)

    def responsibilities(self, mixed: Mixed, block: Block) -> Array:
        """Each row's posterior over components. A row of probability zero has none."""
        responsibilities, log_likelihoods, _ = self.posterior(mixed, block)
        refuse_impossible(log_likelihoods, block)
        return responsibilities


def memberships(labels: Array, weights: Array, count: int) -> Array:
    """Each row's weight in its own component's column, (n, count). A label of -1 is none."""
    shares = np.zeros((count + 1, len(labels)))
    shares[labels, np.arange(len(labels))] = weights
    return shares[:count].T


def refuse_impossible(log_likelihoods: Array, block: Block) -> None:
    """Name the first row that has probability zero."""
    xp = namespace(log_likelihoods)
    if float(xp.min(log_likelihoods)) == -np.inf:
        row = block.rows.start + int(xp.argmin(log_likelihoods))
        raise ImpossibleEvidenceError(
            f"Row {row} has probability zero under every component. "
            'A fit with prior="weak" rules out no row.'
        )
