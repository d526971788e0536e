"""The mean of a probability whose log odds are normal."""

import numpy as np
from scipy.special import ndtr

from latently._core.arrays import Array

# A logistic variable is a normal one times twice a Kolmogorov one. These are that mixture's nodes,
# evenly spaced in logarithms, and weights.
_SCALES = np.geomspace(0.25, 4.2, 22)
_ORDERS = np.arange(1, 30)[:, None]
_SHARES = (
    -((-1.0) ** _ORDERS) * (_ORDERS * _SCALES) ** 2 * np.exp(-2 * (_ORDERS * _SCALES) ** 2)
).sum(0)
_SHARES /= _SHARES.sum()
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS /= _WEIGHTS.sum()
_NARROW = 0.07


def expected_log_odds(means: Array, variances: Array) -> Array:
    """The log odds of E sigmoid(z), where z is normal. The probability is right to 1e-9."""
    lows, is_broad = -np.abs(means), variances > _NARROW
    rarer = _by_hermite(lows, np.minimum(variances, _NARROW))
    if is_broad.any():
        rarer[is_broad] = _by_mixture(lows[is_broad], variances[is_broad])
    with np.errstate(divide="ignore"):
        # Far out, where the nodes end, sigmoid is exp and the mean is a log-normal one.
        logs = np.where(
            lows + variances < -30, lows + variances / 2, np.log(np.maximum(rarer, 1e-300))
        )
    return np.sign(means) * np.abs(np.log1p(-rarer) - logs)


def _by_hermite(means: Array, variances: Array) -> Array:
    """E sigmoid(z) by five nodes, which are enough where many rows have made z narrow."""
    odds, deviations = np.exp(means), np.sqrt(variances)
    total = _WEIGHTS[2] / (1 + odds)
    for node, weight in zip(_NODES[:2], _WEIGHTS[:2], strict=True):
        step = np.exp(node * deviations)
        total += weight * (1 / (step + odds) + step / (1 + odds * step))
    return total * odds


def _by_mixture(means: Array, variances: Array) -> Array:
    """The same for any variance."""
    total = np.zeros_like(means)
    for scale, share in zip(_SCALES, _SHARES, strict=True):
        total += share * ndtr(means / np.sqrt(variances + 4 * scale**2))
    return total
