"""Counting a visible chain's transitions, with its gaps integrated out.

A chain of order m is one of first order over *states*: its last m labels, read as the digits of a
number. Transitions between known states are simply counted. Only the stretches around gaps go
through forward-backward, as sequences of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latently._core.arrays import Array, log
from latently._core.checks import fits_in_memory
from latently._core.workers import Workers
from latently.inference.chain_sweep import Sweep, Visit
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


class Tallies:
    """Sequences of codes, with -1 for a gap. State `u` ends at `codes[ends[u]]`."""

    def __init__(
        self, codes: Array, bounds: Array, n_labels: int, order: int, varies: bool
    ) -> None:
        self.n_labels, self.order, self.varies = n_labels, order, varies
        lengths = np.diff(bounds)
        # A sequence shorter than the order is padded with gaps.
        padding = np.maximum(order - lengths, 0)
        self.rows = np.arange(len(codes)) + np.append(0, np.cumsum(padding)[:-1]).repeat(lengths)
        self.codes = np.full(len(codes) + padding.sum(), -1)
        self.codes[self.rows] = codes
        counts = lengths + padding - (order - 1)
        self.bounds = np.append(0, np.cumsum(counts))
        self.ends = np.arange(self.bounds[-1]) + (order - 1) * np.arange(1, len(counts) + 1).repeat(
            counts
        )
        self.states, self.unknown = (
            np.zeros(len(self.ends), np.intp),
            np.zeros(len(self.ends), bool),
        )
        for lag in range(order - 1, -1, -1):
            digits = self.codes[self.ends - lag]
            self.states, self.unknown = self.states * n_labels + digits, self.unknown | (digits < 0)
        self.is_first = np.zeros(len(self.ends), bool)
        self.is_first[self.bounds[:-1]] = True
        if varies:  # a stretch would lose its place, so a sequence with gaps is taken whole
            self.unknown = np.logical_or.reduceat(self.unknown, self.bounds[:-1]).repeat(counts)

    @cached_property
    def _plain(self) -> tuple[Array, Array]:
        """The states that a known state leads to, and each such move's place in the flat tables."""
        into = np.flatnonzero(~(self.unknown[1:] | self.unknown[:-1] | self.is_first[1:])) + 1
        cells = self.states[into - 1] * self.n_labels + self.codes[self.ends[into]]
        if self.varies:
            places = into - self.bounds[np.searchsorted(self.bounds, into, side="right") - 1] - 1
            cells += places * self.n_labels ** (self.order + 1)
        return into, cells

    @cached_property
    def _stretches(self) -> list[tuple[bool, Array, Array, Sweep]]:
        """Runs of unknown states and their neighbours: those that open a sequence, and others."""
        is_last = np.append(self.is_first[1:], True)
        firsts = np.flatnonzero(self.unknown & (self.is_first | ~np.roll(self.unknown, 1)))
        lasts = np.flatnonzero(self.unknown & (is_last | ~np.roll(self.unknown, -1)))
        opens = self.is_first[firsts]
        firsts, stops = firsts - ~opens, lasts + 1 + ~is_last[lasts]
        groups = []
        for opening in (True, False):
            lengths = (stops - firsts)[opens == opening]
            if len(lengths):
                bounds = np.append(0, np.cumsum(lengths))
                members = np.arange(bounds[-1]) + (firsts[opens == opening] - bounds[:-1]).repeat(
                    lengths
                )
                sweep = Sweep(bounds, self.n_labels**self.order, can_cut=not self.varies)
                groups.append((opening, members, bounds, sweep))
        return groups

    def matching(self, members: Array, digits: int | None = None) -> Array:
        """Which states agree with what was seen, in all their digits or the first few, (n, S)."""
        agrees = np.ones((len(members), 1), bool)
        for place in range(self.order):
            seen = self.codes[self.ends[members] - (self.order - 1 - place), None]
            free = (seen < 0) | (digits is not None and place >= digits)
            fits = free | (seen == np.arange(self.n_labels))
            agrees = (agrees[:, :, None] & fits[:, None]).reshape(len(members), -1)
        return agrees

    def visit_gaps(
        self,
        tables: Tables,
        visit: Callable[[Visit, Array, bool], Any],
        workers: Workers,
        smooth: bool,
    ) -> list[Any]:
        """Visit the stretches' pieces, each with its own states and whether it opens sequences."""
        results = []
        for opening, members, _, sweep in self._stretches:
            # A stretch from a known state takes that state as given.
            chain = (
                tables.chain
                if opening
                else Chain(np.ones(len(tables.start)), tables.chain.matrices)
            )

            def emit(steps: slice, members: Array = members) -> tuple[Array, None]:
                return np.where(self.matching(members[steps]), 0.0, -np.inf), None

            def see(seen: Visit, members: Array = members, opening: bool = opening) -> Any:
                return visit(seen, members[seen.piece.steps], opening)

            results.append(sweep.run(chain, emit, see, workers, smooth))
        return results

    def known_counts(self, tables: Tables) -> Array:
        """The known first states, and then the known transitions, as one flat vector."""
        firsts = self.states[self.is_first & ~self.unknown]
        moves = np.bincount(self._plain[1], minlength=tables.rows.size)
        return np.concatenate([np.bincount(firsts, minlength=len(tables.start)), moves]).astype(
            float
        )

    def log_likelihoods(self, tables: Tables, workers: Workers) -> Array:
        """Of each row given the earlier ones, (n,)."""
        by_state, (into, cells) = np.zeros(len(self.ends)), self._plain
        by_state[into] = log(tables.rows).ravel()[cells]

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            follows = np.ones(len(members), bool)
            follows[visit.openings] = False
            by_state[members[follows]] = visit.messages.log_likelihoods[follows]
            return 0

        self.visit_gaps(tables, keep, workers, smooth=False)
        by_row, firsts = np.zeros(len(self.codes)), self.bounds[:-1]
        by_row[self.ends] = by_state
        # The first state's probability is shared out among its rows by the chain rule.
        for part in np.array_split(firsts, len(firsts) * len(tables.start) // 2**22 + 1):
            before = np.ones(len(part))
            for digits in range(1, self.order + 1):
                now = self.matching(part, digits) @ tables.start
                by_row[self.ends[part] - self.order + digits] = log(
                    now / np.maximum(before, 1e-308)
                )
                before = now
        return by_row[self.rows]

    def label_posteriors(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of the label in each gap, (gaps, K), in the rows' order."""
        gaps = np.flatnonzero(self.codes < 0)
        out = np.empty((len(gaps), self.n_labels))

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            joint = visit.posteriors.reshape(len(members), *[self.n_labels] * self.order)
            for lag in range(self.order):
                rows, axis = self.ends[members] - lag, self.order - lag
                wanted = (self.codes[rows] < 0) & (self.is_first[members] | (lag == 0))
                others = tuple(a for a in range(1, self.order + 1) if a != axis)
                out[np.searchsorted(gaps, rows[wanted])] = joint[wanted].sum(axis=others)
            return 0

        self.visit_gaps(tables, keep, workers, smooth=True)
        return out[np.isin(gaps, self.rows)]

    def last_states(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of each sequence's last state, (sequences, S)."""
        lasts = self.bounds[1:] - 1
        out = self.matching(lasts).astype(float)

        def keep(visit: Visit, members: Array, opening: bool) -> int:
            here = np.flatnonzero(np.isin(members, lasts) & self.unknown[members])
            out[np.searchsorted(lasts, members[here])] = visit.messages.probs(
                here + visit.messages.counted.start
            )
            return 0

        self.visit_gaps(tables, keep, workers, smooth=False)
        return out
