"""Finite mixtures of any family."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory
from latently._core.columns import Columns
from latently._core.devices import namespace
from latently._core.indexes import refuse_misaligned
from latently._core.labels import labels_at, read_labels
from latently._core.row_scores import weighted_total
from latently._core.table import Block, Table
from latently._core.text import percentage
from latently.distributions.automatic import split_prior
from latently.distributions.chosen import ChosenFamilyModel
from latently.distributions.density import DensityModel
from latently.distributions.family import Family
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.priors import Dirichlet
from latently.inference.em import MAX_ITER
from latently.inference.selection import folds
from latently.inference.settings import em_settings
from latently.mixture.sampling import SampledMixture


class Mixture(SampledMixture, DensityModel, ChosenFamilyModel):
    """A finite mixture, p(x) = Σ weights[k] p(x | k), fitted by EM.

    A step costs one pass over the rows, and memory does not grow with their number.

    Parameters
    ----------
    n_components : int
    family : Family, optional
        By default, chosen from the columns. Text, booleans and numbers with at most ten distinct
        whole values are categorical, and the other numbers are jointly Gaussian. If there are
        both, the groups are called "numeric" and "categorical".
    categorical, numeric, ignore : list of column names, optional
        Overrule that choice for some columns.
    handle_unknown : {"error", "missing"}
        What to do with a label that `fit` did not see.
    prior : "weak", a prior, or dict, optional
        Makes the fit MAP. "weak" puts a prior scaled to the data on everything. A `Dirichlet` is
        for the weights, and any other prior for the family; a dict gives `"weights"` and
        `"family"` apart.
    init : dict, optional
        Parameters to start from, by name. They also set the order of the components, which is
        otherwise by falling weight.
    fixed : tuple of str
        Parameters to hold at their value in `init`.
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`.
    warm_start : bool
        Start from the last fit, keeping the components' order.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
        The family's parameters stand beside it: `means_`, or `numeric__means_` with groups.
    families_ : dict
        Each group's columns, family and parameters.
    column_types_, categories_ : dict
        How each column was read, and the labels of the categorical ones.
    history_ : ndarray of shape (n_iter_,)
        The log-likelihood, plus any log prior, after each step.
    converged_, collapsed_ : bool
    n_parameters_ : int

    Examples
    --------
    >>> import pandas as pd, latently as lt
    >>> pets = pd.DataFrame({
    ...     "kg": [4.1, 3.6, None, 4.8, 4.4, 31.0, 27.5, 35.2, 29.9],
    ...     "sound": ["purr", "purr", "purr", "purr", None, "bark", "bark", None, "bark"],
    ... })
    >>> model = lt.Mixture(2, random_state=0).fit(pets)
    >>> model.predict(pets)
    array([0, 0, 0, 0, 0, 1, 1, 1, 1])
    >>> model.impute(pets).round(1).loc[[2, 7]].to_dict("list")
    {'kg': [4.2, 35.2], 'sound': ['purr', 'bark']}
    """

    def __init__(
        self,
        n_components: int = 1,
        family: Family | None = None,
        *,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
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
        self.family = family
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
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

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Fit the mixture. `y` is ignored.

        Parameters
        ----------
        X : array or frame
        sample_weight : array of shape (n,), optional
        labels : array of shape (n,), optional
            The component of those rows for which it is known; None, NaN or -1 elsewhere. Numbers
            from 0 to K - 1 are the components themselves. Other labels name the first components,
            in sorted order, and `predict` then returns them.
        """
        refuse_misaligned(X, labels=labels)
        columns = self._columns(X)
        family, table, init, names = self._begin(
            columns, self._modelled_columns(columns), sample_weight
        )
        self._fit_table(
            family, table, init, *read_labels(labels, len(table), self.n_components, names)
        )
        return self

    def _fit_table(
        self, family: Family, table: Table, init: dict[str, Any], known: Array | None, names: Array
    ) -> None:
        self._check_room(len(table))
        mixing, priors = self._prepare(family, table)
        fixed = tuple(self._held())
        self._fit_mixing(
            mixing, table, init=init, fixed=fixed, labels=known, priors=priors, **em_settings(self)
        )
        self.family_, self.component_labels_ = family, names

    def _prepare(self, family: Family, table: Table) -> tuple[Mixing, dict[str, Dirichlet]]:
        count = self.n_components
        with_prior, priors = split_prior(self.prior, family, Mixing(family, count).own_domains)
        return Mixing(with_prior.prepare(table), count), priors

    def _batch_problem(self, table: Table) -> MixtureProblem:
        mixing, priors = self._prepare(self.family_, table)
        start = mixing.checked(self._last_fit(), "The model")
        return MixtureProblem(mixing, table, start, tuple(self._held()), None, priors)

    def _cross_validate(
        self, X: Any, n_folds: int, seed: Any, sample_weight: Any = None, labels: Any = None
    ) -> float:
        """The mean log-likelihood of held-out rows, under fits that share this one's columns."""
        table = self._read_new(Columns(X), sample_weight)
        known, names = read_labels(labels, len(table), self.n_components)
        fold_of, total = folds(len(table), n_folds, seed), 0.0
        for fold in range(n_folds):
            kept, held = table.take(fold_of != fold), table.take(fold_of == fold)
            model = clone(self)
            model._fit_table(
                self.family_,
                kept,
                self._init(),
                None if known is None else known[fold_of != fold],
                names,
            )
            by_row = model._score_rows(held.without_labels_absent_from(kept))
            total += weighted_total(by_row, held.weights)
        return total / table.total_weight

    @classmethod
    def from_params(
        cls,
        *,
        weights: Any,
        columns: Sequence[Hashable] | None = None,
        categories: Mapping[Hashable, Sequence[Any]] | None = None,
        **values: Any,
    ) -> Self:
        """A ready mixture from its parameters, and any of its settings. There is no fit.

        `columns` names the columns, and `categories` gives the labels of categorical ones, which
        are otherwise 0, 1, .... The family is `Gaussian()` unless one is given.
        """
        return cls._from_values(
            Mixing, np.size(weights), values | {"weights": weights}, columns, categories
        )

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of coming from each component, (n, K)."""
        table, (mixing, mixed) = self._read_new(X), self._current()
        what = f"The probabilities of {len(table):,} rows"
        fits_in_memory(len(table) * mixing.n_components, what, "Ask for them in parts.")
        return self._by_row(lambda block: mixing.responsibilities(mixed, block), table)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest component, (n,)."""
        table, (mixing, mixed) = self._read_new(X), self._current()

        def likeliest(block: Block) -> Array:
            shares = mixing.responsibilities(mixed, block)
            return labels_at(self.component_labels_, namespace(shares).argmax(shares, axis=1))

        return self._by_row(likeliest, table)

    def fit_predict(
        self, X: Any, y: None = None, sample_weight: Any = None, *, labels: Any = None
    ) -> Array:
        """`fit`, then `predict`."""
        return self.fit(X, sample_weight=sample_weight, labels=labels).predict(X)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw rows, and return them with their components. The seed defaults to the model's."""
        rows, components = self._sample(n_samples, self._rng(random_state))
        return rows, self.component_labels_[components]

    def summary(self) -> str:
        """A readable table of the components."""
        weights = self._current()[1].weights
        return self._describe("cluster", {"share": list(map(percentage, weights))})
