"""Rows that count several times: by their weights, or as exact copies.

w copies of a row tell of the function what one row with the noise / w does. Their evidence is that
row's, times a factor that depends on the noise alone.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.table import Block
from latently.gp.kernels import Kernel
from latently.gp.solver import Evidence, Objective, is_by_row

_MOST_COPIES = 10_000


def with_copies(plain: Evidence, noise: float, weights: Any, n_outputs: int) -> Evidence:
    """The evidence of rows with any weights, from that with each one's noise over its weight."""
    if weights is None or not noise:  # without noise, copies are bound to agree
        return plain
    surplus = n_outputs * (float(weights.sum()) - len(weights))
    log_factor = surplus * math.log(2 * math.pi * noise) + n_outputs * float(np.log(weights).sum())
    gradient = plain.gradient
    if gradient is not None:
        gradient = np.append(gradient[:-1], gradient[-1] - surplus / 2)
    value, count = plain.value - log_factor / 2, plain.n_targets + surplus
    return plain._replace(value=value, gradient=gradient, n_targets=count)


def counted(objective: Objective, weights: Any, n_outputs: int) -> Objective:
    """The objective of an exact solver, for rows that may have weights."""

    def weighted(kernel: Kernel, noise: float, order: int) -> Evidence:
        return with_copies(objective(kernel, noise / weights, order), noise, weights, n_outputs)

    return objective if weights is None else weighted


def as_weighted(state: Mapping[str, Any], setting: Any) -> tuple[Any, Array | None]:
    """A fit's noise and its rows' weights, which it keeps as their quotients and their total."""
    by_row = state["noise_variance_"]
    if not is_by_row(by_row) or np.ndim(setting):
        return by_row, None
    noise = state["n_rows_"] / float(np.sum(1 / by_row))
    return noise, noise / by_row


def merged_copies(block: Block) -> Block | None:
    """The distinct rows in order, each with its copies' weight. None if all count once."""
    if block.weights is None and not (_has_ties(block.y[:, 0]) and _has_ties(block.X[:, 0])):
        return None
    cells = np.hstack([block.X, block.y])
    order = np.lexsort(cells.T[::-1])
    cells = cells[order]
    firsts = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]).any(axis=1)))
    weights, rows = np.add.reduceat(block.row_weights[order], firsts), order[firsts]
    if len(rows) == len(order) and (weights == 1).all():
        return None
    return Block(block.X[rows], weights, slice(0, len(rows)), block.y[rows])


def as_copies(weights: Array) -> Array:
    """Places of rows, each about as often as its weight says, or in proportion to that."""
    ends = np.cumsum(weights)
    count = max(len(weights), min(round(ends[-1]), _MOST_COPIES))
    return np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count))


def _has_ties(values: Array) -> bool:
    ordered = np.sort(values)
    return not (ordered[1:] > ordered[:-1]).all()
