import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.cli import MODELS
from tests.io.saved_cases import TABLE

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")

SAMPLED = {
    "mixture": ("--components 2 --columns a,code --weight stars", "numeric__means[0, a]"),
    "dirichlet-process": ("--columns a", "n_clusters"),
    "hmm": ("--components 2 --columns count --family poisson --sequence who", "rates[0, count]"),
    "markov-chain": ("--columns code --sequence who --time month", "transmat[01, x]"),
    "state-space": ("--states 1 --columns a,b --controls wait", "observation_cov[a, a]"),
    "structural": ("--columns wait --log", "variances[level]"),
    "ppca": ("--components 1 --columns a,b,c", "mean[a]"),
    "factor": ("--components 1 --columns a,b,c", "mean[a]"),
    "bayesian-ridge": ("--columns a,code --target y", "coef[a]"),
}


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("table.csv", index=False)


def test_each_command_with_the_option_is_tried():
    offered = {
        name for name, run in MODELS.items() if "posterior" in inspect.signature(run).parameters
    }
    assert offered == SAMPLED.keys()


@pytest.mark.parametrize("model", SAMPLED)
def test_the_summary_is_that_of_the_saved_draws(run, model):
    words, cell = SAMPLED[model]
    line = f"fit {model} table.csv {words} --posterior --draws 12 --chains 2"
    found, draws = (
        run(f"{line} --save-draws draws.csv --json")["posterior"],
        pd.read_csv("draws.csv"),
    )
    assert (found["n_chains"], found["n_draws"]) == (2, 12)
    assert draws["chain"].tolist() == [0] * 12 + [1] * 12
    assert_allclose(found["summary"][cell]["mean"], draws[cell].mean())


def test_the_draws_are_those_of_the_library(run):
    line = "fit bayesian-ridge table.csv --columns a --target y --posterior --draws 50 --seed 3"
    text = run(f"{line} --save-draws draws.parquet --plot draws.svg")
    expected = lt.BayesianRidge().sample_posterior(
        TABLE[["a", "y"]], "y", n_draws=50, random_state=3
    )
    assert expected.summary() in text
    assert_allclose(pd.read_parquet("draws.parquet")["coef[a]"], expected.draws["coef"].ravel())


def test_a_dirichlet_process_is_saved_and_used(run):
    groups = np.repeat([0, 1], [30, 18])
    TABLE[["b"]].assign(b=TABLE["b"] + 50 * groups).to_csv("apart.csv", index=False)
    found = run(
        "fit dirichlet-process apart.csv --draws 30 --concentration 0.01 --save m.ltm --json"
    )
    again = run("predict m.ltm apart.csv --json")
    assert_allclose(again["log_likelihood"], found["log_likelihood"])
    assert pd.crosstab(groups, np.array(again["predictions"]["cluster"])).gt(0).sum().max() == 1
