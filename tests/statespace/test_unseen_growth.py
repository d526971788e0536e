import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from latently.statespace.gaps import log_growth
from tests.statespace.oracle import condition

TURN = np.array([[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]])
SHEAR = np.array([[0.5, 30.0], [0.0, 0.5]])
MOVES = {
    "spiral": lambda t: (6 + t % 2) * TURN,
    "each stable alone": lambda t: SHEAR if t % 2 else SHEAR.T,
    "after a collapse": lambda t: 1e-30 * TURN if t == 1 else 8 * TURN,
}


def case(kind, blanks):
    y = np.append(np.full(blanks, np.nan), [0.3, -1.0, 0.5, 0.2])[:, None]
    moves = [MOVES[kind](t) if t <= blanks else TURN for t in range(len(y))]
    values = {"transition": np.array(moves), "observation": np.eye(1, 2)}
    values |= {"initial_mean": np.zeros(2), "observation_cov": np.eye(1)}
    values |= dict.fromkeys(["transition_cov", "initial_cov"], np.eye(2))
    return lt.StateSpaceModel.from_params(**values), values, y


@pytest.mark.parametrize("kind", MOVES)
def test_varying_moves_over_leading_blanks_are_smoothed_well_or_refused(kind):
    model, values, y = case(kind, 8)
    truth = condition(values, y).cov
    assert_allclose(model.smooth(y).std ** 2, np.einsum("tii->ti", truth), rtol=1e-5)
    model, _, y = case(kind, 30)
    for ask in (model.smooth, model.impute, model.sample_states):
        with pytest.raises(ValueError, match="precision of floats"):
            ask(y)


def test_growth_does_not_depend_on_units():
    units = np.array([1e15, 1.0])
    trend = np.tile([[1.0, 1.0], [0.0, 1.0]], (41, 1, 1))
    for moves, growth in [(trend, 0.0), (np.tile(2 * TURN, (41, 1, 1)), 40 * np.log(2))]:
        assert_allclose(log_growth(moves * units[:, None] / units, 40), growth, atol=1e-9)
