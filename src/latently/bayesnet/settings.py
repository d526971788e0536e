"""What an estimator's settings say about its variables, its edges and its starting tables."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import whole_number
from latently._core.columns import Columns
from latently.bayesnet.cases import discrete_labels, refuse_misspelling
from latently.bayesnet.graph import MOST_PARENTS, Graph
from latently.bayesnet.labels import plain
from latently.bayesnet.network import Vocabulary, by_name
from latently.bayesnet.search import Constraints
from latently.inference.settings import named_values

PARAMETERS = ("states", "parents", "tables")


def edge_list(setting: str, edges: Any) -> list[tuple[Hashable, Hashable]]:
    """A setting's (parent, child) pairs, each once. A set is put in order."""
    if isinstance(edges, Iterator):
        raise ValueError(f"{setting} must be a list: a second fit would find an iterator empty.")
    edges = sorted(edges, key=repr) if isinstance(edges, set | frozenset) else edges
    pairs = []
    for edge in () if edges is None else edges if np.iterable(edges) else [edges]:
        pair = tuple(edge) if np.iterable(edge) and not isinstance(edge, str) else ()
        if len(pair) != 2:
            raise ValueError(f"{setting} must be a list of (parent, child) pairs; got {edge!r}.")
        pairs.append((plain(pair[0]), plain(pair[1])))
    return list(dict.fromkeys(pairs))


def parents_of(edges: list[tuple[Hashable, Hashable]]) -> dict[Hashable, list[Hashable]]:
    """Each variable's parents, in the order of the edges."""
    parents: dict[Hashable, list[Hashable]] = {name: [] for edge in edges for name in edge}
    for parent, child in edges:
        parents[child].append(parent)
    return parents


@dataclass(frozen=True)
class Start:
    """The `init` setting, by parameter."""

    states: Mapping[Hashable, Any]
    parents: Mapping[Hashable, Any] | None
    tables: Mapping[Hashable, Any]

    @classmethod
    def read(cls, init: Any) -> "Start":
        """The setting, checked for its form."""
        given = named_values(init, names=PARAMETERS)
        states, parents, tables = (by_name(f"init's {n}", given.get(n)) for n in PARAMETERS)
        return cls(states, parents if "parents" in given else None, tables)

    def held(self, fixed: Any) -> list[Hashable]:
        """The variables whose tables `fixed` holds: all for "tables", or those that it names."""
        if not isinstance(fixed, Collection | None):
            raise ValueError(f'fixed must be "tables", or the names of variables; got {fixed!r}.')
        held: list[Hashable] = []
        for name in (fixed,) if isinstance(fixed, str) else fixed or ():
            if name in PARAMETERS and getattr(self, name):
                held += self.tables if name == "tables" else []
            elif name in self.tables:
                held.append(name)
            else:
                raise ValueError(f"fixed holds {name!r}, but init gives no value to hold.")
        return held


def choose_variables(
    columns: Columns,
    modelled: tuple[Hashable, ...],
    declared: Mapping[Hashable, Any],
    hidden: Mapping[Hashable, Any],
    categorical: Any,
) -> tuple[Vocabulary, dict[int, Hashable]]:
    """The variables, those with a column first, and the column of each of those."""
    expected = [name for name in declared if name not in hidden]
    by_place = columns.frame is None and len(expected) == len(modelled)
    if by_place and set(expected).isdisjoint(columns.names):
        names = dict(zip(modelled, expected, strict=True))
    else:
        names = {column: column for column in modelled}
        present = set(columns.names)
        absent = [name for name in expected if name not in present]
        refuse_misspelling(absent, [column for column in modelled if column not in declared])
    if clashes := [name for name in names.values() if name in hidden]:
        raise ValueError(f"hidden names {clashes[0]!r}, which is a column. Ignore it to hide it.")
    as_labels = columns.find(categorical, "categorical")
    states = {
        name: declared[name]
        if name in declared
        else discrete_labels(columns, column, column in as_labels)
        for column, name in names.items()
    }
    others = {name: labels for name, labels in {**hidden, **declared}.items() if name not in states}
    return Vocabulary(states | others), dict(enumerate(names))


def given_graph(vocabulary: Vocabulary, edges: Any, start: Start) -> Graph | None:
    """The graph that `edges` or `init` lay down, if they do."""
    stated = None if start.parents is None else vocabulary.graph(start.parents)
    if edges is None:
        return stated
    parents = parents_of(edge_list("edges", edges))
    for name in parents:
        try:
            vocabulary.variable(name)
        except ValueError as error:
            raise ValueError(f"{error} Declare one that has no column in hidden=.") from None
    graph = vocabulary.graph(parents)
    if stated is not None and set(stated.edges) != set(graph.edges):
        raise ValueError("edges and parents give different graphs. Give parents alone.")
    return stated or graph


def check_constraints(graph: Graph, rules: Constraints) -> None:
    """Refuse a given graph that breaks the limits set for a search."""
    has_edge = np.zeros_like(rules.required)
    for edge in graph.edges:
        has_edge[edge] = True
    if np.where(has_edge, rules.forbidden, rules.required).any():
        raise ValueError("The given edges break required_edges or forbidden_edges.")
    if max(map(len, graph.parents)) > rules.max_parents:
        raise ValueError(f"The given edges break max_parents={rules.max_parents}.")


def read_constraints(
    vocabulary: Vocabulary, required: Any, forbidden: Any, max_parents: int | None
) -> Constraints:
    """The limits on a search, which must not contradict one another."""
    names = vocabulary.names

    def matrix(setting: str, edges: Any) -> Array:
        marked = np.zeros((len(names), len(names)), bool)
        for parent, child in edge_list(setting, edges):
            marked[vocabulary.variable(parent), vocabulary.variable(child)] = True
        return marked

    limit = (
        MOST_PARENTS
        if max_parents is None
        else min(whole_number("max_parents", max_parents, 0), MOST_PARENTS)
    )
    rules = Constraints(
        matrix("required_edges", required), matrix("forbidden_edges", forbidden), limit
    )
    if rules.required.any():  # this refuses cycles and enormous tables
        vocabulary.graph({}).with_parents(rules.least_graph)
    for parent, child in np.argwhere(rules.required & rules.forbidden):
        raise ValueError(f"The edge {names[parent]} -> {names[child]} is required and forbidden.")
    for child in np.flatnonzero(rules.required.sum(axis=0) > limit):
        raise ValueError(f"{names[child]!r} has more required parents than max_parents={limit}.")
    return rules
