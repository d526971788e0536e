"""Forward and backward messages along a chain, given each step's log-likelihood under each state.

They run in scaled probabilities while no state's predicted probability comes near underflow, which
bounds what any underflow can lose. Otherwise the steps are taken again in logarithms. The backward
pass needs no emissions: P(z[t] | all) = filtered[t] * (A @ (P(z[t+1] | all) / predicted[t+1])).

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states. Sequence `s` has the steps from `bounds[s]` up to `bounds[s + 1]`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, log
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError
from latently._core.jit import compiled, inlined
from latently._core.quadratic import rows_innermost
from latently._core.scatter import aligned_zeros
from latently._core.simd import LANES, lanes_last
from latently.inference.log_messages import FLUSHED, backward_in_logs, forward_in_logs

# `exp` flushes below 1e-260, so dividing by this leaves errors far below it still.
SAFE = 1e-120
_LOW = 1e-15  # the total at which messages are scaled up again
_STRIP = 32  # steps that stay in cache while they are counted
ENDS_HERE = np.empty(0)


@dataclass
class Chain:
    """Start probabilities (K,), and transition matrices (M, K, K): for all steps, or each."""

    start: Array
    matrices: Array

    @cached_property
    def log_start(self) -> Array:
        return lanes_last(log(self.start), -np.inf)

    @cached_property
    def logs(self) -> tuple[Array, Array]:
        """Log matrices (M, K, padded), and for each vector of columns the rows that reach it."""
        logs = lanes_last(log(self.matrices), -np.inf)
        reaches = (logs > -np.inf).any(axis=0).reshape(len(self.start), -1, LANES).any(axis=2).T
        return logs, np.column_stack([np.argsort(~reaches, kind="stable"), reaches.sum(axis=1)])


class Counts(NamedTuple):
    """What the posterior expects of the counted steps."""

    moves: Array  # (M, K, K): out of them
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
        self.chain, total = chain, math.nan
        if len(chain.matrices) == 1:
            total = _forward(
                chain.matrices, chain.start, chain.start if entry is None else np.exp(entry),
                rows_innermost(log_emissions), *self._steps, self._tables, self._work, self._totals,
            )  # fmt: skip
        self._in_logs = math.isnan(total)
        self.log_likelihood = (
            self._forward_in_logs(log_emissions, entry) if self._in_logs else total
        )
        return self

    def backward(self, is_counting: bool, last: Array = ENDS_HERE) -> Counts | None:
        """Use up the predictions to find the posteriors, and count if asked to.

        `last` is the final step's posterior, if its sequence goes on.
        """
        count, work = self._count, self._work
        steps = self._steps if is_counting else (self._steps[0], 0, 0)
        by_state = np.empty((count, work.shape[1] if is_counting else 0))
        sums = np.zeros((count + 2, count))  # the moves, the openings and the occupancy
        if self._in_logs:
            moves = self._backward_in_logs(steps, last)
            _count_states(work[2], *steps, by_state, sums)
        else:
            _backward(*steps, last, self._tables, work, by_state, sums)
            moves = sums[None, :count]
        return Counts(moves, sums[-2], sums[-1], by_state.T) if is_counting else None

    def _forward_in_logs(self, log_emissions: Array, entry: Array | None) -> float:
        chain, (predicted, filtered, emissions) = self.chain, self._work
        emissions[:], emissions[:, : self._count] = -np.inf, log_emissions
        starts = np.array([chain.log_start if entry is None else entry, chain.log_start])
        bounds, totals = self._steps[0], self._totals[0]
        forward_in_logs(*chain.logs, starts, emissions, bounds, predicted, filtered, totals)
        return float(self.log_likelihoods.sum())

    def _backward_in_logs(self, steps: tuple[Array, int, int], last: Array) -> Array:
        self.require_possible()
        logs, (predicted, filtered, posteriors), ends = (
            self.chain.logs,
            self._work,
            steps[0][1:] - 1,
        )
        posteriors[ends] = np.exp(filtered[ends])
        posteriors[-1, : len(last)] = last
        moves, sums = np.zeros_like(logs[0]), np.empty((self._count, LANES))
        backward_in_logs(*logs, predicted, filtered, *steps, sums, posteriors, moves)
        return moves[:, :, : self._count]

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


@inlined
def _product(vectors: Array, t: Any, matrix: Array, count: int, j: int) -> Any:
    """A vector of `vectors[t] @ matrix`, as four sums that do not wait for one another."""
    s0 = s1 = s2 = s3 = simd.full(matrix, 0.0)
    for i in range(0, count, 4):
        s0 += simd.load(matrix, (i, j)) * vectors[t, i]
        s1 += simd.load(matrix, (i + 1, j)) * vectors[t, i + 1]
        s2 += simd.load(matrix, (i + 2, j)) * vectors[t, i + 2]
        s3 += simd.load(matrix, (i + 3, j)) * vectors[t, i + 3]
    return (s0 + s1) + (s2 + s3)


@inlined
def _exponentiate(logs: Array, out: Array, totals: Array) -> None:
    """From (K, n) to (n, padded), each step over its peak, which goes to the first of `totals`.

    Here steps lie along the vectors, so that few states waste no lanes.
    """
    count, n_steps = logs.shape
    for t in range(0, n_steps, LANES):
        peak, length = simd.full(logs, -np.inf), min(LANES, n_steps - t)
        for i in range(count):
            peak = simd.maximum(simd.load_clipped(logs, (i, t)), peak)
        simd.store(totals, (0, t), peak)
        for step in range(t, t + length):
            simd.store(out, (step, out.shape[1] - LANES), simd.full(logs, 0.0))
        for i in range(count):
            simd.store(totals, (1, t), simd.exp(simd.load_clipped(logs, (i, t)) - peak))
            for step in range(np.uintp(t), np.uintp(t + length)):
                out[step, i] = totals[1, step]


@compiled
def _forward(
    matrices: Array,
    start: Array,
    opening: Array,
    log_emissions: Array,
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    tables: Array,
    work: Array,
    totals: Array,
) -> float:
    """The counted steps' log-likelihood, or NaN on coming near underflow."""
    (count, n_steps), width = log_emissions.shape, work.shape[2]
    matrix, predicted, filtered = tables[0], work[0], work[1]
    for i in range(width):
        for j in range(0, width, LANES):
            row = simd.load_clipped(matrices, (0, i, j)) if i < count else simd.full(matrix, 0.0)
            simd.store(matrix, (i, j), simd.where(row > FLUSHED, row, 0.0))
    _exponentiate(log_emissions, filtered, totals)
    least = simd.full(matrix, 1.0)
    for s in range(len(bounds) - 1):
        first, scale = np.uintp(bounds[s]), 1.0
        for t in range(first, np.uintp(bounds[s + 1])):
            mass = simd.full(matrix, 0.0)
            for j in range(0, width, LANES):
                if t > first:
                    ahead = _product(filtered, t - np.uintp(1), matrix, count, j)
                    least = simd.minimum(simd.first(ahead * scale, count - j, 1.0), least)
                else:
                    ahead = simd.load_clipped(start if s else opening, j)
                joint = ahead * simd.load(filtered, (t, j))
                simd.store(predicted, (t, j), ahead * scale)
                simd.store(filtered, (t, j), joint)
                mass += joint
            total = simd.total(mass)
            totals[1, t], scale = total * scale, 1.0 / total
            if not total > _LOW:  # until then, no step waits for the last one's division
                if not totals[1, t] > SAFE or simd.anywhere(least < SAFE):
                    return math.nan
                for j in range(0, width, LANES):
                    simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * scale)
                scale = 1.0
            totals[2, t] = scale
    if simd.anywhere(least < SAFE):
        return math.nan
    for t in range(n_steps):
        for j in range(0, width, LANES):
            simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * totals[2, t])
    for t in range(0, n_steps, LANES):
        masses = simd.first(simd.load(totals, (1, t)), n_steps - t, 1.0)
        simd.store(totals, (0, t), simd.load(totals, (0, t)) + simd.log(masses))
    sums = simd.full(matrix, 0.0)
    for t in range(first_counted, stop_counted, LANES):
        sums += simd.first(simd.load(totals, (0, t)), stop_counted - t, 0.0)
    return simd.total(sums)


