"""Variable elimination, planned as a binary junction tree of products.

Each product multiplies two factors and sums out the variables that no other factor holds, so a
clique's table is never stored. The leaves are the tables, and for each variable a vector of
indicators that carries its evidence. A plan depends on no number in either.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array, log
from latently._core.cached import cached_property
from latently._core.checks import fits_in_memory
from latently._core.errors import TooLargeError
from latently._core.simd import LANES
from latently.bayesnet import layout, products
from latently.bayesnet.graph import Graph
from latently.bayesnet.ordering import HOPELESS, KEPT, MAXIMISED, SUMMED, find_order
from latently.bayesnet.products import FIRST, START
from latently.bayesnet.pruning import mask

_MOST_FLOATS = 2**30  # 8.6 GB
_MOST_WORK = 2**38  # multiplications; some minutes
_PIECE_WORK = 2**24  # between two chances for Ctrl-C
_LONGEST_MAP = 1024
_RECENT_MAPS = 1021
_MOST_AXES = 64
_ADVICE = (
    'Observe more variables, ask about fewer, or sample with method="gibbs" or '
    '"likelihood-weighting".'
)


class Tape(NamedTuple):
    """A plan as the compiled loops read it."""

    steps: Array
    maps: Array
    pieces: list[Array]  # the steps, in runs of bounded work


class Plan:
    """The products that take some tables down to one factor, the root, over `kept`.

    The tables are cut down to the observed `states`, which are -1 elsewhere, and their other
    parents must be members too. `maximised` variables are maximised out, after all the others have
    been summed out. The workspace holds the tables, the indicators, the number 1, and the products.
    """

    def __init__(
        self,
        graph: Graph,
        is_member: Array,
        states: Array,
        kept: Sequence[int] = (),
        maximised: Sequence[int] = (),
        uses: int = 1,
    ) -> None:
        families, firsts, starts, sizes, _, depths = graph.packed
        room = 4 * len(graph) + 2  # factors, if all are members
        factors = np.empty((room, products.WIDTH), np.intp)
        axes, places = np.empty(_MOST_AXES * room, np.intp), np.empty(graph.n_cells, np.uint32)
        n_tables, n_leaves, n_constants = layout.cut_tables(
            families, firsts, starts, sizes, is_member, states, factors, axes, places
        )
        self._factors, self._axes, self._n_leaves, self._sizes = factors, axes, n_leaves, sizes
        self.indicators = slice(factors.item(n_tables, START), factors.item(n_leaves - 1, START))
        # Which of the network's table cells and states are the plan's own, and which are constants.
        is_open = is_member & (states < 0)
        self.cells, self.states = places[: self.indicators.start], is_open.repeat(sizes)
        self.constants = places[len(places) - n_constants :]

        stages = np.where(is_open & (sizes > 1), SUMMED, KEPT)
        if maximised:
            stages[mask(graph, maximised) & (stages == SUMMED)] = MAXIMISED
        for variable in kept:
            stages[variable] = KEPT
        scopes = factors[: n_tables + 1, FIRST].copy()
        order = find_order(scopes, axes[: scopes[-1]], sizes, depths, stages, uses)
        self.size = self.work = order.cells
        if order.cells < HOPELESS:
            scratch = np.zeros((products.SCRATCH_ROWS, 2 * len(graph) + 1), np.intp)
            self.work = products.choose_products(
                factors, axes, n_tables, n_leaves, sizes, stages, order.variables, scratch
            )
            root, end = factors[2 * n_leaves - 2 : 2 * n_leaves].tolist()
            self.root, self.size = slice(root[START], end[START]), end[START]
            self.root_axes: list[int] = axes[root[FIRST] : end[FIRST]].tolist()

    def log_constant(self, cells: Array) -> float:
        """The logarithm of the tables that the evidence cuts down to one cell."""
        return float(log(cells.take(self.constants)).sum()) if len(self.constants) else 0.0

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

    @cached_property
    def tape(self) -> Tape:
        """The steps for one case, whose vectors run along the factors."""
        return self._write(LANES)

    @cached_property
    def tape_for_cases(self) -> Tape:
        """The steps for many cases, whose vectors run across the cases."""
        return self._write(HOPELESS)

    def _write(self, least_run: int) -> Tape:
        self.check()
        # Unsigned, so that no index is tested for counting from the end.
        steps = np.empty((self._n_leaves - 1, layout.STEP_WIDTH), np.uintp)
        # Most maps are short or shared, so most of this memory is never touched.
        maps = np.empty(2 * (self.size + self._n_leaves), np.uint32)
        recent = np.zeros(_RECENT_MAPS + 1, np.intp)
        chosen = self._factors, self._axes, self._n_leaves, self._sizes
        layout.write_steps(*chosen, least_run, _LONGEST_MAP, _PIECE_WORK, maps, recent, steps)
        pieces = layout.in_pieces(steps, _PIECE_WORK) if self.work > _PIECE_WORK else [steps]
        return Tape(steps, maps[: recent[-1]].copy(), pieces)
