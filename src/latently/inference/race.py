"""Many starts at once. On a small table a step costs little but its calls, so a pass serves all.

They run in laps. After each, starts that have come to the same fit merge, and those that cannot
catch up drop out. All margins are in nats.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np

from latently._core.arrays import Array
from latently.inference.problem import EMProblem, Field, Params

_FIRST_FIELD, _LATER_FIELDS = 6, 15  # starts
_LAP = 4  # steps
_PLACES = (16, 16, 12, 8, 6, 4, 4, 3)  # the most that go on after each lap
RACE_STEPS = _LAP * len(_PLACES)
_MOMENTUM = 0.8
_MET = 0.5  # a divergence: such fits lie within a standard error of one another
_LAPS_TO_CATCH_UP, _SLACK = 3, 1.0
_LAPS_OF_A_RIVAL = 10  # a start that would need more to catch up has found a rival optimum
_CLEAR_LEAD = 20.0
_AT_REST = 0.005  # a lap's gain


@dataclass
class _Runner:
    """One start, as of its last lap."""

    place: int | None  # in the field, while it runs
    head_start: float
    params: Any = None  # once it has stopped
    scores: Array = field(default_factory=lambda: np.empty(0))
    objective: float = -math.inf
    gain: float = math.inf
    votes: int = 1  # the starts that have come to this fit


def race(
    problem: EMProblem[Params], rng: np.random.Generator, count: int, is_auto: bool
) -> list[tuple[Params, float]]:
    """The best few different fits from `count` starts, each with any head start that it has.

    There are none if the problem has no `field`. Unless `is_auto`, all run, and on equal terms.
    """
    standings, first = _Standings(problem), 0
    while first < count:
        attempts = range(first, min(first + (_LATER_FIELDS if first else _FIRST_FIELD), count))
        starts = problem.field(rng, attempts, standings.runners[0].params if first else None)
        if starts is None:
            break
        head_starts = [is_auto * problem.head_start(attempt) for attempt in attempts]
        standings.run(starts, [_Runner(*entry) for entry in enumerate(head_starts)])
        first = attempts.stop
        if is_auto and standings.is_decided(first):
            break
    # Momentum may have driven a probability to the edge, which EM is very slow to leave.
    return [(problem.adopt(runner.params), runner.head_start) for runner in standings.runners]


class _Standings(Generic[Params]):
    """The runners that may still win, the best first. Each field runs against the earlier ones."""

    def __init__(self, problem: EMProblem[Params]) -> None:
        self._problem, self._best_rival = problem, -math.inf
        self.runners: list[_Runner] = []

    def is_decided(self, n_starts: int) -> bool:
        """Whether enough starts have met the leader. Where a rival lies near, so may a better."""
        leader = self.runners[0]
        is_clear = len(self.runners) == 1 and leader.objective - self._best_rival > _CLEAR_LEAD
        quorum = max(3, 0.4 * n_starts) if is_clear else max(6, 0.6 * n_starts)
        # Where the first few starts climb slowly, they may all have missed a narrow optimum.
        is_hasty = n_starts <= _FIRST_FIELD and _AT_REST < leader.gain < math.inf
        return leader.votes >= quorum and not is_hasty

    def run(self, starts: Field[Params], running: list[_Runner]) -> None:
        self.runners += running
        for lap, n_places in enumerate(_PLACES):
            self._run_lap(starts, running, range(lap * _LAP, (lap + 1) * _LAP))
            self.runners = self._survivors(self._ranked(starts), n_places)
            running = [runner for runner in self.runners if runner.place is not None]
            if not running:
                return
            starts.keep(np.array([runner.place for runner in running]))
            for place, runner in enumerate(running):
                runner.place = place
            if len(self.runners) == 1:
                break
        for place, runner in enumerate(running):
            runner.params, runner.place = starts.params(place), None

    def _run_lap(self, starts: Field[Params], running: list[_Runner], steps: range) -> None:
        for step in steps:
            scores = starts.step(min(step / (step + 3), _MOMENTUM), is_scored=step == steps[-1])
        objectives = scores @ starts.row_weights + starts.log_priors()
        by_runner = zip(running, scores * np.sqrt(starts.row_weights), objectives, strict=True)
        for runner, own, objective in by_runner:
            objective += runner.head_start
            runner.gain = abs(objective - runner.objective)
            runner.scores, runner.objective = own, objective

    def _ranked(self, starts: Field[Params]) -> list[_Runner]:
        """From the best sound one down."""
        ranked = sorted(self.runners, key=lambda runner: -runner.objective)
        for rank, runner in enumerate(ranked):
            params = runner.params if runner.place is None else starts.params(runner.place)
            if not self._problem.is_degenerate(params):
                return ranked[rank:]
        return ranked[-1:]

    def _survivors(self, ranked: list[_Runner], n_places: int) -> list[_Runner]:
        has_met, kept = (_divergences(ranked) < _MET).tolist(), list[int]()
        for rank, runner in enumerate(ranked):
            behind = ranked[0].objective - runner.objective
            if twins := [other for other in kept if has_met[rank][other]]:
                ranked[twins[0]].votes += runner.votes
            elif behind < _LAPS_TO_CATCH_UP * runner.gain + _SLACK and len(kept) < n_places:
                kept.append(rank)
            elif behind > _LAPS_OF_A_RIVAL * runner.gain:
                self._best_rival = max(self._best_rival, runner.objective)
        return [ranked[rank] for rank in kept]


def _divergences(runners: list[_Runner]) -> Array:
    """Between each pair of fits, from their rows' scores, which no order of components changes."""
    deviations = np.array([runner.scores for runner in runners]) - runners[0].scores
    products = deviations @ deviations.T
    squares = products.diagonal()
    return (squares[:, None] + squares) / 2 - products
