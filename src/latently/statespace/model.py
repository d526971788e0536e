"""The linear Gaussian state-space model."""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, Seed, generator, identical
from latently._core.by_label import by_label
from latently._core.checks import one_of, whole_number
from latently._core.errors import ConvergenceWarning
from latently._core.schema import Schema, given_schema
from latently._core.text import text_table
from latently._core.workers import Workers
from latently.inference.em import MAX_ITER, em
from latently.inference.settings import diagnostics_of, em_settings, held_values
from latently.statespace import batches, given
from latently.statespace.direct import maximize
from latently.statespace.freedom import Freedom
from latently.statespace.learning import LinearProblem
from latently.statespace.linear import LinearEstimator
from latently.statespace.model_sampling import SampledStateSpace
from latently.statespace.parameters import Parameters
from latently.statespace.reading import Training
from latently.statespace.results import spreads

_EM_STEPS = 50  # after which a model of modest size is finished by direct search

Fit = tuple[Parameters, dict[str, Any]]


class StateSpaceModel(SampledStateSpace, LinearEstimator):
    """A linear Gaussian state-space model.

    ::

        x[t] = A x[t-1] + B u[t] + b + G w[t]      w ~ N(0, Q)      x[0] ~ N(m, P)
        y[t] = C x[t] + d + v[t]                   v ~ N(0, R)

    With n states and p outputs, a step costs O((n + p)³), and O((n + p)²) once the covariances
    have settled. They are carried as square roots, so Q, R and P may be singular or vague.

    Parameters
    ----------
    n_states : int
    init : dict, optional
        Parameters to start from, by name. The rest come from the data. The offsets are learned if
        they are given here, and `observation_offset` also if `observation` is not.
    fixed : tuple of str
        Parameters to hold at their value in `init`. `noise_loading`, a diffuse start and anything
        that varies with time are always held. If `transition` and `observation` are, and `init`
        says nothing of the start, it is diffuse. Otherwise, with at most n + p sequences and no
        `initial_cov` in `init`, that is tied to `transition_cov`.
    diagonal : tuple of str
        The covariances to keep diagonal, such as `("observation_cov",)`.
    method : {"em", "direct"}
        "direct" maximises the likelihood by quasi-Newton steps, which suits few free parameters.
    mapping : callable, optional
        Your own parameterisation: it takes a vector `theta` and returns parameters by name. `init`
        then gives `"theta"`, and any parameters that the mapping leaves out. The fit is direct.
    ignore : list of column names, optional
    max_iter, tol, n_init, accelerate, random_state, n_jobs, verbose
        As in `em`. With `accelerate`, direct search finishes a fit that EM is slow to.
    warm_start : bool
        Start from the last fit.

    Attributes
    ----------
    transition_, observation_ : ndarray of shape (n, n), (p, n)
        A and C.
    transition_cov_, observation_cov_ : ndarray of shape (r, r), (p, p)
        Q and R. r is n unless there is a `noise_loading`.
    initial_mean_, initial_cov_ : ndarray of shape (n,), (n, n)
        The state at the first observation. The covariance may be "diffuse".
    noise_loading_, control_ : ndarray of shape (n, r), (n, k), or None
        G and B.
    transition_offset_, observation_offset_ : ndarray of shape (n,), (p,), or None
        b and d.
    theta_ : ndarray
        With a `mapping`.
    history_, n_iter_, converged_
    n_parameters_ : int
        The free values, less those that only choose the state's basis.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> model = lt.StateSpaceModel.from_params(
    ...     transition=1, observation=1, transition_cov=1, observation_cov=1, initial_cov=1
    ... )
    >>> model.smooth([1, np.nan, 3]).mean.ravel().round(3)
    array([0.857, 1.571, 2.286])
    >>> model.forecast([1, np.nan, 3], steps=2).std.ravel().round(3)
    array([1.648, 1.927])
    """

    _parameters: Parameters
    _guessed_start = False

    _fits_partitions = True

    def __init__(
        self,
        n_states: int = 1,
        *,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        diagonal: Collection[str] = (),
        method: Literal["em", "direct"] = "em",
        mapping: Callable[[Array], Mapping[str, Any]] | None = None,
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_states = n_states
        self.init = init
        self.fixed = fixed
        self.diagonal = diagonal
        self.method = method
        self.mapping = mapping
        self.ignore = ignore
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        controls: Any = None,
        sequence_ids: Any = None,
        times: Any = None,
    ) -> Self:
        """Maximise the likelihood. `y` is ignored, and the rest is as in `filter`."""
        whole_number("n_states", self.n_states)
        one_of("method", self.method, ("em", "direct"))
        training = self._read_training(X, y, controls, sequence_ids, times)
        learn = self._learn_matrices if self.mapping is None else self._learn_theta
        params, fitted = learn(training)
        self._install(training.steps.table.schema, params, fitted | training.remembered)
        return self

    def partial_fit(
        self,
        X: Any,
        y: None = None,
        *,
        controls: Any = None,
        sequence_ids: Any = None,
        times: Any = None,
    ) -> Self:
        """A step of stepwise EM on one more batch of whole sequences. The first call is `fit`."""
        if self.mapping is not None:
            raise ValueError("A model with a mapping has no EM step, and so no partial_fit.")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, controls=controls, sequence_ids=sequence_ids, times=times)
        steps, series = self._read_series(X, controls, sequence_ids, times)
        steps.given.refuse_lengths(y)
        series = series._replace(y=np.ascontiguousarray(series.y, np.float64))
        problem = self._problem(Training(steps, series, {}), is_warm=True)
        problem.refuse_weighted_steps()
        seen, earlier = getattr(self, "n_samples_seen_", 0.0), getattr(self, "statistics_", None)
        params, statistics = batches.learn_batch(problem, earlier, seen, self.n_jobs)
        fitted = {"statistics_": statistics, "n_samples_seen_": seen + problem.n_rows}
        self._install(self._schema, params, fitted | {"n_parameters_": self.n_parameters_})
        return self

    def _learn_matrices(self, training: Training) -> Fit:
        problem = self._problem(training, self._is_warm)
        params, fitted = self._by_em(problem) if self.method == "em" else self._directly(problem)
        if "statistics_" not in fitted:
            with Workers(self.n_jobs) as workers:
                statistics = problem.measure(params, workers, True)[0]
            fitted["statistics_"] = batches.kept(statistics, params, problem)
        return params, fitted | {
            "n_parameters_": problem.freedom.count(params),
            "n_samples_seen_": float(problem.n_rows),
            "_guessed_start": problem.guesses_start,
        }

    def _problem(self, training: Training, is_warm: bool) -> LinearProblem:
        init = given.named_values(self.init, given.NAMES, "init")
        controls = training.remembered.get("_control_columns", ())
        init = by_label(init, training.steps.table.schema, controls)
        fixed = held_values(self.fixed, init)
        p, k = training.series.y.shape[1], training.series.inputs.shape[1]
        guess_start = self._guessed_start if is_warm else "initial_cov" not in init
        if is_warm:
            if self.n_states != self._n_states:
                raise ValueError(
                    "warm_start and partial_fit need the same n_states as the last fit."
                )
            init = self._current().values | fixed
        sizes = given.Sizes.infer(init, self.n_states, p)
        self._check_width(k, sizes.k or None, "controls")
        sizes = sizes._replace(k=k)
        diagonal = given.diagonal_names(self.diagonal)
        checked = given.checked(init, sizes)
        return LinearProblem(training, sizes, checked, fixed, diagonal, guess_start, self.n_jobs)

    def _by_em(self, problem: LinearProblem) -> Fit:
        problem.refuse_weighted_steps()
        settings = em_settings(self)
        if problem.series.is_slow(self.n_states):
            settings["n_jobs"] = 1
        may_finish = whole_number("max_iter", self.max_iter) > _EM_STEPS and self.tol != 0
        finishes = may_finish and self.accelerate and problem.suits_direct_search
        with warnings.catch_warnings():
            if finishes:
                settings["max_iter"] = _EM_STEPS
                warnings.simplefilter("ignore", ConvergenceWarning)
            result = em(problem, **settings)
        if result.converged or not finishes:
            statistics = {
                "statistics_": batches.kept(result.statistics, result.gathered_at, problem)
            }
            return result.params, diagnostics_of(result) | statistics
        # EM crawls towards a singular covariance, where many optima lie. Newton's steps do not.
        params, last = self._climb(problem, [result.params], _EM_STEPS)
        history = np.append(result.history, last["history_"])
        return params, diagnostics_of(
            replace(result, history=history, converged=last["converged_"])
        )

    def _directly(self, problem: LinearProblem) -> Fit:
        rng = generator(self.random_state)
        count = problem.usual_starts() if self.n_init == "auto" else self.n_init
        starts = [problem.start(rng, attempt) for attempt in range(whole_number("n_init", count))]
        return self._climb(problem, starts)

    def _climb(self, problem: LinearProblem, starts: list[Parameters], spent: int = 0) -> Fit:
        points: list[Array] = list(map(problem.to_coordinates, starts))
        # Fisher's gradient blurs near singular noise, where a tight stop would never come.
        aids: dict[str, Any] = (
            {"gradient": problem.gradient, "default_tol": 1e-5} if problem.has_gradient else {}
        )
        best = maximize(problem.height, points, problem.n_rows, self, spent=spent, **aids)
        return problem.at(best.point), best.diagnostics

    def _learn_theta(self, training: Training) -> Fit:
        init = given.named_values(self.init, ("theta", *given.NAMES), "init")
        series = training.series
        mapping = self.mapping
        if not callable(mapping) or "theta" not in init:
            raise ValueError('mapping must be a function, with init={"theta": [...]} to start it.')
        start = np.array(init.pop("theta"), dtype=np.float64).ravel()
        start = getattr(self, "theta_", start) if self._is_warm else start

        def build(theta: Array) -> Parameters:
            params = given.mapped(mapping, init, self.n_states, series.y.shape[1], theta)
            self._check_width(series.inputs.shape[1], params.n_inputs, "controls")
            return params

        def objective(theta: Array) -> float:
            params, n_jobs = build(theta), self.n_jobs if training.parts is None else 1
            return training.total(lambda own: params.start(own.series, 0, n_jobs).run())

        best = maximize(objective, [start], len(training.steps.table), self)
        fitted = {"theta_": best.point, "n_parameters_": len(start)}
        return build(best.point), best.diagnostics | fitted

    @classmethod
    def from_params(cls, *, columns: Sequence[Hashable] | None = None, **values: Any) -> Self:
        """A ready model from its parameters, and any of its settings. There is no fit.

        A number stands for that multiple of the identity, and a vector for a diagonal covariance.
        A leading axis of steps makes a parameter vary with time. The start is diffuse unless
        `initial_cov` is given, and `np.inf` on its diagonal makes single states diffuse. `columns`
        names the outputs.
        """
        settings = cls._take_settings(values)
        n = whole_number("n_states", settings["n_states"]) if "n_states" in settings else None
        values = by_label(values, None, () if columns is None else columns)
        params = given.complete(values, n, None, "from_params")
        settings["n_states"] = params.n_states
        model = cls(**settings)
        held = {"noise_loading", *params.varying}
        if np.isinf(params.initial_cov).any():
            held |= {"initial_mean", "initial_cov"}
        freedom = Freedom(
            tuple(n for n in params.values if n not in held), given.diagonal_names(model.diagonal)
        )
        fitted = {"n_parameters_": freedom.count(params)}
        model._install(given_schema(columns, params.n_outputs), params, fitted)
        return model

    def _install(self, schema: Schema, params: Parameters, fitted: dict[str, Any]) -> None:
        values = dict.fromkeys(given.NAMES) | given.public(params.values)
        own = {
            "_parameters": params,
            "_parameter_names": tuple(params.values),
            "_n_states": params.n_states,
            "_n_inputs": params.n_inputs,
            "_varies": bool(params.varying),
        }
        self._publish(schema, {f"{name}_": value for name, value in values.items()} | own | fitted)

    def _current(self) -> Parameters:
        self._require_fit()
        params, values = self._parameters, {name: vars(self)[f"{name}_"] for name in given.NAMES}
        known = {name: given.as_written(name, getattr(params, name)) for name in given.NAMES}
        if all(v is known[n] or identical(v, known[n]) for n, v in values.items()):
            return params
        return given.complete(values, params.n_states, params.n_outputs, "The model")

    def summary(self) -> str:
        """A readable table of the outputs' noise, and of the modes in which the state moves."""
        params = self._current()
        noise = spreads(params.observation_cov).reshape(-1, params.n_outputs).mean(axis=0)
        titles = map(self._schema.title, self._schema.names)
        outputs = [
            ["column", "noise sd"],
            *([t, f"{s:.4g}"] for t, s in zip(titles, noise, strict=True)),
        ]
        if "transition" in params.varying:
            return text_table(outputs)
        roots = sorted(np.linalg.eigvals(params.transition), key=abs, reverse=True)
        modes = [[_mode(root), f"{abs(root):.4f}"] for root in roots if root.imag >= 0]
        dynamics = text_table([["dynamics", "share kept each step"], *modes])
        return f"{text_table(outputs)}\n\n{dynamics}"


def _mode(root: complex) -> str:
    if angle := np.angle(root):
        return f"cycle of {2 * np.pi / angle:.4g} steps"
    return {-1: "decay", 0: "drift", 1: "growth"}[int(np.sign(round(abs(root) - 1, 4)))]
