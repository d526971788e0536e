"""What a fit remembers of its ids and times, and where that puts a single new observation."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.clock import Clock, read_times
from latently._core.schema import Schema

_LONGEST_GAP = 10**6  # steps


@dataclass(frozen=True)
class Timing:
    """How the fit's rows were arranged."""

    id_column: Hashable | None = None
    time_column: Hashable | None = None
    clock: Clock | None = None
    had_ids: bool = False  # that parted several sequences
    had_times: bool = False  # that reordered the rows, or skipped steps

    def steps_to(self, observation: Any, last_time: Any, schema: Schema) -> tuple[Any, int]:
        """An observation's time, and how many steps after the last it comes: 1, if it has none.

        Each time is None if it is not known, and otherwise as `Arrangement.last_times` holds one.
        """
        clock = self.clock
        if clock is None or not clock.step:
            return None, 1
        if (given := self._time_of(observation, schema)) is None:
            return None if last_time is None else clock.after(last_time, 1), 1
        time = read_times(self.time_column, given)
        apart = 1 if last_time is None else clock.steps_between(last_time, time)[0]
        if not 1 <= apart <= _LONGEST_GAP:
            raise ValueError(
                f"{given[0]} is not 1 to {_LONGEST_GAP:,} whole steps after {last_time[0]}."
            )
        return time, int(apart)

    def _time_of(self, observation: Any, schema: Schema) -> list[Any] | None:
        """From the cells by name or by place or, if the fit's were in an index, from the index."""
        name, cells = self.time_column, cells_by_name(observation)
        if cells is None and np.size(observation) == len(schema.input_names):
            cells = dict(zip(schema.input_names, np.asarray(observation, object).flat, strict=True))
        if name is None or cells is None:
            return None
        if name in cells:
            return [cells[name]]
        if nw.dependencies.is_pandas_dataframe(observation) and name in observation.index.names:
            return list(observation.index.get_level_values(name))
        # A row that is taken out of a frame has its index for a name.
        label = observation.name if nw.dependencies.is_pandas_series(observation) else None
        is_time = name not in schema.input_names and not isinstance(label, tuple | None)
        return [label] if is_time else None


def cells_by_name(observation: Any) -> Mapping[Any, Any] | None:
    """The cells of a mapping, a pandas row or a frame of one row. None for anything else."""
    if isinstance(observation, Mapping):
        return observation
    if isinstance(observation, np.ndarray | np.generic | list | tuple | float | int | str | None):
        return None
    if nw.dependencies.is_pandas_series(observation):
        return dict(observation.items())
    frame = nw.from_native(observation, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and len(frame) == 1:
        return dict(zip(frame.columns, frame.row(0), strict=True))
    return None
