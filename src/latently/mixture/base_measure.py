"""The prior on each cluster of a Dirichlet process, which decides what a new cluster must pay.

Under a weak prior a covariance costs in proportion to d², or to d if diagonal, so columns of noise
outweigh those that part the clusters. Where clusters are seen to spread alike, the prior says so.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, divide
from latently._core.moments import column_moments
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.independent import placed_families
from latently.distributions.mixing import memberships
from latently.mixture.partition_gibbs import PartitionChain
from latently.mixture.partition_search import search

_MANY_COLUMNS, _PILOT_ROWS = 5, 2000
_STRENGTHS = (1, 4, 16, 64)  # rows for each column, that the common spread may be worth
_MEAN_WEIGHT = 0.02
_LEAST_ROWS = 10  # in a cluster that counts: a tied covariance also parts off every stray row


def base_measure(family: Family, table: Table, rng: np.random.Generator) -> ConjugateFamily:
    """The prepared family, checked, and with its weak priors made fit for counting clusters."""
    family._check_sampling()
    if not all(isinstance(group, ConjugateFamily) for group, _ in placed_families(family)):
        raise ValueError("A Dirichlet process mixture needs the library's conjugate families.")
    family, widest = cast(ConjugateFamily, family), 0
    for group, _ in _weak_gaussians(family):
        size, weak = group.n_columns, group._prior
        if group.form.dense:  # the weak scale is far below a cluster's own, which adds to the cost
            group._prior = replace(weak, scale=np.clip(size**2 / 4, 1, 4 * (size + 2)) * weak.scale)
        widest = max(widest, size)
    if widest >= _MANY_COLUMNS:
        family = _chosen(family, table.take(rng.permutation(len(table))[:_PILOT_ROWS]), rng)
    family._mute_thin_directions(table)
    return family


def _weak_gaussians(family: Family) -> Iterator[tuple[Gaussian, slice]]:
    for group, places in placed_families(family):
        if isinstance(group, Gaussian) and not group.form.spherical and group.prior == "weak":
            yield group, places


def _chosen(family: ConjugateFamily, table: Table, rng: np.random.Generator) -> ConjugateFamily:
    """The family as it is, unless a tied covariance finds more clusters, and those hold up.

    They must beat the family's own, with each partition under the prior that suits it best.
    """
    settings = family.get_params().items()
    forms = [name for name, v in settings if name.endswith("covariance_type") and v == "full"]
    tied = clone(family).set_params(**dict.fromkeys(forms, "tied")).prepare(table)
    for group, places in _weak_gaussians(tied):
        if group.form.dense:
            group._prior = replace(group._prior, mean_weight=np.full(1, _MEAN_WEIGHT))
        else:  # no form ties diagonal ones, so a firm prior stands in
            _expect_alike(group, table.read()[:, places], np.ones((len(table), 1)), _STRENGTHS[-1])
    own, finer = _chain(family, table, rng), _chain(tied, table, rng)
    search(own, rng)
    search(finer, rng)
    own_count, finer_count = (sum(np.bincount(c.labels) >= _LEAST_ROWS) for c in (own, finer))
    if finer_count <= own_count:
        return family

    def height(candidate: ConjugateFamily, labels: Array) -> float:
        chain = _chain(candidate, table, rng)
        chain.labels = labels
        return chain.log_posterior()

    def suited(labels: Array) -> tuple[float, ConjugateFamily]:
        candidates = [family, *(_alike(family, table, labels, s) for s in _STRENGTHS)]
        return max(((height(c, labels), c) for c in candidates), key=lambda pair: pair[0])

    finer_height, candidate = suited(finer.labels)
    return candidate if finer_height > suited(own.labels)[0] else family


def _chain(family: ConjugateFamily, table: Table, rng: np.random.Generator) -> PartitionChain:
    family = copy.deepcopy(family)
    family._mute_thin_directions(table)
    return PartitionChain(family, X := table.read(), family.features(X, np.ones(len(X))), 1.0, rng)


def _alike(family: ConjugateFamily, table: Table, labels: Array, strength: int) -> ConjugateFamily:
    """A copy that expects of every cluster the variances within these ones."""
    family, X = copy.deepcopy(family), table.read()
    shares = memberships(labels, np.ones(len(X)), int(labels.max()) + 1)
    for group, places in _weak_gaussians(family):
        _expect_alike(group, X[:, places], shares, strength)
    return family


def _expect_alike(group: Gaussian, X: Array, shares: Array, strength: int) -> None:
    within, weak = column_moments(X, shares), group._prior
    variances = divide(within.scatter.sum(axis=0), within.weight.sum(axis=0))
    rows = strength * group.n_columns
    # The prior mean counts as a row, which must not widen a distant cluster.
    distances = divide((within.mean - weak.mean) ** 2 * (within.weight > 0), variances)
    farthest = distances.sum(axis=1).max() if group.form.dense else distances.max(axis=0)
    group._prior = replace(
        weak,
        mean_weight=1 / np.maximum(farthest, 1 / _MEAN_WEIGHT)[None],
        dof=weak.dof + rows,
        scale=weak.scale + rows * group.form.from_variances(variances[None]),
    )
