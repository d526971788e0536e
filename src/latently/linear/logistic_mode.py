"""Finding the most probable coefficients, by the route that suits the shape of the problem."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from latently._core.arrays import Array
from latently._core.linalg import rated_cholesky
from latently._core.progress import Report, silent
from latently._core.table import Table
from latently.linear.logistic_guide import Renewal, Solve, first_guess
from latently.linear.logistic_loss import Loss
from latently.linear.logistic_sums import contrasts
from latently.optimize.newton_method import newton
from latently.optimize.quasi_newton import quasi_newton

_FEW_TERMS, _FEW_CELLS = 150, 2**15  # up to which a Hessian costs little more than a gradient
MANY_TERMS = 6000  # beyond which no Hessian is formed unless it is asked for
_STEPS_FOR_A_NEWTON_STEP = 50
_VANISHING = 1e-9  # as a share of the loss without features


class Mode(NamedTuple):
    """The end of the search. If the classes are separated, `escape` is the way to infinity."""

    theta: Array
    value: float
    hessian: Array | None
    n_iter: int
    converged: bool
    escape: Array | None = None


@dataclass(frozen=True)
class Search:
    """Newton's method. Where Hessians are dear, cheap steps bring it near, or all the way."""

    counts: Array  # the weight of each class
    tol: float
    max_iter: int
    needs_hessian: bool
    report: Report

    def run(self, loss: Loss, scatter: Array, sample: Table | None) -> Mode:
        """From the best fit without features."""
        start, n_terms = self.start(loss), loss.shape[0] * loss.shape[1]
        if sample is not None and (mode := self._from_sample(loss, start, sample)):
            return mode
        can_finish = self.needs_hessian or n_terms <= MANY_TERMS
        is_slight = n_terms <= _FEW_TERMS and n_terms * len(loss.table) <= _FEW_CELLS
        if is_slight or (can_finish and not loss.penalty):
            return self.newton(loss, start)
        # Give way to Newton's method once as much has been spent as it would cost in all.
        budget = n_terms // 2 if can_finish else _STEPS_FOR_A_NEWTON_STEP * self.max_iter
        guess = first_guess(loss, self.counts, scatter)
        return self._cheaply(loss, start, guess, budget, can_finish, renews=True)

    def newton(self, loss: Loss, start: Array, ftol: float | None = None) -> Mode:
        """Newton's method alone. By default it goes on until the Hessian has settled too."""
        watch = _Watch(self.report, 0.0 if loss.penalty else _VANISHING * self._null_loss)
        ftol = min(self.tol**2, 1e-16) if ftol is None else ftol
        found = newton(
            loss.curvature, start, hess=True, ftol=ftol, maxiter=self.max_iter, callback=watch
        )
        theta = found.x + found.next_step if found.success else found.x
        escape = found.next_step if found.reason == "callback" else None
        return Mode(theta, found.fun, found.hess, found.nit, found.success, escape)

    def _from_sample(self, loss: Loss, start: Array, sample: Table) -> Mode | None:
        """None if the sample is no guide, or has no optimum. If it has one, so has the whole."""
        assert sample.targets is not None
        if np.bincount(sample.targets, minlength=loss.n_classes).min() < 3 * loss.shape[1]:
            return None
        rough = replace(self, report=silent).newton(replace(loss, table=sample), start, 2e-3)
        if not loss.penalty and rough.converged:
            rough = replace(self, report=silent).newton(replace(loss, table=sample), rough.theta)
        assert rough.hessian is not None
        upper, condition = rated_cholesky(rough.hessian)
        if not rough.converged or condition > 1e12:
            return None
        return self._cheaply(loss, rough.theta, lambda v: lapack.dpotrs(upper, v)[0], 20, True)

    def _cheaply(
        self,
        loss: Loss,
        start: Array,
        solve: Solve,
        budget: int,
        can_finish: bool,
        renews: bool = False,
    ) -> Mode:
        ftol = self.tol**2
        if self.needs_hessian:  # Newton's last step doubles the digits
            ftol = max(ftol, 1e-8)
        if not loss.penalty and not can_finish:
            return self._until_separated(loss, start, solve, budget)
        renew = Renewal(loss, ftol, self.report) if renews else None
        report = renew.report if renew else self.report
        near = quasi_newton(loss.slope, start, solve, ftol, budget, report, renew)
        if can_finish and (self.needs_hessian or not near.converged):
            mode = self.newton(loss, near.x, ftol / 30)
            return mode._replace(n_iter=near.n_iter + mode.n_iter)
        return Mode(near.x, near.value, None, near.n_iter, near.converged)

    def _until_separated(self, loss: Loss, start: Array, solve: Solve, budget: int) -> Mode:
        """Without a Hessian only complete separation shows, as a loss that vanishes."""
        floor = self._null_loss

        def raised(theta: Array) -> tuple[float, Array]:
            value, gradient = loss.slope(theta)
            return value + floor, gradient

        x, value, n_iter, converged = quasi_newton(
            raised, start, solve, self.tol**2, budget, self.report
        )
        is_separated = value - floor < self.tol * floor
        return Mode(
            x,
            value - floor,
            None,
            n_iter,
            converged and not is_separated,
            x if is_separated else None,
        )

    @property
    def _null_loss(self) -> float:
        return float(self.counts @ np.log(self.counts.sum() / self.counts))

    def start(self, loss: Loss) -> Array:
        """The best fit without features."""
        theta, logs = np.zeros(loss.shape), np.log(self.counts)
        theta[:, 0] = (logs - logs[0]) @ contrasts(len(logs)) * loss.has_intercept
        return theta


class _Watch:
    """Stops Newton's method if the classes are separated.

    Near an optimum, each gain is about the square of the last. On the way to infinity, it stays
    about 1/e of the last, however small.
    """

    def __init__(self, report: Report, vanishing: float) -> None:
        self._report, self._vanishing = report, vanishing
        self._values: list[float] = []

    def __call__(self, intermediate_result: Any) -> None:
        self._report(intermediate_result.fun)
        self._values.append(intermediate_result.fun)
        if self._vanishing and len(self._values) > 3:
            gains = -np.diff(self._values[-4:])
            if 1e-4 < gains[-1] / self._vanishing < 1 and np.all(gains[1:] > 0.2 * gains[:-1]):
                raise StopIteration
