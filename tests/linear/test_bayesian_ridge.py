"""Bayesian regression, against the dense joint Gaussian and integrals over its precisions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import helmert
from scipy.special import softmax
from scipy.stats import gamma, multivariate_normal, norm

import latently as lt
from latently.linear.evidence import Beliefs, Evidence
from latently.linear.sampling import Conditionals
from tests.inference.calibration import assert_geweke, assert_mean_is
from tests.linear.oracles import exact_ridge, houses, line, terms


def dense_evidence(X, y, alpha, precisions, has_intercept=True):
    """A flat intercept leaves the density of y's contrasts, over √n."""
    rotate = helmert(len(X)) if has_intercept else np.eye(len(X))
    covariance = rotate @ ((X / precisions) @ X.T + np.eye(len(X)) / alpha) @ rotate.T
    return (
        multivariate_normal.logpdf(rotate @ y, cov=covariance) - has_intercept * np.log(len(X)) / 2
    )


def dense_posterior(X, y, alpha, precisions):
    A = np.column_stack([np.ones(len(X)), X])
    covariance = np.linalg.inv(
        alpha * A.T @ A + np.diag(np.append(0, precisions + np.zeros(X.shape[1])))
    )
    return alpha * covariance @ A.T @ y, covariance


@pytest.mark.parametrize("shape", [(30, 4), (8, 20)])
@pytest.mark.parametrize(
    "settings", [{"noise_variance": 0.3}, {"noise_variance": 0.3, "prior_variance": 2}]
)
def test_the_posterior_and_predictions_are_exact(shape, settings):
    X, y = line(*shape)
    X, new = X + 3, np.append(1, np.linspace(-2, 2, shape[1]))
    model = lt.BayesianRidge(**settings).fit(X, y)
    mean, covariance = dense_posterior(X, y, 1 / 0.3, model.lambda_)
    assert_allclose(terms(model), mean)
    assert_allclose(model.covariance_, covariance, atol=1e-10)
    assert_allclose(model.coefficients()["std"], np.sqrt(covariance.diagonal()))
    spread = model.predict(new[None, 1:], return_std=True, include_noise=False)[1]
    assert_allclose(spread**2, new @ covariance @ new)
    assert model.log_evidence_ == pytest.approx(dense_evidence(X, y, 1 / 0.3, model.lambda_))


def test_the_intercept_is_uncertain_too():
    X, y = line(8, 1)
    model = lt.BayesianRidge().fit(X, y)
    spread = model.predict([X.mean(axis=0)], return_std=True)[1]
    assert_allclose(spread, np.sqrt(model.noise_variance_ * (1 + 1 / 8)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fit_intercept": False},
        {"noise_variance": 0.1},
        {"prior_variance": 9},
        {"alpha_1": 3, "alpha_2": 2, "lambda_1": 2, "lambda_2": 5},
        {"alpha_1": 3, "alpha_2": 2, "prior_variance": 9},
    ],
)
def test_the_free_precisions_are_at_the_top(settings):
    X, y = line(20, 5)
    model = lt.BayesianRidge(**settings).fit(X, y)

    def objective(alpha, prior):
        of_alpha = model.alpha_1 * np.log(alpha) - model.alpha_2 * alpha
        of_prior = model.lambda_1 * np.log(prior) - model.lambda_2 * prior
        return dense_evidence(X, y, alpha, prior, model.fit_intercept) + of_alpha + of_prior

    best = np.array([model.alpha_, model.lambda_])
    for step, name in zip(1e-4 * np.eye(2), ["noise_variance", "prior_variance"], strict=True):
        if name in settings:
            assert best @ step * 1e4 == pytest.approx(1 / settings[name])
        else:
            assert abs(objective(*best * np.exp(step)) - objective(*best / np.exp(step))) < 1e-10


@pytest.mark.parametrize("ard", [False, True])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e9), (1e12, 1e-12)])
def test_units_do_not_matter(ard, x_unit, y_unit):
    X, y = line()
    units = x_unit ** np.array([1, 0, -1, 1]) if ard else x_unit
    plain = lt.BayesianRidge(ard=ard).fit(X, y).predict(X, return_std=True)
    scaled = lt.BayesianRidge(ard=ard).fit(X * units, y * y_unit).predict(X * units, True)
    assert_allclose(np.divide(scaled, y_unit), plain, rtol=1e-6)


