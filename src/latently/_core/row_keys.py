"""Each row's id or time, whether it comes in a column, in an index, or as a value a row."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.column_values import refuse_two_types
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.indexes import has_index, refuse_misaligned

_TEXT = (nw.String, nw.Categorical, nw.Enum)


def names_a_column(given: Any) -> bool:
    """Whether `sequence_ids` or `times` is a column's name, as opposed to a value a row."""
    return isinstance(given, str | int | np.integer)


def index_names(data: Any) -> list[Hashable]:
    """The names of a pandas index, which can hold ids and times as a column can."""
    if not has_index(data):
        return []
    return [name for name in data.index.names if name not in getattr(data, "columns", ())]


def named_cells(columns: Columns, given: Any, setting: str) -> tuple[Hashable, Any]:
    """What to call a column of ids or times, and its cells in a form that pandas takes."""
    name, cells = _own_cells(columns, given, setting)
    return name, _for_pandas(cells)


def _own_cells(columns: Columns, given: Any, setting: str) -> tuple[Hashable, Any]:
    if not names_a_column(given):
        if not (_is_foreign_series(given) or np.ndim(given) == 1) or len(given) != columns.n_rows:
            raise ValueError(
                f"{setting} must be a column's name, or one value for each of "
                f"{columns.n_rows} rows."
            )
        refuse_misaligned(columns.data, **{setting: given})
        return setting, given
    if given in index_names(columns.data):
        return given, columns.data.index.get_level_values(given)
    name: Any = columns.find(given, setting)[0]
    if columns.frame is None:
        return name, np.asarray(columns.array)[:, name]
    return name, columns.frame.to_native()[name]


def _is_foreign_series(cells: Any) -> bool:
    """Whether these are a series of Polars or Arrow, which NumPy would have to copy."""
    libraries = nw.dependencies
    return libraries.is_polars_series(cells) or libraries.is_pyarrow_chunked_array(cells)


def _for_pandas(cells: Any) -> Any:
    if not _is_foreign_series(cells):
        return cells
    series = nw.from_native(cells, series_only=True)
    return series.to_list() if getattr(series.dtype, "time_zone", None) else series.to_numpy()


def read_ids(columns: Columns, given: Any) -> tuple[Array, list[Any]]:
    """Each row's sequence, numbered in order of first appearance, and each sequence's id."""
    import pandas as pd

    name, cells = _own_cells(columns, given, "sequence_ids")
    if _is_foreign_series(cells) and nw.from_native(cells, series_only=True).dtype in _TEXT:
        column = Columns(cells)  # which does not make a Python string of every cell
        labelled = column.labelled(column.names[0])
        owners, codes = pd.factorize(labelled.codes)
        is_missing, ids = labelled.codes < 0, [labelled.labels[c] for c in codes.tolist() if c >= 0]
    else:
        owners, distinct = pd.factorize(pd.Index(_for_pandas(cells), tupleize_cols=False))
        is_missing, ids = owners < 0, distinct.tolist()
        if distinct.dtype == object:
            refuse_two_types(name, ids)
    if is_missing.any():
        raise ColumnError(name, "has no sequence id", row=int(np.argmax(is_missing)))
    return owners, ids
