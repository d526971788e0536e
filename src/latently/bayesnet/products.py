"""Choosing the products by which variables are eliminated in a given order.

Row f of `factors` describes factor f, whose axes and cells end where those of factor f + 1 start.
The leaves come first: the tables, an indicator for each variable, and the number 1.
"""

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.ordering import KEPT, SUMMED

# A factor's first axis in `axes`, and its first cell in the workspace. A product is
# Σ scanned · other, or at the stage MAXIMISED their greatest; a zero of `scanned` costs nothing.
# Its last axes are the free ones, which `other` alone holds.
FIRST, START, SCANNED, OTHER, FIRST_FREE, STAGE = range(6)
_NEXT = 6  # the factor that queues behind it
WIDTH = 7

_PARTNERS = 8
# The rows of the scratch space. All but the last two are by variable.
_N_HOLDERS, _HOST, _TURN, _SCANNED_FOR, _QUEUE, _WAITING = range(6)
SCRATCH_ROWS = 6


@inlined
def _size(factors: Array, factor: int) -> int:
    return factors[factor + 1, START] - factors[factor, START]


@inlined
def _queue_leaves(
    factors: Array, axes: Array, n_tables: int, n_leaves: int, stages: Array, scratch: Array
) -> None:
    """A summed variable's evidence joins its smallest table, so that its zeros save work early."""
    for leaf in range(n_leaves):
        turn = leaf if leaf < n_tables else scratch[_TURN, len(stages)]
        for place in range(factors[leaf, FIRST], factors[leaf + 1, FIRST]):
            axis = axes[place]
            host = scratch[_HOST, axis]
            if leaf >= n_tables:
                turn = host if stages[axis] == SUMMED else scratch[_TURN, axis]
            elif not scratch[_N_HOLDERS, axis] or _size(factors, leaf) < _size(factors, host):
                scratch[_HOST, axis] = leaf
            scratch[_N_HOLDERS, axis] += 1
        factors[leaf, _NEXT], scratch[_QUEUE, turn] = scratch[_QUEUE, turn], leaf + 1


@inlined
def _take_pair(
    factors: Array, axes: Array, sizes: Array, scratch: Array, count: int, result: int
) -> int:
    """Give a product the smallest waiting factor, and a partner that adds few cells: how many."""
    scanned, best, least = scratch[_WAITING, count - 1], 0, 2**62
    for place in range(factors[scanned, FIRST], factors[scanned + 1, FIRST]):
        scratch[_SCANNED_FOR, axes[place]] = result
    for rival in range(count - 2, max(count - 2 - _PARTNERS, -1), -1):
        other, cells = scratch[_WAITING, rival], 1
        for place in range(factors[other, FIRST], factors[other + 1, FIRST]):
            if scratch[_SCANNED_FOR, axes[place]] != result:
                cells *= sizes[axes[place]]
        if cells < least:
            best, least = rival, cells
    factors[result, SCANNED], factors[result, OTHER] = scanned, scratch[_WAITING, best]
    while best < count - 2:
        scratch[_WAITING, best], best = scratch[_WAITING, best + 1], best + 1
    return least


@inlined
def _lay_out(
    factors: Array, axes: Array, sizes: Array, stages: Array, scratch: Array, result: int
) -> int:
    """List a product's axes, less those of its stage that no other factor holds.

    Returns the number of its cells, but for the free axes.
    """
    scanned, other, stage = factors[result, SCANNED], factors[result, OTHER], factors[result, STAGE]
    end, cells, others = factors[result, FIRST], 1, factors[other, FIRST]
    for place in range(others, factors[other + 1, FIRST]):
        scratch[_N_HOLDERS, axes[place]] -= scratch[_SCANNED_FOR, axes[place]] == result
    for place in range(factors[scanned, FIRST], factors[scanned + 1, FIRST]):
        axis = axes[place]
        if scratch[_N_HOLDERS, axis] > 1 or stages[axis] != stage or stage == KEPT:
            axes[end], end, cells = axis, end + 1, cells * sizes[axis]
    factors[result, FIRST_FREE] = end
    for place in range(others, factors[other + 1, FIRST]):
        if scratch[_SCANNED_FOR, axes[place]] != result:
            axes[end], end = axes[place], end + 1
    factors[result + 1, FIRST] = end
    return cells


@compiled
def choose_products(
    factors: Array,
    axes: Array,
    n_tables: int,
    n_leaves: int,
    sizes: Array,
    stages: Array,
    order: Array,
    scratch: Array,
) -> int:
    """Append the products that take the leaves down to one factor, and return their work.

    Each table has a turn, then each variable in `order`, and then whatever is left. The factors
    that queue for a turn are multiplied in pairs, and their product queues for the first of its
    variables. `scratch` starts as zeros, so a queue holds each factor's number plus 1.
    """
    last, result, work = n_tables + len(order), n_leaves, 0
    for variable in range(len(sizes) + 1):
        scratch[_TURN, variable] = last
    for place in range(len(order)):
        scratch[_TURN, order[place]] = n_tables + place
    _queue_leaves(factors, axes, n_tables, n_leaves, stages, scratch)
    for turn in range(last + 1):
        stage = (
            SUMMED if turn < n_tables else stages[order[turn - n_tables]] if turn < last else KEPT
        )
        count, factor = 0, scratch[_QUEUE, turn] - 1
        while factor >= 0:
            place = count  # in a stack that has the smallest on top
            while place and _size(factors, scratch[_WAITING, place - 1]) < _size(factors, factor):
                scratch[_WAITING, place], place = scratch[_WAITING, place - 1], place - 1
            scratch[_WAITING, place], count = factor, count + 1
            factor = factors[factor, _NEXT] - 1
            if factor < 0 and count > 1:
                n_free = _take_pair(factors, axes, sizes, scratch, count, result)
                factors[result, STAGE], factors[result, _NEXT] = stage, 0
                cells = n_free * _lay_out(factors, axes, sizes, stages, scratch, result)
                factors[result + 1, START] = factors[result, START] + cells
                work += n_free * _size(factors, factors[result, SCANNED])
                factor, count, result = result, count - 2, result + 1
        if count and turn < last:
            factor, later = scratch[_WAITING, 0], last
            for place in range(factors[factor, FIRST], factors[factor + 1, FIRST]):
                later = min(later, scratch[_TURN, axes[place]])
            factors[factor, _NEXT], scratch[_QUEUE, later] = scratch[_QUEUE, later], factor + 1
    return work
