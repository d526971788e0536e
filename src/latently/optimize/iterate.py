"""A point of a constrained problem with its multipliers, and what follows from them."""

from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.optimize.barrier_loops import survey
from latently.optimize.constraints import Constraints
from latently.optimize.objective import Bend, Point


class Sizes(NamedTuple):
    """Largest magnitudes, and the duality gap."""

    x: float
    gradient: float
    force: float
    imbalance: float
    gap: float
    work: float  # of each cell's forces times its size, summed
    pull: float  # of any one constraint


class Survey(NamedTuple):
    """What the first derivatives show."""

    normals: tuple[Any, ...]  # as the compiled loops take them
    forces: Array  # (3, n): the Lagrangian's gradient from f, the inequalities and the equalities
    imbalance: Array  # their sum
    steepness: Array  # how fast each inequality changes with x, and then each equality
    sizes: Sizes


class State:
    """An iterate. The slacks are −g(x) unless they are given."""

    def __init__(
        self,
        constraints: Constraints,
        point: Point,
        duals: Array,
        levels: Array,
        slacks: Array | None = None,
    ) -> None:
        self.constraints, self.point, self.duals, self.levels = constraints, point, duals, levels
        self.values = constraints.values(point.x)  # g(x)
        self.misses = constraints.equalities.values(point.x)  # A x − b
        self.slacks = -self.values if slacks is None else slacks
        self.iterate = self.values, self.slacks, duals, self.misses, levels

    @cached_property
    def survey(self) -> Survey:
        point, constraints = self.point, self.constraints
        jacobian, (places, signs, _) = constraints.jacobian(point.x), constraints.bounds
        normals = jacobian, places, signs, constraints.equalities.matrix
        forces = np.zeros((4, len(point.x)))
        steepness = np.empty(len(self.duals) + len(self.levels))
        sizes = survey(point.x, point.gradient, normals, self.iterate, forces, steepness)
        return Survey(normals, forces[:3], forces[3], steepness, Sizes(*sizes))

    @cached_property
    def normals(self) -> Array:
        """The gradient of every inequality, and then of every equality, as rows."""
        jacobian, places, signs, matrix = self.survey.normals
        return np.vstack([jacobian, signs[:, None] * np.eye(len(self.point.x))[places], matrix])

    @cached_property
    def _edges(self) -> Array | None:
        """The constraints' share of the Hessian, if any of them is curved."""
        return self.constraints.hessian(self.point.x, self.duals)

    @property
    def hessian(self) -> Array:
        """Of the Lagrangian."""
        return self.point.hessian if self._edges is None else self.point.hessian + self._edges

    @cached_property
    def bend(self) -> Bend:
        """The same, as the steps use it."""
        return self.point.bend if self._edges is None else Bend.of(self.hessian)

    @property
    def lagrangian(self) -> float:
        return float(self.point.value + self.duals @ self.values + self.levels @ self.misses)

    def variation(self, size: float) -> float:
        """How much the objective changes over a distance."""
        return (self.survey.sizes.gradient + self.point.bend.largest * size) * size
