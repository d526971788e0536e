"""Output layers. A loss comes with its slopes, which overwrite the scores (outputs, rows)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.softmax import softmax

Loss = Callable[[Array, Array, Array], float]

_NEGLIGIBLE = 1e-18  # a smaller error would make subnormal products in float32, which are slow


def squared_error(scores: Array, targets: Array, weights: Array) -> float:
    """Σ weight |score − target|² / 2."""
    errors = scores - targets.T
    np.multiply(errors, weights, out=scores)
    return float(np.vdot(errors, scores)) / 2


def poisson_deviance(scores: Array, targets: Array, weights: Array) -> float:
    """Half the deviance of counts whose rates are exp(score)."""
    counts = targets.T
    excess = np.exp(scores) - counts
    loss = float(((excess + xlogy(counts, counts) - counts * scores) @ weights).sum())
    np.multiply(excess, weights, out=scores)
    return loss


@compiled
def binary_entropy(scores: Array, targets: Array, weights: Array) -> float:
    """−Σ weight log P(target), where each output is the log-odds of a target of 1."""
    total = 0.0
    for j in range(len(scores)):
        for r in range(len(weights)):
            sign = 1.0 - 2.0 * targets[r, j]
            against = sign * scores[j, r]
            odds = math.exp(-abs(against))  # of the less likely value, so that nothing overflows
            total += weights[r] * (math.log1p(odds) + (0.0 if against < 0 else against))
            error = (odds if against < 0 else 1.0) / (1.0 + odds)
            scores[j, r] = sign * weights[r] * error if error > _NEGLIGIBLE else 0.0
    return total


def cross_entropy(scores: Array, targets: Array, weights: Array) -> float:
    """−Σ weight log softmax(scores)[target]."""
    own = targets, np.arange(len(targets))
    own_scores = scores[own]
    posterior = softmax(scores.T, np.zeros(len(scores)), weights)
    shares = posterior.responsibilities.T
    np.multiply(shares, shares > _NEGLIGIBLE * weights, out=scores)
    scores[own] -= weights
    return float((posterior.log_totals - own_scores) @ weights)


# By the name of the output's activation, as in `out_activation_`.
LOSSES: dict[str, Loss] = {
    "identity": squared_error,
    "exp": poisson_deviance,
    "logistic": binary_entropy,
    "softmax": cross_entropy,
}
