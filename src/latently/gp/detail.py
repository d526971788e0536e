"""Detail along a column or two, which a fit with long length scales in all takes for noise."""

import math
from collections.abc import Callable

import numpy as np

from latently._core.arrays import Array
from latently._core.linalg import threads_for
from latently.gp.ascent import Summit
from latently.gp.search import Search
from latently.gp.solver import Objective
from latently.gp.space import Prospect, Space

_EVIDENT = 4.0  # standard errors
_SHORTER = np.log([3, 9, 27])  # than the usual length
_MOST_ROUNDS = 3


def with_detail(
    search: Search, objective: Objective, X: Array, errors_of: Callable[[Space], Array], top: Summit
) -> Summit:
    """A higher summit, if rows that are neighbours in a column or two have like errors, (n, C)."""
    prospect = search.prospect
    places, columns = _lengths_by_column(prospect, X)
    if not len(places):
        return top
    with threads_for(len(X)):
        for _ in range(_MOST_ROUNDS):
            errors = errors_of(prospect.space.at(top.theta))
            errors = errors - errors.mean(axis=0)
            errors /= math.sqrt(np.vdot(errors, errors) / errors.size) + 1e-300
            suspects = [_likest_column(columns, errors), _likest_pair(columns, errors)]
            starts = [
                start
                for score, own in suspects
                if score > _EVIDENT
                for start in _shortened(prospect, top.theta, places[own])
            ]
            before, top = top, search.bettered(objective, len(X), top, starts)
            if top.value < before.value + 1:
                break
    return top


def _likest_column(columns: Array, errors: Array) -> tuple[float, list[int]]:
    """The column in whose order standardised errors follow each other most, and its z-score."""
    ordered = errors[columns.argsort(axis=1, kind="stable")]
    products = np.einsum("dnc,dnc->d", ordered[:, 1:], ordered[:, :-1])
    return products.max() / math.sqrt(errors.size), [int(products.argmax())]


def _likest_pair(columns: Array, errors: Array) -> tuple[float, list[int]]:
    """The same for two columns, by the products of errors within the cells of their grid."""
    count, n_rows = columns.shape
    side = math.ceil(1.15 * n_rows ** (1 / 3))
    bins = np.array([np.sort(own).searchsorted(own) for own in columns]) * side // n_rows
    best, squares = (0.0, [0, 1]), np.vdot(errors, errors)
    for first in range(count - 1):
        grids = np.arange(count - first - 1)
        cells = ((grids[:, None] * side + bins[first]) * side + bins[first + 1 :]).ravel()
        weights = [None, *np.tile(errors.T, len(grids))]
        sums = np.array([np.bincount(cells, own, len(grids) * side**2) for own in weights])
        totals = np.square(sums).reshape(len(weights), len(grids), -1).sum(axis=2)
        n_products = (totals[0] - n_rows) * errors.shape[1]
        scores = (totals[1:].sum(axis=0) - squares) / np.sqrt(2 * n_products + 1)
        best = max(best, (scores.max(), [first, first + 1 + int(scores.argmax())]))
    return best


def _shortened(prospect: Prospect, theta: Array, places: Array) -> list[Array]:
    """Starts with those length scales short, and the variances afresh."""
    is_kept = prospect.marks("length_scale") | prospect.marks("period")
    start = np.where(is_kept, prospect.enlivened(theta), prospect.typical)
    is_noise = prospect.marks("noise_variance")  # of which the detail would explain most
    start[is_noise] = np.minimum(start, theta - math.log(10))[is_noise]
    starts = np.tile(start, (len(_SHORTER), 1))
    starts[:, places] = prospect.typical[places] - _SHORTER[:, None]
    return list(starts)


def _lengths_by_column(prospect: Prospect, X: Array) -> tuple[Array, Array]:
    """The places in theta of the length scales that are one of several, and their columns."""
    places, columns, lengths = [], [], prospect.marks("length_scale")
    for part in prospect.space.kernel.parts:
        own = np.flatnonzero(lengths & [other is part for other, _ in prospect.space.owners])
        if len(own) > 1:
            places += own.tolist()
            columns += list(part.own(X).T)
    return np.array(places), np.array(columns)
