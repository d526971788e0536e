"""Where to cut the space of a classifier's rows, so as to draw it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.schema import Schema
from latently._core.supervised import Classifier
from latently._core.table import Table
from latently.classify.base import ClassDensity
from latently.classify.linear_discriminant import LinearDiscriminantAnalysis
from latently.plotting.pairs import most_telling_pair
from latently.plotting.rows import number_places, typical_row
from latently.plotting.style import short, title_of

_MOST_HIDDEN = 32  # columns, since each point of the grid costs their cube
_MOST_HELD = 2  # labels that a note names


@dataclass(frozen=True)
class View:
    """One or two axes through the space of rows."""

    points: Array  # (n, 1 or 2)
    titles: list[str]
    rows_at: Callable[[Array], Array]  # from points to whole rows
    note: str = ""


def choose_view(
    model: Classifier, values: Array, codes: Array, columns: Sequence[Hashable] | None
) -> View:
    """The columns asked for; else Fisher's axes for LDA, and the most telling pair for the rest."""
    view = _fisher_view(model, values) if columns is None else None
    return view or _column_view(model, values, codes, columns)


def _fisher_view(model: Classifier, values: Array) -> View | None:
    if not isinstance(model, LinearDiscriminantAnalysis) or values.shape[1] <= 2:
        return None
    centred, scalings = model.means_ - model.xbar_, model.scalings_[:, :2]
    if not (scalings.size and scalings.any(axis=0).all()):
        return None
    # The direction of each axis among the columns, with the other discriminants at zero.
    places = centred @ scalings
    back = (places.T * model.priors_) @ centred / (model.priors_ @ places**2)[:, None]
    shares = model.explained_variance_ratio_[:2]
    titles = [f"discriminant {k} ({share:.0%} of the separation)" for k, share in enumerate(shares)]
    points = (model.impute(values) - model.xbar_) @ scalings
    return View(points, titles, lambda grid: model.xbar_ + grid @ back)


def _column_view(
    model: Classifier, values: Array, codes: Array, columns: Sequence[Hashable] | None
) -> View:
    schema = model._schema
    places = number_places(schema, columns)
    if not places:
        raise ValueError(
            'Every column holds labels, so there are no regions. Try kind="confusion".'
        )
    typical = typical_row(schema, values)
    centred = np.nan_to_num(values - typical)
    if len(places) > 2:
        places = [places[j] for j in most_telling_pair(centred[:, places], codes)]
    if isinstance(model, ClassDensity) and _can_hide(model, typical, places):
        trend, note = (
            np.full((1 + len(places), len(typical)), np.nan),
            "other columns are integrated out",
        )
    else:  # a slice through the medians would pass far from most rows
        trend, note = _trend(schema, centred, places), _on_slice(schema, typical, places)

    def rows_at(grid: Array) -> Array:
        rows = typical + trend[0] + (grid - typical[places]) @ trend[1:]
        rows[:, places] = grid
        return rows

    titles = [title_of(schema, schema.names[place]) for place in places]
    return View(values[:, places], titles, rows_at, note * (len(typical) > len(places)))


def _on_slice(schema: Schema, typical: Array, places: list[int]) -> str:
    """What the columns that are not shown do."""
    held = [
        short(f"{schema.title(name)} = {schema.categories[name][int(code)]}")
        for name, code in zip(schema.names, typical, strict=True)
        if name in schema.categories
    ]
    parts = [f"at {', '.join(held)}" if len(held) <= _MOST_HELD else "at the commonest labels"]
    has_others = len(held) + len(places) < len(typical)
    return "; ".join(parts * bool(held) + ["other columns follow these linearly"] * has_others)


def _trend(schema: Schema, centred: Array, places: list[int]) -> Array:
    """Each number column's intercept and slopes on the shown ones. Labels stay as they are."""
    inputs = np.column_stack([np.ones(len(centred)), centred[:, places]])
    inverse = divide(1.0, np.linalg.norm(inputs, axis=0))
    trend = np.linalg.lstsq(inputs * inverse, centred)[0] * inverse[:, None]
    return trend * [name not in schema.categories for name in schema.names]


def _can_hide(model: ClassDensity, typical: Array, places: list[int]) -> bool:
    """Whether the family can score rows of just these columns. A multinomial cannot."""
    if len(typical) > _MOST_HIDDEN:
        return False
    row = np.full((1, len(typical)), np.nan)
    row[0, places] = typical[places]
    try:
        model._mixing.family.check(Table(model._schema, row))
    except ValueError:
        return False
    return True
