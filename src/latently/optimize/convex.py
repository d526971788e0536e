"""Smooth convex objectives under convex constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack, null_space
from scipy.optimize import OptimizeResult

from latently._core.checks import positive, whole_number
from latently._core.linalg import safe_threads_for
from latently.optimize.barrier import InteriorPoint
from latently.optimize.feasibility import least_violation
from latently.optimize.iterate import State
from latently.optimize.problem import ConvexProblem
from latently.optimize.result import Trail, largest

_FIRST_TRY = 60  # steps, before asking whether the constraints can be met at all
_SOLVED = ("optimal", "precision")


def minimize_convex(
    fun: Any,
    x0: Any,
    args: Any = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    constraints: Any = (),
    bounds: Any = None,
    A_ub: Any = None,
    b_ub: Any = None,
    A_eq: Any = None,
    b_eq: Any = None,
    tol: float = 1e-9,
    maxiter: int = 300,
    callback: Callable[..., Any] | None = None,
    disp: bool = False,
) -> OptimizeResult:
    """Minimise a convex f(x) subject to convex g(x) ≤ 0 and A x = b, by an interior-point method.

    It takes some 10 to 30 primal-dual Newton steps, each O(n³ + m n²) for m constraints, on dense
    matrices. Valid as `method=` of `scipy.optimize.minimize`.

    Parameters
    ----------
    fun : callable or array
        As for `newton`, or the costs c of a linear objective c·x.
    x0 : array of any shape
        It need not be feasible, but the functions must be finite there, or just within the bounds.
    args, jac, hess, hessp, callback, disp
        As for `newton`.
    constraints : constraint or list of them
        Each is a function g with g(x) ≤ 0, or in a form of SciPy's: a `LinearConstraint`, a
        `NonlinearConstraint` (which can bring derivatives), or a dict, whose "ineq" means ≥ 0.
    bounds : scipy.optimize.Bounds, (lower, upper), or a pair for each cell
        No iterate leaves them. There are none by default.
    A_ub, b_ub, A_eq, b_eq : arrays, optional
        A_ub x ≤ b_ub and A_eq x = b_eq.
    tol : float
        On the duality gap and the other KKT residuals, each relative to its terms.
    maxiter : int

    Returns
    -------
    scipy.optimize.OptimizeResult
        With `multipliers`, `dual_value` (the Lagrangian there), `duality_gap`, the `kkt` residuals
        and the `problem`. `reason` may be "infeasible", where x breaks the constraints least and
        the multipliers prove it, "unbounded", or "not convex".

    Examples
    --------
    >>> import latently as lt
    >>> result = lt.optimize.minimize_convex(lambda x: x @ x, [0, 0], A_ub=[[-1, -1]], b_ub=[-2])
    >>> result.x.round(6), result.multipliers.inequality.round(6), round(result.dual_value, 6)
    (array([1., 1.]), array([2.]), 2.0)
    """
    linear = {"A_ub": A_ub, "b_ub": b_ub, "A_eq": A_eq, "b_eq": b_eq, "bounds": bounds}
    problem = ConvexProblem(
        fun, x0, args, jac=jac, hess=hess, hessp=hessp, constraints=constraints, **linear
    )
    objective, tol = problem._objective, positive("tol", tol)
    trail = Trail(objective.shape, callback)
    with np.errstate(all="ignore"):  # a trial point may lie outside the domain
        state, reason = _solve(problem, trail, tol, whole_number("maxiter", maxiter))
        kkt = problem._judge(state, max(tol, 1e-6))
        dual_value = {"infeasible": np.inf, "unbounded": -np.inf}.get(reason, state.lagrangian)
        return trail.result(
            reason,
            disp,
            jac=objective.unflatten(state.point.gradient),
            multipliers=kkt.multipliers,
            dual_value=dual_value,
            duality_gap=state.point.value - dual_value if np.isfinite(dual_value) else np.nan,
            kkt=kkt,
            problem=problem,
            residual_name="relative KKT residual",
            **objective.counts,
        )


def _solve(problem: ConvexProblem, trail: Trail, tol: float, maxiter: int) -> tuple[State, str]:
    objective, constraints = problem._objective, problem._constraints
    if np.any(constraints.lower > constraints.upper):
        duals = np.zeros(constraints.n_inequalities)
        state = problem._at(objective.start, duals, np.zeros(constraints.equalities.count))
        trail.visit(objective.start, state.point.value, np.inf)
        return state, "infeasible"
    solver = InteriorPoint(objective, constraints, objective.start)
    start, reason = solver.state.point.x, solver.run(trail, tol, min(maxiter, _FIRST_TRY))
    if reason not in (*_SOLVED, "callback") and trail.n_steps < maxiter:
        found = least_violation(constraints, start)
        closest = problem._at(found.x, found.duals, found.levels)
        if found.is_feasible is False:
            trail.visit(found.x, closest.point.value, trail.residuals[-1])
            return closest, "infeasible"
        if reason == "unbounded" or (found.is_feasible and solver.has_ray()):
            return solver.state, "unbounded"
        if reason != "maxiter" and np.isfinite(closest.point.value):
            solver = InteriorPoint(objective, constraints, found.x)
        reason = solver.run(trail, tol, maxiter)
    if reason in _SOLVED and solver.has_ray():
        return solver.state, "unbounded"
    is_doubtful = reason in (*_SOLVED, "stalled") and _curves_down(solver.state)
    return solver.state, "not convex" if is_doubtful and not _is_at_edge(solver.state) else reason


def _is_at_edge(state: State) -> bool:
    """Whether the Hessian is an estimate so near the end of the domain that it cannot be judged."""
    objective, x = state.point.objective, state.point.x
    beside = (objective.at(x + sign * objective.steps(x, 1e-4)) for sign in (1, -1))
    return objective.estimates_hessian and not all(np.isfinite(point.value) for point in beside)


def _curves_down(state: State) -> bool:
    """Whether the Lagrangian is clearly concave along some line that the equalities allow."""
    if state.bend.matrix is None and state.bend.diagonal.min() >= 0:
        return False
    hessian, point = state.hessian, state.point
    sizes = point.objective.steps(point.x, 1.0)
    terms = abs(point.value) + state.survey.sizes.force * largest(sizes)
    # Finite differences leave this much doubt.
    shifted = hessian + np.diag(1e-5 * (largest(hessian) + terms / sizes**2) + 1e-300)
    with safe_threads_for(len(shifted)):
        if not lapack.dpotrf(shifted)[1]:
            return False
    matrix = state.constraints.equalities.matrix
    allowed = null_space(matrix) if len(matrix) else np.eye(len(hessian))
    return bool(np.any(np.linalg.eigvalsh(allowed.T @ shifted @ allowed) < 0))
