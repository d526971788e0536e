"""Discriminant analysis and naive Bayes beside scikit-learn's, in each of its solvers."""

import numpy as np
import pandas as pd
import sklearn.discriminant_analysis as peer
import sklearn.linear_model
import sklearn.naive_bayes

import latently as lt
from benchmarks.data import size
from benchmarks.harness import Workload, close

LDA, QDA = lt.LinearDiscriminantAnalysis, lt.QuadraticDiscriminantAnalysis
_SETUP = "X = np.random.randn(9000, 4); y = np.arange(9000) % 3; model = lt.{}()"
FIRST_CALLS = {
    name: (_SETUP.format(name), "model.fit(X, y).predict_proba(X)")
    for name in (LDA.__name__, QDA.__name__, "GenerativeClassifier")
}


def classes(n_rows, n_columns, count):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n_rows) % count)
    means = rng.normal(size=(count, n_columns)) / n_columns**0.5
    return rng.normal(size=(n_rows, n_columns)) + means[y], y


def rivals(name, shrinkage=None):
    """Our model, and the peer's in each setting that may be its fastest."""
    if name == "LDA":
        solvers = ("lsqr", "eigen")
        theirs = {s: peer.LinearDiscriminantAnalysis(s, shrinkage) for s in solvers}
        return LDA(shrinkage=shrinkage), theirs
    if name == "QDA":
        return QDA(), {"eigen": peer.QuadraticDiscriminantAnalysis(solver="eigen")}
    if name.startswith("QDA"):
        return QDA(), {"svd": peer.QuadraticDiscriminantAnalysis()}
    if name == "naive Bayes":
        theirs = sklearn.naive_bayes.GaussianNB(var_smoothing=0)
        return lt.GenerativeClassifier(lt.Gaussian("diag")), {"": theirs}
    return lt.LeastSquaresClassifier(1.0), {"": sklearn.linear_model.RidgeClassifier()}


def fit(name, X, y, target=None, container=np.asarray, shrinkage=None):
    (ours, theirs), data = rivals(name, shrinkage), container(X)
    method = "decision_function" if name == "least squares" else "predict_proba"

    def check(*models):
        answers = [getattr(model, method)(data[:20]) for model in models]
        close(1e-6, 1e-9)(*answers)

    note = ", pandas" * (container is pd.DataFrame) + ", shrunk" * bool(shrinkage)
    return Workload(
        f"{name}, {size(X)}, {y.max() + 1} classes{note}",
        lambda: ours.fit(data, y),
        {f"scikit-learn {s}".strip(): lambda m=m: m.fit(data, y) for s, m in theirs.items()},
        check,
        target,
    )


def use(name, X, y):
    ours, theirs = rivals(name)
    ours, theirs = ours.fit(X, y), next(iter(theirs.values())).fit(X, y)
    for method in ("predict", "predict_proba"):
        yield Workload(
            f"{name} {method}, {size(X)}, {y.max() + 1} classes",
            lambda method=method: getattr(ours, method)(X),
            {"scikit-learn": lambda method=method: getattr(theirs, method)(X)},
            close(1e-6, 1e-9),
        )


def workloads():
    large, middling, small = classes(500_000, 100, 2), classes(100_000, 50, 5), classes(200, 4, 3)
    yield fit("LDA", *large, 5)
    yield fit("QDA", *large, 20)
    yield fit("QDA by the peer's default solver", *large)
    yield fit("least squares", *large)
    for name in ("LDA", "QDA", "naive Bayes"):
        yield fit(name, *middling)
        yield fit(name, *middling, container=pd.DataFrame)
        yield fit(name, *small)
        yield from use(name, *middling)
        yield from use(name, *small)
    yield fit("LDA", *classes(100_000, 50, 200))
    yield fit("LDA", *classes(1_000_000, 4, 3))
    yield fit("QDA", *classes(1_000_000, 4, 3))
    yield fit("LDA", *classes(200, 1000, 4), shrinkage=0.5)
    yield fit("QDA", *classes(6000, 500, 3))
