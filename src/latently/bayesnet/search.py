"""Finding a graph for complete cases: by hill climbing with tabu, or as a Chow-Liu tree.

Gains that differ by no more than rounding count as equal, and the first of equals wins. A search
therefore depends on the order of the columns and on nothing else.
"""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.progress import Report
from latently.bayesnet.graph import MOST_PARENTS, children_of, reachable
from latently.bayesnet.scores import Scorer, toggle

Parents = list[tuple[int, ...]]
Children = list[list[int]]
Changes = dict[int, tuple[int, ...]]  # new parents for some variables

_LARGEST_TABLE = 2**20  # cells that a search may give one table
_LARGEST_SHAKEN_TABLE, _SHORT_WALK = 2**12, 3
# Shaking may add this multiple of the first climb's work, or else an amount that suits small data.
_SHAKING_TIMES, _AMPLE_WORK = 3.0, 6 * 10**7
_TIE = 1e-11  # of the cases' total weight


@dataclass(frozen=True)
class Constraints:
    """What a graph must and must not have. The matrices are [parent, child]."""

    required: Array
    forbidden: Array
    max_parents: int = MOST_PARENTS

    @property
    def least_graph(self) -> Parents:
        """The required edges alone."""
        graph: Parents = [()] * len(self.required)
        for parent, child in np.argwhere(self.required).tolist():
            graph[child] += (parent,)
        return graph


class Peak(NamedTuple):
    """A graph, and its score."""

    parents: Parents
    score: float


def _isolated(graph: Parents, children: Children, variable: int) -> Changes:
    return {child: toggle(graph[child], variable) for child in children[variable]} | {variable: ()}


def _as_source(graph: Parents, children: Children, variable: int) -> Changes:
    return {parent: toggle(graph[parent], variable) for parent in graph[variable]} | {variable: ()}


def _as_sink(graph: Parents, children: Children, variable: int) -> Changes:
    neighbours = tuple(sorted([*graph[variable], *children[variable]]))
    return _isolated(graph, children, variable) | {variable: neighbours}


def _above_its_ancestors(graph: Parents, children: Children, variable: int) -> Changes:
    ancestors = reachable([variable], graph)
    return {v: tuple(filter(ancestors.__contains__, children[v])) for v in ancestors}


_SHAKES = (_isolated, _as_source, _above_its_ancestors, _as_sink)  # none can close a cycle


