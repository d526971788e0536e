"""The scores that follow from each step's log-likelihood."""

from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.row_scores import criterion
from latently._core.sequence_estimator import SequenceEstimator, Steps
from latently.markov.hidden_chain import refuse_impossible


class SequenceScores(SequenceEstimator):
    """Every score takes `sequence_ids` and `times`, and `past`, on which it then conditions."""

    def _by_step(self, steps: Steps) -> Array:
        """The log-likelihood of each step given the earlier ones, (T,)."""
        raise NotImplementedError

    def _after_past(self, steps: Steps) -> Array:
        """`_by_step`, unless it is `past` that is impossible."""
        by_step, own = self._by_step(steps), steps.arrangement.steps
        if own is not None and by_step.min() == -np.inf and np.argmin(by_step) not in own:
            refuse_impossible(by_step, steps.table, steps.arrangement)
        return by_step

    def _by_row(self, steps: Steps) -> Array:
        return steps.arrangement.by_row(self._after_past(steps))

    def score_samples(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> Any:
        """The log-likelihood of each row given the earlier ones, (n,).

        It is minus infinity at an impossible step, and means nothing after one.
        """
        steps = self._read_steps(X, sequence_ids, times, past)
        return steps.arrangement.restore(self._after_past(steps))

    def log_likelihood(
        self, X: Any, *, sequence_ids: Any = None, times: Any = None, past: Any = None
    ) -> float:
        """The total log-likelihood."""
        return float(self._by_row(self._read_steps(X, sequence_ids, times, past)).sum())

    def score(
        self,
        X: Any,
        y: None = None,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
    ) -> float:
        """The mean log-likelihood of a row."""
        steps = self._read_steps(X, sequence_ids, times, past)
        self._refuse_lost_ids(steps)
        steps.given.refuse_lengths(y)
        return float(np.mean(self._by_row(steps)))

    def aic(self, X: Any, *, sequence_ids: Any = None, times: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._criterion("aic", self._read_steps(X, sequence_ids, times))

    def bic(self, X: Any, *, sequence_ids: Any = None, times: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._criterion("bic", self._read_steps(X, sequence_ids, times))

    def _criterion(self, name: str, steps: Steps) -> float:
        by_row = self._by_row(steps)
        return criterion(name, float(by_row.sum()), len(by_row), self._count_parameters())
