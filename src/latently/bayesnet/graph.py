"""A network's shape, with variables as numbers, and the independencies that follow from it."""

import heapq
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.cached import cached_property
from latently._core.errors import TooLargeError

MOST_CELLS = 2**25  # of all tables together
MOST_PARENTS = 62  # an array has at most 64 axes


class CycleError(ValueError):
    """The edges run in a circle, through `names`."""

    def __init__(self, names: Sequence[Hashable]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return f"The edges form a cycle: {' -> '.join(map(str, [*self.names, self.names[0]]))}."


def _in_order(
    parents: Sequence[Sequence[int]], children: list[list[int]], names: Sequence[Hashable]
) -> tuple[list[int], list[int]]:
    """An order that puts every parent before its children, and the longest path down to each."""
    n_waiting, depths = list(map(len, parents)), [0] * len(parents)
    order, ready = [], [variable for variable, count in enumerate(n_waiting) if not count]
    while ready:
        order.append(variable := heapq.heappop(ready))
        for child in children[variable]:
            if depths[child] <= depths[variable]:
                depths[child] = depths[variable] + 1
            n_waiting[child] -= 1
            if not n_waiting[child]:
                heapq.heappush(ready, child)
    if len(order) < len(parents):
        import networkx as nx

        cycle = nx.find_cycle(nx.DiGraph(dict(enumerate(children))))
        raise CycleError([names[parent] for parent, _ in cycle])
    return order, depths


def children_of(parents: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each variable's children, in order."""
    children: list[list[int]] = [[] for _ in parents]
    for child, some in enumerate(parents):
        for parent in some:
            children[parent].append(child)
    return children


def check_table_size(name: Hashable, shape: Sequence[int], cells_so_far: int = 0) -> int:
    """The cells of the tables so far and of this one, which must be within the limits."""
    count = math.prod(shape[: MOST_PARENTS + 2])
    if cells_so_far + count > MOST_CELLS or len(shape) - 1 > MOST_PARENTS:
        raise TooLargeError(
            f"The table of {name!r}, with {len(shape) - 1} parents, would have {count:,} cells "
            f"or more. The limits are {MOST_PARENTS} parents, and {MOST_CELLS:,} cells in all."
        )
    return cells_so_far + count


class Packed(NamedTuple):
    """A graph as compiled loops read it."""

    families: Array  # end to end, each with its parents first
    firsts: Array  # where each family starts, and where the last one ends
    starts: Array  # where each table starts among the cells
    sizes: Array
    order: Array
    depths: Array


class Graph:
    """Variables 0, 1, ... with their numbers of states and their parents.

    All the tables lie end to end in one vector of `cells`, each with its own variable fastest.
    The states of all variables lie end to end likewise.
    """

    def __init__(
        self, sizes: Sequence[int], parents: Sequence[Sequence[int]], names: Sequence[Hashable]
    ) -> None:
        self.sizes, self.names = tuple(sizes), tuple(names)
        self.parents, self.children = tuple(map(tuple, parents)), children_of(parents)
        self.order, self.depths = _in_order(self.parents, self.children, names)
        self.families = [(*some, child) for child, some in enumerate(parents)]
        self.shapes = [tuple(map(sizes.__getitem__, family)) for family in self.families]
        if max(map(len, parents)) > MOST_PARENTS or sum(map(math.prod, self.shapes)) > MOST_CELLS:
            count = 0
            for name, shape in zip(names, self.shapes, strict=True):
                count = check_table_size(name, shape, count)
        *self._starts, self.n_cells = ends = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.cell_spans = list(map(slice, ends, ends[1:]))
        self.state_spans, self.n_states = spans(sizes), sum(sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Each (parent, child)."""
        return [(parent, child) for child, some in enumerate(self.parents) for parent in some]

    def with_parents(self, parents: Sequence[Sequence[int]]) -> "Graph":
        """The same variables under other edges."""
        return Graph(self.sizes, parents, self.names)

    def table(self, cells: Array, variable: int) -> Array:
        """A view of one variable's table: an axis for each parent, then its own."""
        return cells[self.cell_spans[variable]].reshape(self.shapes[variable])

    def zeros(self, cells: Array) -> Array:
        """Whether each variable's table holds a zero."""
        return np.minimum.reduceat(cells, self.packed.starts) == 0

    def tables(self, cells: Array) -> dict[Hashable, Array]:
        """A fresh copy of each variable's table, by name."""
        own, tables = cells.copy(), zip(self.names, self.cell_spans, self.shapes, strict=True)
        return {name: own[span].reshape(shape) for name, span, shape in tables}

    def n_free(self, held: Iterable[int] = ()) -> int:
        """The number of values that can vary independently, but for those in some tables."""
        counts = [math.prod(shape[:-1]) * (shape[-1] - 1) for shape in self.shapes]
        return sum(counts) - sum(counts[variable] for variable in held)

    @cached_property
    def row_lengths(self) -> Array:
        """The length of each row of each table."""
        return np.array(self.sizes).repeat([math.prod(shape[:-1]) for shape in self.shapes])

    @cached_property
    def row_starts(self) -> Array:
        """Where each row of each table starts."""
        return self.row_lengths.cumsum() - self.row_lengths

    @cached_property
    def uniform(self) -> Array:
        """The cells of tables in which every state is as likely as the others."""
        return (1 / self.row_lengths).repeat(self.row_lengths)

    def normalised(self, weights: Array) -> Array:
        """Cells scaled so that each row sums to 1. A row of zeros becomes uniform."""
        totals = np.add.reduceat(weights, self.row_starts).repeat(self.row_lengths)
        return divide(weights, totals, self.uniform)

    def combinations(self, codes: Array, variables: Sequence[int]) -> Array:
        """Each case's states of these variables as one number. `codes` is (variables, cases)."""
        index = np.zeros(codes.shape[1], np.intp)
        for variable in variables:
            index *= self.sizes[variable]
            index += codes[variable]
        return index

    @cached_property
    def first_states(self) -> Array:
        """Where each variable's states start."""
        return self.packed.sizes.cumsum() - self.packed.sizes

    @cached_property
    def packed(self) -> Packed:
        families = itertools.chain.from_iterable(self.families)
        firsts = itertools.accumulate(map(len, self.families), initial=0)
        fields = families, firsts, self._starts, self.sizes, self.order, self.depths
        return Packed(*[np.fromiter(field, np.intp) for field in fields])

    def ancestors(self, variables: Iterable[int]) -> set[int]:
        """The variables and all their ancestors."""
        return reachable(variables, self.parents)

    def descendants(self, variables: Iterable[int]) -> set[int]:
        """The variables and all their descendants."""
        return reachable(variables, self.children)

    def blanket(self, variable: int) -> list[int]:
        """The parents, the children, and the children's other parents."""
        families = map(self.families.__getitem__, self.children[variable])
        return sorted(set(self.parents[variable]).union(*families) - {variable})

    def active_path(
        self, sources: Collection[int], targets: Collection[int], given: Collection[int]
    ) -> list[int] | None:
        """A shortest path along which the Bayes ball gets from a source to a target, if any."""
        open_colliders = self.ancestors(given)
        # The ball is at a variable, and either rising (it came from a child) or falling.
        queue = [(source, True) for source in sources]
        came_from: dict[tuple[int, bool], tuple[int, bool] | None] = dict.fromkeys(queue)
        for ball in queue:
            variable, rising = ball
            if variable in targets:
                path = [ball]
                while earlier := came_from[path[-1]]:
                    path.append(earlier)
                return [visited for visited, _ in reversed(path)]
            passes = variable not in given
            moves = [(child, False) for child in self.children[variable] if passes]
            if passes if rising else variable in open_colliders:
                moves += [(parent, True) for parent in self.parents[variable]]
            for move in moves:
                if move not in came_from:
                    came_from[move] = ball
                    queue.append(move)
        return None


def spans(lengths: Iterable[int]) -> list[slice]:
    """Where pieces of these lengths lie when they are put end to end."""
    ends = list(itertools.accumulate(lengths, initial=0))
    return list(map(slice, ends, ends[1:]))


def reachable(starts: Iterable[int], links: Sequence[Sequence[int]]) -> set[int]:
    """The starts, and whatever their links lead to."""
    found = set(starts)
    queue = list(found)
    for variable in queue:
        for other in links[variable]:
            if other not in found:
                found.add(other)
                queue.append(other)
    return found