def test_raw_powers_keep_their_digits():
    x = np.linspace(1, 1000, 30)
    X, y = x[:, None] ** np.arange(1, 7), np.sin(x / 200)
    model = lt.BayesianRidge(noise_variance=0.01, prior_variance=1e-6).fit(X, y)
    assert_allclose(terms(model), exact_ridge(X, y, 1e4), rtol=1e-6)


@pytest.mark.parametrize("ard", [False, True])
def test_degenerate_targets(ard):
    X, y = line(noise=0)
    model = lt.BayesianRidge(ard=ard)
    assert_allclose(model.fit(X, y).predict(X, return_std=True), [y, 0 * y], atol=1e-5)
    for level in (0.0, 7.0):
        assert_allclose(
            model.fit(X, 0 * y + level).predict(X, True), [0 * y + level, 0 * y], atol=1e-9
        )
    with pytest.raises(ValueError, match="One row says nothing"):
        model.fit(X[:1], y[:1]).predict(X, return_std=True)
    with pytest.raises(ValueError, match="weights sum to 1"):
        model.fit(X, y, np.full(60, 1 / 60))


def test_a_prior_for_each_feature_drops_needless_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 12)) + rng.normal(size=(150, 1))
    y = X[:, :3] @ [2, -1, 1] + rng.normal(0, 0.5, 150)
    model = lt.BayesianRidge(ard=True).fit(X, y)
    kept = np.isfinite(model.lambda_)
    assert kept[:3].all()
    assert 4 <= np.count_nonzero(model.coef_ == 0) == np.count_nonzero(~kept)
    mean, covariance = dense_posterior(X[:, kept], y, model.alpha_, model.lambda_[kept])
    assert_allclose(model.coef_[kept], mean[1:])
    assert_allclose(model.sigma_[np.ix_(kept, kept)], covariance[1:, 1:])
    assert model.log_evidence_ == pytest.approx(dense_evidence(X, y, model.alpha_, model.lambda_))
    for j, factor in np.ndindex(12, 2):
        other = model.lambda_.copy()
        other[j] = other[j] * [0.9, 1.1][factor] if kept[j] else [1e2, 1e4][factor]
        assert dense_evidence(X, y, model.alpha_, other) < model.log_evidence_


@pytest.mark.parametrize(("n_rows", "size"), [(20, 50), (50, 40), (200, 20)])
@pytest.mark.parametrize("strong", [0, 3])
def test_many_weak_features_stay_in_the_bands(n_rows, size, strong):
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        X = rng.normal(size=(n_rows + 200, size))
        truth = X @ rng.normal(0, 2 / n_rows**0.5, size) + strong * X[:, 0]
        y = truth + rng.normal(size=len(X))
        model = lt.BayesianRidge(ard=True).fit(X[:n_rows], y[:n_rows])
        for target, include_noise in [(y, True), (truth, False)]:
            mean, spread = model.predict(X[n_rows:], True, include_noise=include_noise)
            covered.append(abs(mean - target[n_rows:]) < 1.96 * spread)
    assert np.mean(covered[::2]) > 0.88
    assert np.mean(covered[1::2]) > (0.85 if n_rows > size else 0.65)


@pytest.mark.parametrize(("n_rows", "size", "n_strong"), [(20, 50, 3), (10, 3, 2)])
def test_picking_features_on_few_rows_does_not_narrow_the_bands(n_rows, size, n_strong):
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        X = rng.normal(size=(n_rows + 100, size))
        y = 2 * X[:, :n_strong].sum(axis=1) + rng.normal(size=len(X))
        model = lt.BayesianRidge(ard=True).fit(X[:n_rows], y[:n_rows])
        mean, spread = model.predict(X[n_rows:], True)
        covered.append(abs(mean - y[n_rows:]) < 1.96 * spread)
    assert 0.915 < np.mean(covered) < 0.97


