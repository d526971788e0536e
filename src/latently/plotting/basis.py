"""Basis functions."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latently._core import containers
from latently._core.columns import Columns
from latently.plotting.rows import needed, place_of, typical_row
from latently.plotting.style import colour, finish, title_of


def plot_basis(model: Any, X: Any, ax: Axes, column: Hashable | None = None) -> None:
    """Draw each function that varies along one column, with the others at their median."""
    schema, values = model._schema, model._read(model._schema, Columns(needed(X))).read()
    place = 0 if column is None else place_of(schema, column)
    name, rows = schema.names[place], np.tile(typical_row(schema, values), (400, 1))
    rows[:, place] = np.linspace(values[:, place].min(), values[:, place].max(), len(rows))
    curves = np.asarray(model.transform(containers.new_rows(schema, rows))).T
    for index, curve in enumerate(curves[np.ptp(curves, axis=1) > 0]):
        ax.plot(rows[:, place], curve, color=colour(index))
    ax.plot(values[:2000, place], np.full(len(values[:2000]), curves.min()), "|", color="grey")
    ax.set(xlabel=title_of(schema, name), ylabel="basis function")
    finish(ax, [])
