"""Tables of many columns, which the families of counts read as they lie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.naive_bayes import MultinomialNB

import latently as lt

LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


def counts():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=700)
    X = rng.poisson(rng.gamma(1, size=(3, 400))[y]).astype(float)
    X[5, 7] = 5000  # past the table of factorials
    return X, y


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_scores_of_counts_are_those_of_scipy(layout):
    X, _ = counts()
    given, totals = layout(X), X.sum(axis=1)
    expected = stats.poisson.logpmf(X, X.mean(axis=0)).sum(axis=1)
    assert_allclose(lt.Poisson().fit(given).score_samples(given), expected, rtol=1e-11)
    expected = stats.multinomial.logpmf(X, totals, X.sum(axis=0) / X.sum())
    assert_allclose(lt.Multinomial().fit(given).score_samples(given), expected, rtol=1e-10)
    assert_array_equal(given, counts()[0])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_naive_bayes_on_counts_is_that_of_scikit_learn(layout):
    X, y = counts()
    model = lt.GenerativeClassifier(lt.Multinomial(prior=lt.Dirichlet(2.0)))
    model.fit(layout(X[:400]), y[:400]).partial_fit(layout(X[400:]), y[400:])
    expected = MultinomialNB().fit(X, y).predict_log_proba(X)
    assert_allclose(model.predict_log_proba(layout(X)), expected, atol=1e-8)


@pytest.mark.parametrize("wrong", [-1, 0.5, np.inf])
@pytest.mark.parametrize("family", [lt.Poisson, lt.Multinomial, lt.Bernoulli])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_last_cell_is_checked_too(layout, family, wrong):
    X = counts()[0].clip(max=1)
    X[-1, -1] = wrong
    with pytest.raises(ValueError, match="699"):
        family().fit(layout(X))


def test_a_gap_in_a_wide_row_of_counts_needs_its_total():
    X, _ = counts()
    X[300, 20] = np.nan
    with pytest.raises(ValueError, match="n_trials"):
        lt.Multinomial().fit(X)
    assert_allclose(lt.Poisson().fit(X).rates_[0], np.nanmean(X, axis=0))


def test_single_rows_end_as_one_fit_in_columns_of_any_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 90)) * np.logspace(-9, 9, 90)
    model = lt.Gaussian("diag").fit(X[:20])
    for row in X[20:]:
        model.partial_fit(row[None])
    assert_allclose(model.covariances_[0], X.var(axis=0), rtol=1e-12)
