import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import latently as lt

RNG, GROUPS = np.random.default_rng(0), np.arange(300) % 3
FRAME = pd.DataFrame(
    {
        "noise": RNG.normal(size=300),
        r"$\cost$": RNG.normal(size=300) + 8 * (GROUPS == 1),
        "_depth": RNG.normal(size=300) + 8 * (GROUPS == 2),
    }
)


def drawn(model, X, **options):
    ax = lt.plot(model.set_params(random_state=0).fit(X), X, ax=Figure().add_subplot(), **options)
    ax.figure.savefig(io.BytesIO())
    return ax


@pytest.mark.parametrize("model", [lt.Mixture(3), lt.Mixture(3, lt.StudentT(dof=5)), lt.KMeans(3)])
def test_clusters_are_shown_on_the_columns_that_part_them(model):
    ax = drawn(model, FRAME)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$\cost\$", "_depth")
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == 300 + 3 * isinstance(
        model, lt.KMeans
    )
    assert drawn(model, FRAME, columns=["_depth", "noise"]).get_ylabel() == "noise"


def test_rows_with_gaps_are_drawn_too():
    ax = drawn(lt.GaussianMixture(3, "diag"), FRAME.mask(RNG.random(FRAME.shape) < 0.05))
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == 300
    assert "missing, imputed" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_one_column_is_a_density():
    grid, density = drawn(lt.Mixture(2), FRAME[["_depth"]]).lines[-1].get_data()
    assert_allclose(np.trapezoid(density, grid), 1, atol=0.02)
    assert drawn(lt.KMeans(2), FRAME[["_depth"]]).get_ylabel() == "rows"


def test_labels_alone_are_shares():
    ax = drawn(lt.Mixture(2), FRAME > 4)
    assert "_depth=True" in [text.get_text() for text in ax.get_yticklabels()]


def test_an_outline_that_is_no_ellipse_holds_95_percent():
    model = lt.Gamma.from_params(shapes=[[3, 8]], rates=[[1, 2]])
    ax = lt.plot(model, model.sample(50, 0), ax=Figure().add_subplot())
    (outline,) = ax.lines
    inside = Path(outline.get_xydata()).contains_points(model.sample(20_000, 1))
    assert inside.mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("family", [lt.Bernoulli, lt.Multinomial])
def test_flags_and_counts_of_a_total_are_drawn_as_shares(family):
    rows = np.eye(3)[[0, 0, 0, 1, 2]]
    ax = lt.plot(family().fit(rows), rows, ax=Figure().add_subplot())
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [0.6, 0.2, 0.2])


def test_a_column_that_is_nearly_always_zero_tells_little():
    digits = load_digits().data
    ax = drawn(lt.KMeans(10, n_init=1), digits)
    shown = [int(label.split()[-1]) for label in (ax.get_xlabel(), ax.get_ylabel())]
    assert (digits[:, shown] > 0).mean(axis=0).min() > 0.25


def test_each_of_many_clusters_is_seen_and_named():
    centres = 20.0 * np.indices((4, 5)).reshape(2, -1).T
    model = lt.GaussianMixture.from_params(
        weights=np.full(20, 0.05), means=centres, covariances=[np.eye(2)] * 20
    )
    figure = Figure((8, 5), dpi=72)
    ax = lt.plot(model, model.sample(3000, 0)[0], ax=figure.add_subplot())
    assert_allclose([text.get_position() for text in ax.texts], centres, atol=1)
    assert len(ax.get_legend().get_texts()) == 21
    for artist in (*ax.texts, *ax.lines, ax.get_legend()):
        artist.remove()
    (canvas := FigureCanvasAgg(figure)).draw()
    across, up = ax.transData.transform(centres).astype(int).T
    assert np.asarray(canvas.buffer_rgba())[-up, across, :3].min(axis=1).max() < 250


def test_weights_shape_the_histogram_and_the_shares():
    x, weights = np.linspace(0, 1, 100), np.repeat([9.0, 1.0], 50)
    model = lt.Gaussian().fit(x, sample_weight=weights)
    bars = lt.plot(model, x, ax=Figure().add_subplot(), sample_weight=weights).patches
    assert_allclose(bars[0].get_height() / bars[-1].get_height(), 9)
    X = x[:, None] + 9 * (x[:, None] > 0.5)
    model = lt.KMeans(2, random_state=0).fit(X, sample_weight=weights)
    legend = lt.plot(model, X, ax=Figure().add_subplot(), sample_weight=weights).get_legend()
    assert sorted(text.get_text()[-5:] for text in legend.get_texts()) == ["(10%)", "(90%)"]
