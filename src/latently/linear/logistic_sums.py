"""What one block of rows adds to logistic regression's loss and its derivatives.

Parameters `theta` have a row for each of the K − 1 contrasts between classes. The first column is
the score at the centre of the features, and the rest are coefficients. A block takes them
`to_classes`, as `lines`, and gives its sums in that form, so that a pass converts only once.
"""

import functools
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from latently._core.arrays import Array, divide
from latently._core.devices import as_float64, beside, is_on_device, namespace, to_host
from latently._core.moments import Moments
from latently._core.scatter import sums_about
from latently._core.table import Block, even_spans
from latently.linear.features import Features, column_spreads, dense, feature_moments
from latently.linear.logistic_loops import binary_pass, multinomial_pass

_FEW_FEATURES, _SLIGHT_WORK = 12, 2**17
_FEW_CLASSES = 128  # up to which a product with the contrasts is quicker than running sums


@functools.cache
def contrasts(n_classes: int) -> Array:
    """Class scores from the rows of theta, (K, K − 1).

    Two classes score 0 and z. More have scores that sum to zero, and orthonormal contrasts, so that
    theta's penalty is that of every class's coefficients.
    """
    return np.array([[0.0], [1.0]]) if n_classes == 2 else scipy.linalg.helmert(n_classes).T


def to_classes(theta: Array) -> Array:
    """`contrasts` @ theta, without the zeros of the first of two classes."""
    if len(theta) < _FEW_CLASSES:
        return theta if len(theta) == 1 else contrasts(len(theta) + 1) @ theta
    # Helmert's contrast k sets the first k classes against the next.
    k, lines = np.arange(1.0, len(theta) + 1)[:, None], np.zeros((len(theta) + 1, theta.shape[1]))
    scaled = theta / np.sqrt(k * (k + 1))
    np.cumsum(scaled[::-1], axis=0, out=lines[-2::-1])
    lines[1:] -= k * scaled
    return lines


def to_contrasts(lines: Array) -> Array:
    """The transpose of `to_classes`."""
    if len(lines) <= _FEW_CLASSES:
        return lines if len(lines) == 1 else contrasts(len(lines)).T @ lines
    k = np.arange(1.0, len(lines))[:, None]
    return (np.cumsum(lines[:-1], axis=0) - k * lines[1:]) / np.sqrt(k * (k + 1))


@dataclass(frozen=True)
class Coordinates:
    """Parameters multiply (features − centre) @ basis."""

    design: Features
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
        if self.basis is None and self.design.is_sparse:
            return self.design.about(X, self.centre)
        X = self.design.expand(X)
        if self.basis is None and is_fused and isinstance(X, np.ndarray):
            return X, self.centre
        if self.basis is None and not self.is_far:
            return X if scipy.sparse.issparse(X) else as_float64(X), self.centre
        X = dense(X)
        X = as_float64(X) - beside(X, self.centre)
        return X if self.basis is None else X @ beside(X, self.basis), np.zeros(self.size)


class LossSums(NamedTuple):
    """What a block adds to the loss. Its derivatives are by class."""

    value: float
    gradient: Array
    hessian: Any

    def __add__(self, other: Any) -> "LossSums":
        return LossSums(*(left + right for left, right in zip(self, other, strict=True)))


def block_sums(
    coordinates: Coordinates, unit: float, lines: Array, with_hessian: bool, block: Block
) -> LossSums:
    """`unit` is the intercept's feature: 1, or 0 if there is none."""
    is_fused = len(lines) == 1 and not is_on_device(block.X)
    X, centre = coordinates.of(block.X, is_fused)
    if is_fused and len(centre):
        value, slopes, curvature = binary_pass(
            X, centre, unit * lines[0, 0], lines[0, 1:], block.y, block.weights
        )
        gradient, shares = slopes[None], None
    else:
        with np.errstate(all="ignore"):  # a trial step may overflow
            value, gradient, shares = _by_products(X, centre, unit, lines, block)
    gradient[:, 0] *= unit
    if not with_hessian:
        return LossSums(value, gradient, 0.0)
    if shares is None:
        return LossSums(value, gradient, _products(X, centre, unit, curvature))
    hessian = _by_class(X, centre, unit, shares, block.weights)
    return LossSums(value, gradient, hessian[1, 1] if len(lines) == 1 else hessian)


