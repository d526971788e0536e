"""Figures of state-space models."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import ndtri

from latently._core.arrays import Array
from latently._core.checks import probability, whole_number
from latently._core.columns import find_columns
from latently.plotting.rows import choose_sequence, needed, times_of
from latently.plotting.style import (
    LETTERS_DOWN,
    Entries,
    colour,
    finish,
    note,
    note_part,
    panels,
    short,
    title_of,
)
from latently.statespace.estimator import StateEstimator
from latently.statespace.results import spreads
from latently.statespace.structural import StructuralTimeSeries

_MOST_COLUMNS = 4
_MOST_POINTS = 5000


def plot_state_space(
    model: StateEstimator,
    X: Any,
    ax: Axes,
    columns: Sequence[Hashable] | None = None,
    steps: int | None = None,
    sequence: Any = None,
    level: float = 0.95,
    **layout: Any,
) -> None:
    """Draw one sequence's data, smoothed series and band, and a forecast of `steps` steps.

    Several columns are drawn one above the other, since their units may differ.
    """
    view, schema = _View(model, needed(X), steps, sequence, level, **layout), model._schema
    names = find_columns(columns, schema.names, "columns") or schema.names[:_MOST_COLUMNS]
    rows = panels(ax, len(names), share_x=True)
    for panel, name in zip(rows, names, strict=True):
        view.draw(panel, schema.names.index(name))
        panel.set_ylabel(title_of(schema, name, LETTERS_DOWN // len(rows)))
    view.label(rows, [])
    if columns is None:
        note_part(ax, "first", len(names), len(schema.names), "columns")


def plot_structural(
    model: StructuralTimeSeries,
    X: Any,
    ax: Axes,
    parts: bool = False,
    steps: int | None = None,
    sequence: Any = None,
    level: float = 0.95,
    **layout: Any,
) -> None:
    """The same for a structural model, with its level. `parts` adds a panel for each other part."""
    view = _View(model, needed(X), steps, sequence, level, **layout)
    readouts = model._structure.readouts
    others = [name for name in readouts if name != "level"]
    rows = panels(ax, 1 + parts * len(others), share_x=True)
    view.draw(rows[0], 0)
    rows[0].set_ylabel(title_of(model._schema, model._schema.names[0], LETTERS_DOWN // len(rows)))
    entries: Entries = []
    if any(name.startswith("seasonal") for name in others):
        heights = view.mean @ readouts["level"]
        entries.append((rows[0].plot(view.times, heights, color=colour(2), lw=1.2)[0], "level"))
    for panel, name in zip(rows[1:], others, strict=False):
        row = readouts[name]
        view.draw_band(panel, view.times, view.mean @ row, np.sqrt(abs(view.cov @ row @ row)), 0)
        panel.set_ylabel(name)
    view.label(rows, entries)


class _View:
    """One sequence, thinned to what a figure can show, with its smoothed states and forecast."""

    def __init__(
        self,
        model: StateEstimator,
        X: Any,
        steps: int | None,
        sequence: Any,
        level: float,
        future_controls: Any = None,
        **layout: Any,
    ) -> None:
        self._level = probability("level", level)
        read, series = model._read_series(X, **layout)
        arrangement = read.arrangement
        place, self._title = choose_sequence(arrangement, sequence)
        first, stop = arrangement.bounds[place : place + 2]
        if steps is None:
            can_forecast = future_controls is not None or not (series.inputs.size or model._varies)
            steps = max((stop - first) // 8, 1) if can_forecast else 0
        shown = np.unique(np.linspace(first, stop - 1, min(stop - first, _MOST_POINTS)).round())
        shown = shown.astype(np.intp)
        mean, cov, _ = model._moments(series, arrangement, smooth=True)
        self.mean, self.cov, self._y = mean[shown], cov[shown], series.y[shown]
        self._signal, signal_cov, _ = model._signal(self.mean, self.cov, series, shown)
        self._std, self._ahead = spreads(signal_cov), None
        if whole_number("steps", steps, 0):
            forecast = model.forecast(X, steps, future_controls=future_controls, **layout)
            own = slice(None) if arrangement.is_single else place
            self._ahead = forecast.mean[own], forecast.std[own]

        times, self._time_name = np.arange(stop - first + steps), "step"
        if arrangement.clock is not None and arrangement.clock.step and layout.get("past") is None:
            times = times_of(arrangement, place, len(times))
            self._time_name = short(model._timing.time_column or "time")
        self.times, self._later = times[shown - first], times[stop - first :]

    def draw(self, ax: Axes, column: int) -> None:
        """Draw one column."""
        ax.plot(self.times, self._y[:, column], ".", color="#333333", markersize=3, zorder=3)
        self.draw_band(ax, self.times, self._signal[:, column], self._std[:, column], 0)
        if self._ahead is not None:
            mean, std = self._ahead
            self.draw_band(ax, self._later, mean[:, column], std[:, column], 4)

    def label(self, panels: Sequence[Axes], entries: Entries) -> None:
        """Add the title, the time axis's name and the legend."""
        share = f"{100 * self._level:g}%"
        common: Entries = [
            (Line2D([], [], color="#333333", marker=".", linestyle=""), "observed"),
            (Line2D([], [], color=colour(0)), "smoothed"),
            (Patch(color=colour(0), alpha=0.2, lw=0), f"its {share} band"),
        ]
        if self._ahead is not None:
            common.append((Line2D([], [], color=colour(4)), "forecast"))
            common.append((Patch(color=colour(4), alpha=0.2, lw=0), f"{share} of new rows"))
        for panel in panels:
            finish(panel, common + entries if panel is panels[0] else [])
            panel.tick_params(labelbottom=panel is panels[-1])
        note(panels[0], self._title)
        panels[-1].set_xlabel(self._time_name)

    def draw_band(self, ax: Axes, times: Any, mean: Array, std: Array, hue: int) -> None:
        """Draw a mean and its central interval."""
        reach = ndtri((1 + self._level) / 2) * std
        ax.fill_between(times, mean - reach, mean + reach, color=colour(hue), alpha=0.2, lw=0)
        if len(mean) == 1:  # where a band has no width
            ax.vlines(times, mean - reach, mean + reach, color=colour(hue), alpha=0.2, lw=6)
        ax.plot(times, mean, color=colour(hue), linewidth=1.2, marker="o" * (len(mean) == 1))
