import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import latently as lt


def drawn(*args, **options):
    figure = Figure(layout="constrained")
    ax = figure.add_subplot()
    assert lt.plot(*args, ax=ax, **options) is ax
    figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes


@pytest.fixture
def posterior():
    rng = np.random.default_rng(0)
    draws = {"cost": rng.normal(size=(2, 400, 9)), "stuck": rng.normal([[0], [9]], 1, (2, 400))}
    return lt.Posterior(draws, labels={"cost": [[f"$_{i}^" for i in range(9)]]})


def test_traces_show_the_cells_that_mix_worst(posterior):
    panels = drawn(posterior)
    assert len(panels) == 6
    assert panels[-1].get_title("left") == "stuck"
    assert "not mixed" in panels[-1].get_title("right")
    np.testing.assert_array_equal(panels[-1].lines[1].get_ydata(), posterior.draws["stuck"][1])


def test_intervals_end_at_the_quantiles(posterior):
    (panel,) = drawn(posterior, kind="interval", names="cost", level=0.8)
    ends = np.array(panel.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends.T, posterior.interval("cost", 0.8))


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
def test_a_dirichlet_process_shows_its_clusters_and_their_number():
    x = np.random.default_rng(0).normal(size=60) + 20 * (np.arange(60) % 2)
    model = lt.DirichletProcessMixture(n_draws=20, n_chains=1, n_warmup=5, random_state=0).fit(x)
    assert sum(bar.get_height() for bar in drawn(model, x)[1].patches) == pytest.approx(1)
    image = drawn(model, x, kind="co_clustering")[0].images[0].get_array()
    np.testing.assert_array_equal(image > 0.1, np.kron(np.eye(2), np.ones((30, 30))))
