"""A pandas index that contradicts the order of the rows.

Rows are taken as they stand. An index is not followed unasked, since it may be stale, and since
working days are usually meant as even steps. But where it says otherwise, the caller must choose.
"""

import contextlib
import re
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.clock import Clock, read_times
from latently._core.errors import ColumnError
from latently._core.spellings import spells_date

_AS_THEY_STAND = "or X.reset_index(drop=True) to take the rows as they stand"


def has_index(data: Any) -> bool:
    """Whether this is a pandas frame or series."""
    libraries = nw.dependencies
    return libraries.is_pandas_dataframe(data) or libraries.is_pandas_series(data)


def refuse_misaligned(data: Any, **by_row: Any) -> None:
    """Refuse values whose index holds the data's own row labels in another order."""
    for name, values in by_row.items():
        if values is None or not (has_index(values) and has_index(data)):
            continue
        own, other = data.index, values.index
        if len(own) != len(other) or own.equals(other) or not (own.is_unique and other.is_unique):
            continue
        if own.nlevels == other.nlevels and own.isin(other).all():
            raise ValueError(
                f"{name} has the index of X in another order. Use {name}.loc[X.index] to match "
                f"the rows by it, or {name}.to_numpy() to match them by position."
            )


def index_dates(data: Any) -> Any:
    """A pandas index, or its only such level, as dates or periods, if it holds those."""
    if not has_index(data):
        return None
    levels = getattr(data.index, "levels", [data.index])
    dated = [place for place, level in enumerate(levels) if len(level) and _is_date(level[0])]
    if len(dated) == 1:
        dates = data.index.get_level_values(dated[0])
        with contextlib.suppress(ColumnError):  # such as a spelling that could be read both ways
            return dates if hasattr(type(dates), "quarter") else read_times("times", dates)
    return None


def _is_date(label: Any) -> bool:
    is_spelled = spells_date(label) and re.search(r"\d{4}", label)  # and no mere time of day
    return bool(is_spelled) or hasattr(label, "year")


def refuse_falling(dates: Any, follows: Array) -> None:
    """Refuse dates that go back. `follows[i]` if step i + 1 is in the sequence of step i."""
    if dates.is_monotonic_increasing:
        return
    for at in np.flatnonzero(follows & (dates[1:] < dates[:-1])):
        raise ValueError(
            f"The index goes back in time, from {dates[at]} to {dates[at + 1]}. Sort the rows, "
            f"or use times=X.index, sequence_ids if there are several series, {_AS_THEY_STAND}."
        )


def refuse_shifted_season(dates: Any, follows: Array, period: int) -> None:
    """Refuse skipped dates, unless each season skips the same, as weeks of working days do."""
    is_even = dates.dtype.kind == "M" and dates.freq is not None  # periods have one in any case
    if is_even or dates.hasnans:
        return
    times = read_times("times", dates)
    apart = Clock.infer(times, follows).steps_between(times[:-1], times[1:])
    apart, owners = np.where(follows, np.maximum(apart, 1), np.nan), np.cumsum(~follows)
    differs = (abs(apart[period:] - apart[:-period]) > 0) & (owners[period:] == owners[:-period])
    for first in np.flatnonzero(differs):
        at = first + period * (apart[first + period] > apart[first])
        raise ValueError(
            f"The index skips from {dates[at]} to {dates[at + 1]}, which would shift the season. "
            f"Use times=X.index to count skipped steps as missing, {_AS_THEY_STAND}."
        )
