"""Learning the tables of a given graph, as a problem for the EM driver."""

import copy
import math
import operator
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array
from latently._core.errors import ImpossibleEvidenceError, listing
from latently._core.partitioned.partitions import Partitions
from latently._core.workers import Workers
from latently.bayesnet.batch import Batch, refuse_impossible
from latently.bayesnet.cases import Cases
from latently.bayesnet.exact import Inference
from latently.bayesnet.graph import Graph, normalise_rows
from latently.distributions.priors import Dirichlet
from latently.inference.problem import EMProblem

_STARTS_WITH_HIDDEN = 12
_SCOUT_CASES = 4000
_SOFTENING = 1e-3


def count_cells(graph: Graph, cases: Cases) -> Array:
    """The weight of the cases in each table cell, among those that show its whole family."""
    if not len(cases):
        return np.zeros(graph.n_cells)
    counts, has_gaps = np.empty(graph.n_cells), cases.codes.min() < 0
    for span, family in zip(graph.cell_spans, graph.families, strict=True):
        seen = cases.codes[list(family)].min(axis=0) >= 0 if has_gaps else slice(None)
        where = graph.combinations(cases.codes, family)[seen]
        counts[span] = np.bincount(where, cases.weights[seen], span.stop - span.start)
    return counts


def table_priors(graph: Graph, prior: Any) -> dict[int, tuple[Array, float]]:
    """The `prior` setting as the pseudo-counts and log-normaliser of each table that has one."""
    by_name = prior if isinstance(prior, Mapping) else dict.fromkeys(graph.names, prior)
    if unknown := by_name.keys() - set(graph.names):
        raise ValueError(f"prior names the unknown {listing(sorted(unknown, key=str))}.")
    priors, known = {}, {}  # many tables have the same prior and the same shape
    for variable, (name, shape) in enumerate(zip(graph.names, graph.shapes, strict=True)):
        if (given := by_name.get(name, "weak")) is not None:
            if (key := (id(given), shape)) not in known:
                known[key] = _table_prior(name, given, shape)
            priors[variable] = known[key]
    return priors


def _table_prior(name: Hashable, given: Any, shape: tuple[int, ...]) -> tuple[Array, float]:
    given = Dirichlet() if isinstance(given, str) and given == "weak" else given
    if not isinstance(given, Dirichlet):
        raise ValueError(
            f'prior must be "weak", None, a Dirichlet, or a dict of those; got {given!r}.'
        )
    dirichlet = given.sized(*shape)
    if (least := dirichlet.concentration.min()) < 1:
        raise ValueError(
            f"MAP needs a concentration of at least 1; that of {name!r} is "
            f"{least:g}. Dirichlet(1 + c) adds c cases to each cell."
        )
    return dirichlet.concentration.ravel() - 1, dirichlet.log_density(np.ones(shape))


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
        self._batch, self._given, self._lengths = Batch(inference), given, graph.row_lengths()
        self._is_held, self._pseudo_counts = np.zeros(graph.n_cells, bool), np.zeros(graph.n_cells)
        for variable in held:
            self._is_held[graph.cell_spans[variable]] = True
        self._log_normaliser = 0.0
        for variable, (pseudo_counts, log_normaliser) in table_priors(graph, prior).items():
            if variable not in held:
                self._pseudo_counts[graph.cell_spans[variable]] = pseudo_counts
                self._log_normaliser += log_normaliser
        self._weight = float(cases.weights.sum())
        self.n_rows = max(len(cases), math.ceil(min(self._weight, 1e9)))
        is_gappy = cases.is_gappy
        complete = cases.take(np.flatnonzero(~is_gappy)) if is_gappy.any() else cases
        self._complete_counts = count_cells(graph, complete)
        self._set_gappy(cases.take(np.flatnonzero(is_gappy)))
        self.has_gaps = bool(is_gappy.any())
        self._seen_counts = self._complete_counts + count_cells(graph, self._gappy)
        for variable in held:
            if self._seen_counts[graph.cell_spans[variable]][given[variable] == 0].any():
                raise ImpossibleEvidenceError(
                    f"The fixed table of {graph.names[variable]!r} gives probability zero to rows."
                )
        self._find_unseen()

    def _find_unseen(self) -> None:
        """Nothing tells the rows of these tables apart at first, so they need a random start."""
        self._unseen = [
            variable
            for variable, span in enumerate(self._graph.cell_spans)
            if variable not in self._given and not self._seen_counts[span].any()
        ]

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
        cells = self._seen_counts + mean_weight / self._lengths.repeat(self._lengths)
        for variable in self._unseen or range(len(graph) if attempt else 0):
            span = graph.cell_spans[variable]
            cells[span] = rng.gamma(1.0 + attempt % 3, size=span.stop - span.start)
        return self._with_given(normalise_rows(cells, self._lengths))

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
        return np.where(self._is_held, like, normalise_rows(weights, self._lengths))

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
