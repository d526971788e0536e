"""The device path beside GPyTorch and pomegranate: `python -m benchmarks.gpu [--cupy]`.

It needs PyTorch, GPyTorch and pomegranate. `--device cpu --scale 0.01` tries it out without a GPU.
"""

import argparse
import warnings

import gpytorch
import numpy as np
import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel

import latently as lt
from benchmarks import gp, harness
from benchmarks.data import blobs, size
from benchmarks.harness import Workload, close

STEPS = 10


def mixture(X, count, form, device, convert, target=None):
    rows, means = torch.as_tensor(X, device=device), X[:count]
    unit = np.eye(X.shape[1]) if form == "full" else np.ones(X.shape[1])
    covariances, weights = np.stack([unit] * count), np.full(count, 1 / count)
    start = {"weights": weights, "means": means, "covariances": covariances}
    steps = {"max_iter": STEPS, "tol": 0, "accelerate": False}
    ours, own_rows = (
        lt.GaussianMixture(count, covariance_type=form, init=start, **steps),
        convert(rows),
    )

    def peer():
        pairs = zip(means, covariances, strict=True)
        parts = [Normal(*map(torch.tensor, own), covariance_type=form) for own in pairs]
        model = GeneralMixtureModel(parts, priors=torch.tensor(weights)).to(device)
        for _ in range(STEPS):
            model.summarize(rows)
            model.from_summaries()
        return torch.stack([part.means for part in model.distributions]).detach().cpu().numpy()

    return Workload(
        f"Mixture, {form}, {size(X)}, K={count}, {STEPS} steps",
        lambda: ours.fit(own_rows).means_,
        {"pomegranate": peer},
        close(0, 1e-4),
        target,
    )


def evidence(n_rows, n_columns, name, device, convert, target=None):
    rng = np.random.default_rng(0)
    X = torch.as_tensor(rng.normal(size=(n_rows, n_columns)), device=device)
    y = torch.sin(X.sum(dim=1)) + 0.3 * torch.as_tensor(rng.normal(size=n_rows), device=device)
    kernel = getattr(lt.kernels, name)(np.ones(n_columns), variance=1.0)
    ours = lt.GaussianProcessRegressor(kernel, noise_variance=0.1, mean=0.0, optimize=False)
    ours.fit(convert(X), convert(y))
    shape = getattr(gpytorch.kernels, f"{name}Kernel")(ard_num_dims=n_columns)
    theirs = gpytorch.kernels.ScaleKernel(shape).to(device)
    noise = gpytorch.likelihoods.GaussianLikelihood().to(device)
    theirs.outputscale, shape.lengthscale, noise.noise = 1.0, 1.0, 0.1

    def peer():
        with gpytorch.settings.fast_computations(False, False, False):
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), theirs(X))
            value = noise(prior).log_prob(y)
            value.backward()
        return value.item()

    return Workload(
        f"GP evidence and gradient, {name}, n={n_rows:,}, d={n_columns}",
        lambda: ours.log_marginal_likelihood(ours.theta_, eval_gradient=True)[0],
        {"GPyTorch": peer},
        close(1e-6),
        target,
    )


def workloads(scale, *place):
    yield evidence(int(20_000 * scale), 8, "RBF", *place, target=2)
    yield evidence(int(10_000 * scale), 3, "Matern", *place)
    yield evidence(int(5_000 * scale), 30, "RBF", *place)
    yield gp.inducing(int(500_000 * scale), 8, 500, None, *place)
    yield mixture(blobs(int(10_000_000 * scale), 32, 32), 32, "full", *place, target=2)
    yield mixture(blobs(int(1_000_000 * scale), 64, 4), 4, "full", *place)
    yield mixture(blobs(int(4_000_000 * scale), 4, 8), 8, "full", *place)
    yield mixture(blobs(int(2_000_000 * scale), 32, 32), 32, "diag", *place)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cupy", action="store_true", help="give ours CuPy arrays, not tensors")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of rows")
    arguments = parser.parse_args()
    convert = torch.as_tensor
    if arguments.cupy:
        from cupy import from_dlpack as convert
    warnings.simplefilter("ignore")
    torch.set_default_dtype(torch.float64)
    print(harness.HEADER)
    for workload in workloads(arguments.scale, arguments.device, convert):
        harness.run(workload)
        torch.cuda.empty_cache()  # for CuPy, whose pool is its own


if __name__ == "__main__":
    main()
