"""Which of a network's tables bear on a question. Sets of variables are boolean masks."""

from collections.abc import Iterable

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.graph import Graph


def mask(graph: Graph, variables: Iterable[int]) -> Array:
    """Whether each variable is one of these."""
    is_member = np.zeros(len(graph.sizes), bool)
    for variable in variables:
        is_member[variable] = True
    return is_member


def ancestors(graph: Graph, variables: Iterable[int]) -> Array:
    """The variables and all their ancestors."""
    is_member, packed = mask(graph, variables), graph.packed
    _add_ancestors(packed.families, packed.firsts, packed.order, is_member)
    return is_member


def connected(graph: Graph, is_member: Array, is_observed: Array, is_seed: Array) -> Array:
    """The members whose tables are linked to a seed's through unobserved variables."""
    is_kept, packed = is_seed & is_member, graph.packed
    _spread(
        packed.families, packed.firsts, is_member, is_observed, np.arange(len(is_kept)), is_kept
    )
    return is_kept


def are_separated(graph: Graph, left: list[int], right: list[int], given: list[int]) -> bool:
    """Whether the graph makes two sets of variables independent, given a third."""
    is_member = ancestors(graph, left + right + given)
    is_linked = connected(graph, is_member, mask(graph, given), mask(graph, left))
    return not any(map(is_linked.item, right))


@compiled
def _add_ancestors(families: Array, firsts: Array, order: Array, is_member: Array) -> None:
    for turn in range(len(order) - 1, -1, -1):
        child = order[turn]
        if is_member[child]:
            for place in range(firsts[child], firsts[child + 1]):
                is_member[families[place]] = True


@inlined
def _leader(leaders: Array, variable: int) -> int:
    """The variable that stands for this one's group. The way there is halved for the next time."""
    while leaders[variable] != variable:
        leaders[variable] = leaders[leaders[variable]]
        variable = leaders[variable]
    return variable


@compiled
def _spread(
    families: Array,
    firsts: Array,
    is_member: Array,
    is_observed: Array,
    leaders: Array,
    is_kept: Array,
) -> None:
    for child in range(len(leaders)):
        if not is_member[child]:
            continue
        for place in range(firsts[child], firsts[child + 1]):
            if not is_observed[families[place]]:
                leader, other = _leader(leaders, families[place]), _leader(leaders, child)
                leaders[other] = leader
                is_kept[leader] |= is_kept[other]
    for variable in range(len(leaders)):
        if is_member[variable]:
            is_kept[variable] = is_kept[_leader(leaders, variable)]
