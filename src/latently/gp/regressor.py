"""Gaussian process regression."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.checks import whole_number
from latently._core.devices import to_host
from latently._core.indexes import refuse_misaligned
from latently._core.schema import Schema
from latently._core.table import Table
from latently.gp.copies import as_weighted, counted, with_copies
from latently.gp.fitting import Fitting, posterior
from latently.gp.inducing import InducingPosterior, Reader
from latently.gp.inputs import DatedColumns, Features
from latently.gp.kernels import Kernel
from latently.gp.prediction import Predictor, place_of, site_of
from latently.gp.solver import is_by_row
from latently.gp.space import Space
from latently.gp.training import (
    Training,
    all_rows,
    check_noise,
    choose_solver,
    constant_mean,
    less_mean,
    noise_by_weight,
    refuse_partitions,
    refuse_too_many_rows,
    with_noise,
)

_INDUCING_POINTS = 500


class GaussianProcessRegressor(Predictor):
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
        one, or else as a 2-D array. It gets partitions one at a time.
    optimize : bool
        False holds the kernel.
    solver : {"auto", "dense", "inducing", "state_space"}
        "dense" is exact, and costs O(n³) time and n² floats. "inducing" is Titsias' approximation,
        in O(n m²) time and O(m²) memory. "state_space" is exact in O(n), for Matern kernels on one
        input. "auto" is dense, unless `inducing_points` is given. Only "inducing" takes `Chunks`
        and Dask collections.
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
        With `sample_weight`, the exact solvers give each row's: the noise over its weight.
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
    (array([1.1]), array([0.1]))
    """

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the hyperparameters, and condition on the rows. `y` may name a column of `X`."""
        columns = self._columns(X)
        table, fitted = self._read_training(columns, y, sample_weight)
        features, n_outputs = Features(table.schema), math.prod(fitted["target_shape_"])
        kernel = self._given_kernel(features)
        solver = choose_solver(self.solver, self.inducing_points, kernel, features.width, columns)
        points = self._given_points(features) if solver == "inducing" else None
        refuse_misaligned(columns.data, noise_variance=self.noise_variance)
        noise = check_noise(self.noise_variance, len(table), solver)
        mean = constant_mean(self.mean, n_outputs)
        table, means = less_mean(table, self.mean, columns)
        table, rng = with_noise(table, noise, solver), self._fitting_rng()
        fitting = Fitting(
            table, features, kernel, self.optimize, noise, mean, solver, rng, self.n_jobs
        )
        with self._searching(fitting.prospect) as search:
            summit, points = fitting.maximise(search, points)
        space = fitting.prospect.space.at(summit.theta)
        fitted |= self._describe(space, summit, features, fitting.inputs, columns.dates)
        fitted |= fitting.stored(space, points)
        fitted |= {"prior_means_": means if points is None else None, "fits_mean_": mean is None}
        self._condition(table.schema, fitted, space.kernel, site_of(columns))
        return self

    def add_points(
        self, X: Any, y: Any, noise_variance: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """Condition on more rows, with the kernel and the noise held.

        The dense solver extends its factor, in O(n²) a row. `noise_variance` is that of the new
        rows, which is needed if the fit had one a row.
        """
        self._require_fit()
        columns = self._columns(X)
        table, means = self._read_more(columns, y, sample_weight)
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        refuse_misaligned(columns.data, noise_variance=noise_variance)
        noise = check_noise(noise_variance, len(table), self.solver_)
        if (noise is None) == self._has_noise_by_row:
            raise ValueError("Give noise_variance if, and only if, the fit had one for each row.")
        noise = self._noise if noise is None else np.full(len(table), noise)
        table = with_noise(table, noise, self.solver_)
        old, new = self.noise_variance_, noise_by_weight(noise, table, self.solver_)
        if is_by_row(old) or is_by_row(new):
            old = old if is_by_row(old) else np.full(len(self.targets_), old)
            state["noise_variance_"] = np.concatenate([old, np.full(len(table), new)])
        like = site_of(columns)
        known = self._posterior(like)
        state["n_rows_"] += self._reader.count(table)
        if isinstance(known, InducingPosterior):
            sums = known.basis.sums(table, self._reader, self.n_jobs)
            state["inducing_sums_"] = tuple(known.sums.merged(sums))
        else:
            if self.solver_ == "dense" and not columns.is_on_device:
                refuse_too_many_rows(len(self.targets_) + len(table))
            block = all_rows(table)
            added = {
                "X_train_": self._features.of(block.X),
                "targets_": block.y,
                "prior_means_": means,
            }
            state |= {
                k: np.concatenate([state[k], to_host(v)]) for k, v in added.items() if v is not None
            }
        self._condition(self._schema, state, self._kernel, like, known)
        return self

    def log_marginal_likelihood(
        self,
        theta: Any = None,
        eval_gradient: bool = False,
        *,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        """The log evidence at `theta`, which is laid out as `theta_`, and if asked its gradient.

        It is that of the training rows, or of `X` and `y`. The inducing solver keeps no rows, so
        it needs those. A fitted mean takes its best value at each `theta`.
        """
        self._require_fit()
        if theta is None and not eval_gradient and X is None:
            return self.log_evidence_
        if X is not None:
            table, _ = self._read_more(self._columns(X), y, sample_weight)
            noise = check_noise(self._noise, len(table), self.solver_)
            training = Training(
                with_noise(table, noise, self.solver_), self._reader, self.solver_, self.n_jobs
            )
            objective = training.objective(vars(self).get("inducing_points_"))
            n_rows = self._reader.count(table)
        elif self.solver_ == "inducing":
            raise ValueError("The inducing solver keeps no rows. Pass them as X= and y=.")
        else:
            n_outputs, n_rows = len(self.output_scales_), self.n_rows_
            objective = counted(self._posterior().objective, self._weights, n_outputs)
        space = self._cached("space", self._fitted_space)
        offset = -n_rows * float(np.log(self.output_scales_).sum())
        return self._evidence_at(space, objective, theta, eval_gradient, offset)

    def summary(self) -> str:
        """A readable table of the hyperparameters."""
        self._require_fit()
        noise = f"{np.mean(self._noise):.4g}" + " on average" * self._has_noise_by_row
        further = [("noise variance", noise)]
        if self.mean_ is not None:
            further.append(("mean", ", ".join(f"{m:.6g}" for m in np.atleast_1d(self.mean_))))
        if len(self.output_scales_) > 1:
            further.append(("output scales", ", ".join(f"{s:.4g}" for s in self.output_scales_)))
        title = f"Gaussian process on {self.n_rows_:,.10g} rows"
        if self.solver_ == "inducing":
            title += f" through {len(self.inducing_points_):,} inducing points"
        return self._report(title, further)

    @property
    def _reader(self) -> Reader:
        units = self.target_offset_, self.output_scales_
        return Reader(self._features, *units, self.fits_mean_, self._has_noise_by_row)

    def _fitted_space(self) -> Space:
        n_free = sum(part.is_free.sum() for part in self._kernel.parts)
        return Space(self._kernel, self._noise, len(self.theta_) > n_free)

    def _read_more(self, columns: DatedColumns, y: Any, weights: Any) -> tuple[Table, Array | None]:
        """Rows like the fit's, with their targets less any mean function, and its values."""
        refuse_partitions(columns, self.solver_)
        table, _ = self._read_batch(columns, y, weights)
        self._match_dates(columns)
        return less_mean(table, self.mean, columns)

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
        noise, weights = as_weighted(state, self.noise_variance)
        evidence = with_copies(result.evidence, noise, weights, len(scales))
        mean = state["target_offset_"] + scales * result.level.mean
        shaped = mean if state["target_shape_"] else float(mean[0])
        derived = {
            "mean_": None if callable(self.mean) else shaped,
            "log_evidence_": evidence.value - state["n_rows_"] * float(np.log(scales).sum()),
            "_caches": {place_of(like): result, "latest": result},
        }
        self._publish(schema, state | derived)
