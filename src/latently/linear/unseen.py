"""What it adds to a score's spread that a row's label was not seen in the fit.

Such a label is taken to be like that of a random training row. By the law of total variance, it
adds the mean square of an effect's distance from the average, of which the fit is unsure too.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.design import Design


def unseen_variances(
    design: Design, usual: Array, coef: Array, variances: Callable[[Centred], Array]
) -> Callable[[Array], Any]:
    """A function of rows, for scores with these coefficients (d, m) and their `variances`."""
    names, categories = design.schema.names, design.schema.categories
    labelled = [place for place, name in enumerate(names) if name in categories]

    @cache
    def of_column(place: int) -> Array:
        own = design.sources == place
        indicators = scipy.sparse.eye_array(design.width + 1, design.width, format="csr")
        labels = Centred(indicators[np.append(own, True)], usual * own)  # then any baseline
        shares = np.append(usual[own], max(1 - usual[own].sum(), 0.0))
        return shares @ (labels.times(coef) ** 2 + variances(labels))

    def of_rows(X: Array) -> Any:
        gaps = ((place, np.isnan(X[:, place, None])) for place in labelled)
        return sum(rows * of_column(place) for place, rows in gaps if rows.any())

    return of_rows


def drawn_effects(
    design: Design, usual: Array, coef: Array, X: Array, rng: np.random.Generator
) -> Array:
    """For each row's unseen labels, those of a random training row less the average, (n, m)."""
    effects = np.zeros((len(X), coef.shape[1]))
    for place in np.flatnonzero(np.isnan(X).any(axis=0)).tolist():
        own, rows = design.sources == place, np.flatnonzero(np.isnan(X[:, place]))
        labels = rng.choice(own.sum(), len(rows), p=usual[own] / usual[own].sum())
        effects[rows] += coef[own][labels] - usual[own] @ coef[own]
    return effects
