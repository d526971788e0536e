"""Arrays and frames of any library, seen as named columns of numbers or of labels."""

import datetime
import inspect
import os
import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.devices import as_float64, is_on_device, namespace, to_host
from latently._core.errors import ColumnError, listing
from latently._core.partitioned.partitions import is_partitioned

MOST_NUMBER_LABELS = 10
_DEVICE_GLANCE = 2**16
_PLAIN_NUMBERS = {"float32", "float64", "int32", "int64"}
_MANY_COLUMNS, _FEW_ROWS = 8, 4096  # for which a call a column costs more than a second copy
DATE_PROBLEM = "holds dates or times, which are neither measurements nor labels"


@dataclass(frozen=True)
class Labelled:
    """A column as a code a row, -1 where it is missing, and the label of each code."""

    codes: Array
    labels: list[Any]
    declared: bool = False  # the frame itself calls the column categorical

    def recode(self, values: Any, missing: Any = np.nan) -> Array:
        """The column with `values[i]` in place of label i."""
        return np.append(values, missing)[self.codes]

    def first_row(self, label: Any) -> int:
        """The first row that holds this label."""
        return int(np.argmax(self.codes == self.labels.index(label)))


# Numbers are an array, with NaN for a missing cell.
Column = Array | Labelled


def as_labelled(column: Column) -> Labelled:
    """The column's distinct values as labels."""
    if isinstance(column, Labelled):
        return column
    import pandas as pd

    codes, values = pd.factorize(column)
    whole = values.dtype.kind == "f" and is_whole(values) and np.all(abs(values) < 2**63)
    return Labelled(codes, (values.astype(np.int64) if whole else values).tolist())


def is_whole(numbers: Array) -> bool:
    """Whether every cell that is present is a whole number."""
    if numbers.dtype.kind != "f":
        return True
    return not (np.any(numbers > np.floor(numbers)) or np.any(np.isinf(numbers)))


def is_boolean(label: Any) -> bool:
    """Whether the label is True or False, as opposed to 1 or 0."""
    return isinstance(label, bool | np.bool_)


class Columns:
    """The caller's data, which is never changed. An array's columns are named 0, 1, ..."""

    may_be_streamed = False  # from its file, if a model would otherwise have to copy it

    def __init__(self, data: Any, *, may_be_on_device: bool = False) -> None:
        _refuse_partitioned(data)
        self.data, self.is_on_device = data, is_on_device(data)
        if self.is_on_device:
            self.frame, self.array = None, _as_device_matrix(data, may_be_on_device)
        else:
            self.frame = None if isinstance(data, np.ndarray) else _as_frame(data)
            self.array = _as_array(data) if self.frame is None else None
        self.names: tuple[Hashable, ...]
        if self.frame is not None:
            self.names, self.n_rows = tuple(self.frame.columns), len(self.frame)
        elif self.array is not None:
            self.names, self.n_rows = tuple(range(self.array.shape[1])), self.array.shape[0]
        if not self.n_rows or not self.names:
            what = "feature(s)" if self.n_rows else "sample(s)"
            shape = (self.n_rows, len(self.names))
            raise ValueError(f"X has 0 {what} (shape={shape}) while a minimum of 1 is required.")
        self._labelled: dict[Hashable, Labelled] = {}

    @property
    def matrix(self) -> Array | None:
        """The data itself, if it is an array of floats already."""
        if self.is_on_device or (
            self.array is not None and self.array.dtype in (np.float32, np.float64)
        ):
            return self.array
        return None

    @property
    def is_float_frame(self) -> bool:
        """Whether this is a pandas frame of one float type, which may hold one array."""
        if self.frame is None or not self.frame.implementation.is_pandas():
            return False
        return set(self.frame.to_native().dtypes) in ({np.dtype("f4")}, {np.dtype("f8")})

    def numbers(self, names: Sequence[Hashable]) -> Array | None:
        """These columns in one step, if they hold plain numbers and that costs one copy at most.

        They come in single precision if each of them is, and otherwise in double.
        """
        if self.frame is None:
            return None
        native, is_whole_frame = self.frame.to_native(), tuple(names) == self.names
        if self.frame.implementation.is_polars():
            native = native if is_whole_frame else native[list(names)]
            kinds = {str(kind).lower() for kind in set(native.dtypes)}
        elif self.frame.implementation.is_pandas():
            if not is_whole_frame:
                if len(names) < _MANY_COLUMNS or self.n_rows > _FEW_ROWS:
                    return None
                places = {name: place for place, name in enumerate(self.names)}
                native = native.take([places[name] for name in names], axis=1)
            kinds = {str(kind) for kind in set(native.dtypes.tolist())}
        else:
            return None
        if not kinds <= _PLAIN_NUMBERS:
            return None
        dtype = np.float32 if kinds == {"float32"} else np.float64
        if self.frame.implementation.is_pandas():
            return native.to_numpy(dtype)
        is_one_copy = "float64" in kinds or kinds == {"float32"} or self.n_rows <= _FEW_ROWS
        return native.to_numpy().astype(dtype, copy=False) if is_one_copy else None

    def __getitem__(self, name: Any) -> Column:
        if name in self._labelled:
            return self._labelled[name]
        if self.is_on_device:
            return _glance_on_device(self.array, name)
        if self.frame is not None:
            column = _read_series(name, self.frame.get_column(name))
        elif self.array is not None:
            column = _read_cells(name, self.array[:, name])
        if isinstance(column, Labelled):
            self._labelled[name] = column
        return column

    def find(self, names: Any, setting: str) -> list[Hashable]:
        """The columns that a setting names, which must exist."""
        return find_columns(names, self.names, setting)


