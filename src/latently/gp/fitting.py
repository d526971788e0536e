"""From a regression's table to its fitted hyperparameters, and from those to its posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.devices import beside, to_host
from latently._core.table import Table
from latently.gp.ascent import Summit
from latently.gp.dense import DensePosterior, dense_evidence
from latently.gp.inducing import Basis, InducingPosterior, Reader, Sums, choose_points, common_noise
from latently.gp.inputs import Features
from latently.gp.kernels import Elementary, Kernel
from latently.gp.kernels.columnwise import spreads
from latently.gp.markov import Line, MarkovPosterior
from latently.gp.search import Search, scouting_rows
from latently.gp.solver import Rows
from latently.gp.space import Prospect, Space
from latently.gp.training import Training, all_rows, pool, refuse_device

Posterior = DensePosterior | InducingPosterior | MarkovPosterior


class Fitting:
    """One fit. `noise` and `mean` are None if they are to be fitted."""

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
        y, deviations, self._rng = block.y, spreads(block.y), rng
        offset = y[0] + (y - y[0]).mean(axis=0) if mean is None else mean
        # Outputs share the hyperparameters, so each must have a unit of its own.
        is_scalable = Space(
            kernel.with_parts(Elementary.with_ones), frees_kernel=frees_kernel
        ).overall_scale
        scales = (
            deviations if is_scalable is not None and not np.any(noise) else np.ones(len(offset))
        )
        reader = Reader(features, offset, scales / scales[0], mean is None)
        self.training, self.pool = Training(table, reader, solver, n_jobs), reader(block)
        X, residuals, _ = self.pool
        variance = float(np.mean((deviations / reader.scales) ** 2))
        reach = (
            variance
            if mean is None
            else max(float(np.vdot(residuals, residuals)) / y.size, variance)
        )
        prospect = Prospect.of(kernel, X, residuals[:, 0], reach, frees_kernel)
        self.prospect = prospect.with_noise(noise, variance)

    def maximise(self, search: Search, points: Array | int | None) -> tuple[Summit, Array | None]:
        """The best hyperparameters, and any inducing points: those given, or that many chosen."""
        space, n_rows = self.prospect.space, len(self.training.table)
        summit, is_final = Summit(space.theta, np.nan, 0, True), not len(space.theta)
        if not is_final:
            places = scouting_rows(self.pool.X, self.prospect, self._rng)
            is_final = len(places) == n_rows and self.training.solver == "dense"
            objective = self.training.objective() if is_final else self._scouting(places)
            summit = search.run(objective, self.pool.X[places], self._rng)
        if isinstance(points, int):
            cells = min(points, n_rows) * (len(self.pool.X) + 8 * min(points, n_rows))
            fits_in_memory(cells, f"{points:,} inducing points", "Use fewer.")
            kernel = space.at(summit.theta).kernel
            points = choose_points(kernel, self.pool.X, points, self._rng)
        if not is_final:
            summit = search.refine(self.training.objective(points), n_rows, summit)
        return summit, points

    def stored(self, space: Space, points: Array | None) -> dict[str, Any]:
        """The fitted attributes from which `posterior` works."""
        table, reader = self.training.table, self.training.reader
        state = {
            "solver_": self.training.solver,
            "noise_variance_": space.noise,
            "target_offset_": reader.offset,
            "output_scales_": reader.scales,
            "n_rows_": len(table),
        }
        if points is None:
            block = all_rows(table)
            X = np.ascontiguousarray(to_host(reader.features.of(block.X)))
            return state | {"X_train_": X, "targets_": to_host(block.y)}
        sums = Basis(space.kernel, points).sums(table, reader, self.training.n_jobs)
        return state | {"inducing_points_": points, "inducing_sums_": tuple(sums)}

    def _scouting(self, places: Array) -> Any:
        """The exact evidence of some of the pool's rows."""
        X, residuals, fits_level = self.pool
        rows, own = Rows(X[places], residuals[places], fits_level), self._places[places]

        def objective(kernel: Kernel, noise: Any, order: int) -> Any:
            noise = noise[own] if np.ndim(noise) else noise
            return dense_evidence(rows, self.training.n_jobs, kernel, noise, order)

        return objective


def posterior(
    state: Mapping[str, Any],
    kernel: Kernel,
    like: Any,
    n_jobs: int | None,
    known: Any = None,
) -> Posterior:
    """The posterior that these fitted attributes describe, for rows on the device of `like`."""
    noise, fits_level = state["noise_variance_"], state["fits_mean_"]
    if state["solver_"] == "inducing":
        basis, sums = Basis(kernel, state["inducing_points_"]), Sums(*state["inducing_sums_"])
        return InducingPosterior(basis, common_noise(noise), sums, fits_level)
    residuals = (state["targets_"] - state["target_offset_"]) / state["output_scales_"]
    rows = Rows(beside(like, state["X_train_"]), beside(like, residuals), fits_level)
    if state["solver_"] == "dense":
        return DensePosterior(kernel, noise, rows, n_jobs, known)
    refuse_device(like)
    return MarkovPosterior(kernel, noise, Line(rows), n_jobs)
