"""Gaussian mixtures beside scikit-learn's."""

import numpy as np
import pandas as pd
import polars as pl
import sklearn.mixture

import latently as lt
from benchmarks.data import blobs, size, with_gaps
from benchmarks.harness import Workload, at_least, close

STEPS = 10
_TABLE = """
import pandas as pd
rng = np.random.default_rng(0)
X = np.where(rng.random((300, 3)) < 0.1, np.nan, rng.normal(size=(300, 3)))
X = pd.DataFrame(X).assign(label=rng.choice(["a", "b"], 300))
model = lt.Mixture(3)"""
FIRST_CALLS = {
    "GaussianMixture": (
        "X = np.random.randn(300, 3); model = lt.GaussianMixture(3)",
        "model.fit(X)",
    ),
    "Mixture, with text and gaps": (_TABLE, "model.fit(X)"),
}


def settings(X, count, covariance_type):
    """Ten plain steps from one start."""
    n_columns = X.shape[1]
    precisions = {
        "full": np.tile(np.eye(n_columns), (count, 1, 1)),
        "tied": np.eye(n_columns),
        "diag": np.ones((count, n_columns)),
        "spherical": np.ones(count),
    }
    return {
        "n_components": count,
        "covariance_type": covariance_type,
        "weights_init": np.full(count, 1 / count),
        "means_init": np.array(X[:count], dtype=float),
        "precisions_init": precisions[covariance_type],
        "max_iter": STEPS,
        "tol": 0,
        "reg_covar": 0,
    }


def fixed_steps(X, count, covariance_type, target=None, note="", container=np.asarray):
    given, data = settings(X, count, covariance_type), container(X)
    peer = sklearn.mixture.GaussianMixture(**given, init_params="random_from_data")
    return Workload(
        f"{covariance_type}, {size(X)}, K={count}, {STEPS} steps{note}",
        lambda: lt.GaussianMixture(**given, accelerate=False).fit(data).means_,
        {"scikit-learn": lambda: peer.fit(data).means_},
        close(0, 1e-7 if X.dtype == np.float64 else 1e-2),
        target,
    )


def gaps(X, count, target):
    """Against our own time on the complete data, since no peer takes gaps."""
    model = lt.GaussianMixture(**settings(X, count, "full"), accelerate=False)
    gappy = with_gaps(X, 0.1)
    return Workload(
        f"full, {size(X)}, K={count}, {STEPS} steps, 10% missing",
        lambda: model.fit(gappy).score(X[:5000]),
        {"ours": lambda: model.fit(X).score(X[:5000])},
        close(0.05),
        target,
    )


def defaults(X, count, covariance_type="full", note=""):
    """Each side's default settings. Ours must end at least as high."""
    head = X[:20_000]
    ours = lt.GaussianMixture(count, covariance_type, random_state=0)
    peer = sklearn.mixture.GaussianMixture(count, covariance_type=covariance_type, random_state=0)
    return Workload(
        f"default fit, {covariance_type}, {size(X)}, K={count}{note}",
        lambda: ours.fit(X).score(head),
        {"scikit-learn": lambda: peer.fit(X).score(head)},
        at_least(1e-4),
    )


def methods(X, count):
    given = settings(X[:20_000], count, "full")
    ours = lt.GaussianMixture(**given, accelerate=False).fit(X[:20_000])
    peer = sklearn.mixture.GaussianMixture(**given).fit(X[:20_000])
    for method in ("predict", "predict_proba", "score_samples"):
        yield Workload(
            f"{method}, full, {size(X)}, K={count}",
            lambda method=method: getattr(ours, method)(X),
            {"scikit-learn": lambda method=method: getattr(peer, method)(X)},
            close(1e-6, 1e-8),
        )
    yield Workload(
        f"sample, full, {size(X)}, K={count}",
        lambda: ours.sample(len(X))[0][:, 0].std(),
        {"scikit-learn": lambda: peer.sample(len(X))[0][:, 0].std()},
        close(10 / len(X) ** 0.5),
    )


def workloads():
    main = blobs(200_000, 16, 16)
    yield fixed_steps(main, 16, "full", 15)
    yield fixed_steps(main, 16, "diag", 10)
    yield fixed_steps(blobs(50_000, 64, 16), 16, "full", 6)
    yield fixed_steps(blobs(1000, 2, 3), 3, "full", 4)
    yield gaps(main, 16, 1 / 5)

    overlapping = blobs(200_000, 16, 16, spread=0.5)
    yield fixed_steps(overlapping, 16, "full", note=", overlapping")
    yield fixed_steps(overlapping, 16, "diag", note=", overlapping")
    yield fixed_steps(main, 16, "tied")
    yield fixed_steps(main, 16, "spherical")
    yield fixed_steps(main.astype(np.float32), 16, "diag", note=", float32")
    yield fixed_steps(main, 16, "diag", note=", pandas", container=pd.DataFrame)
    yield fixed_steps(main, 16, "diag", note=", Polars", container=pl.DataFrame)
    yield fixed_steps(blobs(1_000_000, 3, 5), 5, "full")
    yield fixed_steps(blobs(10_000, 200, 4), 4, "full")
    yield fixed_steps(blobs(20_000, 500, 10), 10, "diag")
    yield fixed_steps(blobs(50_000, 5, 100), 100, "full")

    yield defaults(main, 16)
    yield defaults(main, 16, "diag")
    yield defaults(overlapping, 16, note=", overlapping")
    yield defaults(blobs(50_000, 64, 16), 16)
    yield defaults(blobs(1_000_000, 3, 5), 5)
    yield defaults(blobs(20_000, 8, 6), 6)
    yield defaults(blobs(100_000, 8, 4), 8, note=", 4 clusters")
    yield defaults(blobs(1000, 2, 3), 3)
    yield defaults(blobs(600, 5, 3), 3)
    yield from methods(main, 16)
    yield from methods(blobs(300_000, 2, 2), 2)
    yield from methods(blobs(200, 4, 3), 3)
