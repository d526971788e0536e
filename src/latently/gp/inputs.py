"""A table's columns as a kernel's inputs: numbers, dates as days, and indicators of labels."""

import datetime
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.arrays import Array
from latently._core.columns import Columns, find_columns
from latently._core.design import Design
from latently._core.devices import as_float64, beside
from latently._core.errors import ColumnError, listing
from latently._core.partitioned.partitions import Partitions
from latently._core.partitioned.survey import PartitionedColumns
from latently._core.schema import Schema
from latently._core.table import Table

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")


@dataclass(frozen=True)
class Features(Design):
    """A design in which a kernel can find its columns."""

    def find(self, columns: Any) -> Array:
        """The places of the features that come from these columns; of all, for None."""
        if columns is None:
            return np.arange(self.width)
        names = find_columns(columns, self.schema.input_names, "The kernel's columns=")
        if not names or not set(names) <= set(self.schema.names):
            raise ValueError(
                f"A kernel's columns must be among the model's inputs, which are "
                f"{listing(self.schema.names)}; got {columns!r}."
            )
        places = map(self.schema.names.index, names)
        return np.concatenate([np.flatnonzero(self.sources == place) for place in places])

    def of(self, rows: Any) -> Any:
        """The features of a block's rows, in float64. A missing label is midway between all."""
        usual = np.full(self.width, 0.5) if self.schema.categories else None
        return as_float64(self.expand(rows, usual))


class DatedColumns(Columns):
    """Columns in which dates are days since 1970, in UTC, and durations are days."""

    dates: tuple[Hashable, ...] = ()  # those among the columns read so far

    def __getitem__(self, name: Any) -> Any:
        try:
            return super().__getitem__(name)
        except ColumnError:
            if (times := self._times(name)) is None:
                raise
        if times.dtype.kind == "m":
            return times / _DAY
        self.dates += (name,) * (name not in self.dates)
        return (times - _EPOCH) / _DAY

    def holds_dates(self, name: Hashable) -> bool:
        """Whether this column does, even if it has not been read."""
        if name not in self.dates:
            self[name]
        return name in self.dates

    def _times(self, name: Any) -> Array | None:
        if self.frame is None:
            return _as_times(np.asarray(self.array)[:, name])
        series = self.frame.get_column(name)
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if series.implementation.is_pandas_like() and hasattr(series.to_native().dtype, "freq"):
            return series.to_native().dt.start_time.to_numpy()  # periods, such as months
        may_hold_times = series.dtype.is_temporal() or series.dtype == nw.Object
        return _as_times(series.to_numpy()) if may_hold_times else None


class DatedPartitions(DatedColumns, PartitionedColumns):
    """The same for `Chunks` and Dask collections, whose first row shows which columns are dates."""

    pieces: Partitions[dict[str, Any]]  # from which the latest table was read

    def with_values(self, **by_row: Any) -> tuple[Partitions[dict[str, Any]], list[int]]:
        self.pieces, lengths = super().with_values(**by_row)
        return self.pieces, lengths


def as_dates(days: Array) -> Array:
    """Days since 1970 as dates again."""
    return _EPOCH + (days * (_DAY / np.timedelta64(1, "us"))).astype("timedelta64[us]")


def _as_times(cells: Array) -> Array | None:
    if cells.dtype == object and isinstance(cells[0], datetime.date):
        import pandas as pd

        return pd.to_datetime(cells, utc=True).tz_localize(None).to_numpy()
    return cells if cells.dtype.kind in "mM" else None


def read_points(X: Any, Z: Any = None) -> tuple[Features, Any, Any]:
    """Numeric rows for a kernel that is called by itself. `Z` is matched to `X`, and may be it."""
    columns = DatedColumns(X, may_be_on_device=True)
    schema = Schema.learn(columns, dict.fromkeys(columns.names, "numeric"), {})

    def read(columns: Columns) -> Any:
        table = Table(schema, schema.encode(columns, "The kernel"))
        if schema.scan(table.values):
            table.refuse_cells(np.isnan, "a kernel needs every cell")
        return as_float64(table.values)

    rows = read(columns)
    others = rows if Z is None else beside(rows, read(DatedColumns(Z, may_be_on_device=True)))
    return Features(schema), rows, others
