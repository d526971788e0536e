import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt


def trend(initial_cov):
    return lt.StateSpaceModel.from_params(
        transition=[[1, 1], [0, 1]],
        observation=[[1, 0.3]],
        transition_cov=1e-4,
        observation_cov=0.01,
        initial_mean=np.zeros(2),
        initial_cov=initial_cov,
    )


@pytest.mark.parametrize("vague", [1e22, 1e30, 1e100])
def test_a_vast_start_is_as_good_as_diffuse(vague):
    y = [1, 2.1, 2.9, 4.2, 5, 5.9]
    assert_allclose(trend(vague).smooth(y).mean, trend("diffuse").smooth(y).mean, rtol=1e-9)


def test_leading_blanks_are_smoothed_until_an_explosive_model_outgrows_floats():
    turn = 1.2 * np.array([[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]])
    noises = {"transition_cov": 1.0, "observation_cov": 1.0, "initial_cov": 1.0}
    model = lt.StateSpaceModel.from_params(
        transition=turn, observation=[[1, 0]], initial_mean=np.zeros(2), **noises
    )
    y = np.random.default_rng(0).normal(size=12)

    def last_blank(count):
        return model.smooth(np.append(np.full(count, np.nan), y)).cov[count - 1]

    assert_allclose(last_blank(300), last_blank(80), rtol=1e-9)
    with pytest.raises(ValueError, match="precision of floats"):
        last_blank(3000)
