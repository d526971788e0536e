"""Descent, Newton's method, stochastic gradients and constraints.

The public names are those in `__init__.pyi`. Each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
