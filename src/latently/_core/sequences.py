"""Sequences in any arrangement as steps in order, and results back in that arrangement."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.clock import Clock, read_times, refuse_period_numbers
from latently._core.column_types import with_time_advice
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.indexes import index_dates, refuse_misaligned, refuse_uneven
from latently._core.labels import has_parts
from latently._core.row_keys import index_names, named_cells, names_a_column, read_ids
from latently._core.sequence_lists import end_to_end, is_list_of_sequences
from latently._core.table import Table

_MOST_STEPS_A_ROW = 100  # a grid that is emptier than this is taken for irregular spacing
_IRREGULAR = "Regular steps are needed; for irregular times, use a Gaussian process"


@dataclass(frozen=True)
class Arrangement:
    """Where the caller's rows lie among the steps, which run by sequence and then by time."""

    bounds: Array  # (S + 1,): sequence s has the steps from bounds[s] up to bounds[s + 1]
    steps: Array | None = None  # (n,): each row's step, unless they are one and the same
    ids: list[Any] | None = None  # each sequence's, if the rows came with ids
    pieces: Array | None = None  # (S + 1,): the rows' own bounds, if they came as a list
    clock: Clock | None = None
    first_times: Any = None  # of each sequence
    last_times: Any = None

    @property
    def n_steps(self) -> int:
        """Skipped steps included."""
        return int(self.bounds[-1])

    @property
    def is_single(self) -> bool:
        """Whether the caller gave one bare sequence, and so expects results without that axis."""
        return self.ids is None and self.pieces is None

    @property
    def opens(self) -> Array:
        """Whether each step begins a sequence."""
        opens = np.zeros(self.n_steps, bool)
        opens[self.bounds[:-1]] = True
        return opens

    def dated(self, dates: Any) -> tuple[Any, Array]:
        """A date a row in the order of the steps, and whether each next one is in its sequence."""
        return dates if self.steps is None else dates[_inverse(self.steps)], ~self.opens[1:]

    def lay_out(self, by_row: Array, missing: Any = np.nan) -> Array:
        """A value a row as a value a step."""
        if self.steps is None:
            return by_row
        by_step = np.full((self.n_steps, *by_row.shape[1:]), missing, by_row.dtype, order="F")
        by_step[self.steps] = by_row
        return by_step

    def by_row(self, by_step: Array) -> Array:
        """A value a step as a value a row."""
        return by_step if self.steps is None else by_step[self.steps]

    def restore(self, by_step: Array) -> Any:
        """A value a step in the caller's arrangement: by row, and as a list if they gave one."""
        by_row = self.by_row(by_step)
        return by_row if self.pieces is None else [by_row[a:b] for a, b in pairwise(self.pieces)]

    def describe(self, step: int, with_row: bool = True) -> str:
        """A step as the caller would look for it, for a message."""
        sequence = int(np.searchsorted(self.bounds, step, side="right")) - 1
        place = f"step {step - self.bounds[sequence]}"
        if not self.is_single:
            place += f" of sequence {sequence if self.ids is None else self.ids[sequence]!r}"
        if with_row and self.steps is not None and self.pieces is None:
            rows = np.flatnonzero(self.steps == step)
            place += f" (row {rows[0]})" if len(rows) else self._skipped_time(sequence, step)
        return place

    def _skipped_time(self, sequence: int, step: int) -> str:
        """Counted from the sequence's first row, which the steps of a `past` may come before."""
        assert self.steps is not None
        first = self.steps[self.steps >= self.bounds[sequence]].min(initial=step)
        if self.clock is None or self.first_times is None or first == step:
            return ""
        time = self.clock.after(self.first_times[sequence], int(step - first))[-1]
        return f" (at {time}, which has no row)"

    def partners_in(self, other: "Arrangement", setting: str) -> Array:
        """Each sequence's place among the other's, by id or else by place. Without one, -1."""
        if self.ids is None and other.ids is None and len(self.bounds) == len(other.bounds):
            return np.arange(len(self.bounds) - 1)
        if self.ids is None or other.ids is None:
            raise ValueError(f"{setting} must hold the same sequences as X, given in the same way.")
        places = {name: place for place, name in enumerate(other.ids)}
        partners = np.array([places.get(name, -1) for name in self.ids])
        if partners.max() < 0 and type(self.ids[0]) is not type(other.ids[0]):
            raise ValueError(
                f"X has ids such as {self.ids[0]!r}, and {setting} such as {other.ids[0]!r}."
            )
        return partners

    def continuing(self, past: "Arrangement") -> tuple["Arrangement", "Arrangement"]:
        """These rows, and those of `past` that lead up to them, among their joint steps.

        The rows of `past` that match no sequence lie at -1.
        """
        partners = self.partners_in(past, "past")
        matched = partners >= 0
        lead = np.where(matched, np.diff(past.bounds)[partners], 0)
        if (self.clock is None) != (past.clock is None):
            raise ValueError("With past, times must name a column, which past has too.")
        if self.clock is not None:
            earlier, later = past.last_times[partners[matched]], self.first_times[matched]
            apart = self.clock.steps_between(earlier, later)
            if not (apart >= 1).all():
                raise ValueError("X must start a whole number of steps after past ends.")
            lead[matched] += apart.astype(np.intp) - 1
        bounds = np.append(0, np.cumsum(lead + np.diff(self.bounds)))
        fits_in_memory(8 * int(bounds[-1]), "The steps from past to X", "Check their times.")
        past_starts = np.full(len(past.bounds) - 1, -1)
        past_starts[partners[matched]] = bounds[:-1][matched]
        return self._moved(bounds, bounds[:-1] + lead), past._moved(bounds, past_starts)

    def _moved(self, bounds: Array, starts: Array) -> "Arrangement":
        steps = np.arange(self.n_steps) if self.steps is None else self.steps
        own = np.searchsorted(self.bounds, steps, side="right") - 1
        moved = np.where(starts[own] < 0, -1, steps - self.bounds[own] + starts[own])
        return replace(self, bounds=bounds, steps=moved)


