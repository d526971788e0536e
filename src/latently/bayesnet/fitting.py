"""The steps around a fit: reading its cases before, and arranging its results after."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.columns import Columns
from latently._core.errors import listing, warn
from latently._core.schema import Schema
from latently._core.table import Table
from latently.bayesnet.cases import Cases
from latently.bayesnet.exact import Evidence, Inference
from latently.bayesnet.graph import Graph
from latently.bayesnet.network import Vocabulary, by_name

_SAMPLE_ROWS = 8000


def fitted_schema(
    vocabulary: Vocabulary, columns: Columns, sources: Mapping[int, Hashable]
) -> Schema:
    """The columns of the fit, under their variables' names."""
    called = {source: vocabulary.names[variable] for variable, source in sources.items()}
    declared = {vocabulary.names[v]: vocabulary.labels[v] for v in sources}
    schema = Schema.learn(columns, dict.fromkeys(declared, "categorical"), declared)
    if all(source == name for source, name in called.items()):
        return schema
    input_names = tuple(called.get(name, name) for name in columns.names)
    return Schema(schema.names, input_names, schema.categories, "pandas")


def case_reader(
    vocabulary: Vocabulary, sources: Mapping[int, Hashable]
) -> Callable[[Table], Cases]:
    """A function from a table of these columns to its cases that have any weight."""
    variables, count = list(sources), len(vocabulary.names)
    return lambda table: Cases.from_table(table, variables, count).counted()


def sample_of(table: Table) -> Table:
    """Rows from all over a partitioned table, on which to compare starts."""
    table = table.without_weightless()
    rows = np.unique(np.linspace(0, len(table) - 1, _SAMPLE_ROWS).astype(np.intp))
    sample = table.take(rows)
    return replace(sample, weights=sample.as_block().row_weights * len(table) / len(rows))


def warn_of_guesses(
    graph: Graph, cases: Cases, started: Collection[int], hidden: Any, prior: Any
) -> None:
    """Warn the caller of `fit` where something other than the data will decide the tables."""
    unseen = (graph.names[v] for v in cases.unseen if v not in started)
    if guessed := [name for name in unseen if name not in by_name("hidden", hidden)]:
        warn(
            f"No row shows {listing(guessed)}, so the fit cannot tell which state has which "
            "label. Give the data or a table in init, or declare it in hidden=.",
        )
    if cases.is_underweight and isinstance(prior, str):
        warn(
            f"The weights sum to {cases.weights.sum():g}. They count rows, so the prior swamps "
            "them. Scale them to sum to the number of observations, or use prior=None.",
        )


def running_totals(graph: Graph, counts: Array, weight: float) -> dict[str, Any]:
    """The attributes from which `partial_fit` goes on."""
    return {"statistics_": {"values": graph.tables(counts)}, "n_samples_seen_": weight}


def by_falling_weight(
    inference: Inference, cells: Array, counts: Array, hidden: Sequence[int]
) -> tuple[Array, Array]:
    """The same tables and counts, with each hidden variable's likeliest state first."""
    graph, cells, counts = inference.graph, cells.copy(), counts.copy()
    for variable in hidden:
        weights = inference.joint(cells, [variable], Evidence({}, {}))
        assert weights is not None
        order = np.argsort(-weights, kind="stable")
        for member, values in product([variable, *graph.children[variable]], (cells, counts)):
            table = graph.table(values, member)
            table[:] = table.take(order, axis=graph.families[member].index(variable))
    return cells, counts
