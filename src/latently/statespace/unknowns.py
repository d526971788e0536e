"""A linear model as its sampler sees it: its unknowns, their priors, and where to start."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently.distributions.scales import measure_scales, sample_rows
from latently.inference.kalman.passes import SMOOTHED, Series
from latently.statespace import given
from latently.statespace.basis import pinned
from latently.statespace.collapsed import Values
from latently.statespace.freedom import Freedom, nonzero
from latently.statespace.parameters import COVARIANCES, OF_START, Parameters
from latently.statespace.priors import NoisePrior, NormalPrior, Prior, stated_priors
from latently.statespace.reading import Training
from latently.statespace.starts import Sketch, starting_values

WIDTH = 10.0  # a weak prior's spread, in units of the effect that would account for the data


@dataclass(frozen=True)
class Unknowns:
    """Parameters near the maximum of the likelihood, and priors for those that are not held."""

    params: Parameters
    priors: Mapping[str, Prior]

    @classmethod
    def of(
        cls,
        params: Parameters,
        freedom: Freedom,
        stated: Collection[str],
        training: Training,
        prior: Any,
    ) -> "Unknowns":
        """From a fit, in which the caller gave the `stated` parameters."""
        series, table, sketch = training.series, training.steps.table, Sketch.of(training.series)
        start_is_guessed = np.isfinite(params.initial_cov).all() and not (
            "initial_cov" in freedom.free or "initial_cov" in stated
        )
        first, states = _smoothed(params, series, sketch)
        held = params.values.keys() - {*freedom.free} - ({*OF_START} - {*stated})
        held -= {*OF_START} if np.isinf(params.initial_cov).any() else set()
        params, pins, change = pinned(params, freedom, held, states, sketch.spread)
        first, spread = change @ first, np.sqrt((change @ states @ change.T).diagonal())
        free = freedom.free
        if start_is_guessed:  # these few sequences cannot give their start, so it is left vague
            mean = first if "initial_mean" in free else params.initial_mean
            params = replace(params, initial_mean=mean, initial_cov=np.diag((WIDTH * spread) ** 2))
            free = tuple(name for name in free if name != "initial_mean")
        usual = _usual_priors(params, sketch, first, spread) | dict(stated_priors(prior, free))
        floor = measure_scales(table, sample_rows(table)).floor
        priors: dict[str, Prior] = {}
        for name in free:
            value = getattr(params, name)
            if name in COVARIANCES:
                least = floor if name == "observation_cov" else np.zeros(len(value))
                priors[name] = NoisePrior.of(name, usual[name], name in freedom.diagonal, least)
            else:
                is_free = ~pins.get(name, np.zeros(value.shape, bool))
                priors[name] = NormalPrior.of(name, usual[name], is_free, value)
        return cls(params, priors)

    def build(self, values: Values) -> Parameters:
        """The model with these values."""
        own: dict[str, Any] = {name: values[name] for name in self.priors}
        return replace(self.params, **own)

    def start(self, rng: np.random.Generator) -> Values:
        """The fit with each noise raised at random: off any boundary, and unlike other starts."""
        values = {name: getattr(self.params, name) for name in self.priors}
        for name, prior in self.priors.items():
            if isinstance(prior, NoisePrior):
                sizes = prior.scale * 10 ** rng.uniform(-2, -0.5, len(prior.scale))
                values[name] = values[name] + np.diag(sizes**2 + 2 * prior.floor)
        return values


def _smoothed(params: Parameters, series: Series, sketch: Sketch) -> tuple[Array, Array]:
    """The mean first state, and the states' covariance over time, which is never singular."""
    run = params.start(series, SMOOTHED)
    run.run()
    mean, cov, _ = run.moments()
    moved = mean - mean.mean(axis=0)
    total = moved.T @ moved / len(moved) + cov.mean(axis=0)
    least = (
        1e-6 * total.diagonal()
        + 1e-6 * _step_sizes(replace(params, noise_loading=None), sketch) ** 2
    )
    return mean[series.bounds[:-1]].mean(axis=0), total + np.diag(least)


def _step_sizes(params: Parameters, sketch: Sketch) -> Array:
    """For each source of the state's noise, the size that would alone cause the data's changes."""
    loading = params.noise_loading
    r = params.n_states if loading is None else loading.shape[-1]
    sizes = given.Sizes(params.n_states, params.n_outputs, r, params.n_inputs)
    names = ("transition", "observation", "noise_loading")
    basis = {name: value for name, value in params.values.items() if name in names}
    guess = starting_values(sketch, sizes, basis, np.random.default_rng(0), 0)["transition_cov"]
    return np.sqrt(3 * r * guess.diagonal())


def _usual_priors(
    params: Parameters, sketch: Sketch, first: Array, states: Array
) -> dict[str, Any]:
    """In the form of the `prior` argument, from the states' mean start and their spreads."""
    inputs = nonzero(np.sqrt((sketch.series.inputs**2).mean(axis=0)))
    return {
        "transition": (0.0, WIDTH * states[:, None] / states),
        "observation": (0.0, WIDTH * sketch.spread[:, None] / states),
        "control": (0.0, WIDTH * states[:, None] / inputs),
        "transition_offset": (0.0, WIDTH * (states + abs(first))),
        "observation_offset": (params.offset, WIDTH * sketch.spread),
        "initial_mean": (first, WIDTH * states),
        "transition_cov": _step_sizes(params, sketch),
        "observation_cov": sketch.jitter,
        "initial_cov": states,
    }