@compiled
def _backward(
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    last: Array,
    tables: Array,
    work: Array,
    by_state: Array,
    sums: Array,
) -> None:
    """The predictions become posterior / predicted: the `ratios`."""
    count, width = len(by_state), work.shape[2]
    transposed, products = tables[1], tables[2]
    ratios, filtered, posteriors = work[0], work[1], work[2]
    for i in range(width):
        for j in range(width):
            transposed[j, i], products[i, j] = tables[0, i, j], 0.0
    for s in range(len(bounds) - 1):
        for back in range(bounds[s + 1] - bounds[s]):
            t = np.uintp(bounds[s + 1] - 1 - back)
            for j in range(0, width, LANES):
                inverse = 1.0 / simd.maximum(simd.load(ratios, (t, j)), SAFE)
                posterior = simd.load(filtered, (t, j))
                if back:
                    posterior *= _product(ratios, t + np.uintp(1), transposed, count, j)
                elif len(last):
                    posterior = simd.load_clipped(last, j)
                simd.store(posteriors, (t, j), simd.minimum(posterior, 1.0))
                simd.store(ratios, (t, j), posterior * inverse)
        for j in range(0, width, LANES):  # no transition leads to a sequence's start
            simd.store(ratios, (bounds[s], j), simd.full(work, 0.0))
    stop = min(stop_counted, len(filtered) - 1)
    for first in range(first_counted, stop, _STRIP):
        _add_products(filtered, ratios, first, min(first + _STRIP, stop), count, products)
    for i in range(count):
        for j in range(count):
            sums[i, j] = tables[0, i, j] * products[i, j]
    _count_states(posteriors, bounds, first_counted, stop_counted, by_state, sums)


