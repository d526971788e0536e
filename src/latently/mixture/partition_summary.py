"""From mixtures that were drawn from a posterior, to co-clustering and one summary of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.linalg import inner_products
from latently._core.softmax import softmax
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Family
from latently.distributions.mixing import Mixed, MixedStatistics, Mixing, memberships
from latently.distributions.mixing_gibbs import informative

_JUDGED_ROWS, _SHORTLIST = 500, 5
_DRAWS_AT_ONCE = 25
_NEGLIGIBLE = 1e-9
_REFINEMENTS = 3


def co_clustering(family: Family, mixtures: Sequence[Mixed], X: Array) -> Array:
    """The probability that two rows share a cluster, (n, n). Given a draw, rows are independent."""
    together = np.zeros((len(X), len(X)))
    for first in range(0, len(mixtures), _DRAWS_AT_ONCE):
        shares = np.hstack([_shares(family, m, X) for m in mixtures[first:][:_DRAWS_AT_ONCE]])
        shares = np.where(shares > _NEGLIGIBLE, shares, 0.0)[:, shares.max(axis=0) > _NEGLIGIBLE]
        together += inner_products(shares.T)
    together /= len(mixtures)
    np.fill_diagonal(together, 1.0)
    return np.minimum(together, 1.0, out=together)


def _shares(family: Family, mixed: Mixed, X: Array) -> Array:
    return softmax(family.log_density(mixed.components, X), mixed.log_weights).responsibilities


def summarise(
    family: ConjugateFamily, mixtures: Sequence[Mixed], table: Table, rng: np.random.Generator
) -> Mixed:
    """The clustering nearest to the posterior's, with its parameters, by falling weight.

    Nearness is Wade and Ghahramani's (2018) bound on the expected variation of information, which
    does not reward tiny clusters.
    """
    X = table.read(rng.permutation(len(table))[:_JUDGED_ROWS])
    together = co_clustering(family, mixtures, X)

    def loss(mixed: Mixed) -> float:
        labels = _shares(family, mixed, X).argmax(axis=1)
        members = memberships(labels, np.ones(len(X)), len(mixed.weights))
        company = (together @ members)[np.arange(len(X)), labels]
        return float(np.sum(np.log(members.sum(axis=0)[labels]) - 2 * np.log(company)))

    # The judged rows cannot see a stray cluster elsewhere, so the shortlist's simplest wins.
    shortlist = sorted(mixtures, key=loss)[: _SHORTLIST if len(table) > len(X) else 1]
    refined = (_refined(family, mixed, table) for mixed in shortlist)
    return min(refined, key=lambda mixed: len(mixed.weights))


def _refined(family: ConjugateFamily, mixed: Mixed, table: Table) -> Mixed:
    """Rid of the draw's noise: the typical parameters given each row's likeliest cluster."""
    for _ in range(_REFINEMENTS):
        count, parts = len(mixed.weights), []
        for block in table.blocks(count):
            labels = _shares(family, mixed, block.X).argmax(axis=1)
            shares = memberships(labels, informative(block.X), count)
            statistics = family.statistics(block.X, shares, mixed.components)
            parts.append(MixedStatistics(shares.sum(axis=0), statistics))
        total = sum(parts[1:], parts[0])
        typical = family._typical(family._update(total.components))
        means = family.moments(typical)[0].astype(np.float32)  # to order clusters of one size
        order = np.lexsort([*means.T[::-1], -total.counts])[: np.count_nonzero(total.counts)]
        weighted = Mixed(total.counts / total.counts.sum(), typical)
        mixed = Mixing(family, count).reordered(weighted, order)
    return mixed


def pool(family: Family, draws: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """All the draws as one mixture, in which what a draw's components shared is each one's own."""

    def joined(name: str) -> Any:
        parts = [draw[name] for draw in draws]
        if name in family.shared_names():
            return np.repeat(parts, [len(draw["weights"]) for draw in draws], axis=0)
        if isinstance(parts[0], list):
            return [np.concatenate(column) for column in zip(*parts, strict=True)]
        return np.concatenate(parts)

    return {name: joined(name) for name in draws[0]} | {"weights": joined("weights") / len(draws)}
