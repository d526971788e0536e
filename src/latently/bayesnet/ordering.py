"""The order in which to eliminate variables, which decides what exact inference costs.

The graph in which two variables are joined if a factor holds both is kept twice: as a hash table
`edges`, and as a linked list of each variable's neighbours. A row of `links` is a neighbour and the
next row, and row v starts the list of variable v.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined

SUMMED, MAXIMISED, KEPT = range(3)  # the stages, in the order in which their variables go
HOPELESS = 2**44  # cells in one clique; an elimination that gets there is given up

_MOST_NEIGHBOURS = 44
# Effort is counted in edges looked up, and not timed, so that the order is the same in every run.
_CELLS_PER_EFFORT, _RANK_EFFORT, _TRY_EFFORT = 6, 20, 2000
_AMPLE_EFFORT, _MOST_EFFORT = 2_200_000, 40_000_000
_NOISE = 1.5
_GOLDEN = 0x61C8864680B583EB  # multiplying by it scatters keys
_BY_WEIGHT, _BY_DEPTH, _BY_COUNT = range(3)


class Ordering(NamedTuple):
    """An elimination order. It is cut short if a clique is hopeless."""

    variables: Array
    cells: int  # of all its cliques


def find_order(
    firsts: Array, axes: Array, sizes: Array, depths: Array, stages: Array, uses: int
) -> Ordering:
    """The best of several greedy orders for factors over `axes[firsts[f] : firsts[f + 1]]`.

    Variables go stage by stage, but those that are `KEPT` stay. The search goes on while it has
    cost less than running the result `uses` times would.
    """
    first_tries = [(_BY_WEIGHT, 0), (_BY_DEPTH, 0), (_BY_COUNT, 0)]
    noisy_tries = zip(itertools.cycle([_BY_WEIGHT, _BY_COUNT]), itertools.count(1))
    best, effort = Ordering(axes[:0], 2**62), 0
    ties = np.log(sizes) / 1024  # so that, of equals, the smallest clique goes first
    for tried, (style, seed) in enumerate(itertools.chain(first_tries, noisy_tries), 1):
        task = firsts, axes, sizes, ties, depths, stages, style, seed, best.cells
        found, spent = _with_room(task, len(sizes), len(axes))
        best = found if found.cells < best.cells else best
        effort += spent + _TRY_EFFORT
        one_use = min(best.cells, HOPELESS) / _CELLS_PER_EFFORT
        is_spent = effort > min(uses * one_use, _AMPLE_EFFORT + one_use, _MOST_EFFORT)
        if tried >= len(first_tries) if best.cells >= HOPELESS else is_spent:
            break
    return best


def _with_room(task: tuple[Any, ...], count: int, n_axes: int) -> tuple[Ordering, int]:
    """An elimination and its effort. How many edges it will add shows only on trying."""
    order, ranks = np.empty(count, np.intp), np.empty(count + 1)
    scratch = np.empty((5, 2 * count + _MOST_NEIGHBOURS), np.intp)
    room, length = 1 << (2 * n_axes + 2).bit_length(), -1
    while length < 0:
        room *= 4
        edges, links = np.zeros(room, np.intp), np.empty((count + room, 2), np.intp)
        arguments: Any = *task, edges, links, ranks, scratch, order
        length, cells, effort = _eliminate(*arguments)
    return Ordering(order[:length], cells), effort


@inlined
def _slot(edges: Array, left: int, right: int) -> tuple[int, int]:
    """Where this edge is, or the empty slot in which it belongs; and its key."""
    key, mask = (min(left, right) << 32) + max(left, right), len(edges) - 1
    slot = (key * _GOLDEN >> 32) & mask
    while edges[slot] != key and edges[slot]:
        slot = (slot + 1) & mask
    return slot, key


@inlined
def _join(edges: Array, links: Array, n_links: int, left: int, right: int) -> int:
    """Add an edge, unless it is there or there is no room. Returns the rows of `links` in use."""
    slot, key = _slot(edges, left, right)
    if edges[slot] or n_links + 2 > len(links):
        return n_links
    edges[slot] = key
    links[n_links, 0], links[n_links, 1] = right, links[left, 1]
    links[n_links + 1, 0], links[n_links + 1, 1] = left, links[right, 1]
    links[left, 1], links[right, 1] = n_links, n_links + 1
    return n_links + 2


@inlined
def _neighbours(links: Array, variable: int, found: Array) -> int:
    """List a variable's neighbours, up to a hopeless number. Eliminated ones are unlinked."""
    count, earlier = 0, variable
    while links[earlier, 1] and count < _MOST_NEIGHBOURS:
        row = links[earlier, 1]
        if links[links[row, 0], 0]:  # a variable's own row says whether it is still there
            found[count], count, earlier = links[row, 0], count + 1, row
        else:
            links[earlier, 1] = links[row, 1]
    return count


