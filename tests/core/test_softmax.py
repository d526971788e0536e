"""From scores to classes, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.special import log_expit, log_softmax

from latently._core.softmax import every_class, likeliest, log_probabilities


@pytest.mark.parametrize("shape", [(1, 1), (5, 2), (37, 6)])
@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_ties_go_to_the_first_and_logarithms_do_not_underflow(shape, unit):
    scores = unit * np.random.default_rng(0).integers(-2, 3, shape) + 1e8
    scores[::3, 1:2] = -np.inf
    np.testing.assert_array_equal(likeliest(scores, shape[1]), scores.argmax(axis=1))
    expected = log_softmax(scores, axis=1)
    np.testing.assert_allclose(log_probabilities(scores), expected, rtol=1e-14, atol=1e-15)


def test_a_lone_score_is_the_log_odds_of_the_second_class():
    odds = np.array([[-900.0], [0.0], [2.0]])
    assert likeliest(odds, 2).tolist() == [0, 0, 1]
    np.testing.assert_allclose(log_probabilities(every_class(odds)), log_expit([-1, 1] * odds))
