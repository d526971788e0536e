"""Figures of mixtures and of k-means."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.columns import Columns, find_columns, is_whole
from latently._core.schema import Schema
from latently._core.table import Table
from latently.distributions.automatic import groups_of
from latently.distributions.density import DensityModel
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.summary import moments_by_column
from latently.mixture.kmeans import KMeans
from latently.mixture.mixture import Mixture
from latently.plotting.pairs import most_telling_pair
from latently.plotting.style import colour, finish, marker, short, title_of

_MOST_POINTS = 5000
_MOST_LABELS = 30
_RADIUS_OF_95 = np.sqrt(-2 * np.log(0.05))


@dataclass(frozen=True)
class _Points:
    """The rows to draw, with their gaps filled."""

    schema: Schema
    values: Array
    gaps: Array
    clusters: Array
    legend: list[str]


def plot_mixture(
    model: Any, X: Any, ax: Axes, columns: Sequence[Hashable] | None = None, **options: Any
) -> None:
    """Draw a mixture or a family over its rows or, with `kind="steps"`, a mixture's EM."""
    kinds = ("clusters", "steps") if isinstance(model, Mixture) else ("clusters",)
    if one_of("kind", options.pop("kind", "clusters"), kinds) == "steps":
        from latently.plotting.em_steps import plot_steps

        plot_steps(model, X, ax, columns=columns, **options)
    else:
        plot_clusters(model, X, ax, columns, **options)


def plot_clusters(
    model: DensityModel, X: Any, ax: Axes, columns: Sequence[Hashable] | None = None
) -> list[Hashable] | None:
    """Draw the rows by cluster, with each component's shape. Returns the columns on the axes."""
    table, (mixing, mixed) = model._read_new(Columns(X)), model._current()
    values, shares, gaps = [], [], []
    for block in _thinned(table).blocks():
        shares.append(mixing.responsibilities(mixed, block))
        gaps.append(np.isnan(block.X))
        values.append(block.X.copy())
        if gaps[-1].any():
            values[-1][gaps[-1]] = mixing.family.fill_gaps(mixed.components, block.X, shares[-1])[0]
    legend = (
        _legend(model.component_labels_, mixed.weights) if isinstance(model, Mixture) else ["fit"]
    )
    clusters = np.vstack(shares).argmax(axis=1)
    points = _Points(table.schema, np.vstack(values), np.vstack(gaps), clusters, legend)
    places = _choose_places(points, columns)
    if not places:
        _draw_labels(model, points, ax)
    elif len(places) == 1:
        _draw_densities(model, points, places[0], ax)
    else:
        _draw_scatter(points, places, ax, _draw_ellipses(model, places, ax))
    return [table.schema.names[place] for place in places] or None


def plot_kmeans(model: KMeans, X: Any, ax: Axes, columns: Sequence[Hashable] | None = None) -> None:
    """Draw the rows by cluster, and the centres."""
    table, centres = model._read_new(X)
    values = _thinned(table).read()
    sizes = np.bincount(model.predict(table.values), minlength=len(centres))
    legend = _legend(range(len(centres)), sizes / sizes.sum())
    points = _Points(table.schema, values, np.isnan(values), model.predict(values), legend)
    places = _choose_places(points, columns)
    if len(places) == 1:
        parts = [values[points.clusters == k, places[0]] for k in range(len(centres))]
        colours = [colour(k) for k in range(len(centres))]
        ax.hist(parts, bins=40, stacked=True, color=colours)
        ax.set(xlabel=title_of(table.schema, table.schema.names[places[0]]), ylabel="rows")
        finish(ax, [(bars[0], label) for bars, label in zip(ax.containers, legend, strict=False)])
    else:
        x, y = centres[:, places].T
        crosses = ax.scatter(x, y, marker="+", s=160, color="black", zorder=3)
        _draw_scatter(points, places, ax, [(crosses, "centre")])


def _thinned(table: Table) -> Table:
    if len(table) <= _MOST_POINTS:
        return table
    return table.take(np.sort(np.random.default_rng(0).choice(len(table), _MOST_POINTS, False)))


def _legend(labels: Any, shares: Array) -> list[str]:
    return [f"cluster {short(k)} ({share:.0%})" for k, share in zip(labels, shares, strict=True)]


def _choose_places(points: _Points, columns: Sequence[Hashable] | None) -> list[int]:
    """The columns asked for, or the pair on which the clusters overlap least."""
    schema = points.schema
    numeric = tuple(name for name in schema.names if name not in schema.categories)
    chosen = numeric if columns is None else find_columns(columns, numeric, "columns")
    places = [schema.names.index(name) for name in chosen]
    if columns is not None and len(places) not in (1, 2):
        raise ValueError(f"columns must name one or two number columns; got {len(places)}.")
    if len(places) <= 2:
        return places
    return [places[j] for j in most_telling_pair(points.values[:, places], points.clusters)]


