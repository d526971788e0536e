"""A checked network: its variables' names and labels, its graph, and its tables."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError, listing
from latently.bayesnet.exact import Evidence, Inference
from latently.bayesnet.graph import Graph
from latently.bayesnet.labels import SETS, checked_labels, find, is_missing, is_several, repeats

ROUNDING = 2e-3  # how far from 1 a row may sum; published tables often have three digits


class RowError(ValueError):
    """A row of a table is not a distribution. `row` counts with the last parent fastest."""

    def __init__(self, message: str, variable: Hashable, row: int) -> None:
        super().__init__(message, variable, row)
        self.variable, self.row = variable, row

    def __str__(self) -> str:
        return str(self.args[0])


class Vocabulary:
    """Variables and their states by name. Each also answers to its spelling as text."""

    def __init__(self, states: Mapping[Hashable, Any]) -> None:
        self.names = tuple(states)
        self.labels = [checked_labels(name, labels) for name, labels in states.items()]
        self._variables = _numbered(self.names)

    @cached_property
    def codes(self) -> list[dict[Any, int]]:
        """For each variable, the number of each of its labels."""
        return list(map(_numbered, self.labels))

    def variable(self, name: Any) -> int:
        """The number of a variable."""
        if (found := find(name, self._variables)) is None:
            raise ValueError(
                f"There is no variable {name!r}. The variables are {listing(self.names, 40)}."
            )
        return found

    def variables(self, names: Any) -> list[int]:
        """The numbers of one variable, or of several different ones."""
        is_list = isinstance(names, list)
        if not is_list and (not is_several(names) or find(names, self._variables) is not None):
            return [self.variable(names)]
        found = list(map(self.variable, names))
        if repeated := repeats(found):
            raise ValueError(f"{self.names[repeated[0]]!r} is named more than once.")
        return sorted(found) if isinstance(names, SETS) else found

    def state(self, variable: int, label: Any) -> int:
        """The number of one of a variable's states."""
        found = find(label, self.codes[variable])
        if found is None:
            raise ValueError(
                f"{self.names[variable]!r} has no state {label!r}. "
                f"Its states are {listing(self.labels[variable], 40)}."
            )
        return found

    def evidence(self, given: Any) -> Evidence:
        """Evidence from {name: label}. Weights in place of a label are a likelihood."""
        if given is not None and not hasattr(given, "items"):
            raise ValueError(f"Evidence must be a dict of labels by name; got {given!r}.")
        states, likelihoods, log_scale = {}, {}, 0.0
        for name, value in () if given is None else given.items():
            variable = self.variable(name)
            if variable in states or variable in likelihoods:
                raise ValueError(f"{self.names[variable]!r} is named more than once.")
            if (state := find(value, self.codes[variable])) is not None:
                states[variable] = state
            elif is_several(value):
                weights = self._likelihood(variable, value)
                peak = weights.max()
                likelihoods[variable] = weights / peak if peak else weights
                log_scale += math.log(peak) if peak else 0.0
            elif not is_missing(value):
                self.state(variable, value)
        return Evidence(states, likelihoods, log_scale)

    def impossible(self, evidence: Evidence) -> ImpossibleEvidenceError:
        """The error for evidence of probability zero."""
        shown = [f"{self.names[v]}={self.labels[v][s]}" for v, s in evidence.states.items()]
        shown += [f"a likelihood on {self.names[v]}" for v in evidence.likelihoods]
        return ImpossibleEvidenceError(f"The evidence has probability zero: {listing(shown)}.")

    def _likelihood(self, variable: int, value: Any) -> Array:
        labels = self.labels[variable]
        if hasattr(value, "items"):
            by_state = {self.state(variable, label): weight for label, weight in value.items()}
            value = [by_state.get(state, np.nan) for state in range(len(labels))]
        weights = _numbers(value)
        if weights is None or weights.shape != (len(labels),) or not _are_weights(weights).all():
            raise ValueError(
                f"A likelihood on {self.names[variable]!r} needs a finite weight of at least 0 "
                f"for each of {listing(labels)}; got {value!r}."
            )
        return weights

    def graph(self, parents: Mapping[Hashable, Any]) -> Graph:
        """The graph in which these variables have these parents, and the others none."""
        numbered: list[list[int]] = [[]] * len(self.names)
        for name, some in parents.items():
            if isinstance(some, SETS) and len(some) > 1:
                raise ValueError(
                    f"The parents of {name!r} must be a list, in the order of its table's axes."
                )
            numbered[self.variable(name)] = self.variables(some)
        return Graph(list(map(len, self.labels)), numbered, self.names)

    def checked_tables(self, graph: Graph, given: Mapping[int, Any]) -> dict[int, Array]:
        """Fresh, flat copies of some of a caller's tables, with any rounding normalised away."""
        cells = self.checked_cells(graph, given) if given else graph.uniform
        return {variable: cells[graph.cell_spans[variable]] for variable in given}

    def checked_cells(self, graph: Graph, given: Mapping[int, Any]) -> Array:
        """The same as all the cells. Tables that are not given are uniform."""
        cells = graph.uniform.copy() if len(given) < len(graph) else np.empty(graph.n_cells)
        for variable, table in given.items():
            cells[graph.cell_spans[variable]] = self._shaped(graph, variable, table).ravel()
        with np.errstate(all="ignore"):
            totals = np.add.reduceat(cells, graph.row_starts)
        errors = np.abs(totals - 1)
        if not (errors.max() <= ROUNDING + 1e-12 and cells.min() >= 0):
            raise self._bad_row(graph, cells, totals)
        return cells / np.where(errors > 1e-14, totals, 1.0).repeat(graph.row_lengths)

    def _shaped(self, graph: Graph, variable: int, value: Any) -> Array:
        shape, table = graph.shapes[variable], _numbers(value)
        if table is not None and table is not value and hasattr(value, "axes"):
            table = self._by_label(graph.families[variable], table, value.axes)
        if table is None or table.shape != shape:
            axes = listing(self.names[member] for member in graph.families[variable])
            got = "something else" if table is None else table.shape
            raise ValueError(
                f"The table of {self.names[variable]!r} must be numbers of shape {shape}, with an "
                f"axis for each of {axes}; got {got}."
            )
        return table

    def _bad_row(self, graph: Graph, cells: Array, totals: Array) -> RowError:
        """The error for the first row that is no distribution."""
        is_sound = np.logical_and.reduceat(_are_weights(cells), graph.row_starts)
        place = np.argmin(is_sound & (np.abs(totals - 1) <= ROUNDING + 1e-12))
        start, width = graph.row_starts[place], graph.row_lengths[place]
        variable = int(graph.packed.starts.searchsorted(start, "right")) - 1
        name, row = self.names[variable], int(start - graph.cell_spans[variable].start) // width
        strays = [cell for cell in cells[start : start + width] if not _are_weights(cell)]
        fault = f"holds {strays[0]:g}" if strays else f"sums to {totals[place]:.6g}, not 1"
        parents = {self.names[p]: self.labels[p] for p in graph.parents[variable]}
        return RowError(f"{describe_row(name, parents, row)} {fault}.", name, int(row))

    def _by_label(self, family: Sequence[int], values: Array, axes: Sequence[Any]) -> Array:
        """A pandas table, arranged by its labels. An axis that has none is taken in order."""
        import pandas as pd

        names = {self.names[member]: member for member in family}
        levels = [
            (place, axis.get_level_values(level))
            for place, axis in enumerate(axes)
            for level in range(axis.nlevels)
        ]
        if len(levels) != len(family):
            raise ValueError(
                f"A pandas table of {self.names[family[-1]]!r} needs a level of labels for each of "
                f"{listing(names)}; it has {len(levels)}."
            )
        named = [find(labels.name, names) for _, labels in levels]
        unnamed = (member for member in family if member not in named)
        table, codes = np.zeros([len(self.labels[member]) for member in family]), {}
        for found, (place, labels) in zip(named, levels, strict=True):
            member = next(unnamed) if found is None or found in codes else found
            is_bare = isinstance(labels, pd.RangeIndex) and labels.name is None
            if is_bare and labels.tolist() == list(range(len(self.labels[member]))):
                labels = self.labels[member]
            along = np.array([self.state(member, label) for label in labels], np.intp)
            codes[member] = along.reshape(-1, *[1] * (len(axes) - 1 - place))
        np.add.at(table, tuple(codes[member] for member in family), values)
        return table


