"""K-means beside scikit-learn's."""

from functools import partial

import numpy as np
import sklearn.cluster

import latently as lt
from benchmarks.corners.corner import Corner, calling, fitting
from benchmarks.data import blobs, size
from benchmarks.harness import at_least, close


def corners(X, count, steps):
    def corner(method, setup, check):
        ours, peer = setup(lt.KMeans), setup(sklearn.cluster.KMeans)
        shape = f"{size(X)}, K={count}, {X.dtype}"
        return Corner("KMeans", method, shape, X, ours, {"scikit-learn": peer}, check)

    def default(kind):
        return fitting(partial(kind, count, random_state=0), answer=lambda model: -model.inertia_)

    def from_start(kind):
        make = partial(kind, count, init=X[:count], max_iter=steps, tol=0)
        return fitting(make, answer=lambda model: model.inertia_)

    def after_fit(method, kind):
        model = kind(count, init=X[:count], max_iter=1)
        return calling(lambda X: model.fit(X[:1000]), method)

    def nearly_all_equal(ours, theirs):
        assert np.mean(ours == theirs) > 0.9999

    yield corner("fit", default, at_least(0.01))
    yield corner(f"fit, {steps} steps", from_start, close(1e-2))
    yield corner("predict", partial(after_fit, "predict"), nearly_all_equal)
    yield corner("transform", partial(after_fit, "transform"), close(1e-3, 1e-2))
    yield corner("score", partial(after_fit, "score"), close(1e-2))


def small():
    yield from corners(blobs(200, 7, 4), 4, steps=5)
    yield from corners(blobs(200, 300, 3), 3, steps=5)


def middle():
    yield from corners(blobs(4000, 7, 4), 4, steps=5)
    yield from corners(blobs(15_000, 60, 9), 9, steps=5)
    yield from corners(blobs(15_000, 32, 2000, spread=1.0), 256, steps=5)
    yield next(corners(blobs(12_000, 8, 30, spread=1.0), 1500, steps=5))


def large():
    yield from corners(blobs(10_000_000, 6, 12).astype(np.float32), 12, steps=10)
    yield from corners(blobs(2_000_000, 48, 40).astype(np.float32), 40, steps=10)