def _draw_scatter(
    points: _Points, places: list[int], ax: Axes, extras: list[tuple[Artist, str]]
) -> None:
    (x, y), filled_in = points.values[:, places].T, points.gaps[:, places].any(axis=1)
    size = float(np.clip(8000 / len(x), 5, 26))
    entries: list[tuple[Artist, str]] = []
    for k, label in enumerate(points.legend):
        look: dict[str, Any] = {"marker": marker(k), "color": colour(k)}
        seen, imputed = (points.clusters == k) & [~filled_in, filled_in]
        ax.scatter(x[seen], y[seen], size, alpha=0.75, linewidths=0, **look)
        ax.scatter(x[imputed], y[imputed], 1.5 * size, facecolors="white", **look)
        entries.append((Line2D([], [], linestyle="", **look), label))
    if filled_in.any():
        hollow = Line2D([], [], linestyle="", marker="o", color="grey", markerfacecolor="white")
        entries.append((hollow, "missing, imputed"))
    xlabel, ylabel = (title_of(points.schema, points.schema.names[place]) for place in places)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    finish(ax, entries + extras)


def _draw_ellipses(model: DensityModel, places: list[int], ax: Axes) -> list[tuple[Artist, str]]:
    """Outline each component, if the two columns are jointly Gaussian."""
    mixing, mixed = model._current()
    for part, params in groups_of(mixing.family, mixed.components, model._schema):
        pair = np.array(places) - part.places.start
        if isinstance(part.family, Gaussian) and 0 <= pair.min() <= pair.max() < len(part.columns):
            angles = np.linspace(0, 2 * np.pi, 200)
            circle = _RADIUS_OF_95 * np.array([np.cos(angles), np.sin(angles)])
            for k in np.flatnonzero(mixed.weights).tolist():
                factor = np.linalg.cholesky(params.ellipsoids.marginal(k, pair))
                ax.plot(*(params.means[k, pair, None] + factor @ circle), color=colour(k), lw=1.3)
            return [(Line2D([], [], color="grey", lw=1.3), "95% of a cluster")]
    return []


def _draw_densities(model: DensityModel, points: _Points, place: int, ax: Axes) -> None:
    mixing, mixed = model._current()
    seen = points.values[~points.gaps[:, place], place]
    is_counts = is_whole(
        mixing.family.draw(mixed.components, np.zeros(20, int), np.random.default_rng(0))[:, place]
    )
    low, high = seen.min(), seen.max()
    if is_counts:
        step = max((high - low) // 60, 1)
        bins, grid = (
            np.arange(low - 0.5, high + step, step),
            np.unique(np.linspace(low, high, 400).round()),
        )
    else:
        bins, grid = (
            np.linspace(low, high, int(np.clip(3 * len(seen) ** 0.45, 10, 80))),
            np.linspace(low, high, 600),
        )
    rows = np.full((len(grid), points.values.shape[1]), np.nan, order="F")
    rows[:, place] = grid
    curves = mixed.weights * np.exp(mixing.family.log_density(mixed.components, rows))
    tallest = np.max(
        ax.hist(seen, list(bins) if high > low else 1, density=True, color="#d5d5d5")[0]
    )
    entries: list[tuple[Artist, str]] = [
        (ax.plot(grid, curve, color=colour(k), marker=marker(k), markevery=0.08, ms=4)[0], label)
        for k, (curve, label) in enumerate(zip(curves.T, points.legend, strict=True))
    ]
    if len(entries) > 1:
        entries.append((ax.plot(grid, curves.sum(axis=1), "k--", lw=1)[0], "mixture"))
    ax.set(xlabel=title_of(points.schema, points.schema.names[place]), ylabel="density")
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * tallest))
    finish(ax, entries)


def _draw_labels(model: DensityModel, points: _Points, ax: Axes) -> None:
    mixing, mixed = model._current()
    schema, titles, shares = points.schema, [], []
    for name, (probs, _) in moments_by_column(mixing.family, mixed.components, schema).items():
        first = int(probs.shape[1] == 2)  # the other label of a pair says nothing new
        for label, share in list(zip(schema.categories[name], probs.T, strict=True))[first:]:
            titles.append(f"{title_of(schema, name)} = {short(label)}")
            shares.append(share)
    shown = np.sort(np.argsort(-np.ptp(shares, axis=1), kind="stable")[:_MOST_LABELS])
    heights, entries = np.arange(len(shown)), list[tuple[Artist, str]]()
    for k, label in enumerate(points.legend):
        nudge = 0.4 * ((k + 0.5) / len(points.legend) - 0.5)
        (dots,) = ax.plot(np.array(shares)[shown, k], heights + nudge, marker(k), color=colour(k))
        entries.append((dots, label))
    ax.set_yticks(heights, [titles[row] for row in shown])
    ax.set(xlabel="share within the cluster", xlim=(-0.03, 1.03), ylim=(len(shown) - 0.5, -0.5))
    ax.grid(axis="y", color="#e5e5e5")
    finish(ax, entries)
