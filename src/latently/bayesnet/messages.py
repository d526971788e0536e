"""The compiled passes over a plan's steps.

A step is c += a · b, for factors at the offsets a, b and c of `values`. It scans the cells of a in
two nested loops, whose maps give the matching offsets in b and c. From there it runs over the free
axes: straight through c, and through b in blocks, which are `run` cells long and found by a map.

`collect` leaves the probability of the evidence at the root. `distribute` takes the steps in
reverse and fills `slopes` with its derivatives; a cell times its slope is then its posterior.
"""

import math

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, anywhere, full, load, store, total, where
from latently.bayesnet.layout import (
    BLOCKS,
    INNER_B,
    INNER_C,
    MAXIMISES,
    N_BLOCKS,
    N_INNER,
    N_OUTER,
    OUTER_B,
    OUTER_C,
    RUN,
    A,
    B,
    C,
)

# No factor or slope exceeds 1, so each underflow costs under 1e-307. Evidence at least this
# probable is therefore exact without any rescaling. The rest is done again in logarithms.
LEAST_PROBABILITY = 1e-250

_ONE, _WIDTH = np.uint64(1), np.uint64(LANES)


@inlined
def _outer(steps: Array, s: int, maps: Array, i: int) -> tuple[int, int, int]:
    """The offsets in a, b and c at which turn i of the outer loop starts."""
    a = steps[s, A] + i * steps[s, N_INNER]
    return a, steps[s, B] + maps[steps[s, OUTER_B] + i], steps[s, C] + maps[steps[s, OUTER_C] + i]


@inlined
def _inner(steps: Array, s: int) -> tuple[int, int, int, int, int, int]:
    """The inner loop's maps into b and c, and its length; the blocks' map, count and length."""
    return (
        steps[s, INNER_B],
        steps[s, INNER_C],
        steps[s, N_INNER],
        steps[s, BLOCKS],
        steps[s, N_BLOCKS],
        steps[s, RUN],
    )


# One case


@compiled
def collect(steps: Array, maps: Array, values: Array) -> None:
    for s in range(len(steps)):
        into_b, into_c, n_inner, blocks, n_blocks, run = _inner(steps, s)
        whole = run - run % _WIDTH
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                x = values[a + j]
                if x == 0.0:
                    continue
                b1, c1 = b0 + maps[into_b + j], c0 + maps[into_c + j]
                if run == _ONE:
                    for k in range(n_blocks):
                        values[c1 + k] += x * values[b1 + maps[blocks + k]]
                    continue
                for k in range(n_blocks):
                    b, c = b1 + maps[blocks + k], c1 + k * run
                    for r in range(np.uint64(0), whole, _WIDTH):
                        store(values, c + r, load(values, c + r) + x * load(values, b + r))
                    for r in range(whole, run):
                        values[c + r] += x * values[b + r]


@compiled
def distribute(steps: Array, maps: Array, values: Array, slopes: Array) -> None:
    for s in range(len(steps) - 1, -1, -1):
        into_b, into_c, n_inner, blocks, n_blocks, run = _inner(steps, s)
        whole = run - run % _WIDTH
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                x, slope = values[a + j], 0.0
                if x == 0.0:  # its slope would only ever be multiplied by zero
                    continue
                b1, c1 = b0 + maps[into_b + j], c0 + maps[into_c + j]
                if run == _ONE:
                    for k in range(n_blocks):
                        b, above = b1 + maps[blocks + k], slopes[c1 + k]
                        slope += above * values[b]
                        slopes[b] += above * x
                else:
                    sums = full(values, 0.0)
                    for k in range(n_blocks):
                        b, c = b1 + maps[blocks + k], c1 + k * run
                        for r in range(np.uint64(0), whole, _WIDTH):
                            several = load(slopes, c + r)
                            sums += several * load(values, b + r)
                            store(slopes, b + r, load(slopes, b + r) + several * x)
                        for r in range(whole, run):
                            slope += slopes[c + r] * values[b + r]
                            slopes[b + r] += slopes[c + r] * x
                    slope += total(sums)
                slopes[a + j] = slope


# One case, in logarithms


@compiled
def collect_logs(steps: Array, maps: Array, logs: Array) -> None:
    for s in range(len(steps)):
        into_b, into_c, n_inner, blocks, n_blocks, run = _inner(steps, s)
        adds = not steps[s, MAXIMISES]
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                if logs[a + j] == -math.inf:
                    continue
                for k in range(n_blocks):
                    b = b0 + maps[into_b + j] + maps[blocks + k]
                    c = c0 + maps[into_c + j] + k * run
                    for r in range(run):
                        term, so_far = logs[a + j] + logs[b + r], logs[c + r]
                        low, high = (term, so_far) if term < so_far else (so_far, term)
                        if adds and low > -math.inf:
                            high += math.log1p(math.exp(low - high))
                        logs[c + r] = high


