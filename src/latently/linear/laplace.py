"""The Gaussian that matches a logistic model's posterior at its mode, and predictions under it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.devices import beside, namespace
from latently._core.linalg import rated_cholesky
from latently._core.logit_normal import expected_log_odds
from latently.linear.factors import EPSILON
from latently.linear.spread import unspanned


class Laplace(NamedTuple):
    """theta[a, i] and theta[b, j] have the covariance root[a, i] @ root[b, j]."""

    root: Array  # (K − 1, 1 + coordinates, terms)
    basis: Array | None
    outside: float  # the prior variance, if an orthonormal basis leaves directions unprobed

    def variances(self, rows: Centred, ways: Array) -> Any:
        """Of the scores (n, len(ways)) that combine the contrasts in these ways, on any device."""
        inside = rows if self.basis is None else Centred(rows.times(self.basis))
        parts = [inside.times(part[1:], part[0]) for part in self.root]
        xp, count = namespace(parts[0]), len(parts)
        roots = xp.stack(parts, axis=1)
        covariances = roots @ roots.mT if count > 1 else xp.vecdot(roots, roots)
        pairs = (ways[:, :, None] * ways[:, None]).reshape(len(ways), -1)
        variances = xp.reshape(covariances, (-1, count**2)) @ beside(roots, pairs.T)
        if self.outside:
            rest = rows.whole() - inside.features @ beside(roots, self.basis).T
            priors = beside(rest, self.outside * (ways**2).sum(axis=1))
            variances += xp.vecdot(rest, rest)[:, None] * priors
        return variances

    def coefficient_variances(self, ways: Array) -> Array:
        """Of the coefficients (len(ways), d) that combine the contrasts in these ways."""
        roots = np.tensordot(ways, self.root[:, 1:], 1)
        if self.basis is None:
            return np.square(roots).sum(axis=2)
        inside = np.array([np.square(self.basis @ root).sum(axis=1) for root in roots])
        if not self.outside:
            return inside
        return inside + self.outside * np.outer((ways**2).sum(axis=1), unspanned(self.basis))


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


def expected_log_proba(scores: Any, variances: Any) -> Any:
    """Unnormalised log E softmax(scores), (n, K), from the variance of each pair's difference.

    Softmax is 1 / Σ exp(z_l − z_k), and each pair's odds give way to their expected ones.
    """
    xp, count = namespace(scores), scores.shape[1]
    first, second = np.triu_indices(count, 1)
    earlier, later = (xp.take(scores, beside(scores, own), axis=1) for own in (first, second))
    of_pairs = expected_log_odds(later - earlier, variances).T
    places = np.zeros((count, count), np.intp)  # of z_l − z_k among a zero, the pairs, and reversed
    places[second, first], places[first, second] = np.arange(1, 2 * len(first) + 1).reshape(2, -1)
    choices = xp.concat([xp.zeros_like(of_pairs[:1, :]), of_pairs, -of_pairs])
    odds = xp.reshape(xp.take(choices, beside(scores, places.ravel()), axis=0), (count, count, -1))
    top = xp.max(odds, axis=0)
    return (-top - xp.log(xp.sum(xp.exp(odds - top), axis=0))).T
