"""PCA and factor analysis beside scikit-learn's, in each of its solvers that may be fastest."""

import numpy as np
import pandas as pd
import sklearn.decomposition as peer

import latently as lt
from benchmarks.data import size
from benchmarks.harness import Workload, at_least, close

_SETUP = "X = np.random.randn(9000, 2) @ np.random.randn(2, 8) + np.random.randn(9000, 8)"
FIRST_CALLS = {
    "PCA": (f"{_SETUP}; model = lt.PCA(2)", "model.fit_transform(X)"),
    "FactorAnalysis, gaps": (
        f"{_SETUP}; X[::7, 0] = np.nan; model = lt.FactorAnalysis(2)",
        "model.fit_transform(X)",
    ),
}


def factors(n_rows, n_columns, count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * rng.uniform(0.5, 1.5, n_columns)
    return X + rng.normal(size=(n_rows, count)) @ rng.normal(size=(count, n_columns))


def pca(X, count, solvers=("covariance_eigh",), target=None, container=np.asarray):
    data, note = container(X), ", pandas" * (container is pd.DataFrame)

    def variances(model):
        return lambda: model.fit(data).explained_variance_

    return Workload(
        f"PCA, {X.dtype}, {size(X)}, {count or 'all'} components{note}",
        variances(lt.PCA(count)),
        {f"scikit-learn {s}": variances(peer.PCA(count, svd_solver=s)) for s in solvers},
        close(1e-3 if X.dtype == np.float32 else 1e-6, 1e-9),
        target,
    )


def factor_analysis(X, count, target=None):
    """Each side's default settings. Ours must end at least as high."""
    return Workload(
        f"factor analysis, {size(X)}, {count} factors",
        lambda: lt.FactorAnalysis(count).fit(X),
        {"scikit-learn": lambda: peer.FactorAnalysis(count).fit(X)},
        lambda ours, theirs: at_least(1e-12)(ours.score(X), theirs.score(X)),
        target,
    )


def use(name, X, count):
    ours, theirs = getattr(lt, name)(count).fit(X), getattr(peer, name)(count).fit(X)
    if name == "FactorAnalysis":
        values = {key: getattr(theirs, f"{key}_") for key in ours.parameters_}
        ours = lt.FactorAnalysis.from_params(**values)
    for method in ("transform", "score_samples"):
        yield Workload(
            f"{name} {method}, {size(X)}",
            lambda method=method: getattr(ours, method)(X),
            {"scikit-learn": lambda method=method: getattr(theirs, method)(X)},
            close(1e-6, 1e-6),
        )


def workloads():
    large, small, wide = factors(500_000, 100, 10), factors(200, 9, 3), factors(200, 10_000, 10)
    middling, partial = large[:100_000], ("randomized", "arpack")
    yield pca(large, 10, target=2)
    yield factor_analysis(middling, 10, 50)
    yield pca(large.astype(np.float32), 10)
    yield pca(middling, 10, container=pd.DataFrame)
    yield pca(small, 3, ("covariance_eigh", "full"))
    yield pca(wide, 10, partial)
    yield pca(wide, None, ("full",))
    yield pca(factors(5000, 2000, 10), 10, partial)
    yield factor_analysis(small, 3)
    yield factor_analysis(factors(100, 2000, 5), 5)
    yield factor_analysis(factors(3000, 400, 10), 10)
    for name in ("PCA", "FactorAnalysis"):
        yield from use(name, middling, 10)
        yield from use(name, small, 3)
