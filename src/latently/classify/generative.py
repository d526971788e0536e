"""A classifier with a family of distributions for its classes."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.by_label import by_label
from latently._core.errors import CollapseWarning, warn
from latently._core.schema import Schema
from latently._core.table import Table
from latently.classify.base import ClassDensity, given_classes
from latently.classify.few_rows import with_prior_if_needed
from latently.classify.labelled import LabelledProblem
from latently.distributions.automatic import choose_family, fitted_groups, split_prior
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.mixing import Mixing
from latently.inference.domains import off_edges
from latently.inference.em import MAX_ITER, em
from latently.inference.settings import em_settings, held_values, named_values


class GenerativeClassifier(ClassDensity):
    """Bayes' rule over a density for each class: p(class | x) ∝ weights[class] p(x | class).

    `Gaussian("diag")`, `Categorical()`, `Bernoulli()` and `Multinomial()` give naive Bayes, and
    `MixtureOf` a mixture within each class. A fit is two passes over the rows or, where gaps or
    the family call for EM, one a step.

    Parameters
    ----------
    family : Family, optional
        By default chosen from the columns, as in `Mixture`. If a class then has too few rows for
        a covariance, `fit` gives the Gaussian a prior that shrinks toward what all classes share.
    priors : array of shape (K,) or dict, optional
        The classes' probabilities, if not their shares of the rows. This holds `weights`.
    prior : "weak", a prior, or dict, optional
        Makes the fit MAP, as in `Mixture`. "weak" smooths counts, so that no row is impossible.
    categorical, numeric, ignore, handle_unknown, init, fixed, warm_start
        As in `Mixture`.
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`.

    Attributes
    ----------
    classes_, weights_, priors_ : ndarray of shape (K,)
        The last two are the same. The family's parameters stand beside them, as in `Mixture`.
    families_ : dict
    history_ : ndarray of shape (n_iter_,)
        The log-likelihood of the rows and their classes, plus any log prior, after each step.
    converged_, collapsed_ : bool
    n_parameters_ : int

    Examples
    --------
    >>> import pandas as pd, latently as lt
    >>> pets = pd.DataFrame({
    ...     "kg": [4.1, 3.6, None, 4.8, 31.0, 27.5, 35.2],
    ...     "sound": ["purr", "purr", "purr", None, "bark", "bark", None],
    ...     "pet": ["cat"] * 4 + ["dog"] * 3,
    ... })
    >>> model = lt.GenerativeClassifier().fit(pets, "pet")
    >>> model.predict(pd.DataFrame({"kg": [None, 5.0], "sound": ["bark", None]})).tolist()
    ['dog', 'cat']
    """

    family_: Family
    weights_: Array

    def __init__(
        self,
        family: Family | None = None,
        *,
        priors: Any = None,
        prior: Any = None,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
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
        self.family = family
        self.priors = priors
        self.prior = prior
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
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

    @property
    def priors_(self) -> Array:
        return self.weights_

    @property
    def families_(self) -> dict[str, Any]:
        mixing, mixed = self._current()
        return fitted_groups(mixing.family, mixed.components, self._schema)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a density to each class. `y` may name a column of `X`."""
        if self._is_warm:
            table, fitted = self._read_batch(X, y, sample_weight, scan=False)
            self._learn(self.family or self.family_, table, fitted, self._last_fit())
        else:
            family, table, fitted = self._read_with_family(X, y, sample_weight)
            if self.family is None and self.prior is None:
                family = with_prior_if_needed(family, table, len(fitted["classes_"]))
            self._learn(family, table, fitted, named_values(self.init))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn from one more batch. The first settles the columns, and `classes` lists them all.

        Where the fit has a closed form, the result is that of one `fit` to all the rows. Otherwise
        this is a step of stepwise EM.
        """
        if not self.__sklearn_is_fitted__():
            family, table, fitted = self._read_with_family(X, y, sample_weight)
            table, fitted = self._match_targets(table, fitted, classes)
            self._learn(family, table, fitted, named_values(self.init))
            return self
        table, _ = self._read_batch(X, y, sample_weight, classes=classes, scan=False)
        table = self._as_next_batch(table)
        problem = self._pose(self.family_, table, self.classes_, self._last_fit())
        self._learn_batch(problem, problem.is_exact)
        return self

    def _last_fit(self) -> dict[str, Any]:
        return off_edges(self._mixing.domains, self.parameters_, named_values(self.init))

    def _pose(
        self, family: Family, table: Table, classes: Array, init: dict[str, Any]
    ) -> LabelledProblem:
        self._check_settings()
        needs_scan = not (family._is_discrete and family._gaps_drop_out())
        has_gaps = needs_scan and table.scan()
        family.check(table)
        table, count = table.without_weightless(), len(classes)
        held = held_values(self.fixed, named_values(self.init))
        if (weights := self._given_priors(classes)) is not None:
            held["weights"] = weights
        with_prior, priors = split_prior(self.prior, family, Mixing(family, count).own_domains)
        mixing = Mixing(with_prior.prepare(table), count)
        start = mixing.checked(by_label(init | held, None, classes), "init")
        is_latent = has_gaps and not mixing.family._gaps_drop_out()
        is_exact = mixing.family._statistics_are_sufficient() and not is_latent
        return LabelledProblem(mixing, table, start, tuple(held), priors, is_exact)

    def _learn(
        self, family: Family, table: Table, fitted: dict[str, Any], init: dict[str, Any]
    ) -> None:
        table.refuse_empty_columns()
        problem = self._pose(family, table, fitted["classes_"], init)
        result = em(problem, init=problem.whole_init, **em_settings(self))
        if result.degenerate:
            warn(
                "A class has too few rows, or a column that does not vary, so its density is a "
                'spike and the probabilities are too sure. Use prior="weak".',
                CollapseWarning,
            )
        self._install_result(problem, result, fitted | {"family_": family})

    def _publish(self, schema: Schema, fitted: dict[str, Any]) -> None:
        """A later batch keeps the target of the first."""
        kept = {n: vars(self)[n] for n in ("classes_", "target_names_") if n in vars(self)}
        super()._publish(schema, kept | fitted)

    def _read_with_family(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Family, Table, dict[str, Any]]:
        columns = self._columns(X)
        names = self._predicting_columns(columns, y)
        family = choose_family(self.family, columns, names, self.categorical, self.numeric)
        types = family.column_types(names)
        schema = Schema.learn(columns, types, family.declared_categories(list(types)))
        return family, *self._with_targets(schema, columns, y, sample_weight, scan=False)

    @classmethod
    def from_params(
        cls,
        *,
        weights: Any,
        classes: Sequence[Any] | None = None,
        columns: Sequence[Hashable] | None = None,
        categories: Mapping[Hashable, Sequence[Any]] | None = None,
        **values: Any,
    ) -> Self:
        """A ready classifier from its parameters, and any of its settings. There is no fit.

        `classes` names the classes. The rest is as in `Mixture.from_params`.
        """
        model, count = cls(**cls._take_settings(values)), np.size(weights)
        if model.family is None and "means" not in values:
            raise ValueError("from_params needs family=, unless the classes are Gaussian.")
        family = model.family or Gaussian()
        values["weights"] = weights
        values = by_label(values, None, () if classes is None else classes)
        model._adopt_values(Mixing(family, count), values, columns, categories)
        model.__dict__.update(given_classes(classes, count), family_=family)
        return model
