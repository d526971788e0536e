"""Estimators that learn a target: reading it, and the columns that predict it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from latently._core.arrays import Array
from latently._core.column_types import (
    ColumnType,
    as_numbers,
    infer_type,
    refuse_named_ids,
)
from latently._core.columns import Columns, Labelled, as_labelled, is_boolean, is_whole
from latently._core.devices import to_host
from latently._core.errors import ColumnError
from latently._core.estimator import TableEstimator
from latently._core.schema import Schema, label_array, sorted_labels
from latently._core.table import Table


class SupervisedEstimator(TableEstimator):
    """`y` is an array, a series or a frame, or the name of a column of `X`.

    Numbers are measurements, and booleans are 0 and 1. Text, and the columns in the `categorical`
    setting, are labels, which `Design` turns into indicators.
    """

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any = None, *, scan: bool = True
    ) -> tuple[Table, dict[str, Any]]:
        """The rows with their targets, and the fitted attributes that describe the target."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        columns = self._columns(X)
        names = self._modelled_columns(columns)
        target, target_names = _locate_target(columns, y)
        if target is columns:
            names = tuple(name for name in names if name not in target_names)
            if not names:
                raise ValueError("No column is left to predict the target from.")
        elif target.n_rows != columns.n_rows:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {columns.n_rows} and "
                f"{target.n_rows}."
            )
        targets, fitted = self._read_target(target, target_names, is_flat=_is_flat(y))
        fitted["target_names_"] = list(target_names) if target.frame is not None else None
        schema = self._learn_schema(columns, names)
        table = self._read(schema, columns, sample_weight, scan=scan)
        return replace(table, targets=targets), fitted

    def _learn_schema(self, columns: Columns, names: Sequence[Hashable]) -> Schema:
        labelled = columns.find(getattr(self, "categorical", None), "categorical")
        measured = columns.find(getattr(self, "numeric", None), "numeric")
        types: dict[Hashable, ColumnType] = dict.fromkeys(names, "numeric")
        if columns.matrix is None:
            unsaid = [name for name in names if name not in labelled and name not in measured]
            labelled += [name for name in unsaid if _holds_labels(name, columns)]
            refuse_named_ids(columns, (name for name in unsaid if name not in labelled))
        types |= {name: "categorical" for name in labelled if name in types}
        return Schema.learn(columns, types, {})

    def _read_new(self, X: Any, *, scan: bool = True) -> Table:
        """Rows to predict for, matched to the fitted columns."""
        self._require_fit()
        return self._read(self._schema, self._columns(X), scan=scan)

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        raise NotImplementedError


class Regressor(RegressorMixin, SupervisedEstimator):
    """Targets are floats (n, outputs). `target_shape_` is () for a 1-D `y`, else (outputs,)."""

    target_shape_: tuple[int, ...]

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        targets = np.empty((columns.n_rows, len(names)))
        for place, name in enumerate(names):
            called = _called(columns, name)
            try:
                targets[:, place] = as_numbers(called, columns[name])
            except ColumnError as error:  # a target cannot be ignored
                raise ColumnError(called, error.problem, row=error.row) from None
            _refuse_unusable(called, targets[:, place])
        return targets, {"target_shape_": () if is_flat else (len(names),)}


class Classifier(ClassifierMixin, SupervisedEstimator):
    """Targets are each row's place in `classes_`, as integers (n,)."""

    classes_: Array

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        if len(names) != 1:
            raise ValueError(f"y should be a 1d array of classes; got {len(names)} columns.")
        called, cells = _called(columns, names[0]), columns[names[0]]
        if not isinstance(cells, Labelled):
            _refuse_unusable(called, cells)
            if not is_whole(cells):
                raise ValueError(
                    f"Unknown label type: {called!r} holds continuous values, but "
                    f"{type(self).__name__} needs classes."
                )
        column = as_labelled(cells)
        _refuse_unusable(called, np.where(column.codes < 0, np.nan, 0.0))
        classes = label_array(sorted_labels(column))
        places = {label: place for place, label in enumerate(classes.tolist())}
        codes = np.array([places[label] for label in column.labels], np.intp)[column.codes]
        return codes, {"classes_": classes}


def _locate_target(columns: Columns, y: Any) -> tuple[Columns, Sequence[Hashable]]:
    if isinstance(y, str):
        return columns, columns.find(y, "y")
    target = Columns(to_host(y) if hasattr(y, "__dlpack__") else y)
    return target, target.names


def _is_flat(y: Any) -> bool:
    return isinstance(y, str) or len(y.shape if hasattr(y, "shape") else np.shape(y)) == 1


def _called(columns: Columns, name: Hashable) -> Hashable:
    if columns.frame is not None:
        return name
    return "y" if len(columns.names) == 1 else f"y[:, {name}]"


def _refuse_unusable(name: Hashable, values: Array) -> None:
    usable = np.isfinite(values)
    if not usable.all():
        row = int(np.argmin(usable))
        found = "is missing (NaN)" if np.isnan(values[row]) else "holds infinity"
        raise ColumnError(name, f"{found}, but every row needs its target", row=row)


def _holds_labels(name: Hashable, columns: Columns) -> bool:
    """Whether a column is text. Dates, ids and numbers written as text are refused."""
    column = columns[name]
    if not isinstance(column, Labelled) or all(map(is_boolean, column.labels)):
        return False
    return infer_type(name, column) == "categorical"
