"""Figures of regressors."""

import numpy as np
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import latently as lt
from tests.linear.oracles import houses, line


def drawn(model, X=None, **options):
    ax = lt.plot(model, X, ax=Figure().add_subplot(), **options)
    ax.figure.draw_without_rendering()
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_curve_and_its_bands_through_a_pipeline():
    X, y = line(30, 1)
    model = make_pipeline(lt.GaussianBasis(), lt.BayesianRidge()).fit(X, y)
    ax = drawn(model, X, y=y, level=0.9)
    x, heights = ax.lines[0].get_data()
    mean, spread = model.predict(x, return_std=True)
    assert_allclose(heights, mean)
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([X, y]))
    top = ax.collections[2].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(np.max(mean + 1.6448536 * spread))
    assert legend(ax) == ["rows", "fit", "90% for the mean", "90% for a new row"]


def test_other_columns_are_held_and_text_stays_text():
    frame = houses().rename(columns={"price": "$x^$"})
    model = lt.LinearRegression().fit(frame, "$x^$")
    ax = drawn(model, frame)
    assert ax.get_xlabel() == "area"
    assert np.polyfit(*ax.collections[0].get_offsets().T, 1)[0] == pytest.approx(model.coef_[0])
    by_city = drawn(model, frame, column="city")
    assert [label.get_text() for label in by_city.get_xticklabels()] == ["Bern", "Oslo", "Riga"]


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
@pytest.mark.parametrize("model", [lt.Ridge(), lt.MLPRegressor(max_iter=2, random_state=0)])
def test_models_without_a_spread_get_no_bands(model):
    X, y = line()
    Y = np.column_stack([y, -y])
    ax = drawn(model.fit(X, Y), X, y=Y, output=1, column=2)
    assert legend(ax) == ["rows, adjusted", "fit"]
    assert ax.get_xlabel() == "column 2"


def test_coefficients_and_predictions():
    X, y = line()
    model = lt.LinearRegression().fit(X, y)
    assert_allclose(drawn(model).collections[0].get_offsets()[:, 0], model.coef_)
    dots = drawn(model, scipy.sparse.csr_array(X), y=y).collections[0].get_offsets()
    assert_allclose(dots, np.column_stack([model.predict(X), y]))
    with pytest.raises(ValueError, match="needs y"):
        drawn(model, X, kind="predictions")
