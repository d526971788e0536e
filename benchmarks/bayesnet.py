"""Bayesian networks beside pyAgrum, on the public networks of the bnlearn repository."""

import functools
import gzip
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum

import latently as lt
from benchmarks.harness import Workload, at_least, close

DATA = Path(os.environ.get("LATENTLY_DATA", Path(__file__).parents[2] / "shared" / "data"))
OBSERVED = 0.2  # the share of the variables that a case shows
_FOLDER = tempfile.TemporaryDirectory()
SCRATCH = Path(_FOLDER.name)

_CHAIN = (
    "import pandas as pd; X = pd.DataFrame(np.random.randint(2, size=(300, 4)).cumsum(1)); "
    "model = lt.BayesianNetwork(); "
    "net = model.from_params(states={0: 2, 1: 2}, tables={0: [.5, .5], 1: [.5, .5]})"
)
FIRST_CALLS = {
    "BayesianNetwork query": (_CHAIN, "net.marginals({1: 0})"),
    "BayesianNetwork, edges and tables with gaps": (_CHAIN, "model.fit(X.mask(X == 3))"),
}


@functools.cache
def unzipped(name):
    path = SCRATCH / f"{name}.bif"
    path.write_bytes(gzip.decompress((DATA / "networks" / f"{name}.bif.gz").read_bytes()))
    return str(path)


@functools.cache
def network(name):
    return lt.load(unzipped(name))


def as_peer(net):
    """The same numbers in pyAgrum, whose BIF reader would round them to single precision."""
    peer = gum.BayesNet()
    for name, labels in net.states_.items():
        peer.add(gum.LabelizedVariable(name, "", labels))
    for name, parents in net.parents_.items():
        for parent in reversed(parents):
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(net.tables_[name].ravel().tolist())
    return peer


def peer_table(peer, net, name):
    """One of pyAgrum's tables, with its axes in our order."""
    axes = list(reversed(peer.cpt(name).names))
    return peer.cpt(name).toarray().transpose([axes.index(n) for n in [*net.parents_[name], name]])


def rows(net, count, observed):
    drawn = net.sample(count, random_state=0)
    return drawn.where(np.random.default_rng(1).random(drawn.shape) < observed)


def as_evidence(frame):
    return [{k: v for k, v in row.items() if v == v} for row in frame.to_dict("records")]


def peer_engines(net):
    """Each of pyAgrum's exact engines, as a function from cases to their posteriors."""
    peer = as_peer(net)

    @functools.cache
    def engine(kind):
        return kind(peer)

    def answer(kind, evidence):
        inference = engine(kind)
        inference.setEvidence(evidence)
        inference.makeInference()
        return [inference.posterior(name) for name in net.states_]

    kinds = {"Shafer-Shenoy": gum.ShaferShenoyInference, "lazy": gum.LazyPropagation}
    return {f"pyAgrum {name}": functools.partial(answer, kind) for name, kind in kinds.items()}


def flat(posteriors):
    return np.concatenate([posterior.toarray() for posterior in posteriors])


def single_cases(name, count, target=None):
    """All marginals, a call a case. Successive cases differ, so neither side can reuse a result."""
    net = network(name)
    cases = as_evidence(rows(net, count, OBSERVED))

    def check(ours, theirs):
        for marginals, posteriors in zip(ours, theirs, strict=True):
            values = [p for by_label in marginals.values() for p in by_label.values()]
            close(1e-7, 1e-10)(values, flat(posteriors))

    def each(answer):
        return lambda: [answer(case) for case in cases]

    peers = {peer: each(answer) for peer, answer in peer_engines(net).items()}
    title = f"all marginals, {name}, {count} cases one by one"
    return Workload(title, each(net.marginals), peers, check, target)


def scaled(peer_count, count):
    """What a row's name says if the peer, whose time is linear in the cases, has only some."""
    return f" (the peer's time scaled from {peer_count:,})" * (peer_count < count)


def frame(name, count, peer_count, target=None):
    net = network(name)
    X = rows(net, count, OBSERVED)
    cases = as_evidence(X[:peer_count])

    def each(answer):
        return lambda: [flat(answer(case)) for case in cases]

    def check(ours, theirs):
        close(1e-7, 1e-10)(np.hstack(list(ours.values()))[:peer_count], theirs)

    return Workload(
        f"all marginals, {name}, a frame of {count:,} cases{scaled(peer_count, count)}",
        lambda: net.batch_marginals(X),
        {peer: each(answer) for peer, answer in peer_engines(net).items()},
        check,
        target,
        peer_count / count,
    )


def as_csv(X, stem="rows"):
    path = SCRATCH / f"{stem}.csv"
    X.to_csv(path, index=False, na_rep="?")
    return str(path)