class HillClimb:
    """Adds, drops or reverses one edge at a time, whichever gains most.

    At a peak it walks on for `tabu` moves that gain nothing or lose, never touching the same pair
    of variables twice. That turns edges which only a tie had directed.
    """

    def __init__(self, scorer: Scorer, constraints: Constraints, tabu: int, report: Report) -> None:
        self._scorer, self._constraints = scorer, constraints
        self._tabu, self._report = tabu, report
        self._tie, count = _TIE * scorer.criterion.total_weight, len(scorer.sizes)
        self._most_states = int(scorer.sizes.max())
        varies = ~scorer.is_constant  # an edge of a constant would cost nothing, and mean nothing
        self._may_join = ~constraints.forbidden.T & varies & varies[:, None]
        np.fill_diagonal(self._may_join, False)
        self._required = list(map(set, constraints.least_graph))
        self._verdicts: dict[tuple[int, tuple[int, ...]], bool] = {}  # on shaken families
        # Each family that has been met has a score, and a row in `gains` and in `lists`.
        self._known: dict[tuple[int, tuple[int, ...]], tuple[float, int]] = {}
        self._gains = np.empty((8 * count, count + 1))  # of toggling each parent, then the best
        self._lists = np.empty((8 * count, MOST_PARENTS + 1), np.intp)  # the parents, then -1
        self._parents: Parents = [()] * count
        self._scores, self._rows = [0.0] * count, np.zeros(count, np.intp)
        self._walks = np.zeros((count, count), np.int32)  # the last that touched each pair
        self._n_walks, self._scratch = 0, np.zeros((2, count), np.intp)

    def run(self, start: Parents) -> Peak:
        """The best graph found from this start."""
        for child, parents in enumerate(start):
            self._set_parents(child, parents)
        best = self._climb(self._tabu, set())
        # An early edge that points the wrong way breeds others around it. No single move undoes
        # that, so each variable in turn is shaken up, and the climb resumes.
        shakes = list(itertools.product(_SHAKES, range(len(start) if self._tabu else 0)))
        allowance = max(_SHAKING_TIMES * self._scorer.work, _AMPLE_WORK)
        most_work, unimproved, visited = self._scorer.work + allowance, 0, set[bytes]()
        children = children_of(best.parents)
        for shake, variable in itertools.cycle(shakes):
            unimproved += 1
            changes = shake(best.parents, children, variable)
            if shaken := self._admitted(best.parents, changes):
                self._go_to(shaken)
                found = self._climb(min(self._tabu, _SHORT_WALK), visited)
                if found.score > best.score + self._tie:
                    best, children, unimproved = found, children_of(found.parents), 0
            self._report(best.score)
            if unimproved == len(shakes) or self._scorer.work > most_work:
                break
        return self._without_idle_edges(best.parents)

    def _climb(self, patience: int, visited: set[bytes]) -> Peak:
        """Climb, but not on from a graph that was `visited`: that would end as it did before."""
        best = Peak(list(self._parents), sum(self._scores))
        score, n_walked, tie, rows, walks = best.score, 0, self._tie, self._rows, self._walks
        while True:
            if not n_walked:
                if (graph := rows.tobytes()) in visited:
                    return best
                visited.add(graph)
                self._n_walks += 1
            least = -np.inf if n_walked < patience else best.score - score + tie
            parent, child, reverses = _best_move(
                self._gains, self._lists, rows, walks, self._n_walks, least, tie, self._scratch
            )
            if parent < 0:
                return best
            self._set_parents(child, toggle(self._parents[child], parent))
            if reverses:
                self._set_parents(parent, toggle(self._parents[parent], child))
            score, n_walked = sum(self._scores), n_walked + 1
            if score > best.score + tie:
                best, n_walked = Peak(list(self._parents), score), 0

    def _without_idle_edges(self, graph: Parents) -> Peak:
        """The graph less the edges that earn nothing, which a walk may have left behind."""
        self._go_to(graph)
        for child, parents in enumerate(graph):
            for parent in parents:
                if self._gains[self._rows[child], parent] > -self._tie:
                    self._set_parents(child, toggle(self._parents[child], parent))
        return Peak(list(self._parents), sum(self._scores))

    def _admitted(self, graph: Parents, changes: Changes) -> Parents | None:
        """The changed graph, if it is new, within the constraints, and its new tables are small."""
        changed = list(graph)
        for child, parents in changes.items():
            if parents != graph[child] and not self._admits(child, parents):
                return None
            changed[child] = parents
        return None if changed == graph else changed

    def _admits(self, child: int, parents: tuple[int, ...]) -> bool:
        if (child, parents) not in self._verdicts:
            required = self._required[child]
            self._verdicts[child, parents] = (
                len(parents) <= self._constraints.max_parents
                and self._scorer.n_cells([child, *parents]) <= _LARGEST_SHAKEN_TABLE
                and required.issubset(parents)
                and all(p in required or self._may_join[child, p] for p in parents)
            )
        return self._verdicts[child, parents]

    def _go_to(self, graph: Parents) -> None:
        for child in itertools.compress(itertools.count(), map(operator.ne, graph, self._parents)):
            self._set_parents(child, graph[child])

    def _set_parents(self, child: int, parents: tuple[int, ...]) -> None:
        known = self._known.get((child, parents)) or self._meet(child, parents)
        self._parents[child], (self._scores[child], self._rows[child]) = parents, known

    def _meet(self, child: int, parents: tuple[int, ...]) -> tuple[float, int]:
        """Score a new family, and all those one move away."""
        row, allowed = len(self._known), self._allowed(child, parents)
        if row == len(self._gains):
            self._gains, self._lists = np.tile(self._gains, (2, 1)), np.tile(self._lists, (2, 1))
        scores = self._scorer.toggled(child, parents, allowed)
        _write_gains(scores, child, allowed, self._gains[row])
        self._lists[row, : len(parents) + 1] = (*parents, -1)
        return self._known.setdefault((child, parents), (scores.item(child), row))

    def _allowed(self, child: int, parents: tuple[int, ...]) -> Array:
        """The variables that may join these parents, or leave them."""
        has_room = len(parents) < self._constraints.max_parents
        most_states = has_room * _LARGEST_TABLE // self._scorer.n_cells([child, *parents])
        allowed = self._may_join[child].copy()
        if most_states < self._most_states:
            allowed &= self._scorer.sizes <= most_states
        for parent in parents:
            allowed[parent] = parent not in self._required[child]
        return allowed


