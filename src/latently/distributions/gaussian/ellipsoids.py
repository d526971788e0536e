"""K centres with their covariances, in the two layouts that the loops know: dense and diagonal."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from latently._core import quadratic
from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.jit import compiled
from latently._core.moments import Moments
from latently._core.quadratic import NO_FILLS, Fills, has_gaps
from latently._core.simd import padded
from latently.distributions.gaussian.gaps import Conditioner
from latently.distributions.gaussian.pooled import Pooled

_LOG_2_PI = math.log(2 * math.pi)
# An eigenvalue of a correlation matrix is lost in rounding below this, times the dimension.
_RESOLVABLE = 1e-14
_MOST_INFLATION = 1e4  # a column's variance, over what the other columns leave of it
_LARGEST_BY_LOOPS = 48  # columns; calling LAPACK on smaller matrices costs more than the work
_LARGEST_COLOURED = 24  # columns; beyond it, gathering each component's rows for BLAS pays


class Measured(NamedTuple):
    """A block, as seen from each component."""

    values: Array  # (n, K): offset + factor * the squared distance over observed cells
    gap_terms: Array | None  # (n, K): what missing cells add to the log normaliser
    fills: Fills


class Dense:
    """Means (K, d) and covariance matrices (K, d, d), or one matrix (1, d, d) for all."""

    def __init__(self, means: Array, covariances: Array) -> None:
        self.means, self.covariances = means, covariances
        count, size = covariances.shape[:2]
        self.whiteners = np.zeros((count, padded(size, quadratic.TILE), size))
        self.log_normalizers = np.empty(count)
        self.factors, self._precision_diagonals = (
            np.zeros(covariances.shape),
            np.zeros((count, size)),
        )
        if size > _LARGEST_BY_LOOPS:
            self.factors = np.linalg.cholesky(covariances)
            self.whiteners[:, :size] = [dtrtri(factor.T)[0].T for factor in self.factors]
            pivots = self.whiteners.diagonal(axis1=1, axis2=2)
            self.log_normalizers = (np.log(pivots) - 0.5 * _LOG_2_PI).sum(axis=1)
            self._precision_diagonals = (self.whiteners**2).sum(axis=1)
        elif not _factorize(
            np.ascontiguousarray(covariances),
            self.factors,
            self.whiteners,
            self.log_normalizers,
            self._precision_diagonals,
        ):
            raise np.linalg.LinAlgError("A covariance matrix is not positive definite.")
        self._is_shared = count < len(means)
        if self._is_shared:
            self.log_normalizers = self.log_normalizers.repeat(len(means))

    @property
    def variances(self) -> Array:
        """Of each column, (K, d)."""
        own = self.covariances.diagonal(0, 1, 2)
        return own.repeat(len(self.means), axis=0) if self._is_shared else own

    @cached_property
    def precisions(self) -> Array:
        """The inverse covariances, (K, d, d)."""
        own = self.whiteners.mT @ self.whiteners
        return np.broadcast_to(own, (len(self.means), *own.shape[1:])) if self._is_shared else own

    @cached_property
    def _conditioner(self) -> Conditioner:
        return Conditioner(self.means, self.precisions)

    @cached_property
    def _pooled(self) -> Pooled | None:
        return Pooled.if_quicker(self.means, self.whiteners, self.covariances[0].diagonal())

    def _pooled_for(self, X: Array, gap_terms: Array | None) -> Pooled | None:
        is_plain = self._is_shared and gap_terms is None and isinstance(X, np.ndarray)
        return self._pooled if is_plain else None

    def measure(self, X: Array, offsets: Array, factor: float) -> Measured:
        """Squared Mahalanobis distances, which are least with each gap at its conditional mean."""
        fills, gap_terms = self._conditioner.condition(X) if has_gaps(X) else (NO_FILLS, None)
        if pooled := self._pooled_for(X, gap_terms):
            return Measured(pooled.norms(X, offsets, factor), None, fills)
        values = quadratic.whitened_norms(X, self.means, self.whiteners, offsets, factor, fills)
        return Measured(values, gap_terms, fills)

    def moments(self, X: Array, measured: Measured, weights: Array, gap_weights: Array) -> Moments:
        """Expected moments. The spread of the missing cells counts with `gap_weights`."""
        pooled = self._pooled_for(X, measured.gap_terms)
        if pooled and (moments := pooled.moments(X, weights)):
            return moments
        totals, means, scatters = quadratic.scatter(X, weights, self.means, measured.fills)
        if measured.gap_terms is not None:
            scatters += self._conditioner.spread(X, measured.fills, gap_weights)[1]
        return Moments(totals, means, scatters)

    def summed_log_density(self, moments: Moments) -> float | None:
        """Of the complete rows that have these moments. None if their rounding would show."""
        if (self._precision_diagonals * self.covariances.diagonal(0, 1, 2)).max() > _MOST_INFLATION:
            return None
        distances = np.vdot(self.precisions, moments.scatter_about(self.means))
        return float(moments.weight @ self.log_normalizers - 0.5 * distances)

    def conditional_moments(self, X: Array) -> tuple[Array, Array]:
        """Mean and variance of each missing cell, both (gaps, K)."""
        fills, count = self._conditioner.condition(X).fills, len(self.means)
        variances, _ = self._conditioner.spread(X, fills, np.zeros((len(X), count)))
        return fills.values[:, :count], variances

    def marginal(self, component: int, columns: Array) -> Array:
        """One component's covariance matrix over some of the columns."""
        return self.covariances[component % len(self.covariances)][np.ix_(columns, columns)]

    def colour(self, noise: Array, components: Array) -> Array:
        """Standard normal rows, given their components' covariances."""
        if len(self.factors) == 1:
            return noise @ self.factors[0].T
        if noise.shape[1] <= _LARGEST_COLOURED and noise.flags.c_contiguous:
            _colour(self.factors, components.astype(np.intp), noise)
            return noise
        for component, factor in enumerate(self.factors):
            rows = np.flatnonzero(components == component)
            noise[rows] = noise[rows] @ factor.T
        return noise

    def clears(self, floor: Array) -> bool:
        """A quick test that is passed only if every covariance lies above the floor."""
        diagonals = self._precision_diagonals
        near_rounding = np.vdot(diagonals, self.covariances.diagonal(0, 1, 2))
        near_rounding *= _RESOLVABLE * len(floor)
        return bool(near_rounding + sum(diagonals.dot(floor).tolist()) < 0.5)

    def heights(self, floor: Array) -> Array:
        """The variance along each principal direction, in units of the floor, (K, d)."""
        return np.broadcast_to(heights(self.covariances, floor), self.means.shape)

    def thinness(self, shares: Array) -> Array:
        """Each component's least variance in any direction, relative to the average's, (K,)."""
        if len(self.covariances) == 1:
            return np.ones(len(self.means))
        average = np.tensordot(shares, self.covariances, 1)
        return 1 / np.linalg.eigvalsh(self.whiteners @ average @ self.whiteners.mT)[:, -1]


