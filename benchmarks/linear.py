"""Linear and logistic regression beside scikit-learn's, in its fastest solvers."""

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.linear_model as peers
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import latently as lt
from benchmarks.harness import Workload, close

_DATA = "X = np.random.randn(9000, 20); y = X[:, 0] + np.random.randn(9000)"
FIRST_CALLS = {
    name: (f"{_DATA}; model = lt.{name}()", f"model.fit(X, {target})")
    for name, target in [("BayesianRidge", "y"), ("LogisticRegression", "y > 0")]
}


def problem(n_rows, n_columns, n_classes=2, *, correlation=0.0, density=None):
    """Features, a noisy linear target, and classes from a logistic model."""
    rng = np.random.default_rng(0)
    if density:
        X = scipy.sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    else:
        X = rng.standard_normal((n_rows, n_columns))
        X += np.sqrt(correlation / (1 - correlation)) * rng.standard_normal((n_rows, 1))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / np.sqrt(n_columns * (density or 1))
    labels = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    return X, scores[:, 0] + rng.normal(0, 0.5, n_rows), labels


def named(what, X, note):
    rows, columns = X.shape
    return f"{what}, {f'{rows // 1000}k' if rows > 1000 else rows} x {columns}{note}"


def fit(what, X, y, note, target, ours, theirs, slack=1e-6):
    """The coefficients must agree to this share of the largest."""

    def check(mine, other):
        assert np.abs(mine - other).max() <= slack * np.abs(other).max()

    calls = {name: lambda model=model: model.fit(X, y).coef_ for name, model in theirs.items()}
    return Workload(named(what, X, note), lambda: ours.fit(X, y).coef_, calls, check, target)


def least_squares(X, y, note="", target=None, slack=1e-6):
    theirs = {"scikit-learn": peers.LinearRegression(tol=1e-10)}
    return fit("least squares", X, y, note, target, lt.LinearRegression(), theirs, slack)


def ridge(X, y, note="", target=None, slack=1e-6):
    theirs = {"scikit-learn": peers.Ridge(tol=1e-10)}
    return fit("ridge", X, y, note, target, lt.Ridge(), theirs, slack)


def leave_one_out(X, y):
    alphas = np.logspace(-2, 5, 20)
    theirs = {"scikit-learn": peers.RidgeCV(alphas)}
    return fit("ridge", X, y, ", 20 penalties", None, lt.Ridge("loo", alphas=alphas), theirs)


def bayesian(X, y, note="", target=None, slack=1e-5):
    """scikit-learn counts no degree of freedom for the intercept, which shows in few rows."""
    theirs = {"scikit-learn": peers.BayesianRidge()}
    return fit("Bayesian ridge", X, y, note, target, lt.BayesianRidge(), theirs, slack)


def relevance(X, y):
    theirs = {"scikit-learn": peers.ARDRegression()}
    return fit("ARD", X, y, "", None, lt.BayesianRidge(ard=True), theirs, 0.05)


def logistic(X, y, note="", target=None, solvers=("lbfgs", "newton-cholesky", "newton-cg")):
    theirs = {
        f"scikit-learn {solver}": peers.LogisticRegression(solver=solver, tol=1e-8, max_iter=5000)
        for solver in solvers
    }
    return fit("logistic", X, y, note, target, lt.LogisticRegression(), theirs, 1e-3)


def many_labels(n_rows=50_000, n_labels=500):
    X, y, _ = problem(n_rows, 2)
    codes = np.random.default_rng(1).integers(n_labels, size=n_rows)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(street=[f"s{code}" for code in codes])
    y = y + np.sin(codes)
    encoder = make_column_transformer((OneHotEncoder(), ["street"]), remainder="passthrough")
    peer = make_pipeline(encoder, peers.Ridge(tol=1e-8))
    return Workload(
        named("ridge", frame, f", {n_labels} labels"),
        lambda: lt.Ridge().fit(frame, y).predict(frame[:100]),
        {"scikit-learn": lambda: peer.fit(frame, y).predict(frame[:100])},
        close(0, 1e-4),
    )


def predictions(X, y, labels):
    cases = [
        ("Ridge", y, "predict", {}),
        ("Ridge", y, "score", {"y": y}),
        ("BayesianRidge", y, "predict", {"return_std": True}),
        ("LogisticRegression", labels, "predict", {}),
        ("LogisticRegression", labels, "predict_proba", {}),
    ]
    for name, target, method, options in cases:
        ours, peer = (
            getattr(getattr(library, name)().fit(X[:20_000], target[:20_000]), method)
            for library in (lt, peers)
        )
        yield Workload(
            named(f"{name}.{method}{' with spread' * ('return_std' in options)}", X, ""),
            lambda call=ours, options=options: call(X, **options),
            {"scikit-learn": lambda call=peer, options=options: call(X, **options)},
            nearly_all_close,
        )


def nearly_all_close(ours, theirs):
    """A class may differ on the very boundary, since the peer's default fit stops early."""
    assert np.isclose(ours, theirs, atol=0.01).mean() > 0.995


def workloads():
    X, y, labels = problem(500_000, 100)
    yield least_squares(X, y, target=10)
    yield ridge(X, y, target=2)
    yield bayesian(X, y, target=20)
    yield logistic(X, labels, target=2)
    X, y, labels = X[:200_000], y[:200_000], labels[:200_000]
    yield from predictions(X, y, labels)
    yield ridge(pd.DataFrame(X), y, ", pandas")
    yield ridge(X.astype(np.float32), y, ", float32", slack=1e-4)
    yield logistic(pd.DataFrame(X), labels, ", pandas", solvers=["lbfgs"])
    X, y = X[:50_000], y[:50_000]
    yield least_squares(np.column_stack([X, X[:, 0]]), y, ", collinear")
    yield leave_one_out(X, y)
    yield relevance(X, y)
    X, _, labels = problem(50_000, 50, correlation=0.9)
    yield logistic(X, labels, ", correlated")
    X, _, labels = problem(20_000, 50, 10)
    yield logistic(X, labels, ", 10 classes", solvers=["lbfgs", "newton-cg"])
    for shape in [(200, 5), (5000, 1000), (200, 10_000)]:
        X, y, labels = problem(*shape)
        yield least_squares(X, y)
        yield ridge(X, y)
        if shape[1] < 10_000:
            yield bayesian(X, y, slack=1e-3)
        few = ["newton-cholesky"] * (shape[1] < 100)
        yield logistic(X, labels, solvers=["lbfgs", "newton-cg", *few])
    yield from predictions(*problem(200, 5))
    yield many_labels()
    for shape, density in [((100_000, 300), 0.02), ((50_000, 20_000), 0.001)]:
        X, y, labels = problem(*shape, density=density)
        yield least_squares(X, y, ", sparse")
        yield ridge(X, y, ", sparse")
        yield logistic(X, labels, ", sparse", solvers=["lbfgs", "newton-cg"])