def test_weak_features_share_a_prior_and_the_posterior_is_exact():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 20))
    y = X @ rng.normal(0, 0.3, 20) + 9 * X[:, 0] + rng.normal(size=80)
    model = lt.BayesianRidge(ard=True).fit(X, y)
    in_standard_units = model.lambda_ / X.var(axis=0)
    assert_allclose(in_standard_units[1:], in_standard_units[1])
    assert in_standard_units[0] < in_standard_units[1] / 100
    mean, covariance = dense_posterior(X, y, model.alpha_, model.lambda_)
    assert_allclose(terms(model), mean)
    assert_allclose(model.covariance_, covariance, atol=1e-10)
    assert model.log_evidence_ == pytest.approx(dense_evidence(X, y, model.alpha_, model.lambda_))


def test_more_features_than_rows_leave_honest_bands():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(550, 100))
    y = X[:, :5].sum(axis=1) + rng.normal(0, 0.5, 550)
    model = lt.BayesianRidge(ard=True).fit(X[:50], y[:50])
    mean, spread = model.predict(X[50:], return_std=True)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 2, 3, 4]
    assert np.mean(abs(mean - y[50:]) < 2 * spread) > 0.9


@pytest.mark.parametrize("copies", ["none", "weights", "rows"])
def test_wide_data_does_not_lose_its_noise(copies):
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        X = rng.normal(size=(20, 80))
        mean = X @ rng.normal(size=80) / 5
        y, again = mean + rng.normal(size=(2, 20))
        rows = np.arange(24 if copies == "rows" else 20) % 20
        weights = rng.uniform(0.5, 2, 20) if copies == "weights" else None
        model = lt.BayesianRidge().fit(X[rows], y[rows], weights)
        assert model.noise_variance_ > 0.1
        predicted, spread = model.predict(X, return_std=True)
        covered.append(abs(predicted - again) < 1.96 * spread)
    assert 0.9 < np.mean(covered) < 0.995


def test_a_saturated_fit_is_at_the_top_under_a_uniform_share_of_noise():
    X, y = line(8, 20)
    model, signal = lt.BayesianRidge().fit(X, y), X.var(axis=0, ddof=1).sum()

    def objective(alpha, prior):
        share = 1 / (1 + alpha * signal / prior)
        return dense_evidence(X, y, alpha, prior) + np.log(share * (1 - share))

    best = np.array([model.alpha_, model.lambda_])
    for step in np.exp(1e-4 * np.eye(2)):
        assert abs(objective(*best * step) - objective(*best / step)) < 1e-10
    assert model.log_evidence_ == pytest.approx(dense_evidence(X, y, *best))


def test_nearly_as_many_features_as_rows_leave_honest_bands():
    rng, covered = np.random.default_rng(0), []
    for _ in range(8):
        X = rng.normal(size=(250, 47))
        y = 1.5 * X[:, :5].sum(axis=1) + rng.normal(size=250)
        mean, spread = lt.BayesianRidge(ard=True).fit(X[:50], y[:50]).predict(X[50:], True)
        covered.append(abs(mean - y[50:]) < 1.96 * spread)
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("ard", [False, True])
def test_each_output_is_its_own_model(ard):
    X, y = line()
    Y = np.column_stack([y, 100 * X[:, 0] + y**2])
    joint, alone = (
        lt.BayesianRidge(ard=ard).fit(X, Y),
        [lt.BayesianRidge(ard=ard).fit(X, y) for y in Y.T],
    )
    assert_allclose(
        joint.predict(X, True), np.stack([model.predict(X, True) for model in alone], -1)
    )
    assert_allclose(joint.covariance_, [model.covariance_ for model in alone], atol=1e-12)
    assert joint.log_evidence_ == pytest.approx(sum(model.log_evidence_ for model in alone))


@pytest.mark.parametrize(("shape", "ard"), [((12, 2), False), ((5, 7), False), ((12, 1), True)])
def test_draws_match_the_exact_posterior(shape, ard):
    """Given the two precisions all is Gaussian, and a grid integrates over them."""
    X, y = line(*shape)
    X, grid = X + 1, np.exp(np.mgrid[-4:4:21j, -5:4:21j].reshape(2, -1))
    priors = gamma.logpdf(grid, [[3], [2]], scale=[[1 / 2], [1 / 3]]) + np.log(grid)
    shares = softmax(priors.sum(axis=0) + [dense_evidence(X, y, *pair) for pair in grid.T])
    means, covariances = map(
        np.array, zip(*(dense_posterior(X, y, *pair) for pair in grid.T), strict=True)
    )
    model = lt.BayesianRidge(ard=ard, alpha_1=3, alpha_2=2, lambda_1=2, lambda_2=3)
    draws = model.sample_posterior(X, y, n_draws=1500, n_chains=2, random_state=0).draws
    drawn = np.concatenate([draws["intercept"][..., None], draws["coef"]], axis=-1)
    assert_mean_is(drawn, shares @ means)
    assert_mean_is(drawn**2, shares @ (means**2 + np.diagonal(covariances, 0, 1, 2)))
    assert_mean_is(1 / draws["noise_variance"], shares @ grid[0])
    assert_mean_is(draws["lambda"], shares @ grid[1])


