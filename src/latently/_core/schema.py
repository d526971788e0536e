"""What a model remembers of its columns, and how data is matched to that."""

import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.column_types import ColumnType, as_numbers
from latently._core.column_values import Labelled, as_boolean, is_boolean, refuse_two_types
from latently._core.columns import Columns
from latently._core.devices import beside, is_on_device, namespace, to_host
from latently._core.errors import ColumnError, listing
from latently._core.spellings import texts_by_number

LARGEST_NUMBER = 1e140  # so that sums of squares cannot overflow
_INFINITIES = frozenset((np.inf, -np.inf))
_NUMBERS_AND_BOOLEANS = (int, float, np.number, np.bool_)


class LabelCodes(dict[Any, int]):
    """Each label's place among some."""

    @classmethod
    def of(cls, labels: Array) -> "LabelCodes":
        """For the labels in this order."""
        return cls(zip(labels.tolist(), itertools.count()))

    @cached_property
    def texts(self) -> dict[float, str]:
        """The label that spells each number."""
        return texts_by_number(self)

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The inverse of `texts`."""
        return {text: number for number, text in self.texts.items()}

    def respelled(self, label: Any) -> int | None:
        """The code of the text that spells this boolean or number, or of the boolean it spells."""
        if (truth := as_boolean(label)) is None:
            return self.get(self.texts.get(label)) if isinstance(label, int | float) else None
        matches = (
            code
            for other, code in self.items()
            if as_boolean(other) is truth and is_boolean(other) != is_boolean(label)
        )
        return next(matches, None)


@dataclass(frozen=True)
class Schema:
    """The modelled columns, in order. Those in `categories` are held as codes."""

    names: tuple[Hashable, ...]
    input_names: tuple[Hashable, ...]  # ignored columns too
    categories: Mapping[Hashable, Array] = field(default_factory=dict)
    library: str | None = None  # of the frame; None for an array
    # Passed on by `replace`, as a large vocabulary takes longer to index than a few rows to read.
    _indexes: dict[Hashable, tuple[Array, LabelCodes]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        for name, labels in self.categories.items():
            if len(self.label_codes(name)) < len(labels):
                raise ColumnError(name, f"has labels that repeat: {listing(labels.tolist())}")

    def label_codes(self, name: Hashable) -> LabelCodes:
        """The code of each of a column's labels."""
        labels, kept = self.categories[name], self._indexes.get(name)
        if kept is None or kept[0] is not labels:
            kept = self._indexes[name] = labels, LabelCodes.of(labels)
        return kept[1]

    @classmethod
    def learn(
        cls,
        columns: Columns,
        types: Mapping[Hashable, ColumnType],
        declared: Mapping[Hashable, Sequence[Any]],
    ) -> "Schema":
        """The schema for these types. Categories are the sorted labels, unless `declared`."""
        categories = {
            name: label_array(
                declared[name]
                if name in declared
                else sorted_labels(name, columns.labelled(name).labels)
            )
            for name, kind in types.items()
            if kind == "categorical"
        }
        library = None if columns.frame is None else columns.frame.implementation.value
        names = columns.names if tuple(types) == columns.names else tuple(types)
        return cls(names, columns.names, categories, library)

    @property
    def types(self) -> dict[Hashable, str]:
        """Each input column's type: "numeric", "categorical" or "ignored"."""
        types = dict.fromkeys(self.names, "numeric")
        if self.names != self.input_names:
            types = dict.fromkeys(self.input_names, "ignored") | types
        types.update(dict.fromkeys(self.categories, "categorical"))
        return types

    @property
    def places(self) -> dict[Hashable, int]:
        """Where each modelled column is held, in the input's order. Groups reorder them."""
        held = {name: place for place, name in enumerate(self.names)}
        return {name: held[name] for name in self.input_names if name in held}

    def title(self, name: Hashable) -> str:
        """A column's name in a table or a figure."""
        return f"column {name}" if self.library is None else str(name)

    def select(self, places: Sequence[int]) -> "Schema":
        """The schema of some of the modelled columns."""
        names = tuple(self.names[place] for place in places)
        categories = {name: self.categories[name] for name in names if name in self.categories}
        return replace(self, names=names, categories=categories)

    def among(self, columns: Columns, reserved: Collection[Hashable]) -> "Schema":
        """The schema for data that has gained columns of ids or times, and is matched by place."""
        if not reserved or (self.library is not None and columns.frame is not None):
            return self
        others = [name for name in columns.names if name not in reserved]
        if len(others) != len(self.names):
            return self
        modelled = dict(zip(others, self.places, strict=True))
        return replace(self, input_names=tuple(modelled.get(n, object()) for n in columns.names))

    def locate(self, columns: Columns, owner: str) -> list[Hashable]:
        """What the data calls each modelled column: by name if both have names, else by place."""
        if columns.names == self.input_names:
            return list(self.names)
        if self.library is not None and columns.frame is not None:
            present = set(columns.names)
            absent = [name for name in self.names if name not in present]
            if absent:
                has = f"It has {listing(columns.names)}."
                if is_pandas_series(columns.data) and absent[0] in columns.data.index:
                    has = "A series is one column. For one row, pass frame.iloc[[row]]."
                raise ValueError(f"X lacks the column(s) {listing(absent)}. {has}")
            return list(self.names)
        if self.names == self.input_names and len(columns.names) == len(self.names):
            return list(columns.names)
        for expected in (self.input_names, self.places):
            if len(columns.names) == len(expected):
                called = dict(zip(expected, columns.names, strict=True))
                return [called[name] for name in self.names]
        hint = " Reshape your data if it is one row." if len(columns.names) == 1 else ""
        raise ValueError(
            f"X has {len(columns.names)} features, but {owner} is expecting "
            f"{len(self.input_names)} features as input.{hint}"
        )

    def takes_as_is(self, columns: Columns, owner: str) -> bool:
        """Whether the data needs no encoding, and so no copy."""
        is_plain = columns.matrix is not None and not self.categories
        if is_plain and columns.names is self.input_names is self.names:  # as for any wide array
            return True
        return is_plain and tuple(self.locate(columns, owner)) == columns.names

    def encode(
        self,
        columns: Columns,
        owner: str,
        unknown_is_missing: bool = False,
        weights: Array | None = None,
    ) -> Array:
        """The modelled columns as floats (n, d), with NaN where missing. Copies at most once.

        An unseen label that only rows of no weight have passes for the first one.
        """
        if self.takes_as_is(columns, owner):
            assert columns.matrix is not None
            return columns.matrix
        sources = self.locate(columns, owner)
        if not self.categories and (numbers := columns.numbers(sources)) is not None:
            return numbers
        if columns.is_on_device:
            if self.categories:
                raise TypeError("Columns of labels cannot be modelled on a device.")
            matrix = columns.matrix
            return namespace(matrix).take(matrix, beside(matrix, sources), axis=1)
        single = not self.categories and all(
            getattr(columns[source], "dtype", None) == np.float32 for source in sources
        )
        values = np.empty((len(sources), columns.n_rows), np.float32 if single else np.float64)
        for name, source, cells in zip(self.names, sources, values, strict=True):
            if name not in self.categories:
                cells[:] = as_numbers(name, columns[source])
            else:
                column = columns.labelled(source)
                codes = _codes(name, column, self.label_codes(name), unknown_is_missing, weights)
                codes.take(column.codes, out=cells, mode="wrap")
        return values.T

    def scan(self, values: Array) -> bool:
        """Whether any cell is missing. Infinite and enormous ones are refused."""
        if is_on_device(values):
            xp = namespace(values)
            if max(-float(xp.min(values)), float(xp.max(values))) <= LARGEST_NUMBER:
                return False
            values = to_host(values)  # to find the cell
        squares = float(np.einsum("ij,ij->", values, values))
        if squares < LARGEST_NUMBER:
            return False  # the usual case, in one pass
        low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        if max(-float(low), float(high)) > LARGEST_NUMBER:
            row, place = np.argwhere(np.abs(values) > np.float64(LARGEST_NUMBER))[0]
            value = values[row, place]
            size = "infinity" if np.isinf(value) else f"{value:g}, past the limit of 1e140"
            raise ColumnError(self.names[place], f"holds {size}", row=row)
        return math.isnan(squares)


