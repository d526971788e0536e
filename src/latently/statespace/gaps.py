"""Gaps: what a row's observed cells say of its missing ones, and how states grow unseen."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import matrix_balance

from latently._core.arrays import Array, log
from latently.inference.kalman.system import pseudo_inverse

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
    if np.count_nonzero(cov) > np.count_nonzero(np.diagonal(cov, axis1=-2, axis2=-1)):
        patterns, rows = seen, np.arange(len(seen))
        if cov.ndim == 2:
            keys = np.packbits(seen, axis=1).copy(order="C").view(f"V{-(-p // 8)}").ravel()
            _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
            patterns = seen[firsts]
        both = patterns[:, :, None] & patterns[:, None, :]
        weights = cov @ (pseudo_inverse(cov * both) * both)
        regression = np.where(seen[:, :, None], regression, weights[rows])
    return regression, (cov - regression @ cov) * ~seen[:, None, :]


def log_growth(transition: Array, n_moves: int) -> float:
    """The logarithm of the most that a run of the first moves magnifies a state, in any units.

    `transition` is one matrix, or has an entry a step. Matrices that each shrink every state in the
    long run can still grow one between them, so it is their products that count.
    """
    if transition.ndim == 2:
        return n_moves * max(_log_radius(transition), 0.0)
    moves = transition[1 : n_moves + 1]
    units = matrix_balance(abs(moves).sum(axis=0), permute=False, separate=True)[1][0]
    product, size, most = np.eye(len(units)), 0.0, 0.0
    for move in moves * units / units[:, None]:
        product = move @ product
        size += float(log(peak := abs(product).sum(axis=1).max()))
        if size <= 0:  # a run that starts here will outgrow this one
            product, size = np.eye(len(units)), 0.0
            continue
        product /= peak
        most = max(most, size + _log_radius(product)) if size > most else most
    return most


def _log_radius(matrix: Array) -> float:
    return float(log(abs(np.linalg.eigvals(matrix)).max()))
