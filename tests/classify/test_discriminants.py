import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import sklearn.discriminant_analysis as peer
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import latently as lt

LDA, QDA = lt.LinearDiscriminantAnalysis, lt.QuadraticDiscriminantAnalysis
both_models = pytest.mark.parametrize("kind", [LDA, QDA])
all_models = pytest.mark.parametrize("kind", [LDA, QDA, lt.LeastSquaresClassifier])


def classes(n_rows=150, size=4, count=3, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.minimum(np.arange(n_rows) % (count + 1), count - 1))
    mixing = np.eye(size) + rng.normal(size=(size, size)) / (2 * size**0.5)
    X = (1 + y[:, None] / 4) * rng.normal(size=(n_rows, size)) @ mixing
    X += rng.normal(size=(count, size))[y]
    return np.where(rng.random(X.shape) < missing, np.nan, X), y


def log_joint(model, X):
    covariances = np.broadcast_to(model.covariance_, (len(model.means_), X.shape[1], X.shape[1]))

    def density(row, mean, covariance):
        seen = ~np.isnan(row)
        if not seen.any():
            return 0.0
        return stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(row[seen])

    pairs = list(zip(model.means_, covariances, strict=True))
    return np.log(model.priors_) + [[density(row, *pair) for pair in pairs] for row in X]


@both_models
@pytest.mark.parametrize("count", [2, 3])
def test_predictions_are_bayes_rule_over_the_observed_cells(kind, count):
    X, y = classes(count=count)
    model = kind().fit(X, y)
    own = np.array([np.cov(X[y == k].T, bias=True) for k in range(count)])
    assert_allclose(model.covariance_, own if kind is QDA else np.average(own, 0, np.bincount(y)))
    new = classes(30, missing=0.3, seed=1)[0]
    new[4] = np.nan
    joint = log_joint(model, new)
    assert_allclose(model.predict_proba(new), special.softmax(joint, axis=1))
    assert_allclose(model.predict_log_proba(new), special.log_softmax(joint, axis=1), atol=1e-12)
    assert_array_equal(model.predict(new), joint.argmax(axis=1))
    assert_allclose(model.score_samples(new), special.logsumexp(joint, axis=1), atol=1e-12)
    assert_allclose(model.log_likelihood(new, y[:30]), joint[np.arange(30), y[:30]].sum())
    rebuilt = kind.from_params(**model.parameters_)
    assert_allclose(rebuilt.predict_proba(new), model.predict_proba(new))
    assert rebuilt.bic(new) == pytest.approx(model.bic(new))


def test_one_covariance_gives_a_sigmoid():
    means, covariance = np.array([[0.0, 1], [2, -1]]), np.array([[2, 0.5], [0.5, 1]])
    model = LDA.from_params(priors=[0.3, 0.7], means=means, covariance=covariance)
    w = np.linalg.solve(covariance, means[1] - means[0])
    w0, X = np.log(0.7 / 0.3) - w @ means.mean(axis=0), classes(size=2)[0]
    assert_allclose(model.coef_, [w])
    assert_allclose(model.intercept_, [w0])
    assert_allclose(model.decision_function(X), X @ w + w0)
    assert_allclose(model.predict_proba(X)[:, 1], special.expit(X @ w + w0))
    assert model.predict_log_proba([[1e4, 0]])[0, 0] == pytest.approx(-1e4 * w[0] - w0)


def test_the_projection_is_fishers():
    X, y = classes(count=4, size=5)
    model = LDA(n_components=2).fit(X, y)
    between = np.cov(model.means_.T, aweights=model.priors_, bias=True)
    ratios, axes = scipy.linalg.eigh(between, model.covariance_)
    assert_allclose(abs(model.scalings_), abs(axes[:, :-3:-1]))
    assert_allclose(model.explained_variance_ratio_, ratios[:-3:-1] / ratios.sum())
    assert_allclose(model.transform(X), (X - X.mean(axis=0)) @ model.scalings_)
    gappy = classes(10, 5, missing=0.2)[0]
    assert_allclose(model.transform(gappy), model.transform(model.impute(gappy)))


@pytest.mark.parametrize("shape", [(150, 4), (30, 90)])
def test_given_shrinkage_means_what_it_does_in_scikit_learn(shape):
    X, y = classes(*shape)
    pairs = [
        (LDA(shrinkage=0.3), peer.LinearDiscriminantAnalysis("lsqr", 0.3)),
        (QDA(shrinkage=0.3), peer.QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.3)),
    ]
    if shape[0] > shape[1]:
        pairs.append((QDA(reg_param=0.2), peer.QuadraticDiscriminantAnalysis(reg_param=0.2)))
    for ours, theirs in pairs:
        expected = theirs.fit(X, y).predict_proba(X)
        assert_allclose(ours.fit(X, y).predict_proba(X), expected, rtol=1e-6, atol=1e-200)