def sorted_labels(name: Hashable, labels: Collection[Any]) -> list[Any]:
    """A column's labels in order, numbers before text."""
    if set(map(type, labels)) in ({str}, {int}):
        return sorted(labels)
    refuse_two_types(name, labels)
    return sorted(labels, key=_label_order)


def _label_order(label: Any) -> tuple[int, Any]:
    return (0, label) if isinstance(label, int | float | np.number) else (1, str(label))


def given_schema(columns: Sequence[Hashable] | None, count: int) -> Schema:
    """The numeric columns of a model that is built from its parameters."""
    names = tuple(
        range(count) if columns is None else [columns] if isinstance(columns, str) else columns
    )
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"columns must be {count} different names; got {columns!r}.")
    return Schema(names, names, library=None if columns is None else "pandas")


def label_array(labels: Sequence[Any]) -> Array:
    """The labels as an array, each as it was written."""
    kinds = set(map(type, labels))
    if len(kinds) == 1 and issubclass(kinds.pop(), _NUMBERS_AND_BOOLEANS):
        array = np.array(labels)
        if array.dtype.kind != "f" or not isinstance(labels[0], int):
            return array
        if min(labels) >= 0:  # such as hashes, of which NumPy makes floats
            return np.array(labels, np.uint64)
    return np.fromiter(labels, dtype=object, count=len(labels))


def _codes(
    name: Hashable,
    column: Labelled,
    known: LabelCodes,
    unknown_is_missing: bool,
    weights: Array | None,
) -> Array:
    """The code of each of the column's labels, and then NaN, for its gaps."""
    codes = [*map(known.get, column.labels), np.nan]
    if infinite := _INFINITIES.intersection(column.labels):
        raise ColumnError(name, "holds infinity", row=min(map(column.first_row, infinite)))
    for place, label in enumerate(column.labels if None in codes else ()):
        if codes[place] is None:
            codes[place] = known.respelled(label)
        if codes[place] is not None or unknown_is_missing:
            continue
        counts = (column.codes == place) & (True if weights is None else weights > 0)
        if not counts.any():
            codes[place] = 0
        else:
            raise ColumnError(
                name,
                f"holds the unseen label {label!r}; its labels are {listing(known)}. "
                'With handle_unknown="missing", such cells count as missing',
                row=int(counts.argmax()),
            )
    return np.array(codes, dtype=np.float64)
