"""A prior for Gaussian classes that have too few rows for the likeliest covariance to serve."""

import numpy as np

from latently._core.arrays import divide
from latently._core.coverage import too_few_rows
from latently._core.roots import is_constant
from latently._core.table import Table
from latently._core.targets import class_weights
from latently._core.workers import Workers
from latently.classify.covariances import ROWS_A_COLUMN
from latently.classify.labelled import observed_moments
from latently.distributions.family import Family
from latently.distributions.priors import NormalInverseWishart

_PLENTY = 100  # rows a column, which no likely share of gaps makes too few


def with_prior_if_needed(family: Family, table: Table, count: int) -> Family:
    """The prior is worth 2d + 4 rows of independent columns, with the variances within classes."""
    names, workers = table.schema.names, Workers(1)
    places = [j for j, name in enumerate(names) if name not in table.schema.categories]
    if not places or class_weights(table, count).min() > _PLENTY * len(places):
        return family
    numbers = table.select(places)
    if not too_few_rows(numbers, workers, count, ROWS_A_COLUMN).any():
        return family
    table.scan()
    seen = observed_moments(numbers, count, workers)
    variances = divide(seen.scatter.sum(axis=0), seen.weight.sum(axis=0))
    sizes = abs(seen.mean).max(axis=0)
    # A column without spread within classes needs only a variance that is small beside its gaps.
    least = 1e-6 * np.where(sizes > 0, np.ptp(seen.mean, axis=0), 0.0) ** 2
    variances = np.where(is_constant(sizes, variances), np.where(least > 0, least, 1.0), variances)
    prior = NormalInverseWishart(scale=(2 * len(places) + 4) * variances, mean_weight=1e-9)
    return family.with_prior(prior) or family
