"""Hidden Markov models beside hmmlearn's, and Markov chains beside pomegranate's."""

from functools import partial

import numpy as np
import pandas as pd
from hmmlearn import hmm

import latently as lt
from benchmarks.corners.corner import AS_GIVEN, FRAMES, Corner, as_pandas, calling, fitting
from benchmarks.data import size
from benchmarks.harness import at_least, close
from benchmarks.markov import peer_model, truth

SAME = close(1e-7, 1e-7)
NO_TABLE = {"no table": lambda X: X}
LONG_RUN = ("stationary_distributions", "is_irreducible", "period", "convergence_rate", "summary")


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def hidden(kind, length, count, width):
    """The true model, its peer, a sequence of theirs, and a start for a fit."""
    family, values = truth(kind, count, width, stay=0.9, seed=2)
    model = lt.HiddenMarkovModel.from_params(family=family, **values)
    X = model.sample(length, random_state=0)[0]
    X = X.astype(int) if kind in ("categorical", "Poisson") else X
    return model, peer_model(kind, values), X, truth(kind, count, width, stay=0.8, seed=3)[1]


def hidden_beside_peer(kind, length, count, width, steps, is_whole=False):
    model, peer, X, start = hidden(kind, length, count, width)

    def corner(method, ours, theirs, check=SAME, **options):
        shape, peers = f"{kind}, {size(X)}, K={count}", {"hmmlearn": theirs}
        return Corner(
            "HiddenMarkovModel", method, shape, X, ours, peers, check,
            peers_take_frames=kind != "categorical", **options,
        )  # fmt: skip

    def query(ours, theirs=None, check=SAME):
        calls = calling(lambda _: model, ours), calling(lambda _: peer, theirs or ours)
        return corner(ours, *calls, check)

    def transmat(fitted):
        return fitted.transmat_

    settings = {"init": start, "max_iter": steps, "tol": 0, "accelerate": False}
    yield corner(
        f"fit, {steps} steps",
        fitting(partial(lt.HiddenMarkovModel, count, model.family, **settings), answer=transmat),
        fitting(partial(peer_model, kind, start, n_iter=steps), answer=transmat),
    )
    yield query("predict", check=lambda ours, theirs: SAME(np.mean(ours != theirs) > 1e-4, False))
    yield query("predict_proba")
    yield query("log_likelihood", "score")
    if not is_whole:
        return
    yield query("decode", check=lambda ours, theirs: SAME(ours[0], theirs[0]))
    yield query("aic")
    yield query("bic")
    yield corner(
        "score", calling(lambda _: model, "score"), lambda X: lambda: peer.score(X) / length
    )
    drawn = min(length, 10_000)  # the peer draws each row apart
    yield corner(
        f"sample, {drawn:,} steps",
        *(lambda _, side=side: lambda: side.sample(drawn)[0].shape for side in (model, peer)),
        interfaces=NO_TABLE,
    )


def default_fits(length, count, width, peer_starts):
    """At its defaults the peer takes ten steps from one start, and seldom ends as high."""
    X = hidden("diag", length, count, width)[2]
    make = partial(lt.HiddenMarkovModel, count, lt.Gaussian("diag"), random_state=0)
    ours = fitting(make, answer=lambda model: model.history_[-1])

    def peer(X, n_starts=1, **settings):
        make = partial(hmm.GaussianHMM, count, implementation="scaling", **settings)
        return lambda: max(make(random_state=s).fit(X).score(X) for s in range(n_starts))

    rows = {"fit, both at their defaults": peer}
    if peer_starts:
        thorough = partial(peer, n_starts=peer_starts, n_iter=1000, tol=1e-4)
        rows[f"fit, the peer to convergence from {peer_starts} starts"] = thorough
    for method, theirs in rows.items():
        shape, peers = f"diag, {size(X)}, K={count}", {"hmmlearn": theirs}
        yield Corner("HiddenMarkovModel", method, shape, X, ours, peers, at_least(1e-6))


