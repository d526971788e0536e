"""Learning the tables of a given graph, as a problem for the EM driver."""

import copy
import math
import operator
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from latently._core.arrays import Array
from latently._core.errors import ImpossibleEvidenceError, listing
from latently._core.partitioned.partitions import Partitions
from latently._core.workers import Workers
from latently.bayesnet.batch import Batch, refuse_impossible
from latently.bayesnet.cases import Cases
from latently.bayesnet.exact import Inference
from latently.bayesnet.graph import Graph
from latently.bayesnet.tables import count_cells
from latently.distributions.priors import Dirichlet
from latently.inference.problem import EMProblem

_STARTS_WITH_HIDDEN = 12
_SCOUT_CASES = 4000
_SOFTENING = 1e-3


def table_priors(graph: Graph, prior: Any, held: Collection[int]) -> tuple[Array, float]:
    """The `prior` setting as each cell's pseudo-count, and the logarithm of its normaliser."""
    pseudo_counts, has_prior = graph.uniform.copy(), np.ones(graph.n_cells, bool)
    if isinstance(prior, Mapping):
        if unknown := prior.keys() - set(graph.names):
            raise ValueError(f"prior names the unknown {listing(sorted(unknown, key=str))}.")
        priors = [prior.get(name, "weak") for name in graph.names]
    else:
        priors = [prior] * len(graph)
    for variable, (given, span) in enumerate(zip(priors, graph.cell_spans, strict=True)):
        if (counts := _pseudo_counts(graph, variable, given)) is not None:
            pseudo_counts[span] = counts
        if given is None or variable in held:
            pseudo_counts[span], has_prior[span] = 0.0, False
    firsts, concentrations = graph.row_starts, 1 + pseudo_counts
    by_row = gammaln(np.add.reduceat(concentrations, firsts))
    return pseudo_counts, float(by_row[has_prior[firsts]].sum() - gammaln(concentrations).sum())


def _pseudo_counts(graph: Graph, variable: int, given: Any) -> Array | float | None:
    """What a Dirichlet adds to a table's cells, if it states its concentration."""
    if given is None or (isinstance(given, str) and given == "weak"):
        return None
    if not isinstance(given, Dirichlet):
        raise ValueError(
            f'prior must be "weak", None, a Dirichlet, or a dict of those; got {given!r}.'
        )
    least = concentration = given.concentration
    if concentration is None:
        return None
    if not isinstance(concentration, int | float):
        concentration = given.sized(*graph.shapes[variable]).concentration.ravel()
        least = concentration.min()
    if least < 1:
        raise ValueError(
            f"MAP needs a concentration of at least 1; that of {graph.names[variable]!r} is "
            f"{least:g}. Dirichlet(1 + c) adds c cases to each cell."
        )
    return concentration - 1


