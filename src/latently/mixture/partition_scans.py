"""Scans that reseat one row at a time, with all weights and parameters integrated out.

This is algorithm 3 of Neal (2000), for Gaussian and categorical columns. Few rows leave a partition
in doubt, and it takes many scans to cross that doubt. Compiled, they cost no more than one sweep.
No single row can cross between one cluster and two, so the same steps also make splits and merges,
by seating the rows of two clusters anew in a random order (sequential allocation, after Dahl).

Gaussian columns are whitened by the prior, whose mean is then 0 and whose scale is I. In the loops
`r` is a row, `k` a cluster, `b` a block of columns that share a covariance, and `i`, `j` columns.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln

from latently._core.arrays import Array
from latently._core.jit import compiled, inlined
from latently.distributions.categorical import Categorical
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.independent import placed_families

_WORK, _MOST_SCANS = 120_000, 40  # a sweep's; the work is counted in multiplications a cluster
_MOVES_A_SCAN, _MOST_MOVES = 4, 24
_LOGARITHM = 16  # multiplications
_NEAR_UNDERFLOW, _NEGLIGIBLE = 1e-200, 50.0


class Base(NamedTuple):
    """The prior, as the loops read it."""

    edges: Array  # of the blocks
    mean_weights: Array  # (blocks,)
    dofs: Array  # (blocks,)
    constants: Array  # (blocks, n + 1): of the predictive density, by the rows seen
    alphas: Array  # of each categorical column's total, and then of every label


class Clusters(NamedTuple):
    """Each cluster's posterior. `roots` holds the blocks' Cholesky factors along its diagonal."""

    sizes: Array
    seen: Array
    means: Array
    roots: Array
    log_roots: Array  # of the blocks' determinants
    tallies: Array


@dataclass(frozen=True)
class Scans:
    """What the chains share."""

    count: int
    base: Base
    numeric: Array  # places of columns
    centre: Array
    whitener: Array
    codes: Array  # (n, categorical columns): places in `alphas`, or -1 for a gap

    @classmethod
    def of(cls, family: Family, X: Array) -> Self | None:
        """None for other families, and for data so large that one scan would outweigh a sweep."""
        blocks, alphas, labelled = list[Any](), list[Array](), list[int]()
        for group, places in placed_families(family):
            own = np.arange(X.shape[1])[places]
            if type(group) is Categorical:
                alphas, labelled = alphas + group._prior.concentration, [*labelled, *own]
            elif type(group) is Gaussian and not (group.form.tied or group.form.spherical):
                blocks += _blocks(group, own)
            else:
                return None
        columns, centres, weights, dofs, maps = zip(*blocks, strict=True) if blocks else [()] * 5
        sizes = np.array([whitener.shape[1] for whitener in maps], np.intp)
        work = _LOGARITHM * (1 + len(sizes)) + sizes @ sizes + 2 * len(labelled)
        if not (count := min(_WORK // (len(X) * work), _MOST_SCANS)):
            return None
        prior = np.array(weights, float), np.array(dofs, float)
        base = Base(
            np.cumsum([0, *sizes]),
            *prior,
            _constants(sizes, *prior, len(X)),
            np.concatenate([[alpha.sum() for alpha in alphas], *alphas]),
        )
        firsts = np.cumsum([len(alphas), *map(len, alphas)])[:-1]
        return cls(
            int(count),
            base,
            np.concatenate([np.empty(0, np.intp), *columns]),
            np.concatenate([[], *centres]),
            block_diag(np.eye(0), *maps),
            np.nan_to_num(X[:, labelled] + firsts, nan=-1).astype(np.intp, order="C"),
        )

    def run(self, X: Array, labels: Array, alpha: float, rng: np.random.Generator) -> None:
        """Change the labels in place, perhaps leaving numbers unused. A block is whole or blank."""
        cells = X[:, self.numeric] - self.centre
        points = np.nan_to_num(cells) @ self.whitener
        points[np.isnan(cells) @ (self.whitener != 0)] = np.nan
        n_moves = min(_MOVES_A_SCAN * self.count, _MOST_MOVES) if len(X) > 1 else 0
        room, size, n_blocks = len(X) + n_moves + 2, points.shape[1], len(self.base.dofs)
        shapes = (), (n_blocks,), (size,), (size, size), (n_blocks,), self.base.alphas.shape
        clusters = Clusters(*(np.empty((room, *shape)) for shape in shapes))
        rows, uniforms = (points, self.codes), rng.random((self.count + n_moves, len(X)))
        given = alpha, self.base, clusters, np.empty(room), np.empty(size)
        orders = rng.permuted(np.tile(np.arange(len(X)), (n_moves, 1)), axis=1)
        _split_or_merge(rows, labels, int(labels.max()) + 1, orders, uniforms[self.count :], *given)
        _scan(rows, labels, int(labels.max()) + 1, uniforms[: self.count], *given)


def _blocks(group: Gaussian, columns: Array) -> list[tuple[Any, ...]]:
    """Each block's columns, its prior's mean, mean weight and degrees of freedom, and whitener."""
    prior, into = group._prior, np.eye(len(columns))
    centre = prior.mean[0]
    if group._plane:
        prior, into = group._plane.marginal(prior), group._plane.into
    if group.form.dense:
        whitener = into @ np.linalg.inv(np.linalg.cholesky(prior.scale[0])).T
        return [(columns, centre, prior.mean_weight.item(), prior.dof.item(), whitener)]
    kept, whiteners = into.argmax(axis=0)[:, None], prior.scale.reshape(-1, 1, 1) ** -0.5
    fields = columns[kept], centre[kept], prior.mean_weight[0], prior.dof[0], whiteners
    return list(zip(*fields, strict=True))


def _constants(sizes: Array, mean_weights: Array, dofs: Array, n_rows: int) -> Array:
    seen, sizes = np.arange(n_rows + 1), sizes[:, None]
    halves, weights = (dofs[:, None] + seen + 1) / 2, mean_weights[:, None] + seen
    return gammaln(halves) - gammaln(halves - sizes / 2) - sizes / 2 * np.log1p(1 / weights)


@compiled
def _scan(
    rows: Any,
    labels: Array,
    count: int,
    uniforms: Array,
    alpha: float,
    base: Any,
    clusters: Any,
    chances: Array,
    spare: Array,
) -> None:
    """Of the `count` clusters, one at least is always empty. The room's last holds the prior."""
    sizes, count = clusters.sizes, count + 1
    for k in range(-1, count):
        _clear(k, base, clusters)
    for r in range(len(labels)):
        _seat(rows, r, labels[r], 1.0, base, clusters, spare)
    for scan in range(len(uniforms)):
        for r in range(len(labels)):
            own, peak, n_empty, total = labels[r], -np.inf, 0, 0.0
            for k in range(count):
                others = sizes[k] - (k == own)
                n_empty += others == 0
                chances[k] = -np.inf
                if others or n_empty == 1:
                    chances[k] = _log_predictive(rows, r, k, k == own, base, clusters, spare)
                    peak = max(peak, chances[k])
            for k in range(count):
                if chances[k] > peak - _NEGLIGIBLE:
                    others = sizes[k] - (k == own)
                    total += (others if others else alpha) * math.exp(chances[k] - peak)
                chances[k] = total
            mark, chosen = (1.0 - uniforms[scan, r]) * total, 0
            for k in range(count - 1):
                chosen += chances[k] < mark
            if chosen != own:
                if sizes[chosen] == 0 and n_empty == 1:
                    _clear(count, base, clusters)
                    count += 1
                for k, sign in (own, -1.0), (chosen, 1.0):
                    _seat(rows, r, k, sign, base, clusters, spare)
                labels[r] = chosen


