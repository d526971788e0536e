"""What is particular to single families."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import latently as lt
from tests.contract.families import FAMILIES


def no_base(X):
    return np.zeros(len(X))


def factorials(X):
    return special.gammaln(X + 1).sum(axis=1)


EXPONENTIAL = {
    "gaussian-full": (lambda X: [X, X[:, :, None] * X[:, None]], no_base),
    "gaussian-diag": (lambda X: [X, X**2], no_base),
    "poisson": (lambda X: [X], lambda X: -factorials(X)),
    "bernoulli": (lambda X: [X], no_base),
    "exponential": (lambda X: [X], no_base),
    "gamma": (lambda X: [X, np.log(X)], no_base),
    "multinomial": (lambda X: [X], lambda X: special.gammaln(13) - factorials(X)),
    "categorical": (lambda X: [np.eye(int(c.max()) + 1)[c.astype(int)] for c in X.T], no_base),
}


@pytest.mark.parametrize("name", EXPONENTIAL)
def test_natural_parameters_and_normaliser_give_the_density(name):
    (sufficient, log_base), X = EXPONENTIAL[name], FAMILIES[name].data()
    model = lt.Mixture(1, FAMILIES[name].family).fit(X)
    family = type(model.family).from_params(
        **model.family.get_params(),
        **{k: v for k, v in model.parameters_.items() if k != "weights"},
    )
    pairs = zip(family.natural_parameters(), sufficient(X), strict=True)
    inner = sum(t.reshape(len(X), -1) @ eta.ravel() for eta, t in pairs)
    assert_allclose(inner - family.log_normalizer() + log_base(X), model.score_samples(X))


def test_one_gaussian_on_air_quality_with_its_gaps(table):
    X = table("airquality").iloc[:, :4]
    model = lt.Gaussian().fit(X)
    assert_allclose(model.log_likelihood(X), -2326.697383, atol=1e-6)
    assert_allclose(model.means_, [[41.871173, 184.846806, 9.957516, 77.882353]], rtol=1e-6)
    assert_allclose(
        model.moments()[1], [[1044.018643, 8090.701661, 12.330417, 89.005767]], rtol=1e-6
    )


@pytest.mark.parametrize("size", [9, 60])
def test_one_step_with_many_gaps_is_the_textbook_step(size):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((90, size)) < rng.random((90, 1)), np.nan, rng.normal(size=(90, size)))
    mean, covariance = rng.normal(size=size), np.cov(rng.normal(size=(size, 2 * size)))
    filled, spread = X.copy(), np.zeros((size, size))
    for row, gaps in zip(filled, np.isnan(X), strict=True):
        gain = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps][:, gaps]).T
        row[gaps] = mean[gaps] + gain @ (row - mean)[~gaps]
        spread[np.ix_(gaps, gaps)] += covariance[gaps][:, gaps] - gain @ covariance[~gaps][:, gaps]
    init = {"weights": [1], "means": mean, "covariances": covariance}
    with pytest.warns(lt.ConvergenceWarning):
        model = lt.GaussianMixture(init=init, max_iter=1).fit(X)
    assert_allclose(model.means_[0], filled.mean(axis=0), atol=1e-12)
    assert_allclose(model.covariances_[0], np.cov(filled.T, bias=True) + spread / 90, atol=1e-12)


@pytest.mark.parametrize("shape", [0.05, 2.0, 1e5])
def test_gamma_matches_scipy(shape):
    x = np.random.default_rng(0).gamma(shape, 3.0, 500)
    expected, _, scale = stats.gamma.fit(x, floc=0)
    model = lt.Gamma().fit(x)
    assert_allclose([model.shapes_.item(), model.rates_.item()], [expected, 1 / scale], rtol=1e-6)


@pytest.mark.parametrize("dof", [1.0, 5.0])
def test_student_reaches_the_maximum_that_scipy_finds(dof):
    x = stats.t(dof, 5, 2).rvs(400, random_state=0)
    best = optimize.minimize(
        lambda p: -stats.t.logpdf(x, *p).sum(), [dof, 5, 2], method="Nelder-Mead", tol=1e-10
    )
    model = lt.StudentT().fit(x)
    assert_allclose(
        [model.dofs_.item(), model.means_.item(), model.scales_.item() ** 0.5], best.x, rtol=1e-4
    )


def test_student_on_light_tails_converges_to_its_largest_dof():
    assert lt.StudentT().fit(np.random.default_rng(0).random((300, 2))).dofs_ == 1000


@pytest.mark.parametrize(
    ("family", "X", "cause"),
    [
        (lt.Poisson(), [1, 2.5], "row 1, holds 2.5"),
        (lt.Poisson(), [1, -2], "row 1, holds -2"),
        (lt.Bernoulli(), [1, 2], "0 or 1"),
        (lt.Gamma(), [1, 0], "above 0"),
        (lt.Exponential(), [1, -1], "from 0 up"),
        (lt.Multinomial(), [[1, 2, 1], [np.nan, 1, 1]], "needs its total"),
        (lt.Multinomial(4), [[1, 2, 1], [1, 1, 1]], "Row 1 has 3 trials"),
        (lt.Gaussian("round"), [1, 2], "covariance_type must be one of"),
        (lt.Gaussian(), ["1.5", "tall"], "row 1, holds 'tall'"),
        (lt.Independent({"a": (lt.Poisson(), [0]), "b": (lt.Poisson(), [0])}), [1], "of its own"),
    ],
)
def test_data_outside_the_support_is_named(family, X, cause):
    with pytest.raises(ValueError, match=cause):
        family.fit(X)


def test_certain_and_impossible_cells_give_no_nan():
    coins = lt.Bernoulli.from_params(probs=[0, 1, 0.25])
    assert_allclose(
        coins.score_samples([[0, 1, 1], [1, 1, 1], [0, 0, 1], [np.nan, np.nan, 0]]),
        [np.log(0.25), -np.inf, -np.inf, np.log(0.75)],
    )
    assert_allclose(
        lt.Poisson.from_params(rates=[0, 2]).score_samples([[0, 0], [1, 0]]), [-2, -np.inf]
    )


@pytest.mark.parametrize("family", [lt.Gaussian(), lt.Gamma(prior="weak"), lt.Poisson()])
def test_the_closed_form_is_where_em_ends(family):
    X = 1 + np.random.default_rng(0).poisson(9, (3000, 40))
    weights = np.arange(3000) % 3
    alone = lt.Mixture(1, family).fit(X, sample_weight=weights)
    start = lt.Mixture(1, family).fit(X[:200]).parameters_
    climbed = lt.Mixture(1, family, init=start).fit(X, sample_weight=weights)
    assert alone.n_iter_ == 1 < climbed.n_iter_
    assert_allclose(alone.history_, climbed.history_[-1])
    for name, value in alone.parameters_.items():
        assert_allclose(value, climbed.parameters_[name], rtol=1e-6, atol=1e-9)


def test_a_large_sample_is_the_same_on_any_threads_and_repeats_no_row():
    given = {"weights": [0.5, 0.5], "means": [0, 9], "covariances": [1, 4], "random_state": 0}
    (one, labels), (two, _) = (
        lt.Mixture.from_params(**given, n_jobs=n_jobs).sample(300_000) for n_jobs in (1, 2)
    )
    assert np.array_equal(one, two)
    assert len(np.unique(one)) == len(one)
    assert_allclose([one[labels == 1].mean(), one[labels == 1].var()], [9, 4], rtol=0.02)


def test_a_gamma_component_that_is_all_but_empty_stays_finite_under_a_prior():
    init = {"weights": [1, 1e-40], "rates": [1, 1], "shapes": [2, 2]}
    model = lt.Mixture(2, lt.Gamma(prior="weak"), init=init, tol=1e-3).fit([1.0, 2.0, 4.0, 8.0])
    assert np.isfinite([model.shapes_, model.rates_]).all()


def test_a_summary_shows_what_moments_leave_unsaid():
    rows = np.random.default_rng(0).normal(size=200) + np.repeat([0, 9], [150, 50])
    assert lt.StudentT(dof=4).fit(rows).summary().splitlines()[1].split() == ["dof", "4.0"]
    line = lt.MixtureOf(lt.Gaussian()).fit(rows).summary().splitlines()[1]
    assert sorted(line.split()) == ["25%", "75%", "inner", "shares"]


def test_a_collapsed_fit_does_not_blame_the_m_step():
    with pytest.warns(lt.CollapseWarning):
        lt.StudentT().fit(np.random.default_rng(0).normal(size=(12, 70)))
