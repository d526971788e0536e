"""Gamma, Dirichlet and categorical draws, at a cost that suits one call for each sweep."""

import numpy as np

from latently._core import simd
from latently._core.arrays import Array
from latently._core.jit import compiled
from latently._core.quadratic import rows_innermost
from latently._core.simd import LANES, padded

_FEW = 16  # up to this many, NumPy's checks of an array cost more than a call for each
_NEAR_UNDERFLOW = 1e-250


def draw_gammas(shapes: Array, rng: np.random.Generator) -> Array:
    """A standard gamma variable for each shape."""
    if shapes.size > _FEW:
        return rng.standard_gamma(shapes)
    return np.array(list(map(rng.standard_gamma, shapes.ravel().tolist()))).reshape(shapes.shape)


def draw_probs(alphas: Array, rng: np.random.Generator) -> Array:
    """Dirichlet draws along the last axis. Where `alphas` is zero, so is the probability."""
    gammas = draw_gammas(alphas, rng)
    totals = gammas.sum(axis=-1, keepdims=True)
    if np.count_nonzero(totals < _NEAR_UNDERFLOW):
        # The shares are independent of their total, so to draw these again biases nothing.
        for place in map(tuple, np.argwhere(totals[..., 0] < _NEAR_UNDERFLOW)):
            gammas[place], totals[place] = rng.dirichlet(alphas[place]), 1.0
    return gammas / totals


def draw_probs_in_runs(alphas: Array, edges: Array, rng: np.random.Generator) -> Array:
    """`draw_probs` for each run of columns between two `edges`."""
    gammas = draw_gammas(alphas, rng)
    totals = np.add.reduceat(gammas, edges[:-1], axis=1)
    if np.count_nonzero(totals < _NEAR_UNDERFLOW):
        return np.hstack([draw_probs(run, rng) for run in np.hsplit(alphas, edges[1:-1])])
    return gammas / totals.repeat(edges[1:] - edges[:-1], axis=1)


def draw_components(log_densities: Array, log_weights: Array, rng: np.random.Generator) -> Array:
    """Each row's component (n,), by Bayes' rule. `log_densities` (n, K) may be overwritten."""
    chosen = rng.random(padded(len(log_densities)))
    _choose(rows_innermost(log_densities), log_weights, chosen)
    return chosen[: len(log_densities)].astype(np.intp)


@compiled
def _choose(values: Array, log_weights: Array, chosen: Array) -> None:
    """`chosen` brings a uniform number for each row, and takes its component away."""
    count, n_rows = values.shape
    for r in range(0, n_rows, LANES):
        peak = simd.full(values, -np.inf)
        for k in range(count):
            peak = simd.maximum(simd.load_clipped(values, (k, r)) + log_weights[k], peak)
        total = simd.full(values, 0.0)
        for k in range(count):
            total += simd.exp(simd.load_clipped(values, (k, r)) + log_weights[k] - peak)
            simd.store_clipped(values, (k, r), total)
        mark, passed = (1.0 - simd.load(chosen, r)) * total, simd.full(values, 0.0)
        for k in range(count - 1):
            passed += simd.where(simd.load_clipped(values, (k, r)) < mark, simd.full(values, 1), 0)
        simd.store(chosen, r, passed)
