"""Checked, numeric rows, and the blocks in which models work through them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.devices import as_float64, beside, is_on_device, namespace, to_host
from latently._core.errors import ColumnError
from latently._core.partitioned.partitions import Held, Merge, Partitions
from latently._core.schema import Schema
from latently._core.transpose import fortran_copy
from latently._core.workers import Workers

_BLOCK_CELLS = 2**18  # of data and of results a block, so that both stay in cache
DEVICE_BLOCK_CELLS = 2**26
_LEAST_BLOCK_ROWS = 256
LONG_ROW = 32  # cells, from which NumPy and BLAS are as quick along rows as along columns
_KEPT_CELLS = 2**19  # a table this small keeps its blocks between passes


class Block(NamedTuple):
    """Some consecutive rows. If the table lies on a device, so do their arrays."""

    X: Array  # (n, d) float64, with the row index innermost unless any layout would do
    weights: Array | None
    rows: slice
    y: Any = None  # the rows' targets

    @property
    def row_weights(self) -> Array:
        """The weights, which are ones if none were given."""
        if self.weights is not None:
            return self.weights
        if scipy.sparse.issparse(self.X):
            return np.ones(self.X.shape[0])
        xp = namespace(self.X)
        return xp.ones(self.X.shape[0], dtype=xp.float64, device=self.X.device)


@dataclass(frozen=True)
class Table:
    """Rows as numbers: codes for labels, and NaN for missing cells."""

    schema: Schema
    values: Array  # may be the caller's own array, so it is never written to
    weights: Array | None = None
    places: Sequence[int] | None = None  # the columns of `values` that count, if not all
    targets: Array | None = None  # of a supervised model, with the row on the first axis
    earlier_range: Array | None = None  # (2, d): of the batches before this one, in `partial_fit`

    @classmethod
    def empty(cls, schema: Schema) -> "Table":
        """A table of no rows."""
        return cls(schema, np.empty((0, len(schema.names))))

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        """Tables in memory, of the same columns, end to end."""
        fields = zip(*((t.values, t.weights, t.targets) for t in tables), strict=True)
        values, weights, targets = (None if f[0] is None else np.concatenate(f) for f in fields)
        assert values is not None
        return replace(tables[0], values=values, weights=weights, targets=targets)

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def is_in_memory(self) -> bool:
        """Whether `values` is a NumPy array, as opposed to lying on a device or in partitions."""
        return isinstance(self.values, np.ndarray)

    @property
    def parts(self) -> Partitions["Table"]:
        """The tables that make this one up."""
        return Held([self])

    @property
    def part_rows(self) -> list[slice]:
        """The rows that each of `parts` has."""
        return [slice(0, len(self))]

    @property
    def total_weight(self) -> float:
        """The number of rows, counted by weight."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def row_weights(self) -> Array:
        """The weights, which are ones if none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def as_block(self) -> Block:
        """All the rows at once, on the host."""
        return Block(self.read(), self.weights, slice(0, len(self)), self.targets)

    def select(self, places: Sequence[int]) -> "Table":
        """Some of the columns, without copying."""
        chosen = places if self.places is None else [self.places[place] for place in places]
        return replace(self, schema=self.schema.select(places), places=chosen)

    def take(self, rows: Array) -> "Table":
        """A copy of some of the rows, on the host."""
        weights, targets = _part(self.weights, rows), _part(self.targets, rows)
        is_sparse = scipy.sparse.issparse(self.values)
        values = self.values[rows] if is_sparse else to_host(self._rows(rows))
        return replace(self, values=values, weights=weights, targets=targets)

    def changed(self, change: Callable[["Table"], "Table"]) -> "Table":
        """The table with this done to each of its parts."""
        return change(self)

    def without_weightless(self) -> "Table":
        """The rows that have any weight."""
        if self.weights is None or self.weights.all():
            return self
        rows = np.flatnonzero(self.weights)
        values, targets = self._rows(rows), _part(self.targets, rows)
        return replace(self, values=values, weights=self.weights[rows], targets=targets)

    def values_in(self, places: Sequence[int]) -> Array:
        """Rows that have the values of these columns, in any order and perhaps among gaps."""
        return self.select(places).read()

    def without_labels_absent_from(self, other: "Table") -> "Table":
        """A copy with the labels that `other` lacks missing: no fit to it could score them."""
        values = self.read()
        for place, name in enumerate(self.schema.names):
            if name in self.schema.categories:
                values[~np.isin(values[:, place], other.select([place]).read()), place] = np.nan
        return Table(self.schema, values, self.weights)

    def read(self, rows: slice | Array = slice(None), any_layout: bool = False) -> Array:
        """A fresh copy of some rows on the host, laid out as in a block.

        With `any_layout`, long rows stay as they lie, and may be a view that cannot be written to.
        """
        values = self._rows(rows)
        if self.places is not None:
            values = _take(values, np.asarray(self.places), axis=1)
        if any_layout and self.is_in_memory and values.shape[1] >= LONG_ROW:
            return read_only(np.asarray(values, np.float64))
        return fortran_copy(to_host(values))

    def _rows(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice):
            return self.values[slice(*rows.indices(len(self))), :]
        return _take(self.values, np.flatnonzero(rows) if rows.dtype == bool else rows, axis=0)

    def blocks(self, results_per_row: int = 0, any_layout: bool = False) -> Sequence[Block]:
        """The rows in blocks, which depend on the shape of the work and on nothing else."""
        width = len(self.schema.names)
        if is_on_device(self.values):
            return _DeviceBlocks.of(self, width + results_per_row)
        blocks = _Blocks(self, row_spans(len(self), width + results_per_row), any_layout)
        return list(blocks) if len(self) * width <= _KEPT_CELLS else blocks

    def views(self, results_per_row: int = 0, cells: int = _BLOCK_CELLS) -> Sequence[Block]:
        """Blocks for BLAS, in the table's own layout and precision. They must not be written to."""
        if is_on_device(self.values) or self.places is not None:
            return self.blocks(results_per_row)
        return [
            Block(self.values[rows], _part(self.weights, rows), rows, _part(self.targets, rows))
            for rows in row_spans(len(self), len(self.schema.names) + results_per_row, cells)
        ]

    def scan(self) -> bool:
        """Whether any cell is missing. Infinite and enormous ones are refused."""
        return self.schema.scan(self.values)

    def refuse_cells(self, is_wrong: Callable[[Array], Array], need: str) -> None:
        """Name the first cell for which `is_wrong` holds, and say what is needed instead."""
        names = self.schema.names

        def first_wrong(block: Block) -> list[ColumnError]:
            cells = to_host(block.X)
            wrong = is_wrong(cells)
            if not wrong.any():
                return []
            row, place = np.argwhere(wrong)[0]
            value, row = cells[row, place], block.rows.start + row
            found = "is missing (NaN)" if np.isnan(value) else f"holds {value:g}"
            return [ColumnError(names[place], f"{found}, but {need}", row=row)]

        if errors := Workers(1).fold(
            first_wrong, self.blocks(any_layout=True), lambda a, b: a or b
        ):
            raise errors[0]

    def refuse_empty_columns(self) -> None:
        """Name the first column that has no value to learn from."""
        if np.count_nonzero(empty := self.empty_columns()):
            raise ColumnError(self.schema.names[np.argmax(empty)], "has no values", ("ignore",))

    def empty_columns(self) -> Array:
        """Whether each column is without a value."""
        if self.is_in_memory and len(self) and not np.count_nonzero(np.isnan(self.values[0])):
            return np.zeros(len(self.schema.names), dtype=bool)
        empty = np.ones(len(self.schema.names), dtype=bool)
        for block in self.blocks():
            xp = namespace(block.X)
            empty &= to_host(xp.all(xp.isnan(block.X), axis=0))
            if not empty.any():
                break
        return empty


