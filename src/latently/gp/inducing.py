"""Titsias' variational solver, as a map-reduce over blocks of rows.

With inducing points Z and K(Z, Z) = L @ L.T, rows have the loadings A = K(X, Z) @ inv(L.T) on m
independent sources. The bound needs only sums over the rows of products of A and the targets, and
its gradient one more pass. Nothing of length n is held.
"""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace, to_host
from latently._core.linalg import cholesky, invert_lower, log_determinant, threads_for
from latently._core.table import Block, Table, even_spans
from latently._core.workers import Workers
from latently.gp.gram import lower_gram
from latently.gp.inputs import Features
from latently.gp.kernels import Kernel
from latently.gp.solver import (
    NOISE_FLOORS,
    VALUE,
    Evidence,
    Level,
    Rows,
    Spread,
    gaussian_evidence,
    is_by_row,
    not_positive_definite,
    prior_spread,
    squares,
)

_BLOCK_CELLS = 2**19
_PANEL = 128  # columns of a triangular product at a time
_PROPOSALS, _KEPT = 24, 8  # inducing points in a round


class RowSums(NamedTuple):
    """Sums over rows, each row weighted by its precision relative to the common noise."""

    loadings: Array  # A.T @ A, (m, m)
    links: Array  # A.T @ sides, (m, outputs + 1)
    sides: Array  # sides.T @ sides
    unexplained: float  # the prior variance that the inducing points miss
    log_precision: float
    n_rows: float

    def merged(self, other: "RowSums") -> "RowSums":
        """The sums over both sets of rows."""
        return RowSums(*map(operator.add, self, other))


@dataclass(frozen=True)
class Reader:
    """How a block becomes rows. A block's weights count its rows, or are their precisions."""

    features: Features
    offset: Array
    scales: Array
    fits_level: bool
    has_noise_by_row: bool

    def __call__(self, block: Block) -> Rows:
        X = self.features.of(block.X)
        return Rows(X, (block.y - beside(X, self.offset)) / beside(X, self.scales), self.fits_level)

    def count(self, table: Table) -> float:
        """The number of rows, by their weights if those count them."""
        return len(table) if table.weights is None or self.has_noise_by_row else table.total_weight


class Basis:
    """A kernel's sources at the inducing points. It is small, and travels to the rows."""

    def __init__(self, kernel: Kernel, points: Array) -> None:
        self.kernel, self.points = kernel, points
        variances = kernel.variances(points)
        variances = np.where(variances > 0, variances, variances.max() or 1.0)
        for self.floor in NOISE_FLOORS[1:]:
            factor = cholesky(lower_gram(kernel, points, self.floor * variances, 1))
            if factor is not None:
                self.whitener = invert_lower(factor)
                return
        raise not_positive_definite(kernel)

    def loadings(self, X: Any) -> Any:
        """A.T, (m, rows)."""
        cross, whitener = self.kernel.gram(beside(X, self.points), X), beside(X, self.whitener)
        for panel in reversed(even_spans(len(self.points), _PANEL)):  # to skip the zeros
            cross[panel, :] = whitener[panel, : panel.stop] @ cross[: panel.stop, :]
        return cross

    def sums(self, table: Table, reader: Reader, n_jobs: int | None) -> RowSums:
        """One pass over the rows."""
        with Workers(n_jobs) as workers:
            return workers.fold(
                partial(self._block_sums, reader), self.blocks(table), RowSums.merged
            )

    def blocks(self, table: Table) -> Any:
        """The rows, in blocks whose loadings are of a bounded size."""
        return table.views(len(self.points), _BLOCK_CELLS)

    def _block_sums(self, reader: Reader, block: Block) -> RowSums:
        rows = reader(block)
        xp, sides, loadings = namespace(rows.X), rows.sides, self.loadings(rows.X)
        variances, log_precision, count = self.kernel.variances(rows.X), 0.0, sides.shape[0]
        if block.weights is not None:
            if reader.has_noise_by_row:
                log_precision = float(xp.sum(xp.log(block.weights)))
            else:
                count = float(xp.sum(block.weights))
            roots = xp.sqrt(block.weights)
            loadings, sides = loadings * roots, sides * roots[:, None]
            variances = variances * block.weights
        own, links = to_host(loadings @ loadings.T), to_host(loadings @ sides)
        unexplained = float(xp.sum(variances)) - float(own.trace())
        return RowSums(own, links, to_host(sides.T @ sides), unexplained, log_precision, count)


