"""Partitioned sequences for a fit, which stand in for `Sequences`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.clock import Clock
from latently._core.column_types import with_time_advice
from latently._core.errors import ColumnError
from latently._core.partitioned.cuts import as_rows, cut
from latently._core.partitioned.partitions import Partitions, is_partitioned, starts_of
from latently._core.partitioned.sequences import Piece
from latently._core.partitioned.survey import PartitionedColumns
from latently._core.partitioned.table import PartitionedTable, counting_from
from latently._core.partitioned.times import likely_clocks, own_clock
from latently._core.row_keys import index_names, names_a_column
from latently._core.sequences import Arrangement, Sequences, read_sequences
from latently._core.table import Table


class PartitionedSequences:
    """Each partition has whole sequences. Only their ids and lengths come to the caller."""

    def __init__(self, X: Any, unread: Any, periods: list[float], **layout: Any) -> None:
        self._periods = periods
        X, layout = as_rows(X, layout)
        self.columns = PartitionedColumns(X, unread)
        self._pieces, self._named, lengths, _ = cut(X, layout, True, self.columns.lengths)
        assert lengths is not None
        self.columns.recut(self._pieces, lengths)
        self._first_rows = starts_of(lengths)[:-1]
        self.reserved = tuple(
            self.columns.find(name, setting)[0]
            for setting in ("sequence_ids", "times")
            if names_a_column(name := layout.get(setting))
            and name not in index_names(self.columns.data)
        )
        self._clock, outlines = self._on_one_clock(layout.get("times") is not None)
        self._is_in_order = all(own.steps is None for own in outlines)
        self.arrangement = Arrangement(
            np.array(starts_of(np.concatenate([np.diff(own.bounds) for own in outlines]))),
            ids=None
            if outlines[0].ids is None
            else [id_ for own in outlines for id_ in own.ids or ()],
            clock=self._clock,
        )

    def _on_one_clock(self, has_times: bool) -> tuple[Clock | None, list[Arrangement]]:
        """The first likely clock that suits every partition, and their outlines by it."""
        if not has_times:
            return None, self._outlines(None)
        named = self._named

        def clock_of(piece: Piece, first_row: int) -> Clock:
            with counting_from(first_row):
                return own_clock(piece, named)

        errors = []
        for clock in likely_clocks(self._pieces.collect(clock_of, self._first_rows)):
            try:
                return clock, self._outlines(clock)
            except ColumnError as error:
                errors.append(error)
        raise errors[0]

    def _outlines(self, clock: Clock | None) -> list[Arrangement]:
        read, periods = _reader(self._named, clock), self._periods
        return self._pieces.collect(lambda *own: _outline(read(*own), periods), self._first_rows)

    def map(self, function: Callable[..., Any], *each: Any) -> Partitions[Any]:
        """`function(sequences, arguments, *own)` for each partition."""
        read, named = _reader(self._named, self._clock), self._named
        return self._pieces.map(
            lambda piece, row, *own: function(read(piece, row), named | piece, *own),
            self._first_rows,
            *each,
        )

    def lay_out(self, rows: Table) -> Table:
        """The table of steps, in which skipped ones are blank."""
        if self._is_in_order:
            return rows
        steps = self.map(
            lambda given, _, part: replace(part, values=given.arrangement.lay_out(part.values)),
            rows.parts,
        )
        return PartitionedTable.of(rows.schema, steps.keep(8 * len(rows) * len(rows.schema.names)))

    @property
    def has_moved_rows(self) -> bool:
        """Whether times reordered the rows, or skipped steps."""
        return not self._is_in_order

    def refuse_lengths(self, y: Any) -> None:
        """As for sequences in memory."""
        if not is_partitioned(y):
            Sequences(self.columns, self.arrangement, self.reserved, None).refuse_lengths(y)

    def joined(self, labels: Any) -> None:
        """Known states are for data in memory."""
        if labels is not None:
            raise TypeError("With labels, the sequences must be in memory.")

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Rows are counted through all the partitions already."""
        try:
            yield
        except ColumnError as error:
            raise with_time_advice(error) from None


def _reader(named: dict[str, Any], clock: Clock | None) -> Callable[[Piece, int], Sequences]:
    def read(piece: Piece, first_row: int) -> Sequences:
        given = named | piece
        with counting_from(first_row):
            return read_sequences(piece["X"], given.get("sequence_ids"), given.get("times"), clock)

    return read


def _outline(given: Sequences, periods: list[float]) -> Arrangement:
    """Without what has an entry for each row. Empty `steps` say that there were some."""
    given.refuse_uneven(periods)
    own = given.arrangement
    steps: Array | None = None if own.steps is None else np.empty(0)
    return Arrangement(own.bounds, steps, own.ids, clock=own.clock)
