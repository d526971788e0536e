"""Data as it comes: frames, ids, times, earlier rows, and bad input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import latently as lt
from tests.statespace.case import TRUTH, UNIT, data, model_of

pytestmark = pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")

START = {"transition_cov": 1.0, "observation_cov": 1.0, "initial_mean": 0.0, "initial_cov": 4.0}
every_model = pytest.mark.parametrize(
    "model",
    [
        lt.StateSpaceModel(2, max_iter=5, random_state=0),
        lt.StructuralTimeSeries("linear", 3),
        lt.NonlinearStateSpaceModel(np.sin, np.positive, init=START, max_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)


def column(n_rows=40):
    return data(n_rows, 0.15)[:, :1]


@every_model
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_equals_its_array(model, frame):
    y = column()
    table = frame({"y": [None if np.isnan(v) else v for v in y[:, 0]]})
    expected, fitted = clone(model).fit(y), clone(model).fit(table)
    assert_allclose(fitted.score(table), expected.score(y), rtol=1e-9)
    assert type(fitted.impute(table)) is type(table) is type(fitted.sample(3, 0)[0])
    assert_allclose(np.asarray(fitted.impute(table)["y"]), expected.impute(y)[:, 0], rtol=1e-7)


@every_model
def test_the_usual_promises(model):
    y, model = np.asfortranarray(column()), clone(model)
    y.flags.writeable = False
    with pytest.raises(NotFittedError):
        model.score(y)
    settings = pickle.dumps(model.get_params())
    score = model.fit(y).score(y)
    assert pickle.dumps(model.get_params()) == settings
    assert_allclose([model.score_samples(y).mean(), model.history_[-1] / len(y)], score)
    assert_allclose(model.bic(y) - model.aic(y), model.n_parameters_ * (np.log(len(y)) - 2))
    assert pickle.loads(pickle.dumps(model)).score(y) == score
    assert_allclose(
        type(model).from_params(**model.get_params(), **model.parameters_).score(y), score
    )
    assert_array_equal(model.impute(y)[~np.isnan(y)], y[~np.isnan(y)])
    assert model.score(y.astype("f4")) == model.score(y.astype("f4").astype("f8"))
    with pytest.raises(ValueError, match=r"row 0.* holds infinity"):
        model.fit(np.r_[[[np.inf]], y])
    assert model.score(y) == score


@every_model
def test_ids_times_and_the_past(model):
    y = column(50)
    y[[0, 29, 30, 49]], y[7] = 1.0, np.nan
    parts, days = [y[:30], y[30:]], pd.date_range("2024-02-10", periods=30)
    table = pd.DataFrame({"id": ["a"] * 30 + ["b"] * 20, "day": [*days, *days[:20]], "y": y[:, 0]})
    table = table.drop(7).sample(frac=1, random_state=1)
    model = clone(model).fit(table, sequence_ids="id", times="day")
    assert_allclose(model.smooth(table).mean, np.vstack(model.smooth(parts).mean)[table.index])
    assert_allclose(model.log_likelihood(table), sum(map(model.log_likelihood, parts)))

    early = table["day"] < days[12]
    late = model.score_samples(table[~early], past=table[early])
    assert_allclose(late, model.score_samples(table)[~early])
    assert_allclose(model.log_likelihood(table[~early], past=table[early]), late.sum())
    ahead = model.forecast(table, 2).to_frame().query("id == 'b'")
    assert list(ahead["day"]) == list(days[20:22])
    assert_allclose(ahead["y_mean"], model.forecast(parts[1], 2).mean[:, 0])


def test_controls_by_name_are_remembered():
    table = pd.DataFrame(data(60, 0.1), columns=list("abc")).assign(push=np.sin(np.arange(60)))
    X, u = table[list("abc")], table[["push"]].to_numpy()
    model = lt.StateSpaceModel(2, max_iter=4, random_state=0)
    named, loose = clone(model).fit(table, controls="push"), model.fit(X, controls=u)
    scores = loose.score_samples(X, controls=u)
    assert_allclose(named.score_samples(table), scores)
    assert_allclose(named.score_samples(table[40:], past=table[:40]), scores[40:])
    continued = loose.score_samples(X[40:], controls=u[40:], past=X[:40], past_controls=u[:40])
    assert_allclose(continued, scores[40:])
    assert named.impute(table)["push"].equals(table["push"])
    ahead = named.forecast(table[:58], 2, future_controls=table[58:])
    assert_allclose(
        ahead.mean, loose.forecast(X[:58], 2, controls=u[:58], future_controls=u[58:]).mean
    )
    with pytest.raises(ValueError, match="needs future_controls"):
        named.forecast(table)
    with pytest.raises(ValueError, match="a skipped one too, but step 3"):
        named.smooth(table, times=np.delete(np.arange(61), 3))


def test_a_forecast_starts_after_blank_rows_and_covers_what_it_says():
    model, y = model_of(TRUTH), data(6000)
    blank = np.vstack([y[:9], np.full((2, 3), np.nan)])
    assert_allclose(model.forecast(blank, 1).cov[0], model.forecast(y[:9], 3).cov[2])
    windows = y.reshape(-1, 20, 3)
    lower, upper = model.forecast(windows[:, :15], 5).interval(0.9)
    assert abs(((lower < windows[:, 15:]) & (windows[:, 15:] < upper)).mean() - 0.9) < 0.02


def test_the_thread_count_changes_no_bit():
    parts, settings = (
        np.split(data(9000, 0.1), 90),
        {"init": None, "max_iter": 2, "random_state": 0},
    )
    one, three = (lt.StateSpaceModel(8, n_jobs=n, **settings).fit(parts) for n in (1, 3))
    assert_array_equal(one.transition_, three.transition_)
    assert one.score(parts) == three.score(parts)
    assert_array_equal(one.smooth(parts).cov, three.smooth(parts).cov)


def test_a_search_chooses_the_number_of_states():
    model = lt.StateSpaceModel(max_iter=20, random_state=0)
    search = GridSearchCV(model, {"n_states": [1, 2]}, cv=TimeSeriesSplit(2)).fit(data(300))
    assert search.best_params_ == {"n_states": 2}


def test_a_tracker_takes_a_row_of_a_frame():
    model, row = model_of(TRUTH, columns=list("abc")), {"c": 2, "b": pd.NA, "a": 1}
    state = model.tracker().update(pd.Series(row, dtype="Float64"))
    assert_allclose(state.mean, model.filter([[1, np.nan, 2]]).mean[0])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_tracker_matches_a_frame_of_one_row_by_name(make):
    model, row = model_of(TRUTH, columns=list("abc")), {"c": [2], "day": ["x"], "b": [None]}
    state = model.tracker().update(make(row | {"a": [1.0]}))
    assert_allclose(state.mean, model.filter([[1, np.nan, 2]]).mean[0])
    with pytest.raises(ValueError, match="lacks"):
        model.tracker().update(make(row))


@pytest.mark.parametrize("columns", [None, [2020, 2021, 2022]])
def test_a_tracker_matches_numbered_columns_by_name(columns):
    model, (a, b, c) = model_of(TRUTH, columns=columns), columns or range(3)
    state = model.tracker().update({c: 3, a: 1, b: 2})
    assert_allclose(state.mean, model.filter([[1, 2, 3]]).mean[0])


def test_edited_attributes_take_effect():
    model = model_of(UNIT)
    model.transition_cov_[0, 0], model.observation_cov_ = 3, 2
    assert model.score([1, 2]) == model_of(UNIT, transition_cov=3, observation_cov=2).score([1, 2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": np.ones((2, 3))}, r"transition must have shape \(2, 2\)"),
        ({"transition_cov": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"transition_cov": [[0, 1e-9], [1e-9, 1]]}, "positive semi-definite"),
        ({"transition_cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"observation_cov": -1e-30}, "positive semi-definite"),
        ({"initial_mean": [0, np.nan]}, "initial_mean must be finite"),
        ({"initial_cov": "flat"}, 'or "diffuse"'),
        ({"initial_cov": [[np.inf, 1], [1, 1]]}, "diffuse state's row"),
        ({"observation": None}, "needs 'observation'"),
        ({"transitions": 1}, "names the unknown parameter 'transitions'"),
        ({"columns": ["a"]}, "3 different names"),
        ({"transition": np.ones((4, 2, 2))}, "varies over 4 steps, but 10"),
    ],
)
def test_bad_parameters(changes, message):
    with pytest.raises(ValueError, match=message):
        model_of(TRUTH, **changes).smooth(data(10))


def test_huge_and_explosive_work_is_refused():
    model = model_of(UNIT, transition=3)
    for call in (
        model.sample,
        lambda n: model.forecast([1], n),
        lambda n: model.sample_states([1], n),
    ):
        with pytest.raises(lt.TooLargeError):
            call(10**13)
    for call in (model.sample, lambda n: model.forecast([1], n)):
        with pytest.raises(ValueError, match="explosive"):
            call(2000)


def test_a_tracker_takes_skipped_times_as_gaps():
    table = pd.DataFrame(
        {"t": np.arange(30), "a": np.random.default_rng(0).normal(size=30).cumsum()}
    )
    model = lt.StructuralTimeSeries().fit(table, times="t")
    tracker, later = model.tracker(table), pd.DataFrame({"t": [60, 62], "a": [1.0, 2.0]})
    state = [tracker.update(row) for row in later.to_dict("records")][-1]
    assert_allclose(tracker.log_likelihood, model.log_likelihood(later, past=table))
    assert_allclose(state.cov, model.filter(later, past=table).cov[-1])
    assert tracker.n_steps == 63


def test_an_id_column_and_a_misspelt_argument_are_named():
    table = pd.DataFrame({"id": np.arange(30), "a": np.random.default_rng(0).normal(size=30)})
    with pytest.raises(ValueError, match="looks like an id"):
        lt.StateSpaceModel().fit(table)
    with pytest.raises(TypeError, match=r"no argument 'time'.*'times'"):
        model_of(UNIT).filter([1.0], time="t")
