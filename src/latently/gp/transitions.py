"""A sum of Matern kernels on one input, as a linear system that steps from point to point.

A Matern function of order q = nu + 1/2 and its first q - 1 derivatives are a Markov state. In time
scaled by √(2 nu) / length, a step of length τ multiplies that by exp(-τ) Σ (τ N)^k / k!, where N is
nilpotent, and adds noise of covariance B.T @ H(τ) @ B, with H[i, j] = ∫ s^(i + j) exp(-2 s) ds
up to τ. So each of a step's matrices is a few functions of τ times constant patterns.
"""

import math
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.scatter import aligned_zeros
from latently._core.simd import (
    LANES,
    exp,
    full,
    load,
    load_clipped,
    maximum,
    minimum,
    padded,
    sqrt,
    store,
    where,
)
from latently.gp.kernels import Matern
from latently.inference.kalman.loops import TILE
from latently.inference.kalman.system import System

PIECE_STEPS = 8192  # whose matrices stay in cache
_FORGOTTEN, _SIMULTANEOUS = 70.0, 1e-40  # scaled steps
_SERIES_END, _SERIES_TERMS = 1.0, 16
_RECIPROCALS = 1 / np.arange(1.0, _SERIES_TERMS + 6)


class Transitions:
    """Makes the system for a piece of the steps. The last state is the level, if it is fitted."""

    def __init__(
        self, terms: Sequence[Matern], fits_level: bool, smooths: bool, n_steps: int
    ) -> None:
        orders = tuple(map(order_of, terms))
        width, units, owners = _unit_patterns(orders, fits_level, smooths)
        variances = np.array([*(term.variance for term in terms), 1.0])[:, None]
        patterns = units[0], units[1] * variances[owners[1]] ** 0.5, units[2] * variances[owners[2]]
        length = min(padded(n_steps, 16), PIECE_STEPS)
        self._factors = [np.ones((len(own), length)) for own in patterns]
        rooms = [aligned_zeros(length, own.shape[1]) for own in patterns]
        # Views are made here, once: Python's share of each piece is what threads cannot divide.
        self._products = list(zip(self._factors, patterns, rooms, strict=True))
        moves, sources, grams = (room.reshape(length, -1, width) for room in rooms)
        self._system = System(moves, sources, grams, False)
        self._terms, starts = list[Any](), [0, 0, 0]
        for term, order in zip(terms, orders, strict=True):
            own = (factors[start:] for factors, start in zip(self._factors, starts, strict=True))
            self._terms.append((_rate(term), order, *own))
            starts = list(map(operator.add, starts, factor_counts(order)))

    def system(self, gaps: Array, noise: Any) -> System:
        """For at most `PIECE_STEPS` steps of these lengths. It is valid until the next call."""
        count, (_, roots, moments) = len(gaps), self._factors
        for term in self._terms:
            _step_factors(gaps, *term)
        roots[-1, :count], moments[-1, :count] = np.sqrt(noise), noise
        for product in self._products:
            _combine(*product, count)
        return self._system


@cache
def _unit_patterns(
    orders: tuple[int, ...], fits_level: bool, smooths: bool
) -> tuple[int, list[Array], list[Array]]:
    """The patterns of the moves, the noise and its covariance, for terms of variance 1.

    Returns the width of their rows, the patterns, and each one's term. The last is of no term.
    """
    n = sum(orders) + fits_level
    width, heights = padded(1 + n + n * smooths), (n + 1, sum(orders) + 1, padded(1 + n, TILE))
    patterns, owners = ([list[Any]() for _ in heights] for _ in range(2))

    def add(kind: int, owner: int, place: Any, values: Any) -> None:
        pattern = np.zeros((heights[kind], width))
        pattern[place] = values
        patterns[kind].append(pattern.ravel())
        owners[kind].append(owner)

    # How each state shows in a step's variables: the output, and then the states.
    shows, first = np.eye(n, width, 1), 0
    shows[:, 0] = _observation(orders, fits_level)
    for term, order in enumerate(orders):
        own, (powers, shocks) = slice(first, first + order), unit_matern(order)
        shocks, degrees = shocks @ shows[own], np.add.outer(range(order), range(order))
        for i, power in enumerate(powers):
            add(0, term, own, power.T @ shows[own])
            for j in range(i + 1):
                add(1, term, first + j, shocks[i])
        for k in range(2 * order - 1):
            add(2, term, slice(n + 1), (shocks.T @ (degrees == k) @ shocks)[: n + 1])
        first += order
    add(0, len(orders), n - 1, shows[-1] * fits_level)
    add(1, len(orders), (-1, 0), 1.0)
    add(2, len(orders), (0, 0), 1.0)
    return width, list(map(np.array, patterns)), list(map(np.array, owners))


def step_factors(term: Matern, gaps: Array) -> tuple[Array, ...]:
    """`_step_factors` of one term, in new arrays."""
    a, b, c = factor_counts(order_of(term))
    factors = np.empty((a + b + c, padded(len(gaps))))
    fill_factors(term, gaps, factors)
    return tuple(own[:, : len(gaps)] for own in (factors[:a], factors[a:-c], factors[-c:]))


