"""Running a plan: in plain numbers where that is exact, and otherwise in logarithms."""

import math
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, log
from latently._core.simd import LANES, lanes_last
from latently.bayesnet import messages
from latently.bayesnet.plan import Plan


class Beliefs(NamedTuple):
    """What the evidence implies. Where it is impossible, the posteriors are zero."""

    log_probability: float
    leaves: Array  # the posterior of each table cell, then of each state


class CaseBeliefs(NamedTuple):
    """The same for many cases. What was not asked for is empty."""

    log_probabilities: Array  # (cases,)
    states: Array  # (states, cases)
    counts: Array  # (cells,): the posteriors of the table cells, summed by weight


def root_logs(plan: Plan, cells: Array, indicators: Array) -> Array:
    """The log-probability of the evidence together with each cell of the root."""
    joint = _collect(plan, cells, indicators)[plan.root].copy()
    if joint.max() >= messages.LEAST_PROBABILITY:
        return log(joint)
    return _collect_logs(plan, cells, indicators)[plan.root].copy()


def propagate(plan: Plan, cells: Array, indicators: Array, first_leaf: int = 0) -> Beliefs:
    """Both passes for one case. The posteriors start at `first_leaf`."""
    values, leaves = _collect(plan, cells, indicators), slice(first_leaf, plan.indicators.stop)
    probability = values.item(plan.root.start)
    if probability < messages.LEAST_PROBABILITY:
        del values
        return propagate_logs(plan, cells, indicators, first_leaf)
    slopes, tape = np.zeros(plan.size), plan.tape
    slopes[plan.root.start] = 1 / probability
    for piece in reversed(tape.pieces):
        messages.distribute(piece, tape.maps, values, slopes)
    return Beliefs(math.log(probability), values[leaves] * slopes[leaves])


def propagate_logs(
    plan: Plan, cells: Array, indicators: Array, first_leaf: int, best: bool = False
) -> Beliefs:
    """The same in logarithms. With `best`, each maximised variable is 1 at its best state."""
    logs, shares, tape = _collect_logs(plan, cells, indicators), np.zeros(plan.size), plan.tape
    log_probability = logs.item(plan.root.start)
    if log_probability > -math.inf:
        shares[plan.root.start] = 1.0
        for piece in reversed(tape.pieces):
            messages.distribute_logs(piece, tape.maps, logs, shares, best)
    return Beliefs(log_probability, shares[first_leaf : plan.indicators.stop].copy())


def propagate_cases(
    plan: Plan, cells: Array, sizes: Array, codes: Array, weights: Array | None, states: bool
) -> CaseBeliefs:
    """Many cases at once, with counts if there are `weights`.

    Cases whose log-probability comes back as NaN would underflow, and have been left out.
    """
    tape, n_cases, first = plan.tape_for_cases, codes.shape[1], plan.indicators.start
    values = np.ones((plan.size, LANES))
    values[:first] = cells[:, None]
    slopes = np.zeros((plan.size if states or weights is not None else 0, LANES))
    scale = 1.0 if weights is None else weights.max()  # so that no slope can overflow
    shares = lanes_last(np.ones(n_cases) if weights is None else weights / scale)
    probabilities = np.empty(len(shares))
    posteriors = np.empty((plan.indicators.stop - first if states else 0, len(shares)))
    messages.propagate_cases(
        tape.steps,
        tape.maps,
        values.ravel(),
        slopes.ravel(),
        first,
        sizes,
        lanes_last(codes),
        shares,
        probabilities,
        posteriors,
    )
    probabilities[probabilities < messages.LEAST_PROBABILITY] = np.nan
    counts = np.empty(0) if weights is None else cells * slopes[:first].sum(axis=1) * scale
    return CaseBeliefs(np.log(probabilities[:n_cases]), posteriors[:, :n_cases], counts)


def _collect(plan: Plan, cells: Array, indicators: Array) -> Array:
    tape = plan.tape
    values = np.zeros(plan.size)
    values[: len(cells)], values[plan.indicators] = cells, indicators
    values[plan.indicators.stop] = 1.0
    for piece in tape.pieces:
        messages.collect(piece, tape.maps, values)
    return values


def _collect_logs(plan: Plan, cells: Array, indicators: Array) -> Array:
    tape = plan.tape
    logs = np.full(plan.size, -np.inf)
    logs[: plan.indicators.stop + 1] = log(np.concatenate([cells, indicators, [1.0]]))
    for piece in tape.pieces:
        messages.collect_logs(piece, tape.maps, logs)
    return logs
