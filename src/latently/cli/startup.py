"""What a command can leave undone, because the process is its own."""

import atexit
import gc
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# scikit-learn, SciPy, Numba and joblib import these, which takes longer than a small fit, and
# hardly use them. `latently query` needs no pandas.
_SELDOM_USED = frozenset(
    {"asyncio", "html", "importlib.metadata", "joblib", "pandas", "yaml"}
    | {"numba.experimental", "numpy.f2py", "numpy.testing", "scipy.special", "scipy.stats"}
    | {"sklearn.externals.array_api_extra"}
)


def hasten() -> None:
    """Put off the imports that may never be needed, and collect garbage seldom."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, Deferring(_SELDOM_USED))


class Deferring:
    """Lets these packages be imported at once, and runs each when something in it is asked for.

    `importlib.util.LazyLoader` will not do, as a second import statement sets it off.
    """

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._names else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _DeferredLoader(name, spec.loader.path)
        return spec


class _DeferredLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        names, run = vars(module), super().exec_module
        path = names.pop("__path__")  # so that importing a part of the package runs it first

        def load(name: str) -> Any:
            del names["__getattr__"]
            names["__path__"] = path
            run(module)
            return getattr(module, name)

        names["__getattr__"] = load
