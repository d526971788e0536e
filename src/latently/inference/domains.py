"""The sets in which parameters lie.

From a parameter's domain follow its checks, its number of free values, and the unit-free,
unconstrained coordinates in which EM is extrapolated.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently._core.devices import to_host
from latently._core.softmax import normalised

_ROUNDING = 1e-4  # how far from 1 typed-in probabilities may sum
_TINY = 1e-300
_EDGE, _NUDGE = 1e-9, 1e-6


class Domain:
    """Arrays of one shape, of any finite numbers. `scale` gives their units."""

    requirement = "finite"

    def __init__(self, shape: tuple[int, ...], scale: Any = 1.0) -> None:
        self.shape, self.scale = shape, scale

    @property
    def n_free(self) -> int:
        """The number of values that can vary independently."""
        return math.prod(self.shape)

    @cached_property
    def n_coordinates(self) -> int:
        """The length of `encode`'s result."""
        return math.prod(self.shape)

    def check(self, name: str, value: Any) -> Any:
        """A fresh array of the caller's value, which must lie in the domain."""
        try:
            array = np.array(to_host(value), dtype=np.float64, order="C")
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numbers of shape {self.shape}.") from None
        if array.shape != self.shape:
            # Axes of length one may be left out: one column's rates, one component's mean.
            if array.ndim > len(self.shape) or _long_axes(array.shape) != _long_axes(self.shape):
                raise ValueError(f"{name} must have shape {self.shape}; got {array.shape}.")
            array = array.reshape(self.shape)
        if not (everywhere(np.isfinite(array)) and self._holds(array)):
            raise self._refusal(name, array)
        return array

    def _refusal(self, name: str, array: Array) -> ValueError:
        shown = " ".join(np.array2string(array, threshold=20, separator=", ").split())
        return ValueError(f"{name} must be {self.requirement}; got {shown}.")

    def _holds(self, array: Array) -> bool:
        return True

    def encode(self, value: Any) -> Array:
        """The value's coordinates, as a vector."""
        return np.divide(value, self.scale).ravel()

    def decode(self, coordinates: Array) -> Any:
        """The value at these coordinates. Any finite vector gives one."""
        return coordinates.reshape(self.shape) * self.scale

    def soften(self, value: Any, amount: float) -> Any:
        """The value moved a little off the domain's edge, which EM could never leave."""
        return value


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


class Real(Domain):
    """Any finite numbers."""


class Positive(Domain):
    """Numbers above zero."""

    requirement = "finite and positive"

    def _holds(self, array: Array) -> bool:
        return everywhere(array > 0)

    def encode(self, value: Any) -> Array:
        return np.log(np.maximum(value, _TINY)).ravel()

    def decode(self, coordinates: Array) -> Any:
        return np.exp(np.minimum(np.maximum(coordinates, -690.0), 690.0)).reshape(self.shape)


class NonNegative(Domain):
    """Numbers from zero up. Square roots bring zero within reach, where logarithms do not."""

    requirement = "finite and not negative"

    def _holds(self, array: Array) -> bool:
        return everywhere(array >= 0)

    def encode(self, value: Any) -> Array:
        return np.sqrt(value / self.scale).ravel()

    def decode(self, coordinates: Array) -> Any:
        return coordinates.reshape(self.shape) ** 2 * self.scale

    def soften(self, value: Any, amount: float) -> Any:
        return value + amount * self.scale


class Probability(Domain):
    """Numbers from 0 to 1."""

    requirement = "between 0 and 1"

    def _holds(self, array: Array) -> bool:
        return everywhere((array >= 0) & (array <= 1))

    def encode(self, value: Any) -> Array:
        return np.arcsin(np.sqrt(value)).ravel()

    def decode(self, coordinates: Array) -> Any:
        return np.sin(coordinates.reshape(self.shape)) ** 2

    def soften(self, value: Any, amount: float) -> Any:
        return (value + amount / 2) / (1 + amount)


class Simplex(NonNegative):
    """Probabilities that sum to 1 along the last axis."""

    requirement = "probabilities that sum to 1"

    @property
    def n_free(self) -> int:
        return math.prod(self.shape[:-1]) * (self.shape[-1] - 1)

    def check(self, name: str, value: Any) -> Any:
        array = super().check(name, value)
        worst = np.maximum.reduce(abs(np.add.reduce(array, -1) - 1), None, initial=0.0)
        if worst > _ROUNDING:
            raise self._refusal(name, array)
        return array if worst <= 1e-14 else normalised(array)

    def encode(self, value: Any) -> Array:
        return np.sqrt(value).ravel()

    def decode(self, coordinates: Array) -> Any:
        return normalised(np.square(coordinates).reshape(self.shape), 1 / self.shape[-1])

    def soften(self, value: Any, amount: float) -> Any:
        return (value + amount / self.shape[-1]) / (1 + amount)


