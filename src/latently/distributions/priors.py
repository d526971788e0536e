"""Conjugate priors. A posterior is another object of the same class."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from latently._core.arrays import Array, divide
from latently._core.schema import Schema
from latently._core.softmax import normalised
from latently.inference.variates import draw_gammas


def broadcast(prior: Any, name: str, shape: tuple[int, ...], default: Any = None) -> Array:
    """One of a prior's fields as an array of this shape. None stands for `default`."""
    value = getattr(prior, name)
    try:
        return np.array(np.broadcast_to(default if value is None else value, shape), np.float64)
    except ValueError:
        raise ValueError(
            f"{type(prior).__name__}'s {name} must be a number or have shape {shape}; "
            f"got {np.shape(value)}."
        ) from None


def _require_positive(prior: Any, *names: str) -> None:
    for name in names:
        value = getattr(prior, name)
        for part in value if isinstance(value, list) else [value]:
            cells = np.asarray(1.0 if part is None else part)
            if np.count_nonzero((cells > 0) & (cells < np.inf)) < cells.size:
                raise ValueError(f"{type(prior).__name__}'s {name} must be positive; got {value}.")


def _require_mode(excess: Array, prior: str) -> Array:
    if excess.min() < 0:
        raise ValueError(
            f"The posterior has no mode, because {prior} is below 1 and the data do not make up "
            "for it. MAP needs at least 1."
        )
    return excess


@dataclass(frozen=True, eq=False)
class Prior:
    """A posterior remembers its columns and labels, so that as a prior it meets the same ones."""

    _about: Schema | None = field(default=None, repr=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class Dirichlet(Prior):
    """A prior on probabilities that sum to 1.

    Parameters
    ----------
    concentration : float or array, optional
        One value, or one a category; for `Categorical`, also a list with one of those a column.
        With m categories the default is 1 + 1/m, which adds one row, spread evenly.
    """

    concentration: Any = None

    def __post_init__(self) -> None:
        _require_positive(self, "concentration")

    def sized(self, *shape: int) -> "Dirichlet":
        """The prior with one value for each category, on the last of these axes."""
        return Dirichlet(broadcast(self, "concentration", shape, 1 + 1 / shape[-1]))

    def updated(self, counts: Array) -> "Dirichlet":
        """The posterior after these counts."""
        return Dirichlet(self.concentration + counts)

    def mean(self) -> Any:
        """The expected probabilities: a list of them, if there are several columns."""
        means = [alpha / alpha.sum(axis=-1, keepdims=True) for alpha in self._columns()]
        return means if self._is_by_column else means[0]

    def mode(self) -> Any:
        """The most probable probabilities, in the same form."""
        modes = [likeliest_probs(0 * a, Dirichlet(a), 1 / a.shape[-1]) for a in self._columns()]
        return modes if self._is_by_column else modes[0]

    def log_density(self, probs: Any) -> float:
        """The log-density, summed over columns and over any leading axes."""
        return float(np.sum(self.log_densities(probs)))

    def log_densities(self, probs: Any) -> Any:
        """The same, with the leading axes kept."""
        pairs = zip(self._columns(), probs if self._is_by_column else [probs], strict=True)
        return sum(
            (xlogy(a - 1, p) - gammaln(a)).sum(axis=-1) + gammaln(a.sum(axis=-1)) for a, p in pairs
        )

    @property
    def _is_by_column(self) -> bool:
        return isinstance(self.concentration, list) and np.ndim(self.concentration[0]) > 0

    def _columns(self) -> list[Array]:
        parts = self.concentration if self._is_by_column else [self.concentration]
        return [np.asarray(part) for part in parts]


def likeliest_probs(counts: Array, prior: Dirichlet | None, kept: Any) -> Array:
    """The MLE or the MAP along the last axis. Where nothing speaks for a row, it stays `kept`."""
    if prior is not None:
        counts = _require_mode(counts + (prior.concentration - 1), "the Dirichlet's concentration")
    return normalised(counts, kept)


@dataclass(frozen=True, eq=False)
class Beta(Prior):
    """A prior on a probability, with density proportional to p^(a-1) (1-p)^(b-1).

    Parameters
    ----------
    a, b : float or array of shape (d,)
    """

    a: Any = 1.5
    b: Any = 1.5

    def __post_init__(self) -> None:
        _require_positive(self, "a", "b")

    def mean(self) -> Array:
        """The expected probability."""
        return self.a / (self.a + self.b)

    def mode(self) -> Array:
        """The most probable probability."""
        ones, zeros = (_require_mode(v - 1, "the Beta's a or b") for v in (self.a, self.b))
        return divide(ones, ones + zeros, 0.5)

    def log_density(self, probs: Array) -> float:
        """The log-density, summed over all axes."""
        return float(self.log_densities(probs).sum())

    def log_densities(self, probs: Array) -> Array:
        """The log-density of each probability."""
        return xlogy(self.a - 1, probs) + xlog1py(self.b - 1, -probs) - betaln(self.a, self.b)


@dataclass(frozen=True, eq=False)
class GammaPrior(Prior):
    """A prior on a rate, with density proportional to x^(shape-1) exp(-rate x).

    Parameters
    ----------
    shape : float or array of shape (d,)
    rate : float or array of shape (d,), optional
        By default it is scaled to the data, so that a shape of 2 is worth about one row.
    """

    shape: Any = 2.0
    rate: Any = None

    def __post_init__(self) -> None:
        _require_positive(self, "shape", "rate")

    def sized(self, default_rate: Array) -> "GammaPrior":
        """The prior with one value a column."""
        size = default_rate.shape
        return GammaPrior(
            broadcast(self, "shape", size), broadcast(self, "rate", size, default_rate)
        )

    def mean(self) -> Array:
        """The expected rate."""
        return self.shape / self.rate

    def mode(self) -> Array:
        """The most probable rate."""
        return _require_mode(self.shape - 1, "the GammaPrior's shape") / self.rate

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """`count` rates for each column, (count, d)."""
        shapes = self.shape + np.zeros((count, self.rate.shape[-1]))
        return np.maximum(draw_gammas(shapes, rng) / self.rate, np.finfo(np.float64).tiny)

    def log_density(self, rates: Array) -> float:
        """The log-density, summed over all axes."""
        return float(self.log_densities(rates).sum())

    def log_densities(self, rates: Array) -> Array:
        """The log-density of each rate."""
        normalizer = self.shape * np.log(self.rate) - gammaln(self.shape)
        return xlogy(self.shape - 1, rates) - self.rate * rates + normalizer


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Prior):
    """A prior on a Gaussian: covariance ~ InverseWishart(dof, scale), and given that,
    mean ~ Normal(mean, covariance / mean_weight).

    With diagonal or spherical covariance, each variance is InverseGamma(dof / 2, scale / 2).

    Parameters
    ----------
    mean : float or array of shape (d,), optional
        The data's mean by default.
    mean_weight : float, optional
        How many rows that mean is worth. By default at most 0.01.
    dof : float, optional
        By default d + 2, or 3 for variances, so that the expected covariance is `scale`.
    scale : float or array of shape (d,) or (d, d), optional
        A number or a vector is the diagonal. By default it is a small part of the variance that
        each column has where its values lie densest.
    """

    mean: Any = None
    mean_weight: Any = None
    dof: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        _require_positive(self, "mean_weight", "dof")
