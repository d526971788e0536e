"""Many outputs as a few that say the same of the state, so that a step costs p n² and not p³.

Whiten a row's observed cells, so that y = C x + N(0, I), and let C = Q U with orthonormal Q. Then
Q'y = U x + N(0, I) has n outputs, and the rest of y is noise whatever the state.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.table import even_spans
from latently.inference.kalman.passes import Series
from latently.inference.kalman.system import is_diagonal, whitener

LEAST_OUTPUTS, _OUTPUTS_A_STATE = 48, 6
_FARTHEST = 1e6  # deviations of its noise; a larger output would cost the others their digits
_BATCH_CELLS, _MOST_CELLS = 2**17, 2**25
_HALF_LOG_2_PI = math.log(math.tau) / 2


class Reduced(NamedTuple):
    """Outputs with standard normal noise, and no offset."""

    observation: Array  # (n, n), or one for each step
    series: Series
    credits: Array  # (T,): what each step's log-likelihood lacks


def reduced(observation: Array, offset: Array, noise: Array, series: Series) -> Reduced | None:
    """None if that would save little, or cannot be done.

    Gaps give each step a matrix of its own, which takes one sequence and independent noise.
    Noise that varies must be independent too.
    """
    (p, n), n_steps = observation.shape[-2:], len(series.y)
    if p < max(LEAST_OUTPUTS, _OUTPUTS_A_STATE * n) or n_steps * n > _MOST_CELLS:
        return None
    n_seen = np.concatenate([(~np.isnan(series.y[rows])).sum(axis=1) for rows in _spans(series, 1)])
    has_gaps, is_independent = bool((n_seen % p).any()), is_diagonal(noise)
    lengths, by_step = np.diff(series.bounds), has_gaps or max(observation.ndim, noise.ndim) > 2
    n_uppers = int(lengths.max()) * by_step
    if n_uppers * n * n > _MOST_CELLS or (has_gaps and not (is_independent and len(lengths) == 1)):
        return None
    if is_independent and (variances := noise.diagonal(0, -2, -1)).min() > 0:
        root, scales = None, variances**-0.5
    elif noise.ndim == 2 and (root := whitener(noise)) is not None:
        scales, observation = root.diagonal(), root @ observation
    else:
        return None
    log_scales, factors = np.log(scales), scales if root is None else np.ones(p)
    if not by_step:
        basis, upper = np.linalg.qr(observation * factors[:, None])
    uppers, outputs = np.empty((n_uppers, n, n)), np.empty((n_steps, n))
    places = np.arange(n_steps) - series.bounds[:-1].repeat(lengths)
    credits = (n * (has_gaps | (n_seen > 0)) - n_seen) * _HALF_LOG_2_PI
    for rows in _spans(series, n + 1 if by_step else 1):
        seen, at = ~np.isnan(series.y[rows]), places[rows]
        y, own = np.where(seen, series.y[rows] - _at(offset, at), 0.0), _at(factors, at)
        y = y * own if root is None else y @ root.T
        if not abs(y).max() < _FARTHEST:
            return None
        if by_step:
            loadings = _at(observation, at, 2) * (own * (seen | (not has_gaps)))[:, :, None]
            both: Any = np.linalg.qr(np.dstack([loadings, y]), mode="r")
            uppers[at], found, rest = both[:, :n, :n], both[:, :n, n], both[:, n:, n]
        else:
            rest = y - (found := y @ basis) @ basis.T
        outputs[rows] = np.where(seen[:, :1] | has_gaps, found, np.nan)
        credits[rows] += np.vecdot(seen, _at(log_scales, at)) - np.vecdot(rest, rest) / 2
    return Reduced(uppers if by_step else upper, series._replace(y=outputs), credits)


def _at(value: Array, places: Array, n_axes: int = 1) -> Array:
    """Its entries for these places in a sequence, if it varies."""
    return value[places] if value.ndim > n_axes else value


def _spans(series: Series, cells_a_cell: int) -> list[slice]:
    return even_spans(len(series.y), _BATCH_CELLS // (series.y.shape[1] * cells_a_cell) + 1)
