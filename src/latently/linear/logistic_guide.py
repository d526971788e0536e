"""Stand-ins for logistic regression's Hessian, which guide the cheap steps.

The first takes every row to have the same probabilities. Where classes are told apart well, the
curvature soon lies in the few doubtful rows, so a long search renews it from those, class by class.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.linalg import rated_cholesky
from latently._core.moments import Moments
from latently._core.progress import Report
from latently._core.sparse import is_sparse
from latently.linear.logistic_loss import Loss
from latently.linear.logistic_sums import to_classes, to_contrasts

Solve = Callable[[Array], Array]  # multiplies a flat vector by the inverse of a stand-in

_FEWEST_STEPS, _FEWEST_BY_COLUMN = 10, 20  # before the first renewal
_MOST_CELLS = 2**25  # in all the classes' matrices
_PRODUCT_GAIN, _SPARSE_COST = 16, 6  # beside a dense pass, of a matrix product and a stored cell


def first_guess(loss: Loss, counts: Array, scatter: Array) -> Solve:
    """From the classes' weights, and the features' scatter matrix or its diagonal."""
    shares = counts / counts.sum()
    variance = shares[0] * shares[1] if len(shares) == 2 else (1 - shares @ shares) / loss.shape[0]
    first = variance * counts.sum()
    if scatter.ndim == 1:
        diagonal = np.append(first, variance * _evened(loss, scatter) + loss.penalty)
        inverse = np.tile(1 / np.where(diagonal > 0, diagonal, np.inf), loss.shape[0])
        return lambda vector: inverse * vector
    matrix = np.diag(np.append(first, loss.penalties[0, 1:]))
    matrix[1:, 1:] += variance * scatter
    upper = rated_cholesky(matrix)[0]
    return lambda vector: lapack.dpotrs(upper, vector.reshape(loss.shape).T)[0].T.ravel()


def _evened(loss: Loss, squares: Array) -> Array:
    """Where rows are few, their curvature is crowded into few directions.

    The steps stay within those, which is quickest, as long as the features are scaled alike.
    """
    return np.maximum(squares, np.median(squares) * len(squares) / len(loss.table))


class Renewal:
    """A new stand-in whenever the steps have cost twice as much as at the last one.

    It waits while the search looks set to reach `ftol` for less than a renewal would cost.
    """

    def __init__(self, loss: Loss, ftol: float, report: Report) -> None:
        self._ftol, self._report = ftol, report
        self._values: list[float] = []
        self._loss, table, size = loss, loss.table, loss.coordinates.size
        n_rows, by_row, cost = len(table), float(size), 1.0
        if is_sparse(table):
            by_row, cost = table.values.size / n_rows, _SPARSE_COST
        elif loss.coordinates.design.is_sparse and loss.coordinates.basis is None:
            by_row, cost = len(table.schema.names), _SPARSE_COST
        a_step = max(n_rows * by_row * cost, 1.0)
        self._is_joint = size**2 <= min(2 * a_step, _MOST_CELLS / loss.n_classes)
        products = n_rows * by_row**2 / (_PRODUCT_GAIN if cost == 1 else 1)
        steps = (products + size**3 / _PRODUCT_GAIN / 2) / a_step
        self._due = max(math.ceil(steps), _FEWEST_STEPS) if self._is_joint else _FEWEST_BY_COLUMN
        # With more than two classes a step is a matrix product too, and so gains as well.
        self._cost = steps * (2 if loss.n_classes > 2 else 1) if self._is_joint else 0.0

    def report(self, value: float) -> None:
        """Note the loss after a step, and pass it on."""
        self._values.append(value)
        self._report(value)

    def _is_nearly_done(self) -> bool:
        """If the gains go on shrinking as they have over the later half of the steps."""
        gains = -np.diff(self._values[len(self._values) // 2 :])
        early, late = gains[:2].mean(), gains[-2:].mean()
        if not 0 < late < early:
            return False
        ahead = late * (late / early) ** (self._cost / (len(gains) - 2))
        return bool(ahead < self._ftol * self._values[-1])

    def __call__(self, theta: Array, n_iter: int) -> Solve | None:
        if n_iter < self._due or self._is_nearly_done():
            return None
        loss, self._due = self._loss, 2 * self._due + _FEWEST_STEPS
        found = loss.doubtful_moments(theta.reshape(loss.shape), self._is_joint)
        solves = [solve for moments in found if (solve := self._of_class(moments)) is not None]
        if len(solves) < len(found):
            return None

        def solve_all(vector: Array) -> Array:
            by_class = zip(solves, to_classes(vector.reshape(loss.shape)), strict=True)
            return to_contrasts(np.array([solve(own) for solve, own in by_class])).ravel()

        return solve_all

    def _of_class(self, moments: Moments) -> Solve | None:
        """About the doubtful rows' own mean, where the intercept stands apart from the rest."""
        loss, weight = self._loss, float(moments.weight.flat[0])
        if not weight > 1e-100:
            return None
        mean, scatter = moments.mean[0], moments.scatter[0]
        if not loss.has_intercept:
            scatter = scatter + weight * (np.outer(mean, mean) if self._is_joint else mean**2)
            weight, mean = 1.0, np.zeros_like(mean)
        if self._is_joint:
            upper, condition = rated_cholesky(scatter + loss.penalty * np.eye(len(mean)))
            if condition > 1e14:
                return None
        else:
            diagonal = _evened(loss, scatter) + loss.penalty

        def solve(vector: Array) -> Array:
            pull = vector[1:] - mean * vector[0]
            coef = lapack.dpotrs(upper, pull)[0] if self._is_joint else pull / diagonal
            return np.append(vector[0] / weight - mean @ coef, coef)

        return solve
