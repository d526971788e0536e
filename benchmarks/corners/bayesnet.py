"""Bayesian networks beside pyAgrum, on the public networks of the bnlearn repository.

pyAgrum learns from a frame by writing it to a file, and answers a frame's cases in a loop.
"""

import math
from functools import partial

import numpy as np
import pandas as pd
import pyagrum as gum

import latently as lt
from benchmarks.bayesnet import (
    OBSERVED,
    SCRATCH,
    as_evidence,
    as_peer,
    network,
    peer_edges,
    peer_table,
    rows,
    scaled,
    total_score,
)
from benchmarks.corners.corner import FRAMES, MOST_RUNS, Corner, fitting
from benchmarks.harness import at_least, close

ENGINES = {
    "pyAgrum lazy": gum.LazyPropagation,
    "pyAgrum Shafer-Shenoy": gum.ShaferShenoyInference,
}
TABLES = FRAMES | {"array": lambda X: X.to_numpy(object)}
NO_TABLE = {"call": lambda X: X}
FORMATS = ("bif", "bifxml", "net", "xdsl", "uai")
SAME = close(1e-7, 1e-10)

corner = partial(Corner, "BayesianNetwork")


def equal(ours, theirs):
    assert ours == theirs


def timing(call, *arguments, **options):
    """The `Setup` of a call that takes no table."""
    return lambda _: lambda: call(*arguments, **options)


def on_table(method, **options):
    return lambda X: lambda: method(X, **options)


def named(X, net):
    return pd.DataFrame(X, columns=list(net.states_)) if isinstance(X, np.ndarray) else X


def interfaces_for(X):
    """An array of labels holds an object a cell, so it is left out where that is too many."""
    return TABLES if X.size < 10**6 else FRAMES


def by_engine(net, ask, cases, prepare=lambda engine: None):
    """For each engine, the `Setup` of a loop that sets each case's evidence and asks."""

    def setup(kind, _):
        engine = kind(peer := as_peer(net))
        prepare(engine)

        def answer(case):
            engine.setEvidence(case)
            return ask(engine, peer)

        return lambda: [answer(case) for case in cases]

    return {name: partial(setup, kind) for name, kind in ENGINES.items()}


def tables_of(model):
    return np.concatenate([table.ravel() for table in model.tables_.values()])


def counting(name, count, peer_count):
    net = network(name)
    X, peer = net.sample(count, random_state=0), as_peer(net)
    start = {"states": net.states_, "parents": net.parents_}
    given = partial(lt.BayesianNetwork, prior=lt.Dirichlet(2), init=start)
    table = partial(corner, X=X, interfaces=interfaces_for(X), peer_share=peer_count / count)
    shape, some = f"{name}, {count:,} rows", X[:peer_count]

    def learner(X):
        return gum.BNLearner(named(X if peer_count == count else some, net), peer)

    def count_cells(X):
        (counter := learner(X)).useSmoothingPrior(1)
        return counter.learnParameters(peer.dag())

    def same_tables(_, theirs):
        cells = np.concatenate([peer_table(theirs, net, name).ravel() for name in net.states_])
        SAME(tables_of(given().fit(some)), cells)

    def score(X):
        (scorer := learner(X)).useScoreBIC().useNoPrior()
        return math.log(2) * sum(scorer.score(*family) for family in net.parents_.items())

    yield table(
        "fit, given edges",
        shape + scaled(peer_count, count),
        ours=fitting(given),
        peers={"pyAgrum": on_table(count_cells)},
        check=same_tables,
    )
    yield table("partial_fit", shape, ours=lambda X: partial(given().fit(X[:200]).partial_fit, X))
    yield table(
        "structure_score",
        shape + scaled(peer_count, count),
        ours=on_table(net.structure_score),
        peers={"pyAgrum": on_table(score)},
        check=lambda _, theirs: SAME(net.structure_score(some), theirs),
    )


