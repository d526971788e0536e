"""Regressions, classifiers and factor models on partitions."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import latently as lt
from latently._core.partitioned import stream
from tests.partitioned.cases import as_chunks, as_dask, clusters, fit, gathered, mixed_frame

either = pytest.mark.parametrize("spread", [as_chunks, as_dask])
PLAIN = {"max_iter": 4, "tol": 0, "accelerate": False, "random_state": 0}


def named(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: "".join(repr(model).split()))


def priced(n_rows=900):
    frame = mixed_frame(n_rows).fillna(0.0)
    noise = np.random.default_rng(1).normal(size=n_rows)
    return frame.assign(price=frame["a"] - frame["b"] + (frame["town"] == "Mo") + noise)


def sized(n_rows=900):
    """Sorted by class, so that a partition has few of them."""
    frame = priced(n_rows).sort_values("price", ignore_index=True)
    frame["a"] += np.random.default_rng(2).normal(size=n_rows)
    sizes = np.array(["small", "medium", "large"])[np.digitize(frame["price"], [1, 4])]
    return frame.drop(columns="price").assign(size=sizes)


@either
@named([lt.LinearRegression(), lt.Ridge(), lt.Ridge("loo"), lt.BayesianRidge()])
def test_regression(spread, model):
    frame, weights = priced(), np.arange(900) % 3
    whole = fit(model, frame, "price", sample_weight=weights)
    parted = fit(model, spread(frame), "price", sample_weight=weights)
    np.testing.assert_allclose(parted.coef_, whole.coef_, atol=1e-9)
    np.testing.assert_allclose(
        gathered(parted.predict(spread(frame))), whole.predict(frame), atol=1e-9
    )
    expected = whole.score(frame, "price", weights)
    assert parted.score(spread(frame), "price", weights) == pytest.approx(expected, abs=1e-12)


@either
@named(
    [
        lt.LogisticRegression(tol=1e-12),
        lt.LogisticRegression(class_weight="balanced", tol=1e-12),
        lt.BayesianLogisticRegression(tol=1e-12),
        lt.LinearDiscriminantAnalysis(ignore=["town"]),
        lt.QuadraticDiscriminantAnalysis(ignore=["town"]),
        lt.GenerativeClassifier(),
    ]
)
def test_classification(spread, model):
    frame = sized()
    whole, parted = fit(model, frame, "size"), fit(model, spread(frame), "size")
    assert list(parted.classes_) == ["large", "medium", "small"]
    probabilities = gathered(parted.predict_proba(spread(frame)))
    np.testing.assert_allclose(probabilities, whole.predict_proba(frame), atol=1e-8)
    np.testing.assert_array_equal(gathered(parted.predict(spread(frame))), whole.predict(frame))
    assert parted.score(spread(frame), "size") == pytest.approx(whole.score(frame, "size"))


@named([lt.LinearRegression(), lt.LogisticRegression(tol=1e-12), lt.LeastSquaresClassifier()])
def test_the_target_may_be_partitioned_otherwise_than_the_rows(model):
    X = clusters(900) - 1e6
    y = (X[:, 0] + np.random.default_rng(0).normal(size=900) > 1).astype(int)
    parted = fit(model, as_dask(X), da.from_array(y, 250))
    np.testing.assert_allclose(parted.coef_, fit(model, X, y).coef_, atol=1e-9)
    with pytest.raises(ValueError, match="X has 900 rows, but y has 800"):
        model.fit(as_dask(X), da.from_array(y[:800], 250))


@either
def test_a_missing_target_is_named_by_its_row(spread):
    frame = priced()
    frame.loc[800, "price"] = np.nan
    with pytest.raises(ValueError, match="'price', row 800, is missing"):
        lt.Ridge().fit(spread(frame), "price")


def test_a_memory_map_of_integers_keeps_its_targets(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_CELLS", 2**9)
    np.save(tmp_path / "rows.npy", (10 * (clusters(900) - 1e6)).astype("i2"))
    X, y = np.load(tmp_path / "rows.npy", mmap_mode="r"), np.arange(900.0)
    mapped, loaded = lt.Ridge().fit(X, y), lt.Ridge().fit(np.array(X), y)
    np.testing.assert_allclose(mapped.predict(X), loaded.predict(np.array(X)))


@either
@pytest.mark.parametrize("gaps", [0.0, 0.1])
@named([lt.PCA(2), lt.ProbabilisticPCA(2, **PLAIN), lt.FactorAnalysis(2, **PLAIN)])
def test_factor_models(spread, model, gaps):
    rng = np.random.default_rng(0)
    X = 1e4 + rng.normal(size=(900, 2)) @ rng.normal(size=(2, 7)) + rng.normal(size=(900, 7))
    X[rng.random(X.shape) < gaps * (not isinstance(model, lt.PCA))] = np.nan
    whole, parted = fit(model, X), fit(model, spread(X))
    np.testing.assert_allclose(parted.components_, whole.components_, atol=1e-9)
    np.testing.assert_allclose(gathered(parted.transform(spread(X))), whole.transform(X), atol=1e-8)
    assert parted.score(spread(X)) == pytest.approx(whole.score(X))


@named([lt.MLPRegressor(), lt.Perceptron(), lt.GaussianProcessClassifier()])
def test_a_model_that_needs_all_the_rows_says_so(model):
    with pytest.raises(TypeError, match="in memory"):
        model.fit(as_dask(clusters(90)), np.arange(90) % 2)


@either
@named(
    [
        lt.GenerativeClassifier(random_state=0),
        lt.QuadraticDiscriminantAnalysis(),
        lt.LinearDiscriminantAnalysis(),
    ]
)
@pytest.mark.parametrize("n_rare", [2, 30])
def test_classifiers_with_gaps_find_a_rare_class(spread, model, n_rare):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(6000 - n_rare) % 2, np.full(n_rare, 2)]
    X = np.where(rng.random((6000, 3)) < 0.1, np.nan, rng.normal(size=(6000, 3)) + 3 * y[:, None])
    whole, parted = fit(model, X, y), fit(model, spread(X), y)
    np.testing.assert_allclose(parted.predict_proba(X), whole.predict_proba(X), atol=1e-4)
    assert parted.bic(spread(X), y) == pytest.approx(whole.bic(X, y))


@named([lt.GenerativeClassifier(), lt.LinearDiscriminantAnalysis(), lt.FactorAnalysis(1)])
def test_a_batch_may_be_partitioned(model):
    X, y = clusters(900) - 1e6, np.arange(900) % 2
    batched = clone(model).partial_fit(as_dask(X[:400]), y[:400])
    batched.partial_fit(as_dask(X[400:]), y[400:])
    np.testing.assert_allclose(batched.score_samples(X), fit(model, X, y).score_samples(X))


@pytest.mark.parametrize("spread", [as_chunks, as_dask])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@named(
    [
        lt.LinearRegression(),
        lt.BayesianRidge(),
        lt.LogisticRegression(),
        lt.LeastSquaresClassifier(),
        lt.LinearDiscriminantAnalysis(),
        lt.QuadraticDiscriminantAnalysis(),
        lt.GenerativeClassifier(),
    ]
)
def test_a_bad_cell_is_met_as_in_memory(model, value, spread):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 2
    X[250, 1] = value

    def outcome(rows):
        try:
            return fit(model, rows, y).predict(X[:20]).round(6).tolist()
        except ValueError as error:
            return str(error)

    assert outcome(spread(X)) == outcome(X)


@pytest.mark.parametrize("model", [lt.PCA(1), lt.QuadraticDiscriminantAnalysis()], ids=repr)
@pytest.mark.parametrize("bad", [np.inf, 1e200])
def test_a_bad_cell_is_refused_among_rows_of_no_weight(model, bad):
    X, y = np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) % 2
    X[31, 1] = bad
    for data in (X, lt.Chunks(np.split(X, 3))):
        with pytest.raises(ValueError, match="Column 1, row 31"):
            model.fit(data, y, sample_weight=np.repeat([1, 0, 1], 30))
