"""Factor models of rows with missing cells.

Each step finds the rows' expected moments, and fits those as if they were complete. Where a
covariance matrix would cost too much, it regresses each column on the expected factors instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.moments import Moments
from latently._core.roots import is_wide
from latently._core.sums import Sums
from latently._core.table import Block
from latently._core.workers import Workers, add_pairs
from latently.decomposition.factors import Factors
from latently.decomposition.learning import FactorProblem, Form, Rows
from latently.decomposition.spread import Spread
from latently.distributions.gaussian.ellipsoids import Dense, resolvable

_MOST_DENSE_COLUMNS, _MOST_DENSE_GAPS = 256, 40  # the gaps are those of an average row


class GapProblem(FactorProblem):
    """Rows with gaps, whose statistics are their expected moments."""

    def __init__(self, rows: Rows, form: Form) -> None:
        super().__init__(rows, form)
        self.blocks = rows.table.blocks(1)

    def sweep(self, params: Factors, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        return expected_moments(params, self.blocks, workers)

    def m_step(self, statistics: Moments, params: Factors) -> Factors:
        return super().m_step(Spread.of_moments(statistics), params)


def expected_moments(
    factors: Factors, blocks: Sequence[Block], workers: Workers
) -> tuple[Moments, float]:
    """The rows' moments with their gaps integrated out, and their log-likelihood."""
    covariance = factors.covariance()[None]
    lost = resolvable(covariance, factors.noise)[0] - factors.noise  # in rounding, if any
    gaussian = Dense(factors.mean[None], covariance + np.diag(lost))

    def of_block(block: Block) -> tuple[Moments, float]:
        values, gap_terms, _ = measured = gaussian.measure(block.X, gaussian.log_normalizers, -0.5)
        weights = block.row_weights[:, None]
        total = np.vdot(weights, values if gap_terms is None else values + gap_terms)
        return gaussian.moments(block.X, measured, weights, weights), float(total)

    return workers.fold(of_block, blocks, add_pairs)


@dataclass(frozen=True)
class _Regressions(Sums):
    """Sums over each column's observed rows, of u = (factors, 1) and of the cell's error."""

    products: Array  # (d, q + 1, q + 1): of u u'
    crosses: Array  # (d, q + 1): of u times the error
    squares: Array  # (d,): of the squared error
    overall: Array  # (q + 1, q + 1): of u u' over every row


class WideGapProblem(FactorProblem):
    """Rows with many columns or many gaps, at O(d q²) a row."""

    def __init__(self, rows: Rows, form: Form) -> None:
        super().__init__(rows, form)
        self.blocks = rows.table.blocks(3 * (form.count + 1) ** 2)

    def e_step(self, params: Factors, block: Block) -> tuple[_Regressions, float]:
        latent, weights = params.infer(block.X), block.row_weights
        size = latent.means.shape[1] + 1
        shares = (block.X == block.X) * weights[:, None]
        errors = np.nan_to_num(block.X - params.mean, copy=False) - latent.means @ params.components
        inputs = np.column_stack([latent.means, np.ones(len(weights))])
        doubts = np.pad(latent.covariances, ((0, 0), (0, 1), (0, 1))).reshape(len(weights), -1)
        outer = (inputs[:, :, None] * inputs[:, None, :]).reshape(len(weights), -1)
        doubt = (shares.T @ doubts).reshape(-1, size, size)
        loadings = np.pad(params.components.T, ((0, 0), (0, 1)))
        leaks, weighted = np.matvec(doubt, loadings), shares * errors
        statistics = _Regressions(
            (shares.T @ outer).reshape(-1, size, size) + doubt,
            weighted.T @ inputs - leaks,
            np.einsum("ij,ij->j", weighted, errors) + np.vecdot(leaks, loadings),
            (weights @ (outer + doubts)).reshape(size, size),
        )
        return statistics, float(weights @ latent.log_likelihoods)

    def m_step(self, statistics: _Regressions, params: Factors) -> Factors:
        count, held = self.form.count, self._held
        free = np.flatnonzero(["components" not in held] * count + ["mean" not in held])
        products = statistics.products[:, free[:, None], free]
        counts = statistics.products[:, -1, -1]
        products[counts == 0] = np.eye(len(free))
        change = np.zeros_like(statistics.crosses)
        change[:, free] = np.linalg.solve(products, statistics.crosses[:, free, None])[..., 0]
        squares = statistics.squares - np.vecdot(change, statistics.crosses)
        noise = self._likeliest_noise(squares, counts)
        components, mean = params.components + change[:, :-1].T, params.mean + change[:, -1]
        if not self.form.is_plain and len(free) > count:
            # Fit the factors' own mean and covariance too, and fold them in. Where many columns
            # pin the factors down, plain steps would take thousands of passes to do that.
            moments = statistics.overall / statistics.overall[-1, -1]
            centre = moments[-1, :-1]
            factor = np.linalg.cholesky(moments[:-1, :-1] - np.outer(centre, centre))
            components, mean = factor.T @ components, mean + centre @ components
        return Factors(components, mean, noise)


def pose(rows: Rows, form: Form) -> FactorProblem:
    """The problem that suits these rows."""
    if rows.gaps_a_row is None:
        return FactorProblem(rows, form)
    is_dense = len(rows.variances) <= _MOST_DENSE_COLUMNS and rows.gaps_a_row <= _MOST_DENSE_GAPS
    return (
        GapProblem
        if is_dense and not is_wide(len(rows.table), len(rows.variances))
        else WideGapProblem
    )(rows, form)
