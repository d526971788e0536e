"""Derivatives by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array

EPSILON = float(np.finfo(np.float64).eps)
BALANCED_STEP = EPSILON ** (1 / 3)  # where a central difference's truncation equals its rounding


def differentiate(function: Callable[[Array], Any], x: Array, steps: Array) -> Array:
    """Central differences at the vector `x`, with its coordinates on the last axis."""
    return np.stack([_partial(function, x, i, step) for i, step in enumerate(steps)], axis=-1)


def _partial(function: Callable[[Array], Any], x: Array, i: int, step: float) -> Array:
    ahead, behind = x.copy(), x.copy()
    while True:
        ahead[i], behind[i] = x[i] + step, x[i] - step
        slope = (np.asarray(function(ahead)) - function(behind)) / (ahead[i] - behind[i])
        step /= 1024  # the last may have left the function's domain
        if np.isfinite(slope).all() or step <= EPSILON * max(abs(x[i]), EPSILON):
            return slope


def least_scales(start: Array) -> Array:
    """How small each coordinate is taken to be while it passes through zero."""
    return np.where(start == 0, 1.0, np.minimum(np.abs(start), 1.0))
