"""Tables as people save them give the clean table's result, or name the option that settles it."""

import datetime
import decimal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latently as lt

RNG = np.random.default_rng(0)
N = 40
CLEAN = pd.DataFrame(
    {
        "site": RNG.choice(["north", "south"], N),
        "x": RNG.normal(50, 10, N).round(1),
        "y": RNG.normal(9, 2, N).round(2),
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
FIT = "fit linear table.csv --target y --json"
TOTALS, MEANS = (f"{f(CLEAN['x']):.1f},{f(CLEAN['y']):.2f}\n" for f in (np.sum, np.mean))


@pytest.fixture
def save(command):
    return lambda content: Path("table.csv").write_text(content, "utf-8")


@pytest.mark.parametrize(
    ("footer", "count"),
    [
        (f"Gesamt,{TOTALS}", 1),
        (f",,\n,{TOTALS}\n", 1),
        (f"Mean,{MEANS}SD,10,2\n", 2),
        ("Source: a survey,,\n", 1),
        ("\nSource: a survey\n", 1),
    ],
)
def test_a_footer_is_no_data(run, refusal, save, footer, count):
    save(TEXT)
    expected = run(FIT)
    save(TEXT + footer)
    assert f"--skip-footer {count}" in refusal(FIT)
    assert run(f"{FIT} --skip-footer {count}") == expected


def test_a_last_row_may_be_data(run, save):
    save(f"{TEXT}Total,{TOTALS}")
    assert run(f"{FIT} --skip-footer 0")["n_rows"] == N + 1
    save(f"{TEXT}Average,{MEANS}".replace("north", "Average"))
    assert run(FIT)["n_rows"] == N + 1
    doubling = 2.0 ** np.arange(N)
    save(CLEAN.assign(x=doubling).to_csv(index=False))
    assert run(FIT)["n_rows"] == N


def test_two_files_in_one(refusal, save):
    save(2 * ("a,b\n" + "u,v\nv,u\n" * 150))
    assert "row 301 repeats the header" in refusal("fit network table.csv")


@pytest.mark.parametrize("gap", ["-999", "unknown"])
def test_any_spelling_of_a_gap(run, refusal, save, gap):
    line = "fit mixture table.csv --components 1 --json"
    gappy = CLEAN.astype(object).mask(RNG.random(CLEAN.shape) < [0.1, 0.1, 0])
    save(gappy.to_csv(index=False))
    expected = run(line)
    save(gappy.to_csv(index=False, na_rep=gap))
    assert run(f"{line} --missing {gap},other") == expected
    assert gap == "-999" or "--missing" in refusal(line)
    save(gappy.to_csv(index=False, na_rep="?"))
    assert run(line) == expected


def test_a_label_of_the_model_is_no_gap(run, save):
    regions = pd.DataFrame({"region": ["NA", "EU", "EU", "EU"]})
    lt.save(lt.Categorical().fit(regions), "m.ltm")
    save("region,n\nNA,1\nEU,2\n,3\n")
    found = run("predict m.ltm table.csv --json")["predictions"]["log_likelihood"]
    np.testing.assert_allclose(np.exp(found), [0.25, 0.75, 1])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{x} ± 1" for x in CLEAN["x"]],
        [f"{x:03.0f}" for x in CLEAN["x"]],
        [str(10**19 + 7 * i) for i in range(N)],
        [202401 + i % 6 for i in range(N)],
        [20240101093000 + 10**6 * (i % 6) for i in range(N)],
    ],
)
@pytest.mark.parametrize("model", ["linear --target y", "naive-bayes --target site"])
def test_neither_numbers_nor_dates_are_labels_by_default(run, refusal, save, model, cells):
    save(CLEAN.assign(odd=cells).to_csv(index=False))
    assert "--ignore odd" in refusal(f"fit {model} table.csv")
    found = run(f"fit {model} table.csv --categorical odd --json")
    assert found["column_types"]["odd"] == "categorical"


@pytest.mark.parametrize("spelling", ["C{:04d}", "visit {}", "user{}@example.org", "f{:031x}"])
def test_an_id_that_repeats_is_no_category(run, refusal, tmp_path, spelling):
    def save_with(count):
        who = [spelling.format(2**70 + row % count) for row in range(300)]
        table = pd.DataFrame({"x": np.sin(np.arange(300)), "who": who})
        table.to_csv(tmp_path / "visits.csv", index=False)

    line = "fit mixture visits.csv --components 1 --json"
    save_with(120)
    assert "'who' looks like an id" in refusal(line)
    assert run(f"{line} --categorical who")["column_types"]["who"] == "categorical"
    save_with(52)
    assert run(line)["column_types"]["who"] == "categorical"


def test_an_id_of_few_values_is_no_measurement(refusal, save):
    save(CLEAN.assign(plot_id=np.arange(N) % 5).to_csv(index=False))
    assert "--categorical plot_id" in refusal(FIT)


def test_the_order_of_day_and_month(run, refusal, save):
    save(CLEAN[:9].assign(t=[f"01/0{m}/2024" for m in range(1, 10)]).to_csv(index=False))
    line = "fit structural table.csv --columns y --time t --forecast 1 --json"
    assert "--date-format" in refusal(line)
    assert run(f"{line} --date-format %d/%m/%Y")["forecast"]["t"] == ["2024-10-01"]
    assert run(f"{line} --date-format %m/%d/%Y")["forecast"]["t"] == ["2024-01-10"]


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_days_in_a_time_zone(run, unit):
    days = pd.date_range("2024-03-25", periods=N + 1, tz="Europe/Paris", unit=unit)
    CLEAN.assign(t=days[:-1]).to_parquet("days.parquet")
    found = run("fit structural days.parquet --columns y --time t --forecast 1 --json")
    assert pd.Timestamp(found["forecast"]["t"][0]) == days[-1]


