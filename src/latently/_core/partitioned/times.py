"""Times whose spelling and step no one partition need show."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.clock import Clock, read_times
from latently._core.columns import Columns
from latently._core.partitioned.partitions import Partitions
from latently._core.partitioned.sequences import Piece
from latently._core.row_keys import index_names, named_cells, names_a_column, read_ids

_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]\d")


def with_dates_agreed(pieces: Partitions[Piece], name: Any) -> Partitions[Piece]:
    """Dates such as 01/02/2024 are read with the help of one, anywhere, such as 13/02/2024."""

    def cells(piece: Piece) -> Any:
        columns, given = Columns(piece["X"]), piece.get("times", name)
        present = (*columns.names, *index_names(columns.data))
        is_absent = given is None or (names_a_column(given) and given not in present)
        return [None] if is_absent else named_cells(columns, given, "times")[1]

    def telling_date(piece: Piece) -> str | None:
        matches = filter(None, map(_day_and_month, dict.fromkeys(cells(piece))))
        return next((m.string for m in matches if max(map(int, m.groups())) > 12), None)

    def with_dates(piece: Piece) -> Piece:
        return piece | {"times": read_times(name or "times", [*cells(piece), telling])[:-1]}

    if not pieces.first(lambda piece: _day_and_month(next(iter(cells(piece)))) is not None):
        return pieces
    telling = pieces.first(telling_date)
    return pieces if telling is None else pieces.map(with_dates)


def _day_and_month(cell: Any) -> re.Match[str] | None:
    return _DAY_AND_MONTH.match(cell) if isinstance(cell, str) else None


def own_clock(piece: Piece, named: Mapping[str, Any]) -> Clock:
    """The shortest step in this partition, on which its other times need not fall."""
    columns, given = Columns(piece["X"]), {**named, **piece}
    times, ids = (
        read_times(*named_cells(columns, given["times"], "times")),
        given.get("sequence_ids"),
    )
    owners = np.zeros(len(times), np.intp) if ids is None else read_ids(columns, ids)[0]
    order = np.lexsort((times if isinstance(times, np.ndarray) else times.asi8, owners))
    return Clock.infer(times[order], np.diff(owners[order]) == 0)


def likely_clocks(clocks: list[Clock]) -> list[Clock]:
    """The finest clock of each unit, finest first. A few dates can pass for days or for months."""
    ticking = [clock for clock in clocks if clock.step] or clocks[:1]
    finest: dict[str, Clock] = {}
    for clock in sorted(ticking, key=lambda clock: (clock.length, -clock.day)):
        finest.setdefault(clock.unit, clock)
    return list(finest.values())
