"""Cheap steps uphill on a factor model's likelihood, compiled, for the many starts of a search.

A step is parameter-expanded EM with momentum. EM crawls where a column has little noise left, so
the noise also takes a share of Fisher's step. With S the covariance, W the components and Ψ the
noise, whose rows are padded with zeros to a whole `TILE`, and columns `j` to whole vectors:

    R R' = I + W inv(Ψ) W'        U = inv(R) W        L = U inv(Ψ) S        G = U inv(Ψ) L'
    K K' = I + G                  EM's next W = inv(K) L
"""

import math
from typing import Any

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.simd import LANES, load, store

TILE = 4  # rows whose sums stay in registers together
_MOMENTUM, _SLOW = 0.85, 0.2
_ROUNDING = 1e-14  # of a variance
_FISHER = 0.4  # columns that share a factor would overshoot on more
_SHRINKAGE = 0.3  # the least that a step leaves of a noise variance


@compiled
def climb(
    data: Any, state: Array, record: Array, n_steps: int, least: float, scratch: Any
) -> float:
    """Take some steps. Return how far the loss moved, or zero once a step moves it under `least`.

    `data` is S, or a root of it with room for the scores; q; and by column the variance, the floor,
    and the prior's rows and squares. `state` (2, q + 1, d) is W over the noise, and their last
    move. `record` is the loss, its last change, the run of slow steps, and a count of all steps,
    which holds the noise while it is negative. `scratch` is (4, q, d) and (3, q, q).
    """
    before = record[0]
    for _ in range(n_steps):
        loss = _look_ahead(data, state[0, :-1], state[0, -1], scratch[0], scratch[1])
        fall, record[0] = record[0] - loss, loss
        if abs(fall) < least and record[3] > 0:
            return 0.0
        # Momentum builds while the steps shrink slowly, and is lost when one overshoots.
        run = record[2] + (fall > _SLOW * record[1]) if fall > 0 else 0.0
        record[1], record[2], record[3] = abs(fall), run, record[3] + 1
        momentum = min(max(run - 1, 0.0) / (run + 1), _MOMENTUM)
        _move(data[3], state, scratch[0], momentum, record[3] > 0)
    return abs(before - record[0])


@inlined
def _look_ahead(data: Any, components: Array, noise: Array, wide: Array, small: Array) -> float:
    """The loss. It leaves U, the next W, L and G U in `wide`."""
    matrix, scores, count, columns = data
    whitened, pulls, crosses = wide[0], wide[1], wide[2]
    gram, lower, upper = small[0], small[1], small[2]
    _divide(components, noise, pulls)
    _dots(pulls, components, gram)
    log_volume = _inverse_factor(gram[:count], lower[:count])
    _mix(lower, components, whitened)
    _divide(whitened, noise, pulls)
    if scores.size:
        _dots(pulls, matrix, scores)
    _mix(scores if scores.size else pulls, matrix, crosses)
    _dots(pulls, crosses, gram)
    _mix(gram, whitened, wide[3])
    # An upper K tends to R', so the components do not turn from step to step.
    _inverse_factor(gram[:count, :count][::-1, ::-1], upper[:count, :count][::-1, ::-1])
    _mix(upper, crosses, pulls)
    return log_volume + _loss(columns, noise, whitened, crosses)


@inlined
def _loss(columns: Array, noise: Array, whitened: Array, crosses: Array) -> float:
    """All of `Profile.loss` but log det R R'."""
    total = simd.full(noise, 0.0)
    for j in range(0, len(noise), LANES):
        rest, own = load(columns, (0, j)) + load(columns, (3, j)), load(noise, j)
        for k in range(len(whitened)):
            rest -= load(whitened, (k, j)) * load(crosses, (k, j))
        total += rest / own + simd.log(own) * (load(columns, (2, j)) + 1.0)
    return simd.total(total)


@inlined
def _move(columns: Array, state: Array, wide: Array, momentum: float, moves_noise: bool) -> None:
    last, stride = state.shape[1] - 1, 1 + momentum / 2
    for j in range(0, state.shape[2], LANES):
        noise, rows = load(state, (0, last, j)), load(columns, (2, j))
        by_em = errors = load(columns, (0, j)) + load(columns, (3, j))
        left_over = noise
        for k in range(last):
            own, target = load(wide, (0, k, j)), load(wide, (1, k, j))
            left_over -= own * own
            by_em -= target * target
            errors += own * (load(wide, (3, k, j)) - load(wide, (2, k, j)) * 2.0)
            here = load(state, (0, k, j))
            move = (target - here) * stride + load(state, (1, k, j)) * momentum
            store(state, (0, k, j), here + move)
            store(state, (1, k, j), move)
        share, slow = left_over / noise, 1.0 / (rows + 1.0)
        fast = 1.0 / (share * share + rows + _ROUNDING / noise)
        hurry = (errors - left_over - rows * noise) * (fast - slow)
        move = (by_em * slow - noise + hurry * _FISHER) * (stride * moves_noise)
        moved = simd.minimum(noise + move + load(state, (1, last, j)) * momentum, noise * 100.0)
        moved = simd.maximum(simd.maximum(moved, noise * _SHRINKAGE), load(columns, (1, j)))
        store(state, (0, last, j), moved)
        store(state, (1, last, j), moved - noise)


@inlined
def _divide(rows: Array, noise: Array, out: Array) -> None:
    for j in range(0, len(noise), LANES):
        inverse = 1.0 / load(noise, j)
        for k in range(len(rows)):
            store(out, (k, j), load(rows, (k, j)) * inverse)


@inlined
def _mix(weights: Array, rows: Array, out: Array) -> None:
    """weights @ rows."""
    for j in range(0, out.shape[1], LANES):
        for k in range(0, len(out), TILE):
            p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            a = b = c = d = simd.full(out, 0.0)
            for i in range(len(rows)):
                row = load(rows, (i, j))
                a, b, c, d = a + row * p[i], b + row * q[i], c + row * r[i], d + row * s[i]
            store(out, (k, j), a)
            store(out, (k + 1, j), b)
            store(out, (k + 2, j), c)
            store(out, (k + 3, j), d)


@inlined
def _dots(left: Array, right: Array, out: Array) -> None:
    """left @ right.T."""
    for i in range(len(right)):
        for k in range(0, len(left), TILE):
            a = b = c = d = simd.full(left, 0.0)
            for j in range(0, left.shape[1], LANES):
                row = load(right, (i, j))
                a, b = a + row * load(left, (k, j)), b + row * load(left, (k + 1, j))
                c, d = c + row * load(left, (k + 2, j)), d + row * load(left, (k + 3, j))
            out[k, i], out[k + 1, i] = simd.total(a), simd.total(b)
            out[k + 2, i], out[k + 3, i] = simd.total(c), simd.total(d)


@inlined
def _inverse_factor(gram: Array, out: Array) -> float:
    """inv(R) for the lower R R' = I + gram, and log det R R'. It overwrites `gram`."""
    total = 0.0
    for k in range(len(gram)):
        pivot = max(gram[k, k], 0.0) + 1.0
        total += math.log(pivot)
        out[k, k] = 1.0
        for i in range(k + 1, len(gram)):
            share = gram[i, k] / pivot
            for j in range(k):
                out[i, j] -= share * out[k, j]
            out[i, k] = -share
            for j in range(k + 1, i + 1):
                gram[i, j] -= share * gram[j, k]
        scale = 1 / math.sqrt(pivot)
        for j in range(k + 1):
            out[k, j] *= scale
    return total
