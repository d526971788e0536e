"""The partitions of a Dask collection, on the current client or else on the local scheduler."""

import functools
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from latently._core.checks import memory_size
from latently._core.partitioned.partitions import Item, Merge, Partitions, Result, overlaps
from latently._core.rows import joined_rows, some_rows
from latently._core.workers import Workers

_FAN_IN = 16  # results that one task merges, so that the client gets few however many there are


class DaskPartitions(Partitions[Item]):
    """Tasks depend only on their inputs, so the scheduler can redo those of a lost worker."""

    def __init__(self, tasks: Sequence[Any]) -> None:
        self._tasks = tasks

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
            return cls(data.to_delayed(optimize_graph=not is_persisted).ravel().tolist())
        if not hasattr(type(data), "divisions"):
            raise TypeError(f"Of Dask's collections, arrays and frames are taken; got {data!r}.")
        tasks = data.to_delayed()
        # Frames from `from_delayed` have aliases under another key than their own, on which the
        # optimiser of arrays fails.
        graph = {
            key: Alias(key, task.target) if isinstance(task, Alias) else task
            for key, task in tasks[0].dask.items()
        }
        layer = f"partitions-{uuid.uuid4()}"
        layers = HighLevelGraph.from_collections(layer, graph)
        return cls([Delayed(task.key, layers, layer=layer) for task in tasks])

    def map(self, function: Callable[..., Result], *each: Any) -> "DaskPartitions[Result]":
        if any(isinstance(o, Partitions) and not isinstance(o, DaskPartitions) for o in each):
            raise ValueError("Values for the rows of a Dask collection cannot be Chunks.")
        is_task = [isinstance(other, DaskPartitions) for other in each]
        columns = [
            other._tasks if task else other for other, task in zip(each, is_task, strict=True)
        ]
        return DaskPartitions(
            [
                _task(
                    function,
                    item,
                    *(a if t else _Plain(a) for a, t in zip(own, is_task, strict=True)),
                )
                for item, *own in zip(self._tasks, *columns, strict=True)
            ]
        )

    def fold(self, function: Callable[..., Any], merge: Merge, workers: Workers, *each: Any) -> Any:
        def run(item: Item, *own: Any) -> Any:
            with Workers(1) as one:  # Dask's own threads share the partitions out
                return function(item, one, *own)

        def merged(*results: Any) -> Any:
            return functools.reduce(merge, results)

        tasks = self.map(run, *each)._tasks
        while len(tasks) > _FAN_IN:
            tasks = [
                _task(merged, *tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)
            ]
        return merged(*dask.compute(*tasks))

    def keep(self, n_bytes: int) -> "DaskPartitions[Item]":
        # A cluster spills to disk, but the local scheduler would hold everything in memory.
        if not _has_client() and 4 * n_bytes > memory_size():
            return self
        return DaskPartitions(dask.persist(*self._tasks))

    def first(self, function: Callable[[Item], Result | None]) -> Result | None:
        results = (_task(function, item).compute() for item in self._tasks)
        return next((found for found in results if found is not None), None)

    def recut(self, old: Sequence[int], new: Sequence[int]) -> "DaskPartitions[Item]":
        def piece(place: int, rows: slice) -> Any:
            is_whole = rows.start == 0 and rows.stop >= old[place]
            return (
                self._tasks[place]
                if is_whole
                else _task(some_rows, self._tasks[place], _Plain(rows))
            )

        cuts = [[piece(*source) for source in sources] for sources in overlaps(old, new)]
        return DaskPartitions([own[0] if len(own) == 1 else _task(_joined, *own) for own in cuts])

    def as_result(self, example: Any, lengths: Sequence[float] | None, source: Any) -> Any:
        if not isinstance(example, np.ndarray):
            return self._as_frame(example, getattr(source, "divisions", ()))
        # Not by `concatenate`, which drops empty chunks and so would not line up with the source.
        name, widths = f"latently-{uuid.uuid4()}", example.shape[1:]
        keys = ((name, place, *[0] * len(widths)) for place in range(len(self._tasks)))
        layer = {key: Alias(key, task.key) for key, task in zip(keys, self._tasks, strict=True)}
        chunks = tuple(lengths or [np.nan] * len(self._tasks)), *((width,) for width in widths)
        graph = HighLevelGraph.from_collections(name, layer, self._tasks)
        return da.Array(graph, name, chunks, meta=example)

    def _as_frame(self, example: Any, divisions: Sequence[Any]) -> Any:
        import dask.dataframe as dd

        if not hasattr(example, "iloc"):
            raise TypeError('Dask frames are made of pandas. Use set_output(transform="pandas").')
        is_known = len(divisions) == len(self._tasks) + 1 and divisions[0] is not None
        divisions = tuple(divisions) if is_known else (None,) * (len(self._tasks) + 1)
        # `from_delayed` would turn objects into text, and its aliases break `.values`.
        graph = dict(HighLevelGraph.merge(*(task.dask for task in self._tasks)))
        keys = [task.key for task in self._tasks]
        return dd.from_graph(graph, example, divisions, keys, "latently")


class _Plain:
    """A value that Dask must pass on as it is, and not search for tasks or hash."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _joined(*tables: Any) -> Any:
    return joined_rows(tables)


def _call(*arguments: Any) -> Any:
    function, *rest = (a.value if isinstance(a, _Plain) else a for a in arguments)
    return function(*rest)


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(_call, name="latently", pure=False)(_Plain(function), *arguments)


def _has_client() -> bool:
    distributed = sys.modules.get("distributed")
    try:
        return distributed is not None and distributed.default_client() is not None
    except ValueError:
        return False
