"""How many principal components the evidence supports."""

import math

import numpy as np
from scipy.special import gammaln

from latently._core.arrays import Array


def likeliest_dimension(variances: Array, n_rows: float) -> int:
    """By Minka's Laplace approximation to the evidence of PPCA, from all d falling variances."""
    size, rank = len(variances), int(np.count_nonzero(variances > 1e-24 * variances[0]))
    if rank < size or size == 1:  # the rest is exactly zero, which no noise could explain
        return max(rank, 1)
    variances = variances / variances[0]
    counts, spans = np.arange(1, size), np.arange(size, 1, -1)
    noises = np.cumsum(variances[::-1])[::-1][1:] / (size - counts)
    n_angles = size * counts - counts * (counts + 1) / 2
    log_prior = np.cumsum(gammaln(spans / 2) - spans / 2 * math.log(math.pi) - math.log(2))
    log_volume = np.cumsum(np.log(variances[:-1])) + (size - counts) * np.log(noises)
    # The Hessian over the axes has a factor for each pair of a kept variance and a later one.
    apart = np.cumsum([_log_gaps(variances[k] - variances[k + 1 :]) for k in counts - 1])
    kept = np.cumsum([_log_gaps(1 / variances[k] - 1 / variances[:k]) for k in counts - 1])
    dropped = [_log_gaps(1 / noises[k - 1] - 1 / variances[:k]) for k in counts]
    log_curvature = apart + kept + (size - counts) * dropped + n_angles * math.log(n_rows)
    twice = (n_angles + counts) * math.log(2 * math.pi) - counts * math.log(n_rows)
    return int(counts[np.argmax(2 * log_prior - n_rows * log_volume - log_curvature + twice)])


def _log_gaps(gaps: Array) -> float:
    return float(np.log(np.maximum(gaps, 1e-16)).sum())
