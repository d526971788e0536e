"""Parameters that come as series or frames, put in the order that their labels call for."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.indexes import has_index
from latently._core.schema import Schema

_PLAIN = (np.ndarray, np.generic, float, int, str, type(None))


def by_label(value: Any, schema: Schema | None, *labels: Collection[Any]) -> Any:
    """The value, with each axis that names the columns, or all of some `labels`, in their order.

    A last axis may also name a column's labels. Any other may be that of components, whose names
    are the caller's own. It looks inside dicts, lists and priors.
    """
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        return {name: by_label(part, schema, *labels) for name, part in value.items()}
    if isinstance(value, list | tuple):
        is_plain = not value or isinstance(value[0], _PLAIN)
        return value if is_plain else [by_label(part, schema, *labels) for part in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        public = {name: part for name, part in vars(value).items() if name[0] != "_"}
        return dataclasses.replace(value, **by_label(public, schema, *labels))
    names = schema.names if schema and schema.library else ()
    of_last = (*labels, *(schema.categories.values() if schema else ()))
    if has_index(value):
        for axis, own in enumerate(value.axes):
            is_last = axis == value.ndim - 1
            if type(own).__name__ != "RangeIndex":  # which only counts
                columns = names if is_last or own.dtype.kind not in "iu" else ()
                value = value.take(
                    _order(own.tolist(), of_last if is_last else labels, columns), axis
                )
    elif nw.dependencies.is_polars_dataframe(value):
        value = value[:, _order(value.columns, of_last, names)]
    return value


def _order(own: list[Any], labels: Sequence[Collection[Any]], names: Collection[Any]) -> list[int]:
    for known in [*(known for known in labels if len(known) == len(own)), names]:
        places = {label: place for place, label in enumerate(known)}
        if len(places.keys() & own) == len(own):
            return np.argsort([places[label] for label in own]).tolist()
    return list(range(len(own)))