def fill_factors(term: Matern, gaps: Array, factors: Array) -> None:
    """`_step_factors` of one term, one kind below the other."""
    a, b, _ = factor_counts(order := order_of(term))
    _step_factors(gaps, _rate(term), order, factors, factors[a:], factors[a + b :])


def factor_counts(order: int) -> tuple[int, int, int]:
    """How many factors of each kind a term has."""
    return order, order * (order + 1) // 2, 2 * order - 1


def order_of(term: Matern) -> int:
    """How many states a term has."""
    return int(term.nu) + 1


def _rate(term: Matern) -> float:
    return math.sqrt(2 * term.nu) / np.asarray(term.length_scale).item()


def observation_of(terms: Sequence[Matern], fits_level: bool) -> Array:
    """Which states add up to the function: each term's first, and the level."""
    return _observation(list(map(order_of, terms)), fits_level)


def _observation(orders: Sequence[int], fits_level: bool) -> Array:
    return np.array([k == 0 for order in orders for k in range(order)] + [True] * fits_level, float)


@cache
def unit_matern(order: int) -> tuple[Array, Array]:
    """N^k / k! for each k, and B, at variance 1."""
    nilpotent = np.eye(order, k=1) + np.eye(order)
    nilpotent[-1] -= [math.comb(order, k) for k in range(order)]
    powers = np.array(
        [np.linalg.matrix_power(nilpotent, k) / math.factorial(k) for k in range(order)]
    )
    last = 2 * order - 2
    variance = powers[-1, 0, -1] ** 2 * math.factorial(last) / 2 ** (last + 1)
    return powers, powers[:, :, -1] / math.sqrt(variance)


@compiled
def _combine(factors: Array, patterns: Array, out: Array, count: int) -> None:
    """The first rows of factors.T @ patterns, for which BLAS is slow at so few patterns."""
    for v in range(0, out.shape[1], LANES):
        first, stop = len(patterns), 0  # of the patterns that show in this vector
        for k in range(len(patterns)):
            for j in range(v, v + LANES):
                if patterns[k, j]:
                    first, stop = min(first, k), k + 1
        for t in range(0, count if stop else 0, 4):
            a = b = c = d = full(out, 0.0)
            for k in range(np.uintp(first), np.uintp(stop)):
                pattern = load(patterns, (k, v))
                a, b = a + factors[k, t] * pattern, b + factors[k, t + 1] * pattern
                c, d = c + factors[k, t + 2] * pattern, d + factors[k, t + 3] * pattern
            store(out, (t, v), a)
            store(out, (t + 1, v), b)
            store(out, (t + 2, v), c)
            store(out, (t + 3, v), d)


@inlined
def _top_moment(tau: Any, damping: Any, top: int, like: Array) -> Any:
    """∫ s^top exp(-2 s) ds up to τ, to full relative precision however short the step."""
    x = 2.0 * tau
    series, power, whole = full(like, 1.0), tau, 0.5
    for k in range(_SERIES_TERMS):
        series = 1.0 + series * (x * _RECIPROCALS[top + _SERIES_TERMS - k])
    head = term = full(like, 1.0)
    for k in range(1, top + 1):
        term, power, whole = term * x * _RECIPROCALS[k - 1], power * tau, whole * k / 2
        head += term
    return where(
        x < _SERIES_END,
        damping * power * series * _RECIPROCALS[top],
        whole * (1.0 - damping * head),
    )


@compiled
def _step_factors(
    gaps: Array, rate: float, order: int, decays: Array, roots: Array, moments: Array
) -> None:
    """For each step: exp(-τ) τ^k, the Cholesky factor of H by rows, and H's distinct entries."""
    for t in range(0, len(gaps), LANES):
        tau = minimum(maximum(load_clipped(gaps, t) * rate, _SIMULTANEOUS), _FORGOTTEN)
        decay = exp(0.0 - tau)
        damping, square = decay * decay, tau * tau
        h4 = h3 = h2 = h1 = h0 = _top_moment(tau, damping, 2 * order - 2, gaps)
        # By parts, each lower moment is a sum of positive terms.
        if order > 2:
            h3 = (2.0 * h4 + damping * square * square) * (1 / 4)
            h2 = (2.0 * h3 + damping * square * tau) * (1 / 3)
        if order > 1:
            h1 = h2 + 0.5 * damping * square
            h0 = 2.0 * h1 + damping * tau
        r00 = sqrt(h0)
        store(decays, (0, t), decay)
        store(roots, (0, t), r00)
        store(moments, (0, t), h0)
        if order > 1:
            r10 = h1 / r00
            r11 = sqrt(h2 - r10 * r10)
            store(decays, (1, t), decay * tau)
            store(roots, (1, t), r10)
            store(roots, (2, t), r11)
            store(moments, (1, t), h1)
            store(moments, (2, t), h2)
            if order > 2:
                r20 = h2 / r00
                r21 = (h3 - r20 * r10) / r11
                store(decays, (2, t), decay * square)
                store(roots, (3, t), r20)
                store(roots, (4, t), r21)
                store(roots, (5, t), sqrt(h4 - r20 * r20 - r21 * r21))
                store(moments, (3, t), h3)
                store(moments, (4, t), h4)
