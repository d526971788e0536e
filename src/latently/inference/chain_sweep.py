"""Forward-backward over sequences of any length, in pieces: on all threads, and in bounded memory.

Short sequences are packed into pieces, and a long one is cut into several. A chain forgets, so each
cut piece runs by itself from a margin on either side. That is a guess, and it is checked: at each
cut, the messages from both sides must agree to rounding. If they do not, the sequence's pieces run
one after another from exact messages.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.workers import Workers
from latently.inference.forward_backward import ENDS_HERE, Chain, Filtered, backward, forward

_PIECE_CELLS, _LEAST_STEPS = 2**17, 2048
_FIRST_MARGIN, _MARGIN_GROWTH = 96, 4
_AGREEMENT = 1e-12
_STRIP = 32  # steps that stay in cache while they are transposed


class Piece(NamedTuple):
    """Whole sequences, or a part of one."""

    steps: slice
    bounds: Array  # of its sequences, counted from its first step
    first: int  # where its first sequence begins
    stop: int  # where its last one ends


class Visit(NamedTuple):
    """A piece's messages. They cover its margins too, and count its own steps."""

    piece: Piece
    messages: Filtered
    context: Any  # whatever came with the emissions
    # If smoothing: the posteriors (n, padded), zero in the margins, and the expected transitions
    # (M, K, K) out of its own steps.
    smoothed: Array = np.empty(0)
    moves: Array = np.empty(0)

    @property
    def posteriors(self) -> Array:
        """Of its own steps, (n, K)."""
        return self.smoothed[self.messages.counted, : len(self.messages.chain.start)]

    @property
    def openings(self) -> Array:
        """Those of its own steps at which a sequence begins."""
        steps, bounds, first, _ = self.piece
        return bounds[int(steps.start > first) : -1]

    def by_state(self) -> tuple[Array, Array, Array]:
        """`smoothed` as (n, K) in Fortran order, its sums, and its sums where sequences begin."""
        count = len(self.messages.chain.start)
        columns, sums = np.empty((count, len(self.smoothed))), np.zeros((2, count))
        _by_state(self.smoothed, self.openings, columns, sums)
        return columns.T, sums[0], sums[1]


@compiled
def _by_state(posteriors: Array, openings: Array, columns: Array, sums: Array) -> None:
    count, n_steps = columns.shape
    for first in range(0, n_steps, _STRIP):
        for i in range(count):
            total = 0.0
            for t in range(np.uintp(first), np.uintp(min(first + _STRIP, n_steps))):
                columns[i, t] = share = posteriors[t, i]
                total += share
            sums[0, i] += total
    for s in range(len(openings)):
        for i in range(count):
            sums[1, i] += posteriors[openings[s], i]


Emit = Callable[[slice], tuple[Array, Any]]


class _Edge(NamedTuple):
    """What a piece makes of the step at a cut."""

    log_predicted: Array
    posterior: Array | None

    def agrees_with(self, other: "_Edge") -> bool:
        if not np.allclose(self.log_predicted, other.log_predicted, 1e-14, _AGREEMENT):
            return False
        if self.posterior is None or other.posterior is None:
            return self.posterior is other.posterior
        return bool(np.abs(self.posterior - other.posterior).max() <= _AGREEMENT)


class _Run(NamedTuple):
    """The result of neighbouring pieces, and their outer edges."""

    value: Any
    head: _Edge | None
    tail: _Edge | None
    is_exact: bool = True

    def __add__(self, other: "_Run") -> "_Run":  # type: ignore[override]
        meets = self.tail is None or other.head is None or self.tail.agrees_with(other.head)
        is_exact = self.is_exact and other.is_exact and meets
        return _Run(self.value + other.value, self.head, other.tail, is_exact)


