"""The columns of pandas, Polars and Arrow frames.

Each library is asked directly. Through Narwhals, reading a short column costs ten times as much.
"""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, ClassVar

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.column_values import (
    EXACT_FLOATS,
    Column,
    Labelled,
    read_cells,
    read_objects,
    refusal_of_dates,
    settled,
)
from latently._core.errors import ColumnError, listing

PLAIN_KINDS = "fiubOU"  # of NumPy arrays, whose `tolist` keeps the meaning of each cell
_FEW_ROWS = 2048  # each Polars query costs as much as reading a thousand cells
_FEW_COLUMNS = 32  # whose arrays cost less to fetch than the Series of their types
_TEXTS_AT_ONCE = range(4, 128)
_UNNAMED = "x"


class Frame(ABC):
    """The caller's frame, or a series as a frame of one column."""

    implementation: ClassVar[nw.Implementation]

    def __init__(self, native: Any, names: Sequence[Hashable]) -> None:
        self._native, self.names, self.n_rows = native, tuple(names), len(native)
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(f"X has more than one column named {listing(repeated)}.")

    def to_native(self) -> Any:
        """The frame as its own library has it."""
        return self._native

    @cached_property
    def portable(self) -> nw.DataFrame[Any]:
        """The frame with methods that are the same for every library."""
        return nw.from_native(self.to_native(), eager_only=True)

    def get_column(self, name: Any) -> nw.Series[Any]:
        """A column of `portable`."""
        return self.portable.get_column(name)

    @abstractmethod
    def read(self, name: Hashable) -> Column:
        """A column as numbers or labels, without a copy where that is possible."""

    def cells(self, names: Sequence[Hashable]) -> list[Any] | None:
        """These columns as Python objects, or None if that would hide a type that is refused."""
        return None

    @property
    @abstractmethod
    def float_type(self) -> type | None:
        """The NumPy type of every column, if they are all single or all double precision."""

    def numbers(self) -> Array | None:
        """The whole frame as floats, where its library does that better than a column at a time."""
        return self.to_native().to_numpy() if self.float_type else None


def _float_type(kinds: set[Any], double: Any, single: Any) -> type | None:
    return np.float64 if kinds == {double} else np.float32 if kinds == {single} else None


class _PandasFrame(Frame):
    implementation = nw.Implementation.PANDAS

    @cached_property
    def _arrays(self) -> dict[Hashable, Any]:
        frame = self._native
        if hasattr(frame, "_iter_column_arrays"):  # a Series for each costs fifteen times as much
            return dict(zip(self.names, frame._iter_column_arrays(), strict=True))
        return {name: _bare(series) for name, series in frame.items()}

    @cached_property
    def _dtypes(self) -> set[Any]:
        if len(self.names) <= _FEW_COLUMNS:
            return {cells.dtype for cells in self._arrays.values()}
        return set(self._native.dtypes.tolist())

    @cached_property
    def _texts(self) -> dict[Hashable, Labelled]:
        kind = sys.modules["pandas"].arrays.ArrowStringArray
        held = ((name, cells) for name, cells in self._arrays.items() if isinstance(cells, kind))
        return _read_texts({name: cells.__arrow_array__() for name, cells in held})

    def read(self, name: Hashable) -> Column:
        cells, pd = self._arrays[name], sys.modules["pandas"]
        if isinstance(cells, np.ndarray):
            return read_cells(name, cells)
        if isinstance(cells, pd.arrays.ArrowExtensionArray):
            return self._texts.get(name) or _read_arrow(name, cells.__arrow_array__())
        if isinstance(cells, pd.Categorical):
            return settled(name, Labelled(cells.codes, cells.categories.tolist(), True).tidied())
        kind = cells.dtype.kind
        if kind in "mM":
            raise refusal_of_dates(name)
        if kind in "fiub" and not cells.isna().any():
            return read_cells(name, np.asarray(cells, cells.dtype.type))
        if kind == "f":
            return cells.to_numpy(cells.dtype.type, na_value=np.nan)
        if kind in "iu":
            return _read_whole(name, cells.to_numpy(np.float64, na_value=np.nan), cells.tolist)
        return read_objects(name, cells)

    def cells(self, names: Sequence[Hashable]) -> list[Any] | None:
        arrays, columns = sys.modules["pandas"].arrays, []
        for cells in map(self._arrays.__getitem__, names):
            if type(cells) is arrays.ArrowStringArray:
                columns.append(cells.__arrow_array__().to_pylist())
            elif type(cells) is np.ndarray and cells.dtype.kind in PLAIN_KINDS:
                columns.append(cells.tolist())
            elif type(cells) is arrays.Categorical:
                labels = [*cells.categories.tolist(), None]
                columns.append([labels[code] for code in cells.codes.tolist()])
            elif cells.dtype.kind in "fiub":
                columns.append(cells.to_numpy(object, na_value=None).tolist())
            else:
                return None
        return columns

    @property
    def float_type(self) -> type | None:
        return _float_type(self._dtypes, np.dtype(np.float64), np.dtype(np.float32))

    def numbers(self) -> Array | None:
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in self._dtypes):
            return None
        return self._native.to_numpy(self.float_type or np.float64).reshape(self.n_rows, -1)


