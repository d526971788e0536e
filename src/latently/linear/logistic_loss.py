"""The penalised negative log-likelihood of logistic regression, with its derivatives.

Parameters `theta` have a row for each of the K − 1 contrasts between classes. The first column is
the score at the centre of the features, and the rest are coefficients.
"""

import functools
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.devices import as_float64, beside, namespace, to_host
from latently._core.scatter import scatter_cells
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.linear.features import dense, feature_blocks, feature_moments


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

    def of(self, X: Any) -> tuple[Any, Array]:
        """The coordinates of some rows: the first of these, less the second."""
        X = self.design.expand(X)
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

    @property
    def shape(self) -> tuple[int, int]:
        """That of theta."""
        return self.n_classes - 1, self.coordinates.size + 1

    @functools.cached_property
    def penalties(self) -> Array:
        """By column of theta. An unwanted intercept has no effect, and a penalty holds it at 0."""
        return np.append(not self.has_intercept, np.full(self.coordinates.size, self.penalty))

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
        hessian.flat[:: theta.size + 1] += np.resize(self.penalties, theta.size)
        return value, gradient, hessian

    @functools.cached_property
    def _short_blocks(self) -> Any:
        """Which stay in cache from the scores to the gradient."""
        cells = max(2**18, 64 * self.coordinates.design.width)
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
        pull = self.penalties * theta
        return Sums(value + float(np.vdot(pull, theta)) / 2, gradient + pull, hessian)


def _block_sums(
    coordinates: Coordinates, unit: float, theta: Array, with_hessian: bool, block: Block
) -> Sums:
    """`unit` is the intercept's feature: 1, or 0 if there is none."""
    X, centre = coordinates.of(block.X)
    codes, weights, xp = block.y, block.weights, namespace(block.y)
    with np.errstate(all="ignore"):  # a trial step may overflow
        levels = unit * theta[:, :1] - theta[:, 1:] @ centre[:, None]
        scores = beside(codes, theta[:, 1:]) @ X.T + beside(codes, levels)
        losses, errors, curvatures = (_binary if len(theta) == 1 else _multinomial)(scores, codes)
        if weights is not None:
            losses, errors = losses * weights, errors * weights
        totals = to_host(xp.sum(errors, axis=1, keepdims=True))
        gradient = np.concatenate([unit * totals, to_host(errors @ X) - totals * centre], axis=1)
        if not with_hessian:
            return Sums(float(xp.sum(losses)), gradient, 0.0)
        products = (
            _products(X, centre, unit, part if weights is None else part * weights)
            for part in curvatures
        )
        hessian = next(products) if len(theta) == 1 else _by_class(products, theta.shape)
    return Sums(float(xp.sum(losses)), gradient, hessian)


def _binary(scores: Any, codes: Any) -> tuple[Any, Any, Any]:
    """Each row's loss, its slopes by contrast, and p_k p_l for each pair of classes."""
    xp = namespace(scores)
    signs = 1 - 2 * xp.astype(codes, xp.float64)
    against = signs * scores[0, :]
    odds, is_wrong = xp.exp(-xp.abs(against)), against > 0
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    losses = xp.log1p(odds) + xp.where(is_wrong, against, 0.0)
    return losses, (signs * xp.where(is_wrong, likelier, rarer))[None, :], [rarer * likelier]


def _multinomial(scores: Any, codes: Any) -> tuple[Any, Any, Any]:
    """As `_binary`. The rival classes are summed apart, so that a tiny loss keeps its digits."""
    xp, count = namespace(scores), scores.shape[0] + 1
    ways = beside(codes, contrasts(count))
    is_own = xp.astype(beside(codes, np.arange(count)[:, None]) == codes, xp.float64)
    scores = ways @ scores
    scores -= xp.max(scores, axis=0)
    odds, own = xp.exp(scores), xp.sum(scores * is_own, axis=0)
    rivals = odds - odds * is_own
    against = xp.sum(rivals, axis=0)
    excess = against + xp.expm1(own)
    odds /= 1 + excess
    pairs = (odds[k, :] * odds[other, :] for k, other in combinations(range(count), 2))
    return xp.log1p(excess) - own, ways.T @ (rivals - is_own * against) / (1 + excess), pairs


def _products(X: Any, centre: Array, unit: float, weights: Any) -> Array:
    """Σ weight * v v', where v is `unit` and then row − centre."""
    moments = feature_moments(X, weights)
    mean = np.concatenate([[unit], moments.mean[0] - centre])
    products = moments.weight[0] * mean[:, None] * mean
    products[1:, 1:] += moments.scatter[0]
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
