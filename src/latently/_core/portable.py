"""The dense primitives in the array API, for complete rows on any device.

These are the definitions: `quadratic` and `softmax` have the compiled loops that equal them.
Parameters come from the host, and statistics go back to it.

A device's time goes on moving memory. So all the components share one product, about one origin,
with the row innermost. One that lies so far from it as to lose digits is done again about its own
centre.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.devices import beside, contiguous, namespace, to_host
from latently._core.table import device_spans

_CANCELLATION = 1e4  # the most that a difference's terms may exceed it
_MOST_ROUNDS = 20  # each brings a mean 15 digits nearer
_GUESS_ROWS = 31  # odd, so that a constant column's median is its value


def scaled_norms(X: Any, centres: Array, scales: Array, offsets: Array, factor: float) -> Any:
    """offsets[k] + factor * |scales[k] * (x - centres[k])|², as (n, K)."""
    xp, origin = namespace(X), np.median(centres, axis=0)
    rates, shifted = np.broadcast_to(scales, centres.shape) ** 2, centres - origin
    levels, rows = np.vecdot(rates * shifted, shifted), X - beside(X, origin)
    norms = beside(X, rates) @ (rows * rows).T
    norms -= beside(X, 2 * rates * shifted) @ rows.T
    norms += beside(X, levels[:, None])
    for k in np.flatnonzero(~(levels <= _CANCELLATION * to_host(xp.min(norms, axis=1)))).tolist():
        norms[k, :] = (X - beside(X, centres[k])) ** 2 @ beside(X, rates[k])
    return (norms * factor + beside(X, offsets[:, None])).T


def whitened_norms(X: Any, centres: Array, whiteners: Array, offsets: Array, factor: float) -> Any:
    """offsets[k] + factor * |whiteners[k] @ (x - centres[k])|², as (n, K)."""
    (count, width), origin = centres.shape, np.median(centres, axis=0)
    maps = np.broadcast_to(whiteners[:, :width], (count, width, width))
    lengths = _whitened_lengths(X, origin, centres, maps)
    reaches = np.matvec(abs(maps), abs(centres - origin)).max(axis=1)
    for k in np.flatnonzero(reaches > _CANCELLATION).tolist():
        lengths[k : k + 1, :] = _whitened_lengths(X, centres[k], centres[k, None], maps[k, None])
    return (lengths * lengths * factor + beside(X, offsets[:, None])).T


def _whitened_lengths(X: Any, origin: Array, centres: Array, maps: Array) -> Any:
    """|maps[k] @ (x - centres[k])|, as (K, n)."""
    xp, (count, width) = namespace(X), centres.shape
    affine = np.dstack([maps, np.matvec(maps, origin - centres)])
    stacked = beside(X, affine.reshape(count * width, width + 1))
    rows = xp.concat([X - beside(X, origin), xp.ones_like(X[:, :1])], axis=1)
    pieces = [
        xp.linalg.vector_norm(xp.reshape(stacked @ rows[span, :].T, (count, width, -1)), axis=1)
        for span in device_spans(X.shape[0], count * width)
    ]
    return xp.concat(pieces, axis=1)


def column_scatter(X: Any, weights: Any) -> tuple[Array, Array, Array]:
    """Weight, mean and centred sum of squares of each column under `weights` (n, K), all (K, d)."""
    totals, means, squares = _moments(X, weights, _squares_about)
    return np.repeat(totals[:, None], X.shape[1], axis=1), means, np.maximum(squares, 0.0)


def scatter(X: Any, weights: Any) -> tuple[Array, Array, Array]:
    """Weight (K,), mean (K, d) and centred scatter matrix (K, d, d) under `weights` (n, K)."""
    totals, means, scatters = _moments(X, weights, _products_about)
    return totals, means, (scatters + scatters.mT) / 2


def _moments(
    X: Any, weights: Any, second: Callable[[Any, Any, Array], tuple[Array, Array]]
) -> tuple[Array, Array, Array]:
    """`second` gives the centred sums, and whether each component's have lost digits."""
    totals = to_host(namespace(X).sum(weights.T, axis=1))

    def about(origin: Array, own: slice) -> tuple[Array, Array, Array]:
        rows, shares = X - beside(X, origin), weights[:, own].T
        sums = to_host(shares @ rows)
        excess = divide(sums, np.sqrt(totals[own, None]))
        return origin + divide(sums, totals[own, None]), *second(rows, shares, excess)

    some = np.linspace(0, X.shape[0] - 1, _GUESS_ROWS, dtype=np.intp)
    guess = np.median(to_host(namespace(X).take(X, beside(X, some), axis=0)), axis=0)
    means, centred, is_lossy = about(guess, slice(0, len(totals)))
    for k in np.flatnonzero(is_lossy).tolist():
        for _ in range(_MOST_ROUNDS):
            origin = means[k].copy()
            [means[k]], [centred[k]], [is_still] = about(origin, slice(k, k + 1))
            if not is_still or (means[k] == origin).all():
                break
    return totals, means, centred


def _squares_about(rows: Any, shares: Any, excess: Array) -> tuple[Array, Array]:
    raw = to_host(shares @ (rows * rows))
    centred = raw - excess**2
    return centred, (raw > _CANCELLATION * centred).any(axis=1)


def _products_about(rows: Any, shares: Any, excess: Array) -> tuple[Array, Array]:
    xp, (count, width) = namespace(rows), excess.shape
    columns, total = contiguous(rows.T), 0.0
    for span in device_spans(rows.shape[0], count * width):
        weighted = shares[:, None, span] * columns[None, :, span]
        total = total + xp.reshape(weighted, (count * width, -1)) @ rows[span, :]
    raw = to_host(total).reshape(count, width, width)
    centred = raw - excess[:, :, None] * excess[:, None]
    is_lossy = raw.diagonal(0, 1, 2) > _CANCELLATION * centred.diagonal(0, 1, 2)
    return centred, is_lossy.any(axis=1)


def softmax(log_densities: Any, log_priors: Array, weights: Any) -> tuple[Any, Any, Array]:
    """Weighted responsibilities (n, K), each row's log normaliser (n,), and the sums (K,)."""
    xp = namespace(log_densities)
    joint = log_densities.T + beside(log_densities, log_priors[:, None])
    peaks = xp.max(joint, axis=0)
    is_possible = xp.isfinite(peaks)
    shares = xp.exp(joint - xp.where(is_possible, peaks, 0.0))
    totals = xp.where(is_possible, xp.sum(shares, axis=0), 1.0)
    shares *= (1.0 if weights is None else weights) / totals
    return shares.T, peaks + xp.log(totals), to_host(xp.sum(shares, axis=1))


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
