"""Keeping constant and collinear columns from deciding which component a sampled row joins.

Along a direction in which the rows vary less than the prior expects, a component's variance is the
prior's scale over its number of rows. So the largest component is the densest, and draws in more.
"""

from dataclasses import dataclass, replace

import numpy as np

from latently._core.arrays import Array
from latently.distributions.gaussian.forms import Form, GaussianParameters
from latently.distributions.priors import NormalInverseWishart

_FLAT = 1e-6  # of the prior's variance


@dataclass(frozen=True)
class Plane:
    """Where all the rows lie. Across it, every component has one set mean and variance.

    With diagonal covariances, `into` only picks columns.
    """

    form: Form
    origin: Array
    into: Array  # (d, r): to coordinates within the plane
    back: Array  # (r, d)
    across: Array  # the covariance, (d, d) or (d,)

    def pinned(self, params: GaussianParameters) -> GaussianParameters:
        """The same within the plane, and as set across it."""
        within = self.coordinates(params)
        covariances = _mapped(within.covariances, self.back) + self.across
        return GaussianParameters(self.origin + within.means @ self.back, covariances, self.form)

    def coordinates(self, params: GaussianParameters) -> GaussianParameters:
        """The marginal within the plane."""
        means = (params.means - self.origin) @ self.into
        return GaussianParameters(means, _mapped(params.covariances, self.into), self.form)

    def marginal(self, prior: NormalInverseWishart) -> NormalInverseWishart:
        """The prior, or the posterior, of `coordinates`."""
        into, (size, rank) = self.into, self.into.shape
        if self.form.dense:
            weights = prior.mean_weight, prior.dof - (size - rank)
        else:
            weights = prior.mean_weight @ into, prior.dof @ into
        mean = (prior.mean - self.origin) @ into
        return NormalInverseWishart(mean, *weights, _mapped(prior.scale, into))


def _mapped(covariances: Array, matrix: Array) -> Array:
    if covariances.ndim == 2:
        return covariances @ matrix
    mapped = matrix.T @ covariances @ matrix
    return (mapped + mapped.mT) / 2


def narrowed_to(
    sample: Array, prior: NormalInverseWishart, form: Form, constant: Array
) -> tuple[NormalInverseWishart, Plane | None]:
    """The prior, nowhere wider than these rows, and their plane if they lie in one."""
    variances = (prior.scale / prior.dof)[0]
    if constant.all() or not (form.dense or constant.any()):
        return prior, None
    axes, origin = np.eye(len(constant))[~constant], prior.mean[0]
    if not form.dense:
        return prior, Plane(form, origin, axes.T, axes, variances * constant)
    units, spreads = np.sqrt(variances.diagonal()), np.ones(len(axes))
    white = ((sample - origin) / units)[:, ~constant]
    white = white[~np.isnan(white).any(axis=1)]
    # A column that varies only in rows with gaps shows that the others are no fair sample.
    if len(white) > 2 * len(axes) and np.ptp(white, axis=0).all():
        # Singular values, since one wild row would drown the thin directions of a covariance.
        _, lengths, turn = np.linalg.svd(white - white.mean(axis=0), full_matrices=False)
        spreads, axes = lengths**2 / len(white), turn @ axes
    if (is_thin := spreads < 1).any():
        thin, shortfalls = axes[is_thin], 1 - np.maximum(spreads[is_thin], _FLAT)
        # Gaps may have put the columns' means off the plane.
        origin = origin + white.mean(axis=0) @ thin[:, ~constant].T @ thin * units
        excess = _mapped(np.diag(shortfalls)[None], thin * units)
        prior = replace(prior, mean=origin[None], scale=prior.scale - prior.dof * excess)
    flat, kept = axes[spreads < _FLAT] * units, axes[spreads >= _FLAT]
    if len(kept) in (0, len(units)):
        return prior, None
    across = _FLAT * flat.T @ flat + variances * constant
    return prior, Plane(form, origin, (kept / units).T, kept * units, (across + across.T) / 2)
