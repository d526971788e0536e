"""The state-space models beside statsmodels, simdkalman and filterpy."""

from functools import cache, partial

import numpy as np
import simdkalman
from filterpy import kalman
from statsmodels.tsa.statespace import dynamic_factor, kalman_filter, kalman_smoother, structural
from statsmodels.tsa.statespace import simulation_smoother as simulation

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, INTERFACES, Corner, fitting
from benchmarks.data import with_gaps
from benchmarks.harness import at_least, close
from benchmarks.statespace import filterpy_steps, matrices, simulated

AHEAD = 24
STATES = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
LAST_STEP_ONLY = kalman_filter.MEMORY_CONSERVE
VARIANCES = {"observation": 1.0, "level": 0.2, "slope": 1e-3, "seasonal": 0.03}

OURS = {
    "log_likelihood": lambda model, y: model.log_likelihood(y),
    "score_samples": lambda model, y: model.score_samples(y),
    "filter": lambda model, y: model.filter(y).mean[-1],
    "smooth": lambda model, y: model.smooth(y).mean,
    "predict": lambda model, y: model.predict(y, return_std=True)[0],
    "impute": lambda model, y: model.impute(y, return_std=True)[0],
    "forecast": lambda model, y: model.forecast(y, AHEAD).mean,
    "decompose": lambda model, y: model.decompose(y, return_std=True)[0]["level"],
    "sample_states": lambda model, y: model.sample_states(y)[0],
    "sample_states, 20 draws": lambda model, y: model.sample_states(y, 20)[0],
    "sample": lambda model, y: model.sample(len(y))[0],
    "score": lambda model, y: model.score(y),
    "aic": lambda model, y: model.aic(y),
    "bic": lambda model, y: model.bic(y),
    "summary": lambda model, _: model.summary(),
}
OF_ANY_LINEAR = [method for method in OURS if method != "decompose"]
WITHOUT_DATA = ["sample", "summary"]
HEAVY = ["log_likelihood", "filter", "smooth", "impute", "forecast", "sample_states", "sample"]


def smoothed_outputs(peer):
    return (peer["design"] @ peer.smooth(STATES).smoothed_state).T


def filled(peer):
    return np.where(np.isnan(peer.endog.T), smoothed_outputs(peer), peer.endog.T)


def paths(peer, count):
    smoother = peer.simulation_smoother(simulation.SIMULATION_STATE)
    for _ in range(count):
        smoother.simulate()
    return smoother.simulated_state.T


def forecast(peer):
    return peer.filter().predict(peer.nobs, peer.nobs + AHEAD).forecasts.T


STATSMODELS = {
    "log_likelihood": lambda peer: peer.loglike(conserve_memory=LAST_STEP_ONLY),
    "score_samples": lambda peer: peer.loglikeobs(),
    "filter": lambda peer: peer.filter().filtered_state[:, -1],
    "smooth": lambda peer: peer.smooth(STATES).smoothed_state.T,
    "decompose": lambda peer: peer.smooth(STATES).smoothed_state[0],
    "predict": smoothed_outputs,
    "impute": filled,
    "forecast": forecast,
    "sample_states": partial(paths, count=1),
    "sample_states, 20 draws": partial(paths, count=20),
    "sample": lambda peer: peer.simulate(peer.nobs, initial_state=np.zeros(peer.k_states))[0],
}


def same_shape(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)


def agree(ours, theirs):
    ours = np.asarray(ours).reshape(np.shape(theirs))
    close(1e-6, 1e-6 * np.abs(theirs).max())(ours, theirs)


