"""Forward-backward around a visible chain's gaps, over only the histories that the labels allow.

A *history* is the last `order` labels, read as the digits of a number. With g gaps among them there
are K^g, listed with the oldest gap as the highest digit: `o` counts its labels, `r` the rest, and
`j` the next label. A *stretch* runs from a gap until the history is known again.

Masses are scaled probabilities. Where those may have underflowed, the same loops run in logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined

FIRST, STOP, BEGIN, HISTORY, SIZE = range(5)  # of a stretch; BEGIN is that of its sequence
SCORES, LASTS, MOVES, LABELS, PAIRS = range(5)  # what `walk` can add up

_TINY = 1e-280


class Labels(NamedTuple):
    """Codes with -1 for a gap, and how they index a table of the next label's probabilities."""

    codes: Array
    n_labels: int
    order: int
    n_rests: int  # K^(order - 1)
    offsets: Array  # the table's first row for each step of a sequence; the last serves on


class Room(NamedTuple):
    """For one stretch. Its step i has the entries from edges[i], which sum to totals[i]."""

    edges: Array
    totals: Array
    histories: Array
    masses: Array


@compiled
def survey(labels: Labels, bounds: Array, cells: Array, stretches: Array) -> int:
    """Give each known move its cell of the table, from 1. Returns the number of stretches."""
    codes, count, order, n_rests, offsets = labels
    found = 0
    for s in range(len(bounds) - 1):
        begin, history, n_gaps = bounds[s], 0, 0
        for t in range(begin, bounds[s + 1]):
            code, oldest = codes[t], codes[t - order] if t - begin >= order else 0
            move = history * count + max(code, 0)
            if n_gaps == 0 and code >= 0:
                cells[t] = 1 + offsets[min(t - begin, len(offsets) - 1)] * count + move
            else:
                if n_gaps == 0:
                    stretches[found, FIRST], stretches[found, BEGIN] = t, begin
                    stretches[found, HISTORY], stretches[found, SIZE] = history, 1
                    found += 1
                n_gaps, width = n_gaps + (code < 0) - (oldest < 0), 1
                for _ in range(n_gaps):
                    width *= count
                stretches[found - 1, STOP] = t + 1
                stretches[found - 1, SIZE] += width
            history = move - max(oldest, 0) * n_rests * count
    return found


@compiled
def walk(
    task: int,
    labels: Labels,
    table: Array,
    least: float,
    stretches: Array,
    room: Room,
    places: Array,
    out: Array,
) -> float:
    """Add what the task asks for to `out`, and return the log-likelihood.

    `least` is the table's least entry above zero. `places` has a row of `out` for each stretch:
    that of its first gap for `LABELS`, and its sequence's for `LASTS`.
    """
    log_likelihood = 0.0
    for s in range(len(stretches)):
        stretch = stretches[s]
        first, length = stretch[FIRST], stretch[STOP] - stretch[FIRST]
        own, in_logs = _filter(labels, table, least, stretch, room)
        log_likelihood += own
        if task == SCORES:
            for i in range(length):
                out[first + i, 0] = room.totals[i + 1] if in_logs else math.log(room.totals[i + 1])
        elif own == -math.inf:
            break
        elif task == LASTS:
            scale = _inverse(room.totals[length], in_logs)
            for e in range(room.edges[length], room.edges[length + 1]):
                share = _times(room.masses[e], scale, in_logs)
                out[places[s], room.histories[e]] = _plain(share, in_logs)
        else:
            _smooth(task, labels, table, stretch, room, in_logs, places[s], out)
    return log_likelihood


@compiled
def draw(
    labels: Labels,
    table: Array,
    least: float,
    stretches: Array,
    room: Room,
    uniforms: Array,
    drawn: Array,
    counts: Array,
) -> None:
    """Draw the stretches' labels into `drawn`, and count their moves.

    It takes a uniform number for each step, and one more for each stretch.
    """
    edges, totals, histories, masses = room
    used = 0
    for s in range(len(stretches)):
        stretch = stretches[s]
        in_logs = _filter(labels, table, least, stretch, room)[1]
        length = stretch[STOP] - stretch[FIRST]
        left, scale = uniforms[used], _inverse(totals[length], in_logs)
        chosen = edges[length]
        for e in range(edges[length], edges[length + 1]):
            share = _plain(_times(masses[e], scale, in_logs), in_logs)
            if left >= 0 and share > 0:
                chosen, left = e, left - share
        for i in range(length - 1, -1, -1):
            low, n_next, _, n_rest, offset = _shape(labels, stretch, i, edges)
            r, j = divmod(chosen - edges[i + 1], n_next)
            left, whole = uniforms[used + 1 + i], _inverse(masses[chosen], in_logs)
            scale, chosen = _inverse(totals[i], in_logs), edges[i] + r
            for e in range(edges[i] + r, edges[i + 1], n_rest):
                entry = _entry(table[offset + histories[e], low + j], in_logs)
                mass = _times(_times(masses[e], scale, in_logs), entry, in_logs)
                share = _plain(_times(mass, whole, in_logs), in_logs)
                if left >= 0 and share > 0:
                    chosen, left = e, left - share
            drawn[stretch[FIRST] + i] = low + j
            counts[offset + histories[chosen], low + j] += 1
        used += length + 1


