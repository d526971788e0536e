"""Times as whole steps on a regular grid."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ColumnError

_SLACK = 0.02  # of a step, for times written to a few decimals, such as 1949.083
_DAY = 86_400 * 10**6
_MONTH = 365.2425 / 12 * _DAY
_DATE_FORMATS = [
    f"{date}{time}"
    for mark in "/.-"
    for year in ("%Y", "%y")
    for date in (f"%d{mark}%m{mark}{year}", f"%m{mark}%d{mark}{year}")
    for time in ("", " %H:%M", " %H:%M:%S")
] + [
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %Y",
    "%B %Y",
    "%b-%y",
    "%m/%Y",
    "%m-%Y",
    "%YM%m",
]

_DIGITS_OF_A_DATE = "%Y%m%d%H%M%S"
_PERIODS_OF_A_YEAR = {10: 4, 100: 59, 1000: 366}  # the most that follow it, by their digits
_LAST_PERIODS = (12, 52, 53, 55, 59)  # months, weeks and minutes, which show even in 1812 or 959
_YEARS_OR_DAYS = ((1000, 9999), (1900_01_01, 2099_12_31))
_LONGEST_STEP = 8  # periods; a longer one is a share of the year, as from 2000.083 to 2000.167

Unit = Literal["number", "instant", "wall clock", "month"]


def read_times(name: Any, values: Any) -> Any:
    """A column of times as an array of numbers, or as a pandas DatetimeIndex."""
    import pandas as pd

    index = pd.Index(values)
    if index.hasnans:
        raise ColumnError(name, "has no time", row=int(np.argmax(index.isna())))
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.TimedeltaIndex):
        return index.total_seconds().to_numpy()
    if isinstance(index, pd.DatetimeIndex):
        return index
    try:
        numbers = pd.to_numeric(index).to_numpy()
    except (TypeError, ValueError):
        return _parse_dates(name, index)
    if not np.isfinite(numbers).all():
        raise ColumnError(name, "holds infinity", row=int(np.argmin(np.isfinite(numbers))))
    for digits in range(2, len(_DIGITS_OF_A_DATE), 2):  # such as 20240131
        spelling, unit = _DIGITS_OF_A_DATE[: digits + 2], 10**digits
        if 1900 * unit < numbers.min() <= numbers.max() < 2100 * unit and not (numbers % 1).any():
            dates = pd.to_datetime(
                numbers.astype(int).astype(str), format=spelling, errors="coerce"
            )
            if not dates.hasnans:
                return dates
    return numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64)


def refuse_period_numbers(name: Any, times: Array, follows: Array, apart: Array) -> None:
    """Refuse ordered numbers such as 202152 or 2021.4, which would skip steps at each new year."""
    for base, most in _PERIODS_OF_A_YEAR.items():
        digits = times.astype(np.float64) * (base if (times % 1).any() else 1)
        years, periods = np.divmod(digits.round(), base)
        turns = np.flatnonzero(follows & (np.diff(years) > 0))
        is_spelled = abs(digits - digits.round()).max() < _SLACK and periods.max() <= most
        is_telling = base == 100 and years.max() < 100 and periods.max() in _LAST_PERIODS
        is_dated = any(low <= years.min() <= years.max() <= high for low, high in _YEARS_OR_DAYS)
        has_years = is_dated or (is_telling and (years.min() > 0 or len(turns) > 1))
        jumps = 0 < 2 * len(turns) <= follows.sum() and (apart[turns] > 1).all()
        if is_spelled and has_years and jumps and np.diff(digits)[follows].min() < _LONGEST_STEP:
            raise ColumnError(
                name,
                f"goes from {times[turns[0]]} to {times[turns[0] + 1]}, as a year and its period "
                "would, so that steps would seem to be missing. Write dates, as 2024-01-31, "
                "2024-W05, 2024-01 or 2024-Q1, or count the steps from 0",
            )


def _parse_dates(name: Any, index: Any) -> Any:
    """Dates in one spelling throughout. Where day and month could be either way round, refuse."""
    import pandas as pd

    def parsed(texts: Any, spelling: str) -> Any:
        try:
            return pd.to_datetime(texts, format=spelling)
        except ValueError:
            return None

    texts = index.astype(str).str.strip()
    if (dates := parsed(texts, "ISO8601")) is not None:
        return dates
    if (
        dates := parsed(texts.str.replace(r"(Z|[-+]\d\d:?\d\d)$", "", regex=True), "ISO8601")
    ) is not None:
        # The offset changes with the season. Whole days keep the wall clock, and the rest does not.
        whole_days = (dates.time == dates[0].time()).all()
        return dates if whole_days else pd.to_datetime(texts, format="ISO8601", utc=True)
    if texts.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        return pd.PeriodIndex(texts, freq="Q").to_timestamp()
    if texts.str.fullmatch(r"\d{4}-?W\d\d").all():
        mondays = parsed(texts.str.replace("-", "") + "1", "%GW%V%u")
        if mondays is not None:
            return mondays
    fitting = (spelling for spelling in _DATE_FORMATS if parsed(texts[:1], spelling) is not None)
    readings = [dates for spelling in fitting if (dates := parsed(texts, spelling)) is not None]
    if not readings:
        problem = f"must hold numbers, or dates all in one spelling; it starts with {texts[0]!r}"
        raise ColumnError(name, problem)
    if "." in texts[0] or all(readings[0].equals(other) for other in readings[1:]):
        return readings[0]  # dates with dots have the day first
    # Read the other way round, the months of several years would be twelve days of each.
    monthly = [dates for dates in readings if _are_months_of_years(dates)]
    if len(monthly) != 1:
        problem = (
            f"has dates such as {texts[0]!r}, which could be day or month first. Write 2024-01-31"
        )
        raise ColumnError(name, problem)
    return monthly[0]


def _are_months_of_years(dates: Any) -> bool:
    return bool(dates.day.nunique() == 1 and dates.month.nunique() > 1 and dates.year.nunique() > 1)


@dataclass(frozen=True)
class Clock:
    """The length of a step: a number, calendar months, or microseconds.

    Steps of whole days follow the wall clock, so that summer time does not disturb them.
    """

    unit: Unit
    step: float
    day: int = 0  # with months: the latest day of the month that a time fell on

    @property
    def length(self) -> float:
        """Of a step, roughly, in a unit that is common to all clocks of dates."""
        return self.step * (_MONTH if self.unit == "month" else 1)

    @classmethod
    def infer(cls, times: Any, follows: Array) -> "Clock":
        """The shortest step between ordered times. `follows[i]` if i + 1 is in i's sequence."""
        unit = _unit_of(times, follows)
        gaps = np.diff(_ticks(times, unit))[follows]
        gaps = gaps[gaps > 0]
        if not len(gaps):
            return cls(unit, 0.0)
        if unit == "month":
            return cls(unit, float(gaps.min()), 31 if times.is_month_end.all() else times.day.max())
        single = gaps[gaps < gaps.min() * (1 + 2 * _SLACK)]
        is_rounded = unit == "instant" or gaps.dtype.kind == "f"
        return cls(unit, float(single.mean() if is_rounded else gaps.min()))

    def steps_between(self, earlier: Any, later: Any) -> Array:
        """Whole steps from each time to its partner. NaN where the two are not on one grid."""
        if isinstance(later, np.ndarray) != (self.unit == "number"):
            kind = "numbers" if self.unit == "number" else "dates"
            raise ValueError(f"times must be {kind}, as they were in the fit.")
        if self.unit != "number" and earlier.tz and later.tz:
            later = later.tz_convert(earlier.tz)
        gaps = _ticks(later, self.unit) - _ticks(earlier, self.unit)
        steps = gaps / (self.step or 1.0)
        is_rounded = self.unit == "instant" or gaps.dtype.kind == "f"
        on_grid = abs(steps - steps.round()) <= (_SLACK if is_rounded else 1e-9)
        if self.unit == "month":
            on_grid &= _are_months_apart(earlier, later)
        return np.where(on_grid, steps.round(), np.nan)

    def after(self, times: Any, count: int) -> Any:
        """The `count` times that follow a time or, one after another, each of several."""
        import pandas as pd

        times = pd.Index(times if np.ndim(times) else [times])
        ahead, times = np.tile(np.arange(1, count + 1), len(times)), times.repeat(count)
        if self.unit == "number":
            return times.to_numpy() + ahead * (int(self.step) if self.step % 1 == 0 else self.step)
        if self.unit == "instant":
            return times + pd.to_timedelta(np.round(ahead * self.step), unit="us")
        wall = times.tz_localize(None)
        if self.unit == "month":
            months = wall.to_period("M") + ahead * int(self.step)
            days = np.minimum(np.where(wall.is_month_end, self.day, wall.day), months.days_in_month)
            wall = (
                months.to_timestamp() + pd.to_timedelta(days - 1, "D") + (wall - wall.normalize())
            )
        else:
            wall += pd.to_timedelta(ahead * int(self.step), unit="us")
        return wall.tz_localize(
            times.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward"
        )


