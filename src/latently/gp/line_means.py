"""The evidence and the mean along a line, which need no covariance to be smoothed.

The state is z of `bridges`, a step of which is z' = A z + noise of covariance H, and the function
is h @ z. The filter subtracts from z's covariance P, which is far faster than working on its root,
but loses a digit for each tenfold that the noise lies below the function's variance. The smoother
is Bryson and Frazier's: r is the slope of the later rows' log-likelihood by a step's state.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, first, load, log, padded, total
from latently.gp.kernels import Matern
from latently.gp.transitions import factor_counts, fill_factors, order_of, unit_matern

LEAST_NOISE = 1e-6  # as a share of the function's variance

_NO_RECORDS = np.empty((0, 0, 0))
_PIECE_STEPS = 8264  # not a power of two, whose rows would clash in the cache
_LARGEST_UNROLLED, _WORTH_UNROLLING = 4, 2000  # states and rows; each size compiles anew


class LineMeans:
    """For rows that lie these gaps apart, the first of which is infinite, with this noise each."""

    def __init__(self, terms: Sequence[Matern], gaps: Array, noise: Array) -> None:
        self._terms, self._gaps, self._noise = terms, gaps, noise.reshape(-1)
        *tables, shows = _tables(orders := tuple(map(order_of, terms)))
        self._counts = [sum(factor_counts(order)) for order in orders]
        self._n = n = shows.shape[1]
        sizes = (0,) * n if n <= _LARGEST_UNROLLED and len(gaps) >= _WORTH_UNROLLING else shows[0]
        self._model = sizes, *tables, np.dot([term.variance**0.5 for term in terms], shows)

    def filter(self, y: Array, records: Array | None = None) -> tuple[Array, float]:
        """y.T @ inv(covariance) @ y, and the covariance's log-determinant."""
        n, count, noise, log_det = self._n, y.shape[1], self._noise, 0.0
        work, products = np.zeros((3 * n + 1 + count) * n), np.zeros((count + 1, count))
        for piece, factors in self._pieces(self._gaps):
            rows = y[piece], noise[piece] if len(noise) > 1 else noise
            kept = _NO_RECORDS if records is None else records[piece]
            log_det += _filter(self._model, factors, *rows, work, products, kept)
        return products[:count], log_det

    def smooth(self, y: Array) -> Array:
        """Each row's z for each output, then its r for each, and then what the filter kept."""
        n, count = self._n, y.shape[1]
        records, work = np.empty((len(y), 2 * count + 1 + n, n)), np.zeros((n + count) * n)
        self.filter(y, records)
        for piece, factors in self._pieces(self._gaps, backwards=True):
            _smooth(self._model, factors, count, work, records[piece])
        return records

    def between(self, smoothed: Array, later: Array, before: Array, after: Array) -> Array:
        """The mean (m, outputs) at points this far from the rows `later - 1` and `later`."""
        means = np.empty((len(later), (smoothed.shape[1] - self._n) // 2))
        for (piece, left), (_, right) in zip(
            self._pieces(before), self._pieces(after), strict=True
        ):
            _interpolate(self._model, left, right, smoothed, later[piece], means[piece])
        return means

    def _pieces(self, gaps: Array, backwards: bool = False) -> Iterator[tuple[slice, Array]]:
        """Runs of steps, with each term's `fill_factors` below a row of zeros and a spare one."""
        factors = np.zeros((2 + sum(self._counts), padded(min(len(gaps), _PIECE_STEPS))))
        for start in range(0, len(gaps), _PIECE_STEPS)[:: -1 if backwards else 1]:
            piece, row = slice(start, start + _PIECE_STEPS), 2
            for term, count in zip(self._terms, self._counts, strict=True):
                fill_factors(term, gaps[piece], factors[row:])
                row += count
            yield piece, factors


@cache
def _tables(orders: tuple[int, ...]) -> tuple[Array, ...]:
    """A's multiples of the factors, the factors' rows for A and for H, and each term's own h."""
    n, start, row = sum(orders), 0, 2
    multiples, (moves, noises) = np.zeros((n, n)), np.zeros((2, n, n), np.uintp)
    shows = np.zeros((len(orders), n))
    for term, order in enumerate(orders):
        own, (i, j) = slice(start, start + order), np.indices((order, order))
        multiples[own, own], moves[own, own] = np.vectorize(math.comb)(i, j), row + abs(i - j)
        start, row = own.stop, row + sum(factor_counts(order))
        noises[own, own] = row - factor_counts(order)[-1] + i + j
        shows[term, start - 1] = unit_matern(order)[1][-1, 0]
    return multiples.ravel(), moves.ravel(), noises.ravel(), shows


@inlined
def _load_move(model: Any, factors: Array, t: Any, work: Array) -> None:
    """Put A's lower triangle at the start of the work space."""
    sizes, multiples, moves, _, _ = model
    n = len(sizes)
    for i in range(n):
        for j in range(i + 1):
            work[i * n + j] = multiples[i * n + j] * factors[moves[i * n + j], t]


@compiled
def _filter(
    model: Any, factors: Array, y: Array, noise: Array, work: Array, products: Array, records: Array
) -> float:
    """Returns the steps' share of the log-determinant.

    Places in `work` are constants, so that its cells can stay in registers during a step.
    """
    sizes, _, _, noises, h = model
    n, count = len(sizes), np.uintp(y.shape[1])
    P, AP, GAIN, MEANS = n * n, 2 * n * n, 3 * n * n, 3 * n * n + n
    for t in range(np.uintp(len(y))):
        _load_move(model, factors, t, work)
        for i in range(n):
            for j in range(n):
                cell = 0.0
                for k in range(i + 1):
                    cell += work[i * n + k] * work[P + k * n + j]
                work[AP + i * n + j] = cell
        for i in range(n):
            for j in range(i + 1):
                cell = factors[noises[i * n + j], t]
                for k in range(j + 1):
                    cell += work[AP + i * n + k] * work[j * n + k]
                work[P + i * n + j] = work[P + j * n + i] = cell
        variance = noise[t] if len(noise) > 1 else noise[0]
        for i in range(n):
            cell = 0.0
            for k in range(n):
                cell += work[P + i * n + k] * h[k]
            work[GAIN + i] = cell
            variance += cell * h[i]
        precision = 1 / variance
        for i in range(n):
            for j in range(n):
                work[P + i * n + j] -= work[GAIN + i] * work[GAIN + j] * precision
        factors[1, t] = variance

        for a in range(count):
            mean, error = work[MEANS + np.intp(a) * n :], y[t, a]
            for i in range(n - 1, -1, -1):
                cell = 0.0
                for k in range(i + 1):
                    cell += work[i * n + k] * mean[k]
                mean[i] = cell
                error -= cell * h[i]
            weight = error * precision
            for i in range(n):
                mean[i] += work[GAIN + i] * weight
            products[count, a] = error
            for b in range(a + np.uintp(1)):
                products[a, b] += weight * products[count, b]
            if len(records):
                records[t, count + a, 0] = weight
                for i in range(n):
                    records[t, a, i] = mean[i]
        if len(records):
            kept = records[t, 2 * np.intp(count) :]
            for i in range(n):
                kept[n, i] = work[GAIN + i] * precision
                for j in range(n):
                    kept[i, j] = work[P + i * n + j]
    log_det = 0.0
    for t in range(0, len(y), LANES):
        log_det += total(log(first(load(factors, (1, t)), len(y) - t, 1.0)))
    return log_det


@compiled
def _smooth(model: Any, factors: Array, count: int, work: Array, records: Array) -> None:
    n, h = len(model[0]), model[4]
    for back in range(len(records)):
        t = np.uintp(len(records) - 1 - back)
        _load_move(model, factors, t, work)
        kept = records[t, 2 * count :]
        for a in range(count):
            r, mean, slope = work[(n + a) * n :], records[t, a], records[t, count + a]
            weight = slope[0]
            for i in range(n):
                weight -= kept[n, i] * r[i]
                for k in range(n):
                    mean[i] += kept[i, k] * r[k]
            for i in range(n):
                slope[i] = r[i] + h[i] * weight
            for j in range(n):
                cell = 0.0
                for i in range(j, n):
                    cell += work[i * n + j] * slope[i]
                r[j] = cell


@compiled
def _interpolate(
    model: Any, left: Array, right: Array, smoothed: Array, later: Array, means: Array
) -> None:
    """h @ (A z + H A'.T r), with A and H for the step from the left, and A' for that onward."""
    sizes, multiples, moves, noises, h = model
    n, count = len(sizes), means.shape[1]
    for t in range(np.uintp(len(means))):
        # Where a neighbour is lacking, the infinite step to it leaves nothing of its stand-in.
        z, r = smoothed[max(later[t] - 1, 0)], smoothed[min(later[t], len(smoothed) - 1), count:]
        for a in range(np.uintp(count)):
            mean = 0.0
            for j in range(n):
                moved = shared = pull = 0.0
                for i in range(n):
                    shared += h[i] * left[noises[i * n + j], t]
                for i in range(j, n):
                    moved += h[i] * multiples[i * n + j] * left[moves[i * n + j], t]
                    pull += r[a, i] * multiples[i * n + j] * right[moves[i * n + j], t]
                mean += moved * z[a, j] + shared * pull
            means[t, a] = mean
