"""Where joining two components would free one for a cluster that needs two.

EM cannot make that exchange, and starts by distance seldom do where clusters differ much in size
or in spread. Gains and losses are rough, in nats, as if each part were Gaussian in the features.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array, divide
from latently._core.moments import column_moments
from latently.inference.starts import squared_distances

_FEWEST_ROWS = 8  # on either side of a cut
_BY_CHANCE = 12.0  # nats, for rows of weight one
_MOST_COLUMNS = 16  # that are each tried for a cut
_LEAST_VARIANCE = 1e-12  # as a share of the whole's
_POWER_STEPS = 6
_JOINS_A_CUT = 2


class Exchange(NamedTuple):
    """Component `freed` gives its rows to `heir`, and takes these `rows` of `parted` instead."""

    promise: float
    freed: int
    heir: int
    parted: int
    rows: Array


def exchanges(features: Array, shares: Array, are_discrete: bool) -> list[Exchange]:
    """The most promising first, for a fit that gives rows these weighted `shares` (n, K).

    Discrete features look like no Gaussian, so every cluster is then cut, with no promise.
    """
    cut_of, join = (_widest_cut, _join_distances) if are_discrete else (_best_cut, _join_losses)
    clusters, weights = shares.argmax(axis=1), shares.sum(axis=1)
    members = (np.flatnonzero((clusters == k) & (weights > 0)) for k in range(shares.shape[1]))
    cuts = {
        k: (cut[0], rows[cut[1]])
        for k, rows in enumerate(members)
        if len(rows) >= 2 * _FEWEST_ROWS and (cut := cut_of(features[rows], weights[rows]))
    }
    if not cuts:
        return []
    losses, sizes, found = join(features, shares), shares.sum(axis=0), []
    pairs = np.transpose(np.nonzero(sizes[:, None] < sizes))
    pairs = pairs[losses[*pairs.T].argsort(kind="stable")]
    for parted, (gain, rows) in cuts.items():
        for freed, heir in pairs[pairs[:, 0] != parted][:_JOINS_A_CUT].tolist():
            if are_discrete or gain > losses[freed, heir] / 2:
                found.append(Exchange(gain - losses[freed, heir], freed, heir, parted, rows))
    return sorted(found, key=lambda exchange: -exchange.promise)


def _join_losses(features: Array, shares: Array) -> Array:
    """Of each pair, (K, K)."""
    moments = column_moments(features, shares)
    sizes, means, scatter = shares.sum(axis=0), moments.mean, moments.scatter

    def cost(size: Array, squares: Array) -> Array:
        logs = np.log(divide(squares, size[:, None]) + _LEAST_VARIANCE).sum(axis=1)
        return size * logs / 2 - xlogy(size, size)

    def joined(k: int) -> Array:
        pulls = divide(sizes[k] * sizes, sizes[k] + sizes)[:, None] * (means - means[k]) ** 2
        return cost(sizes[k] + sizes, scatter[k] + scatter + pulls)

    apart = cost(sizes, scatter)
    return np.array([joined(k) for k in range(len(sizes))]) - apart - apart[:, None]


def _join_distances(features: Array, shares: Array) -> Array:
    """Ward's losses, (K, K). Discrete features often have no variance within a cluster."""
    sizes = shares.sum(axis=0)
    means = divide(shares.T @ features, sizes[:, None])
    pulls = divide(sizes[:, None] * sizes, sizes[:, None] + sizes)
    return pulls * squared_distances(means, means)


def _widest_cut(points: Array, weights: Array) -> tuple[float, Array] | None:
    """As `_best_cut`, along the longest axis, where it leaves the least scatter."""
    shares = weights / weights.sum()
    centred = points - shares @ points
    farthest = np.argmax(shares * np.einsum("ij,ij->i", centred, centred))
    along = _along_longest_axis(centred, shares, centred @ centred[farthest])
    order = along.argsort(kind="stable")
    below, sums = np.cumsum([shares[order], (shares * along)[order]], axis=1)[:, :-1]
    gains = divide(sums * sums, below * (1 - below)) * (np.diff(along[order]) > 0)
    return (0.0, order[gains.argmax() + 1 :]) if gains.any() else None


def _best_cut(points: Array, weights: Array) -> tuple[float, Array] | None:
    """Its gain, and the rows on its smaller side. It is Kittler and Illingworth's, on each view."""
    views = _views(points, weights)
    order = views.argsort(axis=1)
    views, weights = np.take_along_axis(views, order, axis=1), weights[order]
    sums = np.cumsum([weights, weights * views, weights * views * views], axis=2)
    whole, below = sums[..., -1:], sums[..., _FEWEST_ROWS - 1 : -_FEWEST_ROWS]

    def cost(size: Array, first: Array, second: Array) -> Array:
        variance = second / size - (first / size) ** 2
        # A side of one value would only collapse.
        variance[~(variance > _LEAST_VARIANCE * whole[2] / whole[0])] = np.nan
        return size * (np.log(variance) / 2 - np.log(size))

    with np.errstate(all="ignore"):
        gains = cost(*whole) - cost(*below) - cost(*(whole - below))
    is_between = np.diff(views)[:, _FEWEST_ROWS - 1 :][:, : gains.shape[1]] > 0
    gains = np.where(is_between & np.isfinite(gains), gains, 0.0)
    view, place = np.unravel_index(gains.argmax(), gains.shape)
    stop = place + _FEWEST_ROWS
    side = slice(stop) if 2 * stop < len(points) else slice(stop, None)
    is_clear = gains[view, place] > _BY_CHANCE * weights[view, side].mean()
    return (float(gains[view, place]), order[view, side]) if is_clear else None


def _views(points: Array, weights: Array) -> Array:
    """The rows along any few columns, the longest axis, the way to the farthest, and outward."""
    shares = weights / weights.sum()
    centred = points - shares @ points
    centred *= divide(1.0, np.sqrt(shares @ (centred * centred)))
    if points.shape[1] == 1:
        return np.vstack([centred.T, abs(centred.T) ** (2 / 3)])
    squares = np.einsum("ij,ij->i", centred, centred)
    towards_farthest = centred @ centred[squares.argmax()]
    along = _along_longest_axis(centred, shares, towards_farthest)
    columns = centred.T if points.shape[1] <= _MOST_COLUMNS else ()
    # The cube root makes a Gaussian's squared distances nearly Gaussian.
    return np.vstack([*columns, along, towards_farthest, np.cbrt(squares)])


def _along_longest_axis(centred: Array, shares: Array, along: Array) -> Array:
    for _ in range(_POWER_STEPS):
        along = centred @ divide((shares * along) @ centred, abs(along).max())
    return along
