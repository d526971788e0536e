"""A prior precision for each feature, by the evidence. Ratios are as in `evidence`."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from latently._core.arrays import Array
from latently._core.progress import Report
from latently._core.roots import column_squares
from latently.linear.evidence import Evidence, Optimum, shared_prior
from latently.linear.factors import triangle

_PATIENCE = 10  # sweeps
_PRUNED = 1e8  # a prior this much more precise than the data holds its coefficient at zero
_RESOLVED = 1e-12  # as a share of the numbers that a difference is taken of


class Conditional(NamedTuple):
    """The posterior under given ratios. Its covariance is root @ root.T / noise precision."""

    mean: Array
    root: Array
    misfit: float
    log_volume: float


def condition(A: Array, z: Array, ratios: Array) -> Conditional:
    """The posterior of b in z = A b + noise, where the priors act as further rows."""
    size = len(ratios)
    rows = np.zeros((len(A) + size + 1, size + 1))
    rows[: len(A), :size], rows[: len(A), size] = A, z
    rows[len(A) : -1, :size] = np.diag(np.sqrt(ratios))
    upper = triangle(rows)
    root = lapack.dtrtri(upper[:size, :size])[0] if size else np.empty((0, 0))
    log_volume = np.log(upper.diagonal()[:size] ** 2 / ratios).sum()
    return Conditional(root @ upper[:size, size], root, upper[size, size] ** 2, log_volume)


def own_priors(
    evidence: Evidence, A: Array, z: Array, max_iter: int, tol: float, report: Report
) -> Optimum:
    """A ratio for each of A's columns, which have unit length. It is infinite for a needless one.

    Each ratio in turn moves to its exact best given the others, so the evidence never falls. With
    about as many columns as rows, it would rise to a fit of the noise that claims to be exact. So
    there, each column must add a price to it.
    """
    size, full_price = A.shape[1], _price(evidence, A.shape[1])
    ratios, last, n_iter = np.full(size, max(size / 10, 1) / max(evidence.n_rows, 1)), -np.inf, 0
    while True:
        kept = np.isfinite(ratios)
        if n_iter >= _PATIENCE and kept.any():
            ratios *= _common_factor(evidence, A[:, kept] / np.sqrt(ratios[kept]), z)
        posterior = condition(A[:, kept], z, ratios[kept])
        noise = evidence.noise_precision(posterior.misfit)
        value = evidence.log(noise, posterior.misfit, posterior.log_volume)
        report(value)
        is_settled = abs(value - last) <= tol or not evidence.n_rows
        converged = bool(is_settled and (n_iter > _PATIENCE or not full_price))
        if converged or n_iter == max_iter:
            return Optimum(noise, ratios, value, n_iter, converged)
        # The price rises by steps, so that the first to go are those least missed.
        price = full_price * min((n_iter + 1) / _PATIENCE, 1)
        if _readmit(A, z, posterior, noise, price, ratios):
            kept = np.isfinite(ratios)
            posterior = condition(A[:, kept], z, ratios[kept])
        ratios[kept] = _sweep(posterior, noise, price, ratios[kept])
        last, n_iter = value, n_iter + 1


def _price(evidence: Evidence, size: int) -> float:
    """Prior odds of one in `size`, and 1 for a tuned ratio. It fades out by two rows a column."""
    if evidence.n_rows <= 2 or evidence.beliefs.noise is not None or 2 * size <= evidence.n_rows:
        return 0.0
    return (math.log(size) + 1) * min(2 * size / evidence.n_rows - 1, 1) ** 2


def _common_factor(evidence: Evidence, A: Array, z: Array) -> float:
    """The best factor for all ratios at once. One at a time, they creep where noise vanishes."""
    left, values, _ = np.linalg.svd(A, full_matrices=False)
    targets = left.T @ z
    residual = evidence.residual + np.square(z - left @ targets).sum()
    return shared_prior(evidence._replace(residual=residual), values + 1e-150, targets).ratio


def _is_needed(excess: Any, price: float) -> Any:
    """Whether a feature adds more than `price` to the log evidence. `excess` is its t² − 1."""
    return (excess > 1 / _PRUNED) & (excess - np.log1p(excess) >= 2 * price)


def _readmit(
    A: Array, z: Array, posterior: Conditional, noise: float, price: float, ratios: Array
) -> bool:
    """Give the dropped features that are missed a finite ratio, and say if there are any."""
    dropped = np.flatnonzero(np.isinf(ratios))
    inside, outside = A[:, np.isfinite(ratios)], A[:, dropped]
    precisions = 1 - column_squares((inside @ posterior.root).T @ outside)
    excess = noise * ((z - inside @ posterior.mean) @ outside) ** 2 / precisions - 1
    is_missed = (precisions > _RESOLVED) & _is_needed(excess, price)
    ratios[dropped[is_missed]] = precisions[is_missed] * _PRUNED
    return bool(is_missed.any())


def _sweep(posterior: Conditional, noise: float, price: float, ratios: Array) -> Array:
    """Update each ratio, and the posterior with it by a change of rank one."""
    mean, covariance = posterior.mean, np.asfortranarray(posterior.root @ posterior.root.T)
    for j, ratio in enumerate(ratios.tolist()):
        variance = covariance[j, j]
        # What the data says of this coefficient, with its own prior taken away.
        precision = 1 / variance - ratio
        if not precision > _RESOLVED * ratio:
            ratios[j] = np.inf
            continue
        excess = noise * (mean[j] / variance) ** 2 / precision - 1
        ratios[j] = precision / excess if _is_needed(excess, price) else np.inf
        change, column = 1 / (precision + ratios[j]) / variance - 1, covariance[:, j].copy()
        mean += change * mean[j] / variance * column
        blas.dger(change / variance, column, column, a=covariance, overwrite_a=True)
    return ratios
