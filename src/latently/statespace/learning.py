"""Learning a linear model's matrices, as the EM driver and the direct search see it."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.coverage import too_few_rows
from latently._core.errors import ImpossibleEvidenceError, listing
from latently._core.workers import Workers
from latently.distributions.scales import floor_of_series, measure_scales, sample_rows
from latently.inference.domains import decode, encode
from latently.inference.kalman.passes import SMOOTHED, Series
from latently.inference.kalman.system import root
from latently.inference.problem import EMProblem
from latently.statespace.freedom import (
    Coefficients,
    Covariances,
    Freedom,
    semi_definite,
    with_floor,
)
from latently.statespace.given import Sizes
from latently.statespace.linear import conditioned, refuse_unresolved
from latently.statespace.parameters import COEFFICIENTS, COVARIANCES, Parameters, varies
from latently.statespace.reading import Training
from latently.statespace.starts import Sketch, starting_values
from latently.statespace.statistics import Origins, Statistics, gather, gradients, likeliest

_FEW_CELLS = 20_000  # up to here, more starts cost little
_MOST_WITH_GRADIENT, _MOST_WITHOUT = 1000, 30
_MANY_OUTPUTS = 10
_LIFT = 1e-7
_WEIGHTED_BY = COEFFICIENTS | {"noise_loading": (*COEFFICIENTS["transition_cov"], "transition_cov")}


class LinearProblem(EMProblem[Parameters]):
    """The data, the parameters that the caller gave, and which of them to hold.

    A few sequences cannot give `initial_cov`: it would shrink to nothing, and the output noise with
    it, for the sake of one exact row each. With `guess_start`, it is then tied to `transition_cov`,
    or else held.
    """

    def __init__(
        self,
        training: Training,
        sizes: Sizes,
        given: Mapping[str, Array],
        fixed: Collection[str],
        diagonal: Collection[str],
        guess_start: bool,
        n_jobs: int | None,
    ) -> None:
        series, table = training.series, training.steps.table
        size = len(series.y) * 3 * sizes.n**2 + 40 * (sizes.n + sizes.p) ** 2
        fits_in_memory(size, f"Learning {sizes.n:,} states from these rows", "Use fewer states.")
        self._sizes, self._given, self._threads = sizes, dict(given), n_jobs
        self._use(training)
        sample = sample_rows(table)
        self._floor = floor_of_series(measure_scales(table, sample).floor, series.y)
        self._sketch = Sketch.of(series, None if training.parts is None else sample)
        self._tied, self.guesses_start = False, guess_start
        self._kept: dict[str, Array] = {}

        held = {*fixed, "noise_loading", *(n for n, value in given.items() if varies(n, value))}
        for name in set(diagonal) & given.keys() - held:
            self._given[name] = np.diag(given[name].diagonal())
        self._absent = {"control"} if not sizes.k else set()
        if "observation" in given and "observation_offset" not in given:
            self._absent.add("observation_offset")
        if held >= {"transition", "observation"} and not given.keys() & {
            "initial_mean",
            "initial_cov",
        }:
            self._go_diffuse(training)
        if np.isinf(self._given.get("initial_cov", 0.0)).any():
            held |= {"initial_mean", "initial_cov"}
        elif guess_start and len(self._arrangement.bounds) - 1 <= sizes.n + sizes.p:
            # With a loading the tied start may be singular, which only a free basis makes up for.
            loading = given.get("noise_loading")
            basis = () if loading is None else ("transition", "observation", "initial_mean")
            is_held = held & {"transition_cov", *basis} or varies("noise_loading", loading)
            self._tied = not is_held
            held.add("initial_cov")
        self._first = self.start(np.random.default_rng(0), 0)
        free = tuple(name for name in self._first.values if name not in held)
        self._kept = {name: value for name, value in self._first.values.items() if name in held}
        self.freedom = Freedom(free, diagonal, self._tied)
        self._check_start(training)
        if training.parts is not None:
            parts: Any = training.parts.map(self._of_part())
            self.parts = parts.keep(16 * len(table) * sizes.p)

    def _use(self, training: Training) -> None:
        series, n = training.series, self._sizes.n
        self.series, self._arrangement = series, training.steps.arrangement
        self.n_rows = self._arrangement.n_steps
        self.blocks = [series.part(share) for share in series.shares(n)]
        # Threads go to the blocks if the driver can share those out, and else within each.
        self._n_jobs = self._threads if len(self.blocks) == 1 or series.is_slow(n) else 1

    def _of_part(self) -> Callable[[Training], "LinearProblem"]:
        """A function that gives this problem other sequences, and is light enough to travel."""
        bare = object.__new__(LinearProblem)
        bare._sizes, bare._threads, bare.origins = self._sizes, 1, self.origins

        def of_part(training: Training) -> LinearProblem:
            part = copy.copy(bare)
            part._use(training)
            return part

        return of_part

    def _go_diffuse(self, training: Training) -> None:
        """Where the states' meaning is held, assume nothing of their start if the data allows."""
        self._given["initial_cov"] = np.diag(np.full(self._sizes.n, np.inf))
        params = self.start(np.random.default_rng(0), 0)

        def count_unresolved(own: Training) -> int:
            run = params.start(own.series)
            run.run()
            return int(run.unresolved.sum())

        if training.total(count_unresolved):
            del self._given["initial_cov"]

    def _check_start(self, training: Training) -> None:
        p, learned = self._sizes.p, set(self.freedom.free) - set(self.freedom.diagonal)
        is_open = "observation_cov" in learned and "observation_cov" not in self._given
        is_wide = self.n_rows > p >= _MANY_OUTPUTS
        if is_open and is_wide and too_few_rows(training.steps.table, Workers(1))[0]:
            raise ValueError(
                f"With their gaps, {self.n_rows:,} rows are too few for the noise covariance of "
                f'{p} columns. Use diagonal=["observation_cov"], or --noise diag.'
            )
        if "observation_cov" in learned and self.n_rows <= p > 1:
            raise ValueError(
                f"The noise covariance of {p} columns needs more than n_samples={self.n_rows}. "
                'Keep it diagonal, as with diagonal=["observation_cov"].'
            )
        if np.isinf(self._first.initial_cov).any():
            if {"observation", "transition_cov"} <= set(self.freedom.free):
                raise ValueError(
                    "Under a diffuse start, the likelihood grows without limit as the state is "
                    "rescaled. Hold 'observation' or 'transition_cov', or leave initial_cov out."
                )
            refuse_unresolved(self._first, training)

    def refuse_weighted_steps(self) -> None:
        """EM's closed forms need noise that is the same at every step."""
        for noise in self._first.varying.keys() & _WEIGHTED_BY:
            if free := [name for name in _WEIGHTED_BY[noise] if name in self.freedom.free]:
                raise ValueError(
                    f"EM cannot learn {listing(free)} while {noise} varies with time. "
                    'Hold them with fixed, or use method="direct".'
                )

    @property
    def is_settled(self) -> bool:
        """Whether the caller's values leave the start nothing to vary."""
        return self._given.keys() >= {"transition", "observation"}

    def usual_starts(self) -> int:
        if self.is_settled:
            return 1
        return (
            4
            if self.n_rows * (self._sizes.n + self._sizes.p) <= _FEW_CELLS
            else 2 + (self._sizes.n > 1)
        )

    def start(self, rng: np.random.Generator, attempt: int) -> Parameters:
        values = starting_values(self._sketch, self._sizes, self._given, rng, attempt) | self._kept
        return self._tie(Parameters(**{n: v for n, v in values.items() if n not in self._absent}))

    def _tie(self, params: Parameters) -> Parameters:
        if not self._tied:
            return params
        cov, loading = params.transition_cov, params.noise_loading
        cov = cov if loading is None else semi_definite(loading @ cov @ loading.T)
        return replace(params, initial_cov=cov)

    @cached_property
    def origins(self) -> Origins:
        """About which the statistics are gathered."""
        free, mean = self.freedom.free, self._first.initial_mean
        regressors = np.append(mean, self.series.inputs.mean(axis=0))
        return Origins(
            regressors * ("transition_offset" in free), mean * ("observation_offset" in free)
        )

    def e_step(self, params: Parameters, block: Series) -> tuple[Statistics, float]:
        params = params.over(self.series)
        run = params.start(block, SMOOTHED, self._n_jobs)
        total = run.run()
        if not np.isfinite(total) or run.unresolved.any():
            conditioned(params.start(self.series), self._arrangement)
            raise ImpossibleEvidenceError("The parameters give the data probability zero.")
        return gather(params, block, run.moments(), self.origins), total

    def log_likelihood(self, params: Parameters, block: Series) -> float:
        return params.over(self.series).start(block, 0, self._n_jobs).run()

    def m_step(self, statistics: Statistics, params: Parameters) -> Parameters:
        return self._with(likeliest(statistics, params, self.freedom, self.origins), params)

    def _with(self, values: Mapping[str, Array], params: Parameters) -> Parameters:
        floored: dict[str, Any] = with_floor(values, self._floor)
        return self._tie(replace(params, **floored))

    @cached_property
    def _domains(self) -> dict[str, Coefficients | Covariances]:
        inputs = np.sqrt((self.series.inputs**2).mean(axis=0))
        return self.freedom.domains(self._first, self._sketch.jitter, inputs, self._floor)

    @cached_property
    def _zero(self) -> Array:
        return encode(self._domains, self._first.values)

    def to_coordinates(self, params: Parameters) -> Array:
        return encode(self._domains, params.values) - self._zero if self._domains else np.empty(0)

    def from_coordinates(self, coordinates: Array, like: Parameters) -> Parameters:
        if not self._domains:
            return like
        return self._with(decode(self._domains, coordinates + self._zero), like)

    @property
    def has_gradient(self) -> bool:
        """Whether the E-step gives the likelihood's gradient: the noises must be regular."""
        first = self._first
        if first.noise_loading is not None or first.varying.keys() & _WEIGHTED_BY:
            return False
        noises = [getattr(first, name) for name in COVARIANCES]
        return all(root(cov).any(axis=1).all() for cov in noises if np.isfinite(cov).all())

    @property
    def suits_direct_search(self) -> bool:
        """Whether there are few enough free values for a dense model of the curvature."""
        count = sum(domain.n_coordinates for domain in self._domains.values())
        return count <= (_MOST_WITH_GRADIENT if self.has_gradient else _MOST_WITHOUT)

    def height(self, coordinates: Array) -> float:
        """The log-likelihood at these coordinates."""
        return self.measure(self.at(coordinates), Workers(1), False)[1]

    def gradient(self, coordinates: Array) -> Array:
        """That of `height`."""
        params = self.at(coordinates)
        # Fisher's identity divides by the noise, so it is applied a little way from singularity.
        lifted = {
            name: getattr(params, name)
            + _LIFT * np.diag(getattr(params, name).diagonal() + domain.scale.diagonal())
            for name, domain in self._domains.items()
            if name in COVARIANCES
        }
        params = self._with(lifted, params)
        found = gradients(
            self.measure(params, Workers(1), True)[0], params, self.freedom, self.origins
        )
        cuts = np.cumsum([domain.n_coordinates for domain in self._domains.values()])[:-1]
        parts = zip(self._domains.items(), np.split(coordinates + self._zero, cuts), strict=True)
        return np.concatenate([domain.slope(part, found[name]) for (name, domain), part in parts])

    def at(self, coordinates: Array) -> Parameters:
        """The parameters at these coordinates, with the held ones as they are in every start."""
        return self.from_coordinates(coordinates, self._first)
