"""Forecasts of a sequence's next observations."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from latently._core.arrays import Array
from latently._core.checks import probability
from latently._core.schema import Schema
from latently._core.sequences import Arrangement
from latently._core.timing import Timing


@dataclass(frozen=True)
class Forecast:
    """The distribution of the observations that follow each sequence.

    Attributes
    ----------
    mean, std : ndarray of shape (steps, d), or (sequences, steps, d) if there were several
        With the columns in the input's order.
    """

    mean: Array
    std: Array
    _schema: Schema = field(repr=False)
    _arrangement: Arrangement = field(repr=False)
    _timing: Timing = field(repr=False)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of the central interval that holds this much probability."""
        level = probability("level", level)
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def _quantile(self, share: float) -> Array:
        return self.mean + ndtri(share) * self.std

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas frame with a row a step: any id, the step from 1, any time, and the figures."""
        import pandas as pd

        cells = [*self._index_columns().items(), *self._figure_columns(level).items()]
        return pd.DataFrame(dict(enumerate(v for _, v in cells))).set_axis(
            [n for n, _ in cells], axis=1
        )

    def _index_columns(self) -> dict[Hashable, Any]:
        import pandas as pd

        arrangement, timing, n_steps = self._arrangement, self._timing, self.mean.shape[-2]
        count = len(arrangement.bounds) - 1
        cells: dict[Hashable, Any] = {}
        if not arrangement.is_single:
            ids = pd.Index(arrangement.ids or range(count))
            cells[timing.id_column or "sequence"] = ids.repeat(n_steps)
        times, time_name = {}, timing.time_column or "time"
        if arrangement.clock is not None and arrangement.clock.step:
            times[time_name] = arrangement.clock.after(arrangement.last_times, n_steps)
        ahead = "steps_ahead" if "step" in (*cells, *times) else "step"
        return cells | {ahead: np.tile(np.arange(1, n_steps + 1), count)} | times

    def _figure_columns(self, level: float) -> dict[Hashable, Any]:
        lower, upper = self.interval(level)
        figures = {"mean": self.mean, "std": self.std, "lower": lower, "upper": upper}
        return {
            f"{name}_{figure}": values[..., place].ravel()
            for place, name in enumerate(self._schema.places)
            if name not in self._schema.categories
            for figure, values in figures.items()
        }
