"""Rows that are few for their columns, where the evidence overfits the many length scales.

Rows held out of the fit then decide: between a length scale a column and one common factor on
their usual lengths, and how much of the noise the length scales have explained away.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from latently._core.arrays import Array
from latently.gp.ascent import Summit
from latently.gp.dense import DensePosterior, dense_evidence
from latently.gp.search import Search
from latently.gp.solver import Objective, Rows
from latently.gp.space import Prospect, Space

_MANY, _ROWS_A_LENGTH, _SPARE_ROWS = 3, 4, 24
_CLASSIFIED_ROWS_A_LENGTH = 10  # a class tells less than a number does
_TOO_MANY_TO_TRUST = 10
_FOLDS, _ROUGH_TOL = 5, 1e-3


def is_wide(prospect: Prospect, n_rows: int) -> bool:
    """Whether the noise is fitted beside many length scales that the user left to the data."""
    is_many = _count_blank(prospect) >= max(_MANY, (n_rows - _SPARE_ROWS) / _ROWS_A_LENGTH)
    return prospect.space.frees_noise and n_rows > _FOLDS and bool(is_many)


def _count_blank(prospect: Prospect) -> int:
    return int(np.sum(prospect.marks("length_scale") & prospect.is_blank))


def tied_unless_evident(search: Search, objective: Objective, n_rows: int, free: Summit) -> Summit:
    """For a classifier: one common factor, unless the length scales gain more than chance would."""
    count = _count_blank(search.prospect)
    if count < max(_MANY, n_rows / _CLASSIFIED_ROWS_A_LENGTH):
        return free
    tied = search.run_tied(objective, n_rows)
    return free if free.value > tied.value + 2 + count / 2 else tied


def validated(search: Search, rows: Rows, rng: np.random.Generator) -> Summit:
    """The hyperparameters that held-out rows favour. The rows lie on the host."""
    space, rough = search.prospect.space, replace(search, tol=max(search.tol, _ROUGH_TOL), n_init=1)
    tied = search.run_tied(partial(dense_evidence, rows, 1), len(rows.X))
    folds, scores = rng.permutation(len(rows.X)) % _FOLDS, []
    for is_new in np.arange(_FOLDS)[:, None] == folds:
        known, new = (
            Rows(rows.X[k], rows.residuals[k], rows.fits_level) for k in (~is_new, is_new)
        )
        free = rough.run(partial(dense_evidence, known, 1), known.X, rng)
        scores.append([_errors(space.at(summit.theta), known, new) for summit in (tied, free)])
    (tied_error, _), (free_error, surprise) = np.median(scores, axis=0)
    count = _count_blank(search.prospect)
    if tied_error <= free_error and count >= _TOO_MANY_TO_TRUST:
        return tied
    free = search.run(partial(dense_evidence, rows, 1), rows.X, rng)
    if tied_error <= free_error and free.value < tied.value + 2 + count:  # tiny folds may err
        return tied
    noise = math.exp(free.theta[-1]) + max(surprise, 0.0)
    return free._replace(theta=np.append(free.theta[:-1], math.log(noise)))


def _errors(fit: Space, known: Rows, new: Rows) -> Array:
    """The mean squared error on the new rows, and how far it exceeds what the fit expects."""
    mean, variance = DensePosterior(fit.kernel, fit.noise, known, 1).predict(new.X, "variance")
    error = np.mean((new.residuals - mean) ** 2)
    return np.array([error, error - variance.mean() - fit.noise])
