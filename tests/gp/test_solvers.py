"""The inducing and state-space solvers, and devices, against the dense solver on the host."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import latently as lt
from latently._core import linalg, table
from latently._core.devices import to_host
from latently.gp import gram, inducing, line_means, markov
from tests.devices import lies_on_device, on_device
from tests.gp.oracle import KERNELS, K, assert_same_fit, differences, held, surface

NEW = surface(7, seed=1)[0]


def series(n=150, outputs=None):
    """Unsorted, with ties, close pairs and a long gap."""
    X, y = surface(n, 1, outputs=outputs)
    t = 3 * X[:, 0] + 500 * (X[:, 0] > 1)
    t[:6] = t[6:12] + np.array([0, 0, 1e-12, 1e-8, 1e-5, 1e-3])
    return t, y


@pytest.fixture(params=["by covariances", "by roots"])
def either_filter(request, monkeypatch):
    if request.param == "by roots":
        monkeypatch.setattr(markov, "LEAST_NOISE", np.inf)


@pytest.mark.usefixtures("either_filter")
@pytest.mark.parametrize("mean", [None, 2.5])
@pytest.mark.parametrize("noise", [0.1, np.linspace(0.05, 0.4, 150)], ids=["common", "by-row"])
@pytest.mark.parametrize(
    "kernel",
    [K.Matern(0.7, 2, nu=nu) for nu in (0.5, 1.5, 2.5)]
    + [K.Matern(40, 3) + K.Matern(nu=0.5) + K.Matern(3, nu=1.5)],
    ids=repr,
)
def test_the_state_space_solver_is_exact(kernel, noise, mean):
    t, y = series(outputs=2)
    ours, dense = (
        held(kernel, noise, mean=mean, solver=s).fit(t, y) for s in ("state_space", "dense")
    )
    assert_same_fit(ours, dense, [5.0, -90, t[0], 0.3, 0.3, 250, -30, 900], 1e-8)
    assert_allclose(ours.mean_, dense.mean_)
    for left, right in zip(ours.leave_one_out(), dense.leave_one_out(), strict=True):
        assert_allclose(left, right, rtol=1e-8)
    gradients = (model.log_marginal_likelihood(eval_gradient=True)[1] for model in (ours, dense))
    assert_allclose(*gradients, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("length", "noise"), [(1e-3, 0.1), (1e4, 0.1), (2, 1e-9), (1e3, 1e-9)])
def test_the_spread_from_neighbours_is_that_of_a_whole_pass(length, noise):
    t = series()[0]
    model = held(K.Matern(length), noise, solver="state_space").fit(t, np.sin(t / length))
    new = np.r_[t[:12], t[:12] + 1e-9, t[:12] + 5e-6, np.linspace(-20, 520, 30)]
    std, cov = (model.predict(new, **{f"return_{kind}": True})[1] for kind in ("std", "cov"))
    assert_allclose(std**2, cov.diagonal(), rtol=1e-6)


@pytest.mark.parametrize("length", [0.01, 3, 1e4])
@pytest.mark.parametrize("other", [None, K.Matern(30, 0.5, nu=1.5)], ids=["alone", "in a sum"])
def test_the_faster_filter_keeps_its_digits_at_the_least_noise(length, other, monkeypatch):
    rng, kernel = np.random.default_rng(0), K.Matern(length, 0.5)
    t, new = rng.uniform(0, 10, 20_000), rng.uniform(-1, 11, 50)
    t[:5000] += 1e3
    y = np.sin(t / length) + 1e-3 * rng.normal(size=len(t))
    model = held(kernel + other if other else kernel, line_means.LEAST_NOISE, solver="state_space")
    evidence, mean = model.fit(t, y).log_evidence_, model.predict(new)
    monkeypatch.setattr(markov, "LEAST_NOISE", np.inf)
    assert_allclose(evidence, model.fit(t, y).log_evidence_, rtol=1e-9)
    assert_allclose(mean, model.predict(new), atol=1e-8)


@pytest.mark.usefixtures("either_filter")
@pytest.mark.parametrize("mean", [None, 0.0])
def test_pieces_join(mean, monkeypatch):
    monkeypatch.setattr(line_means, "_PIECE_STEPS", 250)
    monkeypatch.setattr(markov, "PIECE_STEPS", 250)
    t = np.random.default_rng(0).uniform(0, 900, 1203)
    ours = held(K.Matern(), mean=mean, solver="state_space").fit(t[:1200], np.sin(t[:1200]))
    ours.add_points(t[1200:], np.sin(t[1200:]))
    assert_same_fit(ours, held(K.Matern(), mean=mean).fit(t, np.sin(t)), [1, 800, 801], 1e-9)


@pytest.mark.parametrize("solver", ["state_space", "inducing"])
def test_a_fit_finds_the_dense_optimum(solver):
    rng = np.random.default_rng(0)
    t = 1.7e9 + rng.uniform(0, 1e4, 600)
    y = 1e-6 * (np.sin(t / 700) + 0.3 * rng.normal(size=600))
    count = 80 if solver == "inducing" else None
    ours = lt.GaussianProcessRegressor(solver=solver, inducing_points=count).fit(t, y)
    dense = lt.GaussianProcessRegressor().fit(t, y)
    assert ours.log_evidence_ == pytest.approx(dense.log_evidence_, abs=0.05)
    assert_allclose(ours.predict(t[:20], True), dense.predict(t[:20], True), atol=3e-9)


@pytest.mark.parametrize("mean", [None, 2.5])
@pytest.mark.parametrize("noise", [0.1, np.linspace(0.05, 0.4, 140)], ids=["common", "by-row"])
def test_with_every_row_inducing_the_bound_is_tight(noise, mean):
    X, y = surface(140, outputs=2)
    ours = held(K.Matern(), noise, mean=mean, solver="inducing").fit(X, y)
    assert_same_fit(ours, held(K.Matern(), noise, mean=mean).fit(X, y), NEW, 1e-6)


def test_the_bound_is_that_of_titsias():
    (X, y), kernel, Z = surface(), KERNELS["composite"], surface(9, seed=2)[0]
    model = held(kernel, mean=0, inducing_points=Z).fit(X, y)
    cross, own = kernel(X, Z), kernel(Z)
    low_rank = cross @ np.linalg.solve(own, cross.T)
    fit = multivariate_normal(cov=low_rank + 0.1 * np.eye(60)).logpdf(y)
    assert model.log_evidence_ == pytest.approx(fit - (kernel(X) - low_rank).trace() / 0.2, 1e-6)
    assert model.log_evidence_ < held(kernel, mean=0).fit(X, y).log_evidence_
    inner, new = np.linalg.inv(own + cross.T @ cross / 0.1), kernel(NEW, Z)
    mean, cov = model.predict(NEW, return_cov=True, include_noise=False)
    assert_allclose(mean, new @ inner @ cross.T @ y / 0.1, rtol=1e-6)
    assert_allclose(cov, kernel(NEW) + new @ (inner - np.linalg.inv(own)) @ new.T, atol=1e-6)


@pytest.mark.parametrize("noise", [None, np.linspace(0.05, 0.4, 700)], ids=["fitted", "by-row"])
@pytest.mark.parametrize("name", ["rbf-each", "rational", "composite"])
def test_the_gradient_of_the_bound_matches_differences(name, noise):
    X, y = surface(700, outputs=2)
    model = held(KERNELS[name], noise, inducing_points=30).fit(X, y)
    theta = model.theta_ + 0.2
    expected = differences(
        lambda theta: model.log_marginal_likelihood(theta, X=X, y=y), theta, 1e-4
    )
    assert_allclose(model.log_marginal_likelihood(theta, True, X=X, y=y)[1], expected, 1e-4, 1e-3)


def test_blocks_merge_in_memory_that_does_not_grow(monkeypatch):
    monkeypatch.setattr(inducing, "_BLOCK_CELLS", 2**16)
    X, y = surface(60_000)
    points, peaks = X[:40], []
    for n_rows in (30_000, 60_000):
        tracemalloc.start()
        model = held(K.RBF(), inducing_points=points, n_jobs=1).fit(X[:n_rows], y[:n_rows])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 8 * 30_000  # only the checked copy of y grows
    threaded = held(K.RBF(), inducing_points=points, n_jobs=3).fit(X, y)
    assert_array_equal(threaded.predict(NEW), model.predict(NEW))
    parts = held(K.RBF(), inducing_points=points).fit(X[:99], y[:99]).add_points(X[99:], y[99:])
    assert_same_fit(parts, model, NEW, 1e-9)


def test_chosen_points_beat_the_first_rows():
    X, y = surface(2000, 2)
    chosen, first = (held(K.RBF(), inducing_points=z).fit(X, y) for z in (40, X[:40]))
    assert len(np.unique(chosen.inducing_points_, axis=0)) == 40
    assert chosen.log_evidence_ > first.log_evidence_ + 10


@pytest.mark.parametrize(("width", "advice"), [(1, "state_space"), (2, "inducing")])
def test_an_exact_fit_that_memory_cannot_hold_is_refused(width, advice):
    with pytest.raises(lt.TooLargeError, match=f'2,000,000 rows.*GB. solver="{advice}"'):
        lt.GaussianProcessRegressor().fit(np.zeros((2_000_000, width)), np.zeros(2_000_000))


@pytest.mark.parametrize("points", [None, 20])
@pytest.mark.parametrize("kernel", [None, KERNELS["composite"]], ids=["default", "composite"])
def test_a_device_runs_the_same_fit(kernel, points, monkeypatch):
    monkeypatch.setattr(table, "DEVICE_BLOCK_CELLS", 1000)
    monkeypatch.setattr(gram, "DEVICE_BLOCK_CELLS", 2000)
    monkeypatch.setattr(linalg, "_PANEL", 17)
    X, y = surface()
    rows, targets, new = map(on_device, (X, y, NEW))
    settings = {"inducing_points": points, "optimize": kernel is None}
    ours = lt.GaussianProcessRegressor(kernel, **settings).fit(rows, targets)
    host = lt.GaussianProcessRegressor(kernel, **settings).fit(X, y)
    assert_same_fit(ours, host, NEW, 1e-6)
    ours.add_points(new, targets[:7]), host.add_points(NEW, y[:7])
    for call in (
        lambda model, X: model.predict(X),
        lambda model, X: model.predict(X, return_std=True)[1],
        lambda model, X: model.predict(X, return_cov=True)[1],
        lambda model, X: model.sample_y(X, 2, 0),
        lambda model, X: model.sample_y(X, 2, 0, prior=True),
    ):
        result = call(ours, new)
        assert lies_on_device(result)
        assert_allclose(to_host(result), call(host, NEW), atol=1e-5)
    gradient = ours.log_marginal_likelihood(ours.theta_ + 0.1, True, X=rows, y=y)[1]
    assert_allclose(
        gradient, host.log_marginal_likelihood(ours.theta_ + 0.1, True, X=X, y=y)[1], 1e-5
    )


def test_what_has_no_device_path_says_so():
    rows, y = on_device(np.arange(6.0)), [0, 1, 0, 1, 1, 1]
    for model in (
        lt.GaussianProcessRegressor(solver="state_space"),
        lt.GaussianProcessClassifier(),
    ):
        with pytest.raises(TypeError, match="CPU only"):
            model.fit(rows, y)


@pytest.mark.parametrize("place", [np.array, on_device])
@pytest.mark.parametrize("panel", [1, 3, 7])
def test_linear_algebra_reads_the_lower_triangle(place, panel, monkeypatch):
    monkeypatch.setattr(linalg, "_PANEL", panel)
    matrix = K.RBF()(NEW) + np.eye(7)
    factor = linalg.cholesky(place(np.tril(matrix)))
    assert_allclose(to_host(factor), np.linalg.cholesky(matrix))
    assert_allclose(matrix @ to_host(linalg.cholesky_solve(factor, place(NEW))), NEW)
    assert linalg.log_determinant(factor) == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(to_host(linalg.invert_lower(factor) @ factor), np.eye(7), atol=1e-14)
    inverse = np.tril(to_host(linalg.cholesky_inverse(factor)))
    assert_allclose(inverse, np.tril(np.linalg.inv(matrix)), atol=1e-14)
    assert linalg.cholesky(place(-matrix)) is None


@pytest.mark.parametrize("n_rows", [91, 203])
def test_the_inverse_of_a_gram_matrix(n_rows):
    matrix = K.RBF()(surface(n_rows)[0]) + np.eye(n_rows)
    factor = linalg.cholesky(matrix.copy())
    assert_allclose(linalg.invert_lower(factor) @ factor, np.eye(n_rows), atol=1e-13)
    assert_allclose(linalg.cholesky_inverse(factor), np.tril(np.linalg.inv(matrix)), atol=1e-13)


@pytest.mark.parametrize("outputs", [None, 2])
def test_a_held_kernel_gets_the_noise_of_the_greatest_bound(outputs):
    X, y = surface(700, outputs=outputs)
    settings = {"inducing_points": 25, "optimize": False, "random_state": 0, "tol": 1e-12}
    model = lt.GaussianProcessRegressor(K.RBF(1.5), **settings).fit(X, y)
    bound, slope = model.log_marginal_likelihood(model.theta_, True, X=X, y=y)
    assert bound == pytest.approx(model.log_evidence_)
    assert abs(slope[-1]) < 1e-3
    for step in ([0, 0, -0.01], [0, 0, 0.01]):
        assert model.log_marginal_likelihood(model.theta_ + step, X=X, y=y) < bound


def test_the_gradient_of_the_bound_survives_crowded_points():
    rng = np.random.default_rng(0)
    t = rng.random(400)
    y, kernel = 100 * t + rng.normal(size=400), K.Matern(2.6, 5e4)
    ours, dense = held(kernel, 0.5, inducing_points=t[:200]).fit(t, y), held(kernel, 0.5).fit(t, y)
    expected = dense.log_marginal_likelihood(eval_gradient=True)[1]
    assert_allclose(ours.log_marginal_likelihood(None, True, X=t, y=y)[1], expected, atol=0.02)
