"""K-means beside scikit-learn's, in both of its algorithms."""

import numpy as np
import pandas as pd
import polars as pl
import sklearn.cluster

import latently as lt
from benchmarks.data import blobs, size
from benchmarks.harness import Workload, at_least, close

STEPS = 30
FIRST_CALLS = {"KMeans": ("X = np.random.randn(300, 3); model = lt.KMeans(3)", "model.fit(X)")}


def fixed_steps(X, count, target=None, note="", container=np.asarray):
    given = {"n_clusters": count, "init": X[:count], "max_iter": STEPS, "tol": 0}
    data = container(X)

    def answer(model):
        model.fit(data)
        return model.inertia_, model.n_iter_

    def peer(algorithm):
        return lambda: answer(sklearn.cluster.KMeans(**given, algorithm=algorithm))

    return Workload(
        f"{X.dtype}, {size(X)}, K={count}, {STEPS} steps{note}",
        lambda: answer(lt.KMeans(**given)),
        {"scikit-learn": peer("lloyd"), "scikit-learn Elkan": peer("elkan")},
        close(1e-3),
        target,
    )


def defaults(X, count):
    """Each side's default settings. Ours must end at least as low."""
    return Workload(
        f"default fit, {size(X)}, K={count}",
        lambda: -lt.KMeans(count, random_state=0).fit(X).inertia_,
        {"scikit-learn": lambda: -sklearn.cluster.KMeans(count, random_state=0).fit(X).inertia_},
        at_least(0.01),
    )


def methods(X, count, note="", container=np.asarray):
    given = {"n_clusters": count, "init": X[:count], "max_iter": 1}
    X = container(X)
    ours, peer = lt.KMeans(**given).fit(X), sklearn.cluster.KMeans(**given).fit(X)
    for method in ("predict", "transform", "score"):
        yield Workload(
            f"{method}, {size(X)}, K={count}{note}",
            lambda method=method: getattr(ours, method)(X),
            {"scikit-learn": lambda method=method: getattr(peer, method)(X)},
            close(1e-6, 1e-6),
        )


def workloads():
    narrow, wide = blobs(1_000_000, 8, 16), blobs(200_000, 64, 256)
    yield fixed_steps(narrow.astype(np.float32), 16, 2)
    yield fixed_steps(wide.astype(np.float32), 256, 2)
    yield fixed_steps(blobs(1_000_000, 8, 1).astype(np.float32), 16, note=", no clusters")
    yield fixed_steps(blobs(200_000, 64, 1).astype(np.float32), 256, note=", no clusters")
    yield fixed_steps(narrow, 16)
    yield fixed_steps(narrow, 16, note=", pandas", container=pd.DataFrame)
    yield fixed_steps(blobs(20_000, 500, 1), 10, note=", no clusters")
    yield fixed_steps(blobs(1000, 2, 3), 5)
    yield defaults(narrow, 16)
    yield defaults(wide, 256)
    yield defaults(blobs(1000, 2, 3), 3)
    yield defaults(blobs(3000, 1000, 4), 4)
    yield from methods(narrow, 16)
    yield from methods(blobs(100_000, 64, 64), 64)
    yield from methods(blobs(200, 4, 3), 3)
    yield from methods(blobs(200, 30, 3), 3, ", Polars", pl.DataFrame)
