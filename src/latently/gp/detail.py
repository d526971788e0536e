"""Fine detail along one column, which a fit with long length scales in all takes for noise."""

import math

import numpy as np

from latently._core.arrays import Array
from latently._core.linalg import threads_for
from latently.gp.ascent import Summit
from latently.gp.dense import DensePosterior
from latently.gp.search import Search
from latently.gp.solver import Objective, Rows
from latently.gp.space import Prospect

_EVIDENT = 4.0  # standard errors
_SHORTER = np.log([3, 9, 27])  # than the usual length


def with_detail(search: Search, objective: Objective, rows: Rows, summit: Summit) -> Summit:
    """A higher summit, if the errors of rows that are neighbours along a column are alike."""
    prospect = search.prospect
    places, columns = _lengths_by_column(prospect, rows.X)
    if not (prospect.space.frees_noise and len(places)):
        return summit
    with threads_for(len(rows.X)):
        fit = prospect.space.at(summit.theta)
        errors = DensePosterior(fit.kernel, fit.noise, rows, 1).errors()[:, 0]
        # Von Neumann's ratio, which is 1 for noise.
        steps = np.diff(errors[columns.argsort(axis=1, kind="stable")])
        shares = np.vecdot(steps, steps) / (2 * errors @ errors + 1e-300)
        if not 0 < shares.min() < 1 - _EVIDENT / math.sqrt(len(errors)):
            return summit
        place = places[shares.argmin()]
        starts = np.tile(prospect.enlivened(summit.theta), (len(_SHORTER), 1))
        starts[:, place] = prospect.typical[place] - _SHORTER
        starts[:, -1] = summit.theta[-1] + math.log(shares.min())
        return search.bettered(objective, len(errors), summit, list(starts))


def _lengths_by_column(prospect: Prospect, X: Array) -> tuple[list[int], Array]:
    """The places in theta of the length scales that are one of several, and their columns."""
    places, columns, lengths = [], [], prospect.marks("length_scale")
    for part in prospect.space.kernel.parts:
        own = np.flatnonzero(lengths & [other is part for other, _ in prospect.space.owners])
        if len(own) > 1:
            places += own.tolist()
            columns += list(part.own(X).T)
    return places, np.array(columns)
