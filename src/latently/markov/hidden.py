"""The hidden Markov model."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, Seed
from latently._core.checks import not_negative
from latently._core.labels import read_labels
from latently._core.sequence_estimator import Steps
from latently._core.table import Table
from latently.distributions.automatic import split_prior
from latently.distributions.family import Family
from latently.distributions.priors import Dirichlet
from latently.inference.em import MAX_ITER
from latently.inference.selection import folds
from latently.inference.settings import em_settings
from latently.markov.baum_welch import HiddenMarkovProblem
from latently.markov.hidden_chain import Chaining
from latently.markov.hidden_queries import HiddenQueries
from latently.markov.hidden_sampling import SampledHiddenModel
from latently.markov.structure import count_zeros, structured_priors

_MOST_STATES = 4096
_HELD_STRETCHES = 4  # a fold


class HiddenMarkovModel(SampledHiddenModel, HiddenQueries):
    """A Markov chain of hidden states, each of which emits a row from its own component.

        z[0] ~ startprob,    z[t] ~ transmat[z[t - 1]],    x[t] ~ p(x | z[t])

    A pass over T steps costs O(T K²) beside the family's densities. A fit's memory does not grow
    with T. Every method that takes X also takes `sequence_ids` and `times`, and most take `past`,
    the data that X continues.

    Parameters
    ----------
    n_components : int
        The number of states, K.
    family, categorical, numeric, ignore, handle_unknown
        As in `Mixture`.
    prior : "weak", a prior, or dict, optional
        As in `Mixture`. A dict takes `"startprob"`, `"transmat"` and `"family"`.
    sticky : float
        Added to the prior count of each state's transition to itself.
    init : dict, optional
        Parameters to start from. Zeros in its `startprob` and `transmat` stay zero. Without it,
        states come by falling occupancy.
    fixed, max_iter, tol, n_init, accelerate, warm_start, random_state, n_jobs, verbose
        As in `Mixture`.

    Attributes
    ----------
    startprob_ : ndarray of shape (K,)
    transmat_ : ndarray of shape (K, K)
        Its rows sum to 1. The family's parameters, and the rest, are as in `Mixture`.

    Examples
    --------
    >>> import latently as lt
    >>> counts = [1, 0, 2, 1, None, 1, 14, 11, 16, None, 12, 13, 15, 0, 1, 2]
    >>> lt.HiddenMarkovModel(2, lt.Poisson(), random_state=0).fit(counts).predict(counts)
    array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0])
    """

    _fits_partitions = True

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
        sticky: float = 0.0,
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
        self.sticky = sticky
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

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        labels: Any = None,
    ) -> Self:
        """Fit by Baum-Welch. `y` is ignored.

        Parameters
        ----------
        X : array, frame, or list of them
        sequence_ids, times : column name, or a value a row, optional
        labels : a value a row, arranged as X is, optional
            The state at those steps for which it is known, as in `Mixture.fit`.
        """
        given, modelled, timing = self._open_for_fit(X, sequence_ids, times, y)
        with given.locating_errors():
            family, rows, init, names = self._begin(given.columns, modelled)
        steps = self._in_order(rows, given)
        known, names = read_labels(given.joined(labels), len(rows), self.n_components, names)
        known = None if known is None else steps.arrangement.lay_out(known, -1)
        self._solve_steps(self._problem(family, steps, init, known))
        self.family_, self.component_labels_, self._timing = family, names, timing
        return self

    def partial_fit(
        self, X: Any, y: None = None, *, sequence_ids: Any = None, times: Any = None
    ) -> Self:
        """A step of stepwise EM on one more batch of whole sequences. The first call is `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sequence_ids=sequence_ids, times=times)
        steps = self._read_steps(X, sequence_ids, times)
        steps.given.refuse_lengths(y)
        steps = replace(steps, table=self._as_next_batch(steps.table))
        self._learn_batch(
            self._problem(self.family_, steps, self._last_fit(), None), is_exact=False
        )
        return self

    def _problem(
        self, family: Family, steps: Steps, init: dict[str, Any], known: Array | None
    ) -> HiddenMarkovProblem:
        count, (with_prior, priors) = self.n_components, self._under_prior(family, steps)
        chaining, held = Chaining(with_prior.prepare(steps.table), count), tuple(self._held())
        start = chaining.checked(init, "init")
        stickiness = self.sticky * np.eye(count) if not_negative("sticky", self.sticky) else None
        if priors or stickiness is not None:
            priors = structured_priors(priors, chaining.checked(self._init(), "init"), stickiness)

        def of(own: Steps, _: Any = None) -> HiddenMarkovProblem:
            return HiddenMarkovProblem(
                chaining, own.table, own.arrangement, start, held, known, priors
            )

        problem = of(steps)
        problem.parts = steps.map(of) if steps.is_partitioned else None
        return problem

    def _under_prior(self, family: Family, steps: Steps) -> tuple[Family, dict[str, Dirichlet]]:
        """The family with its part of the prior, and the chain's part, if they suit the steps."""
        count = self.n_components
        if count > _MOST_STATES:
            raise ValueError(f"n_components={count} is past the limit of {_MOST_STATES} states.")
        if steps.given.has_moved_rows:
            family.check(steps.table)  # skipped steps are gaps, which a user's family may not take
        if self.prior is None:
            return family, {}
        return split_prior(self.prior, family, Chaining(family, count).own_domains)

    def _solve_steps(self, problem: HiddenMarkovProblem) -> None:
        self._check_room(problem.n_rows)
        self._solve(problem, em_settings(self))
        if hasattr(self, "n_parameters_"):
            self.n_parameters_ -= count_zeros(self._init(), problem.fixed)

    def _cross_validate(
        self, X: Any, n_folds: int, seed: Any, labels: Any = None, **order: Any
    ) -> float:
        """The mean log-likelihood of stretches that were blanked for the fit, given the rest."""
        steps = self._read_steps(X, **order)
        table, arrangement = steps.table, steps.arrangement
        if not self._mixing.family.allows_missing:
            raise ValueError("Held-out steps are blanked, so the family must allow missing cells.")
        known, _ = read_labels(
            steps.given.joined(labels), steps.given.columns.n_rows, self.n_components
        )
        stretches = min(n_folds * _HELD_STRETCHES, len(table))
        fold_of = folds(stretches, n_folds, seed)[np.arange(len(table)) * stretches // len(table)]
        total = 0.0
        for fold in range(n_folds):
            held, model = fold_of == fold, clone(self)
            kept = replace(table, values=np.where(held[:, None], np.nan, table.values))
            hints = None if known is None else np.where(held, -1, arrangement.lay_out(known, -1))
            model._solve_steps(
                model._problem(self.family_, replace(steps, table=kept), self._init(), hints)
            )
            whole, part = (
                model._by_step(replace(steps, table=t)).sum()
                for t in (table.without_labels_absent_from(kept), kept)
            )
            total += whole - part
        return total / steps.given.columns.n_rows

    @classmethod
    def from_params(
        cls,
        *,
        startprob: Any,
        transmat: Any,
        columns: Sequence[Hashable] | None = None,
        categories: Mapping[Hashable, Sequence[Any]] | None = None,
        **values: Any,
    ) -> Self:
        """A ready model from its parameters and any settings, as in `Mixture.from_params`."""
        values |= {"startprob": startprob, "transmat": transmat}
        return cls._from_values(Chaining, np.size(startprob), values, columns, categories)

    def _check_cells(self, table: Table) -> None:
        self._mixing.family.check(table)
