"""From class moments to covariances that can be inverted, whatever the columns' units.

They are the likeliest ones, unless the rows are too few for those to be of use. Then they are
shrunk. A direction in which no class varies gets the same tiny variance in every class, so that a
constant or copied column changes no probability, and one that equals the label decides it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from latently._core.arrays import Array, divide
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_constant
from latently.classify.statistics import overall_mean

ROWS_A_COLUMN = 2  # with fewer, the likeliest covariance is nearly singular by chance
_BULK = 0.9  # the share of the eigenvalues that are not those of common factors
_FLAT = 1e-9  # of the variance within classes
_CONSTANT_VARIANCE = 1e-6  # a constant column has no scale, so any number would do


class LowRank(NamedTuple):
    """The covariance root' root + diag(diagonal), of many more columns than rows."""

    root: Array
    diagonal: Array

    def solve(self, rows: Array) -> Array:
        """rows @ inverse, by Woodbury's identity."""
        deviations = np.sqrt(self.diagonal)
        root, rows = self.root / deviations, rows / deviations
        inner = root @ root.T + np.eye(len(root))
        return (rows - np.linalg.solve(inner, root @ rows.T).T @ root) / deviations


@dataclass(frozen=True)
class Shrinkage:
    """The settings that regularise covariances."""

    amount: Any  # None, "auto", or the share of a multiple of the identity
    of_identity: float = 0.0
    n_rows: Any = 0.0  # by class; they count in place of weights that are smaller, as shares are
    least_share: float = 0.0  # of the oracle's amount, as filled gaps can narrow any direction
    always: Collection[int] = ()  # classes to shrink even if they do not look singular

    @property
    def margin(self) -> int:
        """The rows that a column needs. A number for the amount asks for no more than it takes."""
        return ROWS_A_COLUMN if self.amount is None else 1

    def dense(self, moments: Moments) -> tuple[Array, Array]:
        """Covariances in the shape of the scatter, and how far each was shrunk."""
        covariances, shares, freedom = _likeliest(moments, self.n_rows)
        pooled, size = shares @ np.einsum("kii->ki", covariances), covariances.shape[1]
        amounts = np.full(len(shares), self._apply_given(covariances))
        scale = _scales(moments, shares @ np.einsum("kii->ki", covariances))
        outer = scale * scale[:, None]

        def average() -> Array:
            return np.einsum("k,kij->ij", shares, covariances) / outer

        rank = _rank(average())
        needed = self.margin * rank
        has_few_rows = freedom.sum() < max(int(np.count_nonzero(pooled)), needed)
        if self.amount == "auto" or (self.amount is None and has_few_rows):
            for k, covariance in enumerate(covariances):
                amounts[k] = _shrink(covariance, freedom[k], pooled, self.least_share)
            rank = _rank(average())
            needed = max(needed, rank)
        flat = np.linalg.eigh(average())[1][:, : size - rank] if rank < size else None
        for k, covariance in enumerate(covariances):
            is_short = k in self.always or freedom[k] < needed
            if len(shares) > 1 and (
                (is_short and not (amounts[k] or self.of_identity))
                or _rank(_correlation(covariance), _FLAT / 100) < rank
            ):
                amounts[k] = _shrink(covariance, freedom[k], pooled, self.least_share)
            if flat is not None:
                covariance[:] = _flattened(covariance / outer, flat) * outer
        return covariances, amounts

    def _apply_given(self, covariances: Array) -> float:
        """Shrink in place by the numbers that the settings give."""
        amount = 0.0 if self.amount in (None, "auto") else float(self.amount)
        if amount or self.of_identity:
            variances = np.einsum("kii->ki", covariances)
            added = (1 - self.of_identity) * amount * variances.mean(axis=1) + self.of_identity
            covariances *= (1 - amount) * (1 - self.of_identity)
            variances += added[:, None]
        return amount

    def low_rank(self, moments: Moments) -> tuple[LowRank, float]:
        """The pooled covariance from a root of the scatter, and how far it was shrunk."""
        root = moments.scatter[0] / np.sqrt(moments.weight.sum())
        variances = column_squares(root)
        variances[is_constant(abs(moments.mean).max(axis=0), variances)] = 0.0
        if self.amount in (None, "auto"):
            standard = root * divide(1.0, np.sqrt(variances))
            freedom = _freedom(moments, self.n_rows).sum()
            amount = min(_amounts(standard @ standard.T, np.count_nonzero(variances), freedom))
            target = variances
        else:
            amount, target = self.amount, variances.mean()
        root *= np.sqrt(1 - amount) * (variances > 0)
        floor = _FLAT * _scales(moments, (1 - amount) * variances + amount * target) ** 2
        return LowRank(root, np.maximum(amount * target, floor)), float(amount)


