"""One pass over partitions, after which their columns can be typed as if they were in memory."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.column_values import Column, Labelled, as_labelled, is_whole
from latently._core.columns import Columns
from latently._core.devices import is_on_device
from latently._core.errors import ColumnError, TooLargeError, listing
from latently._core.partitioned.partitions import (
    Partitions,
    is_partitioned,
    partitions_of,
    starts_of,
)
from latently._core.rows import some_rows
from latently._core.schema import Schema
from latently._core.workers import Workers

MOST_NUMBERS, MOST_LABELS = 2**12, 2**17  # distinct values that are counted in a column
_GLANCE = 512  # cells; fractions that hardly repeat among these are measurements
_WITNESS_CELLS = 2**16


@dataclass(frozen=True)
class _Values:
    """How often each of a column's values occurs, in the order in which they first do."""

    counted: Counter[Any] | Array  # or, of measurements, the first cells as they are
    is_text: bool = False
    declared: bool = False
    is_cut_short: bool = False
    ends: tuple[float, float] = (np.nan, np.nan)  # of numbers; NaN if there is a gap

    @classmethod
    def of(cls, column: Column) -> "_Values":
        if isinstance(column, Labelled):
            return cls._counting(column, bool(column.labels))
        glance = column[:_GLANCE].copy()
        if not is_whole(glance) and len(np.unique(glance)) > _GLANCE / 4:
            return cls(glance[~np.isnan(glance)], is_cut_short=True)
        ends = float(column.min()), float(column.max())
        return replace(cls._counting(as_labelled(column), False), ends=ends)

    @property
    def counts(self) -> Counter[Any]:
        return self.counted if isinstance(self.counted, Counter) else Counter(self.counted.tolist())

    @classmethod
    def _counting(cls, column: Labelled, is_text: bool) -> "_Values":
        most = MOST_LABELS if is_text else MOST_NUMBERS
        counts = np.bincount(column.codes + 1)[1 : most + 1].tolist()
        kept = Counter(dict(zip(column.labels, counts, strict=False)))
        return cls(kept, is_text, column.declared, len(column.labels) > most)

    def __add__(self, other: "_Values") -> "_Values":
        is_text = self.is_text or other.is_text
        if not (isinstance(self.counted, Counter) or is_text):
            return self
        both = np.array([*self.ends, *other.ends])
        ends = float(both.min()), float(both.max())
        if self.is_cut_short and not other.is_text:
            return replace(self, ends=ends)
        counts, most = self.counts + other.counts, MOST_LABELS if is_text else MOST_NUMBERS
        return _Values(
            Counter(dict(islice(counts.items(), most))),
            is_text,
            self.declared or other.declared,
            self.is_cut_short or other.is_cut_short or len(counts) > most,
            ends,
        )

    def witness(self, n_rows: int) -> Column:
        """A short column with these values in about these shares. What repeats still does."""
        if not isinstance(self.counted, Counter):
            return self.counted
        counts = np.array(list(self.counts.values()), np.intp)
        shrink = min(_WITNESS_CELLS / max(counts.sum(), 1), 1.0)
        counts = np.maximum(np.ceil(counts * shrink).astype(np.intp), np.minimum(counts, 2))
        codes = np.repeat(np.arange(len(counts)), counts)
        if self.is_text:
            return Labelled(codes, list(self.counts), self.declared)
        cells = np.array(list(self.counts))[codes]
        if len(cells) == len(counts) and np.isnan(self.ends[0]):
            return np.append(cells, np.nan)  # with a gap, distinct numbers are no id
        return self._as_dense(cells, n_rows) if self.is_cut_short and is_whole(cells) else cells

    def _as_dense(self, cells: Array, n_rows: int) -> Array:
        """The first whole numbers, made to look like row numbers only if all of them do."""
        span = self.ends[1] - self.ends[0] + 1
        if span < n_rows:
            return np.repeat(cells, 2)
        if span == n_rows and len(cells) == len(self.counts):
            return np.arange(len(cells))
        return cells if span < 1.5 * n_rows else np.append(cells, cells.max() + float(len(cells)))


@dataclass(frozen=True, kw_only=True)
class _Located(Labelled):
    """A stand-in whose errors name a row of the partitions, and not one of its own."""

    locate: Callable[[Any], int]

    def first_row(self, label: Any) -> int:
        return self.locate(label)


@dataclass(frozen=True)
class _Survey:
    lengths: list[int]
    head: Any = None  # the first row
    values: Mapping[Hashable, _Values | ColumnError] | None = None

    @classmethod
    def of(cls, data: Any, unread: Collection[Hashable]) -> "_Survey":
        if is_on_device(data):
            raise TypeError("Chunks must lie on the host. To fit on a device, pass one array.")
        if not len(data):
            return cls([0])
        columns, values = Columns(data), dict[Hashable, _Values | ColumnError]()
        for name in columns.names:
            try:
                values[name] = _Values(Counter()) if name in unread else _Values.of(columns[name])
            except ColumnError as error:  # it counts only if the column is modelled
                values[name] = error
        head = some_rows(data, slice(0, 1))
        return cls([len(data)], head.copy() if hasattr(head, "copy") else head, values)

    def __add__(self, other: "_Survey") -> "_Survey":
        lengths = self.lengths + other.lengths
        if self.values is None or other.values is None:
            known = other if self.values is None else self
            return _Survey(lengths, known.head, known.values)
        if self.values.keys() != other.values.keys():
            raise ValueError(
                f"One partition has the columns {listing(self.values)}, and a later one "
                f"{listing(other.values)}."
            )
        values = {name: _either(own, other.values[name]) for name, own in self.values.items()}
        return _Survey(lengths, self.head, values)


