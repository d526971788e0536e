"""Numeric rows back into the arrays and frames that callers use."""

import importlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.column_values import Labelled, as_boolean, is_boolean
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.fills import Fills, filled
from latently._core.schema import LabelCodes, Schema


def new_rows(schema: Schema, values: Array) -> Any:
    """Complete rows with their labels restored: a frame if the columns have names."""
    if schema.library in (None, "pandas") and not schema.categories:
        places = schema.places
        order = list(places.values())
        values = values if order == sorted(order) else values[:, order]
        return values if schema.library is None else _pandas_frame(values, list(places))
    if schema.library is None:
        places = schema.places
        return np.column_stack([_decode(schema, name, values[:, places[name]]) for name in places])
    text = _text_columns(schema, values)
    cells = {
        name: text[name] if name in text else _decode(schema, name, values[:, place])
        for name, place in schema.places.items()
    }
    return _frame(cells, schema.library)


def _text_columns(schema: Schema, values: Array) -> dict[Hashable, Any]:
    """Those whose labels are all text, picked in one step from one array of the frame's library."""
    labels: list[str] = []
    firsts = {}
    for name, categories in schema.categories.items():
        if set(map(type, own := categories.tolist())) == {str}:
            firsts[name] = len(labels)
            labels += own
    if not firsts:
        return {}
    places, n_rows = schema.places, len(values)
    codes = np.empty((len(firsts), n_rows), np.intp)
    for (name, first), own_codes in zip(firsts.items(), codes, strict=True):
        np.add(values[:, places[name]], first, out=own_codes, casting="unsafe")
    library = importlib.import_module(str(schema.library))
    if schema.library == "polars":
        cells = library.Series(labels).gather(codes.ravel())
    else:
        cells = library.array(labels, *["str"] * (schema.library == "pandas")).take(codes.ravel())
    return {name: cells[j * n_rows : (j + 1) * n_rows] for j, name in enumerate(firsts)}


def imputed(
    schema: Schema, columns: Columns, gaps: Array, values: Array, spreads: Array | None
) -> Any:
    """What `impute` returns: the filled data and, if there are `spreads`, those in its layout."""
    complete = _like_input(filled(columns, _fills(schema, columns, gaps, values)), columns.data)
    if spreads is None:
        return complete
    return complete, _like_input(_shaped_like(schema, columns, spreads), columns.data)


def _fills(schema: Schema, columns: Columns, gaps: Array, values: Array) -> Fills:
    """The cells of `values` that are marked in `gaps`, as the caller's data would write them."""
    fills, sources = {}, schema.locate(columns, "the model")
    for place in np.flatnonzero(gaps.any(axis=0)).tolist():
        name, source, rows = schema.names[place], sources[place], np.flatnonzero(gaps[:, place])
        if name in schema.categories:  # an unseen label counts as a gap, but stays
            rows = rows[columns.labelled(source).codes[rows] < 0]
        if len(rows):
            cells = _decode(schema, name, values[:, place][rows])
            if name in schema.categories:
                known = schema.label_codes(name)
                rows, cells = _spelled_like(columns.labelled(source), known, rows, cells)
                _refuse_rounding(columns, source, cells)
            elif _holds_truths(columns[source]):
                cells = cells > 0.5
            fills[source] = rows, cells
    return fills


def _shaped_like(schema: Schema, columns: Columns, values: Array) -> Any:
    """A number for each modelled cell, laid out as the caller's data is. NaN in other columns."""
    modelled = dict(zip(schema.locate(columns, "the model"), values.T, strict=True))
    blank = np.full(columns.n_rows, np.nan)
    cells = {name: modelled.get(name, blank) for name in columns.names}
    if columns.frame is None:
        return np.column_stack(list(cells.values()))
    frame = _frame(cells, columns.frame.implementation.value)
    if columns.frame.implementation.is_pandas():
        frame.index = columns.frame.to_native().index
    return frame


def _like_input(result: Any, data: Any) -> Any:
    """A one-column result as a series or a 1-D array, if the input was one."""
    if isinstance(result, np.ndarray):
        return result.reshape(np.shape(data))
    if hasattr(type(data), "columns"):
        return result
    if hasattr(result, "iloc"):
        return result.iloc[:, 0].rename(data.name)
    return result.column(0) if hasattr(result, "column") else result.to_series().alias(data.name)


def _decode(schema: Schema, name: Hashable, cells: Array) -> Array:
    return schema.categories[name][cells.astype(np.intp)] if name in schema.categories else cells


def _spelled_like(
    column: Labelled, known: LabelCodes, rows: Array, cells: Array
) -> tuple[Array, Array]:
    """New labels as the column writes them. If it cannot, as with "3+", it all becomes text."""
    if not column.labels:
        return rows, cells
    if any(isinstance(label, str) for label in column.labels):
        if cells.dtype.kind != "b":
            return rows, cells
        written = {as_boolean(label): label for label in column.labels}
        truths = [written.get(truth, str(truth)) for truth in (False, True)]
        return rows, np.array(truths, object)[cells * 1]
    holds_truths = _holds_truths(column)
    if cells.dtype.kind == "b" or (cells.dtype != object and not holds_truths):
        return rows, cells
    new = list(map(_as_truth, cells.tolist())) if holds_truths else _as_numbers(cells, known)
    if None not in new:
        return rows, np.array(new)
    if cells.dtype != object:  # as when a 2 joins booleans
        whole = column.recode(np.array(column.labels, cells.dtype), 0)
        whole[rows] = cells
    else:
        texts = {} if holds_truths else known.texts
        old = [texts.get(label, _as_text(label)) for label in column.labels]
        whole = column.recode(np.array(old, object), None)
        whole[rows] = [
            _as_text(own if holds_truths and own is not None else cell)
            for cell, own in zip(cells, new, strict=True)
        ]
    return np.arange(len(whole)), whole


def _refuse_rounding(columns: Columns, name: Hashable, labels: Array) -> None:
    kind: Any = getattr(columns[name], "dtype", np.dtype(object))
    is_replaced = len(labels) == columns.n_rows and not (
        columns.frame is None or columns.is_float_frame
    )
    if kind.kind != "f" or labels.dtype.kind not in "fiu" or is_replaced:
        return
    lost = [label for label in np.unique(labels).tolist() if float(kind.type(label)) != label]
    # Integers with gaps are read as floats, but filled as they are.
    if lost and (columns.frame is None or columns.frame.get_column(name).dtype.is_float()):
        wider = "float64" if float(lost[0]) == lost[0] else "an integer type that allows gaps"
        raise ColumnError(name, f"is {kind}, which would round the label {lost[0]}. Use {wider}")


def _holds_truths(column: Any) -> bool:
    return isinstance(column, Labelled) and {*map(is_boolean, column.labels)} == {True}


def _as_text(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _as_truth(label: Any) -> bool | None:
    return bool(label) if label in (0, 1) else as_boolean(label)


def _as_numbers(labels: Array, known: LabelCodes) -> list[Any]:
    """None for text that no number would be taken for."""
    return [known.numbers.get(own) if isinstance(own, str) else own for own in labels.tolist()]


def _frame(cells: Mapping[Hashable, Any], library: str) -> Any:
    module = importlib.import_module(library)
    if library == "pandas":
        return module.DataFrame(cells)
    named = {str(name): c.tolist() if _holds_objects(c) else c for name, c in cells.items()}
    return module.DataFrame(named) if library == "polars" else module.table(named)


def _holds_objects(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype == object


def _pandas_frame(values: Array, names: list[Hashable]) -> Any:
    import pandas as pd

    return pd.DataFrame(values, columns=pd.Index(names), copy=False)
