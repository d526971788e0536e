"""Sequences that come as a list of tables, or as a stack of them."""

from typing import Any

import narwhals as nw
import numpy as np

from latently._core.columns import Columns
from latently._core.rows import joined_rows

_FEW = 5


def is_list_of_sequences(X: Any, one_column: bool) -> bool:
    """As opposed to the rows of one sequence. What could well be either is refused."""
    if isinstance(X, np.ndarray) and X.ndim > 1:
        return X.ndim == 3
    if not isinstance(X, list | tuple):
        is_column = isinstance(X, np.ndarray) or nw.dependencies.is_pandas_series(X)
        first = next(iter(X), None) if is_column and X.ndim == 1 and X.dtype == object else None
        return isinstance(first, list | np.ndarray)
    if not X or isinstance(X[0], str | bytes) or not hasattr(X[0], "__len__"):
        return False
    lengths = set(map(len, X))
    if isinstance(X[0], list | tuple):
        nested = bool(X[0]) and isinstance(X[0][0], list | tuple | np.ndarray)
        return nested or len(lengths) > 1 or (one_column and lengths != {1})
    if not one_column and len(lengths) == 1 and len(X[0]) <= _FEW < len(X) and np.ndim(X[0]) == 1:
        raise ValueError(
            f"A list of {len(X)} arrays of length {len(X[0])} could be rows, or sequences. Give "
            "np.array(X) for one sequence, or a list of 2-D arrays for several."
        )
    return True


def end_to_end(parts: list[Any]) -> tuple[Columns, list[int]]:
    """The sequences as one table, and the length of each."""
    lengths = list(map(len, parts))
    if not all(lengths):
        raise ValueError(f"Sequence {lengths.index(0)} is empty.")
    kinds = set(map(type, parts))
    if kinds == {np.ndarray} and len({(part.dtype, part.shape[1:]) for part in parts}) == 1:
        return Columns(np.concatenate(parts)), lengths
    if all(issubclass(kind, list) for kind in kinds):
        return Columns([row for part in parts for row in part]), lengths
    if all(nw.dependencies.is_pandas_series(part) for part in parts):
        parts = [part.rename(parts[0].name) for part in parts]
    read = [Columns(part) for part in parts]
    first = read[0]
    for place, part in enumerate(read):
        if set(part.names) != set(first.names) or (part.frame is None) != (first.frame is None):
            raise ValueError(f"Sequence {place} does not have the columns of sequence 0.")
    tables = [part.array if part.frame is None else part.frame.to_native() for part in read]
    return Columns(joined_rows(tables)), lengths
