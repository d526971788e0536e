"""The free hyperparameters as a vector of logarithms, with bounds and starts that suit the data."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.gp.kernels import Elementary, Kernel, Product, Radial, Sum
from latently.gp.solver import Evidence, Objective

# How far below and above its typical value a hyperparameter may go, as powers of ten.
_RANGES = {"length_scale": (-7, 5), "noise_variance": (-9, 3)}
_OTHER_RANGE = (-5, 5)
# Beyond these the evidence is often flat, so that a search which starts there cannot come back.
_LIVELY_RANGES = {"variance": (-4, 7), "length_scale": (-7, 1.3), "noise_variance": (-4, 3)}
_LIVELY_SPREAD = math.log(3)  # between the length scales of one kernel
_NOISE_SHARE = 0.1
_GRID_STEP = 0.5
_FLAT = 8.0  # in logs, over the typical; a longer length scale ends wherever rounding leaves it


@dataclass(frozen=True)
class Space:
    """A kernel and a noise variance, and which of their values are free."""

    kernel: Kernel
    noise: Any = 0.0
    frees_noise: bool = False
    frees_kernel: bool = True

    @cached_property
    def is_free(self) -> Array:
        by_part = [part.is_free & self.frees_kernel for part in self.kernel.parts]
        return np.concatenate([*by_part, [self.frees_noise]])

    @cached_property
    def _values(self) -> Array:
        noise = self.noise if self.frees_noise else 1.0
        return np.concatenate([*(part.values for part in self.kernel.parts), [noise]])

    @cached_property
    def owners(self) -> list[tuple[Elementary | None, str]]:
        """For each entry of `theta`, the kernel that it belongs to, if any, and its name."""
        every = [(part, name) for part in self.kernel.parts for name in part.names]
        return list(itertools.compress([*every, (None, "noise_variance")], self.is_free))

    @property
    def theta(self) -> Array:
        """The logarithms of the free values."""
        return np.log(self._values[self.is_free])

    def at(self, theta: Array) -> "Space":
        """The same space, at another point."""
        if not len(theta):
            return self
        values, start = self._values.copy(), 0
        values[self.is_free] = np.exp(theta)

        def moved(part: Elementary) -> Elementary:
            nonlocal start
            first, start = start, start + len(part.names)
            return part.with_values(values[first:start])

        noise = float(values[-1]) if self.frees_noise else self.noise
        return Space(self.kernel.with_parts(moved), noise, self.frees_noise, self.frees_kernel)

    def evaluate(self, objective: Objective, theta: Array, order: int) -> Evidence:
        """The evidence at `theta`, with its gradient by `theta`."""
        point = self.at(theta)
        evidence = objective(point.kernel, point.noise, order)
        if evidence.gradient is None:
            return evidence
        free, whole = self.is_free, evidence.curvature
        curvature = None if whole is None else whole[free][:, free]
        return evidence._replace(gradient=evidence.gradient[free], curvature=curvature)

    @cached_property
    def overall_scale(self) -> Array | None:
        """The direction in which all variances grow alike, if they are all free to."""
        if not self.frees_noise and np.any(self.noise):
            return None
        parts = _scaling_parts(self.kernel) if self.frees_kernel else None
        if parts is None:
            return None
        return np.array(
            [
                part is None or (name == "variance" and any(part is other for other in parts))
                for part, name in self.owners
            ],
            dtype=float,
        )


@dataclass(frozen=True)
class Prospect:
    """Where to search: the user's start with its blanks filled, and the data's own scale."""

    space: Space
    typical: Array
    is_blank: Array  # which entries of theta the user left to the data
    headroom: float = 1e7  # how far above its typical value a kernel's variance may go

    @classmethod
    def of(
        cls, kernel: Kernel, X: Array, y: Array, variance: float, frees_kernel: bool
    ) -> "Prospect":
        """For a kernel that explains about this variance of y, and no noise."""
        if not frees_kernel:
            return cls.held(kernel)
        suggestions = iter(_typical_settings(kernel, X, y, variance))
        filled, typical, blank = [], [], []
        for part in kernel.parts:
            settings = next(suggestions, {})
            filled.append(part.with_defaults(settings).with_ones())
            for name in part.hyperparameters:
                value = getattr(filled[-1], name)
                logs = np.log(settings.get(name, value))
                typical.append(
                    np.broadcast_to(logs if np.ndim(value) else logs.mean(), np.size(value))
                )
                blank += [getattr(part, name) is None] * np.size(value)
        space = Space(kernel.with_parts(lambda _: filled.pop(0)))
        free = space.is_free[:-1]
        return cls(space, np.concatenate(typical)[free], np.array(blank)[free])

    @classmethod
    def held(cls, kernel: Kernel, noise: Any = 0.0) -> "Prospect":
        """With nothing to search for, so that the data's scale plays no part."""
        space = Space(kernel.with_parts(Elementary.with_ones), noise, frees_kernel=False)
        return cls(space, np.empty(0), np.empty(0, bool))

    def with_noise(self, noise: Any, variance: float) -> "Prospect":
        """With this noise held, or for None, free to be part of this variance."""
        if noise is not None:
            return replace(self, space=replace(self.space, noise=noise))
        space = replace(self.space, noise=_NOISE_SHARE * variance, frees_noise=True)
        typical = np.append(self.typical, math.log(space.noise))
        return Prospect(space, typical, np.append(self.is_blank, True))

    @cached_property
    def bounds(self) -> Array:
        """The least and the greatest theta, (2, p)."""
        low, high = self._around_typical(_RANGES | {"variance": (-9, math.log10(self.headroom))})
        given = self.space.theta
        bounds = np.array([np.minimum(low, given), np.maximum(high, given)])
        for place, (part, name) in enumerate(self.space.owners):
            if part is not None and name in (part.bounds or {}):
                bounds[:, place] = np.log((part.bounds or {})[name])
        return bounds

    def inside(self, theta: Array) -> Array:
        """The nearest point within the bounds."""
        return theta.clip(*self.bounds)

    def coarse(self, theta: Array) -> Array:
        """A near point on a grid, so that what is chosen by it does not hang on rounding.

        A period stays as it is, as its exact value matters.
        """
        relative = np.minimum(
            theta - self.typical, np.where(self.marks("length_scale"), _FLAT, np.inf)
        )
        on_grid = self.typical + _GRID_STEP * np.round(relative / _GRID_STEP)
        return np.where(self.marks("period"), theta, on_grid)

    def enlivened(self, theta: Array) -> Array:
        """The nearest point at which nothing is switched off."""
        theta = np.clip(theta, *self._around_typical(_LIVELY_RANGES))
        # A few rows take a weak column for a linear one, or miss it. All the rows must judge anew.
        lengths, parts = self.marks("length_scale"), [part for part, _ in self.space.owners]
        for part in self.space.kernel.parts:
            if (own := lengths & [other is part for other in parts]).any():
                relative = (theta - self.typical)[own]
                longest = max(relative.min(), 0.0) + _LIVELY_SPREAD
                theta[own] = self.typical[own] + np.minimum(relative, longest)
        return self.inside(theta)

    def marks(self, name: str) -> Array:
        """Which entries of theta are this hyperparameter. Only radial length scales count."""
        return np.array(
            [
                own == name and (name != "length_scale" or isinstance(part, Radial))
                for part, own in self.space.owners
            ]
        )

    def _around_typical(self, ranges: dict[str, Any]) -> Array:
        powers = np.array([ranges.get(name, _OTHER_RANGE) for _, name in self.space.owners])
        return self.typical + math.log(10) * powers.reshape(-1, 2).T


def _typical_settings(kernel: Kernel, X: Array, y: Array, variance: float) -> list[dict[str, Any]]:
    """Each part's settings, such that the whole kernel has about this variance."""
    if isinstance(kernel, Sum | Product):
        shares = (variance / 2, variance / 2) if isinstance(kernel, Sum) else (variance, 1.0)
        left = _typical_settings(kernel.k1, X, y, shares[0])
        return left + _typical_settings(kernel.k2, X, y, shares[1])
    (part,) = kernel.parts
    settings = part.typical(part.own(X), y)
    return [settings | {"variance": settings["variance"] * variance}]


def _scaling_parts(kernel: Kernel) -> list[Elementary] | None:
    """Parts with free variances that, scaled alike, scale the whole kernel."""
    if isinstance(kernel, Product):
        return _scaling_parts(kernel.k1) or _scaling_parts(kernel.k2)
    if isinstance(kernel, Sum):
        left, right = _scaling_parts(kernel.k1), _scaling_parts(kernel.k2)
        return left and right and left + right
    (part,) = kernel.parts
    return [part] if part.is_free[part.names.index("variance")] else None
