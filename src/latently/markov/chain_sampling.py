"""A Markov chain's posterior: Dirichlet rows, with any gaps drawn in between."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, Seed
from latently.distributions.automatic import dirichlet_priors
from latently.distributions.mixing_posterior import with_peaks
from latently.inference.chains import N_CHAINS, N_DRAWS, Advance, Schedule
from latently.inference.em import MAX_ITER
from latently.inference.gibbs import Sweeps
from latently.inference.peaks import find_peaks
from latently.inference.posterior import Posterior
from latently.inference.settings import held_values, named_values
from latently.inference.variates import draw_probs
from latently.markov.chain_em import ChainProblem
from latently.markov.hidden_sampling import in_rows_order
from latently.markov.layout import by_state
from latently.markov.structure import where_allowed
from latently.markov.tallies import Tables, Tallies


class SampledChain:
    """Adds `sample_posterior`."""

    def sample_posterior(
        self: Any,
        X: Any,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draw `startprob` and `transmat`: each row is Dirichlet(prior + its transitions).

        Without gaps the draws are independent. With gaps, a sweep draws the stretches around
        them, and `keep_latent` keeps their labels as `missing`, by their place in `states_`. The
        other arguments are as in `fit` and `gibbs`. Zeros in the `init` setting stay zero.

        Examples
        --------
        >>> import latently as lt
        >>> posterior = lt.MarkovChain().sample_posterior(list("aaab" * 25), random_state=0)
        >>> posterior.mean("transmat").round(1)
        array([[0.7, 0.3],
               [0.9, 0.1]])
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        # A rough fit reads and checks everything, and later draws the predictive sequences.
        model = clone(self).set_params(
            prior="weak", tol=1.0, n_init=1, max_iter=MAX_ITER, verbose=False
        )
        model.fit(X, sequence_ids=sequence_ids, times=times)
        layout, steps = model._layout, model._read_steps(X, sequence_ids, times)
        init = layout.inner(by_state(named_values(self.init), model._schema), "init")
        given = dirichlet_priors("weak", layout.public) | dirichlet_priors(
            by_state(self.prior, model._schema), layout.public
        )
        alphas = {n: given[n].concentration.reshape(d.shape) for n, d in layout.domains.items()}
        alphas = where_allowed(alphas, init, 0.0)
        tallies, held = layout.tallies(steps), held_values(self.fixed, init)
        problem = ChainProblem(tallies, layout.domains, init, held, with_peaks(alphas))
        sampler, starts = ChainSampler(tallies, alphas, held), find_peaks(problem, schedule)
        draws = schedule.run(lambda index, rng: sampler.chain(starts[index], keep_latent, rng))
        for name, domain in layout.public.items():
            draws[name] = draws[name].reshape(n_chains, n_draws, *domain.shape)
        if "missing" in draws:
            gaps = np.flatnonzero(np.isnan(steps.table.values[:, 0]))
            draws["missing"] = draws["missing"][..., in_rows_order(steps.arrangement, gaps)]
        history, by_step = [model.states_.tolist()] * layout.order, layout.n_matrices is not None
        labels = {"startprob": history, "transmat": [None] * by_step + history + history[:1]}
        longest = int(np.diff(steps.arrangement.bounds).max())
        simulate = functools.partial(_new_sequence, model, longest)
        return Posterior(draws, labels=labels, latent=("missing",), simulate=simulate).checked()


class ChainSampler:
    """The full conditionals. `alphas` and `held` are by parameter, in the shapes of `Tables`."""

    def __init__(
        self, tallies: Tallies, alphas: Mapping[str, Array], held: Mapping[str, Array]
    ) -> None:
        self._tallies, self._held = tallies, held
        self._shape = alphas["transmat"].shape
        prior = np.concatenate(list(alphas.values()), axis=None)
        self._known = prior + tallies.statistics(tallies.known_counts())

    def chain(self, tables: Tables, keep_latent: bool, rng: np.random.Generator) -> Advance:
        """A chain that starts from these tables."""
        start = {"startprob": tables.start, "transmat": tables.rows}
        keeps_gaps = keep_latent and len(self._tallies.gaps) > 0
        return Sweeps([self.sweep], start, rng, [*start, *["missing"] * int(keeps_gaps)])

    def sweep(self, state: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        """The gaps given the tables, and then the tables given the whole sequences."""
        counts, latent = self._known, {}
        if self._tallies.has_gaps:
            tables = Tables(state["startprob"], state["transmat"])
            latent["missing"], around_gaps = self._tallies.draw(tables, rng)
            counts = counts + around_gaps
        firsts, moves = counts[: self._shape[1]], counts[self._shape[1] :].reshape(self._shape)
        drawn = {"startprob": draw_probs(firsts, rng), "transmat": draw_probs(moves, rng)}
        return {**drawn, **self._held, **latent}


def _new_sequence(
    model: Any,
    usual: int,
    values: Mapping[str, Array],
    rng: np.random.Generator,
    n_samples: int | None = None,
) -> Any:
    """One new sequence, as long as the longest of the data unless told."""
    drawn = copy.copy(model)
    drawn.startprob_, drawn.transmat_ = values["startprob"], values["transmat"]
    return drawn.sample(usual if n_samples is None else n_samples, rng)
