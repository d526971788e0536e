"""What a fitted Markov chain can be asked."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed, identical
from latently._core.checks import fits_in_memory, sample_size, whole_number
from latently._core.schema import label_array
from latently._core.sequence_estimator import Steps
from latently._core.text import percentage, text_table
from latently._core.workers import Workers
from latently.distributions.categorical import Categorical
from latently.inference.path_draws import draw_walk
from latently.markov.analysis import labels_after, over_histories
from latently.markov.forecast import StateForecast
from latently.markov.hidden_chain import refuse_impossible
from latently.markov.layout import Layout
from latently.markov.long_run import LongRun
from latently.markov.scores import SequenceScores
from latently.markov.structure import ahead
from latently.markov.tallies import Tables, Tallies

_MOST_SHOWN = 20  # states in a summary
_UNSEEN_START = 1e-100


class ChainQueries(SequenceScores, LongRun):
    """Marginals, forecasts, draws and a summary, from the fitted attributes."""

    _layout: Layout
    _fitted_tables: Tables | None = None

    @property
    def parameters_(self) -> dict[str, Array]:
        """The parameters by name, as `from_params` and `init` take them."""
        self._require_fit()
        return {"startprob": np.array(self.startprob_), "transmat": np.array(self.transmat_)}

    def _tables(self) -> Tables:
        """As the attributes now stand: a caller may have edited one."""
        self._require_fit()
        if (kept := self._fitted_tables) is not None:
            pairs = (self.startprob_, kept.start), (self.transmat_, kept.rows)
            if all(identical(np.ravel(now), then.ravel()) for now, then in pairs):
                return kept
        return Tables(*self._layout.inner(self.parameters_, "The model").values())

    def _by_step(self, steps: Steps) -> Array:
        with Workers(self.n_jobs) as workers:
            return self._layout.tallies(steps).log_likelihoods(self._tables(), workers)

    def _conditioned_on(self, steps: Steps) -> tuple[Tallies, Tables]:
        """The steps' tallies, and the tables. A start that the fit never saw is taken as given."""
        tallies, tables = self._layout.tallies(steps), self._tables()
        if tables.start.all() and tables.rows.all():
            return tallies, tables
        is_learned = hasattr(self, "statistics_") and "startprob" not in (self.init or ())
        with Workers(self.n_jobs) as workers:
            by_step = tallies.log_likelihoods(tables, workers)
            if is_learned and by_step.min() == -np.inf:
                tables = Tables(np.maximum(tables.start, _UNSEEN_START), tables.rows)
                by_step = tallies.log_likelihoods(tables, workers)
        refuse_impossible(by_step, steps.table, steps.arrangement)
        return tallies, tables

    def impute(
        self, X: Any, return_std: bool = False, *, sequence_ids: Any = None, times: Any = None
    ) -> Any:
        """Fill each gap with its likeliest label, given the rest of its sequence."""
        steps = self._read_steps(X, sequence_ids, times)
        (tallies, tables), values = self._conditioned_on(steps), steps.table.values.copy()
        with Workers(self.n_jobs) as workers:
            posteriors = tallies.label_posteriors(tables, workers)
        values[np.isnan(values)] = posteriors.argmax(axis=1)
        return self._imputed(steps, values, values * np.nan if return_std else None)

    def forecast(
        self, X: Any, steps: int = 1, *, sequence_ids: Any = None, times: Any = None
    ) -> StateForecast:
        """The distribution of each sequence's next labels, as the forecast's `state_probs`."""
        given = self._read_steps(X, sequence_ids, times)
        lengths = np.diff(given.arrangement.bounds)
        if lengths.min() < self._layout.order:
            raise ValueError(f"A forecast needs at least {self._layout.order} steps to go on from.")
        self._layout.check_length(int(lengths.max()) + whole_number("steps", steps))
        tallies, tables = self._conditioned_on(given)
        with Workers(self.n_jobs) as workers:
            last = tallies.last_histories(tables, workers)
        laws = ahead(last, tables.rows, steps, given.arrangement)
        probs, layout = self._last_label(laws), (self._schema, given.arrangement, self._timing)
        mean, std = np.full((2, *probs.shape[:-1], 1), np.nan)
        labels = {self._schema.names[0]: probs.copy()}
        return StateForecast(mean, std, *layout, probs, labels, Categorical(), None)

    def _last_label(self, laws: Array) -> Array:
        return laws.reshape(*laws.shape[:-1], -1, len(self.states_)).sum(axis=-2)

    def _given(self, length: int, evidence: Mapping[int, Any] | None) -> tuple[Tallies, Tables]:
        """A sequence with labels at some steps, and gaps at the others."""
        self._require_fit()
        fits_in_memory(
            6 * whole_number("length", length) * len(self.states_) ** 2,
            "The marginals",
            "Ask for fewer steps.",
        )
        labels = [None] * length
        for step, label in (evidence or {}).items():
            if whole_number("A step of the evidence", step, 0) >= length:
                raise ValueError(
                    f"The evidence has step {step}, but steps run from 0 to {length - 1}."
                )
            labels[step] = label
        return self._conditioned_on(self._read_steps(label_array(labels)))

    def marginals(self, length: int, evidence: Mapping[int, Any] | None = None) -> Array:
        """The distribution of the label at each step, (length, K), given `{step: label}` from 0."""
        tallies, tables = self._given(length, evidence)
        laws = 1.0 * (tallies.codes[:length, None] == np.arange(len(self.states_)))
        with Workers(self.n_jobs) as workers:
            laws[tallies.gaps] = tallies.label_posteriors(tables, workers)
        return laws

    def pairwise_marginals(self, length: int, evidence: Mapping[int, Any] | None = None) -> Array:
        """P(x[t] = i, x[t + 1] = j) likewise, (length - 1, K, K)."""
        tallies, tables = self._given(length, evidence)
        with Workers(self.n_jobs) as workers:
            return tallies.pair_posteriors(tables, workers)

    def n_step(self, t: int) -> Array:
        """The distribution of the label t steps after each state, (K,) * order + (K,)."""
        rows, t = self._tables().rows, whole_number("t", t, 0)
        self._layout.check_length(t + 1)
        if self._layout.n_matrices is not None:
            return reduce(np.matmul, rows[:t], np.eye(len(self.states_)))
        return labels_after(rows[0], t).reshape((len(self.states_),) * (self._layout.order + 1))

    def _long_run(self) -> tuple[Any, Array]:
        tables = self._tables()
        if self._layout.n_matrices is not None:
            raise ValueError("A chain whose matrix differs at each step has no long-run behaviour.")
        return over_histories(tables.rows[0]), self.states_

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Draw one sequence: an array of labels (n,), or a frame if the column has a name."""
        tables, count, order = self._tables(), len(self.states_), self._layout.order
        self._layout.check_length(sample_size(n_samples, 4))
        states = draw_walk(
            tables.start, tables.rows, max(n_samples - order + 1, 1), self._rng(random_state)
        )
        opening = np.array(np.unravel_index(states[0], (count,) * order))
        codes = np.concatenate([opening, states[1:] % count])[:n_samples, None]
        rows = containers.new_rows(self._schema, codes)
        return rows[:, 0] if self._schema.library is None else rows

    def summary(self) -> str:
        """A readable table of the transitions: of the first ones, if there are many."""
        matrix = self._tables().rows.reshape(-1, len(self.states_))
        rows = [["from \\ to", *map(str, self.states_[:_MOST_SHOWN])]]
        for place, shares in enumerate(matrix[:_MOST_SHOWN, :_MOST_SHOWN]):
            rows.append([self._name_row(place), *map(percentage, shares)])
        return text_table(rows) + "\nand more, which transmat_ holds" * (len(matrix) > _MOST_SHOWN)

    def _name_row(self, place: int) -> str:
        """The history, and any step, that a row of transitions leads from."""
        index = np.unravel_index(place, self._layout.public["transmat"].shape[:-1])
        history = ", ".join(str(self.states_[code]) for code in index[-self._layout.order :])
        return history if self._layout.n_matrices is None else f"step {index[0]}: {history}"
