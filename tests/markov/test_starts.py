"""Starts that step together, against the same starts one at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently._core.workers import Workers
from latently.distributions import components

HMM = lt.HiddenMarkovModel
RNG = np.random.default_rng(0)
STATES = np.arange(141) // 9 % 3
POINTS = RNG.normal(size=(141, 2)) + 2 * STATES[:, None]
GAPPY = np.where(RNG.random(POINTS.shape) < 0.2, np.nan, POINTS)
COUNTS = RNG.poisson(1 + 3 * STATES)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (HMM(3), GAPPY),
        (HMM(2, lt.Gaussian("diag"), prior="weak", sticky=5), [POINTS[:1], GAPPY, POINTS[:40]]),
        (HMM(9, lt.Poisson()), COUNTS),
    ],
)
def test_without_momentum_each_start_takes_its_own_steps(model, X, monkeypatch):
    problems, em = [], components.em
    monkeypatch.setattr(components, "em", lambda p, **given: problems.append(p) or em(p, **given))
    model.set_params(n_init=1, tol=1.0, random_state=0).fit(X)
    problem, places = problems[0], range(18)  # more than one vector of them
    field = problem.field(np.random.default_rng(0), range(19), None)
    field.step(0.0, is_scored=False)
    field.keep(np.arange(18, 0, -1))
    before, log_priors = [field.params(place) for place in places], field.log_priors()
    totals = field.step(0.0, is_scored=True) @ field.row_weights
    assert_allclose(log_priors, [problem.log_prior(params) for params in before])
    for place, params in enumerate(before):
        statistics, total = problem.measure(params, Workers(1), True)
        alone, abreast = problem.m_step(statistics, params), field.params(place)
        assert_allclose(totals[place], total)
        assert_allclose(abreast.weights, alone.weights)
        assert_allclose(*map(problem.to_coordinates, (abreast, alone)), atol=1e-9)


def test_a_search_ends_as_high_as_a_climb_from_the_truth():
    means = RNG.normal(size=(5, 2)) * 2.5
    values = {"startprob": [0.2] * 5, "transmat": 0.9 * np.eye(5) + 0.02, "means": means}
    family, values = lt.Gaussian("diag"), values | {"covariances": np.ones((5, 2))}
    X = HMM.from_params(family=family, **values).sample(800, random_state=0)[0]
    known = HMM(5, family, init=values).fit(X).history_[-1]
    for seed in range(4):
        assert HMM(5, family, random_state=seed).fit(X).history_[-1] > known - 1e-6
