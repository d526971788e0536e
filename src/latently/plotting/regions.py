"""Figures of a classifier's decisions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from latently._core import containers
from latently._core.arrays import Array
from latently._core.checks import one_of
from latently._core.softmax import normalised
from latently._core.supervised import Classifier
from latently._core.table import Table
from latently._core.targets import places_among
from latently.classify.base import ClassDensity
from latently.classify.decisions import decide
from latently.plotting.region_views import choose_view
from latently.plotting.rows import needed, number_places, some_rows, ticks_over
from latently.plotting.style import (
    Entries,
    colour,
    dot_size,
    draw_dots,
    draw_table,
    finish,
    key,
    marker,
    name_groups,
    note,
    short,
)

KINDS = ("regions", "confusion")
_GRID, _MOST_GRID_CELLS = 200, 2**24
_REJECTED = "#8c8c8c"


@dataclass(frozen=True)
class _Choices:
    """What is decided at each point of a grid."""

    codes: Array  # places in `names`, and -1 for a rejection
    strengths: Array  # from 0 at a toss-up to 1 at certainty
    names: list[Any]


def plot_regions(
    model: Classifier,
    X: Any,
    ax: Axes,
    y: Any = None,
    kind: str | None = None,
    columns: Sequence[Hashable] | None = None,
    loss: Any = None,
    reject_cost: float | None = None,
) -> None:
    """Draw the regions in which each class is chosen or, if all columns are labels, how often."""
    X, usual = needed(X), KINDS[columns is None and not number_places(model._schema)]
    if one_of("kind", usual if kind is None else kind, KINDS) == "confusion":
        _draw_confusion(model, X, y, loss, reject_cost, ax)
        return
    values, codes = _rows(model, X, y)
    view = choose_view(model, values, codes, columns)
    is_flat = len(view.titles) == 1
    count = min(_GRID, int((_MOST_GRID_CELLS / values.shape[1]) ** 0.5))
    ticks = [ticks_over(cells, 3 * count if is_flat else max(count, 20)) for cells in view.points.T]
    rows = view.rows_at(np.column_stack([axis.ravel() for axis in np.meshgrid(*ticks)]))
    probabilities = _probabilities(model, rows)
    given = containers.new_rows(model._schema, rows) if probabilities is None else None
    choices = _choose(model, given, probabilities, loss, reject_cost)
    entries = _draw_regions(choices, ticks, model.classes_.tolist(), ax)
    if is_flat:
        _draw_along_line(view.points[:, 0], codes, ticks[0], probabilities, model, ax)
    else:
        size = dot_size(len(codes))
        for k in range(len(model.classes_)):
            x, y = view.points[codes == k].T
            draw_dots(ax, x, y, k, size, edgecolors="white", linewidths=size / 60)
        name_groups(ax, view.points, codes, model.classes_.tolist())
        ax.set(ylabel=view.titles[1])
    ax.set(xlabel=view.titles[0])
    note(ax, view.note)
    classes = [(key(k), short(label, width=20)) for k, label in enumerate(model.classes_)]
    finish(ax, [*classes, *entries])


def _draw_confusion(
    model: Classifier, X: Any, y: Any, loss: Any, reject_cost: float | None, ax: Axes
) -> None:
    """What is chosen for the rows of each class or, if those are not known, for all rows."""
    probabilities = model.predict_proba(X) if hasattr(model, "predict_proba") else None
    choices = _choose(model, X, probabilities, loss, reject_cost)
    names = choices.names + ["reject"] * (reject_cost is not None)
    truth = _classes(model, X, y)
    classes = ["any"] if truth is None else model.classes_.tolist()
    counts = np.zeros((len(classes), len(names)))
    np.add.at(counts, (0 * choices.codes if truth is None else truth, choices.codes), 1)
    draw_table(ax, normalised(counts), classes, names, "share of the class's rows")
    target = short(model.target_names_[0]) if model.target_names_ else "class"
    ax.set(xlabel="chosen", ylabel=f"true {target}")


def _rows(model: Classifier, X: Any, y: Any) -> tuple[Array, Array]:
    """Some rows as numbers, with their classes: the true ones if known, or else the predicted."""
    predicted = model.predict(X)  # which checks the cells
    table, codes = model._read_new(X, scan=False), _classes(model, X, y)
    codes = _classes(model, X, predicted) if codes is None else codes
    assert codes is not None
    some = some_rows(len(table))
    values: Any = table.values[some]
    values = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, np.float64)
    return values, codes[some]


def _classes(model: Classifier, X: Any, y: Any) -> Array | None:
    """Each row's place in `classes_`, from `y` or from the column that the model was fitted to."""
    given, target = model._columns(X), (model.target_names_ or [None])[0]
    if y is None and not (isinstance(target, str) and target in given.names):
        return None
    codes, found = model._find_targets(given, target if y is None else y)
    return _places(found["classes_"], model.classes_)[codes]


