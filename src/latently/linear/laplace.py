"""The Gaussian that matches a logistic model's posterior at its mode, and predictions under it."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtr

from latently._core.arrays import Array
from latently._core.devices import beside, namespace, to_host
from latently.linear.factors import EPSILON, rated_cholesky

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
_NARROW = 0.1


class Laplace(NamedTuple):
    """theta[a, i] and theta[b, j] have the covariance root[a, i] @ root[b, j]."""

    root: Array  # (K − 1, 1 + coordinates, terms)
    basis: Array | None
    outside: float  # the prior variance, if an orthonormal basis leaves directions unprobed

    def variances(self, centred: Any, ways: Array) -> Array:
        """Of the scores (n, len(ways)) that combine the contrasts in these ways."""
        xp = namespace(centred)
        inside = centred if self.basis is None else centred @ beside(centred, self.basis)
        roots = [inside @ beside(inside, part[1:]) + beside(inside, part[0]) for part in self.root]
        stacked = xp.stack(roots, axis=1)
        covariances = to_host(
            stacked @ stacked.mT if len(roots) > 1 else xp.vecdot(stacked, stacked)[..., None]
        )
        variances = np.einsum("pa,nab,pb->np", ways, covariances, ways, optimize=len(roots) > 1)
        if self.outside:
            rest = centred - inside @ beside(centred, self.basis).T
            variances += self.outside * np.outer(to_host(xp.vecdot(rest, rest)), (ways**2).sum(1))
        return variances

    def coefficient_variances(self, ways: Array) -> Array:
        """Of the coefficients (len(ways), d) that combine the contrasts in these ways."""
        roots = np.tensordot(ways, self.root[:, 1:], 1)
        if self.basis is None:
            return np.square(roots).sum(axis=2)
        unprobed = np.maximum(1 - np.square(self.basis).sum(axis=1), 0.0)
        inside = np.array([np.square(self.basis @ root).sum(axis=1) for root in roots])
        return inside + self.outside * np.outer((ways**2).sum(axis=1), unprobed)


def inverse_root(hessian: Array) -> tuple[Array, float]:
    """R with R R' = inv(hessian), and log det hessian. Curvature lost to rounding is floored."""
    upper, condition = rated_cholesky(hessian)
    if condition < 1 / EPSILON:
        return lapack.dtrtri(upper)[0], 2 * float(np.log(upper.diagonal()).sum())
    scales = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
    values, vectors = np.linalg.eigh(hessian / scales / scales[:, None])
    values = np.maximum(values, EPSILON)
    log_det = float(np.log(values).sum() + 2 * np.log(scales).sum())
    return vectors / np.sqrt(values) / scales[:, None], log_det


def expected_log_odds(means: Array, variances: Array) -> Array:
    """The log odds of E sigmoid(z), where z is normal. The probability is right to about 1e-8."""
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


def expected_log_proba(scores: Array, variances: Array) -> Array:
    """Unnormalised log E softmax(scores), (n, K), from the variance of each pair's difference.

    Softmax is 1 / Σ exp(z_l − z_k), and each pair's odds give way to their expected ones.
    """
    first, second = np.array(list(combinations(range(scores.shape[1]), 2))).T
    odds = np.zeros((*scores.shape, scores.shape[1]))
    odds[:, first, second] = expected_log_odds(scores[:, second] - scores[:, first], variances)
    odds[:, second, first] = -odds[:, first, second]
    top = odds.max(axis=2)
    return -top - np.log(np.exp(odds - top[..., None]).sum(axis=2))
