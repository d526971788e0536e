"""Discriminant functions by least squares."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.axes import principal_axes
from latently._core.checks import not_negative
from latently._core.design import Design
from latently._core.linalg import cholesky_solve, rated_cholesky, threads_for
from latently._core.moments import Moments
from latently._core.projection import PROJECTED_CELLS, Projection
from latently._core.roots import column_squares, is_constant, root_of
from latently._core.supervised import Classifier
from latently._core.table import Table
from latently._core.targets import best_classes
from latently._core.weightless import without_weightless_labels
from latently._core.workers import Workers
from latently.classify.statistics import (
    is_in_range,
    overall_mean,
    table_class_moments,
    wide_class_moments,
)

_WELL_CONDITIONED = 1e8
_COLLINEAR = 1e-14  # of the largest eigenvalue of the correlations


class LeastSquaresClassifier(Classifier):
    """A linear function for each class, fitted to that class's indicator by least squares.

    The largest wins. The values sum to 1 but are no probabilities, and of three classes in a row
    the middle one may never win: LDA has neither fault. A fit is one pass, for O(n d min(n, d)).

    Parameters
    ----------
    alpha : float
        A ridge penalty on the coefficients.
    categorical, numeric, ignore : list of column names, optional
        Text columns are labels, and get an indicator each. These settings overrule that.
    handle_unknown : {"error", "missing"}
        With "missing", an unseen or missing label counts as the average one.
    n_jobs : int, optional
        Threads; every core by default.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    coef_, intercept_ : ndarray of shapes (K, features) and (K,)
        For two classes, one row: the second function less the first.
    mean_, var_ : ndarray of shape (features,)
    moments_ : Moments or None
        What `partial_fit` adds to. None after a `fit` to more columns than rows.

    Examples
    --------
    >>> import latently as lt
    >>> model = lt.LeastSquaresClassifier().fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
    >>> model.decision_function([[2], [3]]).round(2)
    array([0. , 0.6])
    """

    coef_: Array
    intercept_: Array
    mean_: Array
    var_: Array
    priors_: Array
    moments_: Moments | None

    _fits_partitions = True

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the functions. `y` may name a column of `X`."""
        table, fitted = self._read_training(X, y, sample_weight, scan=False)
        table = without_weightless_labels(table)
        moments = wide_class_moments(table, len(fitted["classes_"]))
        if moments is None:
            self._learn(table, fitted, None)
        else:
            self._solve(table, self._checked(moments, table), True, fitted | {"moments_": None})
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add these rows to those seen so far. The result is that of one `fit` to them all."""
        is_fitted = self.__sklearn_is_fitted__()
        if is_fitted and self.moments_ is None:
            raise ValueError(
                "A fit to more columns than rows keeps no moments to add to. Use partial_fit from "
                "the first rows on."
            )
        table, fitted = self._read_batch(X, y, sample_weight, classes=classes, scan=False)
        self._learn(table, fitted, self.moments_ if is_fitted else None)
        return self

    def _checked(self, moments: Moments, table: Table) -> Moments:
        if not is_in_range(moments, table.schema):
            self._scan(table)
        return moments

    def _learn(self, table: Table, fitted: dict[str, Any], earlier: Moments | None) -> None:
        with Workers(self.n_jobs) as workers:
            moments = table_class_moments(table, workers, len(fitted["classes_"]), True)
        moments = self._checked(moments, table)
        moments = moments if earlier is None else earlier + moments
        self._solve(table, moments, False, fitted | {"moments_": moments})

    def _solve(self, table: Table, moments: Moments, is_root: bool, fitted: dict[str, Any]) -> None:
        """With `is_root`, the moments have a root in place of the scatter."""
        alpha, total = not_negative("alpha", self.alpha), moments.weight.sum()
        priors, within = moments.weight / total, moments.scatter[0]
        mean, roots = overall_mean(priors, moments.mean), np.sqrt(moments.weight)[:, None]
        between = roots * (moments.mean - mean)
        squares = column_squares(within) if is_root else np.maximum(within.diagonal(), 0.0)
        variances = (squares + column_squares(between)) / total
        varies, pulls = ~is_constant(mean, variances), roots * between
        with threads_for(len(within)):
            coef = None if is_root else _by_cholesky(within, between, pulls, varies, alpha)
            if coef is None:
                root = np.vstack([within if is_root else root_of(within * (squares > 0)), between])
                # Without a penalty, collinear columns share their part whatever their units.
                inverse = divide(varies, 1.0 if alpha else np.sqrt(variances))
                coef = _by_axes(root * inverse, pulls * inverse, alpha) * inverse
        coef = coef[1:] - coef[:1] if len(priors) == 2 else coef
        fitted |= {"coef_": coef, "intercept_": _at_mean(priors) - coef @ mean, "priors_": priors}
        self._publish(table.schema, fitted | {"mean_": mean, "var_": variances})

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        table, design = self._read_new(X, scan=False), Design(self._schema)
        usual = self.mean_ if self.handle_unknown == "missing" else None
        project = Projection(self.mean_, np.sqrt(self.var_), self.coef_.T, _at_mean(self.priors_))
        n_added = design.width - len(self._schema.names) + len(self.coef_)
        blocks = table.views(n_added, PROJECTED_CELLS)
        return self._gather_checked(
            table, blocks, lambda X: project(design.expand(X, usual)), finish
        )

    def decision_function(self, X: Any) -> Array:
        """Each class's function, (n, K); for two classes, the second less the first, (n,)."""
        return self._scores(X, lambda scores: scores[:, 0] if len(self.classes_) == 2 else scores)

    def predict(self, X: Any) -> Array:
        """The class whose function is largest, (n,)."""
        return self._scores(X, lambda scores: best_classes(self.classes_, scores))

    def summary(self) -> str:
        """A readable table of the coefficients."""
        self._require_fit()
        names = [str(label) for label in self.classes_]
        headings = [f"{names[1]} over {names[0]}"] if len(names) == 2 else names
        return Design(self._schema).table(headings, self.intercept_, self.coef_)


def _at_mean(priors: Array) -> Array:
    """The functions' values at the mean of the rows."""
    return np.diff(priors) if len(priors) == 2 else priors


def _by_cholesky(
    within: Array, between: Array, pulls: Array, varies: Array, alpha: float
) -> Array | None:
    """The coefficients, or None if the columns are too nearly collinear for this route."""
    gram = (within + between.T @ between)[varies][:, varies]
    gram.flat[:: len(gram) + 1] += alpha
    upper, condition = rated_cholesky(gram)
    if condition > _WELL_CONDITIONED:
        return None
    coef = np.zeros_like(pulls)
    coef[:, varies] = cholesky_solve(upper.T, pulls[:, varies].T).T
    return coef


def _by_axes(root: Array, pulls: Array, alpha: float) -> Array:
    sizes, axes, _ = principal_axes(root, min(root.shape))
    gains = divide(sizes > (0 if alpha else _COLLINEAR * sizes[0]), sizes + alpha)
    return pulls @ axes.T * gains @ axes
