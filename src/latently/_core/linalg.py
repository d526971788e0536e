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

from latently._core.devices import namespace
from latently._core.workers import Workers

ROWS_WORTH_THREADS = 700
_ROWS_WORTH_HALVING = 90


def threads_for(n_rows: int) -> AbstractContextManager[Any]:
    """Holds BLAS to one thread for work on small matrices.

    Its threads gain little there, and on a busy machine they wait for each other so often that a
    call takes hundreds of times as long. Once woken they also spin for a while, which halves the
    speed of our own threads' next pass.
    """
    return Workers(1) if n_rows < ROWS_WORTH_THREADS else nullcontext()


def cholesky(matrix: Any) -> Any:
    """The lower L with L @ L.T = matrix, or None if there is none. It may overwrite the matrix."""
    if isinstance(matrix, np.ndarray):
        with threads_for(len(matrix)):
            upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        return None if failed else upper.T
    if array_api_compat.is_torch_array(matrix):
        import torch

        factor, failed = torch.linalg.cholesky_ex(matrix)
        return None if failed else factor
    try:
        if array_api_compat.is_cupy_array(matrix):
            import cupyx

            with cupyx.errstate(linalg="raise"):  # or a failure would pass in silence
                return namespace(matrix).linalg.cholesky(matrix)
        return namespace(matrix).linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def solve_lower(factor: Any, right: Any, *, transposed: bool = False) -> Any:
    """inv(L) @ right, or inv(L.T) @ right, for a matrix `right`."""
    if isinstance(factor, np.ndarray):
        with threads_for(max(right.shape)):
            return blas.dtrsm(1.0, factor.T, right, trans_a=not transposed)
    triangle = factor.T if transposed else factor
    if array_api_compat.is_torch_array(factor):
        import torch

        return torch.linalg.solve_triangular(triangle, right, upper=transposed)
    if array_api_compat.is_cupy_array(factor):
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(factor, right, trans=int(transposed), lower=True)
    return namespace(factor).linalg.solve(triangle, right)


def cholesky_solve(factor: Any, right: Any) -> Any:
    """inv(L @ L.T) @ right."""
    return solve_lower(factor, solve_lower(factor, right), transposed=True)


def invert_lower(factor: Any) -> Any:
    """inv(L)."""
    if isinstance(factor, np.ndarray):
        with threads_for(len(factor)):
            return _invert_upper(factor.copy().T).T
    xp, device = namespace(factor), array_api_compat.device(factor)
    return solve_lower(factor, xp.eye(factor.shape[0], dtype=factor.dtype, device=device))


def cholesky_inverse(factor: Any) -> Any:
    """inv(L @ L.T), of which only the lower triangle is sure. It may overwrite the factor."""
    if isinstance(factor, np.ndarray):
        with threads_for(len(factor)):
            return lapack.dlauum(_invert_upper(factor.T), overwrite_c=True)[0].T
    if array_api_compat.is_torch_array(factor):
        import torch

        return torch.cholesky_inverse(factor)
    inverse = invert_lower(factor)
    return inverse.T @ inverse


def subtract_product(matrix: Any, left: Any, right: Any) -> Any:
    """The lower triangle of matrix - left @ right.T, which is symmetric. It may overwrite it."""
    if isinstance(matrix, np.ndarray):
        if left.shape[1] > 1:
            return blas.dsyr2k(-0.5, left, right, 1.0, matrix.T, overwrite_c=True).T
        return blas.dsyr2(-0.5, left[:, 0], right[:, 0], a=matrix.T, overwrite_a=True).T
    matrix -= left @ right.T
    return namespace(matrix).tril(matrix)


def _invert_upper(upper: Any) -> Any:
    """It may overwrite the matrix. At middling sizes, LAPACK is slower than products of halves."""
    if not _ROWS_WORTH_HALVING < len(upper) < ROWS_WORTH_THREADS:
        return lapack.dtrtri(upper, overwrite_c=True)[0]
    half = len(upper) // 16 * 8
    upper[:half, :half] = first = _invert_upper(upper[:half, :half])
    upper[half:, half:] = last = _invert_upper(upper[half:, half:])
    corner = blas.dtrmm(-1.0, first, upper[:half, half:])
    upper[:half, half:] = blas.dtrmm(1.0, last, corner, side=1, overwrite_b=True)
    return upper


def log_determinant(factor: Any) -> float:
    """log det(L @ L.T)."""
    xp = namespace(factor)
    return 2 * float(xp.sum(xp.log(xp.linalg.diagonal(factor))))
