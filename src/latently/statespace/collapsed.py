"""Metropolis-Hastings steps on a model's parameters, with the states integrated out.

Given a path of the states, a small noise variance is all but known, and given that variance so is
the path. A chain that only alternates between them crawls. The Kalman filter's likelihood frees
the parameters from the path.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.errors import ConvergenceWarning
from latently.inference.chains import Schedule
from latently.inference.gibbs import Conditional, Sweeps
from latently.statespace.direct import maximize
from latently.statespace.priors import Prior

Values = Mapping[str, Array]

_TAIL = 4  # the degrees of freedom of the reference
_BOLDNESS = (1.0, 0.5, 1.0, 0.2)  # of a sweep's steps: 1 forgets where the chain is
_STAGES = (0.1, 0.2, 0.3, 0.4)  # the shares of the warm-up after which the reference is refitted
_ROUGH_CLIMB: Any = SimpleNamespace(max_iter=30, tol=10.0, verbose=False)


@dataclass(frozen=True)
class Target:
    """The posterior of the parameters that have these priors, given any others."""

    priors: Mapping[str, Prior]
    log_likelihood: Callable[[Values], float]

    def encode(self, values: Values) -> Array:
        return np.concatenate([prior.encode(values[name]) for name, prior in self.priors.items()])

    def at(self, point: Array, others: Values) -> tuple[Values, float]:
        """The values at these coordinates, and their log-density up to a constant."""
        values, height, first = dict(others), 0.0, 0
        try:
            with np.errstate(all="ignore"):
                for name, prior in self.priors.items():
                    values[name], part = prior.decode(point[first : first + prior.size])
                    height, first = height + part, first + prior.size
                height += self.log_likelihood(values) if height > -math.inf else 0.0
        except (ValueError, OverflowError, ZeroDivisionError):  # no such model
            height = -math.inf
        return values, height if math.isfinite(height) else -math.inf

    def climbed(self, values: Values) -> Values:
        """Values in the bulk of the posterior, uphill from these."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            starts = [self.encode(values)]
            top = maximize(lambda point: self.at(point, values)[1], starts, 1, _ROUGH_CLIMB)
        return self.at(top.point, values)[0]

    def widths(self, values: Values) -> Array:
        """Along each coordinate, about the standard deviation near these values."""
        point = self.encode(values)
        height, widths = self.at(point, values)[1], np.ones(len(point))
        for i, axis in enumerate(np.eye(len(point))):
            while widths[i] > 1e-12 and height - 1 > max(
                self.at(point + sign * widths[i] * axis, values)[1] for sign in (1, -1)
            ):
                widths[i] /= 2
        return widths


@dataclass(frozen=True)
class Strides:
    """A block whose proposals leave a multivariate t, the *reference*, invariant.

    Where the reference is like the posterior, bold proposals give nearly independent draws. Where
    it is not, timid ones are a random walk of the right shape. So each depends on the last, and
    they cannot be scored together as `inference.leaps` scores its own.
    """

    target: Target
    centre: Array
    shape: Array

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.shape)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self._root)

    def __call__(self, values: Values, rng: np.random.Generator) -> Values:
        point = self.target.encode(values)
        height, here = self.target.at(point, values)[1], self._whitener @ (point - self.centre)
        power = (_TAIL + len(point)) / 2
        for boldness in _BOLDNESS[: max(len(point), 2)]:
            spread = math.sqrt((_TAIL + here @ here) / (2 * rng.standard_gamma(power)))
            there = math.sqrt(1 - boldness**2) * here
            there += boldness * spread * rng.standard_normal(len(point))
            moved, reached = self.target.at(self.centre + self._root @ there, values)
            correction = power * math.log((_TAIL + there @ there) / (_TAIL + here @ here))
            if reached + correction + rng.standard_exponential() > height:
                values, height, here = moved, reached, there
        return values

    def refitted(self, points: Array) -> "Strides":
        """With a reference like these points. The old one counts for a few more of them."""
        centre, weight = points.mean(axis=0), 2 * len(self.centre)
        scatter = (points - centre).T @ (points - centre)
        shape = (scatter + weight * self.shape) / (len(points) + weight)
        return replace(self, centre=centre, shape=shape + 1e-9 * np.diag(shape.diagonal()))


def run_chains(
    target: Target, others: Sequence[Conditional], starts: Sequence[Values], schedule: Schedule
) -> dict[str, Array]:
    """Draws from sweeps of the other blocks and of `Strides`, which the pooled warm-up tunes."""
    if not target.priors:  # none was small enough
        return schedule.run(lambda index, rng: Sweeps(others, starts[index], rng, None))
    states = [target.climbed(start) for start in starts]
    best = max(states, key=lambda values: target.at(target.encode(values), values)[1])
    centre, shape = target.encode(best), np.diag(target.widths(best) ** 2)
    strides = Strides(target, centre, shape)

    def run(plan: Schedule, keep: Any) -> dict[str, Array]:
        chains: dict[int, Sweeps] = {}

        def begin(index: int, rng: np.random.Generator) -> Sweeps:
            return chains.setdefault(index, Sweeps([strides, *others], states[index], rng, keep))

        draws = plan.run(begin)
        states[:] = [chain.state for chain in chains.values()]
        return draws

    for count in filter(None, (int(share * schedule.n_warmup) for share in _STAGES)):
        stage = replace(schedule, n_draws=count, n_warmup=0, thin=1)
        points = run(stage, lambda values: {"point": target.encode(values)})["point"]
        strides = strides.refitted(np.concatenate(points[:, count // 5 :]))
    return run(replace(schedule, n_warmup=0), None)
