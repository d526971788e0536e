"""Gaussian process regression."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple, Self

import array_api_compat
import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, whole_number
from latently._core.devices import beside, namespace, to_host
from latently._core.schema import Schema
from latently._core.supervised import Regressor
from latently._core.table import Block, Table
from latently.gp.base import GaussianProcess
from latently.gp.draws import draw_gaussian
from latently.gp.fitting import Fitting, Posterior, posterior
from latently.gp.gram import add_to_diagonal
from latently.gp.inducing import InducingPosterior, Reader
from latently.gp.inputs import Features, read_points
from latently.gp.kernels import Elementary, Kernel
from latently.gp.solver import Spread
from latently.gp.space import Space
from latently.gp.training import (
    Training,
    all_rows,
    check_noise,
    choose_solver,
    constant_mean,
    less,
    mean_function,
    refuse_too_many_rows,
    with_noise,
)

_INDUCING_POINTS = 500
_HOST = np.empty(0)


class LeaveOneOut(NamedTuple):
    """Each training row's prediction from all the other rows."""

    mean: Array
    std: Array
    log_density: Array  # of the row's target, (n,)


class GaussianProcessRegressor(GaussianProcess, Regressor):
    """y = mean(x) + f(x) + noise, where f is a Gaussian process with covariance `kernel`.

    The hyperparameters maximise the evidence, from starts that follow the data's scale, so nothing
    needs standardising. Text columns become indicators, and dates become days.

    Parameters
    ----------
    kernel : Kernel, optional
        By default Matern 5/2, with a length scale a column.
    noise_variance : float or array of shape (n,), optional
        In the units of y squared. It is held if given, and otherwise fitted.
    mean : float or function, optional
        Held if given, and otherwise a fitted constant. A function gets X as a frame, if it is
        one, or else as a 2-D array.
    optimize : bool
        False holds the kernel.
    solver : {"auto", "dense", "inducing", "state_space"}
        "dense" is exact, and costs O(n³) time and n² floats. "inducing" is Titsias' approximation,
        in O(n m²) time and O(m²) memory. "state_space" is exact in O(n), for Matern kernels on one
        input. "auto" is dense, unless `inducing_points` is given.
    inducing_points : int or rows like X, optional
        How many to choose, 500 by default, or the points themselves.
    n_init : int or "auto"
        The number of starts that are climbed. "auto" is 1, or 3 for a composite kernel.
    max_iter : int
    tol : float
        A climb stops once its steps gain less log evidence than this a row.
    categorical, numeric, ignore : list of column names, optional
    handle_unknown : {"error", "missing"}
    random_state : int or Generator, optional
        Picks the rows that a large fit starts from, and the inducing points.
    n_jobs : int, optional
        Threads for the kernel and the blocks; every core by default.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    kernel_ : Kernel
    noise_variance_ : float or ndarray of shape (n,)
    mean_ : float or ndarray of shape (outputs,), or None under a mean function
    log_evidence_ : float
        For the inducing solver, its lower bound.
    theta_ : ndarray
        The logarithms of the kernel's hyperparameters that are not `fixed`, then of a fitted noise.
    length_scales_, relevance_ : dict
        By column name: the shortest length scale, and the column's spread divided by that.
    output_scales_ : ndarray of shape (outputs,)
        Output j has `output_scales_[j]**2` times the variances of `kernel_` and the noise.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> t = np.linspace(0, 10, 40)
    >>> y = np.sin(t) + 0.1 * np.random.default_rng(0).normal(size=40)
    >>> mean, std = lt.GaussianProcessRegressor().fit(t, y).predict([1.5], return_std=True)
    >>> mean.round(1), std.round(1)
    (array([1.]), array([0.1]))
    """

    _runs_on_devices = True

    noise_variance_: Any
    mean_: Any
    output_scales_: Array
    target_offset_: Array
    solver_: str
    n_rows_: int
    fits_mean_: bool
    targets_: Array
    prior_means_: Array | None
    inducing_points_: Array

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise_variance: Any = None,
        mean: Any = None,
        optimize: bool = True,
        solver: Literal["auto", "dense", "inducing", "state_space"] = "auto",
        inducing_points: Any = None,
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        categorical: Sequence[Hashable] | None = None,
        numeric: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.mean = mean
        self.optimize = optimize
        self.solver = solver
        self.inducing_points = inducing_points
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.handle_unknown = handle_unknown
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the hyperparameters, and condition on the rows. `y` may name a column of `X`."""
        columns = self._columns(X)
        table, fitted = self._read_training(columns, y)
        features, n_outputs = Features(table.schema), math.prod(fitted["target_shape_"])
        kernel = self._given_kernel(features)
        solver = choose_solver(self.solver, self.inducing_points, kernel, features.width, columns)
        points = self._given_points(features) if solver == "inducing" else None
        noise = check_noise(self.noise_variance, len(table), solver)
        mean = constant_mean(self.mean, n_outputs)
        means = mean_function(self.mean, columns, n_outputs)
        table, rng = with_noise(less(table, means), noise, solver), self._fitting_rng()
        fitting = Fitting(
            table, features, kernel, self.optimize, noise, mean, solver, rng, self.n_jobs
        )
        with self._searching(fitting.prospect) as search:
            summit, points = fitting.maximise(search, points)
        space = fitting.prospect.space.at(summit.theta)
        fitted |= self._describe(space, summit, features, fitting.pool.X, columns.dates)
        fitted |= fitting.stored(space, points)
        fitted |= {"prior_means_": means if points is None else None, "fits_mean_": mean is None}
        self._condition(
            table.schema, fitted, space.kernel, columns.array if columns.is_on_device else _HOST
        )
        return self

    def add_points(self, X: Any, y: Any, noise_variance: Any = None) -> Self:
        """Condition on more rows, with the kernel and the noise held.

        The dense solver extends its factor, in O(n²) a row. `noise_variance` is that of the new
        rows, which is needed if the fit had one a row.
        """
        self._require_fit()
        columns, n_outputs = self._columns(X), len(self.output_scales_)
        table, _ = self._read_batch(columns, y)
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        noise = check_noise(noise_variance, len(table), self.solver_)
        if (noise is None) == bool(np.ndim(self.noise_variance_)):
            raise ValueError("Give noise_variance if, and only if, the fit had one for each row.")
        if noise is not None:
            noise = np.full(len(table), noise)
            state["noise_variance_"] = np.concatenate([self.noise_variance_, noise])
        means = mean_function(self.mean, columns, n_outputs)
        table = with_noise(less(table, means), noise, self.solver_)
        like = columns.array if columns.is_on_device else _HOST
        known = self._posterior(like)
        state["n_rows_"] += len(table)
        if isinstance(known, InducingPosterior):
            sums = known.basis.sums(table, self._reader, self.n_jobs)
            state["inducing_sums_"] = tuple(known.sums.merged(sums))
        else:
            if self.solver_ == "dense" and not columns.is_on_device:
                refuse_too_many_rows(state["n_rows_"])
            block = all_rows(table)
            new = {
                "X_train_": self._features.of(block.X),
                "targets_": block.y,
                "prior_means_": means,
            }
            state |= {
                k: np.concatenate([state[k], to_host(v)]) for k, v in new.items() if v is not None
            }
        self._condition(self._schema, state, self._kernel, like, known)
        return self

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

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, *, X: Any = None, y: Any = None
    ) -> Any:
        """The log evidence at `theta`, which is laid out as `theta_`, and if asked its gradient.

        It is that of the training rows, or of `X` and `y`. The inducing solver keeps no rows, so
        it needs those. A fitted mean takes its best value at each `theta`.
        """
        self._require_fit()
        if theta is None and not eval_gradient and X is None:
            return self.log_evidence_
        if X is not None:
            columns = self._columns(X)
            table = self._read_batch(columns, y)[0]
            table = less(table, mean_function(self.mean, columns, len(self.output_scales_)))
            noise = check_noise(self.noise_variance_, len(table), self.solver_)
            training = Training(
                with_noise(table, noise, self.solver_), self._reader, self.solver_, self.n_jobs
            )
            objective, n_rows = training.objective(vars(self).get("inducing_points_")), len(table)
        elif self.solver_ == "inducing":
            raise ValueError("The inducing solver keeps no rows. Pass them as X= and y=.")
        else:
            objective, n_rows = self._posterior().objective, self.n_rows_
        n_free = sum(part.is_free.sum() for part in self._kernel.parts)
        space = Space(self._kernel, self.noise_variance_, len(self.theta_) > n_free)
        offset = -n_rows * float(np.log(self.output_scales_).sum())
        return self._evidence_at(space, objective, theta, eval_gradient, offset)

    def leave_one_out(self) -> LeaveOneOut:
        """Each training row's prediction from the others, in closed form, with the kernel held."""
        self._require_fit()
        known = self._posterior()
        if isinstance(known, InducingPosterior):
            raise ValueError("The inducing solver keeps no rows, so it cannot leave one out.")
        if self.n_rows_ < 2:
            raise ValueError("Leaving one row out needs two rows at least.")
        residuals, variances = known.leave_one_out()
        mean = self.target_offset_ + self.output_scales_ * residuals
        std = np.sqrt(variances)[:, None] * self.output_scales_
        scores = -0.5 * ((self.targets_ - mean) / std) ** 2 - np.log(std * math.sqrt(2 * math.pi))
        mean += 0.0 if self.prior_means_ is None else self.prior_means_
        return LeaveOneOut(self._shaped(mean), self._shaped(std), scores.sum(axis=1))

    def summary(self) -> str:
        """A readable table of the hyperparameters."""
        self._require_fit()
        noise = f"{np.mean(self.noise_variance_):.4g}" + " on average" * np.ndim(
            self.noise_variance_
        )
        further = [("noise variance", noise)]
        if self.mean_ is not None:
            further.append(("mean", ", ".join(f"{m:.6g}" for m in np.atleast_1d(self.mean_))))
        if len(self.output_scales_) > 1:
            further.append(("output scales", ", ".join(f"{s:.4g}" for s in self.output_scales_)))
        title = f"Gaussian process on {self.n_rows_:,} rows"
        if self.solver_ == "inducing":
            title += f" through {len(self.inducing_points_):,} inducing points"
        return self._report(title, further)

    @property
    def _reader(self) -> Reader:
        return Reader(self._features, self.target_offset_, self.output_scales_, self.fits_mean_)

    def _given_points(self, features: Features) -> Array | int:
        setting = _INDUCING_POINTS if self.inducing_points is None else self.inducing_points
        if np.isscalar(setting):
            return whole_number("inducing_points", setting)
        return features.of(self._read(features.schema, self._columns(setting)).read())

    def _condition(
        self, schema: Schema, state: dict[str, Any], kernel: Kernel, like: Any, known: Any = None
    ) -> None:
        """Publish the state, with what follows from its posterior."""
        result = posterior(state, kernel, like, self.n_jobs, known)
        scales = state["output_scales_"]
        mean = state["target_offset_"] + scales * result.level.mean
        derived = {
            "mean_": None
            if callable(self.mean)
            else mean
            if state["target_shape_"]
            else float(mean[0]),
            "log_evidence_": result.evidence.value - state["n_rows_"] * float(np.log(scales).sum()),
            "_caches": {_place_of(like): result, "latest": result},
        }
        self._publish(schema, state | derived)

    def _posterior(self, like: Any = None) -> Any:
        """For rows on the device of `like`; by default, wherever the fit was."""
        if like is None:
            return self._cached("latest", lambda: self._posterior(_HOST))
        return self._cached(
            _place_of(like), lambda: posterior(vars(self), self._kernel, like, self.n_jobs)
        )

    def _moments(
        self, X: Any, spread: Spread, include_noise: bool, prior: bool = False
    ) -> tuple[Any, Any, Any]:
        """The mean (m, outputs), the first output's spread, and for a covariance the features."""
        self._require_fit()
        columns = self._columns(X)
        table, n_outputs = self._read_new(columns), len(self.output_scales_)
        known = self._posterior(columns.array if columns.is_on_device else _HOST)
        features = None
        if spread == "covariance":
            cells = len(table) * (len(table) * (3 + n_outputs) + 2 * known.width)
            fits_in_memory(cells, f"The covariance of {len(table):,} rows", "Ask for fewer.")
        if spread == "covariance" or not known.width:
            features = self._features.of(all_rows(table).X)
            mean, spreads = (
                known.predict(features, spread)
                if not prior
                else (
                    namespace(features).zeros_like(features[:, :1])
                    + beside(features, known.level.mean),
                    self._kernel.gram(features, features),
                )
            )
        else:
            mean, spreads = self._in_blocks(known, table, spread)
        mean = mean * beside(mean, self.output_scales_) + beside(mean, self.target_offset_)
        if (means := mean_function(self.mean, columns, n_outputs)) is not None:
            mean = mean + beside(mean, means)
        if spreads is not None:
            spreads = _with_noise(spreads, float(np.mean(self.noise_variance_)) * include_noise)
        return mean, spreads, features

    def _in_blocks(self, known: Posterior, table: Table, spread: Spread) -> tuple[Any, Any]:
        features = self._features

        def predict(block: Block) -> Any:
            mean, variances = known.predict(features.of(block.X), spread)
            return (
                mean
                if variances is None
                else namespace(mean).concat([mean, variances[:, None]], axis=1)
            )

        both = self._gather_rows(predict, table.views(known.width))
        return (both, None) if spread == "none" else (both[:, :-1], both[:, -1])

    def _unfitted_draws(self, X: Any, count: int, rng: np.random.Generator, noisy: bool) -> Any:
        features, rows, _ = read_points(X)
        kernel = self._given_kernel(features).with_parts(Elementary.with_ones)
        fits_in_memory(4 * rows.shape[0] ** 2, "The prior's covariance", "Ask for fewer rows.")
        noise = check_noise(self.noise_variance, rows.shape[0], "dense") if noisy else None
        cov = _with_noise(kernel.gram(rows, rows), 0.0 if noise is None else float(np.mean(noise)))
        draws = draw_gaussian(cov, kernel.variances(rows), count, rng)
        for means in (constant_mean(self.mean, 1), mean_function(self.mean, self._columns(X), 1)):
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


def _place_of(like: Any) -> Hashable:
    return type(like), str(array_api_compat.device(like))
