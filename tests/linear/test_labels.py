"""Text columns with many labels, against the same indicators written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone, is_classifier

import latently as lt
from latently.linear import least_squares, regression, ridge


def streets(n_rows=2500, n_labels=70, offset=0.0):
    rng = np.random.default_rng(0)
    codes, (a, b) = rng.integers(n_labels, size=n_rows), rng.normal(size=(2, n_rows))
    frame = pd.DataFrame({"a": a + offset, "street": [f"s{k:03}" for k in codes], "b": b})
    return frame.assign(town="Mo"), a + np.sin(codes) / 2 + rng.logistic(size=n_rows)


def written_out(frame, model):
    cells = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    return cells[model.coef_names_].to_numpy()


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize(
    ("model", "cuts"),
    [
        (lt.LinearRegression(), None),
        (lt.Ridge(), None),
        (lt.Ridge("loo"), None),
        (lt.BayesianRidge(), None),
        (lt.LogisticRegression(), [0]),
        (lt.LogisticRegression(C=np.inf), [0]),
        (lt.BayesianLogisticRegression(), [-1, 1]),
    ],
)
def test_many_labels_fit_as_their_indicators_do(model, cuts, offset):
    (frame, y), weights = streets(offset=offset), np.arange(2500) % 3
    y = y if cuts is None else np.digitize(y, cuts)
    labelled = clone(model).fit(frame, y, weights)
    X = written_out(frame, labelled)
    plain = clone(model).fit(X, y, weights)
    assert_allclose(labelled.coefficients()[1:], plain.coefficients()[1:], rtol=1e-5, atol=1e-6)
    method = "predict" if cuts is None else "predict_proba"
    assert_allclose(getattr(labelled, method)(frame), getattr(plain, method)(X), atol=1e-6)


@pytest.mark.parametrize(
    "model", [lt.LinearRegression(), lt.Ridge(), lt.Ridge(fit_intercept=False)]
)
def test_very_many_labels_are_solved_by_iteration(model, monkeypatch):
    frame, y = streets(offset=1e8 * model.fit_intercept)
    direct = clone(model).fit(frame, y)
    monkeypatch.setattr(regression, "_MOST_DIRECT_INDICATORS", 50)
    for module in (least_squares, ridge):
        monkeypatch.setattr(module, "_MOST_DIRECT_FEATURES", 50)
    assert model.fit(frame, y).statistics_ is None
    assert_allclose(model.coef_, direct.coef_, atol=1e-7)
    assert_allclose(model.predict(frame), direct.predict(frame), atol=1e-6)


def answers_to(n_rows, n_columns, n_labels):
    """A questionnaire, its indicators, and a target."""
    rng = np.random.default_rng(0)
    codes = rng.integers(n_labels, size=(n_rows, n_columns))
    frame = pd.DataFrame(codes).add_prefix("q").astype("category")
    X = np.eye(n_labels)[codes].reshape(n_rows, -1)
    return frame, X, X[:, 0] + rng.normal(size=n_rows)


@pytest.mark.parametrize("work", [0, 10**9])
def test_ridge_on_many_columns_of_few_labels_solves_the_normal_equations(work, monkeypatch):
    monkeypatch.setattr(regression, "_ITERATION_WORK", work)
    monkeypatch.setattr(regression, "_QUICK_FACTORISATION", 0)
    frame, X, y = answers_to(1200, 150, 7)
    model, centred = lt.Ridge(3).fit(frame, y), X - X.mean(axis=0)
    assert (model.statistics_ is None) == (work == 0)
    expected = np.linalg.solve(centred.T @ centred + 3 * np.eye(1050), centred.T @ y)
    assert_allclose(model.coef_, expected, atol=1e-8)
    assert_allclose(model.predict(frame), centred @ expected + y.mean(), atol=1e-7)


def test_ridge_keeps_its_statistics_while_a_factorisation_is_quick():
    frame, _, y = answers_to(1500, 200, 8)
    model = lt.Ridge(2).fit(frame, y).partial_fit(frame, y)
    assert_allclose(model.coef_, lt.Ridge(1).fit(frame, y).coef_, atol=1e-8)


def test_least_squares_on_many_columns_of_few_labels_keeps_its_spreads(monkeypatch):
    monkeypatch.setattr(regression, "_ITERATION_WORK", 0)
    monkeypatch.setattr(regression, "_MOST_DIRECT_INDICATORS", 50)
    monkeypatch.setattr(least_squares, "_MOST_DIRECT_FEATURES", 50)
    frame, X, y = answers_to(600, 20, 8)
    X = np.column_stack([np.ones(600), X[:, np.arange(160) % 8 > 0]])
    hat = X @ np.linalg.pinv(X)
    noise = np.square(y - hat @ y).sum() / (600 - X.shape[1])
    found = lt.LinearRegression().fit(frame, y).predict(frame, return_std=True)
    assert_allclose(found, [hat @ y, np.sqrt(noise * (1 + hat.diagonal()))], atol=1e-9)


@pytest.mark.parametrize("has_errors", [False, True])
def test_the_logistic_gradient_vanishes_on_many_columns_of_few_labels(has_errors):
    frame, X, y = answers_to(600, 30, 3)
    y = np.digitize(y, [0, 1])
    model = lt.LogisticRegression(tol=1e-9, standard_errors=has_errors).fit(frame, y)
    errors = np.eye(3)[y] - softmax(X @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(errors.T @ X, model.coef_, atol=1e-5)


def test_gaps_and_unseen_labels_among_many():
    frame, y = streets()
    model = lt.Ridge(handle_unknown="missing").fit(frame, y)
    everywhere = model.predict(frame.assign(a=1.0, b=2.0)).mean()
    assert_allclose(model.predict(frame[:1].assign(a=1.0, b=2.0, street="new")), everywhere)
    frame.loc[7, "street"] = None
    strict = model.set_params(handle_unknown="error")
    for call in (strict.predict, lambda rows: lt.Ridge().fit(rows, y)):
        with pytest.raises(ValueError, match="'street', row 7, is missing"):
            call(frame)


def test_a_ridge_fit_from_its_scatter_takes_more_rows_and_a_new_penalty():
    frame, y = streets()
    is_early = (frame["street"] < "s060").to_numpy()
    model = lt.Ridge(5).fit(frame[is_early], y[is_early])
    assert "scatter" in model.statistics_
    model.set_params(alpha=0.1).partial_fit(frame[~is_early], y[~is_early])
    assert_allclose(model.coef_, lt.Ridge(0.1).fit(frame, y).coef_, atol=1e-9)


@pytest.mark.parametrize("n_rows", [60, 900])
@pytest.mark.parametrize("kind", [lt.LinearRegression, lt.BayesianRidge])
def test_an_unseen_label_has_the_spread_of_a_random_training_label(kind, n_rows):
    frame, y = streets(n_rows, n_labels=25)
    frame["town"] = np.where(frame["b"] > 1, "Mo", "Os")
    model = kind(handle_unknown="missing").fit(frame, np.column_stack([y, y**2]))
    known = frame.iloc[[0] * n_rows].assign(street=frame["street"].to_numpy())
    means, stds = model.predict(known, return_std=True)
    mean, std = model.predict(
        known[:2].assign(street=["new", known["street"].iloc[1]]), return_std=True
    )
    assert_allclose(mean, [means.mean(axis=0), means[1]])
    assert_allclose(std**2, [means.var(axis=0) + (stds**2).mean(axis=0), stds[1] ** 2])


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_an_unseen_label_has_about_the_average_of_the_known_labels_probabilities(cuts):
    frame, y = streets(3000, n_labels=30)
    y += np.random.default_rng(0).normal(0, 1.5, 30)[frame["street"].str[1:].astype(int)]
    model = lt.BayesianLogisticRegression(handle_unknown="missing").fit(frame, np.digitize(y, cuts))
    known = frame.assign(a=2.0, b=0.0)
    found = model.predict_proba(known[:1].assign(street="new"))[0]
    expected, logs = model.predict_proba(known).mean(axis=0), model.predict_log_proba(known)
    at_the_average_effect = softmax(logs.mean(axis=0))
    assert abs(found - expected).max() < abs(at_the_average_effect - expected).max() / 2


def test_predictive_draws_for_an_unseen_label_spread_as_predictions_do():
    frame, y = streets(400, n_labels=20)
    y, new = y + 5 * np.cos(frame["street"].str[1:].astype(int)), frame[:1].assign(street="new")
    model = lt.BayesianRidge(handle_unknown="missing").fit(frame, y)
    posterior = model.sample_posterior(frame, y, random_state=0)
    draws = posterior.sample_predictive(new, n_draws=400, random_state=0)
    assert_allclose(np.std(draws), model.predict(new, return_std=True)[1], rtol=0.1)


@pytest.mark.parametrize("label", ["s000", "s002"])  # the baseline, and another
@pytest.mark.parametrize(
    "model",
    [
        lt.LinearRegression(),
        lt.Ridge(),
        lt.Ridge("loo"),
        lt.BayesianRidge(),
        lt.LogisticRegression(C=np.inf),
        lt.BayesianLogisticRegression(),
        lt.LeastSquaresClassifier(),
    ],
)
def test_a_label_of_weightless_rows_is_unseen(model, label):
    frame, y = streets(200, 4)
    y, kept = y > 0 if is_classifier(model) else y, (frame.street != label).to_numpy()

    def answers(fitted):
        if is_classifier(fitted):
            return fitted.decision_function(frame)
        return fitted.predict(frame, **{} if isinstance(fitted, lt.Ridge) else {"return_std": True})

    with pytest.raises(ValueError, match=f"unseen label '{label}'"):
        clone(model).fit(frame, y, kept).predict(frame)
    model = clone(model).set_params(handle_unknown="missing")
    expected = answers(clone(model).fit(frame[kept], y[kept]))
    assert_allclose(answers(clone(model).fit(frame, y, kept)), expected, atol=1e-6)
    chunks = lt.Chunks([frame[:70], frame[70:]])
    assert_allclose(answers(clone(model).fit(chunks, y, kept)), expected, atol=1e-6)


def test_a_batch_adds_only_the_labels_that_have_weight():
    (frame, y), model = streets(200, 4), lt.LinearRegression(handle_unknown="missing")
    lacking = np.repeat(["s001", "s002"], 100)
    kept = ((frame.street != lacking) & (frame.street != "s000")).to_numpy()
    for rows in (slice(100), slice(100, None)):
        model.partial_fit(frame[rows], y[rows], kept[rows])
    expected = clone(model).fit(frame[kept], y[kept]).predict(frame, return_std=True)
    assert_allclose(model.predict(frame, return_std=True), expected)


def test_weightless_labels_are_left_out_of_draws_and_with_their_class():
    frame, y = streets(200, 4)
    kept, options = (frame.street != "s001").to_numpy(), {"n_draws": 400, "random_state": 0}
    draws = lt.BayesianRidge().sample_posterior(frame, y, kept, **options).draws["coef"]
    expected = lt.BayesianRidge().sample_posterior(frame[kept], y[kept], **options).draws["coef"]
    assert_allclose(draws.mean(axis=(0, 1)), expected.mean(axis=(0, 1)), atol=0.1)
    model = lt.LogisticRegression(class_weight={2: 0}).fit(frame, np.where(kept, y > 0, 2))
    assert_allclose(model.coef_, lt.LogisticRegression().fit(frame[kept], y[kept] > 0).coef_)


@pytest.mark.parametrize("kind", [lt.Ridge, lt.LogisticRegression, lt.LeastSquaresClassifier])
def test_rows_of_no_weight_may_keep_their_own_label_in_scores_and_batches(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "shop": list("abc") * 20})
    y, weights = (X["x"] + rng.normal(size=60) > 0) * 1, (X["shop"] != "a") * 1.0
    model, kept = kind().fit(X, y, weights), weights > 0
    assert model.score(X, y, weights) == pytest.approx(model.score(X[kept], y[kept]))
    chunks = lt.Chunks(lambda: iter([X[:31], X[31:]]))
    assert model.score(chunks, y, weights) == pytest.approx(model.score(X[kept], y[kept]))
    if hasattr(model, "partial_fit"):
        twice = kind().fit(X[kept], y[kept], 2.0).coef_
        np.testing.assert_allclose(model.partial_fit(X, y, sample_weight=weights).coef_, twice)
    weights[3] = 1.0
    with pytest.raises(lt.ColumnError, match="row 3, holds the unseen label 'a'"):
        model.score(X, y, weights)


def test_a_multilabel_score_leaves_out_the_label_of_weightless_rows():
    X = pd.DataFrame({"x": np.arange(8.0), "shop": list("abcbcbcb")})
    y, weights = np.column_stack([X["x"] > 3, X["shop"] == "b"]) * 1, np.arange(8) > 0
    model = lt.MLPClassifier(random_state=0).fit(X[1:], y[1:])
    assert model.score(X, y, weights * 1.0) == model.score(X[1:], y[1:])
