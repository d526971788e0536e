"""Figures of a Gaussian process: its mean, band and draws, and the relevance of its columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import ndtri

from latently._core import containers
from latently._core.arrays import Array
from latently._core.checks import one_of, probability, whole_number
from latently.gp import GaussianProcessClassifier, GaussianProcessRegressor
from latently.gp.base import GaussianProcess
from latently.gp.inputs import as_dates
from latently.plotting.regions import KINDS, plot_regions
from latently.plotting.rows import needed, number_places, some_rows, typical_row
from latently.plotting.style import Entries, colour, finish, note, short, title_of

_GRID, _MOST_BARS = 500, 25
_MARGIN = 0.06


def plot_gp(
    model: GaussianProcessRegressor,
    X: Any,
    ax: Axes,
    y: Any = None,
    kind: str = "fit",
    column: Hashable = None,
    span: tuple[Any, Any] | None = None,
    level: float = 0.95,
    n_draws: int = 3,
    output: int = 0,
) -> None:
    """Draw the posterior along one column, with the others held at typical values."""
    if one_of("kind", kind, ("fit", "relevance")) == "relevance":
        return _draw_relevance(model, ax)
    probability("level", level)
    if whole_number("output", output, 0) >= len(model.output_scales_):
        raise ValueError(f"output must be below {len(model.output_scales_)}; got {output}.")
    schema, (values, targets) = model._schema, _rows(model, needed(X), y)
    cut = _Slice(model, typical_row(schema, values), _choose_column(model, column), output)
    ticks = _ticks(model, values[:, cut.place], span)
    entries = [] if targets is None else [cut.draw_data(values, targets[:, output], ax)]
    entries += cut.draw_posterior(ticks, level, whole_number("n_draws", n_draws, 0), ax)
    target = model.target_names_[output] if model.target_names_ else "y"
    ax.set(
        xlabel=title_of(schema, schema.names[cut.place]), ylabel=short(target), xlim=ticks[[0, -1]]
    )
    _show_dates(model, ax)
    return finish(ax, entries[::-1])


@dataclass(frozen=True)
class _Slice:
    """One output along the column at `place`, with the other columns as in `row`."""

    model: GaussianProcessRegressor
    row: Array
    place: int
    output: int

    def draw_data(self, values: Array, targets: Array, ax: Axes) -> tuple[Artist, str]:
        cells, label = values[:, self.place], "data"
        if len(self.row) > 1:
            whole = self.model.predict(_as_input(self.model, values))
            targets = targets - self._own(whole - self.model.predict(self._at(cells)))
            label = "data, less the effect\nof the other columns"
            note(ax, "other columns at their median or commonest value")
        size = float(np.clip(3000 / len(values), 3, 16))
        return ax.scatter(cells, targets, size, color="#444444", linewidths=0, zorder=1.5), label

    def draw_posterior(self, ticks: Array, level: float, n_draws: int, ax: Axes) -> Entries:
        grid, width = self._at(ticks), ndtri(0.5 + level / 2)
        entries: Entries = []
        for noisy, opacity, name in ((True, 0.13, "observations"), (False, 0.25, "the function")):
            mean, std = map(self._own, self.model.predict(grid, True, include_noise=noisy))
            edges = mean - width * std, mean + width * std
            band = ax.fill_between(ticks, *edges, color=colour(0), alpha=opacity, linewidth=0)
            entries.append((band, f"{100 * level:g}% for {name}"))
        if n_draws:
            draws = self._own(self.model.sample_y(grid, n_draws, random_state=0))
            entries.append((ax.plot(ticks, draws, color=colour(1), linewidth=0.8)[0], "draws"))
        return [*entries, (ax.plot(ticks, mean, color=colour(0))[0], "mean")]

    def _at(self, cells: Array) -> Any:
        rows = np.tile(self.row, (len(cells), 1))
        rows[:, self.place] = cells
        return _as_input(self.model, rows)

    def _own(self, result: Array) -> Array:
        return result[:, self.output] if self.model.target_shape_ else result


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
    if len(model.relevance_) > _MOST_BARS:
        note(ax, f"the first {_MOST_BARS} of {len(model.relevance_)}")
    finish(ax, [])


def _rows(model: GaussianProcessRegressor, X: Any, y: Any) -> tuple[Array, Array | None]:
    """Some rows as numbers, and their targets if they are known."""
    given = model._columns(X)
    table, target = model._read_new(given), (model.target_names_ or [None])[0]
    if y is None and not model.target_shape_ and isinstance(target, str) and target in given.names:
        y = target
    some = some_rows(len(table))
    targets = None if y is None else model._read_batch(given, y)[0].take(some).targets
    return table.read(some), targets


def _choose_column(model: GaussianProcessRegressor, column: Hashable) -> int:
    """The place of the column that is asked for, or else of the most relevant one."""
    schema = model._schema
    places = number_places(schema, None if column is None else [column])
    if not places:
        raise ValueError('Every column holds labels, so there is no curve. Try kind="relevance".')
    return max(places, key=lambda j: model.relevance_.get(schema.title(schema.names[j]), 0))


def _ticks(model: GaussianProcess, cells: Array, span: Any) -> Array:
    if span is not None:
        low, high = model._columns(np.asarray(span))[0]
        return np.linspace(low, high, _GRID)
    margin = _MARGIN * np.ptp(cells) or 1.0
    return np.linspace(cells.min() - margin, cells.max() + margin, _GRID)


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
