"""A pandas index that contradicts the order of the rows.

Rows are taken as they stand. An index is not followed unasked, since it may be stale, and since
working days are usually meant as even steps. But where it says otherwise, the caller must choose.

Here `dates` run by step, and `follows[i]` if step i + 1 is in the sequence of step i.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.clock import read_times
from latently._core.errors import ColumnError
from latently._core.spellings import spells_date


def has_index(data: Any) -> bool:
    """Whether this is a pandas frame or series."""
    libraries = nw.dependencies
    return libraries.is_pandas_dataframe(data) or libraries.is_pandas_series(data)


def refuse_misaligned(data: Any, **by_row: Any) -> None:
    """Refuse values whose index holds the data's own row labels in another order."""
    for name, values in by_row.items():
        if values is None or not (has_index(values) and has_index(data)):
            continue
        own, other = _flat(data.index), _flat(values.index)
        if (len(own), own.nlevels) != (len(other), other.nlevels) or own.equals(other):
            continue
        if own.isin(other).all() and other.isin(own).all():
            raise ValueError(
                f"{name} has the index of X in another order. If one index was reset, and the rows "
                f"belong together as they stand, use {name}.to_numpy(). If one side was sorted or "
                f"shuffled without the other, use {name}.loc[X.index]."
            )


def _flat(index: Any) -> Any:
    """`value_counts` gives its one level as a MultiIndex."""
    return index if index.nlevels > 1 else index.get_level_values(0)


def index_dates(data: Any) -> Any:
    """A pandas index, or its only such level, as dates, if it holds dates or periods."""
    if not has_index(data):
        return None
    levels = getattr(data.index, "levels", [data.index])
    dated = [place for place, level in enumerate(levels) if len(level) and is_date(level[0])]
    if len(dated) == 1:
        labels = data.index.get_level_values(dated[0])
        with contextlib.suppress(ColumnError):  # such as a spelling that could be read both ways
            return read_times("times", labels).rename(labels.name)
    return None


def is_date(label: Any) -> bool:
    """Whether the label is a date or a period, or spells one."""
    is_spelled = spells_date(label) and ":" not in label[:4]  # and no mere time of day
    return is_spelled or hasattr(label, "year")


def refuse_uneven(dates: Any, follows: Array, periods: Iterable[float]) -> None:
    """Refuse an index under which a model with these seasons cannot take the rows as its steps."""
    if problem := unevenness(dates, follows, periods):
        raise ValueError(f"The index {problem}. {_advice(dates)}")


def unevenness(dates: Any, follows: Array, periods: Iterable[float]) -> str | None:
    """What is wrong with such dates, if they go back or shift a season."""
    ticks = dates.asi8
    for at in np.flatnonzero(follows & (ticks[1:] < ticks[:-1])):
        return f"goes back in time, from {dates[at]} to {dates[at + 1]}"
    shifts = (_shifted_season(dates, follows, round(p)) for p in periods if 1 <= p < len(dates))
    return next(filter(None, shifts), None)


def _shifted_season(dates: Any, follows: Array, period: int) -> str | None:
    """Where skipped or repeated dates move the later rows to another place in the season."""
    if dates.freq is not None:
        return None
    shifts = []
    for ticks in _readings(dates):
        shifts.append(_shifts(ticks, follows, period))
        if not len(shifts[-1]):
            return None
    at = min(shifts, key=len)[0]
    return (
        f"has {dates[at]} and {dates[at + period]}, {period} rows apart, at "
        "different places in the season: it skips or repeats a step"
    )


def _readings(dates: Any) -> Iterator[Array]:
    """The dates as elapsed time, on the wall clock, and as working days."""
    wall = dates.tz_localize(None)
    yield from (dates.asi8, wall.asi8)
    days = wall.to_numpy().astype("datetime64[D]")
    if np.is_busday(days).all() and (wall == wall.normalize()).all():
        yield np.busday_count(days[0], days)


def _shifts(ticks: Array, follows: Array, period: int) -> Array:
    """The steps from which `period` rows do not span whole seasons of the usual length."""
    gaps, owners = np.diff(ticks) * follows, np.append(0, np.cumsum(~follows))
    starts = np.flatnonzero(owners[period:] == owners[:-period])
    if not (len(starts) and gaps.any()):
        return starts[:0]
    steps = np.append(0, np.cumsum(np.round(gaps / np.median(gaps[gaps > 0]))))
    spans = steps[starts + period] - steps[starts]
    return starts[spans % max(np.median(spans), 1) > 0]


def _advice(dates: Any) -> str:
    times = "X.index" if dates.name is None else repr(dates.name)
    ways = f"times={times} to follow it, or X.reset_index(drop=True) to take the rows as they stand"
    return f"Use {ways}." + " Several series need sequence_ids." * dates.has_duplicates
