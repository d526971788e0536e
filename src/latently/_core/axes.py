"""The leading eigenvectors of a covariance that is held as a root: Z (m, d) stands for Z'Z."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr, dsyevd, dsyevr

from latently._core.arrays import Array
from latently._core.devices import beside, is_on_device, to_host
from latently._core.linalg import ROWS_WORTH_THREADS, threads_for
from latently._core.projection import product
from latently._core.roots import column_squares
from latently._core.table import even_spans
from latently._core.workers import Workers

_RESOLVED = 1e-6  # of the largest eigenvalue; smaller ones lose too many digits in a Gram matrix
_EXACT = 1e-10  # the misfit at which a search ends
_MOST_PASSES, _WANTED_A_SPARE = 24, 5
_WORTH_THREADS, _SLABS = 2**21, 8  # the first is in cells
_EPSILON = float(np.finfo(np.float64).eps)


class Axes(NamedTuple):
    """The leading eigenpairs of Z'Z."""

    variances: Array  # (k,), falling
    directions: Array  # (k, d), orthonormal
    rest: float  # the sum of the other eigenvalues


def leading_vectors(gram: Array, count: int) -> Array:
    """The first eigenvectors of a symmetric matrix, as rows. It may be overwritten."""
    size = len(gram)
    with threads_for(size):
        if 8 * count < size:
            vectors = dsyevr(gram.T, range="I", il=size - count + 1, iu=size, overwrite_a=True)[1]
        elif size < ROWS_WORTH_THREADS:
            vectors = dsyevd(gram.T, overwrite_a=True)[1]
        else:  # NumPy's, whose threads made the matrix and would spin beside SciPy's
            vectors = np.linalg.eigh(gram)[1]
    return np.ascontiguousarray(vectors.T[::-1][:count])


def suits_krylov(shape: tuple[int, ...], count: int) -> bool:
    """Whether so few eigenvectors are wanted that a search for them may beat a Gram matrix."""
    return min(shape) >= 30 * max(count + 2, 6)


def leading_rows(root: Any, count: int, n_jobs: int | None = 1) -> Array:
    """The first eigenvectors of Z Z', as rows."""
    if suits_krylov(root.shape, count) and (found := _search(root, count, n_jobs)) is not None:
        return found
    count = min(count, *root.shape)
    if root.shape[0] <= root.shape[1]:
        return leading_vectors(to_host(root @ root.T), count)
    right = leading_vectors(to_host(root.T @ root), count)
    return _orthonormal(to_host(beside(root, right) @ root.T))


def krylov(
    root: Any, start: Array, weights: Any = 1.0, workers: Workers | None = None
) -> Iterator[tuple[Array, Array]]:
    """After each pass, rows nearer to the first eigenvectors of Z diag(weights) Z', and misfits.

    It is the block Krylov method, for as many vectors as `start` has. A misfit is a share of its
    eigenvalue.
    """
    basis = images = np.empty((0, root.shape[0]))
    new = _orthonormal(start)
    while True:
        halfway = _times(new, root, workers) * weights
        basis = np.concatenate([basis, new])
        images = np.concatenate([images, _times(halfway, root.T, workers)])
        mixes = leading_vectors(images @ basis.T, len(start))
        vectors, errors = mixes @ basis, mixes @ images
        values = np.vecdot(vectors, errors)
        errors -= values[:, None] * vectors
        errors /= np.maximum(values, _EPSILON * values[0])[:, None] + 1e-300
        yield vectors, np.sqrt(np.vecdot(errors, errors))
        new = _orthonormal(_without(_orthonormal(_without(errors, basis)), basis))


def any_start(count: int, size: int) -> Array:
    """Rows with some part along every eigenvector. They are in pairs, as the products take them."""
    return np.random.default_rng(0).random((count + count % 2, size)) - 0.5


def _search(root: Any, count: int, n_jobs: int | None) -> Array | None:
    """It gives up once it falls behind the pace that would pay."""
    start = any_start(count + count // _WANTED_A_SPARE, root.shape[0])
    n_passes = min(min(root.shape) // (2 * len(start)), _MOST_PASSES)
    slack = 4e3 / len(start) ** 2  # few vectors are slow to begin, but their passes are cheap
    with Workers(n_jobs) as workers:
        for done, (vectors, misfits) in enumerate(krylov(root, start, workers=workers), 1):
            if (worst := misfits[:count].max()) <= _EXACT:
                return vectors[:count]
            if done == n_passes or (
                done > 2 and worst > slack * _EXACT ** ((done / n_passes) ** 1.5)
            ):
                break
    return None


def principal_axes(
    root: Any, count: int, n_jobs: int | None = 1, total: float | None = None
) -> Axes:
    """As accurate as an SVD of the root, for at most its Gram matrix's cost, on any device.

    `total` is the sum of its squares, if that is known.
    """
    total = float(column_squares(root).sum() if total is None else total)
    variances, directions = np.zeros(count), np.zeros((count, root.shape[1]))
    found, noise = 0, total * (4 * _EPSILON) ** 2
    while found < count and total > noise:
        # What is too small to resolve beside the largest is the largest of the next round.
        left = leading_rows(root, count - found, n_jobs)
        scaled = _times(left, root)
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
        directions[found:] = _orthonormal(others)
    order = np.argsort(-variances, kind="stable")
    return Axes(variances[order], directions[order], total if total > noise else 0.0)


def with_fixed_signs(directions: Array) -> Array:
    """Rows turned so that the largest entry of each is positive."""
    largest = directions[np.arange(len(directions)), abs(directions).argmax(axis=1)]
    return np.where(largest[:, None] < 0, -directions, directions)


def _times(rows: Array, root: Any, workers: Workers | None = None) -> Array:
    """A few rows times the root. Threads share a large one in slabs that are whole in memory."""
    if workers is None or is_on_device(root) or root.size < _WORTH_THREADS:
        return to_host(product(root.T, rows.T)).T
    if root.flags.c_contiguous:
        slabs = even_spans(len(root), len(root) // _SLABS + 1)
        return workers.fold(lambda slab: _times(rows[:, slab], root[slab]), slabs)
    slabs = even_spans(root.shape[1], root.shape[1] // _SLABS + 1)
    return np.hstack(workers.map(lambda slab: _times(rows, root[:, slab]), slabs))


def _without(rows: Any, directions: Any) -> Any:
    return rows - (rows @ directions.T) @ directions


def _orthonormal(rows: Array) -> Array:
    with threads_for(len(rows)):
        return dorgqr(*dgeqrf(rows.T)[:2], overwrite_a=True)[0].T