@pytest.mark.parametrize("A", [np.array([1.0, 0.3]), np.array([[1.0, 0.8], [0, 0.5]])])
def test_geweke(A):
    beliefs, sizes = Beliefs(None, None, 6, 5, 7, 6), (2,) * (A.ndim - 1)

    def draw_prior(rng):
        prior = rng.gamma(7, 1 / 6, sizes)
        return {"alpha": rng.gamma(6, 1 / 5), "lambda": prior, "b": rng.normal(size=2) / prior**0.5}

    def draw_data(state, rng):
        mean = A * state["b"] if A.ndim == 1 else A @ state["b"]
        return np.append(mean, 0) + rng.normal(size=3) / state["alpha"] ** 0.5

    def sweep(state, z, rng):
        for block in Conditionals(A, z[:2], Evidence(3, z[2] ** 2, beliefs)).blocks:
            state = state | block(state, rng)
        return state

    def statistics(state, z):
        return state["alpha"], state["lambda"], state["b"] ** 2, state["b"] * z[:2], z**2

    assert_geweke(draw_prior, draw_data, sweep, statistics)


@pytest.mark.parametrize("ard", [False, True])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_default_priors_are_weak_in_any_units(ard, unit):
    frame = houses()
    frame["price"] *= unit
    model = lt.BayesianRidge(ard=ard)
    posterior = model.sample_posterior(frame, "price", n_draws=300, n_chains=2, random_state=0)
    assert not hasattr(model, "coef_")
    assert "coef[city=Oslo]" in posterior.summary()
    mean, spread = lt.LinearRegression().fit(frame, "price").predict(frame[:9], return_std=True)
    new = pickle.loads(pickle.dumps(posterior)).sample_predictive(
        frame[:9], n_draws=200, random_state=0
    )
    assert_allclose((new.mean(axis=0) - mean) / spread, 0, atol=0.3)
    assert_allclose(new.std(axis=0), spread, rtol=0.2)


def test_chains_mix_on_wide_data():
    X, y = line(100, 1000)
    posterior = lt.BayesianRidge().sample_posterior(X, y, n_draws=400, n_chains=2, random_state=0)
    assert posterior.ess("noise_variance") > 150


def test_draws_for_several_outputs_and_held_precisions():
    X, y = line()
    model = lt.BayesianRidge(noise_variance=0.5, prior_variance=0.01, fit_intercept=False)
    Y = np.column_stack([y, -3 * y])
    posterior = model.sample_posterior(X, Y, n_draws=300, n_chains=2, random_state=0)
    assert_mean_is(posterior.draws["coef"], model.fit(X, Y).coef_)
    assert posterior.sample_predictive(X, n_draws=3).shape == (3, 60, 2)


@pytest.mark.parametrize("seed", range(4))
def test_ard_keeps_columns_that_tell_only_by_their_difference(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 40))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y = 30 * (X[:, 0] - X[:, 1]) + X[:, 5] + rng.normal(size=100)
    assert_allclose(lt.BayesianRidge(ard=True).fit(X, y).coef_[:2], [30, -30], atol=4)


def dollars_and_a_flag(shape, effect=0.6):
    rng = np.random.default_rng(1)
    Z = rng.normal(size=shape)
    y = Z[:, 0] + effect * Z[:, 1] + rng.normal(size=len(Z))
    return Z * np.append(2e4, np.ones(shape[1] - 1)), y


