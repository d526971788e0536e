"""Standardised features of any rows in any order, made when they are needed."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse import issparse

from latently._core.arrays import Array, divide
from latently._core.design import Design
from latently._core.jit import compiled
from latently._core.moments import Moments, column_moments
from latently._core.table import Table, even_spans
from latently._core.workers import Workers

_ROWS_AHEAD = 6  # asked of memory before their turn, since shuffled rows defeat its own guesses
_LINE_BYTES, _PREFETCHED_BYTES = 64, 1024


class Scaling(NamedTuple):
    """z = (x − mean) / scale, and zero where the scale is: a constant column says nothing."""

    mean: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        """The one that changes nothing."""
        return cls(np.zeros(width), np.ones(width))

    @classmethod
    def of(cls, moments: Moments, design: Design | None = None) -> "Scaling":
        """To unit variance. Indicators are only centred, or a rare label would be a huge number."""
        mean, scale = moments.mean[0].copy(), np.sqrt(moments.scatter[0] / moments.weight[0])
        scale[scale <= 4 * np.spacing(np.abs(mean))] = 0.0
        if design is not None:
            labelled = np.array([name in design.schema.categories for name in design.schema.names])
            scale[labelled[design.sources] & (scale > 0)] = 1.0
        return cls(mean, scale)

    @property
    def factors(self) -> Array:
        """What a deviation is multiplied by."""
        return divide(1.0, self.scale)


def moments_by_column(values: Array, weights: Array | None) -> Moments:
    """One component's moments of each column."""
    weights = np.ones(len(values)) if weights is None else weights
    return column_moments(values, weights[:, None], values[[weights.argmax()]].astype(np.float64))


def feature_moments(table: Table, usual: Array | None, n_jobs: int | None) -> Moments:
    """`moments_by_column` of the table's features."""
    design = Design(table.schema)
    with Workers(n_jobs) as workers:
        return workers.fold(
            lambda block: moments_by_column(expand(design, block.X, usual), block.weights),
            table.views(design.width - len(table.schema.names)),
        )


def expand(design: Design, rows: Any, usual: Array | None) -> Array:
    """Dense features, with `usual` for the indicators of a missing label."""
    return rows.toarray() if issparse(rows) else design.expand(rows, usual)


class Features:
    """Rows as features. Memory holds no standardised copy of them, and no indicators."""

    def __init__(self, design: Design, values: Any, scaling: Scaling) -> None:
        self._design, self._values = design, values if issparse(values) else by_rows(values)
        self._are_features = not (issparse(values) or design.schema.categories)
        self._mean, self._factors = np.array(scaling.mean, np.float64), scaling.factors
        self.width = len(self._mean)

    def read(self, rows: Array, out: Array) -> Array:
        """The features of these rows, in the first rows of `out`."""
        values = self._values
        if not self._are_features:
            values = by_rows(expand(self._design, values[rows], self._mean))
            rows = np.arange(len(rows))
        _gather(values, rows, self._mean, self._factors, out)
        return out[: len(rows)]


def by_rows(values: Array) -> Array:
    """A read-only array in C order: the one form that the loop is compiled for."""
    if values.flags.c_contiguous:
        rows = values.view()
    else:
        rows = np.empty(values.shape, values.dtype)
        for span in even_spans(len(values), 256):  # a strip at a time stays in cache
            rows[span] = values[span]
    rows.flags.writeable = False
    return rows


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line that lies `offset` bytes into the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, to keep, data

    return types.none(array, types.intp), emit


@compiled
def _gather(values: Array, rows: Array, mean: Array, factors: Array, out: Array) -> None:
    row_bytes = values.shape[1] * values.itemsize
    for r in range(len(rows)):
        coming = rows[min(r + _ROWS_AHEAD, len(rows) - 1)] * row_bytes
        for offset in range(0, min(row_bytes + _LINE_BYTES, _PREFETCHED_BYTES), _LINE_BYTES):
            _prefetch(values, coming + offset)
        row, features = values[rows[r]], out[r]
        for j in range(len(mean)):
            features[j] = (row[j] - mean[j]) * factors[j]
