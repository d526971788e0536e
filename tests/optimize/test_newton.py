"""Newton's method for minima and for roots."""

import re

import mpmath
import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.special import expit

from latently.optimize import newton, newton_root

exp = np.exp


def peaks(b, x):
    return b[0] * exp(-b[1] * x) + sum(
        b[k] * exp(-(((x - b[k + 1]) / b[k + 2]) ** 2)) for k in (2, 5)
    )


NIST_MODELS = {
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Chwirut1": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Lanczos3": lambda b, x: sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "Gauss1": peaks,
    "Gauss2": peaks,
}


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", NIST_MODELS)
def test_nist_certified_values(data_folder, name, start, has_gradient):
    path, model = data_folder / "nist" / "nonlinear" / f"{name}.dat", NIST_MODELS[name]
    table = np.loadtxt(re.findall(r"^\s*b\d+ =(.*)$", path.read_text(), re.MULTILINE))
    y, x = np.loadtxt(path, skiprows=60).T

    def squares(b):
        return np.sum((model(b, x) - y) ** 2)

    def by_complex_steps(b):
        return [squares(b + 1e-30j * axis).imag * 1e30 for axis in np.eye(len(b))]

    result = newton(squares, table[:, start], jac=by_complex_steps if has_gradient else None)
    assert result.success
    np.testing.assert_allclose(result.x, table[:, 2], rtol=1e-8 if has_gradient else 1e-4)


def test_a_quadratic_takes_one_step():
    root = np.random.default_rng(0).normal(size=(6, 6))
    A, b = root @ root.T, np.arange(6.0)
    result = newton(lambda x: x @ A @ x / 2 - b @ x, np.ones(6), jac=lambda x: A @ x - b, hess=A)
    np.testing.assert_allclose(result.path[1], np.linalg.solve(A, b), rtol=1e-9)
    assert result.success


@pytest.mark.parametrize(
    "given", [{}, {"jac": rosen_der}, {"hess": rosen_hess}, {"hessp": rosen_hess_prod}]
)
def test_it_is_a_method_of_scipy(given):
    seen = []
    result = minimize(rosen, [-1.2, 1, 0.5], method=newton, callback=seen.append, **given)
    np.testing.assert_allclose(result.x, 1, atol=1e-6)
    assert result.success
    assert result.status == 0
    np.testing.assert_array_equal(result.path, [[-1.2, 1, 0.5], *seen])
    np.testing.assert_array_equal(result.fun_path, [rosen(x) for x in result.path])


def test_nothing_is_evaluated_twice_even_where_the_hessian_is_singular():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))[:, [0, 1, 2, 0]]
    y, asked = rng.random(300) < expit(X[:, 0]), []

    def one_pass(w):
        asked.append(tuple(w))
        z = X @ w
        p = expit(z)
        return np.sum(np.logaddexp(0, z) - y * z), (p - y) @ X, X.T * (p * (1 - p)) @ X

    result = newton(one_pass, np.zeros(4), hess=True)
    assert len(set(asked)) == len(asked) == result.nfev == result.nit + 1 <= 7
    assert np.abs(result.jac).max() < 1e-9
    assert result.x[0] == pytest.approx(result.x[3], abs=1e-6)


@pytest.mark.parametrize("x0", [[0, 0], [1, 0], [1, 0.1]])
def test_a_saddle_is_left(x0):
    result = newton(lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, x0)
    np.testing.assert_allclose(np.abs(result.x), [0, 1], atol=1e-8)
    assert result.success


@pytest.mark.parametrize(
    ("fun", "x0", "minimum", "tol"),
    [
        (lambda x: np.sqrt(1 + x * x), 10.0, 0, 1e-8),  # where undamped steps diverge
        (lambda x: x - np.log(x), 10.0, 1, 1e-8),  # where they leave the domain
        (lambda x: x**4, 1.0, 0, 1e-5),
        (lambda x: np.sqrt(1 + (x - 1e8) ** 2) + (x - 1e8) * 0.6, 1e8 + 3, 1e8 - 0.75, 1e-5),
    ],
)
def test_hard_shapes(fun, x0, minimum, tol):
    result = newton(fun, x0)
    assert result.success
    assert result.x == pytest.approx(minimum, abs=tol)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_units_do_not_matter(scale):
    units = np.array([1e-9, 1e9])
    result = newton(
        lambda x: scale * rosen(x / units),
        [-1.2, 1] * units,
        jac=lambda x: scale * rosen_der(x / units) / units,
    )
    np.testing.assert_allclose(result.x, units, rtol=1e-10)


def stop(intermediate_result):
    raise StopIteration


@pytest.mark.parametrize(
    ("fun", "given", "reason"),
    [
        (rosen, {"maxiter": 2}, "maxiter"),
        (rosen, {"callback": stop}, "callback"),
        (np.sum, {}, "unbounded"),
        (lambda x: -x @ x, {}, "unbounded"),
        (rosen, {"jac": lambda x: -rosen_der(x), "hess": rosen_hess}, "stalled"),
        (rosen, {"jac": lambda x: x * np.nan}, "not finite"),
    ],
)
def test_failure_is_reported(fun, given, reason):
    result = newton(fun, [-1.2, 1], **given)
    assert (result.reason, result.success) == (reason, False)
    assert result.status != 0


