"""The interface that all state-space models share."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, sample_size, whole_number
from latently._core.errors import ImpossibleEvidenceError
from latently._core.forecast import Forecast
from latently._core.row_scores import criterion
from latently._core.sequence_estimator import Steps
from latently._core.sequences import Arrangement
from latently.inference.kalman.passes import Series, StateMoments
from latently.statespace.gaps import OutputNoise, batches
from latently.statespace.reading import Layout, SeriesEstimator
from latently.statespace.results import GaussianForecast, States, refuse_overflow, spreads


class StateEstimator(SeriesEstimator):
    """States, scores, imputation, forecasts and simulation, from a subclass's recursions."""

    _parameter_names: Sequence[str]
    _n_states: int
    _varies = False  # whether its matrices exist for a set number of steps only
    n_parameters_: int

    def _scores(self, series: Series) -> Array:
        """Each step's log-likelihood given its past."""
        raise NotImplementedError

    def _total(self, series: Series) -> float:
        return float(self._scores(series).sum())

    def _moments(self, series: Series, arrangement: Arrangement, smooth: bool) -> StateMoments:
        raise NotImplementedError

    def _signal(
        self, mean: Array, cov: Array, series: Series, steps: Array
    ) -> tuple[Array, Array, Array]:
        """From these steps' states, the noiseless outputs' mean and covariance, and the noise's."""
        raise NotImplementedError

    def _simulate(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        raise NotImplementedError

    def filter(self, X: Any, **layout: Unpack[Layout]) -> States:
        """The state at each row, given that row and those before it.

        Parameters
        ----------
        X : array, frame, or list of them
            Time runs down the rows. Any cell may be missing.
        controls : array of shape (T, k), list of them, or column names, optional
            Row t drives the move into step t, so a sequence's first row has no effect.
        sequence_ids, times : column name or a value a row, optional
            Which sequence each row belongs to, and when. Skipped times count as missing.
        past, past_controls : optional
            Earlier rows to continue from, instead of starting afresh.
        """
        steps, series = self._read_series(X, **layout)
        moments = self._moments(series, steps.arrangement, smooth=False)
        return States(*map(steps.arrangement.restore, moments[:2]))

    def smooth(self, X: Any, **layout: Unpack[Layout]) -> States:
        """The state at each row, given all rows. The arguments are `filter`'s."""
        steps, series = self._read_series(X, **layout)
        moments = self._moments(series, steps.arrangement, smooth=True)
        return States(*(steps.arrangement.restore(part) for part in moments if len(part)))

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        include_noise: bool = True,
        **layout: Unpack[Layout],
    ) -> Any:
        """The smoothed series (T, d): each row without its noise, given all rows.

        With `return_std`, also the spread of a new observation at that step, or without
        `include_noise` that of the smoothed series itself.
        """
        steps, series = self._read_series(X, **layout)
        means, stds = np.empty((2, *series.y.shape))
        for at, mean, cov, noise in self._signals(steps, series, np.arange(len(means))):
            means[at], stds[at] = mean, spreads(cov + noise * include_noise)
        restore = steps.arrangement.restore
        return (restore(means), restore(stds)) if return_std else restore(means)

    def impute(self, X: Any, return_std: bool = False, **layout: Unpack[Layout]) -> Any:
        """Fill each missing cell with its mean given all the observed ones.

        Returns
        -------
        filled : the same kind of container as X
        std : the same kind of container, if `return_std`
            The missing observation's standard deviation, noise included; 0 where observed.
        """
        steps, series = self._read_series(X, **layout)
        gaps, (means, stds) = np.isnan(series.y), np.zeros((2, *series.y.shape))
        gappy, p, noise = np.flatnonzero(gaps.any(axis=1)), gaps.shape[1], OutputNoise(np.empty(0))
        for at, mean, cov, noise_cov in self._signals(steps, series, gappy):
            noise = noise if noise.cov is noise_cov else OutputNoise(noise_cov)
            errors = series.y[at] - mean
            for unseen in noise.unseen(gaps[at], p):
                cells = at[unseen.rows, None], unseen.columns
                means[cells] = mean[unseen.cells] + unseen.expected(errors)
                kept = (unseen.columns[:, :, None] == np.arange(p)) - unseen.weights
                stds[cells] = spreads(kept @ cov[unseen.rows] @ kept.mT + unseen.rest)
        return self._imputed(steps, means, stds if return_std else None)

    def _signals(self, steps: Steps, series: Series, wanted: Array) -> Any:
        mean, cov, _ = self._moments(series, steps.arrangement, smooth=True)
        for at in batches(wanted, (mean.shape[1] + series.y.shape[1]) ** 2):
            yield at, *self._signal(mean[at], cov[at], series, at)

    def forecast(
        self, X: Any, steps: int = 1, *, future_controls: Any = None, **layout: Unpack[Layout]
    ) -> Forecast:
        """The observations of the `steps` steps after each sequence's last row.

        The result has `mean`, `std`, `cov`, `interval(level)` and `to_frame()`. A model with
        controls needs `future_controls`: (steps, k) for all sequences, or a list with one each.
        A frame that has the columns of ids or times is matched by them, and may hold more rows.
        """
        read, series = self._read_series(X, **layout)
        count, p = len(series.bounds) - 1, series.y.shape[1]
        size = count * whole_number("steps", steps) * (self._n_states + p + 1) ** 2
        fits_in_memory(3 * size, f"A forecast of {steps:,} steps", "Ask for fewer.")
        inputs = self._future_inputs(future_controls, steps, read, series.inputs.shape[1], layout)
        with np.errstate(over="ignore", invalid="ignore"):
            mean, cov, noise = self._ahead(series, read.arrangement, inputs)
        shape = (steps, p) if read.arrangement.is_single else (count, steps, p)
        mean, cov = mean.reshape(shape), (cov / 2 + cov.mT / 2 + noise).reshape(*shape, p)
        refuse_overflow(cov)
        known = self._schema, read.arrangement, self._timing
        return GaussianForecast(mean, spreads(cov), *known, cov)

    def _ahead(
        self, series: Series, arrangement: Arrangement, inputs: Array
    ) -> tuple[Array, Array, Array]:
        """`_signal` at the steps that follow each sequence, whose inputs are (S, steps, k)."""
        raise NotImplementedError

    def score_samples(self, X: Any, **layout: Unpack[Layout]) -> Any:
        """The log-likelihood of each row's observed cells given the rows before it, (T,)."""
        steps, series = self._read_series(X, **layout)
        return steps.arrangement.restore(self._scores(series))

    def log_likelihood(self, X: Any, **layout: Unpack[Layout]) -> float:
        """The total log-likelihood. Without `past`, its memory does not grow with the rows."""
        return self._sum_rows(*self._read_series(X, **layout), layout)

    def score(
        self,
        X: Any,
        y: None = None,
        *,
        controls: Any = None,
        sequence_ids: Any = None,
        times: Any = None,
        past: Any = None,
        past_controls: Any = None,
    ) -> float:
        """The mean log-likelihood of a row."""
        steps, series = self._read_series(X, controls, sequence_ids, times, past, past_controls)
        steps.given.refuse_lengths(y)
        self._refuse_lost_ids(steps)
        return self._sum_rows(steps, series, {"past": past}) / steps.given.columns.n_rows

    def aic(self, X: Any, **layout: Unpack[Layout]) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._criterion("aic", X, layout)

    def bic(self, X: Any, **layout: Unpack[Layout]) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._criterion("bic", X, layout)

    def _criterion(self, name: str, X: Any, layout: Mapping[str, Any]) -> float:
        steps, series = self._read_series(X, **layout)
        total = self._sum_rows(steps, series, layout)
        return criterion(name, total, steps.given.columns.n_rows, self._count_parameters())

    def _sum_rows(self, steps: Steps, series: Series, layout: Mapping[str, Any]) -> float:
        if layout.get("past") is None:
            return self._total(series)
        return float(steps.arrangement.by_row(self._scores(series)).sum())

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, controls: Any = None
    ) -> tuple[Any, Array]:
        """Simulate one sequence, and return it with its states. Diffuse ones start at the mean."""
        self._require_fit()
        n_samples = sample_size(n_samples, 6 * (self._n_states + len(self._schema.names)))
        names, width = self._control_columns, self._n_inputs
        [inputs] = self._inputs_in_order(controls, names, n_samples, 1, width, "controls")
        with np.errstate(over="ignore", invalid="ignore"):
            rows, states = self._simulate(inputs, self._rng(random_state))
        refuse_overflow(rows)
        return containers.new_rows(self._schema, rows), states

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name, as `from_params` and `init` take them."""
        self._require_fit()
        return {name: getattr(self, f"{name}_") for name in self._parameter_names}


def extended(series: Series, inputs: Array) -> tuple[Series, Array]:
    """The series with blank steps after each sequence, and where those lie."""
    count, ahead, _ = inputs.shape
    ends = series.bounds[1:].repeat(ahead)
    y = np.insert(series.y, ends, np.nan, axis=0)
    all_inputs = np.insert(series.inputs, ends, inputs.reshape(count * ahead, -1), axis=0)
    bounds = series.bounds + ahead * np.arange(count + 1)
    return Series(y, all_inputs, bounds), ends + np.arange(count * ahead)


def refuse_impossible(scores: Array, arrangement: Arrangement) -> None:
    """Name the first step that the model rules out."""
    if (scores == -np.inf).any():
        raise ImpossibleEvidenceError(
            f"The model gives {arrangement.describe(int(np.argmax(scores == -np.inf)))} "
            "probability zero: it leaves that observation no variance, and predicts another value."
        )
