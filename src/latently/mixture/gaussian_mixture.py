"""The Gaussian mixture, under scikit-learn's names."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.column_types import refuse_named_ids
from latently._core.columns import Columns
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.gaussian.forms import form_named
from latently.inference.domains import Positive, PositiveDefinite
from latently.inference.em import MAX_ITER
from latently.mixture.mixture import Mixture


class GaussianMixture(Mixture):
    """A mixture of Gaussians, p(x) = Σ weights[k] N(x | means[k], covariances[k]).

    This is `Mixture` with every column Gaussian. A step costs O(n K d²) with full or tied
    covariance, and O(n K d) otherwise.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical", "tied_spherical"}
    reg_covar : float
        Added to every variance, in the data's units. A fit needs none.
    weights_init, means_init, precisions_init : array, optional
        Other spellings of `init`.
    ignore, prior, init, fixed, max_iter, tol, n_init, accelerate, warm_start, random_state,
    n_jobs, verbose
        As in `Mixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (K, d, d), (d, d), (K, d), (K,) or (), by `covariance_type`.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([0, 8], [200, 100])
    >>> lt.GaussianMixture(2, random_state=0).fit(x).means_.round(1)
    array([[0. ],
           [7.9]])
    """

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        *,
        reg_covar: float = 0.0,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        ignore: Sequence[Hashable] | None = None,
        prior: Any = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.ignore = ignore
        self.prior = prior
        self.init = init
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _given_family(self) -> Family:
        return Gaussian(self.covariance_type, reg_covar=self.reg_covar)

    def _choose_family(self, columns: Columns, names: Sequence[Hashable]) -> Family:
        refuse_named_ids(columns, names)
        return self._given_family()

    def _init(self) -> dict[str, Any]:
        spelled = {"weights": self.weights_init, "means": self.means_init}
        if self.precisions_init is not None:
            shape = np.shape(self.precisions_init)
            domain = PositiveDefinite if form_named(self.covariance_type).dense else Positive
            if domain is PositiveDefinite and (len(shape) < 2 or shape[-1] != shape[-2]):
                raise ValueError(f"precisions_init must be square matrices; got shape {shape}.")
            precisions = domain(shape).check("precisions_init", self.precisions_init)
            spelled["covariances"] = (
                1 / precisions if domain is Positive else np.linalg.inv(precisions)
            )
        return super()._init() | {name: v for name, v in spelled.items() if v is not None}

    @property
    def precisions_cholesky_(self) -> Array:
        """Factors U, upper triangular, with U U' the precision."""
        params = self._current()[1].components
        if not params._form.dense:
            return params.covariances**-0.5
        factors = params.ellipsoids.whiteners[:, : params.means.shape[1]].mT.copy()
        return factors[0] if params._form.tied else factors

    @property
    def precisions_(self) -> Array:
        """The inverse covariances."""
        factors = self.precisions_cholesky_
        return factors @ factors.mT if self._mixed.components._form.dense else factors**2

    @property
    def lower_bound_(self) -> float:
        """The objective a row, at the end of the fit."""
        return float(self.history_[-1] / self.n_samples_seen_)
