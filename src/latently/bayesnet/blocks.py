"""Which variables a Gibbs sampler must redraw together.

A table *ties* its variables if some of its cells are far smaller than others, and *locks* them if
such cells wall its likely ones off from each other. Tied variables are slow to move one at a time.
Locked ones cannot, so chains that all miss a mode would agree, and no diagnostic could tell.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, log
from latently._core.errors import listing
from latently.bayesnet.exact import Evidence
from latently.bayesnet.graph import Graph
from latently.bayesnet.ordering import SUMMED, find_order

_LOOSE, _TIGHT = math.log(0.02), math.log(1e-6)  # a table's least cell beside its greatest
_WALL = math.log(2e-3)  # the odds of a move that a chain cannot be counted on to make
_CELLS_A_VARIABLE = 32  # what any block may cost in a sweep
_SPARE_CELLS = 2**12  # and what a tight one may cost beyond that
_CLOSED_CELLS = 2**27  # for all the blocks with no unobserved neighbour, which are worked out once


class Potential(NamedTuple):
    """The logarithm of a factor of the posterior, with an axis for each variable of its scope."""

    scope: tuple[int, ...]
    logs: Array

    def ties(self, depth: float) -> bool:
        """Whether it joins variables, and has a cell this far below its greatest, which is 0."""
        return len(self.scope) > 1 and bool(self.logs.min() <= depth)

    def locks(self) -> bool:
        """Whether some cell has no way to the greatest by likely moves of one variable."""
        if not self.ties(_WALL):
            return False
        logs, count = self.logs, 0
        are_likely = [logs > logs.max(axis, keepdims=True) + _WALL for axis in range(logs.ndim)]
        arrives = np.arange(logs.size).reshape(logs.shape) == logs.argmax()
        while count < (count := arrives.sum()):
            for axis, is_likely in enumerate(are_likely):
                arrives |= (arrives & is_likely).any(axis, keepdims=True)
        return bool((logs[~arrives] > -math.inf).any())


Bond = Callable[[Potential], bool]
# What keeps variables in one block. Each counts fewer tables than the one before.
_BONDS: list[Bond] = [
    lambda each: each.ties(_LOOSE),
    lambda each: each.ties(_TIGHT) or each.locks(),
    Potential.locks,
]


class Block(NamedTuple):
    """Variables in an order of elimination, and every potential that holds one of them."""

    variables: list[int]
    potentials: list[Potential]
    cells: int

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
        room = _CLOSED_CELLS
        for group in self._groups(self._holders, lambda each: True):
            if (whole := self._block(group)).cells <= room:
                room -= whole.cells
                yield whole
            else:
                yield from self._split(group, 0)

    def _split(self, variables: Collection[int], level: int) -> Iterator[Block]:
        """A block for each bonded group. One that is too large lets its weaker bonds go."""
        for group in self._groups(variables, _BONDS[level]):
            block, spare = self._block(group), _SPARE_CELLS * (level > 0)
            if len(group) == 1 or block.cells <= _CELLS_A_VARIABLE * len(group) + spare:
                yield block
            elif level + 1 < len(_BONDS):
                yield from self._split(group, level + 1)
            else:
                names = listing(self._graph.names[variable] for variable in sorted(group))
                raise ValueError(
                    "Gibbs chains could miss a mode unnoticed: probabilities at or near zero lock "
                    f"{len(group):,} variables together ({names}), too many to draw at once."
                )

    def _groups(self, variables: Collection[int], bond: Bond) -> list[set[int]]:
        import networkx as nx

        links = nx.Graph()
        links.add_nodes_from(sorted(variables))
        for potential in filter(bond, self._around(variables)):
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
