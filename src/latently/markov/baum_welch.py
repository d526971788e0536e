"""A hidden Markov model and its sequences, as the EM driver sees them."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from latently._core.arrays import Array, divide, log
from latently._core.quadratic import has_gaps
from latently._core.sequences import Arrangement
from latently._core.softmax import normalised
from latently._core.sums import Sums
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.mixing import Mixed
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference.chain_sweep import Sweep, Visit
from latently.inference.starts import partition
from latently.markov.hidden_chain import Chained, Chaining, Passes

_WINDOWS = (8, 64, 3, 512, 24)  # steps over which every other start averages its features
_CHUNK = 256  # consecutive steps that a subsample takes of a long sequence
_LEAST_SCOUTING_STEPS = 2**14


@dataclass(frozen=True)
class _Statistics(Sums):
    openings: Array
    moves: Array
    occupancy: Array
    components: Any
    log_likelihood: float


class HiddenMarkovProblem(MixtureProblem):
    """A mixture's problem, in which a chain links the rows' components."""

    def __init__(
        self,
        chaining: Chaining,
        table: Table,
        arrangement: Arrangement,
        init: Mapping[str, Any],
        fixed: Collection[str],
        labels: Array | None,
        priors: Mapping[str, Dirichlet],
    ) -> None:
        self.arrangement = arrangement
        super().__init__(chaining, table, init, fixed, labels, priors)

    def _cut(self) -> Sequence[Any]:
        if not self.table.is_in_memory:
            return ()
        self.parts = None
        self._sweep = Sweep(self.arrangement.bounds, self.n_components + self.family.n_columns)
        self._has_blanks = has_gaps(self.table.values[:, 0])
        is_small = len(self._sweep.pieces) == 1
        self._only_piece = self.table.read() if is_small else None
        return self._sweep.pieces

    @property
    def is_symmetric(self) -> bool:
        order = np.arange(self.n_components) - 1
        alphas = [prior.concentration for prior in self.priors.values()]
        even = all(np.array_equal(a, a[np.ix_(*[order] * a.ndim)]) for a in alphas)
        return even and not self.init and self.labels is None

    def sweep(self, params: Any, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        def emit(steps: slice) -> tuple[Array, Any]:
            X = self.table.read(steps) if self._only_piece is None else self._only_piece
            log_densities, gather = self.family.evaluate(params.components, X)
            self._apply_labels(log_densities, steps)
            return log_densities, (X, gather)

        passes = Passes(params.chain, emit, self._sweep, self.table, self.arrangement, workers)
        if not with_statistics:
            return None, passes.run(_log_likelihood, "filter")
        statistics = passes.run(self._collect, "count")
        return statistics, statistics.log_likelihood

    def _collect(self, visit: Visit) -> _Statistics:
        (X, gather), (moves, openings, occupancy, weights) = visit.context, visit.counts
        if self._has_blanks:  # a blank step says nothing of the emissions
            weights[np.isnan(X).all(axis=1)] = 0.0
        total = visit.messages.log_likelihood
        return _Statistics(openings, moves[0], occupancy, gather(weights), total)

    def m_step(self, statistics: Any, params: Any) -> Mixed:
        chained = Chained(
            normalised(statistics.occupancy),
            self.family.estimate(statistics.components, params.components, self.fixed),
            likeliest_probs(statistics.openings, self.priors.get("startprob"), params.startprob),
            likeliest_probs(statistics.moves, self.priors.get("transmat"), params.transmat),
        )
        return self.mixing.overlay(chained, self._held)

    # Starts

    def field(self, rng: np.random.Generator, attempts: range, leader: Mixed | None) -> None:
        return None

    @property
    def _scouting_rows(self) -> int:
        return max(super()._scouting_rows, _LEAST_SCOUTING_STEPS)

    def subsample(self, rng: np.random.Generator) -> Self:
        """Whole sequences where they are short, and otherwise stretches from all over."""
        bounds, size = self.arrangement.bounds, self._scouting_rows
        lengths = np.diff(bounds)
        # A stretch from the middle could not begin where a given chain says that sequences do.
        can_cut = all(np.all(self.init.get(name, 1)) for name in self.mixing.own_domains)
        is_partly_labelled = self.labels is not None and np.mean(self.labels >= 0) < 0.1
        if self.n_rows <= 4 * size or is_partly_labelled:
            is_here = self.parts is None
            return self if is_here else self._scout(np.arange(self.n_rows), self.arrangement)
        if can_cut:
            long = np.flatnonzero(lengths > 2 * _CHUNK)
            cuts = [np.arange(bounds[s], bounds[s + 1], _CHUNK) for s in long]
            bounds = np.unique(np.concatenate([bounds, *cuts]))
        count = max(round((len(bounds) - 1) * size / self.n_rows), 1)
        chosen = np.unique(
            ((np.arange(count) + rng.random(count)) * (len(bounds) - 1) / count).astype(int)
        )
        rows = np.concatenate([np.arange(bounds[s], bounds[s + 1]) for s in chosen.tolist()])
        return self._scout(rows, Arrangement(np.append(0, np.cumsum(np.diff(bounds)[chosen]))))

    def _scout(self, rows: Array, arrangement: Arrangement) -> Self:
        scout = copy.copy(self)
        scout.arrangement, scout._size = arrangement, len(rows)
        scout._use(self.table.take(rows), None if self.labels is None else self.labels[rows])
        return scout

    @property
    def _is_left_to_right(self) -> bool:
        return "transmat" in self.init and not np.tril(self.init["transmat"], -1).any()

    def _partition(self, rng: np.random.Generator, attempt: int) -> Array:
        _, weights, features = self._rows
        if attempt % 2:
            # States that differ little show only in averages over a stretch of steps.
            longest = self.n_rows // (len(self.arrangement.bounds) - 1) // (2 * self.n_components)
            features = _moving_average(
                features, min(_WINDOWS[attempt // 2 % len(_WINDOWS)], longest)
            )
        elif attempt % 6 == 2:
            # States that emit alike differ in what comes before and after them.
            features = np.hstack([np.roll(features, lag, axis=0) for lag in (-1, 0, 1)])
        style = 0 if attempt == 2 else attempt // 2
        return partition(features, weights, self.n_components, rng, style)

    def _agree_with_init(self, clusters: Array, rng: np.random.Generator, attempt: int) -> Array:
        if not self._is_left_to_right:
            return super()._agree_with_init(clusters, rng, attempt)
        bounds, count = self.arrangement.bounds, self.n_components
        lengths = np.diff(bounds)
        progress = (np.arange(self.n_rows) - bounds[:-1].repeat(lengths)) / lengths.repeat(lengths)
        if attempt == 0:
            return (progress * count).astype(np.intp)
        typical = divide(np.bincount(clusters, progress, count), np.bincount(clusters, None, count))
        return np.argsort(np.argsort(typical))[clusters]

    def _log_shares(self, params: Any) -> Array:
        law, total = params.startprob, 0.0
        for _ in range(min(self.n_rows // (len(self.arrangement.bounds) - 1), 200)):
            law, total = law @ params.transmat, total + law
        return log(total / np.sum(total))

    def _begun(self, mixed: Mixed, clusters: Array, attempt: int) -> Chained:
        count = self.n_components
        pairs = np.delete(clusters[:-1] * count + clusters[1:], self.arrangement.bounds[1:-1] - 1)
        moves = np.bincount(pairs, minlength=count**2).reshape(count, count) + 1 / count
        transmat = moves / moves.sum(axis=1, keepdims=True)
        if attempt % 6 == 4:  # overlapping states flicker in a partition, and then look restless
            transmat = 0.8 * np.eye(count) + 0.2 * transmat
        return Chained(mixed.weights, mixed.components, np.full(count, 1 / count), transmat)


def _log_likelihood(visit: Visit) -> float:
    visit.messages.require_possible()
    return visit.messages.log_likelihood


def _moving_average(features: Array, window: int) -> Array:
    """Centred, and rescaled to the spread that the features had."""
    if window < 2:
        return features
    averages = uniform_filter1d(features, window, axis=0)
    return averages * divide(features.std(), averages.std())
