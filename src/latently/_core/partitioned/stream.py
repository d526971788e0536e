"""Chunks that are read again on every pass, so that only one is in memory at a time."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from latently._core.checks import whole_number
from latently._core.partitioned.parquet import find_files, read_frames
from latently._core.partitioned.partitions import Item, Merge, Partitions, Result, overlaps
from latently._core.rows import joined_rows, some_rows
from latently._core.workers import Workers

CHUNK_CELLS = 2**22
_CHANGED = "The source gave other chunks than on its first pass. It must give the same each time."


class Chunks:
    """A table too large for memory, which `fit` reads a chunk at a time, once for each step.

    `predict` and the other methods with a result for each row return `Chunks` in turn, which are
    computed as they are iterated over. `chunks["name"]` is one column, for `y` or `sample_weight`.

    Parameters
    ----------
    source
        A Parquet file, a folder or a glob pattern of them, or a list of files; a function that
        returns an iterator of arrays or frames, the same ones on every call; a list of arrays or
        frames; or one array, such as a memory-mapped one.
    rows : int, optional
        About how many rows a chunk of Parquet or of one array has. By default, 4 million cells.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> def read():
    ...     for seed in range(5):
    ...         yield np.random.default_rng(seed).normal(10, 2, size=(1000, 1))
    >>> lt.Gaussian().fit(lt.Chunks(read)).means_.round(1)
    array([[10.]])
    """

    def __init__(self, source: Any, *, rows: int | None = None) -> None:
        rows = None if rows is None else whole_number("rows", rows)
        self._stream = source if isinstance(source, Stream) else Stream(_opener(source, rows))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._stream)

    def __getitem__(self, columns: Any) -> "Chunks":
        def pick(chunk: Any) -> Any:
            if isinstance(chunk, np.ndarray):
                return chunk[:, columns]
            frame = nw.from_native(chunk, eager_only=True)
            is_one = isinstance(columns, str)
            return (frame.get_column(columns) if is_one else frame.select(columns)).to_native()

        return Chunks(self._stream.map(pick))

    def _as_partitions(self) -> "Stream[Any]":
        return self._stream


class Stream(Partitions[Item]):
    """The items are `step(place, chunk)`, so that streams from one source share its reading."""

    def __init__(
        self,
        read: Callable[[], Iterable[Any]],
        step: Callable[[int, Any], Item] = lambda _, chunk: chunk,
    ) -> None:
        self._read, self._step = read, step

    def __iter__(self) -> Iterator[Item]:
        return (self._step(place, chunk) for place, chunk in enumerate(self._read()))

    def map(self, function: Callable[..., Result], *each: Any) -> "Stream[Result]":
        for other in each:
            if isinstance(other, Partitions) and getattr(other, "_read", None) is not self._read:
                raise ValueError('Values for the rows of Chunks must come from them: X["name"].')

        def step(place: int, chunk: Any) -> Result:
            if any(not isinstance(other, Stream) and place >= len(other) for other in each):
                raise ValueError(_CHANGED)
            own = (o._step(place, chunk) if isinstance(o, Stream) else o[place] for o in each)
            return function(self._step(place, chunk), *own)

        return Stream(self._read, step)

    def fold(self, function: Callable[..., Any], merge: Merge, workers: Workers, *each: Any) -> Any:
        results = iter(self.map(lambda item, *own: function(item, workers, *own), *each))
        for first in results:
            return functools.reduce(merge, results, first)
        raise ValueError("The source gave no chunk. It must give the same ones on every pass.")

    def first(self, function: Callable[[Item], Result | None]) -> Result | None:
        return next((found for found in self.map(function) if found is not None), None)

    def recut(self, old: Sequence[int], new: Sequence[int]) -> "Stream[Item]":
        def read() -> Iterator[Any]:
            items, held, n_read = iter(self), None, 0
            for sources in overlaps(old, new):
                pieces = []
                for place, rows in sources:
                    for n_read in range(n_read + 1, place + 2):  # noqa: B020
                        held = None  # before the next is read
                        held = _checked(next(items, None), old[n_read - 1])
                    pieces.append(some_rows(held, rows))
                yield joined_rows(pieces)
            if any(map(_length, items)):
                raise ValueError(_CHANGED)

        return Stream(read)

    def as_result(self, example: Any, lengths: Sequence[float] | None, source: Any) -> Chunks:
        return Chunks(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Streams have no workers, so whoever copies or pickles one wants all of it.
        return Stream, (self._read, self._step)


def is_large_memory_map(data: Any) -> bool:
    """Whether this is an array in a file, of which a copy in memory would be unwelcome."""
    return isinstance(data, np.memmap) and data.size > 4 * CHUNK_CELLS


def _length(item: Any) -> int:
    return len(next(iter(item.values())) if isinstance(item, dict) else item)


def _checked(item: Any, length: int) -> Any:
    if item is None or _length(item) != length:
        raise ValueError(_CHANGED)
    return item


def _opener(source: Any, rows: int | None) -> Callable[[], Iterable[Any]]:
    if callable(source):
        return source
    if isinstance(source, np.ndarray):
        length = rows or max(CHUNK_CELLS * len(source) // max(source.size, 1), 1)
        array = source if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
        return lambda: (array[at : at + length] for at in range(0, len(array), length))
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, list | tuple):
        raise TypeError(
            "Chunks are read more than once, so they need Parquet files, a list of tables, or a "
            f"function that returns an iterator of them; got {type(source).__name__}."
        )
    if source and all(isinstance(path, str | os.PathLike) for path in source):
        return functools.partial(read_frames, find_files(source), rows, CHUNK_CELLS)
    return lambda: source
