"""A mixture and its data, as the EM driver sees them."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy
from scipy.special import xlogy

from latently._core.arrays import Array, divide
from latently._core.cached import cached_property
from latently._core.devices import beside, namespace
from latently._core.quadratic import has_gaps
from latently._core.softmax import Shares, softmax
from latently._core.table import Block, Table
from latently._core.workers import Workers, add_pairs
from latently.distributions.mixing import (
    Mixed,
    MixedStatistics,
    Mixing,
    memberships,
    refuse_impossible,
)
from latently.distributions.mixing_exchanges import exchanged, favouring_misfits
from latently.distributions.mixing_field import MixtureField, with_one_moved
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference import domains
from latently.inference.caution import Caution
from latently.inference.exchanges import Exchange
from latently.inference.lumps import WIDEST, Lumps, Shape
from latently.inference.problem import EMProblem
from latently.inference.settings import named_values
from latently.inference.starts import by_kmeans, partition, squared_distances
from latently.inference.subsample import subsample

_MOST_WORK_ABREAST = 500_000
_FEW_COMPONENTS, _LATER_ATTEMPT = 5, 10
_QUICK_STYLES = (4, 9, 4, 2, 5)  # attempts of `partition`


class MixtureProblem(EMProblem[Mixed]):
    """`init` holds checked values, and `labels` a component a row, or -1."""

    _by_kmeans: Array | None = None  # the first attempt's partition, if it has been made already

    def __init__(
        self,
        mixing: Mixing,
        table: Table,
        init: Mapping[str, Any],
        fixed: Collection[str],
        labels: Array | None,
        priors: Mapping[str, Dirichlet],
    ) -> None:
        self.mixing, self.family, self.n_components = mixing, mixing.family, mixing.n_components
        self.init, self.fixed, self.priors = init, fixed, priors
        self._held = {name: init[name] for name in fixed}
        self._free = {name: d for name, d in mixing.domains.items() if name not in fixed}
        # Weights that sum to 1, say, must not make every component look tiny.
        self._size = max(table.total_weight, len(table))
        self._all_rows = len(table)
        self._use(table, labels)

    def _use(self, table: Table, labels: Array | None) -> None:
        self.table, self.labels, self.n_rows = table, labels, len(table)
        self._total_weight = table.total_weight
        self.blocks = self._cut()

    def _cut(self) -> Sequence[Any]:
        return self.mixing.blocks(self.table)

    @property
    def is_symmetric(self) -> bool:
        """Whether nothing that the caller gave tells the components apart."""
        flat = all(np.ptp(prior.concentration) == 0 for prior in self.priors.values())
        return flat and not self.init and self.labels is None

    @property
    def whole_init(self) -> Mixed | None:
        """The parameters, if `init` gives them all."""
        return self.mixing.assemble(self.init) if self.mixing.is_complete(self.init) else None

    @property
    def total_weight(self) -> float:
        return self._total_weight

    def e_step(self, params: Mixed, block: Block) -> tuple[MixedStatistics, float]:
        log_densities, gather = self.family.evaluate(params.components, block.X)
        posterior, total = self._expect(params, log_densities, block)
        return MixedStatistics(posterior.counts, gather(posterior.responsibilities)), total

    def log_likelihood(self, params: Mixed, block: Block) -> float:
        return self._expect(params, self.family.log_density(params.components, block.X), block)[1]

    def _expect(self, params: Mixed, log_densities: Array, block: Block) -> tuple[Shares, float]:
        self._apply_labels(log_densities, block.rows)
        posterior = softmax(log_densities, params.log_weights, block.weights)
        by_row = posterior.log_totals
        total = float(
            namespace(by_row).sum(by_row) if block.weights is None else by_row @ block.weights
        )
        if total == -np.inf:
            refuse_impossible(by_row, block)
        return posterior, total

    def _apply_labels(self, log_densities: Array, rows: slice) -> None:
        if self.labels is not None:
            known = self.labels[rows, None]
            ruled_out = (known >= 0) & (known != np.arange(self.n_components))
            log_densities[beside(log_densities, ruled_out)] = -np.inf

    def m_step(self, statistics: MixedStatistics, params: Mixed) -> Mixed:
        weights = likeliest_probs(statistics.counts, self.priors.get("weights"), params.weights)
        components = self.family.estimate(statistics.components, params.components, self.fixed)
        return self.mixing.overlay(Mixed(weights, components), self._held)

    def log_prior(self, params: Mixed) -> float:
        total = self.family.log_prior(params.components)
        for name, prior in self.priors.items():
            total += prior.log_density(getattr(params, name))
        return total

    def to_coordinates(self, params: Mixed) -> Array | None:
        if not self.mixing.has_every_domain or not self._free:
            return None
        return domains.encode(self._free, self.mixing.export(params))

    def from_coordinates(self, coordinates: Array, like: Mixed) -> Mixed:
        mixed = self.mixing.assemble(domains.decode(self._free, coordinates) | self._held, like)
        if (components := self.family.constrain(mixed.components)) is not mixed.components:
            mixed = replace(mixed, components=components)
        return self.mixing.overlay(mixed, self._held)

    def is_degenerate(self, params: Mixed) -> bool:
        return self.family.is_collapsed(params.components, params.weights * self._size, self.fixed)

    def may_fall(self) -> bool:
        settings = self.family.get_params()
        return any(value for name, value in settings.items() if name.endswith("reg_covar"))

    def rounding(self, params: Mixed) -> float:
        """A far outlier can leave a covariance matrix with only two digits of its least axes."""
        values, worst = self.mixing.export(params), 0.0
        for name, domain in self._free.items():
            if isinstance(domain, domains.PositiveDefinite):
                spread = np.sqrt(np.diagonal(values[name], axis1=-2, axis2=-1))[..., None]
                worst = max(worst, np.linalg.cond(values[name] / spread / spread.mT).max())
        return 4 * np.finfo(np.float64).eps * worst

    def closed_form(self, workers: Workers) -> tuple[Mixed, MixedStatistics] | None:
        family, is_alone = self.family, self.n_components == 1 and type(self.mixing) is Mixing
        if not (is_alone and self.is_symmetric and family._has_closed_form()):
            return None

        def gather(block: Block) -> tuple[Any, bool]:
            is_latent = not family._gaps_drop_out() and has_gaps(block.X)
            return family.statistics(block.X, block.row_weights[:, None], None), is_latent

        statistics, is_latent = workers.fold(gather, self.blocks, add_pairs)
        if is_latent:
            return None
        params = Mixed(np.ones(1), family.estimate(statistics, None, ()))
        return params, MixedStatistics(np.full(1, self.total_weight), statistics)

    def log_likelihood_from(self, params: Mixed, statistics: MixedStatistics) -> float | None:
        total = self.family._summed_log_density(params.components, statistics.components)
        if total is None:
            return None
        total += xlogy(statistics.counts, params.weights).sum()
        return total if np.isfinite(total) else None  # a pass names the impossible row

    def subsample(self, rng: np.random.Generator) -> Self:
        favoured = None if self.labels is None else self.labels >= 0
        table, rows = subsample(self.table, self._scouting_rows, rng, favoured)
        if table is self.table:
            return self
        scout = copy.copy(self)
        scout._use(table, self.labels if self.labels is None or rows is None else self.labels[rows])
        return scout

    @property
    def _scouting_rows(self) -> int:
        """Enough that the choice among starts is not mere overfitting, yet a small share."""
        n_parameters = sum(domain.n_free for domain in self.mixing.domains.values())
        least = max(2048, self.n_components * max(64, 4 * self.family.n_columns))
        return max(least, min(8 * n_parameters, self._all_rows // 8))

    @property
    def lacks_rows(self) -> bool:
        """Whether every fit must collapse."""
        holds_spread = any(name.endswith(("covariances", "scales")) for name in self.fixed)
        return not holds_spread and self._all_rows < self.family._least_rows(self.n_components)

    def usual_starts(self) -> int:
        if self._is_placed or (self.labels is not None and self.labels.min() >= 0):
            return 1
        if self.lacks_rows:
            return 1  # as likelihoods would then tell nothing
        if self.n_components == 1:
            return self.family.usual_starts()
        if self.n_rows < self._all_rows:
            return int(np.clip(self._all_rows // (2 * self.n_rows), 4, 12))
        return min(max(3_000_000 // self._work, 6), 36)

    @property
    def _work(self) -> int:
        """Of a step, roughly."""
        return self.n_rows * self.n_components * (self.family.n_columns + 8)

    def head_start(self, attempt: int) -> float:
        return self._caution.head_start(attempt)

    @cached_property
    def _caution(self) -> Caution:
        return Caution(self.family._overfit(self._size, self.n_components), self.n_components)

    def adopt(self, params: Mixed) -> Mixed:
        amount = 1 / self._scouting_rows
        values = self.mixing.export(params)
        softened = {
            name: domain.soften(values[name], amount)
            for name, domain in self.mixing.domains.items()
            if name not in self.init
        }
        return self.mixing.overlay(params, softened)

    def start(self, rng: np.random.Generator, attempt: int) -> Mixed:
        X, weights, features = self._rows
        if self._is_placed:
            # Each row goes to the likeliest of the given components, under one common spread.
            alike = self._fit_to(np.outer(weights, np.ones(self.n_components)), rng)
            placed = self._with_init(self._begun(alike, np.zeros(len(X), np.intp), attempt))
            clusters = self.family.log_density(placed.components, X).argmax(axis=1)
        else:
            clusters = self._partition(rng, attempt)
            if self._caution.covers(attempt):
                [clusters] = self._caution.settle(
                    features, weights, clusters[None], [attempt], None
                )
            if self.labels is not None:
                clusters = self._agree_with_labels(clusters, self.labels, attempt)
            elif self.init:
                clusters = self._agree_with_init(clusters, rng, attempt)
        mixed = self._fit_to(self._memberships(clusters), rng)
        return self._with_init(self._begun(mixed, clusters, attempt))

    def evident_start(self, rng: np.random.Generator) -> Mixed | None:
        shape = self.family._gaussian_shape()
        if shape is None or self.family.n_columns > WIDEST or not self.is_symmetric:
            return None
        _, weights, features = self._rows
        for clusters in by_kmeans(features, weights, self.n_components, rng):
            self._by_kmeans = clusters  # which a search then need not find again
            lumps = Lumps(features, weights, clusters, self.n_components).tidied()
            if self._are_evident(lumps, shape):
                mixed = self._fit_to(self._memberships(lumps.clusters), rng)
                return self._begun(mixed, lumps.clusters, 0)
        return None

    def _are_evident(self, lumps: Lumps, shape: Shape) -> bool:
        return lumps.are_evident(shape, self._caution.margin)

    def rearranged(self, leader: Mixed, rng: np.random.Generator) -> Iterator[Mixed]:
        if self.is_symmetric and self.n_components > 1 and self.mixing.names:
            rows = self.table
            if self._is_large:
                rows = favouring_misfits(self.family, leader, rows, 2 * self._scouting_rows, rng)
            for exchange, mixed in exchanged(self.family, leader, rows.as_block()):
                yield self.adopt(self._after_exchange(leader, exchange, mixed))

    @property
    def _is_large(self) -> bool:
        """Whether these are all the rows, and too many to work through for a start."""
        is_many = self.n_rows > 4 * self._scouting_rows or not self.table.is_in_memory
        return is_many and self.n_rows == self._all_rows

    def _after_exchange(self, leader: Any, exchange: Exchange, mixed: Mixed) -> Mixed:
        """All the model's parameters, from the components that an exchange leaves."""
        return mixed

    def field(
        self, rng: np.random.Generator, attempts: range, leader: Mixed | None
    ) -> MixtureField | None:
        is_small = self.n_rows == self._all_rows and self._work < _MOST_WORK_ABREAST
        can_race = self.mixing.has_every_domain and self.family._abreast(self.n_components)
        if not (can_race and is_small and self.is_symmetric and self.n_components > 1):
            return None
        leader = None if leader is None or self.is_degenerate(leader) else leader
        clusters = np.array([self._entrant(leader, rng, attempt) for attempt in attempts])
        if cautious := list(filter(self._caution.covers, attempts)):
            own, (_, weights, features) = np.subtract(cautious, attempts.start), self._rows
            drawing = None if leader is None else rng
            clusters[own] = self._caution.settle(
                features, weights, clusters[own], cautious, drawing
            )
        return self._field(clusters, attempts, rng)

    def _field(self, clusters: Array, attempts: range, rng: np.random.Generator) -> MixtureField:
        return MixtureField(self.mixing, self.priors, self.table.as_block(), clusters, rng)

    def _entrant(self, leader: Mixed | None, rng: np.random.Generator, attempt: int) -> Array:
        """A partition. Cautious ones take turns: the leader's with one moved, as it is, and new."""
        is_cautious = self._caution.covers(attempt)
        if is_cautious and (leader is None or attempt % 6 == 4):
            return self._partition(rng, 0 if attempt == self._thorough_attempt else 2)
        if leader is None:
            return self._quick_partition(rng, attempt)
        if is_cautious and attempt % 6 == 2:
            return self._joint(leader).argmax(axis=1)
        return self._challenge(leader, rng, attempt)

    def _joint(self, params: Mixed) -> Array:
        return self.family.log_density(params.components, self._rows[0]) + params.log_weights

    def _quick_partition(self, rng: np.random.Generator, attempt: int) -> Array:
        """Abreast, a step of EM costs no more than one of k-means, so few starts take those."""
        style = _QUICK_STYLES[attempt % len(_QUICK_STYLES)] if attempt else 2
        return self._partition(rng, 0 if attempt == self._thorough_attempt else style)

    @property
    def _thorough_attempt(self) -> int:
        """Of a race. A few seeds mostly fall well, so k-means waits until starts disagree."""
        return _LATER_ATTEMPT if self.n_components <= _FEW_COMPONENTS else 0

    def _challenge(self, leader: Mixed, rng: np.random.Generator, attempt: int) -> Array:
        """A partition that may beat a sound fit."""
        X, weights, features = self._rows
        if attempt % 3 == 0:
            return with_one_moved(self._joint(leader), features, weights, rng)
        if attempt % 6 == 1:  # left to EM, which may part the rows by shape, or not at all
            return rng.integers(self.n_components, size=len(X))
        return self._quick_partition(rng, attempt)

    def _partition(self, rng: np.random.Generator, attempt: int) -> Array:
        if attempt == 0 and self._by_kmeans is not None:
            return self._by_kmeans
        _, weights, features = self._rows
        return partition(features, weights, self.n_components, rng, attempt)

    def _begun(self, mixed: Mixed, clusters: Array, attempt: int) -> Mixed:
        """All the model's parameters, from the components that were fitted to these clusters."""
        return mixed

    @property
    def _is_placed(self) -> bool:
        """Whether `init` says where the components lie."""
        return any(name in self.init for name in self.family.location_names())

    @cached_property
    def _rows(self) -> tuple[Array, Array, Array]:
        block = self.table.as_block()
        return block.X, block.row_weights, self.family.features(block.X, block.row_weights)

    def _memberships(self, clusters: Array) -> Array:
        return memberships(clusters, self._rows[1], self.n_components)

    def _fit_to(self, members: Array, rng: np.random.Generator) -> Mixed:
        shares = members.sum(axis=0)
        return Mixed(shares / shares.sum(), self.family.start(self._rows[0], members, rng))

    def _with_init(self, start: Mixed) -> Mixed:
        init = named_values(self.init, "init", self.mixing.export(start))
        return self.mixing.overlay(self.adopt(start), init)

    def _agree_with_init(self, clusters: Array, rng: np.random.Generator, attempt: int) -> Array:
        """Number the clusters so that each gets those given weights or spreads that suit it."""
        count, members = self.n_components, self._memberships(clusters)
        start = self._begun(self._fit_to(members, rng), clusters, attempt)
        own, fits = np.arange(count), np.empty((count, count))
        for shift in range(count):
            holders = (own - shift) % count  # the cluster in each component's place
            trial = self._with_init(self.mixing.reordered(start, holders))
            joint = self.family.log_density(trial.components, self._rows[0])
            joint += self._log_shares(trial)
            fits[holders, own] = (members[:, holders] * np.maximum(joint, -1e100)).sum(axis=0)
        return scipy.optimize.linear_sum_assignment(fits, maximize=True)[1][clusters]

    def _log_shares(self, params: Mixed) -> Array:
        """How much of the data each component is expected to hold."""
        return params.log_weights

    def _agree_with_labels(self, clusters: Array, labels: Array, attempt: int) -> Array:
        known = self._memberships(labels)
        counts = known.sum(axis=0)
        if attempt == 0 and counts.all():
            features = self._rows[2]
            centres = divide(known.T @ features, counts[:, None])
            clusters = squared_distances(features, centres).argmin(axis=1)
        else:
            overlap = self._memberships(clusters).T @ known
            clusters = scipy.optimize.linear_sum_assignment(overlap, maximize=True)[1][clusters]
        return np.where(labels >= 0, labels, clusters)
