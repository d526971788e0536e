"""Covariance matrices held as roots: Z (m, d) stands for Z'Z, and may have far fewer rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from latently._core.arrays import Array
from latently._core.devices import is_on_device, namespace, to_host
from latently._core.errors import ColumnError
from latently._core.schema import LARGEST_NUMBER

_NARROW = 64  # columns, whose scatter matrix costs nothing however few the rows are
_EPSILON = float(np.finfo(np.float64).eps)


def is_constant(mean: Array, variance: Array) -> Array:
    """The columns that vary by no more than the rounding of their mean."""
    return variance <= (2 * _EPSILON * mean) ** 2


def is_wide(n_rows: int, size: int) -> bool:
    """Whether the rows themselves are a smaller root than their scatter matrix has."""
    return size > max(n_rows, _NARROW)


def is_usable(names: Sequence[Hashable], mean: Array, variances: Array) -> bool:
    """Whether no cell behind these figures was missing or enormous. Tiny columns are refused."""
    if not (abs(mean).max() <= LARGEST_NUMBER and variances.max() <= LARGEST_NUMBER**2):
        return False
    if variances.min() < 1e-290:
        refuse_tiny(names, mean, variances)
    return True


def refuse_tiny(names: Sequence[Hashable], mean: Array, variances: Array) -> None:
    """Name a column whose squares underflow, so that it would pass for a constant."""
    tiny = (variances < 1e-290) & (mean != 0) & (abs(mean) < 1e-140)
    if tiny.any():
        problem = "varies by less than 1e-140, which is past the limit. Rescale it"
        raise ColumnError(names[int(np.argmax(tiny))], problem)


def column_squares(root: Any) -> Array:
    """The diagonal of Z'Z, from any device."""
    if is_on_device(root):
        return to_host(namespace(root).sum(root * root, axis=0))
    return np.einsum("ij,ij->j", root, root)


def root_of(covariance: Array) -> Array:
    """A root with as many rows as the rank, each column accurate in its own units."""
    spread = np.sqrt(covariance.diagonal())
    inverse = 1 / np.where(spread > 0, spread, 1.0)
    correlation = covariance * inverse[:, None] * inverse
    factor, order, rank, _ = dpstrf(correlation.T, tol=16 * _EPSILON, overwrite_a=True)
    root, places = np.zeros((max(rank, 1), len(spread))), np.arange(len(spread))
    root[:rank, order - 1] = factor[:rank] * (places >= places[:rank, None])
    return root * spread
