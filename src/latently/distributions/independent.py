"""Groups of columns, each with a family of its own."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array
from latently._core.column_types import ColumnType
from latently._core.columns import find_columns
from latently._core.errors import listing
from latently._core.schema import Schema
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Family, Gather, Stacker
from latently.inference.domains import Domain
from latently.inference.lumps import Shape


class ByGroup(dict[str, Any]):
    """Statistics of each group, which merge with `+`."""

    def __add__(self, other: "ByGroup") -> "ByGroup":
        return ByGroup({group: value + other[group] for group, value in self.items()})

    def __mul__(self, factor: float) -> "ByGroup":
        return ByGroup({group: value * factor for group, value in self.items()})


@dataclass(frozen=True)
class Part:
    """One prepared group."""

    name: str
    family: Any
    columns: tuple[Hashable, ...]
    places: slice  # in the block, where each group's columns lie together

    def of(self, table: Table) -> Table:
        """This group's columns."""
        return table.select(range(self.places.start, self.places.stop))

    def own(self, named: Any) -> dict[str, Any]:
        """This group's entries, from a mapping or a collection of `group__name`s."""
        prefix = f"{self.name}__"
        return {
            name.removeprefix(prefix): named[name] if isinstance(named, Mapping) else None
            for name in named
            if name.startswith(prefix)
        }


