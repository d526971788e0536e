"""A block of rows as one run of memory, so that a compiled loop serves every layout."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from latently._core.arrays import Array

NO_WEIGHTS = np.empty(0)  # None would make a loop compile a second time


class Cells(NamedTuple):
    """Row r has column j at `cells[r * row_step + j * column_step]`. One of the steps is 1."""

    cells: Array
    n_rows: int
    n_columns: int
    row_step: int
    column_step: int

    @classmethod
    def of(cls, X: Array) -> "Cells":
        """Without a copy, if either the rows' cells or the columns' lie together."""
        n_rows, n_columns = X.shape
        steps = [stride // X.itemsize for stride in X.strides]
        if X.flags.c_contiguous or not X.flags.aligned or min(steps) != 1:
            return cls(read_only(X.ravel()), n_rows, n_columns, n_columns, 1)
        length = (n_rows - 1) * steps[0] + (n_columns - 1) * steps[1] + 1
        cells = as_strided(X, (length,), (X.itemsize,), writeable=False)
        return cls(cells, n_rows, n_columns, *steps)


def read_only(values: Array) -> Array:
    """A view for which one compiled version serves, whether or not the data can be written."""
    view = values.view()
    view.flags.writeable = False
    return view
