"""Figures of any regressor, or of a pipeline that ends in one."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import stdtrit

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import one_of, probability
from latently._core.column_types import as_numbers
from latently._core.column_values import Labelled
from latently._core.columns import Columns, find_columns
from latently._core.containers import new_rows
from latently._core.indexes import refuse_misaligned
from latently._core.schema import Schema
from latently.plotting.rows import jittered, needed, number_places, place_of, some_rows, typical_row
from latently.plotting.style import (
    Entries,
    colour,
    finish,
    label_ticks,
    note,
    note_part,
    short,
    title_of,
)

_MOST_TERMS, _MOST_CANDIDATES = 30, 50
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Fit:
    """One output of a model, and some rows as the numbers that its schema makes of them."""

    model: Any
    schema: Schema
    values: Array
    targets: Array | None
    output: int
    title: str
    as_input: Callable[[Array], Any]  # from such numbers to what the model takes

    def predict(self, values: Array) -> Array:
        """The mean at these rows."""
        return self.own(self.model.predict(self.as_input(values)))

    def spread(self, values: Array, include_noise: bool) -> Array:
        """The standard deviation of a new row, or of the mean."""
        rows = self.as_input(values)
        return self.own(self.model.predict(rows, return_std=True, include_noise=include_noise)[1])

    @property
    def has_spread(self) -> bool:
        """Whether the model knows that."""
        last = _last(self.model)
        is_known = np.isfinite(getattr(last, "noise_variance_", np.nan)).all()
        return bool(is_known) and "include_noise" in inspect.signature(last.predict).parameters

    def along(self, place: int, cells: Array) -> Array:
        """Rows with these cells in one column, and typical ones in the others."""
        rows = np.tile(self._typical, (len(cells), 1))
        rows[:, place] = cells
        return rows

    @cached_property
    def _typical(self) -> Array:
        return typical_row(self.schema, self.values)

    def own(self, results: Array) -> Array:
        """This output's part of the model's results."""
        return results[:, self.output] if _last(self.model).target_shape_ else results


def plot_regression(
    model: Any,
    X: Any,
    ax: Axes,
    y: Any = None,
    kind: str | None = None,
    column: Hashable | None = None,
    output: Hashable = 0,
    level: float = 0.95,
) -> None:
    """Draw the fit along a column, observed against predicted targets, or the coefficients."""
    last = _last(model)
    last._require_fit()
    probability("level", level)
    if kind is None:
        kind = (
            "coefficients" if X is None else "predictions" if scipy.sparse.issparse(X) else "curve"
        )
    name, output, title = choose_output(last, output)
    if one_of("kind", kind, ("curve", "predictions", "coefficients")) == "coefficients":
        _draw_coefficients(last, name, level, ax)
        return
    X = needed(X)
    targets = read_targets(X, y, last.target_names_, output)
    if kind == "predictions":
        predicted = model.predict(X)
        _draw_predictions(predicted.reshape(len(predicted), -1)[:, output], targets, title, ax)
        return
    columns = Columns(X)
    schema = last._schema if last is model else _schema_of(columns)
    model.predict(X)  # which checks the cells
    values, targets = known_rows(schema.encode(columns, type(last).__name__, True), targets)
    view = Fit(model, schema, values, targets, output, title, partial(new_rows, schema))
    finish(ax, draw_curve(view, _choose_place(view, column), level, ax))


def choose_output(model: Any, output: Hashable) -> tuple[Hashable, int, str]:
    """The name, place and title of the target that is asked for."""
    names = tuple(model.target_names_ or range(int(np.prod(model.target_shape_))))
    (name,) = find_columns([output], names, "output")
    unnamed = "y" if len(names) == 1 else f"y[:, {name}]"
    return name, names.index(name), short(name, width=36) if model.target_names_ else unnamed


def known_rows(values: Array, targets: Array | None) -> tuple[Array, Array | None]:
    """Some of the rows without an unseen label, which would have no place on an axis."""
    known = np.flatnonzero(~np.isnan(values).any(axis=1))
    if not len(known):
        raise ValueError("Every row has a label that the fit did not see, so none can be drawn.")
    some = known[some_rows(len(known))]
    return values[some], None if targets is None else targets[some]


def _last(model: Any) -> Any:
    return model[-1] if hasattr(model, "steps") else model


def _schema_of(columns: Columns) -> Schema:
    is_text = {name: isinstance(columns[name], Labelled) for name in columns.names}
    return Schema.learn(
        columns, {n: "categorical" if is_text[n] else "numeric" for n in is_text}, {}
    )


def read_targets(X: Any, y: Any, names: list[Hashable] | None, output: int) -> Array | None:
    """From `y`, or from the column of X that it names, or that the model was fitted to."""
    if y is not None and not isinstance(y, str):
        given, n_rows = Columns(y), X.shape[0] if hasattr(X, "shape") else len(X)
        if given.n_rows != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {given.n_rows}.")
        refuse_misaligned(X, y=y)
        is_named = names is not None and names[output] in given.names
        return as_numbers("y", given[names[output] if names and is_named else given.names[output]])
    if scipy.sparse.issparse(X):
        return None
    columns = Columns(X)
    if y is None and (not names or columns.frame is None or names[output] not in columns.names):
        return None
    (name,) = columns.find([y if y is not None or not names else names[output]], "y")
    return as_numbers(name, columns[name])


def _choose_place(view: Fit, column: Hashable | None) -> int:
    """The column asked for, or the number column along which the fit varies most."""
    schema = view.schema
    if column is not None:
        return place_of(schema, column)
    places = number_places(schema) or [0]

    def reach(place: int) -> float:
        cells = np.quantile(view.values[:, place], np.linspace(0, 1, 15), method="nearest")
        return float(view.predict(view.along(place, cells)).std())

    return max(places[:_MOST_CANDIDATES], key=reach)


def draw_curve(view: Fit, place: int, level: float, ax: Axes, grid: Array | None = None) -> Entries:
    """Each row is drawn as if its other columns were typical: at the curve plus its error."""
    name, x = view.schema.names[place], view.values[:, place].astype(np.float64)
    labels = view.schema.categories.get(name)
    if grid is None:
        grid = np.linspace(x.min(), x.max(), _CURVE_POINTS) if labels is None else np.unique(x)
    rows, is_alone = view.along(place, grid), len(view.schema.names) == 1
    mean, entries = view.predict(rows), Entries()
    if view.targets is not None:
        heights = view.targets - view.predict(view.values) + view.predict(view.along(place, x))
        if labels is not None:
            x = jittered(x)
        entries.append((_dots(ax, x, heights), "rows" if is_alone else "rows, adjusted"))
    style: dict[str, Any] = {"color": colour(0), "linewidth": 2, "zorder": 3}
    if labels is None:
        entries.append((ax.plot(grid, mean, **style)[0], "fit"))
    else:
        entries.append((ax.hlines(mean, grid - 0.3, grid + 0.3, **style), "fit"))
    bands = [(False, 0.35, "the mean"), (True, 0.13, "a new row")] if view.has_spread else []
    for include_noise, alpha, what in bands:
        law = getattr(_last(view.model), "dof_", np.inf)
        reach = stdtrit(law, (1 + level) / 2) * view.spread(rows, include_noise)
        paint: dict[str, Any] = {"color": colour(0), "alpha": alpha, "linewidth": 0}
        if labels is None:
            band: Artist = ax.fill_between(grid, mean - reach, mean + reach, **paint)
        else:
            band = ax.bar(grid, 2 * reach, 0.6, mean - reach, **paint)[0]
            ax.use_sticky_edges = False
        entries.append((band, f"{100 * level:g}% for {what}"))
    if labels is not None:
        label_ticks(ax, grid, labels[grid.astype(np.intp)].tolist())
    if not is_alone:
        note(ax, "other columns at their median or commonest value")
    ax.set(xlabel=title_of(view.schema, name), ylabel=view.title)
    return entries


def _draw_predictions(predicted: Array, targets: Array | None, title: str, ax: Axes) -> None:
    if targets is None:
        raise ValueError("A figure of the predictions needs y.")
    shown = some_rows(len(targets))
    dots, middle = _dots(ax, predicted[shown], targets[shown]), float(predicted.mean())
    line = ax.axline((middle, middle), slope=1, color=colour(0), linewidth=2)
    ax.set(xlabel=f"predicted {title}", ylabel=f"observed {title}")
    finish(ax, [(dots, "rows"), (line, "equality")])


def _draw_coefficients(model: Any, output: Hashable, level: float, ax: Axes) -> None:
    """The largest of them, in the model's order."""
    if not hasattr(model, "coefficients"):
        raise ValueError(f"{type(model).__name__} has no coefficients to draw. Give X.")
    table = model.coefficients(level)
    table = table.loc[output] if table.index.nlevels > 1 else table
    table = table.iloc[int(model.has_intercept_) :]
    largest = np.argsort(-np.abs(table["estimate"].to_numpy()), kind="stable")[:_MOST_TERMS]
    note_part(ax, "largest", len(largest), len(table), "coefficients")
    table, heights = table.iloc[np.sort(largest)], -np.arange(len(largest))
    ax.axvline(0, color="#999999", linewidth=1)
    entries: Entries = [(ax.scatter(table["estimate"], heights, color=colour(0)), "estimate")]
    if "lower" in table:
        lines = ax.hlines(heights, table["lower"], table["upper"], color=colour(0))
        entries.append((lines, f"{100 * level:g}% interval"))
    ax.set_yticks(heights, [short(term) for term in table.index])
    ax.set(xlabel="coefficient", ylim=(-len(heights) + 0.4, 0.6))
    finish(ax, entries)


def _dots(ax: Axes, x: Array, y: Array) -> Artist:
    size, alpha = (14, 0.7) if len(x) < 500 else (5, 0.35)
    return ax.scatter(x, y, s=size, color="#444444", alpha=alpha, linewidths=0, zorder=2)
