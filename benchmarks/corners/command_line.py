"""Whole commands, from the start of the process, beside a script of pandas and the peer.

The work is done in other processes, so `--cpu` does not see it.
"""

import compileall
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

import latently as lt
from benchmarks.corners.corner import Corner, as_pandas, as_polars
from benchmarks.data import blobs, size, with_gaps
from benchmarks.harness import at_least, close

_SCRIPT = """
import json, pickle, sys, warnings, pandas as pd
warnings.simplefilter("ignore")
table, saved, output = sys.argv[1:]
is_csv = table.endswith(".csv")
X = pd.read_csv(table) if is_csv else pd.read_parquet(table)
save = lambda model: pickle.dump(model, open(saved, "wb")) or model
load = lambda: pickle.load(open(saved, "rb"))
write = lambda rows: rows.to_csv(output, index=False) if is_csv else rows.to_parquet(output)
{work}
print(json.dumps(answer))
"""
_QUERY = """
import sys, pyagrum
engine = pyagrum.LazyPropagation(pyagrum.loadBN(sys.argv[1]))
engine.setEvidence({"x0": "b"})
print(engine.posterior("x5")[{"x5": "b"}])
"""
_R2, _ACCURACY = "quality.training.r2", "quality.training.accuracy"


@dataclass(frozen=True)
class Race:
    """A command on a kind of table, where its answer lies in its JSON, and the peer's work."""

    command: str
    table: str
    answer: str
    work: str | None = None
    check: Any = None
    peer: str = "scikit-learn"


def scored(module, model):
    name = model.partition("(")[0]
    fit = f"y = X.pop('y'); answer = save({model}.fit(X, y)).score(X, y)"
    return f"from sklearn.{module} import {name}; {fit}"


def fitted(module, model, answer):
    name = model.partition("(")[0]
    return f"from {module} import {name}; model = save({model}.fit(X)); answer = {answer}"


def regression(command, module, model, check):
    return Race(f"fit {command} --target y", "numbers", _R2, scored(module, model), check)


def classification(command, module, model, slack=0.02):
    work = scored(module, model)
    return Race(f"fit {command} --target y", "classes", _ACCURACY, work, at_least(slack))


def density(command, module, model):
    work = fitted(f"sklearn.{module}", model, "model.score(X) * len(X)")
    return Race(f"fit {command}", "clusters", "log_likelihood", work, at_least(1e-3))


LINEAR = regression("linear", "linear_model", "LinearRegression()", close(1e-9))
RIDGE = regression("ridge --alpha 1", "linear_model", "Ridge()", close(1e-6))
LOGISTIC = classification("logistic", "linear_model", "LogisticRegression()")
MIXTURE = density("mixture --components 3", "mixture", "GaussianMixture(3, random_state=0)")
PREDICT = Race(
    "predict",
    "numbers",
    "quality.y.r2",
    "from sklearn.metrics import r2_score; X['predicted_y'] = load().predict(X.drop(columns='y'))\n"
    "write(X); answer = r2_score(X.y, X.predicted_y)",
    close(1e-6),
)
GAPPY = Race(
    "fit mixture --components 1",
    "gaps",
    "n_rows",
    "import sklearn.experimental.enable_iterative_imputer\n"
    + fitted("sklearn.impute", "IterativeImputer(max_iter=3)", "len(X)"),
    close(0),
)
IMPUTE = Race(
    "impute",
    "gaps",
    "n_filled.x0",
    "write(pd.DataFrame(load().transform(X), columns=X.columns)); answer = int(X.x0.isna().sum())",
    close(0),
)
LEVEL = Race(
    "fit structural",
    "series",
    "parameters.variances.observation",
    "from statsmodels.tsa.statespace.structural import UnobservedComponents as Model\n"
    "answer = save(Model(X.x0, 'llevel').fit(disp=0)).params.iloc[0]",
    close(0.02),
    "statsmodels",
)
FORECAST = Race(
    "forecast --steps 12",
    "series",
    "forecast.x0_mean",
    "ahead = load().apply(X.x0).get_forecast(12).summary_frame(); write(ahead)\n"
    "answer = ahead['mean'].tolist()",
    close(1e-2, 1e-2),
    "statsmodels",
)
OTHER_FITS = [
    RIDGE,
    regression("bayesian-ridge", "linear_model", "BayesianRidge()", close(1e-3)),
    regression("mlp", "neural_network", "MLPRegressor(random_state=0)", at_least(0.02)),
    Race(
        "fit gp --columns x0,x1 --target y",
        "numbers",
        _R2,
        "from sklearn.gaussian_process.kernels import Matern, WhiteKernel\n"
        "X, kernel = X[['x0', 'x1', 'y']], 1 * Matern([1, 1], nu=2.5) + WhiteKernel()\n"
        + scored("gaussian_process", "GaussianProcessRegressor(kernel, normalize_y=True)"),
        close(0, 0.05),
    ),
    LOGISTIC,
    Race("fit bayesian-logistic --target y", "classes", _ACCURACY),
    classification("lda", "discriminant_analysis", "LinearDiscriminantAnalysis()"),
    classification("qda", "discriminant_analysis", "QuadraticDiscriminantAnalysis()"),
    classification("naive-bayes", "naive_bayes", "GaussianNB()"),
    classification("least-squares", "linear_model", "RidgeClassifier(1e-9)"),
    classification("perceptron", "linear_model", "Perceptron()"),
    MIXTURE,
    Race("fit dirichlet-process --draws 100 --chains 1", "clusters", "n_components"),
    Race(
        "fit kmeans --components 3",
        "clusters",
        "inertia",
        fitted("sklearn.cluster", "KMeans(3, random_state=0)", "model.inertia_"),
        close(1e-2),
    ),
    density("pca --components 2", "decomposition", "PCA(2)"),
    density("ppca --components 2", "decomposition", "PCA(2)"),
    density("factor --components 2", "decomposition", "FactorAnalysis(2)"),
    Race(
        "fit hmm --components 2",
        "series",
        "log_likelihood",
        fitted("hmmlearn.hmm", "GaussianHMM(2, random_state=0)", "model.score(X)"),
        at_least(1e-3),
        "hmmlearn",
    ),
    Race("fit markov-chain --columns x0", "labels", "log_likelihood"),
    Race("fit state-space --states 1", "series", "log_likelihood"),
]
NETWORK = Race(
    "fit network",
    "labels",
    "n_parameters",
    "import pyagrum; learner = pyagrum.BNLearner(X); learner.useScoreBIC()\n"
    "learner.useGreedyHillClimbing(); learner.useSmoothingPrior(0.1)\n"
    "answer = save(learner.learnBN()).dim()",
    close(0.5),
    "pyAgrum",
)


