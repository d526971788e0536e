"""The search for the hyperparameters of greatest evidence.

Many starts are compared by the evidence alone, and the best are climbed. With many rows, all that
is done on a few hundred of them, and only the last climb sees the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from latently._core.arrays import Array
from latently._core.linalg import threads_for
from latently._core.progress import Report
from latently.gp.ascent import Summit, climb
from latently.gp.kernels.columnwise import usual_lengths
from latently.gp.solver import CURVATURE, VALUE, Evidence, Objective, Rows
from latently.gp.space import Prospect

_LENGTH_STEP = math.log(3.5)
_SCOUTING_ROWS, _ROWS_A_HYPERPARAMETER, _MOST_SCOUTING_ROWS = 240, 25, 1000
_MOST_RUNGS, _NEIGHBOUR_SAMPLE = 10, 32
_CLUMPS, _CLUMP_ROWS = 4, 60
_HARMONICS = (2, 3, 4)
_SUSPECT_NOISE = 1.5  # times the variance between neighbours
_FINE_RUNGS = (6, 25, 100, 400)  # times the distance between them


@dataclass(frozen=True)
class Search:
    """A climb stops once less than `tol` a row is left to gain."""

    prospect: Prospect
    n_init: int
    max_iter: int
    tol: float
    report: Report

    def run(self, objective: Objective, X: Array, rng: np.random.Generator) -> Summit:
        """The highest summit from the best few starts. `X` holds the objective's rows."""
        with threads_for(len(X)):
            starts = self._best_starts(objective, X, rng)
            summits = [self._climb(objective, len(X), start) for start in starts]
            best = max(summits, key=lambda summit: summit.value)
            return self.bettered(objective, len(X), best, self._fundamentals(best))

    def bettered(
        self, objective: Objective, n_rows: int, summit: Summit, starts: list[Array]
    ) -> Summit:
        """That summit or, if it is higher, the one above the best of any starts."""
        if not starts:
            return summit
        start = max(map(self._rater(objective), starts))[1]
        return max(summit, self._climb(objective, n_rows, np.array(start)), key=lambda s: s.value)

    def _fundamentals(self, summit: Summit) -> list[Array]:
        """Starts with a period some times as long, since the strongest cycle may be a harmonic."""
        prospect, is_period = self.prospect, self.prospect.marks("period")
        # The rest begins afresh, as it has made up for what the short period lacks.
        plain = np.where(is_period, summit.theta, prospect.typical)
        axes = np.eye(len(plain))[is_period & prospect.is_blank]
        return [plain + axis * math.log(k) for axis in axes for k in _HARMONICS]

    def run_tied(self, objective: Objective, n_rows: int) -> Summit:
        """The summit where the length scales that were left blank all change by one factor."""
        prospect, start = self.prospect, self.prospect.inside(self.prospect.space.theta)
        is_tied = prospect.marks("length_scale") & prospect.is_blank
        moves = np.column_stack([is_tied, np.eye(len(start))[:, ~is_tied]])

        def evaluate(steps: Array, _order: int) -> Evidence:
            value, gradient, curvature, *_ = prospect.space.evaluate(
                objective, start + moves @ steps, CURVATURE
            )
            along = None if curvature is None else moves.T @ curvature @ moves
            return Evidence(value, gradient @ moves, along)

        low, high = prospect.bounds - start
        bounds = np.array([[low[own].max(), high[own].min()] for own in moves.T > 0]).T
        size, limits = moves.shape[1], (self.tol * n_rows, self.max_iter, self.report)
        summit = climb(evaluate, np.zeros(size), np.eye(size), bounds, *limits)
        return summit._replace(theta=start + moves @ summit.theta, curvature=None)

    def refine(self, objective: Objective, n_rows: int, scouted: Summit) -> Summit:
        """The summit of all the rows, from that of a few."""
        return self._climb(
            objective, n_rows, self.prospect.enlivened(scouted.theta), scouted.curvature
        )

    def resume(self, objective: Objective, n_rows: int, summit: Summit) -> Summit:
        """The summit of an objective that has changed a little."""
        return self._climb(objective, n_rows, summit.theta, summit.curvature)

    def reconsider(self, objective: Objective, n_rows: int, rows: Rows, summit: Summit) -> Summit:
        """A higher summit at short length scales, if neighbours agree better than the noise allows.

        A few rows take fine detail for noise, and no climb from there finds it again.
        """
        prospect, lengths = self.prospect, self.prospect.marks("length_scale")
        if not (prospect.space.frees_noise and lengths.any() and len(rows.X) > _CLUMP_ROWS):
            return summit
        distance, noise = _neighbours(rows)
        if not (distance < math.inf and 0 < _SUSPECT_NOISE * noise < math.exp(summit.theta[-1])):
            return summit
        plain = np.where(prospect.marks("period"), summit.theta, prospect.typical)
        plain[-1] = math.log(noise)
        starts = (prospect.inside(plain + lengths * math.log(k * distance)) for k in _FINE_RUNGS)
        start = max(starts, key=lambda at: prospect.space.evaluate(objective, at, VALUE).value)
        return max(summit, self._climb(objective, n_rows, start), key=lambda s: s.value)

    def _climb(
        self, objective: Objective, n_rows: int, start: Array, guess: Array | None = None
    ) -> Summit:
        prospect = self.prospect
        if guess is None:
            guess = np.diag(np.where(prospect.marks("period"), n_rows**2, 1.0))
        # Each row tells of the noise. It tells far less of the rest.
        noise = prospect.marks("noise_variance")
        guess = np.where(np.outer(noise, noise), n_rows / 2, guess)
        evaluate = partial(prospect.space.evaluate, objective)
        limits = self.tol * n_rows, self.max_iter
        return climb(evaluate, start, guess, prospect.bounds, *limits, self.report)

    def _best_starts(self, objective: Objective, X: Array, rng: np.random.Generator) -> list[Array]:
        prospect, rate, rungs = self.prospect, self._rater(objective), _length_ladder(X)
        given, lengths = prospect.space.theta, prospect.marks("length_scale")
        own = {tuple(given + rung * lengths * prospect.is_blank) for rung in rungs}
        plain = np.where(prospect.marks("period"), given, prospect.typical)
        others = {tuple(plain + rung * lengths) for rung in rungs} - own
        if self.n_init > 1:
            others |= {tuple(self._scattered(plain, rungs, rng)) for _ in range(4 * self.n_init)}
        rated = [sorted(map(rate, sorted(starts)), reverse=True) for starts in (own, others)]
        ranked = sorted(rated[0] + rated[1], reverse=True)
        chosen = ranked[: self.n_init]
        if rated[0][0] not in chosen and (self.n_init > 1 or not prospect.is_blank.all()):
            chosen = [rated[0][0], *chosen[: max(self.n_init - 1, 1)]]  # the user's own start
        return [np.array(theta) for _, theta in chosen]

    def _scattered(self, theta: Array, rungs: Array, rng: np.random.Generator) -> Array:
        """A start at which each part of the kernel has a length scale of its own."""
        parts = [id(part) for part, _ in self.prospect.space.owners]
        shifts = {part: rng.uniform(rungs[-1], _LENGTH_STEP) for part in parts}
        lengths = self.prospect.marks("length_scale") * [shifts[part] for part in parts]
        jitter = rng.normal(size=len(theta)) * ~self.prospect.marks("period")
        return theta + lengths + 0.5 * jitter

    def _rater(self, objective: Objective) -> Callable[[Any], tuple[float, Any]]:
        """A function that gives a start its best overall scale, and its evidence there."""
        space, inside = self.prospect.space, self.prospect.inside

        def rate(start: Any) -> tuple[float, Any]:
            theta = inside(np.array(start))
            value, *_, misfit, count = space.evaluate(objective, theta, VALUE)
            if space.overall_scale is not None and 0 < misfit < math.inf:
                log_scale = math.log(misfit / count)
                scaled = theta + log_scale * space.overall_scale
                if (inside(scaled) == scaled).all():
                    theta, value = scaled, value + 0.5 * (misfit - count * (1 + log_scale))
            return value, tuple(theta)

        return rate


