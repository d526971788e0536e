"""Lloyd's k-means, with Hamerly's bounds to pass over rows that cannot change cluster.

Distances come from the fast product form, in the data's own precision. A row whose two nearest
centres are within rounding of each other is measured again exactly, so no offset or spread of the
data changes an assignment. In the loops `r` is a row, `k` a centre and `j` a column.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from latently._core import simd
from latently._core.arrays import Array, everywhere
from latently._core.cells import NO_WEIGHTS, read_only
from latently._core.jit import compiled
from latently._core.progress import Report, silent
from latently._core.table import row_spans
from latently._core.workers import Workers, add_pairs

_TILE = 4  # centres whose distances stay in registers together
_SPAN_WORK = 2**24  # multiply-adds that a thread takes at a time
_ROWS_A_GAP = 40  # rows a centre, from which the distances between centres repay their cost
_MANY_CENTRES = 64
_MEAN_ROUNDING = 16 * np.finfo(np.float64).eps
_FAR = 1e100  # a distance that calls for a look at the row's cells


class Clustering(NamedTuple):
    """Centres, with the rows assigned to them."""

    centres: Array
    labels: Array
    costs: Array  # each row's weight times its squared distance

    @property
    def inertia(self) -> float:
        return float(self.costs.sum())


class Candidates(NamedTuple):
    """Rows that could found a cluster, the costliest first."""

    rows: Array
    labels: Array
    weights: Array
    costs: Array


class Steps(Protocol):
    """Rows and centres, wherever the rows lie."""

    centres: Array

    @property
    def tallies(self) -> Array: ...
    def assign(self) -> int: ...
    def move(self) -> float: ...
    def inertia(self) -> float: ...


def iterate(state: Steps, max_iter: int, tol: float, report: Report = silent) -> tuple[int, bool]:
    """Step until no row changes cluster, or the centres hardly move: the steps, and whether so.

    That is when their squared moves sum to at most `tol` times a column's variance within clusters.
    """
    n_iter, converged, inertia = 0, False, math.inf
    while n_iter < max_iter and not converged:
        n_iter += 1
        if not state.assign() and n_iter > 1:
            return n_iter, True
        moved = state.move()
        report(moved)
        allowance = tol and tol / (state.centres.shape[1] * state.tallies[:, -2].sum())
        # Inertia only falls, so it is measured again only when the last figure would allow a stop.
        if tol and moved <= allowance * inertia:
            inertia = state.inertia()
            converged = moved <= allowance * inertia
    state.assign()
    return n_iter, converged


def lloyd(
    X: Array, weights: Array | None, centres: Array, max_iter: int, tol: float, workers: Workers
) -> Clustering:
    """`iterate` over rows in memory."""
    state = Assignment(X, weights, centres, workers)
    iterate(state, max_iter, tol)
    return Clustering(state.centres, state.labels, state.costs())


def farthest(costs: Array, count: int) -> Array:
    """The places of the `count` largest costs, the largest first."""
    count = min(count, len(costs))
    places = np.argpartition(-costs, count - 1)[:count]
    return places[np.argsort(-costs[places], kind="stable")]


def reseed(tallies: Array, centres: Array, candidates: Candidates) -> dict[int, int]:
    """Move a candidate to each empty cluster, in `tallies`. Returns their clusters by place."""
    empty, moved = np.flatnonzero(tallies[:, -1] == 0).tolist(), {}
    for place, (row, source, weight, cost) in enumerate(zip(*candidates, strict=True)):
        # A row that only rounding parts from its centre would go to and fro for ever.
        is_apart = empty and (abs(row - centres[source]) > _MEAN_ROUNDING * abs(row)).any()
        if is_apart and cost > 0 and tallies[source, -1] > 1:
            target = moved[place] = empty.pop(0)
            tallies[target] = 0
            for k, sign in ((source, -1), (target, 1)):
                tallies[k] += sign * np.append(weight * (row - centres[k]), [weight, 1])
    return moved


class Assignment:
    """Rows in memory, each with its centre and the bounds that spare most of them a look."""

    def __init__(self, X: Array, weights: Array | None, centres: Array, workers: Workers) -> None:
        self.X = read_only(X)
        self.weights = NO_WEIGHTS if weights is None else weights
        self.centres = np.array(centres, dtype=np.float64, order="C")
        self.workers = workers
        n_centres, n_columns = self.centres.shape
        self.spans = row_spans(len(X), (n_centres + 16) * (n_columns + 4), _SPAN_WORK)
        self.rounding = 2 * (n_columns + 4) * float(np.finfo(X.dtype).eps)
        self.labels = np.full(len(X), -1, np.int32)
        # By row: a bound above its own centre's distance, and one below every other's.
        self.bounds = np.empty((len(X), 2), X.dtype)
        # By centre: deviations of the rows that came or went, then its weight and its row count.
        self.tallies = np.zeros((n_centres, n_columns + 2))
        some = self.centres[:: n_centres // _MANY_CENTRES + 1]
        self.origin = np.sort(some, axis=0)[len(some) // 2].astype(X.dtype)
        # By centre: -2 (centre - origin), then its squared norm. Padding can never be nearest.
        self.linear = np.zeros((simd.padded(n_centres, _TILE), n_columns + 1), X.dtype)
        self.linear[n_centres:, -1] = np.inf
        self.drifts = np.zeros((n_centres, 3))  # its move; the others' largest; its nearest other
        _place(self.centres, self.origin, self.centres, self.linear, self.drifts, False)

    def assign(self) -> int:
        """Give each row to its nearest centre. Returns how many changed."""
        changes = self.workers.fold(lambda span: self._assign(span, True), self.spans)
        self.tallies += changes[:-1]
        return int(changes[-1, 0])

    def label(self) -> bool:
        """A first `assign` that sets only `labels`. Returns whether every row is surely sound.

        One that is not has a missing, infinite or enormous cell.
        """
        return not self.workers.fold(lambda span: self._assign(span, False)[-1, 1], self.spans)

    def score(self) -> tuple[float, bool]:
        """`inertia` and `label`, in one pass."""

        def of_span(span: slice) -> tuple[float, float]:
            doubts = self._assign(span, False)[-1, 1]
            return float(self._costs(span, np.empty(span.stop - span.start)).sum()), doubts

        inertia, doubts = self.workers.fold(of_span, self.spans, add_pairs)
        return inertia, not doubts

    def _assign(self, span: slice, tally: bool) -> Array:
        n_centres, n_columns = self.centres.shape
        changes = np.zeros((n_centres + 1, n_columns + 2))
        tile = np.zeros((n_columns + 4, simd.VECTOR_BYTES // self.X.itemsize), self.X.dtype)
        doubtful = np.empty(span.stop - span.start + tile.shape[1], np.uintp)
        _assign(
            self.X, self.weights, span.start, span.stop, self.centres, self.origin, self.linear,
            self.drifts, self.rounding, tally, doubtful, tile, self.labels, self.bounds, changes,
        )  # fmt: skip
        return changes

    def move(self) -> float:
        """Move each centre to its rows' mean. Returns the sum of the squared moves."""
        if not everywhere(self.tallies[:, -1]):
            rows, candidates = self.farthest_rows(2 * len(self.centres))
            for place, cluster in reseed(self.tallies, self.centres, candidates).items():
                self.labels[rows[place]], self.bounds[rows[place]] = cluster, (np.inf, 0)
        means = np.empty_like(self.centres)
        _means(self.tallies, self.centres, means)
        return self._place(means)

    def follow(self, centres: Array) -> None:
        """Take centres that other rows have had a part in."""
        self.tallies[self.tallies[:, -1] == 0] = 0  # all that is left there is rounding
        self.tallies[:, :-2] -= self.tallies[:, -2:-1] * (centres - self.centres)
        self._place(np.array(centres, order="C"))

    def _place(self, centres: Array) -> float:
        gaps_pay = len(self.X) > _ROWS_A_GAP * len(centres)
        return _place(centres, self.origin, self.centres, self.linear, self.drifts, gaps_pay)

    def farthest_rows(self, count: int) -> tuple[Array, Candidates]:
        """The rows that lie farthest from their own centres, and their places."""
        costs = self.costs()
        rows = farthest(costs, count)
        weights = self.weights[rows] if len(self.weights) else np.ones(len(rows))
        return rows, Candidates(self.X[rows], self.labels[rows], weights, costs[rows])

    def inertia(self) -> float:
        """The sum of `costs`."""
        return float(self.costs().sum())

    def costs(self) -> Array:
        """Each row's weight times its squared distance to its centre."""
        out = np.empty(len(self.X))
        self.workers.map(lambda span: self._costs(span, out[span]), self.spans)
        return out

    def _costs(self, span: slice, out: Array) -> Array:
        _residuals(self.X, self.weights, span.start, self.centres, self.labels, out)
        return out


