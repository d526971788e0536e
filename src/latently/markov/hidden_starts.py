"""Where Baum-Welch starts, and the steps on which its starts are compared."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array, divide, log
from latently._core.sequences import Arrangement
from latently._core.softmax import normalised
from latently.distributions.mixing import Mixed
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.mixing_field import MixtureField
from latently.inference.exchanges import Exchange
from latently.inference.lumps import Lumps, Shape
from latently.inference.path_draws import count_moves
from latently.inference.seeds import spread_seeds
from latently.inference.starts import partition, squared_distances
from latently.markov.hidden_chain import Chained
from latently.markov.hidden_field import HiddenField

_WINDOWS = (8, 64, 3, 512, 24)  # steps over which every other start averages its features
_CHUNK = 256  # consecutive steps that a subsample takes of a long sequence
_LEAST_SCOUTING_STEPS = 2**14
_FEW_STATES, _MANY_STARTS = 6, 18  # for which some seeds fall well without k-means


class HiddenStarts(MixtureProblem):
    """A mixture's starts, made to see the order of the steps."""

    arrangement: Arrangement
    races = True  # whether the starts of a small problem step together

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

    def _are_evident(self, lumps: Lumps, shape: Shape) -> bool:
        """A lump with memory may hide slower states."""
        return not lumps.have_memory() and super()._are_evident(lumps, shape)

    def field(
        self, rng: np.random.Generator, attempts: range, leader: Mixed | None
    ) -> MixtureField | None:
        return super().field(rng, attempts, leader) if self.races else None

    def _field(self, clusters: Array, attempts: range, rng: np.random.Generator) -> HiddenField:
        chains = self._transmats(clusters, attempts), self.arrangement.opens
        return HiddenField(self.mixing, self.priors, self.table.as_block(), clusters, rng, *chains)

    def _quick_partition(self, rng: np.random.Generator, attempt: int) -> Array:
        return self._partition(rng, attempt)

    def _challenge(self, leader: Mixed, rng: np.random.Generator, attempt: int) -> Array:
        if attempt % 6:  # the other attempts look at the order of the steps, or calm the chain
            return self._quick_partition(rng, attempt)
        return super()._challenge(leader, rng, attempt)

    def _partition(self, rng: np.random.Generator, attempt: int) -> Array:
        has_many_starts = self.is_symmetric and self.usual_starts() >= _MANY_STARTS
        if has_many_starts and self.n_components <= _FEW_STATES:
            return self._around_seeds(rng, attempt)
        style = 0 if attempt == 2 else attempt // 2
        return partition(self._features(attempt), self._rows[1], self.n_components, rng, style)

    def _around_seeds(self, rng: np.random.Generator, attempt: int) -> Array:
        """Each step with the nearest of some seeds, which half the attempts choose with care."""
        features, trials = self._features(attempt), None
        if attempt % 6 >= 3:
            features, trials = features * rng.exponential(size=features.shape[1]), 1
        seeds = spread_seeds(features, self._rows[1], self.n_components, rng, trials)
        return squared_distances(features, features[seeds]).argmin(axis=1)

    def _features(self, attempt: int) -> Array:
        features = self._rows[2]
        if attempt % 2:  # states that differ little show only in averages over a stretch of steps
            longest = self._mean_length // (2 * self.n_components)
            return _moving_average(features, min(_WINDOWS[attempt // 2 % len(_WINDOWS)], longest))
        if attempt % 6 == 2:  # states that emit alike differ in what comes before and after them
            around = np.concatenate([features[-1:], features, features[:1]])
            return np.hstack([around[2:], features, around[:-2]])
        return features

    @property
    def _mean_length(self) -> int:
        return self.n_rows // (len(self.arrangement.bounds) - 1)

    @property
    def _is_left_to_right(self) -> bool:
        return "transmat" in self.init and not np.tril(self.init["transmat"], -1).any()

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
        for _ in range(min(self._mean_length, 200)):
            law, total = law @ params.transmat, total + law
        return log(total / np.sum(total))

    def _begun(self, mixed: Mixed, clusters: Array, attempt: int) -> Chained:
        even = np.full(self.n_components, 1 / self.n_components)
        transmat = self._transmats(clusters[None], [attempt])[0]
        return Chained(mixed.weights, mixed.components, even, transmat)

    def _after_exchange(self, leader: Any, exchange: Exchange, mixed: Mixed) -> Chained:
        """The leader's chain, with the freed state as a twin of the parted one, and calmer."""
        (_, freed, heir, parted, _), transmat = exchange, leader.transmat.copy()
        transmat[:, heir] += transmat[:, freed]
        transmat[freed] = transmat[parted]
        pair = mixed.weights[[parted, freed]]
        transmat[:, [parted, freed]] = np.outer(transmat[:, parted], pair / pair.sum())
        transmat[freed] = (transmat[freed] + np.eye(self.n_components)[freed]) / 2
        even = np.full(self.n_components, 1 / self.n_components)
        return Chained(mixed.weights, mixed.components, even, transmat)

    def _transmats(self, clusters: Array, attempts: Sequence[int]) -> Array:
        """A matrix to start from for each partition (S, n)."""
        count, opens = self.n_components, self.arrangement.opens
        moves = np.array([count_moves(own, opens, count)[:-1] for own in clusters])
        transmats = normalised(moves + 1 / count)
        # Overlapping states flicker in a partition, and then look restless.
        is_calmed = np.remainder(attempts, 6) == 4
        transmats[is_calmed] = 0.8 * np.eye(count) + 0.2 * transmats[is_calmed]
        return transmats


def _moving_average(features: Array, window: int) -> Array:
    """Centred, and rescaled to the spread that the features had."""
    if window < 2:
        return features
    sums = np.cumsum(features, axis=0)
    # At either end, the nearest whole window stands in.
    firsts = np.clip(np.arange(len(features)) - window // 2, 1, len(features) - window)
    averages = (sums[window:] - sums[:-window])[firsts - 1]
    return averages * divide(features.std(), averages.std())
