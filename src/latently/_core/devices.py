"""Arrays that lie on a device, such as a GPU, and moving small ones to and from it.

Rows stay where the caller put them. Parameters and statistics are small, and live on the host.
"""

from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np
import scipy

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


def contiguous(array: Any) -> Any:
    """The array in C order. PyTorch lays a result out as its operands are."""
    xp = namespace(array)
    return xp.reshape(xp.reshape(array, (-1,)), array.shape)


def column_sums(rows: Any) -> Any:
    """The sum of the rows. CuPy's own takes 100 times as long over a tall matrix."""
    if isinstance(rows, np.ndarray):
        return rows.sum(axis=0)
    return namespace(rows).ones(rows.shape[0], dtype=rows.dtype, device=rows.device) @ rows


def normal_cdf(values: Any) -> Any:
    """The standard normal distribution function, which the array API lacks."""
    if isinstance(values, np.ndarray):
        return scipy.special.ndtr(values)
    if array_api_compat.is_torch_array(values):
        import torch

        return torch.special.erfc(-(0.5**0.5) * values) / 2  # its `ndtr` rounds the far tail to 0
    if array_api_compat.is_cupy_array(values):
        from cupyx.scipy.special import ndtr

        return ndtr(values)
    return beside(values, normal_cdf(to_host(values)))


def as_float64(array: Any) -> Any:
    """The array in double precision, without a copy if it is so already."""
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)
