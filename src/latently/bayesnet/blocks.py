"""Which variables a Gibbs sampler must redraw together.

A table *ties* its variables if some of its cells are far smaller than others. One at a time, such
variables cannot get from one likely combination to another.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, log
from latently.bayesnet.exact import Evidence
from latently.bayesnet.graph import Graph
from latently.bayesnet.ordering import SUMMED, find_order

_LOOSE, _TIGHT = math.log(0.02), math.log(1e-6)  # a table's least cell beside its greatest
_CELLS_A_VARIABLE = 32  # what any block may cost in a sweep
_SPARE_CELLS = 2**12  # and what a tight one may cost beyond that
_CLOSED_CELLS = 2**22  # for a block with no unobserved neighbour, which is worked out only once
_CLOSED_BLOCKS = 4  # of that size, which bounds the memory of them all


class Potential(NamedTuple):
    """The logarithm of a factor of the posterior, with an axis for each variable of its scope."""

    scope: tuple[int, ...]
    logs: Array

    def ties(self, depth: float) -> bool:
        """Whether it joins variables, and has a cell this far below its greatest, which is 0."""
        return len(self.scope) > 1 and bool(self.logs.min() <= depth)


class Block(NamedTuple):
    """Variables in an order of elimination, and every potential that holds one of them."""

    variables: list[int]
    potentials: list[Potential]
    cells: int
    is_whole: bool = True  # false for a piece of a group that was too large

    @property
    def is_closed(self) -> bool:
        """Whether its conditional is the same in every sweep."""
        return set(self.variables).issuperset(v for each in self.potentials for v in each.scope)


def potentials(
    graph: Graph, cells: Array, members: Iterable[int], evidence: Evidence
) -> list[Potential] | None:
    """These variables' tables given the evidence, one a scope. None if one rules it out."""
    by_scope: dict[tuple[int, ...], Array] = defaultdict(lambda: np.zeros(()))
    for member in members:
        family = graph.families[member]
        logs = log(graph.table(cells, member)) + log(evidence.likelihoods.get(member, np.ones(1)))
        logs = logs[tuple(evidence.states.get(variable, slice(None)) for variable in family)]
        scope = [variable for variable in family if variable not in evidence.states]
        key = tuple(sorted(scope))
        by_scope[key] = by_scope[key] + np.transpose(logs, [scope.index(v) for v in key])
    if any(logs.max() == -math.inf for logs in by_scope.values()):
        return None
    return [Potential(scope, logs - logs.max()) for scope, logs in by_scope.items() if scope]


class Blocking:
    """Blocks that cover the potentials' variables, each within a bound on its cost.

    Connected variables make one block wherever that is affordable. Smaller blocks might all miss a
    narrow mode, and no diagnostic could tell.
    """

    def __init__(self, graph: Graph, potentials: Sequence[Potential]) -> None:
        self._graph, self._potentials = graph, potentials
        self._holders: dict[int, list[int]] = defaultdict(list)
        for place, potential in enumerate(potentials):
            for variable in potential.scope:
                self._holders[variable].append(place)

    def __iter__(self) -> Iterator[Block]:
        room = _CLOSED_BLOCKS * _CLOSED_CELLS
        for group in self._groups(self._holders, 0.0):
            if (whole := self._block(group)).cells <= min(_CLOSED_CELLS, room):
                room -= whole.cells
                yield whole
            else:
                yield from self._split(group, (_LOOSE, _TIGHT, -math.inf))

    def _split(self, variables: Collection[int], depths: Sequence[float]) -> Iterator[Block]:
        """A block for each tied group. One that is too large lets its weaker ties go."""
        depth, *deeper = depths
        for group in self._groups(variables, depth):
            block, spare = self._block(group), _SPARE_CELLS * (depth <= _TIGHT)
            if len(group) == 1 or block.cells <= _CELLS_A_VARIABLE * len(group) + spare:
                yield block
            elif deeper:
                yield from self._split(group, deeper)
            else:
                ties = (each.scope for each in self._around(group) if each.ties(depth))
                yield from (self._block(scope)._replace(is_whole=False) for scope in ties)

    def _groups(self, variables: Collection[int], depth: float) -> list[set[int]]:
        import networkx as nx

        links = nx.Graph()
        links.add_nodes_from(sorted(variables))
        for potential in self._around(variables):
            if potential.ties(depth):
                nx.add_path(links, potential.scope)
        return list(nx.connected_components(links))

    def _around(self, variables: Collection[int]) -> list[Potential]:
        places = {place for variable in variables for place in self._holders[variable]}
        return [self._potentials[place] for place in sorted(places)]

    def _block(self, variables: Collection[int]) -> Block:
        graph, around = self._graph, self._around(variables)
        if len(variables) == 1:
            return Block([*variables], around, graph.sizes[min(variables)])
        members = np.array(sorted(variables))
        scopes = [[v for v in each.scope if v in variables] for each in around]
        firsts = np.cumsum([0, *map(len, scopes)])
        axes = members.searchsorted([v for scope in scopes for v in scope])
        sizes, depths = graph.packed.sizes[members], graph.packed.depths[members]
        order = find_order(firsts, axes, sizes, depths, np.full(len(members), SUMMED), uses=10)
        return Block(members[order.variables].tolist(), around, order.cells)
