"""A pass in which each row meets only its own class, so that many classes cost no more than few."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, pairwise
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.table import LONG_ROW, Table, row_spans
from latently._core.workers import Workers
from latently.distributions.family import Stacker
from latently.distributions.mixing import Mixed, MixedStatistics, Mixing

# Under these, gathering the rows and a call for each class cost more than they save.
_LEAST_CLASSES = 3
_LEAST_WORK = 2**19  # rows times a class's parameters
_CACHED_CELLS = 2**20


@dataclass(frozen=True)
class ByClass:
    """A table whose targets are the components of a mixture."""

    mixing: Mixing
    table: Table
    pieces: list[list[Array]]  # each class's rows, in blocks
    stack: Stacker

    @classmethod
    def if_quicker(cls, mixing: Mixing, table: Table) -> "ByClass | None":
        """None also for rows that lie elsewhere, a class without any, or a family that cannot."""
        count, width, stack = mixing.n_components, mixing.family.n_columns, mixing.family._stacker()
        if stack is None or count < _LEAST_CLASSES or not table.is_in_memory:
            return None
        n_free = sum(domain.n_free for domain in mixing.family.domains(1).values())
        if len(table) * n_free < _LEAST_WORK or count * n_free < _gathering_cost(table) * width:
            return None
        if not (sizes := np.bincount(codes := np.asarray(table.targets), minlength=count)).all():
            return None
        members = np.split(np.argsort(codes, kind="stable"), sizes.cumsum()[:-1])
        pieces = [[rows[span] for span in row_spans(len(rows), width)] for rows in members]
        return cls(mixing, table, pieces, stack)

    def statistics(self, workers: Workers) -> MixedStatistics:
        """Of a family that needs no parameters to gather them."""
        family, weights = self.mixing.family, self.table.row_weights

        def of_piece(rows: Array) -> tuple[Any, float]:
            shares = weights[rows]
            return family.statistics(self._read(rows), shares[:, None], None), shares.sum()

        return self._joined(*zip(*workers.map(of_piece, [*chain(*self.pieces)]), strict=True))

    def sweep(self, params: Mixed, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        """As `EMProblem.sweep`, but an impossible row only makes the total not finite."""
        family, weights = self.mixing.family, self.table.row_weights

        def of_piece(piece: tuple[Mixed, Array]) -> tuple[Any, float, float]:
            own, rows = piece
            log_densities, gather = family.evaluate(own.components, self._read(rows))
            shares = weights[rows]
            with np.errstate(invalid="ignore"):
                total = shares @ (log_densities[:, 0] + own.log_weights[0])
            return gather(shares[:, None]) if with_statistics else None, shares.sum(), total

        alone = [self.mixing.reordered(params, np.array([k])) for k in range(len(self.pieces))]
        work = [
            (own, rows) for own, blocks in zip(alone, self.pieces, strict=True) for rows in blocks
        ]
        statistics, counts, totals = zip(*workers.map(of_piece, work), strict=True)
        return self._joined(statistics, counts) if with_statistics else None, sum(totals)

    def _read(self, rows: Array) -> Array:
        return self.table.read(rows, self.mixing.family._takes_any_layout)

    def _joined(self, statistics: Sequence[Any], counts: Sequence[float]) -> MixedStatistics:
        """From those of each piece."""
        bounds = np.cumsum([0, *map(len, self.pieces)])
        merged = [reduce(operator.add, statistics[start:stop]) for start, stop in pairwise(bounds)]
        return MixedStatistics(np.add.reduceat(counts, bounds[:-1]), self.stack(merged))


def _gathering_cost(table: Table) -> int:
    """As the number of parameters a column that takes as long in a usual pass."""
    if not table.values.flags.c_contiguous:
        return 200 if table.values.size > _CACHED_CELLS else 48
    return 16 if table.values.shape[1] >= LONG_ROW else 48
