"""Chains of high order, and gaps too long to enumerate, beside the dense chain over histories."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import latently as lt
from latently._core.arrays import log
from latently.markov import tallies


def random_chain(count, order, seed, zeros=0.0):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(count), count**order) * (rng.random((count**order, count)) > zeros)
    rows[np.arange(len(rows)), rng.integers(count, size=len(rows))] += 0.01
    return chain(rows / rows.sum(axis=1, keepdims=True), order)


def chain(rows, order):
    transmat = np.reshape(rows, (np.shape(rows)[1],) * (order + 1))
    return lt.MarkovChain.from_params(transmat=transmat, order=order)


def dense(model):
    """The first-order chain over the model's histories."""
    count = len(model.states_)
    rows = model.transmat_.reshape(-1, count)
    matrix = np.zeros((len(rows), len(rows)))
    for history, row in enumerate(rows):
        matrix[history, history * count % len(rows) + np.arange(count)] = row
    return lt.MarkovChain.from_params(transmat=matrix)


def by_label(laws, model):
    return laws.reshape(len(laws), -1, len(model.states_)).sum(axis=1)


def in_logs(model, x):
    """The log-likelihood, and the posterior of each label from the first history's last."""
    order, moves = model.order, log(dense(model).transmat_)
    digits = np.indices(model.startprob_.shape).reshape(order, -1).T
    windows = np.lib.stride_tricks.sliding_window_view(x, order)[:, None]
    allowed = log(((windows == digits) | np.isnan(windows)).all(axis=2) * 1.0)
    forward, backward = [log(model.startprob_.ravel()) + allowed[0]], [np.zeros(len(moves))]
    for t in range(1, len(allowed)):
        forward.append(logsumexp(forward[-1][:, None] + moves, axis=0) + allowed[t])
        backward.append(logsumexp(moves + allowed[-t] + backward[-1], axis=1))
    total = logsumexp(forward[-1])
    return total, by_label(np.exp(np.add(forward, backward[::-1]) - total), model)


def assert_like_the_dense_chain(model, x):
    total, laws = in_logs(model, x)
    evidence = {t: label for t, label in enumerate(x) if not np.isnan(label)}
    assert model.log_likelihood(x) == pytest.approx(total, rel=1e-11)
    assert_allclose(model.marginals(len(x), evidence)[model.order - 1 :], laws, atol=1e-9)
    pairs = model.pairwise_marginals(len(x), evidence)
    assert_allclose(pairs.sum(axis=2)[model.order - 1 :], laws[:-1], atol=1e-9)


@pytest.mark.parametrize(("count", "order"), [(9, 1), (3, 2), (3, 3), (2, 5)])
@pytest.mark.parametrize("missing", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("zeros", [0.0, 0.5])
def test_gaps(count, order, missing, zeros, monkeypatch):
    monkeypatch.setattr(tallies, "_PIECE_HISTORIES", 50)
    model = random_chain(count, order, 0, zeros)
    x = model.sample(200, 0) + np.where(np.random.default_rng(0).random(200) < missing, np.nan, 0)
    assert_like_the_dense_chain(model, x)


@pytest.mark.parametrize("order", [1, 2])
def test_a_label_that_all_but_dies_out_in_a_gap_can_still_end_it(order):
    model = chain(np.tile([[1e-6, 1 - 1e-6], [0.0, 1.0]], (order, 1)), order)
    x = np.r_[0, 0, np.full(100, np.nan), 0, np.nan, 1, np.nan]
    assert_like_the_dense_chain(model, x)
    assert_allclose(model.forecast(x[:103]).state_probs, [[1e-6, 1 - 1e-6]])
    held = lt.MarkovChain(
        order, states=[0, 1], init=model.parameters_, fixed=list(model.parameters_)
    )
    assert held.fit(x).statistics_["values"][2**order] == pytest.approx(103 - order)
    steps = model._layout.tallies(model._read_steps(x))
    drawn = steps.draw(model._tables(), np.random.default_rng(0))[0]
    assert drawn.tolist() == [0] * 100 + [1, 1]


def test_one_stretch_may_be_too_unlikely_for_a_float():
    model = random_chain(4, 2, 0)
    x = model.sample(1600, 0) * 1.0
    x[::2] = np.nan
    assert_like_the_dense_chain(model, x)


def test_text_with_gaps_is_fitted_at_order_three():
    phrase = np.array(list("the quick brown fox jumps over the lazy dog " * 60), object)
    gappy = np.where(np.random.default_rng(0).random(len(phrase)) < 0.05, None, phrase)
    model = lt.MarkovChain(3).fit(gappy)
    assert (model.impute(gappy) == phrase).mean() > 0.999


def test_gaps_that_memory_cannot_hold_are_refused():
    with pytest.raises(lt.TooLargeError, match="split the sequence at its long gaps"):
        random_chain(30, 3, 0).score(np.r_[0, np.full(5_000_000, np.nan), 0])


def sticky(leak):
    rows = np.random.default_rng(0).dirichlet(np.ones(2), 256)
    rows[0], rows[-1] = [1 - leak, leak], [3 * leak, 1 - 3 * leak]
    return chain(rows, 8)


@pytest.mark.parametrize(
    "model",
    [
        *(random_chain(6, 3, seed, zeros) for seed, zeros in enumerate([0, 0.6, 0.9, 1])),
        *map(sticky, [1e-2, 1e-20, 0]),
        chain(np.tile(np.roll(np.eye(6), 1, axis=1), (36, 1)), 3),
    ],
)
def test_the_long_run(model):
    oracle, count = dense(model), len(model.states_)
    laws = by_label(oracle.stationary_distributions(), model)
    assert_allclose(model.stationary_distributions(), laws, atol=1e-12)
    assert (model.period(), model.is_irreducible()) == (oracle.period(), oracle.is_irreducible())
    assert model.convergence_rate() == pytest.approx(oracle.convergence_rate(), abs=1e-7)
    for t in (0, 1, 5, 10**9):
        assert_allclose(
            model.n_step(t).reshape(-1, count), by_label(oracle.n_step(t), model), atol=1e-11
        )
