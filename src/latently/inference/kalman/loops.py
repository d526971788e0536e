"""The compiled recursions.

Every variable is held as its loadings on independent standard normal *sources*. To condition on a
variable is to turn the sources until it rests on one, and to take that out. So no covariance is
subtracted from unless that is seen to be harmless. A diffuse start is made of *flat* sources, whose
variance is infinite.

With n states and p outputs, a step works on the array W. It has a row a source: the n that the
last state rests on, then the step's noise. It has a column a variable: the outputs, the state and,
for the smoother, the last state's sources themselves. Conditioning on the outputs and then on the
state leaves the state on n new sources, and the old sources as a regression on the new.

A sequence's `state` is (n + 3, n): the loadings, the mean, which sources are flat, and lastly how
many flat directions no output has yet fixed and whether vast loadings may cancel. Sizes come as the
lengths of `sizes`' members, so that tuples there make them constants.

A flat loading that cancels is made exactly zero. Its remainder goes to `crumbs`, which has W's
columns, a row for each of the last n sources, and then one for the source of each output and state.
"""

import math
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, anywhere, full, load, maximum, store, where

TILE = 4  # rows of a product that are summed at once

_ONE, _TWO, _THREE = np.arange(1, TILE, dtype=np.uintp)
# As Python constants these would each make Numba compile the function that they go to once more.
_TOP: Any = np.intp(0)
_NONE: Any = np.intp(-1)
_UPPER: Any = np.True_
_FULL: Any = np.False_
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_CANCELLED = 1e-11  # a flat loading this small beside its terms is rounding
_VAGUE = 1e25  # a variance this far below its terms keeps under four digits
_VAST = 1e18  # and this far below, it is worth checking
_SMALLEST, _PER_EPSILON_SQUARED = 1e-300, 2.0**106
_AGREES = 1e-8  # how near an output with no variance must lie to its prediction
_DWARFS = 1e11  # a prediction this far above its output leaves that under five digits
_SETTLED = 1e-14  # a relative change under which the covariances are no longer recomputed
_SETTLED_SQUARED = _SETTLED**2
_WELL_POSED = 1e-3  # the share of its variance that each variable must keep for `_by_cholesky`
_LEAST_REST = 1e-12  # and that each source must keep for `_by_residuals`
_PATIENCE, _RETRY = 3, 16  # after so many failures running, it is tried every so many steps
_DEPENDENT = 1e-11  # a source that keeps less of its variance follows from the others
_LEFT_OVER = 8 * 2.0**-52  # of a covariance, for each variable, once its root is taken out
_BLURRED = 1e-13  # a smoothed variance this far below its terms keeps under three digits
_LOPSIDED = 1e3  # a flat loading this far above the pivots beside it is eliminated
_WORTH_SKIPPING = 12  # states, from which the products leave out the zeros of their factors
_MEAN, _GROSS, _NOISE, _SPREAD, _PRECISION, _FLAT, _FIRST, _STOP = NOTES = range(8)  # of `notes`
_CARRIED, _OF_STATE, _OF_SOURCE, _FILTERED, BLURS, DOUBTS = TERMS = range(6)  # and of `terms`


@inlined
def _tile(A: Array, i: int, B: Array, v: int, first: int, stop: int) -> tuple[Any, Any, Any, Any]:
    """Rows i to i + 3 of A[first:stop].T @ B[first:stop], as vectors from column v."""
    a = b = c = d = full(B, 0.0)
    at = np.uintp(i)  # unsigned, so that no index is tested for counting from the end
    for k in range(np.uintp(first), np.uintp(stop)):
        row = load(B, (k, v))
        a += A[k, at] * row
        b += A[k, at + _ONE] * row
        c += A[k, at + _TWO] * row
        d += A[k, at + _THREE] * row
    return a, b, c, d


@inlined
def _put(out: Array, i: int, v: int, tile: tuple[Any, Any, Any, Any]) -> None:
    store(out, (i, v), tile[0])
    store(out, (i + 1, v), tile[1])
    store(out, (i + 2, v), tile[2])
    store(out, (i + 3, v), tile[3])


