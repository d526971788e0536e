"""Forward and backward messages along a chain, given each step's log-likelihood under each state.

They run in scaled probabilities while no state's predicted probability comes near underflow, which
bounds what any underflow can lose. Otherwise the steps are taken again in logarithms. The backward
pass needs no emissions: P(z[t] | all) = filtered[t] * (A @ (P(z[t+1] | all) / predicted[t+1])).

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states. Sequence `s` has the steps from `bounds[s]` up to `bounds[s + 1]`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, log
from latently._core.jit import compiled, inlined
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, lanes_last

# `exp` flushes below 1e-260, so dividing by this leaves errors far below it still.
_SAFE = 1e-120
_FLUSHED = 1e-250


@dataclass(frozen=True)
class Chain:
    """Start probabilities (K,), and transition matrices (M, K, K): for all steps, or each."""

    start: Array
    matrices: Array

    @cached_property
    def log_start(self) -> Array:
        return lanes_last(log(self.start), -np.inf)

    @cached_property
    def scaled(self) -> Array:
        """The matrix, its transpose, and the start in the first row: (3, padded, padded)."""
        width = simd.padded(len(self.start))
        tables = np.zeros((3, width, width))
        _lay_out(self.matrices[0].copy(), self.start.copy(), tables)
        return tables

    @cached_property
    def logs(self) -> tuple[Array, Array]:
        """Log matrices (M, K, padded), and for each vector of columns the rows that reach it."""
        logs = lanes_last(log(self.matrices), -np.inf)
        reaches = (logs > -np.inf).any(axis=0).reshape(len(self.start), -1, LANES).any(axis=2).T
        return logs, np.column_stack([np.argsort(~reaches, kind="stable"), reaches.sum(axis=1)])


class Filtered(NamedTuple):
    """The forward messages of some steps. Arrays of states are (n, padded)."""

    chain: Chain
    bounds: Array
    in_logs: bool
    predicted: Array  # given the earlier steps
    filtered: Array  # given this step too
    log_likelihoods: Array  # (n,): of each step given the earlier ones
    spare: Array  # room for the posteriors

    @property
    def is_possible(self) -> bool:
        """Whether every step has some probability, as it must have to be taken in scaled form."""
        return not self.in_logs or bool(self.log_likelihoods.min() > -np.inf)

    def log_predicted(self, step: int) -> Array:
        """One step's, (padded,)."""
        return self.predicted[step].copy() if self.in_logs else log(self.predicted[step])

    def probs(self, steps: slice | Array) -> Array:
        """The filtered probabilities of some steps, (n, K)."""
        values = self.filtered[steps, : len(self.chain.start)]
        return np.exp(values) if self.in_logs else values

    def log_probs(self, steps: slice | Array) -> Array:
        """Their logarithms, which keep what the probabilities would lose."""
        values = self.filtered[steps, : len(self.chain.start)]
        return values if self.in_logs else log(values)


def forward(
    chain: Chain, log_emissions: Array, bounds: Array, entry: Array | None = None
) -> Filtered:
    """Filter. `entry` is the first step's log prediction, if its sequence began earlier.

    From an impossible step to the end of its sequence, the log-likelihoods are minus infinity.
    """
    # One allocation, which the allocator keeps for the next piece instead of returning its pages.
    n_steps, count = log_emissions.shape
    work, totals = np.empty((3, n_steps, simd.padded(count))), np.empty((2, simd.padded(n_steps)))
    predicted, filtered, tables = work[0], work[1], chain.scaled
    opening = tables[2, 0] if entry is None else np.exp(entry)
    in_logs = len(chain.matrices) > 1 or not _forward(
        tables, opening, rows_innermost(log_emissions), bounds, predicted, filtered, totals
    )
    if in_logs:
        work[2], work[2, :, :count] = -np.inf, log_emissions
        starts = np.array([chain.log_start if entry is None else entry, chain.log_start])
        _forward_in_logs(*chain.logs, starts, work[2], bounds, predicted, filtered, totals[0])
    return Filtered(chain, bounds, in_logs, predicted, filtered, totals[0, :n_steps], work[2])


