"""What LDA and QDA share: Gaussian classes, fitted from their moments."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory, one_of
from latently._core.errors import ColumnError
from latently._core.moments import Moments
from latently._core.schema import Schema, given_schema
from latently._core.table import Table
from latently._core.workers import Workers
from latently.classify.base import ClassDensity, given_classes
from latently.classify.covariances import Shrinkage
from latently.classify.gaps import ShrunkProblem
from latently.classify.statistics import (
    class_means,
    class_rows,
    is_in_range,
    table_class_moments,
)
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.gaussian.forms import FORMS, GaussianParameters
from latently.distributions.mixing import Mixed, Mixing
from latently.inference import domains
from latently.inference.em import em
from latently.inference.settings import diagnostics_of, em_settings


class GaussianClasses(ClassDensity):
    """The density follows from `priors_`, `means_` and `covariance_`, and is cached."""

    _form: ClassVar[str]
    priors_: Array
    means_: Array
    covariance_: Array
    moments_: Moments | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classes. `y` may name a column of `X`."""
        self._learn(*self._read_training(X, y, sample_weight, scan=False), None)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Add these rows to those seen so far. `classes` lists all, if the first rows lack some.

        For complete rows, the result is that of one `fit` to them all. The gaps of later rows are
        integrated out once, under the fit so far.
        """
        is_fitted = self.__sklearn_is_fitted__()
        if is_fitted and self.moments_ is None:
            raise ValueError(
                "This model keeps no moments to add to, since it was built from parameters or "
                "fitted to more columns than rows. Use partial_fit from the first rows on."
            )
        table, fitted = self._read_batch(X, y, sample_weight, classes=classes, scan=False)
        self._learn(table, fitted, self.moments_ if is_fitted else None)
        return self

    def _learn_schema(self, columns: Any, names: Sequence[Hashable]) -> Schema:
        try:
            schema = super()._learn_schema(columns, names)
        except ColumnError as error:
            raise self._with_sound_advice(error) from None
        for name in schema.categories:
            problem = "holds labels, which are not Gaussian. GenerativeClassifier takes them"
            raise ColumnError(name, problem, ("ignore",))
        return schema

    def _shrinkage(self, table: Table, count: int) -> Shrinkage:
        self._check_settings()
        amount, of_identity = self.shrinkage, getattr(self, "reg_param", 0.0)
        one_of("solver", self.solver, ("svd", "lsqr", "eigen"))
        if not (amount is None or _is_share(amount) or str(amount) == "auto"):
            raise ValueError(f'shrinkage must be None, "auto", or from 0 to 1; got {amount!r}.')
        if not _is_share(of_identity):
            raise ValueError(f"reg_param must be from 0 to 1; got {of_identity!r}.")
        return Shrinkage(amount, of_identity, class_rows(table, count))

    def _learn(self, table: Table, fitted: dict[str, Any], earlier: Moments | None) -> None:
        shrinkage = self._shrinkage(table, count := len(fitted["classes_"]))
        with Workers(self.n_jobs) as workers:
            moments = table_class_moments(table, workers, count, FORMS[self._form].tied)
            if not is_in_range(moments, table.schema):
                self._scan(table)
                table = table.without_weightless()
                mixing = Mixing(Gaussian(self._form).prepare(table), count)
                problem = ShrunkProblem(mixing, table, shrinkage, workers)
                moments, diagnostics = self._expect(problem, earlier is None, workers)
                fitted, shrinkage = fitted | diagnostics, problem.shrinkage
            n_rows = moments.weight if table.weights is None else shrinkage.n_rows
            if earlier is not None:
                n_rows = n_rows + vars(self).get("_n_rows", earlier.weight)
                moments, shrinkage = earlier + moments, replace(shrinkage, n_rows=n_rows)
            covariances, amounts = shrinkage.dense(moments)
            fitted = fitted | {
                "covariance_": FORMS[self._form].compact(covariances),
                "shrinkage_": float(amounts[0]) if FORMS[self._form].tied else amounts,
                "moments_": moments,
                "_n_rows": n_rows,
            }
            self._finish(table.schema, moments, fitted)

    def _expect(
        self, problem: ShrunkProblem, is_first: bool, workers: Workers
    ) -> tuple[Moments, dict[str, Any]]:
        """The expected moments of rows with gaps, and the course of any EM that it took."""
        count = problem.n_components
        if is_first:
            problem.table.refuse_empty_columns()
            problem.shrink_where_rows_are_few(workers)
            result = em(problem, random_state=0, **em_settings(self))  # it picks only a subsample
            mixed, diagnostics = result.params, diagnostics_of(result)
        else:
            mixed, diagnostics = self._current()[1], {}
        mixed = replace(mixed, weights=np.full(count, 1 / count))  # a class may be new
        return problem.moments(problem.sweep(mixed, workers, True)[0], is_first), diagnostics

    def _finish(self, schema: Schema, moments: Moments, fitted: dict[str, Any]) -> None:
        priors = self._given_priors(fitted["classes_"])
        shares = moments.weight / moments.weight.sum()
        if priors is not None and not shares.all():  # a class without rows has no density
            priors = priors * (shares > 0) / (priors @ (shares > 0))
        fitted = {"n_iter_": 1, "converged_": True} | fitted
        fitted |= {"priors_": shares if priors is None else priors, "means_": class_means(moments)}
        self._publish_classes(schema, fitted)

    def _publish_classes(self, schema: Schema, fitted: dict[str, Any]) -> None:
        count, size = fitted["means_"].shape
        n_matrices = 1 if FORMS[self._form].tied else count
        n_priors = count - 1 if self.priors is None else 0
        n_parameters = n_priors + count * size + n_matrices * size * (size + 1) // 2
        self._publish(schema, fitted | {"n_parameters_": n_parameters, "_cache": {}})

    @classmethod
    def from_params(
        cls,
        *,
        priors: Any,
        means: Any,
        covariance: Any,
        classes: Sequence[Any] | None = None,
        columns: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """A ready classifier from its parameters, and any of its settings. There is no fit."""
        model, count = cls(**settings), np.size(priors)
        size = np.size(means) // count
        schema, fitted = given_schema(columns, size), given_classes(classes, count)
        priors, means, covariance = (
            by_label(v, schema, fitted["classes_"]) for v in (priors, means, covariance)
        )
        fitted |= {
            "priors_": domains.Simplex((count,)).check("priors", priors),
            "means_": domains.Real((count, size)).check("means", means),
            "covariance_": FORMS[cls._form]
            .domain((count,), np.ones(size))
            .check("covariance", covariance),
            "moments_": None,
        }
        model._publish_classes(schema, fitted)
        return model

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name, as `from_params` takes them."""
        self._require_fit()
        names = ("priors", "means", "covariance")
        return {name: np.array(getattr(self, f"{name}_")) for name in names}

    @property
    def _mixing(self) -> Mixing:  # type: ignore[override]
        family = Gaussian(self._form)
        family.n_columns = len(self._schema.names)
        return Mixing(family, len(self.classes_))

    def _current(self) -> tuple[Mixing, Mixed]:
        self._require_fit()
        count, size = self.means_.shape
        fits_in_memory(4 * count * size**2, f"Densities of {size:,} columns", "Use fewer columns.")
        cache = self.__dict__.setdefault("_cache", {})
        known = cache.get("gaussians")
        if known is None or not (
            np.array_equal(known.means, self.means_)
            and np.array_equal(known.covariances, self.covariance_)
        ):
            values = np.array(self.means_), np.array(self.covariance_)
            known = cache["gaussians"] = GaussianParameters(*values, FORMS[self._form])
        return self._mixing, Mixed(self.priors_, known)


def _is_share(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= 1
