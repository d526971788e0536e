"""Estimators that learn a target: the columns that predict it, its batches and its score."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from narwhals.dependencies import is_pandas_series
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.exceptions import DataConversionWarning

from latently._core.arrays import Array, divide
from latently._core.checks import not_negative, one_of
from latently._core.column_types import (
    ColumnType,
    infer_type,
    refuse_named_ids,
)
from latently._core.column_values import Labelled, as_labelled, is_boolean
from latently._core.columns import Columns
from latently._core.devices import namespace, to_host
from latently._core.errors import listing, warn
from latently._core.estimator import TableEstimator
from latently._core.indexes import refuse_misaligned
from latently._core.moments import explained_share
from latently._core.partitioned.partitions import starts_of
from latently._core.partitioned.survey import PartitionedColumns
from latently._core.partitioned.table import counting_from
from latently._core.roots import column_squares
from latently._core.scatter import centred_rows
from latently._core.schema import LabelCodes, Schema, label_array, sorted_labels
from latently._core.sparse import SparseColumns, in_canonical_form, is_sparse, refuse_bad_cells
from latently._core.table import Block, Table, read_weights
from latently._core.targets import (
    class_weights,
    columns_that_are,
    host_columns,
    is_named,
    is_one_dimensional,
    locate_target,
    places_among,
    read_classes,
    read_numbers,
    recoded,
    with_targets_changed,
)


class SupervisedEstimator(TableEstimator):
    """`y` is an array, a series or a frame, or the name of a column of `X`.

    Such a column predicts nothing, and nor does one that has the name and the cells of `y`.
    Numbers are measurements, and booleans are 0 and 1. Text, and the columns in the `categorical`
    setting, are labels, which `Design` turns into indicators. Where the estimator's tags allow
    sparse input, the table's values, and its `views`, may be CSR arrays.
    """

    target_names_: list[Hashable] | None

    def _columns(self, X: Any) -> Columns:
        if scipy.sparse.issparse(X) and self.__sklearn_tags__().input_tags.sparse:
            return SparseColumns(X)
        return super()._columns(X)

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any = None, *, scan: bool = True
    ) -> tuple[Table, dict[str, Any]]:
        """The rows with their targets, and the fitted attributes that describe the target."""
        columns = self._columns(X)
        schema = self._learn_schema(columns, self._predicting_columns(columns, y))
        return self._with_targets(schema, columns, y, sample_weight, scan)

    def _predicting_columns(self, columns: Columns, y: Any) -> tuple[Hashable, ...]:
        names = self._modelled_columns(columns)
        if isinstance(y, str):
            columns.find(y, "y")
            names = tuple(name for name in names if name != y)
        elif leaked := columns_that_are(y, columns, names):
            names = tuple(name for name in names if name not in leaked) or names
        if not names:
            raise ValueError("No column is left to predict the target from.")
        return names

    def _with_targets(
        self, schema: Schema, columns: Columns, y: Any, sample_weight: Any, scan: bool
    ) -> tuple[Table, dict[str, Any]]:
        columns = self._streamed_if_copied(schema, columns)
        if isinstance(columns, PartitionedColumns):
            return self._with_partitioned_targets(schema, columns, y, sample_weight, scan)
        targets, fitted = self._find_targets(columns, y)
        table = self._read(schema, columns, sample_weight, scan=scan)
        values = in_canonical_form(table.values) if is_sparse(table) else table.values
        return replace(table, values=values, targets=targets), fitted

    def _with_partitioned_targets(
        self, schema: Schema, columns: PartitionedColumns, y: Any, sample_weight: Any, scan: bool
    ) -> tuple[Table, dict[str, Any]]:
        """One pass agrees on the classes, and the next reads the rows."""
        reader, (name, y) = clone(self), (y, None) if isinstance(y, str) else (None, y)

        def find(piece: dict[str, Any], first_row: int = 0) -> tuple[Array, dict[str, Any]]:
            with counting_from(first_row):
                return reader._find_targets(Columns(piece["X"]), piece.get("y", name))

        pieces, lengths = columns.with_values(y=y)
        found = pieces.collect(lambda *own: find(*own)[1], starts_of(lengths)[:-1])
        fitted = found[0]
        if "classes_" in fitted:
            labels = dict.fromkeys(label for own in found for label in own["classes_"].tolist())
            fitted["classes_"] = label_array(sorted_labels(name or "y", labels))

        def read_targets(piece: dict[str, Any]) -> Array:
            targets, own = find(piece)
            return (
                recoded(targets, own["classes_"], fitted["classes_"])
                if "classes_" in own
                else targets
            )

        return self._read_partitions(schema, columns, sample_weight, scan, y, read_targets), fitted

    def _read_batch(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        new_labels: bool = False,
        scan: bool = True,
    ) -> tuple[Table, dict[str, Any]]:
        """`_read_training` for `partial_fit`: after a fit, columns and target must match its own.

        With `new_labels`, the table's schema gains the labels that its text columns bring.
        """
        if not self.__sklearn_is_fitted__():
            table, fitted = self._read_training(X, y, sample_weight, scan=scan)
        else:
            columns = self._columns(X)
            schema = _with_labels_of(columns, self._schema) if new_labels else self._schema
            table, fitted = self._with_targets(schema, columns, y, sample_weight, scan)
        table, fitted = self._match_targets(table, fitted, classes)
        names = vars(self).get("target_names_", fitted["target_names_"])
        return table, fitted | {"target_names_": names}

    def _find_targets(self, columns: Columns, y: Any) -> tuple[Array, dict[str, Any]]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        target, names = locate_target(columns, y)
        if target.n_rows != columns.n_rows:
            is_names = isinstance(y, list | tuple) and all(str(n) in columns.names for n in y)
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {columns.n_rows} and "
                f"{target.n_rows}." + " For several of X's columns, pass them as X[y]." * is_names
            )
        refuse_misaligned(columns.data, y=y)
        targets, fitted = self._read_target(target, names, is_flat=is_one_dimensional(y))
        return targets, fitted | {"target_names_": list(names) if is_named(target) else None}

    def _learn_schema(self, columns: Columns, names: Sequence[Hashable]) -> Schema:
        labelled = columns.find(getattr(self, "categorical", None), "categorical")
        measured = columns.find(getattr(self, "numeric", None), "numeric")
        if columns.matrix is not None and not labelled:
            return Schema(tuple(names), columns.names)
        types: dict[Hashable, ColumnType] = dict.fromkeys(names, "numeric")
        if columns.matrix is None:
            unsaid = [name for name in names if name not in labelled and name not in measured]
            if not columns.is_float_frame:
                labelled += [name for name in unsaid if _holds_labels(name, columns)]
            refuse_named_ids(columns, (name for name in unsaid if name not in labelled))
        types |= {name: "categorical" for name in labelled if name in types}
        return Schema.learn(columns, types, {})

    def _scan(self, table: Table) -> None:
        if is_sparse(table):
            refuse_bad_cells(table, type(self).__name__)
            return
        schema, is_lenient = table.schema, getattr(self, "handle_unknown", None) == "missing"
        if is_lenient and schema.categories and table.is_in_memory and self._fills_labels(schema):
            is_number = np.array([name not in schema.categories for name in schema.names])
            table = replace(table, values=np.where(is_number, table.values, 0.0))
        super()._scan(table)

    def _fills_labels(self, schema: Schema) -> bool:
        """Whether a label may be missing, under `handle_unknown="missing"`."""
        return False

    def _gather_checked(
        self,
        table: Table,
        blocks: Sequence[Block],
        function: Callable[[Any], Any],
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        """`finish` of the function's rows, for the blocks of a table that has not been scanned.

        A bad cell must make the function's result not finite. Only then is the table searched.
        """
        faults = []

        def of_block(block: Block) -> Any:
            with np.errstate(all="ignore"):
                result = function(block.X)
                faults.append(not math.isfinite(float(namespace(result).sum(result))))
                return result if finish is None else finish(result)

        result = self._gather_rows(of_block, blocks)
        if any(faults):
            self._scan(table)
        return result

    def _scored(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, dict[str, Any], Any]:
        """The targets, what describes them, and the weights, for `score`."""
        self._require_fit()
        targets, found = self._find_targets(self._columns(X), y)
        refuse_misaligned(X, sample_weight=sample_weight)
        return targets, found, read_weights(sample_weight, len(targets))

    def _predict_scored(self, X: Any, weights: Array | None) -> Array:
        """`predict`, but that rows of no weight may have labels that the fit left out."""
        model: Any = self
        if weights is not None and self._schema.categories and not weights.all():
            self._read_new(X, weights)  # which refuses them in other rows
            model = copy.copy(self)
            model.handle_unknown = "missing"
        return to_host(model.predict(X))

    def _in_fitted_order(self, targets: Array, names: Any) -> Array:
        """The columns of `targets` in the order of the fit, if their names are the same."""
        known = self.target_names_
        if names and known and names != known and set(names) == set(known):
            return targets.take([names.index(name) for name in known], axis=1)
        return targets

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        raise NotImplementedError

    def _match_targets(
        self, table: Table, fitted: dict[str, Any], classes: Any
    ) -> tuple[Table, dict[str, Any]]:
        raise NotImplementedError


class Regressor(RegressorMixin, SupervisedEstimator):
    """Targets are floats (n, outputs). `target_shape_` is () for a 1-D `y`, else (outputs,)."""

    target_shape_: tuple[int, ...]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the outputs. `y` may name a column of `X`."""
        targets, errors, weights = self._errors(X, y, sample_weight)
        unexplained = column_squares(errors) if weights is None else weights @ errors**2
        total = column_squares(centred_rows(targets, weights)[1])
        return explained_share(unexplained, total) if len(targets) > 1 else np.nan

    def _errors(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Array, Array, Any]:
        """The targets, by how much they exceed the predictions, and the weights."""
        targets, found, weights = self._scored(X, y, sample_weight)
        targets = self._as_fitted(targets, found["target_names_"])
        return targets, targets - self._predict_scored(X, weights).reshape(targets.shape), weights

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        return read_numbers(columns, names), {"target_shape_": () if is_flat else (len(names),)}

    def _match_targets(
        self, table: Table, fitted: dict[str, Any], classes: Any
    ) -> tuple[Table, dict[str, Any]]:
        if not self.__sklearn_is_fitted__():
            return table, fitted
        outputs = np.arange(math.prod(fitted["target_shape_"]))[None]
        order = self._as_fitted(outputs, fitted["target_names_"])[0]
        table = with_targets_changed(table, lambda targets: targets.take(order, axis=1))
        return table, fitted | {"target_shape_": self.target_shape_}

    def _as_fitted(self, targets: Array, names: Any) -> Array:
        """The outputs, which must be as many as in the fit, in its order."""
        count = math.prod(self.target_shape_)
        if targets.shape[1] != count:
            raise ValueError(f"y has {targets.shape[1]} outputs, but the fit had {count}.")
        return self._in_fitted_order(targets, names)


