"""The Gaussian that matches a logistic model's posterior at its mode, and predictions under it."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.devices import beside, namespace, to_host
from latently._core.logit_normal import expected_log_odds
from latently.linear.factors import EPSILON, rated_cholesky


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
        pairs = (ways[:, :, None] * ways[:, None]).reshape(len(ways), -1)
        variances = np.dot(covariances.reshape(len(covariances), -1), pairs.T)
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
