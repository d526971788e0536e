"""The likelihood of a trend and seasons, at the square of the states' cost for a step.

The general filter factorises a covariance at each step. This one updates the covariance itself, in
a frame where the seasons stand still and the output turns to read them. That is accurate while no
variance is vast, so the diffuse start is kept out of it: the filter also follows the start's effect
on each prediction, and the start is a regression on those (de Jong, 1991). Once the regression is
sure, it joins the state.
"""

import math

import numpy as np
from scipy.linalg import blas, lapack

from latently._core.arrays import Array, everywhere
from latently._core.jit import compiled, inlined
from latently._core.scatter import aligned_zeros
from latently._core.simd import LANES, full, load, padded, store
from latently.inference.kalman.passes import as_input

_FIRST_STEPS, _MOST_STEPS = 32, 4096  # at a time
_SURE = 1e4  # a variance from the start that may join the state's, in units of a step's noise
_LEAST_SHARE = 1e-7  # that a variance, or a spread of the regression, may keep of what it was
_READOUT, _TURNED, _SEEN, _LARGEST = _NOTES = range(4)


class SeasonalLikelihood:
    """For states that are a trend's, and then either waves or the effects of the last steps."""

    def __init__(self, transition: Array, readout: Array, n_trend: int, has_waves: bool) -> None:
        n = len(transition)
        turn, self._readout = np.eye(n), readout
        if has_waves:
            turn[n_trend:, n_trend:] = transition[n_trend:, n_trend:]
        self._bands = np.array(
            [np.pad(turn.diagonal(k), (max(k, 0), max(-k, 0))) for k in (0, 1, -1)]
        )
        self._sizes = n_trend, 0 if has_waves else n - n_trend

    def __call__(self, y: Array, noises: Array) -> float:
        """The log-likelihood, given each state's variance and then the output's.

        It is NaN where it would lose its digits, or if the series leaves the start unknown.
        """
        n, unit = len(self._readout), float(noises.max())
        cells = aligned_zeros(n + len(_NOTES), padded(2 * n + 1))
        state, notes = cells[:n], cells[n:]
        cov, mean, slopes = state[:, :n], state[:, n], state[:, n + 1 : 2 * n + 1]
        # What is flat stays so when a finite variance is added.
        cov[:], slopes[:], notes[_READOUT, :n] = unit * np.eye(n), np.eye(n), self._readout
        triangle, is_open = np.zeros((n + 1, n + 1)), True
        total, first, length = 0.0, 0, _FIRST_STEPS + 2 * n
        while first < len(y):
            piece = as_input(y[first : first + length])
            rows = np.zeros((len(piece) * is_open, n + 1))
            total += _filter(piece, first, self._sizes, self._bands, noises, state, notes, rows)
            cov[:] = (cov + cov.T) / 2
            first, length = first + length, min(2 * length, _MOST_STEPS)
            if not is_open:
                continue
            triangle = np.triu(lapack.dgeqrf(np.vstack([triangle, rows]))[0][: n + 1])
            root, spreads = triangle[:n, :n], abs(triangle.diagonal()[:n])
            if not everywhere(spreads > _LEAST_SHARE * abs(root).max(axis=0)):
                continue
            loadings = blas.dtrsm(1.0, root, slopes, side=1)
            if first >= len(y) or (loadings**2).sum(axis=1).max() < _SURE * unit:
                total -= float(np.log(spreads).sum() + triangle[n, n] ** 2 / 2)
                mean -= loadings @ triangle[:n, n]
                cov += loadings @ loadings.T
                is_open, length = False, _MOST_STEPS
        return math.nan if is_open else total


@inlined
def _read(state: Array, notes: Array, width: int) -> None:
    """Note the output's part of each column of the state."""
    for v in range(0, width, LANES):
        store(notes, (_SEEN, v), full(state, 0.0))
    for i in range(len(state)):
        weight = notes[_READOUT, i]
        if weight != 0:
            for v in range(0, width, LANES):
                store(notes, (_SEEN, v), load(notes, (_SEEN, v)) + weight * load(state, (i, v)))


@inlined
def _add_slope(state: Array, width: int) -> None:
    for v in range(0, width, LANES):
        store(state, (0, v), load(state, (0, v)) + load(state, (1, v)))
    for i in range(len(state)):
        state[i, 0] += state[i, 1]


@inlined
def _close_period(state: Array, first: int, oldest: int, width: int) -> None:
    """Replace the oldest effect by the one that brings a period's sum to zero."""
    n, variance = len(state), 0.0
    for v in range(0, width, LANES):
        total = full(state, 0.0)
        for i in range(first, n):
            total -= load(state, (i, v))
        store(state, (oldest, v), total)
    for i in range(first, n):
        variance -= state[oldest, i]
    for i in range(n):
        state[i, oldest] = state[oldest, i]
    state[oldest, oldest] = variance


@inlined
def _turn(bands: Array, notes: Array, n: int) -> None:
    """Multiply the readout by a tridiagonal matrix."""
    for i in range(n):
        before, after = notes[_READOUT, max(i - 1, 0)], notes[_READOUT, i + 1]
        turned = bands[0, i] * notes[_READOUT, i] + bands[1, i] * before + bands[2, i] * after
        notes[_TURNED, i] = turned
    for i in range(n):
        notes[_READOUT, i] = notes[_TURNED, i]


@compiled
def _filter(
    y: Array,
    first: int,
    sizes: tuple[int, int],
    bands: Array,
    noises: Array,
    state: Array,
    notes: Array,
    rows: Array,
) -> float:
    """Returns the log-likelihood, less the errors that go to `rows` after the start's effects.

    The state's columns are its covariance, its mean and, for `rows`, that one's slope in the start.
    """
    (n_trend, n_effects), n, total = sizes, len(state), 0.0
    width = 2 * n + 1 if len(rows) else n + 1
    for t in range(len(y)):
        if not math.isnan(y[t]):
            _read(state, notes, width)
            variance, error = noises[n], notes[_SEEN, n] - y[t]
            for i in range(n):
                variance += notes[_READOUT, i] * notes[_SEEN, i]
            notes[_SEEN, n], notes[_LARGEST, 0] = error, max(notes[_LARGEST, 0], variance)
            if not variance > _LEAST_SHARE * notes[_LARGEST, 0]:
                return math.nan
            total -= math.log(2 * math.pi * variance) / 2
            if len(rows):
                for i in range(n):
                    rows[t, i] = notes[_SEEN, n + 1 + i] / math.sqrt(variance)
                rows[t, n] = error / math.sqrt(variance)
            else:
                total -= error / variance * error / 2
            for i in range(n):
                gain = notes[_SEEN, i] / variance
                for v in range(0, width, LANES):
                    store(state, (i, v), load(state, (i, v)) - gain * load(notes, (_SEEN, v)))
        if n_trend > 1:
            _add_slope(state, width)
        for i in range(n - n_effects):
            state[i, i] += noises[i]
        if n_effects:
            oldest = n - 1 - (first + t) % n_effects
            _close_period(state, n_trend, oldest, width)
            state[oldest, oldest] += noises[n_trend]
            notes[_READOUT, oldest + 1 if oldest < n - 1 else n_trend] = 0.0
            notes[_READOUT, oldest] = 1.0
        else:
            _turn(bands, notes, n)
    return total
