"""The search among factor analysis's rival optima, as a race of many starts by cheap steps."""

import numpy as np
from scipy.spatial.distance import cdist

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.roots import column_squares
from latently._core.scatter import aligned_zeros
from latently._core.simd import padded
from latently.decomposition.climb import TILE, climb
from latently.decomposition.factors import LEAST_UNIQUENESS
from latently.decomposition.noise_prior import NoisePrior
from latently.decomposition.profile import LARGEST_BY_NEWTON, Profile, improved, spherical_optimum
from latently.decomposition.spread import Spread

_LAP, _MOST_LAPS = 10, 20  # a lap is the steps between comparisons
_LAP_WORK = 2e9  # multiplications, after which Ctrl-C gets its turn
_HELD = 3  # steps in which the components settle to a start's noise
_MET = 0.2  # of each column's largest noise: two starts that are nearer in all of them join
_BEHIND = 10  # a start is out of the race if so many more laps like its last would not lead
_USUAL = 0.8  # of what the other columns leave unexplained


class Search:
    """For `count` factors. A runner (q + 1, d) is standardised components over their noise."""

    def __init__(
        self, spread: Spread, n_rows: int, count: int, floor: Array, prior: NoisePrior
    ) -> None:
        self._root, self._count, self._floor, self._prior = spread.root, count, floor, prior
        self._n_rows, self._varies = n_rows, spread.variances > 0
        self._units = np.where(self._varies, spread.variances, floor)

    @cached_property
    def first(self) -> Profile:
        """Near the optimum that the usual start leads to."""
        root, count, units = self._root, self._count, self._units
        if 2 * count <= len(root):
            noise = _USUAL * self._unexplained[0]
            return self._profile(
                self._race(self._runners(np.random.default_rng(0), noise[None]))[1]
            )
        # With so many factors, EM's steps cost as much as Newton's.
        noise = units * self._varies
        if len(units) <= LARGEST_BY_NEWTON:  # with more, the first step leads to much the same
            best = spherical_optimum(root / np.sqrt(units), count, LEAST_UNIQUENESS)
            noise *= np.maximum(1 - column_squares(best.components), best.noise / 10)
        start = Profile(root, count, np.maximum(noise, self._floor), self._prior)
        return improved(start, self._floor)

    def best(self, rng: np.random.Generator, n_starts: int) -> Profile:
        """Near the best optimum from so many starts."""
        if n_starts == 1:
            return self.first
        runners = self._rivals(rng, np.arange(n_starts))
        runners[0, :-1] = self.first.components / np.sqrt(self._units)
        runners[0, -1] = self.first.noise / self._units
        winner, end = self._race(runners)
        return self._profile(end) if winner else self.first

    def rival(self, rng: np.random.Generator, attempt: int) -> Profile:
        """Near the optimum from one other start."""
        return self._profile(self._race(self._rivals(rng, np.array([attempt])))[1])

    def _rivals(self, rng: np.random.Generator, attempts: Array) -> Array:
        """Each spends factors on single columns: on a closely tied one, on a few, or on q."""
        (unexplained, ties), size, turns = self._unexplained, len(self._units), attempts[:, None]
        places = rng.random((len(attempts), size)).argsort(axis=1)
        few = places <= rng.integers(self._count, size=turns.shape)
        is_spent = np.where(turns % 2, (-ties).argsort().argsort() == turns // 2 % size, few)
        is_wild, spent = (turns % 3 == 2) | (not ties.any()), min(1 / size, 0.05)
        near = np.where(is_spent, spent, _USUAL) * unexplained
        wild = np.where(places < self._count, spent, 1.0) * self._varies
        return self._runners(rng, np.where(is_wild, wild, near))

    def _runners(self, rng: np.random.Generator, noises: Array) -> Array:
        """With random components, which are weak beside the columns' own noise."""
        runners = rng.random((len(noises), self._count + 1, len(self._units))) - 0.5
        runners *= np.sqrt(12 * self._unexplained[0] / len(self._units))
        runners[:, -1] = noises
        return runners

    @cached_property
    def _unexplained(self) -> tuple[Array, Array]:
        """Each column's share of variance given the others, and its ties to them, if they tell."""
        is_regular = len(self._root) == len(self._units) < self._n_rows and self._varies.all()
        if not is_regular or len(self._units) > LARGEST_BY_NEWTON:
            return 1.0 * self._varies, np.zeros(len(self._units))
        inverse = np.linalg.inv(self._root / np.sqrt(self._units))
        precision = inverse @ inverse.T
        shares = 1 / precision.diagonal()
        return shares, precision**2 @ shares * shares

    @cached_property
    def _data(self) -> tuple[Array, Array, int, Array]:
        """As `climb` takes them."""
        (n_rows, size), units, prior = self._root.shape, self._units, self._prior
        by_root = size > min(2 * n_rows, 100 * self._count)  # or the covariance repays its cost
        matrix = aligned_zeros(n_rows if by_root else size, padded(size))
        covariance = self._root if by_root else self._root.T @ self._root / np.sqrt(units[:, None])
        np.multiply(covariance, 1 / np.sqrt(units), out=matrix[:, :size])
        columns = aligned_zeros(4, padded(size))
        columns[0, :size], columns[1, :size] = self._varies, self._floor / units
        columns[2, :size], columns[3, :size] = prior.rows, prior.squares / units
        columns[1, size:] = 1.0
        return matrix, np.zeros((padded(self._count, TILE), n_rows * by_root)), self._count, columns

    def _race(self, runners: Array) -> tuple[int, Array]:
        """The winner's number, and where it ended."""
        (matrix, scores, count, columns), size = self._data, len(self._units)
        height, width, rows = len(scores), matrix.shape[1], [*range(count), -1]
        states = aligned_zeros(len(runners), 2, height + 1, width)
        states[:, 0, rows, :size], noises = runners, states[:, 0, -1]
        np.maximum(noises, columns[1], out=noises)
        records = np.full((len(runners), 4), [np.inf, np.inf, 0.0, -_HELD])
        scratch = aligned_zeros(4, height, width), aligned_zeros(3, height, height)
        n_steps = int(min(max(_LAP_WORK / (height * (matrix.size + 5 * height * width)), 1), _LAP))
        least = size * (1e-10 if size <= LARGEST_BY_NEWTON else 1e-14)  # Newton ends it exactly
        falls, field = np.full(len(runners), np.inf), np.arange(len(runners))
        for lap in range(_MOST_LAPS):
            running = [k for k in field.tolist() if falls[k]]
            for k in running:
                falls[k] = climb(self._data, states[k], records[k], n_steps, least, scratch)
            if not running:
                break
            if lap and len(field) > 1:
                field = _contenders(field, records[:, 0], falls, noises)
        return int(field[0]), states[field[0], 0, rows, :size]

    def _profile(self, runner: Array) -> Profile:
        components, shares, guess = runner[:-1], runner[-1], None
        if len(shares) > LARGEST_BY_NEWTON:
            guess = components / (shares * np.sqrt(self._units)) @ self._root.T
        noise = np.maximum(shares * self._units, self._floor)
        return Profile(self._root, self._count, noise, self._prior, guess)


def _contenders(field: Array, losses: Array, falls: Array, noises: Array) -> Array:
    """The runners, best first, that have neither fallen far behind nor joined a better one."""
    field = field[losses[field].argsort()]
    field = field[losses[field] - losses[field[0]] <= _BEHIND * falls[field]]
    own = noises[field]
    own /= own.max(axis=0)
    is_near = cdist(own, own, "chebyshev") < _MET
    return field[is_near.argmax(axis=1) == np.arange(len(field))]
