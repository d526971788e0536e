"""Many features, in unlike units and collinear, beside ridge solutions in 60 digits."""

from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.linear import factors


def exact_ridge(X, y, penalty):
    """The coefficients, and their variances under unit noise."""
    with mpmath.workdps(60):
        rows = np.vectorize(mpmath.mpf, otypes=[object])(np.column_stack([X, y]))
        rows -= rows.sum(axis=0) / len(rows)
        products = rows.T @ rows
        inverse = (mpmath.matrix(products[:-1, :-1]) + penalty * mpmath.eye(X.shape[1])) ** -1
        inverse = np.array(inverse.tolist())
        return (inverse @ products[:-1, -1]).astype(float), inverse.diagonal().astype(float)


@pytest.mark.parametrize("n_rows", [20, 150])
@pytest.mark.parametrize(
    ("unit", "has_twin"), [*product([1e-7, 1e-3, 1.0, 1e2, 1e4, 1e8], [False, True]), (1e13, False)]
)
def test_labels_beside_numbers_in_any_unit(n_rows, unit, has_twin, monkeypatch):
    monkeypatch.setattr(factors, "_WORTH_ROUNDS", 1)
    rng = np.random.default_rng(0)
    town, numbers = rng.permutation(n_rows) % 12, rng.normal(size=(n_rows, 4))
    y = numbers.sum(axis=1) + np.sin(town) + rng.normal(size=n_rows)
    numbers *= unit ** np.linspace(0, 1, 4)
    numbers = np.column_stack([numbers, 2 * numbers[:, -1]]) if has_twin else numbers
    X = np.column_stack([np.eye(12)[town], np.eye(3)[town % 3], numbers])
    model = lt.BayesianRidge(noise_variance=1.0, prior_variance=10.0).fit(X, y)
    coef, variances = exact_ridge(X, y, 0.1)
    assert_allclose(model.coef_[:18], coef[:18], rtol=1e-6)
    # The data decide only the sum of the twins' effects.
    assert_allclose(X[:, 18:] @ model.coef_[18:], X[:, 18:] @ coef[18:], rtol=1e-6)
    for found in (model.coef_std_**2, model.sigma_.diagonal()):
        assert_allclose(found, variances, rtol=1e-5)


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_many_labels_take_rounds_and_equal_the_stable_route(unit, monkeypatch):
    rng = np.random.default_rng(0)
    town, size = rng.integers(120, size=3000), rng.normal(size=3000)
    table = pd.DataFrame({"town": town, "county": town // 9}, dtype="category")
    table, y = table.assign(size=unit * (size + 1e4)), np.sin(town) + size + rng.normal(size=3000)
    weights = rng.integers(1, 4, 3000)
    with monkeypatch.context() as patch:
        patch.delattr(factors, "_row_space")
        quick = lt.BayesianRidge().fit(table, y, weights)
    monkeypatch.setattr(factors, "_by_rounds", lambda *_: None)
    stable = lt.BayesianRidge().fit(table, y, weights)
    for name in ("coef_", "coef_std_", "intercept_std_", "log_evidence_"):
        assert_allclose(getattr(quick, name), getattr(stable, name), rtol=1e-6)
