"""A real cluster on loopback, with worker processes."""

import gc
import platform

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, futures_of, wait

import latently as lt
from latently._core.partitioned.partitions import partitions_of
from latently.inference.climb import Climb
from latently.inference.lloyd_elsewhere import Elsewhere
from tests.partitioned.cases import (
    as_dask,
    assert_same_parameters,
    clusters,
    fit,
    mixed_frame,
    visits,
)

PLAIN = {"max_iter": 3, "tol": 0, "accelerate": False, "random_state": 0, "n_init": 1}


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_models_equal_their_fits_in_memory(client):
    rows, order = visits(), {"sequence_ids": "who", "times": "day"}
    for model, X, arguments in [
        (lt.Mixture(2, **PLAIN), mixed_frame(), {}),
        (lt.KMeans(3, random_state=0), clusters(), {}),
        (lt.HiddenMarkovModel(2, **PLAIN), rows[["who", "day", "x"]], order),
        (lt.StateSpaceModel(1, **PLAIN), rows[["who", "day", "walk"]], order),
        (lt.BayesianNetwork([("town", "grade")], **PLAIN), mixed_frame()[["town", "grade"]], {}),
    ]:
        assert_same_parameters(fit(model, as_dask(X), **arguments), fit(model, X, **arguments))


def test_predictions_are_computed_on_the_cluster(client):
    X = clusters()
    model = lt.GaussianMixture(3, random_state=0).fit(X)
    lazy = model.predict(as_dask(X).persist())
    gc.collect()  # nothing but the result now refers to the persisted chunks
    client.submit(int).result()
    np.testing.assert_array_equal(lazy.compute(), model.predict(X))


def test_the_rows_stay_on_the_workers(client, monkeypatch):
    X = da.random.default_rng(0).normal(size=(1_000_000, 4), chunks=(250_000, 4))
    moved, compute = [], dask.compute

    def counted(*tasks):
        results = compute(*tasks)
        graphs = [dict(task.__dask_graph__()) for task in tasks]
        moved.append(len(cloudpickle.dumps((graphs, results))))
        return results

    monkeypatch.setattr(dask, "compute", counted)
    fit(lt.GaussianMixture(2, **PLAIN), X)
    assert sum(moved) < X.nbytes / 50
    assert moved[-1] < 50_000


def test_a_worker_that_ends_in_mid_fit_changes_nothing(client, monkeypatch):
    X, model = clusters(), lt.GaussianMixture(3, **PLAIN)
    expected, step, ended = fit(model, X), Climb._step, []

    def step_and_end_a_worker(self, *args, **options):
        if len(self.history) == 2:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))
            ended.append(holder)
            client.restart_workers([holder[0]])
        step(self, *args, **options)

    monkeypatch.setattr(Climb, "_step", step_and_end_a_worker)
    assert_same_parameters(fit(model, as_dask(X)), expected)
    assert len(ended) == 1
    assert ended[0][1], "the worker held no partition"
    assert ended[0][0] not in client.scheduler_info()["workers"]


def test_k_means_makes_a_lost_worker_s_bounds_again(client, monkeypatch):
    X, weights = 1e8 + np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) % 3
    model = lt.KMeans(6, init=np.vstack([X[:5], [0, 0]]), tol=1e-2)
    move, moves = Elsewhere.move, []

    def move_and_end_a_worker(self):
        moves.append(move(self))
        if len(moves) == 3:
            holder, _ = max(client.has_what().items(), key=lambda item: len(item[1]))
            client.restart_workers([holder])
        return moves[-1]

    monkeypatch.setattr(Elsewhere, "move", move_and_end_a_worker)
    parted, whole = (fit(model, rows, sample_weight=weights) for rows in (as_dask(X), X))
    assert parted.n_iter_ == whole.n_iter_ > 4
    np.testing.assert_allclose(parted.cluster_centers_, whole.cluster_centers_, rtol=1e-14)


def test_the_scheduler_knows_the_size_of_what_is_kept(client):
    kept = partitions_of(da.zeros((40, 2), chunks=(10, 2))).keep(4_000_000)
    wait(kept)
    sizes = client.nbytes([future.key for future in futures_of(kept)], summary=False)
    assert [size // 1000 for size in sizes.values()] == [1000] * 4


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_workers_reuse_memory_within_our_tasks_alone(client):
    def page_faults(_):
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(2**17)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    ours = partitions_of(da.zeros(4, chunks=1)).collect(page_faults)
    assert 10 * max(ours) < min(client.gather(client.map(page_faults, range(4))))