class _PandasSeries(_PandasFrame):
    def __init__(self, native: Any) -> None:
        super().__init__(native, [_UNNAMED if native.name is None else native.name])
        self._arrays = {self.names[0]: _bare(native)}

    def to_native(self) -> Any:
        return self._native.to_frame(self.names[0])


def _bare(series: Any) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


class _PolarsFrame(Frame):
    implementation = nw.Implementation.POLARS

    @cached_property
    def _texts(self) -> dict[Hashable, Labelled]:
        pl = sys.modules["polars"]
        parts = [series for series in self._native.get_columns() if type(series.dtype) is pl.String]
        if len(parts) not in _TEXTS_AT_ONCE or self.n_rows > _FEW_ROWS:
            return {}
        return _split_texts([part.name for part in parts], _hash_polars_text(pl.concat(parts)))

    def read(self, name: Hashable) -> Column:
        series, pl = self._native.get_column(name), sys.modules["polars"]
        dtype = series.dtype
        kind = type(dtype)
        if kind is pl.Float64 or kind is pl.Float32:
            return series.to_numpy()
        if kind is pl.String and name in self._texts:
            return self._texts[name]
        if kind is pl.String or kind is pl.Categorical or kind is pl.Enum:
            return settled(name, _read_polars_text(series, declared=kind is not pl.String))
        if kind is pl.Boolean:
            if series.has_nulls():
                return settled(name, _read_polars_flags(series))
            return read_cells(name, series.to_numpy())
        if dtype.is_integer() and "128" not in kind.__name__ and not series.has_nulls():
            return series.to_numpy()
        if dtype.is_numeric():
            floats = series.cast(pl.Float64).to_numpy()
            return floats if dtype.is_float() else _read_whole(name, floats, series.to_list)
        return _read_others(name, dtype.is_temporal(), dtype.is_nested(), series.to_list)

    def cells(self, names: Sequence[Hashable]) -> list[Any] | None:
        if any(dtype.is_temporal() or dtype.is_nested() for dtype in set(self._native.dtypes)):
            return None
        columns = dict(zip(self.names, zip(*self._native.rows(), strict=True), strict=True))
        return [columns[name] for name in names]

    @cached_property
    def float_type(self) -> type | None:
        pl = sys.modules["polars"]
        return _float_type(set(map(type, self._native.dtypes)), pl.Float64, pl.Float32)


def _read_polars_text(series: Any, declared: bool) -> Labelled:
    if len(series) <= _FEW_ROWS:
        return Labelled.of_text(series.to_list(), declared)
    return _hash_polars_text(series, declared).tidied()


def _hash_polars_text(series: Any, declared: bool = False) -> Labelled:
    pl = sys.modules["polars"]
    if not declared:
        series = series.cast(pl.Categorical(pl.Categories.random()))
    categories = series.dtype.categories
    labels = (categories if isinstance(categories, pl.Series) else categories.to_series()).to_list()
    codes = series.to_physical().cast(pl.Int32)
    return Labelled(
        (codes.fill_null(-1) if codes.has_nulls() else codes).to_numpy(), labels, declared
    )


def _read_polars_flags(series: Any) -> Labelled:
    if len(series) <= _FEW_ROWS:
        return Labelled.of_text(series.to_list())
    codes = series.cast(sys.modules["polars"].Int8).fill_null(-1).to_numpy()
    return Labelled(codes, [False, True]).tidied()


class _ArrowFrame(Frame):
    implementation = nw.Implementation.PYARROW

    def read(self, name: Hashable) -> Column:
        return _read_arrow(name, self._native.column(name))

    @cached_property
    def float_type(self) -> type | None:
        pa, kinds = sys.modules["pyarrow"], {kind.id for kind in self._native.schema.types}
        return _float_type(kinds, pa.float64().id, pa.float32().id)

    def numbers(self) -> None:
        return None


