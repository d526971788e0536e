"""What queries return."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from latently._core.arrays import Array
from latently._core.text import text_table
from latently.bayesnet.labels import find
from latently.bayesnet.network import Vocabulary

Key = TypeVar("Key")
Value = TypeVar("Value")

_MOST_ROWS_SHOWN = 64


@dataclass(frozen=True, eq=False, repr=False)
class Joint:
    """A distribution over some variables. `joint["yes", "low"]` is one probability.

    Attributes
    ----------
    states : dict
        Each variable's labels, in the order of the axes.
    values : ndarray
    standard_error : ndarray or None
        The Monte Carlo error of each value. None if they are exact.
    effective_draws : float or None
        How many independent draws the sample is worth.
    """

    states: dict[Hashable, list[Any]]
    values: Array
    standard_error: Array | None = None
    effective_draws: float | None = None

    @property
    def names(self) -> list[Hashable]:
        """The variable of each axis."""
        return list(self.states)

    def __getitem__(self, labels: Any) -> float:
        labels = labels if isinstance(labels, tuple) else (labels,)
        if len(labels) != len(self.states):
            raise ValueError(f"Give one label for each of {self.names}; got {labels!r}.")
        vocabulary = Vocabulary(self.states)
        return float(self.values[tuple(itertools.starmap(vocabulary.state, enumerate(labels)))])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def to_frame(self) -> Any:
        """A pandas frame of the probabilities, indexed by the combinations of states."""
        import pandas as pd

        index = pd.MultiIndex.from_product(list(self.states.values()), names=self.names)
        return pd.DataFrame(self._figures(), index)

    def to_text(self, most_rows: int | None = None) -> str:
        """A table with a row for each combination of states."""
        figures = self._figures()
        rows = [[*map(str, self.states), *figures]]
        combinations = itertools.islice(itertools.product(*self.states.values()), most_rows)
        for row, labels in enumerate(combinations):
            rows.append([*map(str, labels), *(f"{cells[row]:.6g}" for cells in figures.values())])
        left_out = self.values.size - len(rows) + 1
        return text_table(rows, len(self.states)) + f"\nand {left_out:,} more" * (left_out > 0)

    def __repr__(self) -> str:
        return self.to_text(_MOST_ROWS_SHOWN)

    def _figures(self) -> dict[str, Array]:
        figures = {"probability": self.values, "standard_error": self.standard_error}
        return {name: cells.ravel() for name, cells in figures.items() if cells is not None}


class _ByLabel(dict[Key, Value]):
    """A dict whose keys also answer to their spelling, as they do in evidence."""

    def __missing__(self, key: Any) -> Value:
        place = find(key, {known: place for place, known in enumerate(self)})
        if place is None:
            raise KeyError(key)
        return list(self.values())[place]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or find(key, dict.fromkeys(self, 0)) is not None

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class Marginals(_ByLabel[Hashable, dict[Any, float]]):
    """{name: {label: probability}}. Keys match as in evidence: `True` finds "TRUE".

    Attributes
    ----------
    standard_error : dict or None
        The Monte Carlo errors, in the same layout. None if the probabilities are exact.
    effective_draws : float or None
        How many independent draws the sample is worth.
    """

    standard_error: dict[Hashable, dict[Any, float]] | None = None
    effective_draws: float | None = None

    @classmethod
    def of(cls, vocabulary: Vocabulary, by_state: Array) -> "Marginals":
        """From a number for each state of each variable, end to end."""
        shared = itertools.repeat(iter(by_state.tolist()))  # each variable takes what it needs
        rows = map(_ByLabel, map(zip, vocabulary.labels, shared))
        return cls(zip(vocabulary.names, rows, strict=True))
