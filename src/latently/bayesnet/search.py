"""Finding a graph for complete cases: by hill climbing with tabu, or as a Chow-Liu tree.

Gains that differ by no more than rounding count as equal, and the first of equals wins. A search
therefore depends on the order of the columns and on nothing else.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently._core.progress import Report
from latently.bayesnet.graph import MOST_PARENTS, reachable
from latently.bayesnet.scores import Scorer, toggle

Parents = list[tuple[int, ...]]

_LARGEST_TABLE = 2**20  # cells that a search may give one table
_LARGEST_SHAKEN_TABLE, _SHORT_WALK = 2**12, 3
# Shaking may add this share to the first climb's work, or else an amount that suits small data.
_SHAKING_SHARE, _AMPLE_WORK = 1.0, 6 * 10**7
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
        return [tuple(np.flatnonzero(column).tolist()) for column in self.required.T]


class Peak(NamedTuple):
    """A graph, and its score."""

    parents: Parents
    score: float


def _isolated(graph: Parents, variable: int) -> Parents:
    cut = [toggle(parents, variable) if variable in parents else parents for parents in graph]
    cut[variable] = ()
    return cut


def _as_source(graph: Parents, variable: int) -> Parents:
    turned = [
        toggle(some, variable) if v in graph[variable] else some for v, some in enumerate(graph)
    ]
    turned[variable] = ()
    return turned


def _as_sink(graph: Parents, variable: int) -> Parents:
    turned = _isolated(graph, variable)
    children = (child for child, parents in enumerate(graph) if variable in parents)
    turned[variable] = tuple(sorted([*graph[variable], *children]))
    return turned


def _above_its_ancestors(graph: Parents, variable: int) -> Parents:
    ancestors, turned = sorted(reachable([variable], graph)), list(graph)
    for ancestor in ancestors:
        turned[ancestor] = ()
    for child in ancestors:
        for parent in graph[child]:
            turned[parent] += (child,)
    return turned


_SHAKES = (_isolated, _as_source, _above_its_ancestors, _as_sink)  # none can close a cycle


class HillClimb:
    """Adds, drops or reverses one edge at a time, whichever gains most.

    At a peak it walks on for `tabu` moves that gain nothing or lose, never touching the same pair
    of variables twice. That turns edges which only a tie had directed.
    """

    def __init__(self, scorer: Scorer, constraints: Constraints, tabu: int, report: Report) -> None:
        self._scorer, self._constraints, self._tabu, self._report = (
            scorer,
            constraints,
            tabu,
            report,
        )
        self._tie, count = _TIE * scorer.criterion.total_weight, len(scorer.sizes)
        self._may_join = ~constraints.forbidden.T & (scorer.sizes > 1) & ~np.eye(count, dtype=bool)
        self._known: dict[tuple[int, tuple[int, ...]], tuple[float, Array]] = {}
        self._parents: Parents = [()] * count
        self._scores = [0.0] * count
        self._lists = np.full((count, MOST_PARENTS + 1), -1, np.intp)  # the parents, then -1
        self._gains = np.zeros((count, count))  # of toggling each [child, parent]
        self._is_tabu = np.zeros((count, count), bool)
        self._scratch = np.zeros((2, count), np.intp)

    def run(self, start: Parents) -> Peak:
        """The best graph found from this start."""
        for child, parents in enumerate(start):
            self._set_parents(child, parents)
        best = self._climb(self._tabu)
        # An early edge that points the wrong way breeds others around it. No single move undoes
        # that, so each variable in turn is shaken up, and the climb resumes.
        shakes = list(itertools.product(_SHAKES, range(len(start) if self._tabu else 0)))
        allowance = max(_SHAKING_SHARE * self._scorer.work, _AMPLE_WORK)
        most_work, unimproved = self._scorer.work + allowance, 0
        for shake, variable in itertools.cycle(shakes):
            unimproved += 1
            shaken = shake(best.parents, variable)
            if shaken != best.parents and self._admits(shaken, best.parents):
                self._go_to(shaken)
                found = self._climb(min(self._tabu, _SHORT_WALK))
                if found.score > best.score + self._tie:
                    best, unimproved = found, 0
            self._report(best.score)
            if unimproved == len(shakes) or self._scorer.work > most_work:
                break
        return best

    def _climb(self, patience: int) -> Peak:
        best = Peak(list(self._parents), sum(self._scores))
        score = best.score
        walked: list[tuple[int, int]] = []
        while True:
            least = -np.inf if len(walked) < patience else best.score - score + self._tie
            move = _best_move(
                self._gains, self._lists, self._is_tabu, least, self._tie, self._scratch
            )
            if move[0] < 0:
                break
            self._apply(*move)
            walked.append(move[:2])
            self._mark([move[:2]], True)
            if (score := sum(self._scores)) > best.score + self._tie:
                best = Peak(list(self._parents), score)
                self._mark(walked, False)
                walked.clear()
        self._mark(walked, False)
        return best

    def _mark(self, pairs: Iterable[tuple[int, int]], is_tabu: bool) -> None:
        for left, right in pairs:
            self._is_tabu[left, right] = self._is_tabu[right, left] = is_tabu

    def _admits(self, graph: Parents, former: Parents) -> bool:
        """Whether the families that have changed are within the constraints, and small."""
        rules = self._constraints
        return all(
            new == old
            or (
                len(new) <= rules.max_parents
                and self._scorer.n_rows([child, *new]) <= _LARGEST_SHAKEN_TABLE
                and all(self._may_join[child, p] for p in new if p not in old)
                and not any(rules.required[p, child] for p in old if p not in new)
            )
            for child, (new, old) in enumerate(zip(graph, former, strict=True))
        )

    def _go_to(self, graph: Parents) -> None:
        for child, parents in enumerate(graph):
            if parents != self._parents[child]:
                self._set_parents(child, parents)

    def _apply(self, parent: int, child: int, reverses: bool) -> None:
        self._set_parents(child, toggle(self._parents[child], parent))
        if reverses:
            self._set_parents(parent, toggle(self._parents[parent], child))

    def _set_parents(self, child: int, parents: tuple[int, ...]) -> None:
        if (known := self._known.get((child, parents))) is None:
            toggled = self._scorer.toggled(child, parents, self._allowed(child, parents))
            score = self._scorer.score(child, parents)
            known = self._known[child, parents] = score, toggled - score
        self._parents[child], (self._scores[child], self._gains[child]) = parents, known
        self._lists[child, : len(parents) + 1] = (*parents, -1)

    def _allowed(self, child: int, parents: tuple[int, ...]) -> Array:
        """The variables that may join these parents, or leave them."""
        has_room = len(parents) < self._constraints.max_parents
        most_states = has_room * _LARGEST_TABLE / self._scorer.n_rows([child, *parents])
        allowed = self._may_join[child] & (self._scorer.sizes <= most_states)
        for parent in parents:
            allowed[parent] = not self._constraints.required[parent, child]
        return allowed


@inlined
def _descends(lists: Array, low: int, high: int, avoided: int, scratch: Array) -> bool:
    """Whether a path leads from `high` down to `low`, other than by its parent `avoided`."""
    found, is_found = scratch[0], scratch[1]
    found[0], count = low, 1
    for done in range(len(found)):
        if done == count or is_found[high]:
            break
        for parent in lists[found[done]]:
            if parent < 0:
                break
            if not is_found[parent] and (done > 0 or parent != avoided):
                found[count], is_found[parent] = parent, 1
                count += 1
    descends = is_found[high] > 0
    for place in range(count):
        is_found[found[place]] = 0
    return descends


@compiled
def _best_move(
    gains: Array, lists: Array, is_tabu: Array, least: float, tie: float, scratch: Array
) -> tuple[int, int, bool]:
    """The legal move that gains most, above `least`: (parent, child, reverses), or parent -1."""
    best_parent, best_child, reverses, nobody = -1, -1, False, len(gains)
    for child in range(len(gains) - 1, -1, -1):
        for parent in range(len(gains)):
            if (
                gains[child, parent] > least
                and not is_tabu[child, parent]
                and not _descends(lists, parent, child, nobody, scratch)
            ):
                best_parent, best_child, reverses = parent, child, False
                least = gains[child, parent] + tie
        for parent in lists[child]:
            if parent < 0:
                break
            gain = gains[child, parent] + gains[parent, child]
            if (
                gain > least
                and not is_tabu[child, parent]
                and not _descends(lists, child, parent, parent, scratch)
            ):
                best_parent, best_child, reverses, least = parent, child, True, gain + tie
    return best_parent, best_child, reverses


def chow_liu(scorer: Scorer, constraints: Constraints) -> Parents:
    """The tree of greatest likelihood, rooted at the first variable that the constraints allow."""
    count, tie = len(scorer.sizes), _TIE * scorer.criterion.total_weight
    required, forbidden = constraints.required, constraints.forbidden
    links = nx.Graph()
    links.add_nodes_from(range(count))
    for child in range(count * (constraints.max_parents > 0)):
        wanted = (np.arange(count) < child) & ~(forbidden[child] & forbidden[:, child])
        information = scorer.toggled(child, (), wanted) - scorer.score(child, ())
        weights = np.where(
            required[child] | required[:, child], np.inf, np.round(information / tie)
        )
        links.add_weighted_edges_from(
            (v, child, weights[v]) for v in np.flatnonzero(wanted).tolist()
        )
    forest = nx.maximum_spanning_tree(links)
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


_NO_TREE = (
    "The Chow-Liu tree cannot be directed so as to respect the required and forbidden edges. "
    'Use search="hill-climbing" with max_parents=1.'
)
