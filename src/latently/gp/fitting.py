"""From a regression's table to its fitted hyperparameters, and from those to its posterior."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import beside, is_on_device, to_host
from latently._core.table import Block, Table
from latently.gp.ascent import Summit
from latently.gp.copies import as_copies, counted, merged_copies
from latently.gp.dense import DensePosterior, dense_evidence
from latently.gp.detail import with_detail
from latently.gp.inducing import (
    Basis,
    InducingPosterior,
    Reader,
    RowSums,
    choose_points,
    common_noise,
)
from latently.gp.inputs import Features
from latently.gp.kernels import Elementary, Kernel
from latently.gp.kernels.columnwise import spreads
from latently.gp.markov import Line, MarkovPosterior
from latently.gp.search import Search, scouting_rows
from latently.gp.solver import Objective, Rows, is_by_row
from latently.gp.space import Prospect, Space
from latently.gp.training import Training, all_rows, noise_by_weight, pool, refuse_device
from latently.gp.wide import is_wide, validated

Conditioned = DensePosterior | InducingPosterior | MarkovPosterior

_LOG_NO_NOISE = math.log(1e-5)  # of the typical noise
_LOG_DOUBLE = math.log(2)


class Fitting:
    """One fit. `noise` and `mean` are None if they are to be fitted.

    The search sees copies of a row as one row with a weight. `inputs` has them as copies again.
    """

    def __init__(
        self,
        table: Table,
        features: Features,
        kernel: Kernel,
        frees_kernel: bool,
        noise: Any,
        mean: Array | None,
        solver: str,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        block, self._places = pool(table, solver, rng)
        self._table, self._rng, by_row = table, rng, is_by_row(noise)
        is_held = not frees_kernel and noise is not None
        may_merge = len(block.X) == len(table) and not (by_row or is_held)
        if may_merge and (merged := merged_copies(block)) is not None:
            block, table = merged, _as_table(merged, table)
        has_weights = not by_row and block.weights is not None and (block.weights != 1).any()
        self._weights = block.weights if has_weights else None
        copies = slice(None) if self._weights is None else as_copies(self._weights)
        y = block.y[copies]
        offset = y[0] + (y - y[0]).mean(axis=0) if mean is None else mean
        # Outputs share the hyperparameters, so each must have a unit of its own.
        is_scalable = (
            frees_kernel
            and not np.any(noise)
            and Space(kernel.with_parts(Elementary.with_ones)).overall_scale is not None
        )
        scales = spreads(y) if is_scalable else np.ones(len(offset))
        reader = Reader(features, offset, scales / scales[0], mean is None, by_row)
        self.training = Training(table, reader, solver, n_jobs, frees_kernel)
        self.pool = reader(block)
        self.inputs = self.pool.X[copies]
        if is_held:
            self.prospect = Prospect.held(kernel, noise)
            return
        residuals = self.pool.residuals[copies]
        variance = float(np.mean((spreads(y) / reader.scales) ** 2))
        reach = (
            variance
            if mean is None
            else max(float(np.vdot(residuals, residuals)) / y.size, variance)
        )
        prospect = Prospect.of(kernel, self.inputs, residuals[:, 0], reach, frees_kernel)
        self.prospect = prospect.with_noise(noise, variance)

    def maximise(self, search: Search, points: Array | int | None) -> tuple[Summit, Array | None]:
        """The best hyperparameters, and any inducing points: those given, or that many chosen."""
        summit, placed = self._maximise(search, points)
        prospect, table = self.prospect, self.training.table
        has_no_noise = (
            prospect.space.frees_noise and (summit.theta - prospect.typical)[-1] < _LOG_NO_NOISE
        )
        if not has_no_noise or self._weights is None or len(self._weights) < len(table):
            return summit, placed
        # Copies of a row agree exactly, so the evidence grows without limit as the noise vanishes.
        self.training = replace(self.training, table=replace(table, weights=None))
        self._weights = None
        return self._maximise(search, points)

    def _maximise(self, search: Search, points: Array | int | None) -> tuple[Summit, Array | None]:
        training, n_rows = self.training, len(self.training.table)
        if not len(theta := self.prospect.typical):
            return Summit(theta, np.nan, 0, True), self._placed(points, theta)
        few = scouting_rows(self.pool.X, self.prospect, self._rng)
        if len(few) == n_rows and training.solver == "dense":
            if is_wide(self.prospect, n_rows):
                return validated(search, self.pool, self._rng), None
            objective = training.objective()
            summit = search.run(objective, self.pool.X, self._rng)
            summit = search.reconsider(objective, n_rows, self.pool, summit)
            return self._detailed(search, objective, self.pool, summit), None
        rows = Rows(self.pool.X[few], self.pool.residuals[few], self.pool.fits_level)
        scouting = self._scouting(few, rows)
        scouted = self._detailed(search, scouting, rows, search.run(scouting, rows.X, self._rng))
        first = self._placed(points, self.prospect.enlivened(scouted.theta))
        objective = training.objective(first)
        summit = search.refine(objective, n_rows, scouted)
        summit = search.reconsider(objective, n_rows, self.pool, summit)
        if training.solver == "dense":
            return self._detailed(search, objective, training.rows, summit), None
        if self.prospect.space.frees_noise and summit.theta[-1] > scouted.theta[-1] + _LOG_DOUBLE:
            # Points that were spread over all the columns may be too few for what one of them has.
            placed = self._placed(points, self.prospect.coarse(scouted.theta))
            other = search.resume(training.objective(placed), n_rows, scouted)
            if other.value > summit.value:
                summit, first = other, placed
        if isinstance(points, int) and points < n_rows and self.prospect.space.frees_kernel:
            # The kernel that all the rows favour may want its points elsewhere.
            second = self._placed(points, self.prospect.coarse(summit.theta))
            resumed = search.resume(training.objective(second), n_rows, summit)
            if resumed.value > summit.value:
                return resumed, second
        return summit, first

    def _detailed(self, search: Search, objective: Objective, rows: Rows, top: Summit) -> Summit:
        def errors_of(fit: Space) -> Array:
            exact = DensePosterior(fit.kernel, fit.noise, rows, self.training.n_jobs)
            return exact.errors()[:, :1]

        if not self.prospect.space.frees_noise:
            return top
        return with_detail(search, objective, to_host(rows.X), errors_of, top)

    def _placed(self, points: Array | int | None, theta: Array) -> Array | None:
        if not isinstance(points, int):
            return points
        count, kernel = min(points, len(self.pool.X)), self.prospect.space.at(theta).kernel
        fits_in_memory(
            count * (len(self.pool.X) + 8 * count), f"{count:,} inducing points", "Use fewer."
        )
        return choose_points(kernel, self.pool.X, count, self._rng)

    def stored(self, space: Space, points: Array | None) -> dict[str, Any]:
        """The fitted attributes from which `posterior` works."""
        table, reader = self._table, self.training.reader
        state = {
            "solver_": self.training.solver,
            "noise_variance_": noise_by_weight(space.noise, table, self.training.solver),
            "target_offset_": reader.offset,
            "output_scales_": reader.scales,
            "n_rows_": reader.count(table),
        }
        if points is None:
            block = all_rows(table)
            X = np.ascontiguousarray(to_host(reader.features.of(block.X)))
            return state | {"X_train_": X, "targets_": to_host(block.y)}
        sums = Basis(space.kernel, points).sums(table, reader, self.training.n_jobs)
        return state | {"inducing_points_": points, "inducing_sums_": tuple(sums)}

    def _scouting(self, places: Array, rows: Rows) -> Any:
        """The exact evidence of some of the pool's rows."""

        def objective(kernel: Kernel, noise: Any, order: int) -> Any:
            noise = noise[self._places[places]] if self.training.reader.has_noise_by_row else noise
            if self.training.solver == "state_space":  # whose own loops take long enough to compile
                kernel = kernel.with_parts(lambda part: part.replace(may_compile=False))
            return dense_evidence(rows, self.training.n_jobs, kernel, noise, order)

        weights = None if self._weights is None else self._weights[places]
        return counted(objective, weights, rows.residuals.shape[1])


def _as_table(block: Block, like: Table) -> Table:
    values = beside(like.values, block.X) if is_on_device(like.values) else block.X
    return Table(like.schema, values, block.weights, targets=block.y)


def posterior(
    state: Mapping[str, Any],
    kernel: Kernel,
    like: Any,
    n_jobs: int | None,
    known: Any = None,
) -> Conditioned:
    """The posterior that these fitted attributes describe, for rows on the device of `like`."""
    noise, fits_level = state["noise_variance_"], state["fits_mean_"]
    if state["solver_"] == "inducing":
        basis, sums = Basis(kernel, state["inducing_points_"]), RowSums(*state["inducing_sums_"])
        return InducingPosterior(basis, common_noise(noise), sums, fits_level)
    residuals = (state["targets_"] - state["target_offset_"]) / state["output_scales_"]
    rows = Rows(beside(like, state["X_train_"]), beside(like, residuals), fits_level)
    if state["solver_"] == "dense":
        return DensePosterior(kernel, noise, rows, n_jobs, known)
    refuse_device(like)
    return MarkovPosterior(kernel, noise, Line(rows))