class TableProblem(EMProblem[Array]):
    """EM over all the table cells. Complete cases are counted once, and take no inference."""

    def __init__(
        self,
        inference: Inference,
        cases: Cases,
        prior: Any,
        given: Mapping[int, Array],
        held: Collection[int] = (),
    ) -> None:
        graph = self._graph = inference.graph
        self._batch, self._given = Batch(inference), given
        self._is_held = np.zeros(graph.n_cells, bool)
        for variable in held:
            self._is_held[graph.cell_spans[variable]] = True
        self._pseudo_counts, self._log_normaliser = table_priors(graph, prior, held)
        self._weight, is_gappy = float(cases.weights.sum()), cases.is_gappy
        self.n_rows = max(len(cases), math.ceil(min(self._weight, 1e9)))
        self._complete_counts = count_cells(graph, cases.codes, cases.weights * ~is_gappy)
        gappy = cases.take(np.flatnonzero(is_gappy)).distinct(graph.sizes)
        self._set_gappy(gappy)
        self.has_gaps = len(gappy) > 0
        self._seen_counts = self._complete_counts + count_cells(graph, gappy.codes, gappy.weights)
        for variable in held:
            if self._seen_counts[graph.cell_spans[variable]][given[variable] == 0].any():
                raise ImpossibleEvidenceError(
                    f"The fixed table of {graph.names[variable]!r} gives probability zero to rows."
                )
        self._find_unseen()

    def _find_unseen(self) -> None:
        """Nothing tells the rows of these tables apart at first, so they need a random start."""
        totals = np.add.reduceat(self._seen_counts, self._graph.packed.starts)
        self._unseen = [v for v in np.flatnonzero(totals == 0).tolist() if v not in self._given]

    def share_among(self, parts: Partitions[Any]) -> None:
        """Take the cases of these problems in place of this one's own, which are a sample."""

        def totals(part: TableProblem, _: Any) -> tuple[Any, ...]:
            return part._seen_counts, part._weight, part.n_rows, part.has_gaps

        def merge(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(map(operator.add, left, right))

        self._seen_counts, self._weight, self.n_rows, gaps = parts.fold(totals, merge, Workers(1))
        self.has_gaps = bool(gaps)
        if self.has_gaps:
            self.parts = parts
        else:
            self._complete_counts = self._seen_counts
        self._find_unseen()

    def _set_gappy(self, cases: Cases) -> None:
        self._gappy, self.blocks = cases, [None, *self._batch.spans(len(cases))]

    @property
    def total_weight(self) -> float:
        return self._weight

    def usual_starts(self) -> int:
        return _STARTS_WITH_HIDDEN if self._unseen else 1

    def start(self, rng: np.random.Generator, attempt: int) -> Array:
        graph = self._graph
        mean_weight = self._weight / self.n_rows
        cells = self._seen_counts + mean_weight * graph.uniform
        for variable in self._unseen or range(len(graph) if attempt else 0):
            span = graph.cell_spans[variable]
            cells[span] = rng.gamma(1.0 + attempt % 3, size=span.stop - span.start)
        return self._with_given(self._graph.normalised(cells))

    def _with_given(self, cells: Array) -> Array:
        for variable, table in self._given.items():
            cells[self._graph.cell_spans[variable]] = table
        return cells

    def e_step(self, params: Array, block: slice | None) -> tuple[Array, float]:
        if block is None:
            return self._complete_counts, float(xlogy(self._complete_counts, params).sum())
        gappy, weights = self._gappy, self._gappy.weights[block]
        found = self._batch.run(params, gappy.codes[:, block], weights)
        refuse_impossible(found.log_probabilities, gappy.rows[block])
        return found.counts, float(found.log_probabilities @ weights)

    def m_step(self, statistics: Array, params: Array) -> Array:
        return self._normalised(statistics + self._pseudo_counts, params)

    def _normalised(self, weights: Array, like: Array) -> Array:
        return np.where(self._is_held, like, self._graph.normalised(weights))

    def softened(self, params: Array) -> Array:
        """The tables with a chance for what they rule out, so that no new case is impossible."""
        return params if params.all() else self._normalised(params + 1e-9, params)

    def log_prior(self, params: Array) -> float:
        return self._log_normaliser + float(xlogy(self._pseudo_counts, params).sum())

    def to_coordinates(self, params: Array) -> Array | None:
        return np.sqrt(params) if self.has_gaps else None

    def from_coordinates(self, coordinates: Array, like: Array) -> Array:
        return self._normalised(coordinates**2, like)

    @property
    def _is_scouted(self) -> bool:
        least = 0 if self.parts is not None else 2 * _SCOUT_CASES
        return bool(self._unseen) and len(self._gappy) > least

    def subsample(self, rng: np.random.Generator) -> Self:
        if not self._is_scouted:
            return self
        total = self._gappy.weights.sum()
        draws = rng.multinomial(_SCOUT_CASES, self._gappy.weights / total)
        chosen, scout = self._gappy.take(np.flatnonzero(draws)), copy.copy(self)
        scout._set_gappy(Cases(chosen.codes, draws[draws > 0] * total / _SCOUT_CASES, chosen.rows))
        scout.n_rows, scout.parts = len(chosen), None
        return scout

    def adopt(self, params: Array) -> Array:
        return self._normalised(params + _SOFTENING, params) if self._is_scouted else params
