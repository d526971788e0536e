"""One run of EM from one start: its steps, its jumps, and when it has arrived."""

import math
from collections import deque
from typing import Any, Generic

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import ImpossibleEvidenceError
from latently._core.progress import Report
from latently._core.workers import Workers
from latently.inference.extrapolation import Extrapolator
from latently.inference.problem import EMProblem, Params

_ROUNDING = 8 * math.ulp(1.0)
_LONGEST_LULL = 20  # steps
_LARGEST_NOISE = 1e-5  # a row; the rounding of a likelihood whose covariance is nearly singular


class Climb(Generic[Params]):
    """EM that can be run a little, compared with others, and run further.

    With `accelerate`, an extrapolated jump replaces a step whenever it raises the objective.
    """

    def __init__(
        self,
        problem: EMProblem[Params],
        params: Params,
        workers: Workers,
        accelerate: bool,
        report: Report,
    ) -> None:
        self.problem, self.params = problem, params
        self._workers, self._report = workers, report
        self.statistics, self.objective = self._evaluate(params)
        self.gathered_at = params  # the last step gathers no statistics
        self.first_objective = self.objective
        self.history: list[float] = []
        self._extrapolator = Extrapolator() if accelerate else None
        self._point: Array | None = None  # the coordinates of `params`, if they are known
        self._plain_gain: float | None = None  # of the last step, unless that was a jump
        self._outlooks = deque([math.inf, math.inf], maxlen=2)

    def has_converged(self, tol: float) -> bool:
        """Whether twice running, what is left to gain was judged to be under `tol` a row."""
        allowance = tol * self.problem.total_weight
        return max(self._outlooks) < allowance and self._recent_gain() < allowance

    def is_lost_in_rounding(self, change: float) -> bool:
        """Whether ill-conditioned parameters may have caused this change of the objective."""
        return abs(change) < self.problem.rounding(self.params) * self.problem.total_weight

    def _recent_gain(self) -> float:
        """A slow climb goes in fits and starts: the slower it is, the further back this looks."""
        slowness = self._extrapolator.slowness if self._extrapolator else 1.0
        steps = min(int(math.sqrt(slowness)), _LONGEST_LULL, len(self.history) - 1)
        at_rest = max(self._outlooks) == 0
        return 0.0 if steps < 3 or at_rest else self.objective - self.history[-steps - 1]

    def run(self, tol: float, max_iter: int, pause_after: float = math.inf) -> None:
        """Step until converged, or until the history has `max_iter` or `pause_after` entries."""
        while len(self.history) < min(max_iter, pause_after) and not self.has_converged(tol):
            following = self.problem.m_step(self.statistics, self.params)
            self._record(following)
            if self._must_confirm(tol) or not self._jump(following):
                self._step(following, is_last=len(self.history) + 1 == max_iter)
            self.history.append(self.objective)
            self._report(self.objective)

    def _must_confirm(self, tol: float) -> bool:
        """A small jump may only mean a short horizon, so a plain step must follow it."""
        is_coasting = self._extrapolator is not None and self._extrapolator.is_coasting
        was_small = self._outlooks[-1] < tol * self.problem.total_weight
        return was_small and self._plain_gain is None and not is_coasting

    def _evaluate(self, params: Params, is_last: bool = False) -> tuple[Any, float]:
        statistics, total = self.problem.measure(params, self._workers, not is_last)
        objective = float(total + self.problem.log_prior(params))
        if math.isnan(objective):
            raise FloatingPointError("EM reached parameters whose log-likelihood is NaN.")
        return statistics, objective

    def _record(self, following: Params) -> None:
        if self._extrapolator is not None:
            point = self.problem.to_coordinates(self.params) if self._point is None else self._point
            self._point = self.problem.to_coordinates(following)
            if point is None or self._point is None or not len(point):
                self._extrapolator = None
            else:
                self._extrapolator.record(point, self._point)

    def _step(self, following: Params, is_last: bool) -> None:
        statistics, objective = self._evaluate(following, is_last)
        if not is_last:
            self.statistics, self.gathered_at = statistics, following
        gain = objective - self.objective
        self.params, self.objective = following, objective
        self._outlooks.extend([0.0, 0.0] if gain == 0 else [self._outlook(gain)])
        self._plain_gain = abs(gain)

    def _outlook(self, gain: float) -> float:
        """What is left to gain: this step's gain, times the steps over which such gains go on."""
        # EM never falls, so a small fall shows that only rounding is left.
        if -_LARGEST_NOISE * self.problem.total_weight < gain <= _ROUNDING * abs(self.objective):
            return 0.0
        if gain < 0 and self.is_lost_in_rounding(gain):
            return 0.0
        gain, before = abs(gain), self._plain_gain
        steps = self._extrapolator.slowness if self._extrapolator else 1.0
        if before is not None:  # Aitken's estimate
            steps = max(steps, before / (before - gain) if before > gain else math.inf)
        return gain * steps if self.history else math.inf

    def _jump(self, following: Params) -> bool:
        """Try the extrapolated point instead of `following`. Returns whether it was kept."""
        if self._extrapolator is None or (proposal := self._extrapolator.propose()) is None:
            return False
        try:
            with np.errstate(all="ignore"):
                params = self.problem.from_coordinates(proposal.target, following)
                statistics, objective = self._evaluate(params)
        except (ImpossibleEvidenceError, FloatingPointError, np.linalg.LinAlgError):
            objective = -math.inf
        self._extrapolator.judge(self.objective <= objective < math.inf)
        if not self.objective <= objective < math.inf:
            return False
        self._outlooks.append((objective - self.objective) * proposal.reach)
        self.params, self.statistics, self.objective = params, statistics, objective
        self._point, self._plain_gain, self.gathered_at = None, None, params
        return True