@compiled
def _write_gains(scores: Array, child: int, allowed: Array, gains: Array) -> None:
    best = -np.inf
    for other in range(len(scores)):
        gains[other] = scores[other] - scores[child] if allowed[other] else -np.inf
        best = max(best, gains[other])
    gains[len(scores)] = best


@inlined
def _descends(lists: Array, rows: Array, low: int, high: int, avoided: int, scratch: Array) -> bool:
    """Whether a path leads from `high` down to `low`, other than by its parent `avoided`."""
    found, is_found = scratch[0], scratch[1]
    found[0], count, done = low, 1, 0
    while done < count and not is_found[high]:
        row, place = rows[found[done]], 0
        while lists[row, place] >= 0:
            parent, place = lists[row, place], place + 1
            if not is_found[parent] and (done > 0 or parent != avoided):
                found[count], is_found[parent] = parent, 1
                count += 1
        done += 1
    descends = is_found[high] > 0
    for place in range(count):
        is_found[found[place]] = 0
    return descends


@compiled
def _best_move(
    gains: Array,
    lists: Array,
    rows: Array,
    walks: Array,
    walk: int,
    least: float,
    tie: float,
    scratch: Array,
) -> tuple[int, int, bool]:
    """The legal move that gains most, above `least`: (parent, child, reverses), or parent -1.

    Its pair of variables is marked as touched by this walk, and none is moved that was before.
    """
    best_parent, best_child, reverses = -1, -1, False
    for child in range(len(rows) - 1, -1, -1):
        own = gains[rows[child]]
        for parent in range(len(rows) if own[len(rows)] > least else 0):
            is_better = own[parent] > least and walks[child, parent] != walk
            if is_better and not _descends(lists, rows, parent, child, len(rows), scratch):
                best_parent, best_child, reverses, least = parent, child, False, own[parent] + tie
        for parent in lists[rows[child]]:
            if parent < 0:
                break
            gain = own[parent] + gains[rows[parent], child]
            is_better = gain > least and walks[child, parent] != walk
            if is_better and not _descends(lists, rows, child, parent, parent, scratch):
                best_parent, best_child, reverses, least = parent, child, True, gain + tie
    if best_parent >= 0:
        walks[best_parent, best_child] = walks[best_child, best_parent] = walk
    return best_parent, best_child, reverses


def chow_liu(scorer: Scorer, constraints: Constraints) -> Parents:
    """The tree of greatest likelihood, rooted at the first variable that the constraints allow.

    Variables that are exactly independent, as a constant is of all, are not joined.
    """
    import networkx as nx

    count, tie = len(scorer.sizes), _TIE * scorer.criterion.total_weight
    required, forbidden = constraints.required, constraints.forbidden
    links = np.zeros((count, count))
    for child in range(count * (constraints.max_parents > 0)):
        wanted = (np.arange(count) < child) & ~(forbidden[child] & forbidden[:, child])
        scores = scorer.toggled(child, (), wanted)
        information = np.round((scores - scores[child]) / tie)
        weights = np.where(required[child] | required[:, child], np.inf, information)
        links[child, wanted] = links[wanted, child] = weights[wanted]
    forest = nx.empty_graph(count)
    forest.add_edges_from(_heaviest_forest(links))
    parents: Parents = [()] * count
    for members in map(sorted, nx.connected_components(forest)):
        for root in members:
            edges = list(nx.bfs_edges(forest, root))
            if not any(forbidden[edge] or required[edge[::-1]] for edge in edges):
                break
        else:
            raise ValueError(_NO_TREE)
        for parent, child in edges:
            parents[child] = (parent,)
    if any(parents[child] != (parent,) for parent, child in np.argwhere(required)):
        raise ValueError(_NO_TREE)
    return parents


def _heaviest_forest(weights: Array) -> Iterator[tuple[int, int]]:
    """The edges, among those of positive weight, by Prim's algorithm."""
    best, nearest = np.zeros(len(weights)), np.zeros(len(weights), np.intp)
    for _ in range(len(weights)):
        if best[joined := int(best.argmax())] > 0:
            yield int(nearest[joined]), joined
        best[joined] = -1.0
        is_nearer = (best >= 0) & (weights[joined] > best)
        best[is_nearer], nearest[is_nearer] = weights[joined, is_nearer], joined


_NO_TREE = (
    "The Chow-Liu tree cannot be directed so as to respect the required and forbidden edges. "
    'Use search="hill-climbing" with max_parents=1.'
)
