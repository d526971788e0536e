"""The function between two neighbouring rows of a line, which depends on their states alone.

With B and H as in `transitions`, write a state as B.T @ z. A step of length τ multiplies z by
exp(-τ) times Pascal's triangle in τ, and adds noise of covariance H(τ). The function is a multiple
of z's last cell.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently.gp.kernels import Matern
from latently.gp.transitions import step_factors, unit_matern


class Bridge(NamedTuple):
    """At m points, the weights (states, m) on either neighbour, and the variance that is left."""

    left: Array
    right: Array
    variance: Array


def bridge(terms: Sequence[Matern], fits_level: bool, before: Array, after: Array) -> Bridge:
    """For points this far from their neighbours, which is infinitely far if there is none."""
    lefts, rights, variances = zip(*(_bridge(term, before, after) for term in terms), strict=True)
    level = (before < np.inf)[None][: int(fits_level)]  # from whichever neighbour there is
    left, right = np.concatenate([*lefts, level]), np.concatenate([*rights, ~level])
    return Bridge(left, right, sum(variances[1:], variances[0]))


def _bridge(term: Matern, before: Array, after: Array) -> Bridge:
    decays, _, moments = step_factors(term, before)
    across, roots, _ = step_factors(term, before + after)
    last = len(decays) - 1
    # Regress the function on the noise that the whole step adds, by that noise's Cholesky factor.
    right = _stepped(step_factors(term, after)[0], moments[last:])
    factor = [roots[i * (i + 1) // 2 :] for i in range(last + 1)]
    for i in range(last + 1):
        for k in range(i):
            right[i] -= factor[i][k] * right[k]
        right[i] /= factor[i][i]
    variance = moments[-1] - np.einsum("km,km->m", right, right)
    for i in reversed(range(last + 1)):
        right[i] /= factor[i][i]
        right[:i] -= factor[i][:i] * right[i]
    left = decays[::-1] * [[math.comb(last, k)] for k in range(last + 1)]
    for j in range(last + 1):
        for k in range(j + 1):
            left[k] -= math.comb(j, k) * across[j - k] * right[j]
    multiple, on_states = _readout(last + 1)
    return Bridge(on_states @ left, on_states @ right, term.variance * multiple**2 * variance)


@cache
def _readout(order: int) -> tuple[float, Array]:
    """The function's multiple of z's last cell, and the map of z's weights to the states'."""
    shocks = unit_matern(order)[1]
    return shocks[-1, 0], shocks[-1, 0] * np.linalg.inv(shocks)


def _stepped(decays: Array, z: Array) -> Array:
    """z after a step, without noise."""
    out = decays[0] * z
    for j in range(len(z)):
        for k in range(j):
            out[j] += math.comb(j, k) * decays[j - k] * z[k]
    return out