class Classifier(ClassifierMixin, SupervisedEstimator):
    """Targets are each row's place in `classes_`, as integers (n,)."""

    classes_: Array

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right. `y` may name a column of `X`."""
        codes, found, weights = self._scored(X, y, sample_weight)
        predicted = self._predict_scored(X, weights)
        if (places := places_among(found["classes_"], self.classes_)).max() < 0:
            _refuse_other_type(found["classes_"], self.classes_)
        is_right = predicted == self.classes_.take(places).take(codes)
        is_right = is_right if places.min() >= 0 else is_right & (places >= 0).take(codes)
        if weights is None:
            return float(np.count_nonzero(is_right) / len(codes))
        return float(np.average(is_right, weights=weights))

    def _read_target(
        self, columns: Columns, names: Sequence[Hashable], is_flat: bool
    ) -> tuple[Array, dict[str, Any]]:
        if len(names) != 1:
            raise ValueError(f"y should be a 1d array of classes; got {len(names)} columns.")
        if not is_flat and columns.frame is None:
            message = "A column-vector y was passed when a 1d array was expected."
            warn(message, DataConversionWarning)
        codes, classes = read_classes(columns, names[0], type(self).__name__)
        return codes, {"classes_": classes}

    def _match_targets(
        self, table: Table, fitted: dict[str, Any], classes: Any
    ) -> tuple[Table, dict[str, Any]]:
        known = self.classes_ if self.__sklearn_is_fitted__() else None
        if classes is not None:
            listed = host_columns(classes)
            given = label_array(sorted_labels("classes", listed.labelled(listed.names[0]).labels))
            if known is not None and given.tolist() != known.tolist():
                raise ValueError(
                    f"classes={given.tolist()} is not the same as on the last call: "
                    f"{known.tolist()}."
                )
            known = given
        if known is None:
            return table, fitted
        places = LabelCodes.of(known)
        found = fitted["classes_"].tolist()
        if unseen := [label for label in found if label not in places]:
            raise ValueError(
                f"y holds {listing(unseen)}, but the classes are {listing(places)}. Name them all "
                "with classes= in the first call of partial_fit."
            )
        own = fitted["classes_"]
        table = with_targets_changed(table, lambda codes: recoded(codes, own, known))
        return table, fitted | {"classes_": known}

    def _weigh_classes(self, table: Table, classes: Array) -> Table:
        """The table with each row's weight times its class's, by the `class_weight` setting."""
        setting, labels = getattr(self, "class_weight", None), classes.tolist()
        if setting is None:
            return table
        if is_pandas_series(setting):
            setting = setting.to_dict()
        if isinstance(setting, Mapping):
            unknown = [label for label in setting if label not in labels]
            if unknown and not set(labels) <= set(setting):  # else the rows merely lack a class
                raise ValueError(
                    f"class_weight names {listing(unknown)}, but the classes are {listing(labels)}."
                )
            factors = np.array([not_negative("class_weight", setting.get(k, 1.0)) for k in labels])
        else:
            one_of("class_weight", setting, ("balanced",))
            counts = class_weights(table, len(labels))
            factors = divide(counts.sum() / len(labels), counts)

        def weighed(part: Table) -> Table:
            weights = factors[part.targets] * (1.0 if part.weights is None else part.weights)
            return replace(part, weights=weights)

        table = table.changed(weighed)
        if not table.total_weight:
            raise ValueError("sample_weight and class_weight leave no row any weight.")
        return table


def _with_labels_of(columns: Columns, schema: Schema) -> Schema:
    """The schema with the labels that these columns add to it."""
    if not schema.categories:
        return schema
    sources = dict(zip(schema.names, schema.locate(columns, "the model"), strict=True))
    categories = {}
    for name, labels in schema.categories.items():
        merged = dict.fromkeys(labels.tolist() + as_labelled(columns[sources[name]]).labels)
        categories[name] = label_array(sorted_labels(name, merged))
    return replace(schema, categories=categories)


def _refuse_other_type(labels: Array, classes: Array) -> None:
    """Text for numbers, or the reverse, would score 0."""
    if isinstance(labels[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y holds {listing(labels.tolist())}, but the classes are {listing(classes.tolist())}."
        )


def _holds_labels(name: Hashable, columns: Columns) -> bool:
    """Whether a column is text. Dates, ids and numbers written as text are refused."""
    column = columns[name]
    if not isinstance(column, Labelled) or all(map(is_boolean, column.labels)):
        return False
    return infer_type(name, column) == "categorical"
