"""Output layers. A loss comes with its slopes, which overwrite the scores (outputs, rows)."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, xlogy

from latently._core.arrays import Array
from latently._core.softmax import softmax

Loss = Callable[[Array, Array, Array], float]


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


def binary_entropy(scores: Array, targets: Array, weights: Array) -> float:
    """−Σ weight log P(target), where each output is the log-odds of a target of 1."""
    signs = 1.0 - 2.0 * targets.T
    against = scores * signs
    np.multiply(expit(against), signs * weights, out=scores)
    return float((np.logaddexp(0.0, against) @ weights).sum())


def cross_entropy(scores: Array, targets: Array, weights: Array) -> float:
    """−Σ weight log softmax(scores)[target]."""
    own = targets, np.arange(len(targets))
    own_scores = scores[own]
    posterior = softmax(scores.T, np.zeros(len(scores)), weights)
    scores[:] = posterior.responsibilities.T
    scores[own] -= weights
    return float((posterior.log_totals - own_scores) @ weights)


# By the name of the output's activation, as in `out_activation_`.
LOSSES: dict[str, Loss] = {
    "identity": squared_error,
    "exp": poisson_deviance,
    "logistic": binary_entropy,
    "softmax": cross_entropy,
}
