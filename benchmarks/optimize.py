"""The interior-point method beside trust-constr and CVXPY, and Newton beside trust-exact."""

from dataclasses import dataclass
from typing import Any

import cvxpy
import numpy as np
from scipy.optimize import Bounds, LinearConstraint, minimize, rosen, rosen_der, rosen_hess
from scipy.sparse import diags_array
from scipy.special import softmax

import latently as lt
from benchmarks.harness import Workload, close

FIRST_CALLS = {
    "minimize_convex": ("solve = lt.optimize.minimize_convex", "solve([1], [0], bounds=(0, 1))")
}
ACCURACY = 1e-6  # of the optimal value, which both sides must reach
# With a looser gtol, trust-constr stops while its barrier is still too large for that.
TRUST_OPTIONS = {"gtol": 1e-14, "xtol": 1e-6, "barrier_tol": 1e-7, "maxiter": 5000}


@dataclass(frozen=True)
class Programme:
    """SciPy's arguments, and the objective again as a function of a CVXPY variable.

    As CVXPY is told what is linear or quadratic, so is ours, by the `structure`.
    """

    name: str
    arguments: dict[str, Any]
    expression: Any
    structure: dict[str, Any]
    root: Any = None  # of a quadratic's matrix


def linear(n, rng):
    A, costs = rng.normal(size=(n // 2, n)), rng.random(n) + 0.1
    arguments = {"fun": lambda x: costs @ x, "x0": np.ones(n), "jac": lambda _: costs}
    arguments |= {"hess": lambda _: diags_array(np.zeros(n)), "bounds": Bounds(0, np.inf)}
    arguments["constraints"] = LinearConstraint(A, ub=A @ rng.random(n))
    return Programme(f"linear programme, n={n}", arguments, lambda x: costs @ x, {"fun": costs})


def _quadratic(name, root, tilt, **arguments):
    P = root @ root.T
    arguments |= {"fun": lambda x: x @ P @ x / 2 + tilt @ x, "jac": lambda x: P @ x + tilt}
    arguments["hess"] = lambda _: P
    return Programme(
        name, arguments, lambda x: cvxpy.sum_squares(x @ root) / 2 + tilt @ x, {"hess": P}, root
    )


def quadratic(n, rng):
    root, tilt, G = (
        rng.normal(size=(n, n)) / n**0.5,
        rng.normal(size=n),
        rng.normal(size=(2 * n, n)),
    )
    constraints = LinearConstraint(G, ub=1)
    return _quadratic(
        f"quadratic programme, n={n}", root, tilt, x0=np.zeros(n), constraints=constraints
    )


def svm_dual(n, rng):
    X = rng.normal(size=(n, 10))
    y = np.sign(X[:, 0] + 0.5 * rng.normal(size=n))
    given = {
        "x0": np.full(n, 0.5),
        "bounds": Bounds(0, 1),
        "constraints": LinearConstraint(y, 0, 0),
    }
    return _quadratic(f"SVM dual, n={n}", X * y[:, None], -np.ones(n), **given)


def entropy(n, rng):
    """Of masses that sum to n: on probabilities, trust-constr stalls short of the constraints."""
    A = np.vstack([np.ones(n), rng.normal(size=(3, n))])
    means = n * A @ softmax(0.3 * A[1:].sum(axis=0))
    arguments = {"fun": lambda p: p @ np.log(p), "x0": np.ones(n)}
    arguments |= {"jac": lambda p: np.log(p) + 1, "hess": lambda p: diags_array(1 / p)}
    arguments["bounds"] = Bounds(0, np.inf, keep_feasible=True)
    arguments["constraints"] = LinearConstraint(A, means, means)
    # A sparse array takes longer to make than a small dense one.
    dense = {"hess": lambda p: np.diag(1 / p)} if n < 300 else {}
    name = f"maximum entropy, n={n}"
    return Programme(name, arguments, lambda p: -cvxpy.sum(cvxpy.entr(p)), dense)


def with_cvxpy(programme):
    """The optimal value, and the multipliers of the linear constraint."""
    rows, bounds = programme.arguments["constraints"], programme.arguments.get("bounds")
    x = cvxpy.Variable(rows.A.shape[1])
    constraints = [rows.A @ x == rows.ub if np.all(rows.lb == rows.ub) else rows.A @ x <= rows.ub]
    if bounds is not None:
        constraints += [x >= bounds.lb[0], *([x <= bounds.ub[0]] if bounds.ub[0] < np.inf else [])]
    problem = cvxpy.Problem(cvxpy.Minimize(programme.expression(x)), constraints)
    return problem.solve(solver=cvxpy.CLARABEL), constraints[0].dual_value


def convex(programme, target=None):
    def ours():
        result = lt.optimize.minimize_convex(**programme.arguments | programme.structure)
        assert result.success
        return result.fun, np.hstack(result.multipliers[:2])

    def with_scipy():
        result = minimize(**programme.arguments, method="trust-constr", options=TRUST_OPTIONS)
        return result.fun, result.v[0]

    def check(ours, theirs):
        np.testing.assert_allclose(ours[0], theirs[0], rtol=ACCURACY)
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-2 * np.abs(theirs[1]).max())

    name = programme.name
    yield Workload(name, ours, {"trust-constr": with_scipy}, check, target)
    yield Workload(f"{name}, beside CVXPY", ours, {"CVXPY": lambda: with_cvxpy(programme)}, check)


def newton(n):
    given = {"fun": rosen, "x0": np.zeros(n), "jac": rosen_der, "hess": rosen_hess, "tol": 1e-9}
    return Workload(
        f"Newton, Rosenbrock, n={n}",
        lambda: minimize(**given, method=lt.optimize.newton).x,
        {"trust-exact": lambda: minimize(**given, method="trust-exact").x},
        close(1e-8),
    )


def workloads():
    for make, n in [(linear, 100), (quadratic, 60), (svm_dual, 150), (entropy, 200)]:
        yield from convex(make(n, np.random.default_rng(0)), target=2)
    for make in (linear, quadratic, svm_dual, entropy):
        yield from convex(make(10, np.random.default_rng(0)))
    yield newton(2)
    yield newton(100)
