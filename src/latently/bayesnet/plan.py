"""Variable elimination, planned as a binary junction tree of products.

Each product multiplies two factors and sums out the variables that no other factor holds, so a
clique's table is never stored. The leaves are the tables, and for each variable a vector of
indicators that carries its evidence. A plan depends on no number in either.
"""

import bisect
import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import fits_in_memory
from latently._core.errors import TooLargeError
from latently._core.simd import LANES
from latently.bayesnet.graph import Graph, spans
from latently.bayesnet.ordering import find_order

_MOST_FLOATS = 2**30  # 8.6 GB
_MOST_WORK = 2**38  # multiplications; some minutes
_PIECE_WORK = 2**24  # between two chances for Ctrl-C
_LONGEST_MAP = 1024
_PARTNERS = 8
_ADVICE = (
    'Observe more variables, ask about fewer, or sample with method="gibbs" or '
    '"likelihood-weighting".'
)


class Factor(NamedTuple):
    """A table in the workspace. Its last axis is fastest."""

    size: int
    start: int
    axes: tuple[int, ...]


class Product(NamedTuple):
    """result = Σ scanned · other. A zero cell of `scanned` costs nothing."""

    scanned: Factor
    other: Factor
    result: Factor
    free: tuple[int, ...]  # the axes of `other` alone, which come last in `result`
    maximises: bool


class Tape(NamedTuple):
    """A plan as the compiled loops read it."""

    steps: Array
    maps: Array
    pieces: list[Array]  # the steps, in runs of bounded work


