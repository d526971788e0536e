"""The linear algebra that the array API lacks, from SciPy, PyTorch or CuPy.

Only the lower triangle of a symmetric matrix is read. On the host that is C-ordered,
which LAPACK sees as the upper triangle of the transpose, and so works on in place. Zeros above the
diagonal stay so.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat
import numpy as np
from scipy.linalg import blas, lapack

from latently._core.arrays import Array
from latently._core.devices import namespace
from latently._core.table import even_spans
from latently._core.triangles import invert_in_cache, solve_without_gil
from latently._core.workers import Workers, fewest_blas_threads

ROWS_WORTH_THREADS = 700
_MOST_ROWS_A_THREAD = 10_000
_PANEL = 1024  # columns at a time on a device
_FEW_COLUMNS = 2  # which are solved for sooner than BLAS could pack the factor


def threads_for(n_rows: int) -> AbstractContextManager[Any]:
    """Holds BLAS to one thread for work on small matrices.

    Its threads gain little there, and on a busy machine they wait for each other so often that a
    call takes hundreds of times as long. Once woken they also spin for a while, which halves the
    speed of our own threads' next pass.
    """
    return Workers(1) if n_rows < ROWS_WORTH_THREADS else safe_threads_for(n_rows)


def safe_threads_for(n_rows: int) -> AbstractContextManager[Any]:
    """Holds BLAS to one thread for a symmetric matrix that would crash it on several.

    In `syrk`, and so in A @ A.T and in Cholesky, OpenBLAS gives one of T threads n / √T rows to
    pack, and does not check that they fit its buffer: 32 MB, or 10,700 rows with AVX-512.
    """
    if n_rows <= _MOST_ROWS_A_THREAD:  # which spares asking the libraries
        return nullcontext()
    is_safe = n_rows <= _MOST_ROWS_A_THREAD * fewest_blas_threads() ** 0.5
    return nullcontext() if is_safe else Workers(1)


def inner_products(rows: Any) -> Any:
    """rows.T @ rows, for any number of columns."""
    with safe_threads_for(rows.shape[1]):
        return rows.T @ rows


def cholesky(matrix: Any) -> Any:
    """The lower L with L @ L.T = matrix, or None if there is none. It may overwrite the matrix."""
    if isinstance(matrix, np.ndarray):
        with threads_for(len(matrix)):
            upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        return None if failed else upper.T
    if array_api_compat.is_torch_array(matrix):
        import torch

        upper, failed = torch.linalg.cholesky_ex(matrix.T, upper=True)  # for a factor in C order
        return None if failed else upper.T
    try:
        if array_api_compat.is_cupy_array(matrix):
            import cupyx

            with cupyx.errstate(linalg="raise"):  # or a failure would pass in silence
                return namespace(matrix).linalg.cholesky(matrix)
        return namespace(matrix).linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def rated_cholesky(matrix: Array, *, equilibrate: bool = True) -> tuple[Array, float]:
    """Upper R with R'R = matrix, and about the condition number: infinite if it is singular."""
    squares = matrix.diagonal()
    if not (len(squares) and squares.min() > 0):
        return matrix, np.inf
    with safe_threads_for(len(matrix)):
        upper, failed = lapack.dpotrf(matrix.T, clean=True)
    if failed:
        return upper, np.inf
    # The inverse's norm is estimated by columns, which overstates it by up to √size.
    unit_free = upper / np.sqrt(squares if equilibrate else squares.max())
    reciprocal = lapack.dpocon(unit_free, 1.0)[0] * np.sqrt(len(squares))
    return upper, 1 / reciprocal if reciprocal > 1e-300 else np.inf


