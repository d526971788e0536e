"""Gradient descent, and the gradient check."""

import numpy as np
import pytest
from scipy.optimize import minimize, nnls, rosen, rosen_der

from latently.optimize import (
    Ball,
    Box,
    PSDCone,
    Simplex,
    check_gradient,
    gradient_descent,
    projected_gradient_descent,
)

CURVATURES = np.array([1.0, 10.0])
STEPS = [0.05, "backtracking", "exact"]


def bowl(x):
    return CURVATURES @ x**2 / 2, CURVATURES * x


def test_a_fixed_step_shrinks_each_axis_geometrically():
    result = gradient_descent(bowl, [10, 1], jac=True, step=0.05, maxiter=30)
    expected = [10, 1] * (1 - 0.05 * CURVATURES) ** np.arange(31)[:, None]
    np.testing.assert_allclose(result.path, expected, rtol=1e-12)
    assert (result.reason, result.success, result.nfev) == ("maxiter", False, 31)


def test_exact_search_zigzags_at_the_known_rate():
    result = gradient_descent(bowl, [10, 1], jac=True, step="exact", maxiter=20)
    expected = [10, 1] * np.array([9 / 11, -9 / 11]) ** np.arange(21)[:, None]
    np.testing.assert_allclose(result.path, expected, rtol=1e-7)


@pytest.mark.parametrize("jac", [rosen_der, None])
def test_it_is_a_method_of_scipy(jac):
    result = minimize(rosen, [-1.2, 1], jac=jac, method=gradient_descent)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)
    assert result.success
    assert np.diff(result.fun_path).max() <= 0


def test_it_stops_on_the_gradient_or_on_the_step():
    result = gradient_descent(bowl, [10, 1], jac=True, step=0.05, gtol=1e-3)
    assert result.reason == "gradient"
    assert result.residual_path[-1] == np.abs(result.jac).max() <= 1e-3 < result.residual_path[-2]
    result = gradient_descent(bowl, [10, 1], jac=True, step=0.05, xtol=1e-3)
    moves = np.abs(np.diff(result.path, axis=0)).max(axis=1)
    assert result.reason == "step"
    assert moves[-1] <= 1e-3 < moves[-2]


@pytest.mark.parametrize("step", STEPS[1:])
@pytest.mark.parametrize(
    ("height", "width", "floor", "centre"),
    [
        (1e-20, 1, 0, 0),
        (1e20, 1, 0, 1),
        (1, 1e-9, 0, 1e-9),
        (1, 1e9, 0, 0),
        (1, 1, 1e8, 0),
        (1, 1, 0, 1e8),
    ],
)
def test_units_and_offsets_do_not_matter(step, height, width, floor, centre):
    def moved(x):
        value, gradient = bowl((x - centre) / width)
        return floor + height * value, height * gradient / width

    result = gradient_descent(moved, centre + width * np.array([10, 1]), jac=True, step=step)
    assert result.success
    np.testing.assert_allclose((result.x - centre) / width, 0, atol=1e-6)


def test_a_steep_axis_does_not_hide_a_gentle_one():
    result = gradient_descent(lambda x: (x @ (x * [1e12, 1]), x * [2e12, 2]), [1, 1], jac=True)
    np.testing.assert_allclose(result.x, 0, atol=1e-6)


@pytest.mark.parametrize("step", STEPS[1:])
def test_a_search_stays_in_the_domain(step):
    result = gradient_descent(lambda x: np.sum(x - np.log(x)), [10, 0.01], step=step)
    np.testing.assert_allclose(result.x, 1, atol=1e-6)
    assert result.success


def test_differences_see_a_cell_that_starts_near_zero():
    result = gradient_descent(lambda x: 1 + (x - 1) @ (x - 1), [1e-12, 0])
    np.testing.assert_allclose(result.x, 1, atol=1e-7)


def test_a_start_at_the_minimum_is_a_success():
    assert gradient_descent(np.cos, np.pi, jac=lambda x: -np.sin(x)).success


@pytest.mark.parametrize(
    ("fun", "given", "reason"),
    [
        (bowl, {"step": 0.3}, "diverged"),
        (bowl, {"step": 0.2, "maxiter": 500}, "maxiter"),
        (lambda x: (x.sum(), [1, 1]), {}, "unbounded"),
        (lambda x: (x.sum(), [1, 1]), {"step": "exact"}, "unbounded"),
        (lambda x: (x @ x, -x), {}, "stalled"),
        (lambda x: (x @ x, -x), {"step": "exact"}, "stalled"),
    ],
)
def test_failure_is_reported(fun, given, reason):
    result = gradient_descent(fun, [10, 1], jac=True, **given)
    assert (result.reason, result.success) == (reason, False)


@pytest.mark.parametrize("step", [0.02, *STEPS[1:]])
def test_projected_descent_solves_non_negative_least_squares(step):
    rng = np.random.default_rng(1)
    A, b = rng.normal(size=(20, 6)), rng.normal(size=20)

    def squares(x):
        return np.sum((A @ x - b) ** 2) / 2, (A @ x - b) @ A

    result = projected_gradient_descent(squares, -np.ones(6), Box(0), jac=True, step=step)
    np.testing.assert_allclose(result.x, nnls(A, b)[0], atol=1e-7)
    assert result.success
    assert result.path.min() == 0
    bounded = minimize(
        squares, np.ones(6), jac=True, method=gradient_descent, bounds=[(0, None)] * 6
    )
    np.testing.assert_allclose(bounded.x, result.x, atol=1e-7)


@pytest.mark.parametrize(
    ("within", "best"), [(Simplex(), [0, 1]), (Ball(), [-0.6, 0.8]), (Box(-1, 1), [-1, 1])]
)
def test_a_linear_objective_ends_on_the_boundary(within, best):
    result = gradient_descent(lambda x: 3 * x[0] - 4 * x[1], [0.5, 0.5], within=within)
    np.testing.assert_allclose(result.x, best, atol=1e-7)
    assert result.success


def test_points_may_be_matrices():
    target = np.array([[1.0, 2], [2, 1]])
    result = gradient_descent(lambda M: np.sum((M - target) ** 2), np.eye(2), within=PSDCone())
    np.testing.assert_allclose(result.x, np.full((2, 2), 1.5), atol=1e-7)


@pytest.mark.parametrize(
    ("unit", "offset"),
    [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e8)],
    ids=["plain", "tiny", "huge", "far"],
)
@pytest.mark.parametrize("at", [[0.3, -0.7, 2.0], [0.3, 1e-13, 2.0]])
def test_gradient_check_finds_a_small_error_and_no_other(unit, offset, at):
    def fun(x):
        return rosen((x - offset) / unit)

    def jac(x):
        return rosen_der((x - offset) / unit) / unit

    x = offset + unit * np.array(at)
    assert check_gradient(fun, jac, x)
    wrong = check_gradient(fun, lambda x: jac(x) * [1, 1.001, 1], x)
    assert not wrong
    assert wrong.worst == (1,)


def test_gradient_check_at_a_minimum_and_of_nan():
    assert check_gradient(rosen, rosen_der, [1, 1])
    assert not check_gradient(rosen, lambda x: [np.nan, 0], [1, 1])
