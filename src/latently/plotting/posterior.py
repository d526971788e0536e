"""Figures of posterior draws, and of a Dirichlet process mixture."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.columns import Columns
from latently.inference import diagnostics
from latently.inference.posterior import Posterior, central_interval
from latently.mixture.dirichlet_process import DirichletProcessMixture
from latently.plotting import style
from latently.plotting.clusters import plot_mixture
from latently.plotting.style import colour, finish, short

_MOST_TRACES, _MOST_VARIABLES, _MOST_INTERVALS = 6, 5, 24
_MOST_ROWS = 300  # of a co-clustering matrix
_LONGEST_TRACE = 2000


def plot_posterior(
    posterior: Posterior,
    X: None,
    ax: Axes,
    kind: Literal["trace", "interval"] = "trace",
    names: str | Sequence[str] | None = None,
    level: float = 0.95,
) -> None:
    """Draw each chain's path, or each cell's intervals. Further panels take room from `ax`."""
    if X is not None:
        raise ValueError("A posterior is drawn without data. Choose variables with names=.")
    if one_of("kind", kind, ("trace", "interval")) == "trace":
        _draw_traces(posterior, names, ax)
    else:
        _draw_intervals(posterior, names, level, ax)


def _moving(posterior: Posterior, names: Any) -> tuple[list[str], Array]:
    """The cells that vary, less those that repeat another, as a covariance's lower half does."""
    cells, draws = posterior.cells(names)
    marks = np.array([draws.mean(axis=(0, 1)), draws[0, 0], draws[-1, -1]])
    firsts = np.sort(np.unique(marks, axis=1, return_index=True)[1])
    kept = [cell for cell in firsts if np.ptp(draws[..., cell])] or list(firsts)
    return [cells[cell] for cell in kept], draws[..., kept]


def _draw_traces(posterior: Posterior, names: Any, ax: Axes) -> None:
    """Of the cells that mix worst, if there are too many to show all."""
    cells, draws = _moving(posterior, names)
    rhats, sizes = diagnostics.rhat_and_ess(draws)
    shown = np.sort(np.argsort(sizes, kind="stable")[:_MOST_TRACES])
    panels = style.panels(ax, len(shown))
    steps = np.arange(0, posterior.n_draws, -(-posterior.n_draws // _LONGEST_TRACE))
    for panel, cell in zip(panels, shown, strict=True):
        for chain, path in enumerate(draws[:, steps, cell]):
            panel.plot(steps, path, color=colour(chain), lw=0.5, alpha=0.75)
        verdict = ", not mixed" if cells[cell] in posterior.unmixed else ""
        checks = f"R-hat {rhats[cell]:.2f}, ESS {sizes[cell]:.0f}{verdict}"
        panel.set_title(short(cells[cell]), loc="left", fontsize="small", pad=2)
        panel.set_title(checks, loc="right", fontsize="small", pad=2)
        panel.tick_params(labelbottom=panel is panels[-1], labelsize="small")
        panel.margins(x=0)
        finish(panel, [])
    rest = f" (the {len(shown)} slowest of {len(cells)} cells)" if len(shown) < len(cells) else ""
    panels[-1].set_xlabel(f"draw, with a colour for each chain{rest}")


def _draw_intervals(posterior: Posterior, names: Any, level: float, ax: Axes) -> None:
    """A panel for each variable, since their units differ."""
    variables = posterior._names(names)
    groups = [_moving(posterior, name) for name in variables[:_MOST_VARIABLES]]
    sizes = np.array([len(cells) for cells, _ in groups])
    most = max(
        n for n in range(_MOST_INTERVALS + 1) if np.minimum(sizes, n).sum() <= _MOST_INTERVALS
    )
    heights = [min(len(cells), most) + 0.5 for cells, _ in groups]
    panels = style.panels(ax, len(groups), heights=heights)
    for panel, (cells, draws) in zip(panels, groups, strict=True):
        shown, rows = draws[..., :most], np.arange(min(len(cells), most))
        panel.hlines(rows, *central_interval(shown, level), color=colour(0), lw=1.2)
        panel.hlines(rows, *central_interval(shown, level / 1.9), color=colour(0), lw=4)
        panel.plot(np.median(shown, axis=(0, 1)), rows, "o", color=colour(0), mfc="white", ms=5)
        panel.set_yticks(rows, [short(cell) for cell in cells[:most]])
        panel.set_ylim(len(rows) - 0.4, -0.6)
        panel.tick_params(labelsize="small")
        panel.grid(axis="y", color="#e5e5e5")
        panel.set_axisbelow(True)
        finish(panel, [])
    is_cut = len(variables) > len(groups) or any(len(cells) > most for cells, _ in groups)
    legend = f"median, with the central {level / 1.9:.0%} and {100 * level:g}%"
    panels[-1].set_xlabel(legend + "; names= shows others" * is_cut)


def plot_dirichlet_process(
    model: DirichletProcessMixture,
    X: Any,
    ax: Axes,
    kind: Literal["clusters", "co_clustering"] = "clusters",
    columns: Sequence[Hashable] | None = None,
    sample_weight: Any = None,
) -> None:
    """Draw the summary's clusters above the posterior of their number, or the co-clustering."""
    if X is None:
        _draw_counts(model, ax)
    elif one_of("kind", kind, ("clusters", "co_clustering")) == "clusters":
        plot_mixture(model._summary, X, ax, columns, sample_weight=sample_weight)
        _draw_counts(model, style.panels(ax, 2, heights=[4, 1])[1])
    else:
        _draw_co_clustering(model, X, ax)


def _draw_counts(model: DirichletProcessMixture, ax: Axes) -> None:
    probs = model.n_clusters_probs_
    ax.bar(np.flatnonzero(probs), probs[probs > 0], 0.6, color="#777777")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(xlabel="clusters, stray rows included", ylabel="posterior", xlim=(0.4, len(probs) + 0.6))
    finish(ax, [])


def _draw_co_clustering(model: DirichletProcessMixture, X: Any, ax: Axes) -> None:
    """Rows come by cluster, and within one by how surely they belong."""
    table, shares = model._summary._read_new(Columns(X)), model.predict_proba(X)
    order = np.lexsort([-shares.max(axis=1), shares.argmax(axis=1)])
    order = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).astype(int)]
    image = ax.imshow(model._co_clustering(table.read(order)), cmap="Blues", vmin=0, vmax=1)
    clusters, firsts, sizes = np.unique(
        shares.argmax(axis=1)[order], return_index=True, return_counts=True
    )
    for axis in ax.xaxis, ax.yaxis:
        axis.set_ticks(firsts + (sizes - 1) / 2, map(str, clusters))
        axis.set_label_text("rows, by cluster")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
