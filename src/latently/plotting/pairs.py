"""Which two columns to draw."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from latently._core.arrays import Array, divide

_MOST_CANDIDATES = 12  # columns among which the best pair is sought


def most_telling_pair(values: Array, groups: Array) -> tuple[int, int]:
    """The two columns of complete rows on which the groups overlap least."""
    values = values - values.mean(axis=0)
    values = divide(values, values.std(axis=0))
    members = [values[groups == k] for k in np.unique(groups)]
    means, shares = np.array([m.mean(axis=0) for m in members]), np.array([len(m) for m in members])

    def overlap(subset: Sequence[int]) -> float:
        """Bhattacharyya's bound on the rows that these columns would put in the wrong group."""
        ridge = 1e-3 * np.eye(len(subset))
        spreads = np.array([np.cov(m[:, subset].T, bias=True) + ridge for m in members])
        pooled, apart = (spreads[:, None] + spreads) / 2, means[:, None, subset] - means[:, subset]
        distances = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(pooled), apart)
        roots = np.sqrt(shares * np.sqrt(np.linalg.det(spreads)))
        return float(roots @ (np.exp(-distances / 8) / np.sqrt(np.linalg.det(pooled))) @ roots)

    candidates = sorted(range(values.shape[1]), key=lambda j: overlap([j]))[:_MOST_CANDIDATES]
    return min(combinations(sorted(candidates), 2), key=overlap)
