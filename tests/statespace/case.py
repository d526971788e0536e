"""Models and data for the tests, and a plain filter as an oracle for long series."""

import numpy as np
from scipy.stats import multivariate_normal

import latently as lt

UNIT = dict.fromkeys(
    ["transition", "observation", "transition_cov", "observation_cov", "initial_cov"], 1
)
TRUTH = {
    "transition": np.array([[0.8, 0.4], [-0.4, 0.8]]),
    "observation": np.array([[1.0, 0.0], [0.5, 1.0], [-1.0, 0.7]]),
    "transition_cov": np.array([[1.0, 0.2], [0.2, 0.6]]),
    "observation_cov": np.array([[0.8, 0.2, 0.0], [0.2, 0.6, 0.1], [0.0, 0.1, 1.0]]),
    "initial_mean": np.array([1.0, -1.0]),
    "initial_cov": np.eye(2),
    "observation_offset": np.array([3.0, -2.0, 0.5]),
}


def model_of(values, **changes):
    return lt.StateSpaceModel.from_params(**values | changes)


def with_gaps(y, share, seed=0):
    return np.where(np.random.default_rng(seed).random(y.shape) < share, np.nan, y)


def data(n_rows=120, missing=0.0, seed=0):
    """Three outputs of a damped cycle."""
    return with_gaps(model_of(TRUTH).sample(n_rows, seed)[0], missing, seed + 1)


def covariance(rng, size, rank=None):
    """Of small whole numbers, so that a singular one is exactly singular."""
    factor = rng.integers(-3, 4, (size, size if rank is None else rank)) / 4
    return factor @ factor.T + np.eye(size) / 4 * (rank is None)


def random_values(rng, n, p, k=0):
    values = {
        "transition": rng.normal(size=(n, n)) * 0.8 / n**0.5,
        "observation": rng.normal(size=(p, n)),
        "transition_cov": covariance(rng, n),
        "observation_cov": covariance(rng, p),
        "initial_mean": rng.normal(size=n),
        "initial_cov": covariance(rng, n),
        "transition_offset": rng.normal(size=n),
        "observation_offset": rng.normal(size=p),
    }
    return values | ({"control": rng.normal(size=(n, k))} if k else {})


def textbook(values, y, controls=None):
    """The covariance filter and RTS smoother, for a well-conditioned model."""

    def at(name, t, n_axes=2):
        value = values.get(name, 0.0)
        return value[t] if np.ndim(value) > n_axes else value

    def move(t):
        push = 0.0 if controls is None else at("control", t) @ controls[t]
        return at("transition", t), at("transition_cov", t), at("transition_offset", t, 1) + push

    m, P, total, filtered = values["initial_mean"], values["initial_cov"], 0.0, []
    for t, row in enumerate(y):
        A, Q, drift = move(t)
        C, R, offset = (
            at("observation", t),
            at("observation_cov", t),
            at("observation_offset", t, 1),
        )
        if t:
            m, P = A @ m + drift, A @ P @ A.T + Q
        if (seen := ~np.isnan(row)).any():
            error, F = (row - C @ m - offset)[seen], (C @ P @ C.T + R)[np.ix_(seen, seen)]
            gain = np.linalg.solve(F, C[seen] @ P).T
            total += multivariate_normal.logpdf(error, cov=F)
            m, P = m + gain @ error, P - gain @ F @ gain.T
            P = (P + P.T) / 2
        filtered.append((m, P))
    smoothed = [(m, P)]
    lagged = []
    for t in range(len(y) - 1, 0, -1):
        (m, P), (A, Q, drift) = filtered[t - 1], move(t)
        (later_mean, later_cov), predicted = smoothed[-1], A @ P @ A.T + Q
        J = np.linalg.solve(predicted, A @ P).T
        lagged.append(later_cov @ J.T)
        smoothed.append(
            (m + J @ (later_mean - A @ m - drift), P + J @ (later_cov - predicted) @ J.T)
        )
    return total, *(np.array(part)[::-1] for part in (*zip(*smoothed, strict=True), lagged))


def log_likelihood(values, y):
    return textbook(values, y)[0]
