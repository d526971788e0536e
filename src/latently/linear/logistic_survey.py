"""A first look at the rows, which settles the coordinates for logistic regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.linalg import rated_cholesky
from latently._core.moments import Moments
from latently._core.scatter import scatter_cells
from latently._core.sparse import is_sparse
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.linear.factors import spectrum, whiten
from latently.linear.features import Features, column_spreads, feature_blocks, feature_moments
from latently.linear.logistic_sums import Coordinates
from latently.linear.root import stable_root

_LEAST_SAMPLE, _SAMPLE_ROWS_A_TERM, _MOST_SAMPLE_SHARE = 4096, 160, 0.25
_MOST_RELATED = 300  # features whose scatter matrix is worth its cost as a mere guide
_FAR = 1e3  # standard deviations from the origin
# The worst conditioning that needs no change of basis. Telling separation takes spare digits.
_TAME_WITH_PENALTY, _TAME_WITHOUT = 1e8, 1e4


class Survey(NamedTuple):
    """What the search for the coefficients knows beforehand."""

    coordinates: Coordinates
    scatter: Array  # of the coordinates: a matrix, or only its diagonal
    means: Array  # of the features, perhaps in a sample
    spreads: Array
    determined: Any = True  # whether the data decides each feature's coefficient
    has_clear_intercept: bool = True
    sample: Table | None = None
    units: Array | None = None  # of the features, if the penalty is not in their own

    def in_units(self, units: Array, weight: float) -> "Survey":
        """With the features divided by these as the coordinates, for rows of this total weight."""
        coordinates = replace(self.coordinates, basis=np.diag(1 / units))
        squares = weight * (self.spreads / units) ** 2
        return self._replace(coordinates=coordinates, scatter=squares, units=units)


@dataclass(frozen=True)
class Surveyor:
    """`scan` names a bad cell, and is called when there is a sign of one."""

    table: Table
    design: Features
    has_intercept: bool
    penalty: float
    workers: Workers
    scan: Callable[[], None]

    def survey(self, n_contrasts: int, needs_hessian: bool) -> Survey:
        """As close a look as the shape of the problem repays."""
        n_rows, width = len(self.table), self.design.width
        is_wide = n_rows <= width
        if not needs_hessian and width > _MOST_RELATED / (1 + is_wide):
            return self._by_column()
        n_terms = (min(width, n_rows) + 1) * (n_contrasts + 1)
        needed = (self.workers.count + 1) * n_terms**2 * needs_hessian + n_rows * width * is_wide
        fits_in_memory(3 * needed, "The Hessian", "LogisticRegression can do without one.")
        sample = self._sample((width + 1) * n_contrasts)
        # An unseen label gets the mean indicators, which a sample would only estimate.
        rows = self.table if sample is None or self.design.schema.categories else sample
        survey = None if is_wide else self._jointly(rows)
        return (survey or self._in_basis())._replace(sample=sample)

    def _sample(self, n_terms: int) -> Table | None:
        """Enough rows to guess the fit and its Hessian, weighted up. None if it saves little."""
        table, count = self.table, max(_LEAST_SAMPLE, _SAMPLE_ROWS_A_TERM * n_terms)
        if count > _MOST_SAMPLE_SHARE * len(table):
            return None
        edges = np.linspace(0, len(table), count + 1).astype(np.intp)
        sample = table.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))
        if not sample.total_weight:
            return None
        weights = np.ones(count) if sample.weights is None else sample.weights
        return replace(sample, weights=weights * (table.total_weight / sample.total_weight))

    def _moments(self, rows: Table, of_features: Callable[..., Moments], cells: int) -> Moments:
        blocks = feature_blocks(rows, self.design, cells, stay_sparse=True)
        moments = self.workers.fold(partial(_block_moments, of_features, self.design), blocks)
        if not (np.abs(moments.mean).max() < 1e130 and moments.scatter.max() < 1e260):
            self.scan()
        return moments

    def _by_column(self) -> Survey:
        """For features that are too many to relate to one another."""
        moments = self._moments(self.table, column_spreads, max(2**17, 32 * self.design.width))
        means, centre = moments.mean[0], moments.mean[0] * self.has_intercept
        squares = moments.scatter[0] + moments.weight[0] * (means - centre) ** 2
        spreads = np.sqrt(squares / moments.weight[0])
        is_far = not is_sparse(self.table) and _is_far(centre, spreads)
        return Survey(Coordinates(self.design, centre, is_far=is_far), squares, means, spreads)

    def _jointly(self, rows: Table) -> Survey | None:
        """For features that can stay as they are. None if they are too nearly collinear."""
        if not self.design.width:
            return None
        moments = self._moments(rows, feature_moments, scatter_cells(self.design.width))
        weight, means, scatter = moments.weight[0], moments.mean[0], moments.scatter[0]
        if not self.has_intercept:
            scatter = scatter + np.outer(weight * means, means)
        centre, spreads = means * self.has_intercept, np.sqrt(scatter.diagonal() / weight)
        if not self.penalty and np.any(spreads <= 1e-5 * np.abs(centre) + 1e-30):
            return None  # rounding may hide collinearity, or coefficients pass for runaways
        condition = rated_cholesky(scatter + 4 * self.penalty * np.eye(len(means)))[1]
        if condition > (_TAME_WITH_PENALTY if self.penalty else _TAME_WITHOUT):
            return None
        coordinates = Coordinates(self.design, centre, is_far=_is_far(centre, spreads))
        return Survey(coordinates, scatter, means, spreads)

    def _in_basis(self) -> Survey:
        """For a basis of uncorrelated features. Under a penalty it is a rotation."""
        self.scan()
        root = stable_root(self.table, self.design, self.workers, with_targets=False)
        system = root.system(self.design.width, self.has_intercept)
        centre, spreads = root.mean * self.has_intercept, system.norms / np.sqrt(root.weight)
        if self.penalty:
            values, vectors, *_ = spectrum(system)
            return Survey(Coordinates(self.design, centre, vectors), values**2, root.mean, spreads)
        basis, _, _, determined = whiten(system)
        coordinates, squares = Coordinates(self.design, centre, basis), np.ones(basis.shape[1])
        is_clear = system.decides(basis, centre)
        return Survey(coordinates, squares, root.mean, spreads, determined, is_clear)


def _block_moments(of_features: Callable[..., Moments], design: Features, block: Block) -> Moments:
    return of_features(design.expand(block.X), block.weights)


def _is_far(centre: Array, spreads: Array) -> bool:
    return bool(np.any(np.abs(centre) > _FAR * np.where(spreads > 0, spreads, 1.0)))
