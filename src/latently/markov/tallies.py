"""Counting a visible chain's transitions, with its gaps integrated out.

A chain of order m is one of first order over *states*: its last m labels, read as the digits of a
number. Transitions between known states are simply counted. Only the stretches around gaps go
through forward-backward, as sequences of their own. A state goes by the place of its last label.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array, log
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.jit import compiled
from latently._core.workers import Workers
from latently.inference.chain_sweep import Depth, Sweep, Visit
from latently.inference.forward_backward import Chain


@dataclass(frozen=True)
class Tables:
    """The first state's probabilities (S,), and the next label's (M, S, K) for M steps or all."""

    start: Array
    rows: Array

    @cached_property
    def successors(self) -> Array:
        """The state that each label leads to from each state, (S, K)."""
        _, n_states, n_labels = self.rows.shape
        return np.arange(n_states)[:, None] * n_labels % n_states + np.arange(n_labels)

    @cached_property
    def chain(self) -> Chain:
        """The chain of first order over states."""
        n_matrices, n_states, n_labels = self.rows.shape
        if n_states == n_labels:
            return Chain(self.start, self.rows)
        what = f"Gaps in, or analysis of, a chain with {n_states:,} histories"
        fits_in_memory(8 * n_states**2, what, "Use a lower order.")
        matrices = np.zeros((n_matrices, n_states, n_states))
        matrices[:, np.arange(n_states)[:, None], self.successors] = self.rows
        return Chain(self.start, matrices)

    def by_label(self, moves: Array) -> Array:
        """From transitions between states (M, S, S), those to each label (M, S, K)."""
        return moves[:, np.arange(len(self.start))[:, None], self.successors]


class Stretches(NamedTuple):
    """Runs of unknown states, each with its known neighbours, end to end."""

    open_sequences: bool  # or else each begins at a known state, which it takes as given
    members: Array  # the states
    bounds: Array
    sweep: Sweep

    def chain(self, tables: Tables) -> Chain:
        """The chain that runs along them."""
        start = tables.start if self.open_sequences else np.ones(len(tables.start))
        return Chain(start, tables.chain.matrices)


class Tallies:
    """Sequences of codes, with -1 for a gap. One shorter than the order is padded with gaps."""

    def __init__(
        self, codes: Array, bounds: Array, n_labels: int, order: int, varies: bool
    ) -> None:
        self.n_labels, self.order, self.varies, self.n_rows = n_labels, order, varies, len(codes)
        self.codes = codes
        self._rows: Array | slice = slice(None)  # where the given codes lie among the padded ones
        if order > 1 and (padding := np.maximum(order - np.diff(bounds), 0)).any():
            shifts = np.append(0, np.cumsum(padding))
            self._rows = np.arange(len(codes)) + shifts[:-1].repeat(np.diff(bounds))
            self.codes, bounds = np.full(len(codes) + shifts[-1], -1), bounds + shifts
            self.codes[self._rows] = codes
        self._firsts, self._lasts = bounds[:-1] + (order - 1), bounds[1:] - 1
        self._cells, self.unknown = np.zeros_like(self.codes), np.zeros(len(self.codes), bool)
        sizes = n_labels, order, n_labels**order
        self.has_gaps = _place(self.codes, bounds, *sizes, varies, self._cells, self.unknown)

    @cached_property
    def gaps(self) -> Array:
        """The places of the gaps that are not padding."""
        places = np.arange(len(self.codes))[self._rows]
        return places[self.codes[self._rows] < 0]

    @cached_property
    def _is_first(self) -> Array:
        is_first = np.zeros(len(self.codes), bool)
        is_first[self._firsts] = True
        return is_first

    @cached_property
    def stretches(self) -> list[Stretches]:
        """Those that open a sequence and the others, if there are any."""
        if not self.has_gaps:
            return []
        unknown = np.flatnonzero(self.unknown)
        begins = self._is_first[unknown] | ~self.unknown[unknown - 1]
        firsts, lasts = unknown[begins], unknown[np.append(begins[1:], True)]
        opens = self._is_first[firsts]
        firsts = firsts - ~opens
        stops = np.minimum(lasts + 1, self._lasts[np.searchsorted(self._lasts, lasts)]) + 1
        groups = []
        for opening in (True, False):
            if len(lengths := (stops - firsts)[opens == opening]):
                bounds = np.append(0, np.cumsum(lengths))
                shifts = firsts[opens == opening] - bounds[:-1]
                members = np.arange(bounds[-1]) + shifts.repeat(lengths)
                sweep = Sweep(bounds, self.n_labels**self.order, can_cut=not self.varies)
                groups.append(Stretches(opening, members, bounds, sweep))
        return groups

    def matching(self, members: Array, digits: int | None = None) -> Array:
        """Which states agree with what was seen, in all their digits or the first few, (n, S)."""
        agrees, labels = np.ones((1, len(members)), bool), np.arange(self.n_labels)[:, None]
        for place in range(self.order):
            seen = self.codes[members - (self.order - 1 - place)]
            free = (seen < 0) | (digits is not None and place >= digits)
            agrees = (agrees[:, None] & (free | (seen == labels))).reshape(-1, len(members))
        return agrees.T

    def log_matching(self, members: Array) -> Array:
        """`matching`, as the log-likelihoods of a hidden chain's steps."""
        return np.where(self.matching(members), 0.0, -np.inf)

    def visit_gaps(
        self,
        tables: Tables,
        visit: Callable[[Visit, Array, bool], Any],
        workers: Workers,
        depth: Depth,
    ) -> list[Any]:
        """Visit the stretches' pieces, each with its own states and whether it opens sequences."""

        def run(group: Stretches) -> Any:
            return group.sweep.run(
                group.chain(tables),
                lambda steps: (self.log_matching(group.members[steps]), None),
                lambda seen: visit(seen, group.members[seen.piece.steps], group.open_sequences),
                workers,
                depth,
            )

        return list(map(run, self.stretches))

    def known_counts(self, tables: Tables) -> Array:
        """The known first states, and then the known transitions, as one flat vector."""
        size = 1 + tables.start.size + tables.rows.size
        return np.bincount(self._cells, minlength=size)[1:].astype(float)

    def log_likelihoods(self, tables: Tables, workers: Workers) -> Array:
        """Of each row given the earlier ones, (n,)."""
        by_row = log(np.concatenate([[1.0], tables.start, tables.rows.ravel()])).take(self._cells)

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            piece, follows = visit.piece, np.ones(len(members), bool)
            follows[piece.bounds[:-1]] = piece.steps.start > piece.first
            by_row[members[follows]] = visit.messages.log_likelihoods[follows]
            return 0

        self.visit_gaps(tables, keep, workers, "filter")
        if self.order > 1:
            self._share_out_first_states(tables.start, by_row)
        elif self.varies and self.has_gaps:  # known first states may have gone with their sequence
            seen = self._firsts[self.codes[self._firsts] >= 0]
            by_row[seen] = log(tables.start[self.codes[seen]])
        return by_row[self._rows]

    def _share_out_first_states(self, start: Array, by_row: Array) -> None:
        """Give each label of a first state its part of that state's probability."""
        for part in np.array_split(self._firsts, len(self._firsts) * len(start) // 2**22 + 1):
            before = np.ones(len(part))
            for digits in range(1, self.order + 1):
                now = self.matching(part, digits) @ start
                by_row[part - self.order + digits] = log(now / np.maximum(before, 1e-308))
                before = now

    def label_posteriors(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of the label in each gap, (gaps, K), in the rows' order."""
        gaps = np.flatnonzero(self.codes < 0)  # with the padding
        out = np.empty((len(gaps), self.n_labels))

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            for lag in range(self.order if opening else 1):
                rows = members - lag
                wanted = (self.codes[rows] < 0) & (self._is_first[members] | (lag == 0))
                shape = (
                    -1,
                    self.n_labels ** (self.order - 1 - lag),
                    self.n_labels,
                    self.n_labels**lag,
                )
                joint = visit.posteriors[wanted].reshape(shape)
                out[np.searchsorted(gaps, rows[wanted])] = joint.sum(axis=(1, 3))
            return 0

        self.visit_gaps(tables, keep, workers, "smooth")
        return out if len(gaps) == len(self.gaps) else out[np.searchsorted(gaps, self.gaps)]

    def last_states(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of each sequence's last state, (sequences, S)."""
        out = self.matching(self._lasts).astype(float)

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            sequences = np.searchsorted(self._lasts, members)
            here = np.flatnonzero((self._lasts[sequences] == members) & self.unknown[members])
            out[sequences[here]] = visit.messages.probs(here + visit.messages.counted.start)
            return 0

        if self.unknown[self._lasts].any():
            self.visit_gaps(tables, keep, workers, "filter")
        return out


@compiled
def _place(
    codes: Array,
    bounds: Array,
    n_labels: int,
    order: int,
    n_states: int,
    varies: bool,
    cells: Array,
    unknown: Array,
) -> bool:
    """Mark the unknown states, and return whether there are any.

    A known first state or move gets its cell in the start and the rows, end to end, from 1.
    """
    has_gaps = False
    for s in range(len(bounds) - 1):
        begin, stop = bounds[s], bounds[s + 1]
        is_taken_whole = False  # where the matrix varies, a stretch would lose its place
        for t in range(begin, stop if varies else begin):
            is_taken_whole |= codes[t] < 0
        state = n_known = 0
        for t in range(begin, stop):
            code, age = codes[t], t - begin - (order - 1)
            move = state * n_labels + code
            state = move - (codes[t - order] * n_states if age > 0 else 0)
            n_known = 0 if code < 0 or is_taken_whole else n_known + 1
            if n_known > order:
                cells[t] = 1 + n_states + move + varies * (age - 1) * n_states * n_labels
            elif n_known < order and age >= 0:
                unknown[t] = has_gaps = True
            elif age == 0:
                cells[t] = 1 + state
    return has_gaps
