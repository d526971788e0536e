"""Control inputs, given as columns of the table or beside it, as a row a step."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.column_types import as_numbers
from latently._core.columns import Columns
from latently._core.sequences import Arrangement, Sequences, read_sequences


def control_names(controls: Any) -> tuple[Hashable, ...]:
    """The columns that `controls` names; none if it holds values."""
    names = [controls] if isinstance(controls, str) else controls
    is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(names) if is_names else ()


def control_rows(controls: Any, given: Sequences) -> Array:
    """The inputs (rows, k) for the caller's rows. Those of a first step may be left out."""
    if names := control_names(controls):
        return _as_matrix(given.columns, given.columns.find(names, "controls"))
    given.refuse_misaligned("controls", controls)
    rows, arrangement = control_values(controls), given.arrangement
    n_rows, firsts = given.columns.n_rows, arrangement.bounds[:-1]
    if len(rows) == n_rows - len(firsts) and arrangement.steps is None:
        return np.insert(rows, firsts - np.arange(len(firsts)), 0.0, axis=0)
    if len(rows) != n_rows:
        raise ValueError(f"controls must have a row for each of {n_rows} rows; got {len(rows)}.")
    return rows


def control_values(controls: Any, names: tuple[Hashable, ...] = ()) -> Array:
    """An array, a frame or a list of them as one matrix. A frame's `names` are picked from it."""
    columns = read_sequences(controls).columns
    by_name = names and columns.frame is not None
    return _as_matrix(columns, columns.find(names, "controls") if by_name else columns.names)


def _as_matrix(columns: Columns, names: Any) -> Array:
    return np.column_stack([as_numbers(name, columns[name]) for name in names]).astype(np.float64)


def checked_inputs(inputs: Array, arrangement: Arrangement) -> Array:
    """The inputs of every step, with those that lead into no state set to zero."""
    inputs = inputs.copy()
    inputs[arrangement.bounds[:-1]] = np.nan_to_num(inputs[arrangement.bounds[:-1]], posinf=0.0)
    unknown = ~np.isfinite(inputs).all(axis=1)
    if unknown.any():
        raise ValueError(
            "Every step needs finite controls, a skipped one too, but "
            f"{arrangement.describe(int(unknown.argmax()))} lacks them."
        )
    return inputs
