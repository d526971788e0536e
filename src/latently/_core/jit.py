"""The one way in which this library compiles a function.

Compiled code allocates nothing and calls no NumPy function, which keeps compiling short. Its
caller passes every buffer, in one dtype and layout, so that it compiles once.
"""

import contextlib
import gc
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    # `fastmath=True` would also assume that no value is NaN or infinite.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts in hot loops, and no way to allocate
}
_IDLE_PASSES = "nopython_rewrites", "inline_closure_likes"  # for array expressions and closures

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


class _Compiler(Compiler):
    """Numba's compiler, less the work that plain loops have no use for."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [own for own in pipeline.passes if own[0].name() not in _IDLE_PASSES]
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        with contextlib.ExitStack() as after:
            if gc.isenabled():  # it would walk the whole heap many times
                after.callback(gc.enable)
                gc.disable()
            return super().compile_extra(func)


class _Fragment(JITCodeLibrary):
    """Code that is optimised, and made into machine code, only as a part of its callers."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which makes and keeps the callers' copy
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _FragmentCompiler(_Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    function.__qualname__ += f"_{_SHARED_CODE}"
    dispatcher = numba.njit(pipeline_class=_Compiler, **_OPTIONS)(function)
    # Or a first call imports every installed extension of Numba, even to load cached code.
    dispatcher._compilation_chain_init_hook = lambda: None
    with contextlib.suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code in the same file calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _FragmentCompiler}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))
