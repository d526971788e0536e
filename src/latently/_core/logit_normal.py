"""The mean of a probability whose log odds are normal, on any device."""

from typing import Any

import numpy as np

from latently._core.devices import namespace, normal_cdf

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


def expected_log_odds(means: Any, variances: Any) -> Any:
    """The log odds of E sigmoid(z), where z is normal. The probability is right to 1e-9."""
    xp = namespace(means)
    lows, is_broad = -xp.abs(means), variances > _NARROW
    rarer = _by_hermite(lows, xp.where(is_broad, _NARROW, variances))
    if xp.any(is_broad):
        rarer[is_broad] = _by_mixture(lows[is_broad], variances[is_broad])
    # Far out, where the nodes end, sigmoid is exp and the mean is a log-normal one.
    logs = xp.where(lows + variances < -30, lows + variances / 2, xp.log(rarer + 1e-300))
    return xp.sign(means) * xp.abs(xp.log1p(-rarer) - logs)


def _by_hermite(means: Any, variances: Any) -> Any:
    """E sigmoid(z) by five nodes, which are enough where many rows have made z narrow."""
    xp = namespace(means)
    odds, deviations = xp.exp(means), xp.sqrt(variances)
    total = float(_WEIGHTS[2]) / (1 + odds)
    for node, weight in zip(_NODES[:2].tolist(), _WEIGHTS[:2].tolist(), strict=True):
        step = xp.exp(node * deviations)
        total += weight * (1 / (step + odds) + step / (1 + odds * step))
    return total * odds


def _by_mixture(means: Any, variances: Any) -> Any:
    """The same for any variance."""
    xp = namespace(means)
    total = xp.zeros_like(means)
    for scale, share in zip(_SCALES.tolist(), _SHARES.tolist(), strict=True):
        total += share * normal_cdf(means / xp.sqrt(variances + 4 * scale**2))
    return total
