"""Blocks of features, which may be dense, sparse or on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.centred import Centred
from latently._core.design import Design
from latently._core.devices import as_float64, beside, namespace
from latently._core.moments import Moments
from latently._core.roots import column_squares
from latently._core.scatter import block_moments, centred_rows
from latently._core.sparse import is_sparse, sparse_blocks
from latently._core.table import Block, Table
from latently.linear.sparse_loops import add_squares, centred_products

_DENSE_SHARE = 0.2  # of cells that are not zero, from which dense products are quicker
MANY_LABELS = 10  # a column, past which sparse rows win even against a large matrix product


class Features(Design):
    """A design whose features are sparse if labels are many."""

    def expand(self, X: Array, usual: Array | None = None) -> Any:
        """`Design.expand`, perhaps as a CSR array."""
        return self.stored(X) if usual is None and self.is_sparse else super().expand(X, usual)

    def about(self, X: Any, centre: Array) -> tuple[Any, Array]:
        """Features less the centre, as two terms."""
        return self.stored_about(X, centre) if self.is_sparse else (self.expand(X), centre)

    def centred(self, X: Any, centre: Array, usual: Array | None = None) -> Centred:
        """Features less the centre. Indicators have no digits to lose, and so may stay sparse."""
        if usual is None and self.has_more_labels_than(MANY_LABELS):
            return Centred(*self.stored_about(X, centre))
        features = as_float64(dense(super().expand(X, usual)))
        return Centred(features - beside(features, centre))


def feature_blocks(
    table: Table, design: Features, cells: int, *, stay_sparse: bool = False
) -> Sequence[Block]:
    """Blocks of about this many features: stored ones, if sparse rows are to stay so."""
    if stay_sparse and design.is_sparse:
        return table.views(0, 4 * max(cells, 32 * design.width))
    if stay_sparse and is_sparse(table):
        return sparse_blocks(table, max(cells, 32 * design.width) // 2)
    return table.views(design.width - len(table.schema.names), cells)


def dense(X: Any) -> Any:
    """The rows as an array."""
    return X.toarray() if scipy.sparse.issparse(X) else X


def sparse_cells(X: Any, weights: Array | None) -> tuple[Array, Array, Array, Array]:
    """Sparse rows and their weights, as the compiled loops take them."""
    return (
        X.indptr,
        X.indices,
        read_only(X.data),
        np.ones(X.shape[0]) if weights is None else weights,
    )


def feature_moments(X: Any, weights: Any = None, y: Any = None) -> Moments:
    """`block_moments` for sparse rows too."""
    if not scipy.sparse.issparse(X) or X.nnz > _DENSE_SHARE * X.shape[0] * X.shape[1]:
        return block_moments(dense(X), weights, y)
    size, cells = X.shape[1], sparse_cells(X, weights)
    weights = cells[-1]
    total, extra = weights.sum(), np.empty((X.shape[0], 0)) if y is None else y
    with np.errstate(all="ignore"):
        # Products are centred afterwards, which is harmless in a column that is mostly zero.
        mean = np.append(weights @ X / (total or 1.0), np.zeros(extra.shape[1]))
        scatter = np.zeros((len(mean), len(mean)))
        centred_products(*cells, total, mean, scatter)
        # The other columns, and the targets, are centred first.
        far = np.flatnonzero(total * mean[:size] ** 2 > scatter.diagonal()[:size])
        places = np.append(far, np.arange(size, len(mean)))
        if len(places):
            columns = X[:, far].toarray() if len(far) else np.empty((X.shape[0], 0))
            mean[places], rows = centred_rows(columns, weights, extra)
            weighted = rows * np.sqrt(weights)[:, None]
            scatter[:size, places] = X.T @ weighted - np.outer(mean[:size], weighted.sum(axis=0))
            scatter[places] = scatter[:, places].T
            scatter[np.ix_(places, places)] = rows.T @ rows
    return Moments(np.array([total]), mean[None], scatter[None])


def column_spreads(X: Any, weights: Any = None) -> Moments:
    """Each column's own weight, mean and centred sum of squares, all (1, d)."""
    total = float(X.shape[0] if weights is None else namespace(weights).sum(weights))
    with np.errstate(all="ignore"):
        if scipy.sparse.issparse(X):
            mean, squares = _sparse_spreads(X, weights)
        else:
            mean, rows = centred_rows(X, weights)
            squares = column_squares(rows)
    return Moments(np.full((1, len(mean)), total), mean[None], squares[None])


def _sparse_spreads(X: Any, weights: Array | None) -> tuple[Array, Array]:
    """Sums about the mean over the stored cells, and then over the zeros."""
    cells = sparse_cells(X, weights)
    weights = cells[-1]
    total, (held, squares) = weights.sum(), np.zeros((2, X.shape[1]))
    mean = weights @ X / (total or 1.0)
    add_squares(*cells, mean, held, squares)
    return mean, squares + np.where(held < (1 - 1e-12) * total, total - held, 0.0) * mean**2
