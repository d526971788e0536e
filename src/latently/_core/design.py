"""Rows as a model's features: numbers as they are, and an indicator for each label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latently._core.arrays import Array
from latently._core.schema import Schema


@dataclass(frozen=True)
class Design:
    """With `drop_first`, a column's first label has no indicator, and is the baseline."""

    schema: Schema
    drop_first: bool = False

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
        widths = [
            len(categories[name]) - self.drop_first if name in categories else 1
            for name in self.schema.names
        ]
        return np.repeat(np.arange(len(widths)), widths)

    def expand(self, X: Array) -> Array:
        """The features of complete rows: the rows themselves, if no column holds labels."""
        if not self.schema.categories:
            return X
        features = X[:, self.sources].astype(np.float64, copy=False)
        for place, name in enumerate(self.schema.names):
            if name in self.schema.categories:
                own = np.flatnonzero(self.sources == place)
                features[:, own] = X[:, [place]] == np.arange(len(own)) + self.drop_first
        return features
