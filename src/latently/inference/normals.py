"""Draws from Gaussians in the form that a conjugate update leaves them."""

import numpy as np

from latently._core.arrays import Array


def draw_normals(precision: Array, pull: Array, rng: np.random.Generator) -> Array:
    """A draw (..., n) for each `precision` (..., n, n), whose mean solves precision @ x = pull."""
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*pull.shape, 1))
    return np.linalg.solve(precision, pull[..., None] + noise)[..., 0]


def wishart_root(freedom: float, size: int, rng: np.random.Generator) -> Array:
    """Lower triangular B, with B.T @ B like the scatter of `freedom` standard normal rows."""
    root = np.tril(rng.standard_normal((size, size)), -1)
    root.flat[:: size + 1] = np.sqrt(rng.chisquare(freedom - np.arange(size)[::-1]))
    return root


def inverse_wishart_root(freedom: float, scatter: Array, rng: np.random.Generator) -> Array:
    """The Cholesky factor of a draw from the inverse Wishart."""
    return np.linalg.cholesky(scatter) @ np.linalg.inv(wishart_root(freedom, len(scatter), rng))
