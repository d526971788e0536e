"""The dense primitives in the array API, for complete rows on any device.

These are the definitions: `quadratic` and `softmax` have the compiled loops that equal them. Each
takes one centre at a time, so that the work is a few large products and needs little more memory
than the block. Parameters come from the host, and statistics go back to it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace, to_host


def scaled_norms(X: Any, centres: Array, scales: Array, offsets: Array, factor: float) -> Any:
    """offsets[k] + factor * |scales[k] * (x - centres[k])|², as (n, K)."""
    points, squares = beside(X, centres), beside(X, np.broadcast_to(scales, centres.shape) ** 2)
    norms = [(X - points[k, :]) ** 2 @ squares[k, :] for k in range(len(centres))]
    return namespace(X).stack(norms).T * factor + beside(X, offsets)


def whitened_norms(X: Any, centres: Array, whiteners: Array, offsets: Array, factor: float) -> Any:
    """offsets[k] + factor * |whiteners[k] @ (x - centres[k])|², as (n, K)."""
    xp, points, maps = namespace(X), beside(X, centres), beside(X, whiteners)
    norms = [
        xp.linalg.vector_norm((X - points[k, :]) @ maps[k, ...].T, axis=1)
        for k in range(len(centres))
    ]
    return xp.stack(norms).T ** 2 * factor + beside(X, offsets)


def column_scatter(X: Any, weights: Any) -> tuple[Array, Array, Array]:
    """Weight, mean and centred sum of squares of each column under `weights` (n, K), all (K, d)."""
    totals, means = _weighted_means(X, weights)
    squares = [weight @ deviations**2 for weight, deviations in _deviations(X, weights, means)]
    by_column = np.repeat(to_host(totals)[:, None], X.shape[1], axis=1)
    return by_column, to_host(means), to_host(namespace(X).stack(squares))


def scatter(X: Any, weights: Any) -> tuple[Array, Array, Array]:
    """Weight (K,), mean (K, d) and centred scatter matrix (K, d, d) under `weights` (n, K)."""
    totals, means = _weighted_means(X, weights)
    products = [
        (each * weight[:, None]).T @ each for weight, each in _deviations(X, weights, means)
    ]
    scatters = to_host(namespace(X).stack(products))
    return to_host(totals), to_host(means), (scatters + scatters.mT) / 2


def softmax(log_densities: Any, log_priors: Array, weights: Any) -> tuple[Any, Any, Array]:
    """Weighted responsibilities (n, K), each row's log normaliser (n,), and the sums (K,)."""
    xp = namespace(log_densities)
    joint = log_densities + beside(log_densities, log_priors)
    peaks = xp.max(joint, axis=1, keepdims=True)
    terms = xp.exp(joint - xp.where(xp.isfinite(peaks), peaks, xp.zeros_like(peaks)))
    totals = xp.clip(xp.sum(terms, axis=1), min=1.0)
    shares = terms * ((1.0 if weights is None else weights) / totals)[:, None]
    return shares, peaks[:, 0] + xp.log(totals), to_host(xp.sum(shares, axis=0))


def _weighted_means(X: Any, weights: Any) -> tuple[Any, Any]:
    """About the first row, so that an offset in the data costs no digits."""
    xp = namespace(X)
    totals, origin = xp.sum(weights, axis=0), X[0, :]
    divisors = xp.where(totals > 0, totals, xp.ones_like(totals))
    return totals, origin + weights.T @ (X - origin) / divisors[:, None]


def _deviations(X: Any, weights: Any, means: Any) -> Iterator[tuple[Any, Any]]:
    return ((weights[:, k], X - means[k, :]) for k in range(weights.shape[1]))


def nearest(X: Any, centres: Array) -> Any:
    """The index of each row's nearest centre, from one product about the centres' median."""
    origin = np.median(centres, axis=0)
    shifted = centres - origin
    products = (X - beside(X, origin)) @ beside(X, -2 * shifted.T)
    return namespace(X).argmin(products + beside(X, (shifted**2).sum(axis=1)), axis=1)


def cluster_sums(X: Any, weights: Any, labels: Any, centres: Array) -> tuple[Array, float]:
    """Each centre's weighted deviations, weight and count of rows (K, d + 2), and the inertia."""
    xp = namespace(X)
    deviations = X - xp.take(beside(X, centres), labels, axis=0)
    weighted, counted = deviations * weights[:, None], xp.astype(weights > 0, X.dtype)
    members = xp.astype(labels[None, :] == beside(X, np.arange(len(centres))[:, None]), X.dtype)
    sums = members @ xp.concat([weighted, weights[:, None], counted[:, None]], axis=1)
    return to_host(sums), float(xp.sum(weighted * deviations))
