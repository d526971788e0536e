"""Logistic regression."""

from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array
from latently.linear.base import Names, intervals
from latently.linear.logistic_base import LogisticModel
from latently.linear.logistic_mode import MANY_TERMS

_MOST_TERMS_WITH_ERRORS = 300


class LogisticRegression(LogisticModel):
    """p(class | x) = softmax(x·coef + intercept), at the least C * −log-likelihood + |coef|² / 2.

    It is fitted by Newton's method, at O(n d² K²) a step, so the columns' units and correlations do
    not slow it. Large problems get near the optimum by steps that cost O(n d K).

    Parameters
    ----------
    C : float
        The inverse of the penalty. `np.inf` is maximum likelihood: then each text column's first
        label is its baseline, and perfect separation gives a `SeparationWarning`.
    tol : float
        Stop when the scores are within about this of the optimum's.
    max_iter : int
        Newton steps.
    class_weight : dict or "balanced", optional
    standard_errors : bool or "auto"
        They cost one Hessian. "auto" gives them up to 300 coefficients, or 6,000 without a penalty.
        Under a penalty they are Laplace's posterior standard deviations.
    fit_intercept : bool
    categorical, numeric, ignore, handle_unknown, n_jobs
        As in `LinearRegression`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    coef_, coef_std_ : ndarray of shape (1, d) for two classes, else (K, d)
        With more than two classes, each feature's coefficients sum to zero.
    intercept_, intercept_std_ : ndarray of shape (1,) or (K,)
    log_likelihood_ : float
        Of the training rows, without the penalty.
    n_iter_ : int
    converged_, separated_ : bool

    Examples
    --------
    >>> import latently as lt
    >>> hours, passed = [1, 2, 3, 4, 5, 6], ["no", "no", "yes", "no", "yes", "yes"]
    >>> lt.LogisticRegression().fit(hours, passed).predict_proba([3.5, 6]).round(2)
    array([[0.5 , 0.5 ],
           [0.13, 0.87]])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        tol: float = 1e-6,
        max_iter: int = 100,
        class_weight: Any = None,
        standard_errors: bool | Literal["auto"] = "auto",
        fit_intercept: bool = True,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.standard_errors = standard_errors
        self.fit_intercept = fit_intercept
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _needs_hessian(self, n_terms: int, penalty: float) -> bool:
        if self.standard_errors not in (True, False, "auto"):
            raise ValueError(
                f'standard_errors must be True, False or "auto"; got {self.standard_errors!r}.'
            )
        if self.standard_errors == "auto":
            return n_terms <= (_MOST_TERMS_WITH_ERRORS if penalty else MANY_TERMS)
        return bool(self.standard_errors)

    def _uncertainty(self, estimates: Array, level: float) -> dict[str, Array]:
        errors = self._by_term(self.intercept_std_, self.coef_std_)
        return {} if np.isnan(errors).all() else intervals(estimates, errors, level, dof=None)
