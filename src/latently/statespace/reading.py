"""From a caller's tables and control inputs to the series that the recursions read."""

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypedDict

import numpy as np

from latently._core.arrays import Array
from latently._core.column_types import refuse_named_ids
from latently._core.errors import listing
from latently._core.indexes import index_dates
from latently._core.partitioned.partitions import Partitions, is_partitioned
from latently._core.row_keys import names_a_column
from latently._core.schema import Schema
from latently._core.sequence_estimator import SequenceEstimator, Steps
from latently._core.workers import Workers
from latently.inference.kalman.passes import Series
from latently.statespace.controls import checked_inputs, control_names, control_rows, control_values
from latently.statespace.future import SETTING, placed_ahead

SKETCH_STEPS = 20_000  # from which starts are taken


class Layout(TypedDict, total=False):
    """What every method takes beside the observations."""

    controls: Any
    sequence_ids: Any
    times: Any
    past: Any
    past_controls: Any


class Training(NamedTuple):
    """The data of a fit, and what the model must remember of how it was given."""

    steps: Steps
    series: Series
    remembered: dict[str, Any]
    # If the steps lie in partitions, those. `series` is then the first few sequences.
    parts: Partitions["Training"] | None = None

    def total(self, function: Callable[["Training"], Any]) -> Any:
        """The sum of the function over the partitions, or its value for all the data."""
        if self.parts is None:
            return function(self)
        return self.parts.fold(lambda part, _: function(part), operator.add, Workers(1))


class SeriesEstimator(SequenceEstimator):
    """An estimator of numeric sequences. Columns named as `controls` are remembered too."""

    _control_columns: tuple[Hashable, ...] = ()
    _n_inputs: int | None = 0  # None if any number will do

    def _read_training(
        self, X: Any, y: Any, controls: Any, sequence_ids: Any, times: Any
    ) -> Training:
        given, names, timing = self._open_for_fit(X, sequence_ids, times, y, controls=controls)
        named = given.columns.find(control_names(controls), "controls")
        names = [name for name in names if name not in named]
        if not names:
            raise ValueError("No column is left to model beside the controls.")
        schema = Schema.learn(given.columns, dict.fromkeys(names, "numeric"), {})
        if self._is_warm:
            schema = self._schema
        with given.locating_errors():
            if not is_partitioned(X):
                refuse_named_ids(given.columns, names)
            rows = self._read(schema, given.columns, reserved=given.reserved)
        rows.refuse_empty_columns()
        steps = self._in_order(rows, given)
        remembered = {"_timing": timing, "_control_columns": tuple(named)}
        if not steps.is_partitioned:
            return _training(steps, controls, remembered)
        parts = steps.map(lambda own, arguments: _training(own, arguments.get("controls"), {}))
        return Training(steps, _first_sequences(steps, parts), remembered, parts)

    def _read_series(
        self,
        X: Any,
        controls: Any = None,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
        past_controls: Any = None,
        **others: Any,
    ) -> tuple[Steps, Series]:
        if others:
            raise TypeError(
                f"There is no argument {listing(others)}. "
                f"Those for the rows' layout are {listing(Layout.__annotations__)}."
            )
        steps = self._read_steps(X, sequence_ids, times, past)
        controls = (self._control_columns or None) if controls is None else controls
        inputs = _inputs(steps, controls)
        self._check_width(inputs.shape[1], self._n_inputs, "controls")
        if controls is not None and past is not None and len(past):
            past_controls = control_names(controls) if past_controls is None else past_controls
            if not len(past_controls):
                raise ValueError("past needs its own inputs, as past_controls.")
            clock = steps.arrangement.clock or self._timing.clock
            earlier = self._open(past, sequence_ids, times, clock)[0]
            places = steps.given.arrangement.continuing(earlier.arrangement)[1].steps
            assert places is not None
            inputs[places[places >= 0]] = control_rows(past_controls, earlier)[places >= 0]
        if controls is not None:
            inputs = checked_inputs(inputs, steps.arrangement)
        return steps, Series(steps.table.values, inputs, steps.arrangement.bounds)

    def _future_inputs(
        self, controls: Any, n_steps: int, read: Steps, width: int, layout: Layout
    ) -> Array:
        """Inputs (sequences, n_steps, k): by their own ids and times, or else as they stand."""
        names = control_names(layout.get("controls")) or self._control_columns
        remembered = {"sequence_ids": self._timing.id_column, "times": self._timing.time_column}
        keys = [
            given if names_a_column(given := layout.get(setting)) else name
            for setting, name in remembered.items()
        ]
        inputs = placed_ahead(controls, names, keys, read.given.arrangement, n_steps)
        if inputs is None:
            count = len(read.arrangement.bounds) - 1
            return self._inputs_in_order(controls, names, n_steps, count, width, SETTING)
        self._check_width(inputs.shape[2], width, SETTING)
        return inputs

    def _inputs_in_order(
        self,
        controls: Any,
        names: tuple[Hashable, ...],
        n_steps: int,
        count: int,
        width: int | None,
        setting: str,
    ) -> Array:
        """Inputs (count, n_steps, k), from one table for all sequences or from one for each."""
        rows = np.empty((n_steps, 0))
        if controls is not None:
            rows = control_values(controls, names)
        dates = index_dates(controls) if len(rows) == n_steps else None
        if dates is not None and not dates.is_monotonic_increasing:
            raise ValueError(f"The index of {setting} goes back in time. Sort its rows.")
        self._check_width(rows.shape[1], width, setting)
        if len(rows) not in (n_steps, count * n_steps) or not np.isfinite(rows).all():
            raise ValueError(f"{setting} must have a finite row for each of {n_steps} steps.")
        return np.resize(rows, (count, n_steps, rows.shape[1]))

    @staticmethod
    def _check_width(found: int, width: int | None, setting: str) -> None:
        if width is None or found == width:
            return
        if not width:
            raise ValueError(f"{setting} was given, but the model takes no control inputs.")
        raise ValueError(f"The model needs {setting} with {width} column(s); got {found}.")


def _training(steps: Steps, controls: Any, remembered: dict[str, Any]) -> Training:
    inputs = _inputs(steps, controls)
    if controls is not None:
        inputs = checked_inputs(inputs, steps.arrangement)
    y = np.ascontiguousarray(steps.table.values, np.float64)
    return Training(steps, Series(y, inputs, steps.arrangement.bounds), remembered)


def _first_sequences(steps: Steps, parts: Partitions[Training]) -> Series:
    """Those that begin within `SKETCH_STEPS`, each cut to that length at most."""
    bounds = steps.arrangement.bounds
    last = min(int(np.searchsorted(bounds, SKETCH_STEPS)), len(bounds) - 1)
    stop = min(bounds[last], bounds[last - 1] + SKETCH_STEPS)
    counts = [max(stop - rows.start, 0) for rows in steps.table.part_rows]
    heads = parts.collect(lambda part, n: (part.series.y[:n], part.series.inputs[:n]), counts)
    y, inputs = map(np.concatenate, zip(*heads, strict=True))
    return Series(y, inputs, np.append(bounds[:last], stop))


def _inputs(steps: Steps, controls: Any) -> Array:
    if controls is None:
        return np.empty((steps.arrangement.n_steps, 0))
    return steps.arrangement.lay_out(control_rows(controls, steps.given))
