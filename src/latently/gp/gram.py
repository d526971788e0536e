"""The lower triangle of a Gram matrix, a strip of rows at a time, so that nothing else is n x n."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import namespace
from latently._core.linalg import ROWS_WORTH_THREADS, subtract_product
from latently._core.table import DEVICE_BLOCK_CELLS, even_spans
from latently._core.workers import Workers
from latently.gp.kernels import Kernel

_STRIP_CELLS = 2**17
_FEWEST_STRIP_ROWS, _MOST_STRIP_ROWS = 16, 112


def zeros_beside(model: Any, *shape: int) -> Any:
    """Zeros on the device of `model`."""
    return namespace(model).zeros(shape, dtype=model.dtype, device=model.device)


def add_to_diagonal(matrix: Any, values: Any) -> Any:
    """The same C-ordered matrix, changed in place."""
    _diagonal(matrix)[...] += values
    return matrix


def _diagonal(matrix: Any) -> Any:
    """A view that can be written to."""
    return namespace(matrix).reshape(matrix, (-1,), copy=False)[:: matrix.shape[0] + 1]


def lower_gram(kernel: Kernel, X: Any, diagonal: Any, n_jobs: int | None) -> Any:
    """The Gram matrix with `diagonal` added. Only its lower triangle is sure."""
    matrix = zeros_beside(X, X.shape[0], X.shape[0])

    def fill(rows: slice) -> int:
        kernel.fill_strip(X, rows, matrix)
        return 0

    _over_strips(fill, kernel, X, n_jobs)
    return add_to_diagonal(matrix, diagonal)


def contract_lower(
    kernel: Kernel, X: Any, left: Any, right: Any, lower: Any, n_jobs: int | None
) -> Array:
    """½ Σ (left @ right.T - lower) * derivative, for symmetric matrices and each derivative.

    `lower` has zeros above its diagonal, and is overwritten.
    """
    weights = subtract_product(lower, left, right)
    _diagonal(weights)[...] *= 0.5
    return -_over_strips(lambda rows: kernel.contract_strip(X, rows, weights), kernel, X, n_jobs)


def derivatives_times(kernel: Kernel, X: Any, vector: Any, n_jobs: int | None) -> Array:
    """Each derivative of the whole Gram matrix times the vector, (n, p)."""

    def multiply(rows: slice) -> list[Array]:
        weights = namespace(X).broadcast_to(vector, (rows.stop - rows.start, X.shape[0]))
        return [kernel.contract_rows(X[rows, :], X, weights)]

    return np.concatenate(_over_strips(multiply, kernel, X, n_jobs))


def _over_strips(
    function: Callable[[slice], Any], kernel: Kernel, X: Any, n_jobs: int | None
) -> Any:
    n, on_host = X.shape[0], isinstance(X, np.ndarray)
    height = (_STRIP_CELLS if on_host else DEVICE_BLOCK_CELLS) // n
    if on_host and not kernel.is_fused:  # it works out the whole rectangle, in several arrays
        height = min(height, _MOST_STRIP_ROWS)
    strips = even_spans(n, max(height // 8 * 8, _FEWEST_STRIP_ROWS))
    if not on_host or n < ROWS_WORTH_THREADS:
        return functools.reduce(operator.add, map(function, strips))
    with Workers(n_jobs) as workers:
        return workers.fold(function, strips)
