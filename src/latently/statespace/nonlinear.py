"""State-space models with the caller's own dynamics and observations."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import fits_in_memory, not_negative, one_of, positive, whole_number
from latently._core.errors import listing
from latently._core.schema import Schema, given_schema
from latently._core.sequences import Arrangement
from latently._core.text import text_table
from latently.inference.domains import decode, encode
from latently.inference.em import MAX_ITER
from latently.inference.kalman.passes import FILTERED, SCORES, SMOOTHED, Series, StateMoments
from latently.inference.kalman.system import root
from latently.inference.settings import held_values
from latently.statespace import given, particles
from latently.statespace.direct import highest, maximize
from latently.statespace.estimator import StateEstimator, extended, refuse_impossible
from latently.statespace.freedom import Covariances, nonzero
from latently.statespace.linearised import (
    Extended,
    Function,
    Noises,
    Rule,
    Unscented,
    at_observations,
    run_linearised,
)
from latently.statespace.results import spreads

_NOISES = ("transition_cov", "observation_cov")
_SHARES_OF_NOISE = (1.0, 1e-2, 1e-4)


class NonlinearStateSpaceModel(StateEstimator):
    """A state-space model with your own functions, and additive Gaussian noise.

    ::

        x[t] = f(x[t-1]) + w[t]      w ~ N(0, Q)      x[0] ~ N(m, P)
        y[t] = g(x[t]) + v[t]        v ~ N(0, R)

    States and likelihoods are approximate, unless f and g are linear. With n states, a step calls
    each function 2n + 1 times, or once if it has a Jacobian, or once a particle.

    Parameters
    ----------
    f, g : callable
        They take the state (n,) and return (n,) and (p,). With `controls`, both take that step's
        inputs as a second argument, which can also carry the time.
    method : {"unscented", "extended", "particle"}
        "particle" is the bootstrap filter, whose estimate of the likelihood is unbiased. It is far
        faster if f and g also work on states side by side, (n, particles), which it finds out.
    f_jacobian, g_jacobian : callable, optional
        For "extended": (n, n) and (p, n). Central differences stand in for them.
    alpha, beta, kappa : float
        For "unscented": the sigma points lie alpha √(n + kappa) standard deviations out.
    n_particles : int
    init : dict
        For `fit`: all four parameters. The two noises are learned from there.
    fixed, diagonal : tuple of str
        The noises to hold, and those to keep diagonal.
    ignore, max_iter, tol, warm_start, random_state, verbose
        As in `StateSpaceModel`.

    Attributes
    ----------
    transition_cov_, observation_cov_ : ndarray of shape (n, n), (p, p)
    initial_mean_, initial_cov_ : ndarray of shape (n,), (n, n)
    history_, n_iter_, converged_, n_parameters_

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> model = lt.NonlinearStateSpaceModel.from_params(
    ...     f=lambda x: x, g=np.exp, transition_cov=1e-4, observation_cov=0.01,
    ...     initial_mean=[1.0], initial_cov=0.1,
    ... )
    >>> model.smooth([3.0, 3.1, np.nan, 2.9]).mean.ravel().round(1)
    array([1.1, 1.1, 1.1, 1.1])
    """

    _n_inputs = None
    _parameter_names = Noises._fields

    def __init__(
        self,
        f: Callable[..., Any],
        g: Callable[..., Any],
        *,
        method: Literal["extended", "unscented", "particle"] = "unscented",
        f_jacobian: Callable[..., Any] | None = None,
        g_jacobian: Callable[..., Any] | None = None,
        alpha: float = 1.0,
        beta: float = 2.0,
        kappa: float = 0.0,
        n_particles: int = 2000,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        diagonal: Collection[str] = (),
        ignore: Sequence[Hashable] | None = None,
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.f = f
        self.g = g
        self.method = method
        self.f_jacobian = f_jacobian
        self.g_jacobian = g_jacobian
        self.alpha = alpha
        self.beta = beta
        self.kappa = kappa
        self.n_particles = n_particles
        self.init = init
        self.fixed = fixed
        self.diagonal = diagonal
        self.ignore = ignore
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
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
        """Learn the noises by maximising the approximate likelihood. `y` is ignored.

        The particle estimate is too rough to climb, so that method learns by the unscented one.
        """
        steps, series, remembered, _ = self._read_training(X, y, controls, sequence_ids, times)
        init = given.named_values(self.init, Noises._fields, "init")
        fixed, diagonal = held_values(self.fixed, init), given.diagonal_names(self.diagonal)
        if self._is_warm:
            init = self.parameters_ | fixed
        start = _checked(init, series.y.shape[1], "init")
        domains = {
            name: Covariances(nonzero(spreads(getattr(start, name))), name in diagonal)
            for name in _NOISES
            if name not in fixed
        }

        def noises_at(point: Array) -> Noises:
            return start._replace(**decode(domains, point))

        def height(point: Array) -> float:
            return float(self._linearised(noises_at(point), series).records.scores.sum())

        def shrunk(shares: Sequence[float]) -> Array:
            named = zip(domains, shares, strict=True)
            return encode(domains, {name: share * getattr(start, name) for name, share in named})

        # Too much noise spreads the state over the functions' bends, where the likelihood is rough.
        trials = map(shrunk, product(_SHARES_OF_NOISE, repeat=len(domains)))
        first = highest(height, trials) if domains else np.empty(0)
        best = maximize(height, [first], len(series.y), self, default_tol=1e-6)
        count = {"n_parameters_": sum(domain.n_free for domain in domains.values())}
        self._install(
            steps.table.schema, noises_at(best.point), best.diagnostics | remembered | count
        )
        return self

    def summary(self) -> str:
        """A readable table of the noise in each output and in each state."""
        noises = self.parameters_
        titles = [*map(self._schema.title, self._schema.names)]
        titles += [f"state {index}" for index in range(self._n_states)]
        sizes = np.append(
            *(spreads(noises[name]) for name in ("observation_cov", "transition_cov"))
        )
        rows = ([title, f"{size:.4g}"] for title, size in zip(titles, sizes, strict=True))
        return text_table([["", "noise sd"], *rows])

    @classmethod
    def from_params(
        cls,
        f: Callable[..., Any],
        g: Callable[..., Any],
        *,
        columns: Sequence[Hashable] | None = None,
        **values: Any,
    ) -> Self:
        """A ready model from its four parameters, and any of its settings. There is no fit.

        A number stands for that multiple of the identity, and a vector for a diagonal covariance.
        """
        model = cls(f, g, **cls._take_settings(values))
        values = given.named_values(values, Noises._fields, "from_params")
        shape = np.shape(values.get("observation_cov", 0.0))
        p = len(columns) if isinstance(columns, list | tuple) else shape[-1] if shape else None
        noises = _checked(values, p or _count_outputs(g, values), "from_params")
        count = sum(len(cov) * (len(cov) + 1) // 2 for cov in noises[:2])
        schema = given_schema(columns, len(noises.observation_cov))
        model._install(schema, noises, {"n_parameters_": count})
        return model

    def _install(self, schema: Schema, noises: Noises, fitted: dict[str, Any]) -> None:
        self._functions(noises)
        values = {f"{name}_": value for name, value in noises._asdict().items()}
        self._publish(schema, values | fitted | {"_n_states": len(noises.initial_mean)})

    def _current(self) -> Noises:
        return _checked(self.parameters_, len(self._schema.names), "The model")

    def _functions(self, noises: Noises) -> tuple[Function, Function]:
        one_of("method", self.method, ("extended", "unscented", "particle"))
        whole_number("n_particles", self.n_particles)
        for name in ("f", "g", "f_jacobian", "g_jacobian"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name in "fg"):
                raise ValueError(f"{name} must be a function of the state; got {function!r}.")
        return (
            Function("f", self.f, len(noises.initial_mean), self.f_jacobian),
            Function("g", self.g, len(noises.observation_cov), self.g_jacobian),
        )

    def _rule(self, n: int) -> Rule:
        if self.method == "extended":
            return Extended(n)
        positive("n + kappa", n + self.kappa if isinstance(self.kappa, Real) else self.kappa)
        alpha, beta = positive("alpha", self.alpha), not_negative("beta", self.beta)
        return Unscented(n, alpha, beta, self.kappa)

    def _linearised(self, noises: Noises, series: Series, level: int = SCORES) -> Any:
        f, g = self._functions(noises)
        return run_linearised(self._rule(f.size), f, g, noises, series, level)

    def _clouds(self, series: Series, rng: np.random.Generator) -> Iterator[particles.Cloud]:
        noises = self._current()
        return particles.clouds(*self._functions(noises), noises, series, self.n_particles, rng)

    def _scores(self, series: Series) -> Array:
        if self.method == "particle":
            return np.array([c.score for c in self._clouds(series, generator(self.random_state))])
        return self._linearised(self._current(), series).records.scores[1::2].copy()

    def _moments(self, series: Series, arrangement: Arrangement, smooth: bool) -> StateMoments:
        noises = self._current()
        if self.method != "particle":
            run = self._linearised(noises, series, SMOOTHED if smooth else FILTERED)
            refuse_impossible(run.records.scores[1::2], arrangement)
            return at_observations(run.moments())
        rng = generator(self.random_state)
        clouds = self._clouds(series, rng)
        if not smooth:
            return particles.moments_of(cloud[:2] for cloud in clouds)
        size = len(series.y) * self.n_particles * (self._n_states + 1)
        fits_in_memory(size, "The particles of every step", "Use fewer, or smooth in parts.")
        f = self._functions(noises)[0]
        backwards = particles.smoothed_backwards(list(clouds), f, noises, series, rng)
        return StateMoments(*(part[::-1] for part in particles.moments_of(backwards)))

    def _signal(
        self, mean: Array, cov: Array, series: Series, steps: Array
    ) -> tuple[Array, Array, Array]:
        noises = self._current()
        g, rule = self._functions(noises)[1], self._rule(self._n_states)
        each = zip(mean, root(cov), series.inputs[steps], strict=True)
        rows = np.array([rule(g, *state) for state in each])
        return rows[:, 0], rows[:, 1:].mT @ rows[:, 1:], noises.observation_cov

    def _ahead(
        self, series: Series, arrangement: Arrangement, inputs: Array
    ) -> tuple[Array, Array, Array]:
        noises, (longer, future) = self._current(), extended(series, inputs)
        if self.method != "particle":
            mean, cov, _ = self._moments(longer, Arrangement(longer.bounds), smooth=False)
            return self._signal(mean[future], cov[future], longer, future)
        observe, wanted = particles.Swarm(self._functions(noises)[1]), set(future.tolist())
        clouds = enumerate(self._clouds(longer, generator(self.random_state)))
        mean, cov, _ = particles.moments_of(
            (observe(c.points, longer.inputs[t]), c.weights) for t, c in clouds if t in wanted
        )
        return mean, cov, noises.observation_cov

    def _simulate(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        noises = self._current()
        f, g = self._functions(noises)
        states = rng.standard_normal((len(inputs), f.size)) @ root(noises.transition_cov)
        states[0] = noises.initial_mean + rng.standard_normal(f.size) @ root(noises.initial_cov)
        rows = rng.standard_normal((len(inputs), g.size)) @ root(noises.observation_cov)
        for t, now in enumerate(inputs):
            if t:
                states[t] += f.at(states[[t - 1]], now)[0]
            rows[t] += g.at(states[[t]], now)[0]
        return rows, states


def _checked(values: Mapping[str, Any], p: int, setting: str) -> Noises:
    if absent := [name for name in Noises._fields if name not in values]:
        raise ValueError(f"{setting} needs {listing(absent)}.")
    arrays = given.checked(values, given.Sizes.infer(values, None, p))
    if np.isinf(arrays["initial_cov"]).any():
        raise ValueError("A nonlinear model needs a finite initial_cov, to know where to begin.")
    if varying := [name for name in _NOISES if arrays[name].ndim > 2]:
        raise ValueError(f"In a nonlinear model, {listing(varying)} cannot vary with time.")
    return Noises(**arrays)


def _count_outputs(g: Callable[..., Any], values: Mapping[str, Any]) -> int:
    """The length of g's result, where a single number for its noise leaves that open."""
    mean = _checked(values, 1, "from_params").initial_mean
    try:
        with np.errstate(all="ignore"):
            return int(np.size(g(mean)))
    except TypeError:  # it wants controls too, so the number is taken for that of one output
        return 1