@dataclass(frozen=True, eq=False)
class Network:
    """The joint distribution Π p(variable | parents)."""

    vocabulary: Vocabulary
    inference: Inference
    cells: Array

    @classmethod
    def from_params(cls, states: Any, parents: Any, tables: Any) -> "Network":
        """A network from a caller's parameters, which are checked."""
        if not by_name("states", states):
            raise ValueError("A network needs at least one variable.")
        vocabulary = Vocabulary(states)
        graph = vocabulary.graph(by_name("parents", parents))
        given = {
            vocabulary.variable(name): table for name, table in by_name("tables", tables).items()
        }
        if absent := [name for v, name in enumerate(vocabulary.names) if v not in given]:
            raise ValueError(f"There is no table for {listing(absent)}.")
        return cls(vocabulary, Inference(graph), vocabulary.checked_cells(graph, given))

    @property
    def graph(self) -> Graph:
        return self.inference.graph

    @cached_property
    def _zeros(self) -> Array:
        return self.graph.zeros(self.cells)

    def joint(self, variables: Sequence[int], evidence: Evidence) -> Array | None:
        """The posterior with an axis for each variable, or None if the evidence is impossible."""
        return self.inference.joint(self.cells, variables, evidence, self._zeros)

    def states(self) -> dict[Hashable, list[Any]]:
        """A fresh list of each variable's labels."""
        return dict(zip(self.vocabulary.names, map(list, self.vocabulary.labels), strict=True))

    def parents(self) -> dict[Hashable, list[Hashable]]:
        """A fresh list of each variable's parents."""
        names = self.vocabulary.names
        return {names[v]: [*map(names.__getitem__, s)] for v, s in enumerate(self.graph.parents)}

    def edges(self) -> list[tuple[Hashable, Hashable]]:
        """Each (parent, child), by name."""
        names = self.vocabulary.names
        return [(names[parent], names[child]) for parent, child in self.graph.edges]

    def parameters(self) -> dict[str, dict[Hashable, Any]]:
        """Fresh copies of what `from_params` takes."""
        tables = self.graph.tables(self.cells)
        return {"states": self.states(), "parents": self.parents(), "tables": tables}

    def refusal(self, evidence: Evidence, problem: str) -> ValueError:
        """The error of a sampler that fails, unless the evidence proves to be impossible."""
        if self.inference.quick_log_probability(self.cells, evidence) == -math.inf:
            return self.vocabulary.impossible(evidence)
        return ValueError(problem)

    def intervened(self, interventions: Any) -> "Network":
        """The network in which these variables lose their parents and are set to these states."""
        forced = self.vocabulary.evidence(interventions)
        if forced.likelihoods:
            raise ValueError("An intervention sets each variable to one state; got weights.")
        graph, states = self.graph, forced.states
        tables = [self.cells[span] for span in graph.cell_spans]
        for variable, state in states.items():
            tables[variable] = (np.arange(graph.sizes[variable]) == state).astype(float)
        parents = [() if v in states else some for v, some in enumerate(graph.parents)]
        return Network(
            self.vocabulary, Inference(graph.with_parents(parents)), np.concatenate(tables)
        )


def describe_row(name: Hashable, parents: Mapping[Hashable, Sequence[Any]], row: int) -> str:
    """A row of a variable's table, by the labels of its parents."""
    states = np.unravel_index(row, [len(labels) for labels in parents.values()])
    pairs = (
        f"{parent}={parents[parent][int(k)]}" for parent, k in zip(parents, states, strict=True)
    )
    return f"The row of {name!r}" + (f" given {', '.join(pairs)}" if parents else "")


def by_name(what: str, value: Any) -> Mapping[Any, Any]:
    """A setting that must be a dict. None is an empty one."""
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{what} must be a dict by name; got {type(value).__name__}.")
    return value or {}


def _numbered(items: Sequence[Any]) -> dict[Any, int]:
    return {item: place for place, item in enumerate(items)}


def _numbers(value: Any) -> Array | None:
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        return None


def _are_weights(values: Array) -> Array:
    return (values >= 0) & (values < np.inf)