@compiled
def _factorize(
    covariances: Array, factors: Array, whiteners: Array, log_normalizers: Array, diagonals: Array
) -> bool:
    """Cholesky factors L and their inverses W, with the normalisers and the diagonal of W'W."""
    for k in range(len(whiteners)):
        log_normalizers[k] = 0.0
        for i in range(covariances.shape[1]):
            for j in range(i + 1):
                rest = covariances[k, i, j]
                for c in range(j):
                    rest -= factors[k, i, c] * factors[k, j, c]
                if j == i and not rest > 0:
                    return False
                factors[k, i, j] = rest / factors[k, j, j] if j < i else math.sqrt(rest)
            whiteners[k, i, i] = 1.0
            for c in range(i):
                for j in range(c + 1):
                    whiteners[k, i, j] -= factors[k, i, c] * whiteners[k, c, j]
            for j in range(i + 1):
                whiteners[k, i, j] /= factors[k, i, i]
                diagonals[k, j] += whiteners[k, i, j] ** 2
            log_normalizers[k] -= math.log(factors[k, i, i]) + 0.5 * _LOG_2_PI
    return True


@compiled
def _colour(factors: Array, components: Array, rows: Array) -> None:
    size = rows.shape[1]
    for r in range(len(rows)):
        k = np.uintp(components[r])
        for back in range(size):  # from the last cell, as each needs those before it
            i, total = np.uintp(size - 1 - back), 0.0
            for j in range(size - back):
                total += factors[k, i, j] * rows[r, j]
            rows[r, i] = total


