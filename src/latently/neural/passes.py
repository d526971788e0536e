"""The perceptron's passes over a table, and when they end."""

import math
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.design import Design
from latently._core.progress import Report
from latently._core.sparse import is_sparse
from latently._core.table import Table
from latently.neural.mistakes import Iterate, Rule, StoredCells
from latently.neural.rows import Features
from latently.neural.scaling import Scaling
from latently.optimize.result import largest
from latently.optimize.updates import Plateau, minibatches

_CHUNK_CELLS = 2**21  # at a time, which bounds expanded labels and the wait for Ctrl-C
# A pass with few mistakes may be closing in on a narrow gap. Small data gets more such passes.
_FEW_MISTAKES_A_WEIGHT, _PATIENT_ROWS, _MOST_PATIENCE = 3, 2**17, 40
_NEAR_CENTRE = 100.0  # deviations from zero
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
        # A penalty moves every weight at every step, and a far centre would cancel the digits.
        stays_sparse = (
            is_sparse(table)
            and not rule.is_penalised
            and largest(scaling.mean * scaling.factors) <= _NEAR_CENTRE
        )
        self._stored = StoredCells.of(table.values, scaling) if stays_sparse else None
        width = table.values.size // len(table) + 1 if stays_sparse else self._features.width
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
        tally = np.zeros(3)
        if rng is not None and len(rows) >= _MANY_ROWS:
            rows, rng = interleaved(rows, rng), None
        for chunk in minibatches(rows, self._chunk_rows, rng):
            classes, weights = self._classes.take(chunk), self._weights.take(chunk)
            if self._stored:
                iterate.learn_sparse(self._stored, chunk, classes, weights, rule, tally)
            else:
                iterate.learn(self._features.source(chunk), classes, weights, rule, tally)
        count, wrong, total = tally.tolist()
        if math.isnan(wrong):
            raise FloatingPointError
        return int(count), wrong / total


def interleaved(rows: Array, rng: np.random.Generator) -> Array:
    """A shuffle that memory serves twice as fast: random runs of rows, dealt out in turn.

    Each step still comes from another part of the table, so sorted data does no harm.
    """
    starts = _RUN_LENGTH * rng.permutation(-(-len(rows) // _RUN_LENGTH))
    groups = np.array_split(starts, max(len(starts) // _RUNS_AT_ONCE, 1))
    places = np.concatenate([np.add.outer(np.arange(_RUN_LENGTH), g).ravel() for g in groups])
    return rows.take(places[places < len(rows)])