@compiled
def _count_states(
    posteriors: Array, bounds: Array, first: int, stop: int, by_state: Array, sums: Array
) -> None:
    count = len(by_state)
    for strip in range(first, stop, _STRIP):
        for i in range(count):
            total = 0.0
            for t in range(np.uintp(strip), np.uintp(min(strip + _STRIP, stop))):
                by_state[i, t] = share = posteriors[t, i]
                total += share
            sums[count + 1, i] += total
    for s in range(len(bounds) - 1):
        for i in range(count):
            sums[count, i] += posteriors[bounds[s], i]


@inlined
def _add_products(
    left: Array, right: Array, first: int, stop: int, count: int, sums: Array
) -> None:
    """Add up the outer products of `left[t]` and `right[t + 1]`, four rows at a time."""
    for j in range(0, len(sums), LANES):
        for i in range(0, count, 4):
            s0, s1 = simd.load(sums, (i, j)), simd.load(sums, (i + 1, j))
            s2, s3 = simd.load(sums, (i + 2, j)), simd.load(sums, (i + 3, j))
            for t in range(np.uintp(first), np.uintp(stop)):
                following = simd.load(right, (t + np.uintp(1), j))
                s0 += following * left[t, i]
                s1 += following * left[t, i + 1]
                s2 += following * left[t, i + 2]
                s3 += following * left[t, i + 3]
            simd.store(sums, (i, j), s0)
            simd.store(sums, (i + 1, j), s1)
            simd.store(sums, (i + 2, j), s2)
            simd.store(sums, (i + 3, j), s3)
