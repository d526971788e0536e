"""Frames whose text columns have many labels, beside scikit-learn's one-hot pipelines."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn import linear_model, neural_network
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import latently as lt
from benchmarks.corners.corner import FRAMES, Corner, calling, fitting
from benchmarks.corners.linear import JUDGED_ROWS, nearly_all_close
from benchmarks.corners.neural import same_shape
from benchmarks.data import size


def sales(n_rows, levels, n_classes=4):
    """Labels of which a few are common, five numbers, a target, and its classes."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(n_rows, 5))
    table, y = pd.DataFrame(numbers, columns=list("abcde")), numbers.sum(1)
    for place, count in enumerate(levels):
        codes = (count * rng.random(n_rows) ** 2).astype(int)
        table[f"{place} of {count}"] = pd.Categorical(codes).rename_categories("v{}".format)
        y += rng.normal(size=count)[codes]
    y += 0.5 * rng.normal(size=n_rows)
    return table, y, np.asarray(pd.qcut(y, n_classes, labels=False))


def corners(n_rows, levels):
    table, numbers, classes = sales(n_rows, levels)
    shape = f"{size(table)}, {sum(levels):,} labels"

    def pipeline(make, is_sparse):
        encoder = OneHotEncoder(sparse_output=is_sparse), list(table.columns[5:])
        return make_pipeline(make_column_transformer(encoder, remainder="passthrough"), make())

    def pair(name, peer, y, is_sparse=True, **settings):
        ours, theirs = partial(getattr(lt, name), **settings), partial(pipeline, peer, is_sparse)

        def as_good(*models):
            own, other = (model.score(table[:JUDGED_ROWS], y[:JUDGED_ROWS]) for model in models)
            assert own >= other - 0.03, f"our score is {own}, and the peer's {other}"

        fits = fitting(ours, y), {"scikit-learn": fitting(theirs, y)}
        yield Corner(name, "fit", shape, table, *fits, as_good, FRAMES)
        own, other = (
            calling(lambda X, make=make: make().fit(X, y), "predict") for make in (ours, theirs)
        )
        check = same_shape if settings else nearly_all_close  # a learner's order of rows is its own
        yield Corner(name, "predict", shape, table, own, {"scikit-learn": other}, check, FRAMES)

    yield from pair("LinearRegression", partial(linear_model.LinearRegression, tol=1e-12), numbers)
    yield from pair("Ridge", partial(linear_model.Ridge, tol=1e-11), numbers)
    yield from pair("BayesianRidge", linear_model.BayesianRidge, numbers, is_sparse=False)
    logistic = partial(linear_model.LogisticRegression, solver="newton-cg", tol=1e-8)
    yield from pair("LogisticRegression", logistic, classes)
    passes = {"max_iter": 10, "tol": None}
    yield from pair("Perceptron", partial(linear_model.Perceptron, **passes), classes, **passes)
    epochs = {"max_iter": 2, "learning_rate_init": 1e-3, "random_state": 0}
    yield from pair(
        "MLPClassifier", partial(neural_network.MLPClassifier, **epochs), classes, **epochs
    )


def small():
    yield from corners(200, [30, 6])


def middle():
    yield from corners(6000, [250, 40, 5])
    for corner in corners(5000, [10] * 300):
        if corner.model in ("Ridge", "LogisticRegression") and corner.method == "fit":
            yield corner


def large():
    yield from corners(60_000, [900, 300, 20])
