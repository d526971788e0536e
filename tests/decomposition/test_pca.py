import copy

import mpmath
import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt
from latently._core.devices import to_host
from tests.devices import lies_on_device, on_device


def rows(n_rows=200, size=5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, size)) @ rng.normal(size=(size, size)) + rng.normal(size=size)


def exact_variances(X):
    with mpmath.workdps(80):
        centring = mpmath.eye(len(X)) - mpmath.ones(len(X)) / len(X)
        centred = centring * mpmath.matrix(X.tolist())
        values = mpmath.eigsy(centred.T * centred / (len(X) - 1), eigvals_only=True)
        return sorted(map(float, values), reverse=True)


@pytest.mark.parametrize(("offset", "dtype"), [(0, "f8"), (1e8, "f8"), (1e4, "f4")])
def test_an_offset_costs_no_digits(offset, dtype):
    X = np.random.default_rng(0).normal(size=(200, 3)) * [3, 2, 1]
    moved = (X + offset).astype(dtype)
    model = lt.PCA().fit(moved)
    assert_allclose(model.explained_variance_, [9.306, 4.008, 0.944], atol=6e-4)
    scores = model.transform(moved)
    assert scores.dtype == dtype
    assert_allclose(scores, (moved - model.mean_) @ model.components_.T, atol=3e-6)


@pytest.mark.parametrize("shape", [(200, 5), (30, 40), (20, 300), (3000, 90)])
@pytest.mark.parametrize("count", [1, 4, None])
def test_the_fit_is_the_svd(shape, count):
    X = rows(*shape)
    model = lt.PCA(count).fit(X)
    _, values, axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    count, sound = count or min(shape), min(count or np.inf, shape[0] - 1, shape[1])
    assert_allclose(model.singular_values_, values[:count], rtol=1e-8, atol=1e-10)
    assert_allclose(
        model.explained_variance_ratio_, (values**2 / (values @ values))[:count], 0, 1e-12
    )
    assert_allclose(abs(np.vecdot(model.components_[:sound], axes[:sound])), 1, atol=1e-9)
    assert_allclose(model.components_ @ model.components_.T, np.eye(count), atol=1e-9)
    assert_allclose(np.trace(model.get_covariance()), X.var(axis=0, ddof=1).sum(), rtol=1e-7)


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("shape", [(700, 600), (300, 400)])
def test_a_few_of_many_components_are_exact_whether_or_not_they_stand_out(shape, strength):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + strength * rng.normal(size=(shape[0], 3)) @ rng.normal(
        size=(3, shape[1])
    )
    model, (values, axes) = lt.PCA(3).fit(X), np.linalg.eigh(np.cov(X.T))
    assert_allclose(model.explained_variance_, values[:-4:-1], rtol=1e-11)
    assert_allclose(model.noise_variance_, values[:-3].mean(), rtol=1e-11)
    assert_allclose(abs(model.components_), abs(axes.T[:-4:-1]), atol=1e-9)
    for dtype in ("f4", "f8"):
        expected = (X - model.mean_) @ model.components_.T
        assert_allclose(model.transform(X[:-1].astype(dtype)), expected[:-1], atol=1e-4)


def test_small_variances_keep_their_digits():
    X = rows(40, 4)
    mixed_units = X * [1e-6, 1e7, 1, 1e3]
    nearly_collinear = np.column_stack([X[:, :3], X[:, 0] + X[:, 1] + 1e-9 * X[:, 3]])
    for data in (mixed_units, nearly_collinear):
        assert_allclose(lt.PCA().fit(data).explained_variance_, exact_variances(data), rtol=1e-5)


def test_whitening_changes_the_scores_and_not_the_likelihood():
    X = rows()
    plain, white = lt.PCA(3).fit(X), lt.PCA(3, whiten=True).fit(X)
    assert_allclose(np.cov(white.transform(X).T), np.eye(3), atol=1e-12)
    assert_allclose(
        white.inverse_transform(white.transform(X)), plain.inverse_transform(plain.transform(X))
    )
    density = stats.multivariate_normal(plain.mean_, plain.get_covariance())
    assert_allclose(white.score_samples(X), density.logpdf(X))
    assert_allclose(plain.get_precision() @ plain.get_covariance(), np.eye(5), atol=1e-10)
    full = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T))
    assert_allclose(lt.PCA().fit(X).score_samples(X), full.logpdf(X))


