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
REGRESSORS = ["linear", "ridge", "bayesian-ridge", "mlp --layers 4 --solver lbfgs --alpha 1"]
CLASSIFIERS = [
    "logistic",
    "bayesian-logistic",
    "perceptron",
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
    if model != "perceptron":
        loss = metrics.log_loss(TABLE["kind"], rows["probability_yes"])
        assert_allclose(figures["log_loss"], loss)
    assert "kind, on the training rows: accuracy" in run(line)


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
