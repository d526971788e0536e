"""Array types, and small numerical helpers that every layer uses."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

_FEW_CATEGORIES = 32
_FEW_CELLS = 4096


def generator(random_state: Seed) -> np.random.Generator:
    """The generator that a `random_state` setting stands for."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a whole number of at least 0, or a Generator; "
            f"got {random_state!r}."
        ) from None


def everywhere(condition: Any) -> bool:
    """`condition.all()`, at a quarter of its cost on a small array."""
    return bool(np.count_nonzero(condition) == condition.size)


def identical(left: Any, right: Any) -> bool:
    """Whether a value is as it was: `np.array_equal`, and quick on small arrays."""
    are_floats = type(left) is type(right) is np.ndarray and left.dtype == right.dtype == np.float64
    if are_floats and left.size < _FEW_CELLS:
        return left.shape == right.shape and left.tobytes() == right.tobytes()
    return np.array_equal(left, right)


def divide(numerator: Any, denominator: Any, otherwise: Any = 0.0) -> Array:
    """The ratio where the denominator is positive, and `otherwise` elsewhere."""
    positive = denominator > 0
    return np.where(positive, numerator / np.where(positive, denominator, 1.0), otherwise)


def log(values: Any) -> Array:
    """The logarithm, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def draw_categories(probs: Array, rows: Array, rng: np.random.Generator) -> Array:
    """One category from each of `probs[rows]`, without building that table."""
    cumulative = np.cumsum(probs, axis=1)
    cumulative /= cumulative[:, -1:]
    uniform = rng.random(len(rows))
    if len(probs) == 1 and probs.size <= _FEW_CATEGORIES:  # comparisons take no branches
        passed = np.zeros(len(rows), np.uint8)
        for edge in cumulative[0, :-1]:
            passed += uniform >= edge
        return passed.astype(np.intp)
    # Bisection for every draw at once: the answer stays within [low, high].
    low = np.zeros(len(rows), dtype=np.intp)
    high = np.full(len(rows), probs.shape[1] - 1)
    for _ in range((probs.shape[1] - 1).bit_length()):
        middle = (low + high) >> 1
        above = uniform >= cumulative[rows, middle]
        low, high = np.where(above, middle + 1, low), np.where(above, high, middle)
    return low


def are_near(left: Array, right: Array, absolute: float, relative: float = 0.0) -> bool:
    """`np.allclose` for short vectors, on which that takes ten times as long."""
    return all(
        a == b or abs(a - b) <= absolute + relative * abs(b) < math.inf
        for a, b in zip(left.tolist(), right.tolist(), strict=True)
    )