@dataclass(frozen=True)
class Sequences:
    """The caller's sequences as one table of rows, and how those rows are arranged."""

    columns: Columns
    arrangement: Arrangement
    reserved: tuple[Hashable, ...]  # the columns that hold ids and times
    parts: list[Any] | None  # the caller's list, if they gave one

    @property
    def has_moved_rows(self) -> bool:
        """Whether the rows were reordered, or steps were skipped."""
        return self.arrangement.steps is not None

    @cached_property
    def dates(self) -> Any:
        """Each row's date in a pandas index, if there is one and no times were given."""
        return index_dates(self.columns.data) if self.arrangement.clock is None else None

    def lay_out(self, rows: Table) -> Table:
        """The table of steps, in which skipped ones are blank."""
        if not self.has_moved_rows:
            return rows
        return replace(rows, values=self.arrangement.lay_out(rows.values))

    def refuse_uneven(self, periods: Iterable[float]) -> None:
        """For the dates of a pandas index, under seasons of these periods."""
        if self.dates is not None:
            refuse_uneven(*self.arrangement.dated(self.dates), periods)

    def refuse_misaligned(self, name: str, values: Any) -> None:
        """For a value a row, or a list with a part for each sequence."""
        if self.parts is not None and isinstance(values, list | tuple):
            for data, part in zip(self.parts, values, strict=False):
                refuse_misaligned(data, **{name: part})
        else:
            refuse_misaligned(self.columns.data, **{name: values})

    def joined(self, values: Any) -> Any:
        """A value a row, which may have come as a list with a part for each sequence."""
        self.refuse_misaligned("labels", values)
        if self.parts is None or not has_parts(values):
            return values
        lengths = [len(part) for part in self.parts]
        values = [
            [None] * n if part is None else part for part, n in zip(values, lengths, strict=False)
        ]
        if [len(part) for part in values] != lengths:
            raise ValueError("labels must have a part for each sequence, and of the same length.")
        return np.concatenate([np.asarray(part, dtype=object) for part in values])

    def named_by(self, column: Hashable) -> "Sequences":
        """A list of sequences, with the id that each holds in this column, if those differ."""
        owners, ids = read_ids(self.columns, column)
        firsts = [ids[owner] for owner in owners[np.asarray(self.arrangement.pieces)[:-1]]]
        distinct = len(set(firsts)) == len(firsts)
        return (
            replace(self, arrangement=replace(self.arrangement, ids=firsts)) if distinct else self
        )

    def refuse_lengths(self, y: Any) -> None:
        """`y` is ignored, so a list of sequence lengths in its place must not pass unnoticed."""
        if y is not None and np.ndim(y) == 1 and len(y) != self.columns.n_rows:
            raise ValueError(
                "The second argument is y, which is ignored. For several sequences, give a list of "
                "them, or sequence_ids=np.repeat(np.arange(len(lengths)), lengths)."
            )

    def locating_errors(self) -> "_Locating":
        """A context in which an error about a row names its step and its sequence too."""
        return _Locating(self)


