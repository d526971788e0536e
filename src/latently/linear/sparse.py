"""Least squares and ridge for sparse matrices with too many columns to factorise."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from latently._core.arrays import Array, divide
from latently._core.errors import ConvergenceWarning, warn
from latently._core.moments import Moments
from latently._core.scatter import block_moments
from latently._core.table import Block, Table
from latently._core.workers import Workers, add_pairs
from latently.linear.features import Features, column_spreads, feature_blocks, sparse_cells
from latently.linear.sparse_loops import add_image

_TOLERANCE = 1e-11


def sparse_ridge(
    table: Table, design: Features, penalties: Array, has_intercept: bool, workers: Workers
) -> tuple[Array, Array]:
    """The means of features and targets, and the coefficients (d, m), by conjugate gradients."""
    blocks = feature_blocks(table, design, 2**19, stay_sparse=True)
    moments = workers.fold(
        lambda block: column_spreads(design.expand(block.X), block.weights), blocks
    )
    levels = workers.fold(_target_moments, blocks).mean[0]
    mean, size = moments.mean[0], design.width
    centre = mean * has_intercept
    squares = moments.scatter[0] + table.total_weight * (mean - centre) ** 2
    rows, rests = zip(*(design.about(block.X, centre) for block in blocks), strict=True)
    blocks = [block._replace(X=own) for block, own in zip(blocks, rows, strict=True)]
    centre = rests[0]
    goals = workers.fold(partial(_goals, centre, levels * has_intercept), blocks)
    pieces = [sparse_cells(block.X, block.weights) for block in blocks]
    coef, most = np.empty_like(goals), 20 * min(len(table), size) + 1000
    for output, penalty in enumerate(np.broadcast_to(penalties, len(levels))):
        # Scaling speeds convergence, but changes which of many exact solutions is the shortest.
        is_scaled = penalty or len(table) > size
        scales = (squares > 0) * (divide(1.0, np.sqrt(squares + penalty)) if is_scaled else 1.0)

        def apply(scaled: Array, scales: Array = scales, penalty: float = penalty) -> Array:
            vector = scales * scaled
            image_of = partial(_image, vector, -float(centre @ vector))
            image, total = workers.fold(image_of, pieces, add_pairs)
            return scales * (image - total * centre + penalty * vector)

        operator = LinearOperator((size, size), apply, dtype=np.float64)
        scaled, failed = cg(operator, scales * goals[:, output], rtol=_TOLERANCE, maxiter=most)
        if failed:
            message = f"The sparse solver had not converged after {most} steps. A penalty helps."
            warn(message, ConvergenceWarning)
        coef[:, output] = scales * scaled
    return np.append(mean, levels), coef


def _target_moments(block: Block) -> Moments:
    return block_moments(block.y, block.weights)


def _goals(centre: Array, levels: Array, block: Block) -> Array:
    """The right-hand sides of the normal equations."""
    X: Any = block.X
    weighted = (block.y - levels) * (1.0 if block.weights is None else block.weights[:, None])
    return X.T @ weighted - np.outer(centre, weighted.sum(axis=0))


def _image(
    vector: Array, level: float, cells: tuple[Array, Array, Array, Array]
) -> tuple[Array, float]:
    """The rows' weighted scores, summed with the rows as factors, and alone."""
    pairs = np.zeros((len(vector), 2))
    pairs[:, 0] = vector
    return pairs[:, 1], add_image(*cells, level, pairs.ravel())
