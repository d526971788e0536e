"""A factor model and its rows, as the EM driver sees them. Complete rows are read only once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.cached import cached_property
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_constant, is_wide, root_of
from latently._core.scatter import table_column_moments
from latently._core.table import Table
from latently._core.workers import Workers
from latently.decomposition.factors import LEAST_SHARED_NOISE, LEAST_UNIQUENESS, Factors
from latently.decomposition.noise_prior import NoisePrior
from latently.decomposition.profile import Profile, improved, spherical_optimum
from latently.decomposition.search import Search
from latently.decomposition.spread import Spread, usable_moments, wide_spread
from latently.inference.problem import EMProblem

_ROUNDING = 1e-24  # of the largest variance
_CONSTANT_NOISE = 1e-6  # a constant column has no scale, so any number would do
_START_ROWS = 2048


@dataclass(frozen=True)
class Rows:
    """A table, with a summary that is exact if no cell is missing, and else fit for a start."""

    table: Table
    spread: Spread
    variances: Array  # (d,): of the observed cells, and 0 for a constant column
    gaps_a_row: float | None  # None if the summary is exact
    count: int  # of the rows behind the summary, of which the table may be the last batch
    moments: Moments | None = None

    @classmethod
    def summarised(cls, table: Table, moments: Moments, count: int) -> "Rows":
        """Complete rows, of which nothing is needed but their moments."""
        spread = Spread.of_moments(moments)
        return cls(table, spread, spread.variances, None, count, moments)

    @classmethod
    def measure(cls, table: Table, workers: Workers) -> "Rows":
        """The table need not have been scanned."""
        if table.is_in_memory and is_wide(len(table), len(table.schema.names)):
            if (spread := wide_spread(table, workers)) is not None:
                return cls(table, spread, spread.variances, None, len(table))
        elif (moments := usable_moments(table, workers)) is not None:
            return cls.summarised(table, moments, len(table))
        table.scan()
        table.refuse_empty_columns()
        apart = table_column_moments(table, workers)
        mean, variances = apart.mean[0], divide(apart.scatter, apart.weight)[0]
        variances[is_constant(mean, variances)] = 0.0
        gaps = float((1 - apart.weight / table.total_weight).sum())
        return cls(table, _rough_spread(table, mean, variances), variances, gaps, len(table))

    def of_columns(self, places: Array) -> "Rows":
        """Some of the columns."""
        whole = self.spread
        parts = (part[..., places] for part in (whole.mean, whole.variances, whole.root))
        table, spread = self.table.select(places.tolist()), Spread(whole.weight, *parts)
        return Rows(table, spread, self.variances[places], self.gaps_a_row, self.count)


def _rough_spread(table: Table, mean: Array, variances: Array) -> Spread:
    """From some rows with their gaps at the mean, stretched to each column's variance."""
    count = min(len(table), max(_START_ROWS, 4 * len(mean)))
    block = table.take(np.linspace(0, len(table) - 1, count).astype(np.intp)).as_block()
    root = np.nan_to_num(block.X - mean) * np.sqrt(block.row_weights)[:, None]
    root *= np.sqrt(divide(variances, (root**2).sum(axis=0)))
    root = root_of(root.T @ root) if count > len(mean) else root
    return Spread(table.total_weight, mean, column_squares(root), root)


@dataclass(frozen=True)
class Form:
    """What is to be fitted, and how."""

    count: int
    shared_noise: bool
    init: Mapping[str, Array]  # by the fields of `Factors`
    fixed: Collection[str]
    is_plain: bool  # textbook steps, with the factors as missing data, instead of exact ones
    starts_at_random: bool
    prior: Any = None  # the setting


def shared_noise_scales(variances: Array, count: int) -> tuple[float, float]:
    """The typical size of a shared noise variance, and its floor, for columns that vary."""
    # The factors may take up the largest columns whole, and leave the noise to the next.
    ordered = np.sort(variances)[::-1]
    typical = ordered[min(count, len(ordered) - 1)]
    return typical, max(LEAST_SHARED_NOISE * typical, _ROUNDING * ordered[0])


