"""Models with data, and the ways in which that data can be partitioned."""

import warnings
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from sklearn.base import clone

import latently as lt
from tests.contract.models import flat, parameters

CUTS = (0.0, 0.07, 0.07, 0.31, 0.32, 0.8, 1.0)  # uneven, and one partition is empty


def pieces(X):
    rows = getattr(X, "iloc", X)
    return [rows[a:b] for a, b in pairwise((np.array(CUTS) * len(X)).astype(int))]


def as_chunks(X):
    return lt.Chunks(lambda: iter(pieces(X)))


def as_dask(X):
    if isinstance(X, np.ndarray):
        return da.from_array(X, (tuple(map(len, pieces(X))), *[2] * (X.ndim - 1)))
    parts = [delayed(part, pure=False) for part in pieces(X)]
    return dd.from_delayed(parts, meta=X.iloc[:0], verify_meta=False)


def gathered(result):
    parts = list(result) if isinstance(result, lt.Chunks) else [result.compute()]
    return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)


def clusters(n_rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0, 0], [4, 1, 0], [0, 5, 3]])
    return 1e6 + centres[rng.integers(3, size=n_rows)] + rng.normal(size=(n_rows, 3))


def mixed_frame(n_rows=6000, seed=0):
    """Sorted by a column of text, so that no partition has all its labels."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=n_rows)
    frame = pd.DataFrame({"a": 5 * kind + rng.normal(size=n_rows), "b": rng.normal(size=n_rows)})
    frame["town"] = np.array(["Oslo", "Bergen", "Alta", "Mo"])[kind + rng.integers(3, size=n_rows)]
    frame["grade"] = kind + rng.integers(3, size=n_rows)
    frame.loc[rng.random(n_rows) < 0.1, "a"] = np.nan
    return frame.sort_values("town", ascending=False, ignore_index=True)


def visits(n_people=60, seed=0):
    """Sequences of uneven lengths that the cuts fall within, with skipped days."""
    rng, frames = np.random.default_rng(seed), []
    for person in range(n_people):
        n = rng.integers(20, 60)
        state = np.cumsum(rng.random(n) < 0.15) % 2
        frame = pd.DataFrame({"who": f"p{person}", "day": np.arange(n), "dose": rng.normal(size=n)})
        frame["x"] = 4 * state + rng.normal(size=n)
        frame["walk"] = np.cumsum(rng.normal(size=n) + frame["dose"]) + rng.normal(size=n)
        frame["mood"] = np.array(["low", "high"])[state]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def fit(model, *data, **arguments):
    with warnings.catch_warnings():
        if model.get_params().get("tol") == 0:
            warnings.simplefilter("ignore", lt.ConvergenceWarning)
        return clone(model).fit(*data, **arguments)


def assert_same_parameters(model, other, tolerance=1e-9):
    ours, theirs = (np.asarray(flat(parameters(m)), float) for m in (model, other))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