@compiled
def distribute_logs(steps: Array, maps: Array, logs: Array, shares: Array, best: bool) -> None:
    """Hand each cell's posterior share down to its terms: in proportion, or all to the `best`.

    A sum has no term that equals it, as a rule, so the best is traced as far as the maxima go.
    """
    for s in range(len(steps) - 1, -1, -1):
        into_b, into_c, n_inner, blocks, n_blocks, run = _inner(steps, s)
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                if logs[a + j] == -math.inf:
                    continue
                for k in range(n_blocks):
                    b = b0 + maps[into_b + j] + maps[blocks + k]
                    c = c0 + maps[into_c + j] + k * run
                    for r in range(run):
                        share, term = shares[c + r], logs[a + j] + logs[b + r]
                        if share == 0.0 or (best and term != logs[c + r]):
                            continue
                        if best:
                            shares[c + r] = 0.0  # the first of equals takes it
                        else:
                            share *= math.exp(term - logs[c + r])
                        shares[a + j] += share
                        shares[b + r] += share


# Many cases: each cell is a vector, with a case in each lane, and every run is 1 cell long


@inlined
def _collect_lanes(steps: Array, maps: Array, values: Array) -> None:
    for s in range(len(steps)):
        into_b, into_c, n_inner, blocks, n_free, _ = _inner(steps, s)
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                x = load(values, (a + j) * _WIDTH)
                if not anywhere(x > 0.0):
                    continue
                b1, c = b0 + maps[into_b + j], (c0 + maps[into_c + j]) * _WIDTH
                for k in range(n_free):
                    b = (b1 + maps[blocks + k]) * _WIDTH
                    store(values, c, load(values, c) + x * load(values, b))
                    c += _WIDTH


@inlined
def _distribute_lanes(steps: Array, maps: Array, values: Array, slopes: Array) -> None:
    for s in range(len(steps) - 1, -1, -1):
        into_b, into_c, n_inner, blocks, n_free, _ = _inner(steps, s)
        for i in range(steps[s, N_OUTER]):
            a, b0, c0 = _outer(steps, s, maps, i)
            for j in range(n_inner):
                x = load(values, (a + j) * _WIDTH)
                if not anywhere(x > 0.0):
                    continue
                slope = load(slopes, (a + j) * _WIDTH)
                b1, c = b0 + maps[into_b + j], (c0 + maps[into_c + j]) * _WIDTH
                for k in range(n_free):
                    b, above = (b1 + maps[blocks + k]) * _WIDTH, load(slopes, c)
                    slope += above * load(values, b)
                    store(slopes, b, load(slopes, b) + above * x)
                    c += _WIDTH
                store(slopes, (a + j) * _WIDTH, slope)


@inlined
def _store_posteriors(
    values: Array, slopes: Array, sizes: Array, case: int, posteriors: Array
) -> None:
    """Each variable's are divided by their own sum, so that a certainty is exactly 1."""
    first = 0
    for size in sizes:
        whole = full(values, 0.0)
        for state in range(first, first + size):
            whole += load(values, state * LANES) * load(slopes, state * LANES)
        for state in range(first, first + size):
            share = load(values, state * LANES) * load(slopes, state * LANES)
            store(posteriors[state], case, share / whole)
        first += size


@compiled
def propagate_cases(
    steps: Array,
    maps: Array,
    values: Array,
    slopes: Array,
    first_indicator: int,
    sizes: Array,
    codes: Array,
    weights: Array,
    probabilities: Array,
    posteriors: Array,
) -> None:
    """Both passes for each case of `codes`, which is (variables, cases) with -1 for a gap.

    The tables' slopes add up over the cases, by weight. With no `slopes` only the first pass is
    made. `posteriors` is (states, cases), or has no rows. Cases come in whole vectors.
    """
    start, root = first_indicator * LANES, len(values) - LANES
    zero = full(values, 0.0)
    for case in range(0, len(probabilities), LANES):
        cell = start
        for variable in range(len(sizes)):
            code = load(codes[variable], case)
            unobserved = where(code < 0.0, zero + 1.0, zero)
            for state in range(sizes[variable]):
                gap = code - state
                store(values, cell, where(gap * gap < 0.5, zero + 1.0, unobserved))
                cell += LANES
        for place in range(cell + LANES, len(values), LANES):
            store(values, place, zero)
        _collect_lanes(steps, maps, values)
        probability = load(values, root)
        store(probabilities, case, probability)
        if not len(slopes):
            continue
        for place in range(start, root, LANES):
            store(slopes, place, zero)
        scale = where(probability < LEAST_PROBABILITY, zero, load(weights, case) / probability)
        store(slopes, root, scale)
        _distribute_lanes(steps, maps, values, slopes)
        if len(posteriors):
            _store_posteriors(values[start:], slopes[start:], sizes, case, posteriors)
