"""Standardised features of any rows in any order, made when they are needed."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.design import Design
from latently._core.jit import compiled
from latently._core.sparse import is_sparse, sparse_blocks
from latently._core.table import Table, even_spans
from latently._core.workers import Workers
from latently.neural.scaling import Scaling, Spread

# Shuffled rows defeat the processor's guesses, so the loops ask for them, 8 cells to a cache line.
ROWS_AHEAD = 6  # far enough for a row to arrive before its turn
CELLS_AHEAD = 128  # the processor follows the rest of a long row by itself


def feature_spread(table: Table, usual: Array | None, n_jobs: int | None) -> Spread:
    """The statistics of the table's features."""
    design = Design(table.schema)
    with Workers(n_jobs) as workers:
        if is_sparse(table):
            blocks = sparse_blocks(table, max(2**19, 32 * design.width))
            return workers.fold(lambda block: Spread.of_sparse(block.X, block.weights), blocks)
        if design.is_sparse and usual is None:
            views = table.views(cells=max(2**18, 32 * design.width))
            return workers.fold(lambda b: Spread.of_sparse(design.stored(b.X), b.weights), views)
        return workers.fold(
            lambda block: Spread.of(design.expand(block.X, usual), block.weights),
            table.views(design.width - len(table.schema.names), cells=2**16),
        )


def expand(design: Design, rows: Any, usual: Array | None) -> Array:
    """Dense features, with `usual` for the indicators of a missing label."""
    return rows.toarray() if issparse(rows) else design.expand(rows, usual)


class Features:
    """Rows as features. Memory holds no standardised copy of them, and no indicators."""

    def __init__(self, design: Design, values: Any, scaling: Scaling) -> None:
        self._design, self._values = design, values if issparse(values) else by_rows(values)
        self._needs_expanding = bool(issparse(values) or design.schema.categories)
        self._scaling = np.array([scaling.mean, scaling.factors])
        self.width = len(scaling.mean)

    def source(self, rows: Array) -> tuple[Array, Array, Array]:
        """Values, the places of these rows in them, and the means above the factors."""
        if not self._needs_expanding:
            return self._values, rows, self._scaling
        values = by_rows(expand(self._design, self._values[rows], self._scaling[0]))
        return values, np.arange(len(rows)), self._scaling

    def read(self, rows: Array, out: Array) -> Array:
        """The features of these rows, in the first rows of `out`."""
        _gather(*self.source(rows), out)
        return out[: len(rows)]


def by_rows(values: Array) -> Array:
    """A read-only array in C order: the one form that the loop is compiled for."""
    if values.flags.c_contiguous:
        return read_only(values)
    rows = np.empty(values.shape, values.dtype)
    for span in even_spans(len(values), 256):  # a strip at a time stays in cache
        rows[span] = values[span]
    return read_only(rows)


@compiled
def _gather(values: Array, rows: Array, scaling: Array, out: Array) -> None:
    mean, factors = scaling[0], scaling[1]
    for r in range(len(rows)):
        for j in range(0, min(len(mean), CELLS_AHEAD) + 7, 8):
            simd.prefetch(values, (rows[min(r + ROWS_AHEAD, len(rows) - 1)], j))
        row, features = values[rows[r]], out[r]
        for j in range(len(mean)):
            features[j] = (row[j] - mean[j]) * factors[j]