def resolvable(covariances: Array, floor: Array) -> Array:
    """The floor, raised where rounding in a covariance matrix would swamp it, (K, d)."""
    return np.maximum(floor, _RESOLVABLE * len(floor) * covariances.diagonal(axis1=1, axis2=2))


def heights(covariances: Array, floor: Array) -> Array:
    """The eigenvalues of covariance matrices relative to diag(floor), (K, d)."""
    scale = np.sqrt(resolvable(covariances, floor))
    return np.linalg.eigvalsh(covariances / scale[:, :, None] / scale[:, None, :])


def raised_to_floor(covariances: Array, floor: Array) -> Array:
    """The likeliest matrices that exceed diag(floor): eigenvalues relative to it, clipped at 1."""
    scale = np.sqrt(resolvable(covariances, floor))
    outer = scale[:, :, None] * scale[:, None, :]
    relative, axes = np.linalg.eigh(covariances / outer)
    lift = axes * np.sqrt(np.maximum(1 - relative, 0))[:, None, :]
    return covariances + outer * (lift @ lift.mT)


class Diagonal:
    """Means and variances, both (K, d). The methods are those of `Dense`."""

    def __init__(self, means: Array, variances: Array) -> None:
        self.means = means
        self.variances = variances if variances.shape == means.shape else variances + 0 * means
        self.whiteners, self.log_normalizers = self.variances.copy(), np.empty(len(means))
        _invert_roots(self.whiteners, self.log_normalizers)

    @cached_property
    def _log_widths(self) -> Array:
        return 0.5 * _LOG_2_PI - np.log(self.whiteners)

    @property
    def precisions(self) -> Array:
        return 1 / self.variances

    def measure(self, X: Array, offsets: Array, factor: float) -> Measured:
        gappy = has_gaps(X)
        values = quadratic.scaled_norms(X, gappy, self.means, self.whiteners, offsets, factor)
        return Measured(values, (self._log_widths @ np.isnan(X).T).T if gappy else None, NO_FILLS)

    def moments(self, X: Array, measured: Measured, weights: Array, gap_weights: Array) -> Moments:
        # Columns are independent, so missing cells drop out exactly.
        gappy = measured.gap_terms is not None
        return Moments(*quadratic.column_scatter(X, gappy, weights, self.means))

    def summed_log_density(self, moments: Moments) -> float:
        distances = (moments.scatter_about(self.means) / self.variances).sum()
        return -float((moments.weight * self._log_widths).sum() + 0.5 * distances)

    def conditional_moments(self, X: Array) -> tuple[Array, Array]:
        columns = np.nonzero(np.isnan(X))[1]
        return self.means.T[columns], self.variances.T[columns]

    def marginal(self, component: int, columns: Array) -> Array:
        return np.diag(self.variances[component, columns])

    def colour(self, noise: Array, components: Array) -> Array:
        noise /= self.whiteners.take(components, axis=0)
        return noise

    def clears(self, floor: Array) -> bool:
        return everywhere(self.variances > 2 * floor)

    def heights(self, floor: Array) -> Array:
        return self.variances / floor

    def thinness(self, shares: Array) -> Array:
        return (self.variances / (shares @ self.variances)).min(axis=1)


@compiled
def _invert_roots(variances: Array, log_normalizers: Array) -> None:
    """`_factorize` for independent columns, in place."""
    for k in range(len(variances)):
        total = 0.0
        for j in range(variances.shape[1]):
            total += math.log(variances[k, j]) + _LOG_2_PI
            variances[k, j] = 1 / math.sqrt(variances[k, j])
        log_normalizers[k] = -0.5 * total
