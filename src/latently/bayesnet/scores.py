"""Scores of a variable under a set of parents. A graph's score is their sum; higher is better."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.cases import Cases

CRITERIA = ("bic", "bdeu", "k2")
_LARGEST_TALLY = 2**22
_CALL_WORK = 100_000  # what a call costs beside its counting
_ONE = np.ones(1, np.intp)
_X_LOG_X = xlogy(np.arange(1024), np.arange(1024))


@dataclass(frozen=True)
class Criterion:
    """BIC, BDeu, K2, or the plain "likelihood", for data of this total weight."""

    name: str
    total_weight: float
    equivalent_sample_size: float = 1.0

    @functools.cached_property
    def _terms(self) -> tuple[float, float, float]:
        """The price of a parameter, and the pseudo-counts of a cell and of a whole table."""
        return (
            max(math.log(self.total_weight), 0.0) / 2 if self.name == "bic" else 0.0,
            1.0 if self.name == "k2" else 0.0,
            float(self.equivalent_sample_size) if self.name == "bdeu" else 0.0,
        )

    def scores(self, counts: Array, sizes: Array, n_rows: Array) -> Array:
        """The scores of several tables of one variable, which have `n_rows` rows each.

        `counts` is (rows, states, columns), and each table has so many of the columns as further
        rows. Empty rows may be left out.
        """
        scores = np.empty(len(sizes))
        _score_tables(counts, sizes, n_rows, *self._terms, scores)
        return scores

    def score(self, counts: Array) -> float:
        """The score of a table of counts (rows, states)."""
        return self.scores(counts[..., None], _ONE, _ONE * float(len(counts))).item()


class Scorer:
    """Scores families on complete cases."""

    def __init__(self, cases: Cases, sizes: Sequence[int], criterion: Criterion) -> None:
        self.criterion, self.sizes, self._sizes = criterion, np.array(sizes, np.intp), sizes
        self._firsts, self._n_states = np.cumsum(self.sizes) - self.sizes, sum(sizes)
        counts = [np.bincount(c, cases.weights, n) for c, n in zip(cases.codes, sizes, strict=True)]
        self._modes = np.array([some.argmax() for some in counts], np.int32)
        self._totals = np.concatenate(counts)
        self.is_constant = np.add.reduceat(self._totals > 0, self._firsts) == 1
        # In this order, the loop over a case's rare states has a length that can be foreseen.
        n_rare = (cases.codes != self._modes[:, None]).sum(axis=0, dtype=np.uint32)
        self._cases, self._n_rare = cases.take(np.argsort(n_rare, kind="stable")), int(n_rare.sum())
        self._where, self._chosen = np.empty((2, len(cases)), np.uint32)
        self.work = 0  # roughly the additions made so far

    def n_cells(self, family: Sequence[int]) -> int:
        """The combinations of these variables' states."""
        return math.prod(map(self._sizes.__getitem__, family))

    def toggled(self, child: int, parents: tuple[int, ...], wanted: Array) -> Array:
        """The score with each `wanted` variable added to the parents, or dropped if it is one.

        In the child's own place is the score as it stands. The other places mean nothing.
        """
        self.work += self._n_rare + len(self._cases) + _CALL_WORK
        family, width, sizes = np.array([*parents, child]), self._sizes[child], self.sizes
        counts, places, n_used = self._count(family)
        if n_used * width * self._n_states > _LARGEST_TALLY:
            scores = np.zeros(len(wanted))
            for other in {child, *np.flatnonzero(wanted).tolist()}:
                changed = parents if other == child else toggle(parents, other)
                counts, _, _ = self._count(np.array([*changed, child]))
                scores[other] = self.criterion.score(counts.reshape(-1, width))
            return scores
        tally, n_rows = np.zeros((n_used * width, self._n_states)), sizes * (len(counts) / width)
        cases = self._where, self._cases.weights, *self._rare_states, self._chosen
        _split_cells(*cases, counts, places, self._totals, sizes, self._modes, tally)
        _merge_rows(counts, places, family, sizes, self._firsts, tally, n_rows)
        return self.criterion.scores(tally.reshape(n_used, width, -1), sizes, n_rows)

    def _count(self, family: Array) -> tuple[Array, Array, int]:
        """Each cell's count, and its place among the rows in use; and the number of those."""
        counts = np.zeros(self.n_cells(family.tolist()))
        places, cases = np.empty(len(counts), np.intp), self._cases
        n_used = _count_cells(
            cases.codes, family, self.sizes, cases.weights, self._where, counts, places
        )
        return counts, places, n_used

    @functools.cached_property
    def _rare_states(self) -> tuple[Array, Array]:
        """Where each case's list starts, and the lists: its states other than the commonest."""
        starts = np.zeros(len(self._cases) + 1, np.uint64)
        entries = np.empty(self._n_rare + 1, np.uint32)
        _list_rare_states(self._cases.codes, self._modes, self._firsts, starts, entries)
        return starts, entries