def test_directions_without_variance_are_not_blown_up():
    X = rows(50, 3)
    X = np.column_stack([X, np.full(50, 0.1), X[:, 0] - X[:, 1]])
    model = lt.PCA(whiten=True).fit(X)
    assert_allclose(model.transform(X).std(axis=0, ddof=1), [1, 1, 1, 0, 0], atol=1e-9)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)
    assert np.isfinite(model.score(X))
    one_row = lt.PCA(whiten=True).fit(X[:1])
    assert_array_equal(one_row.transform(X[:2]), [[0], [0]])


@pytest.mark.parametrize("seed", range(6))
def test_the_dimension_is_chosen_as_scikit_learn_chooses_it(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 4)) @ rng.normal(size=(4, 9)) * 0.4 + rng.normal(size=(80, 9))
    for rule in ("mle", 0.7):
        ours, theirs = lt.PCA(rule).fit(X), sklearn.decomposition.PCA(rule).fit(X)
        assert_allclose(ours.components_, theirs.components_, atol=1e-9)
        assert_allclose(ours.noise_variance_, theirs.noise_variance_)


def test_a_constant_column_does_not_change_the_dimension():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 8)) + 0.3 * rng.normal(size=(200, 8))
    assert lt.PCA("mle").fit(np.c_[X, np.full(200, 7.1)]).n_components_ == 2


@pytest.mark.parametrize("shape", [(60, 5), (12, 100)])
def test_weights_count_rows(shape):
    X, counts = rows(*shape), np.random.default_rng(1).integers(0, 4, shape[0])
    weighted, repeated = lt.PCA(3).fit(X, sample_weight=counts), lt.PCA(3).fit(X.repeat(counts, 0))
    assert_allclose(weighted.explained_variance_, repeated.explained_variance_)
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-9)


def test_partial_fit_equals_one_fit():
    X, model = rows() + 1e6, lt.PCA(3)
    for part in np.split(X, [1, 3, 120]):
        model.partial_fit(part)
    whole = lt.PCA(3).fit(X)
    assert model.n_samples_ == 200
    assert_allclose(model.components_, whole.components_, atol=1e-8)
    assert_allclose(model.explained_variance_, whole.explained_variance_, rtol=1e-8)
    assert_allclose(lt.PCA(3).fit(X[:50]).partial_fit(X[50:]).mean_, whole.mean_, rtol=1e-15)
    with pytest.raises(ValueError, match="keeps no moments"):
        lt.PCA(2).fit(rows(5, 100)).partial_fit(rows(5, 100))


@pytest.mark.parametrize("looks", [False, True])
def test_short_batches_of_many_columns_give_the_weighted_covariance(looks):
    X, weights = rows(400, 80) + 1e6, np.random.default_rng(0).integers(1, 4, 400)
    X[:, 7], weights[5], model = 0.1, 0, lt.PCA(4)
    for part in np.split(np.arange(400), [1, 3, 40, 90, 91, 250, 280, 330, 390]):
        batch = X[part]
        model.partial_fit(batch, sample_weight=weights[part])
        batch[:] = 0  # the caller may use its buffer again
        if looks:
            assert_allclose(model.mean_, np.average(X[: part[-1] + 1], 0, weights[: part[-1] + 1]))
    expected = np.linalg.eigvalsh(np.cov(X.T, fweights=weights))[::-1]
    assert_allclose(model.explained_variance_, expected[:4], rtol=1e-9)
    assert (model.n_samples_, model.mean_[7], model.var_[7]) == (400, 0.1, 0)


