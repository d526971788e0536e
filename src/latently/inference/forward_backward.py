"""Forward and backward messages along a chain, given each step's log-likelihood under each state.

They run in scaled probabilities while no state's predicted probability comes near underflow, which
bounds what any underflow can lose. Otherwise the steps are taken again in logarithms. The backward
pass needs no emissions: P(z[t] | all) = filtered[t] * (A @ (P(z[t+1] | all) / predicted[t+1])).

States lie along the vectors. In the loops `t` is a step, `i` a state that is left, and `j` the
first of a vector of states. Sequence `s` has the steps from `bounds[s]` up to `bounds[s + 1]`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, log
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError
from latently._core.jit import compiled, inlined
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, lanes_last

# `exp` flushes below 1e-260, so dividing by this leaves errors far below it still.
SAFE = 1e-120
_FLUSHED = 1e-250
_STRIP = 32  # steps that stay in cache while their transitions are summed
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


class Filtered(NamedTuple):
    """The forward messages of some steps, of which the `counted` ones go into any sum."""

    chain: Chain
    bounds: Array
    counted: slice
    in_logs: bool
    # (3, n, padded): the states given the earlier steps, given this step too, and room for more
    work: Array
    totals: Array  # whose first row has each step's log-likelihood given the earlier ones
    log_likelihood: float

    def require_possible(self) -> None:
        """Raise if a step has probability zero, as none that was taken in scaled form can."""
        if self.in_logs and self.totals[0, : self.work.shape[1]].min() == -np.inf:
            raise ImpossibleEvidenceError("A sequence has probability zero.")

    @property
    def log_likelihoods(self) -> Array:
        """Of each counted step."""
        return self.totals[0, self.counted]

    def log_predicted(self, step: int) -> Array:
        """One step's, (padded,)."""
        return self.work[0, step].copy() if self.in_logs else log(self.work[0, step])

    def probs(self, steps: int | slice | Array) -> Array:
        """The filtered probabilities of some steps, (n, K)."""
        values = self.work[1, steps, : len(self.chain.start)]
        return np.exp(values) if self.in_logs else values

    def log_probs(self, steps: slice | Array) -> Array:
        """Their logarithms, which keep what the probabilities would lose."""
        values = self.work[1, steps, : len(self.chain.start)]
        return values if self.in_logs else log(values)


def forward(
    chain: Chain,
    log_emissions: Array,
    bounds: Array,
    counted: slice | None = None,
    entry: Array | None = None,
) -> Filtered:
    """Filter. `entry` is the first step's log prediction, if its sequence began earlier.

    From an impossible step to the end of its sequence, the log-likelihoods are minus infinity.
    """
    n_steps, count = log_emissions.shape
    counted, width = counted or slice(0, n_steps), simd.padded(count)
    # One allocation, which the allocator keeps for the next piece instead of returning its pages.
    work, totals = np.empty((3, n_steps, width)), np.empty((2, n_steps + LANES))
    if len(chain.matrices) == 1:
        start = chain.start.copy()
        total = _forward(
            chain.matrices.copy(), start, start if entry is None else np.exp(entry),
            rows_innermost(log_emissions), bounds, counted.start, counted.stop,
            np.empty((width, width)), work, totals,
        )  # fmt: skip
        if not math.isnan(total):
            return Filtered(chain, bounds, counted, False, work, totals, total)
    work[2], work[2, :, :count] = -np.inf, log_emissions
    starts = np.array([chain.log_start if entry is None else entry, chain.log_start])
    _forward_in_logs(*chain.logs, starts, work[2], bounds, work[0], work[1], totals[0])
    return Filtered(chain, bounds, counted, True, work, totals, float(totals[0, counted].sum()))


