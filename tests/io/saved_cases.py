"""A small fitted model of every class, and what to ask of it.

`python -m tests.io.saved_cases` writes those that `version1/` still lacks. A file there is never
written again: it stands for the files that users already have.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import latently as lt
from latently.cli.results import plain

FIXTURES = Path(__file__).with_name("version1")
_QUESTIONS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")


def _table(n_rows=48):
    rng = np.random.RandomState(0)  # whose stream NumPy never changes
    group = np.arange(n_rows) // 6 % 2
    a, b, c = rng.normal(size=(3, n_rows)) + rng.normal(size=n_rows) + 4 * group
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "c": c,
            "wait": rng.gamma(3, 1 + 5 * group),
            "count": rng.poisson(2 + 6 * group),
            "misses": rng.poisson(7 - 4 * group),
            "flag": rng.binomial(1, 0.25 + 0.5 * group) > 0,
            "code": np.array(["01", "02", "x"])[rng.binomial(2, 0.25 + 0.5 * group)],
            "stars": 1 + rng.binomial(2, 0.5, n_rows),
            "kind": np.where(group ^ (rng.uniform(size=n_rows) < 0.2), "yes", "no"),
            "y": np.sin(a) + b / 2 + 0.3 * rng.normal(size=n_rows),
            "who": np.repeat(["07", "08"], n_rows // 2),
            "month": np.tile(pd.date_range("2020-01-31", periods=n_rows // 2, freq="ME"), 2),
        }
    )


TABLE = _table()


@dataclass(frozen=True)
class Case:
    model: Callable  # () -> an estimator, which is fitted here unless it is ready
    columns: str
    fit_args: dict = field(default_factory=dict)
    supplied: dict = field(default_factory=dict)

    @property
    def data(self):
        data = TABLE[self.columns.split()]
        return data.drop(index=5) if "month" in data else data  # a skipped step

    def fit(self, model=None):
        model = clone(self.model()) if model is None else model
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        return model.fit(self.data, **self.fit_args)

    def answers(self, model):
        """What the model says of the data, by the name of the method."""
        found = {}
        for name in (name for name in _QUESTIONS if hasattr(model, name)):
            takes = inspect.signature(getattr(model, name)).parameters
            options = {"target": "kind", "return_std": True}
            found[name] = getattr(model, name)(
                self.data, **{key: value for key, value in options.items() if key in takes}
            )
        if hasattr(model, "forecast") and "controls" not in self.fit_args:
            found["forecast"] = model.forecast(self.data, 2).to_frame()
        return found


def drift(x):
    return 0.9 * x


def sensor(x):
    return x + 0.1 * np.tanh(x)


def level(X):
    return np.ones(len(X))


def _every_kernel():
    k, a = lt.kernels, {"columns": ["a"]}
    smooth = k.RBF(**a) * k.Periodic(columns=["month"], period=365) + k.RationalQuadratic(**a)
    kernel = smooth + k.Linear(**a) + k.Polynomial(**a) + 2.0 * k.Matern(nu=1.5, **a) + k.Constant()
    return lt.GaussianProcessRegressor(kernel, mean=level, noise_variance=0.1, optimize=False)


def _groups():
    return {"size": (lt.Gaussian("tied"), ["b", "a"]), "n": (lt.Multinomial(), ["count", "misses"])}


def _nonlinear():
    init = {"transition_cov": 1, "observation_cov": 1, "initial_mean": [0], "initial_cov": 4}
    return lt.NonlinearStateSpaceModel(drift, sensor, init=init, fixed=("transition_cov",))


_IN_TIME = {"sequence_ids": "who", "times": "month"}
_REGRESSION = {"columns": "a code b y", "fit_args": {"y": "y"}}
_CLASSIFICATION = {"columns": "a code b kind", "fit_args": {"y": "kind"}}
_QUICK = {"tol": 0.1, "random_state": 0}
CASES = {
    "bernoulli": Case(lambda: lt.Bernoulli(prior=lt.Beta(2, 3)), "flag"),
    "categorical": Case(lambda: lt.Categorical(prior=lt.Dirichlet(2)), "code flag stars"),
    "exponential": Case(lambda: lt.Exponential(), "wait"),
    "gamma": Case(lambda: lt.Gamma(), "wait"),
    "gaussian": Case(lambda: lt.Gaussian(prior=lt.Gaussian().posterior(TABLE[["a", "b"]])), "a b"),
    "independent": Case(lambda: lt.Independent(_groups()), "a count b misses who"),
    "mixture-of": Case(lambda: lt.MixtureOf(lt.Poisson(), 2), "count"),
    "multinomial": Case(lambda: lt.Multinomial(), "count misses"),
    "poisson": Case(lambda: lt.Poisson(prior=lt.GammaPrior(2, 1)), "count misses"),
    "student-t": Case(lambda: lt.StudentT("diag", dof=4), "a b"),
    "kmeans": Case(lambda: lt.KMeans(2), "a b"),
    "mixture": Case(lambda: lt.Mixture(2, prior="weak", ignore=["who"]), "code a who flag stars b"),
    "gaussian-mixture": Case(lambda: lt.GaussianMixture(2, "tied_spherical"), "a b"),
    "dirichlet-process": Case(
        lambda: lt.DirichletProcessMixture(n_draws=3, n_chains=1, n_warmup=20), "a code"
    ),
    "markov-chain": Case(lambda: lt.MarkovChain(2, prior="weak"), "who month code", _IN_TIME),
    "hmm": Case(lambda: lt.HiddenMarkovModel(2, prior="weak"), "a code who month", _IN_TIME),
    "hmm-poisson": Case(lambda: lt.HiddenMarkovModel(2, lt.Poisson(), sticky=1), "count"),
    "network": Case(lambda: lt.BayesianNetwork([("kind", "code")]), "kind code flag stars"),
    "state-space": Case(
        lambda: lt.StateSpaceModel(1), "a b wait who", {"controls": ["wait"], "sequence_ids": "who"}
    ),
    "structural": Case(lambda: lt.StructuralTimeSeries(seasonal=3), "a who month", _IN_TIME),
    "nonlinear": Case(_nonlinear, "a", supplied={"f": drift, "g": sensor}),
    "pca": Case(lambda: lt.PCA(2, whiten=True), "a b c"),
    "ppca": Case(lambda: lt.ProbabilisticPCA(1), "a b c"),
    "factor-analysis": Case(
        lambda: lt.FactorAnalysis(2, rotation="promax"), "a b c wait count misses y"
    ),
    "linear": Case(lambda: lt.LinearRegression(), **_REGRESSION),
    "ridge": Case(lambda: lt.Ridge(2.0), **_REGRESSION),
    "bayesian-ridge": Case(lambda: lt.BayesianRidge(ard=True), **_REGRESSION),
    "logistic": Case(lambda: lt.LogisticRegression(C=np.inf), **_CLASSIFICATION),
    "bayesian-logistic": Case(lambda: lt.BayesianLogisticRegression(), **_CLASSIFICATION),
    "gaussian-basis": Case(lambda: lt.GaussianBasis(3), "a"),
    "sigmoid-basis": Case(lambda: lt.SigmoidBasis(3), "a"),
    "fourier-basis": Case(lambda: lt.FourierBasis(2), "a"),
    "gp": Case(lambda: lt.GaussianProcessRegressor(), **_REGRESSION),
    "gp-kernels": Case(_every_kernel, "a month y", {"y": "y"}, {"mean": level}),
    "gp-inducing": Case(lambda: lt.GaussianProcessRegressor(inducing_points=6), **_REGRESSION),
    "gp-state-space": Case(
        lambda: lt.GaussianProcessRegressor(solver="state_space"), "a y", {"y": "y"}
    ),
    "gp-classifier": Case(lambda: lt.GaussianProcessClassifier(), **_CLASSIFICATION),
    "least-squares": Case(lambda: lt.LeastSquaresClassifier(), **_CLASSIFICATION),
    "lda": Case(lambda: lt.LinearDiscriminantAnalysis(), "a b kind", {"y": "kind"}),
    "qda": Case(lambda: lt.QuadraticDiscriminantAnalysis(), "a b kind", {"y": "kind"}),
    "generative": Case(lambda: lt.GenerativeClassifier(prior="weak"), **_CLASSIFICATION),
    "perceptron": Case(lambda: lt.Perceptron(average=True), **_CLASSIFICATION),
    "mlp-classifier": Case(lambda: lt.MLPClassifier((3,), **_QUICK), **_CLASSIFICATION),
    "mlp-regressor": Case(lambda: lt.MLPRegressor((3, 2), **_QUICK), **_REGRESSION),
}


def as_json(answers, n_rows=6):
    """The first rows of each answer, in JSON's types."""

    def cells(answer):
        if isinstance(answer, tuple):
            return list(map(cells, answer))
        if isinstance(answer, pd.DataFrame):
            answer = answer.apply(lambda c: c.astype(str) if c.dtype.kind == "M" else c).to_numpy()
        return plain(answer[:n_rows])

    return {name: cells(answer) for name, answer in answers.items()}


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    for name, case in CASES.items():
        if not (path := FIXTURES / f"{name}.ltm").exists():
            lt.save(model := case.fit(), path)
            path.with_suffix(".json").write_text(json.dumps(as_json(case.answers(model))) + "\n")
