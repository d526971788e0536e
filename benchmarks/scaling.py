"""Streams and Dask beside threads: `python -m benchmarks.scaling [memory] [dask] [interrupts]`."""

import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd

import latently as lt
from benchmarks.data import blobs
from benchmarks.harness import duration, measure

PLAIN = {"max_iter": 10, "tol": 0, "accelerate": False}
# Pages of a mapped file belong to the system's cache, so only the process's own are counted.
_FIT_AND_REPORT = """
import sys, threading, time, numpy as np, latently as lt
def watch():
    while not time.sleep(0.01):
        own = next(line for line in open("/proc/self/status") if line.startswith("RssAnon"))
        peak[0] = max(peak[0], int(own.split()[1]) * 1024)
path, started, peak = sys.argv[1], time.perf_counter(), [0]
threading.Thread(target=watch, daemon=True).start()
X = lt.Chunks(path) if path.endswith("parquet") else np.load(path, mmap_mode="r")
model = lt.GaussianMixture(8, random_state=0).fit(X)
print(f"| {time.perf_counter() - started:.0f} s | {model.n_iter_}", end=" ")
print(f"| {peak[0] / 1e6:.0f} MB | {model.lower_bound_:.6f} |")
"""


def memory(n_files=32, n_rows=2**20, n_columns=16):
    """A default fit to 4.3 GB of rows, in a process of its own. Linux only."""
    print("| Source | Time | Steps | Peak memory | Log-likelihood a row |\n" + "|---" * 5 + "|")
    centres = 2 * np.random.default_rng(0).normal(size=(8, n_columns))
    with tempfile.TemporaryDirectory() as folder:
        files, array = Path(folder, "parquet"), Path(folder, "rows.npy")
        files.mkdir()
        mapped = np.lib.format.open_memmap(array, "w+", float, (n_files * n_rows, n_columns))
        for part, rng in enumerate(np.random.default_rng(1).spawn(n_files)):
            rows = rng.normal(size=(n_rows, n_columns)) + centres[rng.integers(8, size=n_rows)]
            mapped[part * n_rows : (part + 1) * n_rows] = rows
            frame = pd.DataFrame(rows).add_prefix("x")
            frame.to_parquet(files / f"{part}.parquet", row_group_size=2**17, use_dictionary=False)
        del mapped
        for path in (files, array):
            print(f"| {path.name} ", end="", flush=True)
            subprocess.run([sys.executable, "-c", _FIT_AND_REPORT, str(path)], check=True)


def _dask_cases():
    """Data on which a pass takes a fifth of a second or more. It needs 16 GB of memory."""
    X = blobs(20_000_000, 16, 16)
    start = lt.GaussianMixture(16, max_iter=1, n_init=1, random_state=0).fit(X[:5000]).parameters_
    yield "Mixture, 4M x 16, K=16", lt.GaussianMixture(16, init=start, **PLAIN), X[:4_000_000], ()
    yield "K-means, 20M x 16, K=16", lt.KMeans(16, init=X[:16].copy(), max_iter=10, tol=0), X, ()
    X = X[:10_000_000, :4].reshape(-1, 200, 4).copy()
    hidden = lt.HiddenMarkovModel(8, lt.Gaussian("diag"), n_init=1, random_state=0, **PLAIN)
    yield (
        "HMM, 50,000 of 200 x 4, K=8",
        hidden.set_params(init=hidden.fit(X[:50]).parameters_),
        X,
        (),
    )
    X = np.random.default_rng(0).normal(size=(6_000_000, 100))
    y = X[:, :10].sum(axis=1) + np.random.default_rng(1).logistic(size=len(X))
    yield "Logistic, 6M x 100", lt.LogisticRegression(), X, (y > 0,)
    yield "PCA, 6M x 100", lt.PCA(10), X, ()


def _on_threads():
    return {
        name: measure(partial(model.fit, X, *y), compiles=True).seconds
        for name, model, X, y in _dask_cases()
    }


