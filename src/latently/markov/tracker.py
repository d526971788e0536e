"""Filtering a live sequence, one observation at a time."""

import copy
from typing import Any

import numpy as np
from scipy.special import logsumexp

from latently._core.arrays import Array, log
from latently._core.columns import Columns
from latently._core.errors import ImpossibleEvidenceError
from latently._core.timing import cells_by_name
from latently.inference.forward_backward import Messages


class Tracker:
    """The running state of one sequence. A step costs the same however many came before.

    Attributes
    ----------
    state_probs : ndarray of shape (K,) or None
        Given the observations so far.
    log_likelihood : float
        Of the observations given to `update`.
    n_steps : int
        The steps so far, with those of `past` and skipped ones.
    """

    def __init__(self, model: Any, last: Array | None, last_time: Any, n_steps: int) -> None:
        self._model, self._last_time, self.n_steps = copy.copy(model), last_time, n_steps
        self._chaining, self._params = model._current()
        self._entry = self._params.chain.log_start.copy()
        self.state_probs, self.log_likelihood = None if last is None else np.exp(last), 0.0
        if last is not None:
            self._entry[: len(last)] = logsumexp(last[:, None] + log(self._params.transmat), axis=0)

    def update(self, row: Any = None) -> Array:
        """Take the next step, and return the probabilities of its state, (K,).

        `row` is a dict by column name, a vector, a frame of one row or, with one column, a
        value. None is a step at which nothing was seen. If it has the fit's column of times, the
        steps that it skips are gaps. After an error the state is as it was.
        """
        model, chain = self._model, self._params.chain
        time, n_steps = model._timing.steps_to(row, self._last_time, model._schema)
        emissions = np.zeros((n_steps + 1, len(chain.start)), order="F")  # and one to predict
        if row is not None:
            emissions[-2] = self._emit(row)
        own = slice(n_steps - 1, n_steps)
        messages = Messages(np.array([0, n_steps + 1]), len(chain.start), own)
        messages.forward(chain, emissions, self._entry)
        if messages.log_likelihood == -np.inf:
            raise ImpossibleEvidenceError(
                f"The model gives step {self.n_steps + own.start}, {row!r}, probability zero."
            )
        self._entry, self._last_time = messages.log_predicted(n_steps), time
        self.n_steps += n_steps
        self.log_likelihood += messages.log_likelihood
        self.state_probs = messages.probs(own.start).copy()
        return self.state_probs

    def _emit(self, row: Any) -> Array:
        schema, family = self._model._schema, self._chaining.family
        if (cells := cells_by_name(row)) is not None:
            absent = [name for name in schema.places if name not in cells]
            if absent and schema.library is not None:
                raise ValueError(f"The observation lacks {absent[0]!r}. Give None for a gap.")
            # A model that has no names takes any, by place.
            row = [cells[name] for name in (cells if absent else schema.places)]
        rows = np.array(row, ndmin=2)
        if rows.dtype.kind in "US":  # or a row's numbers would become text
            rows = np.array(row, object, ndmin=2)
        if len(rows) != 1:
            raise ValueError(f"update takes one observation; got {len(rows)} rows.")
        table = self._model._read(schema, Columns(rows))
        family.check(table)
        return family.log_density(self._params.components, table.read())[0]
