"""A diffuse start that the first steps can barely tell apart.

The exact recursion fixes a diffuse state from the first few observations. If its parts look almost
alike over those, as the waves of a yearly season do over three weeks, it passes through variances
so vast that no digit survives. Many waves are too much for it even if they differ well, since it
solves for the last half of them by the first half of the steps. A finite start, still far vaguer
than the data, has neither fault, and gives the same answers to about eight digits.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, everywhere
from latently.inference.kalman.passes import SMOOTHED, Pass, Series
from latently.inference.kalman.system import System, correlations

_VAGUENESS, _MOST_VAGUENESS = 1e4, 1e7  # times the size that would account for the data
_LEAST_VAGUENESS = 1e3  # times the size that would account for the noise
_SMOOTHING_VAGUENESS = 1e5  # times the spread that the data leaves
_LEAST_RANGE, _USUAL_RANGE = 300.0, 3000.0  # times the noise; the second is for rows yet to come
_USUAL_STEPS = 2**16
# The least eigenvalue of the states' correlations in the outputs.
_UNSEEN, _BLURRED, _DISTINCT = 1e-13, 1e-11, 1e-9
_MANY_WAVES = 20  # flat states for each output
_LONGEST_RUN = 2**12  # of steps, whose effects are held at once


class Opening(NamedTuple):
    """The state that sequences start from, and what each adds to its log-likelihood."""

    state: Array
    credit: float = 0.0
    places: Array | None = None  # of the states whose spread stands in for infinity
    least: float = 0.0  # the share of that spread which is still vague beside the noise

    def start(self, system: System, series: Series, level: int, n_jobs: int | None) -> Pass:
        """A pass over the series, ready to run."""
        if level < SMOOTHED or self.places is None or not self.least:
            return Pass(system, self.state, series, level, n_jobs, self.credit)
        # Only the likelihood needs a start as vague as the data is large. The smoother needs one
        # that is vague beside the spread it finds, and would lose that in the rounding of more.
        scout, places = self.start(system, series, 0, n_jobs), self.places
        total, states = scout.run(), np.repeat(self.state[None], len(scout.states), axis=0)
        found = _SMOOTHING_VAGUENESS * np.linalg.norm(scout.states[:, : scout.n, places], axis=1)
        vague = self.state[places, places]
        states[:, places, places] = np.fmax(np.fmin(found, vague), self.least * vague)
        return Pass(system, states, series, level, n_jobs, known_total=total)


def can_blur(transition: Array, observation: Array, flat: Array) -> bool:
    """Whether any data could call for a stand-in. The size of a lone output makes no difference."""
    if np.count_nonzero(flat) < 3 or transition.ndim > 2 or observation.ndim > 2:
        return False
    return len(observation) > 1 or _blurs(transition, observation, flat)


def stand_in(
    exact: Array, transition: Array, observation: Array, noise: Array, series: Series | None
) -> Opening | None:
    """A finite start in place of this exact one, if that would lose its digits.

    It is for a model that `can_blur`, and whose noise moves the outputs by so much in a step.
    """
    n = len(transition)
    flat = exact[n + 1] > 0
    # A lone output's level stays flat, so that the others need not be as vague as its offset.
    is_level = flat & (transition == np.eye(n)).all(axis=0) & (observation[0] != 0)
    is_level &= len(observation) == 1
    sizes, n_steps = _USUAL_RANGE * noise, _USUAL_STEPS
    if series is not None:
        lows, highs = np.fmin.reduce(series.y), np.fmax.reduce(series.y)
        sizes = highs - lows if is_level.any() else np.fmax(highs, -lows)
        sizes = np.fmax(sizes, _LEAST_RANGE * noise)
        n_steps = int(np.diff(series.bounds).min())
    sizes = np.where(sizes > 0, sizes, 1.0)
    observation = observation / sizes[:, None]
    if len(observation) > 1 and not _blurs(transition, observation, flat):
        return None
    with np.errstate(all="ignore"):
        gram = _mean_gram(transition, observation, int(np.count_nonzero(flat)), n_steps)
        best = seen = _distinctness(gram, flat)
        if best > _DISTINCT and series is not None and np.isnan(series.y).any():
            seen = _distinctness_past_gaps(transition, observation, flat, series, best / 4)
    if not (best > _DISTINCT and seen > _UNSEEN):
        return None  # the data may not fix the start at all, which the exact recursion reports
    vagueness = min(_VAGUENESS / math.sqrt(seen), _MOST_VAGUENESS)
    places, state = np.flatnonzero(flat & ~is_level), exact.copy()
    state[places, places] = spreads = vagueness / np.sqrt(gram[places, places])
    state[n + 1], state[n + 2, 0] = is_level, np.count_nonzero(is_level)
    least = _LEAST_VAGUENESS / vagueness * float((noise / sizes).max())
    return Opening(state, float(np.log(spreads).sum()), places, least)


def _mean_gram(transition: Array, observation: Array, span: int, n_steps: int) -> Array:
    """Of the first state's effects on the outputs, over a span doubled until it has these steps."""
    effects = np.vstack(_effects(transition, observation, span))
    gram, leap = effects.T @ effects, np.linalg.matrix_power(transition, span)
    while span < n_steps:
        gram, leap, span = gram + leap.T @ gram @ leap, leap @ leap, 2 * span
    return gram / span


def _distinctness_past_gaps(
    transition: Array, observation: Array, flat: Array, series: Series, enough: float
) -> float:
    """That of the worst sequence, up to `enough`. It is none if every Sunday is missing, say."""
    first = np.array(_effects(transition, observation, len(flat)))

    def of(is_seen: Array) -> float:
        effects, leap = first, np.linalg.matrix_power(transition, len(first))
        gram, start, found = np.zeros_like(transition), 0, 0.0
        while start < len(is_seen) and found < enough:
            own = is_seen[start : start + len(effects)]
            rows = effects[: len(own)][own]
            gram += rows.T @ rows
            start, effects, found = start + len(own), effects @ leap, _distinctness(gram, flat)
            if len(effects) < _LONGEST_RUN:
                effects, leap = np.concatenate([effects, effects @ leap]), leap @ leap
        return found

    spans = pairwise(series.bounds)
    return np.min([of(~np.isnan(series.y[start:stop])) for start, stop in spans])


def _blurs(transition: Array, observation: Array, flat: Array) -> bool:
    n_flat = int(np.count_nonzero(flat))
    # A season of one state a phase moves by whole numbers, and has no waves.
    if n_flat >= _MANY_WAVES * len(observation) and not everywhere(transition % 1 == 0):
        return True
    with np.errstate(all="ignore"):
        return _distinctness(_mean_gram(transition, observation, n_flat, 0), flat) < _BLURRED


def _effects(transition: Array, observation: Array, n_steps: int) -> list[Array]:
    """Those of the first state on the outputs of each step."""
    effects = [observation]
    while len(effects) < n_steps:
        effects.append(effects[-1] @ transition)
    return effects


def _distinctness(gram: Array, flat: Array) -> float:
    scaled = correlations(gram[np.ix_(flat, flat)])
    return np.linalg.eigvalsh(scaled)[0] if np.isfinite(scaled).all() else np.nan
