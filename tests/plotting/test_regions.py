import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import latently as lt
from latently.plotting.style import colour


@pytest.fixture(scope="module")
def frame():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    cells = rng.normal(size=(90, 3)) + 9 * np.array([[0, 0, 0], [1, 0, 0], [0, 0, 1]])[y]
    frame = pd.DataFrame(cells, columns=["$a$", "noise", "b"])
    return frame.assign(shop=np.resize(["north", "south"], 90), kind=np.array(list("xyz"))[y])


def drawn(model, X, **options):
    ax = lt.plot(model, X, ax=Figure().add_subplot(), **options)
    ax.figure.canvas.draw()
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    "model",
    [
        lt.GenerativeClassifier(),
        lt.LinearDiscriminantAnalysis(ignore=["shop"]),
        lt.QuadraticDiscriminantAnalysis(ignore=["shop"]),
        lt.LeastSquaresClassifier(),
        lt.LogisticRegression(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_each_class_lies_in_its_own_region(model, frame):
    ax = drawn(model.fit(frame, "kind"), frame)
    assert legend(ax) == ["x", "y", "z"]
    if not isinstance(model, lt.LinearDiscriminantAnalysis):
        assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$a\$", "b")
    pixels, extent = ax.images[0].get_array(), np.reshape(ax.images[0].get_extent(), (2, 2))
    for k in range(3):
        centre = ax.collections[k - 3].get_offsets().mean(axis=0)
        x, y = ((centre - extent[:, 0]) / np.ptp(extent, axis=1) * len(pixels)).astype(int)
        np.testing.assert_allclose(pixels[y, x, :3], to_rgb(colour(k)))


def test_one_column_and_a_loss(frame):
    model = lt.GenerativeClassifier().fit(frame, "kind")
    loss = {"x": {"drop": 1}, "z": {"keep": 1}}
    ax = drawn(model, frame, columns=["b"], loss=loss, reject_cost=0.05)
    assert legend(ax) == ["x", "y", "z", "reject", "drop", "keep"]
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)


def test_counts_and_arrays():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).poisson(np.array([[2, 9, 5], [9, 2, 5]])[y])
    ax = drawn(lt.GenerativeClassifier(lt.Multinomial()).fit(X, y), X, y=y)
    assert len(np.unique(ax.images[0].get_array()[..., 0])) == 2
    with pytest.raises(TypeError, match="needs probabilities"):
        drawn(lt.LeastSquaresClassifier().fit(X, y), X, reject_cost=0.1)


def test_the_label_that_regions_are_drawn_at_is_named(frame):
    model = lt.LogisticRegression(ignore=["noise"]).fit(frame, "kind")
    ax = lt.plot(model, frame, ax=Figure().add_subplot())
    assert {ax.get_title(side) for side in ("left", "right")} == {"", "at shop = north"}
