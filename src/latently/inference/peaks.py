"""Where chains start: on the highest peak of the posterior, and on any that rival it."""

from typing import Literal

from latently._core.progress import silent
from latently._core.workers import Workers
from latently.inference.chains import Schedule
from latently.inference.climb import Climb
from latently.inference.em import em
from latently.inference.problem import EMProblem, Params

_CLOSE_ENOUGH = 0.05  # nats from the peak; a draw lies farther
_RIVAL = 5.0  # nats; a peak this far below the highest may hold a share of the posterior
_RIVAL_STEPS = 25


def find_peaks(
    problem: EMProblem[Params], schedule: Schedule, n_init: int | Literal["auto"] = "auto"
) -> list[Params]:
    """A start for each chain. The first is the highest peak that EM's search finds.

    Each other chain climbs from a start of its own, and stays there if its peak rivals the
    highest. So no chain is lost on a peak that does not matter, yet R-hat sees those that do.
    """
    rng, tol = schedule.rng, _CLOSE_ENOUGH / problem.total_weight
    found = em(problem, tol=tol, n_init=n_init, random_state=rng, n_jobs=schedule.n_jobs)
    peaks, scout = [(found.history[-1], found.params)], problem.subsample(rng)
    with Workers(schedule.n_jobs) as workers:
        for attempt in range(1, schedule.n_chains if scout.usual_starts() > 1 else 0):
            climb = Climb(problem, problem.adopt(scout.start(rng, attempt)), workers, True, silent)
            climb.run(10 * tol, _RIVAL_STEPS)
            if not problem.is_degenerate(climb.params):
                peaks.append((climb.objective, climb.params))
    peaks.sort(key=lambda peak: -peak[0])
    starts = [params for height, params in peaks if height > peaks[0][0] - _RIVAL]
    return starts + starts[:1] * (schedule.n_chains - len(starts))
