"""Logistic regression, against published figures, its own optimality conditions and integrals."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import expit, log_expit, logsumexp, softmax
from scipy.stats import norm

import latently as lt
from latently._core.logit_normal import expected_log_odds
from latently.linear import SeparationWarning, logistic_mode
from tests.linear.oracles import classes, houses


def all_terms(model):
    return np.column_stack([model.intercept_, model.coef_])


def dense_derivatives(model, X, y):
    """The gradient and Hessian of the penalised loss, by class and then by term."""
    A, theta = np.column_stack([np.ones(len(X)), X]), all_terms(model)
    is_binary = len(theta) == 1
    p = expit(A @ theta.T) if is_binary else softmax(A @ theta.T, axis=1)
    errors = p - np.eye(len(model.classes_))[y][:, is_binary:]
    prior = np.append(0, np.full(X.shape[1], 1 / model.C))
    spread = p[:, :, None] * (np.eye(len(theta)) - p[:, None, :])
    hessian = np.einsum("nkl,ni,nj->kilj", spread, A, A, optimize=True).reshape(theta.size, -1)
    return errors.T @ A + prior * theta, hessian + np.diag(np.tile(prior, len(theta)))


def dense_errors(model, hessian):
    """Of terms that are held to sum to zero over the classes."""
    count, size = all_terms(model).shape
    held = np.kron(np.eye(count) - (count > 1) / count, np.eye(size))
    return np.sqrt(np.linalg.pinv(held @ hessian @ held, 1e-11, hermitian=True).diagonal())


def test_pima(table):
    train, test = table("pima_train"), table("pima_test")
    model = lt.LogisticRegression(C=np.inf).fit(train, "type")
    estimates = [-9.773062, 0.103183, 0.032117, -0.004768, -0.001917, 0.083624, 1.820410, 0.041184]
    errors = [1.770387, 0.064694, 0.006787, 0.018541, 0.022500, 0.042827, 0.665514, 0.022091]
    assert_allclose(
        model.coefficients()[["estimate", "std_error"]].T, [estimates, errors], atol=6e-7
    )
    assert model.log_likelihood_ == pytest.approx(-89.195333, abs=1e-6)
    assert np.sum(model.predict(test) != test["type"]) == 66


@pytest.mark.parametrize(
    ("shape", "C"),
    [
        ((120, 3, 2), 1.0),
        ((200, 3, 4), 0.1),
        ((200, 3, 3), np.inf),
        ((20_000, 3, 2), np.inf),  # from a sample
        ((20_000, 3, 3), 1.0),
        ((600, 60, 4), 1.0),  # by cheap steps
        ((15, 40, 2), 1.0),  # in the space of the rows
        ((15, 40, 3), 10.0),
    ],
)
def test_every_route_finds_the_optimum_and_its_curvature(shape, C):
    X, y = classes(*shape)
    model = lt.LogisticRegression(C=C).fit(X + 1, y)
    gradient, hessian = dense_derivatives(model, X + 1, y)
    assert np.abs(gradient).max() < 1e-9 * len(X)
    assert_allclose(model.coefficients()["std_error"], dense_errors(model, hessian), rtol=1e-5)
    logs = model.predict_log_proba(X + 1)
    assert model.log_likelihood_ == pytest.approx(logs[np.arange(len(y)), y].sum())
    assert_allclose(np.exp(logs), model.predict_proba(X + 1))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(500, 400, 2), (40, 400, 3)])
def test_many_terms_need_no_hessian(container, shape):
    X, y = classes(*shape)
    X[np.abs(X) < 1.8] = 0
    model = lt.LogisticRegression(tol=1e-9).fit(container(X), y)
    assert np.abs(dense_derivatives(model, X, y)[0]).max() < 1e-6
    assert list(model.coefficients()) == ["estimate"]


@pytest.mark.parametrize("n_rows", [200, 20_000])
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e8,
        lambda X: X * [1e-9, 1, 1e9],
        lambda X: X * 1e-100,
        lambda X: X[:, :1] + 1e-6 * X,
        lambda X: np.column_stack([X, X[:, 0] - X[:, 1], np.full(len(X), 0.1)]),
    ],
)
def test_the_maximum_does_not_depend_on_the_coordinates(n_rows, change):
    X, y = classes(n_rows)
    expected = lt.LogisticRegression(C=np.inf).fit(X, y).predict_proba(X)
    model = lt.LogisticRegression(C=np.inf).fit(change(X), y)
    assert_allclose(model.predict_proba(change(X)), expected, atol=1e-6)
    assert np.isnan(model.coef_std_[0]).tolist() in ([0, 0, 0], [1, 1, 0, 1, 1])


def test_a_repeated_column_in_huge_units_shares_its_coefficient():
    X, y = classes()
    model = lt.LogisticRegression().fit(X[:, [0, 0, 1]] * [1e9, 1e9, 1], y)
    single = lt.LogisticRegression().fit(X[:, :2] * [1e9, 1], y)
    assert_allclose(model.coef_[0], single.coef_[0, [0, 0, 1]] * [0.5, 0.5, 1], rtol=1e-6)


@pytest.mark.parametrize("n_rows", [60, 20_000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separation_is_reported_by_column(n_rows, n_classes):
    X, y = classes(n_rows, 2, n_classes)
    frame = pd.DataFrame(X, columns=["a", "b"])
    rare = (y == 1) & (np.cumsum(y == 1) < 4)
    with pytest.warns(SeparationWarning, match="Perfect separation: by 'rare',"):
        model = lt.LogisticRegression(C=np.inf).fit(frame.assign(rare=rare), y)
    rest = lt.LogisticRegression(C=np.inf).fit(frame[~rare], y[~rare])
    assert (model.separated_, model.converged_, rest.separated_) == (True, False, False)
    assert_allclose(model.coef_std_[:, :2], rest.coef_std_, rtol=1e-4)
    assert_allclose(model.intercept_std_, rest.intercept_std_, rtol=1e-4)
    assert np.isnan(model.coef_std_[:, 2]).all()
    assert "separation" in model.summary()

    sides = np.digitize(X[:, 0], [0, 1][: n_classes - 1])
    with pytest.warns(SeparationWarning, match="'a'"):
        assert lt.LogisticRegression(C=np.inf).fit(frame, sides).score(frame, sides) == 1
    assert lt.LogisticRegression(C=1e8).fit(frame, sides).converged_


def test_separation_shows_without_a_hessian(monkeypatch):
    monkeypatch.setattr(logistic_mode, "MANY_TERMS", 0)
    model = lt.LogisticRegression(C=np.inf, standard_errors=False)
    with pytest.warns(SeparationWarning):
        model.fit(*classes(30, 200))
    assert model.fit(*classes(1500, 160)).converged_


def test_a_class_too_rare_for_a_sample():
    X, y = classes(20_000, 2)
    y[np.cumsum(y) > 2] = 0
    assert np.abs(dense_derivatives(lt.LogisticRegression().fit(X, y), X, y)[0]).max() < 1e-9


def test_a_far_row_is_no_separation():
    X, y = classes(100, 1)
    plain = lt.LogisticRegression(C=np.inf).fit(X, y)
    far = np.vstack([X, 1e6 * np.sign(plain.coef_)])
    assert_allclose(lt.LogisticRegression(C=np.inf).fit(far, np.append(y, 1)).coef_, plain.coef_)


def test_a_class_without_weight_is_no_class():
    X, y = classes(n_classes=3)
    model = lt.BayesianLogisticRegression().fit(X, y, y > 0)
    rest = lt.BayesianLogisticRegression().fit(X[y > 0], y[y > 0])
    assert model.classes_.tolist() == [1, 2]
    assert_allclose(model.predict_proba(X), rest.predict_proba(X))


def test_the_cap_is_reported():
    with pytest.warns(lt.ConvergenceWarning, match="not converged"):
        assert not lt.LogisticRegression(max_iter=1).fit(*classes()).converged_


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_text_columns(C):
    frame = houses(300).drop(columns="price")
    dummies = pd.get_dummies(frame[["area", "city"]], prefix_sep="=", drop_first=C > 1)
    model = lt.LogisticRegression(C=C).fit(frame, "garden")
    assert model.coef_names_ == list(dummies)
    assert model.predict(frame).dtype == bool
    assert_allclose(model.coef_, lt.LogisticRegression(C=C).fit(dummies, frame["garden"]).coef_)


@pytest.mark.parametrize("mean", [0, 0.3, -4, 12, -29, -50, -700])
@pytest.mark.parametrize("variance", [1e-9, 0.1, 0.5, 9, 400])
def test_the_averaged_sigmoid(mean, variance):
    z = np.linspace(-40, 40, 40_001)
    log_p, log_q = (
        logsumexp(log_expit(sign * (mean + z * variance**0.5)) + norm.logpdf(z)) for sign in (1, -1)
    )
    odds = expected_log_odds(np.array([float(mean)]), np.array([variance]))[0]
    assert expit(odds) == pytest.approx(expit(log_p - log_q), abs=1e-8)
    assert odds == pytest.approx(log_p - log_q, rel=1e-4, abs=1e-7)


def test_laplace_evidence_nears_the_integral():
    X, y = classes(400, 1)
    model = lt.BayesianLogisticRegression(C=2).fit(X, y)
    steps = np.linspace(-7, 7, 61)
    a, b = (
        model.intercept_ + steps * model.intercept_std_,
        model.coef_[0] + steps * model.coef_std_[0],
    )
    logs = log_expit((2 * y - 1) * (a[:, None, None] + b[:, None] * X[:, 0])).sum(axis=2)
    exact = logsumexp(logs + norm.logpdf(b, 0, 2**0.5)) + np.log((a[1] - a[0]) * (b[1] - b[0]))
    assert model.log_evidence_ == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("shape", [(40, 2), (10, 25)])
def test_predictions_average_over_the_posterior(shape):
    X, y = classes(*shape)
    model = lt.BayesianLogisticRegression(C=3).fit(X, y)
    hessian, new = dense_derivatives(model, X, y)[1], np.append(1, np.full(shape[1], 2.0))
    law = norm(all_terms(model)[0] @ new, np.sqrt(new @ np.linalg.solve(hessian, new)))
    expected = quad(lambda z: expit(z) * law.pdf(z), *law.interval(1 - 1e-12))[0]
    assert model.predict_proba(new[None, 1:])[0, 1] == pytest.approx(expected, abs=1e-7)
    prior = norm.logpdf(model.coef_, 0, 3**0.5).sum()
    volume = -np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2
    assert model.log_evidence_ == pytest.approx(model.log_likelihood_ + prior + volume)


def test_predictions_for_three_classes_near_the_average():
    X, y = classes(60, 2, 3)
    model, rng = lt.BayesianLogisticRegression().fit(X, y), np.random.default_rng(0)
    covariance = np.linalg.pinv(dense_derivatives(model, X, y)[1], 1e-11, hermitian=True)
    draws = rng.multivariate_normal(all_terms(model).ravel(), covariance, 20_000).reshape(-1, 3, 3)
    expected = softmax(draws @ np.column_stack([np.ones(60), X]).T, axis=1).mean(axis=0).T
    assert_allclose(model.predict_proba(X), expected, atol=0.008)


def test_the_evidence_chooses_the_prior_in_any_units():
    X, y = classes(150, 5)
    best, scaled = (lt.BayesianLogisticRegression(C="evidence").fit(X * u, y) for u in (1, 1e5))
    assert pytest.approx(best.C_, rel=1e-3) == scaled.C_ * 1e10
    for factor in (0.95, 1.05, 100):
        other = lt.BayesianLogisticRegression(C=best.C_ * factor).fit(X, y)
        assert other.log_evidence_ < best.log_evidence_


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_text", [False, True])
def test_a_column_in_dollars_does_not_erase_the_effect_of_a_flag(seed, is_text, tmp_path):
    rng, flag = np.random.default_rng(seed), np.arange(20) % 2
    y, dollars = flag ^ (np.arange(20) < 2), rng.normal(5e4, 2e4, 20)
    X = pd.DataFrame({"dollars": dollars, "flag": np.array(["a", "b"])[flag] if is_text else flag})
    lt.save(lt.BayesianLogisticRegression(C="evidence").fit(X, y), tmp_path / "model.ltm")
    model = lt.load(tmp_path / "model.ltm")
    assert model.predict_proba(X)[np.arange(20), y].mean() > 0.65
    assert_allclose(model.units_[:2], [dollars.std(), 1])
    X_scaled = X.assign(dollars=dollars / dollars.std())
    by_hand = lt.BayesianLogisticRegression(C=model.C_).fit(X_scaled, y)
    assert_allclose(model.predict_proba(X), by_hand.predict_proba(X_scaled), atol=1e-6)
    assert_allclose(model.coef_std_ * model.units_, by_hand.coef_std_, rtol=1e-5)
    assert_allclose(model.log_evidence_, by_hand.log_evidence_)


def test_slight_evidence_on_separable_rows_still_leaves_an_effect():
    x = np.arange(10.0)
    chances = lt.BayesianLogisticRegression(C="evidence").fit(x, x > 8).predict_proba(x)[:, 1]
    assert chances[-1] > 2 * chances[0]


def test_the_evidence_of_separable_rows_does_not_lead_to_even_odds():
    y = np.arange(90) % 3
    X = 8 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(90, 3))
    probabilities = lt.BayesianLogisticRegression(C="evidence").fit(X, y).predict_proba(X)
    assert probabilities[np.arange(90), y].mean() > 2 / 3
