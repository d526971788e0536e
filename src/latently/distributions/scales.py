"""Each column's centre and spread, and the variance below which it holds no information."""

from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array, divide, everywhere
from latently._core.errors import ColumnError
from latently._core.jit import compiled
from latently._core.scatter import table_column_moments
from latently._core.table import Table, even_spans
from latently._core.workers import Workers

_SAMPLE_ROWS = 2048
_SAMPLE_PLACES = np.arange(_SAMPLE_ROWS) + np.random.default_rng(0).random(_SAMPLE_ROWS)
_SORTED_CELLS = 2**16  # at a time, so that they stay in cache
_READ_CELLS = 2**22
_FLOOR = 1e-3  # times the squared resolution
_CONSTANT_FLOOR = 1e-6  # a constant column has no scale, so any number would do
_FINEST_CHANGE = 1e-10  # of a value; below it, changes differ by rounding
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Scales:
    """Rough figures a column, from a sample of the rows."""

    centre: Array
    spread: Array
    floor: Array
    constant: Array


def sample_rows(table: Table, any_layout: bool = False) -> Array:
    """A bounded sample of the rows, the same on every call."""
    if len(table) <= _SAMPLE_ROWS:
        return table.read(slice(None) if table.is_in_memory else np.arange(len(table)), any_layout)
    return table.read((_SAMPLE_PLACES * len(table) / _SAMPLE_ROWS).astype(int), any_layout)


def measure_scales(table: Table, sample: Array) -> Scales:
    """The floor follows the resolution and not the spread, which distant clusters would inflate."""
    figures = _measured(sample)
    if len(table) > len(sample) or table.earlier_range is not None:
        flat = np.flatnonzero(figures[:, 3])
        for span in even_spans(len(flat), _READ_CELLS // len(table) + 1):
            figures[flat[span]] = _measured_in_full(table, flat[span])
    centre, spread, floor, constant = figures.T.copy()
    if not everywhere(floor >= 1e-290):
        name = table.schema.names[np.argmin(floor)]
        raise ColumnError(name, "varies by less than 1e-140, which is past the limit. Rescale it")
    return Scales(centre, spread, floor, constant > 0)


def _measured_in_full(table: Table, places: Array) -> Array:
    """For columns whose other values the sample has missed, or only earlier batches had."""
    values = table.values_in(places.tolist())
    figures = _measured(values)
    if table.earlier_range is not None:
        flat = np.flatnonzero(figures[:, 3])
        own = places if table.places is None else np.take(table.places, places)
        rows = [np.fmax.reduce(values[:, flat]), table.earlier_range[:, own[flat]]]
        figures[flat] = _measured(np.vstack(rows))
    return figures


def floor_of_series(floor: Array, steps: Array) -> Array:
    """The floor, kept under any jitter. A steady rise would pass for a coarse resolution."""
    changes = np.nan_to_num(np.diff(steps[:_SAMPLE_ROWS], 3, axis=0))
    jitter = (changes**2).sum(axis=0) / (20 * max(len(changes), 1))  # as a variance of white noise
    least = (_FINEST_CHANGE * np.fmax.reduce(abs(steps[:_SAMPLE_ROWS]), initial=0.0)) ** 2
    is_noisy = ((changes[1:] * changes[:-1]).sum(axis=0) < 0) & (jitter > least)
    return np.where(is_noisy, np.minimum(floor, _FLOOR * jitter), floor)


def _measured(rows: Array) -> Array:
    """Each column's centre, spread and floor, and 1 if it is constant, (d, 4)."""
    figures = np.empty((rows.shape[1], 4))
    for span in even_spans(len(figures), _SORTED_CELLS // (len(rows) + 1) + 1):
        ordered = np.array(rows.T[span], np.float64, order="C")
        ordered.sort()
        _measure(ordered, _FLOOR, figures[span])
    return figures


@compiled
def _measure(ordered: Array, share: float, figures: Array) -> None:
    for j in range(len(ordered)):
        values, count = ordered[j], 0  # the distinct ones move to the front
        for i in range(len(values)):
            if values[i] == values[i] and (count == 0 or values[i] != values[count - 1]):
                values[count] = values[i]
                count += 1
        centre = values[count // 2] if count else 0.0
        spread, floor, densest = 1.0, _CONSTANT_FLOOR, centre
        if count > 1:
            spread = values[count - 1 - count // 6] / 2 - values[count // 6] / 2
            # The resolution is the mean gap where values lie closest: the step of rounded data.
            run, width = min(max(count // 8, 1), 8), np.inf
            for i in range(count - run):
                if values[i + run] - values[i] < width:
                    width, densest = values[i + run] - values[i], values[i]
            # A rare flag has a small variance, yet a sound one.
            floor = (share if count > 16 else share * share) * (width / run) * (width / run)
        rounding = 4 * _EPSILON * densest
        figures[j, 0], figures[j, 1] = centre, spread
        figures[j, 2], figures[j, 3] = max(floor, rounding * rounding), count < 2


def local_variances(sample: Array, scales: Scales) -> Array:
    """A small part of each column's variance within a cluster, however far apart clusters lie."""
    variances = scales.floor.copy()
    for place, column in enumerate(sample.T):
        if len(values := np.unique(column[~np.isnan(column)])) > 1:
            run = -(-len(values) // 20)  # the narrowest twentieth of the values
            widths = np.sort(values[run:] - values[:-run])
            tenth = np.interp((len(widths) - 1) / 10, np.arange(len(widths)), widths)
            variances[place] += (2 * tenth) ** 2
    return variances


def whole_moments(table: Table) -> tuple[Array, Array]:
    """Each column's exact weighted mean and variance."""
    moments = table_column_moments(table, Workers(1))
    return moments.mean[0], divide(moments.scatter, moments.weight)[0]
