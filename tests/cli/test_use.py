"""`predict`, `impute` and `forecast`, with models that `fit --save` or Python wrote."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import latently as lt
from tests.io.saved_cases import TABLE


def read(text_or_path, **options):
    is_text = "\n" in text_or_path
    return pd.read_csv(io.StringIO(text_or_path) if is_text else text_or_path, **options)


def write(name, text):
    Path(name).write_text(text)


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("table.csv", index=False)


@pytest.mark.parametrize(
    "words",
    [
        "mixture --components 2 --prior weak --columns a,code,flag,stars",
        "kmeans --components 2 --columns a,b",
        "hmm --components 2 --columns a,code --sequence who --time month",
        "markov-chain --columns code --sequence who",
        "state-space --states 1 --columns a,b --controls wait --sequence who --time month",
        "structural --columns wait --log --sequence who --time month",
        "network --columns code,flag,stars,kind",
        "pca --components 2 --columns a,b,c",
        "factor --components 1 --columns a,b,c",
        "linear --target y --columns a,code,flag,stars --categorical stars",
        "logistic --target code --columns a,kind",
    ],
    ids=lambda words: words.split()[0],
)
def test_predict_repeats_the_fit_whatever_the_order_of_the_columns(run, words):
    fit = run(f"fit {words} table.csv --save m.ltm --output fit.csv --json")
    TABLE.iloc[:, ::-1].assign(other="12 mm").to_csv("new.csv", index=False, sep=";", decimal=",")
    again = run("predict m.ltm new.csv --output new.parquet --json")
    fitted, predicted = (
        read("fit.csv", dtype={"predicted_code": str}),
        pd.read_parquet("new.parquet"),
    )
    for name in fitted.columns[TABLE.shape[1] :]:
        pd.testing.assert_series_equal(predicted[name], fitted[name], check_dtype=False)
    assert again["n_rows"] == fit["n_rows"] == len(TABLE)
    if "log_likelihood" in again:
        assert_allclose(again["log_likelihood"], fit["log_likelihood"])


def test_labels_are_read_as_they_were_in_the_fit(run, refusal):
    write("first.csv", "zip,grade,size,x\n" + "02134,1,1,0.5\n10001,2,2,1.5\n10001,A,2,4\n" * 2)
    run("fit mixture first.csv --components 1 --categorical grade --save m.ltm")
    write("new.csv", "zip,grade,size,x\n10001,1.0,02,20240131\n")  # alone, each would be misread
    row = pd.DataFrame({"zip": ["10001"], "grade": ["1"], "size": [2], "x": [20240131.0]})
    assert run("predict m.ltm new.csv --json")["log_likelihood"] == lt.load("m.ltm").score(row)
    write("new.csv", "zip,grade,size,x\n02134,A,1,1\n2134,A,1,1\n")
    message = refusal("predict m.ltm new.csv")
    assert all(part in message for part in ("row 2", "'2134'", "--handle-unknown missing"))
    assert run("predict m.ltm new.csv --handle-unknown missing --json")["n_rows"] == 2
    write("new.csv", "zip,grade,size,x\n02134,A,1,1\n02134,A,big,1\n02134,A,2,1\n")
    assert "row 2, holds the unseen label 'big'" in refusal("predict m.ltm new.csv")


def test_unseen_labels_and_skipped_steps_are_counted(command, run):
    write("first.csv", "t,zip,x\n1,02134,0.5\n2,10001,1.5\n5,10001,4\n6,02134,3\n7,10001,2.5\n")
    assert "--time skips 2 step(s)" in run("fit hmm first.csv --time t --components 1 --save m.ltm")
    write("new.csv", "t,zip,x\n1,2134,1\n2,,1\n3,2134,2\n4,10001,2\n")
    result = command("predict", "m.ltm", "new.csv", "--handle-unknown", "missing")
    assert "2 cell(s) of 'zip' count as missing" in result.err


def test_labels_match_under_either_decimal_mark_and_a_new_class_is_noted(command, run):
    doses = TABLE[["a"]].assign(dose=TABLE["stars"] / 2)
    doses.to_csv("first.csv", index=False)
    fit = run("fit lda first.csv --target dose --categorical dose --save m.ltm --json")
    doses.to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("predict m.ltm new.csv --json")["quality"]["dose"] == fit["quality"]["training"]
    write("new.csv", "a,dose\n1,high\n")
    assert "no class 'high'" in command("predict", "m.ltm", "new.csv").err


def test_a_model_from_python_with_labels_and_names_of_other_types(run):
    data = pd.DataFrame({7: TABLE["a"], "bin": pd.cut(TABLE["b"], 3), "flag": TABLE["flag"]})
    lt.save(model := lt.Mixture(2, prior="weak", random_state=0).fit(data), "m.ltm")
    data.assign(flag=data["flag"].astype(str).str.upper()).to_csv("new.csv", index=False)
    assert_allclose(
        read(run("predict m.ltm new.csv --header"))["log_likelihood"], model.score_samples(data)
    )


def test_a_model_of_an_array_takes_columns_in_order(run, refusal):
    X = TABLE[["b", "a"]].to_numpy()
    lt.save(model := lt.Ridge().fit(X, TABLE["y"].to_numpy()), "m.ltm")
    assert "--columns must give its 2 columns" in refusal("predict m.ltm table.csv")
    found = run("predict m.ltm table.csv --columns b,a --target y --json")
    assert_allclose(found["predictions"]["predicted_y"], model.predict(X))
    assert_allclose(found["quality"]["y"]["r2"], model.score(X, TABLE["y"]))
    TABLE[["b", "a"]].to_csv("two.csv", index=False)
    assert_allclose(read(run("predict m.ltm two.csv"))["predicted_y"], model.predict(X))


def test_columns_may_be_renamed_but_never_swapped(run, refusal):
    lt.save(model := lt.Ridge().fit(TABLE[["a", "b", "y"]], "y"), "m.ltm")
    TABLE.rename(columns={"a": "A"}).to_csv("new.csv", index=False)
    for words in ("table.csv --columns b,a", "new.csv --columns b,A"):
        assert_allclose(read(run(f"predict m.ltm {words}"))["predicted_y"], model.predict(TABLE))
    assert "a column for each of 'a', 'b'" in refusal("predict m.ltm new.csv --columns A")


def test_a_network_predicts_any_variable_from_any_format(run):
    run("fit network table.csv --columns kind,code,stars --edges 'kind->code' --save n.bif")
    TABLE[["kind", "code", "month"]].to_csv("new.csv", index=False)
    found = run("predict n.bif new.csv --target kind --json")
    expected = lt.load("n.bif").predict_proba(TABLE[["code"]], "kind")
    assert_allclose(found["predictions"]["probability_yes"], expected[:, 1])
    is_right = np.where(expected[:, 1] > 0.5, "yes", "no") == TABLE["kind"]
    assert_allclose(found["quality"]["kind"]["accuracy"], is_right.mean())


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_query_on_a_saved_network(run, method):
    run("fit network table.csv --columns flag,stars --edges 'flag->stars' --save n.ltm")
    found = run(f"query n.ltm --target flag --given stars=3 --method {method} --json")
    exact = lt.load("n.ltm").query("flag", {"stars": 3}).values
    assert_allclose(list(found["marginals"]["flag"].values()), exact, atol=0.02)


@pytest.fixture
def known():
    groups = {"n": (lt.Gaussian("diag"), ["x"]), "c": (lt.Categorical(), ["call", "stars"])}
    model = lt.Mixture.from_params(
        weights=[1.0],
        family=lt.Independent(groups),
        categories={"call": ["=low", "high"], "stars": [1, 2]},
        n__means=[1.25],
        n__covariances=[4],
        c__probs=[[0.9, 0.1], [0.2, 0.8]],
    )
    lt.save(model, "m.ltm")


def test_impute_changes_only_the_gaps(run, known):
    write("in.csv", "id;stars;x;call;note\n007;1;1,50; high;n/a\n008;NA;-;;=A1\n")
    assert run("impute m.ltm in.csv --std").splitlines() == [
        "id;stars;x;call;note;x_std",
        "007;1;1,50; high;n/a;0,0",
        "008;2;1,25;'=low;'=A1;2,0",
    ]
    write("in.csv", "x,call,stars,id\n,,,1\n")
    assert run("impute m.ltm in.csv").splitlines()[1] == "1.25,'=low,2,1"
    run("impute m.ltm in.csv --output filled.csv")
    assert run("predict m.ltm filled.csv --json")["n_rows"] == 1
    found = run("impute m.ltm in.csv --json")
    assert (found["n_filled"]["x"], found["filled"]["call"]) == (1, ["=low"])


def test_impute_keeps_the_types_of_parquet_where_it_can(run, known):
    columns = {"x": [3, None], "call": pa.nulls(2), "stars": pa.array([1, None], pa.int8())}
    pq.write_table(pa.table(columns), "in.parquet")
    run("impute m.ltm in.parquet --output out.parquet")
    filled = pq.read_table("out.parquet")
    assert filled.to_pydict() == {"x": [3, 1.25], "call": ["=low"] * 2, "stars": [1, 2]}
    assert filled["stars"].type == pa.int8()


def test_true_and_false_match_in_any_spelling_and_are_filled_in_the_files(run):
    states = {"on": ["TRUE", "FALSE"], "up": [True, False]}
    tables = {name: [0.7, 0.3] for name in states}
    lt.save(lt.BayesianNetwork.from_params(states=states, tables=tables), "n.ltm")
    write("in.csv", "on,up\ntrue,NA\n,TRUE\n")
    assert run("impute n.ltm in.csv").splitlines() == ["on,up", "true,TRUE", "true,TRUE"]
    pq.write_table(pa.table({"on": [False, None], "up": [None, False]}), "in.parquet")
    run("impute n.ltm in.parquet --output out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"on": [False, True], "up": [True, False]}


def test_a_forecast_has_the_ids_and_times_of_the_fit(run):
    run("fit structural table.csv --columns wait --log --sequence who --time month --save m.ltm")
    TABLE.sample(frac=1, random_state=0).to_csv("new.csv", index=False)
    ahead = read(run("forecast m.ltm new.csv --steps 2 --level 0.5"), dtype={"who": str})
    ahead = ahead.sort_values(["who", "step"])
    assert ahead["who"].tolist() == ["07", "07", "08", "08"]
    assert ahead["month"].tolist() == ["2022-01-31", "2022-02-28"] * 2
    logs = TABLE.assign(**{"log wait": np.log(TABLE["wait"])})
    lower, _ = lt.load("m.ltm").forecast(logs, 2).interval(0.5)
    assert_allclose(ahead["wait_lower"], np.exp(lower).ravel())
    TABLE.assign(wait=TABLE["wait"].mask(TABLE.index == 1)).to_csv("new.csv", index=False)
    filled = read(run("impute m.ltm new.csv"))["wait"]
    gappy = logs.assign(**{"log wait": logs["log wait"].mask(logs.index == 1)})
    assert_allclose(np.log(filled), lt.load("m.ltm").impute(gappy)["log wait"])


def test_future_controls_are_matched_by_id_and_time(run):
    rows = TABLE[:40].assign(shop=["01", "02"] * 20, day=np.arange(40) // 2)
    rows.to_csv("shops.csv", index=False)
    order = "--sequence shop --time day"
    run(f"fit state-space shops.csv --states 1 --columns a --controls wait {order} --save m.ltm")
    write("future.csv", "day,shop,wait\n21,02,4\n\n20,02,3\n21,01,2\n20,01,1\n")
    ahead = read(run("forecast m.ltm shops.csv --steps 2 --future future.csv"))
    expected = lt.load("m.ltm").forecast(rows, 2, future_controls=[[1], [2], [3], [4]])
    assert_allclose(ahead["a_mean"], expected.mean.ravel())


def test_a_forecast_under_controls_needs_their_future(run, refusal):
    run("fit state-space table.csv --states 1 --columns a --controls wait --save m.ltm")
    assert "--future" in refusal("forecast m.ltm table.csv")
    write("future.csv", "note,wait\nx,1\ny,2.5\n")
    run("forecast m.ltm table.csv --steps 2 --future future.csv --output ahead.parquet")
    expected = lt.load("m.ltm").forecast(TABLE, 2, future_controls=[[1], [2.5]])
    assert_allclose(pd.read_parquet("ahead.parquet")["a_mean"], expected.mean[:, 0])


@pytest.mark.parametrize("content", ["y\n1\n\n3\n4\n", "y,note\n1,a\n,\n\n3,b\n4,c\n"])
def test_a_blank_row_never_shifts_a_series_silently(run, refusal, content):
    write("series.csv", content)
    for line in ("fit structural series.csv --columns y", "forecast m.ltm series.csv"):
        variances = {"observation": 1, "level": 1}
        model = lt.StructuralTimeSeries.from_params(variances=variances, columns=["y"])
        lt.save(model, "m.ltm")
        assert "line 3 is blank" in refusal(line)
    for choice, values in [("missing", [1, np.nan, 3, 4]), ("skip", [1, 3, 4])]:
        found = run(f"predict m.ltm series.csv --blank-rows {choice} --json")
        assert_allclose(found["log_likelihood"], model.log_likelihood(values))


def test_blank_rows_below_a_series_change_nothing(run):
    write("clean.csv", content := "y,note\n1,a\n3,b\n4,c\n")
    write("saved.csv", content + ",\n,\n\n")
    line = "fit markov-chain {}.csv --columns y --json"
    assert run(line.format("saved")) == run(line.format("clean"))


@pytest.mark.parametrize("model", ["linear --target y", "pca"])
def test_an_id_is_never_silently_a_feature(command, refusal, model):
    def fit(name, *words):
        return command("fit", *model.split(), name, *words)

    numbers, rows = TABLE[["a", "y"]], np.arange(len(TABLE))
    numbers.assign(subject_id=rows // 2).to_csv("visits.csv", index=False)
    assert "--ignore subject_id" in refusal(f"fit {model} visits.csv")
    assert fit("visits.csv", "--columns", "a,subject_id")[::2] == (0, "")
    numbers.sample(frac=0.5, random_state=0).to_parquet("sample.parquet")
    assert "--ignore __index_level_0__" in refusal(f"fit {model} sample.parquet")
    numbers.assign(No=rows + 1).to_csv("counted.csv", index=False)
    assert "note: column 'No' numbers the rows" in fit("counted.csv").err


@pytest.mark.parametrize(
    ("fit", "more"),
    [
        ("hmm --components 2 --columns a,code --sequence who --time month", ""),
        ("markov-chain --columns code", ""),
        ("state-space --states 1 --columns a --controls wait", "--future future.csv"),
    ],
)
def test_every_forecast_has_a_figure(run, fit, more):
    write("future.csv", "wait\n1\n2\n")
    run(f"fit {fit} table.csv --save m.ltm")
    run(f"forecast m.ltm table.csv --steps 2 --plot ahead.svg {more}")
    assert Path("ahead.svg").stat().st_size > 1000


def test_a_file_without_the_times_of_the_fit(command, run, refusal):
    TABLE[:24].to_csv("one.csv", index=False)
    run("fit structural one.csv --columns a --time month --save m.ltm")
    write("new.csv", "a\n1\n2\n")
    assert "no column 'month'" in command("forecast", "m.ltm", "new.csv").err
    write("new.csv", "a\n1\n\n2\n")
    assert "--blank-rows" in refusal("forecast m.ltm new.csv")
    write("new.csv", "a,day\n1,2024-01-31\n2,2024-03-31\n")
    assert run("forecast m.ltm new.csv --time day --json")["forecast"]["day"] == ["2024-04-30"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict table.csv m.ltm", "Name the saved model first"),
        ("predict absent.ltm table.csv", "absent.ltm: No such file"),
        ("predict cut.ltm table.csv", "cut short"),
        ("predict unfitted.ltm table.csv", "has not been fitted"),
        ("predict m.ltm narrow.csv", "lacks the model's column(s) 'b'"),
        ("predict m.ltm gappy.csv", "'b', row 2, is missing"),
        ("predict m.ltm stray.csv", "pass it to --missing"),
        ("fit kmeans two_headers.csv --columns a", "pass --skip-rows"),
        ("predict m.ltm table.csv --output table.csv", "is the input file"),
        ("predict m.ltm table.csv --time month", "neither --sequence nor --time"),
        ("predict m.ltm table.csv --target a", "no use for --target"),
        ("impute m.ltm table.csv", "needs a generative model"),
        ("forecast m.ltm table.csv", "needs a model of sequences"),
        ("forecast m.ltm table.csv --level 95", "between 0 and 1"),
        ("query m.ltm", "query is for networks"),
        ("fit kmeans table.csv --save m.pkl", "must end in .ltm"),
        ("fit kmeans table.csv --save absent/m.ltm", "no folder"),
        ("fit mixture table.csv --draws 5", "go with --posterior"),
        ("fit kmeans table.csv --columns a --components 99", "--components 99 is more"),
        ("fit kmeans table.csv --columns a --components 99", " 48 rows"),
        ("fit linear table.csv --target y --columns a --folds 99", "--folds 99 is more"),
        ("fit ridge table.csv --target y --columns a --alpha inf", "--alpha must be"),
        ("fit mlp table.csv --target y --columns a --layers 0", "Each of --layers"),
        ("fit lda table.csv --target kind --shrinkage 3", "--shrinkage takes"),
        ("fit pca table.csv --components 1.5", "--components takes"),
        ("fit structural table.csv --columns a,b", "with --columns"),
        ("fit linear table.csv --target y --columns a --weight kind", "needs numbers there.\n"),
        ("fit kmeans table.csv --columns n_components", "column 'n_components'"),
        ("fit kmeans empty.csv", "'b' has no values. Use --ignore b"),
        ("fit kmeans empty.csv --drop-incomplete", "'b' has no values. Use --ignore b"),
        ("fit kmeans titled.csv --columns c", "(Note: skipped what is above line 3"),
        ("fit kmeans narrow.csv --save new.ltm --output link.csv", "--save and --output need"),
    ],
)
def test_bad_input_gets_one_line(refusal, line, cause):
    lt.save(lt.KMeans.from_params(cluster_centers=[[0, 0]], columns=["a", "b"]), "m.ltm")
    lt.save(lt.KMeans(), "unfitted.ltm")
    Path("cut.ltm").write_bytes(Path("m.ltm").read_bytes()[:100])
    write("narrow.csv", "a\n1\n")
    write("stray.csv", "a,b\n1,2\n2,#DIV/0!\n3,4\n4,5\n")
    write("two_headers.csv", "Period,Shop\nday,a\nMon,2\nTue,3\nWed,5\n")
    write("empty.csv", "a,b\n" + "1.5,\n" * 9)
    write("titled.csv", "Title\n\na,b\n1,2\n")
    Path("link.csv").symlink_to("new.ltm")
    write("gappy.csv", "a,b\n1,2\n3,\n")
    assert cause in refusal(line)


def test_no_spelling_of_its_path_overwrites_the_input(refusal, tmp_path):
    (tmp_path / "in.csv").write_text(text := "x\n1.5\n2.5\n4.5\n")
    assert "is the input" in refusal("fit mixture in.csv --output absent/../in.csv")
    assert (tmp_path / "in.csv").read_text() == text


@pytest.mark.parametrize("separator", [";", "\t"])
def test_added_numbers_take_the_decimal_mark_of_columns_that_pass_through(run, tmp_path, separator):
    (tmp_path / "in.csv").write_text("kind;mass\na;1,5\nb;2,5\na;3\n".replace(";", separator))
    run("fit network in.csv --columns kind --save m.ltm")
    assert "." not in run("predict m.ltm in.csv")


@pytest.mark.parametrize(
    ("line", "advice"), [("fit in.csv", "one of mixture, "), ("hmm in.csv", "latently fit hmm")]
)
def test_a_misplaced_model_gets_advice(refusal, line, advice):
    assert advice in refusal(line)
