"""Linear discriminant analysis, and Fisher's projection."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, Self

import numpy as np
from scipy.linalg.lapack import dposv
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from latently._core.arrays import Array, divide, log
from latently._core.axes import leading_vectors
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory, whole_number
from latently._core.linalg import inner_products, safe_threads_for
from latently._core.partitioned.methods import TransformerMixin
from latently._core.projection import PROJECTED_CELLS, Projection
from latently._core.roots import column_squares
from latently._core.schema import Schema
from latently._core.softmax import every_class
from latently._core.table import Block
from latently.classify.base import Finish
from latently.classify.covariances import LowRank
from latently.classify.discriminant import GaussianClasses
from latently.classify.statistics import is_in_range, overall_mean, wide_class_moments
from latently.inference.em import MAX_ITER

_LARGEST_SCORE = 1e7  # the differences of larger linear scores lose too many digits


class LinearDiscriminantAnalysis(  # type: ignore[misc]
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, GaussianClasses
):
    """Gaussian classes with one covariance: x | k ~ N(means[k], covariance).

    The log-odds are linear in x. `transform` is Fisher's projection: the directions in which the
    classes lie furthest apart for their spread. A fit to complete rows is one pass, for
    O(n d min(n, d)). Missing cells are integrated out, by EM.

    Parameters
    ----------
    n_components : int, optional
        The columns of `transform`: at most, and by default, min(K - 1, d).
    shrinkage : float or "auto", optional
        A number from 0 to 1 moves the covariance toward its mean variance times the identity.
        "auto" moves it toward its diagonal, by an amount estimated from the data. None is the
        likeliest covariance, or "auto" if the rows are too few for there to be one.
    priors : array of shape (K,) or dict, optional
        The classes' probabilities, if not their shares of the rows.
    ignore : list of column names, optional
    max_iter, tol, n_jobs, verbose
        As in `em`.
    solver, store_covariance
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (K,)
    means_ : ndarray of shape (K, d)
    covariance_ : ndarray of shape (d, d)
    coef_, intercept_ : ndarray of shapes (K, d) and (K,), or (1, d) and (1,) for two classes
    xbar_, var_ : ndarray of shape (d,)
        The mean of all the classes, and the diagonal of the covariance.
    scalings_ : ndarray of shape (d, n_components)
    explained_variance_ratio_ : ndarray of shape (n_components,)
    shrinkage_ : float
    moments_ : Moments or None
        What `partial_fit` adds to. None after a `fit` to more columns than rows.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> X = [[0, 1], [1, 3], [2, 2], [5, 4], [6, 6], [7, 5]]
    >>> model = lt.LinearDiscriminantAnalysis().fit(X, ["low"] * 3 + ["high"] * 3)
    >>> model.predict([[1.5, np.nan], [np.nan, 7]]).tolist()
    ['low', 'high']
    """

    _form = "tied"
    coef_: Array
    xbar_: Array
    var_: Array
    scalings_: Array
    explained_variance_ratio_: Array
    covariance_parts_: tuple[Array, Array]

    def __init__(
        self,
        solver: str = "svd",
        *,
        n_components: int | None = None,
        shrinkage: float | Literal["auto"] | None = None,
        priors: Any = None,
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        store_covariance: bool = False,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.priors = priors
        self.ignore = ignore
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.solver = solver
        self.store_covariance = store_covariance

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classes. `y` may name a column of `X`."""
        table, fitted = self._read_training(X, y, sample_weight, scan=False)
        moments = wide_class_moments(table, len(fitted["classes_"]))
        if moments is not None and is_in_range(moments, table.schema):
            parts, amount = self._shrinkage(table, len(moments.weight)).low_rank(moments)
            fitted |= {"covariance_parts_": tuple(parts), "shrinkage_": amount, "moments_": None}
            self._finish(table.schema, moments, fitted)
        else:
            self._learn(table, fitted, None)
        return self

    @cached_property
    def covariance_(self) -> Array:  # type: ignore[override]
        """A fit to more columns than rows builds this only when it is needed."""
        root, diagonal = self.covariance_parts_
        size = len(diagonal)
        fits_in_memory(2 * size**2, f"The covariance of {size:,} columns", "Use fewer columns.")
        return inner_products(root) + np.diag(diagonal)

    def _publish_classes(self, schema: Schema, fitted: dict[str, Any]) -> None:
        priors, means = fitted["priors_"], fitted["means_"]
        centre = overall_mean(priors, means)
        if "covariance_" in fitted:
            variances = fitted["covariance_"].diagonal().copy()
            with safe_threads_for(len(variances)):
                coef = dposv(fitted["covariance_"], (means - centre).T)[1].T
        else:
            parts = LowRank(*fitted["covariance_parts_"])
            variances, coef = (
                column_squares(parts.root) + parts.diagonal,
                parts.solve(means - centre),
            )
        fitted |= self._fisher(priors, means - centre, coef)
        coef = coef[1:] - coef[:1] if len(priors) == 2 else coef
        intercept = _offsets(priors, means - centre, coef) - coef @ centre
        fitted |= {"coef_": coef, "intercept_": intercept, "xbar_": centre, "var_": variances}
        super()._publish_classes(schema, fitted)

    def _fisher(self, priors: Array, centred: Array, coef: Array) -> dict[str, Any]:
        """The eigenvectors of inv(within) @ between, from a matrix no larger than the classes'."""
        most = min(len(priors) - 1, centred.shape[1])
        count = (
            most if self.n_components is None else whole_number("n_components", self.n_components)
        )
        if count > most:
            raise ValueError(
                f"n_components={count} is more than the {most} that {len(priors)} class(es) in "
                f"{centred.shape[1]} column(s) have."
            )
        roots = np.sqrt(priors)[:, None]
        means, ways = roots * centred, roots * coef
        if len(means) > means.shape[1]:
            basis, means = np.linalg.qr(means)
            ways = basis.T @ ways
        between = means @ ways.T
        total, mixes = between.trace(), leading_vectors(between.copy(), max(count, 1))[:count]
        ratios = np.vecdot(mixes @ between, mixes)
        ratios = np.where(ratios > 1e-15 * total, ratios, 0.0)
        scalings = divide((mixes @ ways).T, np.sqrt(ratios))
        places = centred @ scalings
        # Each axis points toward the last class that lies off the centre.
        last = len(places) - 1 - (abs(places) > 1e-6 * np.sqrt(ratios))[::-1].argmax(axis=0)
        scalings *= np.where(places[last, np.arange(count)] < 0, -1, 1)
        return {"scalings_": scalings, "explained_variance_ratio_": divide(ratios, total)}

    def _over_classes(self, X: Any, finish: Finish) -> Array:
        table = self._read_new(X, scan=False)
        offsets = _offsets(self.priors_, self.means_ - self.xbar_, self.coef_)
        is_far = len(offsets) > 1 and abs(offsets[np.isfinite(offsets)]).max() > _LARGEST_SCORE
        if is_far and "covariance_parts_" not in vars(self):
            return super()._over_classes(X, finish)
        project = Projection(self.xbar_, np.sqrt(self.var_), self.coef_.T)
        is_binary, faults = len(self.classes_) == 2, []

        def of_block(block: Block) -> Array:
            scores = project(block.X)
            if (gappy := ~np.isfinite(scores[:, 0])).any():
                faults.append(block.rows.start + np.flatnonzero(gappy))
                scores[gappy] = 0.0
            if is_binary and offsets[0] == np.inf:  # the first class is ruled out
                return finish(np.column_stack([np.full(len(scores), -np.inf), scores]))
            scores += offsets
            return finish(every_class(scores) if is_binary else scores)

        results = self._gather_rows(of_block, table.views(len(self.classes_), PROJECTED_CELLS))
        if faults:
            self._scan(table)
            rows = np.sort(np.concatenate(faults))
            results[rows] = self._log_joint(table.take(rows), finish)
        return results

    def transform(self, X: Any) -> Array:
        """Fisher's projection, (n, n_components), with unit variance within classes.

        A row with gaps gets its expected projection.
        """
        table = self._read_new(X, scan=False)
        project = Projection(self.xbar_, np.sqrt(self.var_), self.scalings_)
        blocks = table.views(self._n_features_out, PROJECTED_CELLS)
        scores = self._gather_rows(lambda block: project(block.X), blocks)
        if not np.isfinite(scores).all():
            self._scan(table)
            rows = np.flatnonzero(np.isnan(scores[:, 0]))
            scores[rows] = project(self.impute(table.read(rows)))
        return scores

    @property
    def _n_features_out(self) -> int:
        return self.scalings_.shape[1]


def _offsets(priors: Array, centred: Array, coef: Array) -> Array:
    """The linear scores at the centre of the classes."""
    if len(priors) == 2:
        return np.diff(log(priors)) - coef @ centred.mean(axis=0)
    return log(priors) - np.vecdot(coef, centred) / 2
