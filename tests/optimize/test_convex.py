"""The interior-point method, against closed forms, the simplex method and the KKT conditions."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, linprog, minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from latently.optimize import ConvexProblem, Multipliers, minimize_convex

assert_allclose = np.testing.assert_allclose


def square(x):
    return x @ x


def in_disc(x):
    return x @ x - 1


@pytest.mark.parametrize("seed", range(36))
def test_linear_programmes_of_every_outcome(seed):
    rng = np.random.default_rng(seed)
    n, m, p = rng.integers([2, 1, 0], [12, 20, 3])
    parts = [rng.normal(size=shape) for shape in (n, (m, n), m, (p, n), p)]
    c, G, h, A, b = (part.round() if seed % 2 else part for part in parts)  # often degenerate
    bounds = np.array([(0, np.inf), (-np.inf, np.inf), (-1, 3)][seed % 3])
    exact = linprog(c, G, h + 1, A, b, bounds, options={"presolve": False})
    u, w = 10 ** rng.uniform(-3, 3, n), 10 ** rng.uniform(-3, 3, m)
    rows = {"A_ub": G * u * w[:, None], "b_ub": (h + 1) * w, "A_eq": A * u, "b_eq": b}
    result = minimize_convex(c * u, np.zeros(n), bounds=bounds / u[:, None], **rows)
    assert result.reason == {0: "optimal", 2: "infeasible", 3: "unbounded"}[exact.status]
    if result.success:
        assert_allclose([result.fun, result.dual_value], exact.fun, rtol=1e-7, atol=1e-8)
    if result.success and seed % 2 == 0:
        found = result.multipliers
        assert_allclose(found.inequality * w, -exact.ineqlin.marginals, atol=1e-5)
        assert_allclose(found.equality, -exact.eqlin.marginals, atol=1e-5)
        assert_allclose(found.lower / u, exact.lower.marginals, atol=1e-5)
        assert_allclose(found.upper / u, -exact.upper.marginals, atol=1e-5)


def test_a_quadratic_programme_and_its_dual_function():
    rng = np.random.default_rng(0)
    root, q, G, A = (rng.normal(size=shape) for shape in ((8, 8), 8, (12, 8), (2, 8)))
    P, h = root @ root.T, np.full(12, 0.1)
    result = minimize_convex(
        lambda x: x @ P @ x / 2 + q @ x,
        np.ones(8),
        jac=lambda x: P @ x + q,
        hess=P,
        constraints=[LinearConstraint(G, ub=h), LinearConstraint(A, 0, 0)],
    )
    x, (duals, levels, _, _) = result.x, result.multipliers
    assert_allclose(P @ x + q + duals @ G + levels @ A, 0, atol=1e-8)
    assert_allclose([*(A @ x), *(duals * (G @ x - h)), *np.maximum(G @ x - h, 0)], 0, atol=1e-8)
    assert duals.min() >= 0
    assert result.kkt
    assert abs(result.duality_gap) < 1e-8
    assert result.problem.dual(result.multipliers) == pytest.approx(result.fun, abs=1e-8)

    other = Multipliers(rng.random(12), rng.normal(size=2))
    tilt = q + other.inequality @ G + other.equality @ A
    exact = -tilt @ np.linalg.solve(P, tilt) / 2 - other.inequality @ h
    assert result.problem.dual(other) == pytest.approx(exact, rel=1e-10)
    assert result.problem.lagrangian(q, other) == pytest.approx(
        q @ P @ q / 2 + tilt @ q - other.inequality @ h
    )
    assert exact < result.fun
    assert result.problem.dual(Multipliers(-1.0)) == -np.inf


def test_the_dual_of_a_linear_programme_is_finite_only_where_it_is_level():
    result = minimize_convex([-1, -2], [0, 0], A_ub=[[1, 1], [1, 3]], b_ub=[4, 6], bounds=(0, None))
    assert result.problem.dual(result.multipliers) == pytest.approx(-5)
    assert result.problem.dual(Multipliers([2, 0], lower=[1, 0])) == pytest.approx(-8)
    assert result.problem.dual(Multipliers([1, 1])) == -np.inf


@pytest.mark.parametrize("C", [1.0, 1000.0])
def test_the_svm_dual_meets_its_primal(C):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = np.sign(X[:, 0] + 0.5 * rng.normal(size=80))
    Z = X * y[:, None]
    Q = Z @ Z.T
    result = minimize_convex(
        lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1),
        np.zeros(80),
        jac=True,
        hess=Q,
        A_eq=y,
        b_eq=0,
        bounds=(0, C),
    )
    w, intercept = result.x @ Z, result.multipliers.equality[0]
    primal = w @ w / 2 + C * np.maximum(0, 1 - y * (X @ w + intercept)).sum()
    assert primal == pytest.approx(-result.fun, rel=1e-7)


@pytest.mark.parametrize("has_derivatives", [True, False])
@pytest.mark.parametrize(
    "domain", [{"bounds": (0, None)}, {"constraints": np.negative}, {}], ids=["bounds", "g", "none"]
)
def test_maximum_entropy_is_an_exponential_family(domain, has_derivatives):
    faces = np.arange(1.0, 7)
    exact = softmax(0.9 * faces)
    derivatives = {"jac": lambda p: np.log(p) + 1, "hess": lambda p: np.diag(1 / p)}
    result = minimize_convex(
        lambda p: p @ np.log(p),
        np.full(6, 1 / 6),
        A_eq=[np.ones(6), faces, 2 * faces],  # with a row that repeats
        b_eq=[1, exact @ faces, 2 * exact @ faces],
        **domain | (derivatives if has_derivatives else {}),
    )
    assert result.success
    assert_allclose(result.x, exact, rtol=1e-6)
    assert result.multipliers.equality[1:] @ [1, 2] == pytest.approx(-0.9, abs=1e-6)
    assert result.problem.dual(result.multipliers) == pytest.approx(result.fun, abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_curved_constraints_from_far_away(seed):
    rng = np.random.default_rng(seed)
    roots, q, W = rng.normal(size=(3, 5, 5)), rng.normal(size=(3, 5)), 5 * rng.normal(size=(10, 5))
    P = roots @ roots.transpose(0, 2, 1)
    ellipsoids = NonlinearConstraint(
        lambda x: (P @ x / 2 + q) @ x, -np.inf, 1, lambda x: P @ x + q, lambda x, v: P.T @ v
    )
    result = minimize_convex(
        lambda x: logsumexp(W @ x) + 9 * x[0],
        50 * rng.normal(size=5),
        jac=lambda x: softmax(W @ x) @ W + 9 * np.eye(5)[0],
        constraints=ellipsoids,
    )
    x, duals = result.x, result.multipliers.inequality
    assert result.success
    assert_allclose(result.jac + duals @ (P @ x + q), 0, atol=1e-7)
    assert_allclose(np.minimum(duals, 1 - ellipsoids.fun(x)), 0, atol=1e-7)


@pytest.mark.parametrize(("cost", "radius"), [(1e-9, 1), (1e9, 1), (1, 1e-9), (1, 1e9)])
def test_units_do_not_matter(cost, radius):
    disc = NonlinearConstraint(square, -np.inf, radius**2, lambda x: 2 * x)
    result = minimize_convex([3 * cost, 4 * cost], [0, 0], constraints=disc)
    assert_allclose(result.x / radius, [-0.6, -0.8], rtol=1e-7)
    assert_allclose(result.multipliers.inequality, 2.5 * cost / radius, rtol=1e-6)


def test_an_offset_costs_no_accuracy():
    result = minimize_convex(
        lambda x: (square(x - 1e8), 2 * (x - 1e8)), [0, 0], jac=True, A_ub=[1, 1], b_ub=2e8 - 1
    )
    assert_allclose(result.x - 1e8, -0.5, atol=1e-5)


def test_it_is_a_method_of_scipy():
    constraints = [
        {"type": "eq", "fun": lambda x, total: x.sum() - total, "args": (4,)},
        {"type": "ineq", "fun": lambda x: x[0] - 2},
    ]
    bounds = Bounds([-9, -9, 0.5], [9, 9, 0.5])
    result = minimize(
        square, np.zeros(3), method=minimize_convex, constraints=constraints, bounds=bounds
    )
    assert_allclose(result.x, [2, 1.5, 0.5], atol=1e-8)
    assert_allclose(np.hstack(result.multipliers), [1, -3, 0, 0, 0, 0, 0, 2], atol=1e-6)
    assert result.problem.kkt(result.x, result.multipliers)


@pytest.mark.parametrize(
    ("fun", "given", "reason"),
    [
        ([1, 1], {"constraints": [in_disc, lambda x: in_disc(x - 3)]}, "infeasible"),
        (square, {"constraints": lambda x: x @ x + 1}, "infeasible"),
        (square, {"A_eq": [[1, 1], [1, 1]], "b_eq": [1, 2]}, "infeasible"),
        (square, {"A_ub": [[1, 0], [-1, 0]], "b_ub": [0, -1e-5]}, "infeasible"),
        (square, {"bounds": (1, 0)}, "infeasible"),
        ([0, -1], {"A_ub": [[1, 0], [-1, 0]], "b_ub": [0, -1]}, "infeasible"),
        (lambda x: x[1] ** 2 - np.log(x[0]), {"bounds": (0, None)}, "unbounded"),
        (lambda x: x[0] + x[1] ** 2, {}, "unbounded"),
        ([-1, 0], {"constraints": lambda x: x[0] ** 2 - x[1]}, "unbounded"),
        (lambda x: -x.sum(), {"A_ub": [1, -1], "b_ub": 1}, "unbounded"),
        (lambda x: -x @ x, {"bounds": (-1, 1)}, "not convex"),
        ([1, 1], {"constraints": in_disc, "maxiter": 2}, "maxiter"),
    ],
)
def test_failure_is_reported(fun, given, reason):
    result = minimize_convex(fun, [0, 0], **given)
    assert (result.reason, result.success) == (reason, False)


def test_infeasibility_comes_with_a_proof():
    G, h = np.array([[1.0, 2], [-3, 0], [0, -1]]), np.array([1.0, -3, -1])
    weights = minimize_convex(square, [0, 0], A_ub=G, b_ub=h).multipliers.inequality
    assert_allclose(weights @ G, 0, atol=1e-9)
    assert weights.min() >= 0 > weights @ h


def test_a_feasible_set_without_an_interior():
    result = minimize_convex(square, [5, 0], A_ub=[[1, 1], [-1, -1]], b_ub=[1, -1])
    assert_allclose(result.x, 0.5, atol=1e-8)
    assert result.success


def test_kkt_check_of_any_point():
    problem = ConvexProblem(lambda x: square(x - [3, 4]), [0, 0], constraints=in_disc)
    best = problem.kkt([0.6, 0.8])
    assert best
    assert_allclose(best.multipliers.inequality, 4)
    assert not any(problem.kkt(x) for x in ([0, 0], [1, 0], [3, 4], [-0.6, -0.8], [0.3, 0.4]))
    check = problem.kkt([2, 0], Multipliers(-1.0))
    residuals = check.stationarity, check.primal_feasibility, check.dual_feasibility
    assert_allclose([*residuals, check.complementarity], [8, 3, 1, 3])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"constraints": {"type": "eq", "fun": in_disc}}, "must be linear"),
        ({"A_ub": [[1, 2, 3]], "b_ub": [1]}, "3 columns"),
        ({"A_eq": [[1, 2]]}, "together"),
        ({"A_ub": [[1, 2]], "b_ub": [np.nan]}, "NaN"),
        ({"bounds": [(0, 1)] * 3}, "1 or 2 cells"),
        ({"constraints": lambda x: -np.log(x[0])}, "not finite at x0"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(ValueError, match=message):
        minimize_convex(square, [0, 0], **given)


@pytest.mark.parametrize("coupling", [0.0, 0.5])
def test_a_sparse_hessian_gives_the_dense_ones_path(coupling):
    P = np.diag([1.0, 2, 3]) + coupling * np.eye(3)[::-1]
    given = {"jac": lambda x: P @ x, "A_eq": np.ones(3), "b_eq": 1, "bounds": (0, 0.4)}
    dense, sparse = (
        minimize_convex(lambda x: x @ P @ x / 2, np.zeros(3), hess=hess, **given)
        for hess in (P, lambda _: csr_array(P))
    )
    assert dense.kkt
    assert_allclose(sparse.path, dense.path)
