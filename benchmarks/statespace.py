"""State-space models beside statsmodels, simdkalman, filterpy and, if it is installed, dynamax."""

import importlib.util

import numpy as np
import simdkalman
from filterpy import kalman
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother, structural

import latently as lt
from benchmarks.harness import Workload, at_least, close

EM_STEPS = 10
_DATA = "X = np.random.randn(300, 2).cumsum(axis=0)"
FIRST_CALLS = {
    "StateSpaceModel": (f"{_DATA}; model = lt.StateSpaceModel(2, max_iter=5)", "model.fit(X)"),
    "StructuralTimeSeries": (f"{_DATA}; model = lt.StructuralTimeSeries()", "model.fit(X[:, 0])"),
    "NonlinearStateSpaceModel": (
        f"{_DATA}; model = lt.NonlinearStateSpaceModel.from_params(np.sin, np.cos, "
        "transition_cov=1, observation_cov=1, initial_mean=[0, 0], initial_cov=1)",
        "model.smooth(X)",
    ),
}


def matrices(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "transition": 0.95 * np.linalg.qr(rng.normal(size=(n, n)))[0],
        "observation": rng.normal(size=(p, n)),
        "transition_cov": 0.1 * np.eye(n),
        "observation_cov": 0.5 * np.eye(p),
        "initial_mean": np.zeros(n),
        "initial_cov": np.eye(n),
    }


def simulated(n_steps, n, p, missing=0.0):
    values = matrices(n, p)
    model = lt.StateSpaceModel.from_params(**values)
    y = model.sample(n_steps, random_state=0)[0]
    y[np.random.default_rng(1).random(y.shape) < missing] = np.nan
    return model, values.values(), y, f"T={n_steps:,}, n={n}, p={p}, {missing:.0%} missing"


def recursions(n_steps, n, p, missing, targets=(None, None)):
    model, (A, C, Q, R, m, P), y, shape = simulated(n_steps, n, p, missing)

    def peers(call):
        def bound(univariate):
            peer = kalman_smoother.KalmanSmoother(
                p, n, design=C, transition=A, selection=np.eye(n), state_cov=Q, obs_cov=R
            )
            peer.bind(y)
            peer.initialize_known(m, P)
            peer.filter_univariate = univariate
            return lambda: call(peer)

        return {"statsmodels": bound(False), "statsmodels, univariate": bound(True)}

    def ours():
        smoothed = model.smooth(y)
        return smoothed.mean, smoothed.cov

    def theirs(peer):
        smoothed = peer.smooth(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
        return smoothed.smoothed_state.T, smoothed.smoothed_state_cov.T

    def check(left, right):
        for pair in zip(left, right, strict=True):
            close(0, 1e-7)(*pair)

    likelihoods = peers(lambda peer: peer.loglike(conserve_memory=kalman_filter.MEMORY_CONSERVE))
    yield Workload(
        f"likelihood, {shape}",
        lambda: model.log_likelihood(y),
        likelihoods,
        close(1e-9),
        targets[0],
    )
    yield Workload(f"smoother, {shape}", ours, peers(theirs), check, targets[1])


def learning(n_steps, n, p, target=None):
    """dynamax compiles in each call, which its time includes."""
    import jax
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    jax.config.update("jax_enable_x64", True)
    (_, _, y, shape), start = simulated(n_steps, n, p), matrices(n, p, seed=1)
    settings = {"init": start, "max_iter": EM_STEPS, "tol": 0, "accelerate": False}
    peer = LinearGaussianSSM(n, p, has_dynamics_bias=False, has_emissions_bias=False)
    names = [f"{a}_{b}" for b in ("weights", "covariance") for a in ("dynamics", "emission")]
    given = zip([*names, "initial_mean", "initial_covariance"], start.values(), strict=True)
    params, properties = peer.initialize(**{name: jax.numpy.array(value) for name, value in given})

    def theirs():
        fitted, _ = peer.fit_em(params, properties, y, num_iters=EM_STEPS, verbose=False)
        return np.array(fitted.dynamics.weights)

    return Workload(
        f"EM, {EM_STEPS} steps, {shape}",
        lambda: lt.StateSpaceModel(n, **settings).fit(y).transition_,
        {"dynamax": theirs},
        close(0, 1e-6),
        target,
    )


def many_series(count, n_steps, n, missing):
    model, (A, C, Q, R, m, P), y, _ = simulated(count * n_steps, n, 1, missing)
    y, peer = y.reshape(count, n_steps, 1), simdkalman.KalmanFilter(A, Q, C, R)
    return Workload(
        f"smoother, {count:,} series of {n_steps}, n={n}, {missing:.0%} missing",
        lambda: model.smooth(y).mean,
        {"simdkalman": lambda: peer.smooth(y[..., 0], m, P, observations=False).states.mean},
        close(0, 1e-8),
        2,
    )


def filterpy_steps(peer, y):
    for t, row in enumerate(y):
        if t:
            peer.predict()
        peer.update(row)
    return peer.x


def single_steps(n_steps, n, p):
    model, (A, C, Q, R, m, P), y, shape = simulated(n_steps, n, p)

    def ours():
        tracker = model.tracker()
        return [tracker.update(row) for row in y][-1].mean

    def theirs():
        peer = kalman.KalmanFilter(n, p)
        peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = A, C, Q, R, m.copy(), P.copy()
        return filterpy_steps(peer, y)

    return Workload(f"single steps, {shape}", ours, {"filterpy": theirs}, close(1e-8), 2)


def unscented(n_steps):
    """A target at nearly constant velocity, seen by range and bearing."""
    A, start = np.kron(np.eye(2), [[1, 0.1], [0, 1]]), np.array([50.0, 1, 30, 1])
    Q, R, P = 1e-3 * np.eye(4), np.diag([0.25, 1e-4]), 0.1 * np.eye(4)

    def radar(x):
        return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])

    noises = {"transition_cov": Q, "observation_cov": R, "initial_mean": start, "initial_cov": P}
    model = lt.NonlinearStateSpaceModel.from_params(lambda x: A @ x, radar, **noises)
    y = model.sample(n_steps, random_state=0)[0]

    def theirs():
        points = kalman.MerweScaledSigmaPoints(4, alpha=1, beta=2, kappa=0)
        peer = kalman.UnscentedKalmanFilter(4, 2, 0.1, radar, lambda x, dt: A @ x, points)
        peer.Q, peer.R, peer.x, peer.P = Q, R, start.copy(), P.copy()
        peer.sigmas_f = points.sigma_points(start, P)
        return filterpy_steps(peer, y)

    # filterpy reuses the moved sigma points, which leave out this step's Q.
    name = f"unscented filter, T={n_steps:,}, n=4, p=2"
    return Workload(name, lambda: model.filter(y).mean[-1], {"filterpy": theirs}, close(0, 0.02), 2)


