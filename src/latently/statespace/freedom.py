"""Which of a linear model's parameters are learned, and the coordinates that they move in."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently.distributions.gaussian.ellipsoids import heights, raised_to_floor
from latently.inference.domains import Domain, Real
from latently.inference.kalman.system import is_diagonal, root
from latently.statespace.parameters import COVARIANCES, Parameters
from latently.statespace.results import spreads


class Coefficients(Real):
    """Any numbers."""

    def slope(self, coordinates: Array, gradient: Array) -> Array:
        """A gradient by the value, as one by the coordinates."""
        return (gradient.reshape(self.shape) * self.scale).ravel()


class Covariances(Domain):
    """Covariances above diag(`floor`), by symmetric square roots, which reach singular ones too."""

    def __init__(self, scale: Array, diagonal: bool, floor: Any = 0.0) -> None:
        super().__init__(scale.shape * 2, np.outer(scale, scale))
        self._cells = (np.eye if diagonal else np.tri)(len(scale), dtype=bool)
        self._floor = floor * np.eye(len(scale))

    @property
    def n_free(self) -> int:
        return int(np.count_nonzero(self._cells))

    @property
    def n_coordinates(self) -> int:
        return self.n_free

    def encode(self, value: Any) -> Array:
        above = (value - self._floor) / self.scale
        if self.n_free == len(above):
            return np.sqrt(np.maximum(above.diagonal(), 0.0))
        values, vectors = np.linalg.eigh(above)
        return (vectors * np.sqrt(np.maximum(values, 0.0)) @ vectors.T)[self._cells]

    def _half(self, coordinates: Array) -> Array:
        half = np.zeros(self.shape)
        half[self._cells] = half.T[self._cells] = coordinates
        return half

    def decode(self, coordinates: Array) -> Any:
        half = self._half(coordinates)
        return half.T @ half * self.scale + self._floor

    def slope(self, coordinates: Array, gradient: Array) -> Array:
        """A symmetric gradient by the value, as one by the coordinates."""
        product = self._half(coordinates) @ (gradient * self.scale)
        return ((product + product.T) * (2 - np.eye(len(product))))[self._cells]


@dataclass(frozen=True)
class Freedom:
    """The names of the parameters to learn, and of the covariances to keep diagonal."""

    free: tuple[str, ...]
    diagonal: Collection[str] = ()
    tied: bool = False  # whether `initial_cov` is the covariance of a step's noise

    def domains(
        self, start: Parameters, outputs: Array, inputs: Array, floor: Any = 0.0
    ) -> dict[str, Coefficients | Covariances]:
        """The free parameters' domains, in units from the start and the data's spreads."""
        shocks = start.shocks.reshape(-1, *start.shocks.shape[-2:])[-1]
        noise = nonzero(spreads(start.transition_cov).reshape(-1, shocks.shape[0])[-1])
        state = nonzero(np.linalg.norm(shocks, axis=0))
        scales = {
            "transition": state[:, None] / state,
            "observation": outputs[:, None] / state,
            "transition_cov": noise,
            "observation_cov": outputs,
            "initial_mean": state,
            "initial_cov": state,
            "control": state[:, None] / nonzero(inputs),
            "transition_offset": state,
            "observation_offset": outputs,
        }
        return {
            name: Covariances(
                scales[name], name in self.diagonal, floor if name == "observation_cov" else 0.0
            )
            if name in COVARIANCES
            else Coefficients(scales[name].shape, scales[name])
            for name in self.free
        }

    def count(self, params: Parameters) -> int:
        """The free values, less those that only choose the state's basis and origin."""
        n, free = params.n_states, set(self.free)
        domains = self.domains(params, np.ones(params.n_outputs), np.ones(params.n_inputs))
        total = sum(domain.n_free for domain in domains.values())
        in_basis = params.values.keys() - {"observation_cov", "observation_offset"}
        r, loading = params.transition_cov.shape[-1], params.noise_loading
        if loading is not None and loading.ndim == 2 and np.linalg.matrix_rank(loading) == r:
            in_basis.remove("noise_loading")  # it only makes a basis keep its r directions
        if free >= in_basis - ({"initial_cov"} if self.tied else set()):
            sizes = {"transition_cov": r, "initial_cov": n}
            pinned = (sizes[name] for name in sizes.keys() & free & set(self.diagonal))
            total -= n * n - r * (n - r) - sum(size * (size - 1) // 2 for size in pinned)
        return total - n * (free >= {"transition_offset", "observation_offset", "initial_mean"})


def nonzero(scales: Array) -> Array:
    """Typical sizes, with the largest standing in for those that are zero."""
    return np.where(scales > 0, scales, scales.max(initial=0.0) or 1.0)


def semi_definite(cov: Array) -> Array:
    """A computed covariance, rid of the rounding that leaves it lopsided or slightly negative."""
    loadings = root(cov / 2 + cov.T / 2)
    return loadings.T @ loadings


def with_floor(values: Mapping[str, Array], floor: Array) -> dict[str, Array]:
    """The parameters, with any observation noise among them no lower than the floor."""
    noise = values.get("observation_cov")
    if noise is not None and is_diagonal(noise):
        return {**values, "observation_cov": np.diag(np.maximum(noise.diagonal(), floor))}
    if noise is None or heights(noise[None], floor).min() >= 1:
        return dict(values)
    return {**values, "observation_cov": raised_to_floor(noise[None], floor)[0]}
