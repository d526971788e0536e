"""From a model's settings to the family that it fits, and back to groups of columns."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone

from latently._core.column_types import ColumnType, infer_type, refuse_named_ids
from latently._core.columns import Columns
from latently._core.errors import listing
from latently._core.schema import Schema
from latently.distributions.categorical import Categorical
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.independent import Independent, Part
from latently.distributions.priors import Dirichlet
from latently.inference.domains import Domain
from latently.inference.settings import named_values


def choose_family(
    given: Family | None,
    columns: Columns,
    names: Sequence[Hashable],
    categorical: Any,
    numeric: Any,
    of_numbers: Family | None = None,
) -> Family:
    """The `family` setting or, without one, Gaussian numbers and categorical labels."""
    as_labels = columns.find(categorical, "categorical")
    as_numbers = columns.find(numeric, "numeric")
    if given is not None:
        if not isinstance(given, Family):
            raise ValueError(f"family must be a Family, such as Gaussian(); got {given!r}.")
        if as_labels or as_numbers:
            raise ValueError(
                "categorical and numeric apply only without a family. Use Independent."
            )
        # Groups name their columns on purpose, and an array's have no names.
        if columns.frame is not None and not isinstance(given, Independent):
            kinds = given.column_types(names).items()
            refuse_named_ids(columns, [name for name, kind in kinds if kind == "numeric"])
        return clone(given)
    if both := [name for name in as_labels if name in as_numbers]:
        raise ValueError(f"{listing(both)} cannot be both categorical and numeric.")
    told: dict[Hashable, ColumnType] = dict.fromkeys(as_labels, "categorical")
    told |= dict.fromkeys(as_numbers, "numeric")
    types = {name: told.get(name) or infer_type(name, columns[name]) for name in names}
    groups = {
        kind: (family, [name for name in names if types[name] == kind])
        for kind, family in (("numeric", of_numbers or Gaussian()), ("categorical", Categorical()))
        if kind in types.values()
    }
    return Independent(groups) if len(groups) > 1 else next(iter(groups.values()))[0]


def split_prior(
    prior: Any, family: Family, own: Mapping[str, Domain]
) -> tuple[Family, dict[str, Dirichlet]]:
    """A `prior` setting, as the family under its part, and Dirichlets on the model's `own`."""
    if isinstance(prior, str) and prior == "weak":
        return family._with_some_prior(), dirichlet_priors(prior, own)
    of_own: Any
    if isinstance(prior, Mapping):
        of_own, of_family = {k: v for k, v in prior.items() if k != "family"}, prior.get("family")
    else:
        of_own, of_family = (prior, None) if isinstance(prior, Dirichlet) else (None, prior)
    with_prior = family if of_family is None else family.with_prior(of_family)
    if with_prior is None:
        raise ValueError(
            f'prior must be "weak", a Dirichlet for {listing(own)}, or a prior that '
            f"{type(family).__name__} takes; got {of_family!r}."
        )
    return with_prior, dirichlet_priors(of_own, own)


def dirichlet_priors(prior: Any, own: Mapping[str, Domain]) -> dict[str, Dirichlet]:
    """A sized Dirichlet by parameter, from "weak", one Dirichlet for all, or a dict of them."""
    if not isinstance(prior, Mapping):
        prior = {} if prior is None else dict.fromkeys(own, prior)
    priors = {}
    for name, given in named_values(prior, "prior", own).items():
        if not isinstance(given, Dirichlet) and not (isinstance(given, str) and given == "weak"):
            raise ValueError(f'The prior of {name} must be "weak" or a Dirichlet; got {given!r}.')
        priors[name] = (given if isinstance(given, Dirichlet) else Dirichlet()).sized(
            *own[name].shape
        )
    return priors


def groups_of(family: Family, params: Any, schema: Schema) -> Iterator[tuple[Part, Any]]:
    """Each group of a prepared family, with its parameters. A plain family is one group."""
    if isinstance(family, Independent):
        yield from ((part, params[part.name]) for part in family.parts)
    else:
        name = "categorical" if len(schema.categories) == len(schema.names) else "numeric"
        yield Part(name, family, schema.names, slice(0, len(schema.names))), params


def fitted_groups(family: Family, params: Any, schema: Schema) -> dict[str, SimpleNamespace]:
    """Each group's `columns` and `family`, and its parameters as `means_` and so on."""
    return {
        part.name: SimpleNamespace(
            columns=list(part.columns),
            family=clone(part.family),
            **{f"{name}_": copy.deepcopy(value) for name, value in part.family.export(own).items()},
        )
        for part, own in groups_of(family, params, schema)
    }
