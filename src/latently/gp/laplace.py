"""Laplace's approximation for classification.

The latent functions f (n, C) have the prior covariance K each. There is one for two classes, under
the logistic link, and otherwise one a class, under the softmax. At the mode, f = K @ a, with a the
slope of the log-likelihood. W is its curvature, and R = inv(K + inv(W)).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from latently._core.arrays import Array
from latently._core.linalg import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    log_determinant,
    solve_lower,
    threads_for,
)
from latently.gp.gram import add_to_diagonal, contract_lower
from latently.gp.kernels import Kernel
from latently.gp.solver import VALUE, Evidence, not_positive_definite

_MOST_FACTORISATIONS, _STEPS_A_FACTORISATION, _MOST_HALVINGS = 50, 8, 20


class _Point(NamedTuple):
    a: Array
    f: Array
    height: float  # the log posterior, less a constant


class Logistic:
    """The likelihood's curvature at f, for two classes."""

    link = staticmethod(expit)

    def __init__(self, K: Array, f: Array) -> None:
        self.probs = expit(f)
        self._weights = self.probs * expit(-f)
        self._roots = np.sqrt(self._weights)
        self._factor = _balanced_factor(K, self._roots[:, 0])
        self.log_det = log_determinant(self._factor)  # of I + K @ W

    @staticmethod
    def log_likelihood(f: Array, hits: Array) -> float:
        """Of the classes that `hits` marks with ones."""
        return float(log_expit(f * (2 * hits - 1)).sum())

    def times_w(self, values: Array) -> Array:
        """W @ values."""
        return self._weights * values

    def times_r(self, values: Array) -> Array:
        """R @ values."""
        return self._roots * cholesky_solve(self._factor, self._roots * values)

    def summed_r(self) -> Array:
        """The lower triangle of the sum of R's diagonal blocks."""
        return _weighted_inverse(self._factor.copy(), self._roots[:, 0])

    def explained(self, cross: Array) -> Array:
        """What the data take from the prior covariance of each row of `cross`, (m, C, C)."""
        loadings = solve_lower(self._factor, (cross * self._roots.T).T).T
        return np.vecdot(loadings, loadings)[:, None, None]

    def log_det_slopes(self, covs: Array) -> Array:
        """The derivative of `log_det` by f, from the posterior covariance at each row."""
        return covs[:, 0] * self._weights * (1 - 2 * self.probs)


class Softmax:
    """The same for more classes, at the cost of a matrix a class, and not of one C times as wide.

    With E_c = inv(K + diag(1 / probs_c)), the blocks of R are δ E_c - E_c @ inv(Σ E) @ E_d.
    """

    def __init__(self, K: Array, f: Array) -> None:
        self.probs, self.log_det = self.link(f), 0.0
        self._blocks, total = np.empty((f.shape[1], *K.shape)), np.zeros(K.shape)
        for block, roots in zip(self._blocks, np.sqrt(self.probs.T), strict=True):
            factor = _balanced_factor(K, roots)
            self.log_det += log_determinant(factor)
            lower = _weighted_inverse(factor, roots)
            total += lower
            np.add(lower, lower.T, out=block)
            np.fill_diagonal(block, lower.diagonal())
        self._factor = _factor_of(total)
        self.log_det += log_determinant(self._factor)

    @staticmethod
    def link(f: Array) -> Array:
        return np.exp(f - np.logaddexp.reduce(f, axis=1, keepdims=True))

    @staticmethod
    def log_likelihood(f: Array, hits: Array) -> float:
        return float(np.sum(hits * (f - np.logaddexp.reduce(f, axis=1, keepdims=True))))

    def times_w(self, values: Array) -> Array:
        return self.probs * (values - np.vecdot(self.probs, values)[:, None])

    def times_r(self, values: Array) -> Array:
        own = np.matvec(self._blocks, values.T)
        shared = cholesky_solve(self._factor, own.sum(axis=0)[:, None])[:, 0]
        return (own - self._blocks @ shared).T

    def summed_r(self) -> Array:
        total = self._blocks.sum(axis=0)
        for block in self._blocks:
            loadings = solve_lower(self._factor, block.T)
            total -= loadings.T @ loadings
        return np.tril(total)

    def explained(self, cross: Array) -> Array:
        loadings = cross @ self._blocks  # (C, m, n)
        own = np.vecdot(loadings, cross).T
        for block in loadings:
            block[:] = solve_lower(self._factor, block.T).T
        by_row = loadings.transpose(1, 0, 2)
        return own[:, :, None] * np.eye(len(loadings)) - by_row @ by_row.mT

    def log_det_slopes(self, covs: Array) -> Array:
        return self.times_w(np.linalg.diagonal(covs) - 2 * np.matvec(covs, self.probs))


