"""A convex problem: its Lagrangian, its dual function, and its KKT conditions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently.optimize.constraints import Constraints
from latently.optimize.iterate import State
from latently.optimize.newton_method import newton
from latently.optimize.objective import Objective, finite_array, shaped
from latently.optimize.result import largest
from latently.optimize.sets import Box, read_bounds

_LEVEL = 1e-7  # a slope of the Lagrangian this small beside its terms is rounding


class Multipliers(NamedTuple):
    """Lagrange multipliers. Each is the fall in the optimal value as its limit is eased by one.

    `inequality` has the rows of `A_ub`, then of each constraint the finite upper sides and then the
    lower. `equality` has the rows of `A_eq`, then of each constraint; easing raises their limits.
    `lower` and `upper` have a cell for each of x. One number serves a whole field.
    """

    inequality: Any = 0.0
    equality: Any = 0.0
    lower: Any = 0.0
    upper: Any = 0.0


@dataclass(frozen=True)
class KKT:
    """The largest residual of each condition. It is true if all are within the tolerance."""

    stationarity: float  # of the Lagrangian's gradient
    primal_feasibility: float
    dual_feasibility: float  # how far a multiplier is below zero
    complementarity: float  # of multiplier * constraint
    satisfied: bool
    multipliers: Multipliers

    def __bool__(self) -> bool:
        return self.satisfied


class ConvexProblem:
    """Minimise f(x) subject to g(x) ≤ 0, A x = b and bounds. The arguments are `minimize_convex`'s.

    Examples
    --------
    >>> from latently.optimize import ConvexProblem, Multipliers
    >>> problem = ConvexProblem(lambda x: x**2, 3.0, constraints=lambda x: 1 - x)
    >>> round(problem.dual(Multipliers(1.0)), 9), bool(problem.kkt(1.0)), bool(problem.kkt(2.0))
    (0.75, True, False)
    """

    def __init__(
        self,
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
    ) -> None:
        size = np.size(x0)
        fits_in_memory(5 * size**2, "The Newton system", "Use gradient descent within a set.")
        if not callable(fun):
            costs = shaped("The costs", finite_array("The costs", fun), (size,))
            flat = np.zeros((size, size))
            fun, args, jac, hess = (lambda x: costs @ x.ravel()), (), (lambda _: costs), flat
        self._objective = objective = Objective(fun, x0, args, jac, hess, hessp)
        lower, upper = read_bounds(bounds, size)
        listed = constraints if isinstance(constraints, list | tuple) else [constraints]
        given = [*_linear("ub", A_ub, b_ub), *_linear("eq", A_eq, b_eq), *filter(None, listed)]
        with np.errstate(all="ignore"):
            self._constraints = Constraints.read(given, lower, upper, objective)

    def lagrangian(self, x: Any, multipliers: Any) -> float:
        """L = f(x) + Σ multiplier * constraint, with each as g(x), A x − b or a bound's excess."""
        return self._state(x, multipliers).lagrangian

    def dual(self, multipliers: Any, x0: Any = None) -> float:
        """The least L over all x, by Newton's method: a lower bound on the optimal value.

        It is minus infinity where L has no bound, or a multiplier of an inequality is negative.
        """
        start = self._state(self._objective.start if x0 is None else x0, multipliers)
        if np.any(start.duals < 0):
            return -np.inf

        def expansion(x: Array) -> tuple[float, Array, Array]:
            state = self._at(x, start.duals, start.levels)
            return state.lagrangian, state.survey.imbalance, state.hessian

        # Where L is linear, computed multipliers leave it level only to within rounding.
        own, pull, lean = start.survey.forces
        level = _LEVEL * min(largest(own), largest(pull + lean))
        result = newton(expansion, start.point.x, hess=True, gtol=level, maxiter=2000)
        if not result.success and result.reason != "unbounded":
            raise ValueError(f"The Lagrangian's minimum was not found. {result.message}")
        return result.fun if result.success else -np.inf

    def kkt(self, x: Any, multipliers: Any = None, tol: float = 1e-6) -> KKT:
        """How nearly a point is optimal. Without multipliers, it finds those that suit x best.

        Residuals are absolute. `tol` grows with terms that are larger than 1.
        """
        with np.errstate(all="ignore"):
            state = self._state(x, Multipliers() if multipliers is None else multipliers)
            return self._judge(self._best_multipliers(state) if multipliers is None else state, tol)

    def _judge(self, state: State, tol: float) -> KKT:
        broken = np.concatenate([np.maximum(state.values, 0.0), np.abs(state.misses)])
        stationarity, negative = (
            largest(state.survey.imbalance),
            largest(np.minimum(state.duals, 0.0)),
        )
        complementarity = largest(state.duals * state.values)
        force, size = max(1.0, state.survey.sizes.force), state.survey.sizes.x
        satisfied = (
            bool(np.all(broken <= tol + 1e-13 * state.survey.steepness * size))
            and stationarity <= tol * force
            and negative <= tol
            and complementarity
            <= tol * force
            + 1e-13 * force * size * len(broken)
            + tol * min(abs(state.point.value), force * size)
        )
        residuals = stationarity, largest(broken), negative, complementarity
        return KKT(*residuals, satisfied, self._unpack(state.duals, state.levels))

    def _best_multipliers(self, state: State) -> State:
        """Least squares on stationarity and complementarity together."""
        count = len(state.values)
        if not count + len(state.levels) or not np.isfinite(state.survey.imbalance).all():
            return state
        normals = state.normals.T
        matrix = np.vstack([normals, np.eye(count, normals.shape[1]) * state.values[:, None]])
        signed = Box(np.where(np.arange(normals.shape[1]) < count, 0.0, -np.inf))
        found = signed.preimage(matrix, np.r_[-state.point.gradient, np.zeros(count)])
        return self._at(state.point.x, found[:count], found[count:])

    def _at(self, x: Array, duals: Array, levels: Array) -> State:
        return State(self._constraints, self._objective.at(x), duals, levels)

    def _state(self, x: Any, multipliers: Any) -> State:
        x = shaped("x", finite_array("x", x), self._objective.start.shape)
        return self._at(x, *self._pack(multipliers))

    def _pack(self, given: Any) -> tuple[Array, Array]:
        """The multipliers as the constraints are stacked."""
        constraints = self._constraints
        if not isinstance(given, Multipliers | Mapping):
            raise TypeError("Give multipliers as Multipliers(inequality, equality, lower, upper).")
        given = Multipliers(**given) if isinstance(given, Mapping) else given
        fixed, size = constraints.lower == constraints.upper, len(constraints.lower)
        counts = constraints.n_general, constraints.equalities.count - fixed.sum(), size, size
        general, levels, lower, upper = (
            np.full(count, float(part)) if np.ndim(part) == 0 else shaped(name, part, (int(count),))
            for name, part, count in zip(Multipliers._fields, given, counts, strict=True)
        )
        places, signs, _ = constraints.bounds
        on_bounds = np.where(signs < 0, lower[places], upper[places])
        return np.r_[general, on_bounds], np.r_[levels, (upper - lower)[fixed]]

    def _unpack(self, duals: Array, levels: Array) -> Multipliers:
        constraints = self._constraints
        fixed, (places, signs, _) = constraints.lower == constraints.upper, constraints.bounds
        count, general = len(levels) - fixed.sum(), constraints.n_general
        sides = np.zeros((2, len(fixed)))
        sides[(signs > 0).astype(np.intp), places] = duals[general:]
        sides[:, fixed] = np.maximum([-levels[count:], levels[count:]], 0.0)
        return Multipliers(duals[:general], levels[:count], *map(self._objective.unflatten, sides))


def _linear(kind: str, matrix: Any, limits: Any) -> list[LinearConstraint]:
    if matrix is None and limits is None:
        return []
    if matrix is None or limits is None:
        raise ValueError(f"A_{kind} and b_{kind} must be given together.")
    matrix = np.atleast_2d(finite_array(f"A_{kind}", matrix))
    limits = shaped(f"b_{kind}", limits, matrix.shape[:1])
    return [LinearConstraint(matrix, limits if kind == "eq" else -np.inf, limits)]
