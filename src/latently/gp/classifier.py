"""Gaussian process classification."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory
from latently._core.linalg import threads_for
from latently._core.supervised import Classifier
from latently._core.targets import require_classes
from latently.gp.ascent import Summit
from latently.gp.base import GaussianProcess
from latently.gp.detail import with_detail
from latently.gp.inputs import Features
from latently.gp.kernels import Kernel
from latently.gp.laplace import Laplace, curvature_at, latent_covs
from latently.gp.links import mean_logistic, mean_softmax
from latently.gp.search import scouting_rows
from latently.gp.skew import corrected_slopes
from latently.gp.solver import VALUE
from latently.gp.space import Prospect, Space
from latently.gp.wide import tied_unless_evident

_LATENT_VARIANCE = 4.0  # a typical one
_HEADROOM = 1e3  # above that. Classes that separate would take the variance to infinity
_ROUGH = 1e-6  # the precision of the mode during the search
# In the variational bound, a row. Below it, a firmer mean only adds to a kernel's overfitting.
_GAIN_WORTH_HAVING = 0.2


class GaussianProcessClassifier(GaussianProcess, Classifier):
    """P(class | x) = softmax(f(x)), where each f is a Gaussian process, by Laplace's approximation.

    Two classes have one latent function, the log-odds of the second. More have one each, which
    share the kernel and are fitted jointly. Probabilities are averaged over the latent posterior.
    A step of the fit costs O(n³) time and n² floats for each function.

    Parameters
    ----------
    kernel : Kernel, optional
        By default Matern 5/2, with a length scale a column.
    correct_mean : bool or "auto"
        Move the latent mean from the mode to where the variational bound is greatest. Where classes
        separate, the mode gives probabilities far too near even. "auto" does it if the kernel is
        fitted and the bound gains over 0.2 a row.
    optimize, n_init, max_iter, tol, categorical, numeric, ignore, handle_unknown, random_state
        As in `GaussianProcessRegressor`, and so are `n_jobs` and `verbose`.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
    mean_corrected_ : bool
    kernel_, theta_, log_evidence_, length_scales_, relevance_
        As in `GaussianProcessRegressor`.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> x = np.linspace(-3, 3, 60)
    >>> model = lt.GaussianProcessClassifier().fit(x, np.where(abs(x) < 1, "near", "far"))
    >>> model.predict([-2.0, 0.0, 2.0]).tolist()
    ['far', 'near', 'far']
    """

    X_train_: Array
    y_train_: Array
    latent_mode_: Array
    dual_coef_: Array

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        optimize: bool = True,
        correct_mean: bool | Literal["auto"] = "auto",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.optimize = optimize
        self.correct_mean = correct_mean
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the kernel, and find the latent mode. `y` may name a column of `X`."""
        if self.correct_mean not in ("auto", True, False):
            raise ValueError(
                f'correct_mean must be True, False or "auto"; got {self.correct_mean!r}.'
            )
        columns = self._columns(X)
        table, fitted = self._read_training(columns, y)
        require_classes(fitted["classes_"])
        count = len(fitted["classes_"])
        what = f"A Gaussian process for {count} classes on {len(table):,} rows"
        matrices = 4 if count == 2 else 3 * count + 5
        fits_in_memory(matrices * len(table) ** 2, what, "Fit a sample, or use LogisticRegression.")
        features, block = Features(table.schema), table.as_block()
        rows, codes = np.ascontiguousarray(features.of(block.X)), block.y
        kernel = self._given_kernel(features)
        prospect = Prospect.of(kernel, rows, codes.astype(float), _LATENT_VARIANCE, self.optimize)
        summit = self._maximise(replace(prospect, headroom=_HEADROOM), rows, codes, count)
        space = prospect.space.at(summit.theta)
        laplace = Laplace(rows, codes, count, self.n_jobs)
        fitted["log_evidence_"] = laplace(space.kernel, 0.0, VALUE).value
        fitted |= {"X_train_": rows, "y_train_": codes, "latent_mode_": laplace.mode}
        with threads_for(len(rows)):
            fitted |= self._latent_mean(space, laplace, rows, codes)
        fitted |= self._describe(space, summit, features, rows, columns.dates)
        self._publish(table.schema, fitted | {"_caches": {"curvature": laplace.curvature}})
        return self

    def predict(self, X: Any) -> Array:
        """The most probable class of each row, (m,)."""
        self._require_fit()
        if len(self.classes_) > 2:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        kernel, training, weights = self._kernel, self.X_train_, self.dual_coef_[:, 0]
        mean = self._by_rows(X, lambda rows: kernel.gram(rows, training) @ weights)
        return self.classes_[(mean > 0).astype(np.intp)]

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, (m, C)."""

        def probabilities(mean: Array, cov: Array) -> Array:
            if mean.shape[1] > 1:
                return mean_softmax(mean, cov)
            return mean_logistic(mean[:, 0], np.maximum(cov[:, 0, 0], 0.0))

        return self._from_latent(X, probabilities)

    def latent_mean_and_variance(self, X: Any) -> tuple[Array, Array]:
        """The latent posterior at each row: both (m,) for two classes, and otherwise (m, C)."""
        both = self._from_latent(X, lambda mean, cov: np.stack([mean, np.linalg.diagonal(cov)], 1))
        both = both if len(self.classes_) > 2 else both[:, :, 0]
        return both[:, 0], np.maximum(both[:, 1], 0.0)

    def log_marginal_likelihood(self, theta: Any = None, eval_gradient: bool = False) -> Any:
        """The approximate log evidence at `theta`, laid out as `theta_`, and maybe its gradient."""
        self._require_fit()
        laplace = Laplace(self.X_train_, self.y_train_, len(self.classes_), self.n_jobs)
        return self._evidence_at(Space(self._kernel), laplace, theta, eval_gradient, 0.0)

    def summary(self) -> str:
        """A readable table of the hyperparameters."""
        self._require_fit()
        sizes = f"{len(self.classes_)} classes on {len(self.X_train_):,} rows"
        return self._report(f"Gaussian process for {sizes}")

    def _maximise(self, prospect: Prospect, rows: Array, codes: Array, count: int) -> Summit:
        with self._searching(prospect) as search:
            if not len(prospect.typical):
                return Summit(prospect.typical, np.nan, 0, True)
            rng = self._fitting_rng()
            few = scouting_rows(rows, prospect, rng)
            scout = Laplace(rows[few], codes[few], count, self.n_jobs, _ROUGH)
            summit = search.run(scout, rows[few], rng)
            summit = with_detail(search, scout, rows[few], scout.errors, summit)
            if len(few) == len(rows):
                return tied_unless_evident(search, scout, len(rows), summit)
            laplace = Laplace(rows, codes, count, self.n_jobs, _ROUGH)
            summit = search.refine(laplace, len(rows), summit)
            return with_detail(search, laplace, rows, laplace.errors, summit)

    def _latent_mean(
        self, space: Space, laplace: Laplace, rows: Array, codes: Array
    ) -> dict[str, Any]:
        is_auto = self.correct_mean == "auto"
        if len(space.theta) if is_auto else self.correct_mean:
            K = space.kernel.gram(rows, rows)
            covs = latent_covs(laplace.curvature, K, K.diagonal())
            slopes, gain = corrected_slopes(K, laplace.slopes, covs, codes)
            if gain > _GAIN_WORTH_HAVING or not is_auto:
                return {"dual_coef_": slopes, "mean_corrected_": True}
        return {"dual_coef_": laplace.slopes, "mean_corrected_": False}

    def _by_rows(self, X: Any, function: Callable[[Array], Array]) -> Array:
        blocks, features = self._read_new(X).views(self.dual_coef_.size), self._features
        return self._gather_rows(lambda block: function(features.of(block.X)), blocks)

    def _from_latent(self, X: Any, function: Callable[[Array, Array], Array]) -> Array:
        """A function of each row's latent mean (C,) and covariance (C, C)."""
        self._require_fit()
        kernel, training, weights = self._kernel, self.X_train_, self.dual_coef_

        curvature = self._cached(
            "curvature", lambda: curvature_at(kernel.gram(training, training), self.latent_mode_)
        )

        def latent(rows: Array) -> Array:
            cross = kernel.gram(rows, training)
            return function(cross @ weights, latent_covs(curvature, cross, kernel.variances(rows)))

        return self._by_rows(X, latent)
