import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import latently as lt
from latently._core import table
from latently._core.devices import to_host
from latently.gp.inputs import read_points
from latently.gp.space import Space
from tests.devices import lies_on_device, on_device
from tests.gp.oracle import KERNELS, K, differences, surface

X, Z = surface(13)[0], surface(9, seed=1)[0]
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def bessel_matern(nu, r):
    s = mpmath.sqrt(2 * nu) * r
    return float(2 ** (1 - nu) / mpmath.gamma(nu) * s**nu * mpmath.besselk(nu, s))


def distance(x, z, lengths):
    return np.linalg.norm((x - z) / lengths)


FORMULAS = {
    "rbf": lambda x, z: 2 * math.exp(-(distance(x, z, 1.3) ** 2) / 2),
    "matern-1": lambda x, z: 1.5 * bessel_matern(0.5, distance(x, z, [0.7, 1.5, 3])),
    "matern-3": lambda x, z: 0.8 * bessel_matern(1.5, distance(x, z, 1.1)),
    "matern-5": lambda x, z: 1.2 * bessel_matern(2.5, distance(x, z, [0.9, np.inf, 2])),
    "rational": lambda x, z: 1.4 * (1 + distance(x, z, [0.7, 1.5, 3]) ** 2 / 1.2) ** -0.6,
    "periodic": lambda x, z: (
        1.1 * math.exp(-2 * distance(np.sin(np.pi * (x - z) / 2.3), 0, [0.9, 1.2, 2]) ** 2)
    ),
    "linear": lambda x, z: (x - 0.4) * (z - 0.4) @ [0.3, 1, 2],
    "polynomial": lambda x, z: (
        0.6 * (1 + (x - [0, 1, -1]) * (z - [0, 1, -1]) @ [1 / 4, 1 / 9, 0.16]) ** 3
    ),
    "composite": lambda x, z: (
        0.5
        + (1.5 * math.exp(-((x[0] - z[0]) ** 2) / 8) + 0.4 * x @ z)
        * 0.9
        * math.exp(-2 * math.sin(np.pi * (x[1] - z[1]) / 3) ** 2)
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_gram_matrices_follow_the_formulas(name):
    expected = [[FORMULAS[name](x, z) for z in Z] for x in X[:4]]
    assert_allclose(KERNELS[name](X[:4], Z), expected, rtol=1e-11)


@every_kernel
def test_derivatives_match_differences(kernel):
    ready = kernel.reading(read_points(X)[0])
    space = Space(ready)
    expected = differences(lambda theta: space.at(theta).kernel(X), space.theta)
    matrix, slopes = kernel(X, eval_gradient=True)
    assert_allclose(np.moveaxis(slopes, 2, 0), expected, atol=1e-6)
    assert_allclose(kernel.diag(X), matrix.diagonal(), rtol=1e-12)
    weights = np.random.default_rng(0).normal(size=matrix.shape)
    assert_allclose(ready.contract(X, X, weights), np.tensordot(weights, slopes), atol=1e-10)
    assert_allclose(
        ready.contract_variances(X, weights[0]), slopes.diagonal() @ weights[0], atol=1e-10
    )


@every_kernel
def test_the_array_api_definition_equals_the_compiled_one(kernel):
    rows = on_device(X)
    results = kernel(rows, Z, eval_gradient=True)
    assert lies_on_device(results[0])
    for ours, expected in zip(results, kernel(X, Z, eval_gradient=True), strict=True):
        assert_allclose(to_host(ours), expected, rtol=1e-11, atol=1e-13)


@every_kernel
def test_a_device_contracts_the_derivatives_alike(kernel, monkeypatch):
    monkeypatch.setattr(table, "DEVICE_BLOCK_CELLS", 100)
    features, rows, others = read_points(X, Z)
    kernel = kernel.reading(features).with_parts(K.Elementary.with_ones)
    weights = np.random.default_rng(0).normal(size=(len(X), len(Z)))
    assert_allclose(
        kernel.contract_rows(*map(on_device, (rows, others, weights))),
        kernel.contract_rows(rows, others, weights),
        rtol=1e-10,
        atol=1e-12,
    )


@given(st.sampled_from(sorted(KERNELS)), st.integers(0, 1000), st.floats(0.01, 30))
def test_gram_matrices_are_positive_semi_definite(name, seed, scale):
    matrix = KERNELS[name](scale * surface(25, seed=seed)[0])
    assert_allclose(matrix, matrix.T, rtol=1e-12, atol=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12 * matrix.trace()


@pytest.mark.parametrize("name", ["rbf-each", "matern-1", "rational", "periodic"])
def test_an_offset_costs_no_digits(name):
    grid = np.round(X * 64) / 64
    assert_allclose(KERNELS[name](grid + 2.0**40), KERNELS[name](grid), rtol=1e-12)


def test_columns_go_by_name_and_held_values_have_no_derivative():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    kernel = K.RBF([1, 2], columns=["c", "a"], fixed="variance")
    matrix, slopes = kernel(frame, frame[["c", "b", "a"]], eval_gradient=True)
    assert_allclose(matrix, K.RBF([1, 2])(X[:, [2, 0]]))
    assert slopes.shape == (13, 13, 2)


def test_kernels_are_settings():
    model = lt.GaussianProcessRegressor(np.float64(2) * (K.RBF(3.0) + K.Matern(nu=0.5)))
    changed = clone(model).set_params(kernel__k2__k1__length_scale=4.0)
    assert repr(changed.kernel) == "Constant(variance=2) * (RBF(length_scale=4) + Matern(nu=0.5))"
    assert model.kernel.k2.k1.length_scale == 3


class Brownian(K.Elementary):
    def covariance(self, x, z):
        return self.variance * np.minimum(x[..., 0], z[..., 0])


class Cauchy(K.RBF):
    def profile(self, r2):
        return 1 / (1 + r2), 2 / (1 + r2) ** 2


def test_a_new_kernel_is_one_method():
    rng = np.random.default_rng(0)
    t, walk = np.arange(1.0, 301), np.cumsum(3 * rng.normal(size=300))
    model = lt.GaussianProcessRegressor(Brownian(), noise_variance=0, mean=0).fit(t, walk)
    assert model.kernel_.variance == pytest.approx(np.mean(np.diff(walk, prepend=0) ** 2), 1e-3)
    assert_allclose(Cauchy(2.0)(X), K.RationalQuadratic(2**0.5, alpha=1)(X))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (K.RBF(-1), "length_scale must be a positive number"),
        (K.RBF([1, 2]), "one for each of its 3 column"),
        (K.RBF(variance=[1, 1, 1]), "variance must be a positive number;"),
        (K.RBF("long"), "got 'long'"),
        (K.Matern(nu=2), "nu must be"),
        (K.Polynomial(1.5), "degree must be a whole number"),
        (K.RBF(columns=["q"]), "unknown column 'q'"),
        (K.RBF(fixed=["period"]), "no hyperparameter 'period'"),
        (K.RBF(bounds={"variance": (2, 1)}), "0 < low <= high"),
    ],
)
def test_bad_settings_are_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel(X)
