"""The choice among starts: each is run a little, the leaders further, and the best goes on."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, Literal

import numpy as np

from latently.inference.climb import Climb
from latently.inference.problem import EMProblem, Params
from latently.inference.race import RACE_STEPS, race

_HEAT_STEPS, _HEAT_TOL = 10, 1e-3  # how far every start is run
_FINAL_STEPS, _FINAL_TOL = 100, 1e-6  # how far the leaders are run before one is chosen
_SCOUT_STEPS, _SCOUT_TOL = 25, 1e-4  # the same on a subsample, whose fine detail is noise
_FINALISTS = 3
_MOST_MOVES, _TRIES_A_MOVE = 8, 2
_STEPS_TO_TELL, _CLEAR_GAIN = 3, 10.0  # for a move on all the rows; the gain is in nats
_QUORUM = 6  # this many starts that lead together, if they are half of all, end a search
_TOGETHER, _BY_CHANCE, _IN_REACH = 1e-4, 0.02, 0.1  # a row


class Search(Generic[Params]):
    """Starts, compared on the problem's subsample. `begin` makes a climb from parameters."""

    def __init__(
        self,
        problem: EMProblem[Params],
        begin: Callable[[EMProblem[Params], Params], Climb[Params]],
        rng: np.random.Generator,
        n_init: int | Literal["auto"],
        tol: float,
        max_iter: int,
    ) -> None:
        self._problem, self._scout = problem, problem.subsample(rng)
        self._begin, self._rng, self._tol, self._max_iter = begin, rng, tol, max_iter
        self._is_auto = n_init == "auto"
        self._count = self._scout.usual_starts() if n_init == "auto" else n_init
        self._favours: dict[Climb[Params], float] = {}
        self._moved: dict[Climb[Params], Climb[Params]] = {}

    def __iter__(self) -> Iterator[Climb[Params]]:
        """Climbs on the whole problem that are worth finishing, the most promising first."""
        problem, scout = self._problem, self._scout
        if self._count == 1:
            yield self._begin(problem, problem.adopt(scout.start(self._rng, 0)))
            return
        if self._is_auto and (start := scout.evident_start(self._rng)) is not None:
            yield self._begin(problem, start if scout is problem else problem.adopt(start))
        for ranked in self._finals():
            finalists = self._with_rearranged(ranked, self._rearranged)
            yield from finalists if scout is problem else self._on_all_rows(finalists)

    def _finals(self) -> Iterator[list[Climb[Params]]]:
        count = self._count
        if self._max_iter > RACE_STEPS:
            leaders = race(self._scout, self._rng, count, self._is_auto)
            yield self._run_finals([self._enter(*leader) for leader in leaders])
        # There was no race, or all its leaders have collapsed.
        heats = self._run_heats(range(count))
        finalists = self._run_finals(heats)
        if self._is_auto and len(finalists) < min(len(heats), _FINALISTS):  # most have collapsed
            finalists += self._run_finals(self._run_heats(range(count, 2 * count)))
        yield self._ranked(finalists) or heats[:1]

    def _with_rearranged(
        self, finalists: list[Climb[Params]], move: Callable[[Climb[Params]], Climb[Params] | None]
    ) -> list[Climb[Params]]:
        """The same, led by what comes of rearranging the leader for as long as that pays."""
        if finalists and not finalists[0].problem.is_degenerate(finalists[0].params):
            for _ in range(_MOST_MOVES):
                if (better := move(finalists[0])) is None:
                    break
                finalists = [better, *finalists]
        return finalists

    def _rearranged(self, leader: Climb[Params]) -> Climb[Params] | None:
        for start in islice(self._scout.rearranged(leader.params, self._rng), _TRIES_A_MOVE):
            trial = self._enter(start, 0.0)
            trial.run(max(self._tol, _HEAT_TOL), self._max_iter, _HEAT_STEPS)
            is_near = trial.objective > leader.objective - _IN_REACH * self._scout.total_weight
            if is_near and self._run_finals([trial]):
                new, old = self._whole(trial), self._whole(leader)
                if 0 < old.objective - new.objective < _IN_REACH * self._problem.total_weight:
                    for climb in (new, old):  # a rare cluster's few rows may have misled its fit
                        climb.run(self._tol, self._max_iter, 1)
                gain = new.objective - old.objective - self._favours[leader]
                if gain > _TOGETHER * self._problem.total_weight:
                    return trial
        return None

    def _rearranged_on_all_rows(self, leader: Climb[Params]) -> Climb[Params] | None:
        """For clusters so rare that the subsample has few of their rows, or none."""
        problem = self._problem
        least = _CLEAR_GAIN * problem.total_weight / problem.n_rows
        for start in islice(problem.rearranged(leader.params, self._rng), _TRIES_A_MOVE):
            trial = self._begin(problem, start)
            for climb in (trial, leader):
                climb.run(self._tol, self._max_iter, _STEPS_TO_TELL)
            gain = trial.objective - leader.objective - self._favours.get(leader, 0.0)
            if gain > least and not problem.is_degenerate(trial.params):
                return trial
        return None

    def _whole(self, finalist: Climb[Params]) -> Climb[Params]:
        """A finalist on all the rows."""
        if self._scout is self._problem:
            return finalist
        if finalist not in self._moved:
            self._moved[finalist] = self._begin(self._problem, self._problem.adopt(finalist.params))
            self._favours[self._moved[finalist]] = self._favours[finalist]
        return self._moved[finalist]

    def _on_all_rows(self, finalists: list[Climb[Params]]) -> Iterator[Climb[Params]]:
        """A close lead on the subsample may be a fit to its noise, so all the rows judge it."""

        def is_close(finalist: Climb[Params]) -> bool:
            behind = (finalists[0].objective - finalist.objective) / self._scout.total_weight
            is_twin = abs(behind) < _TOGETHER and finalist.has_converged(_SCOUT_TOL)
            return behind < _BY_CHANCE and not is_twin

        close = finalists[:1] + [finalist for finalist in finalists[1:] if is_close(finalist)]
        ranked = self._ranked([self._whole(finalist) for finalist in close])
        yield from self._with_rearranged(ranked, self._rearranged_on_all_rows)
        yield from (self._whole(finalist) for finalist in finalists if finalist not in close)

    def _enter(self, params: Params, head_start: float) -> Climb[Params]:
        climb = self._begin(self._scout, params)
        self._favours[climb] = head_start
        return climb

    def _ranked(self, climbs: list[Climb[Params]]) -> list[Climb[Params]]:
        return sorted(climbs, key=lambda climb: -climb.objective - self._favours[climb])

    def _run_heats(self, attempts: range) -> list[Climb[Params]]:
        climbs: list[Climb[Params]] = []
        votes: list[Climb[Params]] = []
        for attempt in attempts:
            start = self._scout.start(self._rng, attempt)
            climb = self._enter(start, self._is_auto * self._scout.head_start(attempt))
            twins = [other for other in climbs if _agree(climb.objective, other.first_objective)]
            if not twins:
                climb.run(max(self._tol, _HEAT_TOL), self._max_iter, _HEAT_STEPS)
                climbs.append(climb)
            votes.append(twins[0] if twins else climb)
            if self._is_auto and _has_clear_winner(votes):
                break
        return self._ranked(climbs)

    def _run_finals(self, climbs: list[Climb[Params]]) -> list[Climb[Params]]:
        scout, sound = self._scout, list[Climb[Params]]()
        is_whole = scout.n_rows == self._problem.n_rows
        steps, closeness = (_FINAL_STEPS, _FINAL_TOL) if is_whole else (_SCOUT_STEPS, _SCOUT_TOL)
        for climb in climbs:
            if len(sound) < _FINALISTS and not scout.is_degenerate(climb.params):
                climb.run(max(self._tol, closeness), self._max_iter, steps)
                if not scout.is_degenerate(climb.params):
                    sound.append(climb)
        return self._ranked(sound)


def _agree(left: float, right: float) -> bool:
    """Whether two starts are one and the same, but for the order of their components."""
    return math.isclose(left, right, rel_tol=1e-13)


def _has_clear_winner(votes: list[Climb[Params]]) -> bool:
    """Whether most starts have come straight to one sound optimum, and none has done better.

    Where a rarer and better one exists, starts tend to climb slowly, and end their heats apart.
    """
    best = max(votes, key=lambda climb: climb.objective)
    least = best.objective - _TOGETHER * best.problem.total_weight
    level = sum(climb.objective > least and climb.has_converged(_HEAT_TOL) for climb in votes)
    return level >= max(_QUORUM, len(votes) / 2) and not best.problem.is_degenerate(best.params)
