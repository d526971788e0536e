"""Class probabilities: the link function, averaged over Gaussian latent values."""

from functools import cache

import numpy as np
from scipy.special import expit, ndtr, ndtri

from latently._core.arrays import Array
from latently._core.table import even_spans

# The trapezoid rule is exact to about 1e-10 for these smooth integrands, at any variance.
_NORMAL_NODES, _LOGISTIC_NODES = np.arange(-12, 13) * 0.6, np.arange(-36, 37) * 0.7
_NORMAL_WEIGHTS = np.exp(-0.5 * _NORMAL_NODES**2)
_LOGISTIC_WEIGHTS = expit(_LOGISTIC_NODES) * expit(-_LOGISTIC_NODES)
_LOG2_POINTS = 9
_CELLS = 2**16


def mean_logistic(mean: Array, variance: Array) -> Array:
    """The probabilities of the two classes, (m, 2)."""
    lower, std, rarer = -abs(mean)[:, None], np.sqrt(variance)[:, None], np.empty(len(mean))
    # Of the normal and the logistic law, the narrower is the one to sum over.
    narrow = variance < 1
    values = expit(lower[narrow] + std[narrow] * _NORMAL_NODES)
    rarer[narrow] = values @ _NORMAL_WEIGHTS / _NORMAL_WEIGHTS.sum()
    values = ndtr((lower[~narrow] - _LOGISTIC_NODES) / std[~narrow])
    rarer[~narrow] = values @ _LOGISTIC_WEIGHTS / _LOGISTIC_WEIGHTS.sum()
    rarer = np.minimum(rarer, 0.5)
    return np.where((mean[:, None] > 0) == [True, False], rarer[:, None], 1 - rarer[:, None])


def mean_softmax(mean: Array, cov: Array) -> Array:
    """The probabilities (m, C), over one fixed set of quasi-random points."""
    roots, points = contrast_roots(cov), normal_points(mean.shape[1], _LOG2_POINTS)
    probs = np.empty(mean.shape)
    for rows in even_spans(len(mean), max(_CELLS // points.size, 1)):
        odds = roots[rows] @ points + mean[rows, :, None]
        odds -= odds.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        probs[rows] = np.matvec(odds, 1 / odds.sum(axis=1)) / points.shape[1]
    return probs


def contrast_roots(cov: Array) -> Array:
    """Roots of the covariances of the classes' differences, which change smoothly with them."""
    centring = np.eye(cov.shape[1]) - 1 / cov.shape[1]
    values, vectors = np.linalg.eigh(centring @ cov @ centring)
    return (vectors * np.sqrt(np.maximum(values, 0.0))[:, None, :]) @ vectors.mT


@cache
def normal_points(n_classes: int, log2_count: int) -> Array:
    """Standard normal Sobol points among the contrasts of the classes, and their mirror images."""
    from scipy.linalg import helmert
    from scipy.stats import qmc

    uniform = qmc.Sobol(n_classes - 1, rng=0).random_base2(log2_count)
    points = helmert(n_classes).T @ ndtri(uniform).T
    return np.hstack([points, -points])
