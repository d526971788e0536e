"""A mixture whose every row has its class, as the EM driver sees it."""

import copy
import math
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.moments import Moments, column_moments
from latently._core.softmax import Shares
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.classify.by_class import ByClass
from latently.distributions.mixing import Mixed, MixedStatistics, Mixing, memberships
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.priors import Dirichlet, likeliest_probs


class _Counted(MixedStatistics):
    """The classes' counts are observed, so those of earlier batches do not fade."""

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.counts, self.components * factor)


class LabelledProblem(MixtureProblem):
    """What is left to infer is the missing cells, and any latent variable of the family's."""

    def __init__(
        self,
        mixing: Mixing,
        table: Table,
        init: Mapping[str, Any],
        fixed: Collection[str],
        priors: Mapping[str, Dirichlet],
        is_exact: bool = False,
    ) -> None:
        super().__init__(mixing, table, init, fixed, None, priors)
        self.is_exact = is_exact  # whether its statistics are the same whatever the parameters

    @property
    def is_symmetric(self) -> bool:
        return False

    def _use(self, table: Table, labels: Array | None) -> None:
        super()._use(table, labels)
        self._by_class = ByClass.if_quicker(self.mixing, table)

    def sweep(self, params: Mixed, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        if self._by_class:
            statistics, total = self._by_class.sweep(params, workers, with_statistics)
            if math.isfinite(total):  # or else the usual pass names the row
                return statistics, total
        return super().sweep(params, workers, with_statistics)

    def measure(self, params: Mixed, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        statistics, total = super().measure(params, workers, with_statistics)
        return statistics and _Counted(statistics.counts, statistics.components), total

    def _expect(self, params: Mixed, log_densities: Array, block: Block) -> tuple[Shares, float]:
        np.copyto(log_densities.T, -np.inf, where=block.y != np.arange(self.n_components)[:, None])
        return super()._expect(params, log_densities, block)

    def subsample(self, rng: np.random.Generator) -> Self:
        """Rare classes get more than their share, since each class is fitted by itself."""
        if self.n_rows > 2 * self._scouting_rows:
            drawn = rng.choice(self.n_rows, self._scouting_rows, replace=False)
            rows = np.union1d(drawn, self._rare_rows(self._scouting_rows // self.n_components))
        elif self.table.is_in_memory:
            return self
        else:
            rows = np.arange(self.n_rows)
        scout = copy.copy(self)
        scout._use(self.table.take(rows), None)
        return scout

    def _rare_rows(self, most: int) -> Array:
        """The rows of the classes that have at most this many."""
        parts, spans, count = self.table.parts, self.table.part_rows, self.n_components
        is_rare = sum(parts.collect(lambda part: np.bincount(part.targets, None, count))) <= most
        found = parts.collect(lambda part: np.flatnonzero(np.take(is_rare, part.targets)))
        return np.concatenate([rows + span.start for rows, span in zip(found, spans, strict=True)])

    def usual_starts(self) -> int:
        return 1 if self._is_placed else self.family.usual_starts()

    def start(self, rng: np.random.Generator, attempt: int) -> Mixed:
        block = self.table.as_block()
        weights = memberships(block.y, block.row_weights, self.n_components)
        shares, components = weights.sum(axis=0), self.family.start(block.X, weights, rng)
        return self._with_init(Mixed(shares / shares.sum(), components))

    def closed_form(self, workers: Workers) -> tuple[Mixed, MixedStatistics] | None:
        is_closed = self.is_exact and self.family._has_closed_form()
        if not (is_closed and self.init.keys() <= {"weights"}):
            return None
        family, count = self.family, self.n_components

        def gather(block: Block) -> MixedStatistics:
            weights = memberships(block.y, block.row_weights, count)
            return MixedStatistics(weights.sum(axis=0), family.statistics(block.X, weights, None))

        if self._by_class:
            statistics = self._by_class.statistics(workers)
        else:
            statistics = workers.fold(gather, self.blocks)
        weights = likeliest_probs(statistics.counts, self.priors.get("weights"), 1 / count)
        components = family.estimate(statistics.components, None, ())
        return Mixed(self._held.get("weights", weights), components), statistics


def observed_moments(table: Table, count: int, workers: Workers) -> Moments:
    """Those of each column's observed cells in each class, all (K, d)."""

    def of_block(block: Block) -> Moments:
        return column_moments(block.X, memberships(block.y, block.row_weights, count))

    return workers.fold(of_block, table.blocks(count))
