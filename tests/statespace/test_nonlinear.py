"""The extended, unscented and particle methods."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import latently as lt
from tests.statespace.case import TRUTH, data, model_of

A, C, D = TRUTH["transition"], TRUTH["observation"], TRUTH["observation_offset"]
NOISES = {name: TRUTH[name] for name in list(TRUTH)[2:6]}
from_params = lt.NonlinearStateSpaceModel.from_params


def linear(**settings):
    return from_params(lambda x: A @ x, lambda x: ((C @ x).T + D).T, **NOISES | settings)


def answers(model, y):
    filtered, smoothed, ahead = model.filter(y), model.smooth(y), model.forecast(y, 3)
    results = [filtered.mean, filtered.cov, smoothed.mean, smoothed.cov, ahead.mean, ahead.std]
    results += [model.score_samples(y), *model.impute(y, True)]
    return [np.concatenate(result) for result in results]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "extended"},
        {"method": "extended", "f_jacobian": lambda x: A, "g_jacobian": lambda x: C},
        {"method": "unscented"},
        {"method": "unscented", "alpha": 0.01, "kappa": 1},
    ],
)
@pytest.mark.parametrize(
    "noises",
    [
        {},
        {"initial_cov": 1e8},
        {"initial_cov": 0, "transition_cov": [0, 1]},
        {"observation_cov": [0, 1, 1]},
    ],
)
def test_on_a_linear_model_they_are_the_kalman_filter(settings, noises):
    parts = np.split(data(20, 0.2), [12])
    ours, exact = (
        answers(linear(**settings, **noises), parts),
        answers(model_of(TRUTH, **noises), parts),
    )
    for found, expected in zip(ours, exact, strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_on_a_linear_model_particles_come_close():
    parts, model = (
        np.split(data(20, 0.2), [12]),
        linear(method="particle", n_particles=10_000, random_state=0),
    )
    for found, expected in zip(answers(model, parts), answers(model_of(TRUTH), parts), strict=True):
        assert abs(found - expected).mean() < 0.03


def test_the_particle_likelihood_is_unbiased():
    y = data(6, 0.2)
    model = linear(method="particle", n_particles=100, random_state=np.random.default_rng(0))
    ratios = np.exp([model.log_likelihood(y) for _ in range(300)]) / np.exp(
        model_of(TRUTH).log_likelihood(y)
    )
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / 300**0.5 < 0.3


def swing(x):
    return np.array([x[0] + 0.1 * x[1], x[1] - 0.5 * np.sin(x[0])])


def height(x):
    return np.array([np.sin(x[0])])


def swing_slopes(x):
    return np.array([[1, 0.1], [-0.5 * np.cos(x[0]), 1]])


def height_slopes(x):
    return np.array([[np.cos(x[0]), 0]])


PENDULUM = {
    "transition_cov": 0.01,
    "observation_cov": 0.05,
    "initial_mean": [1, 0],
    "initial_cov": 0.1,
}


def tangent(function, m, P):
    J = (swing_slopes if function is swing else height_slopes)(m)
    return function(m), J @ P @ J.T, P @ J.T


def sigma_points(function, m, P, alpha=0.7, beta=2.0, kappa=1.0):
    size = alpha**2 * (2 + kappa)
    offsets = np.linalg.cholesky(size * P).T
    points = m + np.vstack([np.zeros(2), offsets, -offsets])
    weights, values = (
        np.r_[1 - 2 / size, np.full(4, 0.5 / size)],
        np.array([*map(function, points)]),
    )
    mean = weights @ values
    weights[0] += 1 - alpha**2 + beta
    return (
        mean,
        weights * (values - mean).T @ (values - mean),
        weights * (points - m).T @ (values - mean),
    )


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"method": "extended"}, tangent),
        ({"method": "extended", "f_jacobian": swing_slopes, "g_jacobian": height_slopes}, tangent),
        ({"method": "unscented", "alpha": 0.7, "kappa": 1.0}, sigma_points),
    ],
)
def test_against_the_textbook_recursions(settings, rule):
    model = from_params(swing, height, **PENDULUM, **settings)
    y, m, P, total, kept = model.sample(25, 0)[0], np.array([1.0, 0]), 0.1 * np.eye(2), 0, []
    for row in y:
        predicted, F, cross = rule(height, m, P)
        total += norm.logpdf(row, predicted, np.sqrt(F[0] + 0.05)).item()
        gain = cross / (F + 0.05)
        now = m + gain @ (row - predicted), P - gain @ cross.T
        m, P, cross = rule(swing, *now)
        P = P + 0.01 * np.eye(2)
        kept.append((*now, m, P, cross @ np.linalg.inv(P)))
    mean, cov = now
    for filtered_mean, filtered_cov, m, P, J in kept[-2::-1]:
        mean, cov = filtered_mean + J @ (mean - m), filtered_cov + J @ (cov - P) @ J.T
    assert_allclose(model.log_likelihood(y), total, rtol=1e-7)
    assert_allclose(model.smooth(y).mean[0], mean, atol=1e-7)
    assert_allclose(model.smooth(y).cov[0], cov, atol=1e-7)


@pytest.mark.parametrize("g", [np.square, lambda x: math.pow(x[0], 2), lambda x: x * x.sum()])
def test_particles_keep_two_modes_however_the_function_is_written(g):
    noises = {"transition_cov": 0.1, "observation_cov": 0.5, "initial_mean": 0.2, "initial_cov": 2}
    model = from_params(
        np.positive, g, method="particle", n_particles=20_000, random_state=0, **noises
    )
    grid = np.linspace(-8, 8, 4001)
    density = norm.pdf(grid, 0.2, 2**0.5) * norm.pdf(3, grid**2, 0.5**0.5)
    assert_allclose(model.log_likelihood([3.0]), np.log(np.trapezoid(density, grid)), atol=0.05)
    assert_allclose(model.filter([3.0]).mean, np.average(grid, weights=density), atol=0.08)


@pytest.mark.parametrize("method", ["extended", "unscented", "particle"])
def test_controls_reach_both_functions(method):
    noises = {"transition_cov": 1e-4, "observation_cov": 1, "initial_mean": 10, "initial_cov": 1e-4}
    model = from_params(
        lambda x, u: x + u, lambda x, u: x - u, method=method, random_state=0, **noises
    )
    smoothed = model.smooth([0, 10, 20, 30], controls=[10] * 4)
    assert_allclose(smoothed.mean.ravel(), [10, 20, 30, 40], atol=0.01)


def test_a_fit_of_a_linear_model_is_the_exact_one():
    y, held = data(60)[:, 0], {"initial_mean": 3.0, "initial_cov": 2.0}
    start = held | {"transition_cov": 1.0, "observation_cov": 1.0}
    model = lt.NonlinearStateSpaceModel(np.positive, np.positive, init=start).fit(y)
    held |= {"transition": 1, "observation": 1}
    exact = lt.StateSpaceModel(1, init=start | held, fixed=held, method="direct").fit(y)
    assert_allclose(model.history_[-1], exact.history_[-1], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": height}, "f must return 2 number"),
        ({"f": 3}, "f must be a function"),
        ({"g": lambda x: np.nan}, "g returned NaN"),
        ({"method": "ensemble"}, "method must be one of"),
        ({"initial_cov": "diffuse"}, "finite initial_cov"),
        ({"initial_mean": None}, "needs 'initial_mean'"),
        ({"method": "particle", "observation_cov": 0}, "must not be singular"),
        ({"method": "particle", "n_particles": 10**12}, "GB of memory"),
        ({"alpha": 0}, "above 0"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        from_params(**{"f": swing, "g": height} | PENDULUM | changes).filter([0.5, 0.4])


def test_a_collapse_onto_one_particle_is_announced_once():
    noises = {"transition_cov": 1, "observation_cov": 1, "initial_mean": 0, "initial_cov": 1e12}
    model = lt.NonlinearStateSpaceModel.from_params(
        np.positive, np.positive, method="particle", random_state=0, **noises
    )
    with pytest.warns(lt.ConvergenceWarning, match="step 0 .* single particle") as caught:
        model.filter([1.0, 2.0, 3.0])
    assert len(caught) == 1


def test_a_fit_recovers_from_noises_that_start_far_too_large():
    def swing(x):
        return np.array([x[0] + 0.1 * x[1], 0.95 * x[1] - 0.5 * np.sin(x[0])])

    def height(x):
        return np.sin(x[0])

    start = {"initial_mean": [1, 0], "initial_cov": 0.1}
    truth = lt.NonlinearStateSpaceModel.from_params(
        swing, height, transition_cov=[1e-4, 1e-2], observation_cov=0.01, **start
    )
    series, _ = truth.sample(200, random_state=0)
    init = start | {"transition_cov": 1, "observation_cov": 1}
    model = lt.NonlinearStateSpaceModel(swing, height, init=init, max_iter=40).fit(series)
    assert model.log_likelihood(series) > truth.log_likelihood(series)
