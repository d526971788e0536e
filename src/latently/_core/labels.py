"""Latent classes that are known for some of the rows."""

from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.column_values import Labelled, is_boolean
from latently._core.columns import Columns
from latently._core.devices import beside, is_on_device, namespace, to_host
from latently._core.errors import listing
from latently._core.schema import label_array, sorted_labels


def _read(labels: Any) -> tuple[Labelled, list[Any]]:
    if isinstance(labels, str):
        raise ValueError(f"labels takes a value a row, as in X[{labels!r}], not a name.")
    columns = Columns(to_host(labels) if is_on_device(labels) else labels)
    if len(columns.names) != 1:
        raise ValueError(f"labels must be one column; got {len(columns.names)}.")
    column = columns.labelled(columns.names[0])
    return column, [label for label in sorted_labels("labels", column.labels) if label != -1]


def has_parts(labels: Any) -> bool:
    """Whether the labels come as a list with a part, or None, for each sequence."""
    return (
        isinstance(labels, list | tuple)
        and np.ndim(next((p for p in labels if p is not None), 0)) > 0
    )


def count_classes(labels: Any) -> int:
    """How many classes the known labels name."""
    if has_parts(labels):
        labels = [label for part in labels if part is not None for label in part]
    return len(_read(labels)[1])


def labels_at(names: Array, codes: Any) -> Any:
    """The name of each code, where the codes lie. Text can lie on the host only."""
    if not is_on_device(codes) or names.dtype.kind not in "biuf":
        return names[to_host(codes)]
    xp = namespace(codes)
    return xp.take(beside(codes, names), xp.astype(codes, xp.int64, copy=False))


def read_labels(
    labels: Any, n_rows: int, count: int, names: Array | None = None
) -> tuple[Array | None, Array]:
    """Each row's class, -1 where unknown, and the name of each of the `count` classes.

    Whole numbers below `count` are the classes themselves. Other labels name the first classes.
    `names` are those of an earlier fit, to be kept.
    """
    numbered = np.arange(count)
    if labels is None:
        return None, numbered if names is None else names
    column, given = _read(labels)
    if len(column.codes) != n_rows:
        raise ValueError(f"labels has {len(column.codes)} values for {n_rows} rows.")
    if len(given) > count:
        raise ValueError(f"labels has {len(given)} classes, more than {count}: {listing(given)}.")
    if names is None:
        if all(label in range(count) and not is_boolean(label) for label in given):
            names = numbered
        else:
            unused = (number for number in range(len(given), 2 * count) if number not in given)
            names = label_array([*given, *unused][:count])
    known = {name: code for code, name in enumerate(names.tolist())} | {-1: -1}
    unknown = [label for label in given if label not in known]
    if unknown:
        raise ValueError(
            f"labels holds {listing(unknown)}, but the classes are {listing(names.tolist())}."
        )
    return column.recode(np.array([known[label] for label in column.labels], np.intp), -1), names
