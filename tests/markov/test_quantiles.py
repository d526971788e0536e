"""The quantiles of many forecasts at once, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

from latently.markov.quantiles import mixture_quantiles

COLUMNS = (
    stats.norm([0, 3, 1e4], [1, 1e-3, 50]),
    stats.t([1.5, 4, 30], [-5, 0, 5]),
    stats.gamma([0.2, 2, 50]),
    stats.poisson([0.01, 10, 300]),
    stats.poisson([5, 1e4, 1e6]),
    stats.bernoulli([0.01, 0.5, 0.99]),
)


@pytest.mark.parametrize("share", [1e-4, 0.025, 0.6, 0.975])
@pytest.mark.parametrize("column", COLUMNS)
def test_each_is_the_least_value_that_reaches_its_share(column, share):
    weights = np.vstack([np.eye(3), np.random.default_rng(0).dirichlet([0.3] * 3, 400)])

    def cdf(cells):
        return np.dstack([column.cdf(cells[:, :1]), np.full((len(cells), 3), np.nan)])

    found = mixture_quantiles(cdf, weights, 2, share)[:, :1]
    below, above = (
        np.vecdot(weights, column.cdf(found + sign * (1e-9 * abs(found) + 1e-30)))
        for sign in (-1, 1)
    )
    assert (below < share + 1e-13).all()
    assert (above > share - 1e-13).all()
