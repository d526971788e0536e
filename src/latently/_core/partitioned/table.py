"""A table whose rows stay in their partitions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple, NoReturn

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ColumnError
from latently._core.partitioned.partitions import Local, Merge, Partitions, starts_of
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently._core.workers import Workers

Check = Callable[[Table], Any]

_MOST_DISTINCT = 2**12
_NEEDS_ALL_ROWS = (
    "With these settings, the model needs all the rows in memory at once, so it cannot take "
    "Chunks or a Dask collection. Load the data, or a sample of it."
)


class _Elsewhere:
    """Stands for an array with every row, and refuses to be used as one."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_NEEDS_ALL_ROWS)

    __array__ = __getitem__ = __len__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()


class _Census(NamedTuple):
    lengths: list[int]
    n_rows: int
    total_weight: float
    n_weightless: int
    is_empty: Array  # by column
    has_weights: bool
    has_targets: bool

    @classmethod
    def of(cls, part: Table) -> "_Census":
        weights = part.weights
        n_weightless = 0 if weights is None else len(part) - int(np.count_nonzero(weights))
        kinds = weights is not None, part.targets is not None
        sizes = [len(part)], len(part), part.total_weight, n_weightless
        return cls(*sizes, part.empty_columns(), *kinds)

    def merged(self, other: "_Census") -> "_Census":
        return self._replace(
            lengths=self.lengths + other.lengths,
            n_rows=self.n_rows + other.n_rows,
            total_weight=self.total_weight + other.total_weight,
            n_weightless=self.n_weightless + other.n_weightless,
            is_empty=self.is_empty & other.is_empty,
        )


class _Fetched(dict[Any, Any]):
    """What took a pass, and every group of columns asks for again. It never travels."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fetched, ()


@dataclass(frozen=True, kw_only=True)
class PartitionedTable(Table):
    """Functions of blocks go to the rows. Only what `take` and `read` ask for comes back."""

    whole_parts: Partitions[Table]  # with every column
    census: _Census
    fetched: _Fetched = field(default_factory=_Fetched)

    @classmethod
    def of(
        cls, schema: Schema, parts: Partitions[Table], checks: Sequence[Check] | None = None
    ) -> "PartitionedTable":
        """Count the parts' rows, which also makes them, and so brings their errors to light.

        The same pass calls each of `checks` on its part.
        """

        def count(part: Table, _: Workers, check: Check | None = None) -> _Census:
            if check is not None:
                check(part)
            return _Census.of(part)

        with Workers() as workers:
            census = parts.fold(count, _Census.merged, workers, *([checks] if checks else []))
        if not census.total_weight:
            raise ValueError("sample_weight is zero for every row.")
        census = census._replace(lengths=Local(census.lengths))
        away: Any = _Elsewhere()
        weights, targets = (
            away if has else None for has in (census.has_weights, census.has_targets)
        )
        return cls(schema, away, weights, targets=targets, whole_parts=parts, census=census)

    def __post_init__(self) -> None:
        # Arrays put here by `replace` would never reach the parts.
        if not all(isinstance(a, _Elsewhere | None) for a in (self.weights, self.targets)):
            raise TypeError(_NEEDS_ALL_ROWS)

    def __len__(self) -> int:
        return self.census.n_rows

    @property
    def total_weight(self) -> float:
        return self.census.total_weight

    @property
    def is_in_memory(self) -> bool:
        return False

    @property
    def parts(self) -> Partitions[Table]:
        places = self.places
        return (
            self.whole_parts if places is None else self.whole_parts.map(lambda t: t.select(places))
        )

    @property
    def part_rows(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(starts_of(self.census.lengths))]

    def changed(self, change: Callable[[Table], Table]) -> "PartitionedTable":
        changed = self.of(self.schema, self.whole_parts.map(change))
        return replace(changed, places=self.places, earlier_range=self.earlier_range)

    def without_weightless(self) -> "PartitionedTable":
        return self.changed(Table.without_weightless) if self.census.n_weightless else self

    def take(self, rows: Array) -> Table:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if (key := rows.tobytes()) not in self.fetched:
            order = np.argsort(rows, kind="stable")
            starts = starts_of(self.census.lengths)
            pieces = np.split(rows[order], np.searchsorted(rows[order], starts[1:-1]))
            wanted = [piece - start for piece, start in zip(pieces, starts, strict=False)]
            found = Table.joined(self.whole_parts.collect(Table.take, wanted))
            self.fetched[key] = found.take(np.argsort(order))
        return replace(self.fetched[key], schema=self.schema, places=self.places)

    def read(self, rows: slice | Array = slice(None), any_layout: bool = False) -> Array:
        if isinstance(rows, slice):
            raise TypeError(_NEEDS_ALL_ROWS)
        return self.take(rows).read(any_layout=any_layout)

    def values_in(self, places: Sequence[int]) -> Array:
        """Each column's are thinned out, if they are very many."""
        columns = zip_longest([np.nan], *map(self._distinct, places), fillvalue=np.nan)
        return np.array(list(columns))[:, 1:]

    def _distinct(self, place: int) -> Array:
        low, high = self._of_places(self._ends)[place]
        if not low < high:
            return np.array([] if np.isnan(low) else [low])
        return self.parts.fold(
            lambda part, _: _thinned(np.unique(part.values_in([place]))),
            lambda left, right: _thinned(np.union1d(left, right)),
            Workers(1),
        )

    @property
    def _ends(self) -> Array:
        """Each column's least and greatest value, (d, 2). They are NaN if it has none."""
        if "ends" not in self.fetched:
            by_part = self.whole_parts.collect(lambda part: _ends(part.values))
            self.fetched["ends"] = _ends(np.vstack(by_part)).T
        return self.fetched["ends"]

    def scan(self) -> bool:
        return any(self.checked(Table.scan))

    def checked(self, check: Check) -> list[Any]:
        """The check's result for each part."""
        checks = located(check, starts_of(self.census.lengths)[:-1])
        return self.parts.collect(lambda part, own: own(part), checks)

    def empty_columns(self) -> Array:
        return self._of_places(self.census.is_empty)

    def _of_places(self, by_column: Array) -> Array:
        return by_column if self.places is None else by_column[list(self.places)]

    def blocks(self, results_per_row: int = 0, any_layout: bool = False) -> Sequence[Block]:
        return _PartitionedBlocks(self, lambda part: part.blocks(results_per_row, any_layout))

    def views(self, *args: Any, **options: Any) -> Sequence[Block]:
        return _PartitionedBlocks(self, lambda part: part.views(*args, **options))


