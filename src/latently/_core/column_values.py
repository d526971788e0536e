"""What one column holds: an array of numbers, or a code a row and the label of each code."""

import datetime
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ColumnError

DATE_PROBLEM = "holds dates or times, which are neither measurements nor labels"
EXACT_FLOATS = np.float64(2**53)  # from here on, a float skips whole numbers
_MANY_ROWS = 2**16
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Labelled:
    """A column as a code a row, -1 where it is missing, and the label of each code.

    Every label occurs, and no two are equal.
    """

    codes: Array
    labels: list[Any]
    declared: bool = False  # the frame itself calls the column categorical

    @classmethod
    def of_text(cls, cells: list[Any], declared: bool = False) -> "Labelled":
        """From cells that are text or booleans, and None where they are missing."""
        places = defaultdict[Any, int](itertools.count().__next__, {None: -1})
        codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        return cls(codes, list(places)[1:], declared)

    def tidied(self) -> "Labelled":
        """From a frame's dictionary, whose labels may be unused, repeated or missing."""
        places: dict[Any, int] = {}
        codes = [
            places.setdefault(label, len(places)) if count and _is_present(label) else -1
            for label, count in zip(self.labels, self.counts().tolist(), strict=True)
        ]
        if len(places) == len(self.labels):
            return self
        return Labelled(self.recode(np.array(codes, np.intp), -1), list(places), self.declared)

    def compact(self) -> "Labelled":
        """The column in a byte a row, if it is long and has few enough labels."""
        is_worthwhile = len(self.codes) > _MANY_ROWS and len(self.labels) < np.iinfo(np.int8).max
        return (
            replace(self, codes=self.codes.astype(np.int8, copy=False)) if is_worthwhile else self
        )

    def counts(self) -> Array:
        """How many rows hold each label."""
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), None, len(self.labels) + 1)[1:]

    def recode(self, values: Any, missing: Any = np.nan) -> Array:
        """The column with `values[i]` in place of label i."""
        return np.concatenate((values, [missing])).take(self.codes)

    def first_row(self, label: Any) -> int:
        """The first row that holds this label."""
        return int(np.argmax(self.codes == self.labels.index(label)))


# Numbers are an array, with NaN for a missing cell.
Column = Array | Labelled


def as_labelled(column: Column) -> Labelled:
    """The column's distinct values as labels."""
    if isinstance(column, Labelled):
        return column
    if column.dtype.kind == "i" and len(column):
        least, most = column.item(column.argmin()), column.item(column.argmax())
        if most - least < len(column) // 2:  # so that counting beats hashing
            return _counted(np.subtract(column, least, dtype=np.intp), least)
    import pandas as pd

    codes, values = pd.factorize(column)
    whole = values.dtype.kind == "f" and is_whole(values) and np.all(abs(values) < 2**63)
    return Labelled(codes, (values.astype(np.int64) if whole else values).tolist())


def _counted(offsets: Array, least: int) -> Labelled:
    counts = np.bincount(offsets)
    present = counts.nonzero()[0]
    codes = offsets if len(present) == len(counts) else (np.cumsum(counts > 0) - 1).take(offsets)
    return Labelled(codes, (present + least).tolist())


def is_whole(numbers: Array) -> bool:
    """Whether every cell that is present is a whole number."""
    if numbers.dtype.kind != "f":
        return True
    if numbers.size and numbers.item(0) % 1 > 0:
        return False
    return not (np.count_nonzero(numbers > np.floor(numbers)) or np.isinf(numbers).any())


def is_boolean(label: Any) -> bool:
    """Whether the label is True or False, as opposed to 1 or 0."""
    return isinstance(label, bool | np.bool_)


def as_boolean(label: Any) -> bool | None:
    """The boolean that a label is, or that it spells in any case."""
    return _TRUTHS.get(str(label).lower())


def refuse_two_types(name: Hashable, labels: Collection[Any]) -> None:
    """Refuse labels such as 1 and "1", which a reader makes when it types a file piece by piece."""
    others = {label for label in labels if not isinstance(label, str)}
    for label in labels if others else ():
        if isinstance(label, str) and (number := as_float(label)) is not None and number in others:
            kind = "a number" if as_boolean(label) is None else "a boolean"
            problem = (
                f"holds {label!r} as text in some rows, and as {kind} in others. Read the whole "
                "column as text, as pandas does with dtype=str"
            )
            raise ColumnError(name, problem)


def as_float(label: Any) -> float | None:
    """The number that a label is or spells. Booleans count as 0 and 1."""
    try:
        return float(label if (truth := as_boolean(label)) is None else truth)
    except (TypeError, ValueError):
        return None


def read_cells(name: Hashable, cells: Array) -> Column:
    """A column from a NumPy array of any type."""
    kind = cells.dtype.kind
    if kind in "fiu":
        return cells
    if kind == "b":
        n_true = np.count_nonzero(cells)
        if 0 < n_true < len(cells):
            return Labelled(cells.astype(np.int8), [False, True])
        return Labelled(np.zeros(len(cells), np.int8), [bool(n_true)])
    if kind in "mM":
        raise refusal_of_dates(name)
    return read_objects(name, cells)


def read_objects(name: Hashable, cells: Any) -> Column:
    """A column from Python objects, or from a pandas array."""
    import pandas as pd

    if isinstance(cells, np.ndarray) and (floats := unboxed(cells)) is not None:
        return floats
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"In column {name!r}, each cell of the argument must be a string or a number ({error})."
        ) from None
    return settled(name, Labelled(codes, distinct.tolist()))


def unboxed(cells: Array) -> Array | None:
    """Python objects as an array of floats, if each is a float or a gap."""
    import pandas as pd

    if pd.api.types.infer_dtype(cells if cells.ndim == 1 else cells.ravel("K")) == "floating":
        with suppress(TypeError):  # as for pandas' own mark of a gap
            return cells.astype(np.float64)
    return None


def settled(name: Hashable, column: Labelled) -> Column:
    """The column as numbers if its labels are, unless it is declared. Dates are refused."""
    kinds = set(map(type, column.labels))
    if kinds == {str}:
        return column
    dates = datetime.date | datetime.time | datetime.timedelta | np.datetime64
    if any(issubclass(kind, dates) or kind.__name__ == "Period" for kind in kinds):
        raise refusal_of_dates(name)
    if complex in kinds:
        raise ValueError("Complex data not supported.")
    are_numbers = bool not in kinds and all(issubclass(kind, Real | Decimal) for kind in kinds)
    if not kinds or (are_numbers and not column.declared):
        floats = np.array(column.labels, dtype=np.float64)
        # Long codes that a float would round stay as they are, or two could become one.
        if kinds == {Decimal} and abs(floats).max() >= EXACT_FLOATS and _are_whole(column.labels):
            return settled(name, replace(column, labels=list(map(int, column.labels))))
        if not (kinds <= {int} and floats.tolist() != column.labels):
            return column.recode(floats)
    return column


def refusal_of_dates(name: Hashable) -> ColumnError:
    """The error for a column of dates, times or durations."""
    return ColumnError(name, DATE_PROBLEM, ("ignore",))


def _are_whole(decimals: list[Decimal]) -> bool:
    return all(cell.is_finite() and cell == cell.to_integral_value() for cell in decimals)


def _is_present(label: Any) -> bool:
    return label is not None and label == label
