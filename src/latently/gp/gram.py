"""The lower triangle of a Gram matrix, a strip of rows at a time, so that nothing else is n x n."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from latently._core.arrays import Array
from latently._core.devices import namespace
from latently._core.table import DEVICE_BLOCK_CELLS, even_spans
from latently._core.workers import Workers
from latently.gp.kernels import Kernel

_STRIP_CELLS = 2**17
_FEWEST_STRIP_ROWS, _MOST_STRIP_ROWS = 16, 128
_ROWS_WORTH_THREADS = 700


def zeros_beside(model: Any, *shape: int) -> Any:
    """Zeros on the device of `model`."""
    return namespace(model).zeros(shape, dtype=model.dtype, device=array_api_compat.device(model))


def lower_gram(kernel: Kernel, X: Any, diagonal: Any, n_jobs: int | None) -> Any:
    """The lower triangle of the Gram matrix, with `diagonal` added, and zeros above."""
    matrix = zeros_beside(X, X.shape[0], X.shape[0])

    def fill(rows: slice) -> int:
        strip = kernel.gram(X[rows, :], X[: rows.stop, :])
        matrix[rows, : rows.start] = strip[:, : rows.start]
        below, on = _masks(X, rows.stop - rows.start)
        corner = strip[:, rows.start :]
        matrix[rows, rows] = corner * below + on * (corner + diagonal[rows])
        return 0

    _over_strips(fill, X, n_jobs)
    return matrix


def contract_lower(
    kernel: Kernel, X: Any, left: Any, right: Any, lower: Any, n_jobs: int | None
) -> Array:
    """½ Σ (left @ right.T - lower) * derivative, for symmetric matrices and each derivative."""

    def contract(rows: slice) -> Array:
        if left.shape[1] == 1:  # NumPy's matrix product is slow at this shape
            weights = left[rows, :] * right[: rows.stop, 0]
        else:
            weights = left[rows, :] @ right[: rows.stop, :].T
        weights -= lower[rows, : rows.stop]
        below, on = _masks(X, rows.stop - rows.start)
        weights[:, rows.start :] *= below + 0.5 * on
        return kernel.contract(X[rows, :], X[: rows.stop, :], weights)

    return _over_strips(contract, X, n_jobs)


def _over_strips(function: Callable[[slice], Any], X: Any, n_jobs: int | None) -> Any:
    n, on_host = X.shape[0], isinstance(X, np.ndarray)
    height = min(_STRIP_CELLS // n, _MOST_STRIP_ROWS) if on_host else DEVICE_BLOCK_CELLS // n
    strips = even_spans(n, max(height // 8 * 8, _FEWEST_STRIP_ROWS))
    if not on_host or n < _ROWS_WORTH_THREADS:
        return functools.reduce(operator.add, map(function, strips))
    with Workers(n_jobs) as workers:
        return workers.fold(function, strips)


def _masks(X: Any, size: int) -> tuple[Any, Any]:
    """Ones below the diagonal of a square, and ones on it."""
    if isinstance(X, np.ndarray):
        return _HOST_BELOW[:size, :size], _HOST_ON[:size, :size]
    xp, ones = namespace(X), zeros_beside(X, size, size) + 1
    return xp.tril(ones, k=-1), xp.triu(xp.tril(ones))


_HOST_BELOW, _HOST_ON = np.tri(_MOST_STRIP_ROWS, k=-1), np.eye(_MOST_STRIP_ROWS)
