"""The EM driver: restarts, the choice among them, and the final climb."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal

import numpy as np

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import not_negative, whole_number
from latently._core.errors import ConvergenceWarning, warn, warn_unconverged
from latently._core.progress import progress
from latently._core.workers import Workers
from latently.inference.climb import Climb
from latently.inference.problem import EMProblem, Params

MAX_ITER = 2000

_HEAT_STEPS, _HEAT_TOL = 10, 1e-3  # how far every start is run
_FINAL_STEPS, _FINAL_TOL = 100, 1e-6  # how far the leaders are run before one is chosen
_SCOUT_STEPS, _SCOUT_TOL = 25, 1e-4  # the same on a subsample, whose fine detail is noise
_FINALISTS = 3
_NOTICEABLE_FALL = 1e-3  # a row
_QUORUM = 6  # this many starts that lead together, if they are half of all, end a search
_TOGETHER = 1e-4  # a row


@dataclass(frozen=True)
class EMResult(Generic[Params]):
    """The outcome of `em`.

    Attributes
    ----------
    params
        The best parameters found.
    history : ndarray of shape (n_iter,)
        The log-likelihood, plus any log prior, after each step. The last is that of `params`.
    converged : bool
        False if `max_iter` came first.
    degenerate : bool
        True if no start led to parameters that the problem accepts as sound.
    statistics, gathered_at
        Those of the last E-step, and the parameters that it had.
    """

    params: Params
    history: Array
    converged: bool
    degenerate: bool
    statistics: Any
    gathered_at: Params

    @property
    def n_iter(self) -> int:
        """The number of steps in the run that was kept."""
        return len(self.history)


def default_tol(n_rows: int) -> float:
    """Small data is polished to many digits, at no cost. Large data stops far within its noise."""
    return min(1e-16 * max(n_rows, 100) ** 2, 1e-6)


def em(
    problem: EMProblem[Params],
    *,
    init: Params | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
    n_init: int | Literal["auto"] = "auto",
    accelerate: bool = True,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> EMResult[Params]:
    """Maximise a likelihood, or a posterior, by expectation-maximisation.

    Each step is one pass over `problem.blocks`. Every start is run for a few steps, the leaders
    further, and the best of those to the end.

    Parameters
    ----------
    problem : EMProblem
        The model and its data.
    init : parameters, optional
        The one start to use, instead of `problem.start`.
    max_iter : int
        The most steps from one start. Reaching it gives a `ConvergenceWarning`.
    tol : float, optional
        Stop when the gain still to come, not the last step's, is under `tol` a row. By default
        1e-16 n² for n rows, between 1e-12 and 1e-6. With 0, take exactly `max_iter` steps.
    n_init : int or "auto"
        The number of starts.
    accelerate : bool
        Extrapolate, if the problem has coordinates.
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads; every core by default. The result does not depend on it.
    verbose : bool
        Show a progress bar.

    Examples
    --------
    The genetic linkage model, in which the first of four counts hides two kinds of offspring:

    >>> import numpy as np, latently as lt
    >>> class Linkage(lt.EMProblem):
    ...     blocks = [np.array([125, 18, 20, 34])]
    ...     def start(self, rng, attempt):
    ...         return rng.uniform()
    ...     def e_step(self, p, y):
    ...         linked = y[0] * p / (2 + p) + y[3]
    ...         probs = np.array([2 + p, 1 - p, 1 - p, p]) / 4
    ...         return np.array([linked, y[1] + y[2]]), y @ np.log(probs)
    ...     def m_step(self, counts, p):
    ...         return counts[0] / counts.sum()
    >>> print(f"{lt.em(Linkage(), random_state=0).params:.5f}")
    0.62682
    """
    whole_number("max_iter", max_iter)
    tol = default_tol(problem.n_rows) if tol is None else not_negative("tol", tol)
    if n_init != "auto":
        whole_number("n_init", n_init)
    with Workers(n_jobs) as workers, progress("EM", verbose) as report:

        def begin(where: EMProblem[Params], params: Params) -> Climb[Params]:
            return Climb(where, params, workers, accelerate, report)

        if init is not None:
            climbs = iter([begin(problem, init)])
        else:
            climbs = _search(problem, begin, generator(random_state), n_init, tol, max_iter)
        best, degenerate = _first_sound(climbs, tol, max_iter)
    fall = max(best.first_objective, *best.history) - best.objective
    is_noticeable = fall > _NOTICEABLE_FALL * problem.total_weight
    if is_noticeable and not (problem.may_fall() or best.is_lost_in_rounding(fall)):
        message = f"The objective fell by {fall:.3g}, which EM cannot do. Check the M-step."
        warn(message, ConvergenceWarning)
    converged = best.has_converged(tol)
    if not converged:
        warn_unconverged("EM", max_iter)
    history = np.array(best.history)
    return EMResult(best.params, history, converged, degenerate, best.statistics, best.gathered_at)


def _first_sound(
    climbs: Iterator[Climb[Params]], tol: float, max_iter: int
) -> tuple[Climb[Params], bool]:
    """Finish climbs in turn until one ends sound. Failing that, the first."""
    first = None
    for climb in climbs:
        climb.run(tol, max_iter)
        if not climb.problem.is_degenerate(climb.params):
            return climb, False
        first = first or climb
    assert first is not None
    return first, True


def _search(
    problem: EMProblem[Params],
    begin: Callable[[EMProblem[Params], Params], Climb[Params]],
    rng: np.random.Generator,
    n_init: int | Literal["auto"],
    tol: float,
    max_iter: int,
) -> Iterator[Climb[Params]]:
    """Climbs on the whole problem that are worth finishing, the most promising first."""
    scout = problem.subsample(rng)
    count = scout.usual_starts() if n_init == "auto" else n_init
    if count == 1:
        yield begin(problem, problem.adopt(scout.start(rng, 0)))
        return
    is_whole = scout is problem or scout.n_rows == problem.n_rows
    steps, closeness = (_FINAL_STEPS, _FINAL_TOL) if is_whole else (_SCOUT_STEPS, _SCOUT_TOL)

    def run_heats(attempts: range) -> list[Climb[Params]]:
        climbs: list[Climb[Params]] = []
        votes: list[Climb[Params]] = []
        for attempt in attempts:
            climb = begin(scout, scout.start(rng, attempt))
            twins = [other for other in climbs if _agree(climb.objective, other.first_objective)]
            if not twins:
                climb.run(max(tol, _HEAT_TOL), max_iter, _HEAT_STEPS)
                climbs.append(climb)
            votes.append(twins[0] if twins else climb)
            if n_init == "auto" and _has_clear_winner(votes):
                break
        return sorted(climbs, key=lambda climb: -climb.objective)

    def run_finals(climbs: list[Climb[Params]]) -> list[Climb[Params]]:
        sound: list[Climb[Params]] = []
        for climb in climbs:
            if len(sound) < _FINALISTS and not scout.is_degenerate(climb.params):
                climb.run(max(tol, closeness), max_iter, steps)
                if not scout.is_degenerate(climb.params):
                    sound.append(climb)
        return sorted(sound, key=lambda climb: -climb.objective)

    heats = run_heats(range(count))
    finalists = run_finals(heats)
    if n_init == "auto" and len(finalists) < min(len(heats), _FINALISTS):  # most of them collapsed
        finalists += run_finals(run_heats(range(count, 2 * count)))
        finalists.sort(key=lambda climb: -climb.objective)
    for climb in finalists or heats[:1]:
        yield climb if scout is problem else begin(problem, problem.adopt(climb.params))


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
