"""What a fitted hidden Markov model can be asked."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from latently._core import containers
from latently._core.arrays import Array, Seed, log
from latently._core.checks import fits_in_memory, sample_size, whole_number
from latently._core.sequence_estimator import Steps
from latently._core.text import percentage
from latently._core.workers import Workers
from latently.distributions.chosen import ChosenFamilyModel
from latently.inference.chain_sweep import Sweep, Visit
from latently.inference.path_draws import draw_paths, draw_walk
from latently.markov.forecast import StateForecast
from latently.markov.hidden_chain import Passes
from latently.markov.long_run import LongRun
from latently.markov.scores import SequenceScores
from latently.markov.structure import ahead
from latently.markov.tracker import Tracker


class HiddenQueries(SequenceScores, ChosenFamilyModel, LongRun):
    """States, paths, forecasts, draws and a summary, from the fitted attributes."""

    def _passes(self, steps: Steps) -> Passes:
        chaining, params = self._current()
        table, family = steps.table, chaining.family
        if steps.arrangement.steps is not None and not family.allows_missing:
            family.check(table)

        def emit(rows: slice) -> tuple[Array, Array]:
            X = table.read(rows)
            return family.log_density(params.components, X), X

        sweep = Sweep(steps.arrangement.bounds, chaining.n_components + family.n_columns)
        return Passes(params.chain, emit, sweep, table, steps.arrangement, Workers(self.n_jobs))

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
            pairs = _pairwise(passes.chain.matrix, passes.filtered(in_logs=True), passes.smoothed())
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

    def sample_states(
        self,
        X: Any,
        n_draws: int = 1,
        random_state: Seed = None,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
    ) -> Any:
        """Whole paths of states, drawn given the rows and the fitted parameters, (n_draws, n)."""
        steps = self._read_states(X, sequence_ids, times, past)
        size = whole_number("n_draws", n_draws) * len(steps.table)
        fits_in_memory(size, f"{n_draws:,} draws of the path", "Ask for fewer.")
        with self._passes(steps) as passes:
            filtered, bounds = passes.filtered(in_logs=True), steps.arrangement.bounds
            paths = draw_paths(passes.chain, filtered, bounds, n_draws, self._rng(random_state))
        by_row = steps.arrangement.restore(self.component_labels_[paths].T)
        return [part.T for part in by_row] if isinstance(by_row, list) else by_row.T

    def tracker(self, past: Any = None, *, sequence_ids: Any = None, times: Any = None) -> Tracker:
        """A filter that takes one observation at a time, from the start or after `past`."""
        self._require_fit()
        if past is None:
            return Tracker(self, None, None, 0)
        steps = self._read_steps(past, sequence_ids, times)
        with self._passes(steps) as passes:
            last = passes.last_filtered()
        if len(last) > 1:
            raise ValueError(f"A tracker follows one sequence, but past has {len(last)}.")
        return Tracker(self, last[0], steps.arrangement.last_times, len(steps.table))

    def forecast(
        self, X: Any, steps: int = 1, *, sequence_ids: Any = None, times: Any = None
    ) -> StateForecast:
        """The distribution of the next `steps` states and observations of each sequence."""
        given, (chaining, params) = self._read_steps(X, sequence_ids, times), self._current()
        with self._passes(given) as passes:
            state_probs = ahead(
                np.exp(passes.last_filtered()), passes.chain.matrix[None], steps, given.arrangement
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

        def fill(visit: Visit) -> int:
            rows = np.asfortranarray(visit.context[visit.messages.counted])
            if (gaps := np.isnan(rows)).any():
                filled = chaining.family.fill_gaps(params.components, rows, visit.posteriors)
                values[visit.piece.steps][gaps], variances[visit.piece.steps][gaps] = filled
            return 0

        with self._passes(steps) as passes:
            passes.run(fill, "smooth")
        return self._imputed(steps, values, np.sqrt(variances) if return_std else None)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw one sequence, and return it with its states. The seed defaults to the model's."""
        (chaining, params), rng = self._current(), self._rng(random_state)
        n_samples = sample_size(n_samples, 2 * chaining.family.n_columns + 2)
        states = draw_walk(params.chain.start, params.transmat[None], n_samples, rng)
        rows = chaining.family.draw(params.components, states, rng)
        return containers.new_rows(self._schema, rows), self.component_labels_[states]

    def _long_run(self) -> tuple[Array, Array]:
        return self._current()[1].transmat, self.component_labels_

    def summary(self) -> str:
        """A readable table of how long each state lasts, where it leads, and what it emits."""
        params = self._current()[1]
        rows = {"share": list(map(percentage, params.weights))} if hasattr(self, "history_") else {}
        stays = params.transmat.diagonal()
        rows["mean stay"] = [
            f"{1 / (1 - stay):.1f}" if stay < 1 - 1e-12 else "for ever" for stay in stays
        ]
        for label, column in zip(self.component_labels_, params.transmat.T, strict=True):
            rows[f"then state {label}"] = list(map(percentage, column))
        return self._describe("state", rows)


def _pairwise(transmat: Array, log_filtered: Array, smoothed: Array) -> Array:
    """The joint posterior of each state and the one before, (T, K, K). The first is unset."""
    pairs = np.empty((*smoothed.shape, smoothed.shape[1]))
    joint = np.maximum(log_filtered[:-1, :, None] + log(transmat), -1e308)
    pairs[1:] = softmax(joint, axis=1) * smoothed[1:, None]
    return pairs
