"""Ridge regression, with its penalty given or chosen by leave-one-out."""

from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.devices import beside, namespace, to_host
from latently._core.linalg import rated_cholesky
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.linear.base import Names, listed
from latently.linear.factors import Spectrum, ridge, spectrum
from latently.linear.features import Features, dense, feature_blocks
from latently.linear.regression import Fitted, LinearRegressor
from latently.linear.root import HARMLESS, Root, Scatter

_MOST_DIRECT_FEATURES = 500
_CANDIDATES_A_DECADE, _MOST_CANDIDATES = 6, 120


class Ridge(LinearRegressor):
    """The coefficients that minimise Σ weight * (y − x·coef − intercept)² + alpha * |coef|².

    One pass over the rows costs O(n d²), or O(n² d) if they are fewer than the columns. The penalty
    acts on the coefficients as they are, so give the columns comparable units.

    Parameters
    ----------
    alpha : float, array of shape (outputs,), or "loo"
        With "loo", the candidate with the least leave-one-out squared error. That error is exact,
        and takes one more pass over all the rows, so there is no `partial_fit`.
    alphas : array, optional
        The candidates. By default they span all that the data can tell apart, six to a decade.
    fit_intercept : bool
    categorical, numeric, ignore, handle_unknown, n_jobs
        As in `LinearRegression`, but every label has its own coefficient.

    Attributes
    ----------
    coef_ : ndarray of shape (d,) or (outputs, d)
    intercept_ : float or ndarray of shape (outputs,)
    alpha_ : float or ndarray of shape (outputs,)
    alphas_, loo_errors_ : ndarray of shape (candidates,)
        With "loo", the candidates and their mean squared errors.

    Examples
    --------
    >>> import latently as lt
    >>> lt.Ridge(5).fit([[0], [1], [2], [3]], [1, 3, 4, 8]).coef_
    array([1.1])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        alphas: Any = None,
        fit_intercept: bool = True,
        categorical: Names = None,
        numeric: Names = None,
        ignore: Names = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs

    @property
    def _chooses(self) -> bool:
        return isinstance(self.alpha, str) and self.alpha == "loo"

    @property
    def _can_add_rows(self) -> bool:
        return not self._chooses

    def _check_settings(self) -> None:
        if self.alphas is not None and not self._chooses:
            raise ValueError('alphas are the candidates for alpha="loo". Set that too.')
        self._least_penalty()

    def _least_penalty(self) -> float:
        return 0.0 if self._chooses else float(_penalties("alpha", self.alpha).min())

    def _most_direct_features(self) -> float:
        return np.inf if self._chooses else _MOST_DIRECT_FEATURES

    def _given(self, n_outputs: int) -> Array:
        penalties = _penalties("alpha", self.alpha)
        if len(penalties) not in (1, n_outputs):
            raise ValueError(
                f"alpha has {len(penalties)} values, but y has {n_outputs} output(s). To choose "
                'among them, use alpha="loo" and alphas=.'
            )
        return penalties

    def _solve(self, root: Root, n_features: int) -> Fitted:
        penalties = self._given(len(root.mean) - n_features)
        system = root.system(n_features, bool(self.fit_intercept))
        if len(penalties) == 1:
            return self._line(root, ridge(system, penalties[0])) | {"alpha_": float(penalties[0])}
        return self._line(root, spectrum(system).solve(penalties)) | {"alpha_": penalties}

    def _solve_sparse(self, table: Table, design: Features) -> Fitted:
        assert table.targets is not None
        penalties = self._given(table.targets.shape[1])
        alpha = float(penalties[0]) if len(penalties) == 1 else penalties
        return self._iterate(table, design, penalties) | {"alpha_": alpha}

    def _solve_dense(self, table: Table, design: Features, scatter: Scatter | None) -> Fitted:
        if self._chooses:
            root = self._summarise(table, design, scatter)
            with self._threads_for(root.rows):
                return self._choose(root, table, design)
        solved = scatter and self._solve_scatter(scatter, design.width)
        return solved or super()._solve_dense(table, design, scatter)

    def _solve_scatter(self, found: Scatter, size: int) -> Fitted | None:
        """By one factorisation, where a root would take three. None if digits would be lost."""
        moments = found.moments
        weight, mean, scatter = moments.weight[0], moments.mean[0], moments.scatter[0]
        penalties = self._given(len(mean) - size)
        is_usable = np.abs(mean).max() < 1e130 and scatter.diagonal().max() < 1e260
        if not (is_usable and self.fit_intercept and len(penalties) == 1 and penalties[0]):
            return None
        gram = scatter[:size, :size].copy()
        gram.flat[:: size + 1] += penalties[0]
        with self._threads_for(gram):
            upper, condition = rated_cholesky(gram)
        rounding = weight * (found.precision * mean[:size]) ** 2
        if condition > HARMLESS or np.any(HARMLESS * rounding > gram.diagonal()):
            return None
        kept = {"weight": float(weight), "mean": mean, "scatter": scatter}
        return self._through(mean, lapack.dpotrs(upper, scatter[:size, size:])[0]) | {
            "statistics_": kept | {"precision": found.precision},
            "alpha_": float(penalties[0]),
        }

    def _choose(self, root: Root, table: Table, design: Features) -> Fitted:
        if not len(root.rows):
            raise ValueError("Leave-one-out needs two rows, but there is 1 sample.")
        has_intercept = bool(self.fit_intercept)
        parts = spectrum(root.system(design.width, has_intercept))
        alphas = _span(parts.values) if self.alphas is None else _penalties("alphas", self.alphas)
        if not alphas.all():
            raise ValueError(f"alphas must be positive; got {self.alphas!r}.")
        errors_of = partial(
            _left_out_errors, design, root.mean * has_intercept, has_intercept / root.weight, parts
        )
        blocks = feature_blocks(table, design, max(2**16, 2**9 * design.width))
        with Workers(self.n_jobs) as workers:
            errors = workers.fold(partial(errors_of, alphas), blocks) / root.weight
        best = float(alphas[np.argmin(errors)])
        chosen = {"alpha_": best, "alphas_": alphas, "loo_errors_": errors}
        return self._line(root, parts.solve(best)) | chosen

    def _remarks(self) -> list[str]:
        line = f"alpha {listed(self.alpha_)}"
        if hasattr(self, "loo_errors_"):
            line += f", by leave-one-out; mean squared error {self.loo_errors_.min():.6g}"
        return [line]


def _penalties(name: str, value: Any) -> Array:
    numbers = np.atleast_1d(value)
    is_plain = numbers.dtype.kind in "fiu" and numbers.ndim == 1 and numbers.size
    if not (is_plain and 0 <= numbers.min() <= numbers.max() < np.inf):
        other = ', or "loo"' if name == "alpha" else ""
        raise ValueError(f"{name} must be finite numbers of at least 0{other}; got {value!r}.")
    return numbers.astype(np.float64)


def _span(values: Array) -> Array:
    """Penalties from one that changes next to nothing to one that leaves next to nothing."""
    if not len(values):
        return np.ones(1)
    low, high = 2 * np.log10(values[-1]) - 5, 2 * np.log10(values[0]) + 3
    return np.logspace(low, high, min(round((high - low) * _CANDIDATES_A_DECADE), _MOST_CANDIDATES))


def _left_out_errors(
    design: Features, centre: Array, own_share: float, parts: Spectrum, alphas: Array, block: Block
) -> Array:
    """For each penalty, the weighted squared errors of rows that are predicted without themselves.

    Each is residual / (1 − leverage). Both are taken as their value without a penalty plus what
    the penalty adds, so that neither is a small difference of large numbers. A weight counts rows,
    so at most a weight of 1 is left out.
    """
    X = dense(design.expand(block.X))
    xp, size = namespace(X), design.width
    weights = (beside(X, np.ones(X.shape[0])) if block.weights is None else block.weights)[:, None]
    left_out = xp.clip(weights, max=1.0)
    coordinates = (X - beside(X, centre[:size])) @ beside(X, parts.vectors / parts.values)
    shrinkage = alphas / (parts.values[:, None] ** 2 + alphas)
    squares = left_out * coordinates * coordinates
    slack = 1 - left_out * own_share - xp.sum(squares, axis=1, keepdims=True)
    residuals = block.y - beside(X, centre[size:]) - coordinates @ beside(X, parts.targets)
    has_slack = xp.astype(slack > 1e-9, xp.float64)  # or else the row is met exactly
    factors = xp.sqrt(weights) / (slack * has_slack + squares @ beside(X, shrinkage))
    total = np.zeros(len(alphas))
    for k, targets in enumerate(parts.targets.T):
        errors = coordinates @ beside(X, targets[:, None] * shrinkage)
        errors += residuals[:, k : k + 1] * has_slack
        errors *= factors
        total += to_host(xp.vecdot(errors.T, errors.T))
    return total / parts.targets.shape[1]
