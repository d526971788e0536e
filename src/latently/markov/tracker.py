"""Filtering a live sequence, one observation at a time."""

import copy
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from scipy.special import logsumexp

from latently._core.arrays import Array, log
from latently._core.clock import read_times
from latently._core.columns import Columns
from latently._core.errors import ImpossibleEvidenceError
from latently.inference.forward_backward import forward

_LONGEST_GAP = 10**6


class Tracker:
    """The running state of one sequence. A step costs the same however many came before.

    Attributes
    ----------
    state_probs : ndarray of shape (K,) or None
        Given the observations so far.
    log_likelihood : float
        Of the observations given to `update`.
    """

    def __init__(self, model: Any, last: Array | None, last_time: Any) -> None:
        self._model, self._last_time, self._n_steps = copy.copy(model), last_time, 0
        self._chaining, self._params = model._current()
        self._entry = self._params.chain.log_start.copy()
        self.state_probs, self.log_likelihood = None if last is None else np.exp(last), 0.0
        if last is not None:
            self._entry[: len(last)] = logsumexp(last[:, None] + log(self._params.transmat), axis=0)

    def update(self, observation: Any) -> Array:
        """Take the next step, and return the probabilities of its state, (K,).

        `observation` is a dict by column name, a row, a frame of one row or, with one column, a
        value. None is a step at which nothing was seen. If it has the fit's column of times, the
        steps that it skips are gaps. After an error the state is as it was.
        """
        row = _by_name(observation)
        time, n_steps = self._advance(row)
        emissions = np.zeros((n_steps + 1, len(self._params.startprob)))  # and one to predict
        if observation is not None:
            emissions[-2] = self._emit(observation if row is None else row)
        messages = forward(
            self._params.chain, emissions, np.array([0, n_steps + 1]), entry=self._entry
        )
        if messages.log_likelihood == -np.inf:
            step = self._n_steps + n_steps - 1
            raise ImpossibleEvidenceError(
                f"The model gives step {step}, {observation!r}, probability zero."
            )
        self._entry, self._last_time = messages.log_predicted(n_steps), time
        self._n_steps += n_steps
        self.log_likelihood += float(messages.log_likelihoods[-2])
        self.state_probs = messages.probs(slice(-2, -1))[0].copy()
        return self.state_probs

    def _advance(self, row: dict[Any, Any] | None) -> tuple[Any, int]:
        """The observation's time, if it is known, and how many steps after the last it comes."""
        name, clock = self._model._timing.time_column, self._model._timing.clock
        if clock is None or not clock.step:
            return None, 1
        if row is None or name not in row:
            return None if self._last_time is None else clock.after(self._last_time, 1), 1
        time = read_times(name, [row[name]])
        apart = 1 if self._last_time is None else clock.steps_between(self._last_time, time)[0]
        if not 1 <= apart <= _LONGEST_GAP:
            raise ValueError(
                f"{row[name]} is not 1 to {_LONGEST_GAP:,} whole steps after {self._last_time[0]}."
            )
        return time, int(apart)

    def _emit(self, observation: Any) -> Array:
        schema, family = self._model._schema, self._chaining.family
        if isinstance(observation, dict):
            if absent := [name for name in schema.places if name not in observation]:
                raise ValueError(f"The observation lacks {absent[0]!r}. Give None for a gap.")
            observation = [observation[name] for name in schema.places]
        if np.ndim(observation) < 2:
            observation = [list(observation) if np.ndim(observation) else [observation]]
        table = self._model._read(schema, Columns(observation))
        if len(table) != 1:
            raise ValueError(f"update takes one observation; got {len(table)} rows.")
        family.check(table)
        return family.log_density(self._params.components, table.read())[0]


def _by_name(observation: Any) -> dict[Any, Any] | None:
    """The observation's cells by column, if it names them."""
    if isinstance(observation, Mapping) or nw.dependencies.is_pandas_series(observation):
        return dict(observation)
    frame = nw.from_native(observation, eager_only=True, pass_through=True)
    is_row = isinstance(frame, nw.DataFrame) and len(frame) == 1
    return frame.rows(named=True)[0] if is_row else None
