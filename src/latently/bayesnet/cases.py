"""Tables of data as cases of a network's variables."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.column_types import infer_type
from latently._core.column_values import Column, Labelled, is_boolean
from latently._core.columns import MOST_NUMBER_LABELS, Columns
from latently._core.errors import ColumnError, listing
from latently._core.schema import Schema, label_array, sorted_labels
from latently._core.table import Table
from latently.bayesnet.labels import as_number, find, spelling
from latently.bayesnet.network import Vocabulary

_MOST_NUMBERS = 2**62
_FEW_ROWS = 32  # whose cells are quicker to look up than a column is to encode
_PLAIN_TYPES = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Cases:
    """Weighted cases, each with the row of the caller's data that it first came from."""

    codes: Array  # (variables, cases) int32, -1 where unobserved
    weights: Array
    rows: Array

    @classmethod
    def from_table(cls, table: Table, variables: Sequence[int], n_variables: int) -> Self:
        """The rows of a table whose columns are these variables. The others are unobserved."""
        codes, columns = np.empty((n_variables, len(table)), np.int32), table.values.T
        if list(variables) == list(range(n_variables)):
            np.fmax(columns, -1, out=codes, casting="unsafe")
        else:
            codes.fill(-1)
            for variable, column in zip(variables, columns, strict=True):
                np.fmax(column, -1, out=codes[variable], casting="unsafe")
        weights = table.row_weights
        return cls(codes, weights, np.arange(len(table)))

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_gappy(self) -> Array:
        """Whether each case lacks any variable."""
        return self.codes.min(axis=0) < 0

    @property
    def unseen(self) -> list[int]:
        """The variables that no case shows."""
        return np.flatnonzero(self.codes.max(axis=1) < 0).tolist()

    @property
    def is_underweight(self) -> bool:
        """Whether the weights are too small to be counts, as when they are scaled to sum to 1."""
        return bool(self.weights.sum() < min(len(self), 2) - 1e-9)

    def take(self, places: Array) -> "Cases":
        """A copy of some of the cases."""
        return Cases(self.codes.take(places, axis=1), self.weights[places], self.rows[places])

    def counted(self) -> "Cases":
        """The cases that have any weight."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    def distinct(self, sizes: Sequence[int]) -> "Cases":
        """Each case once, with the weight of all its copies."""
        if not len(self):
            return self
        groups, count = _number_cases(self.codes, sizes)
        firsts = np.empty(count, np.intp)
        firsts[groups[::-1]] = np.arange(len(groups))[::-1]
        kept = self.take(firsts)
        return Cases(kept.codes, np.bincount(groups, self.weights), kept.rows)


def _number_cases(codes: Array, sizes: Sequence[int]) -> tuple[Array, int]:
    """A number from 0 for each case, which equal cases share, and how many there are."""
    numbers, bound = np.zeros(codes.shape[1], np.int64), 1
    for column, size in zip(codes, sizes, strict=True):
        if bound * (size + 1) > _MOST_NUMBERS:
            numbers, bound = _renumber(numbers)
        numbers *= size + 1  # a gap is one more state
        numbers += column
        bound *= size + 1
    return _renumber(numbers)


def _renumber(numbers: Array) -> tuple[Array, int]:
    import pandas as pd

    codes, distinct = pd.factorize(numbers)
    return codes, len(distinct)


def discrete_labels(columns: Columns, name: Hashable, is_declared: bool) -> list[Any]:
    """A column's labels, in order. Measurements are refused unless declared to be labels."""
    column = columns[name]
    if not is_declared and infer_type(name, column) == "numeric":
        assert not isinstance(column, Labelled)
        if np.isinf(column).any():
            raise ColumnError(name, "holds infinity", row=int(np.isinf(column).argmax()))
        problem = (
            f"is continuous (fractions, or more than {MOST_NUMBER_LABELS} distinct numbers), but "
            "a network's variables are discrete. Bin it first"
        )
        raise ColumnError(name, problem, ("ignore", "categorical"))
    labels = sorted_labels(name, columns.labelled(name).labels)
    if not labels:
        raise ColumnError(name, "has no values", ("ignore",))
    return labels