def searching(name, count, has_peer=True):
    """pyAgrum stops at the first peak. Our default goes on, and ends higher."""
    net = network(name)
    X, called = net.sample(count, random_state=0), dict(enumerate(net.states_))
    peers = {"pyAgrum": on_table(lambda X: peer_edges(named(X, net)))} if has_peer else {}

    def search(method, peers, slack=1e-12, **settings):
        def check(ours, theirs):
            ours = [(called.get(a, a), called.get(b, b)) for a, b in ours.edges_]
            at_least(slack)(total_score([ours], [X]), total_score([theirs], [X]))

        ours, shape = fitting(partial(lt.BayesianNetwork, **settings)), f"{name}, {count:,} rows"
        return corner(f"fit, {method}", shape, X, ours, peers, check, interfaces_for(X))

    yield search("learning edges, past the first peak", peers)
    if has_peer:  # ties send the two to different peaks
        yield search("learning edges, to the first peak", peers, slack=0.01, tabu=0)
    yield search("Chow-Liu", {}, search="chow-liu")


def learning_with_gaps(name, count, searches=True):
    """pyAgrum's EM takes a thousand times as long: `benchmarks.bayesnet` has that row."""
    net = network(name)
    shape = f"{name}, {count:,} rows, 10% missing"
    table = partial(corner, shape=shape, X=rows(net, count, 0.9), interfaces=FRAMES)
    yield table("fit, given edges", ours=fitting(partial(lt.BayesianNetwork, net.edges_)))
    if searches:
        yield table("fit, learning edges", ours=fitting(lt.BayesianNetwork))


