"""`functools.cached_property`, without the lock that it has in Python 3.11.

Parameters are made anew at each step of a fit, and on few rows that lock is a tenth of the step.
"""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Two threads may both work the value out, as they may from Python 3.12 on."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