def _read_arrow(name: Hashable, cells: Any) -> Column:
    kind, types = cells.type, sys.modules["pyarrow"].types
    if types.is_boolean(kind) and not cells.null_count:
        return read_cells(name, cells.to_numpy(zero_copy_only=False))
    if types.is_large_string(kind) or types.is_string(kind) or types.is_boolean(kind):
        return settled(name, _read_dictionary(cells.dictionary_encode(), declared=False))
    if types.is_integer(kind) and cells.null_count:
        return _read_whole(name, _as_numpy(cells), cells.to_pylist)
    if types.is_floating(kind) or types.is_integer(kind):
        return _as_numpy(cells)
    if types.is_dictionary(kind):
        return settled(name, _read_dictionary(cells, declared=True).tidied())
    if types.is_decimal(kind):
        return _read_whole(name, _as_numpy(cells.cast("float64")), cells.to_pylist)
    if types.is_string_view(kind):
        return _read_arrow(name, cells.cast("large_string"))
    return _read_others(name, types.is_temporal(kind), types.is_nested(kind), cells.to_pylist)


def _read_texts(columns: Mapping[Hashable, Any]) -> dict[Hashable, Labelled]:
    """Short columns of Arrow text, hashed in one call, as a call costs as much as 1,000 cells."""
    parts = list(columns.values())
    if len(parts) not in _TEXTS_AT_ONCE or len(parts[0]) > _FEW_ROWS:
        return {}
    joined = sys.modules["pyarrow"].concat_arrays([chunk for p in parts for chunk in p.chunks])
    return _split_texts(list(columns), _read_dictionary(joined.dictionary_encode(), declared=False))


def _split_texts(names: list[Hashable], whole: Labelled) -> dict[Hashable, Labelled]:
    """Columns that were hashed end to end, each with its own labels. Empty ones are left out."""
    if len(whole.labels) > _FEW_ROWS:
        return {}
    width = len(whole.labels) + 1  # with a first place for the gaps
    cells = whole.codes.reshape(len(names), -1) + (1 + width * np.arange(len(names)))[:, None]
    is_shown = np.zeros((len(names), width), bool)
    is_shown.ravel()[cells] = True
    is_shown[:, 0] = False
    codes = (is_shown.cumsum(axis=1) - 1).take(cells)
    labels = (list(compress(whole.labels, own)) for own in is_shown[:, 1:].tolist())
    read = zip(names, codes, labels, strict=True)
    return {name: Labelled(own, shown) for name, own, shown in read if shown}


def _read_dictionary(cells: Any, declared: bool) -> Labelled:
    cells = cells.combine_chunks() if hasattr(cells, "chunks") else cells
    codes = _as_numpy(cells.indices)
    if codes.dtype.kind != "i":  # unsigned, or with NaN for the gaps
        codes = np.fmax(codes, -1.0).astype(np.int32)
    return Labelled(codes, cells.dictionary.to_pylist(), declared)


def _as_numpy(numbers: Any) -> Array:
    """Arrow's numbers, with NaN for its nulls. Allowing a copy is slow even if none is made."""
    if hasattr(numbers, "chunks"):
        return _as_numpy(numbers.chunk(0)) if numbers.num_chunks == 1 else numbers.to_numpy()
    return numbers.to_numpy(zero_copy_only=not numbers.null_count)


def _read_whole(name: Hashable, floats: Array, to_list: Any) -> Column:
    """Decimals, or whole numbers with gaps, as these floats unless they have lost digits."""
    is_rounded = np.count_nonzero(abs(floats) >= EXACT_FLOATS)
    return read_objects(name, np.fromiter(to_list(), object)) if is_rounded else floats


def _read_others(name: Hashable, are_dates: bool, are_nested: bool, to_list: Any) -> Column:
    if are_dates:
        raise refusal_of_dates(name)
    if are_nested:
        raise ColumnError(name, "holds lists or records", ("ignore",))
    return read_objects(name, np.fromiter(to_list(), object))


def as_frame(data: Any) -> Frame | None:
    """The data as a frame, if it is a frame or a series of any library."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    if pd := sys.modules.get("pandas"):
        if isinstance(data, pd.DataFrame):
            return _PandasFrame(data, data.columns.tolist())
        if isinstance(data, pd.Series):
            return _PandasSeries(data)
    if (pl := sys.modules.get("polars")) and isinstance(data, pl.DataFrame | pl.Series):
        data = data.to_frame(data.name or _UNNAMED) if isinstance(data, pl.Series) else data
        return _PolarsFrame(data, data.columns)
    if pa := sys.modules.get("pyarrow"):
        if isinstance(data, pa.RecordBatch | pa.ChunkedArray):
            data = pa.table(data if isinstance(data, pa.RecordBatch) else {_UNNAMED: data})
        if isinstance(data, pa.Table):
            return _ArrowFrame(data, data.schema.names)
    other = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(other, nw.LazyFrame):
        raise TypeError(
            "X is a lazy frame. Collect it first, or stream it: lt.Chunks(X.collect_batches)."
        )
    if not isinstance(other, nw.DataFrame | nw.Series):
        return None
    return as_frame(other.to_native() if other is data else other.to_pandas())
