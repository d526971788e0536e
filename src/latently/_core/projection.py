"""Linear maps of rows about a centre, in one matrix product where that costs no digits."""

from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace

_FAR = 16  # spreads from the origin; nearer than this, centring can wait until after the product


class Projection:
    """x -> (x - centre) @ matrix + offset, for columns of about this `spread`, on any device.

    A row with a cell that is not finite gives results that are not finite, without a warning.
    """

    def __init__(
        self, centre: Array, spread: Array, matrix: Array, offset: Any = 0.0, single: bool = False
    ) -> None:
        """With `single`, the rows and the results are float32."""
        dtype = np.float32 if single else np.float64
        is_far = np.count_nonzero(abs(centre) > _FAR * spread)
        self._shift = centre.astype(dtype) if is_far else None
        rest = centre if self._shift is None else centre - self._shift
        self._matrix = np.ascontiguousarray(matrix, dtype)
        self._offset = (offset - rest @ matrix).astype(dtype, copy=False)
        self._single = single

    def __call__(self, X: Any) -> Any:
        xp = namespace(X)
        rows = xp.astype(X, xp.float32 if self._single else xp.float64, copy=False)
        with np.errstate(all="ignore"):
            if self._shift is not None:
                rows = rows - beside(X, self._shift)
            result = rows @ beside(X, self._matrix)
            result += beside(X, self._offset)
        return result


def is_finite(values: Any) -> bool:
    """Whether every cell is finite, on any device."""
    xp = namespace(values)
    return bool(xp.all(xp.isfinite(values)))
