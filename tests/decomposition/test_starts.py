"""A start that the caller gives may be far from the data's scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("unit", [1e-4, 1e3, 1e5])
def test_a_starting_noise_in_other_units_reaches_the_optimum(unit, missing):
    rng = np.random.default_rng(0)
    X = unit * (rng.normal(size=(500, 2)) @ rng.normal(size=(2, 8)) + rng.normal(size=(500, 8)))
    X[rng.random(X.shape) < missing] = np.nan
    started = lt.FactorAnalysis(2, init={"noise_variance": np.ones(8)}).fit(X)
    assert_allclose(started.history_[-1], lt.FactorAnalysis(2).fit(X).history_[-1], atol=1e-3)
