"""Map-reduce on threads. The result does not depend on how many there are."""

import functools
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from numbers import Integral
from typing import Any, Self, TypeVar

import joblib
import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController

from latently._core.cached import cached_property

Item = TypeVar("Item")
Result = TypeVar("Result")

# glibc keeps freed memory for reuse only up to the size of the largest array freed so far, to
# 32 MB. Without this one, which is never touched, each block's temporaries would fault in anew.
np.empty(30 * 2**20, np.uint8)


@functools.cache
def _cores() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for. None is every core, within `OMP_NUM_THREADS`."""
    if n_jobs is None:
        # joblib sets this variable in its worker processes.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(int(limit), _cores()) if limit.isdigit() and int(limit) else _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(_cores() + 1 + int(n_jobs), 1)


def add_pairs(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    """Merge results that are pairs, such as statistics with their log-likelihood."""
    return left[0] + right[0], left[1] + right[1]


class SharedSetting(ABC):
    """A setting of the whole process, which holds while any thread is within its `with` block."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0

    @property
    def is_held(self) -> bool:
        """Whether any thread is within the block."""
        return self._callers > 0

    @abstractmethod
    def _apply(self) -> None: ...

    @abstractmethod
    def _restore(self) -> None: ...

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._apply()
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._restore()


class _SerialBlas(SharedSetting):
    @cached_property
    def libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def _apply(self) -> None:
        found = ((library, library.get_num_threads()) for library in self.libraries)
        self._original = {library: threads for library, threads in found if threads != 1}
        self._set(dict.fromkeys(self._original, 1))

    def _restore(self) -> None:
        self._set(self._original)

    @staticmethod
    def _set(threads: dict[Any, int]) -> None:
        for library, count in threads.items():
            library.set_num_threads(count)
        if threads:  # or threadpoolctl would ignore every other thread from now on
            OpenBLASController.clear_controlling_thread()


_BLAS = _SerialBlas()


def fewest_blas_threads() -> int:
    """Among the BLAS libraries that are now set to use several, or else 1."""
    counts = (library.get_num_threads() for library in _BLAS.libraries)
    return min((count for count in counts if count > 1), default=1)


class _Helpers:
    """Threads that sleep between calls, since starting one takes as long as a middling pass."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._size = 0

    def start(self, work: Callable[[], None], count: int) -> list[Future[None]]:
        with self._lock:
            if self._pool is None or count > self._size:
                self._size = max(count, _cores() - 1)
                self._pool = ThreadPoolExecutor(self._size, "latently")
            started: list[Future[None]] = []
            try:
                for _ in range(count):
                    started.append(self._pool.submit(work))
            except RuntimeError as error:
                if "shutdown" not in str(error):  # after the script ends, the caller works alone
                    raise
            return started

    def dismiss(self) -> None:
        """Before a fork, which is safe only from a process of one thread."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(wait=not _BLAS.is_held)


_HELPERS = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_HELPERS.dismiss, after_in_child=_HELPERS.__init__)  # type: ignore[misc]


class Workers:
    """The caller's thread and its helpers, which have all stopped when the `with` block ends."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self._asked = None if n_jobs is None else thread_count(n_jobs)
        self._helping: list[Future[None]] = []

    @cached_property
    def count(self) -> int:
        """The threads, which a job of one block never needs to know."""
        return self._asked or thread_count(None)

    def __enter__(self) -> Self:
        _BLAS.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._helping:  # Ctrl-C has cut a fold short
                wait([helper for helper in self._helping if not helper.cancel()])
        finally:
            _BLAS.__exit__()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The function's result for each item, in order."""
        return self.fold(lambda item: [function(item)], items, operator.iadd) if items else []

    def fold(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> Result:
        """The function's results merged from left to right, each as soon as its turn comes.

        Items that lie elsewhere, on a device or in partitions, bring a `fold` of their own.
        """
        if hasattr(items, "fold"):
            return items.fold(function, merge, self)
        if len(items) < 2 or self.count < 2:
            return functools.reduce(merge, map(function, items))
        job = _Fold(function, items, merge)
        self._helping = helpers = _HELPERS.start(job.work, min(self.count, len(items)) - 1)
        job.work()
        for helper in helpers:
            if not helper.cancel():  # one that has not yet woken is not waited for
                helper.result()
        self._helping = []
        if job.failures:
            raise job.failures[min(job.failures)]
        return job.merged


class _Fold:
    def __init__(
        self, function: Callable[[Any], Any], items: Sequence[Any], merge: Callable[[Any, Any], Any]
    ) -> None:
        self._function, self._items, self._merge = function, items, merge
        self._lock = threading.Lock()
        self._taken = self._n_merged = 0
        self._waiting: dict[int, Any] = {}
        self.merged: Any = None
        self.failures: dict[int, Exception] = {}

    def work(self) -> None:
        try:
            while (index := self._take()) < len(self._items):
                try:
                    self._deliver(index, self._function(self._items[index]))
                except Exception as error:
                    self.failures[index] = error
                    return
        finally:
            # After a failure or Ctrl-C, the other threads stop too.
            with self._lock:
                self._taken = len(self._items)

    def _take(self) -> int:
        with self._lock:
            self._taken += 1
            return self._taken - 1

    def _deliver(self, index: int, result: Any) -> None:
        with self._lock:
            self._waiting[index] = result
            while self._n_merged in self._waiting:
                result = self._waiting.pop(self._n_merged)
                self.merged = self._merge(self.merged, result) if self._n_merged else result
                self._n_merged += 1
