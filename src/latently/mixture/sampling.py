"""A mixture's posterior, by Gibbs sampling."""

from typing import Any

from latently._core.arrays import Seed
from latently._core.checks import whole_number
from latently._core.columns import Columns
from latently._core.indexes import refuse_misaligned
from latently._core.labels import read_labels
from latently.distributions.automatic import split_prior
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_posterior import ADVICE, sample_mixture
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.posterior import Posterior


class SampledMixture:
    """Adds `sample_posterior`."""

    def sample_posterior(
        self: Any,
        X: Any,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draw the parameters from p(θ | X) ∝ p(θ) Π p(x | θ). It needs no fit, and makes none.

        Whatever the `prior` setting leaves open gets the weak prior. A sweep costs about what a
        step of EM does. Components mean the same in every draw, and come in the order of a fit.

        Parameters
        ----------
        X, sample_weight, labels
            As in `fit`. Weights must be whole numbers.
        n_draws, n_chains, n_warmup, thin, random_state
            As in `gibbs`. The seed defaults to the model's.
        keep_latent : bool
            Also draw `labels`, each row's component, and `missing`, the missing cells row by row.

        Examples
        --------
        >>> import numpy as np, latently as lt
        >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([0, 8], [200, 100])
        >>> posterior = lt.Mixture(2).sample_posterior(x, random_state=0)
        >>> posterior.draws["means"].shape
        (4, 1000, 2, 1)
        >>> np.round(posterior.interval("weights"), 1)
        array([[0.6, 0.3],
               [0.7, 0.4]])
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        count, columns = whole_number("n_components", self.n_components), Columns(X)
        modelled = self._modelled_columns(columns)
        family = self._choose_family(columns, modelled)
        table = self._read_for_fit(family, columns, modelled, sample_weight)
        self._check_room(len(table))
        refuse_misaligned(X, labels=labels)
        known, names = read_labels(labels, len(table), count)
        family, priors = split_prior(self.prior, family, Mixing(family, count).own_domains)
        return sample_mixture(
            Mixing(family._with_some_prior().prepare(table), count),
            table,
            schedule,
            keep_latent,
            priors=priors,
            init=self._init(),
            fixed=self._held(),
            known=known,
            names=names,
            n_init=self.n_init,
        ).checked(ADVICE)
