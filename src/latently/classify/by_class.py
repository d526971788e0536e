"""A pass in which each row meets only its own class, so that many classes cost no more than few."""

import operator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.table import Table, row_spans
from latently._core.workers import Workers
from latently.distributions.family import Stacker
from latently.distributions.mixing import Mixed, MixedStatistics, Mixing

# Under these, gathering the rows and a call for each class cost more than they save.
_LEAST_CLASSES, _LEAST_ROWS, _LEAST_PARAMETERS_A_COLUMN = 3, 100, 48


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
        has_rows = table.is_in_memory and len(table) >= count * max(_LEAST_ROWS, width)
        if stack is None or count < _LEAST_CLASSES or not has_rows:
            return None
        n_parameters = count * sum(domain.n_free for domain in mixing.family.domains(1).values())
        sizes = np.bincount(codes := np.asarray(table.targets), minlength=count)
        if n_parameters < _LEAST_PARAMETERS_A_COLUMN * width or not sizes.all():
            return None
        members = np.split(np.argsort(codes, kind="stable"), sizes.cumsum()[:-1])
        pieces = [[rows[span] for span in row_spans(len(rows), width)] for rows in members]
        return cls(mixing, table, pieces, stack)

    def sweep(self, params: Mixed, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        """As `EMProblem.sweep`, but an impossible row only makes the total not finite."""
        family, weights = self.mixing.family, self.table.row_weights

        def of_piece(piece: tuple[Mixed, Array]) -> tuple[Any, float, float]:
            own, rows = piece
            log_densities, gather = family.evaluate(own.components, self.table.read(rows))
            shares = weights[rows]
            with np.errstate(invalid="ignore"):
                total = shares @ (log_densities[:, 0] + own.log_weights[0])
            return gather(shares[:, None]) if with_statistics else None, shares.sum(), total

        alone = [self.mixing.reordered(params, np.array([k])) for k in range(len(self.pieces))]
        work = [
            (own, rows) for own, blocks in zip(alone, self.pieces, strict=True) for rows in blocks
        ]
        statistics, counts, totals = zip(*workers.map(of_piece, work), strict=True)
        if not with_statistics:
            return None, sum(totals)
        bounds = np.cumsum([0, *map(len, self.pieces)])
        merged = [reduce(operator.add, statistics[start:stop]) for start, stop in pairwise(bounds)]
        class_counts = np.add.reduceat(counts, bounds[:-1])
        return MixedStatistics(class_counts, self.stack(merged)), sum(totals)
