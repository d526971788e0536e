"""Least squares and ridge, against certified values and exact arithmetic."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import latently as lt
from latently.linear import root
from latently.linear.features import sparse_cells
from latently.linear.sparse import _image
from tests.linear.oracles import exact_ridge, houses, line, terms

NIST_DIGITS = {"Pontius": 11, "Filip": 6, "Wampler5": 5, "Longley": 11, "Norris": 11, "NoInt1": 14}
NIST_DIGITS |= {"NoInt2": 14, "Wampler1": 8, "Wampler2": 11, "Wampler3": 8, "Wampler4": 7}


@pytest.fixture(params=["small", "large"])
def route(request, monkeypatch):
    """Small tables take the stable route at once. Large ones try the scatter first."""
    if request.param == "large":
        monkeypatch.setattr(root, "_SMALL_WORK", 0)


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist(data_folder, route, name, digits):
    path = data_folder / "nist" / "linear" / f"{name}.dat"
    certified = np.array(
        re.findall(r"B\d+ +(\S+) +(\S+)", path.read_text()[:3500].split("Estimate", 1)[1]), float
    )
    data, has_intercept = np.loadtxt(path, skiprows=60), "NoInt" not in name
    X = (
        data[:, 1:]
        if name == "Longley"
        else data[:, 1:] ** np.arange(1, len(certified) + 1 - has_intercept)
    )
    table = lt.LinearRegression(fit_intercept=has_intercept).fit(X, data[:, 0]).coefficients()
    assert_allclose(table["estimate"], certified[:, 0], rtol=10.0**-digits)
    assert_allclose(
        table["std_error"],
        certified[:, 1],
        rtol=1e-6,
        atol=1e-9 * (name < "Wampler3" and "Wampler" in name),
    )


def test_errors_and_bands_follow_the_textbook(route):
    X, y = line()
    A, new = np.column_stack([np.ones(60), X]), np.array([[1.0, 0, 3, -2, 1]])
    coef, (squares,), *_ = np.linalg.lstsq(A, y)
    covariance = squares / 55 * np.linalg.inv(A.T @ A)
    model, errors = lt.LinearRegression().fit(X, y), np.sqrt(covariance.diagonal())
    table = model.coefficients(0.9)
    assert_allclose(table["std_error"], errors)
    assert_allclose(table["p"], 2 * scipy.stats.t.sf(abs(coef / errors), 55))
    assert_allclose(table["upper"], scipy.stats.t.ppf(0.95, 55, coef, errors))
    of_mean = (new @ covariance @ new.T)[0]
    assert_allclose(model.predict(new[:, 1:], True, include_noise=False)[1] ** 2, of_mean)
    assert_allclose(model.predict(new[:, 1:], True)[1] ** 2, of_mean + squares / 55)
    assert model.r_squared_ == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("penalty", [0.0, 1e-6, 3.0])
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e8,
        lambda X: X * [1e-9, 1, 1e9, 1e3],
        lambda X: (X + 1e4).astype("f4"),
        lambda X: (X * 100).astype(int),
        lambda X: X[:, :1] + 1e-3 * X,
        lambda X: (X[:, :1] + 1e-6 * X) * [1e-5, 1, 1e5, 1],
    ],
)
def test_hard_columns_keep_their_digits(route, change, penalty):
    X, y = line()
    X = change(X)
    model = lt.Ridge(penalty) if penalty else lt.LinearRegression()
    assert_allclose(terms(model.fit(X, y)), exact_ridge(X, y, penalty), rtol=1e-7)


def test_a_close_fit_keeps_its_noise(route):
    X, y = line(noise=1e-9)
    squares = np.linalg.lstsq(np.column_stack([np.ones(60), X]), y)[1]
    assert_allclose(lt.LinearRegression().fit(X, y).noise_variance_, squares / 55, rtol=1e-5)


@pytest.mark.parametrize(("offset", "dtype"), [(0, "f8"), (1e8, "f8"), (0, "f4"), (100, "f4")])
def test_collinear_columns_get_the_shortest_solution_and_no_errors(route, offset, dtype):
    X, y = line()
    more = np.column_stack([X, X[:, 0] + 2 * X[:, 1], np.full(60, 0.1)])
    model = lt.LinearRegression().fit((more + offset).astype(dtype), y)
    plain = lt.LinearRegression().fit(X, y)
    assert model.rank_ == 4
    assert_allclose(model.coef_, np.linalg.pinv(more - more.mean(axis=0), 1e-9) @ y, atol=1e-4)
    assert np.isnan(model.coef_std_).tolist() == [1, 1, 0, 0, 1, 1]
    assert_allclose(model.coef_std_[2:4], plain.coef_std_[2:], rtol=1e-4)
    assert np.isnan(model.intercept_std_)
    assert "collinear" in model.summary()


@pytest.mark.parametrize("gap", [0, 1e-7, 1e-5])
@pytest.mark.parametrize("offset", [0, 1e3])
def test_a_few_dependent_columns_need_no_qr_factors(monkeypatch, gap, offset):
    X, y = line(3000, 12)
    wobble, weights = gap * np.cos(np.arange(3000)), np.arange(3000) % 3
    X = np.column_stack([X[:, 3] - 2 * X[:, 5] + wobble, X, X[:, 7]]) + offset
    stable = lt.LinearRegression()
    for start in range(0, 3000, 1000):  # batches this small are factorised
        stable.partial_fit(*(part[start : start + 1000] for part in (X, y, weights)))
    monkeypatch.setattr("latently.linear.root.stable_root", None)
    model = lt.LinearRegression().fit(X, y, weights)
    assert model.rank_ == stable.rank_ == 12 + (gap > 0)
    assert_allclose(model.coef_, stable.coef_, rtol=1e-12 / (gap or 1e-4) * (1 + offset / 100))
    assert_allclose(model.coef_std_, stable.coef_std_, rtol=1e-4)
    assert_allclose(model.noise_variance_, stable.noise_variance_, rtol=1e-6)


def test_a_repeated_column_in_huge_units_spares_one_in_tiny_units(route):
    X, y = line(n_columns=2)
    plain, more = lt.LinearRegression().fit(X, y), X[:, [0, 1, 1]] * [1e-8, 1e8, 1e8]
    model = lt.LinearRegression().fit(more, y)
    assert_allclose(model.coef_, plain.coef_[[0, 1, 1]] * [1e8, 5e-9, 5e-9])
    assert_allclose(model.intercept_std_, plain.intercept_std_)


@pytest.mark.parametrize("repeats", [1, 2])
def test_wide_data(repeats):
    X, y = (np.repeat(part, repeats, axis=0) for part in line(8, 30))
    centred = X - X.mean(axis=0)
    model = lt.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, np.linalg.pinv(centred, 1e-9) @ y)
    assert model.rank_ == 7
    assert_allclose(terms(lt.Ridge(0.3).fit(X, y)), exact_ridge(X, y, 0.3))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("repeats_a_column", [False, True])
def test_many_columns_in_any_units_follow_the_textbook(is_sparse, repeats_a_column):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 130)) * (rng.random((900, 130)) < 0.05)
    X[:, 2] = 1e3 + rng.normal(size=900)
    y, units = X @ rng.normal(size=130) + rng.normal(size=900), np.logspace(-6, 6, 130)
    inverse = np.linalg.pinv(X - X.mean(axis=0))
    coef = inverse @ (y - y.mean())
    errors = np.linalg.norm(inverse, axis=1) * np.std(y - X @ coef, ddof=131)
    given = np.column_stack([X * units, X[:, :1] * units[0]])[:, : 130 + repeats_a_column]
    model = lt.LinearRegression().fit(scipy.sparse.csr_array(given) if is_sparse else given, y)
    assert model.rank_ == 130
    assert np.isnan(model.coef_std_[0]) == repeats_a_column
    assert_allclose((model.coef_[:130] * units)[1:], coef[1:], atol=1e-9)
    assert_allclose((model.coef_std_[:130] * units)[1:], errors[1:], rtol=1e-9)


def test_the_sparse_product_of_very_many_columns():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((30, 40_000), density=1e-3, format="csr", rng=rng)
    vector, weights = rng.normal(size=40_000), rng.random(30)
    image, total = _image(vector, 2.0, sparse_cells(X, weights))
    assert_allclose(image, X.T @ (weights * (X @ vector + 2)), atol=1e-12)
    assert total == pytest.approx(weights @ (X @ vector + 2))


def test_no_spread_without_spare_rows():
    X, y = line(5, 4)
    with pytest.raises(ValueError, match="more rows than terms"):
        lt.LinearRegression().fit(X, y).predict(X, return_std=True)


def test_text_columns_have_a_baseline():
    frame = houses()
    model = lt.LinearRegression(handle_unknown="missing").fit(frame, "price")
    dummies = pd.get_dummies(frame, prefix_sep="=").astype(float)[model.coef_names_]
    assert model.coef_names_ == ["area", "city=Oslo", "city=Riga", "garden"]
    assert_allclose(terms(model), exact_ridge(dummies.to_numpy(), frame["price"].to_numpy()))
    unseen = model.predict(frame.assign(city="Lima"))
    assert unseen.mean() == pytest.approx(frame["price"].mean())
    with pytest.raises(lt.ColumnError, match="unseen label 'Lima'"):
        model.set_params(handle_unknown="error").predict(frame.assign(city="Lima"))


def test_a_penalty_for_each_output():
    X, y = line()
    coef = lt.Ridge([0.1, 30]).fit(X, np.column_stack([y, -y])).coef_
    assert_allclose(coef, [exact_ridge(X, y, 0.1)[1:], exact_ridge(X, -y, 30)[1:]])


@pytest.mark.parametrize("shape", [(25, 4), (10, 20)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_equals_refitting(shape, fit_intercept):
    (X, y), alphas = line(*shape), [1e-9, 0.1, 3, 100]
    y, weights = np.column_stack([y, y**2]), np.resize([1, 0.5, 3, 0], len(X))

    def error(alpha, row):
        rest = np.where(np.arange(len(X)) == row, np.maximum(weights - 1, 0), weights)
        model = lt.Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, rest)
        return np.mean((model.predict(X[[row]]) - y[row]) ** 2)

    expected = [np.average([error(a, i) for i in range(len(X))], weights=weights) for a in alphas]
    model = lt.Ridge("loo", alphas=alphas, fit_intercept=fit_intercept).fit(X, y, weights)
    assert_allclose(model.loo_errors_, expected, rtol=1e-6)
    assert model.alpha_ == alphas[np.argmin(expected)]


def test_the_default_candidates_follow_the_units():
    X, y = line(30, 10, noise=3)
    model, scaled = (lt.Ridge("loo").fit(X * unit, y) for unit in (1, 1e6))
    assert model.alphas_[0] < model.alpha_ < model.alphas_[-1]
    assert scaled.alpha_ == pytest.approx(model.alpha_ * 1e12)


@pytest.mark.parametrize("n_rows", [60, 60_000])
def test_float32_columns_in_a_mixed_frame_are_collinear_within_their_own_rounding(n_rows):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, n_rows)).astype("f4")
    frame = pd.DataFrame({"a": a, "b": b, "sum": a + b, "time": 1.7e9 + rng.random(n_rows)})
    y = a + b + (frame["time"] - 1.7e9) + 0.01 * rng.normal(size=n_rows)
    model = lt.LinearRegression().fit(frame, y)
    assert model.rank_ == 3
    np.testing.assert_allclose(model.coef_, [1 / 3, 1 / 3, 2 / 3, 1], atol=0.2)


def test_a_feature_whose_squares_underflow_is_refused():
    X = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(lt.ColumnError, match="varies by less than 1e-140"):
        lt.LinearRegression().fit(X * [1, 1e-170], X.sum(axis=1))
