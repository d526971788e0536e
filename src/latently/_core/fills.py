"""A copy of the caller's array or frame with its gaps filled, and its types kept if they can be."""

import importlib
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.columns import Columns

Fills = Mapping[Any, tuple[Array, Array]]  # for some of the columns: rows, and their new cells
_OBJECT = np.dtype(object)
_MOST_DIGITS = 38  # of a decimal


def filled(columns: Columns, fills: Fills) -> Any:
    """The copy. A series comes back as a frame of one column."""
    if columns.frame is None:
        return _fill_array(np.asarray(columns.array), fills)
    frame, places = columns.frame.to_native(), {name: j for j, name in enumerate(columns.names)}
    by_place = {places[name]: fill for name, fill in fills.items()}
    if columns.frame.implementation.is_pandas():
        return _fill_pandas(frame, by_place, columns.is_float_frame)
    if columns.frame.implementation.is_polars():
        new = {j: _fill_polars(frame.to_series(j), *fill) for j, fill in by_place.items()}
        return type(frame)([new.get(j, series) for j, series in enumerate(frame.get_columns())])
    for place, fill in by_place.items():
        cells = _fill_arrow(frame.column(place), *fill)
        frame = frame.set_column(place, frame.field(place).with_type(cells.type), cells)
    return frame


def _are_numbers(fills: Fills) -> bool:
    return all(cells.dtype != object for _, cells in fills.values())


def _overflow(cells: Array, integer_type: Any) -> bool:
    """Whether the cells are integers past this type's range. All libraries use NumPy's names."""
    name = str(integer_type).lower().removesuffix("[pyarrow]")
    if cells.dtype.kind not in "iu" or name.endswith("128"):
        return False
    return not np.array_equal(cells.astype(name), cells)


def _fill_array(array: Array, fills: Fills) -> Array:
    keeps_dtype = not fills or (array.dtype.kind in "fiu" and _are_numbers(fills))
    result = array.copy(order="K") if keeps_dtype else array.astype(object)
    for place, (rows, cells) in fills.items():
        result[:, place][rows] = cells
    return result


def _fill_pandas(frame: Any, fills: Fills, is_float: bool) -> Any:
    if is_float and all(cells.dtype.kind in "fiu" for _, cells in fills.values()):
        array = _fill_array(frame.to_numpy(), fills)
        return type(frame)(array, frame.index, frame.columns, copy=False).__finalize__(frame)
    result = frame.copy()
    for place, (_, series) in enumerate(frame.items()):
        if place in fills:
            result.isetitem(place, _fill_series(series, *fills[place]))
    return result


def _fill_series(series: Any, rows: Array, cells: Array) -> Any:
    pd, dtype, is_empty = sys.modules["pandas"], series.dtype, len(rows) == len(series)
    if isinstance(dtype, pd.SparseDtype):
        return _fill_series(series.sparse.to_dense(), rows, cells)
    if isinstance(dtype, pd.CategoricalDtype):
        return _fill_categorical(series.array, rows, cells)
    if is_empty:
        return pd.Series(cells, series.index, object).infer_objects()
    if dtype == _OBJECT and cells.dtype.kind in "fiu" and _holds_decimals(series):
        cells = np.array([Decimal(str(cell)) for cell in cells.tolist()])
    elif dtype.kind in "iu" and cells.dtype.kind == "f":
        series = series.astype(
            "float64[pyarrow]" if isinstance(dtype, pd.ArrowDtype) else "Float64"
        )
    elif dtype.kind in "iu" and _overflow(cells, dtype):
        wider = "int64[pyarrow]" if isinstance(dtype, pd.ArrowDtype) else "Int64"
        series = series.astype(object).astype(wider)  # a direct cast would wrap the largest
    elif dtype.kind == "f":
        cells = cells.astype(f"f{dtype.itemsize}")
    elif cells.dtype != object and dtype != _OBJECT and pd.api.types.is_string_dtype(dtype):
        cells = cells.astype(str)
    array = series.array
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        cells = _fill_arrow(array.__arrow_array__(), rows, cells)
        is_text = isinstance(dtype, pd.StringDtype)
        return dtype.__from_arrow__(cells) if is_text else pd.arrays.ArrowExtensionArray(cells)
    array = array.copy()
    array[rows] = cells
    return pd.Series(array, series.index, object) if dtype == _OBJECT else array


def _holds_decimals(series: Any) -> bool:
    return sys.modules["pandas"].api.types.infer_dtype(series) == "decimal"


def _fill_categorical(array: Any, rows: Array, cells: Array) -> Any:
    places = {label: code for code, label in enumerate(array.categories.tolist())}
    if unknown := [label for label in dict.fromkeys(cells.tolist()) if label not in places]:
        return _fill_categorical(array.add_categories(unknown), rows, cells)
    codes = array.codes.copy()
    codes[rows] = list(map(places.get, cells.tolist()))
    return array.from_codes(codes, dtype=array.dtype, validate=False)


def _fill_polars(series: Any, rows: Array, cells: Array) -> Any:
    pl, dtype = sys.modules["polars"], series.dtype
    new = pl.Series(series.name, cells.tolist() if cells.dtype == object else cells)
    if len(rows) == len(series):
        return new
    if dtype.is_decimal() and not dtype.scale and cells.dtype.kind in "iu":
        dtype = pl.Decimal(_MOST_DIGITS, 0)  # as a float might round long codes
    elif dtype.is_decimal() or (dtype.is_integer() and cells.dtype.kind == "f"):
        dtype = pl.Float64
    elif dtype.is_integer() and _overflow(cells, dtype):
        dtype = pl.Int64
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum([*dict.fromkeys([*dtype.categories, *new.cast(pl.String).unique().sort()])])
    plain = pl.String if isinstance(dtype, pl.Categorical | pl.Enum) else dtype
    return series.cast(plain).scatter(rows, new.cast(plain)).cast(dtype)


def _fill_arrow(column: Any, rows: Array, cells: Array) -> Any:
    pa, compute = sys.modules["pyarrow"], importlib.import_module("pyarrow.compute")
    kind, new = column.type, pa.array(cells)
    if len(rows) == len(column):
        return new
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_decimal(plain) and not plain.scale and cells.dtype.kind in "iu":
        kind = plain = pa.decimal128(_MOST_DIGITS, 0)
    elif pa.types.is_decimal(plain) or (pa.types.is_integer(plain) and cells.dtype.kind == "f"):
        kind = plain = pa.float64()
    elif pa.types.is_integer(plain) and _overflow(cells, plain):
        kind = plain = pa.int64()
    plain = pa.large_string() if pa.types.is_string_view(plain) else plain
    is_gap = np.zeros(len(column), bool)
    is_gap[rows] = True
    old, new = (_as(plain, part) for part in (column.combine_chunks(), new))
    result = compute.replace_with_mask(old, pa.array(is_gap), new)
    return _as(kind, result.dictionary_encode() if pa.types.is_dictionary(kind) else result)


def _as(kind: Any, cells: Any) -> Any:
    return (
        cells
        if cells.type == kind
        else cells.cast(kind, safe=not sys.modules["pyarrow"].types.is_floating(kind))
    )
