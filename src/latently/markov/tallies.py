"""Counting a visible chain's transitions, with its gaps integrated out.

Known moves are simply counted, and only the stretches around gaps go through `gap_loops`. A
sequence's first labels are moves too, from shorter histories, which the table lists first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array, divide, log
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.workers import Workers, add_pairs
from latently.markov import gap_loops
from latently.markov.gap_loops import FIRST, SIZE, STOP, Labels, Room

_PIECE_HISTORIES = 2**16


@dataclass(frozen=True)
class Tables:
    """The first history's probabilities (S,), and the next label's (M, S, K) for M steps or all."""

    start: Array
    rows: Array


class Tallies:
    """Sequences of codes, with -1 for a gap. One shorter than the order is padded with gaps."""

    def __init__(
        self, codes: Array, bounds: Array, n_labels: int, order: int, n_matrices: int
    ) -> None:
        self.n_labels, self.order, self.n_rows, self.codes = n_labels, order, len(codes), codes
        self._rows: Array | slice = slice(None)  # where the given codes lie among the padded ones
        if order > 1 and (padding := np.maximum(order - np.diff(bounds), 0)).any():
            shifts = np.append(0, np.cumsum(padding))
            self._rows = np.arange(len(codes)) + shifts[:-1].repeat(np.diff(bounds))
            self.codes, bounds = np.full(len(codes) + shifts[-1], -1), bounds + shifts
            self.codes[self._rows] = codes
        self._stops, self._n_histories = bounds[1:], n_labels**order
        heights = [0, *(n_labels**age for age in range(order)), *[self._n_histories] * n_matrices]
        offsets = np.array(heights).cumsum()
        self._height, self._n_shorter = offsets.item(-1), offsets.item(order - 1) * n_labels
        self._labels = Labels(self.codes, n_labels, order, n_labels ** (order - 1), offsets[:-1])
        self._cells = np.zeros_like(self.codes)
        stretches = np.empty((np.count_nonzero(self.codes < 0), 5), np.intp)
        count = gap_loops.survey(self._labels, bounds, self._cells, stretches)
        self._stretches, self.has_gaps = stretches[:count], count > 0

    def table(self, tables: Tables) -> Array:
        """The next label's probabilities after each history, however short, (rows, K)."""
        levels, joint = [tables.rows.reshape(-1, self.n_labels)], tables.start
        for _ in range(self.order - 1):
            longer = joint.reshape(-1, self.n_labels)
            joint = longer.sum(axis=1)
            levels.append(divide(longer, joint[:, None]))
        return np.concatenate([joint[None], *levels[::-1]])

    def known_counts(self) -> Array:
        """The known moves in each cell of `table`, as one flat vector."""
        return np.bincount(self._cells, minlength=1 + self._height * self.n_labels)[1:] * 1.0

    def statistics(self, counts: Array) -> Array:
        """Of counts by cell, those of the first history and then of the moves, flat."""
        return counts.ravel()[self._n_shorter :]

    @cached_property
    def gaps(self) -> Array:
        """The places of the gaps that are not padding."""
        places = np.arange(len(self.codes))[self._rows]
        return places[self.codes[self._rows] < 0]

    def gap_counts(self, table: Array, workers: Workers) -> tuple[Array, float]:
        """The expected moves in the stretches, as in `known_counts`, and their log-likelihood."""
        least = _least(table)

        def count(piece: slice) -> tuple[Array, float]:
            counts = np.zeros_like(table)
            return counts.ravel(), self._walk(gap_loops.MOVES, table, least, piece, None, counts)

        return workers.fold(count, self._pieces, add_pairs)

    def log_likelihoods(self, tables: Tables, workers: Workers) -> Array:
        """Of each row given the earlier ones, (n,)."""
        table = self.table(tables)
        cells = np.append(1.0, table)
        is_long = len(self._cells) > len(cells)
        by_row = log(cells).take(self._cells) if is_long else log(cells.take(self._cells))
        self._fill(gap_loops.SCORES, table, None, by_row[:, None], workers)
        return by_row[self._rows]

    def label_posteriors(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of the label in each gap, (gaps, K), in the rows' order."""
        gaps = np.flatnonzero(self.codes < 0)  # with the padding
        fits_in_memory(
            len(gaps) * self.n_labels, "The labels of the gaps", "Ask for them in parts."
        )
        out = np.zeros((len(gaps), self.n_labels))
        places = np.searchsorted(gaps, self._stretches[:, FIRST])
        self._fill(gap_loops.LABELS, self.table(tables), places, out, workers)
        return out if len(gaps) == len(self.gaps) else out[np.searchsorted(gaps, self.gaps)]

    def pair_posteriors(self, tables: Tables, workers: Workers) -> Array:
        """Of one sequence, the joint posterior of each label and the next, (n - 1, K, K)."""
        count, codes = self.n_labels, self.codes
        out, known = np.zeros((len(codes), count, count)), np.flatnonzero(self._cells)
        out[known, codes[known - 1], codes[known]] = 1.0
        self._fill(gap_loops.PAIRS, self.table(tables), None, out.reshape(-1, count), workers)
        return out[1 : self.n_rows]

    def last_histories(self, tables: Tables, workers: Workers) -> Array:
        """The posterior of each sequence's last history, (sequences, S)."""
        count, codes = (
            len(self._stops),
            self.codes[self._stops[:, None] + np.arange(-self.order, 0)],
        )
        fits_in_memory(count * self._n_histories, "The forecast", "Ask for fewer sequences.")
        out, is_known = np.zeros((count, self._n_histories)), codes.min(axis=1) >= 0
        out[is_known, codes[is_known] @ self.n_labels ** np.arange(self.order)[::-1]] = 1.0
        if not is_known.all():
            stretches = self._stretches[np.isin(self._stretches[:, STOP], self._stops)]
            table, places = self.table(tables), np.searchsorted(self._stops, stretches[:, STOP])
            arguments = self._labels, table, _least(table), stretches, self._room(stretches)
            gap_loops.walk(gap_loops.LASTS, *arguments, places, out)
        return out

    def draw(self, tables: Tables, rng: np.random.Generator) -> tuple[Array, Array]:
        """A label for each gap, and the moves in the stretches, as `statistics`."""
        table, stretches = self.table(tables), self._stretches
        drawn, counts = np.empty_like(self.codes), np.zeros_like(table)
        arguments = self._labels, table, _least(table), stretches, self._room(stretches)
        gap_loops.draw(*arguments, rng.random(self._n_choices), drawn, counts)
        return drawn[self.gaps], self.statistics(counts)

    @cached_property
    def _n_choices(self) -> int:
        return int((self._stretches[:, STOP] - self._stretches[:, FIRST] + 1).sum())

    @cached_property
    def _pieces(self) -> list[slice]:
        """Runs of stretches, each worth a table of counts of its own."""
        size = max(_PIECE_HISTORIES, 2 * self._height * self.n_labels)
        shares = self._stretches[:, SIZE].cumsum() // size
        cuts = (np.flatnonzero(shares[1:] > shares[:-1]) + 1).tolist()
        return list(map(slice, [0, *cuts], [*cuts, len(shares)]))

    def _fill(self, task: int, table: Array, places: Any, out: Array, workers: Workers) -> None:
        if self.has_gaps:
            least = _least(table)
            workers.fold(lambda own: self._walk(task, table, least, own, places, out), self._pieces)

    def _walk(
        self, task: int, table: Array, least: float, piece: slice, places: Any, out: Array
    ) -> float:
        stretches = self._stretches[piece]
        own = np.zeros(len(stretches), np.intp) if places is None else places[piece]
        room = self._room(stretches)
        return gap_loops.walk(task, self._labels, table, least, stretches, room, own, out)

    def _room(self, stretches: Array) -> Room:
        length = int((stretches[:, STOP] - stretches[:, FIRST]).max()) + 2
        size = int(stretches[:, SIZE].max())
        what = f"A run of {length - 2:,} steps with gaps, at order {self.order},"
        fits_in_memory(4 * size, what, "Use a lower order, or split the sequence at its long gaps.")
        return Room(
            np.empty(length, np.intp), np.empty(length), np.empty(size, np.intp), np.empty(size)
        )


def _least(table: Array) -> float:
    return float(table.min()) or float(table.min(where=table > 0, initial=1.0))
