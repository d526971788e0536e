"""Where a plan's cells lie: its leaves among the network's, and its products' operands.

A *map* lists the offset, in some factor, of each combination of the states of some axes.
"""

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.ordering import MAXIMISED
from latently.bayesnet.products import FIRST, FIRST_FREE, OTHER, SCANNED, STAGE, START

# The columns of a step, as `messages` reads them: the starts of the factors a, b and c; the maps of
# the outer loop into b and c, and its length; the same of the inner loop; the map of the blocks,
# their number and their length; and whether it maximises.
A, B, C, OUTER_B, OUTER_C, N_OUTER, INNER_B, INNER_C, N_INNER = range(9)
BLOCKS, N_BLOCKS, RUN, MAXIMISES, STEP_WIDTH = range(9, 14)

Span = tuple[int, int]  # where some axes start and stop


@inlined
def _write_map(
    axes: Array, mapped: Span, held: Array, factor: Span, sizes: Array, maps: Array, start: int
) -> int:
    """Go on with a map, whose first offset is at `start`, into a factor over some of `held`.

    Returns its length.
    """
    length, place = 1, mapped[1]
    while place > mapped[0]:
        own, stride, place = factor[1] - 1, 1, place - 1
        while own >= factor[0] and held[own] != axes[place]:
            own, stride = own - 1, stride * sizes[held[own]]
        stride, cell, before = stride * (own >= factor[0]), start + length, length
        length *= sizes[axes[place]]
        while cell < start + length:
            maps[cell], cell = maps[cell - before] + stride, cell + 1
    return length


@compiled
def cut_tables(
    families: Array,
    firsts: Array,
    starts: Array,
    sizes: Array,
    is_member: Array,
    states: Array,
    factors: Array,
    axes: Array,
    places: Array,
) -> tuple[int, int, int]:
    """Lay out the leaves, for tables cut down to the observed `states`, which are -1 elsewhere.

    `places` gets the network's cell for each of theirs, and at its end those of the tables that are
    cut down to a constant. Returns the numbers of tables, of leaves, and of constants.
    """
    count = end = n_cells = n_constants = firsts[0]  # a literal 0 would compile `_write_map` again
    for member in range(len(sizes)):
        if not is_member[member]:
            continue
        first, offset, is_constant, family = end, 0, True, (firsts[member], firsts[member + 1])
        for place in range(family[0], family[1]):
            variable = axes[end] = families[place]
            offset = offset * sizes[variable] + max(states[variable], 0)
            is_constant &= states[variable] >= 0
            end += states[variable] < 0 and sizes[variable] > 1
        n_constants += is_constant
        places[len(places) - n_constants if is_constant else n_cells] = starts[member] + offset
        if not is_constant:
            factors[count, FIRST], factors[count, START], count = first, n_cells, count + 1
            n_cells += _write_map(axes, (first, end), families, family, sizes, places, n_cells)
    n_tables = count
    for variable in range(len(sizes) + 2):  # the last two are the number 1, and where that ends
        factors[count, FIRST], factors[count, START], axes[end] = end, n_cells, variable
        if variable >= len(sizes) or (is_member[variable] and states[variable] < 0):
            size = sizes[variable] if variable < len(sizes) else 1
            count, end, n_cells = count + 1, end + (size > 1), n_cells + size
    return n_tables, count - 1, n_constants


@inlined
def _keep_map(maps: Array, length: int, recent: Array) -> int:
    """Where the map is kept that was just written from `recent[-1]`. An equal one may serve."""
    end, key, same = recent[-1], 0, 0
    for cell in range(length):
        key = key * 33 + maps[end + cell] + 1
    slot = key % (len(recent) - 1)
    while same < length and maps[recent[slot] + same] == maps[end + same]:
        same += 1
    if same < length or recent[slot] + length > end:
        recent[slot], recent[-1] = end, end + length
    return recent[slot]


@compiled
def write_steps(
    factors: Array,
    axes: Array,
    n_leaves: int,
    sizes: Array,
    least_run: int,
    longest_map: int,
    most_work: int,
    maps: Array,
    recent: Array,
    steps: Array,
) -> None:
    """Write a step for each product. One turn of its outer loop does `most_work` at most."""
    for step in range(len(steps)):
        c = n_leaves + step
        a, b, free = factors[c, SCANNED], factors[c, OTHER], factors[c, FIRST_FREE]
        first, stop = factors[a, FIRST], factors[a + 1, FIRST]
        other = factors[b, FIRST], factors[b + 1, FIRST]
        result = factors[c, FIRST], factors[c + 1, FIRST]

        # Free axes that end `other` too make a run, if that fills a vector.
        place, blocked, n_free, run, is_run = result[1], result[1], 1, 1, True
        while place > free:
            place, n_free = place - 1, n_free * sizes[axes[place - 1]]
            is_run &= axes[place] == axes[place + other[1] - result[1]]
            if is_run and n_free >= least_run:
                blocked, run = place, n_free
        # The inner loop takes as many of the scanned axes as a short map allows.
        split, n_inner, longest = stop, 1, min(longest_map, most_work // n_free)
        while split > first and n_inner * sizes[axes[split - 1]] <= longest:
            split, n_inner = split - 1, n_inner * sizes[axes[split - 1]]

        for column, mapped, factor in (
            (OUTER_B, (first, split), other),
            (OUTER_C, (first, split), result),
            (INNER_B, (split, stop), other),
            (INNER_C, (split, stop), result),
            (BLOCKS, (free, blocked), other),
        ):
            maps[recent[-1]] = 0
            length = _write_map(axes, mapped, axes, factor, sizes, maps, recent[-1])
            steps[step, column] = _keep_map(maps, length, recent)
        steps[step, A], steps[step, B] = factors[a, START], factors[b, START]
        steps[step, C], steps[step, MAXIMISES] = factors[c, START], factors[c, STAGE] == MAXIMISED
        steps[step, N_OUTER] = (factors[a + 1, START] - factors[a, START]) // n_inner
        steps[step, N_INNER], steps[step, N_BLOCKS], steps[step, RUN] = (
            n_inner,
            n_free // run,
            run,
        )


def in_pieces(steps: Array, most_work: int) -> list[Array]:
    """The steps in runs of bounded work. A longer step is cut along its outer loop."""
    steps = steps.view(np.intp)
    turn_work = steps[:, N_INNER] * steps[:, N_BLOCKS] * steps[:, RUN]
    strides = np.maximum(most_work // turn_work, 1)
    counts = -(-steps[:, N_OUTER] // strides)
    cut, strides, turn_work = (each.repeat(counts, axis=0) for each in (steps, strides, turn_work))
    done = strides * (np.arange(len(cut)) - (counts.cumsum() - counts).repeat(counts))
    cut[:, A] += done * cut[:, N_INNER]
    cut[:, [OUTER_B, OUTER_C]] += done[:, None]
    cut[:, N_OUTER] = np.minimum(strides, cut[:, N_OUTER] - done)
    ends = np.flatnonzero(np.diff(np.cumsum(turn_work * cut[:, N_OUTER]) // most_work)) + 1
    return np.split(cut.view(np.uintp), ends)
