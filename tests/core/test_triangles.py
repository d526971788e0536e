import numpy as np
import pytest

from latently._core.linalg import cholesky_inverse, invert_lower, solve_lower


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [1, 3, 4, 9, 16, 17, 50, 131])
def test_triangular_solves_and_inverses_match_the_general_ones(n, order):
    rng = np.random.default_rng(n)
    root = rng.normal(size=(n, 2 * n))
    factor = np.array(np.linalg.cholesky(root @ root.T), order=order)
    inverse = np.linalg.inv(factor)
    np.testing.assert_allclose(invert_lower(factor), inverse, atol=1e-13)
    for width in (1, 2, 7):
        right = np.array(rng.normal(size=(n, width)), order=order)
        np.testing.assert_allclose(solve_lower(factor, right), inverse @ right, atol=1e-12)
        back = solve_lower(factor, right, transposed=True)
        np.testing.assert_allclose(back, inverse.T @ right, atol=1e-12)
    for may_compile in (False, True):
        found = cholesky_inverse(factor.copy("K"), may_compile=may_compile)
        np.testing.assert_allclose(found, np.tril(inverse.T @ inverse), atol=1e-13)
