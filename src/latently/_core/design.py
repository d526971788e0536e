"""Rows as a model's features: numbers as they are, and an indicator for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.schema import Schema
from latently._core.text import text_table

_FEW_FEATURES, _FEATURES_A_NUMBER = 48, 10


@dataclass(frozen=True)
class Design:
    """With `drop_first`, a column's first label has no indicator, and is the baseline.

    Past `few_labels` a column, indicators are sparse. Five suits their products with each other.
    """

    schema: Schema
    drop_first: bool = False
    few_labels: int = 5

    @cached_property
    def names(self) -> list[str]:
        """Each feature's name, such as "age" or "city=Oslo"."""
        return [
            self.schema.title(name) + suffix
            for name in self.schema.names
            for suffix in (
                [f"={label}" for label in self.schema.categories[name][self.drop_first :]]
                if name in self.schema.categories
                else [""]
            )
        ]

    @cached_property
    def sources(self) -> Array:
        """The place of the column that each feature comes from."""
        categories = self.schema.categories
        if not categories:
            return np.arange(len(self.schema.names))
        widths = [
            len(categories[name]) - self.drop_first if name in categories else 1
            for name in self.schema.names
        ]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.sources if self.schema.categories else self.schema.names)

    def expand(self, X: Array, usual: Array | None = None) -> Array:
        """The features of rows: the rows themselves, if no column holds labels.

        A missing label gets its indicators from `usual` (width,), or else NaN.
        """
        if not self.schema.categories:
            return X
        features = np.zeros((len(X), self.width), order="F")
        for place, (name, own) in enumerate(zip(self.schema.names, self._spans, strict=True)):
            cells = X[:, place]
            if name not in self.schema.categories:
                features[:, own.start] = cells
                continue
            rows = np.flatnonzero(cells >= self.drop_first)
            features[rows, own.start - self.drop_first + cells[rows].astype(np.intp)] = 1.0
            features[np.isnan(cells), own] = np.nan if usual is None else usual[own]
        return features

    @property
    def is_sparse(self) -> bool:
        """Whether a row has few enough of the indicators for `stored` to pay."""
        return self.has_more_labels_than(self.few_labels)

    def has_more_labels_than(self, few: int) -> bool:
        """For each column of labels, with enough to spare for the cost of storing the numbers."""
        n_labelled = len(self.schema.categories)
        n_numbers = len(self.schema.names) - n_labelled
        return self.width > max(_FEW_FEATURES, few * n_labelled + _FEATURES_A_NUMBER * n_numbers)

    def stored(self, X: Array) -> Any:
        """The features as a CSR array. A missing label is a NaN."""
        # Each column of X makes one cell of a row. A baseline's is a stored zero.
        sources, starts = np.unique(self.sources, return_index=True)
        cells = np.array(X[:, sources], np.float64, order="C")
        places = np.tile(starts.astype(np.int32), (len(X), 1))
        for j, source in enumerate(sources):
            if self.schema.names[source] in self.schema.categories:
                places[:, j] += np.fmax(cells[:, j] - self.drop_first, 0).astype(np.int32)
                cells[:, j] = np.minimum(cells[:, j] + (not self.drop_first), 1)
        ends = np.arange(len(X) + 1, dtype=np.int32) * len(sources)
        return scipy.sparse.csr_array((cells.ravel(), places.ravel(), ends), (len(X), self.width))

    def stored_about(self, X: Array, centre: Array) -> tuple[Any, Array]:
        """`stored` with the numbers centred, and the part of the centre that is still owed."""
        is_number = np.array([name not in self.schema.categories for name in self.schema.names])
        shift, is_moved = np.zeros(len(is_number)), is_number[self.sources]
        shift[is_number] = centre[is_moved]
        return self.stored(X - shift), np.where(is_moved, 0.0, centre)

    def table(self, headings: Sequence[str], intercept: Array, coef: Array) -> str:
        """A readable table with a row for each term, and a column for each row of `coef`."""
        terms = zip(["intercept", *self.names], [intercept, *coef.T], strict=True)
        rows = [[term, *(f"{value:.6g}" for value in values)] for term, values in terms]
        return text_table([["", *headings], *rows])

    def derive(self, earlier: "Design") -> tuple[Array, Array]:
        """For rows that `earlier` expanded, which knew fewer labels: features @ matrix + offset."""
        matrix, offset = np.zeros((earlier.width, self.width)), np.zeros(self.width)
        for name, old, new in zip(self.schema.names, earlier._spans, self._spans, strict=True):
            if name not in self.schema.categories:
                matrix[old, new] = 1.0
                continue
            was, now = (design.schema.categories[name].tolist() for design in (earlier, self))
            indicators = np.eye(len(now))[[now.index(label) for label in was], self.drop_first :]
            offset[new] = indicators[0] if earlier.drop_first else 0.0
            matrix[old, new] = indicators[earlier.drop_first :] - offset[new]
        return matrix, offset

    @cached_property
    def _spans(self) -> list[slice]:
        """The features of each column."""
        ends = np.searchsorted(self.sources, np.arange(len(self.schema.names) + 1)).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]
