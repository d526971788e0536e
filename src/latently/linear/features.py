"""Blocks of features, which may be dense, sparse or on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.devices import namespace, to_host
from latently._core.moments import Moments
from latently._core.scatter import block_moments, centred_rows
from latently._core.table import Block, Table

_DENSE_SHARE = 0.1  # of cells that are not zero, from which dense products are quicker


def feature_blocks(
    table: Table, design: Design, cells: int, *, stay_sparse: bool = False
) -> Sequence[Block]:
    """Blocks that expand to about this many cells, of which sparse rows may hold only some."""
    rows: Any = getattr(table, "values", None)
    if stay_sparse and scipy.sparse.issparse(rows) and not _is_crowded(rows):
        cells = cells * len(table) * design.width // max(rows.nnz, 1)
    return table.views(design.width - len(table.schema.names), cells)


def dense(X: Any) -> Any:
    """The rows as an array."""
    return X.toarray() if scipy.sparse.issparse(X) else X


def feature_moments(X: Any, weights: Any = None, y: Any = None) -> Moments:
    """`block_moments` for sparse rows too."""
    if not scipy.sparse.issparse(X) or _is_crowded(X):
        return block_moments(dense(X), weights, y)
    weights = np.ones(X.shape[0]) if weights is None else weights
    rows = X.astype(np.float64) if y is None else scipy.sparse.hstack([X, y], "csr", np.float64)
    total = weights.sum()
    with np.errstate(all="ignore"):
        # Products are centred afterwards, which is harmless in a column that is mostly zero.
        mean, squares = weights @ rows / (total or 1.0), weights @ rows.power(2)
        far = np.flatnonzero(total * mean**2 > squares / 2)
        scatter = (rows.T.tocsr() @ (rows * weights[:, None]).tocsr()).toarray()
        scatter -= np.outer(total * mean, mean)
        if len(far):
            _centre_first(rows, weights, far, mean, scatter)
    return Moments(np.array([total]), mean[None], scatter[None])


def _centre_first(rows: Any, weights: Array, far: Array, mean: Array, scatter: Array) -> None:
    """Mend the moments of the columns that lie far from zero."""
    columns = rows[:, far].toarray()
    own = block_moments(columns, weights)
    mean[far] = own.mean[0]
    weighted = (columns - mean[far]) * weights[:, None]
    scatter[:, far] = rows.T @ weighted - np.outer(mean, weighted.sum(axis=0))
    scatter[far] = scatter[:, far].T
    scatter[np.ix_(far, far)] = own.scatter[0]


def _is_crowded(X: Any) -> bool:
    return bool(X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1])


def column_spreads(X: Any, weights: Any = None) -> tuple[Array, Array]:
    """Each column's mean and centred sum of squares."""
    if not scipy.sparse.issparse(X):
        mean, rows = centred_rows(X, weights)
        return mean, to_host(namespace(rows).sum(rows * rows, axis=0))
    weights = np.ones(X.shape[0]) if weights is None else weights
    total, width = weights.sum(), X.shape[1]
    held, mean = np.repeat(weights, np.diff(X.indptr)), weights @ X / (total or 1.0)
    squares = np.bincount(X.indices, held * (X.data - mean[X.indices]) ** 2, width)
    zeros = total - np.bincount(X.indices, held, width)
    return mean, squares + np.where(zeros > 1e-12 * total, zeros, 0.0) * mean**2
