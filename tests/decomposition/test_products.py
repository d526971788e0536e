import numpy as np
import pytest
from numpy.testing import assert_allclose

from latently._core import axes
from latently._core.projection import product


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("shape", "count"), [((1003, 37), 3), ((5, 7000), 16), ((4096, 8), 2)])
def test_the_compiled_products_cover_every_edge(shape, count, dtype, order):
    rng = np.random.default_rng(0)
    rows = rng.integers(-9, 9, shape).astype(dtype, order=order)
    matrix = rng.integers(-9, 9, (shape[1], count)).astype(dtype)
    expected = rows @ matrix
    rows[-1, -1], expected[-1] = np.nan, np.nan
    assert_allclose(product(rows, matrix), expected, rtol=0)


def test_the_search_does_not_give_up_on_components_that_stand_out():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5000, 16)) @ rng.normal(size=(16, 600)) + rng.normal(size=(5000, 600))
    found = axes._search(root, 16, 1)
    assert_allclose(np.linalg.norm(found @ root, axis=1), np.linalg.svdvals(root)[:16])
