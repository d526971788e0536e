"""The sources of a stream."""

import tracemalloc

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest

import latently as lt
from latently._core.partitioned import stream
from tests.partitioned.cases import assert_same_parameters, clusters, fit, gathered, mixed_frame

MODEL = lt.Mixture(2, max_iter=3, tol=0, n_init=1, random_state=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows[1]")
    for part, start in enumerate(range(0, 6000, 500)):
        mixed_frame().iloc[start : start + 500].to_parquet(folder / f"part.{part}.parquet")
    return folder


def in_order(folder):
    return [folder / f"part.{part}.parquet" for part in range(12)]


SOURCES = {
    "folder": lambda folder: lt.Chunks(folder, rows=2000),
    "files": lambda folder: lt.Chunks(in_order(folder)),
    "polars": lambda folder: lt.Chunks(
        pl.scan_parquet(in_order(folder), glob=False).collect_batches
    ),
    "arrow": lambda folder: lt.Chunks(pyarrow.dataset.dataset(in_order(folder)).to_batches),
}


@pytest.mark.parametrize("source", SOURCES)
def test_parquet(folder, source):
    chunks, whole = SOURCES[source](folder), fit(MODEL, mixed_frame())
    assert_same_parameters(fit(MODEL, chunks), whole)
    np.testing.assert_array_equal(gathered(whole.predict(chunks)), whole.predict(mixed_frame()))


def test_files_that_are_absent_or_damaged(tmp_path):
    with pytest.raises(FileNotFoundError, match="no Parquet file"):
        lt.Chunks(tmp_path / "*.parquet")
    (tmp_path / "rows.parquet").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="Cannot read Parquet"):
        lt.Gaussian().fit(lt.Chunks(tmp_path / "*.parquet"))


def test_a_source_that_cannot_be_read_twice_is_refused():
    once = iter([clusters(50), clusters(60)])
    with pytest.raises(TypeError, match="read more than once"):
        lt.Chunks(once)
    with pytest.raises(TypeError, match=r"lt.Chunks\(source\)"):
        lt.Gaussian().fit(once)
    with pytest.raises(ValueError, match="must give the same"):
        lt.Gaussian().fit(lt.Chunks(lambda: once))
    growing = []
    with pytest.raises(ValueError, match="must give the same"):
        lt.Gaussian().fit(lt.Chunks(lambda: growing.append(clusters(50)) or growing))


def test_chunks_must_agree_on_their_columns():
    frame = mixed_frame(100)
    with pytest.raises(ValueError, match="a later one 'a', 'b'"):
        lt.Mixture().fit(lt.Chunks([frame, frame[["a", "b"]]]))
    reordered = lt.Chunks([frame[:50], frame[50:].iloc[:, ::-1]])
    assert_same_parameters(fit(MODEL, reordered), fit(MODEL, frame))


def peak_of(work):
    work()  # compiles
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [MODEL, lt.KMeans(3, random_state=0)])
def test_memory_does_not_grow_with_the_chunks(model):
    X = clusters(20_000)
    few, many = (peak_of(lambda n=n: fit(model, lt.Chunks([X] * n))) for n in (4, 24))
    assert many < few + X.nbytes


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_memory_map_is_not_copied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(stream, "CHUNK_CELLS", 2**15)
    np.save(tmp_path / "rows.npy", np.tile((clusters(300_000) - 1e6) * 100, 6).astype(dtype))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = lt.GaussianMixture(
        2, covariance_type="diag", ignore=[0], max_iter=2, tol=0, random_state=0
    )
    assert peak_of(lambda: fit(model, X)) < X.nbytes / 2
    mapped, loaded = fit(model, X), fit(model, np.array(X))
    assert_same_parameters(mapped, loaded, 1e-7)
    np.testing.assert_array_equal(mapped.predict(X), loaded.predict(np.array(X)))
