"""A small sample of rows that stands for all the data, its remote parts included."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.devices import to_host
from latently._core.moments import Moments, column_moments
from latently._core.partitioned.partitions import Partitions
from latently._core.quadratic import scaled_norms
from latently._core.scatter import table_column_moments
from latently._core.table import Table, row_spans
from latently._core.workers import Workers

_SHARES = np.array([3.0, 1.0, 1.0])  # by weight, by remoteness, and favoured
_CAP = 100.0
_MISJUDGED = 2.0  # the rows' mean remoteness a column, which shows that a glance missed rare values


class Landmarks(NamedTuple):
    """A row's remoteness is the least of offsets[k] + |scales[k] * (x - centres[k])|², to a power.

    A higher power is capped, lest a few wild rows take all the draws.
    """

    centres: Array
    scales: Array
    offsets: Array
    power: int = 1


def subsample(
    table: Table,
    size: int,
    rng: np.random.Generator,
    favoured: Array | None = None,
    remote_from: Landmarks | None = None,
) -> tuple[Table, Array | None]:
    """About `size` rows, weighted so that their sums estimate the whole table's, and their places.

    Remote and `favoured` rows are drawn more often, so that a small, distant cluster or the few
    labelled rows are not missed. Remoteness is by default from the mean, in standard
    deviations. A table of up to twice the size is returned whole.
    """
    if len(table) <= 2 * size:
        return (table, None) if table.is_in_memory else (table.take(np.arange(len(table))), None)
    if remote_from is not None:
        lotteries, totals = _lotteries(table, favoured, remote_from)
    else:
        glance = table.read(rng.integers(len(table), size=1024))
        units = _units(table, column_moments(glance, np.ones((len(glance), 1))))
        lotteries, totals = _lotteries(table, favoured, units)
        weight, remoteness, _ = totals.sum(axis=0)
        if remoteness > _MISJUDGED * weight * np.count_nonzero(units.scales):
            units = _units(table, table_column_moments(table, Workers(1)))
            lotteries, totals = _lotteries(table, favoured, units)
    rates = divide(_SHARES, totals.sum(axis=0))
    rates *= size / (rates @ totals.sum(axis=0))
    # One mark in each equal stretch: less noise than free draws, and no aliasing with a period.
    marks, ends = np.arange(size) + rng.random(size), np.cumsum(totals @ rates)
    own_marks = np.split(marks, np.searchsorted(marks, ends[:-1]))
    drawn = lotteries.collect(
        lambda lottery, own, reached: lottery.draw(rates, own, reached),
        own_marks,
        [0.0, *ends[:-1]],
    )
    places = [rows.start + own for rows, (_, own) in zip(table.part_rows, drawn, strict=True)]
    return Table.joined([part for part, _ in drawn]), np.concatenate(places)


class _Lottery(NamedTuple):
    """The chances of one partition's rows. It goes by spans, to hold little for every row."""

    table: Table
    remoteness: Array
    favoured: Array | None

    def _pulls(self) -> Iterator[tuple[slice, Array]]:
        for rows in row_spans(len(self.table), 8):
            own = self.remoteness[rows]
            mass = 1.0 if self.table.weights is None else self.table.weights[rows]
            favoured = 0 * own if self.favoured is None else self.favoured[rows]
            yield rows, mass * np.array([np.ones(len(own)), own, favoured])

    def totals(self) -> Array:
        return np.sum([pull.sum(axis=1) for _, pull in self._pulls()], axis=0)

    def draw(self, rates: Array, marks: Array, reached: float) -> tuple[Table, Array]:
        drawn, weights = [], []
        for span, pull in self._pulls():
            expected = rates @ pull
            cumulative = np.cumsum(np.append(reached, expected))
            here = marks[slice(*np.searchsorted(marks, cumulative[[0, -1]]))]
            rows, counts = np.unique(
                np.searchsorted(cumulative[1:], here, side="right"), return_counts=True
            )
            drawn.append(span.start + rows)
            weights.append(counts * pull[0, rows] / expected[rows])
            reached = cumulative[-1]
        rows = np.concatenate(drawn)
        return Table(self.table.schema, self.table.read(rows), np.concatenate(weights)), rows


def _units(table: Table, moments: Moments) -> Landmarks:
    """The centre and scales of the number columns. Any other value is remote from a constant."""
    numeric = np.array([name not in table.schema.categories for name in table.schema.names])
    spreads = np.sqrt(divide(moments.scatter, moments.weight))
    scales = numeric / np.maximum(spreads, 1e-12 * abs(moments.mean) + 1e-140)
    return Landmarks(moments.mean, scales, np.zeros(1))


def _lotteries(
    table: Table, favoured: Array | None, landmarks: Landmarks
) -> tuple[Partitions[_Lottery], Array]:
    """One for each partition, and their totals."""
    lotteries = table.parts.map(
        lambda part, own: _Lottery(part, _remoteness(part, landmarks), own),
        [None if favoured is None else favoured[rows] for rows in table.part_rows],
    ).keep(4 * len(table))
    return lotteries, np.array(lotteries.collect(_Lottery.totals))


def _remoteness(table: Table, landmarks: Landmarks) -> Array:
    remoteness = np.empty(len(table), np.float32)
    centres, scales, offsets, power = landmarks
    cap = 1e30 if power == 1 else _CAP
    for block in table.blocks(3 + len(centres)):
        norms = to_host(scaled_norms(block.X, True, centres, scales, offsets, 1.0))
        remoteness[block.rows] = np.minimum(norms.min(axis=1), cap) ** power
    return remoteness
