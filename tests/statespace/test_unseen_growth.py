"""States that grow vast while unseen: every answer is right, or is refused."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.statespace import oracle
from tests.statespace.case import model_of

TURN = np.array([[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]])
SHEAR = np.array([[0.5, 100.0], [0.0, 0.5]])
MOVES = {
    "spiral": lambda t: (1000 + t % 2) * TURN,
    "each stable alone": lambda t: SHEAR if t % 2 else SHEAR.T,
    "after a collapse": lambda t: 1e-30 * TURN if t == 1 else 1e4 * TURN,
}


@pytest.fixture(autouse=True)
def more_digits(monkeypatch):
    monkeypatch.setattr(oracle, "DIGITS", 200)
    monkeypatch.setattr(oracle, "VAST", mp.mpf(10) ** 80)


def unit_noises(transition, observation):
    p, n = observation.shape
    values = {"transition": transition, "observation": observation, "initial_mean": np.zeros(n)}
    values |= dict.fromkeys(["transition_cov", "initial_cov"], np.eye(n))
    return values | {"observation_cov": np.eye(p)}


def assert_right(values, y, tol):
    model = model_of(values)
    smoothed, total, truth = model.smooth(y), model.log_likelihood(y), oracle.condition(values, y)
    spread = np.sqrt(np.einsum("tii->ti", truth.cov))
    assert_allclose(smoothed.std, spread, rtol=tol, atol=1e-6)
    assert (abs(smoothed.mean - truth.states) <= tol * spread).all()
    assert_allclose(total, truth.log_likelihood, atol=tol)


@pytest.mark.parametrize("kind", MOVES)
@pytest.mark.parametrize("unseen", ["leading", "middle", "beside another column"])
def test_explosive_moves_while_the_states_are_unseen(kind, unseen):
    before = [0.0] * (unseen == "middle")
    y = np.column_stack([before + [np.nan] * 7 + [0.3, -1.0, 0.5]] * 2)
    y[:, 1] = 1.0 if unseen == "beside another column" else np.nan
    moves = [MOVES[kind](t) if t <= 7 else TURN for t in range(len(y))]
    assert_right(unit_noises(np.array(moves), np.array([[1, 0.3], [0, 0]])), y, 1e-6)


def test_one_step_of_vast_noise():
    noises = np.array([np.eye(2) * (1e40 if t == 2 else 1) for t in range(6)])
    values = unit_noises(TURN, np.array([[1, 0.3]])) | {"transition_cov": noises}
    assert_right(values, np.arange(6.0)[:, None], 1e-8)


def test_random_growth_is_right_or_refused():
    refusals = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        moves, y = np.tile(rng.normal(size=(3, 3)), (5, 1, 1)), rng.normal(size=(5, 1))
        moves *= rng.random((3, 3)) < 0.7
        moves[1] *= np.where(rng.random((3, 1)) < 0.7, 10 ** rng.uniform(6, 16), 1)
        y[: 1 + seed % 2] = np.nan
        try:
            assert_right(unit_noises(moves, rng.normal(size=(1, 3))), y, 3e-3)
        except ValueError as error:
            refusals += 1
            assert "precision of floats" in str(error)  # noqa: PT017
    assert 0 < refusals < 15


def assert_filtered_right(values, y, step):
    truth = oracle.condition(values, y[: step + 1])
    spread = np.sqrt(truth.cov[-1].diagonal())
    assert_allclose(model_of(values).filter(y).std[step], spread, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("vast", [1e28, 1e40])
def test_an_output_without_noise_leaves_the_rest_of_a_vast_start_its_spread(vast):
    values = unit_noises(TURN, np.array([[1, 0.3]]))
    values |= {"observation_cov": np.zeros((1, 1)), "initial_cov": vast * np.eye(2)}
    assert_right(values, np.arange(4.0)[:, None], 1e-8)


@pytest.mark.parametrize("rates", [(0.4, 1.9), (0.3, 1.3)])
def test_diffuse_states_that_drift_apart_over_leading_blanks(rates):
    values = unit_noises(np.array([[rates[0], 0], [0.7, rates[1]]]), np.array([[1, 0.6]]))
    y = np.append(np.full(22, np.nan), [0.3, -1.0, 0.5])[:, None]
    values["initial_cov"] = np.diag([np.inf] * 2)
    assert_filtered_right(values, y, 23)
    assert_allclose(model_of(values).log_likelihood(y), oracle.condition(values, y).log_likelihood)


def test_a_random_step_of_vast_noise_leaves_every_spread_right_or_refused():
    refusals = 0
    for seed in range(24):
        rng = np.random.default_rng(seed)
        A, C = (rng.normal(size=(m, 3)) * (rng.random((m, 3)) < 0.6) for m in (3, 2))
        noises, y = np.tile(np.eye(3), (5, 1, 1)), rng.normal(size=(5, 2))
        y[rng.random(y.shape) < 0.4], vast = np.nan, 10 ** rng.uniform(26, 40)
        noises[2] *= np.where(rng.random((3, 1)) < 0.7, vast, 1)
        values = unit_noises(A, C) | {"transition_cov": noises}
        try:
            assert_filtered_right(values, y, 3)
            assert_right(values, y, 3e-3)
        except ValueError as error:
            refusals += 1
            assert "precision of floats" in str(error)  # noqa: PT017
    assert 0 < refusals < 12
