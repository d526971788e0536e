"""The controls of the steps ahead, from a frame that says which sequence and time a row is for."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.indexes import index_dates
from latently._core.row_keys import index_names
from latently._core.sequences import Arrangement, read_sequences
from latently.statespace.controls import control_values

SETTING = "future_controls"


def placed_ahead(
    controls: Any,
    names: tuple[Hashable, ...],
    keys: Sequence[Hashable | None],
    history: Arrangement,
    n_steps: int,
) -> Array | None:
    """Inputs (sequences, n_steps, k). None if the table has neither of the id and time `keys`."""
    if controls is None or (given := read_sequences(controls)).columns.frame is None:
        return None
    first = controls if given.parts is None else given.parts[0]
    present = {*given.columns.names, *index_names(first)} - {None}
    ids, times = (key if key in present else None for key in keys)
    clock = history.clock if history.clock and history.clock.step else None
    if times is None and clock and clock.unit != "number" and given.parts is None:
        times = index_dates(controls)
    if ids is None and times is None:
        return None
    names = names or tuple(name for name in given.columns.names if name not in keys)
    given = read_sequences(controls, ids if given.parts is None else None, times, clock)
    ahead = (given if given.parts is None or ids is None else given.named_by(ids)).arrangement
    partners = _partners(history, ahead)
    starts, stops = ahead.bounds[partners], ahead.bounds[partners + 1]
    places = starts[:, None] + np.arange(n_steps)
    if clock and ahead.clock:
        lead = clock.steps_between(history.last_times, ahead.first_times[partners])
        places = places + 1 - lead[:, None]  # NaN if the times are on another grid
    elif (stops - starts > n_steps).any():
        raise ValueError(f"{SETTING} has more than a row for each of {n_steps} steps.")
    is_there = (places >= starts[:, None]) & (places < stops[:, None])
    inputs = ahead.lay_out(control_values(controls, names))
    inputs = inputs[np.where(is_there, places, 0).astype(np.intp)]
    _refuse_gaps(is_there & np.isfinite(inputs).all(axis=2) & (partners >= 0)[:, None], history)
    return inputs


def _partners(history: Arrangement, ahead: Arrangement) -> Array:
    if len(ahead.bounds) == 2 and (history.ids is None or ahead.ids is None):
        return np.zeros(len(history.bounds) - 1, np.intp)  # one table serves all
    if ahead.ids is None:  # a list, which goes by place
        history = replace(history, ids=None)
    return history.partners_in(ahead, SETTING)


def _refuse_gaps(is_known: Array, history: Arrangement) -> None:
    for sequence, step in np.argwhere(~is_known)[:1].tolist():
        place = f"step {step + 1} ahead"
        if not history.is_single:
            place += f" of sequence {sequence if history.ids is None else history.ids[sequence]!r}"
        if history.clock and history.clock.step:
            place += f", at {history.clock.after(history.last_times[sequence], step + 1)[-1]}"
        raise ValueError(f"{SETTING} lacks a finite row for {place}.")
