"""The perceptron's passes over a table, and when they end."""

from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.progress import Report
from latently._core.table import Table
from latently.neural.mistakes import Iterate, Rule
from latently.neural.rows import Features, Scaling
from latently.optimize.updates import Plateau, minibatches

_CHUNK_CELLS = 2**15  # gathered at a time, to stay in cache
# A pass with few mistakes may be closing in on a narrow gap. Small data gets more such passes.
_FEW_MISTAKES_A_WEIGHT, _PATIENT_ROWS, _MOST_PATIENCE = 3, 2**17, 40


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
        self._weights = np.ones(len(table)) if table.weights is None else table.weights
        width = self._features.width
        self._chunk = np.empty((min(_CHUNK_CELLS // width + 8, len(table)), width))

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
        mistakes: list[int] = []
        plateau = Plateau(stopping.tol)
        while len(mistakes) < stopping.max_iter:
            count, share = self._pass(iterate, rows, self._rule, rng)
            mistakes.append(count)
            report(count)
            if not count and not self._rule.is_penalised:
                self._coast(iterate, rows, mistakes, stopping)
                return mistakes, True
            patience = stopping.n_iter_no_change
            if held is not None:
                share = self._errors(iterate, held)
            elif 0 < count <= _FEW_MISTAKES_A_WEIGHT * iterate.weights.size:
                patience *= min(max(_PATIENT_ROWS // len(rows), 1), _MOST_PATIENCE)
            if plateau.note(share) >= patience:
                return mistakes, True
        return mistakes, False

    def _coast(self, iterate: Iterate, rows: Array, mistakes: list[int], stop: Stopping) -> None:
        """The weights will never change again, but their average has yet to catch up."""
        while (left := stop.max_iter - len(mistakes)) and (
            stop.tol is None or (self._rule.averages and self._errors(iterate, rows))
        ):
            n_passes = min(len(mistakes), left)
            iterate.coast(n_passes * len(rows))
            mistakes += [0] * n_passes

    def _errors(self, iterate: Iterate, rows: Array) -> float:
        weights = iterate.estimate(self._rule)
        still = self._rule._replace(rate=0.0, averages=False)
        return self._pass(Iterate(weights, weights), rows, still, None)[1]

    def _pass(
        self, iterate: Iterate, rows: Array, rule: Rule, rng: np.random.Generator | None
    ) -> tuple[int, float]:
        """The number of mistakes, and their share of the weight."""
        tally, total = np.zeros(2), 0.0
        for chunk in minibatches(rows, len(self._chunk), rng):
            X, weights = self._features.read(chunk, self._chunk), self._weights[chunk]
            iterate.learn(X, self._classes[chunk], weights, rule, tally)
            total += weights.sum()
        if np.isnan(tally[1]):
            raise FloatingPointError
        return int(tally[0]), tally[1] / total