def _length_ladder(X: Array) -> Array:
    """Logarithms of factors on the usual lengths, down to near the distance between neighbours."""
    scaled = _in_usual_lengths(X)
    distances = cdist(scaled[:: len(X) // _NEIGHBOUR_SAMPLE + 1], scaled)
    nearest = np.sort(np.where(distances > 0, distances, np.inf).min(axis=1))
    top = _LENGTH_STEP * (X.shape[1] > 1)
    bottom = min(math.log(3 * nearest[len(nearest) // 2]), -_LENGTH_STEP)
    return np.linspace(top, bottom, min(round((top - bottom) / _LENGTH_STEP) + 1, _MOST_RUNGS))


def scouting_rows(X: Array, prospect: Prospect, rng: np.random.Generator) -> Array:
    """The places of the rows on which to compare starts, which are all if there are few.

    Otherwise most are drawn at random, and some in clumps, which show fine detail.
    """
    size = max(_SCOUTING_ROWS, _ROWS_A_HYPERPARAMETER * len(prospect.typical))
    size = min(size * len(prospect.space.kernel.parts), _MOST_SCOUTING_ROWS)
    if len(X) <= 2 * size:
        return np.arange(len(X))
    chosen, scaled = rng.choice(len(X), 2 * size // 3, replace=False), _in_usual_lengths(X)
    clumps = (_clump(scaled, anchor, size // (3 * _CLUMPS)) for anchor in chosen[:_CLUMPS])
    return np.unique(np.concatenate([chosen, *clumps]))


def _neighbours(rows: Rows) -> tuple[float, float]:
    """The usual distance to the nearest other point, and a bound on the noise from it."""
    scaled, distances, steps = _in_usual_lengths(rows.X), [], []
    for anchor in np.linspace(0, len(scaled), _CLUMPS + 2, dtype=np.intp)[1:-1]:
        clump = _clump(scaled, anchor, _CLUMP_ROWS)
        between = cdist(scaled[clump], scaled[clump])
        between[between == 0] = np.inf
        distances.append(between.min(axis=1))
        steps.append(rows.residuals[clump] - rows.residuals[clump[between.argmin(axis=1)]])
    return float(np.median(distances)), float(np.mean(np.square(steps))) / 2


def _clump(X: Array, anchor: int, size: int) -> Array:
    """The places of the rows that lie nearest to one."""
    return np.argpartition(cdist(X[anchor, None], X)[0], size)[:size].copy()


def _in_usual_lengths(X: Array) -> Array:
    return (X - X[0]) / usual_lengths(X)