def structural_fit(n_steps, period):
    variances = {"observation": 1.0, "level": 0.1, "slope": 1e-3, "seasonal": 0.05}
    truth = lt.StructuralTimeSeries.from_params(
        variances=variances, trend="linear", seasonal=period
    )
    y = truth.sample(n_steps, random_state=0)[0]
    peer = structural.UnobservedComponents(y, "lltrend", seasonal=period, use_exact_diffuse=True)
    return Workload(
        f"structural fit, T={n_steps:,}, period {period}",
        lambda: lt.StructuralTimeSeries("linear", period).fit(y).history_[-1],
        {"statsmodels": lambda: peer.fit(disp=False).llf},
        at_least(1e-8),
    )


def structural_likelihood(n_steps, period):
    variances = {"observation": 1.0, "level": 0.1, "seasonal": 0.05}
    model = lt.StructuralTimeSeries.from_params(variances=variances, seasonal=period)
    y = model.sample(n_steps, random_state=0)[0]
    peer = structural.UnobservedComponents(y, "llevel", seasonal=period, use_exact_diffuse=True)
    return Workload(
        f"structural likelihood, T={n_steps:,}, period {period}",
        lambda: model.log_likelihood(y),
        {"statsmodels": lambda: peer.loglike(list(variances.values()))},
        close(1e-8),
    )


def workloads():
    yield from recursions(200_000, 4, 2, 0.1, (10, 15))
    yield from recursions(5000, 32, 16, 0.1, (None, 2))
    yield from recursions(5000, 32, 16, 0)
    yield from recursions(50_000, 1, 1, 0.1)
    yield from recursions(20_000, 10, 3, 0.1)
    yield from recursions(2000, 3, 40, 0.1)
    yield from recursions(200, 4, 2, 0.1)
    if importlib.util.find_spec("dynamax"):
        yield learning(20_000, 4, 2, 15)
    yield many_series(2000, 100, 2, 0.1)
    yield many_series(10_000, 20, 4, 0)
    yield single_steps(2000, 4, 2)
    yield unscented(1000)
    yield structural_likelihood(200, 12)
    yield structural_fit(144, 12)
    yield structural_fit(3000, 7)
