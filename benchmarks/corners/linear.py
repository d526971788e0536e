"""The linear and logistic regressions and the basis functions, beside scikit-learn's."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
import sklearn.linear_model as peers

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, INTERFACES, Corner, calling, fitting
from benchmarks.data import size
from benchmarks.linear import problem

FITTED_ROWS, JUDGED_ROWS = 20_000, 2000
AVERAGED_ROWS = 100_000  # for predictions that average over a posterior, which no peer makes


@dataclass
class Supervised:
    """Makes the corners of one input. `theirs` holds scikit-learn's models by their setting."""

    X: Any
    note: str = ""

    @cached_property
    def interfaces(self):
        """Each frame is made once, for all the corners."""
        if scipy.sparse.issparse(self.X):
            return AS_GIVEN
        frames = {name: convert(self.X) for name, convert in INTERFACES.items()}
        return {name: lambda _, frame=frame: frame for name, frame in frames.items()}

    def corner(self, ours, method, setup, theirs, check):
        shape = size(np.broadcast_to(0, self.X.shape)) + self.note
        rivals = {f"scikit-learn {name}".strip(): setup(make) for name, make in theirs.items()}
        name = type(ours()).__name__
        return Corner(name, method, shape, self.X, setup(ours), rivals, check, self.interfaces)

    def fit(self, ours, theirs, y, check, method="fit"):
        return self.corner(ours, method, lambda make: fitting(make, y), theirs, check)

    def partial_fit(self, ours, theirs, y, check=None, **options):
        """The first rows, and then all of them."""

        def setup(make):
            def twice(X):
                return make().partial_fit(X[:100], y[:100], **options).partial_fit(X, y)

            return lambda X: partial(twice, X)

        return self.corner(ours, "partial_fit", setup, theirs, check)

    def use(self, ours, theirs, y, check, method, *others, **options):
        """A method of a model that is fitted to the first rows."""

        def setup(make):
            def fitted(X):
                return make().fit(X[:FITTED_ROWS], y[:FITTED_ROWS])

            return calling(fitted, method, *others, **options)

        title = ", ".join([method, *options])
        return self.corner(ours, title, setup, dict(list(theirs.items())[:1]), check)

    def without_rows(self, ours, y, method, *others):
        def setup(X):
            return partial(getattr(ours().fit(X[:FITTED_ROWS], y[:FITTED_ROWS]), method), *others)

        shape = size(self.X) + self.note
        return Corner(type(ours()).__name__, method, shape, self.X, setup, interfaces=AS_GIVEN)


class TakesPolars(peers.BayesianRidge):
    """The peer's spread fails on a Polars frame."""

    def predict(self, X, return_std=False):
        return super().predict(X.to_numpy() if isinstance(X, pl.DataFrame) else X, return_std)


def same_coefficients(slack):
    def check(ours, theirs):
        assert np.abs(ours.coef_ - theirs.coef_).max() <= slack * np.abs(theirs.coef_).max()

    return check


def nearly_all_close(ours, theirs):
    """A class may differ on the very boundary."""
    assert np.isclose(ours, theirs, rtol=0.02, atol=0.02).mean() >= 0.99


def regression_fits(rows, y, *, with_evidence=True):
    exact = same_coefficients(1e-5)
    # These tolerances give the peer's sparse solvers our eleven digits.
    yield rows.fit(lt.LinearRegression, {"": partial(peers.LinearRegression, tol=1e-12)}, y, exact)
    yield rows.fit(lt.Ridge, {"": partial(peers.Ridge, tol=1e-11)}, y, exact)
    if with_evidence:
        yield rows.fit(lt.BayesianRidge, {"": peers.BayesianRidge}, y, same_coefficients(1e-2))


def regressions(rows, y):
    yield from regression_fits(rows, y)
    alphas = np.logspace(-2, 3, 6)
    loo = partial(lt.Ridge, "loo", alphas=alphas), {"": partial(peers.RidgeCV, alphas)}
    yield rows.fit(*loo, y, same_coefficients(1e-4), "fit, leave-one-out")
    ard = partial(lt.BayesianRidge, ard=True), {"": peers.ARDRegression}
    yield rows.fit(*ard, y, same_coefficients(0.1), "fit, ard")
    for name in ("LinearRegression", "Ridge", "BayesianRidge"):
        ours, theirs = getattr(lt, name), {"": getattr(peers, name)}
        use = partial(rows.use, ours, theirs, y, nearly_all_close)
        yield rows.partial_fit(ours, {}, y)
        yield use("predict")
        yield use("score", y)
        yield rows.without_rows(ours, y, "summary")
    yield rows.use(ours, {"": TakesPolars}, y, nearly_all_close, "predict", return_std=True)
    yield rows.use(lt.LinearRegression, {}, y, None, "predict", return_std=True)
    yield rows.use(lt.BayesianRidge, {}, y, None, "sample_posterior", y, n_draws=200)


