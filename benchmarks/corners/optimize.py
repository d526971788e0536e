"""The optimisers beside SciPy's, CVXPY and PyTorch's. They take functions, so no frames."""

from dataclasses import replace
from functools import partial

import cvxpy
import numpy as np
import scipy.optimize
import torch
from scipy.optimize import Bounds
from scipy.sparse import diags_array
from scipy.special import expit

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, Corner
from benchmarks.harness import close
from benchmarks.optimize import entropy, linear, quadratic, svm_dual, with_cvxpy


def corner(method, shape, ours, peers, check=None):
    peers = {name: lambda _, call=call: call for name, call in peers.items()}
    return Corner("optimize", method, shape, None, lambda _: ours, peers, check, AS_GIVEN)


def convex(make, n):
    programme = make(n, np.random.default_rng(1))
    return corner(
        "minimize_convex",
        programme.name,
        lambda: lt.optimize.minimize_convex(**programme.arguments | programme.structure).fun,
        {"CVXPY": lambda: with_cvxpy(programme)[0]},
        close(1e-6),
    )


def factored_svm(n):
    """The dual of a linear SVM. Both sides get the factor of its matrix, for ours as equalities."""
    programme, d = svm_dual(n, np.random.default_rng(1)), 10
    signs, root = programme.arguments["constraints"].A, programme.root
    weights, tilt = np.r_[np.zeros(n), np.ones(d)], np.r_[-np.ones(n), np.zeros(d)]
    hessian = diags_array(weights)
    given = {
        "fun": lambda x: (x @ (weights * x / 2 + tilt), weights * x + tilt),
        "x0": np.r_[np.full(n, 0.5), np.zeros(d)],
        "A_eq": np.block([[signs, np.zeros((1, d))], [root.T, -np.eye(d)]]),
        "b_eq": np.zeros(d + 1),
        "bounds": Bounds(np.where(weights, -np.inf, 0), np.where(weights, np.inf, 1)),
    }
    return corner(
        "minimize_convex",
        f"{programme.name}, by its factor",
        lambda: lt.optimize.minimize_convex(**given, jac=True, hess=hessian).fun,
        {"CVXPY": lambda: with_cvxpy(programme)[0]},
        close(1e-6),
    )


def dense_svm(n, rng):
    """The same with its matrix alone, as a kernel would give it."""
    programme = svm_dual(n, rng)
    matrix = cvxpy.psd_wrap(programme.structure["hess"])
    return replace(
        programme,
        name=f"{programme.name}, by its matrix",
        expression=lambda x: cvxpy.quad_form(x, matrix) / 2 - cvxpy.sum(x),
    )


def logistic(n_rows, n):
    """Rows, with their labels' signs taken in, and SciPy's arguments for the penalised loss."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n))
    Z = X * np.sign(X[:, 0] + rng.normal(size=n_rows))[:, None]

    def loss(w):
        margins = Z @ w
        return np.logaddexp(0, -margins).sum() + w @ w / 2, w - expit(-margins) @ Z

    def hessian(w):
        rows = Z * np.sqrt(expit(Z @ w) * expit(-Z @ w))[:, None]
        return rows.T @ rows + np.eye(n)

    return Z, {"fun": loss, "x0": np.zeros(n), "jac": True}, hessian


def minima(n_rows, n):
    _, given, hessian = logistic(n_rows, n)
    shape, tol = f"logistic loss, {n_rows:,} x {n}", 1e-8 * n_rows

    def solve(method, **more):
        return lambda: scipy.optimize.minimize(**given, method=method, **more).x

    peers = {"trust-exact": solve("trust-exact", hess=hessian, tol=tol)}
    yield corner(
        "newton", shape, solve(lt.optimize.newton, hess=hessian, tol=tol), peers, close(0, 1e-5)
    )
    peers = {"CG": solve("CG", tol=tol)}
    yield corner(
        "gradient_descent",
        shape,
        solve(lt.optimize.gradient_descent, tol=tol),
        peers,
        close(0, 1e-5),
    )


def roots(n):
    matrix = np.eye(n) + np.random.default_rng(0).normal(size=(n, n)) / (3 * n**0.5)
    given = {"fun": lambda x: matrix @ x + x**3 - 3, "x0": np.zeros(n)}
    for note, jac in (("", lambda x: matrix + np.diag(3 * x**2)), (", no Jacobian", None)):
        yield corner(
            "newton_root",
            f"{n} cubic equations{note}",
            lambda jac=jac: lt.optimize.newton_root(**given, jac=jac).x,
            {"SciPy": lambda jac=jac: scipy.optimize.root(**given, jac=jac, tol=1e-14).x},
            close(1e-9),
        )


def stochastic(n_rows, n, epochs, batch_size):
    Z = logistic(n_rows, n)[0]

    def loss(w, rows):
        margins = rows @ w
        return np.logaddexp(0, -margins).sum() / len(rows), expit(-margins) @ rows / -len(rows)

    torch.optim.Adam([torch.zeros(1)]).step()  # which imports for a second

    def with_torch():
        """Its optimiser alone, on the same gradient function."""
        w = torch.zeros(n, dtype=torch.float64)
        optimizer = torch.optim.Adam([w], 0.01)
        for start in [*range(0, n_rows, batch_size)] * epochs:
            w.grad = torch.from_numpy(loss(w.numpy(), Z[start : start + batch_size])[1])
            if n_rows - start < batch_size:  # a short minibatch counts by its rows
                w.grad *= (n_rows - start) / batch_size
            optimizer.step()
        return w.numpy()

    options = {"epochs": epochs, "batch_size": batch_size, "shuffle": False}
    ours = partial(lt.optimize.sgd, loss, np.zeros(n), Z, jac=True, adam=True, **options)
    shape = f"Adam, {n_rows:,} x {n}"
    return corner("sgd", shape, lambda: ours().x, {"PyTorch": with_torch}, close(0, 1e-6))


def others(n):
    point = np.random.default_rng(0).normal(size=n)
    sets = lt.optimize.Ball(), lt.optimize.Box(0, 1), lt.optimize.Simplex()
    for own in (*sets, sets[0] & sets[1]):
        yield corner(f"{type(own).__name__}.project", f"n={n:,}", partial(own.project, point), {})


def checks(n):
    programme = quadratic(n, np.random.default_rng(1))
    given, shape = programme.arguments, programme.name
    solved = lt.optimize.minimize_convex(**given)
    problem, x, multipliers = solved.problem, solved.x, solved.multipliers
    for method, call in {
        "ConvexProblem.lagrangian": partial(problem.lagrangian, x, multipliers),
        "ConvexProblem.dual": partial(problem.dual, multipliers),
        "ConvexProblem.kkt": partial(problem.kkt, x),
        "check_gradient": partial(lt.optimize.check_gradient, given["fun"], given["jac"], x),
    }.items():
        yield corner(method, shape, call, {})


def small():
    yield from (convex(make, 15) for make in (linear, quadratic, svm_dual, entropy))
    yield from minima(200, 6)
    yield from roots(6)
    yield stochastic(200, 6, 20, 16)
    yield from others(200)
    yield from checks(15)


def middle():
    yield from map(convex, (linear, quadratic, entropy), (120, 80, 300))
    yield from minima(6000, 20)
    yield from roots(60)


def large():
    yield from map(convex, (linear, quadratic, dense_svm, entropy), (800, 400, 800, 2000))
    yield factored_svm(1500)
    yield from minima(200_000, 40)
    yield from roots(600)
    yield stochastic(1_000_000, 40, 1, 128)
    yield from others(1_000_000)
    yield from checks(150)