def _ends(values: Array) -> Array:
    return np.array([end.reduce(values, 0, initial=np.nan) for end in (np.fmin, np.fmax)])


def _thinned(values: Array) -> Array:
    return values[:: len(values) // _MOST_DISTINCT + 1]


class _PartitionedBlocks(Sequence[Block]):
    """Blocks that `Workers.fold` and `Workers.map` alone can reach."""

    def __init__(self, table: PartitionedTable, cut: Callable[[Table], Sequence[Block]]) -> None:
        self._parts, self._cut = table.parts, cut
        self._starts = Local(rows.start for rows in table.part_rows)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(_NEEDS_ALL_ROWS)

    def fold(self, function: Callable[[Block], Any], merge: Merge, workers: Workers) -> Any:
        cut = self._cut

        def fold_part(part: Table, workers: Workers, start: int) -> Any:
            def visit(block: Block) -> Any:
                rows = slice(start + block.rows.start, start + block.rows.stop)
                return function(block._replace(rows=rows))

            return workers.fold(visit, cut(part), merge) if len(part) else None

        def merge_any(left: Any, right: Any) -> Any:
            return right if left is None else left if right is None else merge(left, right)

        return self._parts.fold(fold_part, merge_any, workers, self._starts)


def located(check: Check, first_rows: Sequence[int]) -> list[Check]:
    """The check for each of the partitions that begin at these rows."""

    def run(first_row: int, part: Table) -> Any:
        with counting_from(first_row):
            return check(part)

    return [partial(run, row) for row in first_rows]


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """Let an error about a partition's row name its place in the whole."""
    try:
        yield
    except ColumnError as error:
        row = None if error.row is None else first_row + error.row
        raise ColumnError(error.column, error.problem, error.settings, row, error.step) from None
