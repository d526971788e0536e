"""Default fits find clusters that starts by distance miss. They must beat the true parameters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latently as lt

SHAPES = {
    "tight beside wide": ([2, 10, 500], [0.3, 1.5, 150], [0.45, 0.45, 0.1], 5000),
    "three scales": ([0, 1, 30, 1000], [0.1, 0.1, 5, 200], [0.3, 0.3, 0.3, 0.1], 500),
    "two rare": ([0, 5, 12, 20], [1, 1, 1, 1], [0.495, 0.495, 0.005, 0.005], 12_000),
}


def assert_reaches(model, truth, X):
    assert model.fit(X).log_likelihood(X) > truth.log_likelihood(X)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_of_unlike_size_or_spread(shape, seed):
    means, spreads, weights, n_rows = SHAPES[shape]
    values = {"means": means, "covariances": np.square(spreads)}
    truth, count = lt.Mixture.from_params(weights=weights, **values), len(means)
    assert_reaches(lt.Mixture(count, random_state=seed), truth, truth.sample(n_rows, seed)[0])
    transmat = 0.5 * np.eye(count) + 0.5 * np.array(weights)
    truth = lt.HiddenMarkovModel.from_params(startprob=weights, transmat=transmat, **values)
    model = lt.HiddenMarkovModel(count, random_state=seed)
    assert_reaches(model, truth, truth.sample(n_rows, seed)[0])


def test_gammas_of_unlike_scale():
    values = {"rates": [[1000], [30], [1], [0.02]], "shapes": [[10]] * 4}
    truth = lt.Mixture.from_params(family=lt.Gamma(), weights=[0.3, 0.3, 0.3, 0.1], **values)
    assert_reaches(lt.Mixture(4, lt.Gamma(), random_state=0), truth, truth.sample(5000, 0)[0])


@pytest.mark.parametrize("missing", [0, 0.03])
@pytest.mark.parametrize("form", ["tied", "diag", "full"])
def test_several_rare_clusters_in_many_columns(form, missing):
    rng = np.random.default_rng(0)
    weights, means = [0.6, 0.37, 0.015, 0.007, 0.005, 0.003], 3 * rng.normal(size=(6, 12))
    truth = lt.Mixture.from_params(weights=weights, means=means, covariances=[np.eye(12)] * 6)
    X = truth.sample(20_000, 0)[0]
    X[rng.random(X.shape) < missing] = np.nan
    assert_reaches(lt.Mixture(6, lt.Gaussian(form), random_state=0), truth, X)


@pytest.mark.parametrize("seed", range(2))
def test_states_too_rare_for_the_subsample_of_a_long_series(seed):
    transmat = (
        np.array([[0, 400, 1, 1], [400, 0, 1, 1], [1000, 1000, 0, 0], [1000, 1000, 0, 0]]) / 2e4
    )
    transmat += np.diag(1 - transmat.sum(axis=1))
    values = {"means": [0, 5, 12, 20], "covariances": np.ones(4), "startprob": [0.5, 0.5, 0, 0]}
    truth = lt.HiddenMarkovModel.from_params(transmat=transmat, **values)
    X, states = truth.sample(200_000, seed)
    assert_reaches(lt.HiddenMarkovModel(4, random_state=seed), truth, X)
    del values["startprob"]
    truth = lt.Mixture.from_params(weights=np.bincount(states) / len(X), **values)
    assert_reaches(lt.Mixture(4, random_state=seed), truth, X)


@pytest.mark.parametrize("family", [None, lt.StudentT(), lt.Poisson()])
def test_a_large_table_of_any_family_is_searched_for_misfits(family):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=20_000)
    frame = pd.DataFrame({"count": rng.poisson(3 + 9 * groups), "never": 0.0})
    if family is None:
        frame.insert(0, "kind", np.where(rng.random(20_000) < 0.2 + 0.6 * groups, "a", "b"))
    model = lt.Mixture(2, family, random_state=0).fit(frame)
    assert_allclose(model.weights_, 0.5, atol=0.07)


@pytest.mark.parametrize("seed", range(2))
def test_rare_latent_classes(seed):
    rng = np.random.default_rng(2)
    probs = [rng.dirichlet(np.full(4, 0.6), 4) for _ in range(12)]
    family, weights = lt.Categorical(), [0.7, 0.27, 0.02, 0.01]
    truth = lt.Mixture.from_params(family=family, weights=weights, probs=probs)
    assert_reaches(lt.Mixture(4, family, random_state=seed), truth, truth.sample(30_000, 0)[0])


@pytest.mark.parametrize(
    ("count", "evenness", "seed"), [(10, 1, 0), (10, 1, 14), (10, 1, 20), (4, 3, 4)]
)
def test_a_rare_class_of_multinomial_rows(count, evenness, seed):
    rng = np.random.default_rng(seed)
    weights = np.append(0.99 * rng.dirichlet(np.full(count - 1, 2)), 0.01)
    truth = {"weights": weights, "probs": rng.dirichlet(np.full(50, evenness), count)}
    totals = rng.geometric(1 / 60, 3000) if evenness > 1 else 30
    X = rng.multinomial(totals, truth["probs"][rng.choice(count, 3000, p=weights)])
    best = lt.Mixture(count, lt.Multinomial(), init=truth).fit(X).log_likelihood(X)
    assert lt.Mixture(count, lt.Multinomial(), random_state=0).fit(X).log_likelihood(X) > best - 1
