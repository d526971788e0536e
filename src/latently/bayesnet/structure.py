"""Learning a graph from cases, by structural EM if they have gaps."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array, draw_categories
from latently._core.errors import TooLargeError
from latently._core.progress import Report, silent
from latently._core.workers import Workers, add_pairs
from latently.bayesnet.batch import Batch
from latently.bayesnet.cases import Cases
from latently.bayesnet.exact import Inference
from latently.bayesnet.graph import Graph
from latently.bayesnet.learning import TableProblem
from latently.bayesnet.scores import Criterion, Scorer
from latently.bayesnet.search import Constraints, HillClimb, Parents, chow_liu
from latently.inference.climb import Climb

SEARCHES = ("hill-climbing", "chow-liu")

_MOST_ROUNDS, _PATIENCE = 15, 2
_MOST_PUSHES, _CLEAR_GAIN = 4, 1.0
_FAMILY_SIZE, _SLIGHT_DILUTION, _PUSH_RANGE = 5, 1.1, (2, 10)
_TABLE_STEPS, _TABLE_TOL = 30, 1e-4
_COMPLETIONS, _MOST_COPIES = 20_000, 200  # drawn in a round; of one case


@dataclass(frozen=True)
class Fit:
    """A graph with its tables, and its score on cases that may have gaps."""

    inference: Inference
    cells: Array
    score: float


def score_counts(
    graph: Graph, counts: Array, criterion: Criterion, variables: Iterable[int]
) -> float:
    """The score of these variables' tables, from the counts in all cells."""
    tables = (counts[graph.cell_spans[v]].reshape(-1, graph.sizes[v]) for v in variables)
    return sum(map(criterion.score, tables))


def score_graph(
    problem: TableProblem, graph: Graph, cells: Array, criterion: Criterion, workers: Workers
) -> float:
    """The score of the expected counts, plus the entropy of the gaps.

    For BIC that is the BIC of the observed cells. For the Bayesian scores it is Cheeseman and
    Stutz's approximation. Without gaps, each is exact.
    """
    counts, total = workers.fold(lambda b: problem.e_step(cells, b), problem.blocks, add_pairs)
    entropy = total - float(xlogy(counts, cells).sum())
    return entropy + score_counts(graph, counts, criterion, range(len(graph)))


def fit_and_score(
    graph: Graph,
    cases: Cases,
    criterion: Criterion,
    rng: np.random.Generator,
    workers: Workers,
) -> Fit:
    """Rough tables for a graph, and its score."""
    inference = Inference(graph)
    problem = TableProblem(inference, cases, "weak", {})
    climb = Climb(problem, problem.start(rng, 0), workers, True, silent)
    climb.run(_TABLE_TOL, _TABLE_STEPS)
    return Fit(
        inference, climb.params, score_graph(problem, graph, climb.params, criterion, workers)
    )


@dataclass(frozen=True)
class Search:
    """The settings of a search for a graph."""

    method: str
    criterion: Criterion
    constraints: Constraints
    tabu: int
    report: Report

    def run(self, blank: Graph, cases: Cases, rng: np.random.Generator, workers: Workers) -> Graph:
        """The best graph found over the variables of `blank`.

        With gaps, each round completes the cases under the graph so far, searches on those, and
        scores the result on the cases as they are. Gaps that were drawn without an edge hide its
        worth, so the search is then pushed to take more edges, and later rounds drop the idle ones.
        """
        least, cases = self.constraints.least_graph, cases.distinct(blank.sizes)
        if not cases.is_gappy.any():
            return blank.with_parents(self._on_complete(blank, cases, [least]))
        start = fit_and_score(blank.with_parents(least), cases, self.criterion, rng, workers)
        best = self._rounds(start, cases, 1.0, rng, workers)
        if self.method == "chow-liu" or (dilution := _dilution(cases)) < _SLIGHT_DILUTION:
            return best.inference.graph
        for _ in range(_MOST_PUSHES):
            try:
                pushed = self._rounds(best, cases, np.clip(dilution, *_PUSH_RANGE), rng, workers)
            except TooLargeError:  # a graph too dense for exact inference
                break
            if pushed.score <= best.score + _CLEAR_GAIN:
                break
            best = pushed
        return best.inference.graph

    def _rounds(
        self, current: Fit, cases: Cases, push: float, rng: np.random.Generator, workers: Workers
    ) -> Fit:
        """The best fit of some rounds. In the first, each case counts `push` times."""
        fits: list[Fit] = []
        for _ in range(_MOST_ROUNDS):
            graph = current.inference.graph
            completed, so_far = complete(current, cases, rng, workers), list(graph.parents)
            completed = replace(completed, weights=completed.weights * (1.0 if fits else push))
            starts = [so_far, self.constraints.least_graph][: 1 + bool(fits)]
            parents = self._on_complete(graph, completed.distinct(graph.sizes), starts)
            if parents == so_far:
                break
            current = fit_and_score(
                graph.with_parents(parents), cases, self.criterion, rng, workers
            )
            fits.append(current)
            if np.argmax([fit.score for fit in fits]) < len(fits) - _PATIENCE:
                break
        return max(fits or [current], key=lambda fit: fit.score)

    def _on_complete(self, blank: Graph, cases: Cases, starts: list[Parents]) -> Parents:
        scorer = Scorer(cases, blank.sizes, self.criterion)
        if self.method == "chow-liu":
            return chow_liu(scorer, self.constraints)
        climb = HillClimb(scorer, self.constraints, self.tabu, self.report)
        found = [climb.run(start) for start in starts]
        top = max(score for _, score in found)
        return next(parents for parents, score in found if math.isclose(score, top, rel_tol=1e-11))


def _dilution(cases: Cases) -> float:
    """By how much the gaps, if drawn without an edge, may hide that edge's gain."""
    seen = np.sort((cases.codes >= 0) @ cases.weights) / cases.weights.sum()
    return 1 / max(float(seen[:_FAMILY_SIZE].prod()), 1e-9)


def complete(fit: Fit, cases: Cases, rng: np.random.Generator, workers: Workers) -> Cases:
    """The cases with their gaps drawn from the posterior. Copies of a case share its weight."""
    is_gappy = cases.is_gappy
    shares = np.where(is_gappy, cases.weights, 0) / cases.weights[is_gappy].sum()
    wanted = np.minimum(_COMPLETIONS * shares, _MOST_COPIES * np.maximum(cases.weights, 1))
    copies = np.maximum(np.ceil(wanted), 1).astype(np.intp)
    drawn = cases.take(np.arange(len(cases)).repeat(copies))
    codes, graph, batch = drawn.codes, fit.inference.graph, Batch(fit.inference)
    # One gap of every case at a time, each given those drawn before it.
    while len(open_cases := np.flatnonzero(codes.min(axis=0) < 0)):
        some = drawn.take(open_cases)
        gaps = some.codes.argmin(axis=0)
        probs = np.zeros((len(gaps), max(graph.sizes)))

        def keep(span: slice, posteriors: Array, gaps: Array = gaps, probs: Array = probs) -> None:
            for variable in np.unique(gaps[span]):
                here, states = gaps[span] == variable, graph.state_spans[variable]
                probs[span][here, : graph.sizes[variable]] = posteriors[states, here].T

        batch.each_posterior(fit.cells, some, keep, workers)
        codes[gaps, open_cases] = draw_categories(probs, np.arange(len(gaps)), rng)
    return Cases(codes, drawn.weights / copies.repeat(copies), drawn.rows)
