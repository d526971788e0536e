"""Structural time series: a level, a slope and seasons, each free to drift."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, Unpack

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import not_negative
from latently._core.errors import listing
from latently._core.schema import Schema, given_schema
from latently._core.text import text_table
from latently.inference.em import MAX_ITER
from latently.inference.kalman.passes import Series
from latently.inference.settings import held_values
from latently.statespace import given
from latently.statespace.direct import Objective, maximize
from latently.statespace.harmonics import harmonics_needed, is_full
from latently.statespace.linear import LinearEstimator, refuse_unresolved
from latently.statespace.parameters import Parameters
from latently.statespace.reading import Layout, Training
from latently.statespace.starts import Sketch
from latently.statespace.structural_sampling import SampledStructure
from latently.statespace.structure import Structure, by_period

_SCOUTING_STEPS = 1000
_CLIMBS = 3  # one series in ten has a false maximum that a single start can end on


class StructuralTimeSeries(SampledStructure, LinearEstimator):
    """One series as the sum of a level, seasons and noise, fitted with nothing to tune.

    ::

        y[t] = level[t] + seasonal[t] + noise
        level[t] = level[t-1] + slope[t-1] + noise
        slope[t] = slope[t-1] + noise
        seasonal[t] + ... + seasonal[t-period+1] = noise

    The start is exactly diffuse, and the noises' variances maximise the likelihood. A step costs
    the cube of the number of states, which is about the period, and in a fit their square.

    Parameters
    ----------
    trend : {"level", "linear"}
        "linear" adds the slope.
    seasonal : number or list of numbers, optional
        The period in steps, or several.
    harmonics : int, or list of one for each period, optional
        Build each season from this many drifting waves. Waves are also used for several periods,
        and for a period that is fractional or longer than 60: ten, or up to 60 if the data show
        finer detail.
    init : dict, optional
        `{"variances": {name: value}}`, for any of the variances to start from.
    fixed : tuple of str
        The variances to hold at their value in `init`, or `"variances"` for all that it gives.
    ignore : list of column names, optional
    max_iter, tol, warm_start, random_state, n_jobs, verbose
        As in `StateSpaceModel`.

    Attributes
    ----------
    variances_ : dict
        By name: "observation", "level", and any "slope" and "seasonal". With several periods,
        "seasonal_7" and the like.
    harmonics_ : tuple of int
        The waves of each period.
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
        harmonics: int | Sequence[int] | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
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
        schema = steps.table.schema
        if len(schema.names) > 1:
            raise ValueError(
                f"A structural model is of one series, but there are the columns "
                f"{listing(schema.names)}. Choose one, or name the others as times or to ignore."
            )
        if self.harmonics is None:
            structure = self._with_detail(structure, training)
        n = len(structure.transition)
        n_seen = training.total(lambda own: np.count_nonzero(~np.isnan(own.series.y)))
        if n_seen <= n * (len(steps.arrangement.bounds) - 1):
            raise ValueError(
                f"This trend and season need more than {n} observed values a sequence; "
                f"got n_samples={n_seen}."
            )
        # The level takes up any offset, which would only add rounding to the likelihood.
        centre = np.nanmean(series.y)
        series = series._replace(y=series.y - centre)
        init, fixed = self._given(structure.names)
        free = [name for name in structure.names if name not in fixed]
        sketch = Sketch.of(series)
        least = structure.least_noise(_typical_change(sketch, None), training.series.y)
        scale = max(_typical_change(sketch, self.seasonal), least**0.5)
        floors = {"observation": least}

        def variances(point: Array) -> dict[str, float]:
            moved = zip(free, (scale * point).tolist(), strict=True)
            found = init | {name: size**2 + floors.get(name, 0.0) for name, size in moved}
            return {name: float(found[name]) for name in structure.names}

        def likelihood(of: Series) -> Objective:
            of_variances = structure.likelihood(of, self.n_jobs)
            return lambda point: of_variances(variances(point))

        def in_parts(point: Array) -> float:
            def of_part(own: Training) -> float:
                return structure.likelihood(own.series._replace(y=own.series.y - centre), 1)(at)

            at = variances(point)
            return training.total(of_part)

        starts = _starts(free, {name: value**0.5 / scale for name, value in init.items()})
        refuse_unresolved(structure.parameters(variances(starts[0])), training)
        head = series.head(int(np.isnan(series.y).argmin()) + _SCOUTING_STEPS + 10 * n)
        scout, whole = likelihood(head), likelihood(series) if parts is None else in_parts
        tried = sorted(((start, scout(start)) for start in starts), key=lambda pair: -pair[1])
        starts = [at if init else _at_best_size(scout, at, value) for at, value in tried[:_CLIMBS]]
        is_whole = len(head.y) == len(steps.table)
        best = maximize(whole, starts, len(steps.table), self, scout=None if is_whole else scout)
        fitted = best.diagnostics | remembered | {"n_parameters_": len(free)}
        self._install(schema, structure, variances(best.point), fitted)
        return self

    def _with_detail(self, usual: Structure, training: Training) -> Structure:
        """With the waves that the data call for, if every sequence is enough to place them."""
        n_waves = harmonics_needed(training.series, self._periods(), len(training.steps.table))
        if n_waves != usual.n_waves:
            detailed = Structure.of(self.trend, self.seasonal, None, n_waves)
            with suppress(ValueError):
                refuse_unresolved(detailed.parameters(dict.fromkeys(usual.names, 1.0)), training)
                return detailed
        return usual

    @property
    def harmonics_(self) -> tuple[int, ...]:
        """The number of waves that each period may have."""
        self._require_fit()
        periods, n_waves = self._periods(), self._structure.n_waves
        each = zip(periods, by_period(self.harmonics, len(periods)), n_waves, strict=False)
        return tuple(int(min(own or (p if is_full(p) else n), p / 2)) for p, own, n in each)

    def _periods(self) -> list[float]:
        return [] if self.seasonal is None else np.ravel(self.seasonal).tolist()

    def _given(self, names: Sequence[str]) -> tuple[dict[str, float], tuple[str, ...]]:
        values = given.named_values(self.init, ("variances", *names), "init")
        init = _checked_variances(values.pop("variances", None), names) | _checked_variances(
            values, names
        )
        held = held_values(self.fixed, init | ({"variances": init} if init else {}))
        fixed = tuple(held.get("variances", held))
        if self._is_warm:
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


