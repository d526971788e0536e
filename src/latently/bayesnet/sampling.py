"""Forward sampling, and likelihood weighting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latently._core.arrays import Array, log
from latently.bayesnet.exact import Evidence
from latently.bayesnet.graph import Graph
from latently.bayesnet.network import Network
from latently.bayesnet.tables import draw_states

_BLOCK_CELLS = 2**22
_MOST_MISSED, _SURPRISE = 0.002, 6  # a share of the posterior, and standard errors beyond that
UNSEEN = 4  # draws credited to each state in its error: one that was not seen may only be rare


def _weighted_cases(
    graph: Graph,
    cells: Array,
    variables: Sequence[int],
    evidence: Evidence,
    count: int,
    rng: np.random.Generator,
    clamps: bool,
) -> tuple[Array, Array]:
    """Codes (variables, count) drawn parents first, and the log of each draw's weight.

    An observed variable is clamped and weighs the draw, or else is drawn and may reject it.
    """
    codes, log_weights = np.zeros((len(graph), count), np.int32), np.zeros(count)
    clamped = evidence.states if clamps else {}
    for variable, state in clamped.items():
        codes[variable] = state
    draw_states(graph, cells, [v for v in variables if v not in clamped], codes, rng)
    for variable, state in evidence.states.items():
        if clamps:
            column = log(graph.table(cells, variable)[..., state]).ravel()
            log_weights += column[graph.combinations(codes, graph.parents[variable])]
        else:
            log_weights[codes[variable] != state] = -np.inf
    for variable, likelihood in evidence.likelihoods.items():
        log_weights += log(likelihood)[codes[variable]]
    return codes, log_weights


@dataclass(frozen=True)
class Estimate:
    """A posterior from weighted draws, with the Monte Carlo standard error of each cell."""

    values: Array
    errors: Array
    effective_draws: float


def estimate(
    network: Network,
    groups: Sequence[Sequence[int]],
    evidence: Evidence,
    n_draws: int,
    rng: np.random.Generator,
    clamps: bool,
) -> list[Estimate]:
    """The joint posterior of each group of variables."""
    graph, cells = network.graph, network.cells
    needed = graph.ancestors([*evidence.variables, *(v for group in groups for v in group)])
    order = [variable for variable in graph.order if variable in needed]
    # For each cell, the sum of its draws' weights and of their squares, relative to exp(peak).
    sums = [np.zeros((2, *(graph.sizes[v] for v in group))) for group in groups]
    peak, block = -np.inf, max(_BLOCK_CELLS // len(graph), 256)
    for first in range(0, n_draws, block):
        count = min(block, n_draws - first)
        codes, log_weights = _weighted_cases(graph, cells, order, evidence, count, rng, clamps)
        earlier, peak = peak, max(peak, log_weights.max())
        if peak == -np.inf:
            continue
        weights = np.exp(log_weights - peak)
        for group, by_power in zip(groups, sums, strict=True):
            where = graph.combinations(codes, group)
            for power, total in enumerate(by_power.reshape(2, -1), 1):
                total *= np.exp(power * (earlier - peak))
                total += np.bincount(where, weights**power, len(total))
    if peak == -np.inf:
        advice = "Take more" if clamps else 'Use method="likelihood-weighting"'
        problem = f"None of {n_draws:,} draws fits the evidence. {advice}, or the exact method."
        raise network.refusal(evidence, problem)
    _refuse_short_weight(network, evidence, sums[0], peak, n_draws)
    are_known = (evidence.states.keys() >= {*group} for group in groups)
    return [_summarise(pair, is_known) for pair, is_known in zip(sums, are_known, strict=True)]


def _refuse_short_weight(
    network: Network, evidence: Evidence, sums: Array, peak: float, n_draws: int
) -> None:
    """The mean weight estimates the evidence's probability, so a shortfall is a mode not drawn."""
    total, total_square = sums.reshape(2, -1).sum(axis=1).tolist()
    worth = total**2 / total_square
    error = math.sqrt(max(1 / worth - 1 / n_draws, 0.0) + UNSEEN / worth**2)
    exact = network.inference.quick_log_probability(network.cells, evidence)
    share = math.exp(math.log(total / n_draws) + peak - exact)  # NaN if that is unknown
    if share < 1 - _MOST_MISSED - _SURPRISE * error:
        raise ValueError(
            f"The draws have missed {1 - share:.0%} of the posterior, whose causes are too rare to "
            'come up by chance. Use the exact method, or method="gibbs".'
        )


def _summarise(sums: Array, is_known: bool) -> Estimate:
    """The ratio estimate p, whose variance is Σ w² (hit - p)² / (Σ w)²."""
    weights, squares = sums
    total, total_square = weights.sum(), squares.sum()
    values = weights / total
    spread = squares * (1 - values) ** 2 + (total_square - squares) * values**2
    worth = float(total**2 / total_square)
    errors = np.sqrt(np.minimum(spread / total**2 + UNSEEN / worth**2, 0.25))
    return Estimate(values, errors * (not is_known), worth)
