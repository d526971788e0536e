"""A structural model's posterior, with the states integrated out."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array, Seed
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.first_fit import first_fit
from latently.inference.posterior import Posterior
from latently.statespace.collapsed import Target, Values, run_chains
from latently.statespace.parameters import Parameters
from latently.statespace.predictive import Predictive, check_room_for_latents, latent_draws
from latently.statespace.priors import NoisePrior, stated_priors
from latently.statespace.starts import Sketch
from latently.statespace.structure import Structure


class SampledStructure:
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
        prior: Mapping[str, float] | None = None,
        sequence_ids: Any = None,
        times: Any = None,
        random_state: Seed = None,
    ) -> Posterior:
        """Draws of `variances`, (chain, draw, part), in the order of `variances_`. It needs no fit.

        A sweep is a few Metropolis-Hastings steps, each at the cost of one likelihood.

        Parameters
        ----------
        X, sequence_ids, times
            As in `fit`.
        n_draws, n_chains, n_warmup, thin, random_state
            As in `gibbs`.
        keep_latent : bool
            Also draw "level", any "slope" and seasons at each row, and the "missing" cells.
        prior : dict, optional
            By the name of a variance, the scale of the half-t prior on its square root. By default,
            the series' typical change in a step.

        Examples
        --------
        >>> import numpy as np, latently as lt
        >>> rng = np.random.default_rng(0)
        >>> y = rng.normal(size=200).cumsum() + 2 * rng.normal(size=200)
        >>> posterior = lt.StructuralTimeSeries().sample_posterior(y, n_draws=200, random_state=0)
        >>> lower, upper = posterior.interval("variances")
        >>> (lower < [4, 1]) & ([4, 1] < upper)
        array([ True,  True])
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        model = first_fit(self, X, sequence_ids=sequence_ids, times=times)
        training = model._read_training(X, None, None, sequence_ids, times)
        structure, fitted, series = model._structure, model.variances_, training.series
        if keep_latent:
            check_room_for_latents(training, len(structure.transition), schedule)
        free = [name for name in fitted if name not in model._given(structure.names)[1]]
        stated, jitter = stated_priors(prior, free), Sketch.of(series).jitter
        # A series with no noise at all would leave the posterior with no bottom.
        least = np.full(1, structure.least_noise(jitter[0], series.y))
        priors = {
            name: NoisePrior.of(
                name, stated.get(name, jitter), True, least * (name == "observation")
            )
            for name in free
        }
        likelihood = structure.likelihood(series._replace(y=series.y - np.nanmean(series.y)), 1)

        def log_likelihood(values: Values) -> float:
            return likelihood(fitted | {name: value.item() for name, value in values.items()})

        def start(chain: int) -> Values:
            """Near the maximum for the first chain, and anywhere for the others."""
            sizes = jitter * (10 ** schedule.rng.uniform(-2, 0, len(free)) if chain else 1e-4)
            variances = sizes**2 + 2 * least + [fitted[name] * (not chain) for name in free]
            return dict(zip(free, variances.reshape(-1, 1, 1), strict=True))

        starts = [start(chain) for chain in range(n_chains)]
        found = run_chains(Target(priors, log_likelihood), [], starts, schedule)
        columns = np.broadcast_arrays(*(found.get(name, held) for name, held in fitted.items()))
        draws = {"variances": np.concatenate(columns, axis=-1)[:, :, 0]}
        build, latents = functools.partial(_parameters, structure), dict[str, Array]()
        if keep_latent:
            latents = latent_draws(build, draws, training, schedule.rng)
            states = latents.pop("states")
            latents |= {name: states @ row for name, row in structure.readouts.items()}
        return Posterior(
            draws | latents,
            labels={"variances": (structure.names,)},
            latent=tuple(latents),
            simulate=Predictive.of(build, training),
        ).checked()


def _parameters(structure: Structure, values: Values) -> Parameters:
    return structure.parameters(dict(zip(structure.names, values["variances"], strict=True)))