@functools.lru_cache(2**12)
def toggle(parents: tuple[int, ...], variable: int) -> tuple[int, ...]:
    """The parents with this variable added, or dropped if it is one."""
    return tuple(sorted(set(parents) ^ {variable}))


@inlined
def _term(count: float, alpha: float) -> float:
    if alpha:
        return math.lgamma(alpha + count) - math.lgamma(alpha) if count > 0.0 else 0.0
    whole = np.uintp(min(abs(count), len(_X_LOG_X) - 1.0))
    if whole == count:
        return _X_LOG_X[whole]
    return count * math.log(count) if count > 0.0 else 0.0


@compiled
def _score_tables(
    counts: Array,
    sizes: Array,
    n_rows: Array,
    price: float,
    per_cell: float,
    in_all: float,
    scores: Array,
) -> None:
    """The evidence under pseudo-counts or, with none, the likelihood less a price a parameter."""
    first, width = 0, counts.shape[1]
    for table in range(len(sizes)):
        alpha = per_cell + in_all / (n_rows[table] * width)
        score = -price * (width - 1) * n_rows[table]
        for row in range(len(counts)):
            for column in range(np.uintp(first), np.uintp(first + sizes[table])):
                total = 0.0
                for state in range(width):
                    total += counts[row, state, column]
                    score += _term(counts[row, state, column], alpha)
                score -= _term(total, width * alpha)
        scores[table] = score
        first += sizes[table]


@compiled
def _count_cells(
    codes: Array,
    family: Array,
    sizes: Array,
    weights: Array,
    where: Array,
    counts: Array,
    places: Array,
) -> int:
    """Count the cases, and note `where` each one is. A cell of an empty row has the place -1."""
    for place in range(len(family)):
        column, size = codes[family[place]], np.uint32(sizes[family[place]] if place else 0)
        for case in range(len(where)):
            where[case] = where[case] * size + np.uint32(column[case])
    for case in range(len(where)):
        counts[where[case]] += weights[case]
    n_used, width = 0, sizes[family[-1]]
    for row in range(0, len(counts), width):
        state = 0
        while state < width and counts[row + state] == 0.0:
            state += 1
        is_used = state < width
        for state in range(width):
            places[row + state] = n_used * width + state if is_used else -1
        n_used += is_used
    return n_used


@compiled
def _list_rare_states(
    codes: Array, modes: Array, firsts: Array, starts: Array, entries: Array
) -> None:
    count = 0
    for case in range(codes.shape[1]):
        for variable in range(len(codes)):
            entries[count] = firsts[variable] + codes[variable, case]
            count += codes[variable, case] != modes[variable]
        starts[case + 1] = count


@compiled
def _split_cells(
    where: Array,
    weights: Array,
    starts: Array,
    entries: Array,
    chosen: Array,
    counts: Array,
    places: Array,
    totals: Array,
    sizes: Array,
    modes: Array,
    tally: Array,
) -> None:
    """Split each cell's count by every state of every variable: `tally` is (places, states).

    The commonest cell and each variable's commonest state are skipped, and follow from totals.
    """
    skipped = count = 0
    for cell in range(len(counts)):
        skipped = cell if counts[cell] > counts[skipped] else skipped
    for case in range(len(where)):  # without a branch, which could not be foreseen
        chosen[np.uintp(count)] = case
        count += where[case] != skipped
    for place in range(count):
        case = chosen[place]
        row, weight = tally[np.uintp(places[where[case]])], weights[case]
        for entry in range(starts[case], starts[case + np.uintp(1)]):
            row[entries[entry]] += weight
    rest = tally[places[skipped]]
    for place in range(len(tally)):
        row = totals if place == places[skipped] else tally[place]
        sign = 1.0 if place == places[skipped] else -1.0
        for state in range(len(totals)):
            rest[state] += sign * row[state]
    for cell in range(len(counts)):
        first, row = 0, tally[places[cell]]
        for variable in range(len(sizes) if counts[cell] else 0):
            left, state, mode = counts[cell], first, first + modes[variable]
            first, row[mode] = first + sizes[variable], 0.0
            while state < first:
                left, state = left - row[state], state + 1
            row[mode] = left


@compiled
def _merge_rows(
    counts: Array,
    places: Array,
    family: Array,
    sizes: Array,
    firsts: Array,
    tally: Array,
    n_rows: Array,
) -> None:
    """Give each parent's columns of the tally to the table without it, and the child's to its own.

    Rows that differ only in that parent are added up in the first of them that is in use.
    """
    stride, n_before = len(counts), len(counts) / sizes[family[-1]]
    for member in family:
        size, column = sizes[member], firsts[member]
        stride //= size
        n_merged = 1 if member == family[-1] else size
        n_rows[member] = n_before / n_merged
        for place in range(len(tally)):
            for state in range(size):
                tally[place, column + state] = 0.0
        for cell in range(len(counts)):
            if counts[cell]:
                twin = cell - cell // stride % n_merged * stride
                while places[twin] < 0:
                    twin += stride
                tally[places[twin], column] += counts[cell]
