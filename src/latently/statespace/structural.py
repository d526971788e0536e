"""Structural time series: a level, a slope and seasons, each free to drift."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, Unpack

import numpy as np
from scipy.linalg import block_diag

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory, not_negative, one_of, whole_number
from latently._core.errors import listing
from latently._core.schema import Schema, given_schema
from latently._core.text import text_table
from latently.inference.em import MAX_ITER
from latently.inference.kalman.passes import Pass, Series
from latently.inference.settings import held_values
from latently.statespace import given
from latently.statespace.direct import Objective, maximize
from latently.statespace.estimator import Layout
from latently.statespace.linear import LinearEstimator, refuse_unresolved
from latently.statespace.parameters import Parameters
from latently.statespace.starts import Sketch
from latently.statespace.structural_sampling import SampledStructure

_LONGEST_FULL_SEASON = 60  # a longer one would cost more states than its shape is worth
_USUAL_HARMONICS = 10
_SCOUTING_STEPS = 1000
_CLIMBS = 3  # one series in ten has a false maximum that a single start can end on
_FLOOR = 1e-7  # the least observation noise, as a share of the typical change in a step


class Structure(NamedTuple):
    """The parts' states side by side. Each part has a name, which is also its variance's."""

    transition: Array
    readouts: dict[str, Array]  # (n,): the part's value, from the state
    shocked: dict[str, Array]  # (n,): 1 for the states that its noise moves

    @classmethod
    def of(cls, trend: str, seasonal: Any, harmonics: int | None) -> "Structure":
        """The structure for these settings."""
        is_linear = one_of("trend", trend, ("level", "linear")) == "linear"
        blocks, unit = [np.triu(np.ones((1 + is_linear,) * 2))], np.eye(1 + is_linear)
        readouts: dict[str, Array] = dict(zip(("level", "slope"), unit, strict=False))
        shocked = dict(readouts)
        periods = [] if seasonal is None else list(np.ravel(np.array(seasonal, dtype=object)))
        taken: list[float] = []
        for period in periods:
            if not isinstance(period, Real) or not 2 <= float(period) < math.inf:
                raise ValueError(f"seasonal must be a period of 2 steps or more; got {period!r}.")
            block, readout, moved = _season(float(period), harmonics, taken, len(periods) == 1)
            name = "seasonal" if len(periods) == 1 else f"seasonal_{period:g}"
            before = (sum(map(len, blocks)), 0)
            readouts[name], shocked[name] = np.pad(readout, before), np.pad(moved, before)
            blocks.append(block)
        n = sum(map(len, blocks))
        for rows in (readouts, shocked):
            rows.update({name: np.pad(row, (0, n - len(row))) for name, row in rows.items()})
        return cls(block_diag(*blocks), readouts, shocked)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the variances."""
        return ("observation", *self.readouts)

    def parameters(self, variances: Mapping[str, float]) -> Parameters:
        """The model's matrices, with a diffuse start."""
        n = len(self.transition)
        observation = np.sum([row for name, row in self.readouts.items() if name != "slope"], 0)
        noise = np.sum([variances[name] * row for name, row in self.shocked.items()], 0)
        return Parameters(
            self.transition,
            observation[None],
            np.diag(noise),
            np.full((1, 1), variances["observation"]),
            np.zeros(n),
            np.diag(np.full(n, np.inf)),
        )

    def likelihood(
        self, series: Series, n_jobs: int | None
    ) -> Callable[[Mapping[str, float]], float]:
        """The log-likelihood as a function of the variances, with all else laid out once."""
        unit = self.parameters(dict.fromkeys(self.names, 1.0))
        system, (start, credit) = unit.system(), unit.opening(series)
        sources = [name for name, row in self.shocked.items() for _ in range(int(row.sum()))]

        def at(variances: Mapping[str, float]) -> float:
            spreads = np.sqrt([variances[name] for name in (*sources, "observation")])
            return Pass(
                system.with_spreads(spreads, not spreads[-1]), start, series, 0, n_jobs, credit
            ).run()

        return at


