"""What travels to Dask's workers and back does not grow with the data."""

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import latently as lt
from latently._core.partitioned.on_dask import DaskPartitions
from tests.partitioned.cases import as_dask, clusters, fit

PLAIN = {"max_iter": 1, "tol": 0, "random_state": 0, "n_init": 1}
BY_ID = {"sequence_ids": "who"}


@pytest.fixture
def largest(monkeypatch):
    """The bytes of the largest function sent, and of the largest result, while some work runs."""

    def measure(work):
        functions, back = {}, [0]
        with_tasks, compute = DaskPartitions._with_tasks, dask.compute

        def sending(partitions, function, *arguments):
            functions[id(function)] = function
            return with_tasks(partitions, function, *arguments)

        def receiving(partitions):
            (results,) = compute(partitions, scheduler="sync")
            back.extend(len(cloudpickle.dumps(result)) for result in results)
            return (results,)

        with monkeypatch.context() as patch:
            patch.setattr(DaskPartitions, "_with_tasks", sending)
            patch.setattr(dask, "compute", receiving)
            work()
        return max(len(cloudpickle.dumps(function)) for function in functions.values()), max(back)

    return measure


def rows(n_partitions, names):
    n_rows, rng = 40_000 * n_partitions, np.random.default_rng(0)
    frame = pd.DataFrame({"who": np.arange(n_rows) // 2000, "x": rng.normal(size=n_rows)})
    frame["y"], frame["kind"] = rng.normal(size=n_rows), rng.integers(2, size=n_rows)
    return dd.from_pandas(frame[names], npartitions=n_partitions)


@pytest.mark.parametrize(
    ("model", "names", "arguments"),
    [
        (lt.Mixture(2, **PLAIN), ["x", "kind"], {}),
        (lt.KMeans(2, **PLAIN), ["x"], {}),
        (lt.HiddenMarkovModel(2, **PLAIN), ["who", "x"], BY_ID),
        (lt.StateSpaceModel(1, **PLAIN), ["who", "x"], BY_ID),
        (lt.BayesianNetwork([("z", "kind")], hidden={"z": 2}, **PLAIN), ["kind"], {}),
        (lt.PCA(1), ["x", "y"], {}),
        (lt.Ridge(), ["x", "y"], {"y": "y"}),
        (lt.LogisticRegression(), ["x", "kind"], {"y": "kind"}),
        (lt.GenerativeClassifier(), ["x", "kind"], {"y": "kind"}),
    ],
)
def test_a_fit(largest, model, names, arguments):
    few, many = (largest(lambda n=n: fit(model, rows(n, names), **arguments)) for n in (2, 6))
    assert many[0] <= few[0] + 4 < 20_000
    assert many[1] <= 1.1 * few[1]


def test_predictions_leave_the_labels_of_the_fit_behind(largest):
    X = pd.DataFrame(clusters())
    model = lt.KMeans(3, random_state=0).fit(X)
    assert largest(lambda: model.predict(dd.from_pandas(X, npartitions=2)))[0] < 10_000
    assert len(model.labels_) == len(X)


def test_the_callers_tasks_reach_the_scheduler_as_they_are():
    """A key that stands for one task in one pass, and another in the next, can deadlock it."""
    frame, graphs = rows(2, ["x", "y"]), []

    def get(graph, keys, **options):
        graphs.append(dict(graph.__dask_graph__()))
        return dask.get(graphs[-1], keys, **options)

    with dask.config.set(scheduler=get):
        lt.Gaussian().fit(frame)
    theirs = frame.to_delayed()[0].dask
    assert {key: type(graphs[0][key]) for key in theirs} == {k: type(t) for k, t in theirs.items()}


def test_a_lazy_result_can_be_fitted_in_turn():
    X = clusters()
    reducer = lt.PCA(2).fit(X)
    found = lt.Gaussian().fit(2 * reducer.transform(as_dask(X))).covariances_[0]
    np.testing.assert_allclose(found, np.cov(2 * reducer.transform(X).T, ddof=0), atol=1e-9)
