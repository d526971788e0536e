"""Saved models beside joblib's pickles of the same fit in scikit-learn."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import sklearn.decomposition
import sklearn.linear_model
import sklearn.mixture
import sklearn.neural_network

import latently as lt
from benchmarks.corners.corner import Corner
from benchmarks.data import blobs, size
from benchmarks.harness import close

IN_A_CALL = {"call": lambda X: X}


def corners(name, peers, X, y=None, **settings):
    """The peer is the class of that name in the module `peers`."""
    ours, theirs = (getattr(module, name)(**settings).fit(X, y) for module in (lt, peers))
    shape = f"{name} of {size(X)}"

    def corner(method, call, peer, check):
        setups = {"joblib": lambda _: peer}
        return Corner("Saved models", method, shape, X, lambda _: call, setups, check, IN_A_CALL)

    def answer(model):
        return (model.transform if name == "PCA" else model.predict)(X[:20])

    def both_are_back(*loaded):
        for model, before in zip(loaded, (ours, theirs), strict=True):
            close(1e-9, 1e-12)(answer(model), answer(before))

    with tempfile.TemporaryDirectory() as folder:
        own, pickled = Path(folder, "model.ltm"), Path(folder, "model.joblib")
        saves = (lambda: lt.save(ours, own), lambda: joblib.dump(theirs, pickled))
        loads = (lambda: lt.load(own), lambda: joblib.load(pickled))
        for save in saves:
            save()
        yield corner("save", *saves, lambda *_: both_are_back(*(load() for load in loads)))
        yield corner("load", *loads, both_are_back)


def small():
    X = blobs(200, 7, 4)
    yield from corners("GaussianMixture", sklearn.mixture, X, n_components=4, n_init=1)
    yield from corners("LogisticRegression", sklearn.linear_model, X, X[:, 0] > X[:, 1])
    yield from corners("MLPRegressor", sklearn.neural_network, X, X[:, 0], max_iter=2)


def middle():
    X = blobs(3000, 60, 8)
    yield from corners("GaussianMixture", sklearn.mixture, X, n_components=8, n_init=1)


def large():
    X = np.random.default_rng(0).normal(size=(1000, 1000))
    wide = {"hidden_layer_sizes": (2000, 2000), "batch_size": 1000, "max_iter": 1}
    yield from corners("MLPRegressor", sklearn.neural_network, X, X[:, 0], **wide)
    yield from corners("PCA", sklearn.decomposition, X.reshape(200, -1), n_components=100)
