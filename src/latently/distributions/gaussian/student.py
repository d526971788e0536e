"""Student's t family."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import digamma, polygamma, stdtr

from latently._core.arrays import Array, divide
from latently._core.moments import Moments
from latently._core.sums import Sums
from latently._core.table import Table
from latently.distributions.family import Family, Gather
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.gaussian.forms import GaussianParameters
from latently.distributions.gaussian.tails import Tails, draw_tails, measure_tails
from latently.inference.domains import Constant, Domain, Positive

_DOF_RANGE = (0.2, 1000.0)
_FIRST_DOF = 8.0
# The dof moves at the same time as the scale, so it takes a short part of Newton's step.
_DAMPING, _LONGEST_STEP = 0.7, 0.4


@dataclass(frozen=True)
class StudentParameters:
    """Locations and scale matrices, held as a Gaussian's, and degrees of freedom (K,)."""

    shape: GaussianParameters
    dofs: Array


@dataclass(frozen=True)
class _Statistics(Sums):
    moments: Moments  # with each row discounted by its distance
    counts: Array  # the same weights, undiscounted
    # (2, K): the log-likelihood's slope in log dof, as the intercept and gradient of a line. Lines
    # add up even when they were found at different dofs, as those of successive batches are.
    slope_line: Array


class StudentT(Family):
    """The multivariate t: x ~ N(means[k], scales[k] / u), with u ~ Gamma(dofs[k] / 2, dofs[k] / 2).

    Its heavy tails discount outliers. It costs about twice what the Gaussian does.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical", "tied_spherical"}
        The form of the scale matrices, as for `Gaussian`.
    dof : float, optional
        The degrees of freedom. By default each component's are fitted, between 0.2 and 1000.

    Attributes
    ----------
    means_ : ndarray of shape (1, d)
    scales_ : ndarray
    dofs_ : ndarray of shape (1,)

    Examples
    --------
    >>> import latently as lt
    >>> lt.StudentT(dof=3).fit([9, 10, 10, 11, 10, 9, 11, 500]).means_.round(1)
    array([[10.]])
    """

    allows_missing = True

    def __init__(self, covariance_type: str = "full", *, dof: float | None = None) -> None:
        self.covariance_type = covariance_type
        self.dof = dof

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        if self.dof is not None:
            Positive(()).check("dof", self.dof)
        prepared._gaussian = Gaussian(self.covariance_type).prepare(table)
        return prepared

    def domains(self, *components: int) -> dict[str, Domain]:
        means, scales = self._gaussian.domains(*components).values()
        dofs = Positive(components) if self.dof is None else Constant(components, self.dof)
        return {"means": means, "scales": scales, "dofs": dofs}

    def parameter_names(self) -> tuple[str, ...]:
        return "means", "scales", "dofs"

    def shared_names(self) -> tuple[str, ...]:
        return ("scales",) if self._gaussian.form.tied else ()

    def export(self, params: StudentParameters) -> dict[str, Any]:
        return {
            "means": params.shape.means,
            "scales": params.shape.covariances,
            "dofs": params.dofs,
        }

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> StudentParameters:
        shape = GaussianParameters(values["means"], values["scales"], self._gaussian.form)
        return StudentParameters(shape, values["dofs"])

    def log_density(self, params: StudentParameters, X: Array) -> Array:
        return measure_tails(params.shape, params.dofs, X).log_densities

    def evaluate(self, params: StudentParameters, X: Array) -> tuple[Array, Gather]:
        tails = measure_tails(params.shape, params.dofs, X)

        def gather(weights: Array) -> _Statistics:
            discounts = (params.dofs[:, None] + tails.n_observed.T).T / (
                params.dofs + tails.distances
            )
            moments = params.shape.ellipsoids.moments(
                X, tails.measured, weights * discounts, weights
            )
            counts = weights.sum(axis=0) if self._gaussian.form.dense else weights.T @ ~np.isnan(X)
            if self.dof is not None:
                return _Statistics(moments, counts, np.zeros((2, len(params.dofs))))
            return _Statistics(moments, counts, _slope_line(params.dofs, tails, discounts, weights))

        return tails.log_densities, gather

    def statistics(self, X: Array, weights: Array, params: StudentParameters | None) -> _Statistics:
        if params is not None:
            return StudentT.evaluate(self, params, X)[1](weights)
        moments = self._gaussian.statistics(X, weights, None)
        return _Statistics(moments, moments.weight, np.zeros((2, weights.shape[1])))

    def estimate(
        self, statistics: _Statistics, current: StudentParameters | None, fixed: Collection[str]
    ) -> StudentParameters:
        shape = self._gaussian.maximize(
            statistics.moments, statistics.counts, current and current.shape, "means" in fixed
        )
        if current is None:
            return self._with_first_dofs(shape)
        # EM's own update of the dof crawls, so this climbs the likelihood itself, in log dof.
        dofs, (intercept, curvature) = current.dofs, statistics.slope_line
        slope = intercept + curvature * np.log(dofs)
        step = divide(slope, np.maximum(-curvature / _DAMPING, abs(slope) / _LONGEST_STEP))
        return StudentParameters(shape, self._bounded(dofs * np.exp(step)))

    def _bounded(self, dofs: Array) -> Array:
        return np.clip(dofs, *_DOF_RANGE) if self.dof is None else dofs

    def _with_first_dofs(self, shape: GaussianParameters) -> StudentParameters:
        return StudentParameters(shape, np.full(len(shape.means), float(self.dof or _FIRST_DOF)))

    def start(self, X: Array, weights: Array, rng: np.random.Generator) -> StudentParameters:
        return self._with_first_dofs(self._gaussian.start(X, weights, rng))

    def features(self, X: Array, weights: Array) -> Array:
        # Outliers would claim every seed, so they are drawn in first.
        low, high = np.nanquantile(X, [0.02, 0.98], axis=0)
        return self._gaussian.features(np.clip(X, low, high), weights)

    def constrain(self, params: StudentParameters) -> StudentParameters:
        return StudentParameters(self._gaussian.constrain(params.shape), self._bounded(params.dofs))

    def is_collapsed(self, params: StudentParameters, sizes: Array, fixed: Collection[str]) -> bool:
        return "scales" not in fixed and self._gaussian.is_collapsed(params.shape, sizes, ())

    def _overfit(self, size: float, count: int) -> float:
        return self._gaussian._overfit(size, count)

    def _least_rows(self, count: int) -> int:
        return self._gaussian._least_rows(count)

    def _summary_rows(self, params: StudentParameters) -> dict[str, list[str]]:
        return {"dof": [f"{dof:.1f}" for dof in params.dofs]}

    def draw(self, params: StudentParameters, components: Array, rng: np.random.Generator) -> Array:
        return draw_tails(params.shape, params.dofs, components, rng)

    def moments(self, params: StudentParameters | None = None) -> tuple[Array, Array]:
        """Each column's location and variance, which is infinite up to 2 degrees of freedom."""
        params = self._own(params)[1]
        inflation = divide(params.dofs, params.dofs - 2, np.inf)
        return params.shape.means.copy(), params.shape.ellipsoids.variances * inflation[:, None]

    def cdf(self, params: StudentParameters, X: Array) -> Array:
        shape = params.shape.ellipsoids
        return stdtr(params.dofs[:, None], (X[:, None] - shape.means) / np.sqrt(shape.variances))

    def conditional_moments(self, params: StudentParameters, X: Array) -> tuple[Array, Array]:
        means, variances = params.shape.ellipsoids.conditional_moments(X)
        tails = measure_tails(params.shape, params.dofs, X)
        inflation = divide(
            params.dofs + tails.distances, params.dofs + tails.n_observed - 2, np.inf
        )
        return means, variances * inflation[np.nonzero(np.isnan(X))[0]]


def _slope_line(dofs: Array, tails: Tails, discounts: Array, weights: Array) -> Array:
    sizes = np.flatnonzero(np.bincount(tails.n_observed[:, 0]))
    by_size = (tails.n_observed == sizes).T @ weights
    joined, alone = (dofs + sizes[:, None]) / 2, dofs / 2
    first = (by_size * (digamma(joined) - digamma(alone))).sum(axis=0)
    first += np.einsum("nk,nk->k", weights, 1 - discounts - tails.log_tails)
    second = (by_size * (polygamma(1, joined) - polygamma(1, alone))).sum(axis=0) / 2
    bends = (tails.distances / dofs - 1 + discounts) / (dofs + tails.distances)
    slope = dofs * first / 2
    curvature = slope + dofs**2 * (second + np.einsum("nk,nk->k", weights, bends)) / 2
    return np.array([slope - curvature * np.log(dofs), curvature])
