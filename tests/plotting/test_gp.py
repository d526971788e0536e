import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import latently as lt


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 50))
    town = rng.choice(["x", "y"], 50)
    y = np.sin(2 * b) + 3 * (town == "x") + 0.05 * rng.normal(size=50)
    return pd.DataFrame({"a": a, "$b$": b, "town": town, "y": y})


def test_the_curve_is_the_prediction(data, ax):
    model = lt.GaussianProcessRegressor().fit(data["a"], data["y"])
    lt.plot(model, data["a"], y=data["y"], ax=ax, n_draws=2, span=(-5, 5))
    ticks, mean = ax.lines[0].get_data()
    assert (len(ax.lines), ticks[0], ax.get_xlabel(), ax.get_ylabel()) == (3, -5, "a", "y")
    centre, std = model.predict(ticks, return_std=True)
    assert_allclose(mean, centre)
    band = ax.collections[2].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((centre + 1.959964 * std).max())


def test_with_more_columns_the_data_is_moved_to_the_slice(data, ax):
    model = lt.GaussianProcessRegressor().fit(data, "y")
    lt.plot(model, data, ax=ax)
    assert ax.get_xlabel() == r"\$b\$"
    x, heights = ax.collections[0].get_offsets().T
    assert abs(heights - np.interp(x, *ax.lines[0].get_data())).max() < 0.2
    bars = lt.plot(model, kind="relevance", ax=Figure().add_subplot())
    assert bars.get_yticklabels()[0].get_text() == r"\$b\$"
    assert bars.patches[0].get_width() == model.relevance_["$b$"]
    by_town = lt.plot(model, data, ax=Figure().add_subplot(), column="town")
    assert [label.get_text() for label in by_town.get_xticklabels()] == ["x", "y"]


def test_an_output_is_chosen_by_name(data, ax):
    model = lt.GaussianProcessRegressor(optimize=False).fit(data[["a"]], Y := data[["$b$", "y"]])
    lt.plot(model, data, Y, ax=ax, output="y")
    ticks, mean = ax.lines[0].get_data()
    assert_allclose(mean, model.predict(ticks)[:, 1])
    assert_allclose(ax.collections[0].get_offsets(), data[["a", "y"]])


def test_dates_stay_dates(data, ax):
    dated = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=50, freq="MS"), "y": data.y})
    model = lt.GaussianProcessRegressor(mean=lambda X: X.day.dt.month).fit(dated, "y")
    lt.plot(model, dated, ax=ax).figure.draw_without_rendering()
    assert "2022" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_classifier(data, ax):
    X = data[["a", "y"]]
    model = lt.GaussianProcessClassifier(optimize=False).fit(X, data.town)
    lt.plot(model, X, y=data.town, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x", "y"]
    assert len(lt.plot(model, kind="relevance", ax=Figure().add_subplot()).patches) == 2
