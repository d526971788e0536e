"""Running the chains of a Dirichlet process mixture, and choosing what to keep of them."""

import math
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.checks import positive
from latently._core.table import Table
from latently.distributions.conjugate import ConjugateFamily
from latently.distributions.mixing import Mixed
from latently.distributions.priors import GammaPrior
from latently.inference.chains import Advance, Schedule
from latently.inference.diagnostics import mcse
from latently.inference.gibbs import Sweeps
from latently.mixture.partition_gibbs import PartitionChain
from latently.mixture.partition_scans import Scans
from latently.mixture.partition_search import search

ADVICE = "Take more draws, or set the concentration."

_TOLERABLE_ERROR = 0.05  # in the probability of a count; half of it in the largest share
_MOST_MIXTURES, _FEWEST_MIXTURES = 400, 40
_FLOATS_A_CLUSTER = 2**18  # over all the mixtures that are kept


def read_concentration(setting: Any) -> float | GammaPrior:
    """The setting as a number, or as a prior with both its fields."""
    if setting is None or isinstance(setting, GammaPrior):
        prior = setting or GammaPrior(1.0)
        return GammaPrior(float(prior.shape), float(prior.rate or 1.0))
    return positive("concentration", setting)


def draw_partitions(
    family: ConjugateFamily, table: Table, setting: Any, schedule: Schedule, keep_labels: bool
) -> tuple[dict[str, Array], list[Mixed]]:
    """A few figures of every draw, and the whole mixture of evenly spaced ones."""
    X = table.read()
    features = family.features(X, np.ones(len(X)))
    concentration, scans = read_concentration(setting), Scans.of(family, X)
    size = sum(domain.n_free for domain in family.domains(1).values())
    wanted = np.clip(_FLOATS_A_CLUSTER // max(size, 1), _FEWEST_MIXTURES, _MOST_MIXTURES)
    spacing = min(math.ceil(schedule.n_chains * schedule.n_draws / wanted), schedule.n_draws)
    mixtures: list[list[Mixed]] = [[] for _ in range(schedule.n_chains)]

    def begin(index: int, rng: np.random.Generator) -> Advance:
        def sweep(chain: PartitionChain, _: np.random.Generator) -> PartitionChain:
            chain.sweep()
            since = chain.n_sweeps - schedule.n_warmup
            if since > 0 and since % (spacing * schedule.thin) == 0:
                # Without the factorisations that its parameters have cached.
                components = family.assemble(family.export(chain.mixed.components))
                mixtures[index].append(Mixed(chain.mixed.weights, components))
            return chain

        chain = PartitionChain(family, X, features, concentration, rng, scans)
        search(chain, rng)
        return Sweeps([sweep], chain, rng, lambda state: _figures(state, keep_labels))

    draws = schedule.run(begin)
    return draws, [mixed for chain in mixtures for mixed in chain]


def is_precise(draws: dict[str, Array]) -> bool:
    """Whether a summary can be trusted, even if rare stray clusters come and go slowly."""
    counts = draws["n_clusters"]
    errors = mcse(counts[..., None] == np.unique(counts)).max(), 2 * mcse(draws["largest_share"])
    return bool(np.max(errors) < _TOLERABLE_ERROR)


def _figures(chain: PartitionChain, keep_labels: bool) -> dict[str, Any]:
    sizes = np.bincount(chain.labels)
    figures: dict[str, Any] = {
        "n_clusters": len(sizes),
        "concentration": chain.alpha,
        "largest_share": sizes.max() / len(chain.labels),
    }
    if keep_labels:
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        figures["labels"] = ranks.astype(np.min_scalar_type(-len(chain.labels)))[chain.labels]
    return figures