def solve_lower(factor: Any, right: Any, *, transposed: bool = False) -> Any:
    """inv(L) @ right, or inv(L.T) @ right, for a matrix `right`."""
    if isinstance(factor, np.ndarray):
        if right.shape[1] <= _FEW_COLUMNS:
            return np.array([blas.dtrsv(factor.T, b, trans=not transposed) for b in right.T]).T
        # Capped, since no solve is too large for BLAS's threads.
        with threads_for(min(max(right.shape), ROWS_WORTH_THREADS)):
            return solve_without_gil(factor, right, transposed)
    triangle = factor.T if transposed else factor
    if array_api_compat.is_torch_array(factor):
        import torch

        return torch.linalg.solve_triangular(triangle, right, upper=transposed)
    if array_api_compat.is_cupy_array(factor):
        from cupyx.scipy.linalg import solve_triangular

        # CuPy would copy a C-ordered triangle for each solve.
        return solve_triangular(factor.T, right, trans=int(not transposed), lower=False)
    return namespace(factor).linalg.solve(triangle, right)


def cholesky_solve(factor: Any, right: Any) -> Any:
    """inv(L @ L.T) @ right."""
    return solve_lower(factor, solve_lower(factor, right), transposed=True)


def invert_lower(factor: Any) -> Any:
    """inv(L)."""
    if isinstance(factor, np.ndarray):
        return _invert_in_place(factor.copy())
    return _invert_by_panels(namespace(factor).asarray(factor, copy=True))


def cholesky_inverse(factor: Any, *, may_compile: bool = True) -> Any:
    """inv(L @ L.T), of which only the lower triangle is sure. It may overwrite the factor."""
    if isinstance(factor, np.ndarray):
        with threads_for(len(factor)):
            return lapack.dlauum(_invert_in_place(factor, may_compile).T, overwrite_c=True)[0].T
    # A third of the arithmetic of PyTorch's `cholesky_inverse`, and no second matrix.
    matrix = _invert_by_panels(factor)
    for panel in even_spans(matrix.shape[0], _PANEL):
        below = matrix[panel.start :, : panel.stop]
        matrix[panel, : panel.stop] = below[:, panel].T @ below
    return matrix


def subtract_product(matrix: Any, left: Any, right: Any) -> Any:
    """The lower triangle of matrix - left @ right.T, which is symmetric. It may overwrite it."""
    if isinstance(matrix, np.ndarray):
        if left.shape[1] > 1:
            return blas.dsyr2k(-0.5, left, right, 1.0, matrix.T, overwrite_c=True).T
        return blas.dsyr2(-0.5, left[:, 0], right[:, 0], a=matrix.T, overwrite_a=True).T
    for panel in even_spans(matrix.shape[0], _PANEL):
        matrix[panel, : panel.stop] -= left[panel, :] @ right[: panel.stop, :].T
        matrix[panel, panel] = namespace(matrix).tril(matrix[panel, panel])
    return matrix


def _invert_in_place(factor: Array, may_compile: bool = True) -> Array:
    if may_compile and len(factor) < ROWS_WORTH_THREADS:
        return invert_in_cache(factor)
    return lapack.dtrtri(factor.T, overwrite_c=True)[0].T


def _invert_by_panels(matrix: Any) -> Any:
    """inv(L) in place on a device, by products that skip the zeros."""
    xp, n_rows = namespace(matrix), matrix.shape[0]
    for panel in even_spans(n_rows, _PANEL):
        identity = xp.eye(panel.stop - panel.start, dtype=matrix.dtype, device=matrix.device)
        corner, done = solve_lower(matrix[panel, panel], identity), slice(0, panel.start)
        matrix[panel, done], matrix[panel, panel] = corner @ matrix[panel, done], corner
        if panel.stop < n_rows:
            links = -matrix[panel.stop :, panel]
            matrix[panel.stop :, done] += links @ matrix[panel, done]
            matrix[panel.stop :, panel] = links @ corner
    return matrix


def log_determinant(factor: Any) -> float:
    """log det(L @ L.T)."""
    xp = namespace(factor)
    return 2 * float(xp.sum(xp.log(xp.linalg.diagonal(factor))))
