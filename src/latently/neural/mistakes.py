"""The perceptron's rule: stochastic gradient descent on max(0, −margin), a row at a time.

A row of `weights` is a class's weights, then its intercept. In the loops, `k` is such a row, `r`
a row of data, and `j` a feature.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.neural.prefetch import ROWS_AHEAD, prefetch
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


@dataclass
class Iterate:
    """The weights (K, d + 1), with the sum of those after each step so far."""

    weights: Array
    sums: Array
    n_steps: int = 0

    def learn(
        self, source: tuple[Array, Array, Array], classes: Array, row_weights: Array, rule: Rule
    ) -> Array:
        """Step through the rows of a `Features.source`, and give the mistakes and their weight.

        The weight is NaN if a cell is not finite.
        """
        x, scores, tally = np.empty(source[0].shape[1]), np.empty(len(self.weights)), np.zeros(2)
        _learn(
            *source, classes, row_weights, self.weights, self.sums, x, scores, tally, tuple(rule)
        )
        self.n_steps += len(classes)
        return tally

    def learn_sparse(
        self,
        values: Any,
        rows: Array,
        scaling: Scaling,
        classes: Array,
        row_weights: Array,
        rule: Rule,
    ) -> Array:
        """`learn` without a penalty, from a CSR array, at the cost of its stored cells.

        A feature is z − centre, where z is sparse. What each step owes the centre is paid last.
        """
        factors = scaling.factors
        centre, tally = scaling.mean * factors, np.zeros(2)
        ledger = np.zeros((4, len(self.weights)))
        ledger[0] = self.weights[:, :-1] @ centre
        columns = factors, centre, np.empty(len(centre))
        state = self.weights, self.sums, ledger, tally
        _learn_sparse(*csr_parts(values), rows, *columns, classes, row_weights, *state, tuple(rule))
        self.weights[:, :-1] -= np.outer(ledger[1], centre)
        if rule.averages:
            self.sums[:, :-1] += np.outer(ledger[2], centre)
            self.sums += len(rows) * self.weights
        self.n_steps += len(rows)
        return tally

    def coast(self, n_steps: int) -> None:
        """Take steps that are known to make no mistake."""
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
    tally: Array,
    rule: tuple[Any, ...],
) -> None:
    rate, l2, l1, intercept, is_joint, averages = rule
    n_uncounted, is_penalised = 0, l2 > 0 or l1 > 0  # weights join the sums only when they change
    for r in range(len(rows)):
        prefetch(values, rows[min(r + ROWS_AHEAD, len(rows) - 1)] * len(x), len(x))
        own, step = classes[r], rate * row_weights[r]
        scores[0] = _standardise_and_score(values[rows[r]], scaling[0], scaling[1], x, weights[0])
        for k in range(1, len(weights)):
            scores[k] = _score(weights[k], x)
        rival, margin = _least_margin(scores, own, is_joint)
        tally[1] += 0.0 * scores[0]
        if averages and (margin <= 0 or is_penalised):
            _count(weights, n_uncounted, sums)
            n_uncounted = 0
        n_uncounted += 1
        if is_penalised:
            _shrink(weights, max(0.0, 1 - rate * l2), rate * l1)
        if margin <= 0:
            tally[0] += 1
            tally[1] += row_weights[r]
            for k in range(len(weights)):
                sign = _correction(scores, k, own, rival, is_joint)
                if sign != 0:
                    _add(weights[k], sign * step, x, intercept)
    if averages:
        _count(weights, n_uncounted, sums)


@compiled
def _learn_sparse(
    starts: Array,
    places: Array,
    cells: Array,
    rows: Array,
    factors: Array,
    centre: Array,
    z: Array,
    classes: Array,
    row_weights: Array,
    weights: Array,
    sums: Array,
    ledger: Array,
    tally: Array,
    rule: tuple[Any, ...],
) -> None:
    """The true weights are `weights` − owed * centre. `sums` loses each step for the rows ahead."""
    rate, _, _, intercept, is_joint, averages = rule
    at_centre, owed, sums_owed, scores = ledger[0], ledger[1], ledger[2], ledger[3]
    centre_square = 0.0
    for j in range(len(centre)):
        centre_square += centre[j] * centre[j]
    for r in range(len(rows)):
        ahead = rows[min(r + ROWS_AHEAD, len(rows) - 1)]
        prefetch(starts, rows[min(r + 2 * ROWS_AHEAD, len(rows) - 1)], 1)
        prefetch(places, starts[ahead], starts[ahead + 1] - starts[ahead])
        prefetch(cells, starts[ahead], starts[ahead + 1] - starts[ahead])
        first, stop = starts[rows[r]], starts[rows[r] + 1]
        stored, row, own, along = places[first:stop], cells[first:stop], classes[r], 0.0
        for i in range(len(stored)):
            z[i] = row[i] * factors[stored[i]]
            along += z[i] * centre[stored[i]]
        for k in range(len(weights)):
            scores[k] = _score_stored(weights[k], stored, z) - at_centre[k]
            scores[k] += owed[k] * (centre_square - along)
        rival, margin = _least_margin(scores, own, is_joint)
        tally[1] += 0.0 * scores[0]
        if margin <= 0:
            tally[0] += 1
            tally[1] += row_weights[r]
            for k in range(len(weights)):
                step = rate * row_weights[r] * _correction(scores, k, own, rival, is_joint)
                if step != 0:
                    _add_stored(weights[k], step, stored, z, intercept)
                    at_centre[k] += step * along
                    owed[k] += step
                    if averages:
                        _add_stored(sums[k], -r * step, stored, z, intercept)
                        sums_owed[k] += r * step


@inlined
def _score_stored(w: Array, stored: Array, z: Array) -> float:
    total = 0.0
    for i in range(len(stored)):
        total += w[stored[i]] * z[i]
    return total + w[len(z)]


@inlined
def _add_stored(w: Array, step: float, stored: Array, z: Array, intercept: float) -> None:
    for i in range(len(stored)):
        w[stored[i]] += step * z[i]
    w[len(z)] += step * intercept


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
    rival, least = 0, np.inf
    for k in range(len(scores)):
        margin = scores[own] - scores[k] if is_joint else _sign(k, own, len(scores)) * scores[k]
        if margin < least and not (is_joint and k == own):
            rival, least = k, margin
    return rival, least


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
