"""Whole commands, from the start of the process, beside a script of pandas and scikit-learn."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Workload, close

FIRST_CALLS = {}

_FIT = """
import sys, joblib, pandas as pd
from sklearn.linear_model import LinearRegression
X = pd.read_csv(sys.argv[1])
y = X.pop("y")
model = LinearRegression().fit(X, y)
joblib.dump(model, sys.argv[2])
print(model.score(X, y))
"""
_PREDICT = """
import sys, joblib, pandas as pd
from sklearn.metrics import r2_score
table = pd.read_csv(sys.argv[1])
table["predicted_y"] = joblib.load(sys.argv[2]).predict(table.drop(columns="y"))
table.to_csv(sys.argv[3], index=False)
print(r2_score(table["y"], table["predicted_y"]))
"""


def _python(*words):
    return json.loads(subprocess.check_output([sys.executable, *map(str, words)]))


def _pair(folder, n_rows, n_columns):
    rng, size = np.random.default_rng(0), f"{n_rows:,} x {n_columns}"
    X = rng.normal(size=(n_rows, n_columns))
    y = X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
    table, ours, theirs, out = (folder / name for name in ("in.csv", "m.ltm", "m.pkl", "out.csv"))
    pd.DataFrame(X).add_prefix("x").assign(y=y).round(5).to_csv(table, index=False)

    def fit():
        found = _python(
            "-m", "latently", "fit", "linear", table, "--target=y", "--save", ours, "--json"
        )
        return found["quality"]["training"]["r2"]

    def predict():
        found = _python("-m", "latently", "predict", ours, table, "--output", out, "--json")
        return found["quality"]["y"]["r2"]

    peers = {"scikit-learn": lambda: _python("-c", _FIT, table, theirs)}
    fit(), peers["scikit-learn"]()
    yield Workload(f"latently fit linear, {size}", fit, peers, close(1e-9))
    peers = {"scikit-learn": lambda: _python("-c", _PREDICT, table, theirs, out)}
    yield Workload(f"latently predict, {size}", predict, peers, close(1e-9))


def workloads():
    with tempfile.TemporaryDirectory() as folder:
        yield from _pair(Path(folder), 200, 10)
        yield from _pair(Path(folder), 500_000, 10)
