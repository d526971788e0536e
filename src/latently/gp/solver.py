"""What the solvers for regression have in common.

A solver sees residuals: the targets less a first guess at their mean. If the mean is fitted, what
is left of it is the *level*, whose best value has a closed form at any hyperparameters.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace
from latently._core.linalg import inner_products
from latently.gp.kernels import Kernel

Spread = Literal["none", "variance", "covariance"]

# The least noise, as shares of the prior variance. The first is enough unless rounding piles up.
NOISE_FLOORS = (1e-11, 1e-9, 1e-7, 1e-5)


class Evidence(NamedTuple):
    """The log marginal likelihood, and what else a search for its maximum uses."""

    value: float
    gradient: Array | None = None  # by the log of each kernel hyperparameter, then of the noise
    curvature: Array | None = None  # positive semi-definite, and near minus the Hessian
    misfit: float = 0.0  # over `n_targets`, it is the best factor on all the variances
    n_targets: float = 0.0


VALUE, GRADIENT, CURVATURE = range(3)  # how much is wanted. A solver may leave out the curvature

# (kernel, noise variance, how much is wanted)
Objective = Callable[[Kernel, Any, int], Evidence]


class Rows(NamedTuple):
    """Training rows, on any device."""

    X: Any  # (n, d) features
    residuals: Any  # (n, outputs)
    fits_level: bool

    @property
    def sides(self) -> Any:
        """The residuals, and a column of ones from which the level follows."""
        xp = namespace(self.X)
        return xp.concat([self.residuals, xp.ones_like(self.residuals[:, :1])], axis=1)


class Level(NamedTuple):
    """Each output's level under a flat prior. If it is held, it is zero and has no variance."""

    mean: Array
    variance: float

    @classmethod
    def of(cls, products: Array, is_fitted: bool) -> "Level":
        """From ones @ inv(covariance) @ sides."""
        variance = 1 / float(products[-1]) if is_fitted else 0.0
        return cls(products[:-1] * variance, variance)

    def removed(self, sides: Array) -> Array:
        """From a linear map of the sides, that of the residuals less their level."""
        return sides[:, :-1] - sides[:, -1:] * self.mean

    def complete(self, fits: Any, spread: Any) -> tuple[Any, Any]:
        """The predicted mean and spread, from the predictions of the sides at level zero."""
        unexplained = 1 - fits[:, -1]
        mean = fits[:, :-1] + unexplained[:, None] * beside(fits, self.mean)
        if spread is None or not self.variance:
            return mean, spread
        other = unexplained if spread.ndim == 1 else unexplained[:, None]
        return mean, spread + self.variance * (unexplained * other)


def is_by_row(noise: Any) -> bool:
    """Whether each row has a noise of its own. `np.ndim` is slow on a number."""
    return getattr(noise, "ndim", 0) > 0


def gaussian_evidence(misfit: float, log_det: float, n_rows: float, n_outputs: int) -> Evidence:
    """From Σ r.T @ inv(covariance) @ r over the outputs, and the covariance's log-determinant."""
    value = -0.5 * (misfit + n_outputs * (log_det + n_rows * math.log(2 * math.pi)))
    return Evidence(value, misfit=misfit, n_targets=n_rows * n_outputs)


def prior_spread(kernel: Kernel, X: Any, spread: Spread) -> Any:
    """The prior variances (n,), or covariances (n, n)."""
    return kernel.variances(X) if spread == "variance" else kernel.gram(X, X)


def squares(loadings: Any, spread: Spread) -> Any:
    """loadings.T @ loadings, or its diagonal."""
    if spread == "variance":
        return namespace(loadings).vecdot(loadings.T, loadings.T)
    return inner_products(loadings)


def not_positive_definite(kernel: Kernel) -> np.linalg.LinAlgError:
    """The error for a Gram matrix that no floor on the noise rescues."""
    return np.linalg.LinAlgError(f"The kernel is not positive semi-definite here: {kernel!r}.")
