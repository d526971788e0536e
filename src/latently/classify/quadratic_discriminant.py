"""Quadratic discriminant analysis."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

from latently.classify.discriminant import GaussianClasses
from latently.inference.em import MAX_ITER


class QuadraticDiscriminantAnalysis(GaussianClasses):
    """Gaussian classes with their own covariances: x | k ~ N(means[k], covariance[k]).

    A fit to complete rows is one pass, for O(n d²). Missing cells are integrated out, by EM.

    Parameters
    ----------
    shrinkage : float or "auto", optional
        As in `LinearDiscriminantAnalysis`, for each class. A class whose covariance would be
        singular is always shrunk, by the amount that "auto" gives.
    reg_param : float
        The share of the identity, in the data's units, to mix into each covariance.
    priors, ignore, max_iter, tol, n_jobs, verbose, solver, store_covariance
        As in `LinearDiscriminantAnalysis`.

    Attributes
    ----------
    classes_, priors_, shrinkage_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariance_ : ndarray of shape (K, d, d)
    moments_ : Moments
        What `partial_fit` adds to.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> y = np.repeat([0, 1], 100)
    >>> X = (np.random.default_rng(0).normal(size=(200, 2)) + 3 * y[:, None]) * 0.001
    >>> lt.QuadraticDiscriminantAnalysis().fit(X, y).score(X, y)
    0.985
    """

    _form = "full"

    def __init__(
        self,
        *,
        shrinkage: float | Literal["auto"] | None = None,
        reg_param: float = 0.0,
        priors: Any = None,
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        solver: str = "svd",
        store_covariance: bool = False,
    ) -> None:
        self.shrinkage = shrinkage
        self.reg_param = reg_param
        self.priors = priors
        self.ignore = ignore
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.solver = solver
        self.store_covariance = store_covariance