@inlined
def _filter(
    labels: Labels, table: Array, least: float, stretch: Array, room: Room
) -> tuple[float, bool]:
    """Fill the room. Returns the stretch's log-likelihood, and whether the room is in logarithms.

    Lost mass matters only if the stretch is itself that unlikely.
    """
    edges, totals, histories, masses = room
    edges[0], edges[1], histories[0] = 0, 1, stretch[HISTORY]
    for in_logs in (False, True):
        zero, one = (-math.inf, 0.0) if in_logs else (0.0, 1.0)
        masses[0] = totals[0] = one
        log_likelihood, likelihood, smallest = 0.0, 1.0, 1.0
        for i in range(stretch[STOP] - stretch[FIRST]):
            low, n_next, n_old, n_rest, offset = _shape(labels, stretch, i, edges)
            before, now = edges[i], edges[i + 1]
            edges[i + 2] = now + n_rest * n_next
            scale = _inverse(totals[i], in_logs) if totals[i] > zero else zero
            is_full = stretch[FIRST] + i - stretch[BEGIN] >= labels.order
            oldest = max(labels.codes[stretch[FIRST] + i - labels.order], 0) if is_full else 0
            for r in range(n_rest):
                onward = (histories[before + r] - oldest * labels.n_rests) * labels.n_labels + low
                for j in range(n_next):
                    at = np.uintp(now + r * n_next + j)
                    histories[at], masses[at] = onward + j, zero
            for o in range(n_old):
                for r in range(n_rest):
                    e = np.uintp(before + o * n_rest + r)
                    share = _times(masses[e], scale, in_logs)
                    smallest = min(smallest, share if share > 0 else 1.0)
                    row, at = np.uintp(offset + histories[e]), np.uintp(now + r * n_next)
                    for j in range(np.uintp(n_next)):
                        term = _times(
                            share, _entry(table[row, np.uintp(low) + j], in_logs), in_logs
                        )
                        masses[at + j] = _plus(masses[at + j], term, in_logs)
            total = zero
            for mass in masses[now : edges[i + 2]]:
                total = _plus(total, mass, in_logs)
            totals[i + 1] = total
            if in_logs:
                log_likelihood += total
            elif likelihood * total > _TINY:
                likelihood *= total
            else:
                log_likelihood += math.log(likelihood) + math.log(total)
                likelihood = 1.0
        if in_logs or log_likelihood == 0 or smallest * least > _TINY:
            break
    return log_likelihood + math.log(likelihood), in_logs


@inlined
def _smooth(
    task: int,
    labels: Labels,
    table: Array,
    stretch: Array,
    room: Room,
    in_logs: bool,
    place: int,
    out: Array,
) -> None:
    """Add up each move's posterior. Masses give way to their posterior over their mass."""
    edges, totals, histories, masses = room
    first, length = stretch[FIRST], stretch[STOP] - stretch[FIRST]
    zero = -math.inf if in_logs else 0.0
    for last in range(edges[length], edges[length + 1]):
        masses[last] = _inverse(totals[length], in_logs)
    for i in range(length if task == LABELS else 0):
        place += labels.codes[first + i] < 0
    for i in range(length - 1, -1, -1):
        low, n_next, n_old, n_rest, offset = _shape(labels, stretch, i, edges)
        scale, is_gap = _inverse(totals[i], in_logs), labels.codes[first + i] < 0
        place -= is_gap
        for o in range(n_old):
            for r in range(n_rest):
                e = np.uintp(edges[i] + o * n_rest + r)
                if masses[e] == zero:
                    continue
                row, at = np.uintp(offset + histories[e]), np.uintp(edges[i + 1] + r * n_next)
                if task == MOVES:
                    target = row
                elif task == PAIRS:
                    target = np.uintp(
                        (first + i) * labels.n_labels + histories[e] % labels.n_labels
                    )
                else:
                    target = np.uintp(place)
                share, total = _times(masses[e], scale, in_logs), zero
                for j in range(np.uintp(n_next)):
                    label = np.uintp(low) + j
                    term = _times(_entry(table[row, label], in_logs), masses[at + j], in_logs)
                    total = _plus(total, term, in_logs)
                    if is_gap or task != LABELS:
                        out[target, label] += _plain(_times(share, term, in_logs), in_logs)
                masses[e] = _times(total, scale, in_logs)


@inlined
def _shape(labels: Labels, stretch: Array, i: int, edges: Array) -> tuple[int, int, int, int, int]:
    """Of a step: its first label, the counts of `j`, `o` and `r`, and the table's first row."""
    codes, count, order, _, offsets = labels
    t, n_before = stretch[FIRST] + i, edges[i + 1] - edges[i]
    age, n_old, n_rest = t - stretch[BEGIN], 1, n_before
    if age >= order and codes[t - order] < 0:
        n_old, n_rest = count, 1 if n_before == count else n_before // count
    offset = offsets[min(age, len(offsets) - 1)]
    return max(codes[t], 0), count if codes[t] < 0 else 1, n_old, n_rest, offset


@inlined
def _entry(probability: float, in_logs: bool) -> float:
    return math.log(probability) if in_logs else probability


@inlined
def _plain(mass: float, in_logs: bool) -> float:
    return math.exp(mass) if in_logs else mass


@inlined
def _times(a: float, b: float, in_logs: bool) -> float:
    return a + b if in_logs else a * b


@inlined
def _inverse(mass: float, in_logs: bool) -> float:
    return -mass if in_logs else 1 / mass


@inlined
def _plus(a: float, b: float, in_logs: bool) -> float:
    if not in_logs:
        return a + b
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > -math.inf else high
