"""Filtering one row at a time."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.errors import ImpossibleEvidenceError, listing
from latently._core.scatter import aligned_zeros
from latently._core.schema import Schema
from latently._core.simd import padded
from latently._core.timing import Timing, cells_by_name
from latently.inference.kalman import loops
from latently.inference.kalman.passes import (
    Records,
    as_input,
    forward_scratch,
    sizes_of,
    with_infinities,
)
from latently.inference.kalman.system import System
from latently.statespace.given import Sizes, checked, named_values, shaped
from latently.statespace.parameters import OF_OUTPUTS, OF_TRANSITIONS, Parameters
from latently.statespace.results import RunawayError, States

_NEVER = 2**62


class Tracker:
    """A Kalman filter that is fed a row at a time. A model's `tracker()` makes one.

    Attributes
    ----------
    n_steps : int
        The steps taken, those of any `past` included.
    log_likelihood : float
        The total for the rows given to `update`.

    Examples
    --------
    >>> import latently as lt
    >>> tracker = lt.StateSpaceModel.from_params(
    ...     transition=1, observation=1, transition_cov=1, observation_cov=1, initial_cov=1
    ... ).tracker()
    >>> [tracker.update(y).mean.round(3).item() for y in (1, 2, None)]
    [0.5, 1.4, 1.4]
    """

    def __init__(
        self,
        params: Parameters,
        schema: Schema,
        timing: Timing,
        state: Array,
        n_steps: int = 0,
        last_time: Any = None,
        credit: float = 0.0,
    ) -> None:
        self.n_steps, self.log_likelihood, self._credit = n_steps, 0.0, credit
        self._schema, self._timing, self._last_time = schema, timing, last_time
        self._states, names = state[None].copy(), schema.names
        self._last_step = min(map(len, params.varying.values()), default=_NEVER)
        self._params = params.spanning(0, self._last_step)
        self._system = self._params.system()
        n_sources = params.transition_cov.shape[-1] + len(names)  # as any step's system may have
        widest = System.blank(params.n_states, len(names), 0, n_sources, 0)
        self._scratch = forward_scratch(widest, params.n_states, len(names))
        self._sizes = sizes_of(params.n_states, len(names))
        self._records = tuple(Records.empty(1, params.n_states, 0))
        self._y, self._u = np.empty((1, len(names))), np.zeros((1, params.n_inputs))
        self._bounds = np.array([0, _NEVER])

    @property
    def state(self) -> States:
        """The state's `mean` (n,) and `cov` (n, n) after the last update."""
        state = self._states[0]
        n = state.shape[1]
        loadings = state[:n]
        cov = np.dot(loadings.T, loadings)
        if state[n + 2, 0]:
            cov = with_infinities(cov, loadings * state[n + 1, :, None])
        return States(state[n].copy(), cov)

    def update(self, row: Any = None, controls: Any = None, **matrices: Any) -> States:
        """Move one step on, take in its row, and return the state.

        Parameters
        ----------
        row : vector, mapping by column name, frame of one row, or None
            None and NaN are missing, so `update()` only predicts. If it has the fit's column of
            times, the steps that it skips are gaps.
        controls : vector, optional
            The inputs that drive this move.
        **matrices
            Parameters for this step alone, such as the `transition` for an unusual interval, or a
            regression's inputs as the `observation`.
        """
        time, count = self._timing.steps_to(row, self._last_time, self._schema)
        step = self.n_steps + count - 1
        if step >= self._last_step:
            raise ValueError(f"The model's matrices vary over {self._last_step} steps only.")
        self._take(row, controls)
        system = self._with(matrices, step) if matrices else self._system
        scratch, states = self._scratch, self._states.copy()
        if count > 1:
            self._skip(states, count - 1)
        self._bounds[0], data = -step, (as_input(self._y), as_input(self._u), self._bounds)
        score = loops.forward(
            self._sizes, data, tuple(system), states, scratch, self._records, 0, 1
        )
        if not math.isfinite(score):
            if np.isinf(self._y).any():
                raise ValueError(f"The observation holds infinity at step {step}.")
            if math.isnan(score):
                raise RunawayError
            raise ImpossibleEvidenceError(f"The model gives step {step} probability zero.")
        self._states, self.n_steps, self._last_time = states, step + 1, time
        self.log_likelihood, self._credit = self.log_likelihood + score + self._credit, 0.0
        return self.state

    def _skip(self, states: Array, count: int) -> None:
        if self._u.size:
            raise ValueError(f"Every step needs controls, but {count:,} were skipped.")
        blanks, inputs = np.full((count, self._y.size), np.nan), np.empty((count, 0))
        data = as_input(blanks), as_input(inputs), np.array([-self.n_steps, _NEVER])
        system = tuple(self._system)
        loops.forward(self._sizes, data, system, states, self._scratch, self._records, 0, count)

    def _take(self, y: Any, controls: Any) -> None:
        if (cells := cells_by_name(y)) is not None:
            y = self._in_order(cells)
        self._y[0] = np.nan if y is None else _vector("The observation", y, self._y.size)
        if controls is not None or (self._u.size and self.n_steps):
            inputs = _vector("controls", () if controls is None else controls, self._u.size)
            if not np.isfinite(inputs).all():
                raise ValueError(f"controls must be finite; got {controls!r}.")
            self._u[0] = inputs

    def _in_order(self, cells: Mapping[Hashable, Any]) -> list[Any]:
        """The cells of the model's columns. A model without names takes any, by place."""
        names = self._schema.names
        if not (absent := [name for name in names if name not in cells]):
            return [cells[name] for name in names]
        if list(names) != list(range(len(cells))):
            raise ValueError(f"The observation lacks {listing(absent)}. Give None for a gap.")
        return list(cells.values())

    def _with(self, matrices: Mapping[str, Any], step: int) -> System:
        """This step's system. Matrices that the quick way doubts go through the model's checks."""
        params, (sizes, shapes, usual, system, scratch) = self._params, self._room
        if not matrices.keys() <= usual.keys():
            named_values(matrices, tuple(usual), "update")
        now: dict[str, Any] = {name: stack[step].copy() for name, stack in params.varying.items()}
        for name, value in matrices.items():
            if value is not None:
                now[name] = shaped(name, value, shapes[name])
                if now[name].shape != shapes[name]:
                    raise ValueError(f"update takes {name!r} for one step only.")
        # A first step makes no move, and a diffuse state needs its transition cleared of rounding.
        if step and not self._states[0, -1, 0]:
            rank = loops.revise(tuple((usual | now).values()), system[:3], scratch)
            if rank >= 0:
                return System(*system[:3], rank < sizes.p)
        own: dict[str, Any] = checked(now, sizes)
        return replace(params, **own).system()

    @cached_property
    def _room(self) -> tuple[Sizes, dict[str, Any], dict[str, Array], System, Array]:
        """What `loops.revise` needs, with the model's own matrices in its order."""
        params = self._params
        sizes = Sizes(params.n_states, self._y.size, params.transition_cov.shape[-1], self._u.size)
        (n, p, r, k), shapes = sizes, sizes.shapes
        usual = {name: np.zeros(shapes[name]) for name in OF_TRANSITIONS + OF_OUTPUTS}
        usual["noise_loading"] = np.empty((0, r))
        for name in usual.keys() & params.values.keys() - params.varying.keys():
            usual[name] = getattr(params, name).copy()
        system = System.blank(n, p, k, r + p, 2)
        grams = aligned_zeros(2, padded(p + n, loops.TILE), system.moves.shape[2])
        scratch = aligned_zeros(2, max(r, p), padded(max(r, p)))
        return sizes, shapes, usual, system._replace(grams=grams), scratch


def _vector(name: str, value: Any, size: int) -> Array:
    try:
        vector = np.asarray(value, dtype=np.float64)
    except TypeError:  # pandas has a missing value of its own
        import pandas as pd

        vector = pd.Series(value, dtype="Float64").to_numpy(np.float64, na_value=np.nan)
    if vector.size != size:
        raise ValueError(f"{name} must hold {size} number(s); got {vector.size}.")
    return vector.ravel()
