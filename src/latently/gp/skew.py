"""A better mean for Laplace's approximation.

Where classes separate, the latent posterior is skewed: its mode lies near zero, and its mass far
on the right side. A Gaussian about the mode then gives the wrong class much of the probability.
Keeping its covariance, we move its mean to where the variational bound is greatest.
"""

import numpy as np
import scipy

from latently._core.arrays import Array
from latently._core.linalg import cholesky, solve_lower
from latently.gp.links import average_softmax, contrast_roots, normal_points
from latently.gp.solver import NOISE_FLOORS

_MOST_STEPS = 300


def corrected_slopes(K: Array, slopes: Array, covs: Array, codes: Array) -> tuple[Array, float]:
    """The a for which K @ a is that mean, and the bound's gain a row.

    `slopes` (n, C) is the mode's a, and `covs` (n, C, C) the covariance at each row.
    """
    n, n_latent = slopes.shape
    root = cholesky(K + NOISE_FLOORS[1] * (K.diagonal().max() or 1.0) * np.eye(n))
    absent = int(n_latent == 1)  # of two classes, the first has the latent value zero
    covs = np.pad(covs, ((0, 0), (absent, 0), (absent, 0)))
    spreads, points = contrast_roots(covs), normal_points(n_latent + absent, 4 if absent else 5)
    hits, mean = np.eye(n_latent + absent)[codes], np.zeros((n, n_latent + absent))

    def loss(flat: Array) -> tuple[float, Array]:
        sources = flat.reshape(n, n_latent)
        mean[:, absent:] = root @ sources
        probs, log_totals = average_softmax(mean, spreads, points)
        value = 0.5 * flat @ flat - np.vdot(hits, mean) + log_totals.sum()
        return value, (sources + root.T @ (probs - hits)[:, absent:]).ravel()

    start = (root.T @ slopes).ravel()
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
    result = scipy.optimize.minimize(loss, start, method="L-BFGS-B", jac=True, options=options)
    best = solve_lower(root, result.x.reshape(n, n_latent), transposed=True)
    return np.ascontiguousarray(best), (loss(start)[0] - result.fun) / n