class InducingPosterior:
    """The best Gaussian over the sources given the sums, and the bound on the evidence."""

    def __init__(self, basis: Basis, noise: float, sums: RowSums, fits_level: bool) -> None:
        self.basis, self.sums, self._noise, self.width = basis, sums, noise, len(basis.points)
        self._precision = np.eye(self.width) + sums.loadings / noise
        if (factor := cholesky(self._precision.copy())) is None:
            raise not_positive_definite(basis.kernel)
        self._root = invert_lower(factor)  # root.T @ root is the sources' covariance
        whitened = self._root @ sums.links / noise
        self._sources = self._root.T @ whitened
        products = sums.sides / noise - whitened.T @ whitened
        self.level = Level.of(products[-1], fits_level)
        self._misfit = float(np.trace(self.level.removed(self.level.removed(products).T)))
        log_det = log_determinant(factor) + sums.n_rows * math.log(noise) - sums.log_precision
        count = len(self.level.mean)
        evidence = gaussian_evidence(self._misfit, log_det, sums.n_rows, count)
        self._penalty = 0.5 * count * sums.unexplained / noise
        self.evidence = evidence._replace(value=evidence.value - self._penalty)

    def predict(self, X: Any, spread: Spread) -> tuple[Any, Any]:
        """The function's mean (rows, outputs), and its variances or covariances."""
        kernel = self.basis.kernel
        if spread == "none":
            weights = beside(X, self.basis.whitener.T @ self._sources)
            return self.level.complete(kernel.gram(X, beside(X, self.basis.points)) @ weights, None)
        loadings = self.basis.loadings(X)
        missed = prior_spread(kernel, X, spread) - squares(loadings, spread)
        doubt = squares(beside(X, self._root) @ loadings, spread)
        return self.level.complete(loadings.T @ beside(X, self._sources), missed + doubt)

    def gradient(self, table: Table, reader: Reader, n_jobs: int | None) -> Array:
        """The bound's gradient, from a second pass over the rows."""
        basis, noise, count = self.basis, self._noise, len(self.level.mean)
        mean, cov = self.level.removed(self._sources), self._root.T @ self._root
        identity, whitener = np.eye(self.width), basis.whitener
        slopes = _CrossSlopes(
            basis,
            reader,
            whitener.T @ (count * (identity - cov) - mean @ mean.T),
            whitener.T @ np.column_stack([mean, -mean @ self.level.mean]),
            -0.5 * count,
        )
        with Workers(n_jobs) as workers:
            by_kernel = workers.fold(slopes, basis.blocks(table)) / noise
        inner = count * (self._precision - 2 * identity + cov) + mean @ mean.T
        weights = -0.5 * whitener.T @ inner @ whitener
        weights.flat[:: self.width + 1] *= 1 + basis.floor
        by_kernel = by_kernel + basis.kernel.contract(basis.points, basis.points, weights)
        return np.append(by_kernel, self.noise_slope)

    @property
    def noise_slope(self) -> float:
        """The gradient's last entry, which needs no second pass."""
        mean, count = self.level.removed(self._sources), len(self.level.mean)
        freedom = self.sums.n_rows - self.width + np.sum(self._root**2)
        return 0.5 * (self._misfit - np.sum(mean**2) - count * freedom) + self._penalty


