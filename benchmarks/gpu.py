"""The device path beside GPyTorch and pomegranate: `python -m benchmarks.gpu [device] [scale]`.

It needs PyTorch, GPyTorch and pomegranate. `cpu 0.01` tries the script out without a GPU.
"""

import sys
import warnings

import gpytorch
import numpy as np
import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel

import latently as lt
from benchmarks import harness
from benchmarks.data import blobs, size
from benchmarks.harness import Workload, close

STEPS = 10


def mixture(X, count, device):
    rows, means = torch.as_tensor(X, device=device), X[:count]
    covariances, weights = np.tile(np.eye(X.shape[1]), (count, 1, 1)), np.full(count, 1 / count)
    start = {"weights": weights, "means": means, "covariances": covariances}
    ours = lt.GaussianMixture(count, init=start, max_iter=STEPS, tol=0, accelerate=False)

    def peer():
        parts = [Normal(*map(torch.tensor, own)) for own in zip(means, covariances, strict=True)]
        model = GeneralMixtureModel(parts, priors=torch.tensor(weights)).to(device)
        for _ in range(STEPS):
            model.summarize(rows)
            model.from_summaries()
        return torch.stack([part.means for part in model.distributions]).detach().cpu().numpy()

    name = f"Mixture, full, {size(X)}, K={count}, {STEPS} steps"
    return Workload(name, lambda: ours.fit(rows).means_, {"pomegranate": peer}, close(0, 1e-4), 2)


def evidence(n_rows, n_columns, device):
    rng = np.random.default_rng(0)
    X = torch.as_tensor(rng.normal(size=(n_rows, n_columns)), device=device)
    y = torch.sin(X.sum(dim=1)) + 0.3 * torch.as_tensor(rng.normal(size=n_rows), device=device)
    kernel = lt.kernels.RBF(np.ones(n_columns), variance=1.0)
    ours = lt.GaussianProcessRegressor(kernel, noise_variance=0.1, mean=0.0, optimize=False).fit(
        X, y
    )
    theirs = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=n_columns))
    noise = gpytorch.likelihoods.GaussianLikelihood().double().to(device)
    theirs = theirs.double().to(device)
    theirs.outputscale, theirs.base_kernel.lengthscale = 1.0, 1.0
    noise.noise = 0.1

    def peer():
        with gpytorch.settings.fast_computations(False, False, False):
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), theirs(X))
            value = noise(prior).log_prob(y)
            value.backward()
        return value.item()

    return Workload(
        f"GP evidence and gradient, n={n_rows:,}, d={n_columns}",
        lambda: ours.log_marginal_likelihood(ours.theta_, eval_gradient=True)[0],
        {"GPyTorch": peer},
        close(1e-6),
        2,
    )


def main(device="cuda", scale="1"):
    warnings.simplefilter("ignore")
    torch.set_default_dtype(torch.float64)
    print(harness.HEADER)
    harness.run(evidence(int(20_000 * float(scale)), 8, device))
    harness.run(mixture(blobs(int(10_000_000 * float(scale)), 32, 32), 32, device))


if __name__ == "__main__":
    main(*sys.argv[1:])
