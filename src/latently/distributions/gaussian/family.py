"""The Gaussian family."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from latently._core import quadratic
from latently._core.arrays import Array, divide
from latently._core.checks import fits_in_memory, not_negative
from latently._core.moments import Moments, column_moments
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.family import Gather, Stacker
from latently.distributions.gaussian import wishart
from latently.distributions.gaussian.drawing import draw_gaussians
from latently.distributions.gaussian.floor import Floor
from latently.distributions.gaussian.forms import Form, GaussianParameters, form_named
from latently.distributions.gaussian.tails import draw_tails, measure_tails
from latently.distributions.gaussian.thin import Plane, narrowed_to
from latently.distributions.priors import NormalInverseWishart
from latently.distributions.scales import local_variances, measure_scales, sample_rows
from latently.inference.domains import Domain, Real


class Gaussian(ConjugateFamily):
    """The multivariate normal: x ~ N(means[k], covariances[k]).

    A row costs O(K d²) with full covariance, O(d² + K d) with a tied one, and O(K d) otherwise.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical", "tied_spherical"}
        Covariances have shape (K, d, d), (d, d), (K, d), (K,) or () in turn.
    prior : NormalInverseWishart or "weak", optional
    reg_covar : float
        Added to every fitted variance, in the data's units. A fit needs none.

    Attributes
    ----------
    means_ : ndarray of shape (1, d)
    covariances_ : ndarray

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> model = lt.Gaussian().fit([[0, 1], [2, 2], [4, 6], [6, np.nan]])
    >>> model.means_.round(3)
    array([[3.  , 4.25]])
    """

    parameter_type = GaussianParameters
    prior_type = NormalInverseWishart
    _has_device_path = True
    _form: Form | None = None  # of a prepared copy, whose settings never change
    _plane: Plane | None = None  # only while sampling
    _n_tied = 0  # only for starts abreast: the components of each, if they share a covariance

    def __init__(
        self,
        covariance_type: str = "full",
        *,
        prior: NormalInverseWishart | str | None = None,
        reg_covar: float = 0.0,
    ) -> None:
        self.covariance_type = covariance_type
        self.prior = prior
        self.reg_covar = reg_covar

    @property
    def form(self) -> Form:
        """The form that `covariance_type` names."""
        return self._form or form_named(self.covariance_type)

    def prepare(self, table: Table) -> Self:
        prepared, form = super().prepare(table), self.form
        not_negative("reg_covar", self.reg_covar)
        table = table.without_weightless()
        sample = sample_rows(table)
        prepared._form, prepared._scales = form, measure_scales(table, sample)
        prepared._floor = Floor.measure(form, table, sample, prepared._scales)
        if (prior := self._given_prior(table)) is not None:
            prepared._prior = wishart.resolve(
                prior, form, table, local_variances(sample, prepared._scales)
            )
        return prepared

    def domains(self, *components: int) -> dict[str, Domain]:
        spread = self._scales.spread
        if self.form.dense:
            what = f"{math.prod(components)} covariance matrices of {len(spread)} columns"
            fits_in_memory(16 * math.prod(components) * len(spread) ** 2, what, 'Use "diag".')
        return {
            "means": Real((*components, len(spread)), spread),
            "covariances": self.form.domain(components, spread),
        }

    def shared_names(self) -> tuple[str, ...]:
        return ("covariances",) if self.form.tied else ()

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> GaussianParameters:
        return GaussianParameters(values["means"], values["covariances"], self.form)

    def evaluate(self, params: GaussianParameters, X: Array) -> tuple[Array, Gather]:
        ellipsoids = params.ellipsoids
        values, gap_terms, _ = measured = ellipsoids.measure(X, ellipsoids.log_normalizers, -0.5)
        if gap_terms is not None:
            values += gap_terms
        return values, lambda weights: ellipsoids.moments(X, measured, weights, weights)

    def log_density(self, params: GaussianParameters, X: Array) -> Array:
        return Gaussian.evaluate(self, params, X)[0]  # a subclass's `evaluate` calls this

    def _summed_log_density(self, params: GaussianParameters, statistics: Moments) -> float | None:
        return params.ellipsoids.summed_log_density(statistics)

    def statistics(self, X: Array, weights: Array, params: GaussianParameters | None) -> Moments:
        shape = (weights.shape[1], X.shape[1])
        guesses = np.broadcast_to(self._scales.centre, shape) if params is None else params.means
        if not self.form.dense:
            return column_moments(X, weights, guesses)
        if not quadratic.has_gaps(X):
            return Moments(*quadratic.scatter(X, weights, guesses, quadratic.NO_FILLS))
        if params is None:
            weights = weights * ~np.isnan(X).all(axis=1, keepdims=True)
            # Until there are parameters, gaps are filled as if the columns were independent.
            apart = column_moments(X, weights, guesses)
            variances = divide(apart.scatter, apart.weight, self._scales.spread**2)
            variances = self.form.from_variances(np.maximum(variances, self._floor.variances))
            params = GaussianParameters(apart.mean, variances, Form(dense=True))
        return Gaussian.evaluate(self, params, X)[1](weights)

    def estimate(
        self, statistics: Moments, current: GaussianParameters | None, fixed: Collection[str]
    ) -> GaussianParameters:
        return self.maximize(statistics, statistics.weight, current, "means" in fixed)

    def maximize(
        self, moments: Moments, counts: Array, current: GaussianParameters | None, hold_means: bool
    ) -> GaussianParameters:
        """`estimate`, with the scatter divided by `counts` instead of by its own weight."""
        form, prior = self.form, self._prior
        if prior is not None:
            moments = wishart.with_prior_mean(prior, moments)
        means, scatter = moments.mean, moments.scatter
        if hold_means and current is not None:
            means, scatter = current.means, moments.scatter_about(current.means)
        counts = form.align(counts if prior is None else counts + 1)
        if form.tied or form.spherical:
            scatter, counts = form.pool(scatter), form.pool(counts)
        if self._n_tied:
            scatter, counts = (_pooled_by_start(sums, self._n_tied) for sums in (scatter, counts))
        if prior is not None:
            order = self.n_columns if form.dense else 1
            scatter, counts = scatter + prior.scale, counts + prior.dof + order + 1
        if np.count_nonzero(counts) == counts.size:
            covariances = scatter / counts
        else:  # a component, or one of its columns, that no row speaks for keeps what it had
            kept = self._broad(len(means)) if current is None else form.expand(current.covariances)
            covariances = divide(scatter, counts, kept)
        if self.reg_covar:
            covariances += self.reg_covar * (np.eye(self.n_columns) if form.dense else 1.0)
        if form.dense:
            return self._floor.apply(GaussianParameters(means, form.compact(covariances), form))
        least = self._floor.variances[: covariances.shape[1]]
        return GaussianParameters(means, form.compact(np.maximum(covariances, least)), form)

    def _broad(self, count: int) -> Array:
        """Covariances as wide as the data, in the form's layout."""
        variances = np.tile(self._scales.spread**2, (count, 1))
        shares = self.form.pool(np.ones((count, 1, 1) if self.form.dense else variances.shape))
        return self.form.pool(self.form.from_variances(variances)) / shares

    def start(self, X: Array, weights: Array, rng: np.random.Generator) -> GaussianParameters:
        moments = self.statistics(X, weights, None)
        # A few rows' worth of the average covariance keeps a small cluster from starting collapsed.
        rows = (self.n_columns + 1 if self.form.dense else 2) * weights.max(axis=1).sum() / len(X)
        average = divide(moments.scatter.sum(axis=0), self.form.align(moments.weight).sum(axis=0))
        steadied = Moments(moments.weight, moments.mean, moments.scatter + rows * average)
        return self.maximize(steadied, moments.weight + rows, None, hold_means=False)

    def features(self, X: Array, weights: Array) -> Array:
        if not self.form.spherical:
            return super().features(X, weights)
        centre = column_moments(X, weights[:, None]).mean
        return np.nan_to_num((X - centre) / self._scales.spread.max(), copy=False)

    def constrain(self, params: GaussianParameters) -> GaussianParameters:
        return self._floor.apply(params)

    def is_collapsed(
        self, params: GaussianParameters, sizes: Array, fixed: Collection[str]
    ) -> bool:
        can_shrink = self._prior is None and "covariances" not in fixed
        return can_shrink and self._floor.has_collapsed(self.form, params, sizes)

    def _overfit(self, size: float, count: int) -> float:
        """The small-sample term of the corrected AIC, held finite."""
        if self.form.spherical:
            return 0.0
        order = self.n_columns if self.form.dense else 1
        n_groups, n_means = (1, count) if self.form.tied else (count, 1)
        n_free, least = self.n_columns * (n_means + (order + 1) / 2), order + n_means + 1
        return n_groups * n_free * least / max(size / n_groups - least, least)

    def _least_rows(self, count: int) -> int:
        if not self.form.dense or self._prior is not None or self.reg_covar:
            return 0
        return (self.n_columns - self._floor.n_flat) * (1 if self.form.tied else count) + count

    def _stacker(self) -> Stacker:
        return Moments.stacked

    def _gaussian_shape(self) -> Form:
        return self.form

    def _abreast(self, count: int) -> Self:
        if not self.form.tied:
            return self
        apart = copy.copy(self)
        apart._form, apart._n_tied = replace(self.form, tied=False), count
        return apart

    def draw(
        self, params: GaussianParameters, components: Array, rng: np.random.Generator
    ) -> Array:
        noise = rng.standard_normal((len(components), params.means.shape[1]))
        rows = params.ellipsoids.colour(noise, components)
        rows += params.means.take(components, axis=0)
        return rows

    def moments(self, params: GaussianParameters | None = None) -> tuple[Array, Array]:
        ellipsoids = self._own(params)[1].ellipsoids
        return ellipsoids.means.copy(), ellipsoids.variances.copy()

    def cdf(self, params: GaussianParameters, X: Array) -> Array:
        return ndtr((X[:, None] - params.means) / np.sqrt(params.ellipsoids.variances))

    def conditional_moments(self, params: GaussianParameters, X: Array) -> tuple[Array, Array]:
        return params.ellipsoids.conditional_moments(X)

    def natural_parameters(self, params: GaussianParameters | None = None) -> tuple[Array, Array]:
        """(P m, -P / 2) for precision P, which go with x and xx' (x² if P is diagonal)."""
        ellipsoids = self._own(params)[1].ellipsoids
        means, precisions = ellipsoids.means, ellipsoids.precisions
        first = (
            np.einsum("kij,kj->ki", precisions, means) if self.form.dense else precisions * means
        )
        return first, -precisions / 2

    def log_normalizer(self, params: GaussianParameters | None = None) -> Array:
        """A (K,), such that the log-density is η · T(x) - A."""
        ellipsoids = self._own(params)[1].ellipsoids
        quadratic_term = (self.natural_parameters(params)[0] * ellipsoids.means).sum(axis=1)
        return quadratic_term / 2 - ellipsoids.log_normalizers

    def draw_parameters(
        self, statistics: Moments, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> GaussianParameters:
        drawn = draw_gaussians(self._prior, self.form, statistics, current, fixed, rng)
        return self._plane.pinned(drawn) if self._plane and "covariances" not in fixed else drawn

    def draw_gaps(
        self, params: GaussianParameters, X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        gaps, filled = np.isnan(X), X.copy(order="F")
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            # The noise of a whole row, less what its observed cells explain, is conditional noise.
            gaps, own = gaps[rows], components[rows]
            noise = params.ellipsoids.colour(rng.standard_normal(gaps.shape), own)
            means = params.ellipsoids.conditional_moments(X[rows] - noise)[0]
            within, columns = np.nonzero(gaps)
            filled[rows[within], columns] = means[np.arange(len(means)), own[within]] + noise[gaps]
        return filled

    def _mute_thin_directions(self, table: Table) -> None:
        if self.prior == "weak" and not (self.form.spherical or self.form.tied):
            given = self._prior, self.form, self._scales.constant
            prior, plane = narrowed_to(sample_rows(table), *given)
            if plane or prior is not self._prior:  # the sample may have missed the exceptions
                self._prior, self._plane = narrowed_to(table.read(), *given)

    def _gaps_drop_out(self) -> bool:
        return not self.form.dense

    def _log_priors(self, params: GaussianParameters) -> Array | None:
        if self.form.tied or self._plane:
            return None
        return wishart.log_densities(self._prior, self.form, params)

    def _check_conjugate(self, table: Table) -> None:
        if self.form.dense:
            need = "a full covariance then has no closed-form posterior. Use fit for the MAP"
            table.refuse_cells(quadratic.partial_gaps, need)

    def _update(self, statistics: Moments) -> NormalInverseWishart:
        return wishart.update(self._prior, self.form, statistics)

    def _typical(self, posterior: NormalInverseWishart) -> GaussianParameters:
        covariances = self.form.compact(posterior.scale / posterior.dof)
        typical = GaussianParameters(posterior.mean, covariances, self.form)
        return self._plane.pinned(typical) if self._plane else typical

    def _log_conjugate(
        self, distribution: NormalInverseWishart, params: GaussianParameters
    ) -> float:
        if self._plane:
            distribution = self._plane.marginal(distribution)
            params = self._plane.coordinates(params)
        return float(wishart.log_densities(distribution, self.form, params).sum())

    def _log_predictive(self, posterior: NormalInverseWishart, X: Array) -> Array:
        parts = wishart.predictive(posterior, self.form)
        return np.sum(
            [measure_tails(p, dof, X[:, j]).log_densities[:, 0] for j, p, dof in parts], 0
        )

    def _draw_predictive(
        self, posterior: NormalInverseWishart, count: int, rng: np.random.Generator
    ) -> Array:
        parts, only = wishart.predictive(posterior, self.form), np.zeros(count, np.intp)
        return np.hstack([draw_tails(shape, dof, only, rng) for _, shape, dof in parts])


def _pooled_by_start(sums: Array, count: int) -> Array:
    return np.concatenate([sums.reshape(count, -1, *sums.shape[1:]).sum(axis=0)] * count)