def test_a_column_in_large_units_does_not_erase_the_effects_of_others():
    X, y = dollars_and_a_flag((200, 6), effect=0.3)
    plain, model = lt.LinearRegression().fit(X, y), lt.BayesianRidge().fit(X, y)
    assert_allclose(model.coef_[:2], plain.coef_[:2], rtol=0.1)
    assert_allclose(model.units_, np.maximum(X.std(axis=0), 1))
    drawn = lt.BayesianRidge().sample_posterior(X, y, random_state=0)
    assert_allclose(drawn.mean("coef")[:2], model.coef_[:2], rtol=0.05)
    assert_allclose(drawn.std("coef"), model.coef_std_, rtol=0.1)


def test_many_faint_columns_keep_the_units_that_they_share():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 60)) * np.geomspace(1, 1e-4, 60)
    y = X @ rng.normal(size=60) + 0.3 * rng.normal(size=150)
    assert (lt.BayesianRidge().fit(X, y).units_ == 1).all()


@pytest.mark.parametrize("shape", [(30, 4), (8, 20)])
def test_the_posterior_in_standard_units_is_exact(shape, tmp_path):
    X, y = dollars_and_a_flag(shape)
    lt.save(lt.BayesianRidge(standardize=True).fit(X, y), tmp_path / "model.ltm")
    model = lt.load(tmp_path / "model.ltm")
    precisions = model.lambda_ * X.var(axis=0)
    mean, covariance = dense_posterior(X, y, model.alpha_, precisions)
    assert_allclose(np.append(model.intercept_, model.coef_), mean, rtol=1e-6)
    assert_allclose(model.covariance_, covariance, rtol=1e-5)
    assert_allclose(model.coef_std_**2, covariance.diagonal()[1:], rtol=1e-6)
    assert_allclose(model.log_evidence_, dense_evidence(X, y, model.alpha_, precisions))
    new = np.column_stack([np.ones(3), X[:3, ::-1]])
    spread = model.predict(new[:, 1:], return_std=True, include_noise=False)[1]
    assert_allclose(spread**2, np.vecdot(new @ covariance, new), rtol=1e-6)


def test_chains_visit_both_modes_of_the_prior_precision():
    X, y = dollars_and_a_flag((200, 2), effect=0.4)
    settings = {"noise_variance": 1.0, "lambda_1": 0.1, "lambda_2": 1e-11}
    lambdas = np.exp(np.linspace(-8, 30, 300))
    left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    evidence = norm.logpdf(y @ left, scale=np.sqrt(1 + values**2 / lambdas[:, None])).sum(axis=1)
    heights = evidence + 0.1 * np.log(lambdas) - 1e-11 * lambdas
    share = softmax(heights) @ (lambdas > 1e4)
    assert 0.05 < share < 0.95
    drawn = lt.BayesianRidge(**settings).sample_posterior(X, y, random_state=0).draws["lambda"]
    assert np.mean(drawn > 1e4) == pytest.approx(share, abs=0.05)


def test_bumps_that_no_row_reaches_are_not_enlarged():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 3, 30), rng.uniform(7, 10, 30)][:, None]
    basis, y = lt.GaussianBasis(30).fit(x), np.sin(x[:, 0]) + 0.2 * rng.normal(size=60)
    model = lt.BayesianRidge().fit(basis.transform(x), y)
    assert abs(model.predict(basis.transform([[5.0]]))) < 2


def test_a_strong_effect_in_tiny_units_is_kept():
    Z = np.random.default_rng(0).normal(size=(100, 12))
    X, y = Z[:, :11] * np.append(1e-6, np.ones(10)), Z[:, :11].sum(axis=1) + Z[:, 11]
    assert lt.BayesianRidge().fit(X, y).coef_[0] == pytest.approx(1e6, rel=0.3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rare_flags_are_rescaled_only_if_their_effects_are_large(fit_intercept):
    rng, model = np.random.default_rng(0), lt.BayesianRidge(fit_intercept=fit_intercept)
    X = np.c_[rng.normal(size=(80, 10)), rng.random((80, 3)) < 0.06]
    y = X @ np.r_[0.1 * rng.normal(size=10), 4, 4, 4] + rng.normal(size=80)
    assert model.fit(X, y).units_[-3:].max() < 1 / 3
    assert model.coef_[-3:].mean() > 3
    X = np.c_[0.05 * rng.normal(size=(80, 2)), rng.random((80, 30)) < 0.04]
    y = X @ np.r_[40, 40, 0.3 * rng.normal(size=30)] + rng.normal(size=80)
    assert (model.fit(X, y).units_[2:] == 1).all()
