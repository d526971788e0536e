"""Which of the rows, columns and sequences a figure shows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.columns import find_columns
from latently._core.devices import is_on_device, to_host
from latently._core.errors import listing
from latently._core.schema import Schema
from latently._core.sequences import Arrangement
from latently.plotting.style import short

MOST_POINTS = 3000


def needed(X: Any) -> Any:
    """The rows of a figure that cannot do without them."""
    if X is None:
        raise ValueError("This figure needs rows: plot(model, X).")
    return to_host(X) if is_on_device(X) else X


def some_rows(n_rows: int) -> Array:
    """As many rows as a figure has room for, in order, and the same ones each time."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, MOST_POINTS), False))


def jittered(values: Array) -> Array:
    """Whole numbers, shaken so that those that coincide can be seen."""
    return values + np.random.default_rng(0).uniform(-0.25, 0.25, values.shape)


def ticks_over(cells: Array, count: int) -> Array:
    """Even steps over the cells that are known, and a little beyond."""
    seen = cells[~np.isnan(cells)]
    low, high = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
    margin = 0.06 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, count)


def typical_row(schema: Schema, values: Array) -> Array:
    """Each column's median, or its commonest label."""
    row = np.zeros(values.shape[1])
    for place, (name, cells) in enumerate(zip(schema.names, values.T, strict=True)):
        if len(seen := cells[~np.isnan(cells)]):
            is_label = name in schema.categories
            middle = np.quantile(seen, 0.5, method="lower")
            row[place] = np.bincount(seen.astype(np.intp)).argmax() if is_label else middle
    return row


def place_of(schema: Schema, column: Hashable) -> int:
    """The place of the one column that is asked for."""
    return schema.names.index(find_columns([column], schema.names, "column")[0])


def number_places(schema: Schema, columns: Sequence[Hashable] | None = None) -> list[int]:
    """The places of the one or two number columns that are asked for, or else of them all."""
    if columns is None:
        return [j for j, name in enumerate(schema.names) if name not in schema.categories]
    names = find_columns(columns, schema.names, "columns")
    if len(names) not in (1, 2) or any(name in schema.categories for name in names):
        raise ValueError(f"The figure needs one or two number columns; got {listing(names)}.")
    return [schema.names.index(name) for name in names]


def choose_sequence(arrangement: Arrangement, sequence: Any) -> tuple[int, str]:
    """The place of the sequence to draw, and a title that says which it is."""
    ids = arrangement.ids or list(range(len(arrangement.bounds) - 1))
    if sequence is not None and sequence not in ids:
        raise ValueError(f"There is no sequence {sequence!r}. The sequences are {listing(ids)}.")
    place = 0 if sequence is None else ids.index(sequence)
    return place, f"sequence {short(ids[place])}, one of {len(ids):,}" if len(ids) > 1 else ""


def times_of(arrangement: Arrangement, place: int, n_steps: int) -> Array:
    """The times of a sequence's first steps, which may reach past its end."""
    if arrangement.clock is None or not arrangement.clock.step:
        return np.arange(n_steps)
    first = arrangement.first_times[place : place + 1]
    later = arrangement.clock.after(first, n_steps - 1)
    if isinstance(first, np.ndarray):
        return np.append(first, later)
    return np.asarray(first.append(later).tz_localize(None))
