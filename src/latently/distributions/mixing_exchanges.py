"""Mixtures that come of a fit by joining two components, and parting another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from latently._core.arrays import divide
from latently._core.design import Design
from latently._core.softmax import softmax
from latently._core.table import Block, Table
from latently.distributions.mixing import Mixed
from latently.inference.exchanges import Exchange, exchanges
from latently.inference.subsample import Landmarks, subsample

if TYPE_CHECKING:
    from latently.distributions.family import Family

_POWER = 3  # of a squared distance, under which a rare cluster outweighs all the tails


def exchanged(family: Family, fit: Mixed, rows: Block) -> Iterator[tuple[Exchange, Mixed]]:
    """Each promising exchange, with the mixture after one M-step on these rows."""
    X, weights, count = rows.X, rows.row_weights, len(fit.weights)
    chances = softmax(family.log_density(fit.components, X), fit.log_weights).responsibilities
    shares, filled, gaps = chances * weights[:, None], X, np.isnan(X)
    if gaps.any():  # the features would have them at the overall mean, which looks like a cluster
        with suppress(NotImplementedError):
            filled = X.copy(order="F")
            filled[gaps] = family.fill_gaps(fit.components, X, chances)[0]
    for exchange in exchanges(family.features(filled, weights), shares):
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
    try:
        means, variances = family.moments(fit.components)
    except NotImplementedError:
        return subsample(table, size, rng)[0]
    if means.shape[1] > len(table.schema.names):  # labels have the moments of their indicators
        firsts = np.unique(Design(table.schema).sources, return_index=True)[1]
        means, variances = means[:, firsts], variances[:, firsts]
    is_number = np.array([name not in table.schema.categories for name in table.schema.names])
    scales = divide(is_number, np.sqrt(variances * max(is_number.sum(), 1)))
    rarities = 1 / np.maximum(len(means) * fit.weights, 1e-12)
    landmarks = Landmarks(np.array(means, order="C"), np.array(scales, order="C"), rarities, _POWER)
    return subsample(table, size, rng, remote_from=landmarks)[0]
