"""Slow, plain solutions, and data for them."""

import mpmath
import numpy as np
import pandas as pd


def line(n_rows=60, n_columns=4, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X @ rng.normal(size=n_columns) + 2 + noise * rng.normal(size=n_rows)


def classes(n_rows=120, n_columns=3, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / np.sqrt(n_columns)
    return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


def houses(n_rows=90):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(40, 150, n_rows),
            "city": rng.choice(["Oslo", "Bern", "Riga"], n_rows),
            "garden": rng.random(n_rows) < 0.4,
        }
    )
    effect = frame["city"].map({"Oslo": 60, "Bern": 30, "Riga": 0}) + 15 * frame["garden"]
    return frame.assign(price=2 * frame["area"] + effect + rng.normal(0, 10, n_rows))


def exact_ridge(X, y, penalty=0.0):
    """The intercept and then the coefficients, from the normal equations to 120 digits."""
    with mpmath.workdps(120):
        A = mpmath.matrix(np.column_stack([np.ones(len(X)), X]).tolist())
        gram = A.T * A + mpmath.diag([0] + [penalty] * X.shape[1])
        return np.array(mpmath.lu_solve(gram, A.T * mpmath.matrix(y.tolist())), dtype=float).ravel()


def terms(model):
    return np.append(model.intercept_, model.coef_)
