"""What follows from each draw of a linear model's parameters: states, gaps and new data."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core import containers
from latently._core.arrays import Array
from latently._core.checks import fits_in_memory, whole_number
from latently._core.schema import Schema
from latently.inference.chains import Schedule
from latently.inference.kalman.passes import Series
from latently.statespace.collapsed import Values
from latently.statespace.conditionals import draw_latents
from latently.statespace.controls import control_values
from latently.statespace.estimator import extended
from latently.statespace.parameters import Parameters
from latently.statespace.reading import Training
from latently.statespace.results import refuse_overflow

Build = Callable[[Values], Parameters]
LATENT = ("states", "missing")


def check_room_for_latents(training: Training, n_states: int, schedule: Schedule) -> None:
    """Refuse, before any chain runs, to keep more states than memory holds."""
    count, y = schedule.n_chains * schedule.n_draws, training.series.y
    size = len(y) * n_states + int(np.isnan(y).sum())
    fits_in_memory(2 * count * size, f"{count:,} paths of the state", "Take fewer draws.")


def latent_draws(
    build: Build, draws: Mapping[str, Array], training: Training, rng: np.random.Generator
) -> dict[str, Array]:
    """For each draw, the state at each of the caller's rows, and their missing cells in order."""
    series, by_row = training.series, training.steps.arrangement.by_row
    gaps, shape = by_row(np.isnan(series.y)), next(iter(draws.values())).shape[:2]
    kept: dict[str, Array] = {}
    for place in np.ndindex(shape):
        states, rows = _completed(build({name: v[place] for name, v in draws.items()}), series, rng)
        for name, value in zip(LATENT, (by_row(states), by_row(rows)[gaps]), strict=True):
            if name not in kept:
                kept[name] = np.empty(shape + value.shape)
            kept[name][place] = value
    return kept


def _completed(params: Parameters, series: Series, rng: np.random.Generator) -> tuple[Array, Array]:
    states, errors = draw_latents(params, series, rng)
    return states, params.at(series, np.arange(len(states))).signal(states) + errors


@dataclass(frozen=True)
class Predictive:
    """New rows like those of the last training sequence, for `Posterior.sample_predictive`."""

    build: Build
    series: Series
    schema: Schema
    control_columns: tuple[Hashable, ...]

    @classmethod
    def of(cls, build: Build, training: Training) -> "Predictive":
        count = len(training.series.bounds) - 1
        last = Series(*map(np.copy, training.series.part(range(count - 1, count))))
        return cls(
            build, last, training.steps.table.schema, training.remembered["_control_columns"]
        )

    def __call__(
        self,
        values: Values,
        rng: np.random.Generator,
        n_samples: int | None = None,
        *,
        ahead: bool = False,
        controls: Any = None,
    ) -> Any:
        params, series = self.build(values), self.series
        count = len(series.y) if n_samples is None else whole_number("n_samples", n_samples)
        inputs = self._inputs(controls, count, ahead)
        if ahead:
            series = extended(series, inputs[None])[0]
        else:
            # A vague start would put a fresh series anywhere, so it starts as the observed one did.
            first = draw_latents(params, series, rng)[0][0]
            params = replace(params, initial_mean=first, initial_cov=np.zeros((len(first),) * 2))
            series = Series(
                np.full((count, params.n_outputs), np.nan), inputs, np.array([0, count])
            )
        with np.errstate(over="ignore", invalid="ignore"):
            rows = _completed(params, series, rng)[1][-count:]
        refuse_overflow(rows)
        return containers.new_rows(self.schema, rows)

    def _inputs(self, controls: Any, count: int, ahead: bool) -> Array:
        known = self.series.inputs
        if controls is not None:
            inputs = control_values(controls, self.control_columns)
        else:
            inputs = known[:count] if known.size and not ahead else np.empty((count, 0))
        if inputs.shape != (count, known.shape[1]) or not np.isfinite(inputs).all():
            raise ValueError(f"controls must be {count} finite rows of {known.shape[1]} column(s).")
        return inputs
