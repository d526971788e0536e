"""The linear system of an interior-point step, factored once for several right-hand sides."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.linalg import safe_threads_for

_SHIFT = 1e-14  # on a diagonal of ones: it lets equalities repeat, and curvature vanish
NO_MATRIX = np.empty((0, 0))


def factorise(curvature: Array, diagonal: Array, matrix: Array) -> tuple[Array, ...]:
    """[[M, A'], [A, 0]] for M = curvature + diag(diagonal). `NO_MATRIX` is no curvature.

    The result is the two parts of M; the scales that give M a diagonal of ones and A rows of length
    one; that A; the factor of M + A'A; A times the inverse of that; and the Schur factor.
    """
    columns, rows, scaled = np.empty(len(diagonal)), np.empty(len(matrix)), np.empty(matrix.shape)
    _equilibrate(curvature, diagonal, matrix, columns, rows, scaled)

    def unit() -> Array:
        # A'A changes no solution, and makes the matrix definite where M alone is not.
        out = scaled.T.dot(scaled) if len(matrix) else np.zeros(curvature.shape)
        _add_scaled(curvature, diagonal, columns, out)
        return out

    factor = _factor(unit, len(curvature)) if len(curvature) else NO_MATRIX
    inverted, schur = scaled, NO_MATRIX
    if len(matrix):
        if len(factor):
            inverted = lapack.dpotrs(factor.T, scaled.T)[0].T
        schur = _factor(lambda: scaled.dot(inverted.T), len(scaled))
    return curvature, diagonal, columns, rows, scaled, factor, inverted, schur


def _factor(build: Callable[[], Array], size: int) -> Array:
    """The lower Cholesky factor of a matrix, shifted as little as makes it positive definite."""
    shift = _SHIFT
    while True:
        with safe_threads_for(size):
            _shift(matrix := build(), shift)
            upper, failed = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)
        if not failed or shift > 1e100:
            return upper.T
        shift *= 100


@inlined
def _inverse_root(square: float) -> float:
    return 1 / math.sqrt(square) if square else 1.0


@compiled
def _equilibrate(
    curvature: Array, diagonal: Array, matrix: Array, columns: Array, rows: Array, scaled: Array
) -> None:
    for j in range(len(columns)):
        columns[j] = _inverse_root(abs(diagonal[j] + (curvature[j, j] if len(curvature) else 0.0)))
    for i in range(len(rows)):
        square = 0.0
        for j in range(len(columns)):
            square += (matrix[i, j] * columns[j]) ** 2
        rows[i] = scale = _inverse_root(square)
        for j in range(len(columns)):
            scaled[i, j] = matrix[i, j] * columns[j] * scale


@compiled
def _add_scaled(curvature: Array, diagonal: Array, columns: Array, out: Array) -> None:
    """To the lower triangle."""
    for i in range(len(out)):
        scale = columns[i]
        for j in range(i + 1):
            out[i, j] += curvature[i, j] * columns[j] * scale
        out[i, i] += diagonal[i] * scale * scale


@compiled
def _shift(matrix: Array, share: float) -> None:
    for i in range(len(matrix)):
        matrix[i, i] += share * (abs(matrix[i, i]) or 1.0)
