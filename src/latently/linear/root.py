"""All that linear regression needs of its rows: their mean, and a square root of their scatter."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import blas, lapack

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import beside, is_on_device, namespace, to_host
from latently._core.linalg import rated_cholesky
from latently._core.moments import Moments
from latently._core.roots import column_squares, root_of
from latently._core.scatter import centred_rows, scatter_cells
from latently._core.table import Block, Table
from latently._core.workers import Workers, add_pairs
from latently.linear.factors import EPSILON, System, triangle
from latently.linear.features import Features, dense, feature_blocks, feature_moments

_SMALL_WORK = 2**18  # rows * columns², below which the stable route is also the quickest
_MANY_TARGETS = 200
# Forming a scatter matrix magnifies rounding by its condition number.
HARMLESS, _MENDABLE = 1e4, 1e8
_DEPENDENT = 1e-6  # the share of a feature's variance that the others leave
_SINGLE, _GLANCE = float(np.finfo(np.float32).eps), 32
_ROUNDING = 2e-13  # what centring and rotating a block may add to a column, as a share of it


@dataclass(frozen=True)
class Root:
    """Statistics of features and targets side by side, which merge with `+`.

    `rows.T @ rows` is their centred scatter. It is the data itself that has been rotated to make
    these few rows, so they keep the digits that a scatter matrix loses. Of many targets, the
    products with each other are left out.
    """

    weight: float
    mean: Array
    rows: Array
    precision: Array  # the relative spacing of each feature's values, as the caller stored them

    @classmethod
    def of(cls, X: Any, weights: Any = None, y: Any = None) -> "Root":
        """The statistics of some rows, by Householder's reflections."""
        with np.errstate(all="ignore"):
            mean, rows = centred_rows(dense(X), weights, y)
            weights = np.ones(X.shape[0]) if weights is None else to_host(weights)
            if np.count_nonzero(weights) > _fewest_rows(X.shape[1], len(mean)):
                rows = _reduced(rows, X.shape[1])
            else:
                rows = _without_redundancy(to_host(rows), weights)
        return cls(float(weights.sum()), mean, rows, _precision(X))

    @classmethod
    def restored(cls, kept: dict[str, Any]) -> "Root":
        """From its fields, among which a "scatter" may stand for the rows."""
        rows = kept["rows"] if "rows" in kept else root_of(kept["scatter"])
        return cls(kept["weight"], kept["mean"], rows, kept["precision"])

    def __add__(self, other: "Root") -> "Root":
        light, heavy = sorted((self, other), key=lambda root: root.weight)
        total, gap = light.weight + heavy.weight, light.mean - heavy.mean
        if not light.weight and np.isfinite(gap).all():
            return heavy
        share = light.weight / total if total else 0.0
        rows = np.vstack([self.rows, other.rows, np.sqrt(heavy.weight * share) * gap])
        size = len(self.precision)
        rows = _reduced(rows, size) if len(rows) > _fewest_rows(size, len(gap)) else rows
        return Root(
            total, heavy.mean + share * gap, rows, np.maximum(self.precision, other.precision)
        )

    @property
    def is_usable(self) -> bool:
        """False if a cell may have been missing, infinite or enormous."""
        cells = self.rows.ravel("K")
        return bool(np.abs(self.mean).max() < 1e130 and np.vdot(cells, cells) < 1e260)

    def mapped(self, matrix: Array, offset: Array) -> "Root":
        """The statistics of `features @ matrix + offset`, beside the same targets."""
        size = len(matrix)
        mean = np.append(self.mean[:size] @ matrix + offset, self.mean[size:])
        rows = np.hstack([self.rows[:, :size] @ matrix, self.rows[:, size:]])
        precision = np.where(matrix, self.precision[:, None], EPSILON).max(axis=0, initial=EPSILON)
        return replace(self, mean=mean, rows=rows, precision=precision)

    def system(self, n_features: int, has_intercept: bool) -> System:
        """Equations with the same least-squares solution, and the same residual, as the data."""
        rows, level = self.rows, np.sqrt(self.weight) * self.mean
        spread = np.sqrt(column_squares(rows))
        size = np.hypot(spread, level)
        if not has_intercept:
            rows, spread = np.vstack([level, rows]), size
        noise = size * EPSILON + spread * _ROUNDING
        noise[:n_features] += size[:n_features] * (self.precision / 2)
        return System(rows, spread, noise, n_features)


