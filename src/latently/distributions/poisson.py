"""The Poisson family."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaincc, gammaln

from latently._core.arrays import Array, divide, log
from latently._core.table import Table
from latently.distributions.columnwise import Columnwise
from latently.distributions.counts import require_counts, row_log_factorials
from latently.distributions.priors import GammaPrior
from latently.distributions.scales import whole_moments
from latently.inference.domains import Domain, NonNegative


@dataclass(frozen=True)
class PoissonParameters:
    """The expected counts, (K, d)."""

    rates: Array


class Poisson(Columnwise):
    """Independent columns of counts: x[j] ~ Poisson(rates[k, j]).

    A row costs O(K d). The natural parameter is the log rate, and h(x) = -log x!.

    Parameters
    ----------
    prior : GammaPrior or "weak", optional

    Attributes
    ----------
    rates_ : ndarray of shape (1, d)

    Examples
    --------
    >>> import latently as lt
    >>> posterior = lt.Poisson(prior=lt.GammaPrior(shape=2, rate=1)).posterior([3, 5, 4])
    >>> posterior.shape, posterior.rate
    (array([14.]), array([4.]))
    """

    parameter_type = PoissonParameters
    prior_type = GammaPrior
    _is_discrete = True

    def __init__(self, *, prior: GammaPrior | str | None = None) -> None:
        self.prior = prior

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        if (prior := self._given_prior(table)) is not None:
            prepared._prior = prior.sized(divide(1.0, whole_moments(table)[0], 1.0))
        return prepared

    def check(self, table: Table) -> None:
        require_counts(table, "Poisson needs whole counts from 0 up")

    def domains(self, *components: int) -> dict[str, Domain]:
        return {"rates": NonNegative((*components, self.n_columns))}

    def _natural(self, params: PoissonParameters) -> tuple[tuple[Array, ...], Array]:
        return (log(params.rates),), params.rates.copy()

    def _log_density(
        self, params: PoissonParameters, sufficient: Sequence[Array], seen: Array | None
    ) -> Array:
        total = super()._log_density(params, sufficient, seen)
        total -= row_log_factorials(sufficient[0])
        return total

    def _log_odds(self, params: PoissonParameters, X: Array) -> Array:
        return super()._log_density(params, *self._read_block(X))

    def estimate(
        self, statistics: Array, current: PoissonParameters | None, fixed: Collection[str]
    ) -> PoissonParameters:
        if self._prior is not None:
            return PoissonParameters(self._update(statistics).mode())
        kept = 1.0 if current is None else current.rates
        return PoissonParameters(divide(statistics[1], statistics[0], kept))

    def features(self, X: Array, weights: Array) -> Array:
        return super().features(np.sqrt(X), weights)

    def draw(self, params: PoissonParameters, components: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.rates[components])

    def moments(self, params: PoissonParameters | None = None) -> tuple[Array, Array]:
        rates = self._own(params)[1].rates
        return rates.copy(), rates.copy()

    def cdf(self, params: PoissonParameters, X: Array) -> Array:
        counts = np.floor(np.clip(X[:, None], 0, 1e300))
        return np.where(X[:, None] < 0, 0.0, gammaincc(counts + 1, params.rates))

    def draw_parameters(
        self, statistics: Array, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> PoissonParameters:
        return PoissonParameters(self._update(statistics).draw(statistics.shape[1], rng))

    def _log_priors(self, params: PoissonParameters) -> Array:
        return self._prior.log_densities(params.rates).sum(axis=1)

    def _update(self, statistics: Array) -> GammaPrior:
        return GammaPrior(self._prior.shape + statistics[1], self._prior.rate + statistics[0])

    def _typical(self, posterior: GammaPrior) -> PoissonParameters:
        return PoissonParameters(posterior.mean())

    def _log_conjugate(self, distribution: GammaPrior, params: PoissonParameters) -> float:
        return distribution.log_density(params.rates)

    def _log_predictive(self, posterior: GammaPrior, X: Array) -> Array:
        shape, rate = posterior.shape, posterior.rate  # the negative binomial
        ways = gammaln(shape + X) - gammaln(shape) - gammaln(X + 1)
        return np.nansum(ways - shape * np.log1p(1 / rate) - X * np.log1p(rate), axis=1)

    def _draw_predictive(
        self, posterior: GammaPrior, count: int, rng: np.random.Generator
    ) -> Array:
        return rng.poisson(posterior.draw(count, rng))
