"""A method's arguments, cut so that it can take the partitions one by one."""

import math
from typing import Any, NamedTuple

import numpy as np

from latently._core.partitioned.partitions import Partitions, partitions_of
from latently._core.partitioned.sequences import Piece, numbered_sequences, whole_sequences
from latently._core.partitioned.survey import beside_rows
from latently._core.partitioned.times import with_dates_agreed

_ROW_VALUES = ("y", "sample_weight", "sequence_ids", "times", "controls")


class Cut(NamedTuple):
    """Pieces, and the arguments that are the same for all. Lengths that take a pass are None."""

    pieces: Partitions[Piece]
    options: dict[str, Any]
    lengths: list[int] | None
    given_lengths: list[int] | None  # of the caller's own partitions


def cut(
    X: Any,
    options: dict[str, Any],
    in_sequences: bool,
    lengths: list[int] | None = None,
    time_column: Any = None,
) -> Cut:
    """Put each argument that has a value a row beside its rows, and make sequences whole."""
    by_row = {name: value for name, value in options.items() if _is_by_row(name, value)}
    options = {name: value for name, value in options.items() if name not in by_row}
    partitions = partitions_of(X)
    if lengths is None and hasattr(type(X), "numblocks") and not math.isnan(X.shape[0]):
        lengths = list(X.chunks[0])
    if not (by_row or in_sequences):
        return Cut(partitions.map(lambda part: {"X": part}), options, lengths, lengths)
    lengths = lengths or partitions.collect(len)
    if not any(lengths):
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    pieces, own_lengths = beside_rows(partitions, lengths, by_row)
    if in_sequences:
        pieces, own_lengths = whole_sequences(pieces, own_lengths, options)
        times = time_column if options.get("times") is None else options["times"]
        if (times is not None or "times" in by_row) and options.get("past") is None:
            pieces = with_dates_agreed(pieces, times)
    return Cut(pieces, options, own_lengths, lengths)


def cut_for(model: Any, X: Any, options: dict[str, Any]) -> Cut:
    """`cut`, with the columns of ids and times that a fitted model remembers."""
    timing = getattr(model, "_timing", None)
    if timing is None:
        return cut(X, options, in_sequences=False)
    X, options = as_rows(X, options)
    if options.get("sequence_ids") is None:
        options = options | {"sequence_ids": timing.id_column}
    return cut(X, options, in_sequences=True, time_column=timing.time_column)


def as_rows(X: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Sequences that came as an array of three axes, as rows with ids."""
    if getattr(X, "ndim", 2) != 3:
        return X, options
    if options.get("sequence_ids") is not None:
        raise ValueError("sequence_ids is for one table. Three axes already part the sequences.")
    rows, ids = numbered_sequences(X)
    return rows, options | {"sequence_ids": ids}


def _is_by_row(name: str, value: Any) -> bool:
    if name not in _ROW_VALUES or value is None or np.isscalar(value):
        return False
    is_list = isinstance(value, list | tuple)
    return not (name == "controls" and is_list and all(isinstance(v, str) for v in value[:1]))
