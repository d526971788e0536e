"""Features less a centre, in a form that keeps sparse ones sparse."""

from dataclasses import dataclass
from typing import Any

from latently._core.arrays import Array
from latently._core.devices import beside


@dataclass(frozen=True)
class Centred:
    """Dense features that are centred already, on any device, or a CSR array and what it owes."""

    features: Any
    owed: Array | None = None

    def __len__(self) -> int:
        return self.features.shape[0]

    def times(self, matrix: Array, offset: Any = None) -> Any:
        """(features − centre) @ matrix + offset."""
        if self.owed is None:
            product = self.features @ beside(self.features, matrix)
        else:
            product = self.features @ matrix
            product -= self.owed @ matrix
        if offset is not None:
            product += beside(product, offset)
        return product

    def whole(self) -> Any:
        """The same as one dense array."""
        return self.features if self.owed is None else self.features.toarray() - self.owed
