"""Each class's weight and mean, with the scatter about those means: by class, or pooled.

Pooled moments have one scatter matrix, (1, d, d), so that many classes cost no more than few.
"""

import numpy as np

from latently._core.arrays import Array, divide
from latently._core.cells import read_only
from latently._core.checks import fits_in_memory
from latently._core.design import Design
from latently._core.jit import compiled
from latently._core.moments import Moments
from latently._core.roots import column_squares, is_usable, is_wide
from latently._core.scatter import block_moments, class_moments, scatter_cells
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently._core.workers import Workers


def table_class_moments(table: Table, workers: Workers, count: int, pooled: bool) -> Moments:
    """The moments of the table's features by class, in one pass. It need not have been scanned."""
    design, of_rows = Design(table.schema), _pooled_moments if pooled else class_moments
    size = design.width
    what = f"The covariances of {size:,} columns"
    fits_in_memory(8 * (1 if pooled else count) * size**2, what, "Use fewer columns.")

    def of_block(block: Block) -> Moments:
        return of_rows(design.expand(block.X), block.y, block.weights, count)

    cells = scatter_cells(size) if pooled else min(max(count * 2**17, scatter_cells(size)), 2**23)
    return workers.fold(of_block, table.views(size - len(table.schema.names), cells))


def class_rows(table: Table, count: int) -> Array:
    """How many of each class's rows have any weight. Without weights, they need no counting."""
    if table.weights is None:
        return np.zeros(count)
    rows = table.parts.collect(lambda part: np.bincount(part.targets, part.row_weights > 0, count))
    return np.sum(rows, axis=0)


def wide_class_moments(table: Table, count: int) -> Moments | None:
    """Pooled moments with a root (1, n, d) in place of the scatter; None unless d exceeds n."""
    design = Design(table.schema)
    if not (table.is_in_memory and is_wide(len(table), design.width)):
        return None
    fits_in_memory(5 * len(table) * design.width, "The features", "Use fewer columns.")
    codes, weights = np.asarray(table.targets), table.weights
    totals, origins, shifts, rows = _about_members(
        design.expand(table.values), codes, weights, count
    )
    with np.errstate(all="ignore"):
        rows -= shifts[codes]
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        return Moments(totals, origins + shifts, rows[None])


def _pooled_moments(X: Array, codes: Array, weights: Array | None, count: int) -> Moments:
    """A block's moments, with the classes' scatter summed."""
    totals, origins, shifts, rows = _about_members(X, codes, weights, count)
    whole = block_moments(rows, weights)
    with np.errstate(all="ignore"):
        apart = (shifts - whole.mean) * np.sqrt(totals)[:, None]
        return Moments(totals, origins + shifts, whole.scatter - apart.T @ apart)


def overall_mean(shares: Array, means: Array) -> Array:
    """The classes' means averaged, so that a column on which they agree keeps its exact value."""
    origin = means[shares.argmax()]
    return origin + shares @ (means - origin)


def class_means(moments: Moments) -> Array:
    """A class without rows sits at the centre."""
    centre = overall_mean(moments.weight / moments.weight.sum(), moments.mean)
    return np.where(moments.weight[:, None] > 0, moments.mean, centre)


def is_in_range(moments: Moments, schema: Schema) -> bool:
    """Whether every cell behind these moments was present, and not enormous."""
    scatter = moments.scatter
    with np.errstate(all="ignore"):
        is_root = scatter.shape[1] < scatter.shape[2]
        squares = column_squares(scatter[0]) if is_root else np.einsum("kii->i", scatter)
    names = (
        [schema.names[place] for place in Design(schema).sources]
        if schema.categories
        else schema.names
    )
    return is_usable(names, abs(moments.mean).max(axis=0), squares / moments.weight.sum())


def _about_members(
    X: Array, codes: Array, weights: Array | None, count: int
) -> tuple[Array, Array, Array, Array]:
    """Each class's weight, one of its rows, and its mean less that row; and all rows less theirs.

    No offset then costs digits, and a column that is constant within classes becomes exactly 0.
    """
    weights = np.ones(len(X)) if weights is None else weights
    totals, origins, sums = np.zeros(count), *np.zeros((2, count, X.shape[1]))
    rows = np.empty(X.shape)
    _subtract_members(read_only(X), codes, weights, totals, origins, sums, rows)
    with np.errstate(all="ignore"):
        return totals, origins, divide(sums, totals[:, None]), rows


@compiled
def _subtract_members(
    x: Array,
    codes: Array,
    weights: Array,
    totals: Array,
    origins: Array,
    sums: Array,
    out: Array,
) -> None:
    for r in range(len(x)):
        if weights[r] > totals[codes[r]]:  # for now, `totals` holds the heaviest weight
            totals[codes[r]] = weights[r]
            for j in range(x.shape[1]):
                origins[codes[r], j] = x[r, j]
    for k in range(len(totals)):
        totals[k] = 0.0
    for r in range(len(x)):
        k, weight = codes[r], weights[r]
        row, origin, total, result = x[r], origins[k], sums[k], out[r]
        totals[k] += weight
        for j in range(len(row)):
            result[j] = row[j] - origin[j]
            total[j] += weight * result[j]
