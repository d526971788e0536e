"""Names and labels, which also answer to their spelling as text."""

import contextlib
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from latently._core.column_values import is_boolean

_SEQUENCES, SETS = (list, tuple), (set, frozenset)


def checked_labels(name: Hashable, labels: Any) -> tuple[Any, ...]:
    """A variable's labels, which must differ. A number n stands for 0 to n - 1."""
    if isinstance(labels, _SEQUENCES) and set(map(type, labels)) in ({str}, {int}):
        if len(set(labels)) == len(labels):  # the usual case, with nothing more to check
            return tuple(labels)
    elif isinstance(labels, Integral) and not is_boolean(labels) and int(labels) <= 2**24:
        labels = range(int(labels))
    if not is_several(labels) or isinstance(labels, SETS):
        raise ValueError(f"The states of {name!r} must be a list of labels; got {labels!r}.")
    labels = tuple(map(plain, labels))
    if not labels:
        raise ValueError(f"{name!r} has no states.")
    for label in labels:
        if not isinstance(label, str) and (is_missing(label) or not isinstance(label, Hashable)):
            raise ValueError(f"{name!r} cannot have {label!r} as a state.")
    if repeated := repeats(labels):
        raise ValueError(f"{name!r} has the state {repeated[0]!r} more than once.")
    return labels


def plain(value: Any) -> Any:
    """A name or a label, as Python's own type if it was one of NumPy's."""
    return value.item() if isinstance(value, np.generic) else value


def find(key: Any, known: Mapping[Any, int]) -> int | None:
    """The number of a name or a label, or else of one that is spelled like it."""
    try:
        return known[key]
    except TypeError:
        return None
    except KeyError:
        alike = [] if is_missing(key) else [other for other in known if _spells(key, other)]
        return known[min(alike, key=lambda other: str(other) != str(key))] if alike else None


def spelling(value: Any) -> str:
    """A name or a label as text, with its accents composed."""
    return unicodedata.normalize("NFC", str(value))


def as_number(label: Any) -> Any:
    """The number that a label spells just as Python would, or else the label."""
    for kind in (int, float):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if str(kind(label)) == label:
                return kind(label)
    return label


def _spells(left: Any, right: Any) -> bool:
    """Whether one is text that spells the other."""
    text, value = (left, right) if isinstance(left, str) else (right, left)
    if not isinstance(text, str):
        return False
    if is_boolean(value):
        return text.lower() == str(value).lower()
    is_equal_number = isinstance(value, Real) and as_number(text) == value
    return is_equal_number or spelling(text) == spelling(value)


def is_several(value: Any) -> bool:
    """Whether this is a collection, and not text."""
    return not isinstance(value, (str, bytes)) and isinstance(value, Iterable)


def is_missing(value: Any) -> bool:
    """Whether this is None, NaN, or another library's mark of a gap."""
    import pandas as pd

    return pd.isna(value) is True


def repeats(items: Sequence[Any]) -> list[Any]:
    """The items that occur more than once."""
    if len(set(items)) == len(items):
        return []
    return [item for item, count in Counter(items).items() if count > 1]
