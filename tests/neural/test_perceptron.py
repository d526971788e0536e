"""The perceptron."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.base import clone

import latently as lt
from latently.neural.passes import interleaved

assert_allclose = np.testing.assert_allclose


def noisy(n=60, classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, (X[:, :classes] + 0.5 * rng.normal(size=(n, classes))).argmax(axis=1)


def separable(seed, margin):
    rng = np.random.default_rng(seed)
    X, normal = rng.normal(size=(400, 5)), np.full(5, 5**-0.5)
    X = X[np.abs(X @ normal) >= margin]
    return X, X @ normal > 0


def hinge_at_zero(w, X, signs, weights):
    margin = signs[0] * (X[0] @ w)
    return weights[0] * max(0.0, -margin), -weights[0] * signs[0] * X[0] * (margin <= 0)


@pytest.mark.parametrize("average", [False, True])
def test_it_is_sgd_on_its_loss_step_for_step(average):
    X, y = noisy()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    rows = np.column_stack([X, np.ones(len(X))]), 2 * y - 1, weights
    options = {"learning_rate": 1.0, "batch_size": 1, "epochs": 2, "shuffle": False}
    path = lt.optimize.sgd(hinge_at_zero, np.zeros(5), rows, jac=True, **options).path[1:]
    if average:
        path = np.cumsum(path, axis=0) / np.arange(1, len(path) + 1)[:, None]
    model = lt.Perceptron(average=average)
    for row, expected in zip(2 * list(range(len(X))), path, strict=True):
        model.partial_fit(X[[row]], y[[row]], [0, 1], weights[[row]])
        assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-12)
    whole = lt.Perceptron(average=average, shuffle=False, max_iter=2, tol=None).fit(X, y, weights)
    assert_allclose(np.append(whole.coef_, whole.intercept_), path[-1], atol=1e-12)


@pytest.mark.parametrize("margin", [0.05, 0.3, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_the_mistake_bound(seed, margin):
    X, y = separable(seed, margin)
    model = lt.Perceptron(fit_intercept=False, standardize=False, random_state=seed).fit(X, y)
    assert 0 < sum(model.mistakes_) <= (np.linalg.norm(X, axis=1).max() / margin) ** 2
    assert model.mistakes_[-1] == 0
    assert model.score(X, y) == 1


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    ("unit", "offset"), [(1, 0), (1e-200, 0), ([1e9, 1, 1e-3, 1, 1], 0), (1, 1e8)]
)
def test_defaults_separate_a_narrow_gap_in_any_units(unit, offset, average):
    X, y = separable(0, 0.02)
    X = X * unit + offset
    assert lt.Perceptron(average=average).fit(X, y).score(X, y) == 1


def test_overlapping_classes_do_not_end_on_unlucky_weights():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = x + 1.2 * rng.normal(size=300) > 0.6
    assert min(lt.Perceptron(random_state=s).fit(x, y).score(x, y) for s in range(20)) > 0.7


def test_patience_ends_once_no_gap_can_be_left():
    model = lt.Perceptron().fit(*noisy())
    assert model.mistakes_[-1] <= 15
    assert 6 < model.n_iter_ == len(model.mistakes_) < 100


@pytest.mark.parametrize("average", [False, True])
def test_passes_that_share_a_call_end_at_the_first_clean_one(average):
    X, y = separable(0, 0.02)
    model = lt.Perceptron(shuffle=False, average=average).fit(X, y)
    stepped = lt.Perceptron(shuffle=False, average=average)
    for _ in range(model.n_iter_):
        stepped.partial_fit(X, y)
    assert (model.mistakes_, model.t_) == (stepped.mistakes_, stepped.t_)
    assert average or model.mistakes_.count(0) == 1
    assert_allclose(model.coef_, stepped.coef_)


def test_the_joint_rule_by_hand():
    (X, y), weights, total = noisy(classes=4), np.zeros((4, 4)), 0
    for x, own in zip(X, y, strict=True):
        rival = max((k for k in range(4) if k != own), key=lambda k: weights[k] @ x)
        if weights[own] @ x <= weights[rival] @ x:
            weights[[own, rival]] += [x, -x]
        total = total + weights
    model = lt.Perceptron(average=True, fit_intercept=False, shuffle=False).partial_fit(X, y)
    assert_allclose(model.coef_, total / len(X), atol=1e-12)


def test_a_class_between_others_is_learnt():
    x, y = np.arange(30.0) + np.repeat([0, 3, 6], 10), np.repeat(["low", "middle", "top"], 10)
    assert lt.Perceptron().fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"penalty": "l2", "alpha": 0.01, "eta0": 0.5}])
def test_rows_in_order_give_scikit_learns_weights(classes, options):
    (X, y), given = noisy(classes=classes), {"shuffle": False, "max_iter": 4, "tol": None} | options
    ours = lt.Perceptron(multi_class="ovr", **given).fit(X, y)
    theirs = linear_model.Perceptron(**given).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)


def test_l1_is_a_soft_threshold_before_each_step():
    (X, y), w = noisy(), np.zeros(4)
    for x, sign in zip(X, 2 * y - 1, strict=True):
        w = np.sign(w) * np.maximum(np.abs(w) - 0.1, 0) + sign * x * (sign * w @ x <= 0)
    model = lt.Perceptron(penalty="l1", alpha=0.1, fit_intercept=False, shuffle=False)
    assert_allclose(model.partial_fit(X, y).coef_[0], w, atol=1e-12)


def test_skipped_passes_count_in_the_average():
    X, y = separable(0, 0.5)
    stepped = lt.Perceptron(average=True, shuffle=False)
    for _ in range(12):
        stepped.partial_fit(X, y)
    whole = lt.Perceptron(average=True, shuffle=False, tol=None, max_iter=12).fit(X, y)
    assert whole.mistakes_ == stepped.mistakes_
    assert_allclose(whole.coef_, stepped.coef_)


def test_a_long_sorted_table():
    X, y = noisy(70_001)
    order = np.argsort(y)
    model = lt.Perceptron(average=True, early_stopping=True).fit(X[order], y[order])
    assert model.score(X, y) == pytest.approx(np.mean((X[:, 1] > X[:, 0]) == y), abs=0.005)
    shuffled = interleaved(np.arange(len(X)), np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(len(X)))
    assert np.mean(np.diff(y[order][shuffled]) != 0) == pytest.approx(0.5, abs=0.05)


def test_a_column_that_is_rarely_set_still_counts():
    X = np.zeros((5000, 200))
    X[:, 0], X[[1, 5], 1] = np.random.default_rng(0).normal(size=5000), 1e-6
    assert lt.Perceptron().fit(X, X[:, 1] > 0).score(X, X[:, 1] > 0) == 1


def test_it_warns_at_the_limit():
    with pytest.warns(lt.ConvergenceWarning, match="max_iter=2"):
        assert not lt.Perceptron(max_iter=2).fit(*noisy()).converged_


@pytest.mark.parametrize("settings", [{}, {"average": True}, {"fit_intercept": False}])
def test_many_labels_learn_as_their_indicators_do(settings):
    rng = np.random.default_rng(0)
    town, year = rng.integers(90, size=600), 2000 + rng.normal(size=600)
    table, y = pd.DataFrame({"year": year, "town": pd.Categorical(town)}), town % 3 + (year > 2000)
    weights = rng.random(600)
    model = lt.Perceptron(max_iter=4, tol=None, **settings)
    expected = clone(model).fit(pd.get_dummies(table).to_numpy(float), y, weights)
    assert model.fit(table, y, weights).mistakes_ == expected.mistakes_
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    table.loc[7, "town"] = None
    with pytest.raises(ValueError, match="'town', row 7"):
        model.fit(table, y)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_missing_label_among_many_rows_is_named(standardize):
    table = pd.DataFrame({"x": np.arange(200_000.0), "day": np.resize(list("abc"), 200_000)})
    table.loc[7, "day"] = None
    with pytest.raises(ValueError, match="'day', row 7"):
        lt.Perceptron(standardize=standardize).fit(table, table.x > 9)