class Scatter(NamedTuple):
    """The same statistics with the scatter itself, which is quicker to find and less accurate."""

    moments: Moments
    precision: Array

    def __add__(self, other: Any) -> "Scatter":
        return Scatter(self.moments + other.moments, np.maximum(self.precision, other.precision))


def scatter_of(table: Table, design: Features, workers: Workers) -> Scatter | None:
    """None if the table is so small or wide that the stable route is the quickest."""
    width = design.width + 1
    targets = table.targets if table.is_in_memory else None
    has_many_targets = targets is not None and _are_many(targets.shape[-1], design.width)
    fits_in_memory(
        6 * width * min(width, len(table)),
        f"Solving for {design.width:,} features",
        "Ridge and LogisticRegression take any number of them in a sparse matrix.",
    )
    if len(table) <= width or len(table) * width**2 <= _SMALL_WORK or has_many_targets:
        return None
    blocks = feature_blocks(table, design, scatter_cells(design.width), stay_sparse=True)
    return workers.fold(partial(_block_scatter, design), blocks)


def summarise(
    table: Table, design: Features, workers: Workers, scatter: Scatter | None, penalty: float
) -> Root:
    """The statistics of a table: from its `scatter_of`, if that keeps the answer's digits.

    A `penalty` that will be added to the scatter's diagonal lets more tables take that route.
    """
    root = scatter and _by_scatter(table, design, workers, scatter, penalty)
    return root or stable_root(table, design, workers, with_targets=True)


def stable_root(table: Table, design: Features, workers: Workers, *, with_targets: bool) -> Root:
    """The statistics of a table, by triangular factors that merge."""
    blocks = feature_blocks(table, design, max(2**17, min(8 * design.width**2, 2**24)))
    return workers.fold(partial(_block_root, design, with_targets), blocks)


def _block_root(design: Features, with_targets: bool, block: Block) -> Root:
    return Root.of(design.expand(block.X), block.weights, block.y if with_targets else None)


def _block_scatter(design: Features, block: Block) -> Scatter:
    features = design.expand(block.X)
    return Scatter(feature_moments(features, block.weights, block.y), _precision(features))


def _by_scatter(
    table: Table, design: Features, workers: Workers, found: Scatter, penalty: float
) -> Root | None:
    """The root by Cholesky's method, or None if the features are too nearly collinear for that.

    A feature that the others all but determine is regressed on them, as the targets are.
    """
    size, (moments, precision) = design.width, found
    mean, scatter = moments.mean[0], moments.scatter[0]
    root = Root(float(moments.weight[0]), mean, scatter.diagonal()[None], precision)
    squares = scatter.diagonal()
    if not np.isfinite(squares).all():
        return root
    base = live = np.flatnonzero(squares[:size])
    upper, condition = rated_cholesky(
        scatter[:size, :size] if len(live) == size else _among(scatter, live)
    )
    if condition > _MENDABLE:
        if squares[:size].max() < _MENDABLE * penalty:
            return replace(root, rows=root_of(scatter))
        base = live[_independent(_among(scatter, live))]
        upper, condition = rated_cholesky(_among(scatter, base))
        if condition > _MENDABLE or 4 * len(base) < 3 * len(live):
            return None
    others = np.append(np.setdiff1d(live, base, assume_unique=True), np.arange(size, len(mean)))
    explained = lapack.dtrtrs(upper, scatter[:, others][base], trans=1)[0]
    rest = _among(scatter, others) - explained.T @ explained
    is_close_fit = not penalty and np.any(squares[others] > HARMLESS * rest.diagonal())
    if is_close_fit or condition > HARMLESS or len(base) < len(live):
        # What the scatter has lost of the solution and the residual, the residuals still hold.
        mixes = np.zeros((len(mean), len(others)))
        mixes[base], mixes[others] = -lapack.dtrtrs(upper, explained)[0], np.eye(len(others))
        blocks = feature_blocks(table, design, 2**17, stay_sparse=design.is_sparse)
        slopes, errors = workers.fold(partial(_residuals, design, mean, mixes), blocks, add_pairs)
        missed = lapack.dtrtrs(upper, slopes[base], trans=1)[0]
        root = replace(root, mean=mean + np.bincount(others, errors.mean[0], len(mean)))
        explained, rest = explained + missed, errors.scatter[0] - missed.T @ missed
    np.fill_diagonal(rest, np.maximum(rest.diagonal(), 0.0))
    if len(base) < len(live):
        floor = np.diag(_ROUNDING**2 * squares[others])
        if rated_cholesky(rest + floor)[1] > HARMLESS:  # the residuals are collinear in their turn
            return None
    residual = root_of(rest)
    rows = np.zeros((len(base) + len(residual), len(mean)), order="F")
    rows[: len(base), base] = upper
    rows[:, others] = np.vstack([explained, residual])
    return replace(root, rows=rows)


