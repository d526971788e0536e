"""The linear system of an interior-point step."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array

_SHIFT = 1e-14  # on a diagonal of ones: it lets equalities repeat, and curvature vanish
_REFINEMENTS = 2


class SaddleSystem:
    """[[M, A'], [A, 0]], factored once for several right-hand sides. A vector M is a diagonal."""

    def __init__(self, curvature: Array, matrix: Array) -> None:
        self._curvature, self._matrix = curvature, matrix
        diagonal = curvature if curvature.ndim == 1 else curvature.diagonal()
        self._columns = _inverse_roots(np.abs(diagonal))
        scaled = matrix * self._columns
        self._rows = _inverse_roots(np.vecdot(scaled, scaled))
        self._scaled = scaled * self._rows[:, None]
        self._invert: Callable[[Array], Array] = np.asarray
        self._inverted = self._scaled.T
        if curvature.ndim == 2:
            # A'A changes no solution, and makes the matrix definite where M alone is not.
            unit = curvature * self._columns * self._columns[:, None]
            self._invert = _factor(unit + self._scaled.T @ self._scaled if len(matrix) else unit)
            self._inverted = self._invert(self._scaled.T) if len(matrix) else self._scaled.T
        self._invert_schur = _factor(self._scaled @ self._inverted)

    def solve(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        """x and v with M x + A'v = top and A x = bottom."""
        x, v = self._solve_once(top, bottom)
        for _ in range(_REFINEMENTS):
            bent = self._curvature * x if self._curvature.ndim == 1 else self._curvature @ x
            more_x, more_v = self._solve_once(
                top - bent - v @ self._matrix, bottom - self._matrix @ x
            )
            x, v = x + more_x, v + more_v
        return x, v

    def _solve_once(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        if not len(bottom):
            return self._invert(top * self._columns) * self._columns, bottom
        top, bottom = top * self._columns, bottom * self._rows
        free = self._invert(top if self._curvature.ndim == 1 else top + bottom @ self._scaled)
        v = self._invert_schur(self._scaled @ free - bottom)
        return (free - self._inverted @ v) * self._columns, v * self._rows


def _inverse_roots(squares: Array) -> Array:
    return 1 / np.sqrt(squares + (squares == 0))


def _factor(matrix: Array) -> Callable[[Array], Array]:
    """A solver for the matrix, shifted as little as makes it positive definite."""
    if not len(matrix):
        return np.asarray
    shift, diagonal = _SHIFT, np.abs(matrix.diagonal())
    diagonal[diagonal == 0] = 1.0
    while True:
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] += shift * diagonal
        factor, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
        if not failed or shift > 1e100:
            return lambda values: lapack.dpotrs(factor, values, lower=True)[0]
        shift *= 100
