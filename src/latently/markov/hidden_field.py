"""Many starts of a hidden Markov model, which take their steps together."""

from collections.abc import Mapping

import numpy as np

from latently._core.arrays import Array
from latently._core.softmax import normalised
from latently._core.table import Block
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_field import MixtureField
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference.chains_abreast import RAREST, ChainsAbreast
from latently.markov.hidden_chain import Chained


class HiddenField(MixtureField):
    """`transmats` (S, K, K) go with the partitions. `opens` marks each sequence's first step."""

    def __init__(
        self,
        chaining: Mixing,
        priors: Mapping[str, Dirichlet],
        block: Block,
        clusters: Array,
        rng: np.random.Generator,
        transmats: Array,
        opens: Array,
    ) -> None:
        super().__init__(chaining, priors, block, clusters, rng)
        self._chains, self._momentum = ChainsAbreast(opens, self.count), 0.0
        self._blank_steps = np.flatnonzero(np.isnan(block.X).all(axis=1))
        even = np.full(transmats.shape[:2], 1 / self.count)
        self.own |= {"startprob": even, "transmat": transmats, "last transmat": transmats}

    def step(self, momentum: float, is_scored: bool) -> Array:
        self._momentum = momentum
        return super().step(momentum, is_scored)

    def _joint(self, log_densities: Array) -> Array:
        return np.ascontiguousarray(log_densities)

    def _score(self, logs: Array) -> Array:
        return self._chains.log_likelihoods(logs, self._with_start(self.own["transmat"]))

    def _share_out(self, logs: Array) -> Array:
        now = np.maximum(self.own["transmat"], RAREST)
        ahead = now * (now / self.own["last transmat"]) ** self._momentum
        counts = self._chains.smooth(logs, self._with_start(ahead))
        self.own = {
            "weights": normalised(counts.sum(axis=1)),
            "startprob": likeliest_probs(counts[:, -1], self.priors.get("startprob"), 0.0),
            "transmat": likeliest_probs(counts[:, :-1], self.priors.get("transmat"), now),
            "last transmat": now,
        }
        if len(self._blank_steps):
            logs[..., self._blank_steps] = 0.0
        return logs

    def _with_start(self, transmats: Array) -> Array:
        return np.concatenate([transmats, self.own["startprob"][:, None]], axis=1)

    def params(self, place: int) -> Chained:
        mixed, own = super().params(place), self.own
        chain = own["startprob"][place], own["transmat"][place]
        return Chained(mixed.weights, mixed.components, *chain)