def find_columns(names: Any, present: tuple[Hashable, ...], setting: str) -> list[Hashable]:
    """The columns that a setting gives by name or, failing that, by position."""
    if names is None:
        return []
    found = []
    for name in [names] if isinstance(names, str | int) else names:
        if name in present:
            found.append(present[present.index(name)])
        elif isinstance(name, int | np.integer) and -len(present) <= name < len(present):
            found.append(present[name])
        else:
            raise ValueError(
                f"{setting} names the unknown column {name!r}. The columns are {listing(present)}."
            )
    return found


def _refuse_partitioned(data: Any) -> None:
    if is_partitioned(data):
        raise TypeError(
            "This model, or this method of it, needs its data in memory, and cannot take Chunks or "
            "a Dask collection."
        )
    if isinstance(data, Iterator | os.PathLike) or inspect.isfunction(data):
        raise TypeError(
            f"X must be a table; got {type(data).__name__}. To fit to Parquet files, or to the "
            "tables that a function yields, pass lt.Chunks(source)."
        )


def _glance_on_device(array: Any, place: int) -> Array:
    """Enough of a column to show that it holds measurements, as each one on a device must."""
    glance = to_host(array[: min(array.shape[0], _DEVICE_GLANCE), place])
    if is_whole(glance) and len(np.unique(glance)) <= MOST_NUMBER_LABELS:
        raise TypeError(
            f"Column {place} looks like labels, which cannot be modelled on a device. If it holds "
            f"measurements, say so with numeric=[{place}]."
        )
    return glance


