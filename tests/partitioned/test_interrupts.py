"""Ctrl-C in the middle of a fit."""

import signal
import threading

import numpy as np
import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_info

import latently as lt
from latently._core.workers import Workers
from tests.partitioned.cases import as_chunks, as_dask, clusters

X = clusters(40_000) - 1e6
MODELS = {
    "mixture": (lt.GaussianMixture(3, random_state=0, n_jobs=2), X),
    "kmeans": (lt.KMeans(3, random_state=0), X),
    "hmm": (lt.HiddenMarkovModel(2, random_state=0), X[:20_000]),
    "state-space": (lt.StateSpaceModel(1, random_state=0), X[:300, :1].cumsum(axis=0)),
    "network": (lt.BayesianNetwork(), np.where(X > 5, np.nan, X > 1)[:2000]),
}


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("name", "spread"),
    [*((name, np.asarray) for name in MODELS), ("mixture", as_chunks), ("mixture", as_dask)],
)
def test_an_earlier_fit_stays_whole(name, spread, monkeypatch):
    model, data = MODELS[name]
    model = clone(model).fit(data[: len(data) // 2])
    before, blas, fold, calls = dict(vars(model)), threadpool_info(), Workers.fold, []
    at_work = set()

    def interrupted(self, function, items, *merge):
        def visit(item):
            calls.append(item)
            at_work.add(thread := threading.current_thread().name)
            try:
                if len(calls) == 4:
                    signal.raise_signal(signal.SIGINT)
                return function(item)
            finally:
                at_work.discard(thread)

        return fold(self, visit, items, *merge)

    monkeypatch.setattr(Workers, "fold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(spread(data))
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    assert not any(thread.startswith("latently") for thread in tuple(at_work))
    assert spread is as_dask or threadpool_info() == blas  # Dask's tasks end in their own time