def dask(n_partitions=8):
    """Two worker processes against two threads, on data that the workers hold already."""
    import dask as scheduler
    import dask.array as da
    from distributed import Client, wait

    compute, traffic = scheduler.compute, []

    def counted(partitions):
        results, graph = compute(partitions), partitions.__dask_graph__()
        sent = sum(len(cloudpickle.dumps(graph[key])) for key in partitions.__dask_keys__())
        traffic.append(sent + len(pickle.dumps(results)))
        return results

    # Before the cluster, which sets OMP_NUM_THREADS=1 in this process too.
    on_threads = _on_threads()
    print("| Fit | Threads | Dask | Overhead | Passes | kB a partition and step |")
    print("|---" * 6 + "|")
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        for name, model, X, y in _dask_cases():
            there = [
                da.concatenate(
                    [
                        da.from_delayed(client.scatter(part, hash=False), part.shape, part.dtype)
                        for part in np.array_split(values, n_partitions)
                    ]
                ).persist()
                for values in (X, *y)
            ]
            wait(there)
            away = measure(partial(model.fit, *there), compiles=True).seconds
            scheduler.compute, traffic[:] = counted, []
            model.fit(*there)
            scheduler.compute = compute
            del there
            here, step = on_threads[name], np.median(traffic) / n_partitions / 1e3
            print(
                f"| {name} | {duration(here)} | {duration(away)} | {away / here:.2f}x "
                f"| {len(traffic)} | {step:.0f} |",
                flush=True,
            )
        _round_trips(da)


def _round_trips(da):
    """A step over partitions so small that it is all scheduling."""
    print("\n| Partitions | Scheduling a step | Before the first |\n|---|---|---|")
    for count in (2, 100, 400):
        X = da.random.default_rng(0).normal(size=(40 * count, 16), chunks=(40, 16)).persist()
        few, many = (
            measure(lambda m=model, X=X: m.fit(X), least_runs=1).seconds
            for model in (
                lt.GaussianMixture(16, n_init=1, random_state=0, **PLAIN | {"max_iter": steps})
                for steps in (1, 6)
            )
        )
        step = (many - few) / 5
        print(f"| {count} | {duration(step)} | {duration(few - step)} |", flush=True)


def _long_fits():
    rng = np.random.default_rng(0)
    X, endless = rng.normal(size=(1_000_000, 12)), {"max_iter": 10**6, "tol": 0}
    y, series = X[:, 0] + rng.normal(size=len(X)), X[:, :2].cumsum(axis=0)
    gappy = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    yield lt.GaussianMixture(30, **endless), X
    yield lt.KMeans(500, **endless), X
    yield lt.HiddenMarkovModel(100, **endless), X[:, :2]
    yield lt.MarkovChain(3, **endless), np.sign(gappy[:, 0])
    yield lt.StateSpaceModel(12, **endless), series[:100_000]
    yield lt.StructuralTimeSeries(seasonal=24), series[:, 0]
    yield lt.BayesianNetwork(**endless), np.sign(gappy)
    yield lt.FactorAnalysis(4, **endless), gappy
    yield lt.LogisticRegression(), X, np.digitize(y, np.linspace(-2, 2, 60))
    yield lt.Perceptron(max_iter=10**6, tol=None), X, y > 0
    yield lt.MLPRegressor(max_iter=10**6), X, y
    yield lt.GaussianProcessRegressor(), X[:3000], y[:3000]


def interrupts():
    """The longest wait after Ctrl-C, over several moments of a fit."""
    print("| Model | Stops within |\n|---|---|")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for model, *data in _long_fits():
        waits = []
        for after in (10.0, 0.05, 0.5, 1.5, 3.0):  # the first compiles
            started = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, after)
            try:
                model.fit(*data)
            except KeyboardInterrupt:
                waits += [time.perf_counter() - started - after] * (after < 10)
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(f"| {type(model).__name__} | {duration(max(waits))} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("memory", "dask", "interrupts"):
        print(f"\n## {part}\n")
        {"memory": memory, "dask": dask, "interrupts": interrupts}[part]()
