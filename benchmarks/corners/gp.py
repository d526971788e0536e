"""Gaussian processes beside scikit-learn's, and on one input beside celerite2."""

from functools import cache, partial

import celerite2
import numpy as np
import sklearn.gaussian_process as skgp

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, Corner, calling, fitting
from benchmarks.data import size
from benchmarks.gp import NOISE, held, peer_kernel, surface
from benchmarks.harness import at_least, close

SAME = close(1e-6, 1e-8)


def matern(X):
    return lt.kernels.Matern(np.full(X.shape[1], np.sqrt(X.shape[1])))


def once(make, n_rows, y):
    """A function that fits the model to the first rows of its input, once for each container."""
    models = {}

    def fitted(X):
        if type(X) not in models:
            models[type(X)] = make().fit(X[:n_rows], y[:n_rows])
        return models[type(X)]

    return fitted


def evidence(model):
    return getattr(model, "log_evidence_", None) or model.log_marginal_likelihood_value_


def slopes(fitted, theta):
    def setup(X):
        model = fitted(X)
        return lambda: np.hstack(model.log_marginal_likelihood(theta, eval_gradient=True))

    return setup


def on_first(n_rows, fitted, method, *others, answer=lambda result: result, **options):
    """`calling` for some of the rows."""

    def setup(X):
        call, rows = getattr(fitted(X), method), X[:n_rows]
        return lambda: answer(call(rows, *others, **options))

    return setup


def regression_fit(n, d):
    X, y = surface(n, d)
    kernel = peer_kernel(d, 2.5) + skgp.kernels.WhiteKernel(NOISE)
    ours = fitting(partial(lt.GaussianProcessRegressor, mean=0.0), y, answer=evidence)
    peer = fitting(partial(skgp.GaussianProcessRegressor, kernel), y, answer=evidence)
    peers = {"scikit-learn": peer}
    return Corner("GaussianProcessRegressor", "fit", size(X), X, ours, peers, at_least(1e-3))


def regression(n, d, n_new, n_joint):
    """With the kernel held. The first `n` rows train, and the first `n_joint` get a covariance."""
    X, y = surface(n_new, d)
    kernel = peer_kernel(d, 2.5)
    makers = (
        lambda: held(matern(X)),
        lambda: skgp.GaussianProcessRegressor(kernel, alpha=NOISE, optimizer=None),
    )
    ours, peer = (once(make, n, y) for make in makers)

    def corner(method, rows, setup, theirs=None, check=SAME, **options):
        peers = {"scikit-learn": theirs} if theirs else {}
        shape = size(X[:n]) + (f", for {rows:,} rows" if rows else "")
        return Corner("GaussianProcessRegressor", method, shape, X, setup, peers, check, **options)

    def refit(make):
        return on_first(n, lambda _: make(), "fit", y[:n], answer=evidence)

    def adding(X):
        model, state = ours(X), vars(ours(X)).copy()

        def add():
            model.add_points(X[:20], y[:20])
            vars(model).update(state)

        return add

    yield corner("fit, held", 0, *map(refit, makers))
    yield corner("predict", n_new, calling(ours, "predict"), calling(peer, "predict"))
    yield corner("score", n_new, calling(ours, "score", y), calling(peer, "score", y))
    for kind, rows in (("std", min(n_new, 2 * n_joint)), ("cov", n_joint)):
        asked = {f"return_{kind}": True, "answer": lambda pair: pair[1]}
        setup = on_first(rows, ours, "predict", include_noise=False, **asked)
        yield corner(f"predict, {kind}", rows, setup, on_first(rows, peer, "predict", **asked))
    draws = (on_first(n_joint, m, "sample_y", 10, answer=np.mean) for m in (ours, peer))
    yield corner("sample_y", n_joint, *draws, close(0, 0.1))
    yield corner("add_points", 20, adding)
    if n <= 3000:  # beyond, the peer's derivatives outgrow memory
        gradients = (slopes(model, kernel.theta) for model in (ours, peer))
        yield corner("log_marginal_likelihood", 0, *gradients, interfaces=AS_GIVEN)
    for method in ("leave_one_out", "summary"):
        yield corner(method, 0, lambda X, name=method: getattr(ours(X), name), interfaces=AS_GIVEN)


def inducing(n, d, m):
    X, y = surface(n, d)
    model, shape = partial(held, matern(X), inducing_points=m), f"{size(X)}, {m} inducing points"
    fitted = once(model, 20_000, y)
    for method, setup in {
        "fit, held": fitting(model, y),
        "predict": calling(fitted, "predict"),
        "predict, std": calling(fitted, "predict", return_std=True),
    }.items():
        yield Corner("GaussianProcessRegressor", method, shape, X, setup)


