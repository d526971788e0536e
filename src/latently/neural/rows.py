"""Standardised features of any rows in any order, made when they are needed."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.cells import read_only
from latently._core.centred import Centred
from latently._core.design import Design
from latently._core.jit import compiled
from latently._core.quadratic import has_gaps
from latently._core.sparse import is_sparse, sparse_blocks
from latently._core.table import Table, even_spans
from latently._core.workers import Workers
from latently.neural.scaling import Scaling, Spread
from latently.optimize.result import largest

# Shuffled rows defeat the processor's guesses, so the loops ask for them, 8 cells to a cache line.
ROWS_AHEAD = 6  # far enough for a row to arrive before its turn
CELLS_AHEAD = 128  # the processor follows the rest of a long row by itself
_NEAR_CENTRE = 100.0  # deviations from zero, beyond which centring afterwards would cost digits
_LEAST_THIN_WIDTH, _THIN_SHARE = 200, 0.06


def feature_spread(table: Table, n_jobs: int | None) -> Spread:
    """The statistics of the table's features. A missing label's indicators have no part in them."""
    design = Design(table.schema)
    with Workers(n_jobs) as workers:
        if is_sparse(table):
            blocks = sparse_blocks(table, max(2**19, 32 * design.width))
            return workers.fold(lambda block: Spread.of_sparse(block.X, block.weights), blocks)
        if design.is_sparse and not has_gaps(table.values):
            views = table.views(cells=max(2**18, 32 * design.width))
            return workers.fold(lambda b: Spread.of_sparse(design.stored(b.X), b.weights), views)
        return workers.fold(
            lambda block: Spread.of(design.expand(block.X), block.weights),
            table.views(design.width - len(table.schema.names), cells=2**16),
        )


def expand(design: Design, rows: Any, usual: Array | None) -> Array:
    """Dense features, with `usual` for the indicators of a missing label."""
    return rows.toarray() if issparse(rows) else design.expand(rows, usual)


class Features:
    """Rows as features. Memory holds no standardised copy of them, and no dense indicators."""

    def __init__(self, design: Design, values: Any, scaling: Scaling) -> None:
        self._design, self._values = design, values
        self._needs_expanding = bool(issparse(values) or design.schema.categories)
        self._scaling = np.array([scaling.mean, scaling.factors])
        self.width, self._given = len(scaling.mean), scaling

    def source(self, rows: Array) -> tuple[Array, Array, Array]:
        """Values, the places of these rows in them, and the means above the factors."""
        if not self._needs_expanding:
            return self._by_rows, rows, self._scaling
        values = by_rows(expand(self._design, self._by_rows[rows], self._scaling[0]))
        return values, np.arange(len(rows)), self._scaling

    @cached_property
    def _by_rows(self) -> Any:
        return self._values if issparse(self._values) else by_rows(self._values)

    @cached_property
    def stored(self) -> tuple[Any, Scaling] | None:
        """The features as a CSR array, with what standardises that, if they can stay so."""
        values, scaling = self._values, self._given
        if self._design.is_sparse and not np.isnan(values).any():
            values, centre = self._design.stored_about(values, scaling.mean)
            scaling = Scaling(centre, scaling.scale)
        is_near = issparse(values) and largest(scaling.mean * scaling.factors) <= _NEAR_CENTRE
        return (values, scaling) if is_near else None

    @cached_property
    def is_thin(self) -> bool:
        """Whether a layer multiplies the stored cells sooner than it would whole rows."""
        if self.width < _LEAST_THIN_WIDTH or self.stored is None:
            return False
        return self.stored[0].nnz < _THIN_SHARE * self._values.shape[0] * self.width

    def room(self, n_rows: int, dtype: Any) -> Array:
        """What `read` needs for so many rows."""
        return np.empty((0 if self.is_thin else n_rows, self.width), dtype)

    def read(self, rows: Array, room: Array) -> Array | Centred:
        """The features of these rows, which may lie in the room."""
        if not self.is_thin:
            _gather(*self.source(rows), room)
            return room[: len(rows)]
        assert self.stored is not None
        cells, factors = self.stored[0][rows], self._scaling[1]
        cells.data = (cells.data * factors.take(cells.indices)).astype(room.dtype, copy=False)
        return Centred(cells, (self.stored[1].mean * factors).astype(room.dtype, copy=False))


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
