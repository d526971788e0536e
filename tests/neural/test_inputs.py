"""What the perceptron and the networks promise about their input and their state."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
assert_allclose = np.testing.assert_allclose

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = (X[:, 0] + RNG.normal(size=90) > 0).astype(int) + (X[:, 1] > 1)
FRAME = pd.DataFrame(
    {
        "size": 1e3 * X[:, 0],
        "town": np.array(["Oslo", "Rome", "Bern"])[Y],
        "open": X[:, 2] > 0,
        "y": Y,
    }
)
CLASSIFIERS = [
    lt.Perceptron(average=True),
    lt.MLPClassifier(16, max_iter=60, learning_rate_init=0.01, random_state=0),
]
each_model = pytest.mark.parametrize(
    "model",
    [*CLASSIFIERS, lt.MLPRegressor(16, max_iter=60, learning_rate_init=0.01, random_state=0)],
    ids=lambda m: type(m).__name__,
)


def outputs(model, data):
    methods = ("decision_function", "predict_proba", "predict")
    return getattr(model, next(name for name in methods if hasattr(model, name)))(data)


def exemptions(estimator):
    exempt = {"check_fit1d": "A 1-D array is one column, as a series is."}
    if isinstance(estimator, lt.Perceptron):
        for kind in ("dense", "sparse"):
            exempt[f"check_sample_weight_equivalence_on_{kind}_data"] = (
                "One step of twice the length is not two steps."
            )
    return exempt


@parametrize_with_checks(
    [
        lt.Perceptron(),
        lt.MLPClassifier(16, max_iter=40, learning_rate_init=0.03),
        lt.MLPRegressor(16, max_iter=40, learning_rate_init=0.03),
    ],
    expected_failed_checks=exemptions,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@each_model
def test_every_container_gives_the_same_fit(model):
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = outputs(clone(model).fit(frozen, Y), frozen)
    for data in (np.asfortranarray(X), pl.DataFrame(X), scipy.sparse.csc_array(X), X.tolist()):
        assert_allclose(outputs(clone(model).fit(data, Y), data), expected, atol=1e-9)


@each_model
def test_text_columns_and_names(model):
    model = clone(model).fit(FRAME, "y")
    assert model.score(FRAME, "y") > 0.9
    assert_allclose(outputs(model, FRAME[["open", "town", "size"]]), outputs(model, FRAME))
    assert "town=Oslo" in model.summary()
    unseen = FRAME.assign(town="Lima")
    with pytest.raises(lt.ColumnError, match="unseen label 'Lima'"):
        model.predict(unseen)
    with pytest.raises(lt.ColumnError, match="'town', row 0, is missing"):
        model.predict(FRAME.assign(town=[None, *FRAME.town[1:]]))
    model.set_params(handle_unknown="missing")
    assert np.isfinite(outputs(model.partial_fit(unseen, "y"), unseen)).all()


@each_model
@pytest.mark.parametrize(("cell", "message"), [(np.nan, "is missing"), (np.inf, "holds infinity")])
def test_a_bad_cell_is_named(model, cell, message):
    bad = X.copy()
    bad[70, 2] = cell
    fitted = clone(model).fit(X, Y)
    for action in (clone(model).fit, fitted.partial_fit, fitted.score):
        with pytest.raises(lt.ColumnError, match=f"Column 2, row 70, {message}"):
            action(bad, Y)


@each_model
def test_rows_without_weight_and_constant_columns_change_nothing(model):
    padded = np.column_stack([X, np.full(90, 0.1)])
    expected = outputs(clone(model).fit(padded[30:], Y[30:]), padded)
    padded[:30] *= 1e6
    weighted = clone(model).fit(padded, Y, np.arange(90) >= 30)
    assert_allclose(outputs(weighted, np.column_stack([X, X[:, 0]])), expected, atol=1e-9)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda m: type(m).__name__)
def test_class_weights_are_row_weights(model):
    by_class = clone(model).set_params(class_weight={0: 5}).fit(X, Y)
    by_row = clone(model).fit(X, Y, np.where(Y == 0, 5, 1))
    for fitted in (by_class, by_row):
        assert np.mean(fitted.predict(X) == 0) > np.mean(clone(model).fit(X, Y).predict(X) == 0)
    plain = clone(model).set_params(standardize=False)
    by_row = outputs(plain.fit(X, Y, np.where(Y == 0, 5, 1)), X)
    assert_allclose(outputs(plain.set_params(class_weight={0: 5}).fit(X, Y), X), by_row)


@each_model
def test_a_saved_model_carries_on_as_the_original_does(model, tmp_path):
    model = clone(model).fit(FRAME, "y")
    lt.save(model, tmp_path / "model.ltm")
    loaded = lt.load(tmp_path / "model.ltm")
    expected = outputs(model.partial_fit(FRAME, "y"), FRAME)
    np.testing.assert_array_equal(outputs(loaded.partial_fit(FRAME, "y"), FRAME), expected)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (lt.Perceptron(), 0 * Y, "only one class"),
        (lt.Perceptron(eta0=0), Y, "eta0"),
        (lt.Perceptron(penalty="l3"), Y, "penalty"),
        (lt.Perceptron(eta0=1e308), Y, "overflowed"),
        (lt.MLPClassifier((4, 0)), Y, "hidden_layer_sizes"),
        (lt.MLPClassifier(activation="step"), Y, "activation"),
        (lt.MLPClassifier(early_stopping=True, validation_fraction=0.001), Y, "too few"),
        (lt.MLPRegressor(loss="poisson"), -Y, "at least 0"),
    ],
)
def test_bad_settings(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("n_labels", [8, 300])
def test_unseen_labels_in_a_later_batch_leave_the_scaling_alone(n_labels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"zip": [f"z{k}" for k in rng.integers(n_labels, size=2000)]})
    y, later = rng.normal(size=2000), pd.concat([frame[:100].assign(zip="new"), frame[100:]])
    with_new, without = (
        lt.MLPRegressor(handle_unknown="missing")
        .partial_fit(frame, y)
        .partial_fit(rows, y[: len(rows)])
        for rows in (later, frame[100:])
    )
    assert_allclose(with_new.scale_, without.scale_)
    assert_allclose(with_new.mean_, without.mean_)