def _freedom(moments: Moments, n_rows: Any) -> Array:
    return np.maximum(moments.weight, n_rows) - (moments.weight > 0)


def _likeliest(moments: Moments, n_rows: Any) -> tuple[Array, Array, Array]:
    """The likeliest covariances, with the share of the rows and the degrees of freedom of each."""
    is_pooled = len(moments.scatter) == 1
    weights = moments.weight.sum(keepdims=True) if is_pooled else moments.weight
    freedom = _freedom(moments, n_rows)
    freedom = freedom.sum(keepdims=True) if is_pooled else freedom
    covariances = moments.scatter / np.where(weights > 0, weights, 1.0)[:, None, None]
    means = abs(moments.mean).max(axis=0) if is_pooled else moments.mean
    varies = ~is_constant(means, np.einsum("kii->ki", covariances))
    if not varies.all():
        covariances *= varies[:, :, None] & varies[:, None]
    return covariances, weights / weights.sum(), freedom


def _scales(moments: Moments, variances: Array) -> Array:
    """Each column's spread within classes or, failing that, between them."""
    if not variances.all():
        shares = moments.weight / moments.weight.sum()
        centre = overall_mean(shares, moments.mean)
        between = shares @ (moments.mean - centre) ** 2
        between[is_constant(centre, between)] = _CONSTANT_VARIANCE / _FLAT
        variances = np.where(variances > 0, variances, between)
    return np.sqrt(variances)


def _rank(correlation: Array, tolerance: float = _FLAT) -> int:
    return dpstrf(correlation.T, tol=tolerance, overwrite_a=True)[2]


def _correlation(covariance: Array) -> Array:
    inverse = divide(1.0, np.sqrt(covariance.diagonal()))
    return covariance * inverse * inverse[:, None]


def _shrink(covariance: Array, freedom: float, pooled: Array, least_share: float) -> float:
    """Move the covariance toward its diagonal, in place, and return the share of the way."""
    variances = covariance.diagonal().copy()
    wanted, most = _amounts(_correlation(covariance), np.count_nonzero(variances), freedom)
    amount = min(wanted, max(most, least_share * wanted))
    # The other classes have a say in a variance that rests on a handful of rows, or on none.
    borrowed = np.where(variances > 0, 1 / max(freedom, 1.0) ** 2, 1.0)
    covariance *= 1 - amount
    added = np.where(variances > 0, amount, wanted) * (variances + borrowed * (pooled - variances))
    covariance.flat[:: len(pooled) + 1] += added
    return amount


def _amounts(gram: Array, size: Any, freedom: float) -> tuple[float, float]:
    """Oracle approximating shrinkage, and the most that leaves narrow directions narrow.

    `gram` has the eigenvalues of the correlations among `size` columns. The oracle heeds only the
    largest of those, but classes may part along the smallest.
    """
    values = np.linalg.eigvalsh(gram)
    squares, spanned = float(values @ values), values[values > _FLAT][-max(round(freedom), 1) :]
    if not (excess := (max(freedom, 0.0) + 1) * (squares - size)) > 0:
        return 1.0, 1.0
    bulk = spanned[: max(int(_BULK * len(spanned)), 1)]
    return min((squares + size**2) / excess, 1.0), float(bulk.mean()) * len(spanned) / size


def _flattened(correlation: Array, flat: Array) -> Array:
    """The matrix with just the floor in the directions `flat` (d, m), and uncorrelated there."""
    correlation -= flat @ (flat.T @ correlation)
    correlation -= (correlation @ flat - _FLAT * flat) @ flat.T
    return (correlation + correlation.T) / 2