def _either(left: _Values | ColumnError, right: _Values | ColumnError) -> _Values | ColumnError:
    if isinstance(left, ColumnError):
        return left
    return right if isinstance(right, ColumnError) else left + right


class PartitionedColumns(Columns):
    """Each column reads as a short stand-in that has the values of all the partitions.

    Those in `unread` are not looked at.
    """

    _cut: tuple[Partitions[dict[str, Any]], list[int]] | None = None

    def __init__(self, data: Any, unread: Any = None) -> None:
        unread = unread if isinstance(unread, list | tuple) else ()
        self.partitions = partitions_of(data)
        with Workers(1) as workers:
            survey = self.partitions.fold(
                lambda part, _: _Survey.of(part, unread), _Survey.__add__, workers
            )
        if survey.values is None:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        super().__init__(survey.head)
        self.lengths, self.n_rows, self._values = survey.lengths, sum(survey.lengths), survey.values

    @property
    def matrix(self) -> None:
        return None

    @property
    def is_float_frame(self) -> bool:
        # A text column that is empty in the first partition has floats there.
        has_text = any(getattr(values, "is_text", False) for values in self._values.values())
        return super().is_float_frame and not has_text

    def __getitem__(self, name: Any) -> Column:
        values = self._values[name]
        if isinstance(values, ColumnError):
            raise values
        column = values.witness(self.n_rows)
        if not isinstance(column, Labelled):
            return column
        locate = functools.partial(self._first_row, name)
        return _Located(column.codes, column.labels, column.declared, locate=locate)

    def _first_row(self, name: Hashable, label: Any) -> int:
        def find(part: Any, start: int) -> int | None:
            column = as_labelled(Columns(part)[name]) if len(part) else None
            return start + column.first_row(label) if column and label in column.labels else None

        rows = self.partitions.collect(find, starts_of(self.lengths)[:-1])
        return next(row for row in rows if row is not None)

    def refuse_uncounted(self, schema: Schema) -> None:
        """Refuse a column of labels that has more of them than were counted."""
        for name in schema.categories:
            if getattr(self._values.get(name), "is_cut_short", False):
                raise TooLargeError(
                    f"Column {name!r} has too many labels for partitioned data. The limits are "
                    f"{MOST_LABELS:,} of text, {MOST_NUMBERS:,} whole numbers, and "
                    f"{_GLANCE // 4} fractions."
                )

    def with_values(self, **by_row: Any) -> tuple[Partitions[dict[str, Any]], list[int]]:
        """Each partition that has rows as {"X": its rows, name: their values}, and the lengths."""
        return self._cut or beside_rows(self.partitions, self.lengths, by_row)

    def recut(self, pieces: Partitions[dict[str, Any]], lengths: list[int]) -> None:
        """Have `with_values` give these, which are the same rows in other partitions."""
        self._cut = pieces, lengths


def first_row(partitions: Partitions[Any]) -> Any:
    """As a table of its own."""
    return partitions.first(lambda part: some_rows(part, slice(0, 1)) if len(part) else None)


def beside_rows(
    partitions: Partitions[Any], lengths: list[int], by_row: Mapping[str, Any]
) -> tuple[Partitions[dict[str, Any]], list[int]]:
    """`with_values`, for values that are in memory, or partitioned in any way."""
    given = {name: values for name, values in by_row.items() if values is not None}
    names, kept = ("X", *given), [length for length in lengths if length]
    each = [_cut_like(name, values, lengths) for name, values in given.items()]
    pieces = partitions.map(lambda *own: dict(zip(names, own, strict=True)), *each)
    return pieces.recut(lengths, kept), kept


def _cut_like(name: str, values: Any, lengths: list[int]) -> Any:
    if is_partitioned(values) and not hasattr(values, "__dask_graph__"):
        return partitions_of(values)  # of the same chunks, or else it is refused
    if not is_partitioned(values):
        values = np.asarray(values) if isinstance(values, list | tuple) else values
        if isinstance(values, str):
            raise ValueError(f"{name} takes a value a row, as in X[{values!r}].")
        if np.ndim(values) == 0:
            return [values] * len(lengths)
    parts = partitions_of(values) if is_partitioned(values) else None
    own = [len(values)] if parts is None else parts.collect(len)
    if sum(own) != sum(lengths):
        raise ValueError(f"X has {sum(lengths):,} rows, but {name} has {sum(own):,}.")
    if parts is None:
        return [some_rows(values, slice(*rows)) for rows in pairwise(starts_of(lengths))]
    return parts if own == lengths else parts.recut(own, lengths)
