"""The exact solver: one Cholesky factorisation of the n x n covariance."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.devices import beside, namespace, to_host
from latently._core.linalg import (
    cholesky,
    cholesky_inverse,
    invert_lower,
    log_determinant,
    safe_threads_for,
    solve_lower,
    threads_for,
)
from latently._core.workers import Workers
from latently.gp.gram import contract_lower, derivatives_times, lower_gram, zeros_beside
from latently.gp.kernels import Kernel
from latently.gp.kernels.loops import mirror
from latently.gp.solver import (
    CURVATURE,
    NOISE_FLOORS,
    VALUE,
    Evidence,
    Level,
    Objective,
    Rows,
    Spread,
    gaussian_evidence,
    not_positive_definite,
    prior_spread,
    squares,
)


class DensePosterior:
    """The function given the rows. `noise` is one variance, or one a row.

    `known` is the posterior given the first of these rows, whose factor is then only extended.
    """

    def __init__(
        self,
        kernel: Kernel,
        noise: Any,
        rows: Rows,
        n_jobs: int | None,
        known: "DensePosterior | None" = None,
    ) -> None:
        self.kernel, self.rows, self._n_jobs = kernel, rows, n_jobs
        self._asked_noise = beside(rows.X, noise)
        self._factor = self._factorise(known)
        self._whitened = solve_lower(self._factor, rows.sides)
        whitened = to_host(self._whitened)
        self.level = Level.of(whitened[:, -1] @ whitened, rows.fits_level)
        self._errors = self.level.removed(whitened)
        misfit = float(np.vdot(self._errors, self._errors))
        shape = rows.residuals.shape
        self.evidence = gaussian_evidence(misfit, log_determinant(self._factor), *shape)

    @property
    def width(self) -> int:
        """The cells of work that a predicted row takes."""
        return self.rows.X.shape[0]

    @property
    def objective(self) -> Objective:
        """The same rows' evidence at other hyperparameters."""
        return partial(dense_evidence, self.rows, self._n_jobs)

    def _factorise(self, known: "DensePosterior | None") -> Any:
        X, xp = self.rows.X, namespace(self.rows.X)
        variances = self.kernel.variances(X)
        if xp.count_nonzero(variances > 0) < X.shape[0]:  # there, other rows must give the floor
            variances = xp.where(variances > 0, variances, float(xp.max(variances)) or 1.0)
        for floor in NOISE_FLOORS:
            self._floor, self._noise = floor, xp.maximum(floor * variances, self._asked_noise)
            if known is not None and known._floor == floor:
                factor = self._extend(known._factor)
            else:
                factor = cholesky(lower_gram(self.kernel, X, self._noise, self._n_jobs))
            if factor is not None:
                return factor
        raise not_positive_definite(self.kernel)

    def _extend(self, old: Any) -> Any:
        X, n = self.rows.X, old.shape[0]
        links = solve_lower(old, self.kernel.gram(X[n:, :], X[:n, :]).T)
        own = lower_gram(self.kernel, X[n:, :], self._noise[n:], self._n_jobs)
        if (corner := cholesky(own - squares(links, "covariance"))) is None:
            return None
        factor = zeros_beside(X, X.shape[0], X.shape[0])
        factor[:n, :n], factor[n:, :n], factor[n:, n:] = old, links.T, corner
        return factor

    @cached_property
    def _weights(self) -> Any:
        """inv(covariance) @ sides."""
        return solve_lower(self._factor, self._whitened, transposed=True)

    @cached_property
    def _pulls(self) -> Any:
        """inv(covariance) @ the residuals less their level."""
        return solve_lower(self._factor, beside(self.rows.X, self._errors), transposed=True)

    def predict(self, X: Any, spread: Spread) -> tuple[Any, Any]:
        """The function's mean (m, outputs), and its variance (m,) or covariance (m, m)."""
        cross = self.kernel.gram(X, self.rows.X)
        if spread == "none":
            return self.level.complete(cross @ self._weights, None)
        # NumPy's BLAS has threads of its own, which once woken would spin beside SciPy's.
        with Workers(1):
            fits = cross @ self._weights
        loadings, prior = solve_lower(self._factor, cross.T), prior_spread(self.kernel, X, spread)
        if spread == "variance" or not isinstance(prior, np.ndarray):
            return self.level.complete(fits, prior - squares(loadings, spread))
        with safe_threads_for(len(prior)):
            mirror(left := blas.dsyrk(-1.0, loadings, 1.0, prior.T, trans=1, overwrite_c=True).T)
        return self.level.complete(fits, left)

    def errors(self) -> Array:
        """The residuals less the function's mean at their rows."""
        return to_host(self._noise[:, None] * self._pulls)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each residual's mean and variance given the other rows."""
        weights = to_host(self._weights)
        precisions = to_host(squares(invert_lower(self._factor), "variance"))
        precisions = precisions - self.level.variance * weights[:, -1] ** 2
        errors = self.level.removed(weights) / precisions[:, None]
        return to_host(self.rows.residuals) - errors, 1 / precisions

    def average_information(self) -> Array:
        """The mean of the observed and the expected information, which costs only O(n²).

        With a = inv(covariance) @ residuals, it is ½ (∂K a).T @ inv(covariance) @ (∂K a). The
        first output stands for them all.
        """
        X, count = self.rows.X, self.rows.residuals.shape[1]
        weights = self._pulls[:, 0]
        by_kernel = derivatives_times(self.kernel, X, weights, self._n_jobs)
        moves = beside(X, np.column_stack([by_kernel, to_host(self._asked_noise * weights)]))
        return 0.5 * count * to_host(squares(solve_lower(self._factor, moves), "covariance"))

    def spend_on_gradient(self) -> Array:
        """The evidence's gradient. It takes the factor's memory, so nothing else works after."""
        X, xp, count = self.rows.X, namespace(self.rows.X), self.rows.residuals.shape[1]
        weights = self._pulls / count**0.5
        may_compile = all(part.may_compile for part in self.kernel.parts)
        inverse = cholesky_inverse(self._factor, may_compile=may_compile)
        del self._factor
        by_variance = 0.5 * (xp.vecdot(weights, weights) - xp.linalg.diagonal(inverse))
        by_kernel = contract_lower(self.kernel, X, weights, weights, inverse, self._n_jobs)
        if xp.count_nonzero(is_floored := self._noise > self._asked_noise):
            on_floor = xp.where(is_floored, by_variance, 0.0)  # where the noise follows the kernel
            by_kernel += self.kernel.contract_variances(X, self._floor * on_floor)
            by_variance = by_variance - on_floor
        return count * np.concatenate([by_kernel, [float(by_variance @ self._noise)]])


def dense_evidence(
    rows: Rows, n_jobs: int | None, kernel: Kernel, noise: Any, order: int
) -> Evidence:
    """The evidence and its gradient, in one n x n array on the host."""
    with threads_for(rows.X.shape[0]):
        posterior = DensePosterior(kernel, noise, rows, n_jobs)
        curvature = posterior.average_information() if order == CURVATURE else None
        gradient = posterior.spend_on_gradient() if order > VALUE else None
    return posterior.evidence._replace(gradient=gradient, curvature=curvature)