def curvature_at(K: Array, f: Array) -> Logistic | Softmax:
    """The curvature that suits this number of latent functions."""
    return (Logistic if f.shape[1] == 1 else Softmax)(K, f)


def latent_covs(curvature: Logistic | Softmax, cross: Array, variances: Array) -> Array:
    """The posterior covariance at some rows, (m, C, C), from their prior ones with the data."""
    return variances[:, None, None] * np.eye(curvature.probs.shape[1]) - curvature.explained(cross)


class Laplace:
    """The approximate evidence as a function of the kernel. Each mode starts from the last."""

    def __init__(
        self, X: Array, codes: Array, n_classes: int, n_jobs: int | None, precision: float = 1e-10
    ) -> None:
        self._X, self._n_jobs, self._precision = X, n_jobs, precision
        self._hits = np.eye(n_classes)[codes, int(n_classes == 2) :]
        self._link = Logistic if n_classes == 2 else Softmax
        self.slopes = np.zeros(self._hits.shape)  # a
        self.mode = np.zeros(self._hits.shape)

    def __call__(self, kernel: Kernel, noise: Any, order: int) -> Evidence:
        with threads_for(len(self._X)):
            return self._evidence(kernel, order)

    def _evidence(self, kernel: Kernel, order: int) -> Evidence:
        K = kernel.gram(self._X, self._X)
        try:
            curvature, height = self._find_mode(K)
        except np.linalg.LinAlgError:
            raise not_positive_definite(kernel) from None
        value, a = height - 0.5 * curvature.log_det, self.slopes
        if order == VALUE:
            return Evidence(value)
        # The mode moves with the kernel too, and only the determinant feels that.
        pull = -0.5 * curvature.log_det_slopes(latent_covs(curvature, K, K.diagonal()))
        pull -= curvature.times_r(K @ pull)
        left, right = np.hstack([a + pull, a]), np.hstack([a, pull])
        slopes = contract_lower(kernel, self._X, left, right, curvature.summed_r(), self._n_jobs)
        return Evidence(value, np.append(slopes, 0.0))

    def _find_mode(self, K: Array) -> tuple[Logistic | Softmax, float]:
        """Newton's method. A factorisation costs O(n³), so each serves for several steps."""
        curvature = self._link(K, self.mode)
        pull = curvature.times_w(self.mode) + self._hits - curvature.probs
        zeros = np.zeros(pull.shape)
        point = _Point(zeros, zeros, self._height(zeros, zeros))
        point = self._step(K, curvature, point, pull) or point
        for _ in range(_MOST_FACTORISATIONS):
            for _ in range(_STEPS_A_FACTORISATION):
                if (following := self._step(K, curvature, point)) is None:
                    break
                point = following
            curvature = self._link(K, point.f)
            if (following := self._step(K, curvature, point)) is None:
                break
            point = following
        self.slopes, self.mode, self.curvature = point.a, point.f, curvature
        return curvature, point.height

    def _step(
        self, K: Array, curvature: Logistic | Softmax, point: _Point, pull: Any = None
    ) -> _Point | None:
        """A step that rises, halved if need be. None if there is none worth taking."""
        if pull is None:
            pull = self._hits - self._link.link(point.f) - point.a
        da = pull - curvature.times_r(K @ pull)
        df = K @ da
        if abs(df).max() <= self._precision * (1 + abs(point.f).max()):
            return None
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            a, f = point.a + share * da, point.f + share * df
            if (height := self._height(a, f)) >= point.height - 1e-13 * abs(point.height):
                return _Point(a, f, height)
        return None

    def _height(self, a: Array, f: Array) -> float:
        return self._link.log_likelihood(f, self._hits) - 0.5 * float(np.sum(a * f))


def _balanced_factor(K: Array, roots: Array) -> Array:
    """The Cholesky factor of I + √W K √W, whose eigenvalues are all at least 1."""
    matrix = K * roots
    matrix *= roots[:, None]
    return _factor_of(add_to_diagonal(matrix, 1.0))


def _factor_of(matrix: Array) -> Array:
    if (factor := cholesky(matrix)) is None:
        raise np.linalg.LinAlgError
    return factor


def _weighted_inverse(factor: Array, roots: Array) -> Array:
    inverse = cholesky_inverse(factor)
    inverse *= roots
    inverse *= roots[:, None]
    return inverse