def _as_frame(data: Any) -> nw.DataFrame[Any] | None:
    if nw.dependencies.is_pandas_dataframe(data) and not data.columns.is_unique:
        repeated = [name for name, count in Counter(data.columns).items() if count > 1]
        raise ValueError(f"X has more than one column named {listing(repeated)}.")
    if nw.dependencies.is_pandas_series(data):
        data = data.to_frame("x" if data.name is None else data.name)
    if type(data).__name__ == "RecordBatch":
        data = sys.modules["pyarrow"].table(data)
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            "X is a lazy frame. Collect it first, or stream it: lt.Chunks(X.collect_batches)."
        )
    if isinstance(wrapped, nw.Series):
        return (wrapped if wrapped.name is not None else wrapped.alias("x")).to_frame()
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def _as_device_matrix(data: Any, is_allowed: bool) -> Any:
    if not is_allowed:
        raise TypeError(
            f"X lies on the device {data.device}, but this model, or this method of it, runs on "
            "the CPU only. Copy X first, with X.get() for CuPy or X.cpu() for PyTorch."
        )
    xp = namespace(data)
    if xp.isdtype(data.dtype, "complex floating"):
        raise ValueError("Complex data not supported.")
    if data.ndim not in (1, 2):
        raise ValueError(f"X must have rows and columns; got the shape {tuple(data.shape)}.")
    data = data.detach() if hasattr(data, "detach") else data  # or PyTorch would record every step
    data = data if data.dtype == xp.float32 else as_float64(data)
    return data[:, None] if data.ndim == 1 else data


def _as_array(data: Any) -> Array:
    if scipy.sparse.issparse(data):
        raise TypeError("This model does not take sparse input. Use X.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(data.mask, np.nan if data.dtype.kind in "fiub" else None, data.data)  # type: ignore[arg-type]
    array = np.asarray(data)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # or NumPy would turn a list's numbers into text
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if array.ndim not in (1, 2) or array.dtype.names:
        raise ValueError(
            "X must be a table: an array of rows and columns, or a pandas, Polars or Arrow frame; "
            f"got {type(data).__name__} of shape {array.shape}."
        )
    return array[:, None] if array.ndim == 1 else array


def _read_series(name: Hashable, series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_temporal():
        raise ColumnError(name, DATE_PROBLEM, ("ignore",))
    if dtype.is_nested():
        raise ColumnError(name, "holds lists or records", ("ignore",))
    if dtype.is_numeric():
        exact = dtype.is_float() or (dtype.is_integer() and not series.null_count())
        return _read_cells(name, (series if exact else series.cast(nw.Float64)).to_numpy())
    declared = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_pandas_like():
        cells = series.to_native()  # of a Series, `factorize` would build an index too
        bare = cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array
        return _read_objects(name, bare, declared)
    if dtype not in (nw.String, nw.Boolean) and not declared:
        return _read_objects(name, np.array(series.to_list(), dtype=object))
    series = series.cast(nw.String) if declared else series
    if len(series) <= _FEW_ROWS:  # each query below costs as much as a thousand cells
        column = _read_objects(name, np.array(series.to_list(), dtype=object))
        return replace(column, declared=declared) if isinstance(column, Labelled) else column
    labels = series.drop_nulls().unique().to_list()
    if not labels:
        return np.full(len(series), np.nan)
    codes = series.replace_strict(labels, range(len(labels)), return_dtype=nw.Int32)
    return Labelled(codes.fill_null(-1).to_numpy(), labels, declared)


def _read_cells(name: Hashable, cells: Array) -> Column:
    if cells.dtype.kind in "fiu":
        return cells
    if cells.dtype.kind in "mM":
        raise ColumnError(name, DATE_PROBLEM, ("ignore",))
    return _read_objects(name, cells)


def _read_objects(name: Hashable, cells: Any, declared: bool = False) -> Column:
    import pandas as pd

    try:
        codes, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"In column {name!r}, each cell of the argument must be a string or a number ({error})."
        ) from None
    column = Labelled(codes, distinct.tolist(), declared)
    kinds = set(map(type, column.labels))
    dates = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | pd.Period
    if any(issubclass(kind, dates) for kind in kinds):
        raise ColumnError(name, DATE_PROBLEM, ("ignore",))
    if complex in kinds:
        raise ValueError("Complex data not supported.")
    if (
        not declared
        and bool not in kinds
        and all(issubclass(kind, Real | Decimal) for kind in kinds)
    ):
        return column.recode(np.array(column.labels, dtype=np.float64))
    return column
