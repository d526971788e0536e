"""Many starts of a mixture, as the components of one large one.

With S starts of K components, component k of start s has the place k S + s.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array, log
from latently._core.jit import compiled
from latently._core.softmax import softmax
from latently._core.table import Block
from latently.distributions.mixing import Mixed, Mixing
from latently.distributions.priors import Dirichlet, likeliest_probs
from latently.inference.problem import Field
from latently.inference.starts import squared_distances

_NEVER = -1e100  # stands for minus infinity, whose changes would be NaN
_FEWEST_MOVED = 10  # rows; among fewer, some always lie close by chance


class MixtureField(Field[Mixed]):
    """`clusters` (S, n) has a partition of the block's rows for each start."""

    def __init__(
        self,
        mixing: Mixing,
        priors: Mapping[str, Dirichlet],
        block: Block,
        clusters: Array,
        rng: np.random.Generator,
    ) -> None:
        self.mixing, self.priors, self.block = mixing, priors, block
        self.family = mixing.family._abreast(mixing.n_components) or mixing.family
        self.count, self._weights = mixing.n_components, block.row_weights
        # Weights that sum to 1, say, must not make all fits look alike.
        self.row_weights = self._weights / min(self._weights.mean(), 1.0)
        shares = (clusters == np.arange(self.count)[:, None, None]) * self._weights
        self._components = self.family.start(block.X, _by_component(shares), rng)
        self._last = np.zeros(shares.shape)
        self._has_prior = mixing.family.log_prior(self._of(0)) != 0
        # The model's own parameters, with the start on their first axis.
        self.own = {"weights": likeliest_probs(shares.sum(axis=2).T, priors.get("weights"), 0.0)}

    def step(self, momentum: float, is_scored: bool) -> Array:
        log_densities, gather = self.family.evaluate(self._components, self.block.X)
        logs = self._joint(log_densities.T.reshape(self._last.shape))
        _carry_on(logs.reshape(-1), momentum, self._last.reshape(-1))
        scores = self._score(self._last) if is_scored else np.empty(0)
        statistics = gather(_by_component(self._share_out(logs)))
        self._components = self.family.estimate(statistics, self._components, ())
        return scores

    def _joint(self, log_densities: Array) -> Array:
        """What momentum carries on, (K, S, n), in C order."""
        return np.add(log_densities, log(self.own["weights"]).T[..., None], order="C")

    def _score(self, logs: Array) -> Array:
        by_row = softmax(logs.reshape(self.count, -1).copy().T, np.zeros(self.count)).log_totals
        return by_row.reshape(logs.shape[1:])

    def _share_out(self, logs: Array) -> Array:
        """Each row's weight in each component, (K, S, n), from which `own` is estimated anew."""
        posterior = softmax(logs.reshape(self.count, -1).T, np.zeros(self.count))
        shares = posterior.responsibilities.T.reshape(logs.shape)
        counts = (shares @ self._weights).T
        self.own["weights"] = likeliest_probs(counts, self.priors.get("weights"), 0.0)
        return shares if self.block.weights is None else shares * self._weights

    def log_priors(self) -> Array | float:
        terms = [prior.log_densities(self.own[name]) for name, prior in self.priors.items()]
        if self._has_prior:
            starts = map(self._of, range(self._last.shape[1]))
            terms.append(np.array([self.mixing.family.log_prior(own) for own in starts]))
        return sum((term.reshape(len(term), -1).sum(axis=1) for term in terms), 0.0)

    def keep(self, places: Array) -> None:
        self._components = self.family.assemble(self._values(places), self._components)
        self._last = self._last.take(places, axis=1)
        self.own = {name: values[places] for name, values in self.own.items()}

    def params(self, place: int) -> Mixed:
        return Mixed(self.own["weights"][place], self._of(place))

    def _of(self, place: int) -> Any:
        """One start's components, as the model has them."""
        family, values = self.mixing.family, self._values(place)
        shared = {name: values[name][0, ...] for name in family.shared_names()}
        return family.assemble(values | shared, self._components)

    def _values(self, places: Any) -> dict[str, Any]:
        chosen = (np.arange(self.count)[:, None] * self._last.shape[1] + places).ravel()
        return self.family.rearrange(self.family.export(self._components), lambda v: v[chosen])


@compiled
def _carry_on(logs: Array, momentum: float, last: Array) -> None:
    """Log-densities are linear in the natural parameters, and any values of them give shares."""
    for i in range(len(logs)):
        now = max(logs[i], _NEVER)
        logs[i], last[i] = now + momentum * (now - last[i]), now


def _by_component(shares: Array) -> Array:
    return shares.reshape(-1, shares.shape[2]).T


def with_one_moved(
    joint: Array, features: Array, weights: Array, rng: np.random.Generator
) -> Array:
    """A fit's partition, with one cluster dissolved and begun anew around a row that fits badly.

    `joint` (n, K) has the fit's log-probability of each row with each component.
    """
    moved = rng.integers(joint.shape[1])
    others = np.maximum(joint, _NEVER, order="F")
    others[:, moved] = -np.inf
    clusters, fits = others.argmax(axis=1), others.max(axis=1)
    seed = np.argmax(weights * (fits.max() - fits) ** 2 / rng.exponential(size=len(fits)))
    rows = np.flatnonzero(clusters == clusters[seed])
    nearest = squared_distances(features[rows], features[[seed]])[:, 0].argsort()
    size = max(rng.uniform(0.1, 0.5) * len(rows), min(_FEWEST_MOVED, len(rows) / 2), 1)
    clusters[rows[nearest[: int(size)]]] = moved
    return clusters
