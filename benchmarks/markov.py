"""Hidden Markov models beside hmmlearn's, in its faster `scaling` implementation."""

import logging

import numpy as np
import pandas as pd
from hmmlearn import hmm

import latently as lt
from benchmarks.data import size
from benchmarks.harness import Workload, at_least, close

logging.getLogger("hmmlearn").setLevel(logging.ERROR)
STEPS = 10
FIRST_CALLS = {
    "HiddenMarkovModel": ("X = np.random.randn(300, 2); m = lt.HiddenMarkovModel(3)", "m.fit(X)"),
    "MarkovChain": ("X = np.random.randint(3, size=300); m = lt.MarkovChain()", "m.fit(X)"),
}


def truth(kind, count, width, stay, seed):
    """A model's parameters, with emissions that overlap."""
    rng = np.random.default_rng(seed)
    transmat = stay * np.eye(count) + (1 - stay) * rng.dirichlet(np.ones(count), count)
    if kind == "left-to-right":
        transmat = 0.98 * np.eye(count) + 0.02 * np.eye(count, k=1)
        transmat[-1, -1] = 1
    start = np.eye(count)[0] if kind == "left-to-right" else np.full(count, 1 / count)
    values = {"startprob": start, "transmat": transmat}
    if kind == "categorical":
        return lt.Categorical(), values | {"probs": rng.dirichlet(np.ones(width), count)}
    if kind == "Poisson":
        return lt.Poisson(), values | {"rates": rng.uniform(1, 20, (count, width))}
    ones = np.tile(np.eye(width), (count, 1, 1)) if kind == "full" else np.ones((count, width))
    family = lt.Gaussian("full" if kind == "full" else "diag")
    return family, values | {"means": 1.5 * rng.normal(size=(count, width)), "covariances": ones}


def peer_model(kind, values, **settings):
    count = len(values["startprob"])
    settings = {"init_params": "", "implementation": "scaling", "tol": -np.inf} | settings
    if kind == "categorical":
        model = hmm.CategoricalHMM(count, **settings)
        model.emissionprob_ = values["probs"].copy()
    elif kind == "Poisson":
        model = hmm.PoissonHMM(count, **settings)
        model.lambdas_ = values["rates"].copy()
    else:
        form = "full" if kind == "full" else "diag"
        model = hmm.GaussianHMM(count, form, covars_prior=0, **settings)
        model.means_, model.covars_ = values["means"].copy(), values["covariances"].copy()
    model.startprob_, model.transmat_ = values["startprob"].copy(), values["transmat"].copy()
    return model


def draw(kind, length, count, width, n_sequences=1, stay=0.9):
    family, values = truth(kind, count, width, stay, seed=0)
    model = lt.HiddenMarkovModel.from_params(family=family, **values)
    return model, values, [model.sample(length, random_state=s)[0] for s in range(n_sequences)]


def baum_welch(kind, length, count, width, target=None, n_sequences=1, stay=0.9, as_frame=False):
    parts = draw(kind, length, count, width, n_sequences, stay)[2]
    X, lengths = np.concatenate(parts), [length] * n_sequences
    family, start = truth(kind, count, width, stay, seed=int(kind != "left-to-right"))
    ours = lt.HiddenMarkovModel(count, family, init=start, max_iter=STEPS, tol=0, accelerate=False)
    data, options = parts if n_sequences > 1 else X, {}
    if as_frame:
        data = pd.DataFrame(X).assign(id=np.arange(len(X)) // length, t=np.arange(len(X)) % length)
        options = {"sequence_ids": "id", "times": "t"}
    shape = size(X) if n_sequences == 1 else f"{n_sequences} of {size(parts[0])}"
    note = ", a frame with ids and times" * as_frame + f", stay {stay}" * (stay != 0.9)
    return Workload(
        f"{kind}, {shape}, K={count}, {STEPS} steps{note}",
        lambda: ours.fit(data, **options).transmat_,
        {"hmmlearn": lambda: peer_model(kind, start, n_iter=STEPS).fit(X, lengths).transmat_},
        close(0, 1e-7),
        target,
    )


def method(name, length, count, width, target=None):
    ours, values, (X,) = draw("diag", length, count, width)
    peer = peer_model("diag", values)
    calls = {
        "Viterbi": (lambda: ours.predict(X), lambda: peer.predict(X)),
        "predict_proba": (lambda: ours.predict_proba(X), lambda: peer.predict_proba(X)),
        "log_likelihood": (lambda: ours.log_likelihood(X), lambda: peer.score(X)),
        "sample": (lambda: len(ours.sample(length)[0]), lambda: len(peer.sample(length)[0])),
    }
    mine, theirs = calls[name]
    return Workload(
        f"{name}, {size(X)}, K={count}", mine, {"hmmlearn": theirs}, close(1e-9, 1e-9), target
    )


def defaults(length, count, width):
    """Each side's default settings, under which hmmlearn stops after ten steps."""
    X = draw("diag", length, count, width)[2][0]
    ours = lt.HiddenMarkovModel(count, lt.Gaussian("diag"), random_state=0)
    return Workload(
        f"default fit, diag, {size(X)}, K={count}",
        lambda: ours.fit(X).history_[-1],
        {"hmmlearn": lambda: hmm.GaussianHMM(count, random_state=0).fit(X).score(X)},
        at_least(1e-6),
    )


def workloads():
    yield baum_welch("diag", 500_000, 8, 4, 8)
    yield baum_welch("diag", 200, 8, 4, 10, n_sequences=1000)
    yield baum_welch("diag", 50_000, 64, 4, 6)
    yield baum_welch("diag", 500, 3, 1, 2)
    yield method("Viterbi", 500_000, 8, 4, 5)
    yield method("Viterbi", 50_000, 64, 4, 5)

    yield baum_welch("categorical", 500_000, 8, 20)
    yield baum_welch("Poisson", 200_000, 8, 2)
    yield baum_welch("full", 100_000, 5, 12)
    yield baum_welch("diag", 500_000, 2, 1)
    yield baum_welch("categorical", 500_000, 3, 4, stay=0.9995)
    yield baum_welch("left-to-right", 200, 6, 4, n_sequences=500)
    yield baum_welch("left-to-right", 100_000, 2, 1)
    yield baum_welch("diag", 200, 8, 4, n_sequences=1000, as_frame=True)
    yield defaults(100_000, 5, 3)
    yield defaults(500, 3, 1)
    for name in ("predict_proba", "log_likelihood"):
        yield method(name, 500_000, 8, 4)
    yield method("Viterbi", 300_000, 2, 2)
    yield method("sample", 20_000, 8, 4)
    for name in ("Viterbi", "predict_proba", "log_likelihood"):
        yield method(name, 200, 3, 1)
