"""A command gives what the library gives on the same table, or stops where it does."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import latently as lt


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("usual", "rare"), [("Oslo", "Oslo "), (" Oslo", "Oslo"), ("é", "e\u0301")]
)
def test_labels_that_differ_only_in_spaces_or_accents_keep_their_own_effects(run, rng, usual, rare):
    frame = pd.DataFrame({"city": [usual] * 20 + [rare] + ["Bergen"] * 9})
    frame["y"] = frame["city"].map({usual: 1, rare: 30, "Bergen": 5}) + rng.normal(size=30)
    model = lt.LinearRegression().fit(frame, "y")
    lt.save(model, "m.ltm")
    frame.to_csv("t.csv", index=False)
    run("predict m.ltm t.csv --output o.csv")
    assert_allclose(pd.read_csv("o.csv").iloc[:, 2], model.predict(frame))


@pytest.mark.parametrize(
    ("code", "save"),
    [
        (-999, lambda frame: frame.to_csv("t.csv", index=False)),
        (-999, lambda frame: frame.to_csv("t.csv", index=False, float_format="%.2f")),
        (-99.9, lambda frame: frame.to_csv("t.csv", index=False, sep=";", decimal=",")),
        (-99.9, lambda frame: frame.astype("float32").to_parquet("t.parquet")),
    ],
)
def test_a_code_for_gaps_is_matched_by_value(run, rng, code, save):
    frame = pd.DataFrame({"x": rng.normal(size=50).round(2), "y": rng.normal(size=50).round(2)})
    frame.loc[::5, "y"] = code
    save(frame)
    file = next(Path().glob("t.*"))
    found = run(f"fit linear {file} --target y --missing {code} --drop-incomplete --json")
    assert found["n_rows"] == 40


@pytest.mark.parametrize("gap", ["-999,0", "3", "3,5"])
def test_a_code_that_may_be_a_list_is_refused_beside_decimal_commas(refusal, gap):
    Path("t.csv").write_text(f"x;rain\n1,5;0\n2;{gap}\n4;0\n3;1\n")
    assert "one number or a list" in refusal("fit mixture t.csv --missing -999,0")


@pytest.mark.parametrize(
    ("name", "file"), [(None, "t.csv"), (None, "t.parquet"), ("store", "t.parquet")]
)
def test_an_index_that_starts_again_is_not_modelled(refusal, rng, name, file):
    frame = pd.DataFrame(rng.normal(size=(40, 2)), [*range(20)] * 2, ["x", "y"]).rename_axis(name)
    frame.to_csv(file) if file == "t.csv" else frame.to_parquet(file)
    assert "--ignore" in refusal(f"fit pca {file}")


def test_categories_of_digits_stay_labels(run, rng):
    zones = rng.integers(0, 15, 300)
    frame = pd.DataFrame({"zone": pd.Categorical((101 + zones).astype(str))})
    frame["y"] = rng.normal(size=15)[zones] + rng.normal(size=300)
    frame.to_parquet("t.parquet")
    run("fit linear t.parquet --target y --save m.ltm")
    assert_allclose(
        lt.load("m.ltm").predict(frame), lt.LinearRegression().fit(frame, "y").predict(frame)
    )
    told = run("fit linear t.parquet --target y --numeric zone --json")
    assert told["column_types"]["zone"] == "numeric"


def test_a_saved_model_takes_booleans_and_integers_for_its_labels(run, rng):
    frame = pd.DataFrame({"x": rng.normal(size=99), "grade": rng.integers(1, 4, 99)})
    frame["left"] = frame["x"] + 0.3 * rng.normal(size=99) > 0
    frame.to_parquet("t.parquet")
    run("fit logistic t.parquet --target left --categorical grade --save m.ltm")
    own = lt.LogisticRegression(categorical=["grade"]).fit(frame, "left")
    assert lt.load("m.ltm").score(frame, "left") == own.score(frame, "left") > 0.8
    with pytest.raises(ValueError, match="but the classes are"):
        own.score(frame, np.where(frame["left"], "yes", "no"))


@pytest.fixture
def days(rng):
    dates = pd.date_range("2024-01-01", periods=80, name="day")
    frame = pd.DataFrame({"sales": 10 * (dates.day_of_week > 4) + rng.normal(size=80)}, dates)
    return frame.drop(dates[70:73])


@pytest.mark.parametrize("choice", ["--columns sales", "--ignore day"])
@pytest.mark.parametrize("model", ["structural", "state-space", "hmm"])
def test_a_series_with_its_newest_row_first_is_refused(refusal, days, model, choice):
    days[::-1].to_csv("t.csv")
    assert "newest row is first" in refusal(f"fit {model} t.csv {choice}")


def test_skipped_dates_that_shift_a_season_must_be_followed_or_ignored(command, refusal, days):
    days.to_csv("t.csv")
    assert "skips or repeats" in refusal("fit structural t.csv --columns sales --seasonal 7")
    code, _, err = command("fit", "structural", "t.csv", "--ignore", "day", "--seasonal", "7")
    assert code == 0
    assert "skips or repeats" in err


@pytest.mark.parametrize("period", ["0", "-2", "nan", "inf", "0.3"])
def test_a_bad_period_is_named_beside_spare_dates(refusal, days, period):
    days.to_csv("t.csv")
    assert "season" in refusal(f"fit structural t.csv --columns sales --seasonal {period}")


def test_times_that_the_fit_took_from_an_index_are_followed(run, days):
    model = lt.StructuralTimeSeries("level", 7).fit(days, times=days.index)
    lt.save(model, "m.ltm")
    days.to_parquet("t.parquet")
    found = run("forecast m.ltm t.parquet --steps 3 --json")["forecast"]
    assert_allclose(found["sales_mean"], model.forecast(days, 3, times=days.index).mean.ravel())


@pytest.mark.parametrize(
    "names", [[0, 1], [0.5, 1.5], pd.MultiIndex.from_product([["a"], ["x", "y"]])]
)
def test_pandas_reads_the_output_where_its_names_were_not_text(run, rng, names):
    frame = pd.DataFrame(rng.normal(size=(20, 2)), columns=names)
    frame.to_parquet("t.parquet")
    run("fit pca t.parquet --output o.parquet")
    assert_allclose(pd.read_parquet("o.parquet").iloc[:, :2], frame)


def test_an_enum_stays_one(run, rng):
    kind = pl.Enum(["low", "mid", "high"])
    sizes = pl.Series(["low", "high"] * 9 + [None, "low"], dtype=kind)
    pl.DataFrame({"x": rng.normal(size=20), "size": sizes}).write_parquet("t.parquet")
    run("fit mixture t.parquet --components 1 --save m.ltm --output o.parquet")
    run("impute m.ltm t.parquet --output filled.parquet")
    assert pl.read_parquet("o.parquet")["size"].dtype == kind
    assert pl.read_parquet("filled.parquet")["size"].dtype == kind
