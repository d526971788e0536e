import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import latently as lt
from latently.inference.selection import folds
from tests.io.saved_cases import TABLE

X = TABLE[["a", "b", "code"]]
REGRESSORS = ["linear", "ridge", "bayesian-ridge", "gp", "mlp --layers 4 --solver lbfgs --alpha 1"]
CLASSIFIERS = [
    "logistic",
    "bayesian-logistic",
    "perceptron",
    "least-squares",
    "naive-bayes",
    "gp",
    "mlp --layers 4 --solver lbfgs --alpha 1",
]


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("table.csv", index=False)


@pytest.mark.parametrize("model", REGRESSORS)
def test_regressors(run, model):
    line = f"fit {model} table.csv --columns a,b,code --target y"
    found = run(f"{line} --save m.ltm --output rows.csv --json")
    predicted = pd.read_csv("rows.csv")["predicted_y"]
    assert_allclose(predicted, lt.load("m.ltm").predict(X))
    assert_allclose(found["quality"]["training"]["r2"], metrics.r2_score(TABLE["y"], predicted))
    assert found["quality"]["training"]["r2"] > 0.5
    assert (found["task"], found["column_types"]["y"]) == ("regression", "target")
    assert "y, on the training rows: R² 0." in run(line)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_classifiers(run, model):
    line = f"fit {model} table.csv --columns a,b,code --target kind"
    found = run(f"{line} --folds 2 --save m.ltm --output rows.csv --json")
    rows, figures = pd.read_csv("rows.csv"), found["quality"]["training"]
    assert rows["predicted_kind"].tolist() == lt.load("m.ltm").predict(X).tolist()
    assert figures["accuracy"] == (rows["predicted_kind"] == TABLE["kind"]).mean() > 0.6
    if model not in ("perceptron", "least-squares"):
        loss = metrics.log_loss(TABLE["kind"], rows["probability_yes"])
        assert_allclose(figures["log_loss"], loss)
    assert "kind, on the training rows: accuracy" in run(line)


@pytest.mark.parametrize("model", ["lda", "qda --shrinkage 0.1", "naive-bayes"])
def test_generative_classifiers_take_gaps_and_fill_them(run, model):
    gappy = TABLE[["a", "b", "kind"]].assign(a=TABLE["a"].mask(X.index == 3))
    gappy.to_csv("gappy.csv", index=False)
    found = run(f"fit {model} gappy.csv --target kind --folds 2 --save m.ltm --json")
    saved = lt.load("m.ltm")
    assert_allclose(found["log_likelihood"], saved.log_likelihood(gappy, "kind"))
    assert_allclose(run("impute m.ltm gappy.csv --json")["filled"]["a"], saved.impute(gappy)["a"])


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d", "%d.%m.%Y"])
def test_a_gp_reads_dates_as_days(run, spelling):
    days = pd.date_range("2024-01-13", periods=40)
    weekly = pd.DataFrame(
        {"day": days, "y": np.sin(np.arange(40) * 2 * np.pi / 7) + X["a"][:40] / 50}
    )
    weekly.to_csv("weekly.csv", index=False, date_format=spelling)
    run("fit gp weekly.csv --target y --kernel periodic --period 7 --save m.ltm")
    later = weekly.assign(day=days + pd.Timedelta(days=70))
    later.to_csv("later.csv", index=False, date_format=spelling)
    assert run("predict m.ltm later.csv --json")["quality"]["y"]["r2"] > 0.99


def test_row_numbers_without_a_name_are_no_feature(run, refusal):
    TABLE[["a", "y"]].to_csv("indexed.csv")
    assert "--ignore column1" in refusal("fit linear indexed.csv --target y")
    found = run("fit linear indexed.csv --target y --numeric column1 --json")
    assert found["parameters"]["coef_names"] == ["column1", "a"]


def test_labels_that_differ_only_in_case_are_noted(command):
    TABLE.assign(code=["X", *TABLE["code"][1:]]).to_csv("twins.csv", index=False)
    words = "fit ridge twins.csv --columns code --target y"
    assert "both 'X' and 'x'" in command(*words.split()).err


def test_held_out_figures_come_from_fits_without_those_rows(run):
    found = run("fit linear table.csv --columns a,b --target y --weight count --folds 4 --json")
    split, weights = PredefinedSplit(folds(len(X), 4, 0)), TABLE["count"]
    held_out = cross_val_predict(
        lt.LinearRegression(),
        X[["a", "b"]],
        TABLE["y"],
        cv=split,
        params={"sample_weight": weights},
    )
    expected = metrics.r2_score(TABLE["y"], held_out, sample_weight=weights)
    assert_allclose(found["quality"]["held_out"]["r2"], expected)


def test_a_fold_may_lack_a_label_or_a_class(run):
    rare = TABLE.assign(code=["z", *TABLE["code"][1:]], kind=[*TABLE["kind"][1:], "maybe"])
    rare.to_csv("rare.csv", index=False)
    found = run("fit logistic rare.csv --columns a,code --target kind --folds 3 --json")
    assert found["quality"]["held_out"]["n_rows"] == len(rare)
    assert found["quality"]["held_out"]["log_loss"] is None  # infinite


@pytest.mark.filterwarnings("ignore:The network had not converged")
def test_the_target_decides_between_regression_and_classification(run):
    line = "fit mlp table.csv --layers 2 --max-iter 1 --columns a --json --target"
    assert run(f"{line} stars")["classes"] == [1, 2, 3]
    assert run(f"{line} stars --numeric stars")["task"] == "regression"
    assert run(f"{line} count")["task"] == "regression"