def em_steps(name, count, steps, target=None):
    """The peer gets every row: its time is far from proportional to their number."""
    net = network(name)
    X, start = rows(net, count, 0.8), net.parameters_
    start["tables"] = {k: 0.5 * t + 0.5 / t.shape[-1] for k, t in start["tables"].items()}
    settings = {"init": start, "max_iter": steps, "tol": 0, "accelerate": False}
    peer_start, path = as_peer(lt.BayesianNetwork.from_params(**start)), as_csv(X)

    def ours():
        model = lt.BayesianNetwork(prior=lt.Dirichlet(2), **settings).fit(X)
        return np.concatenate([table.ravel() for table in model.tables_.values()])

    def theirs():
        learner = gum.BNLearner(path, peer_start, ["?"])
        learner.useSmoothingPrior(1)
        learner.useEMWithDiffCriterion(1e-300, 0.0)
        learner.EMsetMaxIter(steps)
        fitted = learner.learnParameters(peer_start)
        return np.concatenate([peer_table(fitted, net, name).ravel() for name in net.states_])

    title = f"EM, {name}, {count:,} rows, 20% missing, {steps} steps"
    return Workload(title, ours, {"pyAgrum": theirs}, close(1e-6, 1e-9), target)


def counting(name, count):
    """The tables of a given graph, from complete rows."""
    net = network(name)
    X, peer = net.sample(count, random_state=0), as_peer(net)
    path, start = as_csv(X), {"states": net.states_, "parents": net.parents_}

    def ours():
        model = lt.BayesianNetwork(prior=lt.Dirichlet(2), init=start).fit(X)
        return np.concatenate([model.tables_[name].ravel() for name in net.states_])

    def theirs():
        learner = gum.BNLearner(path, peer)
        learner.useSmoothingPrior(1)
        return learner.learnParameters(peer.dag())

    def check(ours, fitted):
        close(1e-9)(ours, np.concatenate([peer_table(fitted, net, n).ravel() for n in net.states_]))

    return Workload(f"tables, {name}, {count:,} rows", ours, {"pyAgrum": theirs}, check)


def peer_edges(data):
    """The edges that pyAgrum's hill climbing finds in a frame or a file."""
    learner = gum.BNLearner(data)
    learner.useScoreBIC()
    learner.useNoPrior()
    learner.useGreedyHillClimbing()
    return [(learner.nameFromId(a), learner.nameFromId(b)) for a, b in learner.learnDAG().arcs()]


def total_score(graphs, samples):
    pairs = zip(graphs, samples, strict=True)
    return sum(lt.BayesianNetwork(edges).fit(X).structure_score(X) for edges, X in pairs)


def hill_climbing(name, count, target=None, n_samples=1):
    """On few rows, chance decides which search finds the higher peak, so several samples count."""
    samples = [network(name).sample(count, random_state=seed) for seed in range(n_samples)]
    paths = [as_csv(X, f"rows{seed}") for seed, X in enumerate(samples)]

    several = f", total score of {n_samples} samples" if n_samples > 1 else ""
    return Workload(
        f"hill climbing, BIC, {name}, {count:,} rows{several}",
        lambda: [lt.BayesianNetwork().fit(X).edges_ for X in samples],
        {"pyAgrum": lambda: [peer_edges(path) for path in paths]},
        lambda *found: at_least(1e-12)(*(total_score(graphs, samples) for graphs in found)),
        target,
    )


def loading(name):
    def check(ours, theirs):
        for variable, table in ours.tables_.items():
            close(0, 1e-6)(table, peer_table(theirs, ours, variable))

    path = unzipped(name)
    return Workload(
        f"load {name}.bif", lambda: lt.load(path), {"pyAgrum": lambda: gum.loadBN(path)}, check
    )


def workloads():
    yield from (single_cases(name, 50, 20) for name in ("alarm", "hepar2"))
    yield from (frame(name, 10_000, peer_count=200, target=200) for name in ("alarm", "hepar2"))
    yield from (single_cases(name, 5, 3) for name in ("pigs", "munin2", "diabetes"))
    yield em_steps("alarm", 5000, steps=3, target=200)
    yield hill_climbing("alarm", 100_000, 5)
    yield from (single_cases(name, 10) for name in ("asia", "insurance", "andes", "pathfinder"))
    yield frame("insurance", 1000, peer_count=100)
    yield em_steps("sachs", 2000, steps=3)
    yield from itertools.starmap(hill_climbing, [("insurance", 20_000), ("hepar2", 5000)])
    yield hill_climbing("alarm", 200, n_samples=20)
    yield from (counting("alarm", count) for count in (200, 20_000))
    yield from map(loading, ("alarm", "andes", "pigs", "munin1", "pathfinder", "diabetes"))
