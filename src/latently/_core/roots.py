"""Covariance matrices held as roots: Z (m, d) stands for Z'Z, and may have far fewer rows."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.lapack import dpstrf, dsyevd

from latently._core.arrays import Array
from latently._core.devices import beside, is_on_device, namespace, to_host
from latently._core.errors import ColumnError
from latently._core.schema import LARGEST_NUMBER

_NARROW = 64  # columns, whose scatter matrix costs nothing however few the rows are
_RESOLVED = 1e-6  # of the largest eigenvalue; smaller ones lose too many digits in a Gram matrix
_SPARE, _EXACT = 6, 1e-10  # vectors that speed a search up; the misfit at which it ends
_EPSILON = float(np.finfo(np.float64).eps)


class Axes(NamedTuple):
    """The leading eigenpairs of Z'Z."""

    variances: Array  # (k,), falling
    directions: Array  # (k, d), orthonormal
    rest: float  # the sum of the other eigenvalues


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
    root = np.zeros((max(rank, 1), len(spread)))
    root[:rank, order - 1] = np.triu(factor[:rank])
    return root * spread


def leading_vectors(gram: Array, count: int) -> Array:
    """The first eigenvectors of a symmetric matrix, as rows. It may be overwritten."""
    size = len(gram)
    if 8 * count < size:
        wanted = (size - count, size - 1)
        vectors = eigh(gram.T, subset_by_index=wanted, overwrite_a=True, check_finite=False)[1]
    else:
        vectors = dsyevd(gram.T, overwrite_a=True)[1]
    return np.ascontiguousarray(vectors.T[::-1][:count])


def suits_krylov(shape: tuple[int, ...], count: int) -> bool:
    """Whether so few eigenvectors are wanted that a search for them may beat a Gram matrix."""
    return min(shape) >= 20 * (count + _SPARE)


def leading_rows(root: Any, count: int, n_rough: int = 0, guess: Array | None = None) -> Array:
    """The first eigenvectors of Z Z', as rows: `count` exact ones, and `n_rough` more.

    Those of a similar matrix, as a `guess`, may save passes.
    """
    if suits_krylov(root.shape, count) and (found := _search(root, count, guess)) is not None:
        return found[: count + n_rough]
    count = min(count + n_rough, *root.shape)
    if root.shape[0] <= root.shape[1]:
        return leading_vectors(to_host(root @ root.T), count)
    right = leading_vectors(to_host(root.T @ root), count)
    return np.linalg.qr(to_host(root @ beside(root, right.T)))[0].T


def _search(root: Any, count: int, guess: Array | None) -> Array | None:
    """By a block Krylov method. It gives up once it falls behind the pace that would pay."""
    width = count + _SPARE
    n_passes = min(min(root.shape) // (2 * width), 24)
    basis = images = np.empty((0, root.shape[0]))
    errors = np.random.default_rng(0).standard_normal((width, root.shape[0]))
    if guess is not None:
        errors[: len(guess)] = guess
    for done in range(1, n_passes + 1):
        new = np.linalg.qr(_without(errors, basis).T)[0].T
        new = np.linalg.qr(_without(new, basis).T)[0].T
        basis = np.vstack([basis, new])
        images = np.vstack([images, to_host((beside(root, new) @ root) @ root.T)])
        mixes = leading_vectors(images @ basis.T, width)
        vectors, errors = mixes @ basis, mixes @ images
        values = np.vecdot(vectors, errors)
        errors -= values[:, None] * vectors
        misfits = np.linalg.norm(errors[:count], axis=1)
        if (misfits <= _EXACT * values[:count]).all():
            return vectors
        if (misfits > 1e3 * _EXACT ** (done / n_passes) * values[:count]).any():
            break
    return None


def principal_axes(root: Any, count: int) -> Axes:
    """As accurate as an SVD of the root, for at most its Gram matrix's cost, on any device."""
    total = float(column_squares(root).sum())
    variances, directions = np.zeros(count), np.zeros((count, root.shape[1]))
    found, noise = 0, total * (4 * _EPSILON) ** 2
    while found < count and total > noise:
        # What is too small to resolve beside the largest is the largest of the next round.
        left = leading_rows(root, count - found)
        scaled = to_host(beside(root, left) @ root)
        sizes = np.einsum("ij,ij->i", scaled, scaled)
        kept = int(np.count_nonzero(sizes > _RESOLVED * sizes[0]))
        new = slice(found, found + kept)
        variances[new], directions[new] = sizes[:kept], scaled[:kept] / np.sqrt(sizes[:kept, None])
        found, total = new.stop, total - sizes[:kept].sum()
        if found < count or total < _RESOLVED * sizes[0]:
            if len(left) == root.shape[0]:
                root = scaled[kept:]
            else:
                root = root - beside(root, left[:kept].T) @ beside(root, scaled[:kept])
            root = _without(root, beside(root, directions[:found]))
            total = float(column_squares(root).sum())
    if found < count:  # no variance is left, so any other directions will do
        others = np.random.default_rng(0).standard_normal((count - found, root.shape[1]))
        others = _without(_without(others, directions[:found]), directions[:found])
        directions[found:] = np.linalg.qr(others.T)[0].T
    order = np.argsort(-variances, kind="stable")
    return Axes(variances[order], directions[order], total if total > noise else 0.0)


def with_fixed_signs(directions: Array) -> Array:
    """Rows turned so that the largest entry of each is positive."""
    largest = directions[np.arange(len(directions)), abs(directions).argmax(axis=1)]
    return np.where(largest[:, None] < 0, -directions, directions)


def _without(rows: Any, directions: Any) -> Any:
    return rows - (rows @ directions.T) @ directions