def test_parquet_passes_through_whole(run):
    others = {
        "big": pa.array([2**63 + 1] * N, pa.uint64()),
        "price": [decimal.Decimal("12345678901234567890.12")] * N,
        "when": pd.date_range("2024-01-01 00:00:00.123456789", periods=N, tz="Asia/Tokyo"),
        "kind": pd.Categorical(CLEAN["site"]),
        "wait": pd.to_timedelta(range(N), "s"),
        "at": [datetime.time(9, 30)] * N,
        "parts": [{"a": [1]}] * N,
        "raw": [b"\xff"] * N,
        "half": np.float16(CLEAN["x"]),
        "nothing": [None] * N,
    }
    pq.write_table(pa.table({"x": CLEAN["x"], "y": CLEAN["y"]} | others), "in.parquet")
    for name in ("out.parquet", "out.csv"):
        run(f"fit linear in.parquet --columns x --target y --output {name}")
    given = pq.read_table("in.parquet")
    assert pq.read_table("out.parquet").select(given.column_names).equals(given)
    first = pd.read_csv("out.csv", dtype=str).iloc[0]
    assert first[["big", "price", "at"]].tolist() == [
        "9223372036854775809",
        "12345678901234567890.12",
        "09:30:00",
    ]


def test_long_numbers_keep_their_digits_in_parquet(run, save):
    accounts, phones = [10**17 + i for i in range(N - 1)], ["+4412345"] * N
    others = {"account": [*map(str, accounts), ""], "phone": phones, "card": "9" * 20}
    save(CLEAN.assign(**others).to_csv(index=False))
    run(f"{FIT} --columns x --output out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert (found["account"], found["phone"]) == ([*accounts, None], phones)
    assert found["card"][0] == "9" * 20


@pytest.mark.parametrize(
    ("usual", "last"),
    [("250.01", "007.10"), ("5", "12E4"), ("0.5", "12345678901234567.89"), ("NA", "NA")],
)
def test_other_columns_stay_text_in_parquet_if_a_double_would_spoil_them(run, save, usual, last):
    cells = [usual] * (N - 1) + [last]
    save(CLEAN.assign(other=cells, small=1e-5, long=0.1 + 0.2).to_csv(index=False))
    run(f"{FIT} --columns x --output out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert (found["other"], found["small"][0], found["long"][0]) == (cells, 1e-5, 0.1 + 0.2)


def test_a_mark_in_doubt_is_not_guessed_for_other_columns(run, save):
    save("x;y;price\n1;2;1.234\n2;5;900\n3;5;12.500\n")
    run(f"{FIT} --columns x --output out.parquet")
    assert pq.read_table("out.parquet")["price"].to_pylist() == ["1.234", "900", "12.500"]


def test_periods_are_dates_in_a_process_where_pandas_has_written_no_parquet(command):
    months = pd.period_range("2024-01", periods=N, freq="M")
    CLEAN.assign(t=months, band=pd.interval_range(0, N)).to_parquet("in.parquet")
    line = "fit structural in.parquet --columns y --time t --forecast 1 --output out.csv"
    script = "from latently.cli import main; main()"
    assert "2027-05" in subprocess.check_output(
        [sys.executable, "-c", script, *line.split()], text=True
    )
    assert pd.read_csv("out.csv").loc[0, ["t", "band"]].tolist() == ["2024-01", "(0, 1]"]


def test_impute_keeps_what_pandas_knows_of_the_other_columns(run, save):
    save(TEXT)
    run("fit mixture table.csv --components 1 --save m.ltm")
    given = pd.DataFrame(
        {
            "site": pd.Categorical(["north", None], ["south", "north"], ordered=True),
            "x": pd.array([50, None], "Int64"),
            "y": [9.0, 8.0],
            " account ": pd.array([2**62 + 1, None], "Int64"),
        },
        pd.RangeIndex(10, 12, name="case"),
    )
    given.to_parquet("in.parquet")
    run("impute m.ltm in.parquet --output out.parquet")
    filled = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(filled.iloc[:, 2:], given.iloc[:, 2:], check_exact=True)
    assert filled["site"].cat.categories.tolist() == ["south", "north"]
    assert filled["site"].cat.ordered
    assert filled[["site", "x"]].notna().all(axis=None)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_forecast_has_timestamps_in_parquet(run, zone):
    days = pd.date_range("2024-01-01", periods=N + 1, tz=zone)
    CLEAN.assign(t=days[:-1]).to_parquet("in.parquet")
    run("fit structural in.parquet --columns y --time t --save m.ltm")
    run("forecast m.ltm in.parquet --output out.parquet")
    assert pd.read_parquet("out.parquet")["t"].tolist() == [days[-1]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit kmeans table.csv --components 2-4", "one whole number"),
        ("fit logistic table.csv --target y --alpha inf", "--alpha must be finite"),
    ],
)
def test_a_bad_option_is_named(refusal, words, message):
    assert message in refusal(words)
