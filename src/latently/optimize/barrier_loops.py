"""The arithmetic of an interior-point step, compiled, as it would be hundreds of NumPy calls.

`normals` is (J, the bounds' places, their signs, A), where J has the general inequalities' rows.
`iterate` is (g(x), s, λ, A x − b, v), and a `move` is the changes in (x, s, λ, v).
`system` is a factored [[M, A'], [A, 0]], as `saddle.factorise` lays it out.
"""

import math
from typing import Any

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined

_REFINEMENTS = 2


@inlined
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@inlined
def _add(out: Array, factor: float, values: Array, count: int) -> None:
    for i in range(count):
        out[i] += factor * values[i]


@inlined
def _fill(out: Array, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@inlined
def _magnitude(values: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += abs(values[i])
    return total


@inlined
def _higher(top: float, value: float) -> float:
    """The larger, or NaN if either is."""
    return value if value > top or math.isnan(value) else top


@inlined
def _largest(values: Array) -> float:
    top = 0.0
    for i in range(len(values)):
        top = _higher(top, abs(values[i]))
    return top


@inlined
def _add_pull(out: Array, normals: Any, weights: Array) -> None:
    """Add Σ weight * gradient over the inequalities."""
    jacobian, places, signs, _ = normals
    for i in range(len(jacobian)):
        _add(out, weights[i], jacobian[i], len(out))
    for i in range(len(places)):
        out[places[i]] += signs[i] * weights[len(jacobian) + i]


@compiled
def survey(
    x: Array, gradient: Array, normals: Any, iterate: Any, forces: Array, steepness: Array
) -> tuple[float, ...]:
    """Fill in the `forces` (4, n), which start as zeros, and `steepness`. Return the `Sizes`."""
    (jacobian, _, _, matrix), (values, _, duals, misses, levels) = normals, iterate
    n, count = len(x), len(duals)
    _add(forces[0], 1.0, gradient, n)
    _add_pull(forces[1], normals, duals)
    gap = strongest = 0.0
    for i in range(count):
        steepness[i] = _magnitude(jacobian[i]) if i < len(jacobian) else 1.0
        gap += duals[i] * abs(values[i])
        strongest = max(strongest, abs(duals[i]) * steepness[i])
    for i in range(len(levels)):
        _add(forces[2], levels[i], matrix[i], n)
        steepness[count + i] = _magnitude(matrix[i])
        strongest = max(strongest, abs(levels[i]) * steepness[count + i])
    force = work = 0.0
    for k in range(3):
        _add(forces[3], 1.0, forces[k], n)
        force = max(force, _largest(forces[k]))
        for j in range(n):
            work += abs(forces[k, j] * x[j])
    gap += abs(_dot(levels, misses, len(levels)))
    return _largest(x), _largest(gradient), force, _largest(forces[3]), gap, work, strongest


@compiled
def violation(iterate: Any, steepness: Array, size: float, slack: float) -> float:
    """The most by which a constraint is broken, as a share of its terms."""
    (values, _, _, misses, _), worst = iterate, 0.0
    for i in range(len(steepness)):
        excess = values[i] if i < len(values) else abs(misses[i - len(values)])
        terms = steepness[i] * size
        worst = _higher(worst, excess / (min(terms, 1.0) + slack * terms) if terms > 0 else excess)
    return worst


@inlined
def _solve_factored(factor: Array, values: Array) -> None:
    """inv(L @ L.T) @ values, in place. An empty factor stands for the identity."""
    for i in range(len(factor)):
        values[i] = (values[i] - _dot(factor[i], values, i)) / factor[i, i]
    for i in range(len(factor) - 1, -1, -1):
        values[i] /= factor[i, i]
        _add(values, -values[i], factor[i], i)


@inlined
def _solve_roughly(system: Any, top: Array, bottom: Array) -> None:
    """Turn the right-hand sides into x and v, to the accuracy of the shifted factors."""
    _, _, columns, rows, scaled, factor, inverted, schur = system
    n = len(top)
    for j in range(n):
        top[j] *= columns[j]
    for i in range(len(bottom)):
        bottom[i] *= rows[i]
        _add(top, bottom[i], scaled[i], len(factor))  # as the factor includes A'A
    _solve_factored(factor, top)
    for i in range(len(bottom)):
        bottom[i] = _dot(scaled[i], top, n) - bottom[i]
    _solve_factored(schur, bottom)
    for i in range(len(bottom)):
        _add(top, -bottom[i], inverted[i], n)
        bottom[i] *= rows[i]
    for j in range(n):
        top[j] *= columns[j]


@inlined
def _solve(system: Any, matrix: Array, misses: Array, move: Any, scratch: Any) -> None:
    """The move's x and v, with M x + A'v = the first of `scratch` and A x = −misses."""
    (x, _, _, levels), (top, rest, bottom), n = move, scratch, len(move[0])
    curvature, diagonal = system[0], system[1]
    _fill(x, 0.0)
    _fill(levels, 0.0)
    for done in range(1 + _REFINEMENTS):
        for j in range(n):
            bent = _dot(curvature[j], x, n) if done and len(curvature) else 0.0
            rest[j] = top[j] - diagonal[j] * x[j] - bent
        for i in range(len(levels)):
            _add(rest, -levels[i], matrix[i], n)
            bottom[i] = -misses[i] - _dot(matrix[i], x, n)
        _solve_roughly(system, rest, bottom)
        _add(x, 1.0, rest, n)
        _add(levels, 1.0, bottom, len(levels))


@compiled
def direction(
    system: Any,
    normals: Any,
    iterate: Any,
    imbalance: Array,
    barrier: float,
    second_order: float,
    move: Any,
    scratch: Any,
) -> tuple[float, float]:
    """Newton's move to s λ = barrier − second_order * Δs Δλ, with those of the move it replaces.

    It returns the largest share by which a slack falls, and the same for the multipliers.
    """
    (jacobian, places, signs, matrix), (values, slacks, duals, misses, _) = normals, iterate
    (x, eased, raised, _), top, n = move, scratch[0], len(imbalance)
    for i in range(len(slacks)):
        bend = second_order * eased[i] * raised[i] if second_order else 0.0
        raised[i] = barrier - slacks[i] * duals[i] - bend  # the change wanted in s λ
        eased[i] = -(raised[i] + duals[i] * (values[i] + slacks[i])) / slacks[i]
    for j in range(n):
        top[j] = -imbalance[j]
    _add_pull(top, normals, eased)
    _solve(system, matrix, misses, move, scratch)
    primal = dual = 0.0
    for i in range(len(slacks)):
        bound = i - len(jacobian)
        rise = _dot(jacobian[i], x, n) if bound < 0 else signs[bound] * x[places[bound]]
        eased[i] = -rise - (values[i] + slacks[i])
        raised[i] = (raised[i] - duals[i] * eased[i]) / slacks[i]
        primal, dual = max(primal, -eased[i] / slacks[i]), max(dual, -raised[i] / duals[i])
    return primal, dual


@compiled
def mean_product(iterate: Any, move: Any, length: float, dual_length: float) -> float:
    """Of s λ, this far along the move."""
    (_, slacks, duals, _, _), total = iterate, 0.0
    for i in range(len(slacks)):
        total += (slacks[i] + length * move[1][i]) * (duals[i] + dual_length * move[2][i])
    return total / len(slacks)


@inlined
def _priced(iterate: Any, move: Any, i: int) -> float:
    """The price on breaking an inequality or, past those, an equality."""
    duals, levels, k = iterate[2], iterate[4], i - len(iterate[2])
    return 2 * abs(duals[i] + move[2][i] if k < 0 else levels[k] + move[3][k])


@inlined
def _owed(iterate: Any, move: Any, at: Any) -> float:
    (values, slacks, _, misses, _), total = at, 0.0
    for i in range(len(values) + len(misses)):
        broken = values[i] + slacks[i] if i < len(values) else misses[i - len(values)]
        total += _priced(iterate, move, i) * abs(broken)
    return total


@compiled
def outlook(iterate: Any, move: Any, steepness: Array, barrier: float) -> tuple[float, float]:
    """The slope of the merit less the objective, and how much a change of 1 in x can move it."""
    slope, sensitivity = -_owed(iterate, move, iterate), 0.0
    for i in range(len(iterate[1])):
        slope -= barrier * move[1][i] / iterate[1][i]
    for i in range(len(steepness)):
        sensitivity += _priced(iterate, move, i) * steepness[i]
    return slope, sensitivity


@compiled
def advance(
    iterate: Any, move: Any, length: float, dual_length: float, barrier: float, trial: Any
) -> float:
    """Fill in the trial's s, λ and v. Return the change in the merit less the objective."""
    (_, slacks, duals, _, levels), logs = iterate, 0.0
    for i in range(len(slacks)):
        slack = slacks[i] + length * move[1][i]
        # Where an edge curves, the slack follows it, so long as that leaves room.
        trial[1][i] = -trial[0][i] if -trial[0][i] > 0.1 * slack else slack
        trial[2][i] = duals[i] + dual_length * move[2][i]
        logs += math.log(trial[1][i] / slacks[i])
    for i in range(len(levels)):
        trial[4][i] = levels[i] + dual_length * move[3][i]
    return _owed(iterate, move, trial) - _owed(iterate, move, iterate) - barrier * logs
