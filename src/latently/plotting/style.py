"""What all figures share."""

import textwrap
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateFormatter, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from latently._core.arrays import Array
from latently._core.schema import Schema
from latently._core.text import printable

Entries = list[tuple[Artist, str]]  # of a legend

# Okabe and Ito's palette, which the colour-blind can tell apart. Shapes differ too.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999"]
_MARKERS = "os^DvPX<>"
HALO = [withStroke(linewidth=2.5, foreground="white")]  # for text that lies over data
LETTERS_DOWN = 56  # that fit along the y axes of a stack of panels
_LONGEST_LABEL = 40
_LONGEST_AXIS_LINE = 36
_ENTRIES_DOWN, _MOST_ENTRIES = 16, 32
_BESIDE: dict[str, Any] = {"frameon": False, "loc": "upper left", "bbox_to_anchor": (1, 1)}
_WITHIN: dict[str, Any] = {"loc": "best", "fontsize": "x-small"}
_CROWDED = {"ncols": 2, "fontsize": "x-small", "columnspacing": 0.5, "handletextpad": 0.2}
_MOST_NAMED = 50  # groups, at their middles
_MOST_CELLS = 40  # along a side of a table
_LETTERS_ACROSS = 54  # that fit side by side under axes
_MOST_WRITTEN = 12  # columns of a table with each cell's figure written in


def colour(index: int) -> str:
    """The colour of a component."""
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    """The marker of a component."""
    return _MARKERS[index % len(_MARKERS)]


def key(index: int) -> Artist:
    """A component's entry in a legend, which is large whatever the size of its dots."""
    return Line2D([], [], linestyle="", marker=marker(index), color=colour(index))


def dot_size(n_dots: int) -> float:
    """The area of a dot, which is less where there are many."""
    return float(np.clip(8000 / max(n_dots, 1), 6, 26))


def draw_dots(ax: Axes, x: Array, y: Array, index: int, size: float, **look: Any) -> None:
    """Draw a component's rows. Snapped to pixels, some small shapes would vanish."""
    look.setdefault("linewidths", 0)
    ax.scatter(x, y, size, marker=marker(index), color=colour(index), snap=False, **look)


def name_groups(ax: Axes, points: Array, groups: Array, names: Sequence[Any]) -> None:
    """Where colours repeat, write each group's name among its points."""
    if len(_COLOURS) < len(names) <= _MOST_NAMED:
        is_whole = ~np.isnan(points).any(axis=1)
        for k in np.unique(groups[is_whole]):
            x, y = np.median(points[is_whole & (groups == k)], axis=0)
            ax.text(x, y, short(names[k], 14), ha="center", va="center", path_effects=HALO)


def short(text: Any, longest: int = _LONGEST_LABEL, width: int | None = None) -> str:
    """A user's text as a label, in lines of this width, and never taken for mathematics.

    What is too long loses its middle, since names often end in their unit or their number.
    """
    shown = printable(" ".join(str(text).split()))
    if len(shown) > longest:
        shown = f"{shown[: longest - 1 - longest // 3]}…{shown[-(longest // 3) :]}"
    return (textwrap.fill(shown, width) if width else shown).replace("$", r"\$")


def title_of(schema: Schema, name: Hashable, width: int = LETTERS_DOWN) -> str:
    """A column's name on an axis."""
    width = min(width, _LONGEST_AXIS_LINE)
    return short(schema.title(name), min(3 * width, LETTERS_DOWN), width)


def note(ax: Axes, text: str) -> None:
    """Say in small print what the figure leaves out, after what has been said."""
    text = "; ".join(filter(None, [ax.get_title("left"), text]))
    ax.set_title(text, loc="left", fontsize="small", color="#555555")


def note_part(ax: Axes, which: str, n_shown: int, count: int, things: str) -> None:
    """Say so if only some are shown, as in "the first 12 of 20 factors"."""
    if n_shown < count:
        note(ax, f"the {which} {n_shown} of {count:,} {things}")


def label_ticks(ax: Axes, places: Any, labels: Sequence[Any]) -> None:
    """Name places on the x axis, in lines that keep clear of each other, or else on end."""
    room = _LETTERS_ACROSS // len(labels)
    if room >= 8 or max(len(str(label)) for label in labels) <= room:
        ax.set_xticks(places, [short(label, min(3 * room, 40), room) for label in labels])
    else:
        some = slice(None, None, -(-len(labels) // _MOST_CELLS))
        size = 6 if len(labels) > 2 * _MOST_WRITTEN else "medium"
        shown = [short(label, 20) for label in labels[some]]
        ax.set_xticks(places[some], shown, rotation=90, size=size)


def draw_table(
    ax: Axes, shares: Array, down: Iterable[Any], across: Sequence[Any], what: str
) -> None:
    """Draw probabilities as shaded cells. Labels are read only as far as there is room."""
    note_part(ax, "first", _MOST_CELLS, len(shares), "rows")
    note_part(ax, "first", _MOST_CELLS, len(across), "columns")
    shares = shares[:_MOST_CELLS, :_MOST_CELLS]
    down, across = list(islice(down, _MOST_CELLS)), across[:_MOST_CELLS]
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    label_ticks(ax, range(len(across)), across)
    width = 20 if len(down) <= _MOST_WRITTEN else None
    ax.set_yticks(range(len(down)), [short(label, width=width) for label in down])
    if len(down) > 2 * _MOST_WRITTEN:
        ax.tick_params(axis="y", labelsize=6)
    elif len(across) <= _MOST_WRITTEN:
        for (row, column), share in np.ndenumerate(shares):
            ink = "white" if share > 0.55 else "black"
            ax.text(column, row, f"{share:.2f}", ha="center", va="center", color=ink)
    ax.figure.colorbar(image, ax=ax, label=what)


def strip_below(ax: Axes) -> Axes:
    """Low axes with the same x axis, in room taken from these."""
    place = ax.get_subplotspec()
    if place is None:
        return ax.inset_axes((0, -0.32, 1, 0.27), sharex=ax)
    grid = place.subgridspec(2, 1, height_ratios=[3.5, 1], hspace=0.05)
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1], sharex=ax)


def panels(
    ax: Axes, count: int, n_across: int = 1, *, heights: Any = None, share_x: bool = False
) -> list[Axes]:
    """A grid of axes in the room of these, which become its first."""
    if count == 1:
        return [ax]
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("Several panels need axes from a grid, as subplots gives. Draw one.")
    grid = place.subgridspec(-(-count // n_across), min(count, n_across), height_ratios=heights)
    ax.set_subplotspec(grid[0])
    shared = ax if share_x else None
    return [ax, *(ax.figure.add_subplot(grid[at], sharex=shared) for at in range(1, count))]


def finish(ax: Axes, entries: Entries) -> None:
    """Shorten dates, and put the legend beside the axes if the figure will make room for it."""
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_formatter(), AutoDateFormatter):
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    if 0 < len(entries) <= _MOST_ENTRIES:
        look = _BESIDE if ax.figure.figure.get_layout_engine() else _WITHIN
        look = look | (_CROWDED if len(entries) > _ENTRIES_DOWN else {})
        ax.legend(*zip(*entries, strict=True), **look)
