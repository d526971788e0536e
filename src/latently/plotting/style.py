"""What all figures share."""

from collections.abc import Hashable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from latently._core.schema import Schema
from latently._core.text import printable

# Okabe and Ito's palette, which the colour-blind can tell apart. Shapes differ too.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999"]
_MARKERS = "os^DvPX<>"
_LONGEST_LABEL = 40
_MOST_ENTRIES = 16


def colour(index: int) -> str:
    """The colour of a component."""
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    """The marker of a component."""
    return _MARKERS[index % len(_MARKERS)]


def short(text: Any) -> str:
    """A user's text, fit for a label: not too long, and never taken for mathematics."""
    shown = printable(str(text))
    shown = shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"
    return shown.replace("$", r"\$")


def title_of(schema: Schema, name: Hashable) -> str:
    """A column's name on an axis."""
    return short(schema.title(name))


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


def finish(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Put the legend beside the axes, where it hides no data."""
    ax.spines[["top", "right"]].set_visible(False)
    if 0 < len(entries) <= _MOST_ENTRIES:
        handles, labels = zip(*entries, strict=True)
        ax.legend(handles, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
