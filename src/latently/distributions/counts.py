"""Tables of counts: checking them, and the log-factorials in their densities."""

import math

import numpy as np
from scipy.special import gammaln

from latently._core.arrays import Array
from latently._core.cells import Cells
from latently._core.jit import compiled, inlined
from latently._core.schema import LARGEST_NUMBER
from latently._core.table import Table

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025.0))
_WORTH_COMPILING = 2**14  # cells


def require_counts(table: Table, need: str, most: float = LARGEST_NUMBER) -> bool:
    """Refuse cells that are not whole numbers from 0 to `most`. Say if some may be missing."""
    values = table.values
    is_plain = table.is_in_memory and table.places is None and values.flags.forc
    if is_plain and values.size >= _WORTH_COMPILING and _are_counts(Cells.of(values).cells, most):
        return False
    table.refuse_cells(lambda X: (X < 0) | (most < X) | (np.floor(X) < X), need)
    return True


def log_factorial(counts: Array) -> Array:
    """log x! of whole numbers without gaps."""
    if counts.max() < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[counts.astype(np.intp)]
    return gammaln(counts + 1)


def row_log_factorials(counts: Array) -> Array:
    """Each row's sum of `log_factorial`, (n, 1)."""
    if counts.size < _WORTH_COMPILING:
        return log_factorial(counts).sum(axis=1, keepdims=True)
    sums = np.zeros(len(counts))
    _add_log_factorials(Cells.of(counts), _LOG_FACTORIALS, sums)
    return sums[:, None]


@compiled
def _are_counts(cells: Array, most: float) -> bool:
    n_sound = 0
    for i in range(len(cells)):
        n_sound += (cells[i] >= 0) & (cells[i] <= most) & (np.floor(cells[i]) == cells[i])
    return n_sound == len(cells)


@inlined
def _look_up(known: Array, count: float) -> float:
    return known[np.intp(count)] if 0 <= count < len(known) else math.lgamma(count + 1)


@compiled
def _add_log_factorials(x: Cells, known: Array, sums: Array) -> None:
    cells, n_rows, n_columns, row_step, column_step = x
    if column_step == 1:
        for r in range(n_rows):
            first, total = np.uintp(r * row_step), 0.0
            for j in range(np.uintp(n_columns)):
                total += _look_up(known, cells[first + j])
            sums[r] = total
    else:
        for j in range(n_columns):
            first = np.uintp(j * column_step)
            for r in range(np.uintp(n_rows)):
                sums[r] += _look_up(known, cells[first + r])
