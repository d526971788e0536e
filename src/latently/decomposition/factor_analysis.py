"""Factor analysis."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import one_of
from latently._core.errors import listing
from latently._core.schema import Schema
from latently.decomposition.base import FactorModel
from latently.decomposition.factors import Factors
from latently.decomposition.learning import FactorProblem
from latently.decomposition.rotation import ROTATIONS, rotation_matrix
from latently.decomposition.sampling import SampledFactors
from latently.decomposition.tables import describe_loadings
from latently.inference.em import MAX_ITER

_HEYWOOD = 1e-6  # a smaller uniqueness is as good as none


class FactorAnalysis(SampledFactors, FactorModel):
    """x = mean + z @ components + e, with z ~ N(0, factor_correlation) and independent errors e.

    The fit is by maximum likelihood, and does not depend on the columns' units. Complete rows are
    read once, for O(n d min(n, d)). Missing cells are integrated out by EM, at one pass a step.

    Parameters
    ----------
    n_components : int or "bic", optional
        The number of factors q, or "bic" to choose it. By default, as many as the data can hold,
        or "bic" if gaps leave too few rows for that.
    rotation : {"varimax", "quartimax", "promax"}, optional
        Turn the factors so that each column loads on few. Promax lets them correlate.
    solver : {"auto", "em"}
        "em" takes textbook EM steps from a random start, instead of Newton's.
    prior, ignore, init, fixed, warm_start
        As in `ProbabilisticPCA`.
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`.

    Attributes
    ----------
    components_ : ndarray of shape (q, d)
    mean_, noise_variance_ : ndarray of shape (d,)
    factor_correlation_ : ndarray of shape (q, q)
        The identity, but for promax.
    loadings_ : ndarray of shape (d, q)
        The components of the standardised columns.
    uniquenesses_ : ndarray of shape (d,)
        The share of each column's variance that is noise.
    explained_variance_ratio_ : ndarray of shape (q,)
        Each factor's share of the standardised columns' variance.
    heywood_ : list
        The columns whose likeliest noise is none at all. Their uniqueness is held at 1e-8.
    moments_ : Moments or None
        What `partial_fit` adds to. None after a `fit` to very many columns.
    n_components_, n_samples_, n_parameters_, n_iter_ : int
    history_ : ndarray of shape (n_iter_,)
    converged_, collapsed_ : bool

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> rng = np.random.default_rng(0)
    >>> X = 0.8 * rng.normal(size=(5000, 1)) + 0.6 * rng.normal(size=(5000, 4))
    >>> lt.FactorAnalysis(1).fit(X * [1, 1000, 0.01, 7]).loadings_.T.round(1)
    array([[0.8, 0.8, 0.8, 0.8]])
    """

    _shares_noise = False
    factor_correlation_: Array

    def __init__(
        self,
        n_components: int | Literal["bic"] | None = None,
        *,
        rotation: Literal["varimax", "quartimax", "promax"] | None = None,
        solver: Literal["auto", "em"] = "auto",
        prior: Any = None,
        ignore: Sequence[Hashable] | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            solver=solver,
            prior=prior,
            ignore=ignore,
            init=init,
            fixed=fixed,
            max_iter=max_iter,
            tol=tol,
            n_init=n_init,
            accelerate=accelerate,
            warm_start=warm_start,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.rotation = rotation

    def _describe(self, factors: Factors, problem: FactorProblem) -> dict[str, Any]:
        form, components = problem.form, factors.components
        fitted = {"mean_": factors.mean, "noise_variance_": factors.noise}
        if self.rotation is not None:
            one_of("rotation", self.rotation, ROTATIONS)
        if "components" in form.fixed or (self.rotation is None and "components" in form.init):
            return fitted | {"components_": components}
        turn = np.linalg.svd(components / np.sqrt(factors.noise), full_matrices=False)[0]
        loadings = (components / np.sqrt(factors.variances)).T
        if self.rotation is not None:
            turn = turn @ rotation_matrix(loadings @ turn, self.rotation)
            turn = turn[:, np.argsort(-((loadings @ turn) ** 2).sum(axis=0), kind="stable")]
        turn *= np.where((loadings @ turn).sum(axis=0) < 0, -1, 1)
        if self.rotation == "promax":
            inverse = np.linalg.inv(turn)
            fitted["factor_correlation_"] = inverse @ inverse.T
        return fitted | {"components_": turn.T @ components}

    def _install(self, schema: Schema, fitted: dict[str, Any], held: Collection[str]) -> None:
        uncorrelated = {"factor_correlation_": np.eye(len(fitted["components_"]))}
        super()._install(schema, uncorrelated | fitted, held)

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name. `factor_correlation` is among them if factors correlate."""
        values, correlation = super().parameters_, self.factor_correlation_
        is_oblique = not np.array_equal(correlation, np.eye(len(self.components_)))
        return values | {"factor_correlation": np.copy(correlation)} if is_oblique else values

    def _turn(self) -> Array:
        return np.linalg.cholesky(self.factor_correlation_).T

    @property
    def loadings_(self) -> Array:
        deviations = np.sqrt(self._factors().variances)
        return (self.components_ / deviations).T

    @property
    def uniquenesses_(self) -> Array:
        factors = self._factors()
        return factors.noise / factors.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        return (self.loadings_ @ self.factor_correlation_ * self.loadings_).mean(axis=0)

    @property
    def heywood_(self) -> list[Hashable]:
        places = np.flatnonzero(self.uniquenesses_ < _HEYWOOD)
        return [self._schema.names[place] for place in places]

    def summary(self) -> str:
        """A readable table of the standardised loadings."""
        loadings, correlation = self.loadings_, self.factor_correlation_
        first = {"share of variance": [f"{share:.1%}" for share in self.explained_variance_ratio_]}
        if "factor_correlation" in self.parameters_:
            for k, row in enumerate(correlation):
                first[f"correlation with {k}"] = [f"{value:z.2f}" for value in row]
        last = "uniqueness", [f"{share:.2f}" for share in self.uniquenesses_]
        table = describe_loadings(self._schema, "factor", loadings, "z.2f", first, last)
        note = f"\nHeywood case: no noise is left in {listing(self.heywood_)}."
        return table + note if self.heywood_ else table