def _places(labels: Array, classes: Array) -> Array:
    places = places_among(labels, classes)
    if unseen := labels[places < 0].tolist():
        raise ValueError(f"y holds {unseen[0]!r}, which is none of the model's classes.")
    return places


def _probabilities(model: Classifier, rows: Array) -> Array | None:
    if isinstance(model, ClassDensity):
        return _by_bayes_rule(model, rows)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(containers.new_rows(model._schema, rows))
    return None


def _by_bayes_rule(model: ClassDensity, rows: Array) -> Array:
    """Zeros where the grid leaves the family's support."""
    mixing, mixed = model._current()
    drawn = mixing.family.draw(mixed.components, np.zeros(20, np.intp), np.random.default_rng(0))
    are_counts = (drawn == np.round(drawn)).all(axis=0)
    rows = np.where(are_counts, np.round(np.maximum(rows, 0)), rows)
    with np.errstate(all="ignore"):
        blocks = Table(model._schema, rows).blocks(mixing.n_components)
        return np.nan_to_num(np.vstack([mixing.posterior(mixed, b)[0] for b in blocks]))


def _choose(
    model: Classifier, X: Any, probabilities: Array | None, loss: Any, reject_cost: Any
) -> _Choices:
    """From the probabilities or, where the model gives none, from its predictions for X."""
    classes = model.classes_
    if probabilities is None:
        if loss is not None or reject_cost is not None:
            raise TypeError(f"A loss needs probabilities, and {type(model).__name__} gives none.")
        labels, codes = np.unique(model.predict(X), return_inverse=True)
        return _Choices(_places(labels, classes)[codes], np.full(len(codes), 0.6), classes.tolist())
    is_possible = probabilities.sum(axis=1) > 0.5
    usable = np.where(is_possible[:, None], probabilities, 1 / len(classes))
    outcome = decide(usable, loss=loss, reject_cost=reject_cost, classes=classes.tolist())
    codes = np.where(outcome.rejected, -1, outcome.losses.argmin(axis=1))
    if loss is None and reject_cost is None and len(classes) > 1:
        strengths = np.diff(np.sort(usable, axis=1)[:, -2:], axis=1)[:, 0]
    else:
        strengths = np.full(len(codes), 0.6)
    return _Choices(codes, np.where(is_possible, strengths, -1.0), outcome.options.tolist())


def _draw_regions(choices: _Choices, ticks: list[Array], classes: list[Any], ax: Axes) -> Entries:
    """Shade the grid, and return legend entries for what is chosen besides classes."""
    are_classes = choices.names == classes
    offset = 0 if are_classes else len(classes)
    hues = [to_rgb(colour(offset + k)) for k in range(len(choices.names))] + [to_rgb(_REJECTED)]
    opacity = np.maximum(0.06 + 0.24 * choices.strengths, 0.0)
    shape = (len(ticks[1]) if len(ticks) == 2 else 1, len(ticks[0]))
    image = np.column_stack([np.array(hues)[choices.codes], opacity]).reshape(*shape, 4)
    heights = ticks[1][[0, -1]] if len(ticks) == 2 else (-0.2, 1.05)
    extent = (ticks[0][0], ticks[0][-1], heights[0], heights[1])
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="bilinear")
    chosen = np.unique(choices.codes)
    for code in chosen[1:] if len(ticks) == 2 else ():
        inside = gaussian_filter((choices.codes == code).reshape(shape).astype(float), 1.5)
        if inside.min() < 0.5 < inside.max():
            ax.contour(*ticks, inside, [0.5], colors="#444444", linewidths=0.7)
    return [
        (Patch(color=hues[code], alpha=0.3), "reject" if code < 0 else short(choices.names[code]))
        for code in chosen
        if code < 0 or not are_classes
    ]


def _draw_along_line(
    points: Array,
    codes: Array,
    ticks: Array,
    probabilities: Array | None,
    model: Classifier,
    ax: Axes,
) -> None:
    count = len(model.classes_)
    jitter = np.random.default_rng(0).uniform(0.15, 0.85, len(points))
    heights = -0.02 - 0.17 * (codes + jitter) / count
    if probabilities is None:
        heights = (codes + jitter) / count
    for k in range(count):
        own = codes == k
        draw_dots(ax, points[own], heights[own], k, 10)
        if probabilities is not None:
            ax.plot(ticks, probabilities[:, k], color=colour(k), marker=marker(k), markevery=0.1)
    if probabilities is None:
        ax.set(yticks=[], ylim=(-0.02, 1.02))
    else:
        ax.set(yticks=np.linspace(0, 1, 5), ylabel="probability", ylim=(-0.2, 1.05))