def backward(messages: Filtered, counted: slice, last: Array | None = None) -> tuple[Array, Array]:
    """Smooth. `last` is the final step's posterior, if its sequence goes on.

    Returns each step's posterior (n, padded), and the expected transitions (M, K, K) out of the
    `counted` steps. The messages' `predicted` is used up.
    """
    chain, filtered, count = messages.chain, messages.filtered, len(messages.chain.start)
    posteriors = messages.spare
    ends = messages.bounds[1:] - 1 if len(messages.bounds) > 2 else -1
    posteriors[ends] = np.exp(filtered[ends]) if messages.in_logs else filtered[ends]
    if last is not None:
        posteriors[-1] = last
    if messages.in_logs:
        moves = np.zeros_like(chain.logs[0])
        steps, sums = (messages.predicted, filtered, messages.bounds), np.empty((count, LANES))
        _backward_in_logs(*chain.logs, *steps, counted.start, counted.stop, sums, posteriors, moves)
        return posteriors, moves[:, :, :count]
    _backward(chain.scaled[1], count, filtered, messages.bounds, messages.predicted, posteriors)
    stop = min(counted.stop, len(filtered) - 1)
    ratios = messages.predicted[counted.start + 1 : stop + 1]
    moves = filtered[counted.start : stop].T.dot(ratios) * chain.scaled[0]
    return posteriors, moves[None, :count, :count]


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
def _peak(values: Array, t: int) -> float:
    peak = simd.full(values, -np.inf)
    for j in range(0, values.shape[1], LANES):
        peak = simd.maximum(simd.load(values, (t, j)), peak)
    return simd.largest(peak)


@compiled
def _lay_out(matrix: Array, start: Array, tables: Array) -> None:
    for i in range(len(start)):
        tables[2, 0, i] = start[i]
        for j in range(len(start)):
            tables[0, i, j] = tables[1, j, i] = matrix[i, j] if matrix[i, j] > _FLUSHED else 0.0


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
    tables: Array,
    opening: Array,
    log_emissions: Array,
    bounds: Array,
    predicted: Array,
    filtered: Array,
    totals: Array,
) -> bool:
    """Returns False, and stops, on coming near underflow."""
    (count, n_steps), width, matrix = log_emissions.shape, filtered.shape[1], tables[0]
    _exponentiate(log_emissions, filtered, totals)
    for s in range(len(bounds) - 1):
        first, stop = np.uintp(bounds[s]), np.uintp(bounds[s + 1])
        for j in range(0, width, LANES):
            start = simd.load(tables, (2, 0, j)) if s else simd.load(opening, j)
            simd.store(predicted, (first, j), start)
        for t in range(first, stop):
            mass = simd.full(matrix, 0.0)
            for j in range(0, width, LANES):
                joint = simd.load(predicted, (t, j)) * simd.load(filtered, (t, j))
                simd.store(filtered, (t, j), joint)
                mass += joint
            totals[1, t] = total = simd.total(mass)
            if not total > _SAFE:
                return False
            # The product takes the unscaled values, so that it need not wait for the division.
            scale, following = 1.0 / total, t + np.uintp(1)
            for j in range(0, width if following < stop else 0, LANES):
                prediction = _product(filtered, t, matrix, count, j) * scale
                simd.store(predicted, (following, j), prediction)
                if simd.anywhere(simd.first(prediction, count - j, 1.0) < _SAFE):
                    return False
            for j in range(0, width, LANES):
                simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * scale)
    for t in range(0, n_steps, LANES):
        masses = simd.first(simd.load(totals, (1, t)), n_steps - t, 1.0)
        simd.store(totals, (0, t), simd.load(totals, (0, t)) + simd.log(masses))
    return True


