"""A column of dates that contradicts the order in which a series' rows are taken."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from latently._core.clock import read_times
from latently._core.errors import ColumnError
from latently._core.indexes import is_date, unevenness
from latently._core.sequences import read_sequences
from latently.cli.job import Job
from latently.cli.messages import note


def spare_dates(job: Job, used: Iterable[str]) -> Any:
    """The dates in the only column of them that is not in use, if there is one."""
    frame = job.frame.drop(columns=list(used), errors="ignore")
    names = [name for name in frame if is_date(frame[name].iloc[0])]
    if len(names) == 1:
        with suppress(ColumnError):  # such as a spelling that could be read both ways
            return read_times(names[0], frame[names[0]]).rename(names[0])
    return None


def check_order(job: Job, used: Iterable[str], periods: Iterable[float] = ()) -> None:
    """Without `--time`, refuse rows that are newest first, or that such dates put out of season.

    Dates in no order may not be the series' own, so they get a note. So do ignored ones, unless
    they fall at most steps.
    """
    if job.options["time"] or (dates := spare_dates(job, used)) is None:
        return
    name, ids = dates.name, job.order().get("sequence_ids")
    dates, follows = read_sequences(job.frame, ids, None).arrangement.dated(dates)
    follows = follows & dates[1:].notna() & dates[:-1].notna()
    steps = np.diff(dates.asi8)[follows]
    is_ignored = "ignore" in job.options and name in job.named("ignore")
    if (steps <= 0).all() and np.count_nonzero(steps) > is_ignored * len(steps) / 2:
        raise ValueError(f"By column {name!r} the newest row is first. Name it in --time.")
    if not (problem := unevenness(dates, follows, () if dates.hasnans else periods)):
        return
    if (steps >= 0).all() and "ignore" in job.options and not is_ignored:
        raise ValueError(
            f"Column {name!r} {problem}. Name it in --time to follow it, or in --ignore to take "
            "the rows as they stand."
        )
    note(f"column {name!r} {problem}; the rows are taken as they stand, see --time")
