"""Figures of PCA and the factor models: scree, loadings and scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.column_values import as_labelled
from latently._core.columns import Columns
from latently._core.devices import to_host
from latently._core.schema import sorted_labels
from latently.decomposition import PCA, FactorAnalysis
from latently.decomposition.reducer import Reducer
from latently.plotting.rows import needed, some_rows
from latently.plotting.style import (
    HALO,
    Entries,
    colour,
    dot_size,
    draw_dots,
    finish,
    key,
    marker,
    name_groups,
    note_part,
    short,
    title_of,
)

_MOST_COLUMNS, _MOST_COMPONENTS, _MOST_BARS = 30, 12, 60
_MOST_ARROWS, _MOST_GROUPS = 8, 16
_LINE = 0.08  # of the largest score: the room that an arrow's label needs


def plot_factors(model: Reducer, X: Any, ax: Axes, kind: str | None = None, y: Any = None) -> None:
    """Draw the "scree" (the default for PCA), the "loadings" (for the others) or the "scores"."""
    usual = "scores" if y is not None else "scree" if isinstance(model, PCA) else "loadings"
    kind = one_of("kind", usual if kind is None else kind, ("scree", "loadings", "scores"))
    if kind == "scree":
        _draw_scree(model, ax)
    elif kind == "loadings":
        _draw_loadings(model, ax)
    else:
        _draw_scores(model, needed(X), y, ax)


def _noun(model: Reducer) -> str:
    return "component" if isinstance(model, PCA) else "factor"


def _loadings(model: Reducer) -> Array:
    return model.loadings_ if isinstance(model, FactorAnalysis) else model.components_.T


def _draw_scree(model: Reducer, ax: Axes) -> None:
    shares = 100 * model.explained_variance_ratio_[:_MOST_BARS]
    places = np.arange(len(shares))
    bars = ax.bar(places, shares, color=colour(0))
    (line,) = ax.plot(places, np.cumsum(shares), marker=marker(0), ms=4, color=colour(1))
    of_what = "standardised variance" if isinstance(model, FactorAnalysis) else "variance"
    ax.set(xlabel=_noun(model), ylabel=f"% of the {of_what}", ylim=(0, 103))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    note_part(ax, "first", len(shares), len(model.components_), f"{_noun(model)}s")
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="#e5e5e5")
    finish(ax, [(bars[0], "each"), (line, "cumulative")])


def _draw_loadings(model: Reducer, ax: Axes) -> None:
    loadings, schema = _loadings(model)[:, :_MOST_COMPONENTS], model._schema
    shown = np.sort(np.argsort(-(loadings**2).sum(axis=1), kind="stable")[:_MOST_COLUMNS])
    cells, is_standard = loadings[shown], isinstance(model, FactorAnalysis)
    limit = max(abs(cells).max(), 1.0 if is_standard else 1e-300)
    image = ax.imshow(cells, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    style = "z.2f" if 0.2 < limit < 20 else ".3g"
    for (row, place), value in np.ndenumerate(cells):
        if abs(value) >= 0.2 * limit:
            ink = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(place, row, format(value, style), ha="center", va="center", color=ink, size=8)
    ax.set_yticks(range(len(shown)), [short(schema.title(schema.names[j])) for j in shown], size=9)
    ax.set(xticks=range(cells.shape[1]), xlabel=_noun(model))
    note_part(ax, "most loaded", len(shown), len(loadings), "columns")
    note_part(ax, "first", cells.shape[1], len(model.components_), f"{_noun(model)}s")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, ax=ax, label="standardised loading" if is_standard else "loading")


def _draw_scores(model: Reducer, X: Any, y: Any, ax: Axes) -> None:
    scores = to_host(model.transform(X))[:, :2]
    codes, labels = _groups(X, y, len(scores))
    some = some_rows(len(scores))
    scores, codes, size = scores[some], codes[some], dot_size(len(some))
    entries: Entries = []
    for k, name in enumerate(labels):
        own, label = scores[codes == k], short(name, width=20)
        if scores.shape[1] == 1:
            bins = list(np.histogram_bin_edges(scores, 30))
            ax.hist(own[:, 0], bins, color=colour(k), alpha=0.6)
            entries.append((ax.patches[-1], label))
        else:
            draw_dots(ax, own[:, 0], own[:, 1], k, size, alpha=0.7)
            entries.append((key(k), label))
    titles = [
        f"{_noun(model)} {k} ({share:.0%})"
        for k, share in enumerate(model.explained_variance_ratio_[:2])
    ]
    ax.set(xlabel=titles[0], ylabel=[*titles, "rows"][1])
    if scores.shape[1] == 2:
        name_groups(ax, scores, codes, labels)
        _draw_arrows(model, abs(scores).max(axis=0), ax)
    finish(ax, entries if y is not None else [])


def _groups(X: Any, y: Any, n_rows: int) -> tuple[Array, list[Any]]:
    """Each row's group, and the groups' names. Rows without a label come last."""
    if y is None:
        return np.zeros(n_rows, np.intp), [""]
    columns = Columns(X if isinstance(y, str) else y)
    column = as_labelled(columns[columns.find(y if isinstance(y, str) else 0, "y")[0]])
    labels = sorted_labels("y", column.labels)
    if len(column.codes) != n_rows or len(labels) > _MOST_GROUPS:
        raise ValueError(f"y must give each row one of at most {_MOST_GROUPS} labels.")
    codes = column.recode([labels.index(label) for label in column.labels], len(labels))
    return codes, labels + ["missing"] * bool(column.codes.min() < 0)


def _draw_arrows(model: Reducer, reach: Array, ax: Axes) -> None:
    """The columns that load most on the two axes, on a scale of their own."""
    loadings, schema = _loadings(model)[:, :2], model._schema
    tips = 0.75 * reach * loadings / (abs(loadings).max() or 1.0)
    shown = np.argsort(-(loadings**2).sum(axis=1), kind="stable")[:_MOST_ARROWS]
    outermost: dict[tuple[str, str], float] = {}  # the height of each quadrant's last label
    for place in sorted(shown, key=lambda place: abs(tips[place, 1])):
        x, y = tips[place]
        arrow = {"arrowstyle": "->", "color": "#333333", "lw": 0.8}
        ax.annotate("", (x, y), (0, 0), arrowprops=arrow, annotation_clip=False)
        side, height = "left" if x > 0 else "right", "bottom" if y > 0 else "top"
        level = max(abs(y), outermost.get((side, height), -np.inf) + _LINE * reach[1])
        outermost[side, height], y = level, level if y > 0 else -level
        title = title_of(schema, schema.names[place], 20)
        ax.text(x, y, title, ha=side, va=height, size=8, path_effects=HALO)
        ax.update_datalim([(1.3 * x, 1.1 * y)])
    ax.autoscale_view()
