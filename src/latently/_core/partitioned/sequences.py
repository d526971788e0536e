"""Partitions cut so that each holds whole sequences."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latently._core.column_values import refuse_two_types
from latently._core.columns import Columns
from latently._core.partitioned.partitions import Partitions, starts_of
from latently._core.partitioned.table import counting_from
from latently._core.row_keys import read_ids

Piece = dict[str, Any]  # "X", and the arguments that have a value for each of its rows


class _Ids(NamedTuple):
    """A partition's sequences, in the order in which they begin."""

    ids: list[Any]
    n_leading: int  # the first one's rows, if they all come before any other's; else 0


def numbered_sequences(X: Any) -> tuple[Any, Any]:
    """A Dask array of (sequences, steps, columns) as rows, and each row's sequence."""
    import dask.array as da

    X = X.rechunk({1: -1, 2: -1})
    rows, numbers = X.reshape(-1, X.shape[2]), da.arange(X.shape[0], chunks=X.chunks[0])
    # Dask's own `repeat` would cut each partition into as many as there are steps.
    lengths = tuple(count * X.shape[1] for count in X.chunks[0])
    return rows, numbers.map_blocks(np.repeat, X.shape[1], chunks=(lengths,), dtype=numbers.dtype)


def whole_sequences(
    pieces: Partitions[Piece], lengths: list[int], named: Mapping[str, Any]
) -> tuple[Partitions[Piece], list[int]]:
    """Join each sequence that runs on into the next partitions, and refuse any that is scattered.

    `named` has `sequence_ids` if that is the name of a column. The rows keep their order.
    """
    name = named.get("sequence_ids")

    def survey(piece: Piece, first_row: int) -> _Ids | None:
        given = piece.get("sequence_ids", name)
        if given is None:
            return None
        with counting_from(first_row):
            owners, ids = read_ids(Columns(piece["X"]), given)
        n_first = int(np.count_nonzero(owners == 0))
        return _Ids(ids, 0 if owners[:n_first].any() else n_first)

    if len(lengths) == 1:
        return pieces, lengths
    homes: dict[Any, int] = {}
    joined: list[int] = []
    for found, length in zip(pieces.collect(survey, starts_of(lengths)[:-1]), lengths, strict=True):
        if found is None:
            raise ValueError(
                f"X has {len(lengths)} partitions, and one sequence cannot be shared out among "
                "them. Give sequence_ids if it holds several, or else load it into memory."
            )
        runs_on = found.n_leading and homes.get(found.ids[0]) == len(joined) - 1
        if runs_on:
            joined[-1] += found.n_leading
        for own in found.ids[bool(runs_on) :]:
            if homes.setdefault(own, len(joined)) != len(joined):
                raise ValueError(
                    f"The rows of sequence {own!r} are scattered over several partitions. Sort the "
                    "data by its ids first, or shuffle a Dask frame on them."
                )
        if rest := length - found.n_leading * bool(runs_on):
            joined.append(rest)
    refuse_two_types(name or "sequence_ids", homes)
    return pieces if joined == lengths else pieces.recut(lengths, joined), joined
