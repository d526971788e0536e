"""A state-space model's posterior, by Gibbs sampling."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, Seed
from latently._core.by_label import by_label
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.first_fit import first_fit
from latently.inference.kalman.passes import Series
from latently.inference.posterior import Posterior
from latently.inference.settings import held_values
from latently.statespace import given
from latently.statespace.collapsed import Target, Values, run_chains
from latently.statespace.conditionals import Conditionals, regular_noises
from latently.statespace.learning import LinearProblem
from latently.statespace.parameters import COEFFICIENTS, Parameters
from latently.statespace.predictive import Build, Predictive, check_room_for_latents, latent_draws
from latently.statespace.priors import NormalPrior, Prior, stated_priors
from latently.statespace.reading import Training
from latently.statespace.unknowns import WIDTH, Unknowns

_MOST_COLLAPSED = 24  # coordinates; in more, a warm-up cannot learn the posterior's shape
_SLOWEST_FIRST = ("transition_cov", "observation_cov", "transition")


class SampledStateSpace:
    """Adds `sample_posterior`."""

    def sample_posterior(
        self,
        X: Any,
        *,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        prior: Mapping[str, Any] | None = None,
        controls: Any = None,
        sequence_ids: Any = None,
        times: Any = None,
        random_state: Seed = None,
    ) -> Posterior:
        """Draws of what `fit` would learn, or of a mapping's `theta`. It needs no fit.

        A sweep draws a path of the states and the missing cells, and given those the parameters.
        It also moves the parameters with the states integrated out, without which small variances
        would hardly mix. Where the state's basis is free, some cells of `observation` and
        `transition` are held to fix it.

        Parameters
        ----------
        X, controls, sequence_ids, times
            As in `fit`.
        n_draws, n_chains, n_warmup, thin, random_state
            As in `gibbs`.
        keep_latent : bool
            Also keep the "states" at each row, and the "missing" cells.
        prior : dict, optional
            By name: for a covariance, the scale of the half-t prior on its standard deviations, and
            for anything else the (mean, standard deviation) of a normal prior on its cells. The
            defaults are weak, and scaled to the data.

        Examples
        --------
        >>> import latently as lt
        >>> known = {"observation": 1, "transition_cov": 1, "observation_cov": 0.5}
        >>> y, _ = lt.StateSpaceModel.from_params(transition=0.8, **known).sample(300, 0)
        >>> model = lt.StateSpaceModel(1, init=known, fixed=list(known))
        >>> posterior = model.sample_posterior(y, n_draws=150, n_chains=2, random_state=0)
        >>> posterior.mean("transition").round(1)
        array([[0.8]])
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        seeded = clone(self).set_params(random_state=schedule.rng)
        model = first_fit(seeded, X, controls=controls, sequence_ids=sequence_ids, times=times)
        training = model._read_training(X, None, controls, sequence_ids, times)
        if keep_latent:
            check_room_for_latents(training, model.n_states, schedule)
        sample = _sample_matrices if model.mapping is None else _sample_theta
        draws, build = sample(model, training, prior, schedule)
        latents = latent_draws(build, draws, training, schedule.rng) if keep_latent else {}
        columns = training.steps.table.schema.names
        labels = {
            "observation": (columns, None),
            "observation_cov": (columns, columns),
            "observation_offset": (columns,),
            "control": (None, model._control_columns or None),
        }
        simulate = Predictive.of(build, training)
        return Posterior(
            draws | latents, labels=labels, latent=tuple(latents), simulate=simulate
        ).checked("Take more draws, or use fewer states.")


def _sample_matrices(
    model: Any, training: Training, prior: Any, schedule: Schedule
) -> tuple[dict[str, Array], Build]:
    init, params = given.named_values(model.init, given.NAMES, "init"), model._current()
    init = by_label(init, model._schema, model._control_columns)
    sizes = given.Sizes.infer(init, params.n_states, params.n_outputs)._replace(k=params.n_inputs)
    fixed, diagonal = held_values(model.fixed, init), given.diagonal_names(model.diagonal)
    settings = given.checked(init, sizes), fixed, diagonal, "initial_cov" not in init
    freedom = LinearProblem(training, sizes, *settings, 1).freedom
    unknowns = Unknowns.of(params, freedom, init, training, prior)
    starts = [unknowns.start(schedule.rng) for _ in range(schedule.n_chains)]
    noises, priors = regular_noises(unknowns.build(starts[0])), unknowns.priors
    conjugate = priors.keys() & {name for noise in noises for name in (noise, *COEFFICIENTS[noise])}
    blocks = [Conditionals(unknowns.params, training.series, priors, noises)] if conjugate else []
    likelihood = functools.partial(_log_likelihood, unknowns.build, training.series)
    draws = run_chains(Target(_collapsed(priors, conjugate), likelihood), blocks, starts, schedule)
    for name in fixed:
        if name not in params.varying and np.isfinite(value := getattr(params, name)).all():
            draws[name] = np.tile(value, (schedule.n_chains, schedule.n_draws, *[1] * value.ndim))
    return draws, unknowns.build


def _collapsed(priors: Mapping[str, Prior], conjugate: set[str]) -> dict[str, Prior]:
    """The parameters that have no other way to move, and as many more as there is room for."""
    chosen = {name: prior for name, prior in priors.items() if name not in conjugate}
    for name in (*_SLOWEST_FIRST, *priors):
        room = _MOST_COLLAPSED - sum(prior.size for prior in chosen.values())
        if name in priors and 0 < priors[name].size <= room:
            chosen[name] = priors[name]
    return chosen


def _sample_theta(
    model: Any, training: Training, prior: Any, schedule: Schedule
) -> tuple[dict[str, Array], Build]:
    init, theta = dict(model.init), model.theta_
    size = np.maximum(abs(theta), abs(np.ravel(init.pop("theta"))))
    usual = theta, WIDTH * np.where(size > 0, size, 1.0)
    stated = stated_priors(prior, ["theta"]).get("theta", usual)
    priors = {"theta": NormalPrior.of("theta", stated, np.ones(len(theta), bool), theta)}
    build = functools.partial(
        _mapped, model.mapping, init, model.n_states, len(model._schema.names)
    )
    target = Target(priors, functools.partial(_log_likelihood, build, training.series))
    return run_chains(target, [], [{"theta": theta}] * schedule.n_chains, schedule), build


def _mapped(mapping: Any, init: dict[str, Any], n: int, p: int, values: Values) -> Parameters:
    return given.mapped(mapping, init, n, p, values["theta"])


def _log_likelihood(build: Build, series: Series, values: Values) -> float:
    run = build(values).start(series)
    total = run.run()
    return -math.inf if run.unresolved.any() else total