@dataclass(frozen=True)
class _CrossSlopes:
    """A block's share of noise * gradient, through K(Z, X) and the rows' own variances.

    Folding the whitener into `on_loadings` would save a product, but square its condition number.
    """

    basis: Basis
    reader: Reader
    on_loadings: Array  # the slope by K(Z, X) is on_loadings @ A.T + on_sides @ sides.T
    on_sides: Array
    on_variance: float

    def __call__(self, block: Block) -> Array:
        rows, kernel = self.reader(block), self.basis.kernel
        X, xp, points = rows.X, namespace(rows.X), beside(rows.X, self.basis.points)
        weights = beside(X, self.on_loadings) @ self.basis.loadings(X)
        weights += beside(X, self.on_sides) @ rows.sides.T
        precisions = xp.ones_like(X[:, 0])
        if block.weights is not None:
            precisions = block.weights
            weights *= precisions
        own = kernel.contract_variances(X, self.on_variance * precisions)
        return own + kernel.contract(points, X, weights)


def inducing_evidence(
    table: Table,
    reader: Reader,
    points: Array,
    n_jobs: int | None,
    kernel: Kernel,
    noise: Any,
    order: int,
) -> Evidence:
    """The bound and its gradient. Noise by row must be in the table, as weights of 1 / variance."""
    with threads_for(len(points)):
        basis = Basis(kernel, points)
        sums = basis.sums(table, reader, n_jobs)
        posterior = InducingPosterior(basis, common_noise(noise), sums, reader.fits_level)
        gradient = posterior.gradient(table, reader, n_jobs) if order > VALUE else None
    return posterior.evidence._replace(gradient=gradient)


class NoiseEvidence:
    """`inducing_evidence` for a kernel that is held: one pass over the rows serves every noise."""

    def __init__(self, table: Table, reader: Reader, points: Array, n_jobs: int | None) -> None:
        self._table, self._reader, self._points, self._n_jobs = table, reader, points, n_jobs
        self._found: tuple[Basis, RowSums] | None = None

    def __call__(self, kernel: Kernel, noise: Any, _order: int) -> Evidence:
        with threads_for(len(self._points)):
            if self._found is None:
                basis = Basis(kernel, self._points)
                self._found = basis, basis.sums(self._table, self._reader, self._n_jobs)
            basis, sums = self._found
            posterior = InducingPosterior(basis, common_noise(noise), sums, self._reader.fits_level)
        held = np.zeros(sum(len(part.names) for part in kernel.parts))
        return posterior.evidence._replace(gradient=np.append(held, posterior.noise_slope))


def common_noise(noise: Any) -> float:
    """The variance to which the rows' precisions are relative."""
    return 1.0 if is_by_row(noise) else noise


def choose_points(kernel: Kernel, X: Array, count: int, rng: np.random.Generator) -> Array:
    """Distinct rows that leave little of the prior variance unexplained, as the bound asks.

    This is a pivoted Cholesky factorisation. Rows are proposed in proportion to the variance that
    is left to them, and those that explain most of the others' are kept.
    """
    X = np.unique(X, axis=0)
    if len(X) <= count:
        return X
    prior = kernel.variances(X)
    least = NOISE_FLOORS[1] * (prior.max() or 1.0)
    left, loadings, chosen = np.maximum(prior, least), np.empty((count, len(X))), list[int]()
    while (known := len(chosen)) < count:
        places = np.unique(rng.choice(len(X), _PROPOSALS, p=left / left.sum()))
        crosses = kernel.gram(X[places], X) - loadings[:known, places].T @ loadings[:known]
        for _ in range(min(_KEPT, len(places), count - known)):
            roots = np.sqrt(np.maximum(crosses[:, places].diagonal(), 0.0) + least)
            candidates = crosses / roots[:, None]
            best = np.argmax(np.where(left[places] > 0, np.vecdot(candidates, candidates), -1.0))
            loadings[len(chosen)] = own = candidates[best]
            crosses -= np.outer(own[places], own)
            left = np.maximum(left - own**2, least * (left > 0))
            left[places[best]] = 0.0
            chosen.append(places[best])
    return X[chosen]
