"""The inducing solver on Chunks and Dask collections, against the same fit in memory."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.gp import training
from tests.gp.oracle import K, assert_same_fit, held, surface
from tests.partitioned.cases import as_chunks, as_dask, gathered

routes = pytest.mark.parametrize("cut", [as_chunks, as_dask])
NEW = surface(7, seed=1)[0]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def sales(n=300):
    """Sorted by town, so that no partition has them all."""
    rng = np.random.default_rng(0)
    days, towns = rng.uniform(0, 90, n), np.sort(rng.integers(3, size=n))
    frame = pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    frame["town"], frame["price"] = np.array(["Alta", "Mo", "Oslo"])[towns], rng.random(n)
    frame["y"] = np.sin(days / 9) + towns - 5 * frame.price + 0.1 * rng.normal(size=n)
    return frame


@routes
def test_a_fit_from_a_sample_of_the_rows_equals_that_in_memory(cut, monkeypatch):
    monkeypatch.setattr(training, "_MOST_POOLED_ROWS", 150)
    X, y = surface(400, outputs=2)
    ours, whole = (lt.GaussianProcessRegressor(inducing_points=25) for _ in range(2))
    assert_same_fit(ours.fit(cut(X), y), whole.fit(X, y), NEW, 1e-6)
    mean, std = ours.predict(cut(X), return_std=True)
    assert not isinstance(mean, np.ndarray)
    assert_allclose([gathered(mean), gathered(std)], whole.predict(X, return_std=True), 1e-6)
    assert ours.score(cut(X), y) == pytest.approx(whole.score(X, y))


@routes
def test_dates_labels_a_mean_function_and_noise_by_row(cut):
    frame, noise = sales(), np.linspace(0.01, 0.05, 300)
    settings = {"mean": lambda X: -5 * X["price"], "handle_unknown": "missing"}
    ours, whole = (
        held(K.Matern([20, 2, 2, 2, 9]), noise, inducing_points=30, **settings) for _ in range(2)
    )
    assert_same_fit(ours.fit(cut(frame), "y"), whole.fit(frame, "y"), frame[::40], 1e-9)
    assert ours.date_columns_ == ["date"]
    assert_allclose(gathered(ours.predict(cut(frame))), whole.predict(frame), 1e-9)
    slopes = (
        model.log_marginal_likelihood(eval_gradient=True, X=X, y="y")[1]
        for model, X in ((ours, cut(frame)), (whole, frame))
    )
    assert_allclose(*slopes, 1e-8)
    ours.add_points(cut(frame), "y", noise), whole.add_points(frame, "y", noise)
    assert_same_fit(ours, whole, frame[::40], 1e-9)


@routes
@pytest.mark.parametrize("solver", ["dense", "state_space"])
def test_the_exact_solvers_refuse_partitions_but_predict_for_them(cut, solver):
    X, y = surface(60, 1)
    model = held(K.Matern(), solver=solver)
    for method in (model.fit, model.fit(X, y).add_points):
        with pytest.raises(TypeError, match=r'all the rows in memory.*solver="inducing"'):
            method(cut(X), y)
    assert_allclose(gathered(model.predict(cut(X))), model.predict(X))


@routes
def test_draws_need_their_rows_in_memory(cut):
    X, y = surface()
    with pytest.raises(TypeError, match="in memory"):
        held(K.RBF(), inducing_points=9).fit(X, y).sample_y(cut(X))


def test_chosen_points_do_not_hang_on_rounding():
    frame = sales(3000).assign(y=lambda frame: frame.y + 9 * frame.price**2)
    ours, whole = (
        lt.GaussianProcessRegressor(inducing_points=30).fit(X, "y")
        for X in (as_chunks(frame), frame)
    )
    assert_allclose(ours.inducing_points_, whole.inducing_points_)
    assert ours.log_evidence_ == pytest.approx(whole.log_evidence_, abs=0.01)
