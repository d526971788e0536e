"""The rows that `PCA.partial_fit` has been given, at a cost that is linear in a batch's rows."""

from dataclasses import dataclass, replace

import numpy as np

from latently._core.linalg import inner_products
from latently._core.moments import Moments
from latently._core.roots import is_wide
from latently._core.scatter import centred_rows
from latently._core.table import Table
from latently._core.workers import Workers
from latently.decomposition.spread import Spread, check_room, usable_moments, wide_spread


@dataclass(frozen=True)
class Batches:
    """Moments, and short batches that wait until they have rows enough for a d x d matrix."""

    earlier: Moments | None = None
    waiting: tuple[Spread, ...] = ()
    n_waiting: int = 0  # rows

    def plus(self, table: Table, workers: Workers) -> "Batches | None":
        """With these rows too. None if some cell is missing or out of range."""
        size, n_waiting = len(table.schema.names), self.n_waiting + len(table)
        if not (table.is_in_memory and is_wide(len(table), size)):
            own = usable_moments(table, workers)
            return None if own is None else replace(self, earlier=self._merged(own))
        check_room(size)
        if (spread := wide_spread(table, workers)) is None:
            return None
        longer = Batches(self.earlier, (*self.waiting, spread), n_waiting)
        return longer if n_waiting < size else Batches(longer.moments())

    def moments(self) -> Moments:
        """Of all the rows."""
        if not self.waiting:
            assert self.earlier is not None
            return self.earlier
        weights = np.array([spread.weight for spread in self.waiting])
        mean, between = centred_rows(np.array([spread.mean for spread in self.waiting]), weights)
        rows = np.vstack([between, *(spread.root * spread.weight**0.5 for spread in self.waiting)])
        return self._merged(Moments(weights.sum()[None], mean[None], inner_products(rows)[None]))

    def _merged(self, own: Moments) -> Moments:
        return own if self.earlier is None else self.earlier + own