def backward(messages: Filtered, last: Array = ENDS_HERE) -> tuple[Array, Array]:
    """Smooth. `last` is the final step's posterior, if its sequence goes on.

    Returns each step's posterior (n, padded), and the expected transitions (M, K, K) out of the
    counted steps. The messages' predictions are used up.
    """
    chain, bounds, counted, in_logs, work = messages[:5]
    count, width = len(chain.start), work.shape[2]
    if not in_logs:
        moves = chain.matrices.copy()
        tables = np.zeros((2, width, width))
        _backward(moves, bounds, counted.start, counted.stop, last, tables, work)
        return work[2], moves
    messages.require_possible()
    predicted, filtered, posteriors = work
    posteriors[bounds[1:] - 1] = np.exp(filtered[bounds[1:] - 1])
    if len(last):
        posteriors[-1] = last
    moves, sums = np.zeros_like(chain.logs[0]), np.empty((count, LANES))
    steps = predicted, filtered, bounds, counted.start, counted.stop
    _backward_in_logs(*chain.logs, *steps, sums, posteriors, moves)
    return posteriors, moves[:, :, :count]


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
    matrix: Array,
    work: Array,
    totals: Array,
) -> float:
    """The counted steps' log-likelihood, or NaN on coming near underflow. `matrix` is room."""
    (count, n_steps), width = log_emissions.shape, len(matrix)
    predicted, filtered = work[0], work[1]
    for i in range(width):
        for j in range(0, width, LANES):
            row = simd.load_clipped(matrices, (0, i, j)) if i < count else simd.full(matrix, 0.0)
            simd.store(matrix, (i, j), simd.where(row > _FLUSHED, row, 0.0))
    _exponentiate(log_emissions, filtered, totals)
    for s in range(len(bounds) - 1):
        first, stop = np.uintp(bounds[s]), np.uintp(bounds[s + 1])
        for j in range(0, width, LANES):
            simd.store(predicted, (first, j), simd.load_clipped(start if s else opening, j))
        for t in range(first, stop):
            mass = simd.full(matrix, 0.0)
            for j in range(0, width, LANES):
                joint = simd.load(predicted, (t, j)) * simd.load(filtered, (t, j))
                simd.store(filtered, (t, j), joint)
                mass += joint
            totals[1, t] = total = simd.total(mass)
            if not total > SAFE:
                return math.nan
            # The product takes the unscaled values, so that it need not wait for the division.
            scale, following = 1.0 / total, t + np.uintp(1)
            for j in range(0, width if following < stop else 0, LANES):
                prediction = _product(filtered, t, matrix, count, j) * scale
                simd.store(predicted, (following, j), prediction)
                if simd.anywhere(simd.first(prediction, count - j, 1.0) < SAFE):
                    return math.nan
            for j in range(0, width, LANES):
                simd.store(filtered, (t, j), simd.load(filtered, (t, j)) * scale)
    for t in range(0, n_steps, LANES):
        masses = simd.first(simd.load(totals, (1, t)), n_steps - t, 1.0)
        simd.store(totals, (0, t), simd.load(totals, (0, t)) + simd.log(masses))
    sums = simd.full(matrix, 0.0)
    for t in range(first_counted, stop_counted, LANES):
        sums += simd.first(simd.load(totals, (0, t)), stop_counted - t, 0.0)
    return simd.total(sums)


@compiled
def _backward(
    moves: Array,
    bounds: Array,
    first_counted: int,
    stop_counted: int,
    last: Array,
    tables: Array,
    work: Array,
) -> None:
    """`moves` brings the matrix. The predictions become posterior / predicted: the `ratios`."""
    count, width = moves.shape[1], work.shape[2]
    transposed, sums, ratios, filtered, posteriors = tables[0], tables[1], work[0], work[1], work[2]
    for i in range(count):
        for j in range(count):
            transposed[j, i] = moves[0, i, j] if moves[0, i, j] > _FLUSHED else 0.0
    for s in range(len(bounds) - 1):
        for back in range(bounds[s + 1] - bounds[s]):
            t = np.uintp(bounds[s + 1] - 1 - back)
            for j in range(0, width, LANES):
                inverse = 1.0 / simd.maximum(simd.load(ratios, (t, j)), SAFE)
                posterior = simd.load(filtered, (t, j))
                if back:
                    posterior *= _product(ratios, t + np.uintp(1), transposed, count, j)
                elif len(last):
                    posterior = simd.load(last, j)
                simd.store(posteriors, (t, j), simd.minimum(posterior, 1.0))
                simd.store(ratios, (t, j), posterior * inverse)
        for j in range(0, width, LANES):  # no transition leads to a sequence's start
            simd.store(ratios, (bounds[s], j), simd.full(work, 0.0))
    stop = min(stop_counted, len(filtered) - 1)
    for first in range(first_counted, stop, _STRIP):
        _add_products(filtered, ratios, first, min(first + _STRIP, stop), count, sums)
    for i in range(count):
        for j in range(count):
            moves[0, i, j] = transposed[j, i] * sums[i, j]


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
