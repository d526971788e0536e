"""Starts that step together, against the same starts one at a time."""

import numpy as np

import latently as lt

HMM = lt.HiddenMarkovModel
RNG = np.random.default_rng(0)
STATES = np.arange(141) // 9 % 3
POINTS = RNG.normal(size=(141, 2)) + 2 * STATES[:, None]
GAPPY = np.where(RNG.random(POINTS.shape) < 0.2, np.nan, POINTS)
COUNTS = RNG.poisson(1 + 3 * STATES)


def test_a_search_ends_as_high_as_a_climb_from_the_truth():
    means = RNG.normal(size=(5, 2)) * 2.5
    values = {"startprob": [0.2] * 5, "transmat": 0.9 * np.eye(5) + 0.02, "means": means}
    family, values = lt.Gaussian("diag"), values | {"covariances": np.ones((5, 2))}
    X = HMM.from_params(family=family, **values).sample(800, random_state=0)[0]
    known = HMM(5, family, init=values).fit(X).history_[-1]
    for seed in range(4):
        assert HMM(5, family, random_state=seed).fit(X).history_[-1] > known - 1e-6
