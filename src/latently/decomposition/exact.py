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
        count = problem.usual_starts(_MOST_STARTS) if settings.n_init == "auto" else settings.n_init
        best = problem.search.best(generator(settings.random_state), count)
        yield from descent(best, floor, 2 * tol)
