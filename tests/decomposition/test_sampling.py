import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latently as lt
from latently.decomposition import conditionals
from latently.decomposition.conditionals import Data, State, Sweep
from latently.decomposition.factors import Factors
from tests.inference.calibration import assert_geweke, assert_mean_is

SHORT = {"n_draws": 150, "n_chains": 2, "n_warmup": 50}
GLIMPSE = {"n_draws": 3, "n_chains": 2, "n_warmup": 0}
MODELS = [lt.ProbabilisticPCA, lt.FactorAnalysis]
COMPONENTS = np.array([[2, 2, 2, 0, 0, 0.5], [0, 0.5, 0, 1, 1, 1]])


def rows(count=300, missing=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, 2)) @ COMPONENTS + 0.7 * rng.normal(size=(count, 6))
    return np.where(rng.random(X.shape) < missing, np.nan, X)


@pytest.mark.parametrize("shares_noise", [True, False])
def test_a_sweep_passes_the_joint_distribution_test(monkeypatch, shares_noise):
    monkeypatch.setattr(conditionals, "MEAN_SPREAD", 0.15)  # or the chain would wander slowly
    gaps = np.array([[1, 0, 0], [0, 1, 1]], bool)

    def draw_prior(rng):
        scatter = rng.normal(size=(3, 2)) / np.sqrt(conditionals.LOADING_SCATTER)
        cov = np.linalg.inv(scatter.T @ scatter)
        components = np.linalg.cholesky(cov) @ rng.normal(size=(2, 3))
        noise = np.full(3, 1 / rng.random(1 if shares_noise else 3) - 1)
        return State(Factors(components, rng.normal(0, 0.15, 3), noise), cov)

    def draw_data(state, rng):
        f = state.factors
        X = f.mean + rng.normal(size=(8, 2)) @ f.components + rng.normal(0, f.noise**0.5, (8, 3))
        mean = X[:6].mean(axis=0)
        summary = np.vstack([6**0.5 * mean, np.linalg.qr(X[:6] - mean, mode="r")])
        return Data(summary, np.array([6**0.5, 0, 0, 0]), 2, np.where(gaps, np.nan, X[6:]))

    def sweep(state, data, rng):
        return Sweep(data, shares_noise, sharp=[] if shares_noise else [0, 2])(state, rng)

    def statistics(state, data):
        f = state.factors
        products = (f.components.T @ f.components).ravel()
        misfit = (data.gappy[1, 0] - f.mean[0]) ** 2 / f.variances[0]
        return np.arctan(
            [*products, *f.mean, *f.mean**2, *f.noise, *state.loading_cov.flat, misfit]
        )

    assert_geweke(draw_prior, draw_data, sweep, statistics, n_draws=1200)


def test_the_noise_and_a_gap_match_an_integrated_posterior():
    X, init = rows(14, missing=0.05), {"components": COMPONENTS, "mean": np.zeros(6)}
    model = lt.ProbabilisticPCA(2, init=init, fixed=list(init))
    unit = (COMPONENTS**2).sum() / 6 + model.fit(X).noise_variance_
    grid = np.linspace(0.1, 2, 200)
    logs, guesses = -2 * np.log1p(grid / unit), np.empty((len(grid), *X.shape))
    for k, noise in enumerate(grid):
        cov = COMPONENTS.T @ COMPONENTS + noise * np.eye(6)
        for i, (row, seen) in enumerate(zip(X, ~np.isnan(X), strict=True)):
            own = cov[np.ix_(seen, seen)]
            pull = np.linalg.solve(own, row[seen])
            logs[k] -= (np.linalg.slogdet(own)[1] + row[seen] @ pull) / 2
            guesses[k, i] = cov[:, seen] @ pull
    weights = np.exp(logs - logs.max())
    draws = model.sample_posterior(X, keep_latent=True, **SHORT).draws
    assert_mean_is(draws["noise_variance"], np.average(grid, weights=weights))
    assert_mean_is(draws["missing"], np.average(guesses, 0, weights)[np.isnan(X)])
    assert_array_equal(draws["components"][1, 7], COMPONENTS)


@pytest.mark.parametrize(
    "model",
    [
        lt.ProbabilisticPCA(2),
        lt.FactorAnalysis(2),
        lt.FactorAnalysis(2, rotation="varimax"),
        lt.FactorAnalysis(2, rotation="promax"),
    ],
)
def test_draws_lie_around_the_fit_in_its_orientation(model):
    X = 1e-3 * rows(missing=0.1) + 1e4
    posterior = model.sample_posterior(X, keep_latent=True, **SHORT)
    for name, best in model.fit(X).parameters_.items():
        assert np.all(abs(posterior.mean(name) - best) <= 0.6 * posterior.std(name) + 1e-12), name
    assert posterior.std("components").max() < 2e-4
    assert_allclose(posterior.mean("factors"), model.transform(X), atol=0.25)


def test_wide_data_does_not_stretch_the_loadings():
    rng = np.random.default_rng(0)
    X = 0.4 * rng.normal(size=(30, 1)) * rng.normal(size=200) + rng.normal(size=(30, 200))
    draws = lt.ProbabilisticPCA(1).sample_posterior(X, **SHORT).draws["components"]
    assert 0.3 < draws.std() < 0.5


def test_a_column_with_no_noise_still_mixes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1)) + rng.normal(size=(500, 4)) * [0, 1, 1, 1]
    assert lt.FactorAnalysis(1).sample_posterior(X, **SHORT).ess("noise_variance").min() > 75


@pytest.mark.parametrize("kind", MODELS)
def test_weights_count_rows(kind):
    X, counts = rows(60, missing=0.03), np.arange(60) % 3
    weighed = kind(2).sample_posterior(X, sample_weight=counts, **SHORT)
    repeated = kind(2).sample_posterior(X.repeat(counts, axis=0), **SHORT)
    for name in weighed.draws:
        assert np.all(abs(weighed.mean(name) - repeated.mean(name)) < 6 * weighed.mcse(name))
    with pytest.raises(ValueError, match="whole numbers"):
        kind(2).sample_posterior(X, sample_weight=counts / 2)


@pytest.mark.parametrize("kind", MODELS)
def test_frames_keep_their_names_and_the_seed_alone_decides(kind):
    X = pd.DataFrame(rows(40, missing=0.1), columns=list("abcdef")).assign(id="x")
    model = kind(2, ignore=["id"])
    one, two = (model.set_params(n_jobs=n).sample_posterior(X, **GLIMPSE) for n in (1, 2))
    assert_array_equal(one.cells()[1], two.cells()[1])
    assert "components[1, f]" in one.cells()[0]
    assert not model.__sklearn_is_fitted__()
    (new,) = pickle.loads(pickle.dumps(one)).sample_predictive(n_draws=1)
    assert (len(new), list(new)) == (40, list("abcdef"))


def test_a_prior_that_would_be_ignored_is_refused():
    model = lt.FactorAnalysis(1, prior=lt.NormalInverseWishart(dof=50, scale=5.0))
    with pytest.raises(ValueError, match="weak priors of its own"):
        model.sample_posterior(np.random.default_rng(0).normal(size=(30, 4)))


def test_a_column_in_large_units_does_not_raise_the_shared_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 0.1 * rng.normal(size=(200, 5))
    X[:, 0] += 2e4 * rng.normal(size=200)
    posterior = lt.ProbabilisticPCA(2).sample_posterior(X, random_state=0)
    low, high = posterior.interval("noise_variance")
    assert low < np.mean(np.linalg.svd(X - X.mean(axis=0))[1][2:] ** 2) / 200 < high
