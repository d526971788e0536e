"""Lloyd's k-means on rows that lie in partitions or on a device."""

import math
import operator
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core import portable
from latently._core.arrays import Array, divide
from latently._core.devices import namespace, to_host
from latently._core.sums import Sums
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.inference.lloyd import Assignment, Candidates, farthest, reseed

_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Tally(Sums):
    """What some rows make of the centres."""

    by_centre: Array  # the rows' weighted deviations, then their weight, then their count
    inertia: float  # NaN if it was not measured
    checksum: int  # of the labels, to tell whether any has changed


class Elsewhere:
    """What `iterate` needs, from a pass over the parts at each step."""

    def __init__(self, table: Table, centres: Array, workers: Workers) -> None:
        self.centres = self._assigned_to = np.array(centres, np.float64)
        self._blocks, self._workers = table.views(len(centres)), workers
        parts = table.parts.map(_Part, [rows.start for rows in table.part_rows])
        self._parts = parts.keep(8 * len(table) * (len(table.schema.names) + 3))
        self._tally, self._gained = Tally(np.empty(0), 0.0, -1), 0.0
        self._is_reseeded = False  # then the same labels as before are a change

    @property
    def tallies(self) -> Array:
        return self._tally.by_centre

    def assign(self) -> bool:
        """Returns whether any row changed cluster."""
        before, self._assigned_to, self._gained = self._tally.checksum, self.centres, 0.0
        self._count(with_inertia=False)
        was_reseeded, self._is_reseeded = self._is_reseeded, False
        return was_reseeded or self._tally.checksum != before

    def _count(self, with_inertia: bool) -> None:
        centres = self._assigned_to
        self._tally = self._parts.fold(
            lambda part, workers: part.tally(centres, with_inertia, workers),
            operator.add,
            self._workers,
        )

    def move(self) -> float:
        """Returns the sum of the squared moves."""
        centres, tallies = self.centres, self.tallies.copy()
        occupied, self._gained = tallies[:, -1] > 0, 0.0
        if not occupied.all():
            candidates = self._farthest_rows()
            if moved := list(reseed(tallies, centres, candidates)):
                self._gained = float(candidates.costs[moved].sum())
                self._is_reseeded = True
        moves = divide(tallies[:, :-2], tallies[:, -2:-1] * (tallies[:, -1:] > 0))
        self.centres = centres + moves
        self._gained += float((moves * tallies[:, :-2])[occupied].sum())
        return float((moves**2).sum())

    def inertia(self) -> float:
        """Of the last assignment, about the centres as they are now."""
        if math.isnan(self._tally.inertia):
            self._count(with_inertia=True)
        # After a long move the difference is mostly rounding, and `iterate` needs a bound above.
        return self._tally.inertia - self._gained * (1 - 1e-12)

    def _farthest_rows(self) -> Candidates:
        centres, count = self.centres, 2 * len(self.centres)

        def of_block(block: Block) -> Candidates:
            X, weights = to_host(block.X), None if block.weights is None else to_host(block.weights)
            rows = Assignment(X, weights, centres, Workers(1))
            rows.assign()
            return rows.farthest_rows(count)[1]

        def merge(left: Candidates, right: Candidates) -> Candidates:
            both = Candidates(*map(np.concatenate, zip(left, right, strict=True)))
            return Candidates(*(part[farthest(both.costs, count)] for part in both))

        return self._workers.fold(of_block, self._blocks, merge)


class _Part:
    """One partition's rows. While it is kept, it remembers which of them have settled.

    That only saves time: a part that is made anew gives the same tally.
    """

    def __init__(self, table: Table, first_row: int) -> None:
        self._table, self._first_row = table, first_row
        self._rows: Assignment | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self._table, self._first_row)

    def tally(self, centres: Array, with_inertia: bool, workers: Workers) -> Tally:
        table = self._table
        if not table.is_in_memory:
            blocks = table.blocks(len(centres))
            return workers.fold(lambda block: _tally_on_device(block, centres), blocks)
        rows, self._rows = self._rows, None  # so that a step that fails leaves nothing half done
        if rows is None:
            rows, with_inertia = Assignment(table.values, table.weights, centres, workers), True
        else:
            rows.workers = workers
            rows.follow(centres)
        rows.assign()
        labels = rows.labels if table.weights is None else rows.labels * (table.weights > 0)
        checksum = zlib.crc32(labels.data, self._first_row % _PRIME)
        tally = Tally(rows.tallies.copy(), rows.inertia() if with_inertia else math.nan, checksum)
        self._rows = rows
        return tally


def nearest_in(block: Block, centres: Array) -> Any:
    """The index of each row's nearest centre, where the block lies."""
    if not isinstance(block.X, np.ndarray):
        return portable.nearest(block.X, centres)
    rows = Assignment(block.X, None, centres, Workers(1))
    rows.label()
    return rows.labels


def _tally_on_device(block: Block, centres: Array) -> Tally:
    xp, labels = namespace(block.X), portable.nearest(block.X, centres)
    by_centre, inertia = portable.cluster_sums(block.X, block.row_weights, labels, centres)
    places = xp.arange(1, labels.shape[0] + 1, dtype=labels.dtype, device=labels.device)
    places += block.rows.start % _PRIME
    return Tally(by_centre, inertia, int(xp.sum((places * (labels + 1) % _PRIME) ** 2 % _PRIME)))
