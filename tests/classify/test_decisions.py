import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import latently as lt


def test_no_other_action_is_expected_to_lose_less():
    rng = np.random.default_rng(0)
    chances, loss = rng.dirichlet(np.ones(3), 50), rng.uniform(0, 5, (3, 4))
    outcome = lt.decide(chances, loss=loss, reject_cost=1.8)
    assert 0 < outcome.rejected.sum() < 50
    for row, action, expected in zip(chances, outcome.actions, outcome.expected_loss, strict=True):
        costs = {a: sum(row[k] * loss[k, a] for k in range(3)) for a in range(4)} | {None: 1.8}
        assert action == min(costs, key=costs.get)
        assert expected == pytest.approx(costs[action])


def test_a_classifier_is_followed_unless_it_is_unsure():
    y = np.repeat(["ill", "well"], 40)
    X = np.random.default_rng(0).normal(size=(80, 2)) + (y == "ill")[:, None]
    for model in (lt.QuadraticDiscriminantAnalysis(), sklearn.linear_model.LogisticRegression()):
        chances = model.fit(X, y).predict_proba(X)
        assert_array_equal(lt.decide(model, X).actions, model.predict(X))
        assert_array_equal(lt.decide(model, X, reject_cost=0.2).rejected, chances.max(axis=1) < 0.8)
        frame = pd.DataFrame([[0, 1], [9, 0]], ["well", "ill"], ["well", "ill"])
        for loss in ([[0, 9], [1, 0]], frame, {"ill": {"well": 9}, "well": {"ill": 1}}):
            assert_array_equal(lt.decide(model, X, loss=loss).actions == "ill", chances[:, 0] > 0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.decide([[0.5, 0.6]]), "sum to 1"),
        (lambda: lt.decide([[0.5, 0.5]], loss=np.ones((3, 3))), "loss must have shape"),
        (lambda: lt.decide([[0.5, 0.5]], loss={"a": {0: 1}}), "loss names 'a'"),
        (lambda: lt.decide([[0.5, 0.5]], reject_cost=np.nan), "reject_cost"),
        (lambda: lt.decide(lt.LeastSquaresClassifier(), [[1]]), "gives none"),
        (lambda: lt.best_point([1, 2], loss="quantile"), "between 0 and 1"),
        (lambda: lt.best_point([1, 2], quantile=0.9), "goes with"),
        (lambda: lt.best_point([1, np.nan]), "finite"),
        (lambda: lt.best_point(sklearn.linear_model.Ridge(), [[1]], loss="absolute"), "no spread"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({}, np.square),
        ({"loss": "absolute"}, abs),
        ({"loss": "quantile", "quantile": 0.83}, lambda e: np.maximum(0.83 * e, -0.17 * e)),
    ],
)
def test_no_point_beats_the_best(settings, loss):
    rng = np.random.default_rng(0)
    draws, weights = rng.lognormal(size=(41, 2)), rng.uniform(size=41)
    best = lt.best_point(draws, weights=weights, **settings)
    for other in np.linspace(0, 6, 300):
        assert np.all(weights @ loss(draws - best) <= weights @ loss(draws - other) + 1e-12)
    counts, demand = np.arange(100), stats.poisson(7.3)
    risks = [demand.pmf(counts) @ loss(counts - point) for point in counts / 10 + 3]
    assert_allclose(lt.best_point(demand, **settings), np.argmin(risks) / 10 + 3)


def test_regressors_and_forecasts_have_best_points():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    model = sklearn.linear_model.BayesianRidge().fit(X, y)
    expected = stats.norm(*model.predict(X, return_std=True)).ppf(0.9)
    assert_allclose(lt.best_point(model, X, loss="quantile", quantile=0.9), expected)
    assert_allclose(lt.best_point(model, X), model.predict(X))
    chain = lt.HiddenMarkovModel.from_params(
        family=lt.Poisson(), startprob=[1, 0], transmat=[[0.9, 0.1]] * 2, rates=[2, 50]
    )
    forecast = chain.forecast([1, 3], 1)
    assert_allclose(lt.best_point(forecast), [[6.8]])
    assert_allclose(lt.best_point(forecast, loss="absolute"), [[2]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_probabilities_names_its_classes(frame):
    chances = frame({"well": [0.9, 0.99], "ill": [0.1, 0.01]})
    loss = {"ill": {"well": 20}, "well": {"ill": 1}}
    assert lt.decide(chances, loss=loss).actions.tolist() == ["ill", "well"]


def test_a_frame_of_losses_needs_every_class():
    with pytest.raises(ValueError, match="a row for each"):
        lt.decide([[0.5, 0.5]], loss=pd.DataFrame([[1, 0]], index=[1]))


def test_chunks_are_refused_by_name():
    model = lt.LinearDiscriminantAnalysis("eigen").fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    with pytest.raises(TypeError, match="one chunk at a time"):
        lt.decide(model, lt.Chunks(np.zeros((3, 1))))


def test_probabilities_keep_the_labels_that_they_come_with():
    network = lt.BayesianNetwork.from_params(
        states={"ill": [1, 0]}, parents={}, tables={"ill": [0.9, 0.1]}
    )
    loss = {0: {"treat": 1}, 1: {"wait": 2}}
    for probabilities in (pd.Series({1: 0.9, 0: 0.1}), network.query("ill")):
        assert_array_equal(lt.decide(probabilities, loss=loss).actions, ["treat"])
    frame = pd.DataFrame({"well": [0.9], "ill": [0.1]})
    assert_array_equal(lt.decide(frame, classes=["ill", "well"]).actions, ["well"])


def test_weights_of_draws_in_another_order_are_refused():
    draws = pd.Series([1.0, 2, 3], index=list("abc"))
    with pytest.raises(ValueError, match="index"):
        lt.best_point(draws, weights=pd.Series({"c": 0, "b": 0, "a": 1}))
