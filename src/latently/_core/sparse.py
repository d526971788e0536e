"""SciPy's sparse matrices, for the models that take them."""

from typing import Any

import numpy as np
import scipy.sparse

from latently._core.columns import Column, Columns
from latently._core.errors import ColumnError
from latently._core.schema import LARGEST_NUMBER
from latently._core.table import Table


class SparseColumns(Columns):
    """Columns of measurements that stay sparse. Their matrix is a CSR array of floats."""

    def __init__(self, data: Any) -> None:
        # An empty view of the same shape and type goes through the usual checks.
        super().__init__(np.broadcast_to(np.zeros((), data.dtype), data.shape))
        rows = scipy.sparse.csr_array(data.reshape((-1, 1)) if data.ndim == 1 else data)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        self.data = data
        self.array = rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)

    def __getitem__(self, name: Any) -> Column:
        raise TypeError("In a sparse matrix, every column must be modelled, and as a measurement.")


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
