"""What all the linear models promise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt
from latently._core.devices import to_host
from tests.devices import lies_on_device, on_device
from tests.linear.oracles import houses, line

REGRESSORS = [lt.LinearRegression(), lt.Ridge(), lt.BayesianRidge(), lt.BayesianRidge(ard=True)]
CLASSIFIERS = [lt.LogisticRegression(), lt.BayesianLogisticRegression()]
MODELS = [*REGRESSORS, lt.Ridge("loo"), *CLASSIFIERS]
BASES = [lt.GaussianBasis(), lt.SigmoidBasis(), lt.FourierBasis()]
SIZES = [(60, 4), (20_000, 4), (12, 20)]


@pytest.fixture(params=[*MODELS, lt.LogisticRegression(fit_intercept=False)], ids=repr)
def model(request):
    return clone(request.param)


def data(model, *shape, n_classes=2):
    X, y = line(*shape, noise=2)
    cuts = np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1])
    return X, np.digitize(y, cuts) if is_classifier(model) else y


def answers(model, X):
    """All that the model predicts, side by side."""
    if is_classifier(model):
        return to_host(model.predict_proba(X))
    if isinstance(model, lt.Ridge) or not getattr(model, "dof_", 1) > 0:
        return to_host(model.predict(X))
    return np.column_stack([to_host(part) for part in model.predict(X, return_std=True)])


def assert_same(model, other, X, tolerance=1e-6):
    assert_allclose(answers(model, X), answers(other, X), rtol=tolerance, atol=tolerance)


@parametrize_with_checks(
    [*MODELS, *BASES],
    expected_failed_checks=lambda estimator: {
        "check_fit1d": "A 1-D array is one column, as a series is."
    },
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", SIZES[:2])
def test_weights_count_rows(model, shape):
    X, y = data(model, *shape)
    weights = np.resize([1, 0, 3, 2], len(X))
    X[1] = 1e20  # a row without weight has no say
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same(model.fit(X, y, weights), repeated, X[2:50])


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_device_gives_the_same_and_gets_its_own_kind_back(model, shape, n_classes):
    X, y = data(model, *shape, n_classes=n_classes)
    weights = np.resize([1.0, 2.0], len(X))
    there = [on_device(part) for part in (X, y, weights)]
    plain = clone(model).fit(X, y, weights)
    assert lies_on_device(model.fit(*there).predict(there[0]))
    assert_allclose(answers(model, there[0]), answers(plain, X), rtol=1e-5, atol=1e-5)
    assert model.score(*there) == pytest.approx(plain.score(X, y, weights))


@pytest.mark.parametrize("shape", SIZES[:2])
@pytest.mark.parametrize("density", [0.1, 0.9])
def test_sparse_equals_dense(model, shape, density):
    X, y = data(model, shape[0], 12, n_classes=3)
    X[np.random.default_rng(0).random(X.shape) > density] = 0
    X[:, 0] += 1e6 * model.fit_intercept
    sparse, weights = scipy.sparse.csc_matrix(X), np.resize([1.0, 2.0], len(X))
    assert_same(model.fit(sparse, y, weights), clone(model).fit(X, y, weights), X)
    assert_allclose(answers(model, sparse), answers(model, X), atol=1e-8)


@pytest.mark.parametrize(
    "model", [lt.Ridge(0.5), lt.LinearRegression(), lt.Ridge(fit_intercept=False)]
)
@pytest.mark.parametrize("n_rows", [20, 200])
def test_very_wide_sparse_matrices_are_solved_by_iteration(model, n_rows, monkeypatch):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n_rows, 40), density=0.2, rng=rng)
    y, weights = rng.normal(size=(n_rows, 2)) + 5, rng.random(n_rows) + 1
    direct = clone(model).fit(X.toarray(), y, weights)
    monkeypatch.setattr(type(model), "_most_direct_features", lambda _: 10)
    iterated = clone(model).fit(X, y, weights)
    assert_allclose(iterated.coef_, direct.coef_, atol=1e-7)
    assert_allclose(iterated.intercept_, direct.intercept_, atol=1e-7)
    assert "intercept" in iterated.summary() or not model.fit_intercept
    with pytest.raises(ValueError, match="kept no statistics"):
        iterated.partial_fit(X, y)


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
@settings(max_examples=8)
@given(cuts=st.sets(st.integers(1, 89), min_size=1, max_size=4), offset=st.sampled_from([0, 1e6]))
def test_batches_equal_one_fit(model, cuts, offset):
    frame = houses().sort_values("city", ascending=False)  # so that labels keep arriving
    frame["area"] += offset
    stream = clone(model)
    for rows in np.split(np.arange(90), sorted(cuts)):
        stream.partial_fit(frame.iloc[rows], "price")
    whole = clone(model).fit(frame, "price")
    assert_same(stream, whole, frame)
    pd.testing.assert_frame_equal(stream.coefficients(), whole.coefficients(), atol=1e-5)


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
def test_long_batches_equal_one_fit(model):
    X, y = line(60_000, 4)
    X[:20_000, 1] = X[:20_000, 0]
    stream = clone(model).fit(X[:20_000], y[:20_000]).partial_fit(X[20_000:], y[20_000:])
    assert_same(stream, clone(model).fit(X, y), X[-9:], 1e-10)


def test_frames_of_any_library_and_order(model):
    frame = houses()
    target = "garden" if is_classifier(model) else "price"
    expected = answers(clone(model).fit(frame, target), frame)
    nullable = frame.convert_dtypes().astype({"city": "category"})
    for other in (pl.from_pandas(frame), pa.Table.from_pandas(frame), nullable):
        assert_allclose(answers(model.fit(other, target), frame.iloc[:, ::-1]), expected, atol=1e-9)
    assert "city=Riga" in model.summary()


def test_threads_and_layout(model):
    X, y = data(model, 150_000, 4)
    one, two = (clone(model).set_params(n_jobs=count).fit(X, y) for count in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(model.fit(pd.DataFrame(X), y).coef_, one.coef_, rtol=1e-7)


@pytest.mark.parametrize("shape", [*SIZES, (3000, 4)])
@pytest.mark.parametrize(
    ("bad", "words"), [(np.nan, "is missing"), (-np.inf, "holds infinity"), (1e200, "holds 1e")]
)
def test_a_bad_cell_is_named_and_leaves_the_last_fit(model, shape, bad, words):
    X, y = data(model, *shape)
    before = model.fit(X, y).coef_
    X[7, 2] = bad
    with pytest.raises(lt.ColumnError, match=f"Column 2, row 7, {words}"):
        model.fit(X, y)
    assert model.coef_ is before
    if not np.isfinite(bad):
        with pytest.raises(lt.ColumnError, match=f"Column 2, row 7, {words}"):
            model.predict(X)


@pytest.mark.parametrize("X", [np.full((8, 2), 0.1), pd.DataFrame({"only": ["a"] * 8})])
def test_columns_that_tell_nothing(model, X):
    y = np.resize([0, 1], 8)
    assert_allclose(answers(model.fit(X, y), X).reshape(8, -1)[:, 0], 0.5)
    assert model.summary()


@pytest.mark.parametrize("shape", [SIZES[0], SIZES[2]])
def test_a_saved_model_is_the_same(model, shape, tmp_path):
    X, y = data(model, *shape)
    lt.save(model.fit(X, y), tmp_path / "model.ltm")
    for other in (lt.load(tmp_path / "model.ltm"), pickle.loads(pickle.dumps(model))):
        assert_same(other, model, X, 1e-12)
        assert other.summary() == model.summary()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lt.Ridge(-1), "alpha must be"),
        (lt.Ridge("auto"), 'or "loo"'),
        (lt.Ridge([1, 2]), "alpha has 2 values"),
        (lt.Ridge(alphas=[1, 2]), "candidates"),
        (lt.Ridge("loo", alphas=[0, 1]), "alphas must be positive"),
        (lt.BayesianRidge(noise_variance=0), "noise_variance must be a finite number above 0"),
        (lt.BayesianRidge(ard=True, prior_variance=1), "With ard"),
        (lt.LogisticRegression(C=0), "C must be positive"),
        (lt.LogisticRegression(standard_errors="yes"), "standard_errors must be"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data(model))


@pytest.mark.parametrize("model", [lt.BayesianRidge(), lt.BayesianLogisticRegression()])
def test_too_large_a_problem_is_refused_at_once(model):
    with pytest.raises(lt.TooLargeError, match="GB"):
        model.fit(scipy.sparse.eye_array(300_000), np.arange(300_000) % 2)


@pytest.mark.parametrize("model", [lt.LinearRegression(), lt.BayesianRidge()])
def test_a_setting_that_is_edited_waits_for_the_next_fit(model):
    X, y = line()
    before = model.fit(X + 5, y).predict(X, return_std=True), model.summary()
    model.set_params(fit_intercept=False)
    assert_allclose(model.predict(X, return_std=True), before[0])
    assert model.summary() == before[1]


@pytest.mark.parametrize("noise", [1.0, 1e-7])
@pytest.mark.parametrize("kind", [lt.LinearRegression, lt.Ridge, lt.BayesianRidge])
def test_hundreds_of_outputs_are_each_fitted_as_if_alone(kind, noise):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 4)) + 50, rng.integers(3, size=300)
    Y = X @ rng.normal(size=(4, 250)) + noise * rng.normal(size=(300, 250))
    alone, whole, added = kind().fit(X, Y[:, -3:], weights), kind().fit(X, Y, weights), kind()
    for rows in (slice(0, 100), slice(100, 103), slice(103, None)):
        added.partial_fit(X[rows], Y[rows], weights[rows])
    for model in (whole, added):
        assert len(model.statistics_["rows"]) == 5
        for name in {"coef_", "intercept_", "coef_std_"} & vars(alone).keys():
            found, expected = getattr(model, name)[-3:], getattr(alone, name)
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9 * noise**0.5)