def test_a_model_just_given_a_batch_is_whole(tmp_path):
    X = rows(60, 80)

    def fresh():
        return lt.PCA(0.9).partial_fit(X[:30]).partial_fit(X[30:])

    whole = lt.PCA(0.9).fit(X)
    lt.save(fresh(), tmp_path / "model.ltm")
    loaded, changed = lt.load(tmp_path / "model.ltm"), fresh().set_params(n_components=2)
    for model in (loaded, changed, copy.deepcopy(fresh())):
        assert_allclose(model.transform(X), whole.transform(X), atol=1e-9)
    assert_allclose(fresh().bic(X), whole.bic(X))
    for name in [name for name in vars(whole) if name.endswith("_")]:
        assert hasattr(fresh(), name)
    assert not hasattr(lt.PCA(), "components_")
    assert_allclose(fresh().fit(X[:9]).mean_, X[:9].mean(axis=0))


def test_a_bad_short_batch_is_refused_at_once_and_loses_nothing():
    X = rows(60, 80)
    model, bad = lt.PCA(3).partial_fit(X[:30]), X[30:].copy()
    bad[4, 2] = np.inf
    with pytest.raises(ValueError, match="row 4"):
        model.partial_fit(bad)
    assert_allclose(model.partial_fit(X[30:]).components_, lt.PCA(3).fit(X).components_, atol=1e-9)


@pytest.mark.parametrize("shape", [(300, 5), (10, 100)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rows_on_a_device_give_results_there(shape, dtype):
    X = rows(*shape).astype(dtype)
    there = on_device(X)
    host, model = lt.PCA(3, whiten=True).fit(X), lt.PCA(3, whiten=True).fit(there)
    scores = model.transform(there)
    results = scores, model.inverse_transform(scores), model.score_samples(there)
    expected = host.transform(X), host.inverse_transform(host.transform(X)), host.score_samples(X)
    for result, wanted in zip(results, expected, strict=True):
        assert lies_on_device(result)
        assert_allclose(to_host(result), wanted, atol=1e-4 if dtype == "f4" else 1e-9)
    assert_allclose(model.score(there), host.score(X))


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(rows(), columns=list("abcde")).assign(note="text")
    model = lt.PCA(2, ignore=["note"]).set_output(transform="pandas").fit(frame)
    scores = model.transform(frame.iloc[:, ::-1])
    assert list(scores) == ["pca0", "pca1"]
    assert_allclose(scores, lt.PCA(2).fit_transform(rows()))
    assert model.summary().splitlines()[-1].startswith("e ")
    rebuilt = lt.PCA.from_params(
        components=model.components_,
        mean=model.mean_,
        explained_variance=model.explained_variance_,
        noise_variance=model.noise_variance_,
        columns=list("abcde"),
    )
    assert_allclose(rebuilt.score(frame), model.score(frame))


@pytest.mark.parametrize("shape", [(20, 5), (20, 100)])
@pytest.mark.parametrize(("cell", "message"), [(np.nan, "impute"), (np.inf, "infinity")])
def test_a_bad_cell_is_named(shape, cell, message):
    X = rows(*shape)
    model, X[7, 2] = lt.PCA(2).fit(X), cell
    for method in (model.fit, model.transform, model.score):
        with pytest.raises(ValueError, match=f"Column 2, row 7, .*{message}"):
            method(X)


@pytest.mark.parametrize("count", [0, 6, 1.5, "all", True])
def test_a_bad_number_of_components_is_refused(count):
    with pytest.raises(ValueError, match="n_components"):
        lt.PCA(count).fit(rows())


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@parametrize_with_checks(
    [lt.PCA(2), lt.ProbabilisticPCA(1), lt.FactorAnalysis(1)],
    expected_failed_checks=lambda _: {
        "check_fit1d": "A 1-D array is one column, as a series is.",
    },
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("order", "CF")
def test_large_wide_data_is_shared_among_threads_without_changing_a_bit(order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(301, 2)) @ rng.normal(size=(2, 7001)) + rng.normal(size=(301, 7001))
    X, weights = np.asarray(X + 1e6, order=order), np.arange(301) % 3
    one, two = (lt.PCA(2, n_jobs=n).fit(X, sample_weight=weights) for n in (1, 2))
    assert_array_equal(one.components_, two.components_)
    centred = X.repeat(weights, axis=0) - np.average(X, axis=0, weights=weights)
    assert_allclose(one.singular_values_**2, np.linalg.eigvalsh(centred @ centred.T)[:-3:-1])
    assert_allclose(one.var_, centred.var(axis=0, ddof=1))