class _Locating:
    """A class, because a generator's context costs a twentieth of a whole call on few rows."""

    def __init__(self, given: Sequences) -> None:
        self._given = given

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not isinstance(error, ColumnError):
            return
        if error.row is None:
            raise with_time_advice(error) from None
        arrangement = self._given.arrangement
        step = error.row if arrangement.steps is None else arrangement.steps[error.row]
        row = error.row if self._given.parts is None else None
        place = arrangement.describe(step, with_row=False)
        raise ColumnError(error.column, error.problem, error.settings, row, place) from None


def read_sequences(
    X: Any,
    sequence_ids: Any = None,
    times: Any = None,
    clock: Clock | None = None,
    one_column: bool = False,
) -> Sequences:
    """Read one table, a list of them, or a table with ids. `clock` is that of an earlier fit.

    With `one_column`, a list of lists is several sequences rather than the rows of one.
    """
    parts = list(X) if is_list_of_sequences(X, one_column) else None
    if parts is None:
        columns, pieces = Columns(X), None
    elif sequence_ids is not None:
        raise ValueError("sequence_ids is for one table. A list already parts its sequences.")
    else:
        columns, lengths = end_to_end(parts)
        pieces = np.array([0, *accumulate(lengths)])
    if sequence_ids is None and times is None:
        bounds = np.array([0, columns.n_rows]) if pieces is None else pieces
        return Sequences(columns, Arrangement(bounds, pieces=pieces), (), parts)
    reserved = tuple(
        columns.find(given, setting)[0]
        for setting, given in (("sequence_ids", sequence_ids), ("times", times))
        if names_a_column(given) and given not in index_names(columns.data)
    )
    if parts is not None:
        owners, ids = np.repeat(np.arange(len(parts)), lengths), None
        if isinstance(times, list | tuple) and len(times) == len(parts) and np.ndim(times[0]):
            times = np.concatenate(times)
    elif sequence_ids is None:
        owners, ids = np.zeros(columns.n_rows, np.intp), None
    else:
        owners, ids = read_ids(columns, sequence_ids)
    if times is None:
        in_order = (owners[1:] >= owners[:-1]).all()
        steps = None if in_order else _inverse(np.argsort(owners, kind="stable"))
        arrangement = Arrangement(np.append(0, np.cumsum(np.bincount(owners))), steps)
    else:
        arrangement = _on_grid(*named_cells(columns, times, "times"), owners, clock)
    return Sequences(columns, replace(arrangement, ids=ids, pieces=pieces), reserved, parts)


def _on_grid(name: Hashable, values: Any, owners: Array, clock: Clock | None) -> Arrangement:
    times = read_times(name, values)
    order = np.lexsort((times if isinstance(times, np.ndarray) else times.asi8, owners))
    times, follows = times[order], np.diff(owners[order]) == 0
    if clock is None or not clock.step:
        clock = Clock.infer(times, follows)
    apart = np.where(follows, clock.steps_between(times[:-1], times[1:]), 1.0)
    if not (apart >= 1).all():
        at = int(np.argmin(apart >= 1))
        problem = f"holds {times[at + 1]}, "
        if times[at] == times[at + 1]:
            problem += "as another row of its sequence does. Several sequences need their ids"
        else:
            problem += f"which is not a whole number of steps after {times[at]}. {_IRREGULAR}"
        raise ColumnError(name, problem, row=int(order[at + 1]))
    if clock.unit == "number" and apart.sum() > len(apart):
        refuse_period_numbers(name, times, follows, apart)
    if apart.sum() > _MOST_STEPS_A_ROW * len(times) + 10_000:
        raise ColumnError(
            name, f"spreads {len(times)} rows over {apart.sum():,.0f} steps. {_IRREGULAR}"
        )
    ordered_steps = np.append(0, np.cumsum(apart.astype(np.intp)))
    firsts = np.flatnonzero(np.append(True, ~follows))
    lasts = np.append(firsts[1:], len(times)) - 1
    steps = ordered_steps[_inverse(order)]
    return Arrangement(
        np.append(ordered_steps[firsts], ordered_steps[-1] + 1),
        None if np.array_equal(steps, np.arange(len(steps))) else steps,
        clock=clock,
        first_times=times[firsts],
        last_times=times[lasts],
    )


def _inverse(order: Array) -> Array:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
