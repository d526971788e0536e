"""A linear Gaussian model in the layout that the compiled recursions read."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from latently._core.arrays import Array
from latently._core.cells import read_only
from latently._core.scatter import aligned_zeros
from latently._core.simd import padded
from latently.inference.kalman.loops import TILE

_EPSILON = np.finfo(np.float64).eps
_MOST_INFLATION = 1e5  # about the condition number of a correlation matrix
_MOST_CELLS = 2**20  # in the entries of all steps. Fewer do not repay compiling for `stacks`


class System(NamedTuple):
    """How a step's outputs and state, side by side, follow from the state before.

    Entry 0 is for the first step of a sequence, and the last entry for all steps from its own on.
    With `stacks` there are three: the first step's, room for the current step's, and the last's.
    """

    moves: Array  # (entries, n + inputs + 1, width): a row a state, a row an input, the offsets
    noise: Array  # (entries, sources, width): loadings on independent standard normal sources
    grams: Array  # (entries, p + n, width): the noise's covariance. It may be left with no entries
    exact: bool  # whether an output can be known exactly, so that rounding must be told from zero
    stacks: tuple[Array, ...] | None = None  # `linear_system`'s arguments. A constant has one step

    @classmethod
    def blank(cls, n: int, p: int, n_inputs: int, n_sources: int, entries: int = 1) -> "System":
        """A system of zeros, to be filled in."""
        width = row_width(n, p)
        moves, noise = (
            aligned_zeros(entries, rows, width) for rows in (n + n_inputs + 1, n_sources)
        )
        return cls(moves, noise, np.empty((0, 0, 0)), True)

    def with_spreads(self, spreads: Array, exact: bool) -> "System":
        """The system with each source of its noise multiplied by a number."""
        noise, stacks = self.noise * spreads[:, None], self.stacks
        if stacks:
            effects, shocks, observation, offset, errors = stacks
            each, r = np.broadcast_to(spreads, noise.shape[1])[:, None], shocks.shape[1]
            stacks = _as_stacks(effects, shocks * each[:r], observation, offset, errors * each[r:])
        grams = noise[:, :, : self.grams.shape[1]].mT @ noise
        return System(self.moves, noise, grams, exact, stacks)

    def writable(self) -> "System":
        """The system for one thread's filter, which writes to it if it has `stacks`."""
        if not self.stacks:
            return self
        moves, noise, grams = copies = [aligned_zeros(*part.shape) for part in self[:3]]
        for copy, part in zip(copies, self[:3], strict=True):
            copy[:] = part
        return System(moves, noise, grams, *self[3:])


def linear_system(
    effects: Array, shocks: Array, observation: Array, offset: Array, errors: Array
) -> System:
    """The system x' = effects @ [x, u, 1] + shocks.T @ w and y = observation @ x' + offset + v.

    v is errors.T times standard normals. Each argument may have a leading axis of steps, all of
    one length. The first state is the initial one, so entry 0 of `effects` and `shocks` is unused.
    """
    p, n = observation.shape[-2:]
    parts = effects, shocks, observation, offset[..., None, :], errors
    entries = max((len(part) for part in parts if part.ndim > 2), default=2)
    n_shocks, n_inputs = shocks.shape[-2], effects.shape[-1] - n - 1
    exact, stacks = not errors.any(axis=-1).all(), None
    if entries > 3 and 3 * entries * (p + n) * row_width(n, p) > _MOST_CELLS:
        stacks, entries = _as_stacks(*parts), 3
        kept = (part[[0, 1, -1]] if part.ndim > 2 else part for part in parts)
        effects, shocks, observation, offset, errors = kept
        offset = offset[..., 0, :]
    moves, noise = System.blank(n, p, n_inputs, n_shocks + p, entries)[:2]
    outputs, state = slice(p), slice(p, p + n)
    moves[:, :, state], noise[:, :n_shocks, state] = effects.mT, shocks
    moves[0, :, state], noise[0, :, state] = np.eye(moves.shape[1], n), 0.0
    moves[:, :, outputs] = moves[:, :, state] @ observation.mT
    moves[:, -1, outputs] += offset
    noise[:, :, outputs] = noise[:, :, state] @ observation.mT
    noise[:, n_shocks:, outputs] = errors
    grams = noise[:, :, : padded(p + n, TILE)].mT @ noise
    return System(moves, noise, grams, exact, stacks)


def _as_stacks(*parts: Array) -> tuple[Array, ...]:
    return tuple(read_only(np.ascontiguousarray(a if a.ndim > 2 else a[None])) for a in parts)


def initial_state(mean: Array, cov: Array) -> Array:
    """The state before any observation. An infinite variance makes that state diffuse."""
    n, flat = len(mean), np.isinf(cov.diagonal())
    state, known = np.zeros((n + 3, n)), (~flat).nonzero()[0]
    if len(known):
        state[known[:, None], known] = root(cov[known[:, None], known])
    state[:n].flat[:: n + 1] += flat
    state[n], state[n + 1], state[n + 2, 0] = mean, flat, n - len(known)
    return state


def root(cov: Array) -> Array:
    """L with L.T @ L = cov, on the last two axes. A singular matrix gives rows of exact zeros."""
    n = cov.shape[-1]
    spread = np.sqrt(np.maximum(cov.diagonal(0, -2, -1), 0.0))[..., None, :]
    if is_diagonal(cov):
        return spread * np.eye(n)
    values, vectors = np.linalg.eigh(correlations(cov))
    values[values < 8 * n * _EPSILON] = 0.0
    return np.sqrt(values)[..., None] * vectors.mT * spread


def whitener(cov: Array) -> Array | None:
    """Lower triangular W with W @ cov @ W.T = I. None if rounding would leave it too few digits."""
    variances = cov.diagonal()
    if not variances.min() > 0:
        return None
    if is_diagonal(cov):
        return np.diag(variances**-0.5)
    factor, failed = dpotrf(cov, lower=True)
    inverse = dtrtri(factor, lower=True)[0]
    return inverse if not failed and (inverse**2 @ variances).max() < _MOST_INFLATION else None


def correlations(cov: Array) -> Array:
    """Covariances free of units. A variable of no variance is left as it is."""
    units = _units(cov)
    return cov / units / units.mT


def pseudo_inverse(cov: Array) -> Array:
    """A generalised inverse of covariances, whose rank does not depend on the units."""
    units = _units(cov)
    if is_diagonal(cov):
        return (cov > 0) / units**2
    values, vectors = np.linalg.eigh(cov / units / units.mT)
    vectors = vectors / units
    kept = np.where(values > 1e-13 * values[..., -1:], values, np.inf)
    return vectors / kept[..., None, :] @ vectors.mT


def is_diagonal(cov: Array) -> bool:
    """Whether every matrix on the last two axes is."""
    return np.count_nonzero(cov) == np.count_nonzero(cov.diagonal(0, -2, -1))


def _units(cov: Array) -> Array:
    variances = cov.diagonal(0, -2, -1)
    return np.sqrt(np.where(variances > 0, variances, 1.0))[..., None]


def row_width(n: int, p: int) -> int:
    """Room for a step's variables, and for a vector that starts at any of them."""
    return padded(p + n) + padded(n)
