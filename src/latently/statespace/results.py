"""What the state-space models return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.forecast import Forecast
from latently._core.partitioned.stream import Chunks


@dataclass(frozen=True)
class States:
    """The state's distribution at each row. For a list of sequences, each attribute is a list.

    For `Chunks` and Dask collections, each is a lazy collection.

    Attributes
    ----------
    mean : ndarray of shape (T, n)
    cov : ndarray of shape (T, n, n)
        Infinite where the observations so far leave a diffuse start unknown.
    lag_cov : ndarray of shape (T, n, n), from a linear model's smoother
        Cov(x[t], x[t - 1]). It is zero at a sequence's first step.
    """

    mean: Any
    cov: Any
    lag_cov: Any = field(default=None, repr=False)

    @property
    def std(self) -> Any:
        """Each state's standard deviation, (T, n)."""
        if isinstance(self.cov, Chunks):
            return Chunks(lambda: map(spreads, self.cov))
        return list(map(spreads, self.cov)) if isinstance(self.cov, list) else spreads(self.cov)


@dataclass(frozen=True)
class GaussianForecast(Forecast):
    """A forecast that also has `cov`, of shape (steps, d, d) or (sequences, steps, d, d)."""

    cov: Array = field(repr=False)


def spreads(cov: Array) -> Array:
    """The standard deviations of covariances on the last two axes."""
    return np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0.0))


class RunawayError(ValueError, FloatingPointError):
    """The state outgrew floats. As a `FloatingPointError`, it makes EM reject a trial jump."""

    def __init__(self, *_: Any) -> None:
        super().__init__(
            "The state grows past the range or the precision of floats, as it does when explosive "
            "dynamics run unobserved for long. Split the sequence at any long gap, and check "
            "that initial_mean is of the data's size. For a vast initial_cov, use 'diffuse'."
        )


def refuse_overflow(values: Any) -> None:
    """Say why results are not numbers."""
    if not np.isfinite(values).all():
        raise RunawayError
