"""The perceptron and multilayer networks beside scikit-learn's, and the networks beside PyTorch."""

from itertools import pairwise

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn import linear_model, neural_network

import latently as lt
from benchmarks.data import size
from benchmarks.harness import Workload, close

_SETUP = "X = np.random.randn(300, 3); y = X.argmax(axis=1); model = lt.{}()"
FIRST_CALLS = {
    name: (_SETUP.format(name), "model.fit(X, y)")
    for name in ("Perceptron", "MLPClassifier", "MLPRegressor")
}
BATCH, RATE, JUDGED_ROWS = 200, 1e-3, 2000


def labelled(n_rows, n_columns, n_classes=2, dtype=np.float64):
    """Unit Gaussian features, and the class with the highest noisy linear score."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / n_columns**0.5
    return X.astype(dtype, copy=False), (scores + 0.2 * rng.normal(size=scores.shape)).argmax(
        axis=1
    )


def as_accurate(X, y, slack):
    """The two sides draw different starts and orders, so their predictors are compared."""

    def check(*predictors):
        ours, theirs = (np.mean(p(X[:JUDGED_ROWS]) == y[:JUDGED_ROWS]) for p in predictors)
        assert ours >= theirs - slack, f"our accuracy is {ours}, and the peer's {theirs}"

    return check


def perceptron(X, y, target=None, note="", container=np.asarray):
    given, data = {"max_iter": 5, "tol": None}, container(X)
    shape = size(np.broadcast_to(0, X.shape))  # a sparse array has no len
    return Workload(
        f"perceptron, {shape}, {y.max() + 1} classes, 5 passes{note}",
        lambda: lt.Perceptron(**given).fit(data, y).predict,
        {"scikit-learn": lambda: linear_model.Perceptron(**given).fit(data, y).predict},
        as_accurate(X, y, 0.05),
        target,
    )


def words(n_rows, n_columns, n_stored=40):
    """Like counts of words: a few columns are common, and most are rare."""
    rng = np.random.default_rng(0)
    columns = (n_columns * rng.random(n_rows * n_stored) ** 3).astype(np.int32)
    rows = np.arange(n_rows, dtype=np.int32).repeat(n_stored)
    X = scipy.sparse.csr_array((rng.random(len(rows)), (rows, columns)), (n_rows, n_columns))
    return X, (X @ rng.normal(size=(n_columns, 2))).argmax(axis=1)


def perceptron_in_order(X, y):
    given = {"max_iter": 5, "tol": None, "shuffle": False}
    return Workload(
        f"perceptron, {size(X)}, 5 passes in order",
        lambda: lt.Perceptron(**given).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.Perceptron(**given).fit(X, y).coef_},
        close(1e-9),
    )


def with_torch(X, y, hidden, epochs, activation):
    """The leanest usual loop: tensors indexed by a permutation, and fused Adam."""
    rows, classes = torch.from_numpy(X), torch.from_numpy(y)
    bend = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[activation]
    sizes = [X.shape[1], *hidden, int(y.max()) + 1]
    layers = [torch.nn.Linear(*pair, dtype=rows.dtype) for pair in pairwise(sizes)]
    network = torch.nn.Sequential(*[part for layer in layers for part in (layer, bend())][:-1])
    adam = torch.optim.Adam(network.parameters(), RATE, weight_decay=1e-4 / BATCH, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(BATCH):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(network(rows[batch]), classes[batch]).backward()
            adam.step()
    return lambda new: network(torch.from_numpy(new)).argmax(dim=1).numpy()


def network(X, y, hidden, epochs, targets=(None, None), activation="relu"):
    """A row for each peer, since each has a target of its own."""
    given = {"hidden_layer_sizes": hidden, "activation": activation, "max_iter": epochs}
    given |= {"learning_rate_init": RATE, "n_iter_no_change": epochs, "random_state": 0}
    peers = {
        "scikit-learn": lambda: neural_network.MLPClassifier(**given).fit(X, y).predict,
        "PyTorch": lambda: with_torch(X, y, hidden, epochs, activation),
    }
    shape = f"{' + '.join(map(str, hidden))} {activation}, {X.dtype}, {size(X)}"
    for (name, peer), target in zip(peers.items(), targets, strict=True):
        yield Workload(
            f"MLP, {shape}, {y.max() + 1} classes, {epochs} passes, beside {name}",
            lambda: lt.MLPClassifier(**given).fit(X, y).predict,
            {name: peer},
            as_accurate(X, y, 0.02),
            target,
        )


def predictions(X, y):
    """From the same weights."""
    given = {"max_iter": 1, "random_state": 0}
    some = X[:1000], y[:1000]
    ours = lt.MLPClassifier(standardize=False, **given).fit(*some)
    peer = neural_network.MLPClassifier(**given).fit(*some)
    ours.coefs_, ours.intercepts_ = peer.coefs_, peer.intercepts_
    yield Workload(
        f"MLP predict_proba, {size(X)}",
        lambda: ours.predict_proba(X),
        {"scikit-learn": lambda: peer.predict_proba(X)},
        close(1e-9),
    )
    line, other = (m.Perceptron(shuffle=False, max_iter=1).fit(*some) for m in (lt, linear_model))
    yield Workload(
        f"perceptron predict, {size(X)}",
        lambda: line.predict(X),
        {"scikit-learn": lambda: other.predict(X)},
        np.testing.assert_array_equal,
    )


def workloads():
    large, small = labelled(500_000, 100), labelled(200, 4)
    X, y = (part[:100_000] for part in large)
    yield perceptron(*large, target=3)
    yield from network(X, y, (128,), 3, targets=(2, 1))
    yield perceptron_in_order(*large)
    yield perceptron(X, y, note=", pandas", container=pd.DataFrame)
    yield perceptron(*labelled(100_000, 50, 10))
    yield perceptron(*labelled(2000, 5000))
    yield perceptron(*small)
    yield perceptron(*words(40_000, 20_000), note=", sparse", container=scipy.sparse.csr_array)
    yield from network(X.astype(np.float32), y, (128,), 3)
    yield from network(*labelled(20_000, 20, 5), (64, 64), 5, activation="tanh")
    yield from network(*labelled(10_000, 784, 10, np.float32), (512, 256), 2)
    yield from network(*small, (100,), 200)
    yield from predictions(X, y)
    yield from predictions(*small)
