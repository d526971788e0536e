"""The priors of a linear model's unknowns, and unit-free coordinates in which to move them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.inference.normals import inverse_wishart_root
from latently.statespace import given

_TAIL = 2  # the degrees of freedom of a standard deviation's prior; 2 makes correlations uniform


@dataclass(frozen=True)
class NormalPrior:
    """Independent normals on the `free` cells of an array. The others are as in `held`."""

    mean: Array
    spread: Array
    free: Array
    held: Array

    @classmethod
    def of(cls, name: str, stated: Any, free: Array, held: Array) -> "NormalPrior":
        """From a pair of a mean and a standard deviation, each a number or an array."""
        try:
            mean, spread = (np.broadcast_to(np.array(v, np.float64), held.shape) for v in stated)
            if not (np.isfinite([mean, spread]).all() and (spread > 0).all()):
                raise ValueError
        except (TypeError, ValueError):
            raise ValueError(
                f"The prior of {name} must be a mean and a positive standard deviation, each a "
                f"number or of shape {held.shape}; got {stated!r}."
            ) from None
        return cls(mean, spread, free, held)

    @cached_property
    def size(self) -> int:
        return int(self.free.sum())

    def encode(self, value: Array) -> Array:
        return ((value - self.mean) / self.spread)[self.free]

    def log_density(self, value: Array) -> float:
        """Of the free cells, up to a constant."""
        return -float((self.encode(value) ** 2).sum()) / 2

    def decode(self, point: Array) -> tuple[Array, float]:
        """The value at these coordinates, and their log-density up to a constant."""
        scores = np.zeros(self.free.shape)
        scores[self.free] = point
        return np.where(self.free, self.mean + self.spread * scores, self.held), -point @ point / 2


@dataclass(frozen=True)
class NoisePrior:
    """A covariance with half-t standard deviations and, unless diagonal, uniform correlations.

    It is Huang and Wand's scale mixture of inverse Wisharts, which stays conjugate yet, unlike one
    of them, does not keep a variance away from zero. No variable's variance given those before it
    lies below its `floor`.

    The coordinates are the square roots of the standard deviations, so that one that may well be
    zero has a posterior with no long tail and no sharp edge. Then come the directions of the rows
    of the Cholesky factor, which for two variables is Fisher's z of their correlation.
    """

    scale: Array
    is_diagonal: bool
    floor: Array

    @classmethod
    def of(cls, name: str, stated: Any, is_diagonal: bool, floor: Array) -> "NoisePrior":
        """From the scale of the standard deviations: a number, or one for each variable."""
        try:
            scale = np.broadcast_to(np.array(stated, np.float64), floor.shape)
            if not (np.isfinite(scale) & (scale > 0)).all():
                raise ValueError
        except (TypeError, ValueError):
            each = f", or {len(floor)} of them" * (len(floor) > 1)
            raise ValueError(
                f"The prior of {name} must be a positive scale for its standard deviation{each}; "
                f"got {stated!r}."
            ) from None
        return cls(scale, is_diagonal or len(scale) == 1, floor)

    @cached_property
    def _below(self) -> Array:
        return np.tri(len(self.scale), k=-1, dtype=bool) & (not self.is_diagonal)

    @cached_property
    def size(self) -> int:
        return len(self.scale) + int(self._below.sum())

    @cached_property
    def _least(self) -> Array:
        return np.maximum(np.sqrt(self.floor) / self.scale, 1e-14)

    def encode(self, value: Array) -> Array:
        factor = np.linalg.cholesky(value)
        slopes = (factor / factor.diagonal()[:, None])[self._below]
        return np.append(np.sqrt(np.sqrt(value.diagonal()) / self.scale), np.arcsinh(slopes))

    def decode(self, point: Array) -> tuple[Array, float]:
        """The value at these coordinates, and their log-density up to a constant."""
        m = len(self.scale)
        roots, factor = point[:m], np.eye(m)
        factor[self._below] = np.sinh(point[m:])
        own = roots * abs(roots) / np.sqrt((factor**2).sum(axis=1))
        factor *= own[:, None]
        value = factor @ factor.T * self.scale * self.scale[:, None]
        if not (own >= self._least).all():
            return value, -math.inf
        if self.is_diagonal:
            return value, (np.log(roots) - (_TAIL + 1) / 2 * np.log1p(roots**4 / _TAIL)).sum()
        jacobian = ((m + 1) * np.log(own) - np.log(roots)).sum() + np.log(np.cosh(point[m:])).sum()
        return value, _log_density(factor) + jacobian

    def log_density(self, value: Array) -> float:
        """Of a full covariance's cells, up to a constant."""
        return _log_density(np.linalg.cholesky(value) / self.scale[:, None])

    def redraw(self, value: Array, residuals: Array, rng: np.random.Generator) -> Array:
        """A Gibbs step from `value`, given rows of the noise."""
        m, residuals = len(self.scale), residuals / self.scale
        joined, current = 1 if self.is_diagonal else m, value / self.scale / self.scale[:, None]
        rates = _TAIL * np.linalg.inv(current).diagonal() + 1
        strengths = 2 * _TAIL * rng.standard_gamma((_TAIL + joined) / 2, m) / rates
        scatter = residuals.T @ residuals + np.diag(strengths)
        freedom = _TAIL + joined - 1 + len(residuals)
        if self.is_diagonal:
            factor = np.diag(np.sqrt(scatter.diagonal() / rng.chisquare(freedom, m)))
        else:
            factor = inverse_wishart_root(freedom, scatter, rng)
        if not (factor.diagonal() >= self._least).all():
            return value
        return factor @ factor.T * self.scale * self.scale[:, None]


Prior = NormalPrior | NoisePrior


def _log_density(factor: Array) -> float:
    """Of a covariance at unit scales, from its Cholesky factor."""
    m, precisions = len(factor), (np.linalg.inv(factor) ** 2).sum(axis=0)
    tails = (_TAIL + m) / 2 * np.log1p(_TAIL * precisions)
    return -float(((_TAIL + 2 * m) * np.log(factor.diagonal()) + tails).sum())


def stated_priors(prior: Any, names: Collection[str]) -> Mapping[str, Any]:
    """The `prior` argument, which may name only what is sampled."""
    if not names:
        raise ValueError("Every parameter is fixed. For paths of the state, use sample_states.")
    return given.named_values(prior, names, "prior")
