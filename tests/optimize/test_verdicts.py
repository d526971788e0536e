"""Problems that tempt a routine to give the wrong reason for stopping."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der
from scipy.special import digamma, expit

from latently.optimize import gradient_descent, minimize_convex, newton, newton_root, sgd

UNITS = np.array([1e6, 1e-6])


def lopsided(x):
    return np.sum((x / UNITS - 1) ** 2), 2 * (x / UNITS - 1) / UNITS


@pytest.mark.parametrize("x0", [1.0, 0.0])
@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize(
    "given", [{}, {"jac": lambda x: 4 * x**3 + 3 * x**2, "hess": lambda x: 12 * x**2 + 6 * x}]
)
def test_newton_passes_a_flat_inflection(x0, constant, given):
    result = newton(lambda x: x**4 + x**3 + constant, x0, **given)
    assert result.success
    assert result.x == pytest.approx(-0.75)


@pytest.mark.parametrize(
    ("fun", "x0", "jac"),
    [
        (lambda x: x[0] ** 3 - 3 * x[0] * x[1] ** 2, [0, 0], None),
        (lambda x: x[0] ** 3 + x[1] ** 2, [1, 1], None),
        (lambda x: x[0] + x[1] ** 2, [1, 1], lambda x: [1, 2 * x[1]]),
        (
            lambda x: x.sum() + (x[0] - x[1]) ** 2,
            [1, 3],
            lambda x: 1 + 2 * (x - x[::-1]),
        ),
    ],
)
def test_newton_finds_no_minimum_where_there_is_none(fun, x0, jac):
    assert newton(fun, x0, jac=jac).reason == "unbounded"


def test_newton_does_not_creep_along_a_ridge():
    result = newton(lambda x: x[0] ** 2 - x[1] ** 2 + x[1] ** 4, [1, 0])
    assert result.fun == pytest.approx(-0.25)
    assert result.nit < 20


def test_a_large_constant_hides_nothing_from_an_exact_gradient():
    result = newton(lambda x: rosen(x) + 1e12, [-1.2, 1], jac=rosen_der)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


@pytest.mark.parametrize("method", [newton, gradient_descent, minimize_convex])
def test_a_far_minimum_is_found_without_derivatives(method):
    result = method(lambda x: (x - 1e12) ** 2, 0.0)
    assert result.success
    assert result.x == pytest.approx(1e12)


def test_a_far_root_is_found_without_derivatives():
    assert newton_root(lambda x: x - 1e15, 0.0).x == pytest.approx(1e15)


@pytest.mark.parametrize("method", [newton, gradient_descent])
def test_a_level_floor_is_a_minimum(method):
    result = method(lambda x: max(x - 1, 0) ** 2 + 5, 0.0)
    assert (result.success, result.x) == (True, 0)


def test_differences_are_one_sided_on_the_edge_of_the_domain():
    result = gradient_descent(
        lambda x: x[0] ** 1.5 + x[0] + (x[1] - 1) ** 2, [1, 0], bounds=(0, None)
    )
    assert result.success
    np.testing.assert_allclose(result.x, [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("fun", "x0", "jac"),
    [
        (np.cos, 0.0, None),
        (lambda x: x**4 + x**3, 0.0, None),
        (lambda x: x[0] * x[1], [1, 1], None),
        (lopsided, [0, 0], True),
    ],
)
def test_gradient_descent_says_when_it_rests_short_of_a_minimum(fun, x0, jac):
    result = gradient_descent(fun, x0, jac=jac)
    assert (result.reason, result.success) == ("no minimum", False)


def test_convex_optimum_in_lopsided_units():
    result = minimize_convex(lopsided, [0, 0], jac=True)
    np.testing.assert_allclose(result.x, UNITS, rtol=1e-4)


def test_a_far_convex_optimum_is_not_unbounded():
    result = minimize_convex(lambda x: (x - 1e15) ** 2, 1.0, jac=lambda x: 2 * (x - 1e15))
    assert result.success
    assert result.x == pytest.approx(1e15)


def test_entropy_is_not_called_concave_at_the_edge_of_its_domain():
    rows = [np.ones(6), np.arange(1, 7)]
    result = minimize_convex(lambda p: p @ np.log(p), np.ones(6), A_eq=rows, b_eq=[1, 5.9])
    assert result.reason != "not convex"


@pytest.mark.parametrize(
    "given", [{"learning_rate": 2.01, "tol": 1e-3}, {"learning_rate": 3.0, "epochs": 5}]
)
def test_a_rising_loss_is_no_success_of_sgd(given):
    def loss(centre, values):
        return np.mean((values - centre) ** 2) / 2, centre - values.mean()

    assert not sgd(loss, 0.0, np.ones(4), jac=True, **given).success


def test_misplaced_arguments_are_named():
    with pytest.raises(TypeError, match="jac must be a function"):
        newton(rosen, [0, 0], jac=np.ones(2))
    with pytest.raises(ValueError, match="as a tuple"):
        sgd(lambda w, X, y: 0.0, np.zeros(2), [np.ones((5, 2)), np.ones(5)])


@pytest.mark.parametrize("seed", range(5))
def test_rounding_at_a_perfect_fit_is_no_failure(seed):
    rng = np.random.default_rng(seed)
    A, best = 30 * rng.normal(size=(12, 3)), rng.normal(size=3)
    b = A @ best

    def expanded(x):
        return x @ A.T @ A @ x - 2 * b @ A @ x + b @ b

    def squares(x):
        return np.sum((A @ x - b) ** 2), 2 * (A @ x - b) @ A

    for result in (
        minimize_convex(expanded, np.zeros(3), bounds=(-100, 100)),
        gradient_descent(squares, best + 1e-15, jac=True),
    ):
        assert result.success
        np.testing.assert_allclose(result.x, best, atol=1e-6)


@pytest.mark.parametrize("faint", [1e-10, 1e-13, 1e-30])
def test_a_faint_cost_still_counts(faint):
    def bowl(x):
        return (x[0] - 1) ** 2 + faint * x[1], [2 * x[0] - 2, faint]

    costs, coupled = [1, -faint, 0], {"A_ub": [[0, 1, -1]], "b_ub": [1], "bounds": (0, None)}
    assert minimize_convex(costs, np.ones(3), **coupled).reason == "unbounded"
    assert minimize_convex(bowl, [0, 0], jac=True).reason == "unbounded"
    assert minimize_convex(np.abs(costs), np.ones(3), **coupled).reason == "optimal"
    far = minimize_convex([1, -faint], [1, 1], bounds=[(0, None), (0, 1e3 / faint)])
    assert (far.reason, far.fun) == ("optimal", pytest.approx(-1e3))


@pytest.mark.parametrize("slope", [-1e-6, -1e-11, 1e-11])
@pytest.mark.parametrize("curved", [0, 2])
@pytest.mark.parametrize("seed", range(4))
def test_costs_that_nearly_cancel_along_a_ray_still_count(seed, curved, slope):
    rng = np.random.default_rng(seed)
    ray = rng.random(6) * [1, 1, 1, 1, 0, 0]
    beside = rng.normal(size=(6, 6)) @ (np.eye(6) - np.outer(ray, ray) / (ray @ ray))
    A, bend = beside[:4], beside[4 : 4 + curved].T @ beside[4 : 4 + curved]
    costs = (ray == 0) - rng.random(4) @ A + slope * ray
    result = minimize_convex(
        lambda x: (x @ (bend @ x / 2 + costs), bend @ x + costs),
        np.zeros(6),
        jac=True,
        hess=bend,
        bounds=(0, None),
        A_ub=A,
        b_ub=A @ rng.random(6) + 1,
    )
    assert (result.reason == "unbounded", result.success) == (slope < 0, slope > 0)


def test_the_duality_gap_closes_whatever_the_units_of_the_cells():
    units = np.array([1e-6, 1, 1e6])
    A, costs = np.array([[1, 1, 1], [1, -1, 2]]), np.array([-3, -2, 1])
    result = minimize_convex(
        costs * units, np.zeros(3), A_ub=A * units, b_ub=[4, 2], bounds=(0, None)
    )
    assert result.fun == pytest.approx(-11, rel=1e-8)


def test_a_ray_that_turns_up_far_away_is_not_unbounded():
    def cost(x):
        past = max(x[0] - 1e7, 0.0)
        return x[1] - (1 + 1e-11) * x[0] + past**2, [2 * past - 1 - 1e-11, 1]

    given = {"jac": True, "A_ub": [[1, -1]], "b_ub": [1], "bounds": (0, None)}
    assert minimize_convex(cost, [1, 1], **given).reason != "unbounded"


@pytest.mark.parametrize("mean", [1e7, 1.7e9])
def test_descent_does_not_take_a_huge_variance_for_the_minimum(mean):
    x = np.random.default_rng(0).normal(mean, mean / 20, 300)

    def loss(w):
        scale, misses = np.exp(-2 * w[1]), w[0] - x
        spread = np.mean(misses**2) * scale
        return spread / 2 + w[1], np.array([misses.mean() * scale, 1 - spread])

    found = gradient_descent(loss, [0, 0], jac=True, maxiter=2000)
    assert not found.success or found.fun == pytest.approx(0.5 + np.log(x.std()))


def test_descent_is_not_flattered_by_a_wild_start():
    found = gradient_descent(
        lambda x: 2 * np.cosh(x[0]) + (x[1] - 1) ** 2,
        [50, 0],
        jac=lambda x: np.array([2 * np.sinh(x[0]), 2 * (x[1] - 1)]),
    )
    assert not found.success or found.fun == pytest.approx(2)


@pytest.mark.parametrize("method", [newton, minimize_convex])
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("unit", [1e5, 1e8])
def test_finite_differences_suit_the_weight_of_a_large_column(method, has_gradient, unit):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300), rng.lognormal(0, 0.5, 300)]
    y = X @ [-3, 3] + rng.logistic(size=300) > 0

    def solve(rows):
        def slope(w):
            return (expit(rows @ w) - y) @ rows

        def loss(w):
            return np.sum(np.logaddexp(0, rows @ w) - y * (rows @ w))

        return method(loss, [0, 0], jac=slope if has_gradient else None)

    found = solve(X * [1, unit])
    assert found.success
    assert found.x * [1, unit] == pytest.approx(solve(X).x, rel=1e-5)


@pytest.mark.parametrize("origin", [0, 1.7e9, 1.7e12])
def test_a_miss_is_no_root_because_x_is_a_date(origin):
    assert not newton_root(lambda t: [t - origin, t - origin - 1], origin + 100.0).success
    assert not newton_root(lambda t: ((t - origin) / 60) ** 2 + 1, origin + 100.0).success


@pytest.mark.parametrize("unit", [1e-6, 1e-7, 1e-9])
def test_a_root_in_tiny_units_is_found_from_zero(unit):
    found = newton_root(lambda t: np.exp(t / unit) - 2, 0.0)
    assert found.success
    assert found.x / unit == pytest.approx(np.log(2))


@pytest.mark.parametrize("unit", [1e-8, 1e-10])
def test_a_tiny_solution_is_not_taken_for_zero(unit):
    target = np.array([1, -2, 3]) * unit
    found = minimize_convex(
        lambda x: (((x - target) ** 2).sum(), 2 * (x - target)),
        np.zeros(3),
        jac=True,
        hess=2 * np.eye(3),
        bounds=[(0, None)] * 3,
    )
    assert found.x / unit == pytest.approx([1, 0, 3], abs=1e-4)


def test_a_root_whose_terms_cancel_is_called_one():
    def gap(shape):
        return np.log(shape) - digamma(shape)

    for goal in gap(np.logspace(2, 5, 30)) * (1 + 1e-7):
        assert newton_root(lambda shape, goal: gap(shape) - goal, 1.0, goal).success


def test_with_a_gradient_the_function_is_not_called_past_the_bounds():
    goal = np.array([2e-6, 0.3, 0.7])

    def divergence(x):
        assert x.min() > 0
        return np.sum(x * np.log(x / goal) - x)

    options = {"jac": lambda x: np.log(x / goal), "bounds": (1e-12, np.inf), "maxiter": 3000}
    assert gradient_descent(divergence, np.ones(3), **options).x == pytest.approx(goal, rel=1e-3)
