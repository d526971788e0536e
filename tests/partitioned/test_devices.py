"""Arrays on a device."""

import numpy as np
import pytest

import latently as lt
from latently._core import portable, quadratic, table
from latently._core.devices import to_host
from latently._core.softmax import softmax
from tests.devices import lies_on_device, on_device
from tests.partitioned.cases import assert_same_parameters, clusters, fit

PLAIN = {"max_iter": 4, "tol": 0, "accelerate": False, "random_state": 0, "n_init": 1}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(table, "DEVICE_BLOCK_CELLS", 2**14)


def assert_same_on_device(result, expected, **tolerances):
    assert lies_on_device(result)
    np.testing.assert_allclose(to_host(result), expected, **tolerances)


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical", "tied_spherical"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gaussian_mixtures(form, dtype):
    X = (clusters() - (dtype == "f4") * 1e6).astype(dtype)
    weights = np.random.default_rng(0).integers(3, size=len(X))
    model = lt.GaussianMixture(3, covariance_type=form, **PLAIN)
    here = fit(model, X, sample_weight=weights)
    there = fit(model, on_device(X), sample_weight=on_device(weights))
    assert_same_parameters(there, here)
    for method in ("predict", "predict_proba", "score_samples"):
        assert_same_on_device(
            getattr(there, method)(on_device(X)), getattr(here, method)(X), atol=1e-7
        )
    assert there.bic(on_device(X)) == pytest.approx(here.bic(X), rel=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        lt.Mixture(3, random_state=0, ignore=[1]),
        lt.Mixture(2, prior="weak", **PLAIN),
        lt.Gaussian(),
    ],
)
def test_defaults_and_priors(model):
    X = clusters()
    assert_same_parameters(fit(model, on_device(X)), fit(model, X), 1e-6)


def test_columns_that_are_constant_or_collinear():
    X = clusters() - 1e6
    X = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(X), 7.0)])
    model = lt.GaussianMixture(3, **PLAIN)
    assert_same_parameters(fit(model, on_device(X)), fit(model, X), 1e-5)


@pytest.mark.parametrize("init", ["k-means++", np.array([[0, 0, 0], [1e6] * 3, [-5, 0, 0]])])
def test_kmeans(init):
    X, model = clusters(), lt.KMeans(3, init=init, tol=0, random_state=0)
    here, there = fit(model, X), fit(model, on_device(X))
    assert_same_parameters(there, here, 1e-13)
    assert there.n_iter_ == here.n_iter_
    np.testing.assert_array_equal(there.labels_, here.labels_)
    assert_same_on_device(there.predict(on_device(X)), here.labels_)
    assert_same_on_device(there.transform(on_device(X)), here.transform(X), atol=1e-8)
    assert there.score(on_device(X)) == pytest.approx(-here.inertia_)


@pytest.mark.parametrize(
    "model",
    [
        lt.HiddenMarkovModel(2),
        lt.Mixture(2, lt.StudentT()),
        lt.Poisson(),
        lt.StateSpaceModel(1),
        lt.BayesianNetwork(),
    ],
)
def test_a_model_without_a_device_path_says_so(model):
    with pytest.raises(TypeError, match="CPU only"):
        model.fit(on_device(clusters(50)))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "is missing"), (np.inf, "holds infinity")])
def test_bad_cells_are_named(value, message):
    X = clusters()
    X[5432, 2] = value
    with pytest.raises(ValueError, match=f"Column 2, row 5432, {message}"):
        lt.GaussianMixture(2).fit(on_device(X))


def test_a_column_of_codes_is_not_taken_for_measurements():
    X = on_device(np.column_stack([clusters(100), np.arange(100) % 3]))
    with pytest.raises(TypeError, match=r"numeric=\[3\]"):
        lt.Mixture().fit(X)
    assert lt.Mixture(numeric=[3]).fit(X).means_.shape == (1, 4)


