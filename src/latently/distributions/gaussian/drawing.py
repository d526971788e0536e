"""Drawing the means and covariances of K Gaussians from their normal-inverse-Wishart posterior.

The loops see every form alike: as blocks of columns (a component's all, or each column by itself)
in pools that share a covariance. `b` is a block, `p` a pool, and `i`, `j` and `c` are columns.
"""

import functools
import math
from collections.abc import Collection

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.moments import Moments
from latently.distributions.gaussian.forms import Form, GaussianParameters
from latently.distributions.priors import NormalInverseWishart
from latently.inference.variates import draw_gammas

RIDGE = 1e-14  # of a variance, for each other column; rounding then leaves a matrix definite
_LEAST_GAMMA = 1e-12  # keeps the draws of an empty component finite under the vaguest prior


def draw_gaussians(
    prior: NormalInverseWishart,
    form: Form,
    moments: Moments,
    current: GaussianParameters,
    fixed: Collection[str],
    rng: np.random.Generator,
) -> GaussianParameters:
    """Given the moments of each component's rows, and the parameters that `fixed` names."""
    weight, mean, scatter = moments._jointly()
    (pools, shape), size = _pools(form, *moments.mean.shape), mean.shape[1]
    holds_means = "means" in fixed
    held = np.array(current.means).reshape(mean.shape) if holds_means else mean[:0]
    scales, means, firmness = np.empty(shape), np.empty(mean.shape), np.empty(len(weight))
    scales[...] = prior.scale
    roots = scales.reshape(-1, size, size)
    centre, mean_weight = prior.mean.reshape(-1, size), prior.mean_weight.ravel()
    _update(weight, mean, scatter, centre, mean_weight, held, pools, firmness, means, roots)
    bartlett = rng.standard_normal(roots.shape)
    if "covariances" in fixed:
        scales[...], bartlett[...] = form.expand(current.covariances), 0.0
        gammas = np.full(roots.shape[:2], 0.5)
    else:
        dofs = prior.dof + form.pool(form.align(moments.weight + holds_means))
        gammas = draw_gammas((dofs.reshape(-1, 1) - np.arange(size - 1, -1, -1)) / 2, rng)
    noise, covariances = rng.standard_normal(mean.shape), np.empty(roots.shape)
    _draw(roots, bartlett, gammas, pools, firmness, noise, means, covariances)
    return GaussianParameters(
        current.means if holds_means else means.reshape(moments.mean.shape),
        form.compact(covariances.reshape(shape)),
        form,
    )


@functools.lru_cache(maxsize=256)
def _pools(form: Form, count: int, n_columns: int) -> tuple[Array, tuple[int, ...]]:
    """Each block's pool, and the shape of the covariances in the form's layout."""
    blocks = (count,) if form.dense else (count, n_columns)
    pooled = form.pool(np.ones(blocks))
    pools = np.broadcast_to(np.arange(pooled.size).reshape(pooled.shape), blocks).flatten()
    return pools, pooled.shape + (n_columns, n_columns) * form.dense


@compiled
def _update(
    weight: Array,
    mean: Array,
    scatter: Array,
    prior_mean: Array,
    prior_weight: Array,
    held: Array,
    pools: Array,
    firmness: Array,
    centres: Array,
    scales: Array,
) -> None:
    """Find the posterior's mean weights and means, and add to the prior's `scales`."""
    for b in range(len(weight)):
        own, kappa = b % len(prior_mean), prior_weight[b % len(prior_weight)]
        firmness[b] = total = weight[b] + kappa
        for i in range(mean.shape[1]):
            offset = mean[b, i] - prior_mean[own, i]
            centres[b, i] = mean[b, i] - kappa / total * offset if weight[b] else prior_mean[own, i]
            for j in range(i + 1):
                spread = weight[b] * kappa / total * offset * (mean[b, j] - prior_mean[own, j])
                if len(held):
                    spread += total * (held[b, i] - centres[b, i]) * (held[b, j] - centres[b, j])
                scales[pools[b], i, j] += scatter[b, i, j] + spread


@compiled
def _draw(
    roots: Array,
    bartlett: Array,
    gammas: Array,
    pools: Array,
    firmness: Array,
    noise: Array,
    means: Array,
    covariances: Array,
) -> None:
    """With a scale L L', and a standard Wishart B' B, the covariance has the factor L inv(B)."""
    size = roots.shape[1]
    for p in range(len(roots)):
        for i in range(size):
            bartlett[p, i, i] = math.sqrt(2 * max(gammas[p, i], _LEAST_GAMMA))
            for j in range(i + 1):
                rest = whole = roots[p, i, j]
                for c in range(j):
                    rest -= roots[p, i, c] * roots[p, j, c]
                if j < i:
                    roots[p, i, j] = rest / roots[p, j, j]
                else:
                    roots[p, i, i] = math.sqrt(max(rest, RIDGE * whole))
        for i in range(size):
            for j in range(i, -1, -1):
                roots[p, i, j] /= bartlett[p, j, j]
                for c in range(j):
                    roots[p, i, c] -= roots[p, i, j] * bartlett[p, j, c]
            for j in range(i + 1):
                product = 0.0
                for c in range(j + 1):
                    product += roots[p, i, c] * roots[p, j, c]
                covariances[p, i, j] = covariances[p, j, i] = product
            covariances[p, i, i] *= 1 + RIDGE * (size - 1)
    for b in range(len(means)):
        for i in range(size):
            step = 0.0
            for j in range(i + 1):
                step += roots[pools[b], i, j] * noise[b, j]
            means[b, i] += step / math.sqrt(firmness[b])