def row_spans(n_rows: int, width: int, cells: int = _BLOCK_CELLS) -> list[slice]:
    """Spans of nearly equal length that cover the rows, each of about `cells` cells."""
    count = -(-n_rows * width // cells)
    count = max(count, min(round(2 * n_rows * width / cells), 8))  # a middling one still shares out
    count = min(count, n_rows // _LEAST_BLOCK_ROWS)
    if count <= 1:
        return [slice(0, n_rows)]
    # An odd multiple of 16: whole vectors, and columns that do not share cache sets.
    length = -(-n_rows // (count + count % 2)) // 32 * 32 + 48
    return even_spans(n_rows, length)


def even_spans(n_rows: int, length: int) -> list[slice]:
    """Spans of this length that cover the rows. The last may be shorter."""
    return [slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length)]


def device_spans(n_rows: int, cells_a_row: int) -> list[slice]:
    """Spans whose work keeps a device busy, in a small share of its memory."""
    return even_spans(n_rows, max(DEVICE_BLOCK_CELLS // cells_a_row, 1))


class _Blocks(Sequence[Block]):
    """Blocks made when they are needed, so that a fit holds no second copy of the data."""

    def __init__(self, table: Table, spans: list[slice], any_layout: bool = False) -> None:
        self._table, self._spans, self._any_layout = table, spans, any_layout

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, index: int) -> Block: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Block]: ...
    def __getitem__(self, index: int | slice) -> Block | Sequence[Block]:
        if isinstance(index, slice):
            return type(self)(self._table, self._spans[index], self._any_layout)
        rows, table = self._spans[index], self._table
        return Block(self._read(rows), _part(table.weights, rows), rows, _part(table.targets, rows))

    def _read(self, rows: slice) -> Array:
        return self._table.read(rows, self._any_layout)


class _DeviceBlocks(_Blocks):
    """Few and large, to keep the device busy."""

    @classmethod
    def of(cls, table: Table, width: int) -> "_DeviceBlocks":
        weights, targets = (
            None if part is None else beside(table.values, part)
            for part in (table.weights, table.targets)
        )
        return cls(
            replace(table, weights=weights, targets=targets), device_spans(len(table), width)
        )

    def _read(self, rows: slice) -> Array:
        values, places = self._table.values[rows, :], self._table.places
        return as_float64(values if places is None else _take(values, np.asarray(places), axis=1))

    def fold(self, function: Callable[[Block], Any], merge: Merge, workers: Workers) -> Any:
        """On the caller's thread, whose device and stream are the ones meant."""
        return functools.reduce(merge, map(function, self))


def _take(values: Array, places: Array, axis: int) -> Array:
    if is_on_device(values):
        return namespace(values).take(values, beside(values, places), axis=axis)
    if axis:
        return values[:, places]
    is_by_rows = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(places, axis=0) if is_by_rows else values[places]  # or `take` would copy all


def _part(values: Array | None, rows: slice | Array) -> Array | None:
    return None if values is None else values[rows, ...]


def read_weights(sample_weight: Any, n_rows: int, first_row: int | None = None) -> Array | None:
    """Checked row weights. A weight of 2 means the same as the row given twice.

    `first_row` says that these are one partition's, and where it begins.
    """
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        raise ValueError(
            f"sample_weight takes a number a row, as in X[{sample_weight!r}], not a name."
        )
    weights = np.array(to_host(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    wrong = ~((weights >= 0) & (weights < np.inf))
    if wrong.any():
        row = int(np.argmax(wrong))
        raise ValueError(
            "sample_weight must be finite and not negative; "
            f"row {row + (first_row or 0)} has {weights[row]:g}."
        )
    if first_row is None and not weights.any():
        raise ValueError("sample_weight is zero for every row.")
    return weights
