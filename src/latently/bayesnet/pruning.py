"""Which of a network's tables bear on a question. Sets of variables are boolean masks."""

from collections.abc import Iterable

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.graph import Graph


def ancestors(graph: Graph, variables: Iterable[int]) -> Array:
    """The variables and all their ancestors."""
    is_member, packed = np.zeros(len(graph), bool), graph.packed
    is_member.put(list(variables), True)
    _add_ancestors(packed.families, packed.firsts, packed.order, is_member)
    return is_member


def connected(graph: Graph, is_member: Array, states: Array, is_seed: Array) -> Array:
    """The members whose tables are linked to a seed's by unobserved variables, at `states` -1."""
    is_kept, packed = is_seed & is_member, graph.packed
    _spread(packed.families, packed.firsts, is_member, states, np.arange(len(graph)), is_kept)
    return is_kept


@compiled
def _add_ancestors(families: Array, firsts: Array, order: Array, is_member: Array) -> None:
    for turn in range(len(order) - 1, -1, -1):
        child = order[turn]
        for place in range(firsts[child], firsts[child + 1]):
            is_member[families[place]] |= is_member[child]


@inlined
def _leader(leaders: Array, variable: int) -> int:
    """The variable that stands for this one's group. The way there is halved for the next time."""
    while leaders[variable] != variable:
        leaders[variable] = leaders[leaders[variable]]
        variable = leaders[variable]
    return variable


@compiled
def _spread(
    families: Array, firsts: Array, is_member: Array, states: Array, leaders: Array, is_kept: Array
) -> None:
    for child in range(len(states)):
        for place in range(firsts[child], firsts[child + 1]):
            if is_member[child] and states[families[place]] < 0:
                leader, other = _leader(leaders, families[place]), _leader(leaders, child)
                leaders[other] = leader
                is_kept[leader] |= is_kept[other]
    for variable in range(len(states)):
        is_kept[variable] = is_kept[_leader(leaders, variable)]