@pytest.mark.parametrize("seed", range(5))
def test_the_compiled_primitives_equal_their_definitions(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1, [200, 12, 6])
    X, centres = 1e4 + rng.normal(size=(n, d)), 1e4 + rng.normal(size=(k, d))
    weights, offsets, scales = rng.random((n, k)), rng.normal(size=k), rng.random((k, d))
    whiteners = np.zeros((k, -(-d // quadratic.TILE) * quadratic.TILE, d))
    whiteners[:, :d] = np.tril(rng.normal(size=(k, d, d)))
    logs = np.where(rng.random((n, k)) < 0.3, -np.inf, 300 * rng.normal(size=(n, k)))
    none = quadratic.NO_FILLS
    for compiled, defined in [
        (
            [quadratic.scaled_norms(X, False, centres, scales, offsets, -0.5)],
            [portable.scaled_norms(X, centres, scales, offsets, -0.5)],
        ),
        (
            [quadratic.whitened_norms(X, centres, whiteners, offsets, -0.5, none)],
            [portable.whitened_norms(X, centres, whiteners, offsets, -0.5)],
        ),
        (quadratic.scatter(X, weights, centres, none), portable.scatter(X, weights)),
        (quadratic.column_scatter(X, False, weights, centres), portable.column_scatter(X, weights)),
        (
            softmax(logs.copy(), offsets, weights[:, 0]),
            portable.softmax(logs, offsets, weights[:, 0]),
        ),
    ]:
        for ours, expected in zip(compiled, defined, strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-9)


def test_a_start_may_lie_on_the_device():
    X = clusters(300)
    here, there = (lt.KMeans(3, init=rows[:3, :]).fit(rows) for rows in (X, on_device(X)))
    assert_same_parameters(there, here)


@pytest.mark.parametrize("distance", [3.0, 80.0, 1e4, 1e12])
def test_a_remote_component_keeps_its_digits(distance):
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0], [1, -1, 0], [distance, 2, -distance]], float)
    owners = np.arange(6000) % 3
    X = centres[owners] + rng.normal(size=(6000, 3)) * [1, 1e-3, 1]
    X[0] = centres[2] + 1e-3
    weights, rows, zeros = np.eye(3)[owners], on_device(X), np.zeros(3)
    maps, exact = np.tril(rng.normal(size=(3, 3, 3))), X[:, None] - centres
    np.testing.assert_allclose(
        to_host(portable.scaled_norms(rows, centres, np.ones(1), zeros, 1.0)),
        (exact**2).sum(axis=2),
        rtol=1e-10,
    )
    np.testing.assert_allclose(
        to_host(portable.whitened_norms(rows, centres, maps, zeros, 1.0)),
        (np.matvec(maps, exact) ** 2).sum(axis=2),
        rtol=1e-10,
        atol=1e-10,
    )
    expected = np.array([1999 * np.cov(exact[owners == k, k].T) for k in range(3)])
    squares = expected.diagonal(0, 1, 2)
    errors = portable.scatter(rows, on_device(weights))[2] - expected
    assert (abs(errors) <= 1e-10 * np.sqrt(squares[:, None] * squares[..., None])).all()
    np.testing.assert_allclose(portable.column_scatter(rows, on_device(weights))[2], squares, 1e-10)


@pytest.mark.parametrize("fill", [1e22, 9.97e36, 1e130])
def test_a_fill_value_in_most_rows_leaves_the_others_their_spread(fill):
    X, is_real = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 3 == 1
    X[~is_real, 0] = fill
    rows, weights = on_device(X), on_device(np.column_stack([is_real, ~is_real]) * 1.0)
    expected = np.cov(X[is_real].T, ddof=0) * is_real.sum()
    np.testing.assert_allclose(portable.scatter(rows, weights)[2][0], expected, 1e-10)
    np.testing.assert_allclose(portable.column_scatter(rows, weights)[2][0], expected.diagonal())


@pytest.mark.parametrize("unit", [1e-170, 1e-90, 1e130])
def test_a_kernel_takes_any_unit(unit):
    X = np.random.default_rng(0).normal(size=(9, 2))
    assert_same_on_device(lt.kernels.RBF(unit)(on_device(unit * X)), lt.kernels.RBF(1.0)(X))


def test_chunks_on_a_device_are_refused():
    with pytest.raises(TypeError, match="Chunks must lie on the host"):
        lt.GaussianMixture(2).fit(lt.Chunks(lambda: iter([on_device(clusters(50))])))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_under_a_broad_posterior(n_classes):
    rng = np.random.default_rng(0)
    X, new = (
        rng.normal(size=(12, 3)),
        rng.normal(size=(900, 3)) * np.geomspace(0.01, 300, 900)[:, None],
    )
    model = lt.BayesianLogisticRegression().fit(X, np.arange(12) % n_classes)
    assert_same_on_device(
        model.predict_log_proba(on_device(new)), model.predict_log_proba(new), rtol=1e-9, atol=1e-12
    )
