"""Exact answers for many cases, each with its own gaps.

Cases are `codes` of shape (variables, cases), with -1 where a variable is unobserved.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ImpossibleEvidenceError
from latently._core.simd import LANES, padded
from latently._core.workers import Workers
from latently.bayesnet.cases import Cases
from latently.bayesnet.exact import Evidence, Inference
from latently.bayesnet.propagation import CaseBeliefs, propagate_cases
from latently.bayesnet.tables import complete_log_probabilities

_LARGEST_SHARED_TREE = 2**19  # cells; a larger one is better run a case at a time, skipping zeros
_LONE_CASE = 2000  # what a case costs by itself, in cells of a tree that runs a whole vector
_LONE_SCORE = 50_000  # and what its score costs, in logarithms of table cells
_BLOCK_WORK, _MOST_BLOCK_CASES = 2**26, 1032


def evidence_of(case: Array) -> Evidence:
    """One case's observed states."""
    return Evidence({v: state for v, state in enumerate(case.tolist()) if state >= 0}, {})


def refuse_impossible(log_probabilities: Array, rows: Array) -> None:
    """Name the first case that has probability zero."""
    if log_probabilities.min(initial=0) == -math.inf:
        raise impossible_row(rows[log_probabilities.argmin()])


def impossible_row(row: int) -> ImpossibleEvidenceError:
    """The error for a case that has probability zero."""
    return ImpossibleEvidenceError(f"Row {row} has probability zero under the network.")


@dataclass(frozen=True)
class Batch:
    """Runs blocks of cases through the junction tree, or one by one where that cannot serve."""

    inference: Inference

    @functools.cached_property
    def _shares_tree(self) -> bool:
        tree = self.inference.tree
        return tree is not None and tree.size <= _LARGEST_SHARED_TREE

    def are_few(self, n_cases: int) -> bool:
        """Whether so few cases are quicker one by one than in a vector that they cannot fill."""
        if n_cases >= LANES:
            return False
        return (tree := self.inference.tree) is None or n_cases * _LONE_CASE < tree.size

    def spans(self, n_cases: int) -> list[slice]:
        """Blocks of bounded work. They do not depend on the number of threads."""
        if not n_cases:
            return []
        tree = self.inference.tree
        if tree is None:
            length = n_cases  # each case may take much of the memory, so threads must not share out
        else:
            most = min(max(_BLOCK_WORK // max(tree.work, 1), 1), _MOST_BLOCK_CASES)
            length = padded(most, LANES if self._shares_tree else 1)
        return [slice(first, first + length) for first in range(0, n_cases, length)]

    def run(
        self, cells: Array, codes: Array, weights: Array | None = None, states: bool = False
    ) -> CaseBeliefs:
        """One block's log-probabilities, with either its `states` or its counts under `weights`."""
        inference, graph, n_cases = self.inference, self.inference.graph, codes.shape[1]
        if self._shares_tree and inference.tree and not self.are_few(n_cases):
            sizes = graph.packed.sizes
            found = propagate_cases(inference.tree, cells, sizes, codes, weights, states)
        else:
            posteriors = np.empty((graph.n_states * states, n_cases))
            found = CaseBeliefs(np.full(n_cases, np.nan), posteriors, np.zeros(len(cells)))
        logs = found.log_probabilities
        for case in np.flatnonzero(np.isnan(logs)):
            evidence = evidence_of(codes[:, case])
            if states:
                logs[case], found.states[:, case] = inference.marginals(cells, evidence)
            elif weights is not None:
                logs[case], counts = inference.counts(cells, evidence)
                found.counts[:] += weights[case] * counts
            else:
                logs[case] = inference.log_probability(cells, evidence, one_of_many=True)
        return found

    def log_probabilities(self, cells: Array, codes: Array, workers: Workers) -> Array:
        """The log-probability of each case's observed states."""
        if codes.shape[1] * _LONE_SCORE < len(cells):
            logs = np.full(codes.shape[1], np.nan)
        else:
            logs = complete_log_probabilities(self.inference.graph, cells, codes)
        gappy = np.flatnonzero(np.isnan(logs))

        def score(span: slice) -> None:
            logs[gappy[span]] = self.run(cells, codes[:, gappy[span]]).log_probabilities

        workers.map(score, self.spans(len(gappy)))
        return logs

    def each_posterior(
        self, cells: Array, cases: Cases, use: Callable[[slice, Array], None], workers: Workers
    ) -> None:
        """Hand `use` each block's span and its posteriors, (states, cases)."""

        def infer(span: slice) -> None:
            found = self.run(cells, cases.codes[:, span], states=True)
            refuse_impossible(found.log_probabilities, cases.rows[span])
            use(span, found.states)

        workers.map(infer, self.spans(len(cases)))

    def likeliest(self, cells: Array, cases: Cases, workers: Workers) -> Array:
        """The cases with each gap's likeliest state, or the likeliest together if those clash."""
        graph, filled = self.inference.graph, cases.codes.copy()

        def fill(span: slice, posteriors: Array) -> None:
            for variable, states in enumerate(graph.state_spans):
                filled[variable, span] = posteriors[states].argmax(axis=0)

        self.each_posterior(cells, cases, fill, workers)
        if not cells.all():
            for case in np.flatnonzero(np.isinf(complete_log_probabilities(graph, cells, filled))):
                evidence = evidence_of(cases.codes[:, case])
                filled[:, case] = self.inference.best_states(cells, range(len(graph)), evidence)
        return filled