@compiled
def _assign(
    X: Array,
    weights: Array,
    start: int,
    stop: int,
    centres: Array,
    origin: Array,
    linear: Array,
    drifts: Array,
    rounding: float,
    tally: bool,
    doubtful: Array,
    tile: Array,
    labels: Array,
    bounds: Array,
    changes: Array,
) -> None:
    n_centres, n_columns = centres.shape
    # Unsigned indices spare Numba its test for negative ones.
    n_doubtful, is_first = np.uintp(0), labels[start] < 0
    for r in range(np.uintp(start), np.uintp(stop)):
        doubtful[n_doubtful] = r
        upper = lower = 0.0
        if not is_first:
            own = np.uint32(labels[r])
            upper = bounds[r, 0] * (1 + rounding) + drifts[own, 0]
            lower = max(bounds[r, 1] * (1 - rounding) - drifts[own, 1], drifts[own, 2] - upper)
            bounds[r, 0], bounds[r, 1] = upper, lower
        n_doubtful += np.uintp(upper >= lower)

    width = simd.lanes(tile)
    for spare in range(width):
        doubtful[np.intp(n_doubtful) + spare] = start
    for first in range(0, np.intp(n_doubtful), width):
        count = min(width, np.intp(n_doubtful) - first)
        for lane in range(0, width, 4):
            at = first + lane
            r0, r1, r2, r3 = doubtful[at], doubtful[at + 1], doubtful[at + 2], doubtful[at + 3]
            for j in range(n_columns):
                tile[j, lane], tile[j, lane + 1] = X[r0, j], X[r1, j]
                tile[j, lane + 2], tile[j, lane + 3] = X[r2, j], X[r3, j]
        norm = winner = simd.full(tile, 0.0)
        for j in range(n_columns):
            cells = simd.load(tile, (j, 0)) - origin[j]
            simd.store(tile, (j, 0), cells)
            norm += cells * cells
        best = second = simd.full(tile, np.inf)
        for k in range(0, n_centres, _TILE):
            d0, d1 = norm + linear[k, n_columns], norm + linear[k + 1, n_columns]
            d2, d3 = norm + linear[k + 2, n_columns], norm + linear[k + 3, n_columns]
            for j in range(n_columns):
                cells = simd.load(tile, (j, 0))
                d0 += cells * linear[k, j]
                d1 += cells * linear[k + 1, j]
                d2 += cells * linear[k + 2, j]
                d3 += cells * linear[k + 3, j]
            for offset, distance in enumerate((d0, d1, d2, d3)):
                winner = simd.where(distance < best, k + offset, winner)
                second = simd.minimum(simd.maximum(distance, best), second)
                best = simd.minimum(distance, best)
        # A centre at squared distance s has a squared norm of at most 2 (norm + s).
        upper_squared = best + (norm * 3.0 + best * 2.0) * rounding + 1e-30
        lower_squared = second * (1 - 2 * rounding) - norm * (3 * rounding)
        simd.store(tile, (n_columns, 0), winner)
        simd.store(tile, (n_columns + 1, 0), simd.sqrt(upper_squared))
        simd.store(tile, (n_columns + 2, 0), simd.sqrt(simd.maximum(lower_squared, 0.0)))

        for lane in range(count):
            r, k = doubtful[np.uintp(first + lane)], int(tile[n_columns, lane])
            upper, lower = float(tile[n_columns + 1, lane]), float(tile[n_columns + 2, lane])
            if not upper < lower < np.inf:
                upper = lower = np.inf
                for other in range(n_centres):
                    exact = 0.0
                    for j in range(n_columns):
                        exact += (X[r, j] - centres[other, j]) ** 2
                    lower = min(max(exact, upper), lower)
                    if exact < upper:
                        k, upper = other, exact
                upper, lower = math.sqrt(upper), math.sqrt(lower)
            previous, labels[r] = labels[r], k
            if not tally:
                if not upper < _FAR:
                    changes[n_centres, 1] = 1.0
                continue
            bounds[r, 0], bounds[r, 1] = upper, lower
            if k == previous:
                continue
            weight = weights[r] if len(weights) else 1.0
            if weight > 0:
                changes[n_centres, 0] += 1
                for cluster, sign in ((k, 1.0), (np.intp(previous), -1.0)):
                    if cluster >= 0:
                        for j in range(n_columns):
                            changes[cluster, j] += sign * weight * (X[r, j] - centres[cluster, j])
                        changes[cluster, n_columns] += sign * weight
                        changes[cluster, n_columns + 1] += sign


