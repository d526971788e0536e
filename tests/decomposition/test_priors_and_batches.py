import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latently as lt
from latently.decomposition import gaps
from tests.decomposition.oracles import covariance
from tests.decomposition.test_factors import both_models, rows


def log_posterior(p, X, dof, scale):
    whole, seen = covariance(p), ~np.isnan(X)
    total = stats.invgamma(dof / 2, scale=scale / 2).logpdf(p["noise_variance"]).sum()
    for pattern in np.unique(seen, axis=0):
        own = X[(seen == pattern).all(axis=1)][:, pattern]
        normal = stats.multivariate_normal(p["mean"][pattern], whole[np.ix_(pattern, pattern)])
        total += np.sum(normal.logpdf(own))
    return total


@both_models
@pytest.mark.parametrize("route", ["complete", "em", "gaps", "wide gaps"])
@pytest.mark.parametrize("scale", [2.0, 400.0])  # the second swamps the factor
def test_a_prior_gives_the_posterior_mode(kind, route, scale, monkeypatch):
    X = rows(30, 4, 1)
    X[:6, 0] = np.nan if "gaps" in route else X[:6, 0]
    monkeypatch.setattr(gaps, "_MOST_DENSE_COLUMNS", 0 if route == "wide gaps" else 256)
    prior = lt.NormalInverseWishart(dof=6, scale=scale)
    model = kind(1, prior=prior, solver="em" if route == "em" else "auto").fit(X)
    assert_allclose(model.history_[-1], log_posterior(model.parameters_, X, 6, scale))

    def loss(v):
        p = {"components": v[:4], "mean": v[4:8], "noise_variance": np.exp(v[8:])}
        return -log_posterior(p, X, 6, scale)

    start = np.r_[model.components_[0], model.mean_, np.log(model.noise_variance_)] + 0.05
    assert model.history_[-1] > -optimize.minimize(loss, start, tol=1e-2).fun - 1e-7


def test_a_weak_prior_prevents_collapse_whatever_the_units():
    X, units = rows(60)[:, [0, 0, 1, 2, 3, 4]], np.logspace(-6, 6, 6)
    model, scaled = (lt.FactorAnalysis(2, prior="weak").fit(data) for data in (X, X * units))
    assert not model.collapsed_
    assert not model.heywood_
    assert_allclose(scaled.loadings_, model.loadings_, atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("strong", 'must be "weak" or a NormalInverseWishart'),
        (lt.NormalInverseWishart(mean=0), "only dof and scale"),
        (lt.NormalInverseWishart(scale=[1, 2]), "scale must be a number"),
        (lt.NormalInverseWishart(scale=-1), "scale"),
    ],
)
def test_bad_priors(prior, message):
    with pytest.raises(ValueError, match=message):
        lt.FactorAnalysis(1, prior=prior).fit(rows())


@both_models
@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")  # of the first few rows
@pytest.mark.parametrize(("size", "settings"), [(7, {"prior": "weak"}), (7, {}), (70, {})])
def test_batches_of_complete_rows_equal_one_fit(kind, size, settings):
    X, weights, model = rows(size=size) + 1e6, 1 + np.arange(300) % 3, kind(2, **settings)
    for some in np.split(np.arange(300), [1, 3, 40, 299]):
        model.partial_fit(X[some], sample_weight=weights[some])
    whole = kind(2, **settings).fit(X, sample_weight=weights)
    assert_allclose(model.components_, whole.components_, atol=1e-7)
    assert_allclose(model.history_[-1], whole.history_[-1])
    assert model.n_samples_ == 300


@both_models
@pytest.mark.parametrize("size", [7, 70])
def test_batches_with_gaps_come_near_one_fit(kind, size):
    X, model = rows(1200, size, missing=0.1), kind(2)
    X[60:120, 0] = np.nan
    for batch in np.split(X, 20):
        model.partial_fit(batch)
    assert model.score(X) > kind(2).fit(X).score(X) - 0.003 * size


def test_a_wide_fit_cannot_be_added_to():
    with pytest.raises(ValueError, match="keeps no moments"):
        lt.FactorAnalysis(2).fit(rows(20, 70)).partial_fit(rows(20, 70))


@both_models
@pytest.mark.parametrize("shape", [(20, 70), (50, 20)])
def test_the_default_number_of_factors_suits_few_rows_with_gaps(kind, shape):
    model = kind().fit(rows(*shape, missing=0.1))
    assert model.converged_
    assert model.n_components_ == 2
