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
from typing import Any, Literal, NamedTuple

import numpy as np

from latently._core.arrays import Array, are_near
from latently._core.softmax import normalised
from latently._core.workers import Workers
from latently.inference.forward_backward import ENDS_HERE, Chain, Messages

_PIECE_CELLS, _LEAST_STEPS = 2**17, 2048
_LEAST_WIDTH = 8  # a narrower step costs no less
_LEAST_MARGIN, _MARGIN_GROWTH = 96, 4
_MARGINS_A_PIECE = 48  # at first: a failed guess costs a whole pass
_AGREEMENT = 1e-12


class Piece(NamedTuple):
    """Whole sequences, or a part of one."""

    steps: slice
    bounds: Array  # of its sequences, counted from its first step
    first: int  # where its first sequence begins
    stop: int  # where its last one ends


class Visit(NamedTuple):
    """A piece's messages. They cover its margins too, and count its own steps."""

    piece: Piece
    messages: Messages
    context: Any  # whatever came with the emissions
    counts: Any = None  # if they were asked for: `Counts`, which are zero in the margins

    @property
    def posteriors(self) -> Array:
        """Of its own steps, (n, K)."""
        return self.messages.posteriors(self.messages.counted)


# How far a piece is taken: forward, back as well, or on to the expected counts.
Depth = Literal["filter", "smooth", "count"]
Emit = Callable[[slice], tuple[Array, Any]]


class _Edge(NamedTuple):
    """What a piece makes of the step at a cut."""

    log_predicted: Array
    posterior: Array | None

    def agrees_with(self, other: "_Edge") -> bool:
        if not are_near(self.log_predicted, other.log_predicted, _AGREEMENT, 1e-14):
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

    def __init__(self, bounds: Array, width: int) -> None:
        length, n_steps = _PIECE_CELLS // max(width, _LEAST_WIDTH), bounds.item(-1)
        length = max(n_steps // 2 + 1 if length < n_steps < 2 * length else length, _LEAST_STEPS)
        self._room: Messages | None = None  # for an only piece, whose every pass is on one thread
        self.pieces = _plan(bounds, length)
        self.margin = max(length // _MARGINS_A_PIECE, _LEAST_MARGIN)
        self._widest_margin = length // 2

    def run(
        self,
        chain: Chain,
        emit: Emit,
        visit: Callable[[Visit], Any],
        workers: Workers,
        depth: Depth,
    ) -> Any:
        """The sum of `visit` over the pieces. A piece may be visited twice; the last is exact.

        `emit` gives some steps' log-likelihoods (n, K), and a context for the visit.
        """
        if len(self.pieces) == 1:
            self._room = self._room or Messages(self.pieces[0].bounds, len(chain.start))
            return visit(_whole(self.pieces[0], self._room, chain, emit, depth))
        if all(piece.steps.start == piece.first for piece in self.pieces):
            return workers.fold(
                lambda p: visit(
                    _whole(p, Messages(p.bounds, len(chain.start)), chain, emit, depth)
                ),
                self.pieces,
            )
        job = _Job(chain, emit, visit, depth)
        if chain.forgets and self.margin <= self._widest_margin:
            run = workers.fold(lambda piece: job.part(piece, self.margin), self.pieces)
            if run.is_exact:
                return run.value
            self.margin *= _MARGIN_GROWTH
        return workers.fold(job.in_turn, self.strings)

    @property
    def strings(self) -> list[list[Piece]]:
        """The pieces, with those of one long sequence together."""
        strings: list[list[Piece]] = []
        for piece in self.pieces:
            if piece.steps.start == piece.first:
                strings.append([])
            strings[-1].append(piece)
        return strings


def _plan(bounds: Array, length: int) -> list[Piece]:
    if bounds[-1] <= length:
        return [Piece(slice(0, stop := int(bounds[-1])), bounds, 0, stop)]
    pieces, s = [], 0
    while s < len(bounds) - 1:
        first = int(bounds[s])
        end = max(int(np.searchsorted(bounds, first + length, side="right")) - 1, s + 1)
        stop = int(bounds[end])
        if stop - first <= length:
            pieces.append(Piece(slice(first, stop), bounds[s : end + 1] - first, first, stop))
        else:
            count = -(-(stop - first) // length)
            cuts = np.linspace(first, stop, count + count % 2 + 1).astype(np.intp).tolist()
            pieces += [
                Piece(slice(a, b), np.array([0, b - a]), first, stop) for a, b in pairwise(cuts)
            ]
        s = end
    return pieces


def _whole(piece: Piece, messages: Messages, chain: Chain, emit: Emit, depth: Depth) -> Visit:
    """The messages of whole sequences, which need no margins."""
    log_emissions, context = emit(piece.steps)
    messages.forward(chain, log_emissions)
    counts = None if depth == "filter" else messages.backward(depth == "count")
    return Visit(piece, messages, context, counts)


class _Job(NamedTuple):
    """What is to be done with each piece, where sequences are cut."""

    chain: Chain
    emit: Emit
    visit: Callable[[Visit], Any]
    depth: Depth

    def in_turn(self, pieces: list[Piece]) -> Any:
        """Visit one sequence's pieces: forward to find each one's entry, and then back."""
        if self.depth == "filter":
            return reduce(operator.add, (run.value for run in self._forward_runs(pieces)))
        finder = _Job(self.chain, self.emit, lambda _: None, "filter")
        entries = [None, *(run.tail for run in finder._forward_runs(pieces[:-1]))]
        later = self.part(pieces[-1], 0, entries[-1])
        total = later.value
        for piece, entry in zip(pieces[-2::-1], entries[-2::-1], strict=True):
            later = self.part(piece, 0, entry, later.head)
            total = later.value + total
        return total

    def _forward_runs(self, pieces: list[Piece]) -> Iterator[_Run]:
        """Filter the pieces in order, each from the exact prediction that the last one left."""
        entry = None
        for piece in pieces:
            run = self.part(piece, 0, entry)
            entry = run.tail
            yield run

    def part(
        self, piece: Piece, margin: int, entry: _Edge | None = None, onward: _Edge | None = None
    ) -> _Run:
        """Visit a piece that may be cut, from its margins or from its neighbours' edges."""
        chain, own, looks_back = self.chain, piece.steps, self.depth != "filter"
        first = max(own.start - margin, piece.first)
        stop = min(own.stop + 1 + margin * looks_back, piece.stop)
        within = slice(own.start - first, own.stop - first)
        log_entry = None if entry is None else entry.log_predicted
        if entry is None and first > piece.first:
            log_entry = np.where(np.arange(len(chain.log_start)) < len(chain.start), 0.0, -np.inf)

        log_emissions, context = self.emit(slice(first, stop))
        bounds = np.append(piece.bounds[:-1], stop - first)
        messages = Messages(bounds, len(chain.start), within).forward(
            chain, log_emissions, log_entry
        )
        ends = (within.start, own.start > piece.first), (within.stop, own.stop < piece.stop)
        predictions = {at: messages.log_predicted(at) for at, is_cut in ends if is_cut}
        counts, laws = None, {}
        if looks_back:
            last = ENDS_HERE if onward is None or onward.posterior is None else onward.posterior
            counts = messages.backward(self.depth == "count", last)
            laws = {at: normalised(messages.posteriors(at)) for at in predictions}
        if counts is not None:
            counts.by_step[: within.start] = counts.by_step[within.stop :] = 0.0
            counts.openings[:] *= own.start == piece.first
        head, tail = (_Edge(predictions[at], laws.get(at)) if cut else None for at, cut in ends)
        return _Run(self.visit(Visit(piece, messages, context, counts)), head, tail)
