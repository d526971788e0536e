"""Figures of optimisation and of training."""

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.optimize import minimize, rosen, rosen_der

import latently as lt


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def bowl(x):
    return (x - 2) @ (x - 2), 2 * (x - 2)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_path_lies_over_the_contours_of_its_function():
    result = lt.optimize.gradient_descent(bowl, [0, 5, 1], jac=True, step=0.3)
    ax = lt.plot(result, bowl, cells=(2, 0), names=["$c$", "a"])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), result.path[:, [2, 0]])
    contours = ax.collections[0]
    radii = np.linalg.norm(contours.get_paths()[3].vertices - 2, axis=1)
    np.testing.assert_allclose(radii**2, contours.levels[3], rtol=0.01)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$c\$", "a")


def test_what_is_not_feasible_is_shaded():
    disc = lt.optimize.Ball()
    projected = lt.optimize.gradient_descent(bowl, [0, -1], jac=True, within=disc)
    interior = lt.optimize.minimize_convex(bowl, [0, -1], jac=True, constraints=lambda x: x @ x - 1)
    for ax in (lt.plot(projected, bowl, within=disc), lt.plot(interior, bowl)):
        assert legend(ax)[-1] == "not feasible"
        assert np.linalg.norm(ax.collections[-1].get_paths()[0].vertices, axis=1).min() > 0.99


def test_one_unknown_is_drawn_on_its_curve():
    result = lt.optimize.newton_root(np.log, 2.0)
    x, y = lt.plot(result, np.log).lines[1].get_data()
    np.testing.assert_array_equal([x, y], [result.path, np.log(result.path)])


def test_convergence():
    result = lt.optimize.newton(rosen, [-1.2, 1], jac=rosen_der)
    ax = lt.plot(result)
    assert ax.get_yscale() == "log"
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.residual_path)
    np.testing.assert_array_equal(ax.figure.axes[1].lines[0].get_ydata(), result.fun_path)
    with pytest.raises(ValueError, match="no path"):
        lt.plot(minimize(rosen, [0, 0]))


def test_training_curves():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X[:, 0] > 0
    network = lt.MLPClassifier(4, early_stopping=True, tol=0.1, random_state=0).fit(X, y)
    ax = lt.plot(network)
    assert legend(ax) == ["training", "validation"]
    assert list(ax.lines[0].get_ydata()) == network.loss_curve_
    perceptron = lt.Perceptron().fit(X, y)
    assert list(lt.plot(perceptron).lines[0].get_ydata()) == perceptron.mistakes_
