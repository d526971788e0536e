"""The dense solver at given hyperparameters, against plain formulas."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latently as lt
from latently.gp import dense
from tests.gp.oracle import (
    KERNELS,
    K,
    assert_same_fit,
    differences,
    held,
    restored,
    surface,
    textbook,
)

X, y = surface(130)
NEW = surface(7, seed=1)[0]
BY_ROW = np.linspace(0.05, 0.4, len(X))


@pytest.mark.parametrize("mean", [None, 2.5])
@pytest.mark.parametrize("noise", [0.1, BY_ROW], ids=["common", "by-row"])
@pytest.mark.parametrize("name", ["matern-5", "composite"])
def test_predictions_follow_the_textbook(name, noise, mean):
    model = held(KERNELS[name], noise, mean=mean).fit(X, y)
    evidence, centre, cov = textbook(KERNELS[name], X, y, NEW, noise, mean)
    assert model.log_evidence_ == pytest.approx(evidence, rel=1e-11)
    ours = model.predict(NEW, return_cov=True, include_noise=False)
    assert_allclose(ours[0], centre, rtol=1e-9)
    assert_allclose(ours[1], cov, atol=1e-9)
    variances = cov.diagonal() + np.mean(noise)
    assert_allclose(model.predict(NEW, return_std=True)[1] ** 2, variances, rtol=1e-8)
    assert_allclose(model.predict(NEW, return_cov=True)[1].diagonal(), variances, rtol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_gradient_matches_differences(kernel):
    model = held(kernel, None).fit(*surface(130, outputs=2))
    theta = model.theta_ + 0.2
    gradient = model.log_marginal_likelihood(theta, eval_gradient=True)[1]
    assert_allclose(gradient, differences(model.log_marginal_likelihood, theta), 1e-5, 1e-5)
    assert model.log_marginal_likelihood(model.theta_) == pytest.approx(model.log_evidence_)


def test_the_gradient_follows_the_floor_on_the_noise():
    t = np.repeat(np.arange(6.0), 2)
    model = held(K.Matern(2.0), 0.0, mean=0).fit(t, np.sin(t))
    gradient = model.log_marginal_likelihood(eval_gradient=True)[1]
    assert_allclose(gradient, differences(model.log_marginal_likelihood, model.theta_, 0.02), 0.01)


def test_threads_change_no_bit_and_memory_is_one_matrix():
    X, y = surface(801, 8)
    models = [held(K.RBF(np.full(8, 3.0)), mean=3, n_jobs=count).fit(X, y) for count in (1, 3)]
    assert models[0].log_evidence_ == pytest.approx(
        textbook(K.RBF(3), X, y, X[:1], 0.1, 3)[0], 1e-11
    )
    expected = models[1].log_marginal_likelihood(eval_gradient=True)
    tracemalloc.start()
    result = models[0].log_marginal_likelihood(eval_gradient=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(np.hstack(result), np.hstack(expected))
    assert peak < 1.5 * 8 * 801**2


def test_noise_is_in_the_units_of_y():
    model = held(K.RBF(1.0, 1e4), 4.0, mean=0).fit([0, 100], [-100, 100])
    mean, std = model.predict([0], return_std=True, include_noise=False)
    assert (round(mean[0], 2), round(std[0], 2)) == (-99.96, 2.0)


@pytest.mark.parametrize("solver", ["dense", "state_space"])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("optimize", [False, True])
def test_repeated_inputs_with_no_noise(solver, scale, optimize):
    kernel = K.Matern(scale, scale**2)
    model = lt.GaussianProcessRegressor(kernel, noise_variance=0, optimize=optimize, solver=solver)
    model.fit(scale * np.array([0, 0, 1, 1, 2.5]), scale * np.array([1, 1, 3, 3, 2]))
    mean, std = model.predict(scale * np.array([0, 1]), return_std=True)
    assert_allclose(mean / scale, [1, 3], rtol=1e-6)
    assert (std < 1e-4 * scale).all()


def test_a_linear_kernel_is_bayesian_linear_regression():
    cov = np.linalg.inv(X.T @ X / 0.1 + np.eye(3) / 2)
    mean, spread = held(K.Linear(2.0), mean=0).fit(X, y).predict(NEW, return_cov=True)
    assert_allclose(mean, NEW @ cov @ X.T @ y / 0.1, rtol=1e-8)
    assert_allclose(spread, NEW @ cov @ NEW.T + 0.1 * np.eye(7), atol=1e-10)


def test_a_fitted_mean_is_uncertain_too():
    t = np.arange(8.0) + 1e8
    model = lt.GaussianProcessRegressor(K.Linear(), noise_variance=1).fit(t, y[:8] + np.arange(8))
    assert model.predict([t.mean()], return_std=True)[1] == pytest.approx((1 + 1 / 8) ** 0.5)


def test_a_mean_function_is_taken_off_and_put_back():
    model = held(K.RBF(), mean=lambda X: 5 * X[:, 0]).fit(X, y)
    plain = held(K.RBF(), mean=0).fit(X, y - 5 * X[:, 0])
    assert_allclose(model.predict(NEW), plain.predict(NEW) + 5 * NEW[:, 0])
    assert_allclose(model.leave_one_out().mean, plain.leave_one_out().mean + 5 * X[:, 0])
    assert model.log_marginal_likelihood(X=X, y=y) == pytest.approx(plain.log_evidence_)


def test_outputs_under_one_kernel_are_separate_fits():
    X, Y = surface(outputs=2)
    both, each = held(K.RBF()).fit(X, Y), [held(K.RBF()).fit(X, column) for column in Y.T]
    assert both.log_evidence_ == pytest.approx(sum(model.log_evidence_ for model in each))
    for spread in ("return_std", "return_cov"):
        results = zip(*(model.predict(NEW, **{spread: True}) for model in each), strict=True)
        for ours, parts in zip(both.predict(NEW, **{spread: True}), results, strict=True):
            assert_allclose(ours, np.stack(parts, axis=-1))
    assert both.sample_y(NEW, 4).shape == (7, 2, 4)


@pytest.mark.parametrize("mean", [None, 2.5])
def test_leave_one_out_equals_refitting(mean):
    left_out = held(K.Matern(), mean=mean).fit(X[:20], y[:20]).leave_one_out()
    for row in (0, 7, 19):
        rest = np.arange(20) != row
        centre, std = (
            held(K.Matern(), mean=mean).fit(X[:20][rest], y[:20][rest]).predict(X[[row]], True)
        )
        density = -0.5 * ((y[row] - centre) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi))
        assert_allclose([part[row] for part in left_out], np.hstack([centre, std, density]))


@pytest.mark.parametrize("noise", [None, BY_ROW], ids=["common", "by-row"])
def test_added_points_extend_the_factor(noise, monkeypatch):
    model = held(K.Matern(), 0.1 if noise is None else noise[:100]).fit(X[:100], y[:100])
    whole, sizes, cholesky = (
        held(K.Matern(), 0.1 if noise is None else noise).fit(X, y),
        [],
        dense.cholesky,
    )
    monkeypatch.setattr(dense, "cholesky", lambda m: sizes.append(len(m)) or cholesky(m))
    for rows in (slice(100, 101), slice(101, 130)):
        model.add_points(X[rows], y[rows], None if noise is None else noise[rows])
    assert_same_fit(model, whole, NEW, 1e-10)
    assert sizes == [1, 29]
    assert model.mean_ == pytest.approx(whole.mean_)


@pytest.mark.parametrize("prior", [False, True])
def test_draws_have_the_right_moments(prior):
    model, new = held(K.RBF(2.0)).fit(X[:10], y[:10]), NEW[[0, 1, 2, 2]]
    mean, cov = model.predict(new, return_cov=True, include_noise=False)
    mean, cov = (np.full(4, model.mean_), K.RBF(2.0)(new)) if prior else (mean, cov)
    draws = model.sample_y(new, 40_000, random_state=0, prior=prior)
    assert_allclose(draws.mean(axis=1), mean, atol=0.02)
    assert_allclose(np.cov(draws), cov, atol=0.03 * cov.max())
    assert_allclose(draws[2], draws[3], atol=1e-4)


def test_an_unfitted_model_draws_from_its_prior():
    draws = held(K.RBF(variance=4), 5, mean=7).sample_y([0, 1], 40_000, 0, include_noise=True)
    assert_allclose(draws.mean(axis=1), 7, atol=0.05)
    assert_allclose(np.cov(draws), [[9, 4 * np.exp(-0.5)], [4 * np.exp(-0.5), 9]], atol=0.15)


@pytest.mark.parametrize("solver", ["dense", "inducing", "state_space"])
def test_the_factor_is_only_a_cache(solver):
    model = lt.GaussianProcessRegressor(K.Matern(columns=[0]), solver=solver)
    model.fit(NEW[:, 0], y[:7]).predict([0.0])
    expected = model.fit(X[:, 0], y).predict(NEW[:, 0], return_std=True)
    for copy in (restored(model), pickle.loads(pickle.dumps(model))):
        assert "_caches" not in vars(copy)
        assert_array_equal(copy.predict(NEW[:, 0], return_std=True), expected)
