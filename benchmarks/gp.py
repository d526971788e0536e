"""Gaussian processes beside scikit-learn's, GPyTorch's SGPR, tinygp, celerite2 and bare LAPACK."""

import functools
import warnings

import numpy as np
import pandas as pd
import sklearn.gaussian_process as skgp
from scipy.linalg import lapack

import latently as lt
from benchmarks.data import size
from benchmarks.harness import Workload, at_least, close

NOISE = 0.1
_CURVE = "X = np.random.rand(300); y = np.sin(9 * X) + 0.1 * np.random.randn(300)"
FIRST_CALLS = {
    "GaussianProcessRegressor": (
        f"{_CURVE}; model = lt.GaussianProcessRegressor()",
        "model.fit(X, y)",
    ),
    "GaussianProcessRegressor, state space": (
        f"{_CURVE}; model = lt.GaussianProcessRegressor(solver='state_space')",
        "model.fit(X, y)",
    ),
    "GaussianProcessClassifier": (
        f"{_CURVE}; model = lt.GaussianProcessClassifier()",
        "model.fit(X, y > 0)",
    ),
}


def surface(n, d, seed=0):
    """A smooth function, on which each column has less effect than the last, and noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = np.sin(2 * X / np.sqrt(np.arange(1, d + 1))) @ (1 / np.arange(1, d + 1))
    return X, y + 0.2 * rng.normal(size=n)


def held(kernel, **settings):
    return lt.GaussianProcessRegressor(
        kernel, noise_variance=NOISE, mean=0.0, optimize=False, **settings
    )


def peer_kernel(d, nu=np.inf):
    lengths = np.full(d, np.sqrt(d))
    shape = skgp.kernels.RBF(lengths) if nu == np.inf else skgp.kernels.Matern(lengths, nu=nu)
    return skgp.kernels.ConstantKernel() * shape


def quietly(call):
    def quiet():
        with warnings.catch_warnings(action="ignore"):
            return call()

    return quiet


def tinygp_gradient(X, y):
    import jax
    import tinygp

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    @jax.value_and_grad
    def evidence(theta, X, y):
        values = jax.numpy.exp(theta)
        shape = tinygp.transforms.Linear(1 / values[1:], tinygp.kernels.ExpSquared())
        return tinygp.GaussianProcess(values[0] * shape, X, diag=NOISE).log_probability(y)

    return lambda theta: np.hstack(evidence(theta, X, y))


def gradient(n, d, target=None):
    X, y = surface(n, d)
    ours = functools.cache(lambda: held(lt.kernels.RBF(np.full(d, np.sqrt(d)))).fit(X, y))
    peer = skgp.GaussianProcessRegressor(peer_kernel(d), alpha=NOISE, optimizer=None)
    peer, tiny = functools.cache(functools.partial(peer.fit, X, y)), tinygp_gradient(X, y)
    theta = peer_kernel(d).theta
    peers = {"scikit-learn": lambda: np.hstack(peer().log_marginal_likelihood(theta, True))}
    return Workload(
        f"evidence and gradient, {size(X)}",
        lambda: np.hstack(ours().log_marginal_likelihood(theta, eval_gradient=True)),
        peers | ({"tinygp": lambda: tiny(theta)} if n <= 1000 else {}),
        close(1e-6),
        target,
    )


def against_lapack(n, d):
    """The peer is only the factorisation and the inverse of a matrix that is ready."""
    X, y = surface(n, d)
    kernel = lt.kernels.RBF(np.full(d, np.sqrt(d)))
    ours = functools.cache(lambda: held(kernel).fit(X, y))
    matrix = functools.cache(lambda: (kernel(X) + NOISE * np.eye(n)).T)

    def bare():
        factor = lapack.dpotrf(matrix(), lower=True)[0]
        log_det = 2 * np.log(factor.diagonal()).sum()
        misfit = y @ lapack.dpotrs(factor, y, lower=True)[0]
        lapack.dpotri(factor, lower=True, overwrite_c=True)
        return -0.5 * (misfit + log_det + n * np.log(2 * np.pi))

    return Workload(
        f"evidence and gradient against LAPACK alone, {size(X)}",
        lambda: ours().log_marginal_likelihood(ours().theta_, eval_gradient=True)[0],
        {"LAPACK": bare},
        close(1e-9),
        round(1 / 1.3, 2),
    )


def whole_fit(n, d, target=None, note="", container=np.asarray):
    """Matern 5/2 with a length scale a column and noise. Ours must reach as much evidence."""
    X, y = surface(n, d)
    data, new = container(X), container(surface(500, d, seed=1)[0])

    def ours():
        model = lt.GaussianProcessRegressor(mean=0.0).fit(data, y)
        model.predict(new, return_std=True)
        return model.log_evidence_

    def peer():
        kernel = peer_kernel(d, 2.5) + skgp.kernels.WhiteKernel(NOISE)
        model = skgp.GaussianProcessRegressor(kernel).fit(data, y)
        model.predict(new, return_std=True)
        return model.log_marginal_likelihood_value_

    name = f"fit and predict, {size(X)}{note}"
    return Workload(name, ours, {"scikit-learn": quietly(peer)}, at_least(1e-3), target)


def predictions(n, d, n_new):
    (X, y), new = surface(n, d), surface(n_new, d, seed=1)[0]
    ours = held(lt.kernels.Matern(np.full(d, np.sqrt(d)))).fit(X, y)
    peer = skgp.GaussianProcessRegressor(peer_kernel(d, 2.5), alpha=NOISE, optimizer=None).fit(X, y)
    sizes = f"{n_new:,} rows from {size(X)}"
    yield Workload(
        f"mean, {sizes}",
        lambda: ours.predict(new),
        {"scikit-learn": lambda: peer.predict(new)},
        close(1e-6, 1e-9),
    )
    yield Workload(
        f"mean and spread, {sizes}",
        lambda: ours.predict(new, return_std=True, include_noise=False),
        {"scikit-learn": lambda: peer.predict(new, return_std=True)},
        close(1e-6, 1e-9),
    )
    yield Workload(
        f"10 draws, 300 rows from {size(X)}",
        lambda: ours.sample_y(new[:300], 10, random_state=0).mean(),
        {"scikit-learn": lambda: peer.sample_y(new[:300], 10).mean()},
        close(0, 0.1),
    )


def inducing(n, d, m, target=None, device="cpu", convert=np.asarray):
    """The peer's defaults are its fastest setting. It holds about 40 KB a row at m = 500."""
    import gpytorch
    import torch

    X, y = surface(n, d)
    lengths = np.full(d, np.sqrt(d))
    inputs, targets = torch.tensor(X, device=device), torch.tensor(y, device=device)
    model, X, y = (
        held(lt.kernels.RBF(lengths), inducing_points=X[:m]),
        *map(convert, (inputs, targets)),
    )
    ours = functools.cache(lambda: model.fit(X, y))

    class Sparse(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    peer, shape = Sparse(inputs, targets, likelihood), gpytorch.kernels.RBFKernel(ard_num_dims=d)
    scaled = gpytorch.kernels.ScaleKernel(shape)
    peer.kernel = gpytorch.kernels.InducingPointKernel(scaled, inputs[:m].clone(), likelihood)
    peer.double().train().kernel.inducing_points.requires_grad_(False)
    shape.lengthscale = torch.tensor(lengths)
    scaled.outputscale, likelihood.noise = torch.tensor([1.0, NOISE], dtype=torch.float64)
    peer.to(device)

    def theirs():
        bound = n * gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, peer)(
            peer(inputs), targets
        )
        peer.zero_grad()
        bound.backward()
        return bound.item()

    return Workload(
        f"bound and gradient, {size(X)}, {m} inducing points",
        lambda: ours().log_marginal_likelihood(eval_gradient=True, X=X, y=y)[0],
        {"GPyTorch SGPR": theirs},
        close(1e-5),
        target,
    )


