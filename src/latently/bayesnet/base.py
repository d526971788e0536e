"""A network as an estimator's fitted attributes, and what can be read off its graph."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latently._core.estimator import TableEstimator
from latently._core.schema import Schema, label_array
from latently._core.text import text_table
from latently.bayesnet.exact import Evidence
from latently.bayesnet.graph import Graph
from latently.bayesnet.network import Network
from latently.bayesnet.pruning import ancestors, are_separated
from latently.bayesnet.settings import edge_list, parents_of

_MOST_LABELS_SHOWN = 6
_LARGE_TABLE = 8192  # cells, from which picking out rows is quicker than comparing all the bytes
_NOTHING_SEEN = Evidence({}, {})


class Independence(NamedTuple):
    """A variable is independent of `others`, given its `parents`."""

    variable: Hashable
    others: list[Hashable]
    parents: list[Hashable]

    def __str__(self) -> str:
        return f"{self.variable} ⟂ {_commas(self.others)}{_given(self.parents)}"


class _Shown(NamedTuple):
    """The attributes as they were published. The network itself holds the large tables' cells."""

    states: dict[Hashable, list[Any]]
    parents: dict[Hashable, list[Hashable]]
    small_cells: bytes
    small_names: list[Hashable]
    large_variables: list[int]


class NetworkStructure(TableEstimator):
    """The parameters, and questions about the graph."""

    edges: Any
    states_: dict[Hashable, list[Any]]
    parents_: dict[Hashable, list[Hashable]]
    tables_: dict[Hashable, Any]
    hidden_: list[Hashable]
    _network: Network
    _shown: _Shown

    def _install(self, schema: Schema, network: Network, fitted: dict[str, Any]) -> None:
        parameters = network.parameters()
        tables = parameters["tables"]
        small = [name for name, table in tables.items() if table.size < _LARGE_TABLE]
        large = [v for v, table in enumerate(tables.values()) if table.size >= _LARGE_TABLE]
        cells = b"".join(map(tables.__getitem__, small))
        shown = _Shown(network.states(), network.parents(), cells, small, large)
        public = {f"{name}_": value for name, value in parameters.items()}
        self._publish(schema, public | fitted | {"_network": network, "_shown": shown})

    def _current(self) -> Network:
        """The network as the attributes now stand: a caller may have edited `tables_`, say."""
        return self._confirmed(self._skimmed())

    def _skimmed(self) -> Network:
        """The same, but that edits to large tables may be missed until it is `_confirmed`."""
        self._require_fit()
        shown = self._shown
        try:
            cells = b"".join(map(self.tables_.__getitem__, shown.small_names))
            is_same = (self.states_, self.parents_, cells) == shown[:3]
            if is_same and tuple(self.states_) == self._network.graph.names:
                return self._network
        except (KeyError, TypeError, ValueError, BufferError):
            pass  # edited into another form, which the checks of `_edited` will judge
        return self._edited()

    def _confirmed(
        self, network: Network, seen: Evidence = _NOTHING_SEEN, asked: Iterable[int] | None = None
    ) -> Network:
        """A skimmed network, made current in every row that bears on `asked`, or on any variable.

        Those are the rows of the ancestors' tables that agree with the observed parents.
        """
        graph, large = network.graph, self._shown.large_variables
        if not large or network is not self._network:
            return network
        if asked is not None:
            large = list(filter(ancestors(graph, [*asked, *seen.variables]).item, large))
        for variable in large:
            table, own = (
                self.tables_.get(graph.names[variable], ()),
                graph.table(network.cells, variable),
            )
            rows = tuple([seen.states.get(p, slice(None)) for p in graph.parents[variable]])
            is_alike = type(table) is np.ndarray and table.shape == own.shape
            if not is_alike or np.count_nonzero(table[rows] != own[rows]):
                return self._edited()
        return network

    def _edited(self) -> Network:
        edited = Network.from_params(self.states_, self.parents_, self.tables_)
        new, old = edited.graph, self._network.graph
        if (new.names, new.sizes, new.parents) == (old.names, old.sizes, old.parents):  # same plans
            return replace(edited, inference=self._network.inference)
        return edited

    def _outline(self) -> Network:
        """The network, for its graph alone. Before a fit, the given edges make one."""
        try:
            if self.__sklearn_is_fitted__() and self.parents_ == self._shown.parents:
                return self._network
        except ValueError:
            pass  # edited into arrays, which `_current` will judge
        if self.__sklearn_is_fitted__() or self.edges is None:
            return self._current()
        parents = parents_of(edge_list("edges", self.edges))
        tables = {name: np.ones([1] * (len(some) + 1)) for name, some in parents.items()}
        return Network.from_params(dict.fromkeys(parents, 1), parents, tables)

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name, as `from_params` and `init` take them."""
        return self._current().parameters()

    @property
    def edges_(self) -> list[tuple[Hashable, Hashable]]:
        """Each (parent, child)."""
        self._require_fit()
        return self._outline().edges()

    def d_separated(self, a: Any, b: Any, given: Any = ()) -> bool:
        """Whether the graph makes `a` independent of `b` given `given`: each a name or a list."""
        return are_separated(*self._three_sets(a, b, given))

    def active_path(self, a: Any, b: Any, given: Any = ()) -> list[Hashable] | None:
        """A shortest path that makes `a` depend on `b` given `given`, or None if there is none."""
        graph, sources, targets, observed = self._three_sets(a, b, given)
        path = graph.active_path(sources, set(targets), set(observed))
        return None if path is None else [graph.names[variable] for variable in path]

    def _three_sets(
        self, a: Any, b: Any, given: Any
    ) -> tuple[Graph, list[int], list[int], list[int]]:
        network = self._outline()
        graph, variables = network.graph, network.vocabulary.variables
        sources, targets, observed = (
            variables(a),
            variables(b),
            variables([] if given is None else given),
        )
        if shared := set(observed).intersection(sources + targets):
            raise ValueError(f"{graph.names[min(shared)]!r} is both asked about and given.")
        return graph, sources, targets, observed

    def markov_blanket(self, name: Hashable) -> list[Hashable]:
        """A variable's parents, children, and children's other parents."""
        network = self._outline()
        graph = network.graph
        return [graph.names[other] for other in graph.blanket(network.vocabulary.variable(name))]

    def local_independencies(self, names: Any = None) -> list[Independence]:
        """Each variable's independence of its other non-descendants, given its parents."""
        network, found = self._outline(), []
        graph = network.graph
        for variable in range(len(graph)) if names is None else network.vocabulary.variables(names):
            related = graph.descendants([variable]).union(graph.parents[variable])
            if others := [name for v, name in enumerate(graph.names) if v not in related]:
                parents = [graph.names[parent] for parent in graph.parents[variable]]
                found.append(Independence(graph.names[variable], others, parents))
        return found

    def factorization(self) -> str:
        """The joint distribution as a product, such as "P(A) P(B | A)"."""
        graph = self._outline().graph
        return " ".join(
            f"P({graph.names[v]}{_given([graph.names[parent] for parent in graph.parents[v]])})"
            for v in graph.order
        )

    def summary(self) -> str:
        """A readable table of the variables, parents first."""
        network, rows = self._current(), [["variable", "parents", "states"]]
        graph = network.graph
        for variable in graph.order:
            labels = network.vocabulary.labels[variable]
            rest = len(labels) - _MOST_LABELS_SHOWN
            states = _commas(labels[:_MOST_LABELS_SHOWN]) + f" and {rest} more" * (rest > 0)
            parents = _commas([graph.names[parent] for parent in graph.parents[variable]])
            rows.append([str(graph.names[variable]), parents, states])
        return text_table(rows, left=3)


def schema_for(network: Network, variables: Sequence[int], library: str | None) -> Schema:
    """A column for each of these variables."""
    names = tuple(network.vocabulary.names[variable] for variable in variables)
    labels = (network.vocabulary.labels[variable] for variable in variables)
    categories = dict(zip(names, map(label_array, labels), strict=True))
    return Schema(names, names, categories, library)


def _commas(items: Any) -> str:
    return ", ".join(map(str, items))


def _given(parents: list[Hashable]) -> str:
    return f" | {_commas(parents)}" if parents else ""