@all_models
@pytest.mark.parametrize("shape", [(150, 4), (30, 90)])
def test_units_and_offsets_do_not_matter(kind, shape):
    X, y = classes(*shape)
    moved = (X + 1e8) * 10.0 ** np.resize([-9, 0, 12, -3], X.shape[1])
    expected = kind().fit(X, y).decision_function(X)
    found = kind().fit(moved, y).decision_function(moved)
    assert_allclose(np.diff(found), np.diff(expected), rtol=1e-4, atol=1e-4)


def test_tiny_units_are_not_singular():
    y = np.repeat([0, 1], 100)
    X = (np.random.default_rng(0).normal(size=(200, 2)) + 3 * y[:, None]) * 0.001
    assert QDA().fit(X, y).score(X, y) == 0.985


@all_models
@pytest.mark.parametrize("count", [2, 3])
def test_a_column_that_is_the_label_decides(kind, count):
    X, y = classes(count=count)
    X = np.column_stack([X, np.eye(count)[y][:, 1:] if kind is lt.LeastSquaresClassifier else y])
    assert kind().fit(X, y).score(X, y) == 1


@both_models
def test_a_far_class_leaves_the_near_ones_apart(kind):
    X, y = classes()
    near = kind().fit(X + 1e3 * (y == 2)[:, None], y).predict_proba(X)
    assert_allclose(kind().fit(X + 1e9 * (y == 2)[:, None], y).predict_proba(X), near, atol=1e-5)


@all_models
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_constant_and_collinear_columns_change_nothing(kind, dtype):
    X, y = classes()
    padded = np.column_stack([X, X[:, 0], np.full(len(X), 0.1), X[:, 1] - 3 * X[:, 2]]).astype(
        dtype
    )
    expected = kind().fit(X, y).decision_function(X)
    assert_allclose(
        np.diff(kind().fit(padded, y).decision_function(padded)), np.diff(expected), atol=2e-3
    )


@both_models
@pytest.mark.parametrize("missing", [0, 0.05])
def test_too_few_rows_are_shrunk(kind, missing):
    X, y = classes(240, 40, missing=missing)
    model = kind().fit(X[:30], y[:30])
    assert np.all(model.shrinkage_ > 0.1)
    assert model.score(X[30:], y[30:]) > 0.9


def test_only_the_singular_class_is_shrunk():
    X, y = classes()
    X[y == 1, 0], y[0] = 0.5, 3
    model = QDA().fit(X, y)
    assert_array_equal(model.shrinkage_ > 0, [False, True, False, True])
    assert np.isfinite(model.predict_log_proba(X)).all()


@all_models
@pytest.mark.parametrize("shape", [(150, 4), (30, 90), (6000, 4)])
def test_partial_fit_and_weights_equal_one_fit(kind, shape):
    X, y = classes(*shape)
    counts = np.random.default_rng(0).integers(0, 3, len(X))
    counts[:2] = 1
    expected = kind().fit(X.repeat(counts, axis=0), y.repeat(counts)).decision_function(X)
    assert_allclose(kind().fit(X, y, counts).decision_function(X), expected, rtol=1e-7, atol=1e-7)
    model = kind()
    for rows in np.split(np.arange(len(X)), [1, 2, 20]):
        model.partial_fit(np.asfortranarray(X[rows]), y[rows], [0, 1, 2], counts[rows])
        assert set(model.predict(X)) <= set(y[: rows[-1] + 1])
    assert_allclose(model.decision_function(X), expected, rtol=1e-7, atol=1e-7)


@both_models
def test_with_gaps_the_fit_is_the_likeliest(kind):
    X, y = classes(missing=0.2)
    model = kind().fit(X, y)
    other = lt.GenerativeClassifier(lt.Gaussian("tied" if kind is LDA else "full")).fit(X, y)
    assert_allclose(model.covariance_, other.covariances_, atol=1e-5)
    assert_allclose(model.history_[-1], log_joint(model, X)[np.arange(len(X)), y].sum())
    assert model.n_parameters_ == other.n_parameters_
    if kind is QDA:
        assert_allclose(model.means_[:1], lt.Gaussian().fit(X[y == 0]).means_, atol=1e-5)
    streamed = kind().partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    assert_allclose(streamed.means_, model.means_, atol=0.1)


