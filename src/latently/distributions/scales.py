"""Each column's centre and spread, and the variance below which it holds no information."""

from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.errors import ColumnError
from latently._core.moments import Moments, column_moments
from latently._core.table import Block, Table
from latently._core.workers import Workers

_SAMPLE_ROWS = 2048
_FLOOR = 1e-3  # times the squared resolution
_CONSTANT_FLOOR = 1e-6  # a constant column has no scale, so any number would do
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Scales:
    """Rough figures a column, from a sample of the rows."""

    centre: Array
    spread: Array
    floor: Array
    constant: Array


def sample_rows(table: Table) -> Array:
    """A bounded sample of the rows, the same on every call."""
    if len(table) <= _SAMPLE_ROWS:
        return table.read(slice(None) if table.is_in_memory else np.arange(len(table)))
    jitter = np.random.default_rng(0).random(_SAMPLE_ROWS)
    return table.read(((np.arange(_SAMPLE_ROWS) + jitter) * len(table) / _SAMPLE_ROWS).astype(int))


def measure_scales(table: Table, sample: Array) -> Scales:
    """The floor follows the resolution and not the spread, which distant clusters would inflate."""
    figures = np.empty((4, sample.shape[1]))
    for place, ordered in enumerate(np.sort(sample.T)):
        values = _distinct(ordered)
        if len(values) < 2 and len(table) > len(sample):
            values = table.distinct(place)
        if len(values) < 2 and table.earlier_range is not None:
            earlier = table.earlier_range[:, place if table.places is None else table.places[place]]
            values = np.union1d(values, earlier[~np.isnan(earlier)])
        figures[:, place] = *_measure(values), len(values) < 2
    scales = Scales(figures[0], figures[1], figures[2], figures[3] > 0)
    if scales.floor.min() < 1e-290:
        name = table.schema.names[np.argmin(scales.floor)]
        raise ColumnError(name, "varies by less than 1e-140, which is past the limit. Rescale it")
    return scales


def _distinct(ordered: Array) -> Array:
    ordered = ordered[: ordered.searchsorted(np.inf)]
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _measure(values: Array) -> tuple[float, float, float]:
    """Centre, spread and floor from a column's distinct values, in order."""
    count = len(values)
    if count == 0:
        return 0.0, 1.0, _CONSTANT_FLOOR
    centre = values[count // 2]
    if count == 1:
        return centre, 1.0, max(_CONSTANT_FLOOR, (4 * _EPSILON * centre) ** 2)
    spread = values[-1 - count // 6] / 2 - values[count // 6] / 2
    # The resolution is the mean gap where values lie closest: the grid step of rounded data.
    run = min(max(count // 8, 1), 8)
    widths = values[run:] - values[:-run]
    closest = widths.argmin()
    resolution = widths[closest] / run
    share = _FLOOR if count > 16 else _FLOOR**2  # a rare flag has a small variance, yet a sound one
    return centre, spread, max(share * resolution**2, (4 * _EPSILON * values[closest]) ** 2)


def local_variances(sample: Array, scales: Scales) -> Array:
    """A small part of each column's variance within a cluster, however far apart clusters lie."""
    variances = scales.floor.copy()
    for place, values in enumerate(map(_distinct, np.sort(sample.T))):
        if len(values) > 1:
            run = -(-len(values) // 20)  # the narrowest twentieth of the values
            variances[place] += (2 * np.quantile(values[run:] - values[:-run], 0.1)) ** 2
    return variances


def whole_moments(table: Table) -> tuple[Array, Array]:
    """Each column's exact weighted mean and variance."""

    def of_block(block: Block) -> Moments:
        return column_moments(block.X, block.row_weights[:, None])

    moments = Workers(1).fold(of_block, table.blocks(1))
    return moments.mean[0], divide(moments.scatter, moments.weight)[0]
