"""Mixtures that come of a fit by joining two components, and parting another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.column_values import is_whole
from latently._core.design import Design
from latently._core.row_scores import weighted_total
from latently._core.softmax import softmax
from latently._core.table import Block, Table
from latently.distributions.mixing import Mixed
from latently.inference.exchanges import Exchange, exchanges
from latently.inference.subsample import Landmarks, subsample

if TYPE_CHECKING:
    from latently.distributions.family import Family

_MOST_JUDGED = 12
_POWER = 3  # of a squared distance, under which a rare cluster outweighs all the tails


def exchanged(family: Family, fit: Mixed, rows: Block) -> list[tuple[Exchange, Mixed]]:
    """Promising exchanges with their mixtures, the likeliest first.

    What they promise as Gaussians says little of labels or counts, so the family judges them.
    """

    def log_likelihood(mixed: Mixed) -> float:
        log_densities = family.log_density(mixed.components, rows.X)
        by_row = softmax(log_densities, mixed.log_weights).log_totals
        return weighted_total(by_row, rows.weights)

    are_discrete = family._gaussian_shape() is None and is_whole(rows.X.ravel("K"))
    found = list(islice(_after_one_step(family, fit, rows, are_discrete), _MOST_JUDGED))
    least = log_likelihood(fit) if are_discrete else -np.inf  # the only test that those have had
    judged = sorted(((log_likelihood(pair[1]), pair) for pair in found), key=itemgetter(0))
    return [pair for height, pair in reversed(judged) if height > least]


def _after_one_step(
    family: Family, fit: Mixed, rows: Block, are_discrete: bool
) -> Iterator[tuple[Exchange, Mixed]]:
    X, weights, count = rows.X, rows.row_weights, len(fit.weights)
    chances = softmax(family.log_density(fit.components, X), fit.log_weights).responsibilities
    shares, filled, gaps = chances * weights[:, None], X, np.isnan(X)
    if gaps.any():  # the features would have them at the overall mean, which looks like a cluster
        with suppress(NotImplementedError):
            filled = X.copy(order="F")
            filled[gaps] = family.fill_gaps(fit.components, X, chances)[0]
    telling = shares * family._precisions(filled) if are_discrete else shares
    for exchange in exchanges(family.features(filled, weights), telling, are_discrete):
        _, freed, heir, parted, moved = exchange
        members, order = shares.copy(order="F"), np.arange(count)
        members[:, heir] += members[:, freed]
        members[:, freed], members[moved], order[freed] = 0.0, 0.0, parted
        members[moved, freed] = weights[moved]
        values = family.rearrange(family.export(fit.components), itemgetter(order))
        like = family.assemble(values, fit.components)
        components = family.estimate(family.statistics(X, members, like), like, ())
        yield exchange, Mixed(members.sum(axis=0) / weights.sum(), components)


def favouring_misfits(
    family: Family, fit: Mixed, table: Table, size: int, rng: np.random.Generator
) -> Table:
    """A subsample with many of the rows that lie far from the fit's larger components."""
    favoured = None
    if table.is_in_memory and family._gaussian_shape() is None:  # distances then tell too little
        favoured = np.concatenate(
            [_rarities(family, fit, b.X) for b in table.blocks(len(fit.weights))]
        )
    try:
        means, variances = family.moments(fit.components)
    except NotImplementedError:
        return subsample(table, size, rng, favoured)[0]
    if means.shape[1] > len(table.schema.names):  # labels have the moments of their indicators
        firsts = np.unique(Design(table.schema).sources, return_index=True)[1]
        means, variances = means[:, firsts], variances[:, firsts]
    is_number = np.array([name not in table.schema.categories for name in table.schema.names])
    scales = divide(is_number, np.sqrt(variances * max(is_number.sum(), 1)))
    rarities = 1 / np.maximum(len(means) * fit.weights, 1e-12)
    landmarks = Landmarks(np.array(means, order="C"), np.array(scales, order="C"), rarities, _POWER)
    return subsample(table, size, rng, favoured, landmarks)[0]


def _rarities(family: Family, fit: Mixed, X: Array) -> Array:
    """Odds under which the smaller a component is, the more of its rows are drawn."""
    chances = softmax(family.log_density(fit.components, X), fit.log_weights).responsibilities
    return chances @ np.maximum(fit.weights, 1e-4) ** -1.5
