import mpmath
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss

import latently as lt
from latently.gp.links import mean_logistic, mean_softmax
from tests.gp.oracle import KERNELS, K, differences, restored, surface

GPC = lt.GaussianProcessClassifier
NEW = surface(5, seed=1)[0]


def classes(count, n=24):
    X, score = surface(n)
    return X, np.digitize(score, np.quantile(score, np.arange(1, count) / count))


def plain_laplace(kernel, X, y, count):
    """Every latent value in one vector, with the mode from a general optimiser."""
    n, width = len(X), 1 if count == 2 else count
    prior = np.kron(kernel(X), np.eye(width))
    root, hits = np.linalg.cholesky(prior), np.eye(count)[y]

    def log_probs(sources):
        f = (root @ sources).reshape(n, width)
        return log_softmax(np.pad(f, ((0, 0), (count - width, 0))), axis=1)

    def slope(sources):
        return root.T @ (hits - np.exp(log_probs(sources)))[:, -width:].ravel() - sources

    mode = scipy.optimize.root(slope, np.zeros(n * width), tol=1e-13).x
    probs = np.exp(log_probs(mode))[:, -width:]
    curvature = scipy.linalg.block_diag(*(np.diag(p) - np.outer(p, p) for p in probs))
    balanced = np.eye(n * width) + prior @ curvature
    evidence = np.sum(hits * log_probs(mode)) - (mode @ mode + np.linalg.slogdet(balanced)[1]) / 2
    cross = np.kron(kernel(NEW, X), np.eye(width))
    cov = np.kron(kernel(NEW), np.eye(width)) - cross @ curvature @ np.linalg.solve(
        balanced, cross.T
    )
    return evidence, cross @ np.linalg.solve(root.T, mode), cov


@pytest.mark.parametrize("count", [2, 3])
def test_the_approximation_is_laplaces(count):
    (X, y), kernel = classes(count), K.Matern(1.5, 6.0)
    model = GPC(kernel, optimize=False).fit(X, y)
    evidence, mean, cov = plain_laplace(kernel, X, y, count)
    assert model.log_evidence_ == pytest.approx(evidence, abs=1e-8)
    latent = model.latent_mean_and_variance(NEW)
    assert latent[0].shape == ((5,) if count == 2 else (5, 3))
    assert_allclose(np.reshape(latent, (2, -1)), [mean, cov.diagonal()], atol=1e-8)
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, 200_000).reshape(200_000, 5, -1)
    odds = np.pad(draws, ((0, 0), (0, 0), (count - draws.shape[2], 0)))
    assert_allclose(model.predict_proba(NEW), softmax(odds, axis=2).mean(axis=0), atol=4e-3)
    assert_array_equal(model.predict(NEW), model.predict_proba(NEW).argmax(axis=1))


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("name", ["rbf-each", "composite"])
def test_the_gradient_matches_differences(name, count):
    model = GPC(KERNELS[name], optimize=False).fit(*classes(count, 40))
    expected = differences(model.log_marginal_likelihood, model.theta_ + 0.3, 1e-4)
    assert_allclose(model.log_marginal_likelihood(model.theta_ + 0.3, True)[1], expected, atol=1e-5)


@pytest.mark.parametrize("variance", [1e-12, 0.5, 0.999, 1.0, 30.0, 1e5])
@pytest.mark.parametrize("mean", [-9.0, 0.3, 4.0])
def test_probabilities_are_integrals(mean, variance):
    def integrand(z):
        return expit(float(mean + variance**0.5 * z)) * mpmath.npdf(z)

    turn = np.clip(-mean / variance**0.5, -8, 8)
    expected = float(mpmath.quad(integrand, sorted([-10, turn - 0.05, turn, turn + 0.05, 10])))
    assert mean_logistic(np.array([mean]), np.array([variance]))[0, 1] == pytest.approx(
        expected, abs=1e-9
    )
    by_points = mean_softmax(np.array([[0, mean]]), np.diag([0, variance])[None])
    assert by_points[0, 1] == pytest.approx(expected, abs=2e-3)


def test_the_corrected_mean_is_nearer_the_true_posterior():
    x, kernel = np.array([-3.0, -2, -1, 1, 2, 3]), K.RBF(4.0, 400.0)
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(6), kernel(x), 200_000)
    fits = expit(draws * np.sign(x))
    truth = np.average(fits, axis=0, weights=fits.prod(axis=1))
    models = (
        GPC(kernel, optimize=False, correct_mean=flag).fit(x, x > 0) for flag in (False, True)
    )
    plain, corrected = (abs(m.predict_proba(x).max(axis=1) - truth).max() for m in models)
    assert corrected < 0.03 < 0.1 < plain


def test_classes_that_separate_get_firm_probabilities(table):
    data = table("penguins").dropna()
    model, new = GPC(ignore=["year"]).fit(data[::3], "species"), data[1::3]
    assert model.mean_corrected_
    assert log_loss(new.species, model.predict_proba(new)) < 0.1
    assert_array_equal(restored(model).predict_proba(new), model.predict_proba(new))
    assert "3 classes" in model.summary()


def test_a_held_kernel_and_overlapping_classes_get_plain_laplace():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    y = rng.random(40) < expit(3 * (np.sin(2 * X[:, 0]) + X[:, 1]))
    assert not GPC().fit(X, y).mean_corrected_
    kernel = K.RBF(4.0, 400.0, fixed=("variance", "length_scale"))
    assert not GPC(kernel).fit(X, X[:, 0] > 0).mean_corrected_


def test_pima(table):
    known, new = table("pima_train"), table("pima_test")
    model = GPC().fit(known, known.columns[-1])
    assert log_loss(new.iloc[:, -1], model.predict_proba(new)) < 0.47
    assert abs(model.log_marginal_likelihood(eval_gradient=True)[1]).max() < 0.05


def test_units_do_not_matter_in_a_large_fit():
    X, y = classes(2, 500)
    moved = X * [1e-9, 1, 1e9] + [0, 1e8, 0]
    assert_allclose(
        GPC().fit(moved, y).predict_proba(moved), GPC().fit(X, y).predict_proba(X), atol=1e-3
    )


def test_refusals():
    with pytest.raises(ValueError, match="one class"):
        GPC().fit([1, 2], ["a", "a"])
    with pytest.raises(lt.TooLargeError, match="2 classes on 1,000,000 rows"):
        GPC().fit(np.zeros(10**6), np.arange(10**6) % 2)
