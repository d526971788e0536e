"""Series on the command line: their dates, their logarithms, and their forecasts as tables."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from latently._core.clock import read_times
from latently._core.column_types import as_numbers
from latently._core.column_values import DATE_PROBLEM
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.text import text_table

# A model of the logarithm of `flow` has the column `log flow`, so a saved one says what it is of.
LOG = "log "
_MOST_FORECAST_ROWS = 24


def logarithm(column: pd.Series) -> pd.Series:
    """The column's natural logarithm, under its new name."""
    if column.dtype.kind not in "if":
        raise ColumnError(column.name, "must hold numbers, to take their logarithm")
    if (column <= 0).any():
        problem = "is not above 0, so it has no logarithm for --log to take"
        raise ColumnError(column.name, problem, row=int(np.argmax(column <= 0)))
    return np.log(column).rename(LOG + column.name)


def as_dates(column: pd.Series) -> pd.Series:
    """A column of dates that are written as text, parsed. Any other column as it is."""
    if column.dtype.kind in "ifM":
        return column
    try:
        as_numbers(column.name, Columns(column)[column.name])
    except ColumnError as error:
        if error.problem == DATE_PROBLEM:
            return pd.Series(read_times(column.name, column), column.index, name=column.name)
    return column


def spelled(name: Hashable) -> str:
    """A modelled column's name as the start of another's."""
    text = str(name)
    return f"log_{text.removeprefix(LOG)}" if text.startswith(LOG) else text


def forecast_table(forecast: Any, level: float, logged: list[str]) -> pd.DataFrame:
    """A row a step. Columns that were `logged` also get figures in their own units."""
    table = forecast.to_frame(level)
    for name in logged:
        for figure, title in [("mean", "median"), ("lower", "lower"), ("upper", "upper")]:
            table[f"{name}_{title}"] = np.exp(table[f"{LOG}{name}_{figure}"])
    return table.rename(columns=spelled) if logged else table


def table_cells(table: pd.DataFrame) -> dict[str, list[Any]]:
    """The columns as lists, with dates as text."""
    return {
        name: (column if column.dtype.kind in "if" else column.astype(str)).tolist()
        for name, column in table.items()
    }


def forecast_text(table: pd.DataFrame, level: float) -> str:
    """The first steps as a readable table."""
    shown = [
        [name, *(f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)]
        for name, cells in table_cells(table[:_MOST_FORECAST_ROWS]).items()
    ]
    hidden = len(table) - _MOST_FORECAST_ROWS
    rest = f"\nand {hidden:,} more rows, which --json gives" if hidden > 0 else ""
    rows = list(zip(*shown, strict=True))
    return f"forecast, with {100 * level:g}% intervals\n{text_table(rows, left=0)}{rest}"
