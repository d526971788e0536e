"""Parameters that come as series or frames go by their labels, in whatever order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import latently as lt

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 3)).cumsum(axis=1) * [1, 10, 3], columns=list("abc"))
SKY = pd.Series(RNG.choice(["sun", "rain", "fog"], 60, p=[0.6, 0.3, 0.1]), name="sky")
SHARES = SKY.value_counts(normalize=True).sort_index()
MOVES = (
    pd.crosstab(SKY[:-1].to_numpy(), SKY[1:].to_numpy())
    .add(1)
    .pipe(lambda c: c.T / c.sum(axis=1))
    .T
)
MEANS, CLASSES = X.groupby(SKY).mean(), ["fog", "rain", "sun"]
NAMED = {"columns": list("abc")}
ONE_STEP = {"max_iter": 1, "tol": 0, "random_state": 0}


def fitted(model, *data):
    return model.fit(*data).log_likelihood(*data)


# Each takes a function through which the labelled values pass.
CASES = {
    "means": lambda f: fitted(
        lt.GaussianMixture(3, means_init=f(MEANS.reset_index(drop=True)), **ONE_STEP), X
    ),
    "centres": lambda f: lt.KMeans(3, init=f(X[:3]), **ONE_STEP).fit(X).inertia_,
    "family": lambda f: lt.Gaussian.from_params(
        means=f(X.mean()), covariances=f(X.cov()), **NAMED
    ).score(X),
    "wishart": lambda f: fitted(lt.Gaussian(prior=lt.NormalInverseWishart(f(X.std()), 50.0)), X),
    "dirichlet": lambda f: fitted(lt.Categorical(prior=lt.Dirichlet(f(1 + 99 * SHARES))), SKY),
    "network": lambda f: fitted(
        lt.BayesianNetwork([], prior=lt.Dirichlet(f(1 + 99 * SHARES))), SKY.to_frame()
    ),
    "chain": lambda f: fitted(
        lt.MarkovChain(
            init={"startprob": f(SHARES), "transmat": f(MOVES)}, fixed=("startprob", "transmat")
        ),
        SKY,
    ),
    "start": lambda f: lt.MarkovChain.from_params(transmat=MOVES, startprob=f(SHARES)).startprob_,
    "lda": lambda f: lt.LinearDiscriminantAnalysis.from_params(
        priors=f(SHARES), means=f(MEANS), covariance=f(X.cov()), classes=CLASSES, **NAMED
    ).predict_proba(X),
    "classes": lambda f: lt.GenerativeClassifier.from_params(
        weights=f(SHARES), means=f(MEANS), covariances=[f(X.cov())] * 3, classes=CLASSES, **NAMED
    ).predict_proba(X),
    "factors": lambda f: fitted(
        lt.FactorAnalysis(1, init={"noise_variance": f(X.var() / 2)}, fixed=("noise_variance",)), X
    ),
    "states": lambda f: fitted(
        lt.StateSpaceModel(1, init={"observation_cov": f(X.cov())}, **ONE_STEP), X
    ),
    "kernel": lambda f: (
        lt.GaussianProcessRegressor(lt.kernels.RBF(f(X.std())), optimize=False)
        .fit(X, X["a"].to_numpy())
        .log_evidence_
    ),
}


def reversed_by_label(value):
    for axis, labels in enumerate(value.axes):
        if not isinstance(labels, pd.RangeIndex):
            value = value.take(np.arange(len(labels))[::-1], axis=axis)
    return value


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES)
def test_another_order_of_the_labels_changes_nothing(case):
    assert_allclose(CASES[case](reversed_by_label), CASES[case](lambda value: value.to_numpy()))


def test_polars_columns_go_by_name_too():
    found = lt.KMeans.from_params(cluster_centers=pl.from_pandas(X[list("cab")][:2]), **NAMED)
    assert_allclose(found.cluster_centers_, X[:2])


def test_states_that_are_named_like_a_columns_labels_keep_their_order():
    moves, means = reversed_by_label(MOVES), reversed_by_label(MEANS["a"])
    init, rows = {"transmat": moves, "numeric__means": means}, X[["a"]].assign(sky=SKY)
    model = lt.HiddenMarkovModel(3, init=init, fixed=list(init), random_state=0).fit(rows)
    assert_allclose(model.transmat_, moves)
    assert_allclose(model.numeric__means_[:, 0], means)
