"""A Gaussian of low rank plus diagonal noise, at a cost that is linear in the columns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr, dtrtrs

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.devices import as_float64, beside, namespace
from latently._core.linalg import inner_products
from latently._core.projection import Projection, product
from latently._core.roots import column_squares

LOG_2_PI = math.log(2 * math.pi)
LEAST_UNIQUENESS, LEAST_SHARED_NOISE = 1e-8, 1e-10  # of a column's variance


class Latent(NamedTuple):
    """The factors of each row given its observed cells, and the likelihood of those."""

    means: Array  # (n, q)
    covariances: Array  # (n, q, q)
    log_likelihoods: Array  # (n,)


class _Complete(NamedTuple):
    gain: Array  # (d, q): from a centred row to its factors' mean
    covariance: Array  # (q, q): of the factors, given any complete row
    log_normalizer: float


@dataclass(frozen=True)
class Factors:
    """x = mean + z @ components + e, with z ~ N(0, I) and e ~ N(0, diag(noise))."""

    components: Array  # (q, d)
    mean: Array  # (d,)
    noise: Array  # (d,)

    @cached_property
    def variances(self) -> Array:
        """Of each column, (d,)."""
        return column_squares(self.components) + self.noise

    def covariance(self) -> Array:
        """Of the columns, (d, d)."""
        covariance = inner_products(self.components)
        covariance.flat[:: len(covariance) + 1] += self.noise
        return covariance

    def precision(self) -> Array:
        """The inverse of `covariance`."""
        precision = -self.given_complete.gain @ (self.components / self.noise)
        precision.flat[:: len(precision) + 1] += 1 / self.noise
        return (precision + precision.T) / 2

    @cached_property
    def given_complete(self) -> _Complete:
        """The posterior that all complete rows share. QR keeps it exact as noise vanishes."""
        count, size = self.components.shape
        deviations = np.sqrt(self.noise)
        stacked = np.concatenate([self.components / deviations, np.eye(count)], axis=1)
        packed, scales, _, _ = dgeqrf(stacked.T, overwrite_a=True)
        inverse = dtrtrs(packed[:count], np.eye(count))[0]
        gain = dorgqr(packed, scales)[0][:size] @ inverse.T / deviations[:, None]
        log_volume = np.log(np.concatenate([deviations, abs(packed.diagonal())])).sum()
        return _Complete(gain, inverse @ inverse.T, -log_volume - size * LOG_2_PI / 2)

    def projection(self, turn: Array) -> Projection:
        """From complete rows to their factors' means, times `turn`."""
        return Projection(self.mean, np.sqrt(self.variances), self.given_complete.gain @ turn)

    def distances(self, centred: Any) -> Any:
        """Squared Mahalanobis lengths, as sums of squares in which nothing cancels."""
        xp = namespace(centred)
        scores = product(centred, self.given_complete.gain)
        errors = scores @ beside(centred, self.components)
        errors -= centred
        errors *= errors
        return errors @ beside(centred, 1 / self.noise) + xp.vecdot(scores, scores)

    def score_complete(self, X: Any) -> Any:
        """Each row's log-density, on any device. NaN for a row with gaps."""
        with np.errstate(all="ignore"):
            distances = self.distances(as_float64(X) - beside(X, self.mean))
            return float(self.given_complete.log_normalizer) - distances / 2

    def infer(self, X: Array) -> Latent:
        """The posterior of rows that may have gaps, for O(d q² + q³) a row."""
        count = len(self.components)
        errors = X - self.mean
        seen = errors == errors
        errors[~seen] = 0.0
        shares = seen.astype(np.float64)
        precisions = (shares @ self._information).reshape(-1, count, count) + np.eye(count)
        covariances = np.linalg.inv(precisions)
        pull = (self.components / self.noise).T
        means = np.matvec(covariances, errors @ pull)
        errors -= means @ self.components
        errors *= shares
        # One round of refinement restores the digits that a nearly noiseless column costs.
        correction = np.matvec(covariances, errors @ pull - means)
        means += correction
        errors -= correction @ self.components * shares
        log_volumes = np.linalg.slogdet(precisions)[1] + shares @ (np.log(self.noise) + LOG_2_PI)
        distances = errors**2 @ (1 / self.noise) + np.vecdot(means, means)
        return Latent(means, covariances, -(log_volumes + distances) / 2)

    def cell_moments(self, latent: Latent) -> tuple[Array, Array]:
        """The mean and variance that each cell would have if it were missing, both (n, d)."""
        shared = latent.covariances.reshape(len(latent.means), -1) @ self._information.T
        return self.mean + latent.means @ self.components, (np.maximum(shared, 0) + 1) * self.noise

    @cached_property
    def _information(self) -> Array:
        """What each observed column adds to the factors' precision, (d, q²)."""
        scaled = (self.components / np.sqrt(self.noise)).T
        return (scaled[:, :, None] * scaled[:, None, :]).reshape(len(scaled), -1)