def find_sources(
    schema: Schema, vocabulary: Vocabulary, columns: Columns, optional: Collection[int] = ()
) -> dict[int, Hashable]:
    """The data's column for each variable that has one.

    A frame may lack variables, or have other columns. Both at once look like a misspelling.
    """
    if columns.frame is not None and columns.names == vocabulary.names:
        return dict(enumerate(columns.names))
    exact = set(vocabulary.names).intersection(columns.names)
    if columns.frame is not None and len(exact) == len(columns.names):
        return {variable: name for variable, name in enumerate(vocabulary.names) if name in exact}
    known = set(map(spelling, (*schema.input_names, *vocabulary.names)))
    strangers = [name for name in columns.names if spelling(name) not in known]
    if columns.frame is None or (schema.library is None and strangers):
        variables = map(vocabulary.variable, schema.names)
        return dict(zip(variables, schema.locate(columns, "BayesianNetwork"), strict=True))
    alike = {spelling(name): name for name in columns.names if name not in exact}
    sources = {
        variable: name if name in exact else alike[spelling(name)]
        for variable, name in enumerate(vocabulary.names)
        if name in exact or spelling(name) in alike
    }
    accounted_for = {vocabulary.names[variable] for variable in (*sources, *optional)}
    refuse_misspelling([name for name in schema.names if name not in accounted_for], strangers)
    return sources


def refuse_misspelling(absent: Sequence[Hashable], strangers: Sequence[Hashable]) -> None:
    """Refuse data that lacks some variables while it has columns that the network does not know."""
    if absent and strangers:
        raise ValueError(
            f"X lacks the column(s) {listing(absent)}, and has the unknown {listing(strangers)}. "
            "Rename or drop the unknown ones; absent variables then count as unobserved."
        )


def look_up(
    vocabulary: Vocabulary, columns: Columns, sources: Mapping[int, Hashable]
) -> Array | None:
    """The sources' codes, (sources, rows), if the rows are few and each cell is a state or a gap.

    Anything else needs a schema, which matches other spellings and words the errors.
    """
    cells = columns.cells(list(sources.values())) if columns.n_rows <= _FEW_ROWS else None
    if not cells or not _PLAIN_TYPES.issuperset(map(type, chain.from_iterable(cells))):
        return None
    if not {math.inf, -math.inf}.isdisjoint(chain.from_iterable(cells)):
        return None
    try:
        codes = [
            -1 if cell is None or cell != cell else vocabulary.codes[variable][cell]
            for variable, column in zip(sources, cells, strict=True)
            for cell in column
        ]
    except KeyError:
        return None
    return np.array(codes, np.int32).reshape(len(sources), -1)


def schema_of(vocabulary: Vocabulary, columns: Columns, sources: Mapping[int, Hashable]) -> Schema:
    """How to encode these columns as the states of their variables."""
    categories = {
        source: label_array(_as_written(vocabulary.labels[variable], columns[source]))
        for variable, source in sources.items()
    }
    library = None if columns.frame is None else columns.frame.implementation.value
    return Schema(tuple(sources.values()), columns.names, categories, library)


def _as_written(labels: Sequence[Any], column: Column) -> Sequence[Any]:
    """The labels as this column writes them: a file's states, for one, are always text."""
    if not isinstance(column, Labelled):
        has_digits = any(isinstance(label, str) and label[-1:].isdigit() for label in labels)
        if not has_digits or np.isnan(column).all():
            return labels
        numbers = list(map(as_number, labels))
        return numbers if len(set(numbers)) == len(labels) else labels
    if set(labels).issuperset(column.labels):
        return labels
    known = {label: code for code, label in enumerate(labels)}
    others = [label for label in column.labels if label not in known]
    if any(map(is_boolean, [*labels, *others])):  # a schema matches those itself
        return labels
    # States that the column does not show take its kind too, as they may fill its gaps.
    written = list(map(str if isinstance(others[0], str) else as_number, labels))
    for label in others + [label for label in column.labels if label in known]:
        if (code := find(label, known)) is not None:
            written[code] = label
    return written if len(set(written)) == len(labels) else labels
