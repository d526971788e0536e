import numpy as np
import pytest
from matplotlib.figure import Figure

import latently as lt

X = np.random.default_rng(0).normal(size=(200, 3)) + np.repeat([[0, 0, 0], [0, 4, 4]], 100, axis=0)


def test_the_curve_is_that_of_plain_em_from_init():
    start = {"weights": [0.5, 0.5], "means": X[:2], "covariances": [np.eye(3)] * 2}
    with pytest.warns(lt.ConvergenceWarning):
        model = lt.GaussianMixture(2, init=start, max_iter=4, tol=0, accelerate=False).fit(X)
    figure = Figure()
    lt.plot(model, X, ax=figure.add_subplot(), kind="steps", steps=[4, 0, 1])
    *frames, curve = figure.axes
    assert [frame.get_title() for frame in frames] == ["start", "step 1", "step 4"]
    assert {(f.get_xlabel(), f.get_ylabel()) for f in frames} == {("column 1", "column 2")}
    np.testing.assert_allclose(curve.lines[0].get_ydata()[1:], model.history_)


def test_only_a_mixture_has_steps():
    with pytest.raises(ValueError, match="kind must be one of 'clusters'"):
        lt.plot(lt.Gaussian().fit(X), X, ax=Figure().add_subplot(), kind="steps")
