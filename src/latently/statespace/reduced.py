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
    """
    (p, n), n_steps = observation.shape, len(series.y)
    if p < max(LEAST_OUTPUTS, _OUTPUTS_A_STATE * n) or n_steps * n > _MOST_CELLS:
        return None
    n_seen = np.concatenate([(~np.isnan(series.y[rows])).sum(axis=1) for rows in _spans(series, 1)])
    has_gaps, is_independent = bool((n_seen % p).any()), is_diagonal(noise)
    is_small = 16 * n_steps * (n + 2) ** 2 <= _MOST_CELLS
    if has_gaps and not (is_independent and len(series.bounds) == 2 and is_small):
        return None
    if (root := whitener(noise)) is None:
        return None
    scales = root.diagonal()
    log_scales, loadings = np.log(scales), root @ observation
    basis, upper = np.linalg.qr(loadings)
    uppers, outputs = np.empty((n_steps * has_gaps, n, n)), np.empty((n_steps, n))
    credits = (n * (has_gaps | (n_seen > 0)) - n_seen) * _HALF_LOG_2_PI
    for rows in _spans(series, n + 1 if has_gaps else 1):
        seen = ~np.isnan(series.y[rows])
        y = np.where(seen, series.y[rows] - offset, 0.0)
        y = y * scales if is_independent else y @ root.T
        if not abs(y).max() < _FARTHEST:
            return None
        if has_gaps:
            both: Any = np.linalg.qr(np.dstack([loadings * seen[:, :, None], y]), mode="r")
            uppers[rows], outputs[rows], rest = both[:, :n, :n], both[:, :n, n], both[:, n:, n]
        else:
            rest = y - (found := y @ basis) @ basis.T
            outputs[rows] = np.where(seen[:, :1], found, np.nan)
        credits[rows] += seen @ log_scales - np.vecdot(rest, rest) / 2
    return Reduced(uppers if has_gaps else upper, series._replace(y=outputs), credits)


def _spans(series: Series, cells_a_cell: int) -> list[slice]:
    return even_spans(len(series.y), _BATCH_CELLS // (series.y.shape[1] * cells_a_cell) + 1)
