import numpy as np
import pytest

from latently._core.progress import silent
from latently.optimize.quasi_newton import bounded_step, quasi_newton, with_secant


@pytest.fixture
def hessian():
    root = np.random.default_rng(0).normal(size=(6, 8))
    return root @ root.T


def test_a_good_guess_of_the_hessian_saves_steps(hessian):
    best = np.arange(6.0)

    def slope(x):
        return 1 + (x - best) @ hessian @ (x - best) / 2, hessian @ (x - best)

    guesses = np.eye(6), np.linalg.inv(hessian)
    blind, guided = (quasi_newton(slope, 0 * best, g.dot, 1e-16, 100, silent) for g in guesses)
    np.testing.assert_allclose([blind.x, guided.x], [best, best], atol=1e-6)
    assert guided.n_iter == 1 < blind.n_iter


def test_the_update_meets_the_secant_and_stays_definite(hessian):
    step = np.ones(6)
    np.testing.assert_allclose(with_secant(np.eye(6), step, hessian @ step) @ step, hessian @ step)
    assert np.linalg.eigvalsh(with_secant(hessian, step, -step))[0] > 0


def test_a_bounded_step_is_newtons_in_the_cells_that_are_not_held(hessian):
    pull, low, high = hessian @ [1, -1, 1, 0.5, 9, -1], np.full(6, -20.0), np.full(6, 5.0)
    step = bounded_step(pull, hessian, low, high)
    is_free = (low < step) & (step < high)
    assert step[4] == 5
    assert is_free.any()
    np.testing.assert_allclose((hessian @ step)[is_free], pull[is_free])
    assert bounded_step(pull, -hessian, low, high) is None
