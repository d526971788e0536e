"""Least squares and ridge for sparse matrices with too many columns to factorise."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from latently._core.arrays import Array, divide
from latently._core.errors import ConvergenceWarning
from latently._core.table import Table
from latently.linear.features import column_spreads

_TOLERANCE = 1e-12


def sparse_ridge(table: Table, penalties: Array, has_intercept: bool) -> tuple[Array, Array]:
    """The means of features and targets, and the coefficients (d, m), by LSMR."""
    X: Any = table.values.astype(np.float64, copy=False)
    assert table.targets is not None
    weights = np.ones(len(table)) if table.weights is None else table.weights
    mean, squares = column_spreads(X, weights)
    levels = np.average(table.targets, axis=0, weights=weights)
    centre = mean * has_intercept
    squares = squares + weights.sum() * (mean - centre) ** 2
    roots, targets = np.sqrt(weights), table.targets - levels * has_intercept
    coef = [
        _solve(X, roots, centre, squares, roots * target, penalty)
        for target, penalty in zip(targets.T, np.broadcast_to(penalties, len(levels)), strict=True)
    ]
    return np.append(mean, levels), np.column_stack(coef)


def _solve(
    X: Any, roots: Array, centre: Array, squares: Array, target: Array, penalty: float
) -> Array:
    """The penalty is rows of its own, so that the columns can be scaled for quick convergence."""
    n_rows, n_columns = X.shape
    # But scaling would change which of many exact solutions is the shortest.
    is_scaled = penalty or n_rows > n_columns
    scales = divide(1.0, np.sqrt(squares + penalty)) if is_scaled else (squares > 0) * 1.0
    transposed, damping = X.T, np.sqrt(penalty)

    def forward(scaled: Array) -> Array:
        coef = scales * scaled
        return np.concatenate([roots * (X @ coef - centre @ coef), damping * coef])

    def backward(errors: Array) -> Array:
        weighted = roots * errors[:n_rows]
        return scales * (
            transposed @ weighted - centre * weighted.sum() + damping * errors[n_rows:]
        )

    operator = LinearOperator((n_rows + n_columns, n_columns), forward, backward, dtype=np.float64)
    goal, most = np.append(target, np.zeros(n_columns)), 20 * min(X.shape) + 1000
    scaled, reason, *_ = lsmr(operator, goal, 0.0, _TOLERANCE, _TOLERANCE, 0, most)
    if reason > 5:
        message = f"The sparse solver had not converged after {most} steps. A penalty would help."
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
    return scales * scaled
