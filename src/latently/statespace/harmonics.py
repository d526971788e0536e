"""How many waves a long season needs, as the periodogram of a series' changes shows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from latently._core.arrays import Array
from latently.inference.kalman.passes import Series

USUAL_HARMONICS, _MOST_HARMONICS = 10, 60
_LONGEST_FULL_SEASON = 60  # a longer one would cost more states than its shape is worth
_MOST_CELLS = 2e8  # steps times the square of the states, which a smoother holds
_FEWEST_CYCLES, _MOST_CYCLES = 3, 50
_REGULAR = 15.0  # times the gaps' usual power
_PRICE, _CLEAR_GAIN = 4.0, 10.0  # in log-likelihood: of a wave, and of all beyond the usual ones


def is_full(period: float) -> bool:
    """Whether a season of this period may take any shape."""
    return period <= _LONGEST_FULL_SEASON and period % 1 == 0


def harmonics_needed(series: Series, periods: Sequence[float], n_steps: int) -> tuple[int, ...]:
    """For each period, judged on the longest sequence. A full one does not use its number."""
    longest = int(np.diff(series.bounds).argmax())
    y = series.part(range(longest, longest + 1)).y[:, 0]
    most = min(_MOST_HARMONICS, int(math.sqrt(_MOST_CELLS / n_steps) / 2))
    return tuple(_count(y, period, periods, most) for period in periods)


def _count(y: Array, period: float, periods: Sequence[float], most: int) -> int:
    orders = np.arange(1, min(most, int(period / 2)) + 1)
    n_cycles = min(int((len(y) - 1) / period), _MOST_CYCLES)
    if is_full(period) or n_cycles < _FEWEST_CYCLES or len(orders) <= USUAL_HARMONICS:
        return USUAL_HARMONICS
    y = y[-round(n_cycles * period) - 1 :]  # whole cycles, so that each wave has a bin to itself
    is_gap = np.isnan(y)
    bins = np.minimum(orders * n_cycles, (len(y) - 1) // 2)
    if is_gap.mean() > 0.5 or _follows_season(is_gap[1:], bins, n_cycles):
        return USUAL_HARMONICS
    changes = np.diff(_filled(y, is_gap, round(period)))
    for shorter in (int(other) for other in periods if other < period and other % 1 == 0):
        phases = np.arange(len(changes)) % shorter
        changes -= (np.bincount(phases, changes) / np.bincount(phases))[phases]
    powers, bins = _powers(changes), bins[USUAL_HARMONICS:]
    noise = median_filter(powers, 10 * n_cycles + 1, mode="reflect")[bins] / math.log(2)
    noise *= 1 + 2 * is_gap.mean()  # borrowed noise repeats with the season
    totals = np.cumsum(powers[bins] / (noise + 1e-12 * powers.max() + 1e-300) - _PRICE)
    return USUAL_HARMONICS + (int(totals.argmax()) + 1 if totals.max() > _CLEAR_GAIN else 0)


def _filled(y: Array, is_gap: Array, period: int) -> Array:
    """A gap borrows its shape from the cycle before, as a missing peak would pass for noise."""
    steps = np.arange(len(y))

    def bridged(values: Array) -> Array:
        return np.interp(steps, steps[~is_gap], values[~is_gap])

    changes = np.diff(bridged(y))
    earlier = np.cumsum(np.r_[0.0, changes[period : 2 * period], changes[:-period]])
    return earlier + bridged(y - earlier)


def _follows_season(is_gap: Array, bins: Array, n_cycles: int) -> bool:
    """Such gaps would pass for the season's detail, which they also hide.

    They stand out at some harmonic, where an outage is as strong in the bins between.
    """
    powers, n_near = _powers(is_gap - is_gap.mean()), 2 * n_cycles - 1
    between = (n_near * uniform_filter1d(powers, n_near) - powers)[bins] / (n_near - 1)
    return bool(np.any(powers[bins] > _REGULAR * np.maximum(between, powers.mean())))


def _powers(values: Array) -> Array:
    return abs(np.fft.rfft(values)) ** 2