class Plan:
    """The products that take tables over `scopes` down to one factor over `kept`.

    `maximised` variables are maximised out, after all the others have been summed out. The
    workspace holds the tables, the indicators of `variables`, the number 1, then the products.
    """

    def __init__(
        self,
        graph: Graph,
        scopes: Sequence[Sequence[int]],
        variables: Sequence[int],
        kept: Collection[int] = (),
        maximised: Collection[int] = (),
        uses: int = 1,
    ) -> None:
        sizes = self._sizes = graph.sizes
        self.size = self.work = 0
        self._products: list[Product] = []
        self._holders: dict[int, set[Factor]] = {variable: set() for variable in variables}
        self._live: set[Factor] = set()
        tables = [self._add(scope) for scope in scopes]
        first = self.size
        leaves = {variable: self._add([variable]) for variable in variables}
        self.indicators = slice(first, self.size)
        self.states = dict(zip(variables, spans(sizes[v] for v in variables), strict=True))
        self.root = self._add(())
        self.n_leaf_cells = self.size

        varying = {variable for variable in variables if sizes[variable] > 1} - set(kept)
        summed, maximised = varying - set(maximised), varying & set(maximised)
        axes = [table.axes for table in tables]
        order = find_order(sizes, graph.depths, axes, [summed, maximised], uses)
        if len(order.variables) < len(varying):
            self.size = self.work = order.cells
            return
        for variable in sorted(summed):
            smallest = min(self._holders[variable] - {leaves[variable]})
            self._multiply(leaves[variable], smallest, summed, False)
        for variable in order.variables:
            stage = summed if variable in summed else maximised
            self._merge(self._holders[variable], stage, stage is maximised)
        self._merge(self._live, (), False)
        (self.root,) = self._live

    @property
    def n_floats(self) -> int:
        """The memory of a run: every factor, its derivative, and at worst as much in maps."""
        return 5 * self.size // 2

    @property
    def is_feasible(self) -> bool:
        """Whether the plan is within the limits of memory and of time."""
        try:
            self.check()
        except TooLargeError:
            return False
        return True

    def check(self) -> None:
        """Refuse a hopeless plan."""
        if self.n_floats > _MOST_FLOATS or self.work > _MOST_WORK:
            raise TooLargeError(
                f"Exact inference would need at least {8 * self.n_floats / 10**9:,.1f} GB of "
                f"memory and {self.work:,} multiplications. The limits are "
                f"{8 * _MOST_FLOATS / 1e9:.1f} GB and {_MOST_WORK:.1e}. {_ADVICE}"
            )
        fits_in_memory(self.n_floats, "Exact inference", _ADVICE)

    # Choosing the products

    def _count(self, axes: Collection[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, axes))

    def _add(self, axes: Sequence[int]) -> Factor:
        varying = tuple(axis for axis in axes if self._sizes[axis] > 1)
        factor = Factor(self._count(varying), self.size, varying)
        self.size += factor.size
        self._live.add(factor)
        for axis in varying:
            self._holders[axis].add(factor)
        return factor

    def _merge(self, factors: set[Factor], removable: Collection[int], maximises: bool) -> None:
        """Multiply factors into one, in pairs that stay small for as long as they can."""
        waiting = sorted(factors)
        while len(waiting) > 1:
            first = waiting.pop(0)
            costs = [self._count({*first.axes, *other.axes}) for other in waiting[:_PARTNERS]]
            second = waiting.pop(costs.index(min(costs)))
            bisect.insort(waiting, self._multiply(first, second, removable, maximises))

    def _multiply(
        self, scanned: Factor, other: Factor, removable: Collection[int], maximises: bool
    ) -> Factor:
        for factor in (scanned, other):
            self._live.remove(factor)
            for axis in factor.axes:
                self._holders[axis].remove(factor)
        gone = {a for a in other.axes if a in removable and not self._holders[a]}
        free = tuple(axis for axis in other.axes if axis not in scanned.axes)
        result = self._add([axis for axis in scanned.axes if axis not in gone] + [*free])
        self._products.append(Product(scanned, other, result, free, maximises))
        self.work += scanned.size * self._count(free)
        return result

    # Writing them down

    @functools.cached_property
    def tape(self) -> Tape:
        """The steps for one case, whose vectors run along the factors."""
        return self._write(LANES)

    @functools.cached_property
    def tape_for_cases(self) -> Tape:
        """The steps for many cases, whose vectors run across the cases."""
        return self._write(math.inf)

    def _write(self, least_run: float) -> Tape:
        self.check()
        maps = _Maps(self._sizes)
        rows = [row for each in self._products for row in self._steps(each, maps, least_run)]
        table = np.array(rows, np.uint64).reshape(-1, 14)
        steps, work = np.ascontiguousarray(table[:, :-1]), table[:, -1]
        cuts = np.flatnonzero(np.diff(np.cumsum(work) // _PIECE_WORK)) + 1
        return Tape(steps, maps.joined(), np.split(steps, cuts))

    def _steps(self, product: Product, maps: "_Maps", least_run: float) -> list[list[int]]:
        scanned, other, result, free, maximises = product
        n_free, split = self._count(free), len(scanned.axes)
        longest = min(_LONGEST_MAP, _PIECE_WORK // n_free)
        while split and self._count(scanned.axes[split - 1 :]) <= longest:
            split -= 1
        outer, inner = scanned.axes[:split], scanned.axes[split:]
        n_outer, n_inner = self._count(outer), self._count(inner)
        run = self._trailing(other, free)
        run = run if self._count(run) >= least_run else ()
        blocks = free[: len(free) - len(run)]
        stride = max(_PIECE_WORK // (n_inner * n_free), 1)
        return [
            [
                scanned.start + first * n_inner,
                other.start,
                result.start,
                maps.place(outer, other) + first,
                maps.place(outer, result) + first,
                count := min(stride, n_outer - first),
                maps.place(inner, other),
                maps.place(inner, result),
                n_inner,
                maps.place(blocks, other),
                self._count(blocks),
                self._count(run),
                maximises,
                count * n_inner * n_free,
            ]
            for first in range(0, n_outer, stride)
        ]

    @staticmethod
    def _trailing(factor: Factor, axes: Collection[int]) -> tuple[int, ...]:
        """The factor's last axes, as far back as they are among `axes`."""
        first = len(factor.axes)
        while first and factor.axes[first - 1] in axes:
            first -= 1
        return factor.axes[first:]


class _Maps:
    """Lists of offsets into factors, end to end. Equal lists are kept once."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes, self._length = sizes, 0
        self._places: dict[tuple[tuple[int, int], ...], int] = {}
        self._parts = [np.zeros(0, np.uint32)]

    def place(self, axes: Sequence[int], factor: Factor) -> int:
        """Where the list starts that gives the offset in `factor` of each cell over `axes`."""
        strides, stride = {}, factor.size
        for axis in factor.axes:
            strides[axis] = stride = stride // self._sizes[axis]
        key = tuple((self._sizes[axis], strides.get(axis, 0)) for axis in axes)
        if key not in self._places:
            offsets = np.zeros(1, np.uint32)
            for size, stride in key:
                offsets = np.add.outer(offsets, np.arange(size, dtype=np.uint32) * stride).ravel()
            self._places[key] = self._length
            self._length += len(offsets)
            self._parts.append(offsets)
        return self._places[key]

    def joined(self) -> Array:
        return np.concatenate(self._parts)
