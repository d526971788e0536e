"""The device that tests put rows on. `LATENTLY_DEVICE=torch` or `cupy` chooses a GPU.

By default it is array-api-strict's, whose arrays refuse to become NumPy's, or to mix with those.
"""

import importlib
import os

import array_api_compat
import numpy as np

LIBRARY = os.environ.get("LATENTLY_DEVICE", "array_api_strict")
_xp = importlib.import_module(LIBRARY)
_PLACE = {"torch": {"device": "cuda"}, "cupy": {}}.get(LIBRARY)
if _PLACE is None:
    _PLACE = {"device": _xp.Device("device1")}


def on_device(values):
    return _xp.asarray(np.array(values), **_PLACE)


def lies_on_device(result):
    model = on_device([0.0])
    is_alike = type(result) is type(model)
    return is_alike and array_api_compat.device(result) == array_api_compat.device(model)
