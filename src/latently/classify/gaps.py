"""Gaussian classes from rows with missing cells."""

from dataclasses import replace

import numpy as np

from latently._core.arrays import Array
from latently._core.coverage import too_few_rows
from latently._core.moments import Moments
from latently._core.roots import is_constant
from latently._core.table import Table
from latently._core.workers import Workers
from latently.classify.covariances import Shrinkage
from latently.classify.labelled import LabelledProblem, observed_moments
from latently.classify.statistics import class_means
from latently.distributions.gaussian.forms import GaussianParameters
from latently.distributions.mixing import Mixed, MixedStatistics, Mixing


class ShrunkProblem(LabelledProblem):
    """EM over the gaps, whose M-step is the estimate from complete rows."""

    def __init__(
        self, mixing: Mixing, table: Table, shrinkage: Shrinkage, workers: Workers
    ) -> None:
        super().__init__(mixing, table, {}, (), {})
        self._seen = seen = observed_moments(table, mixing.n_components, workers)
        missing = max(1 - seen.weight.sum(axis=0).mean() / table.total_weight, 0.0)
        self.shrinkage = replace(shrinkage, least_share=min(2 * missing**0.5, 1.0))
        # A filled cell would give a constant column some variance, which only slowly dies away.
        self._is_flat = is_constant(seen.mean * np.sqrt(seen.weight), seen.scatter)
        if self.family.form.tied:
            self._is_flat &= self._is_flat.all(axis=0)

    def shrink_where_rows_are_few(self, workers: Workers) -> None:
        """EM would take hundreds of steps to show that these covariances end up singular."""
        is_tied = self.family.form.tied
        count = 1 if is_tied else self.n_components
        are_few = too_few_rows(self.table, workers, count, self.shrinkage.margin)
        if not is_tied:
            self.shrinkage = replace(self.shrinkage, always=tuple(np.flatnonzero(are_few)))
        elif self.shrinkage.amount is None and are_few.any():
            self.shrinkage = replace(self.shrinkage, amount="auto")

    def moments(self, statistics: MixedStatistics, is_whole: bool = True) -> Moments:
        """As complete rows would have given them. `is_whole` says that no other rows count."""
        moments, varies = statistics.components, ~(self._is_flat & is_whole)
        means = np.where(varies | (self._seen.weight == 0), moments.mean, self._seen.mean)
        scatter = self.family.form.pool(moments.scatter)
        varies = varies[: len(scatter)]  # under one covariance, the classes agree on it
        return Moments(moments.weight, means, scatter * (varies[:, :, None] & varies[:, None]))

    def m_step(self, statistics: MixedStatistics, params: Mixed) -> Mixed:
        moments, form = self.moments(statistics), self.family.form
        covariances, amounts = self.shrinkage.dense(moments)
        # Once shrunk, a class no longer looks singular, and would go to and fro.
        self.shrinkage = replace(self.shrinkage, always=tuple(np.flatnonzero(amounts)))
        gaussians = GaussianParameters(class_means(moments), form.compact(covariances), form)
        return Mixed(moments.weight / moments.weight.sum(), gaussians)

    def to_coordinates(self, params: Mixed) -> Array | None:
        """Jumps are judged by the likelihood, some of which shrinkage gives away on purpose."""
        is_shrunk = self.shrinkage.always or self.shrinkage.of_identity
        return None if is_shrunk or self._is_flat.any() else super().to_coordinates(params)

    def may_fall(self) -> bool:
        return True

    def is_degenerate(self, params: Mixed) -> bool:
        return False