def line(n, target=None):
    """celerite2 only approximates Matern 3/2, and has no 5/2."""
    import celerite2

    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, n / 10, n))
    y = np.sin(t) + np.sqrt(NOISE) * rng.normal(size=n)
    kernel = lt.kernels.Matern(2.0, nu=1.5)

    def peer():
        term = celerite2.terms.Matern32Term(sigma=1.0, rho=2.0, eps=1e-5)
        return celerite2.GaussianProcess(term, t=t, diag=NOISE).log_likelihood(y)

    return Workload(
        f"evidence, Matern 3/2 on {n:,} irregular times",
        lambda: held(kernel, solver="state_space").fit(t, y).log_evidence_,
        {"celerite2": peer},
        close(1e-7),
        target,
    )


def classifier(n, d, n_classes):
    """Beyond two classes the peer fits each against the rest, so only accuracy compares."""
    X, score = surface(2 * n, d)
    y = np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))

    def accuracy(model):
        return np.mean(model.fit(X[:n], y[:n]).predict_proba(X[n:]).argmax(axis=1) == y[n:])

    return Workload(
        f"{n_classes} classes, fit and probabilities, {size(X[:n])}",
        lambda: accuracy(lt.GaussianProcessClassifier()),
        {
            "scikit-learn": quietly(
                lambda: accuracy(skgp.GaussianProcessClassifier(peer_kernel(d, 2.5)))
            )
        },
        at_least(0.03),
    )


def workloads():
    yield gradient(3000, 8, 5)
    yield against_lapack(3000, 8)
    yield gradient(300, 2, 3)
    yield whole_fit(1000, 4, 5)
    yield inducing(200_000, 8, 500, 2)
    yield line(1_000_000, 0.5)
    yield gradient(500, 100)
    yield whole_fit(200, 1)
    yield whole_fit(200, 4, note=", pandas", container=pd.DataFrame)
    yield whole_fit(1000, 1)
    yield whole_fit(200, 30)
    yield from predictions(200, 2, 200)
    yield from predictions(2000, 8, 5000)
    yield classifier(200, 2, 2)
    yield classifier(600, 4, 2)
    yield classifier(300, 4, 3)
