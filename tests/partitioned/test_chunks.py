"""The sources of a stream."""

import copy
import datetime
import decimal
import io
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
from sklearn.base import clone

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


def test_parquet_with_nulls_decimals_and_dates(tmp_path):
    rng = np.random.default_rng(0)
    rows = pyarrow.table(
        {
            "price": [decimal.Decimal(f"{x:.2f}") for x in rng.normal(size=300)],
            **{
                name: rng.permutation(np.array(cells * 100)).tolist()
                for name, cells in [
                    ("text", [None, "a", "b"]),
                    ("whole", [None, 1, 2]),
                    ("flag", [None, True, False]),
                ]
            },
            "when": [datetime.date(2020, 1, 1)] * 300,
        }
    )
    pyarrow.parquet.write_table(rows, tmp_path / "rows.parquet")
    model = clone(MODEL).set_params(ignore=["when"])
    assert_same_parameters(fit(model, lt.Chunks(tmp_path)), fit(model, rows))


def test_files_are_joined_by_name_and_cut_by_rows(tmp_path):
    parts = [{"a": [1, 2, 3], "b": ["x", "y", None]}, {"c": [0.5, 1.5], "a": [4.5, 5.5]}]
    for number, part in enumerate(parts):
        pyarrow.parquet.write_table(pyarrow.table(part), tmp_path / f"{number}.parquet")
    chunks = list(lt.Chunks(tmp_path, rows=2))
    assert list(map(len, chunks)) == [2, 2, 1]
    np.testing.assert_array_equal(chunks[1][["a", "c"]], [[3, np.nan], [4.5, 0.5]])
    assert chunks[0]["b"].tolist() == ["x", "y"]


def test_an_unnamed_index_in_parquet_is_no_column(tmp_path):
    frame = mixed_frame(300).sample(200, random_state=0)
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = copy.deepcopy(lt.Chunks(tmp_path))
    assert list(fit(MODEL, chunks).column_types_) == list(frame)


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
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [MODEL, lt.KMeans(3, random_state=0)])
def test_memory_does_not_grow_with_the_chunks(model):
    X = clusters(20_000)
    fit(model, lt.Chunks([X]))  # compiles
    few, many = (peak_of(lambda n=n: fit(model, lt.Chunks([X] * n)))[1] for n in (4, 24))
    assert many < few + X.nbytes


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_memory_map_is_not_copied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(stream, "CHUNK_CELLS", 2**17)
    np.save(tmp_path / "rows.npy", np.tile((clusters(300_000) - 1e6) * 10, 6).astype(dtype))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = lt.GaussianMixture(
        2, covariance_type="diag", ignore=[0], max_iter=1, tol=0, n_init=1, random_state=0
    )
    loaded = fit(model, np.array(X))
    mapped, peak = peak_of(lambda: fit(model, X))
    assert peak < X.nbytes / 2
    assert_same_parameters(mapped, loaded, 1e-7)
    np.testing.assert_array_equal(mapped.predict(X), loaded.predict(np.array(X)))


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_the_names_of_folders_give_columns(tmp_path, pattern):
    frame = pd.DataFrame(
        {"x": np.arange(8.0), "site": ["a b", "c/d"] * 4, "year": [2023] * 4 + [2024] * 4}
    )
    frame.to_parquet(tmp_path / "run=1", partition_cols=["site", "year"])
    read = pd.concat(lt.Chunks(tmp_path / "run=1" / pattern)).sort_values("x")
    assert read.to_dict("list") == frame.to_dict("list")


def test_a_column_that_is_in_the_folders_and_the_files_is_read_once(tmp_path):
    frame = pl.DataFrame({"x": np.arange(4.0), "site": [1, 1, 2, None]})
    frame.write_parquet(tmp_path, partition_by="site")
    read = pd.concat(lt.Chunks(tmp_path)).sort_values("x")
    np.testing.assert_array_equal(read, frame.to_numpy())


def test_a_named_index_is_not_modelled_but_may_hold_the_ids(tmp_path):
    labels = np.random.default_rng(0).choice(["a", "b"], 300)
    frame = pd.DataFrame({"label": labels}, pd.Index(np.arange(300) // 30, name="customer"))
    frame.to_parquet(tmp_path / "rows.parquet")
    chunks = lt.Chunks(tmp_path, rows=70)
    assert lt.Categorical().fit(chunks).n_features_in_ == 1
    assert_same_parameters(
        *(lt.MarkovChain().fit(rows, sequence_ids="customer") for rows in (frame, chunks))
    )


def test_a_mask_marks_gaps():
    rows = np.ma.masked_equal([[1.0], [-999], [3]], -999)
    assert lt.Gaussian().fit(lt.Chunks(rows, rows=2)).means_ == pytest.approx(2)


@pytest.mark.parametrize(
    "labels", [("1", "2", "X"), ("01", "02", "2A"), ("true", "false", "maybe")]
)
@pytest.mark.parametrize("gather", [lt.Chunks, pd.concat])
def test_labels_that_each_chunk_has_typed_in_its_own_way_are_refused(labels, gather):
    cells = np.r_[np.repeat(labels[:2], [50, 70]), np.repeat(labels[1:], [20, 60])]
    text = pd.DataFrame({"x": np.sin(np.arange(200)), "c": cells}).to_csv(index=False)
    rows = gather(list(pd.read_csv(io.StringIO(text), chunksize=100)))
    for fitted in (
        lambda: lt.Mixture(2).fit(rows),
        lambda: lt.LinearRegression(categorical=["c"]).fit(rows, "x"),
        lambda: lt.LogisticRegression().fit(rows, "c"),
        lambda: lt.HiddenMarkovModel(2).fit(rows, sequence_ids="c"),
    ):
        with pytest.raises(lt.ColumnError, match=r"'c' holds .* as text in some rows"):
            fitted()


def test_text_that_is_absent_from_the_first_chunk_is_still_text():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
    chunks = lt.Chunks([frame.assign(c=np.nan), frame.assign(c=["u", "v"] * 20)])
    with pytest.raises(lt.ColumnError, match="row 0, is missing"):
        lt.LinearRegression().fit(chunks, "y")


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_target_that_is_taken_from_the_rows_does_not_predict_itself(is_lazy):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["x", "y"])
    for rows in (lt.Chunks([frame[:0], frame[:40], frame[40:]]), dd.from_pandas(frame, 3)):
        model = lt.LinearRegression().fit(rows, (rows if is_lazy else frame)["y"])
        assert list(model.coef_names_) == ["x"]
        assert len(lt.LinearRegression().fit(rows, -frame["y"]).coef_) == 2


def test_a_target_that_only_begins_as_a_column_does_leaves_it_in():
    sales = np.r_[np.zeros(600), np.random.default_rng(0).normal(size=400).cumsum()]
    frame = pd.DataFrame({"x": np.sin(np.arange(1000)), "sales": sales})
    chunks, following = lt.Chunks([frame[:550], frame[550:]]), frame["sales"].shift(-1).ffill()
    assert len(lt.LinearRegression().fit(chunks, following).coef_) == 2


@pytest.mark.parametrize("keys", [["007", "7"], [0.5, 2.0], ["0.1", "1.10"]])
def test_keys_in_folders_keep_their_meaning(tmp_path, keys):
    pd.DataFrame({"x": [1.0, 2.0], "key": keys}).to_parquet(tmp_path, partition_cols=["key"])
    assert sorted(pd.concat(lt.Chunks(tmp_path))["key"]) == keys
    assert pd.concat(lt.Chunks(tmp_path / "key=0*" / "*")).shape == (1, 2)
