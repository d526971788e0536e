"""Where a chain over partitions starts: found by greedy splits and merges."""

import itertools
import math

import numpy as np

from latently._core.arrays import Array, divide
from latently.mixture.partition_gibbs import PartitionChain

_ROUNDS, _SWEEPS, _SPLITS, _FORCED_LEVELS = 20, 3, 4, 2
_PATIENCE = 2  # rounds without a new cluster; one alone misses a split in twenty
_JUDGED_ROWS = 1000


def search(chain: PartitionChain, rng: np.random.Generator) -> None:
    """Divide the chain's one cluster until the count stops rising."""
    most, n_idle = 1, 0
    for _ in range(_ROUNDS):
        _split_each(chain, rng)
        _merge_neighbours(chain)
        if chain.n_clusters <= most:
            _overshoot(chain, rng)
        most, n_idle = max(chain.n_clusters, most), (n_idle + 1) * (chain.n_clusters <= most)
        if n_idle == _PATIENCE:
            break
    _split_each(chain, rng)  # greed joins clusters that overlap


def _overshoot(chain: PartitionChain, rng: np.random.Generator) -> None:
    """Split all, and merge back: one cut through several groups may not pay, where two do."""
    labels, alpha, height = chain.labels.copy(), chain.alpha, chain.log_posterior()
    for _ in range(_FORCED_LEVELS):
        for cluster in range(chain.n_clusters):
            _split(chain, cluster, 0, rng, math.inf)
    _settle(chain)
    _merge_neighbours(chain)
    _settle(chain)
    chain.alpha = alpha
    if chain.log_posterior() < height:
        chain.labels = labels


def _split_each(chain: PartitionChain, rng: np.random.Generator) -> None:
    for cluster, attempt in itertools.product(range(chain.n_clusters), range(_SPLITS)):
        # Among many columns, one alone may show the groups.
        _split(chain, cluster, attempt // 2 if attempt % 2 else None, rng, 0.0)
    _settle(chain)


def _split(
    chain: PartitionChain, cluster: int, rank: int | None, rng: np.random.Generator, bonus: float
) -> None:
    """Along all the features, or along the one that has this `rank` among the most divided."""
    rows = rng.permutation(np.flatnonzero(chain.labels == cluster))
    points, along = chain.features[rows], np.arange(chain.features.shape[1])
    if rank is not None:
        along = _most_divided(points[:_JUDGED_ROWS])[rank : rank + 1]
    # The far row is likely to lie in any small group that this cluster has swallowed.
    pulls = ((points[:, along] - points[0, along]) ** 2).sum(axis=1) ** 2
    if pulls.any():
        chain.split(rows[0], rng.choice(rows, p=pulls / pulls.sum()), along, bonus)


def _settle(chain: PartitionChain) -> None:
    for _ in range(_SWEEPS):
        chain.reassign()


def _merge_neighbours(chain: PartitionChain) -> None:
    """Offer each cluster to its two nearest, until none is taken."""
    count = math.inf
    while chain.n_clusters < count:
        count, labels = chain.n_clusters, chain.labels
        sizes, members = np.bincount(labels), np.unique(labels, return_index=True)[1]
        centres = np.array([np.bincount(labels, column) / sizes for column in chain.features.T]).T
        for member, centre in zip(members, centres, strict=True):
            for other in members[np.argsort(((centres - centre) ** 2).sum(axis=1))[1:3]]:
                chain.merge_if_better(member, other)


def _most_divided(points: Array) -> Array:
    """The columns, by how much of their variance one cut explains. Two-valued ones come last."""
    ordered, size = np.sort(points - points.mean(axis=0), axis=0), len(points)
    below = np.arange(1, size)[:, None]
    between = size * np.cumsum(ordered, axis=0)[:-1] ** 2 / (below * (size - below))
    explained = divide(between.max(axis=0, initial=0), (ordered**2).sum(axis=0))
    return np.argsort(-explained * (explained < 1 - 1e-9), kind="stable")
