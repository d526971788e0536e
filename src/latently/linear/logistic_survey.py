"""A first look at the rows, which settles the coordinates for logistic regression."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.devices import as_float64, beside, to_host
from latently._core.scatter import scatter_cells
from latently._core.table import Block, Table
from latently._core.workers import Workers, add_pairs
from latently.linear.factors import cholesky, spectrum, whiten
from latently.linear.features import column_moments, feature_blocks, feature_moments
from latently.linear.logistic_loss import Coordinates
from latently.linear.root import stable_root

_LEAST_SAMPLE, _SAMPLE_ROWS_A_TERM, _MOST_SAMPLE_SHARE = 4096, 160, 0.25
_FAR = 1e3  # standard deviations from the origin
# The worst conditioning that needs no change of basis. Telling separation takes spare digits.
_TAME_WITH_PENALTY, _TAME_WITHOUT = 1e8, 1e4


@dataclass(frozen=True)
class Survey:
    """`scatter` is about the centre: a matrix, or only its diagonal, in the coordinates."""

    coordinates: Coordinates
    scatter: Array
    spreads: Array  # of the features
    determined: Array  # whether the data decides each feature's coefficient
    has_clear_intercept: bool = True


def census(table: Table, design: Design, n_classes: int, workers: Workers) -> tuple[Array, Array]:
    """The weight of each class, and the features' means."""
    blocks = feature_blocks(table, design, 2**19, stay_sparse=True)
    counts, sums = workers.fold(partial(_block_census, design, n_classes), blocks, add_pairs)
    return counts, sums / counts.sum()


def _block_census(design: Design, n_classes: int, block: Block) -> tuple[Array, Array]:
    X, codes = design.expand(block.X), to_host(block.y)
    weights = np.ones(len(codes)) if block.weights is None else to_host(block.weights)
    with np.errstate(all="ignore"):
        sums = beside(block.y, weights) @ (X if scipy.sparse.issparse(X) else as_float64(X))
    return np.bincount(codes, weights, n_classes), to_host(sums)


def sample_of(table: Table, n_terms: int) -> Table | None:
    """Enough rows to guess the fit and its Hessian, weighted up. None if that would save little."""
    count = max(_LEAST_SAMPLE, _SAMPLE_ROWS_A_TERM * n_terms)
    if count > _MOST_SAMPLE_SHARE * len(table):
        return None
    edges = np.linspace(0, len(table), count + 1).astype(np.intp)
    sample = table.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))
    if not sample.total_weight:
        return None
    weights = np.ones(count) if sample.weights is None else sample.weights
    return replace(sample, weights=weights * (table.total_weight / sample.total_weight))


def by_column(table: Table, design: Design, centre: Array, workers: Workers) -> Survey:
    """The survey of features that are too many to relate to one another."""
    blocks = feature_blocks(table, design, max(2**16, 32 * design.width), stay_sparse=True)
    moments = workers.fold(partial(_block_columns, design), blocks)
    squares = (moments.scatter + moments.weight * (moments.mean - centre) ** 2)[0]
    spreads = np.sqrt(squares / table.total_weight)
    is_far = not scipy.sparse.issparse(blocks[0].X) and _is_far(centre, spreads)
    coordinates = Coordinates(design, centre, is_far=is_far)
    return Survey(coordinates, squares, spreads, np.ones(len(centre), dtype=bool))


def _block_columns(design: Design, block: Block) -> Any:
    return column_moments(design.expand(block.X), block.weights)


def jointly(
    table: Table, design: Design, centre: Array, penalty: float, workers: Workers
) -> Survey | None:
    """The survey of features that can stay as they are. None if they are too nearly collinear."""
    blocks = feature_blocks(table, design, scatter_cells(design.width), stay_sparse=True)
    moments = workers.fold(partial(_block_moments, design), blocks)
    weight, gap = moments.weight[0], moments.mean[0] - centre
    scatter = moments.scatter[0] + weight * np.outer(gap, gap)
    spreads = np.sqrt(scatter.diagonal() / weight)
    if not penalty and np.any(spreads <= 1e-7 * np.abs(centre)):
        return None  # a column may be constant, but for rounding
    condition = cholesky(scatter + 4 * penalty * np.eye(len(gap)))[1]
    if condition > (_TAME_WITH_PENALTY if penalty else _TAME_WITHOUT):
        return None
    coordinates = Coordinates(design, centre, is_far=_is_far(centre, spreads))
    return Survey(coordinates, scatter, spreads, np.ones(len(centre), dtype=bool))


def _block_moments(design: Design, block: Block) -> Any:
    return feature_moments(design.expand(block.X), block.weights)


def in_basis(
    table: Table, design: Design, has_intercept: bool, penalty: float, workers: Workers
) -> Survey:
    """The survey in a basis of uncorrelated features. Under a penalty it is a rotation."""
    root = stable_root(table, design, workers, with_targets=False)
    system, centre = root.system(design.width, has_intercept), root.mean * has_intercept
    spreads = system.norms / np.sqrt(root.weight)
    if penalty:
        parts, everything = spectrum(system), np.ones(design.width, dtype=bool)
        return Survey(
            Coordinates(design, centre, parts.vectors), parts.values**2, spreads, everything
        )
    basis, _, _, determined = whiten(system)
    coordinates, squares = Coordinates(design, centre, basis), np.ones(basis.shape[1])
    return Survey(coordinates, squares, spreads, determined, system.decides(basis, centre))


def _is_far(centre: Array, spreads: Array) -> bool:
    return bool(np.any(np.abs(centre) > _FAR * spreads + _FAR * (spreads < 1e-12)))