@pytest.mark.parametrize(
    ("fun", "x0", "given", "message"),
    [
        (np.log, -1.0, {}, "fun is nan at x0"),
        (rosen, [np.nan, 1], {}, "x0 must be finite"),
        (np.square, [1, 2], {}, "one number"),
        (rosen, [1, 2], {"jac": lambda x: [1, 2, 3]}, r"shape \(2,\)"),
        (rosen, [1, 2], {"jac": True}, "must return"),
        (rosen, [1, 2], {"bounds": [(0, 1)] * 2}, "minimize_convex"),
    ],
)
def test_bad_input(fun, x0, given, message):
    with pytest.raises(ValueError, match=message):
        newton(fun, x0, **given)


def test_a_long_path_is_thinned_but_keeps_its_ends(monkeypatch):
    monkeypatch.setattr("latently.optimize.result._PATH_CELLS", 1)
    result = newton(rosen, [-1.2, 1], jac=rosen_der, hess=rosen_hess)
    assert len(result.path) < result.nit == result.path_steps[-1]
    np.testing.assert_array_equal(result.fun_path[result.path_steps], rosen(result.path.T))


def test_root_steps_are_the_textbook_ones():
    result = newton_root(lambda x: x * x - 2, 1.0, jac=lambda x: 2 * x)
    np.testing.assert_allclose(result.path[:4], [1, 3 / 2, 17 / 12, 577 / 408], rtol=1e-15)
    assert result.x == pytest.approx(2**0.5, rel=1e-15)


@pytest.mark.parametrize("units", [1.0, np.array([1e-12, 1e12])])
def test_root_of_a_system(units):
    exact = mpmath.findroot(lambda a, b: (a * a + b * b - 4, mpmath.exp(a) + b - 1), (1, -2))
    result = newton_root(lambda v: units * np.array([v @ v - 4, exp(v[0]) + v[1] - 1]), [3, -3])
    np.testing.assert_allclose(result.x, [float(v) for v in exact], rtol=1e-13)
    assert result.success


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (np.arctan, 10.0),
        (np.cbrt, 1.0),
        (np.log, 10.0),
        (lambda x: (x - 1) ** 2, 3.0),
        (lambda x: x * x, 3.0),
        (lambda x: x * x - 2 * x + 1, 3.0),
        (lambda x: exp(x) - 1, 3.0),
        (lambda x: x * x - 4, 0.0),  # flat at the start
        (lambda x: x @ x - 1, [3.0, 4.0]),
        (lambda x: [x[0] - 1, x[1] - 2, x[0] * x[1] - 2], [5.0, 5.0]),
        (lambda x: [1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001], [0.0, 1.0]),
    ],
)
def test_roots_that_plain_steps_miss(fun, x0):
    result = newton_root(fun, x0)
    assert result.success
    np.testing.assert_allclose(fun(result.x), 0, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 8])
def test_secant_steps_spare_evaluations_and_find_the_same_root_in_any_units(spread, monkeypatch):
    matrix = np.eye(30) + np.random.default_rng(0).normal(size=(30, 30)) / 16
    units = np.logspace(-spread, spread, 30)

    def jac(x):
        return (matrix + np.diag(exp(x / units))) / units

    given = {"fun": lambda x: matrix @ (x / units) + exp(x / units) - 3, "x0": units}
    plain, by_secants = newton_root(**given, jac=jac), newton_root(**given)
    np.testing.assert_allclose(by_secants.x, plain.x, rtol=1e-12)
    np.testing.assert_allclose(by_secants.jac * units, plain.jac * units, atol=1e-8)
    monkeypatch.setattr("latently.optimize.roots._SECANT_GAIN", 0)
    assert by_secants.nfev < 0.7 * newton_root(**given).nfev


@pytest.mark.parametrize("x0", [[2, 1, 0.5], [2, 0.25, 0.7], [1.9, 1.1, 0.65]])
def test_a_root_whose_residuals_rounding_keeps_from_zero(x0):
    matrix = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 4]])
    result = newton_root(lambda x: matrix @ np.sin(x), x0)
    assert result.success
    np.testing.assert_allclose(np.sin(result.x), 0, atol=1e-15)


def test_a_secant_step_counts_as_a_step():
    given, seen = {"fun": lambda x: x**2 - [2, 3, 5], "x0": np.ones(3)}, []
    limited = newton_root(**given, maxiter=2, callback=seen.append)
    assert (limited.success, limited.nit, len(seen)) == (False, 2, 2)
    assert 1e-6 < abs(newton_root(**given, ftol=1e-2).fun).max() <= 1e-2


def test_powells_singular_root_is_called_one():
    def fun(x):
        return x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2

    result = newton_root(fun, [3, -1, 0, 1])
    assert result.success
    np.testing.assert_allclose(result.x, 0, atol=1e-12)


def test_a_missing_root_is_not_called_one():
    assert newton_root(lambda x: x * x + 1, 0.7).reason == "no root"
    assert newton_root(lambda x: x * x + 1e-6, 0.7).reason == "no root"
    assert not newton_root(exp, 0.0).success
    assert newton_root(lambda x: x - 1, 3.0, jac=lambda x: -1).reason == "stalled"