@pytest.mark.filterwarnings("always:The network had not converged")
def test_advice_names_the_option(command):
    words = "fit mlp table.csv --layers 2 --max-iter 1 --columns a --target y --folds 2"
    assert command(*words.split()).err.count("Raise --max-iter.") == 1


def test_rows_with_gaps_are_left_out_only_on_request(run, refusal):
    gappy = TABLE.assign(a=TABLE["a"].mask(X.index == 0), y=TABLE["y"].mask(X.index == 2))
    gappy.to_csv("gappy.csv", index=False)
    line = "fit linear gappy.csv --columns a,b --target y"
    assert "--drop-incomplete" in refusal(line)
    found = run(f"{line} --drop-incomplete --save m.ltm --output rows.csv --json")
    expected = lt.LinearRegression().fit(gappy[["a", "b", "y"]].dropna(), "y")
    assert_allclose(found["parameters"]["coef"], expected.coef_)
    assert np.flatnonzero(pd.read_csv("rows.csv")["predicted_y"].isna()).tolist() == [0, 2]
    again = run("predict m.ltm gappy.csv --drop-incomplete --json")
    assert (again["n_rows"], again["quality"]["y"]) == (47, found["quality"]["training"])
    assert again["predictions"]["predicted_y"][0] is None
    gappy.assign(b=gappy["b"].mask(X.index == 5, np.inf)).to_csv("gappy.csv", index=False)
    assert "'b', row 6, holds infinity" in refusal(f"{line} --drop-incomplete")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("linear", "Missing option '--target'"),
        ("linear --target z", "unknown column 'z'"),
        ("linear --target kind --columns a", "'kind', row 1, holds"),
        ("linear --target y", "--ignore month"),
        ("linear --target y --columns y", "No column is left"),
        ("logistic --target y --columns a", "continuous"),
        ("gp --target y --kernel rbf-linear", "--kernel takes"),
        ("gp --target y --period 7", "needs a periodic kernel"),
        ("lda --target kind --columns a --shrinkage some", "--shrinkage takes"),
        ("lda --target kind --columns stars --categorical stars", "needs numbers"),
        ("mlp --target y --layers 3x", "--layers takes sizes"),
        ("ridge --target y --columns a --folds 99", "more than the 48"),
    ],
)
def test_bad_input_gets_one_line(refusal, words, cause):
    assert cause in refusal(f"fit {words} table.csv")


def test_the_published_figures_for_pima(run, data_folder):
    train, test = (data_folder / "tables" / f"pima_{part}.csv" for part in ("train", "test"))
    found = run(f"fit logistic {train} --target type --alpha 0 --save m.ltm --json")
    assert_allclose(found["log_likelihood"], -89.195333, atol=1e-6)
    assert run(f"predict m.ltm {test} --json")["quality"]["type"]["n_errors"] == 66


@pytest.mark.parametrize("model", ["logistic", "naive-bayes", "gp", "mlp"])
def test_booleans_in_parquet_stay_booleans(run, model):
    x = np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"x": x, "member": np.arange(60) % 2 == 0, "churn": x > 0})
    table.to_parquet("t.parquet")
    run(f"fit {model} t.parquet --target churn --save m.ltm --output fitted.parquet")
    run("predict m.ltm t.parquet --output predicted.parquet")
    predicted = lt.load("m.ltm").predict(table)
    assert predicted.dtype == bool
    assert (predicted == table.churn).mean() > 0.9
    for name in ("fitted.parquet", "predicted.parquet"):
        assert pd.read_parquet(name).predicted_churn.tolist() == predicted.tolist()


def test_a_model_takes_in_python_the_numbers_that_it_read_as_labels(run):
    table = pd.DataFrame({"grade": [0.5, 1.0, 2.0] * 4, "y": [1.0, 5, 3] * 4})
    table.to_csv("t.csv", index=False)
    run("fit linear t.csv --target y --categorical grade --save m.ltm")
    assert lt.load("m.ltm").predict(pd.read_csv("t.csv")) == pytest.approx(table.y)


def test_a_gaussian_process_takes_weights_to_regress(run, refusal):
    x = np.linspace(0, 5, 30)
    table = pd.DataFrame({"x": x, "y": np.sin(x) + 0.1 * np.cos(40 * x), "w": [1, 3] * 15})
    table.assign(kind=["a", "b", "b"] * 10).to_csv("t.csv", index=False)
    run("fit gp t.csv --target y --columns x --weight w --save m.ltm")
    expected = lt.GaussianProcessRegressor(lt.kernels.Matern(), random_state=0)
    expected.fit(table[["x"]], table.y, table.w)
    assert lt.load("m.ltm").predict(table) == pytest.approx(expected.predict(table), abs=1e-4)
    assert "only to regress" in refusal("fit gp t.csv --target kind --columns x --weight w")


def test_lda_takes_true_and_false_as_numbers_when_told(run):
    table = pd.DataFrame({"member": [True, False, True] * 8, "x": np.arange(24.0) % 7})
    table.assign(kind=["a", "b"] * 12).to_csv("t.csv", index=False)
    run("fit lda t.csv --target kind --numeric member --save m.ltm")
    run("predict m.ltm t.csv --output out.csv")
    expected = lt.LinearDiscriminantAnalysis().fit(table * 1.0, ["a", "b"] * 12)
    assert_allclose(pd.read_csv("out.csv").probability_b, expected.predict_proba(table * 1.0)[:, 1])
