"""The one way in which this library compiles a function.

Compiled code allocates nothing and calls no NumPy function, which keeps compiling short. Its
caller passes every buffer, in one dtype and layout, so that it compiles once.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    # `fastmath=True` would also assume that no value is NaN or infinite.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts in hot loops, and no way to allocate
}

# Numba's cache notices a change to a function's own file only. Compiled code calls into no other
# file but these, so their digest goes into the name under which it is cached.
_SHARED_CODE = hashlib.sha256(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "simd.py"))
).hexdigest()[:8]


class _Cache(FunctionCache):
    """Loads machine code without first readying the compiler, which takes Numba 0.3 s.

    Code that never allocates needs nothing of that, nor of Numba's runtime.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    function.__qualname__ += f"_{_SHARED_CODE}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code in the same file calls."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )
