"""What estimators of sequences share: reading them, and handing back imputations."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from latently._core import containers
from latently._core.arrays import Array
from latently._core.clock import Clock
from latently._core.columns import Columns
from latently._core.estimator import TableEstimator
from latently._core.indexes import refuse_uneven
from latently._core.partitioned.arranged import PartitionedSequences
from latently._core.partitioned.partitions import Partitions, Result, is_partitioned
from latently._core.row_keys import index_names, names_a_column
from latently._core.sequence_lists import is_list_of_sequences
from latently._core.sequences import Arrangement, Sequences, read_sequences
from latently._core.table import Table
from latently._core.timing import Timing


@dataclass(frozen=True)
class Steps:
    """Checked steps in order. Skipped ones are rows of NaN, and those of `past` come first."""

    table: Table
    arrangement: Arrangement
    given: Sequences

    @property
    def is_partitioned(self) -> bool:
        """Whether the steps lie in partitions, and can be reached through `map` alone."""
        return not self.table.is_in_memory

    def map(self, function: Callable[["Steps", dict[str, Any]], Result]) -> Partitions[Result]:
        """Of partitioned steps: the result for each one's own steps and arguments, held ready."""
        given: Any = self.given
        results = given.map(
            lambda own, arguments, table: function(Steps(table, own.arrangement, own), arguments),
            self.table.parts,
        )
        return results.keep(8 * len(self.table) * len(self.table.schema.names))


