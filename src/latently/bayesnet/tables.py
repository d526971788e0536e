"""Compiled passes over cases that take no inference: counting, scoring and drawing them.

Cases are `codes` of shape (variables, cases), with -1 where a variable is unobserved.
"""

from collections.abc import Sequence

import numpy as np

from latently._core.arrays import Array, log
from latently._core.jit import compiled, inlined
from latently.bayesnet.graph import Graph

_CASES_AT_ONCE = 2048
_UNIFORMS_AT_ONCE = 2**16


def count_cells(graph: Graph, codes: Array, weights: Array) -> Array:
    """The weight of the cases in each table cell, among those that show its whole family."""
    counts = np.zeros(graph.n_cells + 1)
    _in_calls(graph, codes, counts, np.array(weights, np.float64), True)
    return counts[:-1]


def complete_log_probabilities(graph: Graph, cells: Array, codes: Array) -> Array:
    """The log-probability of each case, or NaN if it has gaps."""
    logs = np.zeros(codes.shape[1])
    _in_calls(graph, codes, np.append(log(cells), np.nan), logs, False)
    return logs


def _in_calls(graph: Graph, codes: Array, by_cell: Array, by_case: Array, to_cells: bool) -> None:
    codes, where = np.ascontiguousarray(codes), np.empty(_CASES_AT_ONCE, np.uint32)
    for first in range(0, len(by_case), _CASES_AT_ONCE):
        own = by_case[first : first + _CASES_AT_ONCE]
        _add(*graph.packed[:4], codes, first, where[: len(own)], by_cell, own, to_cells)


def draw_states(
    graph: Graph, cells: Array, variables: Sequence[int], codes: Array, rng: np.random.Generator
) -> None:
    """Draw these variables of every case in turn, each given its parents."""
    count, order = codes.shape[1], np.array(variables, np.intp)
    totals, where = np.empty(len(cells)), np.empty(count, np.uint32)
    length = max(_UNIFORMS_AT_ONCE // count, 1)
    for first in range(0, len(order), length):
        some = order[first : first + length]
        _draw(*graph.packed[:4], cells, some, rng.random((len(some), count)), totals, where, codes)


@inlined
def _locate(
    families: Array, start: int, stop: int, sizes: Array, codes: Array, first: int, where: Array
) -> None:
    """Number some variables' states together, for the cases from `first`. A gap adds 2**31."""
    for case in range(len(where)):
        where[case] = 0
    for place in range(start, stop):
        size, column = np.uint32(sizes[families[place]]), codes[families[place]]
        for case in range(len(where)):
            code = np.uint32(column[np.uintp(first + case)])
            where[case] = (where[case] | code) & np.uint32(2**31) | (where[case] * size + code)


@compiled
def _add(
    families: Array,
    firsts: Array,
    starts: Array,
    sizes: Array,
    codes: Array,
    first: int,
    where: Array,
    by_cell: Array,
    by_case: Array,
    to_cells: bool,
) -> None:
    """Add each case's number to those of its cells, or the reverse. The last cell takes gaps."""
    last = np.uintp(len(by_cell) - 1)
    for variable in range(len(sizes)):
        _locate(families, firsts[variable], firsts[variable + 1], sizes, codes, first, where)
        start = np.uintp(starts[variable])
        for case in range(len(where)):
            cell = min(start + where[case], last)
            if to_cells:
                by_cell[cell] += by_case[case]
            else:
                by_case[case] += by_cell[cell]


@compiled
def _draw(
    families: Array,
    firsts: Array,
    starts: Array,
    sizes: Array,
    cells: Array,
    variables: Array,
    uniforms: Array,
    totals: Array,
    rows: Array,
    codes: Array,
) -> None:
    for turn, variable in enumerate(variables):
        start, size = starts[variable], sizes[variable]
        stop = starts[variable + 1] if variable + 1 < len(sizes) else len(cells)
        for row in range(start, stop, size):
            total = 0.0
            for cell in range(row, row + size):
                totals[cell] = total = total + cells[cell]
        _locate(families, firsts[variable], firsts[variable + 1] - 1, sizes, codes, 0, rows)
        for case in range(len(rows)):
            row = start + size * np.intp(rows[case])
            aim, state, left = uniforms[turn, case] * totals[row + size - 1], 0, size
            while left > 1:  # bisection, with no branch that the draw decides
                half = left >> 1
                state, left = state + half * (totals[row + state + half - 1] <= aim), left - half
            codes[variable, case] = state