@compiled
def _backward(
    transposed: Array,
    count: int,
    filtered: Array,
    bounds: Array,
    predicted: Array,
    posteriors: Array,
) -> None:
    """Leaves posterior / predicted in `predicted`, and zeros there at each sequence's start."""
    width = filtered.shape[1]
    for s in range(len(bounds) - 1):
        for back in range(bounds[s + 1] - bounds[s]):
            t = np.uintp(bounds[s + 1] - 1 - back)
            for j in range(0, width, LANES):
                inverse = 1.0 / simd.maximum(simd.load(predicted, (t, j)), _SAFE)
                if back:
                    onward = _product(predicted, t + np.uintp(1), transposed, count, j)
                    simd.store(posteriors, (t, j), simd.load(filtered, (t, j)) * onward)
                simd.store(predicted, (t, j), simd.load(posteriors, (t, j)) * inverse)
        for j in range(0, width, LANES):
            simd.store(predicted, (bounds[s], j), simd.full(filtered, 0.0))


@compiled
def _forward_in_logs(
    matrices: Array,
    sources: Array,
    starts: Array,
    emissions: Array,
    bounds: Array,
    predicted: Array,
    filtered: Array,
    totals: Array,
) -> None:
    width = emissions.shape[1]
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1]):
            m, offset = min(t - bounds[s] - 1, len(matrices) - 1), max(_peak(emissions, t), -1e308)
            for j in range(0, width, LANES):
                prediction = simd.load(starts, (min(s, 1), j))
                if m >= 0:
                    rows = j // LANES
                    peak, mass = simd.full(starts, -np.inf), simd.full(starts, 0.0)
                    for place in range(sources[rows, -1]):
                        i = sources[rows, place]
                        peak = simd.maximum(
                            simd.load(matrices, (m, i, j)) + filtered[t - 1, i], peak
                        )
                    for place in range(sources[rows, -1]):
                        i = sources[rows, place]
                        mass += simd.exp(simd.load(matrices, (m, i, j)) + filtered[t - 1, i] - peak)
                    prediction = peak + simd.log(simd.maximum(mass, 1.0))
                simd.store(predicted, (t, j), prediction)
                simd.store(filtered, (t, j), prediction + (simd.load(emissions, (t, j)) - offset))
            highest, mass = max(_peak(filtered, t), -1e308), simd.full(starts, 0.0)
            for j in range(0, width, LANES):
                mass += simd.exp(simd.load(filtered, (t, j)) - highest)
            rest = math.log(simd.total(mass))
            totals[t] = rest if rest == -np.inf else offset + highest + rest
            for j in range(0, width, LANES):
                simd.store(
                    filtered, (t, j), (simd.load(filtered, (t, j)) - highest) - max(rest, 0.0)
                )


@compiled
def _backward_in_logs(
    matrices: Array,
    sources: Array,
    predicted: Array,
    filtered: Array,
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    sums: Array,
    posteriors: Array,
    moves: Array,
) -> None:
    count, width = len(sums), filtered.shape[1]
    zero = simd.full(sums, 0.0)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 2, bounds[s] - 1, -1):
            m = min(t - bounds[s], len(matrices) - 1)
            for i in range(count):
                simd.store(sums, (i, 0), zero)
            for j in range(0, width, LANES):
                following, prediction = (
                    simd.load(posteriors, (t + 1, j)),
                    simd.load(predicted, (t + 1, j)),
                )
                for place in range(
                    sources[j // LANES, -1] if simd.anywhere(following > 0.0) else 0
                ):
                    i = sources[j // LANES, place]
                    pair = following * simd.exp(
                        simd.load(matrices, (m, i, j)) + filtered[t, i] - prediction
                    )
                    pair = simd.where(pair > _FLUSHED, pair, 0.0)
                    simd.store(sums, (i, 0), simd.load(sums, (i, 0)) + pair)
                    if first_counted <= t < stop_counted:
                        simd.store(moves, (m, i, j), simd.load(moves, (m, i, j)) + pair)
            total = 0.0
            for i in range(width):
                posteriors[t, i] = simd.total(simd.load(sums, (i, 0))) if i < count else 0.0
                total += posteriors[t, i]
            for j in range(0, width, LANES):  # large logarithms round, and that must not build up
                simd.store(posteriors, (t, j), simd.load(posteriors, (t, j)) / max(total, _FLUSHED))