def inference(model, y, shape, methods, prepared):
    """`prepared(univariate)` is statsmodels' filter. Like ours, it takes the data in the call."""
    for method in methods:

        def theirs(univariate, y, method=method):
            peer = prepared(univariate)

            def call():
                peer.bind(np.ascontiguousarray(y))
                return STATSMODELS[method](peer)

            return call

        def ours(y, method=method):
            return partial(OURS[method], model, y)

        settings = {"statsmodels": False, "statsmodels, univariate": True}
        peers = {name: partial(theirs, how) for name, how in settings.items()}
        peers = peers if method in STATSMODELS else {}
        check = same_shape if method.startswith("sample") else agree
        interfaces = AS_GIVEN if method in WITHOUT_DATA else INTERFACES
        yield Corner(type(model).__name__, method, shape, y, ours, peers, check, interfaces)


def linear(n_steps, n, p, methods):
    model, (A, C, Q, R, m, P), y, shape = simulated(n_steps, n, p, 0.1)

    def prepared(univariate):
        peer = simulation.SimulationSmoother(
            p, n, design=C, transition=A, selection=np.eye(n), state_cov=Q, obs_cov=R
        )
        peer.initialize_known(m, P)
        peer.filter_univariate = univariate
        return peer

    return inference(model, y, shape, methods, prepared)


def regression(n_steps, n, p):
    """Drifting coefficients, of inputs that are each step's observation matrix."""
    rng, unit = np.random.default_rng(0), np.eye(n)
    C, y = rng.normal(size=(n_steps, p, n)), rng.normal(size=(n_steps, p))
    model = lt.StateSpaceModel.from_params(
        transition=unit, observation=C, transition_cov=0.1, observation_cov=1, initial_cov=1
    )

    def prepared(univariate):
        fixed = {"transition": unit, "selection": unit, "state_cov": 0.1 * unit}
        design = np.moveaxis(C, 0, -1)
        peer = simulation.SimulationSmoother(
            p, n, nobs=n_steps, design=design, obs_cov=np.eye(p), **fixed
        )
        peer.initialize_known(np.zeros(n), unit)
        peer.filter_univariate = univariate
        return peer

    shape = f"T={n_steps:,}, n={n}, p={p}, varying observation"
    return inference(model, y, shape, ["log_likelihood", "smooth"], prepared)


def one_factor_fit(n_steps, p):
    y = simulated(n_steps, 1, p, 0.1)[2]
    make = partial(lt.StateSpaceModel, 1, diagonal=["observation_cov"], random_state=0)
    ours = fitting(make, answer=lambda model: model.history_[-1])
    peer = partial(dynamic_factor.DynamicFactor, k_factors=1, factor_order=1)
    peers = {"statsmodels": lambda y: lambda: peer(y).fit(disp=False, cov_type="none").llf}
    shape = f"T={n_steps:,}, n=1, p={p}, 10% missing"
    return Corner(
        "StateSpaceModel", "fit", shape, y, ours, peers, at_least(1e-3), INTERFACES, False
    )


def learning(n_steps, n, p, **settings):
    _, _, y, shape = simulated(n_steps, n, p, 0.1)
    make = partial(lt.StateSpaceModel, n, random_state=0, **settings)
    shape += "".join(f", {name}={value}" for name, value in settings.items())
    yield Corner("StateSpaceModel", "fit", shape, y, fitting(make))

    def another_batch(y):
        return partial(make().set_params(max_iter=1).fit(y).partial_fit, y)

    yield Corner("StateSpaceModel", "partial_fit", shape, y, another_batch)


def many_series(count, n_steps, n):
    model, (A, C, Q, R, m, P), y, _ = simulated(count * n_steps, n, 1, 0.1)
    y, peer = y.reshape(count, n_steps, 1), simdkalman.KalmanFilter(A, Q, C, R)
    theirs = {
        "smooth": lambda: peer.smooth(y[..., 0], m, P, observations=False).states.mean,
        "forecast": lambda: peer.predict(y[..., 0], AHEAD, m, P, states=False).observations.mean,
    }
    for method, call in theirs.items():
        sides = (
            (lambda y, method=method: partial(OURS[method], model, y)),
            {"simdkalman": lambda _, call=call: call},
        )
        shape = f"{count:,} series of {n_steps}, n={n}, 10% missing"
        yield Corner("StateSpaceModel", method, shape, y, *sides, agree, AS_GIVEN)


