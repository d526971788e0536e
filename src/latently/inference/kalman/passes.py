"""The filter, the smoother and path sampling over sequences, in pieces short enough to stop."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.checks import fits_in_memory
from latently._core.scatter import aligned_zeros
from latently._core.simd import padded
from latently._core.workers import Workers
from latently.inference.kalman import loops
from latently.inference.kalman.stretches import filter_in_stretches
from latently.inference.kalman.system import System, row_width

Result = TypeVar("Result")

SCORES, FILTERED, SMOOTHED = 1, 2, 3  # how much a pass records; each includes those before

_PIECE_WORK = 2**28  # multiplications between chances to feel Ctrl-C
_THREAD_WORK = 2**31  # the most that a thread, which cannot feel it, may take on at once
_SHARE_WORK = 2**23  # multiplications that are worth handing to a thread
_LEAST_STRETCH = 1024
_VAST = 1e6  # times a state's usual variance
_OTHER_UNIT = 1.3
_MOST_PIECE_STEPS = 2**14
# Compiling for one size takes seconds, and only small models on long data gain by it.
_LARGEST_UNROLLED, _WORTH_UNROLLING = 12, 100_000


class Series(NamedTuple):
    """Sequences end to end: sequence s has the steps from bounds[s] up to bounds[s + 1]."""

    y: Array  # (T, p), with NaN where missing
    inputs: Array  # (T, k)
    bounds: Array

    def part(self, sequences: range) -> "Series":
        """Some consecutive sequences, without copying."""
        bounds = self.bounds[sequences.start : sequences.stop + 1]
        steps = slice(bounds[0], bounds[-1])
        return Series(self.y[steps], self.inputs[steps], bounds - bounds[0])

    def head(self, n_steps: int) -> "Series":
        """At most this many of the first steps, without copying."""
        n_steps = min(n_steps, len(self.y))
        bounds = np.append(self.bounds[self.bounds < n_steps], n_steps)
        return Series(self.y[:n_steps], self.inputs[:n_steps], bounds)

    def is_slow(self, n: int) -> bool:
        """Whether one sequence would keep a thread busy for long after Ctrl-C."""
        return int(np.diff(self.bounds).max()) * _step_work(n, self.y.shape[1]) > _THREAD_WORK

    def shares(self, n: int) -> list[range]:
        """Runs of sequences for threads to take. They depend on the work's shape alone."""
        if len(self.bounds) == 2:
            return [range(1)]
        steps = max(_SHARE_WORK // _step_work(n, self.y.shape[1]), 1)
        cuts = np.flatnonzero(np.diff(self.bounds[:-1] // steps)) + 1
        return [range(a, b) for a, b in pairwise([0, *cuts.tolist(), len(self.bounds) - 1])]


class Records(NamedTuple):
    """What the filter keeps of each step. Those that a pass does not need have no rows."""

    scores: Array  # (T,): the log-likelihood given the past
    means: Array  # (T, n)
    slots: Array  # (T,): the step at which the four matrices below are held
    roots: Array  # (T, n, n): the state's loadings on its sources
    flats: Array  # (T, n): which of the sources are flat
    shifts: Array  # (T, n): the last step's sources are shifts + links.T @ this step's,
    links: Array  # (T, n, n)
    rests: Array  # (T, n, n): plus noise of this covariance

    @classmethod
    def empty(cls, n_steps: int, n: int, level: int) -> "Records":
        """Room for a pass of this level."""
        return cls._of(n_steps, n, level) if level else cls._nothing(n)

    @classmethod
    @cache
    def _nothing(cls, n: int) -> "Records":
        return cls._of(0, n, 0)

    @classmethod
    def _of(cls, n_steps: int, n: int, level: int) -> "Records":
        a, b, c = (n_steps * (level >= least) for least in (SCORES, FILTERED, SMOOTHED))
        if b:
            what = f"The covariances of {n} states at {n_steps:,} steps"
            fits_in_memory((b + 2 * c) * n * (n + 1), what, "Use fewer states, or go in parts.")
        own = np.empty((b, n)), np.empty(b, np.intp), np.empty((b, n, n)), np.zeros((b, n), bool)
        return cls(np.empty(a), *own, np.empty((c, n)), np.empty((c, n, n)), np.empty((c, n, n)))


class StateMoments(NamedTuple):
    """The state's distribution at each step."""

    mean: Array  # (T, n)
    cov: Array  # (T, n, n)
    lag_cov: Array  # (T, n, n): Cov(x[t], x[t - 1]), zero at a first step. The smoother's only


class Pass:
    """One run of the filter over sequences, which can then be smoothed or sampled, once.

    `states` (S, n + 3, n) are the sequences' starts, or one start for all. `n_jobs` threads share
    the sequences out. `credit` is added to the score of each first step, and `step_credits` to
    each step's. `known_total` is the log-likelihood, if another pass has found it better.
    `is_too_short` marks the sequences that leave a start unknown which is only nearly diffuse.
    """

    def __init__(
        self,
        system: System,
        states: Array,
        series: Series,
        level: int = 0,
        n_jobs: int | None = 1,
        credit: float = 0.0,
        known_total: float | None = None,
        is_too_short: Array | bool = False,
        step_credits: Array | None = None,
    ) -> None:
        self.system, self.series, self._level, self._n_jobs = system, series, level, n_jobs
        self._starts, self._credit, self._blurred = states, credit, np.empty(0)
        self._known_total, self.is_too_short = known_total, is_too_short
        self._step_credits = step_credits
        self.n, self.p = n, p = states.shape[-1], series.y.shape[1]
        self.states = np.empty((len(series.bounds) - 1, n + 3, n))
        self.states[:] = states
        self.records = Records.empty(len(series.y), n, level)
        self._sizes, self._work = sizes_of(n, p, len(series.y)), _step_work(n, p)

    @property
    def unresolved(self) -> Array:
        """For each sequence, whether its outputs have left part of a diffuse start unknown."""
        return (self.states[:, self.n + 2, 0] > 0) | self.is_too_short

    def run(self) -> float:
        """Filter every sequence, and return the log-likelihood."""
        total = self._filter()
        if len(self.records.scores):
            self.records.scores[self.series.bounds[:-1]] += self._credit
        total += self._credit * len(self.states)
        if self._step_credits is not None:
            self.records.scores[:] += self._step_credits[: len(self.records.scores)]
            total += float(self._step_credits.sum())
        return total if self._known_total is None else self._known_total

    def _filter(self) -> float:
        n_steps, length = len(self.series.y), max(2 * _SHARE_WORK // self._work, _LEAST_STRETCH)
        is_constant = len(self.system.moves) <= 2
        if (
            len(self.states) == 1
            and is_constant
            and 2 * length <= n_steps
            and length * self._work <= _THREAD_WORK
        ):
            count = n_steps // length // 2 * 2
            return filter_in_stretches(self._forward, self.states, n_steps, count, self._n_jobs)
        return sum(self._share_out(lambda share: self._forward(self.states, *self._span(share))))

    def moments(self) -> StateMoments:
        """The smoothed states if links were recorded, or else the filtered ones."""
        records = self.records
        if len(records.links):
            self._blurred = np.max(self._share_out(self._backward), axis=0)
            records.rests[self.series.bounds[:-1]] = 0.0
        else:
            steps = np.unique(np.flatnonzero(records.flats) // self.n)
            flat_roots = records.roots[steps] * records.flats[steps, :, None]
            self._share_out(self._backward)
            if len(steps):
                records.roots[steps] = with_infinities(records.roots[steps], flat_roots)
        return StateMoments(records.means, records.roots, records.rests)

    @property
    def is_blurred(self) -> bool:
        """Whether `moments` lost a variance in the rounding of a vast one that it narrowed.

        Where a state is all but fixed, such rounding is harmless beside the state's usual spread.
        A doubt is settled by a pass in other units, which rounds otherwise.
        """
        if not self._blurred.any():
            return False
        state = slice(self.p, self.p + self.n)
        shocks, usual = self.system.noise[-1, :, state], np.zeros(self.n)
        for _ in range(self.n):
            usual += (shocks**2).sum(axis=0)
            shocks = shocks @ self.system.moves[-1, : self.n, state]
        variances = self.records.roots.diagonal(0, 1, 2)
        usual = np.where(usual > 0, usual, variances[-1])
        is_blurred, is_in_doubt = map(np.any, self._blurred > _VAST * usual)
        if is_blurred and not self.system.exact:
            return True
        if not (is_blurred or is_in_doubt):
            return False
        system = self.system.with_spreads(np.array([_OTHER_UNIT]), self.system.exact)
        other = Pass(system, self._starts, self.series, SMOOTHED, self._n_jobs)
        other.states[:, : self.n] *= _OTHER_UNIT
        other.run()
        others = other.moments().cov.diagonal(0, 1, 2) / _OTHER_UNIT**2
        return not (abs(others - variances) <= 1e-4 * variances + 1e-14 * usual).all()

    def draw_paths(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draws (T, n_draws, n) of the states given all outputs, from the last step back."""
        paths = rng.standard_normal((len(self.series.y), n_draws, self.n))
        scratch = *self._squares(5), np.empty((n_draws, self.n))
        arguments = self.series.bounds, scratch, tuple(self.records), paths
        for first, stop in reversed(list(self._pieces(0, len(paths), n_draws * self.n**2))):
            loops.draw(*arguments, self._sequence_at(stop - 1), first, stop)
        return paths

    def _share_out(self, work: Callable[[range], Result]) -> list[Result]:
        shares = self.series.shares(self.n)
        if len(shares) == 1 or self.series.is_slow(self.n):
            return list(map(work, shares))
        with Workers(self._n_jobs) as workers:
            return workers.map(work, shares)

    def _pieces(self, first: int, stop: int, more_work: int = 0) -> Iterator[tuple[int, int]]:
        length = min(max(_PIECE_WORK // (self._work + more_work), 1), _MOST_PIECE_STEPS)
        return pairwise([*range(first, stop, length), stop])

    def _span(self, sequences: range) -> tuple[int, int]:
        return int(self.series.bounds[sequences.start]), int(self.series.bounds[sequences.stop])

    def _sequence_at(self, step: int) -> int:
        return int(self.series.bounds.searchsorted(step, side="right")) - 1

    def _forward(self, states: Array, first: int, stop: int, is_run_up: bool = False) -> float:
        """Move the sequences' states through these steps. A run-up records nothing."""
        level, (y, inputs, bounds) = self._level * (not is_run_up), self.series
        system = self.system.writable()
        scratch, total = forward_scratch(system, self.n, self.p, level), 0.0
        kept = Records.empty(0, self.n, 0) if is_run_up else self.records
        for start, end in self._pieces(first, stop):
            # Each piece counts from its own first step, so no more of the data is ever copied.
            own = slice(self._sequence_at(start), self._sequence_at(end - 1) + 1)
            edges = bounds[own.start : own.stop + 1] - start
            data = as_input(y[start:end]), as_input(inputs[start:end]), edges
            records = tuple([record[start:end] for record in kept] if level else kept)
            arguments = data, tuple(system), states[own], scratch, records
            total += loops.forward(self._sizes, *arguments, 0, end - start)
            if start and level >= FILTERED:
                kept.slots[start:end] += start
        return total

    def _squares(self, count: int) -> tuple[Array, ...]:
        return tuple(aligned_zeros(count, padded(self.n, loops.TILE), padded(self.n)))

    def _backward(self, sequences: range) -> Array:
        """Returns, by state, the largest terms behind a variance that is blurred, or in doubt."""
        terms = aligned_zeros(len(loops.TERMS), padded(self.n))
        scratch = *self._squares(8), terms
        arguments = self._sizes[:1], self.series.bounds, scratch, tuple(self.records)
        for first, stop in reversed(list(self._pieces(*self._span(sequences)))):
            loops.backward(*arguments, self._sequence_at(stop - 1), first, stop)
        return terms[loops.BLURS :, : self.n]


def sizes_of(n: int, p: int, n_steps: int = 1) -> tuple[Any, Any]:
    """The sizes as the loops take them: as tuples, whose lengths are compiled in, or as arrays."""
    if n + p <= _LARGEST_UNROLLED and n_steps >= _WORTH_UNROLLING:
        return (0,) * n, (0,) * p
    return np.empty(n), np.empty(p)


def forward_scratch(system: System, n: int, p: int, level: int = 0) -> tuple[Array, ...]:
    """The filter's work space."""
    variables, sources = padded(p + n, loops.TILE), n + max(system.noise.shape[1], loops.TILE)
    heights = sources, variables, len(loops.NOTES), padded(n, loops.TILE), max(variables, sources)
    cuts = [0, *accumulate((*heights, 2 * n + p))]
    rows = aligned_zeros(cuts[-1], row_width(n, p))
    W, gains, notes, square, U, crumbs = (rows[start:stop] for start, stop in pairwise(cuts))
    square = square if level == SMOOTHED else square[:0]
    return W, gains, notes, square, U, np.empty(sources), np.empty(sources, np.intp), crumbs


def as_input(values: Array) -> Array:
    """A read-only view or copy in the one dtype and layout for which the loops are compiled."""
    return read_only(np.ascontiguousarray(values, np.float64))


def with_infinities(cov: Array, flat_loadings: Array) -> Array:
    """Covariances, made infinite where both variables rest on the same flat sources."""
    shared = flat_loadings.mT @ flat_loadings
    gross = abs(flat_loadings).mT @ abs(flat_loadings)
    return np.where(abs(shared) > 1e-11 * gross, np.copysign(np.inf, shared), cov)


def propagate(matrices: Array, shocks: Array) -> Array:
    """The path x[t] = A x[t - 1] + shocks[t], for one matrix A or for one a step."""
    path, n = np.array(shocks, order="C"), shocks.shape[1]
    for first, stop in pairwise([*range(1, len(path), max(_PIECE_WORK // n**2, 1)), len(path)]):
        loops.accumulate(as_input(matrices.reshape(-1, n, n)), path, first, stop)
    return path


def _step_work(n: int, p: int) -> int:
    return (p + n + 4) * (p + 2 * n) ** 2
