"""Which two columns to draw."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import softmax

from latently._core.arrays import Array, divide

_MOST_CANDIDATES = 12  # columns among which the best pair is sought


def most_telling_pair(values: Array, groups: Array) -> tuple[int, int]:
    """The two columns of complete rows on which the groups overlap least."""
    values = values - values.mean(axis=0)
    values = divide(values, values.std(axis=0))
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shares = (groups == np.arange(len(sizes))[:, None]) / sizes[:, None]

    def overlap(subset: Sequence[int]) -> float:
        """The share of rows that a Gaussian for each group would put in another.

        A bound from the Gaussians alone would favour a column that is constant in some groups.
        """
        apart = values[:, subset] - (shares @ values[:, subset])[:, None]
        spreads = (apart * shares[..., None]).mT @ apart + 1e-2 * np.eye(len(subset))
        distances = (apart @ np.linalg.inv(spreads) * apart).sum(axis=2)
        heights = np.log(sizes) - 0.5 * (np.linalg.slogdet(spreads)[1] + distances.T)
        return float(softmax(heights, axis=1)[shares.T == 0].sum())

    candidates = sorted(range(values.shape[1]), key=lambda j: overlap([j]))[:_MOST_CANDIDATES]
    return min(combinations(sorted(candidates), 2), key=overlap)
