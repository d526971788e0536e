"""Gibbs sampling beside JAGS and NumPyro: the time to as many effective draws, on the same priors.

Each side's first run, which is not timed, measures what a draw is worth for its slowest parameter.
The timed runs then take enough draws for `EFFECTIVE`, so a ratio of times is one of effective
draws a second, with the warm-up included.

JAGS would take minutes on these rows. `python -m benchmarks.gibbs` gives one shorter run of it
beside ours and both of NumPyro's mass matrices, which shows that NumPyro is the peer to beat.
"""

import math
import time
from functools import partial

import numpy as np

import latently as lt
from benchmarks import gibbs_peers as peers
from benchmarks.data import size
from benchmarks.harness import Workload
from latently.inference.diagnostics import ess_bulk, mcse

EFFECTIVE, PILOT_DRAWS = 4000, 1000
DATA = "X = np.random.randn(300, 2) + 6 * (np.arange(300) // 100)[:, None]"
FIRST_CALLS = {
    "Mixture.sample_posterior": (f"{DATA}; model = lt.Mixture(3)", "model.sample_posterior(X)"),
    "HiddenMarkovModel.sample_posterior": (
        f"{DATA}; model = lt.HiddenMarkovModel(3)",
        "model.sample_posterior(X)",
    ),
    "DirichletProcessMixture": (f"{DATA}; model = lt.DirichletProcessMixture()", "model.fit(X)"),
}


def simulated(kind, n_rows, count, n_columns=1, apart=4.0, counts=False):
    """Neighbouring components lie `apart` standard deviations from one another."""
    steps = np.arange(count)[:, None] * np.full(n_columns, apart / n_columns**0.5)
    if counts:
        family, truth = lt.Poisson(), {"rates": (2 + steps / 2) ** 2}
    else:
        family, truth = lt.Gaussian("diag"), {"means": steps, "covariances": np.ones(steps.shape)}
    even = np.full(count, 1 / count)
    if kind is lt.Mixture:
        truth["weights"] = even
    else:
        truth |= {"startprob": even, "transmat": 0.85 * np.eye(count) + 0.15 * even}
    return peers.Case(*kind.from_params(family=family, **truth).sample(n_rows, 0), truth)


def ours(kind, case, n_draws, searches=False):
    """From the true parameters, as the peers start, unless it `searches` for the main mode."""
    if "rates" in case.truth:
        family = lt.Poisson(prior=lt.GammaPrior(peers.SHAPE, peers.RATE))
    else:
        prior = lt.NormalInverseWishart(0.0, peers.MEAN_WEIGHT, peers.DOF, peers.SCALE)
        family = lt.Gaussian("diag", prior=prior)
    init = None if searches else case.truth
    model = kind(case.count, family, prior=lt.Dirichlet(1.0), init=init, random_state=0)
    settings = {"n_draws": n_draws, "n_chains": peers.N_CHAINS, "n_warmup": peers.N_WARMUP}
    return model.sample_posterior(case.X, **settings).draws


def worth(draws):
    return min(ess_bulk(values).min() for values in draws.values())


def until_effective(sample):
    """A call that always returns its first run's draws, and later does the work of `EFFECTIVE`."""
    pilot = {}

    def call():
        if pilot:
            sample(math.ceil(PILOT_DRAWS * EFFECTIVE / pilot["worth"]))
        else:
            pilot["draws"] = sample(PILOT_DRAWS)
            pilot["worth"] = worth(pilot["draws"])
        return pilot["draws"]

    return call


def same_posterior(ours, theirs):
    location = "rates" if "rates" in ours else "means"
    order = np.argsort(ours[location].mean(axis=(0, 1, 3)))
    for name, other in theirs.items():
        own = ours[name][:, :, order]
        own = own[..., order] if name == "transmat" else own
        gap = own.mean(axis=(0, 1)) - other.mean(axis=(0, 1), dtype=float)
        assert np.all(abs(gap) < 5 * np.hypot(mcse(own), mcse(other))), name
        np.testing.assert_allclose(own.std(axis=(0, 1)), other.std(axis=(0, 1)), rtol=0.3)


def workload(title, kind, *shape, target=None, searches=False, **options):
    case = simulated(kind, *shape, **options)
    dense_mass = kind is lt.Mixture and case.X.shape[1] == 1  # the faster setting
    return Workload(
        f"{title}, {size(case.X)}, K={case.count}, {EFFECTIVE:,} effective draws",
        until_effective(partial(ours, kind, case, searches=searches)),
        {"NumPyro": until_effective(partial(peers.numpyro_nuts, case, dense_mass=dense_mass))},
        same_posterior,
        target,
    )


def workloads():
    yield workload("Gaussian mixture", lt.Mixture, 2000, 3, target=10)
    yield workload("Gaussian HMM", lt.HiddenMarkovModel, 1000, 3, target=10)
    yield workload("Gaussian mixture with no start given", lt.Mixture, 2000, 3, searches=True)
    yield workload("Gaussian mixture", lt.Mixture, 200, 2)
    yield workload("Gaussian mixture", lt.Mixture, 300, 5, 4, apart=6.0)
    yield workload("Overlapping mixture", lt.Mixture, 500, 2, apart=3.0)
    yield workload("Poisson HMM", lt.HiddenMarkovModel, 200, 2, counts=True)


def compare_peers():
    """Print effective draws a second for every sampler on the two target models."""
    print("| Model | Sampler | Effective draws a second |\n|---|---|---|")
    for kind, n_rows in (lt.Mixture, 2000), (lt.HiddenMarkovModel, 1000):
        case = simulated(kind, n_rows, 3)
        samplers = {
            "latently": partial(ours, kind, case),
            "NumPyro, diagonal mass": partial(peers.numpyro_nuts, case),
            "NumPyro, dense mass": partial(peers.numpyro_nuts, case, dense_mass=True),
            "JAGS": partial(peers.jags, case),
        }
        for name, sample in samplers.items():
            if name != "JAGS":
                sample(PILOT_DRAWS)  # to compile
            started = time.perf_counter()
            draws = sample(PILOT_DRAWS)
            rate = worth(draws) / (time.perf_counter() - started)
            print(f"| {kind.__name__} | {name} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    compare_peers()
