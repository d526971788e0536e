"""The hidden Markov model."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, not_negative, whole_number
from latently._core.labels import read_labels
from latently._core.sequence_estimator import Steps
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.automatic import split_prior
from latently.distributions.chosen import ChosenFamilyModel
from latently.distributions.family import Family
from latently.inference.chain_sweep import Visit
from latently.inference.em import MAX_ITER
from latently.inference.paths import draw_paths, draw_walk
from latently.inference.selection import folds
from latently.inference.settings import em_settings
from latently.markov.baum_welch import HiddenMarkovProblem
from latently.markov.forecast import StateForecast
from latently.markov.hidden_chain import Chaining, Passes
from latently.markov.hidden_sampling import SampledHiddenModel
from latently.markov.long_run import LongRun
from latently.markov.scores import SequenceScores
from latently.markov.structure import ahead, count_zeros, pairwise, structured_priors
from latently.markov.tracker import Tracker

_MOST_STATES = 4096
_HELD_STRETCHES = 4  # a fold


class HiddenMarkovModel(SampledHiddenModel, SequenceScores, ChosenFamilyModel, LongRun):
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
        count, table = self.n_components, steps.table
        if count > _MOST_STATES:
            raise ValueError(f"n_components={count} is past the limit of {_MOST_STATES} states.")
        if steps.given.has_moved_rows:
            family.check(table)  # skipped steps are gaps, which a user's family may not take
        with_prior, priors = split_prior(self.prior, family, Chaining(family, count).own_domains)
        chaining, held = Chaining(with_prior.prepare(table), count), tuple(self._held())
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

    @contextmanager
    def _passes(self, steps: Steps) -> Iterator[Passes]:
        chaining, params = self._current()
        table, family = steps.table, chaining.family
        if steps.arrangement.steps is not None and not family.allows_missing:
            family.check(table)

        def emit(rows: slice) -> tuple[Array, Array]:
            X = table.read(rows)
            return family.log_density(params.components, X), X

        with Workers(self.n_jobs) as workers:
            yield Passes(params.chain, emit, table, steps.arrangement, workers)

    def _by_step(self, steps: Steps) -> Array:
        with self._passes(steps) as passes:
            return passes.log_likelihoods()

    def _read_states(
        self, X: Any, sequence_ids: Any, times: Any, past: Any, power: int = 1
    ) -> Steps:
        steps = self._read_steps(X, sequence_ids, times, past)
        size = len(steps.table) * self._mixing.n_components**power
        fits_in_memory(size, f"The probabilities of {len(steps.table):,} steps", "Ask in parts.")
        return steps

    def filter(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Any:
        """The probability of each state given the rows up to and including this one, (n, K)."""
        steps = self._read_states(X, sequence_ids, times, past)
        with self._passes(steps) as passes:
            return steps.arrangement.restore(passes.filtered())

    def predict_proba(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Any:
        """The probability of each state given the whole sequence, later rows too, (n, K)."""
        steps = self._read_states(X, sequence_ids, times, past)
        with self._passes(steps) as passes:
            return steps.arrangement.restore(passes.smoothed())

    def pairwise_proba(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Any:
        """P(z[t - 1] = i, z[t] = j) given the whole sequence, (n, K, K). NaN at its first step."""
        steps = self._read_states(X, sequence_ids, times, past, power=2)
        with self._passes(steps) as passes:
            pairs = pairwise(passes.chain, passes.filtered(in_logs=True), passes.smoothed())
        pairs[steps.arrangement.bounds[:-1]] = np.nan
        return steps.arrangement.restore(pairs)

    def decode(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> tuple[float, Any]:
        """The likeliest path of states (Viterbi), after its joint log-probability with the data.

        With `past`, both are of the path through all the data; only X's part is returned.
        """
        steps = self._read_steps(X, sequence_ids, times, past)
        with self._passes(steps) as passes:
            path, log_probability = passes.likeliest_path()
        return log_probability, steps.arrangement.restore(self.component_labels_[path])

    def predict(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Any:
        """The likeliest path of states, (n,). It uses later rows; `filter` does not."""
        return self.decode(X, sequence_ids=sequence_ids, times=times, past=past)[1]

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        random_state: Seed = None,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
    ) -> Any:
        """Paths of states drawn from their posterior, as the columns of (n, n_paths)."""
        steps = self._read_states(X, sequence_ids, times, past)
        fits_in_memory(
            whole_number("n_paths", n_paths) * len(steps.table), "The paths", "Draw fewer."
        )
        with self._passes(steps) as passes:
            filtered, bounds = passes.filtered(in_logs=True), steps.arrangement.bounds
            paths = draw_paths(passes.chain, filtered, bounds, n_paths, self._rng(random_state))
        return steps.arrangement.restore(self.component_labels_[paths.T])

    def tracker(self, past: Any = None) -> Tracker:
        """A filter that takes one observation at a time, from the start or after `past`."""
        self._require_fit()
        if past is None:
            return Tracker(self, None, None)
        steps = self._read_steps(past)
        with self._passes(steps) as passes:
            last = passes.last_filtered()
        if len(last) > 1:
            raise ValueError(f"A tracker follows one sequence, but past has {len(last)}.")
        return Tracker(self, last[0], steps.arrangement.last_times)

    def forecast(
        self, X: Any, steps: int = 1, *, sequence_ids: Any = None, times: Any = None
    ) -> StateForecast:
        """The distribution of the next `steps` states and observations of each sequence."""
        given, (chaining, params) = self._read_steps(X, sequence_ids, times), self._current()
        with self._passes(given) as passes:
            state_probs = ahead(
                np.exp(passes.last_filtered()), passes.chain, steps, given.arrangement
            )
        known = self._schema, given.arrangement, self._timing
        forecast = StateForecast.of(state_probs, chaining.family, params.components, *known)
        return replace(forecast, _state_names=self.component_labels_)

    def impute(
        self, X: Any, return_std: bool = False, *, sequence_ids: Any = None, times: Any = None
    ) -> Any:
        """Fill each missing cell from all of its sequence, as `Mixture.impute` does from a row."""
        steps, (chaining, params) = self._read_steps(X, sequence_ids, times), self._current()
        values, variances = np.zeros((2, *steps.table.values.shape))

        def fill(visit: Visit) -> None:
            rows = np.asfortranarray(visit.context[visit.own])
            if (gaps := np.isnan(rows)).any():
                filled = chaining.family.fill_gaps(
                    params.components, rows, visit.posteriors[visit.own]
                )
                values[visit.piece.steps][gaps], variances[visit.piece.steps][gaps] = filled

        with self._passes(steps) as passes:
            passes.run(fill, smooth=True)
        return self._imputed(steps, values, np.sqrt(variances) if return_std else None)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw one sequence, and return it with its states. The seed defaults to the model's."""
        (chaining, params), rng = self._current(), self._rng(random_state)
        size = whole_number("n_samples", n_samples) * (2 * chaining.family.n_columns + 2)
        fits_in_memory(size, f"A sample of {n_samples:,} steps", "Draw a shorter one.")
        states = draw_walk(params.chain.start, params.chain.matrices, n_samples, rng)
        rows = chaining.family.draw(params.components, states, rng)
        return containers.new_rows(self._schema, rows), self.component_labels_[states]

    def _long_run(self) -> tuple[Array, Array]:
        return self._current()[1].transmat, self.component_labels_

    def summary(self) -> str:
        """A readable table of how long each state lasts, where it leads, and what it emits."""
        params = self._current()[1]
        rows = (
            {"share": [f"{share:.1%}" for share in params.weights]}
            if hasattr(self, "history_")
            else {}
        )
        stays = params.transmat.diagonal()
        rows["mean stay"] = [
            f"{1 / (1 - stay):.1f}" if stay < 1 - 1e-12 else "for ever" for stay in stays
        ]
        for label, column in zip(self.component_labels_, params.transmat.T, strict=True):
            rows[f"then state {label}"] = [f"{100 * round(share, 6):.4g}%" for share in column]
        return self._describe("state", rows)