@both_models
def test_gaps_in_constant_and_copied_columns_are_harmless(kind):
    X, y = classes()
    constant = np.column_stack([X, np.where(np.arange(len(X)) % 5, 0.1, np.nan)])
    expected = kind().fit(X, y).predict_proba(X)
    assert_allclose(kind().fit(constant, y).predict_proba(constant), expected, atol=1e-6)
    copied = np.column_stack([X, np.where(np.arange(len(X)) % 5, X[:, 0], np.nan)])
    assert np.mean(kind().fit(copied, y).predict(copied) == expected.argmax(axis=1)) > 0.9


@both_models
def test_priors_move_the_odds(kind):
    X, y = classes(count=2)
    labels = np.array(["no", "yes"])[y]
    plain, model = kind().fit(X, labels), kind(priors={"yes": 0.1, "no": 0.9}).fit(X, labels)
    shift = np.log(1 / 9) - np.diff(np.log(plain.priors_))
    assert_allclose(model.decision_function(X), plain.decision_function(X) + shift)
    for priors, label in (([1, 0], "no"), ([0, 1], "yes")):
        assert set(kind(priors=priors).fit(X, labels).predict(X)) == {label}


@pytest.mark.parametrize("shape", [(150, 4), (30, 90)])
@pytest.mark.parametrize("alpha", [0, 5.0])
def test_least_squares_fits_the_indicators(shape, alpha):
    X, y = classes(*shape)
    model, centred, targets = (
        lt.LeastSquaresClassifier(alpha).fit(X, y),
        X - X.mean(0),
        np.eye(3)[y],
    )
    coef = np.linalg.lstsq(centred.T @ centred + alpha * np.eye(shape[1]), centred.T @ targets)[0]
    assert_allclose(model.decision_function(X), centred @ coef + targets.mean(axis=0), atol=1e-8)
    assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-10)


def test_two_classes_by_least_squares_have_fishers_direction():
    X, y = classes(count=2)
    ratios = lt.LeastSquaresClassifier().fit(X, y).coef_ / LDA().fit(X, y).scalings_.T
    assert_allclose(ratios, abs(ratios[0, 0]))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_and_text(library):
    X, y = classes()
    cells = dict(zip("abcd", X.T, strict=True)) | {"kind": np.array(["x", "y", "z"])[y]}
    frame = library.DataFrame(cells | {"shop": np.resize(["north", "south"], len(X))})
    with pytest.raises(lt.ColumnError, match=r"'shop' holds labels.*GenerativeClassifier"):
        LDA().fit(frame, "kind")
    model = LDA(ignore=["shop"]).fit(frame, "kind")
    assert_allclose(model.predict_proba(frame[list("dcba")]), LDA().fit(X, y).predict_proba(X))
    drawn, labels = model.sample(500, random_state=0)
    assert abs(model.score(drawn, labels) - model.score(frame, "kind")) < 0.1
    assert model.summary().split()[:4] == ["x", "y", "z", "prior"]
    squares = lt.LeastSquaresClassifier().fit(frame, "kind")
    expected = lt.LeastSquaresClassifier().fit(indicated := np.c_[X, np.arange(len(X)) % 2], y)
    assert_allclose(squares.decision_function(frame), expected.decision_function(indicated))
    assert "shop=south" in squares.summary()


