"""The evidence for a linear model with Gaussian priors, and the variances that maximise it.

A ratio is a prior's precision over the noise's, which makes it a ridge penalty. Given the ratios,
the best noise has a closed form, so only they are searched for.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array

_REACH = math.log(1e10)  # how far beyond the squared singular values the ratio is sought
_FINE_STEPS = 64


class Beliefs(NamedTuple):
    """Each precision is held if it is given, and else has a Gamma prior with a shape and a rate."""

    noise: float | None
    prior: float | None
    noise_shape: float
    noise_rate: float
    prior_shape: float
    prior_rate: Any  # in sampling, perhaps one for each feature


class Evidence(NamedTuple):
    """One output's data. `n_rows` counts by weight, less one for an intercept."""

    n_rows: float
    residual: float  # the sum of squares that no coefficients explain
    beliefs: Beliefs

    def noise_precision(self, misfit: Any, ratio: Any = 0.0) -> Any:
        """The best one, where `misfit` is what the penalised fit adds to the residual."""
        beliefs = self.beliefs
        if beliefs.noise is not None:
            return beliefs.noise
        if beliefs.prior is not None and np.any(ratio):
            return beliefs.prior / ratio
        count = self.n_rows + 2 * (beliefs.noise_shape + beliefs.prior_shape)
        rates = beliefs.noise_rate + beliefs.prior_rate * ratio
        return count / (self.residual + misfit + 2 * rates)

    def log(self, precision: Any, misfit: Any, log_volume: Any) -> Any:
        """The log evidence, where `log_volume` is log det(I + A diag(1 / ratios) A')."""
        scale = self.n_rows * np.log(precision / (2 * np.pi))
        return (scale - precision * (self.residual + misfit) - log_volume) / 2

    def at_best_noise(self, misfit: Any, log_volume: Any) -> Any:
        """`log` at `noise_precision`."""
        return self.log(self.noise_precision(misfit), misfit, log_volume)


class Optimum(NamedTuple):
    """The best precisions, and the evidence there."""

    noise_precision: float
    ratio: Any
    log_evidence: float
    n_iter: int = 1
    converged: bool = True


def shared_prior(
    evidence: Evidence, values: Array, targets: Array, *, is_saturated: bool = False
) -> Optimum:
    """The best ratio for all features: the best on a grid, and then the zero of the slope there.

    Saturated features can meet any targets, and the evidence then often peaks at no noise, or at
    nothing else. There, the noise's share of y's variance gets a uniform prior.
    """
    beliefs, squares, energies = evidence.beliefs, values**2, targets**2

    def profile(log_ratio: Any) -> tuple[Any, Any, Any, Any]:
        """The objective, its slope, the noise precision and the log evidence."""
        ratio = np.exp(log_ratio)
        odds = squares / ratio[..., None]
        left = 1 / (1 + odds)  # the share of each direction that the prior keeps
        misfit, fitted = left @ energies, odds * left
        noise = evidence.noise_precision(misfit, ratio)
        log_evidence = evidence.log(noise, misfit, np.log1p(odds).sum(axis=-1))
        value, slope = log_evidence, (fitted.sum(axis=-1) - noise * (left * fitted @ energies)) / 2
        if beliefs.noise is None:
            value = value + beliefs.noise_shape * np.log(noise) - beliefs.noise_rate * noise
        if beliefs.prior is None:
            rate = beliefs.prior_rate * noise * ratio
            value = value + beliefs.prior_shape * (np.log(noise) + log_ratio) - rate
            slope = slope + beliefs.prior_shape - rate
        else:  # the noise precision falls as the ratio grows
            unexplained = (evidence.residual + misfit) / 2 + beliefs.noise_rate
            slope = slope + noise * unexplained - evidence.n_rows / 2 - beliefs.noise_shape
        if is_saturated and beliefs.noise is None:
            log_odds = log_ratio - math.log(squares.mean())
            value = value + log_odds - 2 * np.logaddexp(0, log_odds)
            slope = slope - np.tanh(log_odds / 2)
        return value, slope, noise, log_evidence

    if beliefs.noise is not None and beliefs.prior is not None:
        best = math.log(beliefs.prior / beliefs.noise)
    else:
        grid = _grid(evidence, squares, energies)
        objective, slopes, *_ = profile(grid)
        place = int(np.argmax(objective))
        best, low = grid[place], place - (slopes[place] < 0)
        if 0 <= low < len(grid) - 1 and slopes[low] > 1e-12 and slopes[low + 1] < -1e-12:
            best = _zero(lambda at: profile(at)[1], grid[low], grid[low + 1])
    _, _, noise, log_evidence = profile(best)
    return Optimum(float(noise), math.exp(best), float(log_evidence))


def _zero(slope: Callable[[Array], Array], low: float, high: float) -> float:
    """Where a smooth slope falls through zero, from one call: by a cubic through four points."""
    steps = np.arange(-1, _FINE_STEPS + 2)
    values = slope(low + steps * (high - low) / _FINE_STEPS)
    place = int(np.argmax(values[2:] < 0))
    near = values[place : place + 4].tolist()
    step = sum(
        (place + k - 1) * math.prod(other / (other - own) for other in near if other != own)
        for k, own in enumerate(near)
    )
    return low + min(max(step, place), place + 1) * (high - low) / _FINE_STEPS


def _grid(evidence: Evidence, squares: Array, energies: Array) -> Array:
    """Log ratios that span every scale in the problem."""
    beliefs, logs = evidence.beliefs, np.log(squares) if len(squares) else np.zeros(1)
    whole = math.log(energies.sum() + evidence.residual)
    # The less noise, the lower the ratio may lie. But data that is met exactly tells nothing of it.
    is_interpolated = evidence.n_rows <= len(squares) + 1e-9
    quiet = (
        0.0 if is_interpolated else math.log(evidence.residual / max(evidence.n_rows, 1)) - whole
    )
    ends = [logs.min() + min(quiet, 0.0), logs.max()]
    if beliefs.noise is not None:
        ends.append(logs.min() - math.log(beliefs.noise) - whole)
    if beliefs.prior is not None:
        ends += [math.log(beliefs.prior) + whole + shift for shift in (quiet, 0.0)]
    return np.arange(max(min(ends) - _REACH, -700), min(max(ends) + _REACH, 700), 0.5)
