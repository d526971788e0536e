import numpy as np
import pytest
from numpy.testing import assert_allclose

from latently.decomposition.noise_prior import NoisePrior
from latently.decomposition.profile import improved
from latently.decomposition.search import Search
from latently.decomposition.spread import Spread
from tests.decomposition.test_factors import rows


@pytest.mark.parametrize("prior", [NoisePrior(), NoisePrior(0.05, 0.02)])
@pytest.mark.parametrize(("n_rows", "size", "count"), [(200, 9, 1), (200, 21, 5), (30, 101, 3)])
def test_cheap_steps_end_near_where_the_likelihood_is_level(n_rows, size, count, prior):
    X = rows(n_rows, size, count) * np.linspace(1, 5, size)
    root, floor = (X - X.mean(axis=0)) / n_rows**0.5, 1e-8 * X.var(axis=0)
    end = Search(
        Spread(n_rows, X.mean(axis=0), X.var(axis=0), root), n_rows, count, floor, prior
    ).first
    fitted = end.components.T @ end.components + np.diag(end.noise)
    inverse = np.linalg.inv(fitted)
    slopes = (inverse @ (fitted - root.T @ root) @ inverse).diagonal() * end.noise
    assert_allclose(slopes + prior.rows - prior.squares / end.noise, 0, atol=2e-4)
    assert_allclose(improved(end, floor).loss, end.loss, rtol=0, atol=1e-6)
