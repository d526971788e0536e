"""Laplace's approximation for classification.

The latent functions f (n, C) have the prior covariance K each. There is one for two classes, under
the logistic link, and otherwise one a class, under the softmax. At the mode, f = K @ a, with a the
slope of the log-likelihood. W is its curvature, and R = inv(K + inv(W)).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from latently._core.arrays import Array, divide
from latently._core.cached import cached_property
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
from latently.gp.space import Space

_MOST_FACTORISATIONS, _STEPS_A_FACTORISATION = 50, 8
_SHARES = [0.5**halvings for halvings in range(20)]


class _Point(NamedTuple):
    a: Array
    f: Array
    height: float  # the log posterior, less a constant


class Logistic:
    """The likelihood's curvature at f, for two classes."""

    link = staticmethod(expit)

    def __init__(self, K: Array, f: Array) -> None:
        self.probs = expit(f)
        self._roots = np.sqrt(self.probs * expit(-f))
        self._factor = _balanced_factor(K, self._roots[:, 0])
        self.log_det = log_determinant(self._factor)  # of I + K @ W

    @staticmethod
    def log_likelihood(f: Array, hits: Array) -> float:
        """Of the classes that `hits` marks with ones."""
        return float(log_expit(f * (2 * hits - 1)).sum())

    @staticmethod
    def times_w(probs: Array, values: Array) -> Array:
        """W @ values, where the classes have these probabilities."""
        return probs * (1 - probs) * values

    def times_r(self, values: Array) -> Array:
        """R @ values."""
        return self._roots * cholesky_solve(self._factor, self._roots * values)

    def log_det_slopes(self) -> tuple[Array, Array]:
        """Of `log_det`: by K, the lower triangle of the sum of R's diagonal blocks, and by f."""
        inverse = cholesky_inverse(self._factor.copy())
        by_f = (1 - inverse.diagonal()[:, None]) * (1 - 2 * self.probs)
        return _weighted(inverse, self._roots[:, 0]), by_f

    def explained(self, cross: Array) -> Array:
        """What the data take from the prior covariance of each row of `cross`, (m, C, C)."""
        loadings = solve_lower(self._factor, (cross * self._roots.T).T).T
        return np.vecdot(loadings, loadings)[:, None, None]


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
            lower = _weighted(cholesky_inverse(factor), roots)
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
        return float(np.vdot(hits, f - np.logaddexp.reduce(f, axis=1, keepdims=True)))

    @staticmethod
    def times_w(probs: Array, values: Array) -> Array:
        return probs * (values - np.vecdot(probs, values)[:, None])

    def times_r(self, values: Array) -> Array:
        own = np.matvec(self._blocks, values.T)
        shared = cholesky_solve(self._factor, own.sum(axis=0)[:, None])[:, 0]
        return (own - self._blocks @ shared).T

    @cached_property
    def _whitened(self) -> Array:
        """G_c = inv(M) @ E_c for each class, transposed, where M @ M.T = Σ E."""
        stacked = self._blocks.reshape(-1, len(self._factor))
        return solve_lower(self._factor, stacked.T).T.reshape(self._blocks.shape)

    def log_det_slopes(self) -> tuple[Array, Array]:
        by_k = np.tril(self._blocks.sum(axis=0) - sum(g @ g.T for g in self._whitened))
        diagonals = np.linalg.diagonal(self._blocks) - np.vecdot(self._whitened, self._whitened)
        # Each probability times the posterior variance of its f about their weighted mean.
        shares = 1 - self.probs - divide(diagonals.T, self.probs, 1.0)
        return by_k, shares - self.probs * shares.sum(axis=1, keepdims=True)

    def explained(self, cross: Array) -> Array:
        loadings = (cross @ self._whitened).transpose(1, 0, 2)  # (m, C, n)
        products = np.vecdot(loadings[:, :, None], loadings[:, None])
        # As Σ G = M.T, the products of a class add up to its k.T @ E_c @ k.
        return products.sum(axis=2, keepdims=True) * np.eye(len(self._blocks)) - products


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

    def errors(self, fit: Space) -> Array:
        """The classes as zeros and ones, less their probabilities at the mode, (n, C)."""
        self(fit.kernel, 0.0, VALUE)
        return self.slopes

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
        by_k, by_f = curvature.log_det_slopes()
        pull = 0.5 * (curvature.times_r(K @ by_f) - by_f)
        left, right = np.hstack([a + pull, a]), np.hstack([a, pull])
        slopes = contract_lower(kernel, self._X, left, right, by_k, self._n_jobs)
        return Evidence(value, np.append(slopes, 0.0))

    def _find_mode(self, K: Array) -> tuple[Logistic | Softmax, float]:
        """Newton's method. A factorisation costs O(n³), so each serves for several steps."""
        curvature = self._link(K, self.mode)
        pull = curvature.times_w(curvature.probs, self.mode) + self._hits - curvature.probs
        zeros = np.zeros(pull.shape)
        point = _Point(zeros, zeros, self._height(zeros, zeros))
        point = self._step(point, *_newton(K, curvature, pull)) or point
        for n_factorisations in range(_MOST_FACTORISATIONS):
            start, point = point, self._climb(K, curvature, point)
            if point is start and n_factorisations:
                break
            curvature = self._link(K, point.f)
        self.slopes, self.mode, self.curvature = point.a, point.f, curvature
        return curvature, point.height

    def _climb(self, K: Array, curvature: Logistic | Softmax, point: _Point) -> _Point:
        """Conjugate gradients, for which an older curvature is the preconditioner."""
        last = None
        for _ in range(_STEPS_A_FACTORISATION):
            probs = self._link.link(point.f)
            pull = self._hits - probs - point.a
            da, df = _newton(K, curvature, pull)
            if abs(df).max() <= self._precision * (1 + abs(point.f).max()):
                break
            rise = np.vdot(pull, df)
            if last is not None:
                last_pull, last_rise, last_da, last_df = last
                share = max(rise - np.vdot(last_pull, df), 0.0) / last_rise  # Polak and Ribière's
                da, df = da + share * last_da, df + share * last_df
            last = pull, rise, da, df
            bend = np.vdot(df, da + self._link.times_w(probs, df))
            length = np.vdot(pull, df) / bend if bend > 0 and rise > 0 else 0.0
            if not length or (following := self._step(point, length * da, length * df)) is None:
                break
            point = following
        return point

    def _step(self, point: _Point, da: Array, df: Array) -> _Point | None:
        """A step that rises, halved if need be. None if there is none."""
        for share in _SHARES:
            a, f = point.a + share * da, point.f + share * df
            if (height := self._height(a, f)) >= point.height - 1e-13 * abs(point.height):
                return _Point(a, f, height)
        return None

    def _height(self, a: Array, f: Array) -> float:
        return self._link.log_likelihood(f, self._hits) - 0.5 * float(np.vdot(a, f))


def _newton(K: Array, curvature: Logistic | Softmax, pull: Array) -> tuple[Array, Array]:
    """The changes in a and in f that answer this slope by f."""
    da = pull - curvature.times_r(K @ pull)
    return da, K @ da


def _balanced_factor(K: Array, roots: Array) -> Array:
    """The Cholesky factor of I + √W K √W, whose eigenvalues are all at least 1."""
    matrix = K * roots
    matrix *= roots[:, None]
    return _factor_of(add_to_diagonal(matrix, 1.0))


def _factor_of(matrix: Array) -> Array:
    if (factor := cholesky(matrix)) is None:
        raise np.linalg.LinAlgError
    return factor


def _weighted(matrix: Array, roots: Array) -> Array:
    """The same matrix, with its rows and its columns multiplied in place."""
    matrix *= roots
    matrix *= roots[:, None]
    return matrix
