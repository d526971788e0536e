"""The Bernoulli family."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from latently._core.arrays import Array, divide, log
from latently._core.cached import cached_property
from latently._core.table import Table
from latently.distributions.columnwise import Columnwise, weigh
from latently.distributions.counts import require_counts
from latently.distributions.priors import Beta, broadcast
from latently.inference.domains import Domain, Probability


@dataclass(frozen=True)
class BernoulliParameters:
    """The probability of a 1, (K, d)."""

    probs: Array

    @cached_property
    def _logs(self) -> tuple[Array, Array]:
        """Of the probabilities of 1 and of 0."""
        return log(self.probs), log(1 - self.probs)


class Bernoulli(Columnwise):
    """Independent columns of 0 and 1, or of booleans: P(x[j] = 1) = probs[k, j].

    A row costs O(K d). The natural parameter is the log-odds.

    Parameters
    ----------
    prior : Beta or "weak", optional

    Attributes
    ----------
    probs_ : ndarray of shape (1, d)

    Examples
    --------
    >>> import latently as lt
    >>> lt.Bernoulli().fit([1, 1, 1, 0]).probs_
    array([[0.75]])
    """

    parameter_type = BernoulliParameters
    prior_type = Beta
    _is_discrete = True

    def __init__(self, *, prior: Beta | str | None = None) -> None:
        self.prior = prior

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        if (prior := self._given_prior(table)) is not None:
            prepared._prior = Beta(
                *(broadcast(prior, name, (prepared.n_columns,)) for name in "ab")
            )
        return prepared

    def check(self, table: Table) -> None:
        require_counts(table, "Bernoulli needs 0 or 1. Categorical takes any labels", most=1.0)

    def domains(self, *components: int) -> dict[str, Domain]:
        return {"probs": Probability((*components, self.n_columns))}

    def _natural(self, params: BernoulliParameters) -> tuple[tuple[Array, ...], Array]:
        log_one, log_zero = params._logs
        return (log_one - log_zero,), -log_zero

    def _log_density(
        self, params: BernoulliParameters, sufficient: Sequence[Array], seen: Array | None
    ) -> Array:
        if params.probs.max() < 1:
            return super()._log_density(params, sufficient, seen)
        ones = sufficient[0]  # the log-odds are infinite, so ones and zeros are scored apart
        zeros = (1.0 if seen is None else seen) - ones
        return weigh(ones, params._logs[0]) + weigh(zeros, params._logs[1])

    def _summed_log_density(self, params: BernoulliParameters, statistics: Array) -> float:
        seen, ones = statistics
        return (xlogy(ones, params.probs) + xlogy(seen - ones, 1 - params.probs)).sum()

    def estimate(
        self, statistics: Array, current: BernoulliParameters | None, fixed: Collection[str]
    ) -> BernoulliParameters:
        if self._prior is not None:
            return BernoulliParameters(self._update(statistics).mode())
        probs = divide(statistics[1], statistics[0], 0.5 if current is None else current.probs)
        return BernoulliParameters(np.minimum(probs, 1.0))

    def draw(
        self, params: BernoulliParameters, components: Array, rng: np.random.Generator
    ) -> Array:
        probs = params.probs[components]
        return (rng.random(probs.shape) < probs).astype(np.int64)

    def moments(self, params: BernoulliParameters | None = None) -> tuple[Array, Array]:
        probs = self._own(params)[1].probs
        return probs.copy(), probs * (1 - probs)

    def cdf(self, params: BernoulliParameters, X: Array) -> Array:
        return np.where(X[:, None] >= 1, 1.0, (X[:, None] >= 0) * (1 - params.probs))

    def draw_parameters(
        self, statistics: Array, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> BernoulliParameters:
        posterior = self._update(statistics)
        return BernoulliParameters(rng.beta(posterior.a, posterior.b))

    def _log_priors(self, params: BernoulliParameters) -> Array:
        return self._prior.log_densities(params.probs).sum(axis=1)

    def _update(self, statistics: Array) -> Beta:
        seen, ones = statistics
        return Beta(self._prior.a + ones, self._prior.b + np.maximum(seen - ones, 0))

    def _typical(self, posterior: Beta) -> BernoulliParameters:
        return BernoulliParameters(posterior.mean())

    def _log_conjugate(self, distribution: Beta, params: BernoulliParameters) -> float:
        return distribution.log_density(params.probs)
