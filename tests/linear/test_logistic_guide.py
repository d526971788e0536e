"""Classes that are told apart well, where the first guess of the Hessian is far off."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import softmax

import latently as lt
from latently._core.schema import Schema
from latently._core.table import Block
from latently.linear import logistic_guide
from latently.linear.features import Features
from latently.linear.logistic_sums import Coordinates, doubtful_moments, to_classes, to_contrasts
from tests.devices import on_device
from tests.partitioned.cases import as_chunks


def towns(n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=3000)
    numbers = (3 * rng.normal(size=(n_classes, 3))[y] + rng.normal(size=(3000, 3))) * [1, 30, 1e3]
    town = pd.Categorical((40 * y + rng.geometric(0.03, 3000)) % 150)
    table = pd.DataFrame(numbers, columns=list("abc")).assign(town=town)
    return table, pd.get_dummies(table).to_numpy(float), y


FORMS = {
    "frame": lambda table, _: table,
    "chunks": lambda table, _: as_chunks(table),
    "dense": lambda _, X: X,
    "sparse": lambda _, X: scipy.sparse.csr_array(X),
    "device": lambda _, X: on_device(X),
}


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("is_joint", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_the_gradient_vanishes(n_classes, has_intercept, is_joint, form, monkeypatch):
    monkeypatch.setattr(logistic_guide, "_MOST_CELLS", 2**25 * is_joint)
    (table, X, y), weights = towns(n_classes), np.resize([1.0, 0.0, 3.0], 3000)
    model = lt.LogisticRegression(fit_intercept=has_intercept, standard_errors=False, tol=1e-8)
    model.fit(FORMS[form](table, X), y, weights)
    if model.categories_:  # which leave out the towns that only weightless rows have
        X = X[:, (X[weights > 0] != 0).any(axis=0)]
    scores = X @ model.coef_.T + model.intercept_
    scores = np.hstack([0 * scores, scores]) if n_classes == 2 else scores
    errors = (np.eye(n_classes)[y] - softmax(scores, axis=1)) * weights[:, None]
    slopes = errors.T[-len(model.coef_) :] @ X - model.coef_
    assert_allclose(slopes / np.maximum(X.std(axis=0), 1), 0, atol=1e-4)


@pytest.mark.parametrize("n_classes", [3, 128, 129, 300])
def test_running_sums_apply_helmerts_matrix(n_classes):
    lines = np.random.default_rng(0).normal(size=(n_classes, 4))
    matrix = scipy.linalg.helmert(n_classes)
    assert_allclose(to_contrasts(lines), matrix @ lines, atol=1e-12)
    assert_allclose(to_classes(lines[1:]), matrix.T @ lines[1:], atol=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, on_device])
def test_the_gradient_vanishes_with_many_classes(convert):
    rng, y = np.random.default_rng(0), np.arange(420) % 140
    X = rng.normal(size=(140, 45))[y] + rng.normal(size=(420, 45)) + 3
    model = lt.LogisticRegression(tol=1e-8).fit(convert(X), y)
    errors = np.eye(140)[y] - softmax(X @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(errors.T @ X, model.coef_, atol=1e-4)


def test_every_class_gets_the_spreads_of_its_doubtful_rows():
    _, X, y = towns(3)
    lines, centre = np.random.default_rng(0).normal(size=(3, X.shape[1] + 1)) / 1e3, X.mean(axis=0)
    names = tuple(range(X.shape[1]))
    coordinates = Coordinates(Features(Schema(names, names)), centre)
    block = Block(X, np.arange(3000.0) % 3, slice(0, 3000), y)
    shares = softmax((X - centre) @ lines[:, 1:].T + lines[:, 0], axis=1)
    found = doubtful_moments(coordinates, 1.0, lines, False, block)
    for own, weights in zip(found, (shares * (1 - shares)).T * block.weights, strict=True):
        mean = np.average(X, axis=0, weights=weights)
        assert_allclose(own.weight, weights.sum())
        assert_allclose(own.mean[0], mean - centre, atol=1e-9)
        assert_allclose(own.scatter[0], weights @ (X - mean) ** 2, atol=1e-9)


def test_a_search_that_is_nearly_done_is_not_renewed(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(3000) % 10
    X = rng.normal(size=(10, 768))[y] / 10 + rng.normal(size=(3000, 768))
    monkeypatch.setattr(logistic_guide.Loss, "doubtful_moments", None)
    model = lt.LogisticRegression().fit(X, y)
    assert model.n_iter_ > 55  # past the step at which a renewal comes due
    errors = np.eye(10)[y] - softmax(X @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(errors.T @ X, model.coef_, atol=1e-2)


def test_a_renewed_guess_saves_most_of_the_steps(monkeypatch):
    table, _, y = towns(5)
    renewed = lt.LogisticRegression(standard_errors=False).fit(table, y)
    monkeypatch.setattr(logistic_guide, "_FEWEST_STEPS", 10**6)
    plain = lt.LogisticRegression(standard_errors=False).fit(table, y)
    assert renewed.n_iter_ < plain.n_iter_ / 2
    assert_allclose(renewed.coef_, plain.coef_, atol=1e-3)


@pytest.mark.parametrize("n_rows", [120, 3000])
def test_spreads_over_many_labels_are_those_over_their_indicators(n_rows):
    table, X, y = (part[:n_rows] for part in towns(3))
    table = table.assign(a=table.a + 1e7)
    X = np.column_stack([table.a, X[:, 1:]])
    for model, ask in [
        (lt.BayesianLogisticRegression(tol=1e-9), lambda model, X: model.predict_proba(X)),
        (lt.BayesianRidge(), lambda model, X: model.predict(X, return_std=True)),
    ]:
        expected = ask(model.fit(X, y), X)
        assert_allclose(ask(model.fit(table, y), table), expected, rtol=1e-5, atol=1e-7)
