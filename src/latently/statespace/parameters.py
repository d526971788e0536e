"""The matrices of a linear model, and how they line up with the steps of its sequences."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently.inference.kalman.passes import Pass, Series
from latently.inference.kalman.system import System, initial_state, linear_system, root
from latently.statespace.diffuse import Opening, Sight
from latently.statespace.reduced import LEAST_OUTPUTS, Reduced, reduced

OF_TRANSITIONS = ("transition", "transition_cov", "noise_loading", "control", "transition_offset")
OF_OUTPUTS = ("observation", "observation_cov", "observation_offset")
COVARIANCES = ("transition_cov", "observation_cov", "initial_cov")
OF_START = ("initial_mean", "initial_cov")
COEFFICIENTS = {  # of the regression that has each noise
    "initial_cov": ("initial_mean",),
    "transition_cov": ("transition", "control", "transition_offset"),
    "observation_cov": ("observation", "observation_offset"),
}


def varies(name: str, value: Array | None) -> bool:
    """Whether a parameter has a leading axis of steps."""
    return value is not None and value.ndim > (1 if name.endswith(("offset", "mean")) else 2)


@dataclass(frozen=True)
class Parameters:
    """Checked matrices. Optional ones are None, and a diffuse state has an infinite variance."""

    transition: Array
    observation: Array
    transition_cov: Array
    observation_cov: Array
    initial_mean: Array
    initial_cov: Array
    noise_loading: Array | None = None
    control: Array | None = None
    transition_offset: Array | None = None
    observation_offset: Array | None = None

    @property
    def n_states(self) -> int:
        return len(self.initial_mean)

    @property
    def n_outputs(self) -> int:
        return self.observation.shape[-2]

    @property
    def n_inputs(self) -> int:
        return 0 if self.control is None else self.control.shape[-1]

    @property
    def values(self) -> dict[str, Array]:
        """The parameters that the model has, by name."""
        named = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return {name: value for name, value in named if value is not None}

    @cached_property
    def varying(self) -> dict[str, Array]:
        """Those that vary with time."""
        return {name: value for name, value in self.values.items() if varies(name, value)}

    @property
    def effects(self) -> Array:
        """[A, B, b] side by side, which multiply [x, u, 1]."""
        offset = self.transition_offset
        parts = [self.transition, *([] if self.control is None else [self.control])]
        parts.append(np.zeros((self.n_states, 1)) if offset is None else offset[..., None])
        steps = max(part.shape[:-2] for part in parts)
        if steps:
            parts = [np.broadcast_to(part, (*steps, *part.shape[-2:])) for part in parts]
        return np.concatenate(parts, axis=-1)

    @property
    def shocks(self) -> Array:
        """The state's loadings on the standard normal sources of a step's noise."""
        shocks = root(self.transition_cov)
        return shocks if self.noise_loading is None else shocks @ self.noise_loading.mT

    @property
    def offset(self) -> Array:
        """That of the outputs, even if it is zero."""
        offset = self.observation_offset
        return np.zeros(self.n_outputs) if offset is None else offset

    def spanning(self, n_steps: int, ahead: int = 0) -> "Parameters":
        """With one entry of each varying matrix for each step, and for `ahead` steps more."""
        stacks: dict[str, Any] = {}
        for name, stack in self.varying.items():
            if name in OF_TRANSITIONS and len(stack) == n_steps - 1 and not ahead:
                stack = np.concatenate([stack[:1], stack])
            if len(stack) < n_steps + ahead:
                raise ValueError(
                    f"{name} varies over {len(stack)} steps, but {n_steps + ahead} are needed."
                )
            stacks[name] = stack[: n_steps + ahead]
        return replace(self, **stacks) if stacks else self

    def over(self, series: Series) -> "Parameters":
        """`spanning` the longest of these sequences."""
        return self.spanning(int(np.diff(series.bounds).max())) if self.varying else self

    def at(self, series: Series, steps: Array) -> "Parameters":
        """With one entry of each varying matrix for each of these steps of the series."""
        stacks: dict[str, Any] = self.over(series).varying
        if not stacks:
            return self
        places = steps - series.bounds[series.bounds.searchsorted(steps, side="right") - 1]
        return replace(self, **{name: stack[places] for name, stack in stacks.items()})

    def system(self) -> System:
        """The layout for the recursions. Varying matrices must already span the same steps."""
        moving = [len(stack) for name, stack in self.varying.items() if name in OF_TRANSITIONS]
        size = self.n_states
        cells = 16 * (size + self.n_outputs + 4) ** 2 + 4 * max(moving, default=0) * size**2
        fits_in_memory(cells, "The model's matrices", "Use fewer states, columns or steps.")
        shocks = self.shocks
        shocks = shocks[shocks.any(axis=1)] if shocks.ndim == 2 else shocks
        errors = root(self.observation_cov)
        effects = self.effects
        # A rotation's cos(π/2) is 6e-17, through which a diffuse state would count as seen.
        is_tiny = (effects[..., :size] != 0) & (abs(effects[..., :size]) < 4e-15)
        effects[..., :size][is_tiny & is_tiny.mT] = 0.0
        return linear_system(effects, shocks, self.observation, self.offset, errors)

    kept_system = cached_property(system)

    def opening(self, series: Series | None) -> Opening:
        """The start of these sequences or, without them, of rows that are yet to come."""
        exact = self._exact_opening
        if not self.sight.can_blur:
            return exact
        return self.sight.stand_in(exact.state, self._noise, series) or exact

    @cached_property
    def sight(self) -> Sight:
        return Sight(self.transition, self.observation, np.isinf(self.initial_cov.diagonal()))

    @cached_property
    def _noise(self) -> Array:
        """The most that a step's noise moves each output, roughly."""
        reach = abs(self.observation).reshape(-1, self.n_outputs, self.n_states).max(axis=0)
        moved = (self.shocks**2).sum(axis=-2) @ reach.T**2
        return np.sqrt(np.vstack([moved, self.observation_cov.diagonal(0, -2, -1)]).max(axis=0))

    @cached_property
    def _exact_opening(self) -> Opening:
        return Opening(initial_state(self.initial_mean, self.initial_cov))

    def start(self, series: Series, level: int = 0, n_jobs: int | None = 1) -> Pass:
        """A pass over the series, ready to run."""
        if few := self._reduced(series):
            outputs = {"observation": few.observation, "observation_cov": np.eye(self.n_states)}
            system = replace(self.over(series), **outputs, observation_offset=None).system()
            start = self._exact_opening.state
            return Pass(system, start, few.series, level, n_jobs, step_credits=few.credits)
        return self.opening(series).run_over(self.over(series).kept_system, series, level, n_jobs)

    def _reduced(self, series: Series) -> Reduced | None:
        """Not under a diffuse start, which rounding in the few outputs could seem to fix."""
        if self.n_outputs < LEAST_OUTPUTS or self.sight.flat.any():
            return None
        own = self.over(series)
        return reduced(own.observation, own.offset, own.observation_cov, series)

    def signal(self, mean: Array) -> Array:
        """The outputs, less their noise, for states (T, n)."""
        return apply(self.observation, mean) + self.offset


def apply(matrices: Array, rows: Array) -> Array:
    """One matrix times every row, or each of a stack times its own row."""
    return rows @ matrices.T if matrices.ndim == 2 else np.einsum("tij,tj->ti", matrices, rows)
