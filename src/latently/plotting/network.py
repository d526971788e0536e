"""A network's graph, with observed variables shaded and posteriors as bars."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from latently._core.arrays import Array
from latently._core.errors import TooLargeError
from latently.bayesnet import BayesianNetwork
from latently.plotting.network_layout import lay_out
from latently.plotting.style import colour, short

_MOST_VARIABLES, _MOST_WITH_BARS, _MOST_BARS = 500, 80, 6
_LONGEST_STATE = 20
_LARGEST_FIGURE = 30.0  # inches
_FONT = 9.0  # points, at full size

# Lengths are in lines of text.
_LINE = 1.45  # times the font size
_LETTER, _MARGIN, _GAP_ACROSS, _GAP_DOWN = 0.46, 0.4, 1.0, 2.6
_SHADE, _INK = "#D9D9D9", "#444444"


def plot_network(
    model: BayesianNetwork,
    X: Any,
    ax: Axes,
    *,
    evidence: Mapping[Any, Any] | None = None,
    bars: bool | None = None,
    **query: Any,
) -> None:
    """Draw the graph. `X` may be the evidence; a table is not needed, and is not shown.

    `bars` is on by default up to 80 variables. Other options, such as `do` and `method`, go to
    `marginals`. A figure that holds nothing else grows to keep the text readable.
    """
    evidence = X if evidence is None and isinstance(X, Mapping) else evidence
    forced = query.pop("do", None) or {}
    model = model.do(forced) if forced else model
    network = model._current()
    graph, vocabulary = network.graph, network.vocabulary
    if len(graph) > _MOST_VARIABLES:
        raise TooLargeError(f"A figure can show {_MOST_VARIABLES} variables; got {len(graph):,}.")
    set_by_hand = vocabulary.evidence(forced).variables
    shaded = {*vocabulary.evidence(evidence).variables, *set_by_hand}
    shows_bars = len(graph) <= _MOST_WITH_BARS if bars is None else bars
    posteriors = model.marginals(evidence, **query) if shows_bars else {}
    rows = [_bars(posteriors.get(name, {})) for name in graph.names]
    titles = [short(f"do({n})" if v in set_by_hand else n) for v, n in enumerate(graph.names)]

    letters = [len(title) + 2 for title in titles] + [len(text) + 7 for r in rows for text, _ in r]
    width = _LETTER * max(letters) + 2 * _MARGIN
    heights = np.array([len(some) + 1 + _MARGIN for some in rows])
    layout = lay_out(graph)
    across, layers = layout.points[:, 0] * (width + _GAP_ACROSS), layout.points[:, 1].astype(int)
    tallest = np.zeros(layers.max() + 1)
    np.maximum.at(tallest, layers[: len(graph)], heights)
    gap = max(_GAP_DOWN, np.ptp(across) / 25)
    tops = (np.cumsum(tallest + gap) - tallest - gap)[layers]
    bottoms = tops + tallest[layers]
    left, right = across.min() - width / 2 - _MARGIN, across.max() + width / 2 + _MARGIN
    font = _frame(ax, left, right, bottoms.max() + _MARGIN)

    for route in layout.routes:
        points = [(across[p], y) for p in route for y in (tops[p], bottoms[p])]
        points[0] = across[route[0]], tops[route[0]] + heights[route[0]]
        points = points[:-1]
        # Arrows land apart, each on the side that it comes from.
        lean = np.tanh((points[-2][0] - points[-1][0]) / (2 * width))
        points[-1] = points[-1][0] + 0.45 * width * lean, points[-1][1]
        _draw_arrow(ax, points, font)
    for v, (title, some) in enumerate(zip(titles, rows, strict=True)):
        box = Rectangle((across[v] - width / 2, tops[v]), width, heights[v])
        box.set_facecolor(_SHADE if v in shaded else "white")
        box.set_linestyle("--" if graph.names[v] in model.hidden_ else "-")
        _draw_variable(ax, box, title, some, font)


def _bars(posterior: Mapping[Any, float]) -> list[tuple[str, float]]:
    """The states to show, in order. Of many, the least likely share one bar."""
    shown: Collection[Any] = posterior
    if len(posterior) > _MOST_BARS:
        shown = sorted(posterior, key=lambda label: -posterior[label])[: _MOST_BARS - 1]
    bars = [(short(label, _LONGEST_STATE), p) for label, p in posterior.items() if label in shown]
    if rest := [p for label, p in posterior.items() if label not in shown]:
        bars.append((f"{len(rest)} others", sum(rest)))
    return bars


def _frame(ax: Axes, left: float, right: float, bottom: float) -> float:
    """Fit the drawing to the axes, and return the font size that goes with that."""
    figure, extent = ax.figure, np.array([right - left, bottom + _MARGIN])
    assert figure is not None
    if isinstance(figure, Figure) and len(figure.axes) == 1:
        wanted = np.minimum(extent * _FONT * _LINE / 72, _LARGEST_FIGURE)
        figure.set_size_inches(*np.maximum(figure.get_size_inches(), wanted))
    ax.set(xlim=(left, right), ylim=(bottom, -_MARGIN), aspect="equal")
    ax.set_axis_off()
    figure.figure.draw_without_rendering()
    inches = ax.get_window_extent().width / figure.dpi
    return float(72 * inches / extent[0] / _LINE)


def _draw_arrow(ax: Axes, points: list[tuple[float, float]], font: float) -> None:
    distinct: Array = np.array(list(dict.fromkeys(points)))
    width = min(font / 10, 1.2)
    ax.add_patch(
        FancyArrowPatch(
            path=Path(distinct),
            arrowstyle="-|>",
            mutation_scale=1.2 * font,
            lw=width,
            color=_INK,
            fill=False,
        )
    )


def _draw_variable(
    ax: Axes, box: Rectangle, title: str, bars: list[tuple[str, float]], font: float
) -> None:
    box.set(edgecolor=_INK, linewidth=min(font / 10, 1.2), zorder=2)
    ax.add_patch(box)
    (left, top), room = box.get_xy(), box.get_width() - 2 * _MARGIN
    text: dict[str, Any] = {"fontsize": font, "va": "center", "zorder": 4}
    ax.text(
        left + _MARGIN + room / 2,
        top + 0.5 + _MARGIN / 2,
        title,
        ha="center",
        weight="bold",
        **text,
    )
    for line, (label, probability) in enumerate(bars, 1):
        middle = top + line + 0.5 + _MARGIN / 4
        corner = left + _MARGIN, middle - 0.42
        ax.add_patch(Rectangle(corner, room * probability, 0.84, color=colour(5), lw=0, zorder=3))
        ax.text(left + _MARGIN + 0.1, middle, label, **text)
        ax.text(left + _MARGIN + room - 0.1, middle, f"{probability:.1%}", ha="right", **text)
