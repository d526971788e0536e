"""The perceptron's rule: stochastic gradient descent on max(0, −margin), a row at a time.

A row of `weights` is a class's weights, then its intercept. In the loops, `k` is such a row, `r`
a row of data, and `j` a feature.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.neural.rows import CELLS_AHEAD, ROWS_AHEAD
from latently.neural.scaling import Scaling, csr_parts


class Rule(NamedTuple):
    """The settings of a step."""

    rate: float
    l2: float
    l1: float
    intercept: float  # the value of the constant feature: 1, or 0 for no intercept
    is_joint: bool  # whether classes compete, or each stands against the rest
    averages: bool

    @property
    def is_penalised(self) -> bool:
        """Whether the weights change even at a row that they get right."""
        return self.l2 > 0 or self.l1 > 0


class StoredCells(NamedTuple):
    """The parts of a CSR array, and how its columns are standardised."""

    starts: Array
    places: Array
    cells: Array
    scale: Array
    factors: Array
    centre: Array  # in standard units
    along: Array  # each row's scaled cells @ centre

    @classmethod
    def of(cls, values: Any, scaling: Scaling) -> "StoredCells":
        factors = scaling.factors
        centre = scaling.mean * factors
        along = values @ (factors * centre) if centre.any() else np.zeros(values.shape[0])
        return cls(*csr_parts(values), scaling.scale, factors, centre, along)


@dataclass
class Iterate:
    """The weights (K, d + 1), with the sum of those after each step so far."""

    weights: Array
    sums: Array
    n_steps: int = 0

    def learn(
        self, source: tuple[Array, Array, Array], classes: Array, row_weights: Array, rule: Rule
    ) -> Array:
        """Step through the rows of a `Features.source`.

        The result is 1 for each mistake, and else 0; or NaN, where a cell is not finite.
        """
        x, scores = np.empty(source[0].shape[1]), np.empty(len(self.weights))
        state = self.weights, self.sums, x, scores, (wrong := np.empty(len(classes)))
        _learn(*source, classes, row_weights, *state, tuple(rule))
        self.n_steps += len(classes)
        return wrong

    def learn_sparse(
        self, cells: StoredCells, rows: Array, classes: Array, row_weights: Array, rule: Rule
    ) -> Array:
        """`learn` without a penalty, at the cost of the stored cells.

        A feature is factor * x − centre, where x is sparse. The loop takes the weights in x's own
        units, and what each step owes the centre is paid last.
        """
        ledger = np.zeros((4, len(self.weights)))
        weights, sums = self.weights[:, :-1], self.sums[:, :-1]
        ledger[0] = weights @ cells.centre
        weights *= cells.factors
        state = self.weights, self.sums, ledger, (wrong := np.empty(len(rows)))
        _learn_sparse(cells, rows, classes, row_weights, *state, tuple(rule))
        weights *= cells.scale
        weights -= ledger[1, :, None] * cells.centre
        if rule.averages:
            sums += ledger[2, :, None] * cells.centre
            self.sums += len(rows) * self.weights
        self.n_steps += len(rows)
        return wrong

    def coast(self, n_steps: int) -> None:
        """Take steps that are known to make no mistake, or take them back."""
        self.sums += n_steps * self.weights
        self.n_steps += n_steps

    def estimate(self, rule: Rule) -> Array:
        """The weights to predict with."""
        return self.sums / self.n_steps if rule.averages else self.weights.copy()


@compiled
def _learn(
    values: Array,
    rows: Array,
    scaling: Array,
    classes: Array,
    row_weights: Array,
    weights: Array,
    sums: Array,
    x: Array,
    scores: Array,
    wrong: Array,
    rule: tuple[Any, ...],
) -> None:
    rate, l2, l1, intercept, is_joint, averages = rule
    n_uncounted, is_penalised = 0, l2 > 0 or l1 > 0  # weights join the sums only when they change
    for r in range(len(rows)):
        for j in range(0, min(len(x), CELLS_AHEAD) + 7, 8):
            simd.prefetch(values, (rows[min(r + ROWS_AHEAD, len(rows) - 1)], j))
        own, step = classes[r], rate * row_weights[r]
        scores[0] = _standardise_and_score(values[rows[r]], scaling[0], scaling[1], x, weights[0])
        for k in range(1, len(weights)):
            scores[k] = _score(weights[k], x)
        rival, margin = _least_margin(scores, own, is_joint)
        wrong[r] = (margin <= 0) + 0.0 * scores[0]
        if averages and (margin <= 0 or is_penalised):
            _count(weights, n_uncounted, sums)
            n_uncounted = 0
        n_uncounted += 1
        if is_penalised:
            _shrink(weights, max(0.0, 1 - rate * l2), rate * l1)
        if margin <= 0:
            for k in range(len(weights)):
                sign = _correction(scores, k, own, rival, is_joint)
                if sign != 0:
                    _add(weights[k], sign * step, x, intercept)
    if averages:
        _count(weights, n_uncounted, sums)


@compiled
def _learn_sparse(
    x: StoredCells,
    rows: Array,
    classes: Array,
    row_weights: Array,
    weights: Array,
    sums: Array,
    ledger: Array,
    wrong: Array,
    rule: tuple[Any, ...],
) -> None:
    """The true weights are `weights` − owed * centre. `sums` loses each step for the rows ahead."""
    starts, places, cells, _, factors, centre, along = x
    rate, _, _, intercept, is_joint, averages = rule
    at_centre, owed, sums_owed, scores = ledger[0], ledger[1], ledger[2], ledger[3]
    centre_square, last = 0.0, len(centre)
    for j in range(len(centre)):
        centre_square += centre[j] * centre[j]
    for r in range(len(rows)):
        ahead = rows[min(r + ROWS_AHEAD, len(rows) - 1)]
        simd.prefetch(starts, rows[min(r + 2 * ROWS_AHEAD, len(rows) - 1)])
        simd.prefetch(along, ahead)
        for cell in range(
            starts[ahead], min(starts[ahead + 1], starts[ahead] + CELLS_AHEAD) + 7, 8
        ):
            simd.prefetch(places, cell)
            simd.prefetch(cells, cell)
        first, stop = np.uintp(starts[rows[r]]), np.uintp(starts[rows[r] + 1])
        own, shared = classes[r], along[rows[r]]
        for k in range(len(weights)):
            w, total = weights[k], 0.0
            for i in range(first, stop):
                total += w[places[i]] * cells[i]
            scores[k] = total + w[last] - at_centre[k] + owed[k] * (centre_square - shared)
        rival, margin = _least_margin(scores, own, is_joint)
        wrong[r] = (margin <= 0) + 0.0 * scores[0]
        if not margin <= 0:
            continue
        for k in range(len(weights)):
            step = rate * row_weights[r] * _correction(scores, k, own, rival, is_joint)
            if step == 0:
                continue
            w, total = weights[k], sums[k]
            for i in range(first, stop):
                j = places[i]
                move = step * cells[i] * factors[j]
                w[j] += move * factors[j]
                if averages:
                    total[j] -= r * move
            w[last] += step * intercept
            total[last] -= r * step * intercept if averages else 0.0
            at_centre[k] += step * shared
            owed[k] += step
            sums_owed[k] += r * step


@inlined
def _correction(scores: Array, k: int, own: int, rival: int, is_joint: bool) -> float:
    """Which way a mistake moves this row of weights: 1, −1, or 0 for not at all."""
    sign = _sign(k, own, len(scores))
    is_wrong = (k in (own, rival)) if is_joint else sign * scores[k] <= 0
    return sign if is_wrong else 0.0


@inlined
def _standardise_and_score(row: Array, mean: Array, factors: Array, x: Array, w: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        feature = (row[j] - mean[j]) * factors[j]
        x[j] = feature
        total += w[j] * feature
    return total + w[len(x)]


@inlined
def _score(w: Array, x: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        total += w[j] * x[j]
    return total + w[len(x)]


@inlined
def _sign(k: int, own: int, n_rows: int) -> float:
    """Whether this row of weights should score the class high. A lone row stands for class 1."""
    return 1.0 if own == (k if n_rows > 1 else 1) else -1.0


@inlined
def _least_margin(scores: Array, own: int, is_joint: bool) -> tuple[int, float]:
    """The best rival, and the margin. It takes no branch that hangs on the row's class."""
    rival, worst, right = 0, -np.inf, scores[own] if is_joint else 0.0
    if is_joint:
        scores[own] = -np.inf
    for k in range(len(scores)):
        score = scores[k] if is_joint else -_sign(k, own, len(scores)) * scores[k]
        rival, worst = k if score > worst else rival, max(score, worst)
    if is_joint:
        scores[own] = right
    return rival, right - worst


@inlined
def _add(w: Array, step: float, x: Array, intercept: float) -> None:
    for j in range(len(x)):
        w[j] += step * x[j]
    w[len(x)] += step * intercept


@inlined
def _shrink(weights: Array, factor: float, threshold: float) -> None:
    for k in range(len(weights)):
        w = weights[k]
        for j in range(len(w) - 1):
            kept = w[j] * factor
            w[j] = kept - min(max(kept, -threshold), threshold)


@inlined
def _count(weights: Array, times: int, sums: Array) -> None:
    for k in range(len(weights)):
        w, total = weights[k], sums[k]
        for j in range(len(w)):
            total[j] += times * w[j]