def panel(n_sequences, length, count, width):
    """Many sequences, as a list and as a table whose rows interleave."""
    model, peer, X, _ = hidden("diag", n_sequences * length, count, width)
    rows, lengths = np.arange(len(X)), [length] * n_sequences
    table = as_pandas(X).assign(
        id=pd.Index([f"unit {s}" for s in range(n_sequences)])[rows // length],
        day=pd.date_range("2020", periods=length)[rows % length],
    )
    table = table.sort_values("day", kind="stable", ignore_index=True)

    def sorted_first(table):
        def score():
            ordered = table.sort_values(["id", "day"])
            return peer.score(ordered.iloc[:, :width], ordered.groupby("id").size().to_numpy())

        return score

    corner = partial(Corner, "HiddenMarkovModel", "log_likelihood", check=SAME)
    ours, shape = partial(calling, lambda _: model, "log_likelihood"), f"{length} x {width}"
    yield corner(
        f"a list of {n_sequences:,} of {shape}, K={count}", np.split(X, n_sequences), ours(),
        {"hmmlearn": lambda parts: lambda: peer.score(np.concatenate(parts), lengths)},
        interfaces=AS_GIVEN,
    )  # fmt: skip
    yield corner(
        f"{n_sequences:,} of {shape} by id and date, K={count}", table,
        ours(sequence_ids="id", times="day"), {"hmmlearn": sorted_first},
        interfaces=FRAMES, peers_take_frames=False,
    )  # fmt: skip


def hidden_alone(length, count, width, n_draws):
    model, peer, X, start = hidden("diag", length, count, width)

    def corner(method, ours, X=X, **options):
        return Corner(
            "HiddenMarkovModel", method, f"diag, {size(X)}, K={count}", X, ours, **options
        )

    def query(method, *others, X=X, **options):
        return corner(method, calling(lambda _: model, method, *others, **options), X)

    def begun(X):
        return lt.HiddenMarkovModel(count, model.family, init=start, max_iter=1).fit(X)

    yield from map(query, ("score_samples", "filter", "sample_states", "tracker"))
    yield query("pairwise_proba", X=X[: length // count + 200])
    yield query("impute", X=with_gaps(X), return_std=True)
    yield query("forecast", 24)
    yield corner("forecast, as a frame", lambda X: lambda: model.forecast(X, 24).to_frame())
    yield corner("partial_fit", calling(begun, "partial_fit"))
    if not n_draws:
        return
    yield corner("tracker, an update", lambda X: partial(model.tracker().update, X[:1]))
    yield query("sample_posterior", n_draws=n_draws, n_warmup=n_draws, n_chains=1, random_state=0)
    yield corner(
        "stationary_distribution", lambda _: model.stationary_distribution, check=SAME,
        peers={"hmmlearn": lambda _: peer.get_stationary_distribution}, interfaces=NO_TABLE,
    )  # fmt: skip
    for method in LONG_RUN:
        yield corner(method, lambda _, method=method: getattr(model, method), interfaces=NO_TABLE)


def chains(length, count, order, is_whole=True):
    import torch  # late, as it changes the OpenMP threads of the other peer's k-means
    from pomegranate.markov_chain import MarkovChain

    rng = np.random.default_rng(0)
    transmat = rng.dirichlet(np.full(count, 4.0), (count,) * order)
    model = lt.MarkovChain.from_params(transmat=transmat, order=order)
    X = model.sample(length, random_state=0)
    shape, make = f"{length:,} of {count} labels, order {order}", partial(lt.MarkovChain, order)

    def corner(method, ours, X=X, **options):
        return Corner("MarkovChain", method, shape, X, ours, **options)

    def query(method, *others, X=X, **options):
        return corner(method, calling(lambda _: model, method, *others, **options), X)

    def ask(method, *others):
        call = partial(getattr(model, method), *others)
        return corner(method, lambda _: call, interfaces=NO_TABLE)

    # The peer loops over steps in Python, so it is quickest on a stack of short sequences.
    windows = np.lib.stride_tricks.sliding_window_view(X, order + 1)[..., None].copy()
    peer = partial(MarkovChain, k=order, n_categories=[count])

    def counted(_):
        return lambda: peer().fit(torch.from_numpy(windows)).distributions[-1].probs[0].detach()

    fit = fitting(make, answer=lambda model: model.transmat_)
    yield corner("fit", fit, peers={"pomegranate": counted}, check=close(1e-3))
    yield from (query("log_likelihood"), ask("sample", length))
    gappy = with_gaps(X)
    yield corner("fit, with gaps", fitting(partial(make, random_state=0)), gappy)
    yield corner("impute, with gaps", calling(lambda _: model, "impute"), gappy)
    if not is_whole:
        return
    words = pd.DataFrame({"word": pd.Index([f"w{k}" for k in range(count)])[X]})
    yield corner("fit, to text", fitting(make), words, interfaces=FRAMES)
    yield corner("partial_fit", calling(lambda X: make().fit(X), "partial_fit"))
    yield from map(query, ("score", "score_samples", "aic", "bic", "forecast"))
    yield corner("sample_posterior", calling(lambda _: make(), "sample_posterior", n_draws=200))
    steps = min(length, 100_000)
    yield from (
        ask(method, steps, {steps - 1: 0}) for method in ("marginals", "pairwise_marginals")
    )
    yield from (ask("n_step", length), *map(ask, ("stationary_distribution", *LONG_RUN)))


def small():
    yield from hidden_beside_peer("diag", 200, 4, 2, steps=10, is_whole=True)
    yield from hidden_beside_peer("full", 200, 2, 5, steps=10)
    yield from hidden_beside_peer("categorical", 200, 3, 6, steps=10)
    yield from hidden_beside_peer("Poisson", 200, 5, 1, steps=10)
    yield from default_fits(200, 4, 2, peer_starts=5)
    yield from panel(10, 20, 3, 2)
    yield from hidden_alone(200, 4, 2, n_draws=100)
    yield from chains(200, 5, 1)
    yield from chains(200, 3, 2, is_whole=False)


def middle():
    yield from hidden_beside_peer("diag", 4000, 4, 2, steps=10, is_whole=True)
    yield from hidden_beside_peer("full", 15_000, 3, 5, steps=5)
    yield from hidden_beside_peer("categorical", 15_000, 2, 6, steps=10)
    yield from hidden_beside_peer("Poisson", 4000, 12, 1, steps=5)
    yield from default_fits(4000, 3, 2, peer_starts=0)
    yield from panel(200, 30, 3, 2)
    yield from chains(6000, 8, 1, is_whole=False)


def large():
    yield from hidden_beside_peer("diag", 5_000_000, 6, 3, steps=2, is_whole=True)
    yield from hidden_beside_peer("categorical", 5_000_000, 3, 12, steps=2)
    yield from hidden_beside_peer("Poisson", 500_000, 48, 2, steps=1)
    yield from hidden_beside_peer("full", 500_000, 4, 6, steps=1)
    yield from default_fits(1_000_000, 4, 2, peer_starts=0)
    yield from panel(40_000, 50, 5, 3)
    yield from hidden_alone(5_000_000, 6, 3, n_draws=0)
    yield from chains(5_000_000, 12, 1)
    yield from chains(2_000_000, 4, 3, is_whole=False)
    yield from chains(500_000, 27, 3, is_whole=False)
