"""The normal-inverse-Wishart prior, for each form of covariance.

Here its fields have a component axis: `mean` (K, d), `mean_weight` as the weight of the moments,
and `dof` and `scale` in the form's layout. Unshared axes of a prior have length one.
"""

import math

import numpy as np
from scipy.special import gammaln, multigammaln

from latently._core.arrays import Array
from latently._core.moments import Moments
from latently._core.table import Table
from latently.distributions.gaussian.drawing import RIDGE
from latently.distributions.gaussian.forms import Form, GaussianParameters
from latently.distributions.priors import NormalInverseWishart, broadcast
from latently.distributions.scales import whole_moments
from latently.inference.domains import Positive, PositiveDefinite


def resolve(
    prior: NormalInverseWishart, form: Form, table: Table, variance: Array
) -> NormalInverseWishart:
    """The prior with each field in full. `variance` (d,) is the default scale."""
    size = len(variance)
    mean, whole_variance = whole_moments(table)
    if form.dense:
        given = np.ndim(prior.scale) == 2
        scale = prior.scale if given else np.diag(broadcast(prior, "scale", (size,), variance))
        scale = PositiveDefinite((size, size)).check("The prior's scale", scale)
        dof = broadcast(prior, "dof", (1, 1), size + 2)
        if dof.item() <= size - 1:
            raise ValueError(f"The prior's dof must exceed {size - 1} for {size} columns.")
    else:
        shape = (1,) if form.spherical else (size,)
        scale = broadcast(prior, "scale", shape, variance.mean() if form.spherical else variance)
        scale, dof = (
            Positive(shape).check("The prior's scale", scale),
            broadcast(prior, "dof", shape, 3),
        )
    # The prior mean counts as a row, so it must weigh little enough not to widen a distant cluster.
    slight = 0.01 * (variance / np.maximum(whole_variance, variance)).min()
    weight = broadcast(prior, "mean_weight", () if form.dense else (size,), slight)
    return NormalInverseWishart(
        broadcast(prior, "mean", (size,), mean)[None], weight[None], dof[None], scale[None]
    )


def with_prior_mean(prior: NormalInverseWishart, moments: Moments) -> Moments:
    """The moments, with the prior's mean as one more row."""
    return moments + Moments(
        np.broadcast_to(prior.mean_weight, moments.weight.shape).copy(),
        np.broadcast_to(prior.mean, moments.mean.shape).copy(),
        np.zeros_like(moments.scatter),
    )


def update(prior: NormalInverseWishart, form: Form, moments: Moments) -> NormalInverseWishart:
    """The posterior."""
    merged = with_prior_mean(prior, moments)
    dof = prior.dof + form.pool(form.align(moments.weight))
    scale, size = prior.scale + form.pool(merged.scatter), merged.mean.shape[1]
    if form.dense:
        scale *= 1 + RIDGE * (size - 1) * np.eye(size)
    return NormalInverseWishart(merged.mean, merged.weight, dof, scale)


def log_densities(prior: NormalInverseWishart, form: Form, params: GaussianParameters) -> Array:
    """The log-density of each component's parameters, (K,). A tied covariance's is shared out."""
    ellipsoids, size = params.ellipsoids, params.means.shape[1]
    offset = params.means - prior.mean
    if form.dense:
        distances = np.einsum("ki,kij,kj->k", offset, ellipsoids.precisions, offset)
        of_means = size * np.log(prior.mean_weight) - prior.mean_weight * distances
        dof, count = prior.dof[:, 0, 0], 1 if form.tied else len(offset)
        log_dets = -2 * ellipsoids.log_normalizers[:count] - size * math.log(2 * math.pi)
        of_covariances = (
            dof / 2 * np.linalg.slogdet(prior.scale / 2)[1]
            - multigammaln(dof / 2, size)
            - (dof + size + 1) / 2 * log_dets
            - (ellipsoids.precisions[:count] * prior.scale).sum(axis=(1, 2)) / 2
        )
    else:
        of_means = np.log(prior.mean_weight) - prior.mean_weight * offset**2 * ellipsoids.precisions
        shape, rate, variances = prior.dof / 2, prior.scale / 2, form.expand(params.covariances)
        of_covariances = (
            shape * np.log(rate)
            - gammaln(shape)
            - (shape + 1) * np.log(variances)
            - rate / variances
        )
        of_means, of_covariances = of_means.sum(axis=1), of_covariances.sum(axis=1)
    sharers = len(offset) if form.tied else 1
    return of_means / 2 + ellipsoids.log_normalizers + of_covariances / sharers


def predictive(
    posterior: NormalInverseWishart, form: Form
) -> list[tuple[slice, GaussianParameters, Array]]:
    """One component's next row, as independent Student's t's: columns, location and scale, dof."""
    size = posterior.mean.shape[1]
    dof = posterior.dof - (size - 1) * form.dense
    scale = posterior.scale * (1 + 1 / form.align(posterior.mean_weight)) / dof
    layout = Form(form.dense)
    if form.dense or form.spherical:
        return [(slice(None), GaussianParameters(posterior.mean, scale, layout), dof.ravel())]
    each = [slice(j, j + 1) for j in range(size)]
    return [
        (j, GaussianParameters(posterior.mean[:, j], scale[:, j], layout), dof[0, j]) for j in each
    ]
