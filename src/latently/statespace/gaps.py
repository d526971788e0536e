"""What a row's observed cells say of its missing ones."""

from collections.abc import Iterator

import numpy as np

from latently._core.arrays import Array
from latently.inference.kalman.system import is_diagonal, pseudo_inverse

_BATCH_CELLS = 2**19


def batches(steps: Array, size: int) -> Iterator[Array]:
    """The steps in runs for which matrices of this size take little memory."""
    length = max(_BATCH_CELLS // size**2, 1)
    return (steps[start : start + length] for start in range(0, len(steps), length))


def noise_given_seen(cov: Array, seen: Array) -> tuple[Array, Array]:
    """For rows of noise v with this covariance, H and S such that v is N(H v, S) given `seen`.

    H (T, p, p) is zero in the columns of missing cells.
    """
    p = seen.shape[1]
    regression = seen[:, :, None] * np.eye(p)
    if not is_diagonal(cov):
        patterns, rows = seen, np.arange(len(seen))
        if cov.ndim == 2:
            keys = np.packbits(seen, axis=1).copy(order="C").view(f"V{-(-p // 8)}").ravel()
            _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
            patterns = seen[firsts]
        both = patterns[:, :, None] & patterns[:, None, :]
        weights = cov @ (pseudo_inverse(cov * both) * both)
        regression = np.where(seen[:, :, None], regression, weights[rows])
    return regression, (cov - regression @ cov) * ~seen[:, None, :]