@compiled
def _split_or_merge(
    rows: Any,
    labels: Array,
    count: int,
    orders: Array,
    draws: Array,
    alpha: float,
    base: Any,
    clusters: Any,
    chances: Array,
    spare: Array,
) -> None:
    """The first two rows of an order found clusters 0 and 1, and cluster 2 takes the rows of both.

    A row's side replaces its uniform in `draws`, and the first row's uniform decides the move.
    """
    for move in range(len(orders)):
        first, second = labels[orders[move, 0]], labels[orders[move, 1]]
        threshold = math.log(1.0 - draws[move, orders[move, 0]])
        odds = math.log(alpha)  # of two clusters against one, over the chance of these sides
        for k in range(-1, 3):
            _clear(k, base, clusters)
        for place in range(len(labels)):
            r = orders[move, place]
            if labels[r] != first and labels[r] != second:
                continue
            for k in range(3):
                chances[k] = _log_predictive(rows, r, k, False, base, clusters, spare)
                chances[k] += math.log(max(clusters.sizes[k], 1.0))
            if place < 2:
                side, either = place, chances[place]
            else:
                lesser = math.exp(-abs(chances[0] - chances[1]))
                either = max(chances[0], chances[1]) + math.log1p(lesser)
                is_drawn = draws[move, r] < math.exp(chances[1] - either)
                side = int(is_drawn if first == second else labels[r] == second)
            odds, draws[move, r] = odds + either - chances[2], side
            for k in side, 2:
                _seat(rows, r, k, 1.0, base, clusters, spare)
        if threshold < (odds if first == second else -odds):
            for r in range(len(labels)):
                if labels[r] == second and draws[move, r] == 1:
                    labels[r] = count + move if first == second else first


