"""Complete rows need no EM: a closed form fits a shared noise, and Newton's method any other."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from latently._core.arrays import generator
from latently._core.checks import not_negative, whole_number
from latently._core.errors import warn_unconverged
from latently._core.progress import progress
from latently._core.workers import Workers
from latently.decomposition.factors import LOG_2_PI, Factors
from latently.decomposition.learning import FactorProblem
from latently.decomposition.profile import Optimum, Profile, descent, spherical_optimum
from latently.inference.em import EMResult

_MOST_STARTS = 24
_APART = 0.02  # the difference of loss between two optima that count as distinct
_UNSEEN = 0.1  # the chance of a new optimum at which a search ends


def solve_exactly(problem: FactorProblem, settings: Any) -> EMResult[Factors]:
    """What `em` would give under a model's settings. A step is one of Newton's."""
    max_iter, spread = whole_number("max_iter", settings.max_iter), problem.rows.spread
    tol = 0.0 if settings.tol is None else not_negative("tol", settings.tol)
    if settings.n_init != "auto":
        whole_number("n_init", settings.n_init)
    constant = problem.prior.log_normalizer - spread.weight * len(spread.mean) * LOG_2_PI / 2
    history = []
    with Workers(1), progress("Likelihood", settings.verbose) as report:
        steps = _steps(problem, settings, tol)
        for best in islice(steps, max_iter):
            history.append(constant - spread.weight * best.loss / 2)
            report(history[-1])
        converged = next(steps, None) is None
    if not converged:
        warn_unconverged("The fit", max_iter)
    factors = Factors(best.components, spread.mean, best.noise)
    return EMResult(factors, np.array(history), converged, False, spread, factors)


def _steps(problem: FactorProblem, settings: Any, tol: float) -> Iterator[Optimum | Profile]:
    form, floor = problem.form, problem.floor
    if form.shared_noise:
        yield spherical_optimum(problem.rows.spread.root, form.count, floor[0], problem.row_prior)
    else:
        yield from descent(_best_start(problem, settings), floor, 2 * tol)


def _best_start(problem: FactorProblem, settings: Any) -> Profile:
    is_auto, first = settings.n_init == "auto", problem.first
    count = problem.usual_starts(_MOST_STARTS) if is_auto else settings.n_init
    if count == 1:
        return first
    rng, ends = generator(settings.random_state), [first]
    while len(ends) < count and not (is_auto and _has_seen_enough(ends, problem.n_rows)):
        ends.append(problem.rival(rng, len(ends), ends))
    return min(ends, key=lambda end: end.loss)


def _has_seen_enough(ends: list[Profile], n_rows: int) -> bool:
    """By Boender and Rinnooy Kan's estimate of the share of starts that lead to unseen optima."""
    losses = [end.loss for end in ends]
    distinct = 1 + np.count_nonzero(np.diff(np.sort(losses)) * n_rows > _APART)
    return bool(distinct * (distinct + 1) < _UNSEEN * len(losses) * (len(losses) - 1))
