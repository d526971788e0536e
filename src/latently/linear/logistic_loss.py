"""The penalised negative log-likelihood of logistic regression, with its derivatives.

Parameters `theta` have a row for each of the K − 1 contrasts between classes. The first column is
the score at the centre of the features, and the rest are coefficients.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.devices import as_float64, beside, is_on_device, namespace, to_host
from latently._core.scatter import WIDEST_COMPILED, scatter_cells, sums_about
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.linear.features import dense, feature_blocks, feature_moments
from latently.linear.logistic_loops import binary_pass, multinomial_pass

_SMALL_CELLS = 2**14


@functools.cache
def contrasts(n_classes: int) -> Array:
    """Class scores from the rows of theta, (K, K − 1).

    Two classes score 0 and z. More have scores that sum to zero, and orthonormal contrasts, so that
    theta's penalty is that of every class's coefficients.
    """
    return np.array([[0.0], [1.0]]) if n_classes == 2 else scipy.linalg.helmert(n_classes).T


@dataclass(frozen=True)
class Coordinates:
    """Parameters multiply (features − centre) @ basis."""

    design: Design
    centre: Array
    basis: Array | None = None
    is_far: bool = False  # from the origin, so that the centre must go before any product

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.centre) if self.basis is None else self.basis.shape[1]

    def of(self, X: Any, is_fused: bool = False) -> tuple[Any, Array]:
        """The coordinates of some rows: the first of these, less the second.

        A fused pass takes that difference cell by cell, so the rows can stay as they are.
        """
        X = self.design.expand(X)
        if self.basis is None and is_fused and isinstance(X, np.ndarray):
            return X, self.centre
        if self.basis is None and not self.is_far:
            return X if scipy.sparse.issparse(X) else as_float64(X), self.centre
        X = dense(X)
        X = as_float64(X) - beside(X, self.centre)
        return X if self.basis is None else X @ beside(X, self.basis), np.zeros(self.size)


class Sums(NamedTuple):
    """What a block adds to the loss. The Hessian's rows and columns are by class."""

    value: float
    gradient: Array
    hessian: Any

    def __add__(self, other: Any) -> "Sums":
        return Sums(*(left + right for left, right in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Loss:
    """Σ weight * −log p(class | row) + penalty * |coefficients|² / 2."""

    table: Table
    coordinates: Coordinates
    n_classes: int
    has_intercept: bool
    penalty: float
    workers: Workers
    scan: Callable[[], None]  # names a bad cell

    @property
    def shape(self) -> tuple[int, int]:
        """That of theta."""
        return self.n_classes - 1, self.coordinates.size + 1

    @functools.cached_property
    def penalties(self) -> Array:
        """Shaped as theta. An unwanted intercept has no effect, and a penalty holds it at 0."""
        penalties = np.full(self.shape, self.penalty)
        penalties[:, 0] = not self.has_intercept
        return penalties

    def prepared(self) -> "Loss":
        """The same loss. If rows are few, their coordinates are worked out once and for all."""
        table, coordinates = self.table, self.coordinates
        width, has_basis = coordinates.design.width, coordinates.basis is not None
        is_few = len(table) * width <= _SMALL_CELLS or (len(table) <= width and has_basis)
        is_costly = coordinates.size and (has_basis or table.schema.categories)
        if not (table.is_in_memory and is_few and is_costly):
            return self
        values, centre = coordinates.of(table.as_block().X)
        names = tuple(range(coordinates.size))
        table = replace(table, schema=Schema(names, names), values=values)
        return replace(self, table=table, coordinates=Coordinates(Design(table.schema), centre))

    def slope(self, theta: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        return self._fold(theta, self._short_blocks, with_hessian=False)[:2]

    def curvature(self, theta: Array) -> tuple[float, Array, Array]:
        """The value, the gradient and the Hessian."""
        value, gradient, hessian = self._fold(theta, self._long_blocks, with_hessian=True)
        if self.n_classes > 2:
            ways = contrasts(self.n_classes)
            hessian = np.tensordot(ways, np.tensordot(ways, hessian, (0, 1)), (0, 1))
            hessian = hessian.transpose(0, 2, 1, 3).reshape(theta.size, theta.size)
        hessian.flat[:: theta.size + 1] += self.penalties.ravel()
        return value, gradient, hessian

    @functools.cached_property
    def _short_blocks(self) -> Any:
        """Which stay in cache from the scores to the gradient, unless one pass makes both."""
        cells = max(2**20 if self.n_classes == 2 else 2**18, 64 * self.coordinates.design.width)
        return feature_blocks(self.table, self.coordinates.design, cells, stay_sparse=True)

    @functools.cached_property
    def _long_blocks(self) -> Any:
        design = self.coordinates.design
        return feature_blocks(self.table, design, scatter_cells(design.width), stay_sparse=True)

    def _fold(self, theta: Array, blocks: Any, with_hessian: bool) -> Sums:
        function = functools.partial(
            _block_sums, self.coordinates, float(self.has_intercept), theta, with_hessian
        )
        value, gradient, hessian = self.workers.fold(function, blocks)
        if not math.isfinite(value + np.vdot(gradient, gradient)):
            self.scan()
        pull = self.penalties * theta
        return Sums(value + float(np.vdot(pull, theta)) / 2, gradient + pull, hessian)


def _block_sums(
    coordinates: Coordinates, unit: float, theta: Array, with_hessian: bool, block: Block
) -> Sums:
    """`unit` is the intercept's feature: 1, or 0 if there is none."""
    is_fused = len(theta) == 1 and not is_on_device(block.X)
    X, centre = coordinates.of(block.X, is_fused)
    if is_fused and len(centre):
        value, slopes, curvature = binary_pass(
            X, centre, unit * theta[0, 0], theta[0, 1:], block.y, block.weights
        )
        gradient, curvatures = slopes[None], iter([curvature])
    else:
        with np.errstate(all="ignore"):  # a trial step may overflow
            value, gradient, curvatures = _by_products(X, centre, unit, theta, block)
    gradient[:, 0] *= unit
    if not with_hessian:
        return Sums(value, gradient, 0.0)
    products = (_products(X, centre, unit, weights) for weights in curvatures)
    return Sums(
        value, gradient, next(products) if len(theta) == 1 else _by_class(products, theta.shape)
    )


def _by_products(
    X: Any, centre: Array, unit: float, theta: Array, block: Block
) -> tuple[float, Array, Iterator[Any]]:
    """The loss, its gradient, and weight * p_k p_l for each pair of classes, on any device."""
    ways, codes, weights = contrasts(len(theta) + 1), block.y, block.weights
    coef = ways @ theta[:, 1:]
    scores = beside(codes, coef) @ X.T
    scores += beside(codes, unit * ways @ theta[:, :1] - coef @ centre[:, None])
    if is_on_device(scores):
        value, errors, shares = _softmax(scores, codes, weights)
    else:
        shares = np.ascontiguousarray(scores)
        value, errors = multinomial_pass(shares, codes, weights)
    totals = to_host(namespace(errors).sum(errors, axis=1, keepdims=True))
    gradient = ways.T @ np.hstack([totals, to_host(errors @ X) - totals * centre])
    pairs = (shares[k, :] * shares[other, :] for k, other in combinations(range(len(ways)), 2))
    return value, gradient, pairs if weights is None else (pair * weights for pair in pairs)


def _softmax(scores: Any, codes: Any, weights: Any) -> tuple[float, Any, Any]:
    """`multinomial_pass` on a device. The probabilities come last."""
    xp = namespace(scores)
    is_own = xp.astype(beside(codes, np.arange(scores.shape[0])[:, None]) == codes, xp.float64)
    scores = scores - xp.max(scores, axis=0)
    odds, own = xp.exp(scores), xp.sum(scores * is_own, axis=0)
    rivals = odds - odds * is_own
    against = xp.sum(rivals, axis=0)
    excess = against + xp.expm1(own)
    losses, errors = xp.log1p(excess) - own, (rivals - is_own * against) / (1 + excess)
    if weights is not None:
        losses, errors = losses * weights, errors * weights
    return float(xp.sum(losses)), errors, odds / (1 + excess)


def _products(X: Any, centre: Array, unit: float, weights: Any) -> Array:
    """Σ weight * v v', where v is `unit` and then row − centre."""
    if isinstance(X, np.ndarray) and 0 < len(centre) <= WIDEST_COMPILED:
        total, (sums, squares) = weights.sum(), sums_about(centre, X, weights)
    else:
        moments = feature_moments(X, weights)
        total, gap = moments.weight[0], moments.mean[0] - centre
        sums, squares = total * gap, moments.scatter[0] + np.outer(total * gap, gap)
    products = np.empty((len(centre) + 1, len(centre) + 1))
    products[0, 0], products[1:, 1:] = unit * total, squares
    products[0, 1:] = products[1:, 0] = unit * sums
    return products


def _by_class(products: Any, shape: tuple[int, ...]) -> Array:
    """diag(p) − p p' is Σ p_k p_l (e_k − e_l)(e_k − e_l)' over pairs, in which nothing cancels."""
    count, size = shape[0] + 1, shape[1]
    hessian = np.zeros((count, count, size, size))
    for (k, other), part in zip(combinations(range(count), 2), products, strict=True):
        hessian[k, other] = hessian[other, k] = -part
        hessian[k, k] += part
        hessian[other, other] += part
    return hessian
