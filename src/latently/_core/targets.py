"""A supervised model's target: finding it, and reading it as numbers or as classes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.column_types import as_numbers
from latently._core.column_values import Column, Labelled, as_labelled, is_whole
from latently._core.columns import Columns
from latently._core.devices import is_on_device, to_host
from latently._core.errors import ColumnError, listing
from latently._core.frames import as_frame
from latently._core.partitioned.partitions import is_partitioned, partitions_of
from latently._core.partitioned.survey import PartitionedColumns, first_row
from latently._core.schema import LabelCodes, label_array, sorted_labels
from latently._core.softmax import likeliest
from latently._core.table import Table


def read_numbers(columns: Columns, names: Sequence[Hashable]) -> Array:
    """The outputs of a regression, (n, outputs)."""
    if len(names) > 1 and (columns.matrix is not None or columns.is_float_frame):
        numbers = columns.numbers(names) if columns.matrix is None else columns.matrix
        if numbers is not None and numbers.shape[1] == len(names) and np.isfinite(numbers).all():
            return np.array(numbers, np.float64, order="C")
    targets = np.empty((columns.n_rows, len(names)))
    for place, name in enumerate(names):
        called = _called(columns, name)
        try:
            targets[:, place] = as_numbers(called, columns[name])
        except ColumnError as error:  # a target cannot be ignored
            raise ColumnError(called, error.problem, row=error.row) from None
        _refuse_unusable(called, targets[:, place])
    return targets


def read_classes(columns: Columns, name: Hashable, owner: str) -> tuple[Array, Array]:
    """Each row's place among the classes, and the classes in order."""
    called, cells = _called(columns, name), columns[name]
    if not isinstance(cells, Labelled):
        _refuse_unusable(called, cells)
        if not is_whole(cells):
            raise ValueError(
                f"Unknown label type: {called!r} holds continuous values, but "
                f"{owner} needs classes."
            )
    column = as_labelled(cells)
    if column.codes.min() < 0:
        _refuse_unusable(called, np.where(column.codes < 0, np.nan, 0.0))
    classes = label_array(sorted_labels(called, column.labels))
    places = LabelCodes.of(classes)
    codes = np.array([places[label] for label in column.labels], np.intp).take(column.codes)
    return codes, classes


def class_weights(table: Table, n_classes: int) -> Array:
    """The weight of each class's rows."""
    counts = table.parts.collect(lambda part: np.bincount(part.targets, part.weights, n_classes))
    return np.array(counts, np.float64).sum(axis=0)


def with_targets_changed(table: Table, change: Callable[[Any], Array]) -> Table:
    """The table with this done to its targets, wherever they lie."""
    return table.changed(lambda part: replace(part, targets=change(part.targets)))


def require_classes(classes: Array, is_partial: bool = False) -> None:
    """Refuse a target that has nothing to tell apart."""
    if len(classes) < 2:
        advice = " Name them all with classes= in the first call." if is_partial else ""
        raise ValueError(
            f"y holds only one class, {listing(classes.tolist())}, and two are needed.{advice}"
        )


def best_classes(classes: Array, scores: Array) -> Array:
    """The class that the scores (n, K) pick. A lone score picks the second where it is positive."""
    return classes.take(likeliest(scores, len(classes)))


def recoded(codes: Array, classes: Array, all_classes: Array) -> Array:
    """Places in `classes`, as places in `all_classes`."""
    places = LabelCodes.of(all_classes)
    return np.array([places[label] for label in classes.tolist()], np.intp)[codes]


def places_among(labels: Array, classes: Array) -> Array:
    """Each label's place among the classes, in any spelling that is plain. -1 if it has none."""
    known = LabelCodes.of(classes)
    places = (known[own] if own in known else known.respelled(own) for own in labels.tolist())
    return np.array([-1 if place is None else place for place in places], np.intp)


def locate_target(columns: Columns, y: Any) -> tuple[Columns, Sequence[Hashable]]:
    """The columns among which the target lies, and its names there."""
    if isinstance(y, str):
        return columns, columns.find(y, "y")
    target = host_columns(y)
    return target, target.names


def columns_that_are(y: Any, columns: Columns, names: Sequence[Hashable]) -> list[Hashable]:
    """Those of these columns that have the name and the cells of one of y's."""
    if columns.frame is None:
        return []
    is_lazy = isinstance(columns, PartitionedColumns) and is_partitioned(y)
    target = as_frame(first_row(partitions_of(y)) if is_lazy else y)
    own = () if target is None else target.names
    if not (shared := [name for name in own if isinstance(name, str) and name in names]):
        return []
    if isinstance(columns, PartitionedColumns):
        pieces = columns.with_values(y=y)[0]
        found = pieces.collect(lambda own: columns_that_are(own["y"], Columns(own["X"]), shared))
        return [name for name in shared if all(name in own for own in found)]
    return [n for n in shared if np.array_equal(_cells(columns[n]), _cells(Columns(y)[n]))]


def _cells(column: Column) -> Array:
    if isinstance(column, Labelled):
        return column.recode(np.array(column.labels, object), None)
    return column


def is_named(target: Columns) -> bool:
    """Whether the columns are a frame's, or a series' that has a name."""
    data = target.data
    if target.frame is None:
        return False
    return not is_one_dimensional(data) or getattr(data, "name", None) not in (None, "")


def host_columns(values: Any) -> Columns:
    """The values as columns, copied from their device if need be."""
    return Columns(to_host(values) if is_on_device(values) else values)


def is_one_dimensional(y: Any) -> bool:
    """Whether `y` has no axis for outputs."""
    return isinstance(y, str) or len((y if hasattr(y, "shape") else np.asarray(y)).shape) == 1


def _called(columns: Columns, name: Hashable) -> Hashable:
    if is_named(columns):
        return name
    return "y" if len(columns.names) == 1 else f"y[:, {name}]"


def _refuse_unusable(name: Hashable, values: Array) -> None:
    usable = np.isfinite(values)
    if not usable.all():
        row = int(np.argmin(usable))
        found = "is missing (NaN)" if np.isnan(values[row]) else "holds infinity"
        raise ColumnError(name, f"{found}, but every row needs its target", row=row)
