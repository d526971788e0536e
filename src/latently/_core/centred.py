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

    def times(self, matrix: Array, offset: Any = 0.0) -> Any:
        """(features − centre) @ matrix + offset."""
        if self.owed is not None:
            return self.features @ matrix + (offset - self.owed @ matrix)
        return self.features @ beside(self.features, matrix) + beside(self.features, offset)

    def whole(self) -> Any:
        """The same as one dense array."""
        return self.features if self.owed is None else self.features.toarray() - self.owed
