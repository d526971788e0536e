"""The linear algebra that the array API lacks, from SciPy, PyTorch or CuPy.

Only the lower triangle of a symmetric matrix is read. On the host that is C-ordered,
which LAPACK sees as the upper triangle of the transpose, and so works on in place.
"""

from typing import Any

import array_api_compat
import numpy as np
from scipy.linalg import blas, lapack

from latently._core.devices import namespace


def cholesky(matrix: Any) -> Any:
    """The lower L with L @ L.T = matrix, or None if there is none. It may overwrite the matrix."""
    if isinstance(matrix, np.ndarray):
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
        return lapack.dtrtri(factor.T)[0].T
    xp, device = namespace(factor), array_api_compat.device(factor)
    return solve_lower(factor, xp.eye(factor.shape[0], dtype=factor.dtype, device=device))


def cholesky_inverse(factor: Any) -> Any:
    """inv(L @ L.T), of which only the lower triangle is sure. It may overwrite the factor."""
    if isinstance(factor, np.ndarray):
        return lapack.dpotri(factor.T, overwrite_c=True)[0].T
    if array_api_compat.is_torch_array(factor):
        import torch

        return torch.cholesky_inverse(factor)
    inverse = invert_lower(factor)
    return inverse.T @ inverse


def log_determinant(factor: Any) -> float:
    """log det(L @ L.T)."""
    xp = namespace(factor)
    return 2 * float(xp.sum(xp.log(xp.linalg.diagonal(factor))))
