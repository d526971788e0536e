"""Settings that are one number, or one for each column."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from latently._core.arrays import Array


def each_column(setting: Any, points: Any) -> list[float]:
    """The setting's value for each column of the points."""
    return setting.tolist() if isinstance(setting, np.ndarray) else [setting] * points.shape[-1]


def add_up(terms: Iterable[Any]) -> Any:
    """The sum of arrays, of which only two are held at a time."""
    return functools.reduce(operator.add, terms)


def pooled(setting: Any, derivatives: Iterable[Any]) -> Iterable[Any]:
    """A derivative a column, or their sum if the columns share the setting."""
    return derivatives if isinstance(setting, np.ndarray) else [add_up(derivatives)]


def deviations(X: Array) -> Array:
    """Each column's standard deviation, which is exactly 0 if it is constant."""
    centred = X - X[0]
    centred -= centred.sum(axis=0) / len(X)
    return np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(X))


def spreads(X: Array) -> Array:
    """The same, but a constant column's is its size, or else 1."""
    found, sizes = deviations(X), abs(X[0])
    return np.where(found > 0, found, np.where(sizes > 0, sizes, 1.0))


def usual_lengths(X: Array) -> Array:
    """A length a column in which two rows are about 1 apart. A few remote rows do not sway it."""
    ordered, spread = np.sort(X, axis=0), spreads(X)
    bulk = ordered[-1 - len(X) // 10] - ordered[len(X) // 10]
    return np.where(bulk > 0, np.minimum(spread, bulk), spread) * X.shape[1] ** 0.5


def as_setting(values: Array) -> float | Array:
    """A value a column, which is a plain number if there is one column."""
    return float(values[0]) if len(values) == 1 else values
