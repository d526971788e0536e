"""The perceptron and the multilayer networks beside scikit-learn's."""

from functools import partial

import numpy as np
from sklearn import linear_model, neural_network

import latently as lt
from benchmarks.corners.linear import JUDGED_ROWS, Supervised
from benchmarks.neural import RATE, labelled, words


def as_good(X, y, slack=0.05):
    """The two sides draw different starts and orders, so their scores are compared."""

    def check(*models):
        ours, theirs = (model.score(X[:JUDGED_ROWS], y[:JUDGED_ROWS]) for model in models)
        assert ours >= theirs - slack, f"our score is {ours}, and the peer's {theirs}"

    return check


def same_steps(ours, theirs):
    """After one pass in another order, a score is a matter of luck."""
    assert ours.t_ == theirs.t_


def same_shape(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)


def rivals(name, **given):
    peer = getattr(linear_model if name == "Perceptron" else neural_network, name)
    given |= {"random_state": 0}
    return partial(getattr(lt, name), **given), {"": partial(peer, **given)}


def methods(rows, y, pair, names, **first):
    yield rows.partial_fit(*pair, y, same_steps, **first)
    for name in names:
        yield rows.use(*pair, y, same_shape, name)
    yield rows.use(*pair, y, same_shape, "score", y)


def perceptron(rows, y):
    pair = rivals("Perceptron", max_iter=3, tol=None)
    yield rows.fit(*pair, y, as_good(rows.X, y, 0.1), "fit, 3 passes")
    yield from methods(rows, y, pair, ["predict", "decision_function"], classes=np.unique(y))


def networks(rows, labels, n_epochs):
    given = {"hidden_layer_sizes": 48, "learning_rate_init": RATE, "max_iter": n_epochs}
    numbers = np.sin(rows.X[:, 0]) + rows.X[:, 1]
    classifier = ["predict", "predict_proba", "predict_log_proba"], {"classes": np.unique(labels)}
    for name, y, (names, first) in [
        ("MLPClassifier", labels, classifier),
        ("MLPRegressor", numbers, (["predict"], {})),
    ]:
        pair = rivals(name, **given)
        yield rows.fit(*pair, y, as_good(rows.X, y, 0.1), f"fit, max_iter={n_epochs}")
        yield from methods(rows, y, pair, names, **first)


def small():
    X, y = labelled(200, 7, 3)
    rows = Supervised(X, ", 3 classes")
    yield from perceptron(rows, y)
    yield from networks(rows, y, 100)
    ours, theirs = rivals("Perceptron")
    yield rows.fit(ours, theirs, y, as_good(X, y), "fit, with 40 times the peer's patience")
    yield rows.fit(ours, rivals("Perceptron", n_iter_no_change=200)[1], y, as_good(X, y, 0.1))
    for name, target in [("MLPClassifier", y), ("MLPRegressor", X[:, 0] ** 2)]:
        yield rows.fit(*rivals(name), target, as_good(X, target))
    yield rows.fit(*rivals("MLPClassifier", solver="lbfgs"), y, as_good(X, y), "fit, L-BFGS")
    X, y = words(200, 1000)
    yield from perceptron(Supervised(X, ", sparse"), y)


def middle():
    X, y = labelled(6000, 20, 3)
    rows = Supervised(X, ", 3 classes")
    yield from perceptron(rows, y)
    yield from networks(rows, y, 5)
    X, y = words(6000, 5000)
    yield from perceptron(Supervised(X, ", sparse"), y)


def large():
    X, y = labelled(5_000_000, 12)
    yield from perceptron(Supervised(X), y)
    X, y = labelled(1_000_000, 30, 3)
    yield from networks(Supervised(X, ", 3 classes"), y, 1)
    X, y = words(400_000, 50_000)
    yield from perceptron(Supervised(X, ", sparse"), y)
