"""Arrays that lie on a device, such as a GPU, and moving small ones to and from it.

Rows stay where the caller put them. Parameters and statistics are small, and live on the host.
"""

from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from latently._core.arrays import Array

_HOST_TYPES = (np.ndarray, np.generic)


def is_on_device(data: Any) -> bool:
    """Whether this is a CuPy array, a tensor off the CPU, or another array-API library's array."""
    if isinstance(data, _HOST_TYPES) or not hasattr(type(data), "__dlpack_device__"):
        return False
    if array_api_compat.is_torch_array(data):
        return data.device.type != "cpu"
    if array_api_compat.is_jax_array(data):
        return any(device.platform != "cpu" for device in data.devices())
    if array_api_compat.is_dask_array(data) or array_api_compat.is_pydata_sparse_array(data):
        return False
    return array_api_compat.is_array_api_obj(data)


def namespace(array: Any) -> ModuleType:
    """The array-API functions for this array. For a NumPy array, NumPy itself."""
    return np if isinstance(array, _HOST_TYPES) else array_api_compat.array_namespace(array)


def beside(model: Any, values: Any) -> Any:
    """The values as an array of the same library, and on the same device, as `model`."""
    if isinstance(model, _HOST_TYPES):
        return to_host(values)
    if not is_on_device(values):
        values = np.array(values, order="C")  # PyTorch refuses read-only and reversed memory
    return namespace(model).asarray(values, device=array_api_compat.device(model))


def to_host(values: Any) -> Array:
    """The values as a NumPy array, copied from their device if need be."""
    if not is_on_device(values):
        return np.asarray(values)
    if array_api_compat.is_torch_array(values):
        values = values.detach().cpu()
        is_exotic = values.is_floating_point() and values.element_size() < 4  # NumPy lacks bfloat16
        return (values.float() if is_exotic else values).numpy()
    if array_api_compat.is_cupy_array(values):
        return values.get()
    return np.array(np.from_dlpack(values, device="cpu"))


def as_float64(array: Any) -> Any:
    """The array in double precision, without a copy if it is so already."""
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)
