"""The discriminants and naive Bayes beside scikit-learn's, and decisions."""

from functools import partial

import numpy as np
import sklearn.discriminant_analysis as peers
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

import latently as lt
from benchmarks.classify import LDA, QDA, classes
from benchmarks.corners.corner import AS_GIVEN, Corner
from benchmarks.corners.linear import FITTED_ROWS, JUDGED_ROWS, Supervised, nearly_all_close
from benchmarks.data import size
from benchmarks.harness import close

NAIVE_BAYES = partial(lt.GenerativeClassifier, lt.Gaussian("diag"))
RIVALS = {
    LDA: {s: partial(peers.LinearDiscriminantAnalysis, s) for s in ("eigen", "lsqr")},
    QDA: {"eigen": partial(peers.QuadraticDiscriminantAnalysis, solver="eigen")},
    NAIVE_BAYES: {"": partial(GaussianNB, var_smoothing=0)},
}


def same_predictions(X):
    return lambda *models: nearly_all_close(*(model.predict(X[:JUDGED_ROWS]) for model in models))


def same_odds(*scores):
    """The scores of several classes are settled only up to a number a row."""
    nearly_all_close(*(s if s.ndim == 1 else s - s[:, :1] for s in scores))


def same_axes(*scores):
    close(1e-6)(abs(np.corrcoef(*(s[:JUDGED_ROWS, 0] for s in scores))[0, 1]), 1)


def densities(rows, y):
    agree = same_predictions(rows.X)
    for ours, theirs in RIVALS.items():
        is_naive, use = ours is NAIVE_BAYES, partial(rows.use, ours, theirs, y, nearly_all_close)
        yield rows.fit(ours, theirs, y, agree)
        yield rows.partial_fit(ours, theirs if is_naive else {}, y, agree, classes=np.unique(y))
        yield from map(use, ["predict", "predict_proba", "predict_log_proba"])
        yield use("score", y)
        yield rows.use(ours, {} if is_naive else theirs, y, same_odds, "decision_function")
        yield rows.use(ours, {}, y, None, "score_samples")
        yield rows.use(ours, {}, y, None, "bic", y)
        yield rows.without_rows(ours, y, "sample", len(y))
        yield rows.without_rows(ours, y, "summary")
    yield rows.use(LDA, RIVALS[LDA], y, same_axes, "transform")


def counts(n_rows, n_columns, count):
    """Naive Bayes with Laplace's smoothing."""
    rng = np.random.default_rng(0)
    y = rng.permutation(n_rows) % count
    X = rng.poisson(rng.gamma(0.3, size=(count, n_columns))[y]).astype(float)
    for family, peer, given in (
        (lt.Multinomial(prior=lt.Dirichlet(2.0)), MultinomialNB, X),
        (lt.Bernoulli(prior=lt.Beta(2, 2)), partial(BernoulliNB, binarize=None), X.clip(max=1)),
    ):
        rows = Supervised(given, f", {count} classes, {type(family).__name__}")
        ours = partial(lt.GenerativeClassifier, family)
        yield rows.fit(ours, {"": peer}, y, same_predictions(given))
        yield rows.use(ours, {"": peer}, y, nearly_all_close, "predict_proba")


def least_squares(rows, y):
    ours, theirs = partial(lt.LeastSquaresClassifier, 1.0), {"": RidgeClassifier}
    use = partial(rows.use, ours, theirs, y, nearly_all_close)
    yield rows.fit(ours, theirs, y, same_predictions(rows.X))
    yield rows.partial_fit(ours, {}, y, classes=np.unique(y))
    yield use("predict")
    yield use("score", y)
    yield rows.use(ours, theirs, y, same_axes, "decision_function")


def gaps(X, y):
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.03, np.nan, X)
    rows = Supervised(X, ", 3% missing")
    for ours in RIVALS:
        yield rows.fit(ours, {}, y, None)
        yield rows.use(ours, {}, y, None, "predict_proba")
        yield rows.use(ours, {}, y, None, "impute")


def decisions(X, y):
    chances = LDA().fit(X[:FITTED_ROWS], y[:FITTED_ROWS]).predict_proba(X)
    calls = {"decide": lt.decide, "best_point": partial(lt.best_point, loss="absolute")}
    for name, call in calls.items():
        setup = partial(partial, call)
        yield Corner(name, "call", size(chances), chances, setup, interfaces=AS_GIVEN)


def corners(X, y):
    rows = Supervised(X, f", {y.max() + 1} classes")
    yield from densities(rows, y)
    yield from least_squares(rows, y)
    yield from gaps(X, y)
    yield from decisions(X, y)


def small():
    yield from corners(*classes(200, 7, 3))
    yield from counts(200, 40, 3)


def middle():
    yield from corners(*classes(4000, 30, 4))
    yield from corners(*classes(12_000, 24, 60))
    yield from counts(8000, 600, 6)
    X, y = classes(5000, 700, 8)
    rows = Supervised(X, ", 8 classes")
    yield next(least_squares(rows, y))
    yield rows.fit(NAIVE_BAYES, RIVALS[NAIVE_BAYES], y, same_predictions(X))


def large():
    yield from corners(*classes(5_000_000, 8, 3))
    yield from counts(500_000, 200, 12)
    X, y = classes(5_000_000, 50, 2)
    rows = Supervised(X, ", 2 classes")
    yield from (rows.fit(ours, RIVALS[ours], y, same_predictions(X)) for ours in (LDA, QDA))
