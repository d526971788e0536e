"""A Gaussian or Poisson mixture or HMM, as JAGS and NumPyro sample it.

Both start at the true parameters, run their chains side by side on every core, and are spared the
alignment of labels and the diagnostics that our timings include.
"""

import functools
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latently._core.workers import thread_count

N_CHAINS, N_WARMUP = 4, 200
MEAN_WEIGHT, DOF, SCALE = 0.01, 3.0, 1.0  # the prior mean is 0, and every Dirichlet is flat
SHAPE, RATE = 2.0, 0.1
NUTS_STEPS_A_CALL = 25


@dataclass(frozen=True, eq=False)
class Case:
    """Rows (n, d), the states that they came from, and the truth under our names."""

    X: np.ndarray
    states: np.ndarray
    truth: dict

    @property
    def count(self):
        return len(self.truth["rates" if "rates" in self.truth else "means"])


def side_by_side(run_chain):
    with ThreadPoolExecutor(thread_count(None)) as pool:
        chains = list(pool.map(run_chain, range(N_CHAINS)))
    return {name: np.array([chain[name] for chain in chains]) for name in chains[0]}


JAGS_PARTS = {
    "weights": """
        weights ~ ddirch(ones)
        for (i in 1:n) { z[i] ~ dcat(weights) }""",
    "transmat": """
        startprob ~ ddirch(ones)
        for (k in 1:K) { transmat[k, 1:K] ~ ddirch(ones) }
        z[1] ~ dcat(startprob)
        for (i in 2:n) { z[i] ~ dcat(transmat[z[i - 1], ]) }""",
    "means": f"""
        for (k in 1:K) {{ for (j in 1:d) {{
            precisions[k, j] ~ dgamma({DOF / 2}, {SCALE / 2})
            means[k, j] ~ dnorm(0, {MEAN_WEIGHT} * precisions[k, j])
            covariances[k, j] <- 1 / precisions[k, j]
        }} }}
        for (i in 1:n) {{ for (j in 1:d) {{
            X[i, j] ~ dnorm(means[z[i], j], precisions[z[i], j])
        }} }}""",
    "rates": f"""
        for (k in 1:K) {{ for (j in 1:d) {{ rates[k, j] ~ dgamma({SHAPE}, {RATE}) }} }}
        for (i in 1:n) {{ for (j in 1:d) {{ X[i, j] ~ dpois(rates[z[i], j]) }} }}""",
}


def r_dump(values):
    def spelled(value):
        cells = ", ".join(map(repr, np.ravel(value, order="F").tolist()))
        shape = ", ".join(map(str, np.shape(value)))
        return f"structure(c({cells}), .Dim = c({shape}))" if np.ndim(value) else cells

    return "".join(f'"{name}" <- {spelled(value)}\n' for name, value in values.items())


def jags(case, n_draws):
    """With the states as variables, which lets JAGS use its conjugate samplers throughout."""
    (n, d), truth = case.X.shape, case.truth
    model = "".join(part for name, part in JAGS_PARTS.items() if name in truth)
    data = r_dump({"X": case.X, "n": n, "d": d, "K": case.count, "ones": np.ones(case.count)})
    start = {name: value for name, value in truth.items() if name != "covariances"}
    start |= {"precisions": 1 / truth["covariances"]} if "covariances" in truth else {}
    script = [
        "model in model.bug", "data in data.R", "compile", "parameters in start.R", "initialize",
        f"update {N_WARMUP}", *(f"monitor {name}" for name in truth), f"update {n_draws}", "coda *",
    ]  # fmt: skip

    def run_chain(seed):
        seeding = f'".RNG.name" <- "base::Marsaglia-Multicarry"\n".RNG.seed" <- {seed + 1}\n'
        files = {
            "model.bug": f"model {{{model}\n}}",
            "data.R": data,
            "start.R": r_dump(start | {"z": case.states + 1}) + seeding,
            "script": "\n".join(script) + "\n",
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
            index = Path(folder, "CODAindex.txt").read_text().splitlines()
            values = np.loadtxt(Path(folder, "CODAchain1.txt"))[:, 1].reshape(-1, n_draws)
        names = np.array([line.partition("[")[0] for line in index])
        return {
            name: values[names == name].T.reshape(n_draws, *np.shape(value), order="F")
            for name, value in truth.items()
        }

    return side_by_side(run_chain)


def numpyro_model(case):
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    x, count = jnp.asarray(case.X.T), case.count
    shape, flat = (count, len(x)), dist.Dirichlet(jnp.ones(count))

    def log_densities():
        if "rates" in case.truth:
            rates = numpyro.sample("rates", dist.Gamma(SHAPE, RATE).expand(shape))
            return jnp.log(rates) @ x - rates.sum(axis=1, keepdims=True)
        spread = dist.InverseGamma(DOF / 2, SCALE / 2).expand(shape)
        deviations = jnp.sqrt(numpyro.sample("covariances", spread))
        means = numpyro.sample("means", dist.Normal(0, deviations / MEAN_WEIGHT**0.5))
        return dist.Normal(means[..., None], deviations[..., None]).log_prob(x).sum(axis=1)

    def model():
        logs = log_densities()
        peaks = jax.lax.stop_gradient(logs.max(axis=0))
        densities = jnp.exp(logs - peaks)
        if "weights" in case.truth:
            totals = numpyro.sample("weights", flat) @ densities
        else:
            transmat = numpyro.sample("transmat", flat.expand((count,)))

            def step(predicted, density):
                joint = predicted * density
                return (joint[:, None] * transmat).sum(axis=0) / joint.sum(), joint.sum()

            totals = jax.lax.scan(step, numpyro.sample("startprob", flat), densities.T)[1]
        numpyro.factor("data", (jnp.log(totals) + peaks).sum())

    return model


@functools.cache
def compiled_nuts(case, dense_mass):
    import jax
    from numpyro.infer import NUTS, init_to_value

    start = init_to_value(values=case.truth)
    kernel = NUTS(numpyro_model(case), init_strategy=start, dense_mass=dense_mass)
    first = kernel.init(jax.random.PRNGKey(0), N_WARMUP, None, (), {})
    constrain = kernel.postprocess_fn((), {})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, constrain(state.z)

    return first, jax.jit(lambda state: jax.lax.scan(step, state, length=NUTS_STEPS_A_CALL))


def numpyro_nuts(case, n_draws, dense_mass=False):
    """NUTS in float32 with the states summed out, compiled once, which `MCMC.run` would not be."""
    import jax

    first, advance = compiled_nuts(case, dense_mass)

    def run_chain(seed):
        state, parts = first._replace(rng_key=jax.random.PRNGKey(seed)), []
        for _ in range(0, N_WARMUP + n_draws, NUTS_STEPS_A_CALL):
            state, values = advance(state)
            parts.append(jax.device_get(values))
        return {n: np.concatenate([part[n] for part in parts])[N_WARMUP:] for n in case.truth}

    return side_by_side(run_chain)
