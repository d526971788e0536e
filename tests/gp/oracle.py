"""Slow and plain definitions, and data, that the tests share."""

import numpy as np
from scipy.stats import multivariate_normal

import latently as lt

K = lt.kernels
KERNELS = {
    "rbf": K.RBF(1.3, 2.0),
    "rbf-each": K.RBF([0.7, 1.5, 3.0], 0.5),
    "matern-1": K.Matern([0.7, 1.5, 3.0], 1.5, nu=0.5),
    "matern-3": K.Matern(1.1, 0.8, nu=1.5),
    "matern-5": K.Matern([2.0, 0.9], 1.2, [2, 0]),
    "rational": K.RationalQuadratic([0.7, 1.5, 3.0], 1.4, alpha=0.6),
    "periodic": K.Periodic([0.9, 1.2, 2.0], 1.1, period=2.3),
    "periodic-each": K.Periodic(1.4, 0.7, period=[2.3, 1.1, 4.0]),
    "linear": K.Linear([0.3, 1.0, 2.0], center=0.4),
    "polynomial": K.Polynomial(3, length_scale=[2.0, 3.0, 2.5], variance=0.6, center=[0, 1, -1]),
    "composite": 0.5 + (K.RBF(2.0, 1.5, [0]) + K.Linear(0.4)) * K.Periodic(1.0, 0.9, 1, period=3),
}


def surface(n=60, d=3, seed=0, outputs=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    waves = np.sin(X @ rng.normal(size=(d, outputs or 1))) + 0.2 * rng.normal(
        size=(n, outputs or 1)
    )
    return X, 3 + (waves if outputs else waves[:, 0])


def held(kernel, noise=0.1, **settings):
    return lt.GaussianProcessRegressor(kernel, noise_variance=noise, optimize=False, **settings)


def textbook(kernel, X, y, new, noise, mean):
    """The evidence, and the function's mean and covariance. A mean of None has a flat prior."""
    cov = kernel(X) + noise * np.eye(len(X))
    inverse, cross, doubt = np.linalg.inv(cov), kernel(new, X), 0.0
    if mean is None:
        mean, rest = inverse.sum(axis=0) @ y / inverse.sum(), 1 - cross @ inverse.sum(axis=0)
        doubt = np.outer(rest, rest) / inverse.sum()
    evidence = multivariate_normal(np.full(len(X), mean), cov).logpdf(y)
    spread = kernel(new) - cross @ inverse @ cross.T + doubt
    return evidence, mean + cross @ inverse @ (y - mean), spread


def differences(function, theta, step=1e-5):
    steps = step * np.eye(len(theta))
    return np.array([function(theta + s) - function(theta - s) for s in steps]) / (2 * step)


def assert_same_fit(ours, theirs, new, tolerance):
    close = {"rtol": tolerance, "atol": tolerance}
    np.testing.assert_allclose(ours.log_evidence_, theirs.log_evidence_, **close)
    for spread in ("return_std", "return_cov"):
        results = [model.predict(new, **{spread: True}) for model in (ours, theirs)]
        for left, right in zip(*results, strict=True):
            np.testing.assert_allclose(left, right, **close)
    np.testing.assert_allclose(ours.predict(new), results[1][0], **close)


def restored(model):
    """A new model with only what a saved file keeps."""
    copy = type(model)(**model.get_params(deep=False))
    kept = {k: v for k, v in vars(model).items() if k.endswith("_") or k == "_schema"}
    vars(copy).update(kept, kernel_=model.kernel_.with_parts(lambda k: type(k)(**k.get_params())))
    return copy