def _season(
    period: float, harmonics: int | None, taken: list[float], alone: bool
) -> tuple[Array, Array, Array]:
    """A season's transition, readout and shocked states. It adds its frequencies to `taken`."""
    is_short = period <= _LONGEST_FULL_SEASON
    if harmonics is None and alone and is_short and period % 1 == 0:
        # The effects of the last period - 1 steps. With the next, they sum to noise.
        block = np.eye(int(period) - 1, k=-1)
        block[0] = -1.0
        first = np.eye(len(block))[0]
        return block, first, first
    usual = period if is_short and period % 1 == 0 else _USUAL_HARMONICS
    count = int(
        min(usual if harmonics is None else whole_number("harmonics", harmonics), period / 2)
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


class StructuralTimeSeries(SampledStructure, LinearEstimator):
    """One series as the sum of a level, seasons and noise, fitted with nothing to tune.

    ::

        y[t] = level[t] + seasonal[t] + noise
        level[t] = level[t-1] + slope[t-1] + noise
        slope[t] = slope[t-1] + noise
        seasonal[t] + ... + seasonal[t-period+1] = noise

    The start is exactly diffuse, and the noises' variances maximise the likelihood. A step costs
    the cube of the number of states, which is about the period.

    Parameters
    ----------
    trend : {"level", "linear"}
        "linear" adds the slope.
    seasonal : number or list of numbers, optional
        The period in steps, or several.
    harmonics : int, optional
        Build each season from this many drifting waves. Waves are also used for several periods,
        and ten of them for a period that is fractional or longer than 60.
    init : dict, optional
        `{"variances": {name: value}}`, for any of the variances to start from.
    fixed : tuple of str
        The variances to hold at their value in `init`, or `"variances"` for all that it gives.
    ignore : list of column names, optional
    max_iter, tol, warm_start, n_jobs, verbose
        As in `StateSpaceModel`.

    Attributes
    ----------
    variances_ : dict
        By name: "observation", "level", and any "slope" and "seasonal". With several periods,
        "seasonal_7" and the like.
    transition_, observation_, transition_cov_, observation_cov_, initial_mean_, initial_cov_
        The same model as matrices. They follow from `variances_`.
    history_, n_iter_, converged_, n_parameters_

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> t = np.arange(60)
    >>> y = 0.5 * t + np.tile([3, -1, -4, 2], 15) + 0.1 * np.random.default_rng(0).normal(size=60)
    >>> model = lt.StructuralTimeSeries("linear", seasonal=4).fit(y)
    >>> model.forecast(y, steps=4).mean.ravel().round(1).round()
    array([33., 30., 27., 34.])
    """

    _one_column = _fits_partitions = True
    _parameter_names = ("variances",)
    _structure: Structure
    _as_fitted: tuple[dict[str, float], Parameters] | None = None
    variances_: dict[str, float]

    def __init__(
        self,
        trend: Literal["level", "linear"] = "level",
        seasonal: float | Sequence[float] | None = None,
        *,
        harmonics: int | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.trend = trend
        self.seasonal = seasonal
        self.harmonics = harmonics
        self.init = init
        self.fixed = fixed
        self.ignore = ignore
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, *, sequence_ids: Any = None, times: Any = None) -> Self:
        """Estimate the variances, which several sequences share. `y` is ignored."""
        structure = Structure.of(self.trend, self.seasonal, self.harmonics)
        training = self._read_training(X, y, None, sequence_ids, times)
        steps, series, remembered, parts = training
        schema, n = steps.table.schema, len(structure.transition)
        if len(schema.names) > 1:
            raise ValueError(
                f"A structural model is of one series, but there are the columns "
                f"{listing(schema.names)}. Choose one, or name the others as times or to ignore."
            )
        n_seen = training.total(lambda own: np.count_nonzero(~np.isnan(own.series.y)))
        if n_seen <= n * (len(steps.arrangement.bounds) - 1):
            raise ValueError(
                f"This trend and season need more than {n} observed values a sequence; "
                f"got n_samples={n_seen}."
            )
        # The level takes up any offset, which would only add rounding to the likelihood.
        size, centre = np.nanmax(abs(series.y)), np.nanmean(series.y)
        series = series._replace(y=series.y - centre)
        init, fixed = self._given(structure.names)
        free = [name for name in structure.names if name not in fixed]
        scale = _typical_change(series, self.seasonal)
        floors = {"observation": max(_FLOOR * scale, 1e-14 * size) ** 2}

        def variances(point: Array) -> dict[str, float]:
            moved = zip(free, (scale * point).tolist(), strict=True)
            found = init | {name: size**2 + floors.get(name, 0.0) for name, size in moved}
            return {name: float(found[name]) for name in structure.names}

        def likelihood(of: Series) -> Objective:
            of_variances = structure.likelihood(of, self.n_jobs)
            return lambda point: of_variances(variances(point))

        def in_parts(point: Array) -> float:
            at = variances(point)
            return training.total(
                lambda own: structure.likelihood(own.series._replace(y=own.series.y - centre), 1)(
                    at
                )
            )

        starts = _starts(free, {name: value**0.5 / scale for name, value in init.items()})
        refuse_unresolved(structure.parameters(variances(starts[0])), training)
        scout = likelihood(series.head(int(np.isnan(series.y).argmin()) + _SCOUTING_STEPS + 10 * n))
        starts = sorted(starts, key=scout, reverse=True)[:_CLIMBS]
        whole = likelihood(series) if parts is None else in_parts
        best = maximize(whole, starts, len(steps.table), self, scout=scout)
        fitted = best.diagnostics | remembered | {"n_parameters_": len(free)}
        self._install(schema, structure, variances(best.point), fitted)
        return self

    def _given(self, names: Sequence[str]) -> tuple[dict[str, float], tuple[str, ...]]:
        values = given.named_values(self.init, ("variances", *names), "init")
        init = _checked_variances(values.pop("variances", None), names) | _checked_variances(
            values, names
        )
        held = held_values(self.fixed, init | ({"variances": init} if init else {}))
        fixed = tuple(held.get("variances", held))
        if self.warm_start and self.__sklearn_is_fitted__():
            last = {name: value for name, value in self.variances_.items() if name in names}
            init = last | {name: init[name] for name in fixed}
        return init, fixed

    @classmethod
    def from_params(
        cls,
        *,
        variances: Mapping[str, float],
        columns: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """A ready model from all its variances by name, and its settings. There is no fit."""
        model = cls(**settings)
        structure = Structure.of(model.trend, model.seasonal, model.harmonics)
        variances = _checked_variances(variances, structure.names, whole=True)
        fitted = {"n_parameters_": len(variances)}
        model._install(given_schema(columns, 1), structure, variances, fitted)
        return model

    def _install(
        self,
        schema: Schema,
        structure: Structure,
        variances: dict[str, float],
        fitted: dict[str, Any],
    ) -> None:
        params = structure.parameters(variances)
        matrices = given.public(params.values)
        own = {
            "variances_": variances,
            "_structure": structure,
            "_as_fitted": (dict(variances), params),
            "_n_states": len(structure.transition),
        }
        self._publish(schema, {f"{name}_": m for name, m in matrices.items()} | own | fitted)

    def _current(self) -> Parameters:
        self._require_fit()
        variances = _checked_variances(self.variances_, self._structure.names, whole=True)
        if self._as_fitted is not None and self._as_fitted[0] == variances:
            return self._as_fitted[1]
        return self._structure.parameters(variances)

    def decompose(self, X: Any, return_std: bool = False, **layout: Unpack[Layout]) -> Any:
        """Each part at each row given all rows, as a dict of arrays (T,) by name.

        "level", the seasons and "residual" sum to the data, and "slope" is the level's rate. The
        residual is NaN at a gap. With `return_std`, a second dict holds the parts' spreads.
        """
        steps, series = self._read_series(X, **layout)
        mean, cov, _ = self._moments(series, steps.arrangement, smooth=True)
        rows = self._structure.readouts | {"residual": -self._current().observation[0]}
        means = {name: mean @ row for name, row in rows.items()}
        means["residual"] += series.y[:, 0]
        restore = steps.arrangement.restore
        parts = {name: restore(values) for name, values in means.items()}
        if not return_std:
            return parts
        stds = {name: np.sqrt(np.maximum(cov @ row @ row, 0.0)) for name, row in rows.items()}
        stds["residual"][np.isnan(series.y[:, 0])] = np.nan
        return parts, {name: restore(values) for name, values in stds.items()}

    def summary(self) -> str:
        """A readable table of the noise in each part."""
        self._require_fit()
        # What is left of a variance whose best value is zero is only where the search stopped.
        least = 1e-10 * max(self.variances_.values())
        shown = {name: value * (value > least) for name, value in self.variances_.items()}
        rows = [[name, f"{value:.6g}", f"{value**0.5:.4g}"] for name, value in shown.items()]
        return text_table([["noise in", "variance", "sd"], *rows])


def _checked_variances(values: Any, names: Sequence[str], whole: bool = False) -> dict[str, float]:
    values = given.named_values(values, names, "variances")
    if whole and (absent := [name for name in names if name not in values]):
        raise ValueError(f"variances needs {listing(absent)}.")
    return {n: not_negative(f"The {n} variance", values[n]) for n in names if n in values}


def _typical_change(series: Series, seasonal: Any) -> float:
    """The size of the noise, roughly: that of a step's change once trend and season are out."""
    sketch = Sketch.of(series)
    changes = np.diff(sketch.series.y[:, 0])
    for period in [] if seasonal is None else np.ravel(seasonal):
        lag = round(period)
        changes = changes[lag:] - changes[:-lag] if len(changes) > lag + 2 else changes
    return float(min(changes.std(), sketch.jitter[0]) or sketch.jitter[0])


def _starts(free: Sequence[str], init: Mapping[str, float]) -> list[Array]:
    """Standard deviations to start from: evenly shared, and with each part in turn taking most."""
    usual = np.array([0.4 if name in ("observation", "level") else 0.1 for name in free])
    is_given = np.array([name in init for name in free], dtype=bool)
    # Zero is a turning point of the likelihood in these coordinates, so none starts there.
    sizes = np.array([max(init.get(name, 0.0), 1e-4) for name in free])
    leaders = np.eye(len(free), dtype=bool)[~is_given] if len(free) > 1 else []
    guesses = [usual, *(np.where(leads, 0.6, usual / 20) for leads in leaders)]
    return [np.where(is_given, sizes, guess) for guess in guesses]
