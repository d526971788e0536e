"""The likeliest factors for a covariance Z'Z: in closed form given the noise, and by Newton for it.

Divide each column of Z by its noise's deviation. The likeliest components are then the leading
eigenvectors, and the likelihood depends on the noise alone. Steps are fractions of each noise
variance, so they know no units, and they reach or leave a Heywood case's bound at once.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.axes import any_start, krylov, leading_rows, principal_axes
from latently._core.cached import cached_property
from latently._core.projection import product
from latently._core.roots import column_squares
from latently.decomposition.noise_prior import NoisePrior
from latently.optimize.quasi_newton import bounded_step

LARGEST_BY_NEWTON = 160  # columns; with more, each one's noise hardly bears on another's
_MOST_STEPS, _MOST_HALVINGS = 100, 12
_SPARE, _PASSES, _CLOSE = 2, 3, 1e-7  # of each Krylov search, and the misfit that ends it early
_CANCELLED = 1e-3  # of a column's squares
_NEAR, _ARRIVED = 0.1, 1e-14  # gains a row
_SHRINKAGE = 1e-2  # the least that a step leaves of a noise variance
_RIDGE = 1e-7
_LOUD = 1.2  # times the largest eigenvalue that noise would give
_SPENT = 0.9  # of a factor, on one column
_FLAT = NoisePrior()


class Optimum(NamedTuple):
    """Components (q, d), noise (d,), and what `Profile.loss` would be."""

    components: Array
    noise: Array
    loss: float


def spherical_optimum(root: Array, count: int, floor: float, prior: NoisePrior = _FLAT) -> Optimum:
    """The likeliest components and noise variance, if all columns share that."""
    size = root.shape[1]
    variances, directions, rest = principal_axes(root, count)
    squares, n_errors = rest + np.asarray(prior.squares).sum(), size - count
    n_errors += np.asarray(prior.rows).sum()
    for variance in variances[::-1].tolist():  # a factor no stronger than the noise joins it
        if variance * n_errors <= squares:
            squares, n_errors = squares + variance, n_errors + 1
    shared = max(squares / n_errors, floor)
    fitted, noise = np.maximum(variances, shared), np.full(size, shared)
    loss = (np.log(fitted) + variances / fitted).sum() + prior.loss(noise)
    loss += (size - count) * math.log(shared) + rest / shared
    return Optimum(directions * np.sqrt(fitted - shared)[:, None], noise, loss)


class _Spectrum(NamedTuple):
    values: Array
    turned: Array  # the scaled root, with a row along each eigenvector
    used: int  # how many of those are factors
    left: Array  # what turns it


@dataclass(frozen=True)
class Profile:
    """The likeliest `count` components for this noise (d,), and how the fit varies with it."""

    root: Array
    count: int
    noise: Array
    prior: NoisePrior = _FLAT  # one row's part
    guess: Array | None = None  # the leading rows at a similar noise

    @cached_property
    def _spectrum(self) -> _Spectrum:
        """Of many columns only the leading rows are turned, and the rest is what they leave."""
        if self._is_narrow:
            scaled = self.root / np.sqrt(self.noise)
            left = leading_rows(scaled, len(scaled))
            turned, count = left @ scaled, self.count
        else:
            left = self._leading_rows()
            turned, count = product(self.root.T, left.T).T, min(self.count, len(left))
            turned = np.vstack([turned, self._left_over(left, turned)]) / np.sqrt(self.noise)
        values = np.vecdot(turned, turned)
        return _Spectrum(values, turned, int(np.count_nonzero(values[:count] > 1)), left)

    def _leading_rows(self) -> Array:
        """A few passes better than the guess. So they converge along with the noise."""
        count, guess = self.count + _SPARE, self.guess
        if 2 * _PASSES * count > min(self.root.shape):
            return leading_rows(self.root / np.sqrt(self.noise), count)
        start = any_start(count, len(self.root))
        if guess is not None:
            start[: len(guess)] = guess
        passes = krylov(self.root, start, 1 / self.noise)
        left, misfits = next(passes)
        is_new = guess is None or len(guess) < count  # so that the spare rows tell nothing yet
        enough = 0.0 if is_new else max(misfits[: self.count].max() / 100, _CLOSE)
        for _ in range(_PASSES - 1):
            if misfits[: self.count].max() > enough:
                left, misfits = next(passes)
        return left

    def _left_over(self, left: Array, turned: Array) -> Array:
        """Each column's length outside the leading rows."""
        whole = column_squares(self.root)
        rest = whole - column_squares(turned)
        if len(close := np.flatnonzero(rest < _CANCELLED * whole)):
            rest[close] = column_squares(self.root[:, close] - left.T @ turned[:, close])
        return np.sqrt(rest)

    def at(self, noise: Array) -> "Profile":
        """The same at another noise."""
        return Profile(self.root, self.count, noise, self.prior, self._spectrum.left)

    def sharpened(self) -> "Profile | None":
        """The same with better leading rows, if those were still short of exact."""
        again = self if self._is_narrow else self.at(self.noise)
        return again if again.loss < self.loss - _ARRIVED * len(self.noise) else None

    @property
    def _is_narrow(self) -> bool:
        return len(self.noise) <= LARGEST_BY_NEWTON

    @cached_property
    def loss(self) -> float:
        """Minus twice the log-likelihood of a row, with its prior, but for a constant."""
        values, _, used, _ = self._spectrum
        of_noise = np.log(self.noise).sum() + self.prior.loss(self.noise)
        return of_noise + np.log(values[:used]).sum() + used + values[used:].sum()

    @property
    def components(self) -> Array:
        """(count, d). Those that explain nothing are zero."""
        values, turned, used, _ = self._spectrum
        components = np.zeros((self.count, len(self.noise)))
        components[:used] = turned[:used] * np.sqrt(1 - 1 / values[:used, None])
        return components * np.sqrt(self.noise)

    @property
    def is_clear_cut(self) -> bool:
        """Whether the last factor stands well above what is left, and none is spent on a column."""
        values, turned, used, _ = self._spectrum
        if used < self.count or used == len(values):
            return True
        is_spent = column_squares(turned[:used] / np.sqrt(values[:used, None])).max() > _SPENT
        return not is_spent and values[used - 1] > 3 * values[used] - 1

    def lacks_factors(self, n_rows: int) -> bool:
        """Whether more is left than noise would leave, by Marchenko and Pastur's law."""
        values, _, used, _ = self._spectrum
        edge = (1 + math.sqrt(len(self.noise) / n_rows)) ** 2
        return used < len(values) and values[used] > _LOUD * edge

    def steps(self, floor: Array) -> Iterator[tuple[Array, float]]:
        """Relative changes of the noise, the most promising first, each with its slope."""
        values, turned, used, _ = self._spectrum
        head, tail = turned[:used] / np.sqrt(values[:used, None]), turned[used:]
        left_over = np.maximum(1 - column_squares(head), 1e-12)
        pull = self.prior.rows - self.prior.squares / self.noise
        gradient, scale = left_over - column_squares(tail) + pull, left_over**2 + self.prior.rows
        least = np.maximum(floor / self.noise, _SHRINKAGE) - 1
        alone = np.maximum(-gradient / scale, least)
        if self._is_narrow and -gradient @ alone > _ARRIVED:
            for curvature in self._curvatures(head, tail, is_near=-gradient @ alone < _NEAR):
                step = _bounded_step(curvature, gradient, np.sqrt(scale), least)
                if step is not None and gradient @ step < 0:
                    yield step, gradient @ step
        yield alone, gradient @ alone

    def _curvatures(self, head: Array, tail: Array, is_near: bool) -> Iterator[Array]:
        """The Hessian, and its expectation, which is safer from afar."""
        values, _, used, _ = self._spectrum
        identity = np.eye(head.shape[1])
        rest = identity - head.T @ head
        if is_near:
            gaps = np.maximum(values[:used, None] - values[used:], 1e-10)
            pairs = (head[:, None] * tail).reshape(-1, head.shape[1])
            mixing = (pairs.T * (2 * (1 - values[used:]) / gaps).ravel()) @ pairs
            of_prior = np.diag(2 * self.prior.squares / self.noise - self.prior.rows)
            yield rest * (2 * tail.T @ tail - rest) + mixing + of_prior
        yield rest * rest + self.prior.rows * identity


