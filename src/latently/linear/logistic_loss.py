"""The penalised negative log-likelihood of logistic regression, with its derivatives."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.moments import Moments
from latently._core.scatter import scatter_cells
from latently._core.schema import Schema
from latently._core.table import Table
from latently._core.workers import Workers
from latently.linear.features import Features, dense, feature_blocks
from latently.linear.logistic_sums import (
    Coordinates,
    LossSums,
    block_sums,
    contrasts,
    doubtful_moments,
    to_classes,
    to_contrasts,
)

_SMALL_CELLS, _KEPT_CELLS = 2**14, 2**25


@dataclass(frozen=True)
class Loss:
    """Σ weight * −log p(class | row) + penalty * |coefficients|² / 2."""

    table: Table
    coordinates: Coordinates
    n_classes: int
    has_intercept: bool
    penalty: float
    workers: Workers
    scan: Callable[[], None]  # names a bad cell

    @property
    def shape(self) -> tuple[int, int]:
        """That of theta."""
        return self.n_classes - 1, self.coordinates.size + 1

    @functools.cached_property
    def penalties(self) -> Array:
        """Shaped as theta. An unwanted intercept has no effect, and a penalty holds it at 0."""
        penalties = np.full(self.shape, self.penalty)
        penalties[:, 0] = not self.has_intercept
        return penalties

    def prepared(self) -> "Loss":
        """The same loss, with its coordinates worked out once if they are few or sparse."""
        table, coordinates = self.table, self.coordinates
        width, has_basis = coordinates.design.width, coordinates.basis is not None
        is_few = len(table) * width <= _SMALL_CELLS or (len(table) <= width and has_basis)
        is_costly = coordinates.size and (has_basis or table.schema.categories)
        is_sparse = coordinates.design.is_sparse and not has_basis and not is_few
        is_kept = len(table) * len(table.schema.names) <= _KEPT_CELLS if is_sparse else is_few
        if not (table.is_in_memory and is_kept and is_costly):
            return self
        values, centre = coordinates.of(table.as_block().X)
        names = tuple(range(coordinates.size))
        values = values if is_sparse else dense(values)
        table = replace(table, schema=Schema(names, names), values=values, places=None)
        return replace(self, table=table, coordinates=Coordinates(Features(table.schema), centre))

    def slope(self, theta: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        return self._fold(theta, self._short_blocks, with_hessian=False)[:2]

    def curvature(self, theta: Array) -> tuple[float, Array, Array]:
        """The value, the gradient and the Hessian."""
        value, gradient, hessian = self._fold(theta, self._long_blocks, with_hessian=True)
        if self.n_classes > 2:
            ways, (count, size) = contrasts(self.n_classes).T, theta.shape
            hessian = ways @ (ways @ hessian.reshape(count + 1, -1)).reshape(count, count + 1, -1)
            hessian = (
                hessian.reshape(count, count, size, size).swapaxes(1, 2).reshape(theta.size, -1)
            )
        hessian.flat[:: theta.size + 1] += self.penalties.ravel()
        return value, gradient, hessian

    def doubtful_moments(self, theta: Array, is_joint: bool) -> list[Moments]:
        """What each class adds to the Hessian by itself: a scatter matrix, or its diagonal."""
        unit, lines = float(self.has_intercept), to_classes(theta)
        return self.workers.fold(
            functools.partial(doubtful_moments, self.coordinates, unit, lines, is_joint),
            self._long_blocks if is_joint else self._short_blocks,
            lambda left, right: list(map(operator.add, left, right)),
        )

    @functools.cached_property
    def _short_blocks(self) -> Any:
        """Which stay in cache from the scores to the gradient, unless one pass makes both."""
        cells = max(2**20 if self.n_classes == 2 else 2**18, 64 * self.coordinates.design.width)
        return self._blocks(cells)

    @functools.cached_property
    def _long_blocks(self) -> Any:
        return self._blocks(scatter_cells(self.coordinates.design.width))

    def _blocks(self, cells: int) -> Any:
        coordinates = self.coordinates
        design, basis = coordinates.design, coordinates.basis
        stay_sparse = basis is None and (design.is_sparse or not coordinates.is_far)
        return feature_blocks(self.table, design, cells, stay_sparse=stay_sparse)

    def _fold(self, theta: Array, blocks: Any, with_hessian: bool) -> LossSums:
        function = functools.partial(
            block_sums, self.coordinates, float(self.has_intercept), to_classes(theta), with_hessian
        )
        value, gradient, hessian = self.workers.fold(function, blocks)
        if not math.isfinite(value + np.vdot(gradient, gradient)):
            self.scan()
        pull = self.penalties * theta
        value += float(np.vdot(pull, theta)) / 2
        return LossSums(value, to_contrasts(gradient) + pull, hessian)
