"""Draws from a Gaussian whose covariance may be singular."""

from typing import Any

import numpy as np

from latently._core.devices import beside, namespace
from latently._core.linalg import cholesky
from latently.gp.gram import add_to_diagonal
from latently.gp.solver import NOISE_FLOORS


def draw_gaussian(cov: Any, prior_variances: Any, count: int, rng: np.random.Generator) -> Any:
    """Draws (m, count) of mean zero. Rounding in `cov` is in proportion to the prior variances."""
    xp, size = namespace(cov), cov.shape[0]
    floored = add_to_diagonal(xp.asarray(cov, copy=True), NOISE_FLOORS[0] * prior_variances)
    if (root := cholesky(floored)) is None:
        values, vectors = xp.linalg.eigh(cov)
        root = vectors * xp.sqrt(xp.clip(values, min=0.0))
    return root @ beside(cov, rng.standard_normal((size, count)))