@inlined
def _clear(k: int, base: Any, clusters: Any) -> None:
    clusters.sizes[k] = 0.0
    for b in range(len(base.dofs)):
        _clear_block(k, b, base, clusters)
    for j in range(len(base.alphas)):
        clusters.tallies[k, j] = 0.0


@inlined
def _clear_block(k: int, b: int, base: Any, clusters: Any) -> None:
    clusters.seen[k, b], clusters.log_roots[k, b] = 0.0, 0.0
    for i in range(base.edges[b], base.edges[b + 1]):
        for j in range(base.edges[b], i):
            clusters.roots[k, i, j] = 0.0
        clusters.means[k, i], clusters.roots[k, i, i] = 0.0, 1.0


@inlined
def _seat(rows: Any, r: int, k: int, sign: float, base: Any, clusters: Any, shift: Array) -> None:
    """Add a row to a cluster, or with a `sign` of -1 take it away."""
    (points, codes), (sizes, seen, means, roots, log_roots, tallies) = rows, clusters
    sizes[k] += sign
    for b in range(len(base.dofs)):
        first, stop = base.edges[b], base.edges[b + 1]
        if math.isnan(points[r, first]):
            continue
        if seen[k, b] + sign == 0:
            _clear_block(k, b, base, clusters)
            continue
        before, determinant = base.mean_weights[b] + seen[k, b], 1.0
        seen[k, b] += sign
        after = base.mean_weights[b] + seen[k, b]
        for j in range(first, stop):
            shift[j] = points[r, j] - means[k, j]
            means[k, j] += sign * shift[j] / after
        share = sign * before / after
        for j in range(first, stop):  # a change of rank one; the prior keeps each pivot above 1
            old = roots[k, j, j]
            new = roots[k, j, j] = math.sqrt(max(old * old + share * shift[j] * shift[j], 1.0))
            determinant *= new
            for i in range(j + 1, stop):
                below = roots[k, i, j]
                roots[k, i, j] = (old * below + share * shift[j] * shift[i]) / new
                shift[i] = (old * shift[i] - shift[j] * below) / new
        log_roots[k, b] = math.log(determinant)
    for j in range(codes.shape[1]):
        if codes[r, j] >= 0:
            tallies[k, j] += sign
            tallies[k, codes[r, j]] += sign


@inlined
def _log_predictive(
    rows: Any, r: int, k: int, is_member: bool, base: Any, clusters: Any, white: Array
) -> float:
    """Of a row, given a cluster's others, up to what is the same for every cluster."""
    (points, codes), (_, seen, means, roots, log_roots, tallies) = rows, clusters
    total, product = 0.0, 1.0
    for b in range(len(base.dofs)):
        first, distance = base.edges[b], 0.0
        if math.isnan(points[r, first]):
            continue
        n_others = int(seen[k, b]) - is_member
        c, sign = (k, 1.0 - 2 * is_member) if n_others else (len(seen) - 1, 1.0)
        for i in range(first, base.edges[b + 1]):
            rest = points[r, i] - means[c, i]
            for j in range(first, i):
                rest -= roots[c, i, j] * white[j]
            white[i] = rest / roots[c, i, i]
            distance += white[i] * white[i]
        # The ratio of the scale's determinants, after and before the row joins or leaves.
        weight, dof = base.mean_weights[b] + seen[c, b], base.dofs[b] + seen[c, b]
        ratio = max(1 + sign * distance * weight / (weight + sign), _NEAR_UNDERFLOW)
        total += base.constants[b, n_others] - log_roots[c, b]
        total -= (sign * dof + 1) / 2 * math.log(ratio)
    for j in range(codes.shape[1]):
        label = codes[r, j]
        if label >= 0:
            product *= tallies[k, label] - is_member + base.alphas[label]
            product /= tallies[k, j] - is_member + base.alphas[j]
            if product < _NEAR_UNDERFLOW:
                total, product = total + math.log(product), 1.0
    return total + math.log(product) if product < 1 else total
