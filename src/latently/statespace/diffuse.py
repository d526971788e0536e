"""A diffuse start that the first steps can barely tell apart.

The exact recursion fixes a diffuse state from the first few observations. If its parts look almost
alike over those, as the waves of a yearly season do over three weeks, it passes through variances
so vast that no digit survives. Many waves are too much for it even if they differ well, since it
solves for the last half of them by the first half of the steps. A finite start, still far vaguer
than the data, has neither fault, and gives the same answers to about eight digits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.cached import cached_property
from latently.inference.kalman.passes import SMOOTHED, Pass, Series
from latently.inference.kalman.system import System, correlations

_VAGUENESS = 1e4  # times the size that would account for the data
_LEAST_VAGUENESS = 1e3  # times the size that would account for the noise
_SMOOTHING_VAGUENESS = 1e5  # times the spread that the data leaves
_LEAST_RANGE, _USUAL_RANGE = 300.0, 3000.0  # times the noise; the second is for rows yet to come
_USUAL_STEPS = 2**16
# Distinctness is the least eigenvalue of the states' correlations in the outputs.
_UNSEEN, _BLURRED, _DISTINCT, _MOST_COLLINEAR = 1e-13, 1e-11, 1e-9, 1e-6
_MANY_WAVES = 20  # flat states for each output
_LONGEST_RUN = 2**12  # of steps, whose effects are held at once


class Opening(NamedTuple):
    """The state that sequences start from, and what each adds to its log-likelihood."""

    state: Array
    credit: float = 0.0
    places: Array | None = None  # of the states whose spread stands in for infinity
    least_share: float = 0.0  # of that spread, which is still vague beside the noise
    is_too_short: Array | bool = False  # whether each sequence leaves those states unknown

    def run_over(self, system: System, series: Series, level: int, n_jobs: int | None) -> Pass:
        """A pass over the series, ready to run."""
        run = partial(Pass, system, series=series, n_jobs=n_jobs, is_too_short=self.is_too_short)
        if level < SMOOTHED or self.places is None or not self.least_share:
            return run(self.state, level=level, credit=self.credit)
        # Only the likelihood needs a start as vague as the data is large. The smoother needs one
        # that is vague beside the spread it finds, and would lose that in the rounding of more.
        scout, places = run(self.state, credit=self.credit), self.places
        total, states = scout.run(), np.repeat(self.state[None], len(scout.states), axis=0)
        found = _SMOOTHING_VAGUENESS * np.linalg.norm(scout.states[:, : scout.n, places], axis=1)
        vague = self.state[places, places]
        states[:, places, places] = np.fmax(np.fmin(found, vague), self.least_share * vague)
        return run(states, level=level, known_total=total)


@dataclass(frozen=True)
class Sight:
    """How the outputs see the first state. Of the two matrices, `observation` may vary by step."""

    transition: Array
    observation: Array
    flat: Array

    @cached_property
    def can_blur(self) -> bool:
        """Whether any data could call for a stand-in. A lone output's size makes no difference."""
        if np.count_nonzero(self.flat) < 3 or self.transition.ndim > 2:
            return False
        return self.observation.shape[-2] > 1 or self._blurs()

    def stand_in(self, exact: Array, noise: Array, series: Series | None) -> Opening | None:
        """A finite start in place of this exact one, if that would lose its digits.

        It is for a model that `can_blur`, and whose noise moves the outputs by so much in a step.
        """
        n, is_level = len(self.flat), self._is_level()
        sizes, n_steps = _USUAL_RANGE * noise, _USUAL_STEPS
        if series is not None:
            lows, highs = np.fmin.reduce(series.y), np.fmax.reduce(series.y)
            sizes = highs - lows if is_level.any() else np.fmax(highs, -lows)
            sizes, n_steps = np.fmax(sizes, _LEAST_RANGE * noise), np.diff(series.bounds).min()
        sizes = np.where(sizes > 0, sizes, 1.0)
        sight = replace(self, observation=self.observation / sizes[:, None])
        if len(sizes) > 1 and not sight._blurs():
            return None
        with np.errstate(all="ignore"):
            gram = sight._mean_gram(n_steps)
            if not (best := self._distinctness(gram)) > _DISTINCT:
                return None  # no data would fix the start, which the exact recursion reports
            seen = np.array([best]) if series is None else sight._by_sequence(series, best / 4)
        vagueness = _VAGUENESS / math.sqrt(np.fmax(seen, _MOST_COLLINEAR).min())
        places, state = np.flatnonzero(self.flat & ~is_level), exact.copy()
        state[places, places] = spreads = vagueness / np.sqrt(gram[places, places])
        state[n + 1], state[n + 2, 0] = is_level, np.count_nonzero(is_level)
        least_share = _LEAST_VAGUENESS / vagueness * float((noise / sizes).max())
        return Opening(state, float(np.log(spreads).sum()), places, least_share, ~(seen > _UNSEEN))

    def _is_level(self) -> Array:
        """A lone output's level stays flat, so that no other need be as vague as its offset."""
        if self.observation.shape[-2] > 1:
            return np.zeros_like(self.flat)
        rows = self.observation.reshape(-1, len(self.flat))
        stays = (self.transition == np.eye(len(self.flat))).all(axis=0) & (rows == rows[0]).all(0)
        return self.flat & stays & (rows[0] != 0)

    def _blurs(self) -> bool:
        n_flat = int(np.count_nonzero(self.flat))
        # A season of one state a phase moves by whole numbers, and has no waves.
        has_waves = not everywhere(self.transition % 1 == 0)
        if has_waves and n_flat >= _MANY_WAVES * self.observation.shape[-2]:
            return True
        with np.errstate(all="ignore"):
            gram = _gram(self._effects(n_flat))
            if self.observation.ndim > 2:  # a regressor that begins later does no harm
                gram += np.diag(gram.diagonal() == 0)
            return self._distinctness(gram) < _BLURRED

    def _effects(self, n_steps: int) -> Array:
        """Those of the first state on the outputs of each step, (steps, p, n)."""
        stack, leap = self.observation, self.transition
        effects = np.array(stack[:n_steps] if stack.ndim > 2 else [stack] * n_steps)
        for bit in range((len(effects) - 1).bit_length()):
            steps = np.flatnonzero(np.arange(len(effects)) >> bit & 1)
            moved = effects[steps].reshape(-1, len(leap)) @ leap
            effects[steps], leap = moved.reshape(-1, *effects.shape[1:]), leap @ leap
        return effects

    def _runs(self) -> Iterator[Array]:
        """`_effects` of all steps, ever more at a time."""
        if self.observation.ndim > 2:
            yield self._of_every_step
            return
        effects = self._effects(len(self.flat))
        leap = np.linalg.matrix_power(self.transition, len(effects))
        while True:
            yield effects
            effects = effects @ leap
            if len(effects) < _LONGEST_RUN:
                effects, leap = np.concatenate([effects, effects @ leap]), leap @ leap

    @cached_property
    def _of_every_step(self) -> Array:
        return self._effects(len(self.observation))

    def _mean_gram(self, n_steps: int) -> Array:
        """Of the effects of at least so many steps, and of more until they are distinct."""
        if self.observation.ndim > 2:
            return _gram(self._of_every_step) / len(self.observation)
        span = int(np.count_nonzero(self.flat))
        gram, leap = _gram(self._effects(span)), np.linalg.matrix_power(self.transition, span)
        while span < n_steps or (span < _USUAL_STEPS and self._distinctness(gram) <= _DISTINCT):
            gram, leap, span = gram + leap.T @ gram @ leap, leap @ leap, 2 * span
        return gram / span

    def _by_sequence(self, series: Series, enough: float) -> Array:
        """Each one's distinctness, up to `enough`. It has none if every Sunday is missing, say."""

        @cache
        def of(pattern: bytes) -> float:
            is_seen = np.frombuffer(pattern, bool).reshape(-1, series.y.shape[1])
            gram, found = np.zeros_like(self.transition), 0.0
            for effects in self._runs():
                own, is_seen = is_seen[: len(effects)], is_seen[len(effects) :]
                gram += _gram(effects[: len(own)][own])
                if (found := self._distinctness(gram)) >= enough or not len(is_seen):
                    break
            return found

        spans = pairwise(series.bounds)
        return np.array([of((~np.isnan(series.y[a:b])).tobytes()) for a, b in spans])

    def _distinctness(self, gram: Array) -> float:
        scaled = correlations(gram[np.ix_(self.flat, self.flat)])
        return np.linalg.eigvalsh(scaled)[0] if np.isfinite(scaled).all() else np.nan


def _gram(effects: Array) -> Array:
    rows = effects.reshape(-1, effects.shape[-1])
    return rows.T @ rows
