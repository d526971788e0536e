"""Level, trend and seasons."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.inference.kalman.passes import Series
from latently.statespace.structure import Structure
from tests.statespace.case import with_gaps
from tests.statespace.oracle import condition

MATRICES = "transition observation transition_cov observation_cov initial_mean initial_cov"


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1000), (1e-9, 0), (1e7, 0), (1, 1e9)])
def test_the_nile_in_any_units(table, scale, shift):
    flow = table("nile")["flow"] * scale + shift
    model = lt.StructuralTimeSeries().fit(flow)
    assert_allclose(model.variances_["observation"] / scale**2, 15098.5, atol=0.1)
    assert_allclose(model.variances_["level"] / scale**2, 1469.18, atol=0.02)
    assert_allclose(model.log_likelihood(flow) + 99 * np.log(scale), -633.464564, atol=1e-6)


def test_the_airline_forecast(table):
    passengers = table("airpassengers")
    passengers["passengers"] = np.log(passengers["passengers"])
    seen, held = passengers[:-12], passengers[-12:]
    model = lt.StructuralTimeSeries("linear", 12).fit(seen, times="time")
    forecast = model.forecast(seen, 12).to_frame()
    assert_allclose(forecast["time"], held["time"])
    truth = held["passengers"].to_numpy()
    assert abs(forecast["passengers_mean"] - truth).mean() < 0.05
    covered = (forecast["passengers_lower"] < truth) & (truth < forecast["passengers_upper"])
    assert list(covered) == [month != 3 for month in range(1, 13)]  # Easter 1960 fell in April


@pytest.mark.parametrize("settings", [{"seasonal": 4}, {"seasonal": 4, "harmonics": 2}])
def test_the_decomposition_is_the_dense_posterior(settings):
    variances = {"observation": 0.5, "level": 0.2, "slope": 0.0, "seasonal": 0.1}
    model = lt.StructuralTimeSeries.from_params(variances=variances, trend="linear", **settings)
    y = np.random.default_rng(0).normal(size=(10, 1))
    y[[1, 3]] = np.nan
    matrices = {name: getattr(model, f"{name}_") for name in MATRICES.split()}
    truth = condition(matrices | {"transition": model.transition_.round(15)}, y)
    parts, stds = model.decompose(y, return_std=True)
    assert_allclose(model.log_likelihood(y), truth.log_likelihood)
    assert_allclose([parts["level"], parts["slope"]], truth.states[:, :2].T, atol=1e-10)
    assert_allclose(stds["level"] ** 2, truth.cov[:, 0, 0])
    assert_allclose(parts["level"] + parts["seasonal"] + parts["residual"], y[:, 0])


def test_known_parts_are_recovered_with_two_periods():
    t, rng = np.arange(400), np.random.default_rng(0)
    short, long = np.tile([2.0, -1, 0, -1], 100), 3 * np.sin(2 * np.pi * t / 36.5)
    y = with_gaps(0.02 * t + short + long + 0.3 * rng.normal(size=400), 0.1)
    model = lt.StructuralTimeSeries("linear", [4, 36.5], harmonics=2).fit(y)
    parts = model.decompose(y)
    for name, truth in {"level": 0.02 * t, "seasonal_4": short, "seasonal_36.5": long}.items():
        assert abs(parts[name] - truth).max() < 0.2
    assert_allclose(model.variances_["observation"], 0.09, rtol=0.2)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_each_period_takes_its_own_number_of_waves(form, tmp_path):
    t, y = np.arange(200), np.random.default_rng(0).normal(size=200)
    still = {"level": 0, "seasonal_7": 0, "seasonal_30.5": 0}
    settings = {"harmonics": form([2, 4]), "init": {"variances": still}, "fixed": "variances"}
    fitted = lt.StructuralTimeSeries(seasonal=[7, 30.5], **settings).fit(y)
    lt.save(fitted, tmp_path / "model.ltm")
    angles = 2 * np.pi * np.outer(t, [1 / 7, 2 / 7, *np.arange(1, 5) / 30.5])
    X = np.column_stack([np.ones(200), np.cos(angles), np.sin(angles)])
    for model in (fitted, lt.load(tmp_path / "model.ltm")):
        assert model.harmonics_ == (2, 4)
        assert_allclose(model.predict(y).ravel(), X @ np.linalg.lstsq(X, y)[0], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_no_other_start_finds_more(seed):
    rng, names = np.random.default_rng(seed), ["observation", "level", "slope", "seasonal"]
    draws = [dict(zip(names, 10 ** rng.uniform(-4, 0, 4), strict=True)) for _ in range(4)]
    truth = lt.StructuralTimeSeries.from_params(variances=draws[0], trend="linear", seasonal=4)
    y = truth.sample(80, seed)[0]
    default, *others = (
        lt.StructuralTimeSeries("linear", 4, init={"variances": start}).fit(y).history_[-1]
        for start in [None, *draws]
    )
    assert default > max(others) - 1e-6


def test_a_yearly_season_in_daily_data():
    """Its waves look alike for weeks. With no drift, the model is a regression on them."""
    t, rng = np.arange(800), np.random.default_rng(0)
    angles = np.outer(t, np.arange(1, 11)) * 2 * np.pi / 365.25
    design = np.column_stack([t**0, t, np.cos(angles), np.sin(angles)])
    y = 50 + np.sin(angles[:, 0]) + 0.1 * rng.normal(size=800)
    held = {"variances": {"level": 0, "slope": 0, "seasonal": 0}}
    model = lt.StructuralTimeSeries("linear", 365.25, init=held, fixed="variances").fit(y)
    weights, (squares,) = np.linalg.lstsq(design, y)[:2]
    noise = squares / (800 - 22)
    twice = 800 * np.log(2 * np.pi) + 778 * (np.log(noise) + 1)
    assert_allclose(model.variances_["observation"], noise, rtol=1e-4)
    assert_allclose(model.predict(y)[:, 0], design @ weights, atol=1e-6)
    for total in (model.log_likelihood(y), model.score_samples(y).sum()):
        assert_allclose(-2 * total, twice + np.linalg.slogdet(design.T @ design)[1], atol=1e-5)


def regression_on_the_start(model, y):
    """The diffuse log-likelihood, by generalised least squares on the whole series."""
    effects = [model.observation_[0]]
    for _ in y[1:]:
        effects.append(effects[-1] @ model.transition_)
    effects, seen = np.array(effects), ~np.isnan(y)
    shared, cov = effects @ model.transition_cov_ @ effects.T, np.zeros((len(y), len(y)))
    for t in range(1, len(y)):
        cov[t, 1:] = cov[t - 1, :-1] + shared[t - 1, :-1]
    root = np.linalg.cholesky((cov + model.observation_cov_ * np.eye(len(y)))[np.ix_(seen, seen)])
    last = np.linalg.qr(np.linalg.solve(root, np.column_stack([effects, y])[seen]), "r").diagonal()
    volume = np.log(root.diagonal()).sum() + np.log(abs(last[:-1])).sum()
    return -(seen.sum() * np.log(2 * np.pi) + last[-1] ** 2) / 2 - volume


LONG_SEASONS = [(24, None), (52, None), (24, 12), (52, 26), ([7, 24], None), ([7, 30], None)]


def with_long_season(seasonal, harmonics):
    names = Structure.of("linear", seasonal, harmonics).names
    variances = dict.fromkeys(names, 0.01) | {"observation": 1.0}
    settings = {"trend": "linear", "seasonal": seasonal, "harmonics": harmonics}
    return lt.StructuralTimeSeries.from_params(variances=variances, **settings)


@pytest.mark.parametrize(("seasonal", "harmonics"), LONG_SEASONS)
@pytest.mark.parametrize(("leading", "share"), [(0, 0), (3, 0), (70, 0), (0, 0.05), (0, 0.3)])
def test_many_seasonal_states_whatever_the_gaps(seasonal, harmonics, leading, share):
    model, rng = with_long_season(seasonal, harmonics), np.random.default_rng(6)
    y = rng.normal(size=400)
    y[:leading], y[rng.random(400) < share] = np.nan, np.nan
    assert_allclose(model.log_likelihood(y), regression_on_the_start(model, y), rtol=1e-8)
    forward, backward = (model.predict(rows) for rows in (y, y[::-1]))
    assert_allclose(forward, backward[::-1], atol=1e-6)  # a diffuse start has no direction


@pytest.mark.parametrize(("seasonal", "harmonics"), [*LONG_SEASONS, ([7, 365.25], None)])
def test_a_long_season_far_from_zero_and_row_by_row(seasonal, harmonics):
    model, y = with_long_season(seasonal, harmonics), np.random.default_rng(0).normal(size=500)
    y[:3] = np.nan
    tracker, expected = model.tracker(), model.log_likelihood(y)
    for value in y + 1e8:
        tracker.update(value)
    assert_allclose([tracker.log_likelihood, model.log_likelihood(y + 1e8)], expected, rtol=1e-6)
    still = np.where(np.isnan(y), y, 5.0) + 1e-12 * y
    assert_allclose(model.smooth(still).cov[-1], model.smooth(y).cov[-1], atol=1e-5)


@pytest.mark.parametrize(("seasonal", "harmonics"), [(7, None), (30.4, 3), *LONG_SEASONS])
@pytest.mark.parametrize("trend", ["level", "linear"])
def test_the_likelihood_that_a_fit_climbs(trend, seasonal, harmonics):
    structure, rng = Structure.of(trend, seasonal, harmonics), np.random.default_rng(0)
    settings = {"trend": trend, "seasonal": seasonal, "harmonics": harmonics}
    y = with_gaps(rng.normal(size=1400).cumsum() + 50 * np.sin(np.arange(1400)), 0.1)
    y[:5] = y[300:340] = np.nan
    series = Series(y[:, None], np.empty((1400, 0)), np.array([0, 700, 1400]))
    likelihood = structure.likelihood(series, 1)
    for absent in (None, *structure.names):
        variances = {n: 10 ** rng.uniform(-4, 0) * (n != absent) for n in structure.names}
        model = lt.StructuralTimeSeries.from_params(variances=variances, **settings)
        expected = model.log_likelihood([y[:700, None], y[700:, None]])
        assert_allclose(likelihood(variances), expected, rtol=1e-8)


def test_a_fit_climbs_the_same_likelihood_past_a_vast_gap_and_a_scrap():
    model, y = with_long_season(24, None), np.random.default_rng(0).normal(size=(9000, 1))
    y[200:8800] = np.nan
    series = Series(y, np.empty((9000, 0)), np.array([0, 8990, 9000]))
    found = Structure.of("linear", 24, None).likelihood(series, 1)(model.variances_)
    assert_allclose(found, model.log_likelihood([y[:8990], y[8990:]]), rtol=1e-12)


@pytest.mark.parametrize(("seasonal", "rows"), [(365.25, 60), ([7, 30], 400), ([7, 365.25], 800)])
def test_rows_that_cannot_tell_the_seasons_apart(seasonal, rows):
    y = np.random.default_rng(0).normal(size=rows)
    y[::7] = np.nan
    with pytest.raises(ValueError, match="part of the diffuse start unknown"):
        lt.StructuralTimeSeries("linear", seasonal).fit(y)


@pytest.mark.parametrize("rows", [10, 100])
def test_a_short_past_can_be_filtered_and_tracked_but_not_scored(rows):
    model, y = with_long_season([7, 365.25], None), np.random.default_rng(0).normal(size=(500, 1))
    tracker = model.tracker(y[:rows])
    for row in y[rows:]:
        tracker.update(row)
    assert_allclose(tracker.state.mean, model.filter(y).mean[-1], atol=1e-4)
    assert model.filter(y[:rows]).std[-1, 0] > 1e3
    for method in (model.predict, model.log_likelihood, model.score_samples):
        with pytest.raises(ValueError, match="part of the diffuse start unknown"):
            method([y, y[:rows]])


@pytest.mark.parametrize("harmonics", [3, 4, 10])
def test_a_regression_on_yearly_waves_and_a_holiday_is_least_squares(harmonics):
    t, n = np.arange(1000), 2 * harmonics + 2
    angles = np.outer(t, np.arange(1, harmonics + 1)) * 2 * np.pi / 365.25
    design = np.column_stack([t**0, np.cos(angles), np.sin(angles), t % 365 == 358])
    y = 50 + 10 * design[:, 1] + np.random.default_rng(0).normal(size=1000)
    held = {"transition": np.eye(n), "transition_cov": np.zeros((n, n)), "observation_cov": 1}
    model = lt.StateSpaceModel.from_params(observation=design[:, None], **held)
    weights, (squares,) = np.linalg.lstsq(design, y)[:2]
    twice = 1000 * np.log(2 * np.pi) + squares + np.linalg.slogdet(design.T @ design)[1]
    assert_allclose(model.log_likelihood(y), -twice / 2, rtol=1e-8)
    smoothed = model.smooth(y)
    assert_allclose(smoothed.mean[[0, -1]], [weights] * 2, atol=1e-6)
    assert_allclose(smoothed.cov[0], np.linalg.inv(design.T @ design), atol=1e-7)


def test_a_variance_can_be_held():
    y = np.random.default_rng(0).normal(size=50)
    model = lt.StructuralTimeSeries(init={"variances": {"level": 0}}, fixed=["level"]).fit(y)
    assert (model.variances_["level"], model.n_parameters_) == (0, 1)
    assert_allclose(model.variances_["observation"], y.var(ddof=1), rtol=1e-5)


@pytest.mark.parametrize("y", [np.full(30, 7.0), np.zeros(30), 0.1 * np.arange(30)])
def test_a_series_with_no_noise(y):
    forecast = lt.StructuralTimeSeries("linear", 3).fit(y[:-2]).forecast(y[:-2], 2)
    assert_allclose(forecast.mean[:, 0], y[-2:], atol=1e-8)
    assert forecast.std.max() < 1e-5


@pytest.mark.parametrize("seasonal", [7, 24, 365.25, [7, 30]])
def test_seasons_with_no_noise(seasonal):
    t = np.arange(830)
    y = 10 + 0.01 * t + sum(np.sin(2 * np.pi * t / period) for period in np.ravel(seasonal))
    model = lt.StructuralTimeSeries("linear", seasonal, max_iter=40).fit(y[:800])
    assert model.converged_
    assert_allclose(model.forecast(y[:800], 30).mean[:, 0], y[800:], atol=1e-8)
    assert_allclose(model.predict(y)[:, 0], y, atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"trend": "cubic"}, np.ones(9), "trend must be"),
        ({"seasonal": 1}, np.ones(9), "period of 2 steps"),
        ({"seasonal": True}, np.ones(9), "period of 2 steps"),
        ({"seasonal": 12}, np.ones(9), "more than 12 observed"),
        ({"seasonal": 2}, np.tile([1, np.nan], 9), "diffuse start"),
        ({"seasonal": 10**9, "harmonics": 10**8}, np.ones(9), "GB of memory"),
        ({"seasonal": [3, 4], "harmonics": [1]}, np.ones(9), "one for each of 2 period"),
        ({"seasonal": [3, 4], "harmonics": [1, 0]}, np.ones(9), "harmonics must be a whole"),
        ({}, np.ones((9, 2)), "of one series"),
        ({"init": {"variances": {"slope": 1}}}, np.ones(9), "names the unknown parameter 'slope'"),
    ],
)
def test_bad_input(settings, y, message):
    with pytest.raises(ValueError, match=message):
        lt.StructuralTimeSeries(**settings).fit(y)


@pytest.mark.parametrize("seasonal", [96, [12, 96]])
def test_a_long_season_gets_the_waves_that_its_shape_needs(seasonal, tmp_path):
    t = np.arange(6 * 96)
    shape = 20 * np.exp(-0.5 * ((t % 96 - 30) / 1.5) ** 2)
    y = shape + np.random.default_rng(0).normal(size=len(t))
    lt.save(lt.StructuralTimeSeries(seasonal=seasonal).fit(y), tmp_path / "model.ltm")
    model = lt.load(tmp_path / "model.ltm")
    assert model.harmonics_[-1] > 15
    assert np.std(model.forecast(y, steps=96).mean.ravel() - shape[:96]) < 0.5


def test_a_smooth_long_season_keeps_the_usual_waves():
    y = 5 * np.sin(np.arange(500) * 2 * np.pi / 96) + np.random.default_rng(0).normal(size=500)
    assert lt.StructuralTimeSeries(seasonal=96).fit(y).harmonics_ == (10,)


def test_gaps_that_follow_the_season_add_no_waves():
    t = np.arange(6 * 96)
    y = 5 * np.sin(t * np.pi / 12) + 0.1 * np.random.default_rng(0).normal(size=len(t))
    y[t % 96 > 82] = np.nan
    assert lt.StructuralTimeSeries(seasonal=96).fit(y).harmonics_ == (10,)


@pytest.mark.parametrize("length", [20, 96])
def test_an_outage_keeps_the_waves_of_a_sharp_season(length):
    t = np.arange(6 * 96)
    y = 5 * np.exp(-(((t % 96 - 30) / 2.5) ** 2)) + 0.3 * np.random.default_rng(0).normal(size=576)
    y[240 : 240 + length] = np.nan
    forecast = lt.StructuralTimeSeries(seasonal=96).fit(y).forecast(y, 96)
    assert forecast.mean.max() == pytest.approx(5, abs=0.5)


def test_a_short_sequence_limits_the_waves_of_a_panel():
    t = np.arange(4 * 96)
    y = 20 * (t % 96 == 30) + np.random.default_rng(0).normal(size=len(t))
    model = lt.StructuralTimeSeries(seasonal=96)
    assert model.fit([y[:, None], y[:80, None]]).harmonics_ == (10,)
