"""A prior for Gaussian classes that have too few rows for the likeliest covariance to serve."""

from operator import add

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.coverage import too_few_rows
from latently._core.roots import is_constant
from latently._core.table import Table
from latently._core.targets import class_weights
from latently._core.workers import Workers
from latently.classify.covariances import ROWS_A_COLUMN, Shrinkage
from latently.classify.labelled import observed_moments
from latently.classify.statistics import class_rows, table_class_moments
from latently.distributions.family import Family
from latently.distributions.priors import NormalInverseWishart

_PLENTY = 100  # rows a column, which no likely share of gaps makes too few


def with_prior_if_needed(family: Family, table: Table, count: int) -> Family:
    """The prior is worth 2d + 4 rows, with the covariance within classes as LDA would shrink it."""
    names, workers = table.schema.names, Workers(1)
    places = [j for j, name in enumerate(names) if name not in table.schema.categories]
    if not places or class_weights(table, count).min() > _PLENTY * len(places):
        return family
    numbers = table.select(places)
    if not too_few_rows(numbers, workers, count, ROWS_A_COLUMN).any():
        return family
    table.scan()
    covariance = _pooled_covariance(numbers, count, workers)
    prior = NormalInverseWishart(scale=(2 * len(places) + 4) * covariance, mean_weight=1e-9)
    return family.with_prior(prior) or family


def _pooled_covariance(numbers: Table, count: int, workers: Workers) -> Array:
    seen = observed_moments(numbers, count, workers)
    variances = divide(seen.scatter.sum(axis=0), seen.weight.sum(axis=0))
    sizes = abs(seen.mean).max(axis=0)
    # A column without spread within classes needs only a variance that is small beside its gaps.
    least = 1e-6 * np.where(sizes > 0, np.ptp(seen.mean, axis=0), 0.0) ** 2
    variances = np.where(is_constant(sizes, variances), np.where(least > 0, least, 1.0), variances)

    def filled(part: Table) -> Table:
        rows = part.read()
        rows = np.where(np.isnan(rows), seen.mean[part.targets], rows)
        return Table(part.schema, rows, part.weights, targets=part.targets)

    # Gaps at their class's mean only weaken the correlations.
    parts = numbers.parts.map(filled)
    moments = parts.fold(lambda t, own: table_class_moments(t, own, count, True), add, workers)
    shrunk = Shrinkage("auto", 0.0, class_rows(numbers, count)).dense(moments)[0][0]
    scales = np.sqrt(variances / shrunk.diagonal())
    return shrunk * scales * scales[:, None]
