"""The one input path, as models expose it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latently as lt
from latently._core import column_values, frames
from latently._core.column_values import as_labelled
from latently._core.columns import Columns
from latently._core.schema import Schema

N = 40
RNG = np.random.default_rng(0)
CELLS = {
    "kind": [None, *RNG.choice(["b", "a", " a"], N - 1, p=[0.7, 0.2, 0.1]).tolist()],
    "size": [1.5, None, *RNG.normal(size=N - 2).tolist()],
    "flag": [True, True, None, *(RNG.random(N - 3) < 0.8).tolist()],
    "year": [2007, 2008, 2007, None, *RNG.choice([2007, 2008], N - 4, p=[0.2, 0.8]).tolist()],
    "grams": [4000, 4100, 3900, 3000, None, *RNG.integers(3000, 5000, N - 5).tolist()],
}
FRAMES = {
    "pandas": lambda: pd.DataFrame(CELLS, index=np.arange(N)[::-1] // 2),
    "pandas nullable": lambda: pd.DataFrame(CELLS).convert_dtypes(),
    "pandas arrow": lambda: pd.DataFrame(CELLS).convert_dtypes(dtype_backend="pyarrow"),
    "pandas object": lambda: pd.DataFrame(CELLS, dtype=object),
    "pandas category": lambda: pd.DataFrame(CELLS).astype({"kind": "category"}),
    "polars": lambda: pl.DataFrame(CELLS),
    "polars category": lambda: pl.DataFrame(CELLS).cast({"kind": pl.Categorical}),
    "polars enum": lambda: pl.DataFrame(CELLS).cast({"kind": pl.Enum(["z", "b", "a", " a"])}),
    "arrow": lambda: pa.table(CELLS),
    "arrow dictionary": lambda: pa.table(
        CELLS | {"kind": pa.array(CELLS["kind"]).dictionary_encode()}
    ),
}


def cells_of(frame, name):
    column = frame[name]
    return column.to_pylist() if isinstance(frame, pa.Table) else column.to_list()


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_every_kind_of_frame_is_typed_filled_and_sampled_alike(make):
    frame = make()
    model = lt.Mixture().fit(frame)
    assert model.column_types_ == {
        "kind": "categorical",
        "size": "numeric",
        "flag": "categorical",
        "year": "categorical",
        "grams": "numeric",
    }
    categories = {name: labels.tolist() for name, labels in model.categories_.items()}
    assert (
        repr(categories)
        == "{'kind': [' a', 'a', 'b'], 'flag': [False, True], 'year': [2007, 2008]}"
    )
    assert_allclose(model.score(frame), lt.Mixture().fit(pd.DataFrame(CELLS)).score(frame))

    filled, std = model.impute(frame, return_std=True)
    assert type(filled) is type(std) is type(frame)
    for row, (name, cells) in enumerate(CELLS.items()):
        new = cells_of(filled, name)
        assert new[:row] + new[row + 1 :] == cells[:row] + cells[row + 1 :]
        assert pd.isna(cells_of(frame, name)[row])
    assert [
        cells_of(filled, name)[row] for row, name in [(0, "kind"), (2, "flag"), (3, "year")]
    ] == ["b", True, 2008]
    assert cells_of(std, "grams")[4] > 100
    assert cells_of(std, "grams")[5] == 0
    if isinstance(frame, pd.DataFrame):
        assert filled.index.equals(frame.index)
        assert std.index.equals(frame.index)

    drawn, _ = model.sample(50, random_state=0)
    assert type(drawn) is type(frame)
    assert list(getattr(drawn, "column_names", drawn.columns)) == list(CELLS)
    assert np.isfinite(model.score(drawn))


def test_a_list_of_mixed_rows_keeps_its_numbers():
    rows = [list(row) for row in zip(*CELLS.values(), strict=True)]
    model = lt.Mixture().fit(rows)
    assert_allclose(model.score(rows), lt.Mixture().fit(pd.DataFrame(CELLS)).score(rows))
    assert model.impute(rows)[0].tolist() == ["b", 1.5, True, 2007, 4000]


@pytest.mark.parametrize("make", [np.array, pd.Series, pl.Series, np.ma.masked_invalid])
def test_one_dimension_is_one_column(make):
    x = make([1.0, np.nan, 4.0])
    filled = lt.Gaussian().fit(x).impute(x)
    assert_allclose(np.asarray(filled), [1, 2.5, 4], rtol=1e-6)
    assert isinstance(x, type(filled))


def test_a_blanked_column_gets_its_conditional_given_the_others():
    model = lt.Gaussian.from_params(means=[1, 2], covariances=[[4, 3], [3, 9]], columns=["x", "y"])
    mean, std = model.impute(
        pd.DataFrame({"y": [None], "x": [3.0], "note": ["kept"]}), return_std=True
    )
    assert mean.to_dict("list") == {"y": [pytest.approx(3.5)], "x": [3.0], "note": ["kept"]}
    assert std["y"][0] == pytest.approx(np.sqrt(9 - 9 / 4))


DAYS = pd.date_range("2024-01-01", periods=N)


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("when", DAYS, "dates"),
        ("when", DAYS.date, "dates"),
        ("when", DAYS.to_period("M"), "dates"),
        ("when", DAYS.strftime("%Y-%m-%d %H:%M"), "dates"),
        ("when", ["3/1/2024", "14/1/2024"] * 20, "dates"),
        ("when", DAYS.strftime("%d %b %Y"), "dates"),
        ("when", [datetime.timedelta(1)] * N, "dates"),
        ("n", np.arange(N)[::-1] + 7, "id"),
        ("customerId", np.arange(N) // 2 * 7, "id"),
        ("n", np.delete(np.arange(N + 3), [4, 9, 30]), "id"),
        ("name", [f"P{i}" for i in range(N)], "id"),
        ("mass", [*map(str, RNG.normal(size=N - 1)), "oops"], "row 39, holds 'oops'"),
        ("mass", [*RNG.normal(size=N - 1), "oops"], "row 39, holds 'oops'"),
        ("grade", ["1", "oops"] + ["2", "3"] * 19, "row 1, holds 'oops'"),
        ("mass", [f"{i},5" for i in range(N)], "numbers written as text"),
        ("mass", [np.nan] * N, "no values"),
        ("mass", [0.5] * 6 + [-np.inf] * 34, "row 6, holds infinity"),
        ("mass", [0.5] * 6 + [1e200] * 34, "row 6, holds 1e\\+200"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(name, cells, cause):
    frame = pd.DataFrame({"x": RNG.normal(size=N), name: cells})
    with pytest.raises(lt.ColumnError, match=f"'{name}'.*{cause}"):
        lt.Mixture().fit(frame)
    assert lt.Mixture(ignore=[name]).fit(frame).column_types_ == {"x": "numeric", name: "ignored"}


def test_types_can_be_overruled():
    frame = pd.DataFrame(
        {"zip": np.arange(N) % 11, "stars": np.arange(N) % 10, "paid": RNG.random(N)}
    )
    assert list(lt.Mixture().fit(frame).categories_) == ["stars"]
    assert list(lt.Mixture(categorical=["zip"], numeric="stars").fit(frame).categories_) == ["zip"]
    with pytest.raises(ValueError, match=r"unknown column 'zap'.*'zip', 'stars', 'paid'"):
        lt.Mixture(categorical=["zap"]).fit(frame)


def test_an_unseen_label_is_named_unless_it_counts_as_missing():
    frame = pd.DataFrame(CELLS)
    new = frame[5:7].assign(kind=["a", "c"])
    with pytest.raises(ValueError, match="'kind', row 1, holds the unseen label 'c'"):
        lt.Mixture().fit(frame).score(new)
    lenient = lt.Mixture(handle_unknown="missing").fit(frame)
    assert lenient.score(new) == lenient.score(new.assign(kind=["a", None]))


def test_a_boolean_matches_its_spellings():
    for known, asked in [(["TRUE", "FALSE", "TRUE"], [True]), ([True, False, True], ["true"])]:
        assert_allclose(np.exp(lt.Categorical().fit(known).score(asked)), 2 / 3)


def test_a_missing_column_is_named():
    frame = pd.DataFrame(CELLS)
    with pytest.raises(ValueError, match=r"lacks the column.*'grams'"):
        lt.Mixture().fit(frame).predict(frame.drop(columns="grams"))


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, np.nan, 1], [0, 0, 0], [1, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        lt.Gaussian().fit([1.0, 2.0, 4.0], sample_weight=weights)


def test_blocks_cover_every_row_once():
    X = RNG.normal(size=(200_003, 3)).astype(np.float32)
    table = lt.KMeans.from_params(cluster_centers=X[:1])._read_new(X)
    assert_array_equal(np.vstack([block.X for block in table.blocks(5)]), X)


def test_impute_keeps_an_unseen_label():
    frame = pd.DataFrame(CELLS)
    filled = (
        lt.Mixture(handle_unknown="missing").fit(frame).impute(frame[:2].assign(kind=["c", None]))
    )
    assert filled.kind.tolist() == ["c", "b"]


@pytest.mark.parametrize("model", [lt.KMeans(2), lt.GaussianMixture(), lt.Mixture()])
def test_an_id_is_never_taken_for_a_measurement(model):
    with pytest.raises(lt.ColumnError, match="'id' looks like an id"):
        model.fit(pa.record_batch({"id": np.arange(N) * 3, "x": RNG.normal(size=N)}))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("n_rows", [30, 5000])
@pytest.mark.parametrize("kinds", [["f4"], ["i8"], ["f4", "i4"], ["f8", "i8", "f4"], ["f8", "u1"]])
def test_numbers_read_at_once_equal_those_read_by_column(library, n_rows, kinds):
    values = np.random.default_rng(0).integers(200, size=(n_rows, 12))
    cells = {f"c{j}": values[:, j].astype(kinds[j % len(kinds)]) for j in range(12)}
    frame = {"pandas": pd, "polars": pl}[library].DataFrame(cells)
    for places in (range(12), range(11, 1, -1)):
        names = tuple(f"c{j}" for j in places)
        read = Schema(names, tuple(cells), {}, library).encode(Columns(frame), "the model")
        np.testing.assert_array_equal(read, values[:, places])
        assert read.dtype == (np.float32 if kinds == ["f4"] else np.float64)


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_short_and_long_columns_of_text_are_read_alike(repeats, kind):
    cells = ["b", None, "a", "b"] * repeats
    frame = pl.DataFrame({"x": cells, "blank": [None] * len(cells)}).cast(kind)
    column = Columns(frame)["x"]
    assert column.recode(np.array(column.labels, object), None).tolist() == cells
    assert column.declared == (kind == pl.Categorical)
    assert np.isnan(Columns(frame)["blank"]).all()


ODD_COLUMNS = {
    "pandas bytes": lambda: pd.DataFrame({"x": pd.array([7, None, 7, 9], "UInt8")}),
    "pandas singles": lambda: pd.DataFrame({"x": pd.array([7, None, 7, 9], "Float32")}),
    "pandas sparse": lambda: pd.DataFrame({"x": pd.arrays.SparseArray([7, np.nan, 7, 9])}),
    "pandas unused": lambda: pd.DataFrame({"x": pd.Categorical([7, None, 7, 9], [9, 8, 7])}),
    "polars wide": lambda: pl.DataFrame({"x": pl.Series([7, None, 7, 9], dtype=pl.Int128)}),
    "polars decimal": lambda: pl.DataFrame({"x": [7, None, 7, 9]}).cast(pl.Decimal(5, 1)),
    "arrow decimal": lambda: pa.table({"x": pa.array([7, None, 7, 9], pa.decimal128(5, 1))}),
    "arrow pieces": lambda: pa.table({"x": pa.chunked_array([[7, None], [], [7, 9]], pa.int8())}),
    "arrow dictionary": lambda: pa.table(
        {"x": pa.DictionaryArray.from_arrays(pa.array([0, 1, 3, 2], "uint8"), [7, None, 9, 7, 8])}
    ),
}


@pytest.mark.parametrize("make", ODD_COLUMNS.values(), ids=ODD_COLUMNS)
def test_a_column_of_any_type_has_only_the_labels_that_it_shows(make):
    frame = make()
    model = lt.Categorical().fit(frame)
    assert model.categories_["x"].tolist() == [7, 9]
    assert cells_of(model.impute(frame), "x") == [7, 7, 7, 9]
    assert pd.isna(cells_of(frame, "x")[1])


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_arrow_text_in_several_pieces_is_filled_in_its_own_type(kind):
    column = pa.chunked_array([["b", None], ["a", "b"]], kind)
    filled = lt.Categorical().fit(column).impute(column)
    assert (filled.to_pylist(), filled.type) == (["b", "b", "a", "b"], kind)


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8", "f8"])
@pytest.mark.parametrize("values", [[0, 1, 2], [5, 9], [-128, -100, 127], [3]])
def test_whole_numbers_become_labels_and_back(dtype, values):
    cells = RNG.choice(values, 600).astype(dtype)
    column = as_labelled(cells)
    assert sorted(column.labels) == np.unique(cells).tolist()
    assert_array_equal(np.array(column.labels, dtype)[column.codes], cells)


def test_a_filled_frame_keeps_what_the_model_does_not_touch():
    frame = pd.DataFrame({"x": [1.0, np.nan, 4.0], "note": pd.Series(list("abc"), dtype=object)})
    frame.columns.name, frame.attrs = "measured", {"site": "north"}
    for given in (frame, frame[["x"]]):
        filled = lt.Gaussian().fit(frame[["x"]]).impute(given)
        pd.testing.assert_frame_equal(filled, given.fillna(2.5))
        assert filled.attrs == frame.attrs


@pytest.mark.parametrize("seed", ["x", 2.5, -1])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="random_state must be"):
        lt.Gaussian().fit([1.0, 2.0, 4.0]).sample(1, random_state=seed)


DATE_FORMS = (
    "%Y-Q1|Q1 %Y|%d%b%Y|%a, %d %b %Y|%A %d %B %Y|%Y-W%W|%m/%Y|%d-%b|%B %dth, %Y|%Y年%m月%d日|"
    "%d. %m. %Y|%Y%m%dT%H%M%S|%Y-%m-%d %H:%M:%S CET|%d.%m.%Y %H.%M|%Y-%b-%d|%YM%m|%d. März %Y|"
    "%a %b %d %H:%M:%S %Y|%Y-%m-%d %H:%M:%S+01"
)


@pytest.mark.parametrize("form", DATE_FORMS.split("|"))
def test_dates_that_repeat_are_never_labels(form):
    with pytest.raises(lt.ColumnError, match="dates"):
        lt.Mixture().fit(DAYS[:3].repeat(5).strftime(form).tolist())


@pytest.mark.parametrize("form", ["{} years", "{}k", "EUR {}.5", "R$ {}", "'{}", '="{}"', "{} m/s"])
def test_numbers_with_their_unit_are_never_labels(form):
    with pytest.raises(lt.ColumnError, match="plain numbers"):
        lt.Mixture().fit([form.format(i // 2) for i in range(N)])


@pytest.mark.parametrize("form", ["site {}", "{0}-{0}9", "s{}", "v1.{}", "Marker {}", "{}mmol_l"])
def test_labels_may_have_numbers_in_them(form):
    model = lt.Mixture().fit([form.format(i // 2) for i in range(N)])
    assert len(model.categories_[0]) == N // 2


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], ["a", "b", "c", "d"]])
def test_an_id_is_refused_in_a_short_table_too(ids):
    with pytest.raises(lt.ColumnError, match="'id' looks like an id"):
        lt.Mixture().fit(pd.DataFrame({"id": ids, "x": [0.5, 1.5, 0.25, 3.0]}))


def test_a_series_without_a_name_is_no_id():
    counts = pl.Series([*(np.arange(N) ** 2).tolist(), None])
    assert lt.Mixture().fit(counts).impute(counts).name == ""


def test_text_columns_read_together_equal_those_read_alone():
    cells = RNG.choice(np.array(["a", "b", "c", "d", "e", None]), (4, 12))
    frame = pd.DataFrame(cells, dtype="str").assign(blank=pd.array([None] * 4, "str"))
    columns = Columns(frame)
    for place, own in enumerate(cells.T.tolist()):
        column = columns[place]
        assert column.recode(np.array(column.labels, object), None).tolist() == own
        assert set(column.labels) == set(own) - {None}
    assert np.isnan(columns["blank"]).all()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_impute_leaves_alone_the_array_that_a_frame_views(make):
    x = np.array([1.0, np.nan, 4.0])
    frame = make({"x": x}, **({"copy": False} if make is pd.DataFrame else {}))
    assert cells_of(lt.Gaussian().fit(frame).impute(frame), "x") == [1, pytest.approx(2.5), 4]
    assert np.isnan([x[1], cells_of(frame, "x")[1]]).all()


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_long_frames_are_read_as_short_ones_are(make, monkeypatch):
    schema = lt.Mixture().fit(make())._schema
    expected = schema.encode(Columns(make()), "the model")
    monkeypatch.setattr(frames, "_FEW_ROWS", 0)
    monkeypatch.setattr(column_values, "_MANY_ROWS", 0)
    assert_array_equal(schema.encode(Columns(make()), "the model"), expected)


LONG = [2**60 + 1, 2**60 + 2, None, 2**60 + 2] * 5


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"code": pd.array(LONG, "Int64")}),
        pd.DataFrame({"code": pd.array(LONG, "int64[pyarrow]")}),
        pd.DataFrame({"code": pd.array(LONG, object)}),
        pl.DataFrame({"code": LONG}),
        pa.table({"code": LONG}),
    ],
)
def test_long_codes_with_a_gap_stay_apart(frame):
    model = lt.Mixture(1).fit(frame)
    assert list(model.categories_["code"]) == LONG[:2]
    assert model.log_likelihood(frame) == pytest.approx(5 * np.log(1 / 3) + 10 * np.log(2 / 3))


def test_long_measurements_with_a_gap_stay_numbers():
    cells = [None, *(2**60 + np.random.default_rng(0).integers(10**15, size=50)).tolist()] * 2
    model = lt.Mixture(1).fit(pd.DataFrame({"size": pd.array(cells, "Int64")}))
    assert model.means_[0, 0] == pytest.approx(np.mean(np.array(cells[1:51], float)), rel=1e-12)


@pytest.mark.parametrize(
    ("mistaken", "message"),
    [
        (lambda frame: frame.iloc[0], r"A series is one column.*iloc\[\[row\]\]"),
        (lambda frame: frame.to_dict("records"), "not dicts"),
        (lambda frame: frame.to_dict("list"), "not dicts"),
        (lambda frame: [[1.0, 2.0], [3.0]], "rows differ in length"),
        (lambda frame: "birds.csv", r"got str\.$"),
    ],
)
def test_what_is_taken_for_a_table_is_told_apart_from_one(mistaken, message):
    frame = pd.DataFrame({"a": [0.5, 1.5, 4.0], "b": [2.5, 0.5, 1.0]})
    with pytest.raises(ValueError, match=message):
        lt.KMeans(1).fit(frame).predict(mistaken(frame))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_short_text_columns_that_are_read_together_keep_their_own_labels(library):
    cells = {"a": ["x", "y", None], "b": ["y", "y", "z"], "c": ["w", None, "x"], "d": ["x"] * 3}
    for given in (cells, {name: [None] * 3 for name in cells}):
        frame = pl.DataFrame(given, dict.fromkeys(given, pl.String))
        columns = Columns(frame if library == "polars" else frame.to_pandas())
        for name, expected in given.items():
            column = columns.labelled(name)
            assert [column.labels[code] if code >= 0 else None for code in column.codes] == expected
            assert set(column.labels) == set(expected) - {None}


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, lambda cells: pd.DataFrame(cells).convert_dtypes(), pl.DataFrame, pa.table],
)
@pytest.mark.parametrize(
    "model", [lt.Mixture(3, random_state=0), lt.BayesianNetwork([("size", "kids"), ("size", "ok")])]
)
def test_a_column_becomes_text_only_if_it_cannot_hold_its_filled_label(model, make):
    sizes = ["s", "m", "l"]
    rows = {"kids": ["1", "2", "3+"], "ok": ["true", "false", "maybe"], "size": sizes}
    model.fit(pd.DataFrame({name: cells * 30 for name, cells in rows.items()}))
    new = {"kids": [1, None, None], "ok": [True, None, None], "size": sizes}
    filled = model.impute(make(new))
    assert cells_of(filled, "kids") == ["1", "2", "3+"]
    assert cells_of(filled, "ok") == ["True", "False", "maybe"]
    filled = model.impute(make({name: cells[:2] for name, cells in new.items()}))
    assert (cells_of(filled, "kids"), cells_of(filled, "ok")) == ([1, 2], [True, False])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
def test_an_empty_column_that_is_typed_as_boolean_is_filled_with_measurements(make):
    model = lt.Gaussian().fit(make(pd.DataFrame({"share": [0.6, 0.9, 0.75]})))
    filled = model.impute(make(pd.DataFrame({"share": pd.array([None], "boolean")})))
    assert cells_of(filled, "share") == pytest.approx([0.75])


@pytest.mark.parametrize("label", [300, 2.5])
@pytest.mark.parametrize(
    "frame",
    [
        coded := pa.table({"code": pa.array([1, None], pa.int8()).dictionary_encode()}),
        coded.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"code": [1, None]}).cast(pl.Decimal(3, 1)),
    ],
)
def test_a_coded_or_decimal_column_widens_for_its_label(frame, label):
    model = lt.Categorical().fit(pd.DataFrame({"code": [1, label, label]}))
    assert cells_of(model.impute(frame), "code") == [1, label]


def test_widening_never_changes_a_cell():
    model = lt.Mixture(1, lt.Categorical(), handle_unknown="missing").fit(pd.DataFrame({"c": [-2]}))
    with pytest.raises((OverflowError, TypeError)):
        model.impute(pd.DataFrame({"c": pd.array([None, 2**63 + 5], "UInt64")}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_label_is_not_rounded_to_fit_its_column(make):
    model = lt.Categorical().fit(make({"day": [1, 20240131, 20240131]}))
    with pytest.raises(ValueError, match="would round the label 20240131"):
        model.impute(make({"day": np.array([1, np.nan], np.float32)}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("label", "kind"), [(2**60 + 1, np.float64), (0.1, np.float32)])
def test_no_float_rounds_a_label(make, label, kind):
    model = lt.Categorical().fit(make({"code": [label, label, 1]}))
    with pytest.raises(ValueError, match=f"would round the label {label}"):
        model.impute(make({"code": np.array([1, np.nan], kind)}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("codes", [pd.array([None, 1], "Int64"), [np.nan, np.nan]])
def test_a_long_label_fills_a_column_that_can_hold_it(make, codes):
    model = lt.Categorical().fit(pd.DataFrame({"code": [2**60 + 1] * 2 + [1], "side": "a"}))
    filled = model.impute(make(pd.DataFrame({"code": codes, "side": "a"})))
    assert cells_of(filled, "code")[0] == 2**60 + 1


@pytest.mark.parametrize("codes", [[5, 2**63 + 1, 2**63 + 3], [-1, 2**63 + 1, 2**63 + 3]])
def test_long_codes_in_a_list_stay_apart(codes):
    model = lt.LinearDiscriminantAnalysis().fit(np.arange(6.0), sorted(codes * 2))
    assert model.classes_.tolist() == codes


def test_long_codes_in_a_list_stay_apart_beside_a_gap():
    [labels] = lt.Categorical().fit([2**60, 2**60 + 1, np.nan]).categories_.values()
    assert labels.tolist() == [2**60, 2**60 + 1]


def test_a_pandas_column_of_decimals_is_filled_in_one_type():
    frame = pd.DataFrame({"price": [Decimal("1.10"), None, Decimal("2.30")]})
    filled = lt.Gaussian().fit(frame).impute(frame)
    assert filled.price.tolist()[::2] == [Decimal("1.10"), Decimal("2.30")]
    assert float(filled.price.sum()) == pytest.approx(5.1)
    assert pa.types.is_decimal(pa.table(filled)["price"].type)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_decimal_codes_stay_apart(make):
    codes = [123456789012345678, 123456789012345678, 123456789012345679]
    frame = make({"code": [*map(Decimal, codes), None]})
    model = lt.Categorical().fit(frame)
    assert model.categories_["code"].tolist() == codes[1:]
    assert cells_of(model.impute(frame), "code") == [*codes, codes[0]]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("texts", [("1.0", "2.0"), ("0.50", "-3"), ("0.1", "10.00")])
def test_a_number_matches_the_text_that_spells_it(make, texts):
    model = lt.Categorical().fit(make({"grade": [*texts, texts[1]]}))
    low, high = map(float, texts)
    assert_allclose(np.exp(model.score_samples(make({"grade": [low, high]}))), [1 / 3, 2 / 3])
    assert cells_of(model.impute(make({"grade": [low, None]})), "grade") == [low, high]


@pytest.mark.parametrize("texts", [("1.1", "1.10"), ("01.1", "2")])
def test_a_number_matches_no_code_and_no_text_in_doubt(texts):
    model = lt.Categorical().fit(pd.DataFrame({"version": texts}))
    with pytest.raises(ValueError, match=r"unseen label 1\.1"):
        model.score(pd.DataFrame({"version": [1.1]}))


def test_numbers_that_become_text_take_the_models_spelling():
    model = lt.Categorical().fit(pd.DataFrame({"kids": ["1.0", "3+", "3+"]}))
    assert model.impute(pd.DataFrame({"kids": [1, None]})).kids.tolist() == ["1.0", "3+"]


def test_hashes_serve_as_labels(tmp_path):
    hashes = np.array([1, 1, 2**63 + 5, 2**63 + 5, 2**63 + 6, 2**63 + 6], np.uint64)
    frame = pd.DataFrame({"c": hashes})
    lt.save(lt.GenerativeClassifier(lt.Categorical()).fit(frame, hashes), tmp_path / "m.ltm")
    assert lt.load(tmp_path / "m.ltm").predict(frame).tolist() == hashes.tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_boxed_floats_are_read_as_floats(gap, order):
    X = np.random.default_rng(0).normal(size=(40, 3))
    boxed = X.astype(object, order=order)
    X[3, 1], boxed[3, 1] = np.nan, gap
    for ignore in (None, [0]):
        plain, model = (lt.Mixture(1, ignore=ignore).fit(cells) for cells in (X, boxed))
        assert np.array_equal(model.impute(boxed).astype(float), plain.impute(X))
    assert boxed[3, 1] is gap


def test_an_enum_gains_the_label_that_fills_it():
    model = lt.Categorical().fit(pl.DataFrame({"size": ["s", "l", "l"]}))
    filled = model.impute(pl.DataFrame({"size": ["s", None]}, {"size": pl.Enum(["s", "m"])}))
    assert filled["size"].to_list() == ["s", "l"]
    assert filled["size"].dtype == pl.Enum(["s", "m", "l"])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", ["UInt8", "uint8[pyarrow]"])
@pytest.mark.parametrize(("label", "kept"), [(300, "int64"), (-2, "int64"), (255, "uint8")])
def test_a_column_of_small_integers_widens_for_a_label_past_its_range(make, dtype, label, kept):
    model = lt.Categorical().fit(pd.DataFrame({"code": [1, label, label]}))
    filled = model.impute(make(pd.DataFrame({"code": pd.array([1, None], dtype)})))
    assert cells_of(filled, "code") == [1, label]
    assert pa.table(filled)["code"].type == kept


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_booleans_that_are_modelled_as_numbers_are_filled_as_booleans(make):
    frame = make(
        {"x": [1.0, 5.0, 1.2, 5.5, 0.7, 4.6], "ok": [True, False, None, False, True, None]}
    )
    assert cells_of(lt.Gaussian().fit(frame).impute(frame), "ok") == [True, False] * 3


@pytest.mark.parametrize(
    ("labels", "column", "expected"),
    [
        (["0", "1", "3+"], pd.Categorical([0.0, 1.0, None]), ["0", "1", "3+"]),
        ([0, 1, 2], pd.array([False, True, None]), [0, 1, 2]),
    ],
)
def test_a_column_that_changed_its_type_can_be_read_again(labels, column, expected):
    model = lt.Categorical().fit(pd.DataFrame({"n": [*labels, labels[2]]}))
    filled = model.impute(pd.DataFrame({"n": column}))
    assert cells_of(filled, "n") == expected
    assert_allclose(np.exp(model.score_samples(filled)), [0.25, 0.25, 0.5])
