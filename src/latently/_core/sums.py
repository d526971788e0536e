"""Statistics whose every field adds up."""

from typing import Self


class Sums:
    """A base for frozen dataclasses: `+` merges them, and `*` scales their rows' weights."""

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(own + others for own, others in pairs))

    def __mul__(self, factor: float) -> Self:
        return type(self)(*(value * factor for value in vars(self).values()))
