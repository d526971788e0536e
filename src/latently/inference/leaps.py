"""Leaps: steps to independent proposals, with the latent variables summed out.

Where components overlap, labels and parameters hold one another in place, and Gibbs sweeps crawl.
A proposal close to the posterior crosses it in one step. Proposals do not depend on the state, so
many are scored in one pass over the data. The choice among them keeps the chain exact however poor
they are, and the Gibbs sweeps between them reach what they miss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property

LogDensity = Callable[[Array], Array]  # of points (B, size); NaN where it cannot be computed

MOST_COORDINATES = 40
_TRIALS, _ROUNDS = 256, 3  # proposals by which one is judged, and how often it is refitted
_GOOD, _USELESS = 0.8, 0.04  # efficiencies
_MOST_TRIES, _MOST_LEAPS = 8, 255
_LONG_RUN, _ROWS_EACH = 3000, 40  # draws, and rows for each coordinate


@dataclass(frozen=True)
class Proposal:
    """A Student's t. `efficiency` is what one of its points is worth, in posterior draws."""

    centre: Array
    root: Array  # times its own transpose, the scale matrix
    efficiency: float = 0.0

    def pace(self, n_draws: int, n_rows: int) -> tuple[int, int]:
        """The draws for each sweep, and the leaps for each draw, in a run of this many in all.

        A poor fit, or few rows, leave tails in which leaps get stuck, and a short run has no draws
        to spare. All call for more sweeps.
        """
        ample = n_draws / _LONG_RUN, self.efficiency / _GOOD, n_rows / _ROWS_EACH / len(self.centre)
        length, fit, support = (min(share, 1.0) for share in ample)
        tries = min(round(1 / self.efficiency / length**0.5), _MOST_TRIES)
        count = _MOST_LEAPS * (length * fit * support) ** 2 / tries
        return max(round(count), round(4 * length), 1), tries

    @cached_property
    def _dof(self) -> int:
        return 8 + 2 * len(self.centre)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.root).T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        stretch = np.sqrt(self._dof / rng.chisquare(self._dof, (count, 1)))
        return self.centre + stretch * rng.standard_normal((count, len(self.centre))) @ self.root.T

    def _paired(self, point: Array, count: int, rng: np.random.Generator) -> Array:
        """A ring of this point and new ones, each beside its mirror image, from the point on.

        A pair's errors cancel in a mean and do no harm to a quantile, but add up in a variance.
        """
        halves = np.vstack([point, self.draw(count, rng)])
        ring = np.stack([halves, 2 * self.centre - halves], axis=1).reshape(-1, len(point))
        # The point is as likely to be the second of its pair as the first.
        return ring if rng.random() < 0.5 else np.vstack([ring[:1], ring[2:], ring[1:2]])

    def log_ratios(self, log_density: LogDensity, points: Array) -> Array:
        """The logarithm of the posterior over this density, up to a constant."""
        distances = (((points - self.centre) @ self._whitener) ** 2).sum(axis=1)
        tails = (self._dof + len(self.centre)) / 2 * np.log1p(distances / self._dof)
        return log_density(points) + tails

    def leap(
        self,
        log_density: LogDensity,
        point: Array,
        count: int,
        tries: int,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Where each of `count` draws lies, and whether it has left `point`.

        The point and the proposals share a circle, in arcs as long as their ratios. A uniform place
        on the point's arc is a uniform place on the circle, and stays one when turned. So evenly
        spaced turns are exact draws, with fewer repeats than a chain of accept-or-reject steps.
        Repeats lie together, where the diagnostics see them. The middle draw is the farthest away.
        """
        points = self._paired(point, max(count * tries // 2, 1), rng)
        ratios = self.log_ratios(log_density, points)
        kept = np.zeros(count, np.intp)
        if np.isfinite(ratios[0]):
            ratios[~np.isfinite(ratios)] = -np.inf
            ends = np.cumsum(np.exp(ratios - ratios.max()))
            places = rng.random() * ends[0] / ends[-1] + np.arange(1, count + 1) / (count + 1)
            kept = np.searchsorted(ends / ends[-1], places % 1, side="right")
        return points[kept], kept > 0


def fit_proposal(
    log_density: LogDensity, mode: Array, steps: Array, rng: np.random.Generator
) -> Proposal | None:
    """Laplace's approximation, refined by importance sampling. None if it is not worth having.

    `mode` need only be near the peak, and `steps` near each coordinate's standard deviation.
    """
    proposal, best = _laplace(log_density, mode, steps), None
    for _ in range(_ROUNDS if proposal else 0):
        assert proposal is not None
        points = proposal.draw(_TRIALS, rng)
        ratios = np.nan_to_num(proposal.log_ratios(log_density, points), nan=-1e300)
        shares = np.exp(ratios - ratios.max())
        shares /= shares.sum()
        best = replace(proposal, efficiency=1 / (shares @ shares) / _TRIALS)
        if best.efficiency > _GOOD:
            break
        proposal = _refitted(best, points, shares)
    return best if best and best.efficiency > _USELESS else None


def _laplace(log_density: LogDensity, mode: Array, steps: Array) -> Proposal | None:
    """By central differences, along each axis and each pair of axes."""
    unit, (first, second) = np.eye(len(mode)), np.triu_indices(len(mode), 1)
    moves = np.vstack([unit, unit[first] + unit[second]]) * steps
    heights = log_density(mode + np.vstack([0 * mode, moves, -moves]))
    if not np.isfinite(heights).all():
        return None
    ahead, behind = heights[1:].reshape(2, -1) - heights[0]
    along, across = np.split(-(ahead + behind), [len(mode)])
    curvature = np.diag(along)
    curvature[first, second] = curvature[second, first] = (
        across - along[first] - along[second]
    ) / 2
    if np.linalg.eigvalsh(curvature)[0] < 1e-6:
        return None
    covariance = np.linalg.inv(curvature)
    shift = covariance @ (ahead - behind)[: len(mode)] / 2
    return Proposal(mode + steps * shift, steps[:, None] * np.linalg.cholesky(covariance))


def _refitted(proposal: Proposal, points: Array, shares: Array) -> Proposal:
    """Moved towards the weighted points, as far as their effective number warrants."""
    white, size = (points - proposal.centre) @ proposal._whitener, len(proposal.centre)
    n_effective, mean = 1 / (shares @ shares), shares @ white
    covariance = (white - mean).T * shares @ (white - mean)
    trust = n_effective / (n_effective + 8 * size)
    root = np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(size))
    shift = proposal.root @ mean * n_effective / (n_effective + 2 * size)
    return Proposal(proposal.centre + shift, proposal.root @ root)
