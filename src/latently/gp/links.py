"""Class probabilities: the link function, averaged over Gaussian latent values."""

from functools import cache

import numpy as np
from scipy.special import expit, ndtri

from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.logit_normal import expected_log_odds
from latently._core.simd import LANES, exp, full, load, log, maximum, store, total

_LOG2_POINTS = 9


def mean_logistic(mean: Array, variance: Array) -> Array:
    """The probabilities of the two classes, (m, 2)."""
    return expit(np.outer(expected_log_odds(mean, variance), [-1.0, 1.0]))


def mean_softmax(mean: Array, cov: Array) -> Array:
    """The probabilities (m, C), over one fixed set of quasi-random points."""
    points = normal_points(mean.shape[1], _LOG2_POINTS)
    return average_softmax(mean, contrast_roots(cov), points, logs=False)[0]


def average_softmax(
    mean: Array, roots: Array, points: Array, *, logs: bool = True
) -> tuple[Array, Array]:
    """The softmax (m, C) and the log of its denominator (m,), averaged over mean + root @ point.

    `points` is (C, count), and holds whole vectors. Without `logs`, the second result is empty.
    """
    probs, log_totals = np.empty(mean.shape), np.empty(len(mean) * logs)
    odds, sums = np.empty((2, mean.shape[1], LANES))
    _average(np.ascontiguousarray(mean), roots, points, odds, sums, probs, log_totals)
    return probs, log_totals


@compiled
def _average(
    mean: Array, roots: Array, points: Array, odds: Array, sums: Array, probs: Array, logs: Array
) -> None:
    n_classes, count = points.shape
    for i in range(len(mean)):
        log_sum = full(odds, 0.0)
        for c in range(n_classes):
            store(sums, (c, 0), log_sum)
        for j in range(0, count, LANES):
            top, denominator = full(odds, -np.inf), full(odds, 0.0)
            for c in range(n_classes):
                score = full(odds, mean[i, c])
                for k in range(n_classes):
                    score += roots[i, c, k] * load(points, (k, j))
                store(odds, (c, 0), score)
                top = maximum(top, score)
            for c in range(n_classes):
                store(odds, (c, 0), exp(load(odds, (c, 0)) - top))
                denominator += load(odds, (c, 0))
            if len(logs):
                log_sum += top + log(denominator)
            share = 1.0 / denominator
            for c in range(n_classes):
                store(sums, (c, 0), load(sums, (c, 0)) + share * load(odds, (c, 0)))
        if len(logs):
            logs[i] = total(log_sum) / count
        for c in range(n_classes):
            probs[i, c] = total(load(sums, (c, 0))) / count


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
