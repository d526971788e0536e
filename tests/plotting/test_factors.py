import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import latently as lt


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(80, 6))
    return pd.DataFrame(cells, columns=["$a$", *"bcdef"])


def drawn(model, X=None, **options):
    ax = lt.plot(model, X, ax=Figure().add_subplot(), **options)
    ax.figure.canvas.draw()
    return ax


@pytest.mark.parametrize("kind", [lt.PCA, lt.ProbabilisticPCA, lt.FactorAnalysis])
@pytest.mark.parametrize("count", [1, 2])
def test_scree_loadings_and_scores(kind, count, frame):
    model = kind(count).fit(frame)
    bars = drawn(model, kind="scree").patches
    assert_allclose([bar.get_height() for bar in bars], 100 * model.explained_variance_ratio_)
    ax = drawn(model, kind="loadings")
    assert_allclose(ax.images[0].get_array(), getattr(model, "loadings_", model.components_.T))
    assert ax.get_yticklabels()[0].get_text() == r"\$a\$"
    ax = drawn(model, frame, y=["u", "v", None, "u"] * 20)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["u", "v", "missing"]
    with pytest.raises(ValueError, match="needs rows"):
        drawn(model, kind="scores")
