"""SciPy's sparse matrices, for the models that take them."""

from typing import Any

import numpy as np
import scipy.sparse

from latently._core.column_values import Column
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.schema import LARGEST_NUMBER
from latently._core.table import Block, Table, even_spans


class SparseColumns(Columns):
    """Columns of measurements that stay sparse. Their matrix is a CSR array of floats."""

    def __init__(self, data: Any) -> None:
        # An empty view of the same shape and type goes through the usual checks.
        super().__init__(np.broadcast_to(np.zeros((), data.dtype), data.shape))
        rows = scipy.sparse.csr_array(data.reshape((-1, 1)) if data.ndim == 1 else data)
        self.data = data
        self.array = rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)

    def __getitem__(self, name: Any) -> Column:
        raise TypeError("In a sparse matrix, every column must be modelled, and as a measurement.")


def in_canonical_form(rows: Any) -> Any:
    """With each row's cells in order, and each stored once. A fit needs that, but no product."""
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def sparse_blocks(table: Table, cells: int) -> list[Block]:
    """Blocks of about this many stored cells, which are not copied."""
    rows: Any = table.values
    count = 2 * (rows.nnz // (2 * cells)) or 1
    spans, parts = even_spans(len(table), -(-len(table) // count)), (table.weights, table.targets)

    def block(span: slice) -> Block:
        weights, y = (None if part is None else part[span] for part in parts)
        return Block(_sparse_view(rows, span) if count > 1 else rows, weights, span, y)

    return [block(span) for span in spans]


def _sparse_view(rows: Any, span: slice) -> Any:
    """SciPy's slices are copies, and its constructor copies a short view too."""
    starts = rows.indptr[span.start : span.stop + 1]
    view = scipy.sparse.csr_array((len(starts) - 1, rows.shape[1]), dtype=rows.dtype)
    stored = slice(starts[0], starts[-1])
    view.data, view.indices, view.indptr = (
        rows.data[stored],
        rows.indices[stored],
        starts - starts[0],
    )
    return view


def is_sparse(table: Table) -> bool:
    """Whether the table's values are a CSR array."""
    return bool(scipy.sparse.issparse(getattr(table, "values", None)))


def refuse_bad_cells(table: Table, owner: str) -> None:
    """Name the first cell of a sparse table that is missing, infinite or enormous."""
    rows: Any = table.values
    usable = np.abs(rows.data) <= np.float64(LARGEST_NUMBER)
    if not usable.all():
        cell = int(np.argmin(usable))
        value, row = rows.data[cell], int(np.searchsorted(rows.indptr, cell, "right")) - 1
        problem = "holds infinity" if np.isinf(value) else "is past the limit of 1e140"
        if np.isnan(value):
            problem = f"is missing (NaN), but {owner} needs every cell"
        raise ColumnError(table.schema.names[rows.indices[cell]], problem, row=row)