def doubtful_moments(
    coordinates: Coordinates, unit: float, lines: Array, is_joint: bool, block: Block
) -> list[Moments]:
    """The coordinates' moments under each class's p (1 − p). Two classes have the same."""
    X, centre = coordinates.of(block.X)
    shares = _by_products(X, centre, unit, lines, block)[2][-len(lines) :, :]
    doubts = shares * (1 - shares) * block.row_weights
    if not is_joint and len(lines) > 1 and isinstance(X, np.ndarray):
        return _all_spreads(X - centre, doubts)
    of_class = feature_moments if is_joint else column_spreads
    found = (of_class(X, doubts[k, :]) for k in range(len(lines)))
    return [Moments(own.weight, own.mean - centre, own.scatter) for own in found]


def _all_spreads(rows: Array, weights: Array) -> list[Moments]:
    """`column_spreads` under each row of weights. Centring afterwards is enough for a guide."""
    totals, sums = weights.sum(axis=1, keepdims=True), weights @ rows
    means = divide(sums, totals)
    squares = np.maximum(weights @ np.square(rows) - sums * means, 0.0)
    parts = np.stack([np.broadcast_to(totals, means.shape), means, squares], axis=1)
    return [Moments(*own[:, None]) for own in parts]


def _by_products(
    X: Any, centre: Array, unit: float, lines: Array, block: Block
) -> tuple[float, Array, Any]:
    """The loss, its gradient, and the probabilities (K, n), on any device."""
    codes, weights = block.y, block.weights
    every = contrasts(2) @ lines if len(lines) == 1 else lines
    coef = every[:, 1:]
    scores = beside(codes, coef) @ X.T
    scores += beside(codes, unit * every[:, :1] - coef @ centre[:, None])
    if is_on_device(scores):
        value, errors, shares = _softmax(scores, codes, weights)
    else:
        shares = np.ascontiguousarray(scores)
        value, errors = multinomial_pass(shares, codes, weights)
    errors = errors[-len(lines) :, :]
    totals = to_host(namespace(errors).sum(errors, axis=1, keepdims=True))
    return value, np.hstack([totals, to_host(errors @ X) - totals * centre]), shares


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
    if isinstance(X, np.ndarray) and len(centre):
        total, (sums, squares) = weights.sum(), sums_about(centre, X, weights)
    else:
        moments = feature_moments(X, weights)
        total, gap = moments.weight[0], moments.mean[0] - centre
        sums, squares = total * gap, moments.scatter[0] + np.outer(total * gap, gap)
    products = np.empty((len(centre) + 1, len(centre) + 1))
    products[0, 0], products[1:, 1:] = unit * total, squares
    products[0, 1:] = products[1:, 0] = unit * sums
    return products


def _by_class(X: Any, centre: Array, unit: float, shares: Any, weights: Any) -> Array:
    """The Hessian (K, K, terms, terms), from the probabilities (K, n).

    diag(p) − p p' has −p_k p_l off its diagonal, and rows that sum to zero. So it follows from sums
    over pairs of classes, in which nothing cancels.
    """
    count, size = shares.shape[0], len(centre) + 1
    is_slight = size <= _FEW_FEATURES or X.shape[0] * size**2 <= _SLIGHT_WORK
    if is_slight and isinstance(X, np.ndarray):
        hessian = -_all_pairs(X, centre, unit, shares if weights is None else shares * weights**0.5)
    else:
        hessian = np.empty((count, count, size, size))
        for k, other in combinations(range(count), 2):
            pair = shares[k, :] * shares[other, :] * (1.0 if weights is None else weights)
            hessian[k, other] = hessian[other, k] = -_products(X, centre, unit, pair)
    own = np.arange(count)
    hessian[own, own] = 0.0
    hessian[own, own] = -hessian.sum(axis=1)
    return hessian


def _all_pairs(X: Array, centre: Array, unit: float, factors: Array) -> Array:
    """`_products` under each pair of `factors`, at once: more arithmetic, but far fewer calls."""
    count, size = len(factors), len(centre) + 1
    terms = np.empty((size, len(X)))
    terms[0], terms[1:] = unit, (X - centre).T
    products = np.zeros((count * size, count * size))
    for rows in even_spans(len(X), 1024):
        scaled = (factors[:, None, rows] * terms[:, rows]).reshape(count * size, -1)
        products += scaled @ scaled.T
    return products.reshape(count, size, count, size).transpose(0, 2, 1, 3)
