"""Compiled passes over the rows of a CSR matrix, whose columns are in order within each row."""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled

_CACHED_CELLS, _CELLS_AHEAD = 2**16, 32


@compiled
def centred_products(
    starts: Array,
    columns: Array,
    cells: Array,
    weights: Array,
    total: float,
    mean: Array,
    out: Array,
) -> None:
    """Σ weight * row row' − total * mean mean', in a matrix of zeros."""
    for r in range(len(weights)):
        first = np.uintp(starts[r])
        for cell in range(first, np.uintp(starts[r + 1])):
            weighted, sums = weights[r] * cells[cell], out[np.uintp(columns[cell])]
            for other in range(first, cell + np.uintp(1)):
                sums[np.uintp(columns[other])] += weighted * cells[other]
    for i in range(np.uintp(len(mean))):
        for j in range(i + np.uintp(1)):
            out[i, j] = out[j, i] = out[i, j] - total * mean[i] * mean[j]


@compiled
def add_image(
    starts: Array, columns: Array, cells: Array, weights: Array, level: float, pairs: Array
) -> float:
    """Add Σ weight * (row @ vector + level) * row to an image, and return the sum of those factors.

    `pairs` has each cell of the vector and then the image's, so that one fetch brings both.
    """
    total, end = 0.0, np.uintp(len(columns) - 1)
    is_wide, one, two = len(pairs) > _CACHED_CELLS, np.uintp(1), np.uintp(2)
    for r in range(len(weights)):
        first, last, factor = np.uintp(starts[r]), np.uintp(starts[r + 1]), level
        for cell in range(first, last):
            factor += cells[cell] * pairs[two * np.uintp(columns[cell])]
        factor *= weights[r]
        total += factor
        for cell in range(first, last):
            if is_wide:
                ahead = min(cell + np.uintp(_CELLS_AHEAD), end)
                simd.prefetch(pairs, two * np.uintp(columns[ahead]))
            pairs[two * np.uintp(columns[cell]) + one] += factor * cells[cell]
    return total


@compiled
def add_squares(
    starts: Array,
    columns: Array,
    cells: Array,
    weights: Array,
    centre: Array,
    held: Array,
    squares: Array,
) -> None:
    """Add the stored cells' weights, and their weighted squares about the centre, by column."""
    for r in range(len(weights)):
        for cell in range(np.uintp(starts[r]), np.uintp(starts[r + 1])):
            j = np.uintp(columns[cell])
            held[j] += weights[r]
            squares[j] += weights[r] * (cells[cell] - centre[j]) ** 2
