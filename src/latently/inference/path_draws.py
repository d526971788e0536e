"""Paths of states, drawn from a hidden chain's posterior or from the chain itself.

In the loops `t` is a step, `i` a state that is left, and `j` one that is entered.
"""

from collections.abc import Callable, Iterable

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, draw_categories, log
from latently._core.jit import compiled
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, lanes_last
from latently.inference.forward_backward import Chain, Messages
from latently.inference.scaled_messages import SAFE


def draw_path(
    chain: Chain,
    emit: Callable[[], Iterable[tuple[Array, slice]]],
    opens: Array,
    rng: np.random.Generator,
) -> Array:
    """One path (T,) by forward filtering and backward sampling, for a sampler's every sweep.

    That needs nothing else of the messages, so they are kept in one compact table, in scaled
    probabilities. Near underflow, the general recursions take over. `opens` marks each sequence's
    first step, and `emit` gives the log-likelihoods (n, K) of each span of steps, with the span.
    """
    count = len(chain.start)
    into = np.empty((count + 1, count))
    into[:count], into[count] = chain.matrix.T, chain.start
    filtered, path = np.empty((len(opens), count)), np.empty(len(opens), np.intp)
    if all(
        _filter(rows_innermost(values), steps.start, into, opens, filtered)
        for values, steps in emit()
    ):
        _draw_back(filtered, into, opens, rng.random(len(path)), path)
        return path
    bounds = np.append(np.flatnonzero(opens), len(opens))
    messages = Messages(bounds, count).forward(chain, np.vstack([values for values, _ in emit()]))
    return draw_paths(chain, messages.log_probs(slice(None)), bounds, 1, rng)[0]


def count_moves(path: Array, opens: Array, count: int) -> Array:
    """Transitions (K, K), and below them a row of the states in which sequences begin."""
    moves = np.zeros((count + 1, count))
    _count(path, opens, moves)
    return moves


@compiled
def _filter(values: Array, first: int, into: Array, opens: Array, filtered: Array) -> bool:
    """The last row of `into` is the start. Returns False on coming near underflow."""
    count, n_steps = values.shape
    for r in range(0, n_steps, LANES):
        peak = simd.full(values, -np.inf)
        for j in range(count):
            peak = simd.maximum(simd.load_clipped(values, (j, r)), peak)
        for j in range(count):
            simd.store_clipped(values, (j, r), simd.exp(simd.load_clipped(values, (j, r)) - peak))
    for r in range(n_steps):
        t, total, least = np.uintp(first + r), 0.0, 1.0
        for j in range(count):
            predicted = into[count, j] if opens[t] else 0.0
            for i in range(0 if opens[t] else count):
                predicted += filtered[t - np.uintp(1), i] * into[j, i]
            filtered[t, j] = predicted * values[j, r]
            total, least = total + filtered[t, j], min(least, predicted)
        if not min(total, least) > SAFE:
            return False
        scale = 1.0 / total
        for j in range(count):
            filtered[t, j] *= scale
    return True


@compiled
def _draw_back(filtered: Array, into: Array, opens: Array, uniforms: Array, path: Array) -> None:
    following, is_last = np.uintp(0), True
    for back in range(len(path)):
        t, total = np.uintp(len(path) - 1 - back), 0.0
        for i in range(filtered.shape[1]):
            total += filtered[t, i] * (1.0 if is_last else into[following, i])
            filtered[t, i] = total
        mark, passed = (1.0 - uniforms[t]) * total, 0
        for i in range(filtered.shape[1] - 1):
            passed += filtered[t, i] < mark
        path[t], following, is_last = passed, np.uintp(passed), opens[t]


@compiled
def _count(path: Array, opens: Array, moves: Array) -> None:
    for t in range(len(path)):
        moves[len(moves) - 1 if opens[t] else path[t - 1], path[t]] += 1.0


def draw_paths(
    chain: Chain, log_filtered: Array, bounds: Array, count: int, rng: np.random.Generator
) -> Array:
    """Paths from the posterior, (count, T), drawn backward from the filtered states (T, K)."""
    paths = np.empty((count, len(log_filtered)), np.intp)
    filtered = lanes_last(log_filtered, -np.inf)
    nowhere = np.ones_like(chain.start)  # where a sequence's last step leads
    into = lanes_last(log(np.vstack([chain.matrix.T, nowhere])), -np.inf)
    for path in paths:
        _draw_back_in_logs(
            into, filtered, bounds, rng.random(len(path)), np.empty(into.shape[1]), path
        )
    return paths


@compiled
def _draw_back_in_logs(
    into: Array, filtered: Array, bounds: Array, uniforms: Array, shares: Array, path: Array
) -> None:
    count = len(into) - 1
    for s in range(len(bounds) - 1):
        following = count
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            peak, mass = simd.full(into, -np.inf), simd.full(into, 0.0)
            for j in range(0, len(shares), LANES):
                onward = simd.load(into, (following, j))
                simd.store(shares, j, simd.load(filtered, (t, j)) + onward)
                peak = simd.maximum(simd.load(shares, j), peak)
            for j in range(0, len(shares), LANES):
                simd.store(shares, j, simd.exp(simd.load(shares, j) - simd.largest(peak)))
                mass += simd.load(shares, j)
            rest = uniforms[t] * simd.total(mass)
            for i in range(count):
                following = i if rest >= 0 and shares[i] > 0 else following
                rest -= shares[i]
            path[t] = following


def draw_walk(start: Array, rows: Array, length: int, rng: np.random.Generator) -> Array:
    """`length` states, the first by `start`. `rows` (M, S, K) give each state's next label.

    With S > K, a state is the last few labels, as the digits of a number in base K.
    """
    cumulative = np.cumsum(rows, axis=2)
    cumulative /= cumulative[:, :, -1:]
    states = np.full(length, draw_categories(start[None], np.zeros(1, np.intp), rng)[0])
    _walk(cumulative, rng.random(length), states)
    return states


@compiled
def _walk(cumulative: Array, uniforms: Array, states: Array) -> None:
    n_matrices, n_states, n_labels = cumulative.shape
    for t in range(1, len(states)):
        m, state, low, high = min(t, n_matrices) - 1, states[t - 1], 0, n_labels - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (middle + 1, high) if uniforms[t] >= cumulative[m, state, middle] else (low, middle)
            )
        states[t] = low if n_states == n_labels else state * n_labels % n_states + low
