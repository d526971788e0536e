"""Cutting and joining a caller's tables, in whichever library they come."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np


def some_rows(data: Any, rows: slice) -> Any:
    """Consecutive rows of an array, a series or a frame, or of each one in a dict."""
    if isinstance(data, dict):
        return {name: some_rows(part, rows) for name, part in data.items()}
    return getattr(data, "iloc", data)[rows]


def joined_rows(tables: Sequence[Any]) -> Any:
    """Tables of one kind, end to end. Their columns' types may differ."""
    if not tables:
        return ()
    first = tables[0]
    if len(tables) == 1:
        return first
    if isinstance(first, dict):
        return {name: joined_rows([table[name] for table in tables]) for name in first}
    wrapped = nw.from_native(first, allow_series=True, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame | nw.Series):
        arrays = list(map(np.asarray, tables))
        kinds = {array.dtype.kind for array in arrays}
        return np.concatenate(
            arrays, dtype=None if kinds <= set("fiu") or len(kinds) == 1 else object
        )
    library, is_frame = nw.get_native_namespace(wrapped), isinstance(wrapped, nw.DataFrame)
    if library.__name__ == "polars":
        return library.concat(tables, how="diagonal_relaxed" if is_frame else "vertical")
    if library.__name__ != "pyarrow":
        return library.concat(tables)
    if is_frame:
        return library.concat_tables(map(library.table, tables), promote_options="permissive")
    return library.chunked_array([chunk for table in tables for chunk in table.chunks])