class FactorProblem(EMProblem[Factors]):
    """Complete rows, whose statistics are their `Spread` whatever the parameters."""

    def __init__(self, rows: Rows, form: Form) -> None:
        self.rows, self.form = rows, form
        self.blocks, self.n_rows = [rows.spread], rows.count
        self._held = {name: form.init[name] for name in form.fixed}
        variances, varies = rows.variances, rows.variances > 0
        self._scale = np.sqrt(np.where(varies, variances, 1.0))
        if form.shared_noise and varies.any():
            found = shared_noise_scales(variances[varies], form.count)
            typical, self.floor = (np.full(len(variances), value) for value in found)
        else:
            typical = np.where(varies, variances, _CONSTANT_NOISE)
            self.floor = np.where(varies, LEAST_UNIQUENESS * variances, _CONSTANT_NOISE)
        self.prior = NoisePrior.of(form.prior, typical, form.shared_noise)
        self.row_prior = self.prior.per_row(self.total_weight)

    @property
    def needs_em(self) -> bool:
        """Whether anything stands in the way of `solve_exactly`."""
        return self.rows.gaps_a_row is not None or self.form.is_plain or bool(self.form.init)

    @property
    def total_weight(self) -> float:
        return self.rows.spread.weight

    def e_step(self, params: Factors, block: Any) -> tuple[Any, float]:
        distance = params.distances(block.root_about(params.mean)).sum()
        return block, block.weight * (params.given_complete.log_normalizer - distance / 2)

    def log_prior(self, params: Factors) -> float:
        return self.prior.log_normalizer - self.prior.loss(params.noise) / 2

    def m_step(self, statistics: Any, params: Factors) -> Factors:
        mean = self._held.get("mean", statistics.mean)
        root = statistics.root_about(mean)
        if self.form.is_plain or "components" in self._held:
            return self._plain_step(root, mean, params)
        components, noise = self._exact_step(root, params.noise)
        # Any rotation is as likely. The nearest one lets the steps be extrapolated.
        left, _, right = np.linalg.svd((params.components / noise) @ components.T)
        return Factors(left @ right @ components, mean, noise)

    def _exact_step(self, root: Array, noise: Array) -> tuple[Array, Array]:
        count, prior = self.form.count, self.row_prior
        if "noise" in self._held:
            return Profile(root, count, noise).components, noise
        if self.form.shared_noise:
            return spherical_optimum(root, count, self.floor[0], prior)[:2]
        noise = np.maximum(noise, self.floor)
        best = improved(Profile(root, count, noise, prior), self.floor)
        return best.components, best.noise

    def _plain_step(self, root: Array, mean: Array, params: Factors) -> Factors:
        gain, covariance, _ = params.given_complete
        scores, components = root @ gain, params.components
        if "components" not in self._held:
            components = np.linalg.solve(scores.T @ scores + covariance, scores.T @ root)
        squares = ((root - scores @ components) ** 2).sum(axis=0)
        squares += (covariance @ components * components).sum(axis=0)
        counts = np.full(len(mean), self.total_weight)
        return Factors(components, mean, self._likeliest_noise(squares * counts, counts))

    def _likeliest_noise(self, squares: Array, counts: Array) -> Array:
        return self._noise_from(squares + self.prior.squares, counts + self.prior.rows)

    def _noise_from(self, squares: Array, counts: Array) -> Array:
        if "noise" in self._held:
            return self._held["noise"]
        noise = squares.sum() / counts.sum() if self.form.shared_noise else divide(squares, counts)
        return np.maximum(noise, self.floor)

    def start(self, rng: np.random.Generator, attempt: int) -> Factors:
        spread, form = self.rows.spread, self.form
        variances, size = self.rows.variances, len(spread.mean)
        if form.starts_at_random or "components" in form.init:
            shape = (form.count, size)
            components = rng.standard_normal(shape) * np.sqrt(variances / (2 * form.count))
            noise = self._noise_from(variances / 2, np.ones(size))
        elif "noise" in form.init:
            noise = form.init["noise"]
            components = Profile(spread.root, form.count, noise).components
        elif form.shared_noise:
            components, noise = self._exact_step(spread.root, variances)
        else:
            profile = self.search.rival(rng, attempt) if attempt else self.search.first
            components, noise = profile.components, profile.noise
        return replace(Factors(components, spread.mean, noise), **form.init)

    @cached_property
    def search(self) -> Search:
        """Among the optima for the rows' summary, with a noise variance for each column."""
        return Search(self.rows.spread, self.n_rows, self.form.count, self.floor, self.row_prior)

    def usual_starts(self, most: int = 12) -> int:
        """Rival optima arise where a factor is weak, is spent on a single column, or is lacking."""
        form = self.form
        if form.shared_noise or form.starts_at_random or form.init.keys() - {"mean"}:
            return 1
        first, budget = self.search.first, 2e7 / max(form.count / 8, 1) ** 2
        if first.lacks_factors(self.n_rows):  # the starts then end soon, and differ by much
            affordable = max(budget // first.root.size, 4)
        else:
            affordable = 1 if first.is_clear_cut else max(budget // first.root.size**1.5, 2)
        if self.rows.gaps_a_row is not None:  # each start then costs passes over the rows
            affordable = min(affordable, 1e6 // (self.n_rows * len(self.floor)))
        return int(np.clip(affordable, 1, most))

    def on_floor(self, noise: Array) -> Array:
        """The columns that vary, yet are left with no noise."""
        return (noise < 2 * self.floor) & (self.rows.variances > 0)

    def to_coordinates(self, params: Factors) -> Array:
        centred = params.mean - self.rows.spread.mean
        return (
            np.vstack([params.components, centred, np.sqrt(params.noise)]) / self._scale
        ).ravel()

    def from_coordinates(self, coordinates: Array, like: Factors) -> Factors:
        values = coordinates.reshape(-1, len(self._scale)) * self._scale
        noise = self._noise_from(values[-1] ** 2, np.ones(len(self._scale)))
        return replace(
            Factors(values[:-2], values[-2] + self.rows.spread.mean, noise), **self._held
        )