@inlined
def _lacking(
    edges: Array, sizes: Array, ties: Array, around: Array, count: int, is_weighted: bool
) -> float:
    """The number or weight of the edges that these neighbours lack, plus their `ties`."""
    if count == _MOST_NEIGHBOURS:
        return 1e300
    total = 0.0
    for first in range(count):
        left = around[first]
        total += ties[left]
        for second in range(first):
            is_lacking = not edges[_slot(edges, left, around[second])[0]]
            total += is_lacking * (sizes[left] * sizes[around[second]] if is_weighted else 1)
    return total


@inlined
def _set_rank(ranks: Array, winners: Array, variable: int, rank: float) -> None:
    """Replay a variable's matches in a tournament, whose winner has the least rank."""
    ranks[variable], match = rank, len(ranks) - 1 + variable
    winners[match] = variable
    while match > 1:
        match >>= 1
        left, right = winners[2 * match], winners[2 * match + 1]
        is_left = (ranks[left] < ranks[right]) | ((ranks[left] == ranks[right]) & (left < right))
        winners[match] = left if is_left else right


@inlined
def _start(firsts: Array, axes: Array, edges: Array, links: Array, n_variables: int) -> int:
    """Join the variables of each factor. Returns the rows of `links` in use."""
    n_links = n_variables
    for variable in range(n_variables):
        links[variable, 0], links[variable, 1] = 1, 0
    for factor in range(len(firsts) - 1):
        for first in range(firsts[factor], firsts[factor + 1]):
            for second in range(firsts[factor], first):
                n_links = _join(edges, links, n_links, axes[first], axes[second])
    return n_links


@inlined
def _fill_in(
    edges: Array, links: Array, n_links: int, scratch: Array, count: int
) -> tuple[int, int]:
    """Join so many neighbours. Returns the rows of `links` in use, and how many ranks are stale."""
    stale, is_stale, around, beside = scratch[1], scratch[2], scratch[3], scratch[4]
    n_stale = count
    for place in range(count):
        stale[place], is_stale[around[place]] = around[place], 1
    for first in range(count):
        for second in range(first):
            left, right, before = around[first], around[second], n_links
            n_links = _join(edges, links, n_links, left, right)
            # Those beside both ends of a new edge now lack one fewer.
            for place in range(_neighbours(links, left, beside) if n_links > before else 0):
                if not is_stale[beside[place]] and edges[_slot(edges, beside[place], right)[0]]:
                    stale[n_stale], is_stale[beside[place]] = beside[place], 1
                    n_stale += 1
    return n_links, n_stale


@compiled
def _eliminate(
    firsts: Array,
    axes: Array,
    sizes: Array,
    ties: Array,
    depths: Array,
    stages: Array,
    style: int,
    seed: int,
    to_beat: int,
    edges: Array,
    links: Array,
    ranks: Array,
    scratch: Array,
    order: Array,
) -> tuple[int, int, int]:
    """Repeatedly eliminate the variable whose neighbours lack the least weight of edges.

    `_BY_DEPTH` sweeps from the top down instead, which suits grids and unrolled time steps. Returns
    the order's length, or -1 if `links` ran out; the cells of its cliques; and the effort.
    """
    winners, stale, is_stale, around = scratch[0], scratch[1], scratch[2], scratch[3]
    n_links, length, total, effort = _start(firsts, axes, edges, links, len(sizes)), 0, 0, 0
    for variable in range(len(sizes) + 1):  # the one too many is nobody, and loses every match
        ranks[variable], stale[variable] = math.inf, variable
        winners[variable] = winners[len(sizes) + variable] = len(sizes)
    n_stale = len(sizes)
    while n_links + 2 <= len(links):
        while n_stale:
            n_stale, variable, rank = n_stale - 1, stale[n_stale - 1], math.inf
            if links[variable, 0] and stages[variable] != KEPT:
                count, rank = _neighbours(links, variable, around), float(depths[variable])
                if style != _BY_DEPTH:
                    seed, effort = seed * _GOLDEN, effort + count * count // 2
                    rank = _lacking(edges, sizes, ties, around, count, style == _BY_WEIGHT)
                    rank += ties[variable]
                    rank *= 1 + _NOISE * (seed >> 40 & 1023) / 1024
                if stages[variable] == SUMMED:
                    rank = -1 / (1 + rank)  # in the same order, but before all the others
            is_stale[variable], effort = 0, effort + _RANK_EFFORT
            _set_rank(ranks, winners, variable, rank)
        variable = winners[1]
        if ranks[variable] == math.inf:
            return length, total, effort
        count, cells = _neighbours(links, variable, around), sizes[variable]
        for place in range(count):
            cells = min(cells, HOPELESS // sizes[around[place]] + 1) * sizes[around[place]]
        total += cells
        if total >= min(to_beat, HOPELESS):
            return length, total, effort
        order[length], length, links[variable, 0] = variable, length + 1, 0
        n_links, n_stale = _fill_in(edges, links, n_links, scratch, count)
        stale[n_stale], n_stale = variable, n_stale + 1
    return -1, total, effort