class PositiveDefinite(Domain):
    """Symmetric positive definite matrices on the last two axes. `scale` has a value a column."""

    requirement = "symmetric and positive definite"

    @property
    def n_free(self) -> int:
        return math.prod(self.shape[:-1]) * (self.shape[-1] + 1) // 2

    def _holds(self, array: Array) -> bool:
        try:
            np.linalg.cholesky(array)
        except np.linalg.LinAlgError:
            return False
        spread = np.sqrt(np.diagonal(array, axis1=-2, axis2=-1))
        return bool(
            (abs(array - array.mT) <= 1e-5 * spread[..., None] * spread[..., None, :]).all()
        )

    def encode(self, value: Any) -> Array:
        factor = np.divide(np.linalg.cholesky(value), self._row_scales, order="C")
        diagonal = self._diagonals(factor)
        np.log(diagonal, out=diagonal)
        return factor.ravel()

    def decode(self, coordinates: Array) -> Any:
        factor = coordinates.reshape(self.shape).copy()
        diagonal = self._diagonals(factor)
        np.exp(np.minimum(diagonal, 30.0), out=diagonal)
        factor *= self._row_scales
        return factor @ factor.mT

    @cached_property
    def _row_scales(self) -> Array:
        return np.reshape(self.scale, (-1, 1))

    def _diagonals(self, matrices: Array) -> Array:
        """A view that can be written to, of matrices in C order."""
        size = self.shape[-1]
        return matrices.reshape(-1, size * size)[:, :: size + 1]


class ListOf(Domain):
    """A list with an array from each of several domains. A list of one may be given bare."""

    def __init__(self, parts: Sequence[Domain]) -> None:
        super().__init__(())
        self.parts = dict(enumerate(parts))

    @property
    def n_free(self) -> int:
        return sum(part.n_free for part in self.parts.values())

    @cached_property
    def n_coordinates(self) -> int:
        return sum(part.n_coordinates for part in self.parts.values())

    def check(self, name: str, value: Any) -> Any:
        if len(self.parts) == 1 and np.ndim(value[0]) < len(self.parts[0].shape):
            value = [value]
        if len(value) != len(self.parts):
            raise ValueError(f"{name} must be a list of {len(self.parts)}; got {len(value)}.")
        return [part.check(f"{name}[{i}]", value[i]) for i, part in self.parts.items()]

    def encode(self, value: Any) -> Array:
        return encode(self.parts, value)

    def decode(self, coordinates: Array) -> Any:
        return list(decode(self.parts, coordinates).values())

    def soften(self, value: Any, amount: float) -> Any:
        return [part.soften(value[i], amount) for i, part in self.parts.items()]


class Constant(Domain):
    """One value, which a setting gives."""

    n_free = n_coordinates = 0

    def __init__(self, shape: tuple[int, ...], value: Any) -> None:
        super().__init__(shape)
        self.value = np.full(shape, value, dtype=np.float64)
        self.requirement = f"{value}, as the family's setting says"

    def _holds(self, array: Array) -> bool:
        return np.array_equal(array, self.value)

    def encode(self, value: Any) -> Array:
        return np.empty(0)

    def decode(self, coordinates: Array) -> Any:
        return self.value


def off_edges(
    domains: Mapping[str, Domain], values: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """An earlier fit as a start: probabilities that it drove to zero get a chance on the new data.

    Those that `given` has at zero stay there.
    """
    start = dict(values)
    for name, domain in domains.items():
        if isinstance(domain, ListOf | NonNegative | Probability):
            parts = values[name] if isinstance(domain, ListOf) else [values[name]]
            if min(np.minimum(part, abs(1 - part)).min() for part in parts) < _EDGE:
                start[name] = domain.soften(values[name], _NUDGE)
        if isinstance(domain, Simplex) and name in given:
            kept = start[name] * (domain.check(name, given[name]) > 0)
            start[name] = kept / kept.sum(axis=-1, keepdims=True)
    return start


def encode(domains: Mapping[Any, Domain], values: Any) -> Array:
    """The coordinates of several named values, end to end."""
    return np.concatenate([domain.encode(values[name]) for name, domain in domains.items()])


def decode(domains: Mapping[Any, Domain], coordinates: Array) -> dict[Any, Any]:
    """The named values at these coordinates."""
    values, start = {}, 0
    for name, domain in domains.items():
        stop = start + domain.n_coordinates
        values[name], start = domain.decode(coordinates[start:stop]), stop
    return values
