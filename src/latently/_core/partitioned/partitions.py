"""An ordered collection whose items lie elsewhere, and to which functions are sent."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from latently._core.arrays import Array
from latently._core.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")
Merge = Callable[[Any, Any], Any]


class Partitions(ABC, Generic[Item]):
    """Items are never changed, so any of them can be made again if it is lost."""

    @abstractmethod
    def map(self, function: Callable[..., Result], *each: Any) -> "Partitions[Result]":
        """Lazily, `function(item, *own)`, where `own` are the item's entries in `each`.

        Each of those is a sequence, or partitions that were cut in the same way.
        """

    @abstractmethod
    def fold(self, function: Callable[..., Any], merge: Merge, workers: Workers, *each: Any) -> Any:
        """`function(item, workers, *own)` for every item, merged in order."""

    def keep(self, n_bytes: int) -> "Partitions[Item]":
        """The same items, held ready for many passes if there is room."""
        return self

    def collect(self, function: Callable[..., Result], *each: Any) -> list[Result]:
        """The results of `map`, which must be small."""
        with Workers(1) as workers:
            return self.fold(
                lambda item, _, *own: [function(item, *own)], operator.add, workers, *each
            )

    def first(self, function: Callable[[Item], Result | None]) -> Result | None:
        """The first result that is not None. Later items are not made."""
        raise NotImplementedError

    def recut(self, old: Sequence[int], new: Sequence[int]) -> "Partitions[Item]":
        """Tables of the `old` lengths, as the same rows in tables of the `new` ones."""
        raise NotImplementedError

    def as_result(self, example: Any, lengths: Sequence[float] | None, source: Any) -> Any:
        """Items that are like `example`, as a collection that lines up with `source`."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        # A function on its way to the workers may refer to the partitions. They stay behind.
        return Held, ([],)


class Held(Partitions[Item]):
    """Items in this process's memory, so that code for partitions serves a plain table too."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items

    def map(self, function: Callable[..., Result], *each: Any) -> "Held[Result]":
        return Held([function(*own) for own in zip(self._items, *each, strict=True)])

    def fold(self, function: Callable[..., Any], merge: Merge, workers: Workers, *each: Any) -> Any:
        results = self.map(lambda item, *own: function(item, workers, *own), *each)
        return functools.reduce(merge, results._items)


class Local(list[Item]):
    """An entry for each partition, which stays behind when its owner goes to the workers."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, ()


def is_partitioned(data: Any) -> bool:
    """Whether this is a Dask collection, or `Chunks`."""
    kind = type(data)
    return hasattr(kind, "__dask_graph__") or hasattr(kind, "_as_partitions")


def partitions_of(data: Any) -> Partitions[Any]:
    """The tables that make up a Dask collection or `Chunks`."""
    if hasattr(type(data), "_as_partitions"):
        return data._as_partitions()
    from latently._core.partitioned.on_dask import DaskPartitions

    return DaskPartitions.of(data)


def starts_of(lengths: Sequence[int] | Array) -> list[int]:
    """Where each piece begins, and then where the last one ends."""
    return [0, *np.cumsum(lengths).tolist()]


def overlaps(old: Sequence[int], new: Sequence[int]) -> Iterator[list[tuple[int, slice]]]:
    """For each new piece, the old pieces that it draws on, each with the rows that it gives."""
    starts = starts_of(old)
    for first, stop in pairwise(starts_of(new)):
        begin, end = np.searchsorted(starts, first, "right") - 1, np.searchsorted(starts, stop)
        yield [
            (place, slice(max(first - starts[place], 0), stop - starts[place]))
            for place in range(begin, end)
            if old[place] and first < stop
        ]
