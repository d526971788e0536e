"""A hidden Markov model's posterior, by forward filtering and backward sampling."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, not_negative, whole_number
from latently._core.labels import read_labels
from latently._core.sequences import Arrangement
from latently.distributions.mixing_gibbs import MixtureSampler
from latently.distributions.mixing_posterior import (
    ADVICE,
    concentrations,
    sample_components,
    with_latent,
    with_peaks,
)
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.evidence import ChainEvidence
from latently.inference.path_draws import count_moves, draw_path, draw_walk
from latently.inference.posterior import Posterior
from latently.markov.baum_welch import HiddenMarkovProblem
from latently.markov.hidden_chain import Chaining
from latently.markov.structure import where_allowed


class SampledHiddenModel:
    """Adds `sample_posterior`."""

    def sample_posterior(
        self: Any,
        X: Any,
        *,
        sequence_ids: Any = None,
        times: Any = None,
        labels: Any = None,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draw the parameters from their posterior, as `Mixture.sample_posterior` does.

        A sweep draws the whole path at once, in O(T K²) time and O(T K) memory. Zeros in the
        `init` setting's `startprob` and `transmat` stay zero. With `keep_latent`, the paths are
        `states`, (chain, draw, n) by the rows of X; the sequences of a list follow one another.

        Examples
        --------
        >>> import numpy as np, latently as lt
        >>> counts = np.random.default_rng(0).poisson(np.repeat([2, 12, 2], 100))
        >>> model = lt.HiddenMarkovModel(2, lt.Poisson())
        >>> model.sample_posterior(counts, random_state=0).mean("rates").round()
        array([[ 2.],
               [12.]])
        """
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        count = whole_number("n_components", self.n_components)
        given, modelled, _ = self._open_for_fit(X, sequence_ids, times)
        with given.locating_errors():
            family = self._choose_family(given.columns, modelled)
            rows = self._read_for_fit(family, given.columns, modelled, None)
        steps = self._in_order(rows, given)
        table, arrangement = steps.table, steps.arrangement
        self._check_room(len(table))
        fits_in_memory(4 * len(table) * count, f"Sampling {len(table):,} steps", "Use fit.")
        known, names = read_labels(given.joined(labels), len(rows), count)
        known = None if known is None else arrangement.lay_out(known, -1)

        family, priors = self._under_prior(family, steps)
        chaining = Chaining(family._with_some_prior().prepare(table), count)
        chaining.family._check_sampling()
        init, alphas = chaining.checked(self._init(), "init"), concentrations(chaining, priors)
        alphas["transmat"] += not_negative("sticky", self.sticky) * np.eye(count)
        alphas = where_allowed(alphas, init, 0.0)
        problem = HiddenMarkovProblem(
            chaining, table, arrangement, init, tuple(self._held()), known, with_peaks(alphas)
        )
        problem.races = False  # a first call would take a second longer to compile
        sampler = HiddenSampler(problem, alphas)
        posterior = sample_components(sampler, schedule, names, self.n_init)
        if keep_latent:
            posterior = with_latent(posterior, sampler, schedule.rng)
        return posterior.checked(ADVICE)


class HiddenSampler(MixtureSampler):
    """A mixture's sampler, in which a chain links the rows' components."""

    latent_name = "states"

    def __init__(self, problem: HiddenMarkovProblem, alphas: Mapping[str, Array]) -> None:
        super().__init__(problem, alphas)
        self.arrangement, self.opens = problem.arrangement, problem.arrangement.opens

    def draw_labels(self, params: Any, rng: np.random.Generator) -> Array:
        return draw_path(params.chain, lambda: self.log_densities(params), self.opens, rng)

    def counts(self, labels: Array) -> dict[str, Array]:
        moves = count_moves(labels, self.opens, self.count)
        return {"startprob": moves[-1], "transmat": moves[:-1]}

    def _evidence(self, own: Mapping[str, Array]) -> ChainEvidence:
        return ChainEvidence(own["startprob"], own["transmat"], self.opens)

    def by_row(self, labels: Array, cells: Array, places: Array) -> dict[str, Array]:
        steps = self.arrangement.steps
        labels = labels if steps is None else labels[..., steps]
        return super().by_row(labels, cells[..., in_rows_order(self.arrangement, places)], places)

    def label_source(self) -> Callable[[Any, int | None, np.random.Generator], Array]:
        return functools.partial(_new_states, np.diff(self.arrangement.bounds))


def in_rows_order(arrangement: Arrangement, steps: Array) -> Array:
    """The places in `steps` of those that the caller gave as rows, in the order of the rows."""
    if arrangement.steps is None:
        return np.arange(len(steps))
    rows = arrangement.lay_out(np.arange(len(arrangement.steps)), -1)[steps]
    return np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]


def _new_states(usual: Array, params: Any, count: int | None, rng: np.random.Generator) -> Array:
    chain, lengths = params.chain, usual if count is None else [count]
    return np.concatenate([draw_walk(chain.start, chain.matrix[None], n, rng) for n in lengths])