class Independent(ConjugateFamily):
    """Groups of columns that are independent given the component: p(x) = Π p_group(x[columns]).

    A group's parameters are named `group__means` and so on. Columns in no group are ignored.
    The posterior, where every group has one, is a dict by group.

    Parameters
    ----------
    groups : dict
        `{name: (family, columns)}`. A list of `(name, family, columns)` will do too.

    Examples
    --------
    >>> import pandas as pd, latently as lt
    >>> visits = pd.DataFrame({"count": [2, 4, 3], "minutes": [1.0, 3.0, 8.0]})
    >>> groups = {"often": (lt.Poisson(), ["count"]), "long": (lt.Exponential(), ["minutes"])}
    >>> lt.Independent(groups).fit(visits).long__rates_
    array([[0.25]])
    """

    parts: list[Part]  # set by `prepare`

    def __init__(self, groups: Mapping[str, tuple[Family, Any]] | Sequence[Any]) -> None:
        self.groups = groups

    def _listed(self) -> list[tuple[str, Family, Any]]:
        groups = self.groups
        try:
            triples = (
                [(n, *g) for n, g in groups.items()] if isinstance(groups, Mapping) else groups
            )
            listed = [(name, family, columns) for name, family, columns in triples]
        except (TypeError, ValueError):
            listed = []
        if not listed or not all(isinstance(family, Family) for _, family, _ in listed):
            raise ValueError(f"groups must be {{name: (family, columns)}}; got {groups!r}.")
        names = [name for name, _, _ in listed]
        if len(set(names)) < len(names) or not all(
            isinstance(name, str) and "__" not in f"_{name}_" for name in names
        ):
            raise ValueError(f"Group names must be distinct words without '__'; got {names}.")
        return listed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings. Deep ones are named by group, as in `size__covariance_type`."""
        settings: dict[str, Any] = {"groups": self.groups}
        for name, family, _ in self._listed() if deep else []:
            settings[name] = family
            settings |= {f"{name}__{key}": value for key, value in family.get_params().items()}
        return settings

    def set_params(self, **settings: Any) -> Self:
        """Change settings, or a group's whole family."""
        self.groups = settings.pop("groups", self.groups)
        if settings:
            self.groups = {
                name: (settings.pop(name, None) or clone(family), columns)
                for name, family, columns in self._listed()
            }
        return super().set_params(**settings)

    def with_prior(self, prior: Any) -> Self | None:
        given = {name: family.with_prior(prior) for name, family, _ in self._listed()}
        if not any(given.values()):
            return None
        return type(self)({n: (given[n] or f, columns) for n, f, columns in self._listed()})

    # Columns

    def _resolved(self, names: Sequence[Hashable]) -> Iterator[tuple[str, Family, list[Hashable]]]:
        taken: set[Hashable] = set()
        for group, family, columns in self._listed():
            found = find_columns(columns, tuple(names), f"The group {group!r}")
            if not found or taken & set(found) or len(set(found)) < len(found):
                raise ValueError(
                    f"The group {group!r} needs columns of its own; got {listing(found)}."
                )
            taken |= set(found)
            yield group, family, found

    def column_types(self, names: Sequence[Hashable]) -> dict[Hashable, ColumnType]:
        types: dict[Hashable, ColumnType] = {}
        for _, family, columns in self._resolved(names):
            types |= family.column_types(columns)
        return types

    def _split(self, names: Sequence[Hashable]) -> Iterator[Part]:
        """The groups, over columns that `column_types` has put in order."""
        start = 0
        for group, family, columns in self._listed():
            stop = start + (1 if isinstance(columns, str | int) else len(columns))
            yield Part(group, family, tuple(names[start:stop]), slice(start, stop))
            start = stop

    def declared_categories(self, names: Sequence[Hashable]) -> dict[Hashable, Sequence[Any]]:
        parts = (part.family.declared_categories(part.columns) for part in self._split(names))
        return {name: labels for declared in parts for name, labels in declared.items()}

    def layout(
        self, values: Mapping[str, Any], count: int, names: Sequence[Hashable] | None
    ) -> dict[Hashable, int]:
        if names is None:
            named = [[c] if isinstance(c, str | int) else c for _, _, c in self._listed()]
            names = [name for columns in named for name in columns]
        layout: dict[Hashable, int] = {}
        for group, family, columns in self._resolved(names):
            layout |= family.layout(Part(group, family, (), slice(0)).own(values), count, columns)
        return layout

    def check(self, table: Table) -> None:
        for part in self._split(table.schema.names):
            part.family.check(part.of(table))

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        parts = self._split(table.schema.names)
        prepared.parts = [replace(p, family=p.family.prepare(p.of(table))) for p in parts]
        return prepared

    # Parameters by name

    def _prefixed(self, named: Callable[[Part], Mapping[str, Any]]) -> dict[str, Any]:
        return {f"{p.name}__{name}": value for p in self.parts for name, value in named(p).items()}

    def _names(self, names: Callable[[Family], Sequence[str]]) -> tuple[str, ...]:
        return tuple(self._prefixed(lambda part: dict.fromkeys(names(part.family))))

    def parameter_names(self) -> tuple[str, ...]:
        known = all(part.family.parameter_names() for part in self.parts)
        return self._names(lambda family: family.parameter_names()) if known else ()

    def location_names(self) -> tuple[str, ...]:
        return self._names(lambda family: family.location_names())

    def shared_names(self) -> tuple[str, ...]:
        return self._names(lambda family: family.shared_names())

    def domains(self, *components: int) -> dict[str, Domain]:
        if not all(part.family.domains(*components) for part in self.parts):
            return {}
        return self._prefixed(lambda part: part.family.domains(*components))

    def export(self, params: dict[str, Any]) -> dict[str, Any]:
        return self._prefixed(lambda part: part.family.export(params[part.name]))

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> dict[str, Any]:
        return {p.name: p.family.assemble(p.own(values), like and like[p.name]) for p in self.parts}

    # The family

    def log_density(self, params: dict[str, Any], X: Array) -> Array:
        return _sum([p.family.log_density(params[p.name], X[:, p.places]) for p in self.parts])

    def evaluate(self, params: dict[str, Any], X: Array) -> tuple[Array, Gather]:
        results = {p.name: p.family.evaluate(params[p.name], X[:, p.places]) for p in self.parts}

        def gather(weights: Array) -> ByGroup:
            return ByGroup({name: gather(weights) for name, (_, gather) in results.items()})

        return _sum([log_density for log_density, _ in results.values()]), gather

    def statistics(self, X: Array, weights: Array, params: dict[str, Any] | None) -> ByGroup:
        return ByGroup(
            (p.name, p.family.statistics(X[:, p.places], weights, params and params[p.name]))
            for p in self.parts
        )

    def estimate(
        self, statistics: ByGroup, current: dict[str, Any] | None, fixed: Collection[str]
    ) -> dict[str, Any]:
        return {
            p.name: p.family.estimate(statistics[p.name], current and current[p.name], p.own(fixed))
            for p in self.parts
        }

    def start(self, X: Array, weights: Array, rng: np.random.Generator) -> dict[str, Any]:
        return {p.name: p.family.start(X[:, p.places], weights, rng) for p in self.parts}

    def usual_starts(self) -> int:
        return max(part.family.usual_starts() for part in self.parts)

    def features(self, X: Array, weights: Array) -> Array:
        return np.hstack([part.family.features(X[:, part.places], weights) for part in self.parts])

    def draw(self, params: dict[str, Any], components: Array, rng: np.random.Generator) -> Array:
        return np.hstack([p.family.draw(params[p.name], components, rng) for p in self.parts])

    def moments(self, params: dict[str, Any] | None = None) -> tuple[Array, Array]:
        """The groups' moments, side by side."""
        family, own = self._own(params)
        means, variances = zip(*(p.family.moments(own[p.name]) for p in family.parts), strict=True)
        return np.hstack(means), np.hstack(variances)

    def cdf(self, params: dict[str, Any], X: Array) -> Array:
        return np.dstack([p.family.cdf(params[p.name], X[:, p.places]) for p in self.parts])

    def fill_gaps(
        self, params: dict[str, Any], X: Array, responsibilities: Array
    ) -> tuple[Array, Array]:
        gaps, filled = np.isnan(X), np.empty((2, *X.shape))
        for part in self.parts:
            here = gaps[:, part.places]
            if here.any():
                results = part.family.fill_gaps(
                    params[part.name], X[:, part.places], responsibilities
                )
                filled[:, :, part.places][:, here] = results
        return filled[0][gaps], filled[1][gaps]

    def log_prior(self, params: dict[str, Any]) -> float:
        return sum(part.family.log_prior(params[part.name]) for part in self.parts)

    def constrain(self, params: dict[str, Any]) -> dict[str, Any]:
        return {part.name: part.family.constrain(params[part.name]) for part in self.parts}

    def is_collapsed(self, params: dict[str, Any], sizes: Array, fixed: Collection[str]) -> bool:
        return any(
            part.family.is_collapsed(params[part.name], sizes, part.own(fixed))
            for part in self.parts
        )

    def _statistics_are_sufficient(self) -> bool:
        return all(part.family._statistics_are_sufficient() for part in self.parts)

    def _has_closed_form(self) -> bool:
        return all(part.family._has_closed_form() for part in self.parts)

    def _summed_log_density(self, params: dict[str, Any], statistics: ByGroup) -> float | None:
        sums = [
            p.family._summed_log_density(params[p.name], statistics[p.name]) for p in self.parts
        ]
        return None if None in sums else sum(filter(None, sums))

    def _gaussian_shape(self) -> Shape | None:
        """Several groups also rule out the covariances between them, which no shape says."""
        return self.parts[0].family._gaussian_shape() if len(self.parts) == 1 else None

    def _overfit(self, size: float, count: int) -> float:
        return sum(part.family._overfit(size, count) for part in self.parts)

    def _least_rows(self, count: int) -> int:
        return max(part.family._least_rows(count) for part in self.parts)

    def _stacker(self) -> Stacker | None:
        stackers = {p.name: stack for p in self.parts if (stack := p.family._stacker())}

        def stacked(parts: Sequence[ByGroup]) -> ByGroup:
            return ByGroup({n: stack([part[n] for part in parts]) for n, stack in stackers.items()})

        return stacked if len(stackers) == len(self.parts) else None

    def _summary_rows(self, params: dict[str, Any]) -> dict[str, list[str]]:
        return self._prefixed(lambda part: part.family._summary_rows(params[part.name]))

    # Sampling the posterior

    def draw_parameters(
        self, statistics: ByGroup, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> dict[str, Any]:
        return {
            p.name: p.family.draw_parameters(
                statistics[p.name], current and current[p.name], p.own(fixed), rng
            )
            for p in self.parts
        }

    def draw_gaps(
        self, params: dict[str, Any], X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        given = components, rng
        return np.hstack(
            [p.family.draw_gaps(params[p.name], X[:, p.places], *given) for p in self.parts]
        )

    def _completed(
        self, params: dict[str, Any], X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        given = components, rng
        return np.hstack(
            [p.family._completed(params[p.name], X[:, p.places], *given) for p in self.parts]
        )

    def _check_sampling(self) -> None:
        for part in self.parts:
            part.family._check_sampling()

    def _mute_thin_directions(self, table: Table) -> None:
        for part in self.parts:
            part.family._mute_thin_directions(part.of(table))

    def _gaps_drop_out(self) -> bool:
        return all(part.family._gaps_drop_out() for part in self.parts)

    def _log_priors(self, params: dict[str, Any]) -> Array | None:
        terms = [part.family._log_priors(params[part.name]) for part in self.parts]
        return None if any(term is None for term in terms) else np.sum(terms, axis=0)

    def _axis_labels(self, values: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
        table = Table.empty(schema)
        return self._prefixed(lambda p: p.family._axis_labels(p.own(values), p.of(table).schema))

    # Conjugacy

    def _check_conjugate(self, table: Table) -> None:
        for part in self.parts:
            if not isinstance(part.family, ConjugateFamily):
                raise ValueError(f"The group {part.name!r} has no conjugate prior.")
            part.family._check_conjugate(part.of(table))

    def _public(self, posterior: dict[str, Any], schema: Schema) -> dict[str, Any]:
        table = Table.empty(schema)
        return {p.name: p.family._public(posterior[p.name], p.of(table).schema) for p in self.parts}

    def _update(self, statistics: ByGroup) -> dict[str, Any]:
        return {part.name: part.family._update(statistics[part.name]) for part in self.parts}

    def _typical(self, posterior: dict[str, Any]) -> dict[str, Any]:
        return {part.name: part.family._typical(posterior[part.name]) for part in self.parts}

    def _log_conjugate(self, distribution: dict[str, Any], params: dict[str, Any]) -> float:
        return sum(
            p.family._log_conjugate(distribution[p.name], params[p.name]) for p in self.parts
        )

    def _log_predictive(self, posterior: dict[str, Any], X: Array) -> Array:
        return _sum(
            [p.family._log_predictive(posterior[p.name], X[:, p.places]) for p in self.parts]
        )

    def _draw_predictive(
        self, posterior: dict[str, Any], count: int, rng: np.random.Generator
    ) -> Array:
        return np.hstack(
            [p.family._draw_predictive(posterior[p.name], count, rng) for p in self.parts]
        )


def placed_families(family: Family) -> list[tuple[Family, slice]]:
    """A prepared family's groups with their places. Any but an `Independent` is one group."""
    if isinstance(family, Independent):
        return [(part.family, part.places) for part in family.parts]
    return [(family, slice(None))]


def _sum(terms: list[Array]) -> Array:
    total = np.asfortranarray(terms[0])
    for term in terms[1:]:
        total += term
    return total