def line(n):
    """celerite2 only approximates this kernel, to about 1e-5."""
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, n / 5, n))
    y, X = np.sin(t) + np.sqrt(NOISE) * rng.normal(size=n), t[:, None]
    model = partial(held, lt.kernels.Matern(1.5, nu=1.5), solver="state_space")
    term = celerite2.terms.Matern32Term(sigma=1.0, rho=1.5, eps=1e-5)
    process = partial(celerite2.GaussianProcess, term, t=t, diag=NOISE)
    ready = cache(process)

    def both(X):
        return lambda: model().fit(X, y).predict(X)

    def smoothed(X):
        """The first prediction smooths the states, which "fit and predict" counts."""
        fitted = model().fit(X, y)
        fitted.predict(X[:1])
        return fitted

    def corner(method, ours, peer):
        shape, peers = f"{n:,} times, state space", {"celerite2": lambda _: peer}
        return Corner("GaussianProcessRegressor", method, shape, X, ours, peers, close(1e-6, 1e-4))

    yield corner(
        "fit, held", fitting(model, y, answer=evidence), lambda: process().log_likelihood(y)
    )
    yield corner("fit and predict", both, lambda: process().predict(y, t))
    yield corner("predict", calling(smoothed, "predict"), lambda: ready().predict(y, t))


def classification(n, d, n_classes, n_new, *, optimize):
    """Beyond two classes the peer fits each against the rest, so only the accuracy compares."""
    X, score = surface(n_new, d)
    y = np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))
    kernel, optimizer = peer_kernel(d, 2.5), "fmin_l_bfgs_b" if optimize else None
    makers = (
        lambda: lt.GaussianProcessClassifier(matern(X), optimize=optimize),
        lambda: skgp.GaussianProcessClassifier(kernel, optimizer=optimizer),
    )
    models = [once(make, n, y) for make in makers]

    def corner(method, setups, check, **options):
        ours, peer = setups
        shape = f"{size(X[:n])}, {n_classes} classes" + f", for {n_new:,} rows" * (n_new > n)
        peers = {"scikit-learn": peer}
        return Corner("GaussianProcessClassifier", method, shape, X, ours, peers, check, **options)

    def as_accurate(answer):
        return lambda *both: at_least(0.03)(*(np.mean(answer(own) == y) for own in both))

    fits = (on_first(n, lambda _, make=make: make(), "fit", y[:n]) for make in makers)
    yield corner("fit" if optimize else "fit, held", fits, as_accurate(lambda m: m.predict(X)))
    if optimize:
        return
    yield corner("predict", (calling(m, "predict") for m in models), as_accurate(np.asarray))
    likeliest = as_accurate(partial(np.argmax, axis=1))
    yield corner("predict_proba", (calling(m, "predict_proba") for m in models), likeliest)
    yield corner("score", (calling(m, "score", y) for m in models), at_least(0.03))
    if n_classes == 2:
        method = "latent_mean_and_variance"
        yield corner(method, (calling(m, method) for m in models), close(1e-4, 1e-6))
        gradients = (slopes(model, kernel.theta) for model in models)
        yield corner("log_marginal_likelihood", gradients, close(1e-4), interfaces=AS_GIVEN)


def kernels(n, d):
    X, own, theirs = surface(n, d)[0], lt.kernels, skgp.kernels
    for name, ours, peer, rows in [
        ("RBF", own.RBF(2.0), theirs.RBF(2.0), X),
        ("Matern", own.Matern(2.0, nu=1.5), theirs.Matern(2.0), X),
        ("RationalQuadratic", own.RationalQuadratic(2.0), theirs.RationalQuadratic(2.0), X),
        ("Periodic", own.Periodic(period=2.0), theirs.ExpSineSquared(1.0, 2.0), X[:, :1]),
        ("Polynomial", own.Polynomial(3), theirs.DotProduct() ** 3, X),
    ]:
        peers = {"scikit-learn": partial(partial, peer)}
        setup = partial(partial, ours)
        yield Corner("kernels", name, size(rows), rows, setup, peers, SAME)


def small():
    yield from (regression_fit(200, d) for d in (1, 3, 12))
    yield from regression(200, 3, 200, 200)
    yield from inducing(200, 3, 30)
    yield from line(200)
    for n_classes in (2, 3):
        yield from classification(200, 3, n_classes, 200, optimize=True)
        yield from classification(200, 3, n_classes, 200, optimize=False)
    yield from kernels(200, 3)


def middle():
    yield regression_fit(450, 2)
    yield from regression(600, 4, 4000, 300)
    yield from regression(500, 200, 1000, 300)
    yield from inducing(6000, 3, 50)
    yield from line(4000)
    yield from classification(450, 4, 2, 2000, optimize=False)


def large():
    yield regression_fit(800, 3)
    yield from regression(3000, 5, 3200, 500)
    yield next(regression(12_000, 5, 12_000, 0))  # the peer's fit needs several such matrices
    yield from regression(1000, 12, 15_000, 1500)
    yield from inducing(1_000_000, 5, 64)
    yield from line(1_000_000)
    yield from classification(1500, 5, 2, 3000, optimize=False)
    yield from classification(700, 5, 4, 2000, optimize=False)
    yield from kernels(3000, 10)
