"""Lloyd's k-means on rows that lie in partitions or on a device.

Nothing is kept for a row between steps, so memory is bounded and a lost partition is no loss.
"""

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

_SPAN_CELLS = 2**22
_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Tally(Sums):
    """What some rows make of the centres."""

    by_centre: Array  # the rows' weighted deviations, then their weight, then their count
    inertia: float
    checksum: int  # of the labels, to tell whether any has changed


class Afresh:
    """What `iterate` needs, from a whole pass at each step."""

    def __init__(self, table: Table, centres: Array, workers: Workers) -> None:
        self.centres, self._workers = np.array(centres, np.float64), workers
        self._blocks = table.views(len(centres), _SPAN_CELLS)
        self._tally, self._gained = Tally(np.empty(0), 0.0, -1), 0.0

    @property
    def tallies(self) -> Array:
        return self._tally.by_centre

    def assign(self) -> bool:
        """Returns whether any row changed cluster."""
        centres, before = self.centres, self._tally.checksum
        self._tally = self._workers.fold(lambda block: _tally(block, centres), self._blocks)
        self._gained = 0.0
        return self._tally.checksum != before

    def move(self) -> float:
        """Returns the sum of the squared moves."""
        centres, tallies = self.centres, self.tallies.copy()
        if not tallies[:, -1].all():
            reseed(tallies, centres, self._farthest_rows())
        moves = divide(tallies[:, :-2], tallies[:, -2:-1] * (tallies[:, -1:] > 0))
        self.centres = centres + moves
        self._gained = float(divide(self.tallies[:, :-2] ** 2, self.tallies[:, -2:-1]).sum())
        return float((moves**2).sum())

    def inertia(self) -> float:
        """Of the last assignment, about the centres as they are now."""
        return self._tally.inertia - self._gained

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


def nearest_in(block: Block, centres: Array) -> Any:
    """The index of each row's nearest centre, where the block lies."""
    if not isinstance(block.X, np.ndarray):
        return portable.nearest(block.X, centres)
    rows = Assignment(block.X, None, centres, Workers(1))
    rows.label()
    return rows.labels


def _tally(block: Block, centres: Array) -> Tally:
    start = block.rows.start % _PRIME
    if isinstance(block.X, np.ndarray):
        rows = Assignment(block.X, block.weights, centres, Workers(1))
        rows.assign()
        return Tally(rows.tallies, rows.inertia(), zlib.crc32(rows.labels.data, start))
    xp, labels = namespace(block.X), portable.nearest(block.X, centres)
    by_centre, inertia = portable.cluster_sums(block.X, block.row_weights, labels, centres)
    places = start + xp.arange(1, labels.shape[0] + 1, dtype=labels.dtype, device=labels.device)
    return Tally(by_centre, inertia, int(xp.sum((places * (labels + 1) % _PRIME) ** 2 % _PRIME)))