@inlined
def _square(A: Array, B: Array, out: Array, depth: int, n: int, at: int) -> None:
    """The lower triangle of A[:depth, at : at + n].T @ B[:depth, at : at + n], in whole tiles."""
    for i in range((n + TILE - 1) // TILE):
        for v in range((i * TILE + TILE + LANES - 1) // LANES):
            _put(out, i * TILE, v * LANES, _tile(A, at + i * TILE, B, at + v * LANES, _TOP, depth))


@inlined
def _cross(A: Array, B: Array, out: Array, n: int, is_upper: bool) -> None:
    """out = A.T @ B for matrices of size n, in whole tiles. B may be upper triangular."""
    for v in range((n + LANES - 1) // LANES):
        depth = min(v * LANES + LANES, n) if is_upper else n
        for i in range((n + TILE - 1) // TILE):
            _put(out, i * TILE, v * LANES, _tile(A, i * TILE, B, v * LANES, _TOP, depth))


@inlined
def _mix(weights: Array, rows: Array, count: int, v: int) -> Any:
    mixed = full(rows, 0.0)
    for k in range(np.uintp(count)):
        mixed += weights[k] * load(rows, (k, v))
    return mixed


@inlined
def _copy(source: Array, target: Array, n: int) -> None:
    for k in range(np.uintp(n)):
        for i in range(np.uintp(n)):
            target[k, i] = source[k, i]


@inlined
def _mirror(lower: Array, target: Array, n: int) -> None:
    for k in range(np.uintp(n)):
        for i in range(k + _ONE):
            target[k, i] = target[i, k] = lower[k, i]


@inlined
def _find_spans(moves: Array, notes: Array, n: int, vectors: int) -> None:
    """For each vector of variables, the states that bear on it. In a season those are few."""
    for v in range(vectors):
        first, stop = n, 0
        for i in range(n):
            row = load(moves, (i, v * LANES))
            if anywhere(row < 0.0) or anywhere(row > 0.0):
                first, stop = min(first, i), i + 1
        notes[_FIRST, v], notes[_STOP, v] = first, stop


@inlined
def _span(notes: Array, vector: int, source: int) -> tuple[int, int]:
    """The states through which a source bears on a vector, if the loadings are triangular."""
    return max(int(notes[_FIRST, vector]), source), int(notes[_STOP, vector])


@inlined
def _load_sources(state: Array, moves: Array, scratch: Any, n: int, p: int, upper: bool) -> None:
    """Fill in W's rows for the last state's sources. Its loadings may be known to be triangular."""
    W, _, notes, square, _ = scratch[:5]
    for v in range((p + n + (n if len(square) else 0) + LANES - 1) // LANES):
        for tile in range((n + TILE - 1) // TILE):
            top, first, stop = tile * TILE, 0, n * (v * LANES < p + n)
            if upper:
                first, stop = _span(notes, v, top)
            _put(W, top, v * LANES, _tile(state.T, top, moves, v * LANES, first, stop))
    if len(square):
        for k in range(n):
            W[k, p + n + k] = 1.0


@inlined
def _gather(W: Array, scratch: Any, j: int) -> tuple[Any, ...]:
    """List the sources that variable j rests on, as only they will change.

    Returns their count, the largest of them, the variance, and the terms behind that.
    """
    terms, column, rows = scratch[4:7]
    count, chief, most, variance, gross = 0, np.intp(0), 0.0, 0.0, 0.0
    for k in range(np.uintp(len(W))):
        loading = column[count] = W[k, j]
        variance += loading * loading
        gross += min(terms[k, j], loading * loading * _PER_EPSILON_SQUARED)
        chief, most = np.intp(k) if abs(loading) > most else chief, max(most, abs(loading))
        rows[count] = k
        count += loading != 0
    return count, chief, variance, gross


@inlined
def _project(W: Array, scratch: Any, j: int, vectors: int, exact: bool) -> tuple[float, float]:
    """Condition the later variables on variable j. Returns its spread and its precision.

    A reflection puts the variable on its largest source alone, which is then used up. However
    vague that source was, none of its rounding is left among the others. `terms` follows the sum
    of the squares that went into each cell of W, which gives the size of its rounding.
    """
    _, gains, _, _, terms, column, rows = scratch[:7]
    count, chief, variance, gross = _gather(W, scratch, j)
    if variance <= _SMALLEST or (exact and gross > _VAGUE * variance):
        for v in range(j // LANES, vectors):
            store(gains, (j, v * LANES), full(W, 0.0))
        return 0.0, 0.0
    spread, precision, largest, zero = math.sqrt(variance), 1 / variance, W[chief, j], full(W, 0.0)
    of_chief = math.copysign(1 / (spread + abs(largest)), largest)
    for vector in range(j // LANES, vectors):
        # A column that is nearly a multiple of column j keeps its digits if that goes first.
        v, overlap, mixed = vector * LANES, zero, zero
        multiple = load(W, (chief, v)) / largest
        for at in range(np.uintp(count)):
            k, loading = rows[at], column[at]
            overlap += loading * (load(W, (k, v)) - loading * multiple)
            mixed += loading * loading * precision * load(terms, (k, v))
        gain = overlap * precision
        shift = gain + (load(W, (chief, v)) - largest * multiple - largest * gain) * of_chief
        for at in range(np.uintp(count)):
            k, loading = rows[at], column[at]
            store(W, (k, v), load(W, (k, v)) - loading * multiple - loading * shift)
            store(terms, (k, v), load(terms, (k, v)) + loading * loading * precision * mixed)
        store(W, (chief, v), zero)
        store(gains, (j, v), multiple + gain)
    return spread, precision


@inlined
def _size(vector: Any) -> Any:
    return maximum(vector, -1.0 * vector)


@inlined
def _net(total: Any, terms: Any) -> Any:
    """Sums, made exactly zero where their terms cancel."""
    return where(_size(total) < _CANCELLED * _size(terms), 0.0, total)


@inlined
def _put_flat(W: Array, crumbs: Array, at: Any, total: Any, terms: Any, crumb: Any) -> None:
    """Store flat loadings by `_net`, and keep what that clears for the next sum that they enter.

    Were it dropped, the flat directions would tilt by several times their own error at each step.
    """
    net = _net(total, terms)
    store(W, at, where(_size(crumb) < _CANCELLED * _size(net), net + crumb, net))
    store(crumbs, at, where(_size(net) > 0.0, 0.0, total + crumb))


@inlined
def _project_flat(W: Array, scratch: Any, j: int, n: int, vectors: int) -> float:
    """`_project` if variable j rests on a flat source, which it then uses up. Otherwise 0."""
    (_, gains, notes, _, terms), crumbs, chosen = scratch[:5], scratch[7], _NONE
    for k in range(n):
        if notes[_FLAT, k] == 0 or W[k, j] == 0:
            continue
        if chosen < 0:
            chosen = k
            continue
        length = math.hypot(W[chosen, j], W[k, j])
        cos, sin = W[chosen, j] / length, W[k, j] / length
        for v in range(j // LANES * LANES, vectors * LANES, LANES):
            a, b = load(W, (chosen, v)), load(W, (k, v))
            c, d = load(crumbs, (chosen, v)), load(crumbs, (k, v))
            _put_flat(W, crumbs, (chosen, v), cos * a + sin * b, cos * a, cos * c + sin * d)
            _put_flat(W, crumbs, (k, v), cos * b - sin * a, cos * b, cos * d - sin * c)
    if chosen < 0:
        return 0.0
    loading, notes[_FLAT, chosen] = W[chosen, j], 0.0
    for back in range(vectors - j // LANES):
        v = (vectors - 1 - back) * LANES
        gain = load(W, (chosen, v)) / loading
        for k in range(len(W)):
            store(W, (k, v), load(W, (k, v)) - W[k, j] * gain)
            store(terms, (k, v), load(terms, (k, v)) + terms[k, j] * gain * gain)
        store(W, (chosen, v), full(W, 0.0))
        store(gains, (j, v), gain)
        store(crumbs, (n + j, v), load(crumbs, (chosen, v)) * math.copysign(1.0, loading))
        for k in range(n):
            if notes[_FLAT, k] and crumbs[k, j]:
                own = load(W, (k, v))
                _put_flat(W, crumbs, (k, v), own, own, load(crumbs, (k, v)) - crumbs[k, j] * gain)
    return abs(loading)


@inlined
def _untangle(scratch: Any, state: Array, j: int, p: int, vectors: int) -> None:
    """Let state j's new flat source absorb what that state has from earlier flat ones.

    Any mixture of flat sources is as flat. Over blank rows their sizes drift apart, and the small
    would otherwise be lost when an output parts them from the large.
    """
    gains, notes, n = scratch[1], scratch[2], state.shape[1]
    for k in range(p, j):
        multiple, spread = gains[k, j], notes[_SPREAD, k]
        is_lopsided = abs(multiple) * spread > _LOPSIDED * min(spread, notes[_SPREAD, j])
        if is_lopsided and state[n + 1, k - p]:
            for v in range(j // LANES * LANES, vectors * LANES, LANES):
                own = load(gains, (k, v))
                store(gains, (k, v), _net(own - multiple * load(gains, (j, v)), own))


@inlined
def _mark_rounding(
    W: Array, scratch: Any, state: Array, moves: Array, entry: int, p: int, upper: bool
) -> None:
    """Note the terms behind each loading, and clear the flat ones that are only rounding."""
    _, _, notes, _, terms = scratch[:5]
    n, zero, crumbs = state.shape[1], full(W, 0.0), scratch[7]
    for v in range(0, p + n, LANES):
        fresh = carried = zero
        for k in range(n, len(W)):
            store(terms, (k, v), load(W, (k, v)) * load(W, (k, v)))
            fresh += load(terms, (k, v))
        for k in range(n):
            gross, notes[_FLAT, k] = zero, state[n + 1, k]
            first, stop = _span(notes, v // LANES, k) if upper else (0, n)
            for i in range(np.uintp(first), np.uintp(stop)):
                gross += _size(state[k, i] * load(moves, (i, v)))
            if state[n + 1, k]:
                crumb = _mix(crumbs[n + p + k, p + k :], moves[k:], (n - k) * (entry > 0), v)
                _put_flat(W, crumbs, (k, v), load(W, (k, v)), gross, crumb)
                gross = zero
            store(terms, (k, v), gross * gross)
            carried += gross * gross
        store(notes, (_NOISE, v), fresh)
        store(notes, (_GROSS, v), fresh + carried)


@inlined
def _gross_mean(state: Array, moves: Array, j: int) -> float:
    n, gross = state.shape[1], abs(moves[len(moves) - 1, j])
    for i in range(n):
        gross += abs(state[n, i] * moves[i, j])
    return gross


@inlined
def _is_lost(W: Array, scratch: Any, j: int, p: int, usual: Array) -> bool:
    """Whether variable j's variance is lost in a rounding that is not small beside its noise.

    A state with no noise of its own is judged by the outputs'.
    """
    variance, gross = _gather(W, scratch, j)[2:]
    if not gross > _VAGUE * variance:
        return False
    notes, noise, is_vast = scratch[2], 0.0, False
    for k in range(len(usual)):
        noise += usual[k, j] * usual[k, j]
    for i in range(p):
        is_vast |= notes[_GROSS, i] > _VAST * notes[_NOISE, i] > 0
    return gross > _VAST * noise if noise else is_vast


@inlined
def _by_projection(
    y: Array, state: Array, system: Any, entry: int, scratch: Any, vectors: int, upper: bool
) -> None:
    """Condition on the outputs and then the state, with the accuracy that any model needs.

    Where the mean or a variance would keep too few digits, the mean becomes NaN.
    """
    moves, noise, _, exact, _ = system
    W, _, notes, square, _ = scratch[:5]
    n, p, depth = state.shape[1], len(y), state.shape[1] + noise.shape[1]
    W, flat, is_lost, is_vast = W[:depth], state[n + 2, 0] > 0, False, False
    for k in range(depth - n):
        for v in range(vectors):
            store(W, (n + k, v * LANES), load(noise, (entry, k, v * LANES)))
    _mark_rounding(W, scratch, state, moves[entry], entry, p, upper)
    for j in range(p + n):
        if j < p and math.isnan(y[j]):
            continue
        # Each state is judged given the outputs alone, and again given the states before it.
        for i in range(j, p + n if j == p else j + 1):
            is_lost |= _is_lost(W, scratch, i, p, noise[len(noise) - 1])
        spread, precision = _project_flat(W, scratch, j, n, vectors) if flat else 0.0, 0.0
        if j >= p:
            state[n + 1, j - p] = spread > 0
        elif spread > 0:
            state[n + 2, 0] -= 1
        if spread == 0:
            spread, precision = _project(W, scratch, j, vectors, exact)
            is_vast |= notes[_GROSS, j] * precision > _VAST
        notes[_SPREAD, j], notes[_PRECISION, j] = spread, precision
        if j >= p and state[n + 1, j - p]:
            _untangle(scratch, state, j, p, vectors)
        if j < p:  # an output that should replace its prediction may drown in that one's rounding
            gross, fresh = _gross_mean(state, moves[entry], j), notes[_NOISE, j]
            kept = math.sqrt(fresh) + gross * fresh * precision
            is_lost |= gross > _DWARFS * max(abs(y[j]), kept) and kept > 0
    if is_lost:
        state[n, 0] = np.nan
    if n > 1:
        state[n + 2, 1] = is_vast
    if len(square):
        _square(W, W, square, depth, n, p + n)


@inlined
def _by_residuals(noise: Array, scratch: Any, n: int, p: int, vectors: int) -> bool:
    """What the gains leave of the last sources, as sums of squares. In a season that is little.

    An error in the gains shows only by its square. It gives up where even that might count.
    """
    W, gains, _, square, U = scratch[:5]
    depth = np.uintp(n + len(noise))
    for v in range(0, vectors * LANES, LANES):
        for k in range(n + len(noise)):
            store(U, (k, v), load(W, (k, v)) if k < n else load(noise, (k - n, v)))
    for j in range(p + n):
        for back in range(vectors - j // LANES):  # column j goes last
            v = (vectors - 1 - back) * LANES
            gain = load(gains, (j, v))
            for k in range(depth):
                store(U, (k, v), load(U, (k, v)) - U[k, np.uintp(j)] * gain)
    _square(U, U, square, n + len(noise), n, p + n)
    is_resolved = True
    for k in range(np.uintp(n)):
        is_resolved &= square[k, k] > _LEAST_REST
    return is_resolved


@inlined
def _by_cholesky(
    y: Array, noise: Array, gram: Array, scratch: Any, n: int, p: int, vectors: int, upper: bool
) -> bool:
    """The same from the variables' covariance, far faster. It gives up where digits would go."""
    W, gains, notes, square, U = scratch[:5]
    for tile in range((p + n + TILE - 1) // TILE):
        top, stop = tile * TILE, min(tile * TILE + TILE, p + n)
        for vector in range(top // LANES, vectors):
            v, shallowest, depth = vector * LANES, 0, n
            if upper:
                shallowest, depth = max(v - p - n, 0), int(notes[_STOP, top // LANES])
                depth = min(depth, max(int(notes[_STOP, vector]), v + LANES - p - n))
            a, b, c, d = _tile(W, top, W, v, shallowest, depth)
            a, b = a + load(gram, (top, v)), b + load(gram, (top + 1, v))
            c, d = c + load(gram, (top + 2, v)), d + load(gram, (top + 3, v))
            _put(gains, top, v, (a, b, c, d))  # until they are known, the gross covariances
            e, f, g, h = _tile(U, top, gains, v, _TOP, top)
            _put(U, top, v, (a - e, b - f, c - g, d - h))
        for j in range(top, stop):
            variance = U[j, j]
            if not variance > _WELL_POSED * gains[j, j] + _SMALLEST:
                return False
            precision = 0.0 if j < p and math.isnan(y[j]) else 1 / variance
            notes[_SPREAD, j], notes[_PRECISION, j] = math.sqrt(variance), precision
            for vector in range(top // LANES, vectors):
                v = vector * LANES
                gain = load(U, (j, v)) * precision
                store(gains, (j, v), gain)
                for i in range(j + 1, stop):
                    store(U, (i, v), load(U, (i, v)) - U[j, i] * gain)
    if len(square):
        _square(U, gains, square, p + n, n, p + n)
        for k in range(np.uintp(n)):
            for i in range(k):
                square[k, i] = -square[k, i]
            square[k, k] = 1 - square[k, k]
            if square[k, k] < _WELL_POSED:
                return _by_residuals(noise, scratch, n, p, vectors)
    return True


@inlined
def _has_settled(state: Array, gains: Array, notes: Array, n: int, p: int) -> bool:
    for k in range(n):
        for i in range(n):
            value = gains[p + k, p + i] * notes[_SPREAD, p + k] if i >= k else 0.0
            if not abs(value - state[k, i]) <= _SETTLED * notes[_SPREAD, p + i]:
                return False
    return True


@inlined
def _take_loadings(scratch: Any, target: Array, n: int, p: int, at: int, is_upper: bool) -> None:
    """Those of the n variables from `at` on the new sources."""
    _, gains, notes, _, _ = scratch[:5]
    for k in range(np.uintp(n)):
        spread, row = notes[_SPREAD, np.uintp(p) + k], gains[np.uintp(p) + k]
        for i in range(np.uintp(n)):
            target[k, i] = 0.0 if is_upper and i < k else row[np.uintp(at) + i] * spread


@inlined
def _agrees(value: float, notes: Array, state: Array, moves: Array, j: int) -> bool:
    """Whether output j, which has no variance left, is what the model says that it must be."""
    gross = abs(value) + math.sqrt(notes[_GROSS, j]) + _gross_mean(state, moves, j)
    return abs(value - notes[_MEAN, j]) <= _AGREES * gross + math.sqrt(_SMALLEST)


@inlined
def _place(block: Array, target: Array, top: int, left: int) -> None:
    for k in range(np.uintp(block.shape[0])):
        for i in range(np.uintp(block.shape[1])):
            target[np.uintp(top) + k, np.uintp(left) + i] = block[k, i]


@inlined
def _observe(observation: Array, rows: Array, count: int) -> None:
    """Fill in the outputs' columns of the first rows from the state's."""
    p, n = np.uintp(observation.shape[0]), np.uintp(observation.shape[1])
    for k in range(np.uintp(count)):
        for j in range(p):
            total = 0.0
            for i in range(n):
                total += observation[j, i] * rows[k, p + i]
            rows[k, j] = total


@inlined
def _complete(system: Any, observation: Array, offset: Array, n_changed: int) -> None:
    """Derive the rest of entry 1 as `linear_system` does. Only the first variables changed."""
    moves, noise, gram, (p, n) = system[0][1], system[1][1], system[2][1], observation.shape
    _observe(observation, moves, len(moves))
    _observe(observation, noise, len(noise) - p)
    for j in range(p):
        moves[len(moves) - 1, j] += offset[j]
    for top in range(0, n_changed, TILE):
        for v in range(top // LANES * LANES, p + n, LANES):  # no more of it is read
            _put(gram, top, v, _tile(noise, top, noise, v, _TOP, len(noise)))


@inlined
def _lay_out(system: Any, stacks: Any, step: int) -> bool:
    """Make entry 1 this step's, if there are stacks. Otherwise Numba compiles none of this."""
    if stacks is None:
        return False
    effects, shocks, observation, offset, errors = stacks
    _, p, n = observation.shape
    if len(effects) > 1:
        _place(effects[step].T, system[0][1], _TOP, p)
    if len(shocks) > 1:
        _place(shocks[step], system[1][1], _TOP, p)
    if len(errors) > 1:
        _place(errors[step], system[1][1], shocks.shape[1], _TOP)
    own = observation[min(step, len(observation) - 1)]
    _complete(system, own, offset[min(step, len(offset) - 1), 0], p + n * (len(shocks) > 1))
    return True


@compiled
def forward(
    sizes: Any,
    data: tuple[Array, Array, Array],
    system: tuple[Any, ...],
    states: Array,
    scratch: tuple[Array, ...],
    records: tuple[Array, ...],
    first: int,
    stop: int,
) -> float:
    """Filter the steps from `first`, which lies in sequence 0. Returns their log-likelihood.

    Records with no rows are not kept. Once the covariances have settled they are not recorded
    again, and `slots` gives the step whose record holds. A system with stacks is written to.
    """
    n, p = len(sizes[0]), len(sizes[1])
    y, inputs, bounds = data
    moves, noise, grams, exact, stacks = system
    _, gains, notes, square, _ = scratch[:5]
    scores, means, slots, roots, flats, shifts, links, rests = records
    size, last_entry = p + n, len(moves) - 1
    vectors = (size + (n if len(links) else 0) + LANES - 1) // LANES
    s, slot, spanned, failures, settled, total, constant = 0, first, -1, 0, False, 0.0, 0.0

    for t in range(first, stop):
        s += t == bounds[s + 1]
        entry = min(t - bounds[s], last_entry)
        repeats = t > first and t - bounds[s] > last_entry
        if _lay_out(system, stacks, t - bounds[s]):
            entry, repeats, spanned = min(entry, 1), False, -1
        if repeats:
            for j in range(p):
                repeats &= math.isnan(y[t, j]) == math.isnan(y[t - 1, j])

        if not (settled and repeats):
            upper = n >= _WORTH_SKIPPING and t > max(first, bounds[s])  # once we have made it so
            if upper and entry != spanned:
                spanned = entry
                _find_spans(moves[entry], notes, n, vectors)
            _load_sources(states[s], moves[entry], scratch, n, p, upper)
            flat, is_vast = states[s, n + 2, 0] > 0, n > 1 and states[s, n + 2, 1] > 0
            plain = len(grams) > 0 and not (flat or exact or is_vast)
            plain &= failures < _PATIENCE or (t - bounds[s]) % _RETRY == 0
            if plain and _by_cholesky(
                y[t], noise[entry], grams[entry], scratch, n, p, vectors, upper
            ):
                failures = 0
            else:
                failures += plain
                _by_projection(y[t], states[s], system, entry, scratch, vectors, upper)

            slot, settled = t, repeats and not flat and _has_settled(states[s], gains, notes, n, p)
            _take_loadings(scratch, states[s], n, p, p, _UPPER)
            constant, product = 0.0, 1.0
            for j in range(p):
                if not math.isnan(y[t, j]) and notes[_SPREAD, j] > 0:
                    product *= notes[_SPREAD, j] * _ROOT_TWO_PI
                    if not 1e-100 < product < 1e100:
                        constant, product = constant + math.log(product), 1.0
            constant += math.log(product)
            if len(roots):
                _copy(states[s], roots[t], n)
                for k in range(n if flat else 0):
                    flats[t, k] = states[s, n + 1, k] > 0
            if len(links):
                _take_loadings(scratch, links[t], n, p, size, _FULL)
                _mirror(square, rests[t], n)

        for v in range(vectors):
            mean = load(moves, (entry, moves.shape[1] - 1, v * LANES))
            for i in range(inputs.shape[1]):
                mean += inputs[t, i] * load(moves, (entry, n + i, v * LANES))
            for i in range(n):
                mean += states[s, n, i] * load(moves, (entry, i, v * LANES))
            store(notes, (_MEAN, v * LANES), mean)
        score = -constant
        for j in range(p):
            if math.isnan(y[t, j]):
                continue
            error = y[t, j] - notes[_MEAN, j]
            score -= 0.5 * error * notes[_PRECISION, j] * error
            if notes[_SPREAD, j] == 0 and not _agrees(y[t, j], notes, states[s], moves[entry], j):
                score = -np.inf
            for v in range(j // LANES, vectors):
                mean = load(notes, (_MEAN, v * LANES)) + error * load(gains, (j, v * LANES))
                store(notes, (_MEAN, v * LANES), mean)

        total += score
        for i in range(n):
            states[s, n, i] = notes[_MEAN, p + i]
        if len(scores):
            scores[t] = score
        if len(roots):
            slots[t] = slot
            for i in range(n):
                means[t, i] = notes[_MEAN, p + i]
        if len(links):
            for i in range(n):
                shifts[t, i] = notes[_MEAN, size + i]
    return total


@inlined
def _note_blurs(L: Array, J: Array, P: Array, rest: Array, terms: Array, n: int) -> None:
    """Carry the sources' variances back as if nothing cancelled, and compare P with the result.

    J's own rounding can also blur a variance that is cut to almost none of the filter's.
    """
    for v in range(0, n, LANES):
        of_state = of_source = filtered = full(L, 0.0)
        for k in range(n):
            loading, link = load(L, (k, v)), load(J, (k, v))
            of_state += terms[_CARRIED, k] * loading * loading
            of_source += terms[_CARRIED, k] * link * link
            filtered += loading * loading
        store(terms, (_OF_STATE, v), of_state)
        store(terms, (_OF_SOURCE, v), of_source)
        store(terms, (_FILTERED, v), filtered)
    for k in range(np.uintp(n)):
        terms[_CARRIED, k] = terms[_OF_SOURCE, k] + rest[k, k]
        if P[k, k] < _BLURRED * terms[_OF_STATE, k]:
            P[k, k], terms[BLURS, k] = max(P[k, k], 0.0), max(terms[BLURS, k], terms[_OF_STATE, k])
        if P[k, k] * _VAST < terms[_FILTERED, k]:
            terms[DOUBTS, k] = max(terms[DOUBTS, k], terms[_FILTERED, k])


@inlined
def _moves_little(V: Array, carried: Array, rest: Array, n: int) -> bool:
    """Add `rest` to the lower triangle of `carried`, and say whether that is still V."""
    settled = True
    for k in range(np.uintp(n)):
        for i in range(k + _ONE):
            carried[k, i] += rest[k, i]
        for i in range(k + _ONE if settled else np.uintp(0)):
            change = carried[k, i] - V[k, i]
            settled &= change * change <= _SETTLED_SQUARED * carried[k, k] * V[i, i]
    return settled


@compiled
def backward(
    sizes: Any,
    bounds: Array,
    scratch: tuple[Array, ...],
    records: tuple[Array, ...],
    s: int,
    first: int,
    stop: int,
) -> None:
    """Smooth from step `stop - 1`, which lies in sequence s, down to `first`.

    The sources' posterior N(e, V) is carried back by their regression J on the next ones, so each
    covariance is a sum of positive terms. `means` become the smoothed ones, `roots` the
    covariances, and `rests` those with the step before. With no links, nothing is carried back,
    and the results are the filter's. `terms` notes the variances that rounding blurs, or may blur.
    """
    n = len(sizes[0])
    _, means, slots, roots, _, shifts, links, rests = records
    L, J, V, VL, P, D, product, e, terms = scratch
    slot, settled, repeats = -1, False, False
    for back in range(stop - first):
        t = stop - 1 - back
        s -= t < bounds[s]
        is_last = t == bounds[s + 1] - 1
        if is_last:
            for k in range(n):
                e[0, k], terms[_CARRIED, k] = 0.0, 1.0
                for i in range(n):
                    V[k, i] = k == i
        if slots[t] != slot:
            slot, settled = slots[t], False
            _copy(roots[slot], L, n)
            if len(links):
                _copy(links[slot], J, n)
        if settled and repeats and not is_last:
            _copy(rests[t + 2], rests[t + 1], n)
        elif len(links) and not is_last:
            _cross(D, L, product, n, _UPPER)
            _copy(product, rests[t + 1], n)

        repeats = settled and len(links) > 0
        if settled:
            _copy(roots[t + 1], roots[t], n)
        elif not len(links):
            _square(L, L, P, n, n, _TOP)
            _mirror(P, roots[t], n)
            settled = True
        else:
            _cross(V, L, VL, n, _UPPER)
            _square(VL, L, P, n, n, _TOP)
            _note_blurs(L, J, P, rests[slot], terms, n)
            _mirror(P, roots[t], n)
            _cross(J, VL, D, n, _FULL)
            _cross(V, J, VL, n, _FULL)
            _square(J, VL, product, n, n, _TOP)
            settled = _moves_little(V, product, rests[slot], n)
            _mirror(product, V, n)

        if len(links):
            for v in range((n + LANES - 1) // LANES):
                state = source = full(L, 0.0)
                for k in range(n):
                    state += e[0, k] * load(L, (k, v * LANES))
                    source += e[0, k] * load(J, (k, v * LANES))
                store(e, (1, v * LANES), state)
                store(e, (2, v * LANES), source)
            for i in range(n):
                means[t, i] += e[1, i]
                e[0, i] = e[2, i] + shifts[t, i]


@inlined
def _factor(cov: Array, left: Array, R: Array, n: int) -> int:
    """Rows R with R.T @ R = cov, as many as its rank, by Cholesky's method with pivots."""
    _copy(cov, left, n)
    for rank in range(n):
        pivot, share = -1, _DEPENDENT
        for k in range(n):
            if left[k, k] > share * cov[k, k] + _SMALLEST:
                pivot, share = k, left[k, k] / cov[k, k]
        if pivot < 0:
            return rank
        scale = 1 / math.sqrt(left[pivot, pivot])
        for v in range(0, n, LANES):
            store(R, (rank, v), load(left, (pivot, v)) * scale)
        for v in range(0, n, LANES):
            for k in range(n):
                store(left, (k, v), load(left, (k, v)) - R[rank, k] * load(R, (rank, v)))
    return n


@inlined
def _root(cov: Array, left: Array, R: Array) -> int:
    """`_factor`, with rows of zeros below. It gives -1 unless R accounts for all of `cov`."""
    n = len(cov)
    rank, is_whole = _factor(cov, left, R, n), True
    for k in range(n):
        slack = _LEFT_OVER * n * math.sqrt(cov[k, k])
        for i in range(n):
            is_whole &= abs(left[k, i]) <= slack * math.sqrt(cov[i, i]) < np.inf
            R[k, i] = R[k, i] if k < rank else 0.0
    return rank if is_whole else -1


@compiled
def revise(matrices: tuple[Array, ...], system: tuple[Any, ...], scratch: Array) -> int:
    """Write unchecked matrices into entry 1, and return the rank of the outputs' noise.

    It gives -1 unless they are finite, and the covariances valid to within rounding. A noise
    loading G with no rows is the identity.
    """
    A, Q, G, B, b, C, R, d = matrices
    moves, noise, left, rows = system[0][1], system[1][1], scratch[0], scratch[1]
    (p, n), r = C.shape, len(Q)
    is_valid = _root(Q, left, rows) >= 0
    if not len(G):
        _place(rows[:r, :r], noise, _TOP, p)
    for i in range(n):
        moves[len(moves) - 1, p + i] = b[i]
        for k in range(r if len(G) else 0):
            total = 0.0
            for j in range(np.uintp(r)):
                total += rows[k, j] * G[i, j]
            noise[k, p + i] = total
    rank = _root(R, left, rows)
    _place(rows[:p, :p], noise, r, _TOP)
    _place(A.T, moves, _TOP, p)
    _place(B.T, moves, n, p)
    _complete(system, C, d, p + n)
    for j in range(p):  # whatever is not finite reaches every output, or else its own
        for k in range(len(moves)):
            is_valid &= math.isfinite(moves[k, j])
        is_valid &= math.isfinite(system[2][1, j, j])
    return rank if is_valid else -1


@compiled
def draw(
    bounds: Array,
    scratch: tuple[Array, ...],
    records: tuple[Array, ...],
    paths: Array,
    s: int,
    first: int,
    stop: int,
) -> None:
    """Turn standard normals (T, draws, n) into paths, over the steps that `backward` would take.

    Each draw's sources are carried back as the smoother's are, with the noise drawn in.
    """
    _, means, slots, roots, _, shifts, links, rests = records
    L, J, R, left, e, sources = scratch
    n, slot, later, rank = paths.shape[2], -1, -1, 0
    for t in range(stop - 1, first - 1, -1):
        s -= t < bounds[s]
        is_last = t == bounds[s + 1] - 1
        if slots[t] != slot:
            slot = slots[t]
            _copy(roots[slot], L, n)
        if not is_last and slots[t + 1] != later:
            later = slots[t + 1]
            _copy(links[later], J, n)
            rank = _factor(rests[later], left, R, n)
        for d in range(len(sources)):
            path, own = paths[t, d], sources[d]
            for v in range(0, 0 if is_last else n, LANES):
                store(e, (0, v), _mix(own, J, n, v) + _mix(path, R, rank, v))
            for i in range(n):
                own[i] = path[i] if is_last else e[0, i] + shifts[t + 1, i]
            for v in range(0, n, LANES):
                store(e, (0, v), _mix(own, L, n, v))
            for i in range(n):
                path[i] = means[t, i] + e[0, i]


@compiled
def accumulate(matrices: Array, paths: Array, first: int, stop: int) -> None:
    """paths[t] += matrices[t] @ paths[t - 1]. The last matrix serves all later steps."""
    for t in range(first, stop):
        matrix = matrices[min(t, len(matrices) - 1)]
        for i in range(len(matrix)):
            moved = 0.0
            for k in range(len(matrix)):
                moved += matrix[i, k] * paths[t - 1, k]
            paths[t, i] += moved
