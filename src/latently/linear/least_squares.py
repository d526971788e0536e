"""Ordinary least squares."""

from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.centred import Centred
from latently._core.table import Table
from latently.linear.base import Names, intervals, listed
from latently.linear.factors import System, Whitening, quick_ridge, whiten
from latently.linear.features import Features
from latently.linear.regression import Fitted, LinearRegressor
from latently.linear.root import Root
from latently.linear.spread import Spread

_MOST_DIRECT_FEATURES = 2000


class LinearRegression(LinearRegressor):
    """y = x·coef + intercept + noise, by least squares, with standard errors.

    One pass over the rows costs O(n d²). If the columns are nearly collinear, a second and stable
    one follows by itself. If they are exactly so, the solution is the shortest one, and the
    coefficients that the data leaves open have NaN as their standard error.

    Parameters
    ----------
    fit_intercept : bool
    categorical, numeric, ignore : list of column names, optional
        Columns to read as labels, to read as numbers, or to leave out. Text is read as labels.
        With an intercept, each column's first label is the baseline.
    handle_unknown : {"error", "missing"}
        With "missing", an unseen label is predicted for as the average of the training rows'.
    n_jobs : int, optional
        Threads; every core by default. The result does not depend on it.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (d,) or (outputs, d)
        Estimates and their standard errors, in the order of `coef_names_`.
    intercept_, intercept_std_, noise_variance_, r_squared_ : float or ndarray of shape (outputs,)
        The noise variance is the unbiased estimate.
    rank_ : int
        Of the features, not counting the intercept.
    dof_ : float
        The residual degrees of freedom. A row of weight 2 counts twice.

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.coef_.round(2), model.coef_std_.round(2)
    (array([2.2]), array([0.42]))
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """The expected target and, if asked, the spread of a new observation or of that mean."""
        if not return_std:
            return super().predict(X)
        self._require_fit()
        if not self.dof_ > 0:
            raise ValueError(f"There is no spread to predict. {self._why_no_errors()}")
        spread = _spread(self.whitener_, np.ravel(self.noise_variance_))
        return self._predict_with_spread(X, spread, self.noise_variance_, include_noise)

    def _drops_first(self) -> bool:
        return bool(self.fit_intercept)

    def _most_direct_features(self) -> float:
        return _MOST_DIRECT_FEATURES

    def _solve(self, root: Root, n_features: int) -> Fitted:
        has_intercept = bool(self.fit_intercept)
        system = root.system(n_features, has_intercept)
        coef, rank, (basis, _, residual, determined) = _least_squares(system)
        dof = root.weight - rank - has_intercept
        noise = residual / dof if dof > 1e-9 * root.weight else np.full(len(residual), np.nan)
        spread, centre = _spread(basis, noise), root.mean[None, :n_features] * has_intercept
        level = spread.along(Centred(centre))[0] + noise * has_intercept / root.weight
        level *= 1.0 if system.decides(basis, centre[0]) else np.nan
        fitted = self._line(root, coef)
        fitted["by_output"] |= {
            "coef_std_": np.where(determined, np.sqrt(spread.diagonal()).T, np.nan),
            "intercept_std_": np.sqrt(level),
            "noise_variance_": noise,
            "r_squared_": 1 - divide(residual, system.norms[n_features:] ** 2),
        }
        dof = 0.0 if np.isnan(noise[0]) else dof
        return fitted | {"rank_": rank, "dof_": dof, "whitener_": basis}

    def _solve_sparse(self, table: Table, design: Features) -> Fitted:
        fitted = self._iterate(table, design, np.zeros(1))
        blank = {name: values * np.nan for name, values in fitted["by_output"].items()}
        fitted["by_output"] |= {"coef_std_": blank["coef_"]} | dict.fromkeys(
            ("intercept_std_", "noise_variance_", "r_squared_"), blank["intercept_"]
        )
        return fitted | {"rank_": None, "dof_": np.nan}

    def _uncertainty(self, estimates: Array, level: float) -> dict[str, Array]:
        errors = self._by_term(self.intercept_std_, self.coef_std_)
        return intervals(estimates, errors, level, dof=self.dof_)

    def _remarks(self) -> list[str]:
        if not self.dof_ > 0:
            return [self._why_no_errors()]
        noise = listed(np.sqrt(self.noise_variance_))
        lines = [
            f"R² {listed(self.r_squared_)}; noise sd {noise} on {self.dof_:g} degrees of freedom"
        ]
        if self.rank_ < self.coef_.shape[-1]:
            lines.append("Terms without a standard error are constant or collinear.")
        return lines

    def _why_no_errors(self) -> str:
        if self.statistics_ is None:
            return f"A sparse fit of {self.coef_.shape[-1]:,} features has no standard errors."
        return (
            f"Standard errors need more rows than terms, and the rows, counted by weight, are "
            f"{self.statistics_['weight']:g}."
        )


def _least_squares(system: System) -> tuple[Array, int, Whitening]:
    """The coefficients, the rank, and what their spread follows from."""
    A, Z = system.split(system.live)
    if len(A) < A.shape[1] and (coef := quick_ridge(system, 0.0)) is not None:
        # Every row is met exactly, so there is no spread, and no call for a basis.
        basis, undetermined = np.empty((len(coef), 0)), np.zeros(len(coef), dtype=bool)
        return coef, len(A), Whitening(basis, Z, np.zeros(Z.shape[1]), undetermined)
    whitening = whiten(system)
    return whitening.basis @ whitening.targets, whitening.basis.shape[1], whitening


def _spread(basis: Array, noise: Array) -> Spread:
    return Spread(basis, np.tile(noise, (basis.shape[1], 1)), np.zeros(len(noise)))
