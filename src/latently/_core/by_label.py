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
    """The value, with each axis that names columns, or all the labels of one, in their order.

    `labels` are further lists, such as classes. It looks inside dicts, lists and priors.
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
    if has_index(value):
        for axis, own in enumerate(value.axes):
            if type(own).__name__ != "RangeIndex":  # which only counts
                value = value.take(_order(own.tolist(), schema, labels), axis=axis)
    elif nw.dependencies.is_polars_dataframe(value):
        value = value[:, _order(value.columns, schema, labels)]
    return value


def _order(own: list[Any], schema: Schema | None, labels: Sequence[Collection[Any]]) -> list[int]:
    known_lists = [*labels, *(schema.categories.values() if schema else ())]
    lists = [known for known in known_lists if len(known) == len(own)]
    for known in [*lists, schema.names if schema and schema.library else ()]:
        places = {label: place for place, label in enumerate(known)}
        if len(places.keys() & own) == len(own):
            return np.argsort([places[label] for label in own]).tolist()
    return list(range(len(own)))
