"""Turning factors so that each column loads on few of them. The likelihood stays as it is."""

import numpy as np

from latently._core.arrays import Array, divide

ROTATIONS = ("varimax", "quartimax", "promax")
_MOST_STEPS, _ARRIVED = 2000, 1e-10
_PROMAX_POWER = 4


def rotation_matrix(loadings: Array, method: str) -> Array:
    """T (q, q), such that `loadings` (d, q) @ T is simple. It is orthogonal but for promax."""
    turn = np.eye(loadings.shape[1])
    used = np.flatnonzero(abs(loadings).max(axis=0) > 1e-6)  # a factor of zeros has no direction
    if len(used) > 1:
        loadings = loadings[:, used]
        # Kaiser's normalisation: every column has an equal say.
        unit = divide(loadings, np.linalg.norm(loadings, axis=1, keepdims=True))
        own = _orthomax(unit, 0.0 if method == "quartimax" else 1.0)
        turn[np.ix_(used, used)] = own @ _promax(loadings @ own) if method == "promax" else own
    return turn


def _orthomax(loadings: Array, gamma: float) -> Array:
    """Kaiser's sweeps: the best angle for each pair of factors, which no symmetry can stall."""
    size, count = loadings.shape
    both = np.vstack([loadings, np.eye(count)])
    seats = np.arange(count + count % 2)
    for _ in range(_MOST_STEPS):
        largest = 0.0
        for _ in range(len(seats) - 1):  # a round robin, in which disjoint pairs turn at once
            pairs = np.stack([seats[: len(seats) // 2], seats[::-1][: len(seats) // 2]])
            first, second = pairs[:, pairs.max(axis=0) < count]
            planes = both[:, first] + 1j * both[:, second]
            squares = planes[:size] ** 2
            tilts = (squares**2).sum(axis=0) - gamma * squares.sum(axis=0) ** 2 / size
            angles = np.where(abs(tilts) > 1e-12 * size, np.angle(tilts) / 4, 0.0)
            planes *= np.exp(-1j * angles)
            both[:, first], both[:, second] = planes.real, planes.imag
            largest = max(largest, abs(angles).max())
            seats[1:] = np.roll(seats[1:], 1)
        if largest < _ARRIVED:
            break
    return both[size:]


def _promax(loadings: Array) -> Array:
    """The oblique map nearest to a sharpened copy of varimax loadings, at unit variances."""
    target = loadings * abs(loadings) ** (_PROMAX_POWER - 1)
    turn = np.linalg.lstsq(loadings, target / abs(target).max(axis=0))[0]
    return turn * np.linalg.norm(np.linalg.inv(turn), axis=1)
