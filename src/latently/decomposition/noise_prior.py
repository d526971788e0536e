"""The prior of a factor model: inverse gamma on the noise, and flat on the mean and components."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from latently._core.arrays import Array
from latently.distributions.priors import NormalInverseWishart, broadcast
from latently.inference.domains import Positive

_USUAL_DOF, _USUAL_SCALE = 3.0, 0.1  # the second is a share of the variance


class NoisePrior(NamedTuple):
    """As if each column had `rows` more errors, whose squares sum to `squares`."""

    rows: Any = 0.0
    squares: Any = 0.0
    log_normalizer: float = 0.0

    @classmethod
    def of(cls, setting: Any, variances: Array, is_shared: bool) -> "NoisePrior":
        """From a `prior` setting. A shared variance's prior is dealt out among the columns."""
        if setting is None:
            return cls()
        prior = (
            NormalInverseWishart() if isinstance(setting, str) and setting == "weak" else setting
        )
        if not isinstance(prior, NormalInverseWishart):
            raise ValueError(f'prior must be "weak" or a NormalInverseWishart; got {setting!r}.')
        if prior.mean is not None or prior.mean_weight is not None:
            raise ValueError("A factor model's prior is on the noise: give only dof and scale.")
        shape, usual = ((), variances[0]) if is_shared else (variances.shape, variances)
        dof = broadcast(prior, "dof", shape, _USUAL_DOF)
        scale = broadcast(prior, "scale", shape, _USUAL_SCALE * usual)
        Positive(shape).check("The prior's scale", scale)
        shares = np.full(len(variances), 1 / len(variances) if is_shared else 1.0)
        log_normalizer = np.sum(dof / 2 * np.log(scale / 2) - gammaln(dof / 2))
        return cls(shares * (dof + 2), shares * scale, float(log_normalizer))

    def per_row(self, weight: float) -> "NoisePrior":
        """Each row's part of the prior."""
        return NoisePrior(self.rows / weight, self.squares / weight)

    def loss(self, noise: Array) -> float:
        """Minus twice the log-density, but for a constant."""
        return (self.rows * np.log(noise) + self.squares / noise).sum()