@compiled
def _means(tallies: Array, centres: Array, out: Array) -> None:
    """The rows' deviations from these are zero, and so the tallies' are made."""
    n_centres, n_columns = centres.shape
    for k in range(n_centres):
        occupied = tallies[k, n_columns + 1] > 0
        for j in range(n_columns):
            out[k, j] = centres[k, j] + (tallies[k, j] / tallies[k, n_columns] if occupied else 0.0)
            tallies[k, j] = 0.0


@compiled
def _place(
    new: Array, origin: Array, centres: Array, linear: Array, drifts: Array, with_gaps: bool
) -> float:
    n_centres, n_columns = centres.shape
    total = largest = runner_up = 0.0
    for k in range(n_centres):
        moved = norm = 0.0
        for j in range(n_columns):
            moved += (new[k, j] - centres[k, j]) ** 2
            centres[k, j] = new[k, j]
            norm += (centres[k, j] - origin[j]) ** 2
            linear[k, j] = -2 * (centres[k, j] - origin[j])
        linear[k, n_columns] = norm
        total += moved
        drifts[k, 0], drifts[k, 2] = math.sqrt(moved), np.inf if with_gaps else 0.0
        runner_up = max(min(drifts[k, 0], largest), runner_up)
        largest = max(drifts[k, 0], largest)
    for k in range(n_centres):
        drifts[k, 1] = runner_up if drifts[k, 0] == largest else largest
        for other in range(k * with_gaps):
            apart = 0.0
            for j in range(n_columns):
                apart += (centres[k, j] - centres[other, j]) ** 2
            drifts[k, 2] = min(math.sqrt(apart), drifts[k, 2])
            drifts[other, 2] = min(math.sqrt(apart), drifts[other, 2])
    return total


@compiled
def _residuals(
    X: Array, weights: Array, start: int, centres: Array, labels: Array, out: Array
) -> None:
    for place in range(len(out)):
        r = np.uintp(start + place)
        k, total = np.uint32(labels[r]), 0.0
        for j in range(centres.shape[1]):
            total += (X[r, j] - centres[k, j]) ** 2
        out[place] = total * weights[r] if len(weights) else total
