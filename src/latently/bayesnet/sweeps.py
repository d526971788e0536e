"""A Gibbs sweep over a network, as a list of steps for one compiled loop.

A block is redrawn given its Markov blanket by eliminating its variables in turn, and then drawing
them in the reverse order. A single variable is the simplest case. Weights are added as logarithms,
so no amount of evidence underflows.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.jit import compiled, inlined
from latently.bayesnet.blocks import Block
from latently.bayesnet.graph import Graph, spans

_ELIMINATE, _DRAW, _COUNT = range(3)
_UNIFORMS_AT_ONCE, _COST_AT_ONCE = 2**16, 2**24


class _Step(NamedTuple):
    """Something to do with a table, whose rows are the states of the `terms` in a range."""

    kind: int
    variable: int
    size: int  # of a row
    n_rows: int
    table: int  # where the running totals of each row are kept, or the counts
    first_term: int
    stop_term: int
    message: int = 0  # where elimination leaves each row's log total,
    first_read: int = 0  # and which potentials and messages it adds up
    stop_read: int = 0
    first_row: int = 0

    @property
    def cost(self) -> int:
        """Roughly the cells that it touches."""
        reads = self.n_rows * (self.stop_read - self.first_read) * (self.kind == _ELIMINATE)
        return self.size * (1 + reads)

    def pieces(self) -> Iterator["_Step"]:
        """An elimination in runs of rows, between which Ctrl-C has a chance."""
        length = max(self.n_rows * _COST_AT_ONCE // self.cost, 1)
        for first in range(0, self.n_rows, length):
            yield self._replace(first_row=first, n_rows=min(length, self.n_rows - first))


class Redraw:
    """Redraws the blocks, then the `barren` variables from their tables, then counts `groups`.

    A barren variable has no evidence at or below it, so the others are drawn without regard to it.
    """

    def __init__(
        self,
        graph: Graph,
        cells: Array,
        blocks: Sequence[Block],
        barren: Iterable[int],
        groups: Sequence[Sequence[int]],
    ) -> None:
        self._sizes, self._length = graph.sizes, 0
        self._parts: list[tuple[int, Array]] = []  # a start, and the values there
        self._terms: list[tuple[int, int, int]] = []  # a variable, its stride and its size
        self._reads: list[tuple[int, int, int, int]] = []  # a start, a stride and a range of terms
        logs = {each.scope: each.logs for block in blocks for each in block.potentials}
        self._starts = {scope: self._keep(values) for scope, values in logs.items()}
        self._n_logs = self._n_changing = self._length

        once: list[_Step] = []
        steps: list[_Step] = []
        for block in sorted(blocks, key=lambda block: block.is_closed):
            eliminations = self._eliminations(block)
            if block.is_closed:
                once += [piece for step in eliminations for piece in step.pieces()]
            else:
                steps += eliminations
                self._n_changing = self._length
            steps += [step._replace(kind=_DRAW) for step in reversed(eliminations)]
        for variable in barren:
            totals = self._keep(graph.table(cells, variable).cumsum(axis=-1))
            rows = self._index(graph.parents[variable])
            steps.append(_Step(_DRAW, variable, graph.sizes[variable], 1, totals, *rows))
        self.spans = spans(map(self._count, groups))
        for group, span in zip(groups, self.spans, strict=True):
            steps.append(_Step(_COUNT, 0, 1, 1, span.start, *self._index(group)))

        self.cost = sum(step.cost for step in steps)
        self._n_uniforms = sum(step.kind == _DRAW for step in steps)
        self._lists = _packed(self._terms, 3), _packed(self._reads, 4)
        self._steps, self._own = _packed(steps, len(_Step._fields)), threading.local()
        self._work = self._worked_out(_packed(once, len(_Step._fields)))

    def _worked_out(self, steps: Array) -> Array:
        """The work space after these steps. Threads share it, but for the part that changes."""
        fits_in_memory(self._length, "Gibbs sampling", 'Use method="likelihood-weighting".')
        work, nothing = np.zeros(self._length), np.zeros((1, 0))
        states = np.zeros(len(self._sizes), np.uintp)
        for start, values in self._parts:
            work[start : start + values.size] = values.ravel()
        for step in steps[:, None]:
            _run(step, *self._lists, work, work, states, nothing, nothing[0])
        return work

    def run(
        self, states: Array, n_sweeps: int, rng: np.random.Generator, floor: float = -math.inf
    ) -> Array:
        """Move `states` in place, and return the counts. Log potentials are raised to `floor`."""
        if not hasattr(self._own, "work"):
            self._own.work = self._work[: self._n_changing].copy()
        work, counts = self._own.work, np.zeros(self.spans[-1].stop)
        np.maximum(self._work[: self._n_logs], floor, out=work[: self._n_logs])
        length = max(_UNIFORMS_AT_ONCE // (self._n_uniforms + 1), 1)
        for first in range(0, n_sweeps, length):
            uniforms = rng.random((min(length, n_sweeps - first), self._n_uniforms))
            _run(self._steps, *self._lists, work, self._work, states, uniforms, counts)
        return counts

    def _eliminations(self, block: Block) -> list[_Step]:
        places = {variable: place for place, variable in enumerate(block.variables)}
        buckets: list[list[tuple[tuple[int, ...], int]]] = [[] for _ in places]

        def post(scope: tuple[int, ...], start: int) -> None:
            if scope:
                buckets[min(places[v] for v in scope if v in places)].append((scope, start))

        for potential in block.potentials:
            post(potential.scope, self._starts[potential.scope])
        steps = []
        for variable, bucket in zip(block.variables, buckets, strict=True):
            rest = tuple(sorted({v for s, _ in bucket for v in s if v in places} - {variable}))
            size, n_rows, first_read = self._sizes[variable], self._count(rest), len(self._reads)
            for scope, start in bucket:
                stride = self._count(scope[scope.index(variable) + 1 :])
                self._reads.append((start, stride, *self._index(scope, but=variable)))
            totals, message = self._reserve(n_rows * size), self._reserve(n_rows)
            where = *self._index(rest), message, first_read, len(self._reads)
            steps.append(_Step(_ELIMINATE, variable, size, n_rows, totals, *where))
            post(rest, message)
        return steps

    def _count(self, variables: Sequence[int]) -> int:
        return math.prod(self._sizes[variable] for variable in variables)

    def _keep(self, values: Array) -> int:
        """Where these values will start in the work space."""
        self._parts.append((self._length, values))
        return self._reserve(values.size)

    def _reserve(self, count: int) -> int:
        self._length += count
        return self._length - count

    def _index(self, axes: Sequence[int], but: int | None = None) -> tuple[int, int]:
        """The range of terms that finds a cell over these axes, fastest first."""
        first, stride = len(self._terms), 1
        for axis in reversed(axes):
            if axis != but:
                self._terms.append((axis, stride, self._sizes[axis]))
            stride *= self._sizes[axis]
        return first, len(self._terms)


def _packed(rows: Sequence[tuple[int, ...]], width: int) -> Array:
    # Unsigned, so that no index is tested for counting from the end.
    return np.array(rows, np.uintp).reshape(-1, width)


@inlined
def _offset(terms: Array, first: int, stop: int, states: Array) -> np.uintp:
    offset = np.uintp(0)
    for term in range(first, stop):
        offset += states[terms[term, 0]] * terms[term, 1]
    return offset


@inlined
def _eliminate(step: Array, terms: Array, reads: Array, work: Array, states: Array) -> None:
    """Fill in the running totals and the message. It uses up the states that index the rows."""
    size, one = step[2], np.uintp(1)
    for term in range(step[5], step[6]):
        states[terms[term, 0]] = step[10] // terms[term, 1] % terms[term, 2] if step[10] else 0
    for row in range(step[10], step[10] + step[3]):
        at = step[4] + row * size
        for read in range(step[8], step[9]):
            cell = reads[read, 0] + _offset(terms, reads[read, 2], reads[read, 3], states)
            for k in range(size):
                so_far = work[at + k] if read > step[8] else 0.0
                work[at + k] = so_far + work[cell + k * reads[read, 1]]
        top, total = -np.inf, 0.0
        for k in range(size):
            top = max(top, work[at + k])
        for k in range(size):
            if work[at + k] > -np.inf:
                total += math.exp(work[at + k] - top) if work[at + k] < top else 1.0
            work[at + k] = total
        if step[6] > step[5]:
            work[step[7] + row] = top + math.log(total) if total > 1 else top
        for term in range(step[5], step[6]):  # on to the next row
            states[terms[term, 0]] += one
            if states[terms[term, 0]] < terms[term, 2]:
                break
            states[terms[term, 0]] = 0


@compiled
def _run(
    steps: Array,
    terms: Array,
    reads: Array,
    work: Array,
    shared: Array,
    states: Array,
    uniforms: Array,
    counts: Array,
) -> None:
    """A sweep for each row of `uniforms`. A step's cells are the fields of `_Step`."""
    for sweep in range(len(uniforms)):
        used = 0
        for place in range(len(steps)):
            step = steps[place]
            if step[0] == _ELIMINATE:
                _eliminate(step, terms, reads, work, states)
                continue
            at = step[4] + step[2] * _offset(terms, step[5], step[6], states)
            if step[0] == _COUNT:
                counts[at] += 1.0
                continue
            last, totals = at + step[2] - np.uintp(1), work if step[4] < len(work) else shared
            aim, passed = (1.0 - uniforms[sweep, used]) * totals[last], 0
            for cell in range(at, last):
                passed += totals[cell] < aim
            states[step[1]], used = passed, used + 1