class Sweep:
    """The pieces of some sequences. `width` is the cells a step that a piece works on."""

    def __init__(self, bounds: Array, width: int, can_cut: bool = True) -> None:
        n_steps = int(bounds[-1])
        length = max(min(_PIECE_CELLS // width, n_steps // 2 + 1), _LEAST_STEPS)
        self.pieces = _plan(bounds, length, can_cut)
        self._margin, self._widest_margin = _FIRST_MARGIN, length // 2

    def run(
        self,
        chain: Chain,
        emit: Emit,
        visit: Callable[[Visit], Any],
        workers: Workers,
        smooth: bool,
    ) -> Any:
        """The sum of `visit` over the pieces. A piece may be visited twice; the last is exact.

        `emit` gives some steps' log-likelihoods (n, K), and a context for the visit.
        """
        if len(self.pieces) == 1:
            return visit(_whole(self.pieces[0], chain, emit, smooth))
        if all(piece.steps.start == piece.first for piece in self.pieces):
            return workers.fold(lambda p: visit(_whole(p, chain, emit, smooth)), self.pieces)
        # A state that is never left is never forgotten.
        forgets = len(chain.start) == 1 or chain.matrices[0].diagonal().max() < 1
        if forgets and self._margin <= self._widest_margin:
            run = workers.fold(
                lambda p: _visit(p, self._margin, chain, emit, visit, smooth), self.pieces
            )
            if run.is_exact:
                return run.value
            self._margin *= _MARGIN_GROWTH
        return workers.fold(
            lambda string: _in_turn(string, chain, emit, visit, smooth), self.strings
        )

    @property
    def strings(self) -> list[list[Piece]]:
        """The pieces, with those of one long sequence together."""
        strings: list[list[Piece]] = []
        for piece in self.pieces:
            if piece.steps.start == piece.first:
                strings.append([])
            strings[-1].append(piece)
        return strings


def _plan(bounds: Array, length: int, can_cut: bool) -> list[Piece]:
    if bounds[-1] <= length:
        return [Piece(slice(0, stop := int(bounds[-1])), bounds, 0, stop)]
    pieces, s = [], 0
    while s < len(bounds) - 1:
        first = int(bounds[s])
        end = max(int(np.searchsorted(bounds, first + length, side="right")) - 1, s + 1)
        stop = int(bounds[end])
        if stop - first <= length or not can_cut:
            pieces.append(Piece(slice(first, stop), bounds[s : end + 1] - first, first, stop))
        else:
            count = -(-(stop - first) // length)
            cuts = np.linspace(first, stop, count + count % 2 + 1).astype(np.intp).tolist()
            pieces += [
                Piece(slice(a, b), np.array([0, b - a]), first, stop) for a, b in pairwise(cuts)
            ]
        s = end
    return pieces


def _in_turn(
    pieces: list[Piece], chain: Chain, emit: Emit, visit: Callable[[Visit], Any], smooth: bool
) -> Any:
    """One sequence's pieces: forward to find each one's entry, and then back."""
    if not smooth:
        runs = _forward_runs(pieces, chain, emit, visit)
        return reduce(operator.add, (run.value for run in runs))
    entries = [None, *(run.tail for run in _forward_runs(pieces[:-1], chain, emit, lambda _: None))]
    later = _visit(pieces[-1], 0, chain, emit, visit, True, entries[-1])
    total = later.value
    for piece, entry in zip(pieces[-2::-1], entries[-2::-1], strict=True):
        later = _visit(piece, 0, chain, emit, visit, True, entry, later.head)
        total = later.value + total
    return total


def _forward_runs(
    pieces: list[Piece], chain: Chain, emit: Emit, visit: Callable[[Visit], Any]
) -> Iterator[_Run]:
    """Filter the pieces in order, each from the exact prediction that the last one left."""
    entry = None
    for piece in pieces:
        run = _visit(piece, 0, chain, emit, visit, False, entry)
        entry = run.tail
        yield run


def _whole(piece: Piece, chain: Chain, emit: Emit, smooth: bool) -> Visit:
    """The messages of whole sequences, which need no margins."""
    log_emissions, context = emit(piece.steps)
    messages = forward(chain, log_emissions, piece.bounds)
    return Visit(piece, messages, context, *(backward(messages) if smooth else ()))


def _visit(
    piece: Piece,
    margin: int,
    chain: Chain,
    emit: Emit,
    visit: Callable[[Visit], Any],
    smooth: bool,
    entry: _Edge | None = None,
    onward: _Edge | None = None,
) -> _Run:
    own = piece.steps
    first = max(own.start - margin, piece.first)
    stop = min(own.stop + 1 + margin * smooth, piece.stop)
    within = slice(own.start - first, own.stop - first)
    bounds = np.append(piece.bounds[:-1], stop - first)
    log_entry = None if entry is None else entry.log_predicted
    if entry is None and first > piece.first:
        log_entry = np.where(np.arange(len(chain.log_start)) < len(chain.start), 0.0, -np.inf)

    log_emissions, context = emit(slice(first, stop))
    messages = forward(chain, log_emissions, bounds, within, log_entry)
    ends = (within.start, own.start > piece.first), (within.stop, own.stop < piece.stop)
    predictions = {at: messages.log_predicted(at) for at, is_cut in ends if is_cut}
    seen, laws = Visit(piece, messages, context), {}
    if smooth:
        last = ENDS_HERE if onward is None or onward.posterior is None else onward.posterior
        posteriors, moves = backward(messages, last)
        laws = {at: posteriors[at] / posteriors[at].sum() for at in predictions}
        posteriors[: within.start] = posteriors[within.stop :] = 0.0
        seen = Visit(piece, messages, context, posteriors, moves)
    head, tail = (_Edge(predictions[at], laws.get(at)) if is_cut else None for at, is_cut in ends)
    return _Run(visit(seen), head, tail)
