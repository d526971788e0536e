"""Numeric rows back into the arrays and frames that callers use."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.columns import Columns, Labelled, as_labelled, is_boolean
from latently._core.schema import Schema


def new_rows(schema: Schema, values: Array) -> Any:
    """Complete rows with their labels restored: a frame if the columns have names."""
    if schema.library in (None, "pandas") and not schema.categories:
        places = schema.places
        order = list(places.values())
        values = values if order == sorted(order) else values[:, order]
        return values if schema.library is None else _pandas_frame(values, list(places))
    cells = {name: _decode(schema, name, values[:, j]) for name, j in schema.places.items()}
    if schema.library is not None:
        return _frame(cells, schema.library)
    return np.column_stack(list(cells.values()))


def imputed(
    schema: Schema, columns: Columns, gaps: Array, values: Array, spreads: Array | None
) -> Any:
    """What `impute` returns: the filled data and, if there are `spreads`, those in its layout."""
    filled = _like_input(_with_gaps_filled(schema, columns, gaps, values), columns.data)
    if spreads is None:
        return filled
    return filled, _like_input(_shaped_like(schema, columns, spreads), columns.data)


def _with_gaps_filled(schema: Schema, columns: Columns, gaps: Array, values: Array) -> Any:
    """A copy of the caller's data in which the cells marked in `gaps` come from `values`."""
    fills = {}
    for j, source in enumerate(schema.locate(columns, "the model")):
        name, rows = schema.names[j], gaps[:, j]
        if rows.any() and name in schema.categories:  # an unseen label counts as a gap, but stays
            rows = rows & (columns.labelled(source).codes < 0)
        if rows.any():
            fills[source] = rows, _spelled_like(columns[source], schema, name, values[rows, j])
    if columns.array is not None:
        return _fill_array(columns.array, fills)
    assert columns.frame is not None
    if columns.frame.implementation.is_pandas_like():
        return _fill_pandas(columns.frame.to_native(), fills)
    filled = [_fill_series(columns.frame.get_column(str(name)), *fills[name]) for name in fills]
    return columns.frame.portable.with_columns(*filled).to_native()


def _shaped_like(schema: Schema, columns: Columns, values: Array) -> Any:
    """A number for each modelled cell, laid out as the caller's data is. NaN in other columns."""
    modelled = dict(zip(schema.locate(columns, "the model"), values.T, strict=True))
    blank = np.full(columns.n_rows, np.nan)
    cells = {name: modelled.get(name, blank) for name in columns.names}
    if columns.frame is None:
        return np.column_stack(list(cells.values()))
    frame = _frame(cells, columns.frame.implementation.value)
    if columns.frame.implementation.is_pandas_like():
        frame.index = columns.frame.to_native().index
    return frame


def _like_input(result: Any, data: Any) -> Any:
    """A one-column result as a series or a 1-D array, if the input was one."""
    if isinstance(result, np.ndarray):
        return result.reshape(np.shape(data))
    if isinstance(nw.from_native(data, allow_series=True), nw.Series):
        series = nw.from_native(result, eager_only=True)[:, 0].to_native()
        return series.rename(data.name) if nw.dependencies.is_pandas_series(data) else series
    return result


def _decode(schema: Schema, name: Hashable, cells: Array) -> Array:
    return schema.categories[name][cells.astype(np.intp)] if name in schema.categories else cells


def _spelled_like(column: Any, schema: Schema, name: Hashable, cells: Array) -> Array:
    """New cells for a column, with true and false written as that column writes them."""
    cells = _decode(schema, name, cells)
    if not isinstance(column, Labelled) or not column.labels:
        return cells
    if all(map(is_boolean, column.labels)):
        if cells.dtype.kind == "O":
            return np.array([str(cell).lower() == "true" for cell in cells])
        return cells > 0.5
    if cells.dtype.kind == "b":
        written = {str(label).lower(): label for label in as_labelled(column).labels}
        return np.array([written.get(str(c).lower(), str(c)) for c in cells], dtype=object)
    return cells


def _frame(cells: Mapping[Hashable, Array], library: Any) -> Any:
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(cells)
    lists = {str(name): c.tolist() if c.dtype == object else c for name, c in cells.items()}
    return nw.from_dict(lists, backend=library).to_native()


def _pandas_frame(values: Array, names: list[Hashable]) -> Any:
    import pandas as pd

    return pd.DataFrame(values, columns=pd.Index(names), copy=False)


def _fill_array(array: Array, fills: Mapping[Any, tuple[Array, Array]]) -> Array:
    numbers = all(cells.dtype.kind != "O" for _, cells in fills.values())
    keeps_dtype = not fills or (array.dtype.kind in "fiu" and numbers)
    result = array.copy() if keeps_dtype else array.astype(object)
    for place, (rows, cells) in fills.items():
        result[rows, place] = cells
    return result


def _fill_pandas(frame: Any, fills: Mapping[Any, tuple[Array, Array]]) -> Any:
    import pandas as pd

    result = frame.copy()
    for name, (rows, cells) in fills.items():
        series = frame[name]
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.cat.add_categories(pd.Index(cells).difference(series.cat.categories))
        elif rows.all() or (series.dtype == object and cells.dtype != object):
            series = series.astype(object)
        elif series.dtype.kind in "iu" and cells.dtype.kind == "f":
            series = series.astype(
                "float64[pyarrow]" if isinstance(series.dtype, pd.ArrowDtype) else "Float64"
            )
        elif series.dtype.kind == "f":
            cells = cells.astype(f"f{series.dtype.itemsize}")
        elif cells.dtype != object and pd.api.types.is_string_dtype(series.dtype):
            cells = cells.astype(str)
        array = series.array.copy()
        array[rows] = cells
        series = pd.Series(array, index=frame.index, dtype=series.dtype)
        result[name] = series.infer_objects() if rows.all() else series
    return result


def _fill_series(series: nw.Series[Any], rows: Array, cells: Array) -> nw.Series[Any]:
    dtype, library = series.dtype, series.implementation
    if rows.all():
        return nw.new_series(series.name, cells.tolist(), backend=library)
    if dtype.is_numeric() and not dtype.is_float() and cells.dtype.kind == "f":
        dtype = nw.Float64()
    plain = nw.String() if dtype in (nw.Categorical, nw.Enum) else dtype
    new = nw.new_series(series.name, cells.tolist(), backend=library).cast(plain)
    filled = series.cast(plain).scatter(np.flatnonzero(rows).tolist(), new)
    return filled.cast(dtype)
