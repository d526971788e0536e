"""A hidden Markov model and its sequences, as the EM driver sees them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.quadratic import has_gaps
from latently._core.sequences import Arrangement
from latently._core.softmax import normalised
from latently._core.sums import Sums
from latently._core.table import Table
from latently._core.workers import Workers
from latently.distributions.mixing import Mixed
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference.chain_sweep import Sweep, Visit
from latently.inference.forward_backward import Chain
from latently.markov.hidden_chain import Chained, Chaining, Passes
from latently.markov.hidden_starts import HiddenStarts


@dataclass(frozen=True)
class _Statistics(Sums):
    openings: Array
    moves: Array
    occupancy: Array
    components: Any
    log_likelihood: float


class HiddenMarkovProblem(HiddenStarts):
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
        if self.init or self.labels is not None:
            return False
        order = np.arange(self.n_components) - 1
        alphas = [prior.concentration for prior in self.priors.values()]
        return all(np.array_equal(a, a[np.ix_(*[order] * a.ndim)]) for a in alphas)

    def sweep(self, params: Any, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        chain, emit = Chain(params.startprob, params.transmat), partial(self._emit, params)
        passes = Passes(chain, emit, self._sweep, self.table, self.arrangement, workers)
        if not with_statistics:
            return None, passes.run(_log_likelihood, "filter")
        statistics = passes.run(self._collect, "count")
        return statistics, statistics.log_likelihood

    def _emit(self, params: Chained, steps: slice) -> tuple[Array, Any]:
        X = self.table.read(steps) if self._only_piece is None else self._only_piece
        log_densities, gather = self.family.evaluate(params.components, X)
        if self.labels is not None:
            self._apply_labels(log_densities, steps)
        return log_densities, (X, gather)

    def _collect(self, visit: Visit) -> _Statistics:
        (X, gather), (moves, openings, occupancy, weights) = visit.context, visit.counts
        if self._has_blanks:  # a blank step says nothing of the emissions
            weights[np.isnan(X).all(axis=1)] = 0.0
        total = visit.messages.log_likelihood
        return _Statistics(openings, moves, occupancy, gather(weights), total)

    def m_step(self, statistics: Any, params: Any) -> Mixed:
        chained = Chained(
            normalised(statistics.occupancy),
            self.family.estimate(statistics.components, params.components, self.fixed),
            likeliest_probs(statistics.openings, self.priors.get("startprob"), params.startprob),
            likeliest_probs(statistics.moves, self.priors.get("transmat"), params.transmat),
        )
        return self.mixing.overlay(chained, self._held)


def _log_likelihood(visit: Visit) -> float:
    visit.messages.require_possible()
    return visit.messages.log_likelihood