def logistic_peers(solvers):
    make = partial(peers.LogisticRegression, tol=1e-8, max_iter=5000)
    return {solver: partial(make, solver=solver) for solver in solvers}


def logistic(rows, labels, solvers=("lbfgs", "newton-cholesky")):
    theirs = logistic_peers(solvers)
    yield rows.fit(lt.LogisticRegression, theirs, labels, same_coefficients(1e-3))
    yield rows.fit(lt.BayesianLogisticRegression, {}, labels, None)
    yield from predictions(rows, lt.LogisticRegression, theirs, labels)
    some = Supervised(rows.X[:AVERAGED_ROWS], rows.note)
    yield from predictions(some, lt.BayesianLogisticRegression, {}, labels[:AVERAGED_ROWS])


def predictions(rows, ours, theirs, labels):
    use = partial(rows.use, ours, theirs, labels, nearly_all_close)
    yield from map(use, ["predict", "predict_proba", "predict_log_proba", "decision_function"])
    yield use("score", labels)


def bases(rows):
    y = np.zeros(FITTED_ROWS)
    for kind in (lt.GaussianBasis, lt.SigmoidBasis, lt.FourierBasis):
        yield rows.fit(kind, {}, None, None)
        yield rows.use(kind, {}, y, None, "transform")


def sparse(n_rows, n_columns, density):
    X, y, labels = problem(n_rows, n_columns, density=density)
    rows = Supervised(X, ", sparse")
    yield from regression_fits(rows, y, with_evidence=False)
    theirs = logistic_peers(["newton-cg"])
    yield rows.fit(lt.LogisticRegression, theirs, labels, same_coefficients(1e-3))
    yield rows.use(lt.Ridge, {"": partial(peers.Ridge, tol=1e-8)}, y, nearly_all_close, "predict")


def small():
    X, y, labels = problem(200, 7)
    rows = Supervised(X)
    yield from regressions(rows, y)
    yield from logistic(rows, labels)
    by_evidence = partial(lt.BayesianLogisticRegression, C="evidence")
    yield rows.fit(by_evidence, {}, labels, None, "fit, C by the evidence")
    yield from bases(rows)
    X, y, labels = problem(200, 40, 4)
    yield from regression_fits(Supervised(X), y)
    yield from logistic(Supervised(X, ", 4 classes"), labels)
    yield from sparse(200, 30, 0.15)


def middle():
    X, y, labels = problem(4000, 25)
    rows = Supervised(X)
    yield from regressions(rows, y)
    yield from logistic(rows, labels)
    X, y, labels = problem(15_000, 150, 3)
    yield from regression_fits(Supervised(X), y)
    yield from logistic(Supervised(X, ", 3 classes"), labels, ["lbfgs"])
    yield from sparse(6000, 800, 0.01)
    X, rng = problem(6000, 30)[0], np.random.default_rng(0)
    Y = X @ rng.normal(size=(30, 1500)) + rng.normal(size=(6000, 1500))
    yield from regression_fits(Supervised(X, ", 1,500 outputs"), Y, with_evidence=False)
    labels = np.arange(1500) % 500
    X = (rng.normal(size=(500, 384))[labels] + rng.normal(size=(1500, 384))) / np.sqrt(384)
    rows, theirs = Supervised(X, ", 500 classes"), logistic_peers(["lbfgs", "newton-cg"])
    yield rows.fit(lt.LogisticRegression, theirs, labels, same_coefficients(1e-3))


def large():
    X, y, labels = problem(5_000_000, 16)
    rows = Supervised(X)
    yield from regressions(rows, y)
    yield from logistic(rows, labels, ["lbfgs"])
    yield from bases(Supervised(X[:, :1].copy()))
    X, y, labels = problem(5_000_000, 50)
    rows = Supervised(X)
    yield from regression_fits(rows, y)
    theirs = logistic_peers(["lbfgs"])
    yield rows.fit(lt.LogisticRegression, theirs, labels, same_coefficients(1e-3))
    X, y, labels = problem(500_000, 40, 4)
    rows = Supervised(X, ", 4 classes")
    yield from logistic(rows, labels, ["lbfgs"])
    X[:, -1] = X[:, 0] - X[:, 1]
    yield from regression_fits(Supervised(X, ", collinear"), y)
    yield from sparse(500_000, 60_000, 0.0004)
