"""Derivatives by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array

EPSILON = float(np.finfo(np.float64).eps)
BALANCED_STEP = EPSILON ** (1 / 3)  # where a central difference's truncation equals its rounding
_RESOLVED = 1e3  # times its rounding, a change is clear
_MOST_STRETCHES = 6
_SHARES, _STEADY = [30.0**-power for power in range(9)], 1e-4
_SHORT = 1e-4 * BALANCED_STEP
_LARGE = 1e3  # a larger coordinate may be a mere offset, which needs a shorter step


def central_differences(function: Callable[[Array], Any], x: Array, steps: Array) -> Array:
    """The derivatives at the vector `x`, with its coordinates on the last axis."""
    return np.stack([_partial(function, x, i, h)[0] for i, h in enumerate(steps)], axis=-1)


def differentiate(function: Callable[[Array], Any], x: Array, steps: Array) -> Array:
    """`central_differences`, with other steps where a coordinate's size misleads."""
    ends = x + steps, x - steps
    ahead, behind = (np.array([function(_with(x, i, at)) for i, at in enumerate(e)]) for e in ends)
    changes = (ahead - behind).reshape(len(x), -1)
    slopes = changes / (ends[0] - ends[1])[:, None]
    rounding = EPSILON * np.abs(ahead).reshape(len(x), -1).max(axis=1)
    is_plain = (np.abs(changes).max(axis=1) >= _RESOLVED * rounding) & np.isfinite(slopes).all(1)
    for i in np.flatnonzero(~is_plain | (steps <= _SHORT) | (np.abs(x) > _LARGE)).tolist():
        slopes[i] = _steadiest(function, x, i, steps[i]).ravel()
    return np.ascontiguousarray(slopes.T).reshape(*ahead.shape[1:], len(x))


def smooth_share(
    function: Callable[[Array, int], float], x: Array, i: int, step: float, order: int
) -> float | None:
    """The share of a step within which the first or second derivative is steady, if any shows."""
    here = function(x, i)

    def difference(length: float) -> float:
        ahead, behind = (function(_with(x, i, x[i] + way), i) - here for way in (length, -length))
        return ahead + (-1) ** order * behind

    rounding = 64 * EPSILON * abs(here)
    for share in _SHARES:
        far, near = difference(share * step), difference(share * step / 2)
        if abs(near) <= _RESOLVED * rounding:
            return None
        if abs(far - 2**order * near) <= _STEADY * abs(near) + rounding < np.inf:
            return share
    return 1.0  # a kink, which looks alike at every scale


def _with(x: Array, i: int, value: float) -> Array:
    moved = x.copy()
    moved[i] = value
    return moved


def _steadiest(function: Callable[[Array], Any], x: Array, i: int, step: float) -> Array:
    step = _resolved(function, x, i, step)
    best = last = _past_rounding(function, x, i, step)
    least = np.inf if abs(x[i]) > _LARGE else 0.0
    while least > 1e-8 and (step := step / 32) > max(BALANCED_STEP, 64 * EPSILON * abs(x[i])):
        slope = _partial(function, x, i, step)[0]
        size = np.abs([slope, last]).max()
        if size and (change := np.abs(slope - last).max() / size) < least:
            best, least = last, change
        last = slope
    return best


def _resolved(function: Callable[[Array], Any], x: Array, i: int, step: float) -> float:
    """A longer step, where a small coordinate is merely near zero and rounding would hide it."""
    if step > _SHORT:
        return step
    while step < BALANCED_STEP and not _bends(function, x, i, step):
        step *= 100
    return step


def _past_rounding(function: Callable[[Array], Any], x: Array, i: int, step: float) -> Array:
    """The slope, by longer steps where the value is so large that it hardly moves."""
    slope, doubt = _partial(function, x, i, step)
    for _ in range(_MOST_STRETCHES):
        if not doubt > np.abs(slope).max() / _RESOLVED or _bends(function, x, i, step):
            break
        step *= 30
        longer, less_doubt = _partial(function, x, i, step)
        if not np.abs(longer - slope).max() <= 2 * doubt:  # it has met something else
            break
        slope, doubt = longer, less_doubt
    return slope


def _bends(function: Callable[[Array], Any], x: Array, i: int, step: float) -> bool:
    """Whether the step changes the value clearly, though it be alike on both sides."""
    here, ahead = np.asarray(function(x)), _with(x, i, x[i] + step)
    return not np.abs(function(ahead) - here).max() <= _RESOLVED * EPSILON * np.abs(here).max()


def _partial(
    function: Callable[[Array], Any], x: Array, i: int, step: float
) -> tuple[Array, float]:
    """A central difference, and how much of it may be rounding."""
    first_step = step
    is_clear = True  # of the domain's edge, beside which a difference is finite but poor
    while step > EPSILON * max(abs(x[i]), EPSILON**2) or step == first_step:
        slope, doubt = _secant(function, x, i, -step, step)
        is_finite = bool(np.isfinite(slope).all())
        if is_finite and is_clear:
            return slope, doubt
        is_clear, step = is_finite, step / 4096
    for ends in ((0.0, first_step), (-first_step, 0.0)):  # x is on the very edge
        if not np.isfinite(slope).all():
            slope, doubt = _secant(function, x, i, *ends)
    return slope, doubt


def _secant(
    function: Callable[[Array], Any], x: Array, i: int, back: float, forth: float
) -> tuple[Array, float]:
    behind, ahead = _with(x, i, x[i] + back), _with(x, i, x[i] + forth)
    value, span = np.asarray(function(ahead)), ahead[i] - behind[i]
    return (value - function(behind)) / span, EPSILON * float(np.abs(value).max()) / span
