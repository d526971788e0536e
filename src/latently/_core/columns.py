"""Arrays and frames of any library, seen as named columns of numbers or of labels."""

import functools
import inspect
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import array_api_compat
import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.column_values import (
    EXACT_FLOATS,
    Column,
    Labelled,
    as_labelled,
    is_whole,
    read_cells,
    unboxed,
)
from latently._core.devices import as_float64, is_on_device, namespace, to_host
from latently._core.errors import listing
from latently._core.frames import PLAIN_KINDS, as_frame
from latently._core.partitioned.partitions import is_partitioned

MOST_NUMBER_LABELS = 10
_DEVICE_GLANCE = 2**16
_KEPT_CELLS = 2**20  # of numbers, which may be copies


class Columns:
    """The caller's data, which is never changed. An array's columns are named 0, 1, ..."""

    may_be_streamed = False  # from its file, if a model would otherwise have to copy it

    def __init__(self, data: Any, *, may_be_on_device: bool = False) -> None:
        self.data, self.frame = data, None
        self.array: Array | None = None
        self.is_on_device = is_on_device(data)
        if self.is_on_device:
            self.array = _as_device_matrix(data, may_be_on_device)
        else:
            _refuse_partitioned(data)
            self.frame = as_frame(data)
            self.array = _as_array(data) if self.frame is None else None
        self.names: tuple[Hashable, ...]
        if self.frame is not None:
            self.names, self.n_rows = self.frame.names, self.frame.n_rows
        elif self.array is not None:
            self.names, self.n_rows = _places(self.array.shape[1]), self.array.shape[0]
        if not self.n_rows or not self.names:
            what = "feature(s)" if self.n_rows else "sample(s)"
            shape = (self.n_rows, len(self.names))
            raise ValueError(f"X has 0 {what} (shape={shape}) while a minimum of 1 is required.")
        self._read: dict[Hashable, Column] = {}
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
        """Whether this is a frame of one float type, which has no labels to look for."""
        return self.frame is not None and self.frame.float_type is not None

    @cached_property
    def _plain(self) -> Any:
        """The array, with boxed floats read at once and in the order in which they lie."""
        is_boxed = isinstance(self.array, np.ndarray) and self.array.dtype.kind == "O"
        floats = unboxed(np.asarray(self.array)) if is_boxed else None
        return self.array if floats is None else floats

    def numbers(self, names: Sequence[Hashable]) -> Array | None:
        """These columns as floats in one step, if that beats reading them one by one."""
        is_every_column = tuple(names) == self.names
        if self.frame is not None:
            return self.frame.numbers() if is_every_column else None
        if not isinstance(self._plain, np.ndarray) or self._plain.dtype.kind not in "fiub":
            return None
        if self.matrix is not None:
            return self.matrix[:, np.array(names, np.intp)]
        return self._plain.astype(np.float64) if is_every_column else None

    def cells(self, names: Sequence[Any]) -> list[Any] | None:
        """These columns as unchecked Python objects, if they can be had so. For few rows."""
        if self.frame is not None:
            return self.frame.cells(names)
        if not isinstance(self.array, np.ndarray) or self.array.dtype.kind not in PLAIN_KINDS:
            return None
        return self.array[:, list(names)].T.tolist()

    def __getitem__(self, name: Any) -> Column:
        if (column := self._read.get(name)) is not None:
            return column
        if self.frame is not None:
            column = self.frame.read(name)
        elif self.is_on_device:
            return _glance_on_device(self.array, name)
        else:
            column = read_cells(name, np.asarray(self._plain)[:, name])
        if isinstance(column, Labelled):
            column = self._read[name] = column.compact()
        elif self.n_rows * len(self.names) <= _KEPT_CELLS:
            self._read[name] = column
        return column

    def labelled(self, name: Hashable) -> Labelled:
        """`as_labelled` of a column, worked out once."""
        if name not in self._labelled:
            self._labelled[name] = as_labelled(self[name]).compact()
        return self._labelled[name]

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


@functools.lru_cache(maxsize=8)
def _places(count: int) -> tuple[int, ...]:
    """The same tuple each time, so that a wide array's names need no comparing."""
    return tuple(range(count))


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


def _as_device_matrix(data: Any, is_allowed: bool) -> Any:
    if not is_allowed:
        raise TypeError(
            f"X lies on the device {data.device}, but this model, or this method of it, runs on "
            "the CPU only. Copy X first, with X.get() for CuPy or X.cpu() for PyTorch."
        )
    if array_api_compat.is_jax_array(data):  # which has no float64, and cannot be written to
        raise TypeError(
            "X is a JAX array on a device, where only CuPy arrays and PyTorch tensors can be used. "
            "torch.from_dlpack(X) or cupy.from_dlpack(X) gives one without a copy."
        )
    xp = namespace(data)
    if xp.isdtype(data.dtype, "complex floating"):
        raise ValueError("Complex data not supported.")
    if data.ndim not in (1, 2):
        raise ValueError(f"X must have rows and columns; got the shape {tuple(data.shape)}.")
    data = data.detach() if hasattr(data, "detach") else data  # or PyTorch would record every step
    data = data if data.dtype == xp.float32 else as_float64(data)
    return data[:, None] if data.ndim == 1 else data


def _alters_numbers(data: Any, array: Array) -> bool:
    """Whether NumPy has turned a list's numbers into text, or rounded its long codes."""
    if array.dtype.kind != "f" or not isinstance(data, list | tuple):
        return array.dtype.kind in "US"
    large = abs(array) >= EXACT_FLOATS
    return bool(large.any() and (np.asarray(data, dtype=object)[large] != array[large]).any())


def _as_array(data: Any) -> Array:
    if scipy.sparse.issparse(data):
        raise TypeError("This model does not take sparse input. Use X.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(data.mask, np.nan if data.dtype.kind in "fiub" else None, data.data)  # type: ignore[arg-type]
    if isinstance(data[0] if isinstance(data, list) and data else data, Mapping):
        raise ValueError("X must be a table, and not dicts. Pass pd.DataFrame(X).")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError("X must be a table, but its rows differ in length.") from error
    if not isinstance(data, np.ndarray) and _alters_numbers(data, array):
        array = np.asarray(data, dtype=object)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if array.ndim not in (1, 2) or array.dtype.names:
        shape = f" of shape {array.shape}" if array.ndim else ""
        raise ValueError(
            "X must be a table: an array of rows and columns, or a pandas, Polars or Arrow frame; "
            f"got {type(data).__name__}{shape}."
        )
    return array[:, None] if array.ndim == 1 else array
