"""Figures of a Gaussian process: its mean, band and draws, and the relevance of its columns."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from latently._core import containers
from latently._core.arrays import Array
from latently._core.checks import one_of, probability, whole_number
from latently.gp import GaussianProcessClassifier, GaussianProcessRegressor
from latently.gp.base import GaussianProcess
from latently.gp.inputs import as_dates
from latently.plotting.regions import KINDS, plot_regions
from latently.plotting.regression import (
    Fit,
    choose_output,
    draw_curve,
    known_rows,
    plot_regression,
    read_targets,
)
from latently.plotting.rows import needed, number_places, place_of, ticks_over
from latently.plotting.style import colour, finish, note_part, short, title_of

_GRID, _MOST_BARS = 500, 25


def plot_gp(
    model: GaussianProcessRegressor,
    X: Any,
    ax: Axes,
    y: Any = None,
    kind: str | None = None,
    column: Hashable = None,
    span: tuple[Any, Any] | None = None,
    level: float = 0.95,
    n_draws: int = 3,
    output: Hashable = 0,
) -> None:
    """Draw what any regressor's figure does, with draws along the curve, or else the relevance."""
    usual = "relevance" if X is None else "curve"
    kind = one_of("kind", usual if kind is None else kind, ("curve", "predictions", "relevance"))
    if kind == "relevance":
        return _draw_relevance(model, ax)
    if kind == "predictions":
        return plot_regression(model, X, ax, y, kind, output=output)
    view = _fit(model, needed(X), y, output)
    place, level = _choose_column(model, column), probability("level", level)
    if view.schema.names[place] in view.schema.categories:
        return finish(ax, draw_curve(view, place, level, ax))
    ticks = ticks_over(view.values[:, place], _GRID)
    if span is not None:
        low, high = model._columns(np.asarray(span))[0]
        ticks = np.linspace(low, high, _GRID)
    entries = draw_curve(view, place, level, ax, ticks)
    if whole_number("n_draws", n_draws, 0):
        draws = model.sample_y(view.as_input(view.along(place, ticks)), n_draws, random_state=0)
        entries.append((ax.plot(ticks, view.own(draws), color=colour(1), lw=0.8)[0], "draws"))
    ax.set(xlim=ticks[[0, -1]])
    _show_dates(model, ax)
    return finish(ax, entries)


def plot_gp_classifier(
    model: GaussianProcessClassifier,
    X: Any,
    ax: Axes,
    y: Any = None,
    kind: str | None = None,
    columns: Sequence[Hashable] | None = None,
    loss: Any = None,
    reject_cost: float | None = None,
) -> None:
    """Draw the decision regions, or the relevance of the columns."""
    if kind is not None and one_of("kind", kind, (*KINDS, "relevance")) == "relevance":
        _draw_relevance(model, ax)
    else:
        plot_regions(model, X, ax, y, kind, columns, loss, reject_cost)
        _show_dates(model, ax)


def _draw_relevance(model: GaussianProcess, ax: Axes) -> None:
    if not model.relevance_:
        raise ValueError("Relevance comes from length scales, and this kernel has none.")
    names = sorted(model.relevance_, key=lambda name: -model.relevance_[name])[:_MOST_BARS]
    bars = ax.barh(range(len(names)), [model.relevance_[name] for name in names], color=colour(0))
    lengths = [f"length scale {model.length_scales_[name]:.3g}" for name in names]
    ax.bar_label(bars, lengths, padding=4, fontsize="small", color="#555555")
    ax.set_yticks(range(len(names)), map(short, names))
    ax.invert_yaxis()
    ax.margins(x=0.4)
    ax.set(xlabel="relevance: standard deviation / length scale")
    note_part(ax, "most relevant", len(names), len(model.relevance_), "features")
    finish(ax, [])


def _fit(model: GaussianProcessRegressor, X: Any, y: Any, output: Hashable) -> Fit:
    table, (_, place, title) = model._read_new(model._columns(X)), choose_output(model, output)
    rows = known_rows(table.read(), read_targets(X, y, model.target_names_, place))
    return Fit(model, model._schema, *rows, place, title, partial(_as_input, model))


def _choose_column(model: GaussianProcessRegressor, column: Hashable) -> int:
    """The place of the column that is asked for, or else of the most relevant number column."""
    schema = model._schema
    if column is not None:
        return place_of(schema, column)
    places = number_places(schema) or [0]
    return max(places, key=lambda j: model.relevance_.get(schema.title(schema.names[j]), 0))


def _as_input(model: GaussianProcess, rows: Array) -> Any:
    """Rows as the fit saw them, since a mean function gets them too."""
    X, schema = containers.new_rows(model._schema, np.nan_to_num(rows)), model._schema
    if schema.library is None or not model.date_columns_:
        return X
    frame = nw.from_native(X, eager_only=True)
    dated = (
        nw.new_series(name, as_dates(rows[:, schema.places[name]]), backend=frame.implementation)  # type: ignore[arg-type]
        for name in model.date_columns_
    )
    return frame.with_columns(*dated).to_native()


def _show_dates(model: GaussianProcess, ax: Axes) -> None:
    """Matplotlib counts days from 1970 too."""
    titles = [title_of(model._schema, name) for name in model.date_columns_]
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_label_text() in titles:
            axis.set_major_locator(locator := dates.AutoDateLocator())
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