def make_table(n_rows, kind, n_columns=10):
    """A table of this kind, with numbers of five decimals."""
    rng = np.random.default_rng(0)
    X = blobs(n_rows, n_columns, 3)
    if kind == "labels":
        flips = np.cumsum(rng.random(X.shape) < 0.2, axis=1) + rng.integers(2, size=(n_rows, 1))
        return as_pandas(np.array(["a", "b"], object)[flips % 2])
    if kind == "series":
        X = 0.3 * np.cumsum(rng.normal(size=n_rows)) + rng.normal(size=n_rows)
    frame = as_pandas(with_gaps(X, 0.05) if kind == "gaps" else X)
    if kind in ("numbers", "classes"):
        y = X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
        frame["y"] = y if kind == "numbers" else np.where(y > np.median(y), "high", "low")
    return frame.round(5)


def python(*words):
    command = [sys.executable, *map(str, words)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def latently(answer, *words):
    return reduce(dict.get, answer.split("."), python("-m", "latently", *words, "--json"))


def corner(race, folder, n_rows, suffix=".csv", n_columns=10):
    """A `fit` saves its models, so that a command that follows it can use them."""
    table, output = folder / f"table{n_rows}{suffix}", folder / f"output{suffix}"
    frame = as_polars(make_table(n_rows, race.table, n_columns))
    frame.write_csv(table) if suffix == ".csv" else frame.write_parquet(table, compression="snappy")
    verb, *words = race.command.split()
    if verb == "fit":
        words += [table, "--save", folder / "model.ltm"]
    else:
        words += [folder / "model.ltm", table, "--output", output]
    script = ("-c", _SCRIPT.format(work=race.work), table, folder / "model.pickle", output)
    peers = {race.peer: lambda _: lambda: python(*script)} if race.work else {}
    return Corner(
        "latently",
        race.command,
        size(frame),
        None,
        lambda _: lambda: latently(race.answer, verb, *words),
        peers,
        race.check,
        {"CSV" if suffix == ".csv" else "Parquet": lambda X: X},
    )


def query(folder):
    path = folder / "network.bif"
    lt.save(lt.BayesianNetwork().fit(make_table(2000, "labels")), path)
    words = ("query", path, "--target", "x5", "--given", "x0=b")
    return Corner(
        "latently",
        "query",
        "10 variables",
        None,
        lambda _: lambda: latently("marginals.x5.b", *words),
        {"pyAgrum": lambda _: lambda: python("-c", _QUERY, path)},
        close(1e-5),
        {"BIF": lambda X: X},
    )


def scratch():
    """A folder for the files. Our source is compiled first, as pip did the peers'."""
    compileall.compile_dir(Path(lt.__file__).parent, quiet=1)
    return tempfile.TemporaryDirectory()


def small():
    with scratch() as folder:
        for race in (LINEAR, PREDICT, GAPPY, IMPUTE, LEVEL, FORECAST, NETWORK, *OTHER_FITS):
            yield corner(race, Path(folder), 200)
        for race in (LINEAR, PREDICT):
            yield corner(race, Path(folder), 200, ".parquet")
        yield query(Path(folder))


def middle():
    with scratch() as folder:
        for race in (LINEAR, PREDICT, GAPPY, IMPUTE, NETWORK):
            yield corner(race, Path(folder), 15_000)


def large():
    with scratch() as folder:
        for race in (LINEAR, LOGISTIC):
            yield corner(race, Path(folder), 2_000_000)
        for race in (LINEAR, PREDICT):
            yield corner(race, Path(folder), 5_000_000, ".parquet")
        for race in (GAPPY, IMPUTE, NETWORK):
            yield corner(race, Path(folder), 500_000)
        for race in (RIDGE, PREDICT):
            yield corner(race, Path(folder), 500, n_columns=3000)
