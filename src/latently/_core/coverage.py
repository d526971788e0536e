"""Whether the rows, once their gaps are counted, are enough for a full covariance matrix."""

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.table import Block, Table
from latently._core.workers import Workers

_AMPLE = 4  # rows a column, from which EM finds a sound optimum even if there is no greatest


def too_few_rows(table: Table, workers: Workers, n_classes: int = 1, margin: int = 1) -> Array:
    """For each class, whether its likelihood would draw EM on to a singular covariance, (K,).

    That takes so few complete rows that they lie in one plane, and not many other rows. With a
    `margin`, that many times as many complete rows are still too few.
    """
    size = len(table.schema.names)

    def of_block(block: Block) -> Array:
        shares, weights = (block.X == block.X).mean(axis=1), block.row_weights
        codes = block.y if n_classes > 1 else np.zeros(len(shares), np.intp)
        kinds = weights * (shares == 1), weights * shares**2, weights > 0, weights
        return np.array([np.bincount(codes, kind, n_classes) for kind in kinds])

    complete, paired, counts, totals = workers.fold(of_block, table.blocks())
    rows_a_weight = np.maximum(divide(counts, totals), 1.0)  # weights may be mere shares
    return (counts > 0) & (rows_a_weight * np.maximum(complete / margin, paired / _AMPLE) <= size)
