"""Memory that is reused from block to block, on workers that would hand it back each time.

Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`. glibc then maps every array past 128 kB
afresh, and the page faults make a step of EM two to four times slower.
"""

import ctypes
import os
import platform
import sys
from contextlib import AbstractContextManager, nullcontext

from latently._core.workers import SharedSetting

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # for mallopt(3)
_USUAL_MMAP, _HIGHEST_MMAP = 2**17, 2**25  # bytes; glibc itself would adapt between these


class _Reusing(SharedSetting):
    def _apply(self) -> None:
        _set_thresholds(2 * _HIGHEST_MMAP, _HIGHEST_MMAP)

    def _restore(self) -> None:
        mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP)
        _set_thresholds(int(os.environ["MALLOC_TRIM_THRESHOLD_"]), int(mmap))


def _set_thresholds(trim: int, mmap: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, trim)
    mallopt(_MMAP_THRESHOLD, mmap)


_REUSING = _Reusing()


def reusing_memory() -> AbstractContextManager[None]:
    """For the length of a task. It does nothing but on a worker that Dask has set up so."""
    if not os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdigit():
        return nullcontext()
    try:
        # The variable also leaks into the process that began the cluster, too late to count.
        has_own_process = sys.modules["distributed"].get_worker().nanny is not None
    except (KeyError, ValueError):
        return nullcontext()
    return _REUSING if has_own_process and platform.libc_ver()[0] == "glibc" else nullcontext()
