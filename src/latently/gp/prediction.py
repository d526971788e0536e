"""What a fitted regression answers: predictions, draws, and each row from the others."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, whole_number
from latently._core.columns import Columns
from latently._core.devices import beside, namespace
from latently._core.supervised import Regressor
from latently._core.table import Block, Table
from latently.gp.base import GaussianProcess
from latently.gp.copies import as_weighted
from latently.gp.draws import draw_gaussian
from latently.gp.fitting import Conditioned, posterior
from latently.gp.gram import add_to_diagonal
from latently.gp.inducing import InducingPosterior
from latently.gp.inputs import read_points
from latently.gp.kernels import Elementary
from latently.gp.solver import Spread, is_by_row
from latently.gp.training import (
    all_rows,
    check_noise,
    constant_mean,
    mean_function,
)

_HOST = np.empty(0)
_FEW_ROWS = 2048


class LeaveOneOut(NamedTuple):
    """Each training row's prediction from all the other rows."""

    mean: Array
    std: Array
    log_density: Array  # of the row's target, (n,)


class Predictor(GaussianProcess, Regressor):
    """The half of `GaussianProcessRegressor` that reads the fitted attributes."""

    noise_variance: Any
    mean: Any

    _runs_on_devices = _fits_partitions = True

    noise_variance_: Any
    mean_: Any
    output_scales_: Array
    target_offset_: Array
    solver_: str
    n_rows_: float
    fits_mean_: bool
    targets_: Array
    prior_means_: Array | None
    inducing_points_: Array

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
    ) -> Any:
        """The mean (m,), and if asked the standard deviation (m,) or the covariance (m, m).

        The spread is that of a new observation, or with `include_noise=False` of the function.
        Several outputs add a last axis.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or for return_cov, but not for both.")
        spread: Spread = "covariance" if return_cov else "variance" if return_std else "none"
        mean, spreads, _ = self._moments(X, spread, include_noise)
        if spreads is None:
            return self._shaped(mean)
        scales = beside(mean, self.output_scales_)
        if return_cov:
            return self._shaped(mean), self._shaped(spreads[..., None] * scales**2)
        return self._shaped(mean), self._shaped(namespace(mean).sqrt(spreads)[:, None] * scales)

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Seed = None,
        *,
        prior: bool = False,
        include_noise: bool = False,
    ) -> Any:
        """Draws of the function at these rows: (m, n_samples), or (m, outputs, n_samples).

        They come from the posterior; with `prior`, or before a fit, from the prior.
        """
        count, rng = whole_number("n_samples", n_samples), self._rng(random_state)
        if not self.__sklearn_is_fitted__():
            return self._unfitted_draws(X, count, rng, include_noise)
        mean, cov, features = self._moments(X, "covariance", include_noise, prior)
        draws = draw_gaussian(cov, self._kernel.variances(features), mean.shape[1] * count, rng)
        draws = namespace(mean).reshape(draws, (*mean.shape, count))
        draws = mean[..., None] + draws * beside(mean, self.output_scales_[:, None])
        return draws if self.target_shape_ else draws[:, 0, :]

    def leave_one_out(self) -> LeaveOneOut:
        """Each training row's prediction from the others, in closed form, with the kernel held."""
        self._require_fit()
        known = self._posterior()
        if isinstance(known, InducingPosterior):
            raise ValueError("The inducing solver keeps no rows, so it cannot leave one out.")
        if len(self.targets_) < 2:
            raise ValueError("Leaving one row out needs two rows at least.")
        residuals, variances = known.leave_one_out()
        variances += self._noise - self.noise_variance_  # of one observation, whatever the weight
        mean = self.target_offset_ + self.output_scales_ * residuals
        std = np.sqrt(variances)[:, None] * self.output_scales_
        scores = -0.5 * ((self.targets_ - mean) / std) ** 2 - np.log(std * math.sqrt(2 * math.pi))
        mean += 0.0 if self.prior_means_ is None else self.prior_means_
        return LeaveOneOut(self._shaped(mean), self._shaped(std), scores.sum(axis=1))

    def _require_fit(self) -> None:
        super()._require_fit()
        if callable(self.mean) != (self.mean_ is None):
            raise ValueError("mean has changed to or from a function since the fit. Fit again.")

    @property
    def _noise(self) -> Any:
        """That of a row of weight 1, or each row's if that was given."""
        return self._cached("noise", lambda: as_weighted(vars(self), self.noise_variance))[0]

    @property
    def _weights(self) -> Array | None:
        return as_weighted(vars(self), self.noise_variance)[1]

    @property
    def _has_noise_by_row(self) -> bool:
        return is_by_row(self._noise)

    def _posterior(self, like: Any = None) -> Any:
        """For rows on the device of `like`; by default, wherever the fit was."""
        if like is None:
            return self._cached("latest", lambda: self._posterior(_HOST))
        return self._cached(
            place_of(like), lambda: posterior(vars(self), self._kernel, like, self.n_jobs)
        )

    def _moments(
        self, X: Any, spread: Spread, include_noise: bool, prior: bool = False
    ) -> tuple[Any, Any, Any]:
        """The mean (m, outputs), the first output's spread, and for a covariance the features."""
        self._require_fit()
        columns = self._columns(X)
        table, n_outputs = self._read_new(columns), len(self.output_scales_)
        known = self._posterior(site_of(columns))
        features = None
        if spread == "covariance":
            cells = len(table) * (len(table) * (3 + n_outputs) + 2 * known.width)
            fits_in_memory(cells, f"The covariance of {len(table):,} rows", "Ask for fewer.")
            features = self._features.of(all_rows(table).X)
            if prior:
                mean = namespace(features).zeros_like(features[:, :1])
                mean = mean + beside(features, known.level.mean)
                spreads = self._kernel.gram(features, features)
            else:
                mean, spreads = known.predict(features, spread)
        else:
            mean, spreads = self._in_blocks(known, table, spread)
        mean = mean * beside(mean, self.output_scales_) + beside(mean, self.target_offset_)
        if (means := mean_function(self.mean, columns, self._schema, n_outputs)) is not None:
            mean = mean + beside(mean, means)
        if spreads is not None:
            spreads = _with_noise(spreads, float(np.mean(self._noise)) * include_noise)
        return mean, spreads, features

    def _in_blocks(self, known: Conditioned, table: Table, spread: Spread) -> tuple[Any, Any]:
        features = self._features

        def predict(block: Block) -> Any:
            mean, variances = known.predict(features.of(block.X), spread)
            return (
                mean
                if variances is None
                else namespace(mean).concat([mean, variances[:, None]], axis=1)
            )

        # A few rows beside a large factor would make too few blocks, so BLAS's threads take them.
        is_few = spread != "none" and len(table) <= min(known.width, _FEW_ROWS)
        # Along a line they make one block, which takes less time than holding those threads.
        is_few |= self.solver_ == "state_space" and len(table) <= _FEW_ROWS
        if is_few and table.is_in_memory:
            both = predict(table.as_block())
        else:
            both = self._gather_rows(predict, table.views(known.width))
        return (both, None) if spread == "none" else (both[:, :-1], both[:, -1])

    def _unfitted_draws(self, X: Any, count: int, rng: np.random.Generator, noisy: bool) -> Any:
        features, rows, _ = read_points(X)
        kernel = self._given_kernel(features).with_parts(Elementary.with_ones)
        fits_in_memory(4 * rows.shape[0] ** 2, "The prior's covariance", "Ask for fewer rows.")
        noise = check_noise(self.noise_variance, rows.shape[0], "dense") if noisy else None
        cov = _with_noise(kernel.gram(rows, rows), 0.0 if noise is None else float(np.mean(noise)))
        draws = draw_gaussian(cov, kernel.variances(rows), count, rng)
        by_row = mean_function(self.mean, self._columns(X), features.schema, 1)
        for means in (constant_mean(self.mean, 1), by_row):
            draws = draws if means is None else draws + beside(draws, means)
        return draws

    def _shaped(self, by_output: Any) -> Any:
        return by_output if self.target_shape_ else by_output[..., 0]


def _with_noise(spread: Any, noise: float) -> Any:
    """Variances or covariances with noise, and with no variance that rounding made negative."""
    xp = namespace(spread)
    if spread.ndim == 1:
        return xp.clip(spread, min=0.0) + noise
    return add_to_diagonal(spread, noise - xp.clip(xp.linalg.diagonal(spread), max=0.0))


def site_of(columns: Columns) -> Any:
    """An array that lies where the columns do."""
    return columns.array if columns.is_on_device else _HOST


def place_of(like: Any) -> Hashable:
    """A key for the library and the device of an array."""
    return type(like).__module__, str(array_api_compat.device(like))