def _among(scatter: Array, places: Array) -> Array:
    return scatter[places][:, places]


def _independent(scatter: Array) -> Array:
    """The places, in order, of columns that are well conditioned and all but span the others."""
    if not len(scatter):
        return np.empty(0, np.intp)
    spread = np.sqrt(scatter.diagonal())
    _, order, rank, _ = lapack.dpstrf(scatter / spread / spread[:, None], tol=_DEPENDENT)
    return np.sort(order[:rank] - 1)


def _residuals(design: Features, mean: Array, mixes: Array, block: Block) -> tuple[Array, Moments]:
    """For centred rows @ `mixes`: their products with the centred features, and their moments."""
    size, y = design.width, block.y - beside(block.y, mean[design.width :])
    rows = design.centred(block.X, mean[:size])
    errors = rows.times(mixes[:size], y @ beside(y, mixes[size:]))
    weighted = errors if block.weights is None else errors * block.weights[:, None]
    slopes = to_host(rows.features.T @ weighted)
    if rows.owed is not None:
        slopes -= np.outer(rows.owed, weighted.sum(axis=0))
    return slopes, feature_moments(errors, block.weights)


def _are_many(n_targets: int, n_features: int) -> bool:
    """Whether the targets' products with each other would be most of the work."""
    return n_targets > max(_MANY_TARGETS, 4 * n_features)


def _fewest_rows(n_features: int, width: int) -> int:
    return n_features + 1 if _are_many(width - n_features, n_features) else width


def _reduced(rows: Any, size: int) -> Array:
    """`_fewest_rows` that stand for these, whose first `size` columns are the features."""
    if not _are_many(rows.shape[1] - size, size):
        return triangle(rows)
    (basis, upper), targets = namespace(rows).linalg.qr(rows[:, :size]), rows[:, size:]
    explained, whole = basis.T @ targets, column_squares(targets)
    rest = whole - column_squares(explained)
    if np.any(whole > HARMLESS * rest):
        rest = column_squares(targets - basis @ explained)
    return np.block([[to_host(upper), to_host(explained)], [np.zeros(size), np.sqrt(rest)]])


def _without_redundancy(rows: Array, weights: Array) -> Array:
    """One row fewer with the same scatter: centred rows, times √weight, sum to zero."""
    if not weights.all() and np.isfinite(rows).all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) < 2:
        return rows[:0]
    roots = np.sqrt(weights)
    shares = roots[1:] / (roots[0] + np.sqrt(weights.sum()))
    return blas.dger(-1.0, rows[0], shares, a=rows[1:].T, overwrite_a=True).T


def _precision(X: Any) -> Array:
    """Float32's for the columns that are, or once were: their fractions end at its last bit."""
    if not is_on_device(X) and X.dtype == np.float32:
        return np.full(X.shape[1], _SINGLE)
    if scipy.sparse.issparse(X):
        return np.full(X.shape[1], EPSILON)
    glance = to_host(X[:: X.shape[0] // _GLANCE + 1, :])
    bits = np.bitwise_or.reduce(np.asarray(glance, np.float64).view(np.uint64), axis=0)
    was_single = bits & np.uint64(2**30 - 1) == 2**29
    if was_single.any():  # large whole numbers are exact
        was_single &= (glance != np.floor(glance)).any(axis=0)
    return np.where(was_single, _SINGLE, EPSILON)
