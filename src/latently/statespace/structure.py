"""The matrices of a level, a slope and seasons."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from latently._core.arrays import Array, everywhere
from latently._core.checks import fits_in_memory, one_of, whole_number
from latently._core.workers import Workers
from latently.inference.kalman.passes import Series
from latently.statespace.harmonics import USUAL_HARMONICS, is_full
from latently.statespace.parameters import Parameters
from latently.statespace.seasonal_likelihood import SeasonalLikelihood

# From so many states, and steps times their square in a sequence, `SeasonalLikelihood` is quicker.
_MANY_STATES, _MUCH_WORK = 7, 30_000

Likelihood = Callable[[Mapping[str, float]], float]


class Structure(NamedTuple):
    """The parts' states side by side. Each part has a name, which is also its variance's."""

    transition: Array
    readouts: dict[str, Array]  # (n,): the part's value, from the state
    shocked: dict[str, Array]  # (n,): 1 for the states that its noise moves
    n_waves: tuple[int, ...]  # by period, for those that are not full, unless `harmonics` is set

    @classmethod
    def of(
        cls, trend: str, seasonal: Any, harmonics: Any, n_waves: Sequence[int] = ()
    ) -> "Structure":
        """The structure for these settings."""
        is_linear = one_of("trend", trend, ("level", "linear")) == "linear"
        blocks, unit = [np.triu(np.ones((1 + is_linear,) * 2))], np.eye(1 + is_linear)
        readouts: dict[str, Array] = dict(zip(("level", "slope"), unit, strict=False))
        shocked = dict(readouts)
        periods = [] if seasonal is None else list(np.ravel(np.array(seasonal, dtype=object)))
        taken: list[float] = []
        n_waves = tuple(n_waves) or (USUAL_HARMONICS,) * len(periods)
        counts = by_period(harmonics, len(periods))
        for period, needed, own in zip(periods, n_waves, counts, strict=False):
            if not isinstance(period, Real) or not 2 <= float(period) < math.inf:
                raise ValueError(f"seasonal must be a period of 2 steps or more; got {period!r}.")
            count = needed if own is None and not is_full(float(period)) else own
            block, readout, moved = _season(float(period), count, taken, len(periods) == 1)
            name = "seasonal" if len(periods) == 1 else f"seasonal_{period:g}"
            before = (sum(map(len, blocks)), 0)
            readouts[name], shocked[name] = np.pad(readout, before), np.pad(moved, before)
            blocks.append(block)
        n = sum(map(len, blocks))
        for rows in (readouts, shocked):
            rows.update({name: np.pad(row, (0, n - len(row))) for name, row in rows.items()})
        return cls(block_diag(*blocks), readouts, shocked, n_waves)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the variances."""
        return ("observation", *self.readouts)

    def parameters(self, variances: Mapping[str, float]) -> Parameters:
        """The model's matrices, with a diffuse start."""
        n = len(self.transition)
        return Parameters(
            self.transition,
            self._readout[None],
            np.diag(self._noises(variances)),
            np.full((1, 1), variances["observation"]),
            np.zeros(n),
            np.diag(np.full(n, np.inf)),
        )

    def least_noise(self, change: float, y: Array) -> float:
        """The floor of the observation variance, for a series that typically changes by so much."""
        low, high = np.nanmin(y), np.nanmax(y)
        # Beside less, a stand-in for the diffuse start would leave no digit.
        is_vague = self.parameters(dict.fromkeys(self.names, 0.0)).sight.can_blur
        spread = max(1e-7 * change, 1e-14 * max(high, -low), 1e-8 * (high - low) * is_vague)
        return float(spread**2)

    def likelihood(self, series: Series, n_jobs: int | None) -> Likelihood:
        """The log-likelihood as a function of the variances, with all else laid out once."""
        n, count = len(self.transition), len(series.bounds) - 1
        if n < _MANY_STATES or len(series.y) * n**2 < _MUCH_WORK * count:
            return self._by_kalman(series, n_jobs)
        has_waves = everywhere(np.any(list(self.shocked.values()), axis=0))
        n_trend = 1 + ("slope" in self.readouts)
        quick = SeasonalLikelihood(self.transition, self._readout, n_trend, has_waves)
        careful = functools.cache(lambda s: self._by_kalman(series.part(range(s, s + 1)), 1))

        def at(variances: Mapping[str, float]) -> float:
            noises, total = np.append(self._noises(variances), variances["observation"]), 0.0
            with Workers(1):
                for s, (first, stop) in enumerate(pairwise(series.bounds)):
                    found = quick(series.y[first:stop, 0], noises)
                    total += careful(s)(variances) if math.isnan(found) else found
            return total

        return at

    def _by_kalman(self, series: Series, n_jobs: int | None) -> Likelihood:
        system = self.parameters(dict.fromkeys(self.names, 1.0)).system()
        opening = self.parameters(dict.fromkeys(self.names, 0.0)).opening(series)
        sources = [name for name, row in self.shocked.items() for _ in range(int(row.sum()))]

        def at(variances: Mapping[str, float]) -> float:
            spreads = np.sqrt([variances[name] for name in (*sources, "observation")])
            scaled = system.with_spreads(spreads, not spreads[-1])
            return opening.run_over(scaled, series, 0, n_jobs).run()

        return at

    @property
    def _readout(self) -> Array:
        return np.sum([row for name, row in self.readouts.items() if name != "slope"], 0)

    def _noises(self, variances: Mapping[str, float]) -> Array:
        return np.dot([variances[name] for name in self.shocked], list(self.shocked.values()))


def by_period(harmonics: Any, n_periods: int) -> list[Any]:
    """The `harmonics` setting for each period."""
    counts = np.array(harmonics, dtype=object)
    if counts.shape not in ((), (n_periods,)):
        raise ValueError(
            f"harmonics must be a number, or one for each of {n_periods} period(s); "
            f"got {harmonics!r}."
        )
    return (
        [whole_number("harmonics", n) for n in counts] if counts.ndim else [harmonics] * n_periods
    )


def _season(
    period: float, harmonics: int | None, taken: list[float], alone: bool
) -> tuple[Array, Array, Array]:
    """A season's transition, readout and shocked states. It adds its frequencies to `taken`."""
    if harmonics is None and alone:
        # The effects of the last period - 1 steps. With the next, they sum to noise.
        block = np.eye(int(period) - 1, k=-1)
        block[0] = -1.0
        first = np.eye(len(block))[0]
        return block, first, first
    count = int(
        min(period if harmonics is None else whole_number("harmonics", harmonics), period / 2)
    )
    fits_in_memory(400 * count**2, f"A season of {count:,} harmonics", "Use fewer harmonics.")
    waves = []
    for frequency in np.arange(1, count + 1) / period:
        if not any(math.isclose(frequency, other) for other in taken):
            cos, sin = math.cos(2 * math.pi * frequency), math.sin(2 * math.pi * frequency)
            waves.append(np.array([[-1.0]] if frequency == 0.5 else [[cos, sin], [-sin, cos]]))
            taken.append(frequency)
    if not waves:
        raise ValueError(f"The period {period:g} adds nothing to those before it. List it first.")
    readout = np.concatenate([np.eye(len(wave))[0] for wave in waves])
    return block_diag(*waves), readout, np.ones(len(readout))
