"""Questions to a network about one case."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from latently._core.arrays import Seed, generator
from latently._core.checks import fits_in_memory, one_of, whole_number
from latently.bayesnet.exact import Evidence
from latently.bayesnet.network import Network
from latently.bayesnet.results import Joint, Marginals
from latently.bayesnet.sampling import Estimate, estimate

Labels: TypeAlias = Mapping[Any, Any] | None
Method: TypeAlias = Literal["exact", "gibbs", "likelihood-weighting", "forward"]

METHODS = ("exact", "gibbs", "likelihood-weighting", "forward")
N_DRAWS = 100_000


class NetworkQueries:
    """Posteriors, the probability of evidence, and likeliest explanations.

    The estimator inherits these, and overrides `_skimmed`, `_confirmed` and `_rng`.
    """

    n_jobs: int | None = None

    def __init__(self, network: Network) -> None:
        self._network = network

    def _skimmed(self) -> Network:
        return self._network

    def _confirmed(self, network: Network, seen: Evidence, asked: Iterable[int] | None) -> Network:
        return network

    def _rng(self, random_state: Seed) -> np.random.Generator:
        return generator(random_state)

    def query(
        self,
        names: Any,
        evidence: Labels = None,
        *,
        do: Labels = None,
        method: Method = "exact",
        n_draws: int = N_DRAWS,
        random_state: Seed = None,
    ) -> Joint:
        """The joint posterior p(names | evidence), with its axes in the order asked.

        The cost is exponential in the treewidth of the variables' and the evidence's ancestors.

        Parameters
        ----------
        names : name or list of names
        evidence : dict, optional
            {name: label}. A list of weights, or {label: weight}, in place of a label is the
            likelihood of an uncertain observation. None and NaN are no observation.
        do : dict, optional
            {name: label} to set by intervention, which tells nothing about their causes.
        method : {"exact", "gibbs", "likelihood-weighting", "forward"}
            The last three sample, and give the result a `standard_error`. Gibbs chains suit much
            or unlikely evidence. Forward sampling rejects the draws that do not match it.
        n_draws, random_state
            For sampling. The seed defaults to the model's.

        Raises
        ------
        ImpossibleEvidenceError
            If the evidence has probability zero.
        TooLargeError
            Before starting, if an exact answer is out of reach.
        ValueError
            If a sampler is seen to have missed part of the posterior, or Gibbs chains might.

        Examples
        --------
        >>> import latently as lt
        >>> net = lt.BayesianNetwork.from_params(
        ...     states={"rain": ["no", "yes"], "grass": ["dry", "wet"]},
        ...     parents={"grass": ["rain"]},
        ...     tables={"rain": [0.8, 0.2], "grass": [[0.9, 0.1], [0.2, 0.8]]},
        ... )
        >>> net.query("rain", {"grass": "wet"})
        rain  probability
        no       0.333333
        yes      0.666667
        >>> net.query("rain", do={"grass": "wet"}).values.round(2)
        array([0.8, 0.2])
        """
        network, seen = self._situation(evidence, do)
        vocabulary = network.vocabulary
        variables = vocabulary.variables(names)
        if not variables:
            raise ValueError("A query needs at least one variable.")
        network = self._confirmed(network, seen, variables)
        states = {vocabulary.names[v]: list(vocabulary.labels[v]) for v in variables}
        size = min(math.prod(map(len, states.values())), 2**80)
        advice = 'Ask about fewer, or for marginals; method="gibbs" samples those.'
        fits_in_memory(8 * size, f"The joint of {len(variables)} variables", advice)
        if method != "exact":
            (found,) = self._sampled(network, [variables], seen, method, n_draws, random_state)
            return Joint(states, found.values, found.errors, found.effective_draws)
        values = network.joint(variables, seen)
        if values is None:
            raise vocabulary.impossible(seen)
        return Joint(states, values)

    def marginals(
        self,
        evidence: Labels = None,
        *,
        do: Labels = None,
        method: Method = "exact",
        n_draws: int = N_DRAWS,
        random_state: Seed = None,
    ) -> Marginals:
        """Every variable's posterior, as {name: {label: probability}}. Arguments as in `query`.

        All of them cost two passes over the junction tree, which is planned once.
        """
        network, seen = self._situation(evidence, do)
        network, vocabulary = self._confirmed(network, seen, None), network.vocabulary
        if method == "exact":
            log_probability, posteriors = network.inference.marginals(network.cells, seen)
            if log_probability == -math.inf:
                raise vocabulary.impossible(seen)
            return Marginals.of(vocabulary, posteriors)
        singles = [[variable] for variable in range(len(network.graph))]
        found = self._sampled(network, singles, seen, method, n_draws, random_state)
        result = Marginals.of(vocabulary, np.concatenate([each.values for each in found]))
        errors = np.concatenate([each.errors for each in found])
        result.standard_error = dict(Marginals.of(vocabulary, errors))
        result.effective_draws = found[0].effective_draws
        return result

    def log_probability(self, evidence: Labels, *, do: Labels = None) -> float:
        """The logarithm of the probability of the evidence: minus infinity if it is impossible."""
        network, seen = self._situation(evidence, do)
        network = self._confirmed(network, seen, ())
        return network.inference.log_probability(network.cells, seen)

    def probability(self, evidence: Labels, *, do: Labels = None) -> float:
        """The probability of the evidence. Below 1e-308, only `log_probability` can hold it."""
        return math.exp(self.log_probability(evidence, do=do))

    def most_probable(
        self, evidence: Labels = None, names: Any = None, *, do: Labels = None
    ) -> dict[Hashable, Any]:
        """The jointly likeliest states, as {name: label}.

        By default of all unobserved variables: the most probable explanation. With `names`, of
        those alone, and the others are summed out, which can cost far more.
        """
        network, seen = self._situation(evidence, do)
        vocabulary = network.vocabulary
        unobserved = [v for v in range(len(network.graph)) if v not in seen.states]
        variables = unobserved if names is None else vocabulary.variables(names)
        network = self._confirmed(network, seen, variables)
        states = network.inference.best_states(network.cells, variables, seen)
        if states is None:
            raise vocabulary.impossible(seen)
        pairs = zip(variables, states, strict=True)
        return {vocabulary.names[v]: vocabulary.labels[v][state] for v, state in pairs}

    def _situation(self, evidence: Labels, do: Labels) -> tuple[Network, Evidence]:
        """The evidence, and a network whose cells must be `_confirmed` before they are read."""
        network = self._skimmed()
        if do is not None:
            network = self._confirmed(network, Evidence({}, {}), None).intervened(do)
        return network, network.vocabulary.evidence(evidence)

    def _sampled(
        self,
        network: Network,
        groups: Sequence[Sequence[int]],
        seen: Evidence,
        method: str,
        n_draws: int,
        random_state: Seed,
    ) -> list[Estimate]:
        clamps = one_of("method", method, METHODS) == "likelihood-weighting"
        count, rng = whole_number("n_draws", n_draws), self._rng(random_state)
        if method == "gibbs":
            from latently.bayesnet.gibbs import Chains  # its diagnostics import SciPy

            return Chains(network, groups, seen).estimate(count, rng, self.n_jobs)
        return estimate(network, groups, seen, count, rng, clamps)