class SequenceEstimator(TableEstimator):
    """An estimator of sequences. Columns named as `sequence_ids` or `times` are remembered."""

    _timing = Timing()
    _one_column = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.allow_nan = "density_estimator", True
        return tags

    def _check_cells(self, table: Table) -> None:
        """Refuse values that the fitted model cannot take."""

    def _periods(self) -> list[float]:
        """Those of the model's seasons, in steps."""
        return []

    def _open_for_fit(
        self, X: Any, sequence_ids: Any, times: Any, y: Any = None, **by_row: Any
    ) -> tuple[Sequences, list[Hashable], Timing]:
        """The sequences, the columns to model, and what `_publish` should keep as `_timing`."""
        given: Any
        if self._fits_partitions and is_partitioned(X):
            ignored = getattr(self, "ignore", None)
            given = PartitionedSequences(
                X, ignored, self._periods(), sequence_ids=sequence_ids, times=times, **by_row
            )
        else:
            given = read_sequences(X, sequence_ids, times, one_column=self._one_column)
            given.refuse_uneven(self._periods())
        given.refuse_lengths(y)
        names = [n for n in self._modelled_columns(given.columns) if n not in given.reserved]
        if not names:
            raise ValueError("No column is left to model beside the ids and times.")
        id_column, time_column = (
            (name if name in index_names(given.columns.data) else given.columns.find(name, "")[0])
            if names_a_column(name)
            else None
            for name in (sequence_ids, times)
        )
        order = given.arrangement
        had_ids, had_times = len(order.ids or ()) > 1, times is not None and given.has_moved_rows
        return given, names, Timing(id_column, time_column, order.clock, had_ids, had_times)

    def _in_order(self, rows: Table, given: Sequences) -> Steps:
        """The steps, from the rows as `_read` gives them."""
        return Steps(given.lay_out(rows), given.arrangement, given)

    def _read_steps(
        self, X: Any, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Steps:
        """New sequences for the fitted model, each after its own part of `past`."""
        self._require_fit()
        given, rows = self._open(X, sequence_ids, times, self._timing.clock)
        if past is None or not len(past):
            return self._in_order(rows, given)
        if not all(named is None or names_a_column(named) for named in (sequence_ids, times)):
            raise ValueError(
                "With past, sequence_ids and times must name columns, which past has too."
            )
        earlier, earlier_rows = self._open(past, sequence_ids, times, self._timing.clock)
        clocks = given.arrangement.clock, earlier.arrangement.clock
        if clocks[0] and clocks[1] and clocks[0] != clocks[1]:  # no fit has set the step
            finer = min(clocks[0], clocks[1], key=lambda clock: clock.length or np.inf)
            given, rows = self._open(X, sequence_ids, times, finer)
            earlier, earlier_rows = self._open(past, sequence_ids, times, finer)
        own, before = given.arrangement.continuing(earlier.arrangement)
        assert own.steps is not None
        assert before.steps is not None
        dates, past_dates, is_kept = given.dates, earlier.dates, before.steps >= 0
        if dates is not None and past_dates is not None and dates.tz == past_dates.tz:
            both = Arrangement(own.bounds, np.append(own.steps, before.steps[is_kept]))
            refuse_uneven(*both.dated(dates.append(past_dates[is_kept])), self._periods())
        values = own.lay_out(rows.values.astype(np.float64, copy=False))
        values[before.steps[is_kept]] = earlier_rows.values[is_kept]
        return Steps(replace(rows, values=values), own, given)

    def _open(
        self, X: Any, sequence_ids: Any, times: Any, clock: Clock | None
    ) -> tuple[Sequences, Table]:
        timing, one_column = self._timing, self._one_column or len(self._schema.input_names) == 1
        if timing.id_column is None and timing.time_column is None:
            given = read_sequences(X, sequence_ids, times, clock, one_column)
        else:
            given = self._by_remembered_columns(X, sequence_ids, times, clock, one_column)
        given.refuse_uneven(self._periods())
        with given.locating_errors():
            rows = self._read(self._schema, given.columns, reserved=given.reserved)
            self._check_cells(rows)
        return given, rows

    def _by_remembered_columns(
        self, X: Any, sequence_ids: Any, times: Any, clock: Clock | None, one_column: bool
    ) -> Sequences:
        """`read_sequences`, with the fit's columns of ids and times where X has them."""
        timing, is_list = self._timing, is_list_of_sequences(X, one_column)
        first = Columns(next(iter(X)) if is_list else X)
        is_alike = first.frame is not None or len(first.names) == len(self._schema.input_names)
        present = {*first.names, *index_names(first.data)} - {None} if is_alike else set()
        if times is None and timing.time_column in present:
            times = timing.time_column
        if sequence_ids is not None or timing.id_column not in present:
            return read_sequences(X, sequence_ids, times, clock, one_column)
        if is_list:
            return read_sequences(X, None, times, clock, one_column).named_by(timing.id_column)
        return read_sequences(X, timing.id_column, times, clock, one_column)

    def _refuse_lost_ids(self, steps: Steps) -> None:
        """For `score`: a search passes ids to `fit` alone, unless metadata routing is on."""
        if self._timing.had_ids and steps.arrangement.is_single:
            raise ValueError(
                "fit was given sequence_ids, but score was given none. Pass them (in a search, as "
                "a column or by metadata routing), or score [X] as one sequence."
            )
        if self._timing.had_times and steps.arrangement.clock is None:
            raise ValueError(
                "fit was given times, but score was given none. Pass them (in a search, as a "
                "column or by metadata routing)."
            )

    def _imputed(self, steps: Steps, values: Array, spreads: Array | None) -> Any:
        """The caller's data with its gaps filled from `values` (T, d), and the spreads likewise."""
        arrangement, given = steps.arrangement, steps.given
        gaps, values = np.isnan(arrangement.by_row(steps.table.values)), arrangement.by_row(values)
        spreads = None if spreads is None else np.where(gaps, arrangement.by_row(spreads), 0.0)
        schema = self._schema.among(given.columns, given.reserved)

        def restored(columns: Columns, rows: slice) -> Any:
            own_spreads = None if spreads is None else spreads[rows]
            return containers.imputed(schema, columns, gaps[rows], values[rows], own_spreads)

        if given.parts is None or arrangement.pieces is None:
            return restored(given.columns, slice(None))
        pieces = zip(given.parts, pairwise(arrangement.pieces), strict=True)
        results = [restored(Columns(part), slice(*rows)) for part, rows in pieces]
        return results if spreads is None else tuple(map(list, zip(*results, strict=True)))