@all_models
@pytest.mark.parametrize("shape", [(150, 4), (30, 90)])
def test_infinity_is_named_and_the_last_fit_stays(kind, shape):
    X, y = classes(*shape)
    model, broken = kind().fit(X, y), X.copy()
    before, broken[7, 2] = model.predict(X), np.inf
    for call in (lambda: model.fit(broken, y), lambda: model.predict(broken)):
        with pytest.raises(ValueError, match="Column 2, row 7, holds infinity"):
            call()
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "settings", [{"shrinkage": 2}, {"n_components": 3}, {"priors": [0.5, 0.5]}, {"priors": {0: 1}}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        LDA(**settings).fit(*classes())


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@parametrize_with_checks(
    [LDA(), QDA(), lt.LeastSquaresClassifier(), lt.GenerativeClassifier(lt.Gaussian("diag"))],
    expected_failed_checks=lambda _: {"check_fit1d": "A 1-D array is one column, as a series is."},
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [LDA, QDA, lt.GenerativeClassifier])
@pytest.mark.parametrize("n_rows", [15, 60])
def test_gaps_in_few_rows_do_not_draw_em_to_a_singular_covariance(kind, n_rows):
    X, y = classes(500, 30, count=2, missing=0.1)
    model = kind(max_iter=100).fit(X[:n_rows], y[:n_rows])
    assert model.score(X[n_rows:], y[n_rows:]) > 0.9
    units = np.logspace(-5, 5, 30)
    rescaled = kind(max_iter=100).fit(X[:n_rows] * units, y[:n_rows])
    assert_allclose(rescaled.predict_proba(X * units), model.predict_proba(X), atol=1e-4)


@both_models
def test_small_weights_do_not_pass_for_few_rows(kind):
    X, y = classes(missing=0.1)
    light = kind().fit(X, y, sample_weight=np.full(len(X), 0.02))
    assert_allclose(light.covariance_, kind().fit(X, y).covariance_, atol=1e-6)


@pytest.mark.parametrize("kind", [lt.QuadraticDiscriminantAnalysis, lt.GenerativeClassifier])
@pytest.mark.parametrize("n_rows", [28, 31, 33, 45])
def test_a_class_with_barely_more_rows_than_columns_is_still_recalled(kind, n_rows):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [n_rows, 150])
    model = kind().fit(rng.normal(size=(len(y), 30)) + y[:, None], y)
    assert np.mean(model.predict(rng.normal(size=(500, 30))) == 0) > 0.75


def test_no_shrinkage_keeps_the_likeliest_covariance_of_few_rows():
    X, y = np.random.default_rng(0).normal(size=(24, 8)), np.repeat([0, 1], 12)
    model = lt.QuadraticDiscriminantAnalysis(shrinkage=0).fit(X, y)
    assert_allclose(model.covariance_[0], np.cov(X[:12].T, bias=True), atol=1e-12)


@pytest.mark.parametrize(
    "kind",
    [lt.LinearDiscriminantAnalysis, lt.QuadraticDiscriminantAnalysis, lt.GenerativeClassifier],
)
@pytest.mark.parametrize("n_rows", [16, 36])
def test_shrinkage_keeps_small_differences_between_closely_tied_columns(kind, n_rows):
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    X = 100 * rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 20))
    X[:, 5] += 5 * y
    assert kind().fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:]) > 0.85


def test_light_rows_still_count_as_rows_when_shrinkage_is_decided():
    y, model = np.arange(400) % 2, lt.QuadraticDiscriminantAnalysis()
    X = np.random.default_rng(0).normal(size=(400, 10))
    assert not model.fit(X, y, sample_weight=np.where(y, 0.03, 2)).shrinkage_.any()
    expected = model.fit(X[:30], y[:30]).shrinkage_
    assert expected.all()
    weights = 0.5 * (np.arange(400) < 30)
    assert_allclose(model.fit(X, y, sample_weight=weights).shrinkage_, expected)


@pytest.mark.parametrize("kind", [lt.LinearDiscriminantAnalysis, lt.QuadraticDiscriminantAnalysis])
def test_batches_of_unlike_weights_are_shrunk_as_one_fit_is(kind):
    X, y = np.random.default_rng(0).normal(size=(60, 8)).cumsum(axis=1), np.arange(60) % 2
    weights, model = np.repeat([1, 0.01], [50, 10]), kind(shrinkage="auto")
    for rows in (slice(50), slice(50, None)):
        model.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_allclose(model.shrinkage_, kind(shrinkage="auto").fit(X, y, weights).shrinkage_)


@both_models
def test_a_loaded_model_still_counts_its_rows_of_slight_weight(kind, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(60, 8)).cumsum(axis=1), np.arange(60) % 2
    weights, path = np.full(60, 0.02), tmp_path / "model.ltm"
    model = kind(shrinkage="auto").fit(X[:50], y[:50], weights[:50])
    lt.save(model, path)
    loaded = lt.load(path)
    for own in (model, loaded):
        own.partial_fit(X[50:], y[50:], sample_weight=weights[50:])
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_allclose(loaded.shrinkage_, kind(shrinkage="auto").fit(X, y, weights).shrinkage_)


def test_fishers_axes_of_more_classes_than_columns():
    rng, y = np.random.default_rng(0), np.arange(400) % 40
    X = (rng.normal(size=(40, 5))[y] + rng.normal(size=(400, 5))) * [1, 10, 0.1, 1, 1000]
    model = LDA().fit(X, y)
    values, axes = scipy.linalg.eigh(np.cov(model.means_.T, ddof=0), model.covariance_)
    assert_allclose(abs(model.scalings_), abs(axes[:, ::-1]), rtol=1e-7)
    assert_allclose(model.explained_variance_ratio_, values[::-1] / values.sum())
