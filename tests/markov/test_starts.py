"""The search among starts of a hidden Markov model."""

import numpy as np

import latently as lt

HMM = lt.HiddenMarkovModel


def test_a_search_ends_as_high_as_a_climb_from_the_truth():
    means = np.random.default_rng(0).normal(size=(5, 2)) * 2.5
    values = {"startprob": [0.2] * 5, "transmat": 0.9 * np.eye(5) + 0.02, "means": means}
    family, values = lt.Gaussian("diag"), values | {"covariances": np.ones((5, 2))}
    X = HMM.from_params(family=family, **values).sample(800, random_state=0)[0]
    known = HMM(5, family, init=values).fit(X).history_[-1]
    for seed in range(4):
        assert HMM(5, family, random_state=seed).fit(X).history_[-1] > known - 1e-6
