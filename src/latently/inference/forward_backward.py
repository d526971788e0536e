"""Forward and backward messages along a chain, given each step's log-likelihood under each state.

They run in scaled probabilities while no state's predicted probability comes near underflow, which
bounds what any underflow can lose. Otherwise the steps are taken again in logarithms. The backward
pass needs no emissions: P(z[t] | all) = filtered[t] * (A @ (P(z[t+1] | all) / predicted[t+1])).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, log
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError
from latently._core.quadratic import rows_innermost
from latently._core.scatter import aligned_zeros
from latently._core.simd import LANES, lanes_last
from latently.inference.log_messages import backward_in_logs, forward_in_logs
from latently.inference.scaled_messages import backward_scaled, count_states, forward_scaled

ENDS_HERE = np.empty(0)


@dataclass
class Chain:
    """Start probabilities (K,), and the transition matrix (K, K)."""

    start: Array
    matrix: Array

    @cached_property
    def forgets(self) -> bool:
        """Whether it may forget its start. A state that is never left is never forgotten."""
        return bool(len(self.start) == 1 or self.matrix.diagonal().max() < 1)

    @cached_property
    def log_start(self) -> Array:
        return lanes_last(log(self.start), -np.inf)

    @cached_property
    def logs(self) -> tuple[Array, Array]:
        """The log matrix (K, padded), and for each vector of columns the rows that reach it."""
        logs = lanes_last(log(self.matrix), -np.inf)
        reaches = (logs > -np.inf).reshape(len(self.start), -1, LANES).any(axis=2).T
        return logs, np.column_stack([np.argsort(~reaches, kind="stable"), reaches.sum(axis=1)])


class Counts(NamedTuple):
    """What the posterior expects of the counted steps."""

    moves: Array  # (K, K): out of them
    openings: Array  # (K,): at the first step of each of the messages' sequences
    occupancy: Array  # (K,)
    by_step: Array  # (n, K) in Fortran order, and unset in the other steps


class Messages:
    """Room for the messages of `count` states along some steps. Each `forward` fills it anew.

    Only the `counted` steps, by default all, go into `log_likelihood` and the counts.
    """

    chain: Chain
    log_likelihood: float

    def __init__(self, bounds: Array, count: int, counted: slice | None = None) -> None:
        n_steps, width = bounds.item(-1), simd.padded(count)
        self.counted, self._count, self._in_logs = counted or slice(0, n_steps), count, False
        self._steps = bounds, self.counted.start, self.counted.stop
        # The states given the earlier steps, given this step too, and given all. As one block, the
        # allocator keeps it for the next piece instead of returning its pages.
        self._work = np.empty((3, n_steps, width))
        self._totals = np.empty((3, n_steps + LANES))  # each step's log-likelihood, and room
        shape = 3, width, width  # the matrix, and room
        self._tables = aligned_zeros(*shape) if width > LANES else np.empty(shape)

    def forward(self, chain: Chain, log_emissions: Array, entry: Array | None = None) -> Self:
        """Filter. `entry` is the first step's log prediction, if its sequence began earlier.

        From an impossible step to the end of its sequence, the log-likelihoods are minus infinity.
        """
        total = forward_scaled(
            chain.matrix, chain.start, chain.start if entry is None else np.exp(entry),
            rows_innermost(log_emissions), *self._steps, self._tables, self._work, self._totals,
        )  # fmt: skip
        self.chain, self._in_logs = chain, math.isnan(total)
        self.log_likelihood = (
            self._forward_in_logs(log_emissions, entry) if self._in_logs else total
        )
        return self

    def backward(self, is_counting: bool, last: Array = ENDS_HERE) -> Counts | None:
        """Use up the predictions to find the posteriors, and count if asked to.

        `last` is the final step's posterior, if its sequence goes on.
        """
        count, work = self._count, self._work
        bounds, first, stop = self._steps if is_counting else (self._steps[0], 0, 0)
        by_state = np.empty((count, work.shape[1] if is_counting else 0))
        sums = np.zeros((count + 2, count))  # the moves, the openings and the occupancy
        if self._in_logs:
            moves = self._backward_in_logs(bounds, first, stop, last)
            count_states(work[2], bounds, first, stop, by_state, sums)
        else:
            backward_scaled(bounds, first, stop, last, self._tables, work, by_state, sums)
            moves = sums[:count]
        return Counts(moves, sums[-2], sums[-1], by_state.T) if is_counting else None

    def _forward_in_logs(self, log_emissions: Array, entry: Array | None) -> float:
        chain, (predicted, filtered, emissions) = self.chain, self._work
        emissions[:], emissions[:, : self._count] = -np.inf, log_emissions
        starts = np.array([chain.log_start if entry is None else entry, chain.log_start])
        bounds, totals = self._steps[0], self._totals[0]
        forward_in_logs(*chain.logs, starts, emissions, bounds, predicted, filtered, totals)
        return float(self.log_likelihoods.sum())

    def _backward_in_logs(self, bounds: Array, first: int, stop: int, last: Array) -> Array:
        self.require_possible()
        (logs, sources), ends = self.chain.logs, bounds[1:] - 1
        predicted, filtered, posteriors = self._work
        posteriors[ends] = np.exp(filtered[ends])
        posteriors[-1, : len(last)] = last
        moves, sums = np.zeros_like(logs), np.empty((self._count, LANES))
        backward_in_logs(
            logs, sources, predicted, filtered, bounds, first, stop, sums, posteriors, moves
        )
        return moves[:, : self._count]

    def require_possible(self) -> None:
        """Raise if a step has probability zero, as none that was taken in scaled form can."""
        if self._in_logs and self._totals[0, : self._work.shape[1]].min() == -np.inf:
            raise ImpossibleEvidenceError("A sequence has probability zero.")

    @property
    def log_likelihoods(self) -> Array:
        """Of each counted step, given the earlier ones."""
        return self._totals[0, self.counted]

    def log_predicted(self, step: int) -> Array:
        """One step's, (padded,)."""
        return self._work[0, step].copy() if self._in_logs else log(self._work[0, step])

    def probs(self, steps: int | slice | Array) -> Array:
        """The filtered probabilities of some steps, (n, K)."""
        values = self._work[1, steps, : self._count]
        return np.exp(values) if self._in_logs else values

    def log_probs(self, steps: slice | Array) -> Array:
        """Their logarithms, which keep what the probabilities would lose."""
        values = self._work[1, steps, : self._count]
        return values if self._in_logs else log(values)

    def posteriors(self, steps: int | slice) -> Array:
        """After `backward`, the probabilities given all the steps, (n, K)."""
        return self._work[2, steps, : self._count]
