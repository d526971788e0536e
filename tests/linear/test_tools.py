"""Basis functions, comparing models, and bias against variance."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import latently as lt
from tests.linear.oracles import houses, line


def test_the_functions_follow_their_formulas():
    X = np.array([[0.5, 3.0]])
    z = (np.repeat(X, 2, axis=1) - [0, 2, 0, 2]) / [1, 1, 4, 4]
    settings = {"centers": [0, 2], "width": [1, 4]}
    assert_allclose(lt.GaussianBasis(**settings).fit_transform(X), np.exp(-(z**2) / 2))
    assert_allclose(lt.SigmoidBasis(**settings).fit_transform(X), 1 / (1 + np.exp(-z)))
    waves = lt.FourierBasis(2, period=12).set_output(transform="pandas")
    frame = waves.fit_transform(pd.DataFrame({"month": [1, 1 + 12e12]}))
    assert list(frame) == ["month_sin1", "month_cos1", "month_sin2", "month_cos2"]
    assert_allclose(frame, [[0.5, 0.75**0.5, 0.75**0.5, 0.5]] * 2)


@pytest.mark.parametrize("basis", [lt.GaussianBasis(), lt.SigmoidBasis(), lt.FourierBasis()])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e3, 1.7e9)])
def test_default_bases_fit_a_curve_in_any_units(basis, unit, offset):
    t = np.linspace(0, 10, 80)
    x, truth = t * unit + offset, np.sin(t) + t / 4
    y = truth + np.random.default_rng(0).normal(0, 0.1, 80)
    assert np.std(make_pipeline(basis, lt.BayesianRidge()).fit(x, y).predict(x) - truth) < 0.06


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_picks_the_degree(degree, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(10, 50, (80, 1))
    y = np.polynomial.Chebyshev(np.ones(degree + 1), (10, 50))(x[:, 0]) + rng.normal(0, 0.1, 80)
    models = [
        make_pipeline(StandardScaler(), PolynomialFeatures(k), lt.BayesianRidge()) for k in range(9)
    ]
    assert lt.compare_models(models, x, y).best_name == degree


def test_probabilities_follow_bayes_rule():
    frame = houses(20)
    models = {"all": lt.BayesianRidge(), "indoors": lt.BayesianRidge(ignore=["garden"])}
    result = lt.compare_models(models, frame, "price", priors={"indoors": 3, "all": 1})
    first, second = (model.fit(frame, "price").log_evidence_ for model in models.values())
    assert result.probabilities[0] == pytest.approx(1 / (1 + 3 * np.exp(second - first)))
    assert lt.compare_models(models).best is models["all" if first > second else "indoors"]
    assert "indoors" in result.summary()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lt.Ridge(), "no finite log_evidence_"),
        (lt.BayesianRidge(fit_intercept=False), "flat prior"),
    ],
)
def test_evidences_that_cannot_be_compared(other, message):
    with pytest.raises(ValueError, match=message):
        lt.compare_models([lt.BayesianRidge(), other], *line())


def test_ridge_has_its_known_bias_and_variance():
    X, truth = line(30, 3, noise=0)
    centred = X - X.mean(axis=0)
    hat = 1 / 30 + centred @ np.linalg.solve(centred.T @ centred + 20 * np.eye(3), centred.T)
    parts = lt.bias_variance(
        lt.Ridge(20),
        lambda rng: (X, truth + rng.normal(size=30)),
        X_test=X,
        y_test=truth + 0.5,
        truth=truth,
        n_rounds=600,
        random_state=0,
    )
    expected = np.mean((hat @ truth - truth) ** 2), np.sum(hat**2) / 30, 0.25
    assert_allclose(parts, [sum(expected), *expected], rtol=0.1)


def test_rows_test_only_the_fits_that_left_them_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1)), rng.normal(size=300) + 1e8
    parts = lt.bias_variance(KNeighborsRegressor(1), X, y, n_rounds=30, random_state=0)
    assert parts.error == pytest.approx(2, rel=0.2)  # another row's noise, and its own


def test_a_frame_with_a_named_target():
    frame, options = houses(), {"n_rounds": 5, "random_state": 0}
    named = lt.bias_variance(lt.Ridge(), pl.from_pandas(frame), "price", **options)
    assert_allclose(
        named, lt.bias_variance(lt.Ridge(), frame.iloc[:, :3], frame["price"], **options)
    )


def test_evidences_of_different_targets_are_not_compared():
    X, y = line()
    whole = lt.BayesianRidge().fit(X, y)
    for rows, targets in [(X[:50], y[:50]), (X, y / 2)]:
        with pytest.raises(ValueError, match="different rows or targets"):
            lt.compare_models([whole, lt.BayesianRidge().fit(rows, targets)])
    assert lt.compare_models([whole, lt.BayesianRidge().fit(X[:, :1], y)]).best_name == 0


def test_bias_and_variance_refuse_targets_in_another_order():
    X = pd.DataFrame({"x": np.sin(np.arange(30))})
    y = 2 * X.x
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        lt.bias_variance(lt.Ridge(), X, y.sort_values())
    with pytest.raises(ValueError, match="y_test has the index of X in another order"):
        lt.bias_variance(lt.Ridge(), X, y, X, y.sort_values())
