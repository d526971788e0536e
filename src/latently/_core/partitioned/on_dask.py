"""The partitions of a Dask collection, on the current client or else on the local scheduler."""

import functools
import sys
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

from latently._core.checks import memory_size
from latently._core.partitioned.allocator import reusing_memory
from latently._core.partitioned.partitions import Item, Merge, Partitions, Result, overlaps
from latently._core.rows import joined_rows, some_rows
from latently._core.workers import Workers

_FAN_IN = 16  # results that one task merges, so that the client gets few however many there are


class DaskPartitions(Partitions[Item]):
    """A Dask collection with a task for each item.

    Tasks depend only on their inputs, so the scheduler can redo those of a lost worker.
    """

    def __init__(self, graph: Mapping[Hashable, Any], keys: Sequence[Hashable]) -> None:
        self._graph, self._keys = graph, list(keys)

    @classmethod
    def of(cls, data: Any) -> "DaskPartitions[Any]":
        """The partitions of an array or a frame, each with whole rows."""
        if isinstance(data, da.Array):
            if data.ndim == 0:
                raise ValueError("A Dask array needs rows; this one has no axis.")
            if max(data.numblocks[1:], default=1) > 1:
                data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            # The optimiser drops futures, and a lazy result must keep persisted chunks alive.
            is_persisted = _has_client() and sys.modules["distributed"].futures_of(data)
            tasks = data.to_delayed(optimize_graph=not is_persisted).ravel()
        elif hasattr(type(data), "divisions"):
            tasks = data.to_delayed()
        else:
            raise TypeError(f"Of Dask's collections, arrays and frames are taken; got {data!r}.")
        # Frames from `from_delayed` have aliases under another key than their own, on which the
        # optimiser of arrays fails.
        graph = {
            key: Alias(key, task.target) if isinstance(task, Alias) else task
            for key, task in tasks[0].dask.items()
        }
        return cls(graph, [task.key for task in tasks])

    def map(self, function: Callable[..., Result], *each: Any) -> "DaskPartitions[Result]":
        if any(isinstance(o, Partitions) and not isinstance(o, DaskPartitions) for o in each):
            raise ValueError("Values for the rows of a Dask collection cannot be Chunks.")
        others = [other for other in each if isinstance(other, DaskPartitions)]
        columns = [
            other._items if isinstance(other, DaskPartitions) else map(_plain, other)
            for other in each
        ]
        return self._with_tasks(function, zip(self._items, *columns, strict=True), others)

    def fold(self, function: Callable[..., Any], merge: Merge, workers: Workers, *each: Any) -> Any:
        def run(item: Item, *own: Any) -> Any:
            with Workers(1) as one:  # Dask's own threads share the partitions out
                return function(item, one, *own)

        def merged(*results: Any) -> Any:
            return functools.reduce(merge, results)

        results = self.map(run, *each)
        while len(items := results._items) > _FAN_IN:
            groups = (items[at : at + _FAN_IN] for at in range(0, len(items), _FAN_IN))
            results = results._with_tasks(merged, groups)
        return merged(*dask.compute(results)[0])

    def keep(self, n_bytes: int) -> "DaskPartitions[Item]":
        # A cluster spills to disk, but the local scheduler would hold everything in memory.
        if not _has_client() and 4 * n_bytes > memory_size():
            return self
        sized = functools.partial(_Kept, n_bytes=n_bytes // len(self._keys))
        return dask.persist(self.map(sized))[0]

    def first(self, function: Callable[[Item], Result | None]) -> Result | None:
        results = (dask.compute(self._with_tasks(function, [[item]]))[0] for item in self._items)
        return next((found for (found,) in results if found is not None), None)

    def recut(self, old: Sequence[int], new: Sequence[int]) -> "DaskPartitions[Item]":
        def joined(spans: list[slice | None], *tables: Any) -> Any:
            cuts = zip(tables, spans, strict=True)
            pieces = [table if rows is None else some_rows(table, rows) for table, rows in cuts]
            return pieces[0] if len(pieces) == 1 else joined_rows(pieces)

        def arguments(sources: list[tuple[int, slice]]) -> list[Any]:
            spans = [None if s.start == 0 and s.stop >= old[at] else s for at, s in sources]
            return [_plain(spans), *(TaskRef(self._keys[at]) for at, _ in sources)]

        return self._with_tasks(joined, map(arguments, overlaps(old, new)))

    def as_result(self, example: Any, lengths: Sequence[float] | None, source: Any) -> Any:
        if not isinstance(example, np.ndarray):
            return self._as_frame(example, getattr(source, "divisions", ()))
        # Not by `concatenate`, which drops empty chunks and so would not line up with the source.
        name, widths = _new_name(), example.shape[1:]
        keys = [(name, place, *[0] * len(widths)) for place in range(len(self._keys))]
        aliases: dict[Any, Any] = {
            key: Alias(key, own) for key, own in zip(keys, self._keys, strict=True)
        }
        chunks = tuple(lengths or [np.nan] * len(keys)), *((width,) for width in widths)
        return da.Array({**self._graph, **aliases}, name, chunks, meta=example)

    def _as_frame(self, example: Any, divisions: Sequence[Any]) -> Any:
        import dask.dataframe as dd

        if not hasattr(example, "iloc"):
            raise TypeError('Dask frames are made of pandas. Use set_output(transform="pandas").')
        is_known = len(divisions) == len(self._keys) + 1 and divisions[0] is not None
        divisions = tuple(divisions) if is_known else (None,) * (len(self._keys) + 1)
        # `from_delayed` would turn objects into text, and its aliases break `.values`.
        return dd.from_graph(self._graph, example, divisions, self._keys, "latently")

    @property
    def _items(self) -> list[Any]:
        return [TaskRef(key) for key in self._keys]

    def _with_tasks(
        self,
        function: Callable[..., Result],
        arguments: Iterable[Sequence[Any]],
        others: Sequence["DaskPartitions[Any]"] = (),
    ) -> "DaskPartitions[Result]":
        """An item from each list of arguments, which may refer to these items and the `others`'."""
        name, sent = _new_name(), _plain(function)
        tasks = [Task((name, at), _call, sent, *own) for at, own in enumerate(arguments)]
        graph = {key: task for own in (self, *others) for key, task in own._graph.items()}
        return DaskPartitions(graph | {t.key: t for t in tasks}, [t.key for t in tasks])

    # Dask's protocol for collections

    @staticmethod
    def __dask_optimize__(graph: Any, keys: list[Hashable], **_: Any) -> dict[Hashable, Any]:
        """Join each chain of our own tasks into one.

        The caller's stay as they are: the scheduler must get the same task for a key on each pass.
        """
        needed, inputs = cull(dict(graph), keys)
        ours = {key: t for key, t in needed.items() if isinstance(t, Task) and t.func is _call}
        theirs = {key: task for key, task in needed.items() if key not in ours}
        wanted = {*flatten(keys), *(own for key in theirs for own in inputs[key])}
        return theirs | dict(da.optimize(ours, [key for key in ours if key in wanted]))

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __dask_graph__(self) -> Mapping[Hashable, Any]:
        return self._graph

    def __dask_keys__(self) -> list[Hashable]:
        return self._keys

    def __dask_tokenize__(self) -> Hashable:
        return self._keys[0]

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any]]:
        return DaskPartitions, (self._keys,)


class _Kept:
    """An item with its size, by which the scheduler chooses what to move and what to spill."""

    def __init__(self, item: Any, n_bytes: int) -> None:
        self.item, self._n_bytes = item, n_bytes

    def __sizeof__(self) -> int:
        return self._n_bytes


def _plain(value: Any) -> Any:
    """A value that Dask must pass on as it is, and not search for tasks."""
    return DataNode("given", value)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with reusing_memory():
        return function(*(a.item if isinstance(a, _Kept) else a for a in arguments))


def _new_name() -> str:
    return f"latently-{uuid.uuid4()}"


def _has_client() -> bool:
    distributed = sys.modules.get("distributed")
    try:
        return distributed is not None and distributed.default_client() is not None
    except ValueError:
        return False