def frames(name, count, peer_count):
    net = network(name)
    X, whole = rows(net, count, 0.8), net.sample(count, random_state=0)
    names, target = list(net.states_), list(net.states_)[len(net.states_) // 2]
    cases, labels = as_evidence(X[:peer_count]), np.array(net.states_[target])
    blind = [{n: label for n, label in case.items() if n != target} for case in cases]
    share = scaled(peer_count, count)
    table = partial(
        corner,
        shape=f"{name}, {count:,} rows, 20% missing{share}",
        X=X,
        interfaces=interfaces_for(X),
        peers_take_frames=False,
        peer_share=peer_count / count,
    )

    def posteriors(engine, _):
        return np.concatenate([engine.posterior(name).toarray() for name in names])

    def posterior(engine, _):
        return engine.posterior(target).toarray()

    def likeliest(engine, peer):
        observed = engine.hardEvidenceNodes()
        gaps = [name for name in names if peer.idFromName(name) not in observed]
        return {name: engine.posterior(name).toarray() for name in gaps}

    def fills_alike(ours, theirs):
        cells = np.asarray(ours[:peer_count])
        agree = [
            probs[net.states_[name].index(row[names.index(name)])] > probs.max() - 1e-9
            for row, gaps in zip(cells, theirs, strict=True)
            for name, probs in gaps.items()
        ]
        assert np.mean(agree) > 0.99  # where the likeliest labels clash, we choose them together

    def complete_logs(_):
        peer, cases = as_peer(net), as_evidence(whole[:peer_count])
        states = peer.completeInstantiation()

        def log_probability(case):
            states.fromdict(case)
            return math.log(2) * peer.log2JointProbability(states)

        return lambda: list(map(log_probability, cases))

    def begins_with(ours, theirs):
        SAME(ours[:peer_count], theirs)

    aimed = by_engine(net, posterior, blind, prepare=lambda engine: engine.setTargets({target}))
    yield table(
        "batch_marginals",
        ours=on_table(net.batch_marginals),
        peers=by_engine(net, posteriors, cases),
        check=lambda ours, theirs: SAME(np.hstack([p[:peer_count] for p in ours.values()]), theirs),
    )
    yield table(
        "predict_proba",
        ours=on_table(net.predict_proba, target=target),
        peers=aimed,
        check=begins_with,
    )
    yield table(
        "predict",
        ours=on_table(net.predict, target=target),
        peers=aimed,
        check=lambda ours, theirs: equal([*ours[:peer_count]], [*labels[np.argmax(theirs, 1)]]),
    )
    yield table(
        "impute",
        ours=on_table(net.impute),
        peers=by_engine(net, likeliest, cases),
        check=fills_alike,
    )
    yield table(
        "score_samples",
        ours=on_table(net.score_samples),
        peers=by_engine(net, lambda engine, _: math.log(engine.evidenceProbability()), cases),
        check=begins_with,
    )
    yield table(
        "score_samples",
        shape=f"{name}, {count:,} complete rows{share}",
        X=whole,
        ours=on_table(net.score_samples),
        peers={"pyAgrum": complete_logs},
        check=begins_with,
    )
    for method in ("log_likelihood", "score", "aic", "bic") if peer_count == count else ():
        yield table(method, ours=on_table(getattr(net, method)))


def sampling(name, count):
    net = network(name)
    peer = as_peer(net)

    def as_likely(ours, theirs):
        scores = [net.score_samples(X) for X in (ours, theirs[0])]
        assert abs(np.subtract(*map(np.mean, scores))) < 6 * np.std(scores) / math.sqrt(count)

    ours = timing(net.sample, count, random_state=0)
    peers = {"pyAgrum": timing(gum.generateSample, peer, count, random_order=False)}
    yield corner("sample", f"{name}, {count:,} rows", None, ours, peers, as_likely, NO_TABLE)


def questions(name, count):
    """Each case observes other variables, so no plan for one serves the next."""
    net = network(name)
    names = list(net.states_)
    asked = [names[len(names) // 3], names[len(names) // 2]]
    cases = as_evidence(rows(net, count, OBSERVED).drop(columns=asked))

    def each(method, ours, peers, check=SAME):
        shape = f"{name}, {count} cases one by one"
        return corner(
            method, shape, None, timing(lambda: [*map(ours, cases)]), peers, check, NO_TABLE
        )

    def pair(engine, _):
        return engine.jointPosterior(set(asked)).reorganize(asked[::-1]).toarray()

    def aim_at_pair(engine):
        engine.eraseAllTargets()
        engine.addJointTarget(set(asked))

    yield each(
        "query, one variable",
        lambda case: net.query(asked[0], case).values,
        by_engine(
            net,
            lambda engine, _: engine.posterior(asked[0]).toarray(),
            cases,
            prepare=lambda engine: engine.setTargets({asked[0]}),
        ),
    )
    yield each(
        "query, two variables",
        lambda case: net.query(asked, case).values,
        by_engine(net, pair, cases, prepare=aim_at_pair),
    )
    yield each(
        "probability",
        net.probability,
        by_engine(net, lambda engine, _: engine.evidenceProbability(), cases),
        close(1e-7),
    )
    yield each("most_probable", net.most_probable, {})  # pyAgrum 3.3's `mpe` fails on these


def drawn_network(sizes, parents):
    rng = np.random.default_rng(0)
    return lt.BayesianNetwork.from_params(
        states={name: [f"s{k}" for k in range(size)] for name, size in sizes.items()},
        parents=parents,
        tables={
            name: rng.dirichlet(np.full(size, 0.5), [sizes[p] for p in parents.get(name, [])])
            for name, size in sizes.items()
        },
    )


def long_chain():
    names = [f"v{place}" for place in range(200)]
    parents = {name: names[max(place - 2, 0) : place] for place, name in enumerate(names)}
    return drawn_network(dict.fromkeys(names, 8), parents)


def many_states():
    sizes = {"a": 5, "b": 1000, "c": 300, "d": 20, "e": 50, "f": 10, "g": 4}
    parents = {"b": "a", "c": "b", "d": "ca", "e": "bd", "f": "ec", "g": "fd"}
    return drawn_network(sizes, {name: list(some) for name, some in parents.items()})


def serving(shape, net, count):
    """The first variable given all the others, a case a call. pyAgrum is handed dicts."""
    target, shape = next(iter(net.states_)), f"{shape}, {count} cases one by one"
    X = net.sample(count, random_state=0).drop(columns=target)
    cases = as_evidence(X)
    peers = by_engine(
        net,
        lambda engine, _: engine.posterior(target).toarray(),
        cases,
        prepare=lambda engine: engine.setTargets({target}),
    )

    def row_by_row(X):
        singles = [X[row : row + 1] for row in range(count)]
        return lambda: [net.predict_proba(single, target)[0] for single in singles]

    ours = timing(lambda: [net.query(target, case).values for case in cases])
    yield corner("query, one variable", shape, None, ours, peers, SAME, NO_TABLE)
    yield corner("predict_proba", shape, X, row_by_row, peers, SAME, FRAMES, False)


def first_questions(name):
    """A network that has planned nothing yet, beside a new engine."""
    net = network(name)
    (case,), peer, names = as_evidence(rows(net, 1, OBSERVED)), as_peer(net), list(net.states_)
    target = next(name for name in names[len(names) // 2 :] if name not in case)

    def unplanned(ask):
        def setup(_):
            copies = [net.do({}) for _ in range(1 + MOST_RUNS)]
            return lambda: ask(copies.pop())

        return setup

    def ask(kind, names):
        engine = kind(peer)
        engine.setTargets(set(names))
        engine.setEvidence(case)
        return np.concatenate([engine.posterior(name).toarray() for name in names])

    for method, asked, ours in [
        (
            "marginals",
            names,
            lambda net: [p for s in net.marginals(case).values() for p in s.values()],
        ),
        ("query", [target], lambda net: net.query(target, case).values),
    ]:
        peers = {engine: timing(ask, kind, asked) for engine, kind in ENGINES.items()}
        yield corner(
            f"{method}, the first call", name, None, unplanned(ours), peers, SAME, NO_TABLE
        )


def approximations(name, n_draws):
    net = network(name)
    peer, (case,) = as_peer(net), as_evidence(rows(net, 1, 0.1))
    hidden, exact = [name for name in net.states_ if name not in case], net.marginals(case)

    def error(posterior):
        return sum(np.sum((posterior(n) - [*exact[n].values()]) ** 2) for n in hidden)

    def theirs():
        gum.initRandom(1)
        sampler = gum.WeightedSampling(peer)
        sampler.setEvidence(case)
        sampler.setMaxIter(n_draws)
        sampler.setEpsilon(1e-300)
        sampler.setMinEpsilonRate(1e-300)
        sampler.makeInference()
        return sampler

    def as_accurate(ours, sampler):
        own = error(lambda name: np.array([*ours[name].values()]))
        assert own < 5 * error(lambda name: sampler.posterior(name).toarray())

    for method in ("likelihood-weighting", "forward", "gibbs"):
        ours = timing(net.marginals, case, method=method, n_draws=n_draws, random_state=0)
        peers = {"pyAgrum": timing(theirs)} if method == "likelihood-weighting" else {}
        shape = f"{name}, {n_draws:,} draws"
        yield corner(f"marginals, {method}", shape, None, ours, peers, as_accurate, NO_TABLE)


def graphs(name):
    net = network(name)
    peer, names, parameters = as_peer(net), list(net.states_), net.parameters_
    rng = np.random.default_rng(0)
    triples = [
        (a, b, given) for a, b, *given in (rng.permutation(names)[:5].tolist() for _ in range(20))
    ]
    forced = {names[len(names) // 2]: net.states_[names[len(names) // 2]][0]}

    def call(method, ours, theirs=None, check=equal, shape=name):
        peers = {"pyAgrum": timing(theirs)} if theirs else {}
        return corner(method, shape, None, timing(ours), peers, check, NO_TABLE)

    def blanket(name):
        return {names[node] for node in gum.MarkovBlanket(peer, name).nodes()} - {name}

    def same_tables(ours, theirs):
        for name, table in ours.tables_.items():
            SAME(table, peer_table(theirs, ours, name))

    def same_effects(ours, theirs):
        SAME(ours.query(names[-1]).values, gum.getPosterior(theirs, target=names[-1]).toarray())

    yield call(
        "from_params",
        lambda: lt.BayesianNetwork.from_params(**parameters),
        lambda: as_peer(net),
        same_tables,
    )
    yield call("do", lambda: net.do(forced), lambda: peer.contextualize({}, forced), same_effects)
    yield call(
        "d_separated",
        lambda: [net.d_separated(*triple) for triple in triples],
        lambda: [peer.isIndependent([a], [b], given) for a, b, given in triples],
        shape=f"{name}, 20 calls",
    )
    yield call(
        "markov_blanket",
        lambda: [set(net.markov_blanket(a)) for a, _, _ in triples],
        lambda: [blanket(a) for a, _, _ in triples],
        shape=f"{name}, 20 calls",
    )
    yield call("active_path", lambda: net.active_path(*triples[0]))
    for method in ("local_independencies", "factorization", "summary"):
        yield call(method, getattr(net, method))


def files(name):
    """Each side reads what it wrote itself: pyAgrum has its own dialects of XDSL and UAI."""
    net = network(name)
    peer = as_peer(net)

    def same_cells(ours, theirs):
        cells = np.concatenate([theirs.cpt(node).toarray().ravel() for node in theirs.nodes()])
        close(0, 1e-5)(np.sort(tables_of(ours)), np.sort(cells))

    for extension in FORMATS:
        own, other = (str(SCRATCH / f"{side}.{extension}") for side in ("ours", "theirs"))
        lt.save(net, own)
        gum.saveBN(peer, other)
        yield corner(
            f"load, {extension}",
            name,
            None,
            timing(lt.load, own),
            {"pyAgrum": timing(gum.loadBN, other)},
            same_cells,
            NO_TABLE,
        )
        yield corner(
            f"save, {extension}",
            name,
            None,
            timing(lt.save, net, own),
            {"pyAgrum": timing(gum.saveBN, peer, other)},
            lambda *_, own=own, other=other: same_cells(lt.load(own), gum.loadBN(other)),
            NO_TABLE,
        )


def small():
    yield from counting("insurance", 200, peer_count=200)
    yield from searching("insurance", 200)
    yield from learning_with_gaps("sachs", 200)
    yield from frames("insurance", 200, peer_count=200)
    yield from sampling("insurance", 200)
    yield from sampling("insurance", 1)
    for name in ("asia", "insurance", "hepar2"):
        yield from questions(name, 20)
        yield from first_questions(name)
    yield from approximations("hepar2", 1000)
    yield from graphs("hepar2")
    yield from files("insurance")


def middle():
    yield from counting("insurance", 6000, peer_count=6000)
    yield from searching("insurance", 4000)
    yield from frames("insurance", 4000, peer_count=300)
    yield from sampling("insurance", 4000)
    yield from serving("200 variables", long_chain(), 100)
    yield from serving("up to 1,000 states", many_states(), 100)


def large():
    yield from counting("insurance", 1_000_000, peer_count=50_000)
    yield from searching("insurance", 1_000_000)
    yield from searching("andes", 20_000, has_peer=False)
    yield from learning_with_gaps("alarm", 50_000, searches=False)
    yield from frames("insurance", 100_000, peer_count=300)
    yield from sampling("insurance", 30_000)
    for name in ("andes", "pathfinder", "munin2", "diabetes"):
        yield from questions(name, 3)
        yield from first_questions(name)
    yield from graphs("munin2")
    yield from files("pathfinder")
