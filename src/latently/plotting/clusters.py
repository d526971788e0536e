"""Figures of mixtures and of k-means."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.column_values import is_whole
from latently._core.columns import Columns
from latently._core.schema import Schema
from latently.distributions.density import DensityModel
from latently.mixture.kmeans import KMeans
from latently.mixture.mixture import Mixture
from latently.plotting.components import (
    draw_densities,
    draw_outlines,
    draw_shares,
    shares_by_column,
)
from latently.plotting.pairs import most_telling_pair
from latently.plotting.rows import jittered, needed, number_places, some_rows
from latently.plotting.style import (
    HALO,
    Entries,
    colour,
    dot_size,
    draw_dots,
    finish,
    key,
    name_groups,
    note,
    short,
    title_of,
)

_MOST_NUMBERED = 50
_MOST_JITTERED = 20  # the span of whole numbers that would hide one another


@dataclass(frozen=True)
class _Points:
    """The rows to draw, with their gaps filled."""

    schema: Schema
    values: Array
    gaps: Array
    clusters: Array
    names: Sequence[Any]  # of the clusters, to write among them
    legend: list[str]


def plot_mixture(
    model: Any,
    X: Any,
    ax: Axes,
    columns: Sequence[Hashable] | None = None,
    kind: str = "clusters",
    steps: Sequence[int] = (0, 1, 2, 5, 20),
    sample_weight: Any = None,
) -> None:
    """Draw a mixture or a family over its rows or, with `kind="steps"`, a mixture's EM."""
    kinds = ("clusters", "steps") if isinstance(model, Mixture) else ("clusters",)
    if one_of("kind", kind, kinds) == "steps":
        from latently.plotting.em_steps import plot_steps

        plot_steps(model, needed(X), ax, steps, columns, sample_weight)
    else:
        plot_clusters(model, needed(X), ax, columns, sample_weight)


def plot_clusters(
    model: DensityModel, X: Any, ax: Axes, columns: Sequence[Hashable] | None, sample_weight: Any
) -> list[Hashable] | None:
    """Draw the rows by cluster, with each component's shape. Returns the columns on the axes."""
    table, (mixing, mixed) = model._read_new(Columns(X), sample_weight), model._current()
    table = table.without_weightless()
    table = table.take(some_rows(len(table)))
    values, shares, gaps = [], [], []
    for block in table.blocks():
        shares.append(mixing.responsibilities(mixed, block))
        gaps.append(np.isnan(block.X))
        values.append(block.X.copy())
        if gaps[-1].any():
            values[-1][gaps[-1]] = mixing.family.fill_gaps(mixed.components, block.X, shares[-1])[0]
    is_mixture = isinstance(model, Mixture)
    names = vars(model).get("component_labels_", [])
    legend = _legend(names, mixed.weights) if is_mixture else ["rows"]
    clusters, schema = np.vstack(shares).argmax(axis=1), table.schema
    points = _Points(schema, np.vstack(values), np.vstack(gaps), clusters, names, legend)
    flags = shares_by_column(model) if columns is None else {}
    places = [j for j in number_places(schema, columns) if schema.names[j] not in flags]
    places = _best_places(points, places)
    if not places:
        draw_shares(model, legend, ax)
    elif len(places) == 1:
        is_seen = ~points.gaps[:, places[0]]
        seen, weights = points.values[is_seen, places[0]], table.row_weights[is_seen]
        draw_densities(model, places[0], seen, weights, legend if is_mixture else ["fit"], ax)
    else:
        _draw_scatter(points, places, ax, draw_outlines(model, places, ax))
    return [schema.names[place] for place in places] or None


def plot_kmeans(
    model: KMeans,
    X: Any,
    ax: Axes,
    columns: Sequence[Hashable] | None = None,
    sample_weight: Any = None,
) -> None:
    """Draw the rows by cluster, and the centres."""
    table = model._read_new(needed(X), sample_weight).without_weightless()
    shown, centres = some_rows(len(table)), np.asarray(model.cluster_centers_)
    values, weights = table.read(shown), table.row_weights[shown]
    sizes = np.bincount(model.predict(table.values), table.weights, len(centres))
    legend = _legend(range(len(centres)), sizes / sizes.sum())
    points = _Points(table.schema, values, np.isnan(values), model.predict(values), [], legend)
    places = _best_places(points, number_places(table.schema, columns))
    if len(places) == 1:
        members = points.clusters == np.arange(len(centres))[:, None]
        parts = [values[own, places[0]] for own in members]
        colours = [colour(k) for k in range(len(centres))]
        ax.hist(
            parts, bins=40, weights=[weights[own] for own in members], stacked=True, color=colours
        )
        ax.set(xlabel=title_of(table.schema, table.schema.names[places[0]]), ylabel="rows")
        finish(ax, [(bars[0], label) for bars, label in zip(ax.containers, legend, strict=False)])
    else:
        x, y = centres[:, places].T
        crosses = ax.scatter(x, y, marker="+", s=160, color="black", zorder=3)
        for k, centre in enumerate(centres[:_MOST_NUMBERED, places]):
            ax.annotate(str(k), centre, (5, 5), textcoords="offset points", path_effects=HALO)
        _draw_scatter(points, places, ax, [(crosses, "centre")])


def _legend(labels: Any, shares: Array) -> list[str]:
    return [
        f"cluster {short(k, width=20)} ({share:.0%})"
        for k, share in zip(labels, shares, strict=True)
    ]


def _best_places(points: _Points, places: list[int]) -> list[int]:
    """Of more than two columns, the pair on which the clusters overlap least."""
    if len(places) <= 2:
        return places
    return [places[j] for j in most_telling_pair(points.values[:, places], points.clusters)]


def _draw_scatter(points: _Points, places: list[int], ax: Axes, extras: Entries) -> None:
    cells, filled_in = points.values[:, places], points.gaps[:, places].any(axis=1)
    known = cells[~filled_in].T
    is_coarse = [len(own) and is_whole(own) and np.ptp(own) <= _MOST_JITTERED for own in known]
    if any(is_coarse):
        cells = np.where(is_coarse, jittered(cells), cells)
        note(ax, "whole numbers are shaken apart")
    (x, y), size, entries = cells.T, dot_size(len(cells)), Entries()
    for k, label in enumerate(points.legend):
        seen, imputed = (points.clusters == k) & [~filled_in, filled_in]
        draw_dots(ax, x[seen], y[seen], k, size, alpha=0.75)
        draw_dots(ax, x[imputed], y[imputed], k, 1.5 * size, facecolors="white", linewidths=1)
        entries.append((key(k), label))
    name_groups(ax, cells, points.clusters, points.names)
    if filled_in.any():
        hollow = Line2D([], [], linestyle="", marker="o", color="grey", markerfacecolor="white")
        entries.append((hollow, "missing, imputed"))
    xlabel, ylabel = (title_of(points.schema, points.schema.names[place]) for place in places)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    finish(ax, entries + extras)
