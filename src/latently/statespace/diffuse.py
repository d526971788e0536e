"""A diffuse start that the first steps can barely tell apart.

The exact recursion fixes a diffuse state from the first few observations. If its parts look almost
alike over those, as the waves of a yearly season do over three weeks, it passes through variances
so vast that no digit survives. A finite start, still far vaguer than the data, does not, and gives
the same answers to about nine digits.
"""

import numpy as np

from latently._core.arrays import Array
from latently.inference.kalman.passes import Series
from latently.inference.kalman.system import correlations

_VAGUENESS = 1e7  # times the size that would account for the data
_BLURRED, _DISTINCT = 1e-11, 1e-9  # the least eigenvalue of the states' correlations in the outputs


def stand_in_spreads(
    transition: Array, observation: Array, flat: Array, series: Series
) -> Array | None:
    """Standard deviations to use for the flat states, if the exact start would lose its digits.

    It is for the models that `can_blur`.
    """
    sizes = np.fmax(np.fmax.reduce(series.y, axis=0), -np.fmin.reduce(series.y, axis=0))
    n_steps = int(np.count_nonzero(flat))
    with np.errstate(all="ignore"):
        gram = _gram(transition, observation / np.where(sizes > 0, sizes, 1.0)[:, None], n_steps)
        if not _distinctness(gram, flat) < _BLURRED:
            return None
        leap = np.linalg.matrix_power(transition, n_steps)
        while n_steps < np.diff(series.bounds).min():
            gram, leap, n_steps = gram + leap.T @ gram @ leap, leap @ leap, 2 * n_steps
        if not _distinctness(gram, flat) > _DISTINCT:
            return None  # the data may not fix the start at all, which the exact recursion reports
    return _VAGUENESS * np.sqrt(n_steps / gram.diagonal()[flat])


def can_blur(transition: Array, observation: Array, flat: Array) -> bool:
    """Whether any data could call for a stand-in. The size of a lone output makes no difference."""
    n_flat = int(np.count_nonzero(flat))
    if n_flat < 3 or transition.ndim > 2 or observation.ndim > 2:
        return False
    if len(observation) > 1:
        return True
    with np.errstate(all="ignore"):
        return not _distinctness(_gram(transition, observation, n_flat), flat) > _DISTINCT


def _gram(transition: Array, observation: Array, n_steps: int) -> Array:
    """Of the first state's effects on the outputs of so many steps."""
    rows = [observation]
    while len(rows) < n_steps:
        rows.append(rows[-1] @ transition)
    return np.vstack(rows).T @ np.vstack(rows)


def _distinctness(gram: Array, flat: Array) -> float:
    scaled = correlations(gram[np.ix_(flat, flat)])
    return np.linalg.eigvalsh(scaled)[0] if np.isfinite(scaled).all() else np.nan
