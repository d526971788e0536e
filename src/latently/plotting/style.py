"""What all figures share."""

import textwrap
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from latently._core.arrays import Array
from latently._core.schema import Schema
from latently._core.text import printable

Entries = list[tuple[Artist, str]]  # of a legend

# Okabe and Ito's palette, which the colour-blind can tell apart. Shapes differ too.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999"]
_MARKERS = "os^DvPX<>"
LETTERS_DOWN = 56  # that fit along the y axes of a stack of panels
_LONGEST_LABEL = 40
_MOST_ENTRIES = 16
_LETTERS_ACROSS = 54  # that fit side by side under axes
_MOST_WRITTEN = 12  # columns of a table with each cell's figure written in


def colour(index: int) -> str:
    """The colour of a component."""
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    """The marker of a component."""
    return _MARKERS[index % len(_MARKERS)]


def dot_size(n_dots: int) -> float:
    """The area of a dot, which is less where there are many."""
    return float(np.clip(8000 / n_dots, 5, 26))


def short(text: Any, longest: int = _LONGEST_LABEL, width: int | None = None) -> str:
    """A user's text as a label, in lines of this width, and never taken for mathematics.

    What is too long loses its middle, since names often end in their unit or their number.
    """
    shown = printable(" ".join(str(text).split()))
    if len(shown) > longest:
        shown = f"{shown[: longest - 1 - longest // 3]}…{shown[-(longest // 3) :]}"
    return (textwrap.fill(shown, width) if width else shown).replace("$", r"\$")


def title_of(schema: Schema, name: Hashable, width: int | None = None) -> str:
    """A column's name on an axis."""
    return short(schema.title(name), min(3 * width, LETTERS_DOWN) if width else LETTERS_DOWN, width)


def note(ax: Axes, text: str) -> None:
    """Say in small print what the figure leaves out."""
    ax.set_title(text, loc="left", fontsize="small", color="#555555")


def label_ticks(ax: Axes, places: Any, labels: Sequence[Any]) -> None:
    """Name places on the x axis, in lines that keep clear of each other, or else on end."""
    room = _LETTERS_ACROSS // len(labels)
    if room >= 8 or max(len(str(label)) for label in labels) <= room:
        ax.set_xticks(places, [short(label, min(3 * room, 40), room) for label in labels])
    else:
        ax.set_xticks(places, [short(label, 20) for label in labels], rotation=90)


def draw_table(
    ax: Axes, shares: Array, down: Sequence[Any], across: Sequence[Any], what: str
) -> None:
    """Draw probabilities as shaded cells."""
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    label_ticks(ax, range(len(across)), across)
    width = 20 if len(down) <= _MOST_WRITTEN else None
    ax.set_yticks(range(len(down)), [short(label, width=width) for label in down])
    if len(across) <= _MOST_WRITTEN and len(down) <= 2 * _MOST_WRITTEN:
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
    """Put the legend beside the axes, where it hides no data."""
    ax.spines[["top", "right"]].set_visible(False)
    if 0 < len(entries) <= _MOST_ENTRIES:
        handles, labels = zip(*entries, strict=True)
        ax.legend(handles, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
