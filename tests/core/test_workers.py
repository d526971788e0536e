import multiprocessing
import os
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import latently as lt
from latently._core.linalg import threads_for
from latently._core.workers import Workers, thread_count


def test_results_merge_in_order_whenever_they_finish():
    def slowly(item):
        time.sleep(0.001 * (item % 3))
        return str(item)

    with Workers(4) as workers:
        assert workers.fold(slowly, range(30)) == "".join(map(str, range(30)))


def test_the_first_failure_is_raised_and_stops_the_rest():
    started, ended = [], []

    def fail(item):
        started.append(item)
        time.sleep(0.02 * (item == 3))
        ended.append(item)
        if item in (3, 4):
            raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 3"), Workers(2) as workers:
        workers.map(fail, range(10_000))
    assert len(started) < 100
    assert sorted(ended) == sorted(started)


def helpers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("latently")}


def meet(count):
    """The threads of a job that needs this many at once."""
    barrier = threading.Barrier(count, timeout=30)
    with Workers(count) as workers:
        return set(workers.map(lambda _: (barrier.wait(), threading.get_ident())[1], range(count)))


def test_as_many_threads_work_as_are_asked_for_and_they_are_reused():
    assert [len(meet(count)) for count in (2, 5, 3)] == [2, 5, 3]
    assert len(set().union(*(meet(2) for _ in range(200)))) <= max(8, os.cpu_count())


def test_jobs_within_jobs_do_not_wait_for_one_another():
    def inner(item):
        with Workers(2) as workers:
            return workers.fold(lambda other: item * other, range(10))

    with Workers(2) as workers:
        assert workers.map(inner, range(50)) == [45 * item for item in range(50)]


def test_ctrl_c_leaves_no_helper_at_work():
    has_begun, ended = threading.Event(), []

    def work(_):
        if threading.current_thread() not in helpers():
            assert has_begun.wait(30)
            raise KeyboardInterrupt
        has_begun.set()
        time.sleep(0.05)
        ended.append(True)

    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.map(work, range(100))
    assert ended == [True]


def test_blas_is_held_to_one_thread_and_then_restored():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    lt.KMeans  # noqa: B018 (loads both NumPy's BLAS and SciPy's)
    with threadpool_limits(2, "blas"):
        with Workers():
            with Workers():
                pass
            assert counts() == {1}
        assert counts() == {2}


def test_the_default_honours_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)


def score(seed):
    X = np.random.default_rng(seed).normal(size=(40_000, 4))
    return lt.GaussianMixture(n_jobs=2).fit(X).score(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = score(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(score, [0]).get(60) == expected
        assert len(pool.apply_async(meet, [2]).get(60)) == 2
        assert not helpers()


def test_a_fit_holds_less_than_one_copy_of_the_data():
    X = np.random.default_rng(0).normal(size=(1_000_000, 4))
    model = lt.GaussianMixture(40, "diag", means_init=X[:40], max_iter=1, tol=1e9, n_jobs=2)
    with pytest.warns(lt.ConvergenceWarning):
        model.fit(X[:50_000])
    tracemalloc.start()
    with pytest.warns(lt.ConvergenceWarning):
        model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_a_job_can_run_once_the_script_has_ended():
    job = "lambda: print(Workers(2).fold(abs, [-1, -2, -3]))"
    code = f"import atexit; from latently._core.workers import Workers; atexit.register({job})"
    assert run_python(code) == "6"


def test_importing_loads_no_model_and_fitting_loads_no_figures():
    code = """import sys, latently as lt
print('numpy' in sys.modules)
lt.Poisson().fit([1, 2])
print('matplotlib' in sys.modules)"""
    assert run_python(code).split() == ["False"] * 2


def test_it_works_where_no_cache_folder_can_be_written():
    # Numba finds no place for a cache if it may only look inside zip files.
    code = "import latently as lt; print(lt.Poisson().fit([1, 2]).rates_.item())"
    assert run_python(code, NUMBA_CACHE_LOCATOR_CLASSES="ZipCacheLocator") == "1.5"


def test_blas_is_restored_by_whichever_thread_leaves_last():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    lt.KMeans  # noqa: B018
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        with Workers():
            theirs = other.submit(Workers().__enter__).result()
        assert threads() == {1}
        other.submit(theirs.__exit__).result()
        assert threads() == {2}


@pytest.mark.parametrize(
    ("n_threads", "n_rows", "is_held"),
    [(2, 14_000, False), (2, 15_000, True), (4, 15_000, False), (4, 21_000, True)],
)
def test_a_matrix_that_would_crash_threaded_openblas_gets_one_thread(n_threads, n_rows, is_held):
    with threadpool_limits(n_threads, "blas"), threads_for(n_rows):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        assert {pool["num_threads"] for pool in pools} == {1 if is_held else n_threads}