def _typical_change(sketch: Sketch, seasonal: Any) -> float:
    """The size of the noise, roughly: that of a step's change once trend and season are out."""
    changes = np.diff(sketch.series.y[:, 0])
    for period in [] if seasonal is None else np.ravel(seasonal):
        lag = round(period)
        changes = changes[lag:] - changes[:-lag] if len(changes) > lag + 2 else changes
    return float(min(changes.std(), sketch.jitter[0]) or sketch.jitter[0])


def _at_best_size(likelihood: Objective, start: Array, whole: float) -> Array:
    """The likeliest multiple c of the start. The likelihood is a - count log(c) - squares / 2c²."""
    half, double = likelihood(start / 2), likelihood(2 * start)
    squares = (2 * whole - half - double) * 8 / 9
    count = (squares * 15 / 8 + half - double) / math.log(4)
    return start * math.sqrt(squares / count) if 0 < 1e-6 * count < squares < math.inf else start


def _starts(free: Sequence[str], init: Mapping[str, float]) -> list[Array]:
    """Standard deviations to start from: evenly shared, and with each part in turn taking most."""
    usual = np.array([0.4 if name in ("observation", "level") else 0.1 for name in free])
    is_given = np.array([name in init for name in free], dtype=bool)
    # Zero is a turning point of the likelihood in these coordinates, so none starts there.
    sizes = np.array([max(init.get(name, 0.0), 1e-4) for name in free])
    leaders = np.eye(len(free), dtype=bool)[~is_given] if len(free) > 1 else []
    guesses = [usual, *(np.where(leads, 0.6, usual / 20) for leads in leaders)]
    return [np.where(is_given, sizes, guess) for guess in guesses]
