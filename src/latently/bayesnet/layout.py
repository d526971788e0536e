"""Where a plan's cells lie: its leaves among the network's, and its products' operands.

A *map* lists the offset, in some factor, of each combination of the states of some axes.
"""

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.bayesnet.ordering import MAXIMISED
from latently.bayesnet.products import FIRST, FIRST_FREE, OTHER, SCANNED, STAGE, START

STEP_WIDTH = 13

Run = tuple[int, int]  # where some axes start and stop in `axes`


@inlined
def _count(axes: Array, sizes: Array, run: Run) -> int:
    cells, place = 1, run[0]
    while place < run[1]:
        cells, place = cells * sizes[axes[place]], place + 1
    return cells


@inlined
def _write_map(axes: Array, sizes: Array, run: Run, factor: Run, maps: Array, start: int) -> int:
    """Go on with a map whose first offset is at `start`. Returns its length."""
    length = 1
    for place in range(run[1] - 1, run[0] - 1, -1):
        own, stride, size = factor[1] - 1, 1, sizes[axes[place]]
        while own >= factor[0] and axes[own] != axes[place]:
            own, stride = own - 1, stride * sizes[axes[own]]
        stride *= own >= factor[0]
        for cell in range(start + length, start + length * size):
            maps[cell] = maps[cell - length] + stride
        length *= size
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
        # The whole family is listed too, out of the way, for its strides.
        first, offset, is_constant, whole = end, 0, True, len(axes) - firsts[member + 1]
        for place in range(firsts[member], firsts[member + 1]):
            variable = axes[end] = axes[whole + place] = families[place]
            offset = offset * sizes[variable] + max(states[variable], 0)
            is_constant &= states[variable] >= 0
            end += states[variable] < 0 and sizes[variable] > 1
        n_constants += is_constant
        places[len(places) - n_constants if is_constant else n_cells] = starts[member] + offset
        if not is_constant:
            factors[count, FIRST], factors[count, START], count = first, n_cells, count + 1
            family = whole + firsts[member], len(axes)
            n_cells += _write_map(axes, sizes, (first, end), family, places, n_cells)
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
        key += (maps[end + cell] + 1) * (cell + 1)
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
    cuts: Array,
) -> tuple[int, int]:
    """Write the products as steps for `messages`, and cut those into pieces of bounded work.

    Returns the numbers of steps and of cuts.
    """
    n_steps = n_cuts = work = 0
    for product in range(n_leaves, len(factors) - 1):
        a, b = factors[product, SCANNED], factors[product, OTHER]
        first, stop, free = factors[a, FIRST], factors[a + 1, FIRST], factors[product, FIRST_FREE]
        other = factors[b, FIRST], factors[b + 1, FIRST]
        result = factors[product, FIRST], factors[product + 1, FIRST]

        # The inner loop takes as many of the scanned axes as a short map allows.
        n_free, split, n_inner = _count(axes, sizes, (free, result[1])), stop, 1
        longest = min(longest_map, most_work // n_free)
        while split > first and n_inner * sizes[axes[split - 1]] <= longest:
            split, n_inner = split - 1, n_inner * sizes[axes[split - 1]]
        # Free axes that end `other` too make a run, if that fills a vector.
        blocked, run = result[1], 1
        while blocked > free and axes[blocked - 1] == axes[blocked - 1 + other[1] - result[1]]:
            blocked, run = blocked - 1, run * sizes[axes[blocked - 1]]
        if run < least_run:
            blocked, run = result[1], 1

        outer, inner, step = (first, split), (split, stop), steps[n_steps]
        for column, mapped, factor in (
            (3, outer, other),
            (4, outer, result),
            (6, inner, other),
            (7, inner, result),
            (9, (free, blocked), other),
        ):
            maps[recent[-1]] = 0
            length = _write_map(axes, sizes, mapped, factor, maps, recent[-1])
            step[column] = _keep_map(maps, length, recent)
        step[0], step[1], step[2] = factors[a, START], factors[b, START], factors[product, START]
        step[8], step[10], step[11] = n_inner, n_free // run, run
        step[12] = factors[product, STAGE] == MAXIMISED

        n_outer, stride = _count(axes, sizes, outer), max(most_work // (n_inner * n_free), 1)
        for done in range(0, n_outer, stride):
            for column in range(STEP_WIDTH):
                moved = n_inner if column == 0 else int(3 <= column <= 4)
                steps[n_steps, column] = step[column] + done * moved
            steps[n_steps, 5] = count = min(stride, n_outer - done)
            n_steps, work = n_steps + 1, work + count * n_inner * n_free
            if work >= most_work:
                cuts[n_cuts], n_cuts, work = n_steps, n_cuts + 1, 0
    return n_steps, n_cuts
