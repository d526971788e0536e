"""Gibbs sampling of networks beside pyAgrum's, in effective draws a second.

Effective draws are measured from the error against the exact marginals. Ours must have at least as
many as the peer's, so the ratio of the times is a lower bound on that of the rates.
"""

import numpy as np
import pyagrum as gum

from benchmarks.bayesnet import OBSERVED, as_evidence, as_peer, flat, network, rows
from benchmarks.harness import Workload

PEER_SWEEPS, OUR_SWEEPS = 4000, 10_000

FIRST_CALLS = {
    "BayesianNetwork query by Gibbs": (
        "net = lt.BayesianNetwork.from_params(states={0: 2}, tables={0: [.5, .5]})",
        "net.marginals(method='gibbs')",
    )
}


def marginals(name, target=None):
    net = network(name)
    peer, (evidence,) = as_peer(net), as_evidence(rows(net, 1, OBSERVED))
    hidden = [variable for variable in net.states_ if variable not in evidence]

    def answer(**settings):
        found = net.marginals(evidence, **settings)
        return np.array([p for variable in hidden for p in found[variable].values()])

    def ours():
        return answer(method="gibbs", n_draws=OUR_SWEEPS, random_state=0)

    def theirs():
        gum.initRandom(1)
        sampler = gum.GibbsSampling(peer)
        sampler.setEvidence(evidence)
        # Whole sweeps in order give it twice the effective draws a second that its defaults do.
        sampler.setNbrDrawnVar(len(hidden))
        sampler.setDrawnAtRandom(False)
        sampler.setMaxIter(PEER_SWEEPS)
        sampler.setEpsilon(1e-300)
        sampler.setMinEpsilonRate(1e-300)
        sampler.makeInference()
        return flat(map(sampler.posterior, hidden))

    def check(*estimates):
        exact = answer()
        own, other = ((exact * (1 - exact)).sum() / ((p - exact) ** 2).sum() for p in estimates)
        assert own >= other, f"ours has {own:.0f} effective draws, the peer {other:.0f}"

    title = f"Gibbs marginals, {name}, to at least the peer's accuracy"
    return Workload(title, ours, {"pyAgrum": theirs}, check, target)


def workloads():
    yield marginals("hepar2", target=10)
    yield marginals("alarm")
    yield marginals("sachs")
