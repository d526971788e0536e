"""What a row's observed cells say of the noise in its missing ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently.inference.kalman.system import is_diagonal, pseudo_inverse, whitener
from latently.statespace.parameters import apply

_BATCH_CELLS = 2**19
_MANY_COLUMNS = 8


def batches(steps: Array, cells_a_step: int) -> Iterator[Array]:
    """The steps in runs that take little memory."""
    length = max(_BATCH_CELLS // cells_a_step, 1)
    return (steps[start : start + length] for start in range(0, len(steps), length))


class Unseen(NamedTuple):
    """Rows that each lack m of p cells. For noise v, those have the noise N(weights @ v, rest)."""

    rows: Array  # (t,)
    columns: Array  # (t, m)
    weights: Array  # (t, m, p), and zero in the missing columns
    rest: Array  # (t, m, m)

    @property
    def cells(self) -> tuple[Array, Array]:
        """An index of the missing cells, (t, m)."""
        return self.rows[:, None], self.columns

    def expected(self, noise: Array) -> Array:
        """At `cells`, from noise (T, p) that is NaN where it is missing."""
        own = noise[self.rows]
        return apply(self.weights, np.where(np.isnan(own), 0.0, own))


@dataclass(frozen=True)
class OutputNoise:
    """A covariance (p, p), or one for each row."""

    cov: Array

    def unseen(self, gaps: Array, cells_a_column: int = 1) -> Iterator[Unseen]:
        """Every row that has gaps, in batches that leave room for so much of the caller's work."""
        p = gaps.shape[1]
        counts = np.bincount(np.flatnonzero(gaps) // p)
        if p < _MANY_COLUMNS and self.cov.ndim == 2 and self._is_diagonal:
            # One batch costs less than one for each m. An observed cell then stands for itself.
            for rows in batches(np.flatnonzero(counts), p * (cells_a_column + p)):
                own, columns = gaps[rows, :, None], np.tile(np.arange(p), (len(rows), 1))
                yield Unseen(rows, columns, ~own * np.eye(p), own * self.cov)
            return
        for m in np.flatnonzero(np.bincount(counts[counts > 0])).tolist():
            is_square = self._precision is None and not self._is_diagonal
            work = p * (cells_a_column + (p if is_square else m))
            for rows in batches(np.flatnonzero(counts == m), work):
                own = gaps[rows]
                columns = np.nonzero(own)[1].reshape(-1, m)
                yield Unseen(rows, columns, *self._given_seen(rows, own, columns))

    def _given_seen(self, rows: Array, gaps: Array, columns: Array) -> tuple[Array, Array]:
        if self.cov.ndim > 2:
            return self._by_covariance(self.cov[rows], gaps, columns)
        if self._is_diagonal:
            return self._by_covariance(self.cov, gaps, columns)
        keys = np.packbits(gaps, axis=1).copy(order="C").view(f"V{-(-gaps.shape[1] // 8)}").ravel()
        _, firsts, patterns = np.unique(keys, return_index=True, return_inverse=True)
        gaps, columns = gaps[firsts], columns[firsts]
        if self._precision is None:
            weights, rest = self._by_covariance(self.cov, gaps, columns)
        else:  # at the cube of the missing cells, instead of the observed ones
            rest = np.linalg.inv(self._precision[columns[:, :, None], columns[:, None]])
            weights = rest @ (self._precision[columns] * (gaps[:, None] - 1.0))
        return weights[patterns], rest[patterns]

    def _by_covariance(self, cov: Array, gaps: Array, columns: Array) -> tuple[Array, Array]:
        each = np.arange(len(gaps))[:, None]
        crossed = cov[each, columns] if cov.ndim > 2 else cov[columns]
        own = np.take_along_axis(crossed, columns[:, None], axis=2)
        if self._is_diagonal:
            return np.zeros(crossed.shape), own
        both = ~(gaps[:, :, None] | gaps[:, None])
        weights = crossed @ (pseudo_inverse(cov * both) * both)
        return weights, own - weights @ crossed.mT

    @cached_property
    def _is_diagonal(self) -> bool:
        return is_diagonal(self.cov)

    @cached_property
    def _precision(self) -> Array | None:
        if self.cov.ndim > 2 or len(self.cov) < _MANY_COLUMNS or self._is_diagonal:
            return None
        root = whitener(self.cov)
        return None if root is None else root.T @ root
