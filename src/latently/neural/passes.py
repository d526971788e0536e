"""The perceptron's passes over a table, and when they end."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.progress import Report
from latently._core.table import Table, even_spans
from latently.neural.mistakes import Iterate, Rule, StoredCells
from latently.neural.rows import Features
from latently.neural.scaling import Scaling
from latently.optimize.updates import Plateau

_CHUNK_CELLS = 2**21  # at a time, which bounds expanded labels and the wait for Ctrl-C
# A pass with few mistakes may be closing in on a narrow gap. Small data gets more such passes.
_FEW_MISTAKES_A_WEIGHT, _PATIENT_ROWS, _MOST_PATIENCE = 6, 2**17, 40
_NARROWEST_GAP = 0.015  # beside a constant feature of 1. No patience would find a narrower one
_STEPS_A_CALL = 2**12
_CANDIDATES, _JUDGED_ROWS = 4, 2**10
_MANY_ROWS, _RUN_LENGTH, _RUNS_AT_ONCE = 2**14, 32, 512


class Stopping(NamedTuple):
    """The settings that end a fit."""

    max_iter: int
    tol: float | None
    n_iter_no_change: int


class Passes:
    """Runs the rule over a table's rows."""

    def __init__(self, table: Table, scaling: Scaling, rule: Rule) -> None:
        self._features = Features(Design(table.schema), table.values, scaling)
        self._rule, self._classes = rule, np.asarray(table.targets)
        self._weights = table.row_weights
        stored = None if rule.is_penalised else self._features.stored  # it moves every weight
        self._stored = stored and StoredCells.of(*stored)
        width = stored[0].size // len(table) + 1 if stored else self._features.width
        self._chunk_rows = _CHUNK_CELLS // width + 1

    def run(
        self,
        iterate: Iterate,
        rows: Array,
        held: Array | None,
        stopping: Stopping,
        rng: np.random.Generator | None,
        report: Report,
    ) -> tuple[list[int], bool]:
        """The mistakes in each pass, and whether they stopped falling, on `held` rows if any."""
        rule, plateau, mistakes = self._rule, Plateau(stopping.tol), list[int]()
        total = float(self._weights.sum() if held is None else self._weights[rows].sum())
        latest = deque[Array](maxlen=_CANDIDATES)
        # A short pass costs less than its call, so those that are bound to run share one.
        most = min(_STEPS_A_CALL, self._chunk_rows) // len(rows) if held is None else 1
        travel, due = 0.0, 1
        while due > 0 and (left := stopping.max_iter - len(mistakes)):
            count = max(min(due, left, most, len(mistakes)), 1)
            counts, costs = self._passes(iterate, rows, count, rule, rng)
            report(counts[-1])
            if not (counts[-1] or rule.is_penalised):
                mistakes += counts[: (n_needed := counts.index(0) + 1)]
                iterate.coast((n_needed - count) * len(rows))
                self._coast(iterate, rows, mistakes, stopping)
                return mistakes, True
            mistakes += counts
            latest.append(iterate.weights.copy())
            travel, patience = travel + rule.rate * sum(costs), stopping.n_iter_no_change
            shares = [cost / total for cost in costs]
            if held is not None:
                shares = [self._errors(iterate.estimate(rule), held)]
            elif self._may_separate(iterate.weights, counts[-1], travel):
                patience *= min(max(_PATIENT_ROWS // len(rows), 1), _MOST_PATIENCE)
            due = patience - [plateau.note(share) for share in shares][-1]
        if rng is not None and stopping.tol is not None and len(latest) > 1 and not rule.averages:
            # Where classes overlap, the very last weights are a matter of luck.
            judged = rows[:: len(rows) // _JUDGED_ROWS + 1] if held is None else held
            iterate.weights = min(latest, key=lambda weights: self._errors(weights, judged))
        return mistakes, due <= 0

    def _may_separate(self, weights: Array, n_mistakes: int, travel: float) -> bool:
        """A gap between the classes would have made the weights at least gap * travel long."""
        least = _NARROWEST_GAP * self._rule.intercept * travel
        is_few = 0 < n_mistakes <= _FEW_MISTAKES_A_WEIGHT * weights.size
        return is_few and bool(np.vdot(weights, weights) ** 0.5 > least)

    def _coast(self, iterate: Iterate, rows: Array, mistakes: list[int], stop: Stopping) -> None:
        """The weights will never change again, but their average has yet to catch up."""
        while (left := stop.max_iter - len(mistakes)) and (
            stop.tol is None
            or (self._rule.averages and self._errors(iterate.estimate(self._rule), rows))
        ):
            n_passes = min(len(mistakes), left)
            iterate.coast(n_passes * len(rows))
            mistakes += [0] * n_passes

    def _errors(self, weights: Array, rows: Array) -> float:
        still = self._rule._replace(rate=0.0, averages=False)
        costs = self._passes(Iterate(weights, weights), rows, 1, still, None)[1]
        return costs[0] / self._weights[rows].sum()

    def _passes(
        self, iterate: Iterate, rows: Array, count: int, rule: Rule, rng: np.random.Generator | None
    ) -> tuple[list[int], list[float]]:
        """The number of mistakes in each pass, and their weight."""
        orders = rows[None] if count == 1 else rows[None].repeat(count, axis=0)
        if rng is not None:
            is_many = len(rows) >= _MANY_ROWS
            orders = interleaved(rows, rng)[None] if is_many else rng.permuted(orders, axis=1)
        counts, costs = np.zeros(count), np.zeros(count)
        for span in even_spans(len(rows), self._chunk_rows):
            chunk = orders[:, span].ravel()
            classes, weights = self._classes.take(chunk), self._weights.take(chunk)
            if self._stored:
                wrong = iterate.learn_sparse(self._stored, chunk, classes, weights, rule)
            else:
                wrong = iterate.learn(self._features.source(chunk), classes, weights, rule)
            counts += wrong.reshape(count, -1).sum(axis=1)
            costs += np.vecdot(wrong.reshape(count, -1), weights.reshape(count, -1))
        if math.isnan(sum(counts.tolist())):
            raise FloatingPointError
        return counts.astype(int).tolist(), costs.tolist()


def interleaved(rows: Array, rng: np.random.Generator) -> Array:
    """A shuffle that memory serves twice as fast: random runs of rows, dealt out in turn.

    Each step still comes from another part of the table, so sorted data does no harm.
    """
    starts = _RUN_LENGTH * rng.permutation(-(-len(rows) // _RUN_LENGTH))
    groups = np.array_split(starts, max(len(starts) // _RUNS_AT_ONCE, 1))
    places = np.concatenate([np.add.outer(np.arange(_RUN_LENGTH), g).ravel() for g in groups])
    return rows.take(places[places < len(rows)])
