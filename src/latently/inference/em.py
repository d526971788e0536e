"""The EM driver: its settings, the final climb, and its result."""

from collections.abc import Iterable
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
from latently.inference.search import Search

MAX_ITER = 2000

_NOTICEABLE_FALL = 1e-3  # a row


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

        if init is None and (solved := problem.closed_form(workers)):
            return _in_one_step(problem, *solved, workers)
        climbs: Iterable[Climb[Params]]
        if init is not None:
            climbs = [begin(problem, init)]
        else:
            climbs = Search(problem, begin, generator(random_state), n_init, tol, max_iter)
        best, degenerate = _first_sound(climbs, tol, max_iter)
    fall = max(best.first_objective, *best.history) - best.objective
    is_noticeable = fall > _NOTICEABLE_FALL * problem.total_weight
    if is_noticeable and not (degenerate or problem.may_fall() or best.is_lost_in_rounding(fall)):
        message = f"The objective fell by {fall:.3g}, which EM cannot do. Check the M-step."
        warn(message, ConvergenceWarning)
    converged = best.has_converged(tol)
    if not converged:
        warn_unconverged("EM", max_iter)
    history = np.array(best.history)
    return EMResult(best.params, history, converged, degenerate, best.statistics, best.gathered_at)


def _in_one_step(
    problem: EMProblem[Params], params: Params, statistics: Any, workers: Workers
) -> EMResult[Params]:
    if (total := problem.log_likelihood_from(params, statistics)) is None:
        total = problem.measure(params, workers, False)[1]
    history = np.array([total + problem.log_prior(params)])
    return EMResult(params, history, True, problem.is_degenerate(params), statistics, params)


def _first_sound(
    climbs: Iterable[Climb[Params]], tol: float, max_iter: int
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
