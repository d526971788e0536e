"""Probabilistic PCA."""

from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.axes import principal_axes, with_fixed_signs
from latently.decomposition.base import FactorModel
from latently.decomposition.factors import Factors
from latently.decomposition.learning import FactorProblem
from latently.decomposition.sampling import SampledFactors
from latently.decomposition.tables import describe_loadings


class ProbabilisticPCA(SampledFactors, FactorModel):
    """x = mean + z @ components + e, with z ~ N(0, I) and e ~ N(0, noise_variance I).

    Complete rows are fitted in closed form from one pass, for O(n d min(n, d)). Missing cells are
    integrated out by EM, at one pass a step.

    Parameters
    ----------
    n_components : int or "bic", optional
        The number of factors q, or "bic" to choose it. By default, as many as the data can hold,
        or "bic" if gaps leave too few rows for that.
    solver : {"auto", "em"}
        "em" takes textbook EM steps from a random start, instead of the closed form.
    prior : "weak" or NormalInverseWishart, optional
        Makes the fit MAP. A noise variance is InverseGamma(dof / 2, scale / 2), by default with a
        `dof` of 3 and a tenth of the column's variance as `scale`. The rest has a flat prior.
    ignore : list of column names, optional
    init : dict, optional
        Parameters to start from, by name.
    fixed : tuple of str
        Parameters to hold at their value in `init`.
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`.
    warm_start : bool
        Start from the last fit.

    Attributes
    ----------
    components_ : ndarray of shape (q, d)
        Orthogonal, by falling length, unless `init` gave them. They are not of unit length.
    mean_ : ndarray of shape (d,)
    noise_variance_ : float
    explained_variance_, explained_variance_ratio_ : ndarray of shape (q,)
        The variance along each principal axis, noise included, and its share of the total.
    moments_ : Moments or None
        What `partial_fit` adds to. None after a `fit` to very many columns.
    n_components_, n_samples_, n_parameters_, n_iter_ : int
    history_ : ndarray of shape (n_iter_,)
    converged_, collapsed_ : bool

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 1)) * [1, 2, 3] + 0.1 * rng.normal(size=(500, 3))
    >>> model = lt.ProbabilisticPCA(1).fit(X)
    >>> model.impute(np.array([[1.0, np.nan, 3.0]])).round(1)
    array([[1., 2., 3.]])
    """

    _shares_noise = True

    def _describe(self, factors: Factors, problem: FactorProblem) -> dict[str, Any]:
        components = factors.components
        if not problem.needs_em:
            components = with_fixed_signs(components)
        elif "components" not in problem.form.init:
            variances, directions, _ = principal_axes(components, len(components))
            components = with_fixed_signs(directions) * np.sqrt(variances)[:, None]
        noise = float(factors.noise[0])
        return {"components_": components, "mean_": factors.mean, "noise_variance_": noise}

    @property
    def explained_variance_(self) -> Array:
        return np.linalg.svdvals(self._factors().components) ** 2 + self.noise_variance_

    @property
    def explained_variance_ratio_(self) -> Array:
        return self.explained_variance_ / self._factors().variances.sum()

    def summary(self) -> str:
        """A readable table of the components."""
        factors = self._factors()
        shares = (factors.components**2).sum(axis=1) / factors.variances.sum()
        first = {"share of variance": [f"{share:.1%}" for share in shares]}
        table = describe_loadings(self._schema, "factor", self.components_.T, ".3g", first)
        return f"{table}\nNoise variance: {self.noise_variance_:.4g}"