def tracking(n_steps, n, p):
    model, (A, C, Q, R, m, P), y, shape = simulated(n_steps, n, p)

    def ours(y):
        tracker = model.tracker()
        return [tracker.update(row) for row in y][-1].mean

    def theirs(y):
        peer = kalman.KalmanFilter(n, p)
        peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = A, C, Q, R, m.copy(), P.copy()
        return filterpy_steps(peer, y)

    sides = lambda y: partial(ours, y), {"filterpy": lambda y: partial(theirs, y)}
    return Corner("StateSpaceModel", "tracker", shape, y, *sides, agree, AS_GIVEN)


def irregular_tracking(n_steps):
    """A position and a speed in the plane, read at uneven intervals."""
    rng, plane, C = np.random.default_rng(0), partial(np.kron, np.eye(2)), np.eye(4)[::2]
    y, intervals = rng.normal(size=(n_steps, 2)).cumsum(axis=0), rng.uniform(0.5, 1.5, n_steps)
    moves = [
        (plane([[1, dt], [0, 1]]), plane([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))
        for dt in intervals * (np.arange(n_steps) > 0)  # the first step makes no move
    ]
    model = lt.StateSpaceModel.from_params(
        transition=np.eye(4), observation=C, transition_cov=1, observation_cov=1, initial_cov=1
    )

    def ours(y):
        tracker = model.tracker()
        for row, (A, Q) in zip(y, moves, strict=True):
            state = tracker.update(row, transition=A, transition_cov=Q)
        return state.mean

    def theirs(y):
        peer = kalman.KalmanFilter(4, 2)
        peer.H = C
        for row, (A, Q) in zip(y, moves, strict=True):
            peer.predict(F=A, Q=Q)
            peer.update(row)
        return peer.x

    sides = lambda y: partial(ours, y), {"filterpy": lambda y: partial(theirs, y)}
    shape = f"T={n_steps:,}, n=4, p=2, uneven intervals"
    return Corner("StateSpaceModel", "tracker", shape, y, *sides, agree, AS_GIVEN)


def structure(n_steps, trend, period, missing):
    absent = {"slope"} if trend == "level" else set()
    absent |= {"seasonal"} if period is None else set()
    variances = {name: value for name, value in VARIANCES.items() if name not in absent}
    model = lt.StructuralTimeSeries.from_params(variances=variances, trend=trend, seasonal=period)
    y = with_gaps(model.sample(n_steps, random_state=1)[0], missing)
    level = {"level": "llevel", "linear": "lltrend"}[trend]
    peer = partial(
        structural.UnobservedComponents, y, level, seasonal=period, use_exact_diffuse=True
    )
    return model, y, f"T={n_steps:,}, {trend}, period {period}, {missing:.0%} missing", peer


def structural_uses(n_steps, trend, period, methods):
    model, y, shape, peer = structure(n_steps, trend, period, 0.05)

    def prepared(univariate):
        own = peer()
        own.update(list(model.variances_.values()))
        own.ssm.filter_univariate = univariate
        return own.ssm

    return inference(model, y, shape, methods, prepared)


def structural_fit(n_steps, trend, period, missing=0.0):
    _, y, shape, peer = structure(n_steps, trend, period, missing)
    make = partial(lt.StructuralTimeSeries, trend, period)
    ours = fitting(make, answer=lambda model: model.history_[-1])
    peers = {"statsmodels": lambda _: lambda: peer().fit(disp=False, cov_type="none").llf}
    sides = ours, peers, at_least(1e-8)
    return Corner("StructuralTimeSeries", "fit", shape, y, *sides, peers_take_frames=False)


def waves_fit(n_steps, harmonics):
    """`harmonics` has those of each period, as many as ours takes by default."""
    steps, rng = np.arange(n_steps), np.random.default_rng(0)
    seasons = sum(10 * np.sin(2 * np.pi * steps / period) for period in harmonics)
    y = with_gaps(seasons + rng.normal(0, 0.3, n_steps).cumsum() + rng.normal(size=n_steps), 0.05)
    waves = [{"period": period, "harmonics": count} for period, count in harmonics.items()]
    make = partial(lt.StructuralTimeSeries, "linear", list(harmonics))

    def peer():
        model = structural.UnobservedComponents(y, "lltrend", freq_seasonal=waves)
        return model.fit(disp=False, cov_type="none").params

    def check(ours, theirs):
        """By our likelihood, since its exact start cannot tell such waves apart."""
        variances = dict(zip(ours.variances_, theirs, strict=True))
        settings = {"trend": "linear", "seasonal": ours.seasonal, "variances": variances}
        at_least(1e-7)(ours.history_[-1], ours.from_params(**settings).log_likelihood(y))

    shape = f"T={n_steps:,}, linear, periods {' and '.join(map(str, harmonics))}, 5% missing"
    sides = fitting(make), {"statsmodels": lambda _: peer}, check
    return Corner("StructuralTimeSeries", "fit", shape, y, *sides, peers_take_frames=False)


def posteriors(n_steps):
    _, y, shape, _ = structure(n_steps, "level", None, 0.05)
    for model in (lt.StructuralTimeSeries(), lt.StateSpaceModel(1)):
        draw = partial(model.sample_posterior, n_draws=40, n_chains=2, random_state=0)
        name, setup = type(model).__name__, lambda y, draw=draw: partial(draw, y)
        yield Corner(name, "sample_posterior", shape, y, setup, interfaces=AS_GIVEN)


class Pendulum:
    """Its angle and speed, seen through its bob's place."""

    NOISES = matrices(2, 2) | {"transition_cov": 1e-5 * np.eye(2), "initial_mean": np.eye(2)[0]}
    del NOISES["transition"], NOISES["observation"]
    NOISES |= {"observation_cov": 0.01 * np.eye(2), "initial_cov": 0.01 * np.eye(2)}

    @staticmethod
    def f(x):
        return np.array([x[0] + 0.1 * x[1], 0.95 * x[1] - 0.4 * np.sin(x[0])])

    @staticmethod
    def g(x):
        return np.array([np.sin(x[0]), np.cos(x[0])])

    @staticmethod
    def f_jacobian(x):
        return np.array([[1, 0.1], [-0.4 * np.cos(x[0]), 0.95]])

    @staticmethod
    def g_jacobian(x):
        return np.array([[np.cos(x[0]), 0], [-np.sin(x[0]), 0]])

    def model(self, method):
        jacobians = {"f_jacobian": self.f_jacobian, "g_jacobian": self.g_jacobian}
        return lt.NonlinearStateSpaceModel.from_params(
            self.f, self.g, method=method, random_state=0, **jacobians, **self.NOISES
        )

    def started(self, peer):
        peer.Q, peer.R, peer.x, peer.P = (value.copy() for value in self.NOISES.values())
        return peer

    def extended_filter(self, y):
        peer = self.started(kalman.ExtendedKalmanFilter(2, 2))
        peer.predict_x = lambda _: setattr(peer, "x", self.f(peer.x))
        for t, row in enumerate(y):
            if t:
                peer.F = self.f_jacobian(peer.x)
                peer.predict()
            peer.update(row, self.g_jacobian, self.g)
        return peer.x

    def unscented(self, y):
        points = kalman.MerweScaledSigmaPoints(2, alpha=1, beta=2, kappa=0)
        peer = kalman.UnscentedKalmanFilter(2, 2, 1, self.g, lambda x, _: self.f(x), points)
        return peer, *self.started(peer).batch_filter(y)

    def unscented_filter(self, y):
        return self.unscented(y)[1][-1]

    def unscented_smooth(self, y):
        peer, *moments = self.unscented(y)
        return peer.rts_smoother(*moments)[0][-1]


def nonlinear(n_steps, methods):
    """filterpy's unscented filter leaves Q out of its sigma points, so it agrees only roughly."""
    pendulum = Pendulum()
    data = cache(lambda: pendulum.model("unscented").sample(n_steps, random_state=0)[0])
    for kind, own_methods in methods.items():
        model = pendulum.model(kind)
        for method in own_methods:

            def ours(y, model=model, method=method):
                return partial(OURS[method], model, y)

            def check(ours, theirs):
                close(0, 5e-3)(np.reshape(ours, (-1, 2))[-1], theirs)

            rival = getattr(pendulum, f"{kind}_{method}", None)
            peers = {"filterpy": lambda y, rival=rival: partial(rival, y)} if rival else {}
            y = with_gaps(data(), 0.1) if method == "impute" else data()
            interfaces = INTERFACES if method == "filter" else AS_GIVEN
            name, shape = "NonlinearStateSpaceModel", f"{kind}, T={n_steps:,}"
            yield Corner(name, method, shape, y, ours, peers, check, interfaces, False)


def nonlinear_fit(n_steps):
    model = Pendulum().model("extended")
    model.set_params(init=Pendulum.NOISES, fixed=["transition_cov"], diagonal=["observation_cov"])
    y, shape = model.sample(n_steps)[0], f"extended, T={n_steps:,}"
    setup = fitting(lambda: model)
    return Corner("NonlinearStateSpaceModel", "fit", shape, y, setup, interfaces=AS_GIVEN)


def small():
    yield from linear(200, 3, 2, OF_ANY_LINEAR)
    yield from linear(200, 12, 5, ["log_likelihood", "smooth", "impute", "sample_states"])
    yield one_factor_fit(200, 3)
    yield from learning(200, 2, 3, max_iter=20)
    yield from many_series(10, 20, 2)
    yield tracking(200, 3, 2)
    yield from structural_uses(200, "linear", 12, OURS)
    yield from structural_uses(200, "level", None, ["log_likelihood", "smooth", "sample_states"])
    yield structural_fit(200, "level", None)
    yield structural_fit(200, "linear", 4, 0.05)
    yield structural_fit(200, "level", 24)
    yield from posteriors(200)
    used = [method for method in OF_ANY_LINEAR if not method.startswith("sample_states")]
    yield from nonlinear(200, {"unscented": used, "extended": HEAVY[:3], "particle": HEAVY[:2]})
    yield from nonlinear(20, {"particle": ["smooth", "forecast"]})
    yield nonlinear_fit(200)


def middle():
    yield from linear(4000, 2, 1, HEAVY)
    yield from linear(2000, 8, 4, HEAVY[:4])
    yield from linear(400, 4, 150, HEAVY[:5])
    yield from regression(5000, 20, 1)
    yield from regression(500, 4, 100)
    yield irregular_tracking(2000)
    yield one_factor_fit(2000, 4)
    yield from many_series(200, 30, 2)
    yield from structural_uses(3000, "linear", 7, [*HEAVY[:5], "decompose"])
    yield structural_fit(2000, "level", 12)
    yield waves_fit(1200, {7: 3, 365.25: 10})


def large():
    yield from linear(2_000_000, 3, 2, HEAVY)
    yield from linear(50_000, 24, 12, HEAVY[:4])
    yield from linear(10_000, 4, 60, ["log_likelihood", "impute"])
    yield from learning(200_000, 3, 2, max_iter=5, n_init=1)
    yield from many_series(10_000, 60, 3)
    yield from structural_uses(
        30_000, "linear", 12, ["log_likelihood", "forecast", "sample_states"]
    )
    yield from structural_uses(2000, "level", 52, ["log_likelihood"])
    yield structural_fit(10_000, "level", 7)
    yield from nonlinear(10_000, {"unscented": ["filter"], "extended": ["filter"]})
