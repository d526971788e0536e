"""Compiled passes for logistic regression. For two classes, a row is read once for all its terms.

In the loops `r` is a row, `j` a column and `k` a class. `work` has a column for each row of a
tile, and rows for the score and then the error, the class, and the weight.
"""

from typing import Any

import numpy as np
import scipy.sparse

from latently._core import simd
from latently._core.arrays import Array
from latently._core.cells import NO_WEIGHTS, Cells, read_only
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, padded

_TILE_CELLS = 2**11  # that stay in the nearest cache from the scores to the gradient
_COLUMN_TILE_ROWS = 128


def binary_pass(
    X: Any, centre: Array, level: float, coef: Array, codes: Array, weights: Array | None
) -> tuple[float, Array, Array]:
    """The loss, its slopes by `level` and `coef`, and each row's curvature.

    A row's score is level + (row − centre) @ coef.
    """
    n_rows, n_columns = X.shape
    slopes, curvatures = np.zeros(n_columns + 1), np.empty(n_rows)
    rows = read_only(codes), NO_WEIGHTS if weights is None else weights
    if scipy.sparse.issparse(X):
        cells = X.indptr, X.indices, read_only(X.data)
        work, level = np.empty((3, 64)), level - centre @ coef
        loss = _sparse_pass(*cells, *rows, level, coef, work, slopes, curvatures)
        slopes[1:] -= slopes[0] * centre
    else:
        x = Cells.of(X)
        by_row = x.column_step == 1
        work = np.empty((3, padded(_TILE_CELLS // n_columns + 1) if by_row else _COLUMN_TILE_ROWS))
        loop = _row_pass if by_row else _column_pass
        loss = loop(x, centre, *rows, level, coef, work, slopes, curvatures)
    return loss, slopes, curvatures


def multinomial_pass(scores: Array, codes: Array, weights: Array | None) -> tuple[float, Array]:
    """The loss, and its slopes by the scores (K, n), which become the probabilities."""
    errors, rows = np.empty_like(scores), np.zeros((2, padded(len(codes))))
    rows[0, : len(codes)], rows[1, : len(codes)] = codes, 1.0 if weights is None else weights
    return _softmax(scores, rows, errors), errors


@inlined
def _fetch(cells: Array, first: int, count: int) -> None:
    """The passes ask for the next tile a little at a time, so that memory is never idle."""
    for cell in range(first, first + min(count, 256), 8):
        simd.prefetch(cells, cell)


@inlined
def _log1p(x: Any) -> Any:
    """For x of at least 0, with what rounding takes from 1 + x put back."""
    whole = x + 1.0
    return simd.log(whole) + (x - (whole - 1.0)) / whole


@inlined
def _sigmoid(
    start: int, length: int, codes: Array, weights: Array, work: Array, slopes: Array, out: Array
) -> float:
    """Turn a tile's scores into errors, put its curvatures out, and return its loss."""
    for r in range(length):
        work[1, r] = codes[np.uintp(start + r)]
        work[2, r] = weights[np.uintp(start + r)] if len(weights) else 1.0
    loss = total = simd.full(work, 0.0)
    for r in range(0, length, LANES):
        sign = simd.first(1.0 - 2.0 * simd.load(work, (1, r)), length - r, 0.0)
        weight = simd.first(simd.load(work, (2, r)), length - r, 0.0)
        against = simd.first(simd.load(work, (0, r)), length - r, 0.0) * sign
        odds = simd.exp(simd.minimum(against, 0.0 - against))
        likelier = 1.0 / (1.0 + odds)
        error = weight * sign * simd.where(against > 0.0, likelier, odds * likelier)
        loss += weight * (_log1p(odds) + simd.where(against < 0.0, 0.0, against))
        total += error
        simd.store(work, (0, r), error)
        simd.store_clipped(out, start + r, weight * odds * likelier * likelier)
    slopes[0] += simd.total(total)
    return simd.total(loss)


@compiled
def _row_pass(
    x: Cells,
    centre: Array,
    codes: Array,
    weights: Array,
    level: float,
    coef: Array,
    work: Array,
    slopes: Array,
    curvatures: Array,
) -> float:
    cells, n_rows, n_columns, step, _ = x
    loss, gradient, width = 0.0, slopes[1:], np.uintp(n_columns)
    for start in range(0, n_rows, work.shape[1]):
        length = min(work.shape[1], n_rows - start)
        for r in range(0, length, 2):  # a row past the end repeats the last, with no error
            upper = np.uintp((start + r) * step)
            lower = np.uintp((start + min(r + 1, length - 1)) * step)
            first = second = 0.0
            _fetch(cells, (start + length + r // 2) * step, n_columns)
            for j in range(width):
                first += (cells[upper + j] - centre[j]) * coef[j]
                second += (cells[lower + j] - centre[j]) * coef[j]
            work[0, r], work[0, r + 1] = level + first, level + second
        loss += _sigmoid(start, length, codes, weights, work, slopes, curvatures)
        for r in range(0, length, 2):
            upper = np.uintp((start + r) * step)
            lower = np.uintp((start + min(r + 1, length - 1)) * step)
            first, second = work[0, r], work[0, r + 1]
            _fetch(cells, (start + length + (length + r) // 2) * step, n_columns)
            for j in range(width):
                middle = centre[j]
                gradient[j] += (cells[upper + j] - middle) * first + (
                    cells[lower + j] - middle
                ) * second
    return loss


@compiled
def _column_pass(
    x: Cells,
    centre: Array,
    codes: Array,
    weights: Array,
    level: float,
    coef: Array,
    work: Array,
    slopes: Array,
    curvatures: Array,
) -> float:
    cells, n_rows, n_columns, _, step = x
    loss, scores = 0.0, work[0]
    for start in range(0, n_rows, len(scores)):
        length = min(len(scores), n_rows - start)
        for r in range(length):
            scores[r] = level
        for j in range(n_columns):
            middle, slope, first = centre[j], coef[j], np.uintp(j * step + start)
            _fetch(cells, j * step + start + length, length // 2)
            for r in range(np.uintp(length)):
                scores[r] += (cells[first + r] - middle) * slope
        loss += _sigmoid(start, length, codes, weights, work, slopes, curvatures)
        for j in range(n_columns):
            middle, slope, first = centre[j], 0.0, np.uintp(j * step + start)
            _fetch(cells, j * step + start + length + length // 2, length // 2)
            for r in range(np.uintp(length)):
                slope += (cells[first + r] - middle) * scores[r]
            slopes[j + 1] += slope
    return loss


@compiled
def _sparse_pass(
    starts: Array,
    columns: Array,
    cells: Array,
    codes: Array,
    weights: Array,
    level: float,
    coef: Array,
    work: Array,
    slopes: Array,
    curvatures: Array,
) -> float:
    loss, gradient = 0.0, slopes[1:]
    for start in range(0, len(codes), work.shape[1]):
        length = min(work.shape[1], len(codes) - start)
        for r in range(length):
            score = level
            for cell in range(np.uintp(starts[start + r]), np.uintp(starts[start + r + 1])):
                score += cells[cell] * coef[np.uintp(columns[cell])]
            work[0, r] = score
        loss += _sigmoid(start, length, codes, weights, work, slopes, curvatures)
        for r in range(length):
            error = work[0, r]
            for cell in range(np.uintp(starts[start + r]), np.uintp(starts[start + r + 1])):
                gradient[np.uintp(columns[cell])] += cells[cell] * error
    return loss


@compiled
def _softmax(scores: Array, rows: Array, errors: Array) -> float:
    """The rival classes are summed apart, so that a tiny loss keeps its digits."""
    loss = zero = simd.full(scores, 0.0)
    for r in range(0, scores.shape[1], LANES):
        code, weight = simd.load(rows, (0, r)), simd.load(rows, (1, r))
        peak = simd.load_clipped(scores, (0, r))
        for k in range(1, len(scores)):
            peak = simd.maximum(simd.load_clipped(scores, (k, r)), peak)
        own = own_odds = against = zero
        for k in range(len(scores)):
            score = simd.load_clipped(scores, (k, r)) - peak
            odds = simd.exp(score)
            simd.store_clipped(scores, (k, r), odds)
            own, own_odds = simd.where(code == k, score, own), simd.where(code == k, odds, own_odds)
            against += simd.where(code == k, 0.0, odds)
        excess = against + (own_odds - 1.0)
        loss += weight * (_log1p(excess) - own)
        share = 1.0 / (1.0 + excess)
        for k in range(len(scores)):
            probability = simd.load_clipped(scores, (k, r)) * share
            simd.store_clipped(scores, (k, r), probability)
            error = simd.where(code == k, 0.0 - against * share, probability)
            simd.store_clipped(errors, (k, r), weight * error)
    return simd.total(loss)
