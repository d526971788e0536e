"""How many waves a long season needs, as the periodogram of a series' changes shows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from latently._core.arrays import Array
from latently.inference.kalman.passes import Series

USUAL_HARMONICS, _MOST_HARMONICS = 10, 60
_LONGEST_FULL_SEASON = 60  # a longer one would cost more states than its shape is worth
_MOST_CELLS = 2e8  # steps times the square of the states, which a smoother holds
_FEWEST_CYCLES, _MOST_CYCLES = 3, 50
_PRICE, _CLEAR_GAIN = 4.0, 10.0  # in log-likelihood: of a wave, and of all beyond the usual ones


def is_full(period: float) -> bool:
    """Whether a season of this period may take any shape."""
    return period <= _LONGEST_FULL_SEASON and period % 1 == 0


def harmonics_needed(series: Series, periods: Sequence[float], n_steps: int) -> int:
    """For the periods that are not full, judged on the longest sequence."""
    longest = int(np.diff(series.bounds).argmax())
    y = series.part(range(longest, longest + 1)).y[:, 0]
    most = min(_MOST_HARMONICS, int(math.sqrt(_MOST_CELLS / n_steps) / 2))
    counts = [
        _count(y, period, periods[:place], most)
        for place, period in enumerate(periods)
        if not is_full(period)
    ]
    return max(counts, default=USUAL_HARMONICS)


def _count(y: Array, period: float, earlier: Sequence[float], most: int) -> int:
    orders = np.arange(USUAL_HARMONICS + 1, min(most, int(period / 2)) + 1)
    n_cycles = min(int((len(y) - 1) / period), _MOST_CYCLES)
    if n_cycles < _FEWEST_CYCLES or not len(orders):
        return USUAL_HARMONICS
    y = y[-round(n_cycles * period) - 1 :]  # whole cycles, so that each wave has a bin to itself
    seen = np.flatnonzero(~np.isnan(y))
    if 2 * len(seen) < len(y):
        return USUAL_HARMONICS
    powers = abs(np.fft.rfft(np.diff(np.interp(np.arange(len(y)), seen, y[seen])))) ** 2
    bins = np.minimum(orders * n_cycles, len(powers) - 1)
    noise = median_filter(powers, 10 * n_cycles + 1, mode="reflect")[bins] / math.log(2)
    gains = powers[bins] / (noise + 1e-12 * powers.max() + 1e-300) - _PRICE
    for other in earlier:  # which has those waves already
        gains[np.isclose(orders * other / period, np.round(orders * other / period))] = 0.0
    totals = gains.cumsum()
    return int(orders[totals.argmax()]) if totals.max() > _CLEAR_GAIN else USUAL_HARMONICS
