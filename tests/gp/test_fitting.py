"""Default fits on data as it comes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt
from latently.gp import search
from tests.contract.test_scikit_learn import ONE_COLUMN
from tests.gp.oracle import K, held, surface

GP = lt.GaussianProcessRegressor
T = np.linspace(0, 10, 40)
Y = np.sin(T) + 0.1 * np.random.default_rng(0).normal(size=40)


def test_known_evidence_of_the_motorcycle_data(table):
    data = table("mcycle")
    given = held(K.RBF(5, 2000), 500, mean=0).fit(data, "accel")
    assert given.log_evidence_ == pytest.approx(-621.203397, abs=1e-6)
    best = GP(K.RBF(), mean=0).fit(data, "accel")
    assert best.log_evidence_ == pytest.approx(-621.136563, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "target", "least"), [("mcycle", "accel", 0.74), ("uci_concrete", "y", 0.9)]
)
def test_raw_data_needs_no_settings(table, name, target, least):
    data, scores, covered = table(name), [], []
    for known, new in KFold(5, shuffle=True, random_state=0).split(data):
        model, new = GP().fit(data.iloc[known], target), data.iloc[new]
        mean, std = model.predict(new, return_std=True)
        scores.append(model.score(new, target))
        covered.extend(abs(new[target] - mean) < 1.96 * std)
    assert np.mean(scores) >= least
    assert 0.9 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("solver", ["dense", "inducing", "state_space"])
@pytest.mark.parametrize(
    ("x_unit", "x_shift", "y_unit", "y_shift"),
    [(1e-9, 0, 1e9, 0), (1e100, 0, 1e-100, 0), (1e-100, 0, 1e100, 0), (1, 1e8, 1, 1e8)],
)
def test_units_and_offsets_do_not_matter(solver, x_unit, x_shift, y_unit, y_shift):
    mean, std = GP().fit(T, Y).predict(T, return_std=True)
    assert np.sqrt(np.mean((mean - np.sin(T)) ** 2)) < 0.06
    moved = T * x_unit + x_shift
    results = GP(solver=solver).fit(moved, Y * y_unit + y_shift).predict(moved, return_std=True)
    assert_allclose((results[0] - y_shift) / y_unit, mean, atol=1e-3)
    assert_allclose(results[1] / y_unit, std, rtol=1e-2)


@pytest.mark.parametrize("start", [1e-7, 1e9])
def test_a_start_in_the_wrong_units_is_overcome(start):
    best = GP(K.RBF()).fit(T, Y).log_evidence_
    assert GP(K.RBF(start, start)).fit(T, Y).log_evidence_ == pytest.approx(best, abs=1e-3)


def test_a_large_fit_keeps_what_a_few_rows_would_miss(monkeypatch):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(700, 8))
    y = np.sin(2 * X / np.sqrt(np.arange(1, 9))) @ (1 / np.arange(1, 9)) + 0.2 * rng.normal(
        size=700
    )
    t = rng.uniform(0, 100, 700)
    wave = np.sin(6 * t) + 0.1 * rng.normal(size=700)
    assert GP().fit(t, wave).noise_variance_ == pytest.approx(0.01, rel=0.3)
    scouted = GP().fit(X, y).log_evidence_
    monkeypatch.setattr(search, "_SCOUTING_ROWS", 700)
    assert scouted == pytest.approx(GP().fit(X, y).log_evidence_, abs=0.01)


def test_bounds_and_held_values_are_kept():
    kernel = K.RBF(3.0, 2.0, bounds={"length_scale": (2.5, 9)}, fixed=["variance"])
    model = GP(kernel, noise_variance=0.01).fit(T, Y)
    assert (model.kernel_.variance, model.noise_variance_) == (2.0, 0.01)
    assert_allclose(np.exp(model.theta_), [2.5])
    assert kernel.length_scale == 3.0
    only_noise = GP(K.RBF(), optimize=False).fit(T, Y)
    assert (only_noise.kernel_.length_scale, only_noise.kernel_.variance) == (1, 1)
    assert abs(only_noise.log_marginal_likelihood(eval_gradient=True)[1][-1]) < 0.02


def test_the_period_is_found():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 200, 150)
    y = 0.05 * t + np.sin(2 * np.pi * t / 7) ** 3 + 0.1 * rng.normal(size=150)
    model = GP(K.Linear() + K.Periodic()).fit(t, y)
    assert model.kernel_.k2.period == pytest.approx(7, rel=2e-3)
    assert model.predict([281.75]) == pytest.approx(0.05 * 281.75 + 1, abs=0.2)


def test_outputs_may_differ_in_their_units():
    X, Y = surface(outputs=2)
    plain, scaled = GP().fit(X, Y), GP().fit(X, Y * [1, 1e6] + [0, 1e9])
    assert_allclose(scaled.predict(X, True)[1], plain.predict(X, True)[1] * [1, 1e6], rtol=1e-6)
    assert scaled.log_evidence_ == pytest.approx(plain.log_evidence_ - 60 * np.log(1e6))
    assert scaled.log_marginal_likelihood(scaled.theta_) == pytest.approx(scaled.log_evidence_)


def shop(n=90):
    rng = np.random.default_rng(0)
    day, town = rng.uniform(0, 60, n).round(), rng.choice(["Oslo", "Rome", "Lima"], n)
    columns = {
        "day": np.datetime64("2024-01-01", "us") + day.astype("timedelta64[D]"),
        "town": town,
    }
    sales = np.sin(day / 5) + 2 * (town == "Rome") + 0.1 * rng.normal(size=n)
    return pd.DataFrame(columns | {"junk": rng.normal(size=n), "sales": sales})


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, pa.Table.from_pandas])
def test_frames_with_dates_and_text(convert):
    data = shop()
    model = GP().fit(convert(data), "sales")
    assert model.date_columns_ == ["day"]
    assert 5 < model.length_scales_["day"] < 100
    assert model.relevance_["town=Rome"] > 10 * model.relevance_["junk"]
    assert " days " in model.summary()
    days = (data.day - pd.Timestamp("1970")).dt.days
    expected = GP().fit(data.assign(day=days), "sales").predict(data.assign(day=days))
    assert_allclose(model.predict(convert(data[["junk", "town", "day"]])), expected)


def test_every_kind_of_date_is_days():
    dates = pd.Series(pd.date_range("1970-01-02", periods=5), name="t")
    zoned = dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    kinds = [
        dates.to_numpy(),
        dates.dt.date,
        zoned,
        pl.Series(dates).dt.date(),
        dates.dt.to_period("D"),
    ]
    for cells in [*kinds, dates - pd.Timestamp("1970"), pd.DatetimeIndex(dates)]:
        assert_array_equal(held(K.RBF()).fit(cells, Y[:5]).X_train_[:, 0], [1, 2, 3, 4, 5])
    with pytest.raises(lt.ColumnError, match="dates as text"):
        GP().fit(dates.astype(str), Y[:5])
    with pytest.raises(lt.ColumnError, match="row 2, is missing"):
        GP().fit(dates.where(dates.index != 2), Y[:5])
    with pytest.raises(lt.ColumnError, match="the fit saw numbers"):
        GP().fit(T, Y).predict(dates)
    with pytest.raises(lt.ColumnError, match="must hold dates"):
        held(K.RBF()).fit(dates, Y[:5]).predict(pd.Series([20240305], name=dates.name))


def test_unseen_labels():
    data = shop()
    kernel = K.RBF(columns="day") + K.RBF(columns="town")
    with pytest.raises(lt.ColumnError, match="unseen label 'Bern'"):
        GP(kernel, ignore=["junk"]).fit(data, "sales").predict(data.assign(town="Bern"))
    model = GP(kernel, handle_unknown="missing").fit(data, "sales")
    assert (
        model.predict(data.assign(town="Bern"), True)[1] > 2 * model.predict(data, True)[1]
    ).all()


@pytest.mark.parametrize("solver", ["dense", "inducing", "state_space"])
@pytest.mark.parametrize(
    ("t", "y"),
    [([2.0], [5.0]), (T, np.full(40, 7.0)), (T, np.zeros(40)), (np.ones(40), Y), (T, np.sin(T))],
    ids=["one row", "constant y", "zero y", "constant x", "no noise"],
)
def test_degenerate_data(solver, t, y):
    mean, std = GP(solver=solver).fit(t, y).predict(t, return_std=True)
    assert_allclose(mean, y if len(set(t)) == len(t) else np.mean(y), atol=1e-3)
    assert np.isfinite(std).all()


def test_odd_columns_and_the_callers_arrays():
    X = np.column_stack([T, 2 * T, np.full(40, 1e8)]).astype(np.float32)
    y, model = Y.copy(), GP()
    expected = model.fit(X, y).predict(X)
    assert model.relevance_["column 2"] == 0
    assert_allclose(expected, GP().fit(T, Y).predict(T), atol=1e-3)
    kept, X[:], y[:] = X.copy(), 0, 0
    kept.flags.writeable = False
    model.add_points(kept[:1], expected[:1])
    assert_allclose(model.predict(kept), expected)


def test_a_failed_fit_leaves_the_last_one():
    model = GP().fit(T, Y)
    expected = model.predict(T)
    with pytest.raises(lt.ConvergenceWarning, match="max_iter=1"):
        model.set_params(max_iter=1).fit(T, Y**2)
    assert_array_equal(model.predict(T), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise_variance": -1}, "not negative"),
        ({"noise_variance": [1, 2]}, "one for each of the 40 rows"),
        ({"noise_variance": 0, "solver": "inducing"}, "above 0"),
        ({"mean": "linear"}, "mean must be"),
        ({"mean": lambda X: X[:3]}, "each of the 40 rows"),
        ({"solver": "fast"}, "solver must be"),
        ({"solver": "dense", "inducing_points": 5}, "no use"),
        ({"inducing_points": 0}, "inducing_points must be"),
        ({"solver": "state_space", "kernel": K.RBF()}, "needs one numeric input, and a Matern"),
        ({"kernel": "rbf"}, "one of lt.kernels"),
        ({"n_init": 0}, "n_init must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GP(**settings).fit(T, Y)


@parametrize_with_checks(
    [GP(tol=1e-3), lt.GaussianProcessClassifier(optimize=False)],
    expected_failed_checks=lambda _: ONE_COLUMN,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("remote", [1, 20], ids=["one remote row", "two bursts"])
def test_far_apart_inputs_do_not_hide_the_detail(remote):
    t = np.concatenate([T, 1e5 + T[:remote]])
    model = GP().fit(t, np.concatenate([Y, Y[:remote]]))
    assert np.sqrt(np.mean((model.predict(T) - np.sin(T)) ** 2)) < 0.07


@pytest.mark.parametrize(("n_rows", "n_columns"), [(40, 120), (100, 50)])
def test_wide_data_keeps_honest_bands(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 500, n_columns))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=len(X))
    mean, std = GP().fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:], return_std=True)
    errors = mean - y[n_rows:]
    assert np.mean(errors**2) < 0.5 * y.var()
    assert np.mean(abs(errors) < 1.96 * std) > 0.88


def test_wide_data_whose_columns_all_matter_shares_a_length_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 50))
    y, X = X.sum(axis=1) + 2 * rng.normal(size=600), X * np.logspace(-5, 5, 50)
    assert GP().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.7


@pytest.mark.parametrize(("solver", "n_rows"), [("dense", 700), ("state_space", 6000)])
def test_fine_detail_on_a_trend_is_not_taken_for_noise(solver, n_rows):
    rng = np.random.default_rng(0)
    t = np.arange(float(n_rows))
    y = np.sin(t / 3) + 30 * np.sin(9 * t / n_rows) + 0.3 * rng.normal(size=n_rows)
    model = lt.GaussianProcessRegressor(solver=solver).fit(t, y)
    assert model.noise_variance_ == pytest.approx(0.09, rel=0.35)


def test_a_mean_function_sees_floats_and_the_fitted_order_of_columns(table):
    data = table("faithful")[:40].assign(y=np.arange(40.0))
    X, model = data.drop(columns="y"), lt.GaussianProcessRegressor(optimize=False)
    model.set_params(mean=lambda X: np.asarray(X)[:, -1] ** -1).fit(X, data.y)
    assert (model.predict(X.iloc[:, ::-1]) == model.predict(X)).all()
    model.fit([1, 2, 3], [1.0, 0.5, 0.3]).set_params(mean=None)
    with pytest.raises(ValueError, match="Fit again"):
        model.predict([1])


@pytest.mark.parametrize("setting", [{"optimize": "no"}, {"n_jobs": 0}])
def test_a_bad_switch_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        lt.GaussianProcessRegressor(**setting).fit([1, 2, 3], [1, 3, 2])


@pytest.mark.parametrize("points", [None, 100])
def test_copies_of_rows_do_not_pass_for_a_lack_of_noise(points):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y, copies = np.sin(2 * X).sum(axis=1) + 0.4 * rng.normal(size=60), rng.integers(1, 5, 60)
    once = GP(inducing_points=points).fit(X, y)
    repeated = GP(inducing_points=points).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert once.noise_variance_ > 0.01
    assert repeated.noise_variance_ == pytest.approx(once.noise_variance_, rel=0.05)
    assert repeated.n_rows_ == copies.sum()


@pytest.mark.parametrize("weights", [None, np.arange(30) % 3 + 1])
def test_a_fit_with_nothing_to_search_for_still_describes_its_kernel(weights):
    X = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1e-3, 0] + [0, 1e6, 7]
    lengths = np.array([2.0, 0.5, 3.0])
    model = lt.GaussianProcessRegressor(lt.kernels.RBF(lengths), noise_variance=0.1, optimize=False)
    model.fit(X, X[:, 0], weights)
    rows = X if weights is None else X.repeat(weights, axis=0)
    np.testing.assert_allclose(list(model.relevance_.values()), rows.std(0) / lengths, rtol=1e-6)
    np.testing.assert_allclose(np.exp(model.theta_), [1.0, *lengths])
    assert not np.shares_memory(model.kernel_.length_scale, lengths)


@pytest.mark.parametrize(("n_rows", "width"), [(300, 2), (700, 4)])
def test_fine_detail_along_one_column_is_not_taken_for_noise(n_rows, width):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, width))
    y = 10 * X[:, 1] + np.sin(40 * X[:, 0]) + 0.1 * rng.normal(size=n_rows)
    assert GP().fit(X, y).noise_variance_ < 0.015


def test_inducing_points_keep_the_detail_that_the_exact_evidence_found():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 3))
    y = np.sin(6 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.normal(size=200)
    assert GP(inducing_points=100).fit(X, y).noise_variance_ < 0.015


@pytest.mark.parametrize(("n_rows", "width"), [(200, 6), (400, 10)])
def test_what_two_columns_do_only_together_is_not_taken_for_noise(n_rows, width):
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 10, (n_rows, width))
    y = np.sin(1.5 * X[:, 1]) * np.sin(1.5 * X[:, 4]) + 0.3 * X[:, 1]
    assert GP().fit(X, y + 0.1 * rng.normal(size=n_rows)).noise_variance_ < 0.015


@pytest.mark.parametrize(("n_rows", "width"), [(200, 6), (400, 10), (600, 6)])
def test_a_classifier_finds_a_rare_class_in_two_of_its_columns(n_rows, width):
    X = np.random.default_rng(1).uniform(0, 10, (n_rows + 2000, width))
    is_rare = np.hypot(X[:, 0] - 5, X[:, 1] - 5) < 1.5
    model = lt.GaussianProcessClassifier().fit(X[:n_rows], is_rare[:n_rows])
    assert model.predict(X[n_rows:][is_rare[n_rows:]]).mean() > 0.7


@pytest.mark.parametrize("kernel", [K.Periodic(), K.RBF() + K.Periodic()])
def test_a_period_is_not_mistaken_for_its_stronger_harmonic(kernel):
    hours, noise = np.arange(288.0), np.random.default_rng(0).normal(0, 0.05, 288)
    y = np.exp(-((hours % 24 - 8) ** 2) / 4) + 0.7 * np.exp(-((hours % 24 - 19) ** 2) / 4) + noise
    assert_allclose(GP(kernel).fit(hours, y).kernel_.parts[-1].period, 24, rtol=0.01)


def test_noise_by_row_in_another_order_is_refused():
    frame = pd.DataFrame({"x": np.arange(9.0), "y": np.sin(np.arange(9)), "noise": 0.1})
    with pytest.raises(ValueError, match="noise_variance has the index of X in another order"):
        GP(noise_variance=frame["noise"][::-1]).fit(frame[["x"]], frame["y"])


def test_a_faint_cycle_is_found_under_a_pure_third_harmonic():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 200)
    y = 0.4 * np.sin(2 * np.pi * t) + np.sin(6 * np.pi * t) + rng.normal(0, 0.1, 200)
    assert_allclose(GP(K.Periodic()).fit(t, y).kernel_.period, 1, rtol=0.01)
