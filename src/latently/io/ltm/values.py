"""Any value that a model holds, to JSON and back."""

import math
from collections.abc import Callable, Mapping, MappingView, Set
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from latently._core.arrays import Array
from latently.io.ltm import models
from latently.io.ltm.archive import ARRAY_KINDS, Refusal, check_implied
from latently.io.ltm.classes import class_named, is_derived, is_ours, public_name
from latently.io.ltm.kinds import KINDS

_PLAIN = {type(None), bool, int, str}
_ARGUMENTS_OF_LOAD = ("path", "encoding")


class Writer:
    """Turns values into JSON, and sets aside their arrays and whatever only the user can supply."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.needs: dict[str, str] = {}  # by name, what it is
        self._own: dict[str, Any] = {}
        self._n_implied = 0

    def write(self, value: Any, name: str) -> Any:
        """The JSON for a value that lies in the setting or attribute of this name."""
        kind: type = type(value)
        if kind in _PLAIN or (kind is float and math.isfinite(value)) or _is_plain_list(value):
            return value
        if is_derived(kind):
            return self._model(value)
        if isinstance(value, Enum):
            return {"enum": [self._supplied(kind, name), value.name]}
        if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
            self.arrays[member := f"arrays/{len(self.arrays)}.npy"] = np.asarray(value)
            return {"array": member}
        if isinstance(value, pd.api.extensions.ExtensionArray):  # as `Series.unique` may give
            return self.write(np.asarray(value), name)
        if is_ours(kind) and kind is not KINDS["moments"].holds:
            raise TypeError(f"{name} holds a {kind.__name__}, which a .ltm file cannot.")
        if isinstance(value, Mapping):
            if all(type(key) is str for key in value):
                return {"dict": {key: self.write(item, name) for key, item in value.items()}}
            return {"pairs": [self.write(list(pair), name) for pair in value.items()]}
        if isinstance(value, range):  # what `Reader` would refuse must not replace a good file
            self._n_implied += len(value)
            check_implied(self._n_implied)
        for tag, known in KINDS.items():
            if isinstance(value, known.holds):
                return {tag: [self.write(part, name) for part in known.split(value)]}
        if isinstance(value, list | MappingView | Set):
            return [self.write(item, name) for item in value]  # type: ignore[union-attr]
        return self._supplied(value, name)

    def _model(self, model: Any) -> dict[str, Any]:
        kind = type(model)
        sections = {
            title: {name: self.write(value, name) for name, value in section.items()}
            for title, section in models.describe(model).items()
        }
        return {"class": public_name(kind) or self._supplied(kind, ""), **sections}

    def _supplied(self, value: Any, setting: str) -> dict[str, str]:
        """A class goes by its own name, and anything else by that of its setting."""
        name = next((name for name, own in self._own.items() if own is value), None)
        if name is None:
            name = stem = value.__name__ if isinstance(value, type) else setting
            while name in self._own or name in _ARGUMENTS_OF_LOAD:
                name = f"{stem}_{len(self._own) + 1}" if name == stem else f"{name}_"
            self._own[name], self.needs[name] = value, _describe(value)
        return {"supplied": name}


def _is_plain_list(value: Any) -> bool:
    """Such as thousands of columns' names, which need no call each."""
    return type(value) is list and _PLAIN.issuperset(map(type, value))


def _describe(value: Any) -> str:
    if isinstance(value, type):
        return "a class"
    if callable(value) and hasattr(value, "__name__"):
        return f"the function {value.__name__}"
    return f"a {type(value).__name__}"


class Reader:
    """The inverse of `Writer`. It builds nothing but the listed kinds and classes."""

    def __init__(self, read_array: Callable[[str], Array], supplied: Mapping[str, Any]) -> None:
        self._read_array, self._supplied = read_array, supplied
        self._n_implied = 0

    def read(self, content: Any) -> Any:
        """The value that this JSON stands for."""
        if type(content) in _PLAIN or _is_plain_list(content):
            return content
        match content:
            case list():
                return list(map(self.read, content))
            case {"class": name}:
                kind = class_named(name) if isinstance(name, str) else self._own_class(name)
                titles = (title for title in content if title != "class")
                return models.build(kind, {title: self._named(content[title]) for title in titles})
            case {"array": member}:
                return self._read_array(member)
            case {"dict": items}:
                return self._named(items)
            case {"pairs": pairs}:
                return dict(self.read(pairs))
            case {"supplied": name}:
                return self._supplied[name]
            case {"enum": [kind, member]}:
                return self.read(kind).__members__[member]
            case dict():
                [(tag, parts)] = content.items()
                if tag not in KINDS:
                    raise Refusal(
                        f"The file holds a value of the unknown kind {tag!r}. "
                        "If a newer release wrote it, upgrade latently."
                    )
                value = KINDS[tag].join(*self.read(parts))
                if isinstance(value, range):
                    self._n_implied += len(value)
                    check_implied(self._n_implied)
                return value
        return content

    def _named(self, items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(item) for name, item in items.items()}

    def _own_class(self, content: Mapping[str, str]) -> type:
        kind = self._supplied[content["supplied"]]
        if not (isinstance(kind, type) and is_derived(kind)):
            raise Refusal(f"{content['supplied']} must be the class itself; got {kind!r}.")
        return kind
