"""The gamma family, and the exponential, which is the gamma of shape 1."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, gammainc, gammaln, xlogy, zeta

from latently._core.arrays import Array, divide
from latently._core.table import Table
from latently.distributions.columnwise import Columnwise
from latently.distributions.priors import GammaPrior
from latently.distributions.scales import measure_scales, sample_rows
from latently.inference.domains import Constant, Domain, Positive

_LARGEST_SHAPE = 1e9  # beyond it, rounding swamps the density
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class GammaParameters:
    """Rates and shapes, both (K, d)."""

    rates: Array
    shapes: Array


class Gamma(Columnwise):
    """Independent positive columns, with density proportional to x^(shapes - 1) exp(-rates x).

    A row costs O(K d). The natural parameters are -rates and shapes - 1, for x and log x.

    Parameters
    ----------
    shape : float, optional
        The shape, if it is known. Only then is the prior conjugate.
    prior : GammaPrior or "weak", optional
        On the rates.

    Attributes
    ----------
    rates_, shapes_ : ndarray of shape (1, d)

    Examples
    --------
    >>> import latently as lt
    >>> lt.Gamma().fit([1.0, 2.0, 4.0, 8.0]).shapes_.round(3)
    array([[1.923]])
    """

    parameter_type = GammaParameters
    prior_type = GammaPrior

    def __init__(
        self, *, shape: float | None = None, prior: GammaPrior | str | None = None
    ) -> None:
        self.shape = shape
        self.prior = prior

    def prepare(self, table: Table) -> Self:
        prepared = super().prepare(table)
        if self.shape is not None:
            Positive(()).check("shape", self.shape)
        table = table.without_weightless()
        sample = sample_rows(table)
        prepared._scales = measure_scales(table, sample)
        if (prior := self._given_prior(table)) is not None:
            # One more row of the least value: one at the mean would swamp a cluster of small ones.
            least = np.where(sample > 0, sample, np.inf).min(axis=0)
            prepared._prior = prior.sized(np.where(least < np.inf, least, 1.0))
        return prepared

    def check(self, table: Table) -> None:
        table.refuse_cells(lambda X: X <= 0, "Gamma needs numbers above 0")

    def domains(self, *components: int) -> dict[str, Domain]:
        size = (*components, self.n_columns)
        shapes = Positive(size) if self.shape is None else Constant(size, self.shape)
        return {"rates": Positive(size), "shapes": shapes}

    def _sufficient(self, X: Array, gaps: Array | None) -> Sequence[Array]:
        return [
            *super()._sufficient(X, gaps),
            np.log(X if gaps is None else np.where(gaps, 1.0, X)),
        ]

    def _natural(self, params: GammaParameters) -> tuple[tuple[Array, ...], Array]:
        normalizers = gammaln(params.shapes) - params.shapes * np.log(params.rates)
        return (-params.rates, params.shapes - 1), normalizers

    def estimate(
        self, statistics: Array, current: GammaParameters | None, fixed: Collection[str]
    ) -> GammaParameters:
        seen = statistics[0] > 1e-100
        counts = np.where(seen, statistics[0], 1.0)
        totals, excess = statistics[1], 0.0
        if self._prior is not None:
            totals, excess = totals + self._prior.rate, self._prior.shape - 1
        current = current or self._broad(counts.shape)
        if self.shape is not None or "shapes" in fixed:
            shapes = current.shapes
        elif "rates" in fixed:
            shapes = _solve_shapes(statistics[2] / counts + np.log(current.rates), None)
        else:
            means = np.where(seen, totals / counts, 1.0)
            shapes = _solve_shapes(statistics[2] / counts - np.log(means), excess / counts)
            shapes = np.minimum(shapes, np.maximum(means**2 / self._scales.floor, 1.0))
        shapes = np.where(seen, shapes, current.shapes)
        rates = divide(np.maximum(counts * shapes + excess, 1e-300), totals, np.inf)
        return self.constrain(GammaParameters(np.where(seen, rates, current.rates), shapes))

    def _broad(self, size: tuple[int, ...]) -> GammaParameters:
        shapes = np.full(size, float(self.shape or 1.0))
        return GammaParameters(shapes / (self._scales.centre + self._scales.spread), shapes)

    def constrain(self, params: GammaParameters) -> GammaParameters:
        """Keep a component off a spike: of zeros by its rate, and elsewhere by its shape."""
        if self.shape is not None:
            return params
        cut = np.minimum(_LARGEST_SHAPE / params.shapes, 1.0)
        return GammaParameters(params.rates * cut, params.shapes * cut)

    def is_collapsed(self, params: GammaParameters, sizes: Array, fixed: Collection[str]) -> bool:
        if self.shape is not None:
            return False
        narrow = (self.moments(params)[1] < 2 * self._scales.floor) & (params.shapes > 1)
        spikes = (narrow | (params.shapes > _LARGEST_SHAPE / 2)) & ~self._scales.constant
        return not {"rates", "shapes"} & set(fixed) and bool(spikes[sizes > 1e-6].any())

    def features(self, X: Array, weights: Array) -> Array:
        return super().features(np.cbrt(X), weights)

    def draw(self, params: GammaParameters, components: Array, rng: np.random.Generator) -> Array:
        rows = rng.standard_gamma(params.shapes[components]) / params.rates[components]
        return np.maximum(rows, np.finfo(np.float64).tiny)

    def moments(self, params: GammaParameters | None = None) -> tuple[Array, Array]:
        params = self._own(params)[1]
        return params.shapes / params.rates, params.shapes / params.rates / params.rates

    def cdf(self, params: GammaParameters, X: Array) -> Array:
        return gammainc(params.shapes, np.maximum(X[:, None], 0) * params.rates)

    def _check_conjugate(self, table: Table) -> None:
        self._check_sampling()

    def _check_sampling(self) -> None:
        if self.shape is None:
            raise ValueError("Gamma has a conjugate prior only if its shape is known. Give shape=.")

    def draw_parameters(
        self, statistics: Array, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> GammaParameters:
        rates = self._update(statistics).draw(statistics.shape[1], rng)
        return GammaParameters(rates, np.full(rates.shape, self.shape, float))

    def _log_priors(self, params: GammaParameters) -> Array:
        return self._prior.log_densities(params.rates).sum(axis=1)

    def _update(self, statistics: Array) -> GammaPrior:
        prior = self._prior
        return GammaPrior(prior.shape + self.shape * statistics[0], prior.rate + statistics[1])

    def _typical(self, posterior: GammaPrior) -> GammaParameters:
        return GammaParameters(posterior.mean(), np.full(posterior.rate.shape, self.shape, float))

    def _log_conjugate(self, distribution: GammaPrior, params: GammaParameters) -> float:
        return distribution.log_density(params.rates)

    def _log_predictive(self, posterior: GammaPrior, X: Array) -> Array:
        known, shape, rate = self.shape or 1.0, posterior.shape, posterior.rate  # the beta prime
        by_cell = xlogy(known - 1, X / rate) - (known + shape) * np.log1p(X / rate)
        return np.nansum(by_cell - np.log(rate) - betaln(known, shape), axis=1)

    def _draw_predictive(
        self, posterior: GammaPrior, count: int, rng: np.random.Generator
    ) -> Array:
        rates = posterior.draw(count, rng)
        return rng.standard_gamma(self.shape or 1.0, rates.shape) / rates


def _solve_shapes(target: Array, excess: Array | None) -> Array:
    """The a at which digamma(a) - log(a + excess) = target; with no `excess`, digamma(a) alone."""
    if excess is None:
        shapes = np.where(
            target > -2.2, np.exp(np.minimum(target, 30)) + 0.5, -1 / np.minimum(target + 0.58, -1)
        )
    else:
        gap = np.maximum(-target, np.log1p((0.5 + np.maximum(excess, 0)) / _LARGEST_SHAPE))
        target = -gap
        shapes = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        shapes = shapes + np.maximum(-excess, 0)
    for _ in range(_NEWTON_STEPS):
        error, slope = digamma(shapes) - target, zeta(2, shapes)
        if excess is not None:
            error, slope = error - np.log(shapes + excess), slope - 1 / (shapes + excess)
        step = np.minimum(np.maximum(divide(error, slope * shapes), -2), 2)
        shapes = shapes * np.exp(-step)
        if (abs(step) < 1e-8 + 1e-13 * shapes).all():
            break
    return shapes


class Exponential(Gamma):
    """Independent columns of waiting times, with density rates exp(-rates x).

    A row costs O(K d). The natural parameter is -rates.

    Parameters
    ----------
    prior : GammaPrior or "weak", optional

    Attributes
    ----------
    rates_ : ndarray of shape (1, d)

    Examples
    --------
    >>> import latently as lt
    >>> lt.Exponential().fit([1.0, 3.0, 8.0]).rates_
    array([[0.25]])
    """

    shape = 1.0

    def __init__(self, *, prior: GammaPrior | str | None = None) -> None:
        self.prior = prior

    def check(self, table: Table) -> None:
        table.refuse_cells(lambda X: X < 0, "Exponential needs numbers from 0 up")

    def domains(self, *components: int) -> dict[str, Domain]:
        return {"rates": Positive((*components, self.n_columns))}

    def parameter_names(self) -> tuple[str, ...]:
        return ("rates",)

    def export(self, params: GammaParameters) -> dict[str, Any]:
        return {"rates": params.rates}

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> GammaParameters:
        return GammaParameters(values["rates"], np.ones_like(values["rates"]))

    def _sufficient(self, X: Array, gaps: Array | None) -> Sequence[Array]:
        return Columnwise._sufficient(self, X, gaps)

    def _natural(self, params: GammaParameters) -> tuple[tuple[Array, ...], Array]:
        return (-params.rates,), -np.log(params.rates)

    def constrain(self, params: GammaParameters) -> GammaParameters:
        """Keep a component off a spike of zeros."""
        return GammaParameters(np.minimum(params.rates, self._scales.floor**-0.5), params.shapes)

    def is_collapsed(self, params: GammaParameters, sizes: Array, fixed: Collection[str]) -> bool:
        spikes = (params.rates > 0.7 * self._scales.floor**-0.5) & ~self._scales.constant
        return not {"rates", "shapes"} & set(fixed) and bool(spikes[sizes > 1e-6].any())