def _are_months_apart(earlier: Any, later: Any) -> Array:
    """Whether by whole months, give or take the days by which month ends and working days shift."""
    months = _ticks(later, "month") - _ticks(earlier, "month")
    elapsed = _ticks(later, "wall clock") - _ticks(earlier, "wall clock")
    return abs(elapsed - months * _MONTH) <= 6 * _DAY


def _unit_of(times: Any, follows: Array) -> Unit:
    if isinstance(times, np.ndarray):
        return "number"
    gaps = np.diff(_ticks(times, "wall clock"))[follows]
    if (gaps % _DAY).any():
        return "instant"
    if not len(gaps) or gaps.min() < 25 * _DAY:
        return "wall clock"
    same_day = (np.diff(times.day) == 0) | (times.is_month_end[1:] & times.is_month_end[:-1])
    is_even = not (gaps % gaps.min()).any() and not same_day[follows].all()
    is_monthly = _are_months_apart(times[:-1], times[1:])[follows].all()
    return "month" if is_monthly and not is_even else "wall clock"


def _ticks(times: Any, unit: Unit) -> Array:
    if unit == "number":
        return times
    if unit == "month":
        return np.asarray(12 * times.year + times.month, dtype=np.int64)
    return (times.tz_localize(None) if unit == "wall clock" else times).as_unit("us").asi8