def descent(profile: Profile, floor: Array, least_fall: float = 0.0) -> Iterator[Profile]:
    """This profile and each better one, to the optimum downhill. No noise goes under its floor."""
    yield profile
    while (better := _descend(profile, floor)) is not None:
        yield better
        if profile.loss - better.loss < least_fall:
            return
        profile = better


def improved(profile: Profile, floor: Array) -> Profile:
    """The end of `descent`, or a point far along it."""
    return deque(islice(descent(profile, floor), _MOST_STEPS), maxlen=1)[0]


def _descend(profile: Profile, floor: Array) -> Profile | None:
    for step, slope in profile.steps(floor):
        for halvings in range(_MOST_HALVINGS):
            length = 0.5**halvings
            if -slope * length < _ARRIVED * len(step):
                return profile.sharpened()
            trial = profile.at(np.maximum(profile.noise * (1 + length * step), floor))
            # A noise that is far too small gains less than in proportion to its growth.
            if trial.loss < profile.loss + 0.1 * length * slope / max(length * step.max(), 1.0):
                return trial
    return None


def _bounded_step(curvature: Array, gradient: Array, scale: Array, least: Array) -> Array | None:
    """Newton's step, with those that would pass `least` held there. None if not convex."""
    curvature = curvature / scale / scale[:, None]
    curvature.flat[:: len(scale) + 1] += _RIDGE
    step = bounded_step(-gradient / scale, curvature, least * scale, np.full(len(scale), np.inf))
    return None if step is None else step / scale
