"""Derivatives by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array

EPSILON = float(np.finfo(np.float64).eps)
BALANCED_STEP = EPSILON ** (1 / 3)  # where a central difference's truncation equals its rounding
_LARGE = 1e3  # a larger coordinate may be a mere offset, which needs a shorter step


def central_differences(function: Callable[[Array], Any], x: Array, steps: Array) -> Array:
    """The derivatives at the vector `x`, with its coordinates on the last axis."""
    return np.stack([_partial(function, x, i, step) for i, step in enumerate(steps)], axis=-1)


def differentiate(function: Callable[[Array], Any], x: Array, steps: Array) -> Array:
    """`central_differences`, with other steps where a coordinate's size misleads."""
    return np.stack([_steadiest(function, x, i, step) for i, step in enumerate(steps)], axis=-1)


def _steadiest(function: Callable[[Array], Any], x: Array, i: int, step: float) -> Array:
    step = _resolved(function, x, i, step)
    best = last = _partial(function, x, i, step)
    least = np.inf if abs(x[i]) > _LARGE else 0.0
    while least > 1e-8 and (step := step / 32) > max(BALANCED_STEP, 64 * EPSILON * abs(x[i])):
        slope = _partial(function, x, i, step)
        size = np.abs([slope, last]).max()
        if size and (change := np.abs(slope - last).max() / size) < least:
            best, least = last, change
        last = slope
    return best


def _resolved(function: Callable[[Array], Any], x: Array, i: int, step: float) -> float:
    """A longer step, where a small coordinate is merely near zero and rounding would hide it."""
    if step > 1e-4 * BALANCED_STEP:
        return step
    here, ahead = np.asarray(function(x)), x.copy()
    while step < BALANCED_STEP:
        ahead[i] = x[i] + step
        if not np.abs(function(ahead) - here).max() <= 1e3 * EPSILON * np.abs(here).max():
            break
        step *= 100
    return step


def _partial(function: Callable[[Array], Any], x: Array, i: int, step: float) -> Array:
    ahead, behind = x.copy(), x.copy()
    is_clear = True  # of the domain's edge, beside which a difference is finite but poor
    while True:
        ahead[i], behind[i] = x[i] + step, x[i] - step
        slope = (np.asarray(function(ahead)) - function(behind)) / (ahead[i] - behind[i])
        is_finite, step = bool(np.isfinite(slope).all()), step / 4096
        if (is_finite and is_clear) or step <= EPSILON * max(abs(x[i]), EPSILON**2):
            return slope
        is_clear = is_finite


def least_scales(start: Array) -> Array:
    """How small each coordinate is taken to be while it passes through zero."""
    return np.where(start == 0, 1.0, np.minimum(np.abs(start), 1.0))
