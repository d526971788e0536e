"""What every estimator shares: reading its input, and reporting its columns."""

import functools
import inspect
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import one_of
from latently._core.column_types import refuse_named_ids
from latently._core.columns import Columns
from latently._core.devices import namespace
from latently._core.errors import ColumnError
from latently._core.indexes import refuse_misaligned
from latently._core.partitioned.methods import extend_to_partitions
from latently._core.partitioned.partitions import is_partitioned, starts_of
from latently._core.partitioned.stream import Chunks, is_large_memory_map
from latently._core.partitioned.survey import PartitionedColumns
from latently._core.partitioned.table import PartitionedTable, counting_from, located
from latently._core.schema import Schema
from latently._core.table import Block, Table, read_weights
from latently._core.workers import Workers


class TableEstimator(BaseEstimator):
    """An estimator that is fitted to a table, and matches later tables to it."""

    _schema: Schema
    _runs_on_devices: ClassVar[bool] = False
    _fits_partitions: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_to_partitions(cls)

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> tuple[str, ...]:
        """scikit-learn would read the signature anew for every `get_params` and `clone`."""
        return tuple(super()._get_param_names())

    @classmethod
    @functools.cache
    def _switches(cls) -> tuple[str, ...]:
        """The settings that are True or False."""
        settings = inspect.signature(cls.__init__).parameters.values()
        return tuple(s.name for s in settings if s.annotation in (bool, "bool"))

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    @property
    def _is_warm(self) -> bool:
        """Whether `fit` goes on from the last fit."""
        return getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _settle(self) -> None:
        """Work out any fitted attributes that were put off. Call it before reading `vars`."""

    def _count_parameters(self) -> int:
        self._settle()
        return vars(self)["n_parameters_"]

    @classmethod
    def _take_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Remove the settings from the arguments of `from_params`, and return them."""
        return {name: values.pop(name) for name in cls._get_param_names() if name in values}

    def _rng(self, random_state: Seed) -> np.random.Generator:
        """The generator for a draw. Without a seed of its own, it takes the model's."""
        return generator(
            getattr(self, "random_state", None) if random_state is None else random_state
        )

    def _columns(self, X: Any) -> Columns:
        """The data, wherever this estimator allows it to lie."""
        if isinstance(X, Columns):
            return X
        if self._fits_partitions and is_partitioned(X):
            return PartitionedColumns(X, getattr(self, "ignore", None))
        columns = Columns(X, may_be_on_device=self._runs_on_devices)
        columns.may_be_streamed = self._fits_partitions and is_large_memory_map(X)
        return columns

    def _modelled_columns(self, columns: Columns) -> tuple[Hashable, ...]:
        """The columns that the `ignore` setting leaves. Every fit begins here."""
        for name in self._switches():
            if (value := getattr(self, name)) not in (True, False):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        ignored = columns.find(getattr(self, "ignore", None), "ignore")
        if not ignored:
            return columns.names
        names = tuple(name for name in columns.names if name not in ignored)
        if not names:
            raise ValueError("Every column is ignored, so there is nothing to model.")
        return names

    def _read_numbers(self, X: Any, sample_weight: Any, *, scan: bool) -> Table:
        """The rows for a fit that takes every column as measurements."""
        columns = self._columns(X)
        names = self._modelled_columns(columns)
        if columns.frame is not None:
            refuse_named_ids(columns, names)
        schema = Schema.learn(columns, dict.fromkeys(names, "numeric"), {})
        return self._read(schema, columns, sample_weight, scan=scan)

    def _read(
        self,
        schema: Schema,
        columns: Columns,
        sample_weight: Any = None,
        reserved: Collection[Hashable] = (),
        *,
        scan: bool = True,
    ) -> Table:
        """Without `scan`, which costs a pass, call `_scan` if a result comes out not finite.

        A row of no weight would leave no trace there, so such a table is scanned anyway.
        """
        columns = self._streamed_if_copied(schema, columns)
        if isinstance(columns, PartitionedColumns):
            return self._read_partitions(schema, columns, sample_weight, scan)
        handle_unknown = getattr(self, "handle_unknown", "error")
        lenient = one_of("handle_unknown", handle_unknown, ("error", "missing")) == "missing"
        refuse_misaligned(columns.data, sample_weight=sample_weight)
        weights, owner = read_weights(sample_weight, columns.n_rows), type(self).__name__
        try:
            values = schema.among(columns, reserved).encode(columns, owner, lenient, weights)
        except ColumnError as error:
            raise self._with_sound_advice(error, schema is vars(self).get("_schema")) from None
        table = Table(schema, values, weights)
        if scan or (table.weights is not None and not table.weights.all()):
            self._scan(table)
        return table

    def _with_sound_advice(self, error: ColumnError, is_settled: bool = False) -> ColumnError:
        """The error, less the settings that this model lacks, or all if its columns are settled."""
        own = () if is_settled else self._get_param_names()
        settings = tuple(setting for setting in error.settings if setting in own)
        return ColumnError(error.column, error.problem, settings, error.row, error.step)

    def _read_new(self, X: Any, sample_weight: Any = None, *, scan: bool = True) -> Table:
        """Rows for a fitted model, matched to its columns."""
        self._require_fit()
        return self._read(self._schema, self._columns(X), sample_weight, scan=scan)

    def _streamed_if_copied(self, schema: Schema, columns: Columns) -> Columns:
        if columns.may_be_streamed and not schema.takes_as_is(columns, type(self).__name__):
            return PartitionedColumns(Chunks(columns.data))
        return columns

    def _read_partitions(
        self,
        schema: Schema,
        columns: PartitionedColumns,
        sample_weight: Any,
        scan: bool,
        y: Any = None,
        read_targets: Callable[[dict[str, Any]], Array] | None = None,
    ) -> PartitionedTable:
        """Each partition is encoded and checked where it lies."""
        columns.refuse_uncounted(schema)
        pieces, lengths = columns.with_values(sample_weight=sample_weight, y=y)
        reader = clone(self)

        def read(piece: dict[str, Any], first_row: int) -> Table:
            with counting_from(first_row):
                table = reader._read(schema, Columns(piece["X"]), scan=False)
                targets = read_targets and read_targets(piece)
            weights = read_weights(piece.get("sample_weight"), len(table), first_row)
            return replace(table, weights=weights, targets=targets)

        first_rows = starts_of(lengths)[:-1]
        parts = pieces.map(read, first_rows).keep(8 * columns.n_rows * len(schema.names))
        checks = located(reader._scan, first_rows) if scan else None
        table = PartitionedTable.of(schema, parts, checks)
        if not scan and table.census.n_weightless:
            self._scan(table)
        return table

    def _scan(self, table: Table) -> None:
        """Name the first cell that is infinite, or missing where the model needs it."""
        if isinstance(table, PartitionedTable):
            table.checked(clone(self)._scan)
            return
        if not table.scan():
            return
        if not table.is_in_memory:
            table.refuse_cells(np.isnan, "a model on a device needs every cell")
        if not self.__sklearn_tags__().input_tags.allow_nan:
            need = (
                f"{type(self).__name__} needs every cell. Fill gaps with a mixture's impute first"
            )
            table.refuse_cells(np.isnan, need)

    def _gather_rows(self, function: Callable[[Block], Any], blocks: Sequence[Block]) -> Any:
        """The function's rows for every block, in one array that lies where the blocks do."""
        with Workers(getattr(self, "n_jobs", None)) as workers:
            if hasattr(blocks, "fold"):
                pieces = workers.map(function, blocks)
                return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concat(pieces)
            if len(blocks) == 1:
                return function(blocks[0])
            return _gathered(function, blocks, workers)

    def _publish(self, schema: Schema, fitted: dict[str, Any]) -> None:
        """Replace the earlier fit, all at once, so that a fit that fails leaves it whole."""
        fitted = fitted | {
            "_schema": schema,
            "n_features_in_": len(schema.input_names),
            "column_types_": schema.types,
            "categories_": {name: labels.copy() for name, labels in schema.categories.items()},
        }
        kinds = set(map(type, schema.input_names)) if schema.library else ()
        if kinds and all(issubclass(kind, str) for kind in kinds):
            fitted["feature_names_in_"] = np.array(schema.input_names, dtype=object)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.__dict__.update(fitted)


def _gathered(
    function: Callable[[Block], Array], blocks: Sequence[Block], workers: Workers
) -> Array:
    lock, room = threading.Lock(), list[Array]()

    def keep(block: Block) -> None:
        part = function(block)
        with lock:
            if not room:  # the first result to come shows the shape and type of them all
                room.append(np.empty_like(part, shape=(blocks[-1].rows.stop, *part.shape[1:])))
        room[0][block.rows] = part

    workers.map(keep, blocks)
    return room[0]
