"""Every recursion against enumeration, and long sequences against the textbook."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import latently as lt
from tests.markov.oracles import enumerate_paths, forward_backward, log, marginals_of, viterbi_score

pytestmark = pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")


def gaussian(startprob, transmat, means):
    values = {"means": means, "covariances": np.ones(len(means))}
    return lt.HiddenMarkovModel.from_params(
        family=lt.Gaussian("diag"), startprob=startprob, transmat=transmat, **values
    )


def emissions_of(model, x):
    return np.nan_to_num(stats.norm.logpdf(x[:, None], model.means_.ravel()))


def one_step(model, X):
    settings = {"init": model.parameters_, "fixed": ("covariances",), "max_iter": 1}
    return lt.HiddenMarkovModel(model.n_components, model.family, **settings).fit(X)


@st.composite
def small_models(draw):
    """With structural zeros, gaps, and means so far apart that scaled probabilities underflow."""
    count, length = draw(st.sampled_from([(1, 4), (2, 1), (2, 9), (3, 6), (5, 4), (9, 3), (17, 3)]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    table = rng.random((count + 1, count)) * (
        rng.random((count + 1, count)) >= draw(st.sampled_from([0, 0.6]))
    )
    table[np.arange(count + 1), rng.integers(count, size=count + 1)] += 0.1
    table /= table.sum(axis=1, keepdims=True)
    spread = draw(st.sampled_from([1.0, 40.0]))
    x = np.where(rng.random(length) < 0.2, np.nan, spread * rng.normal(size=length))
    return gaussian(table[0], table[1:], spread * rng.normal(size=count)), x


@given(small_models())
def test_against_enumeration(case):
    model, x = case
    count, emissions = model.n_components, emissions_of(model, x)
    paths, joint = enumerate_paths(model.startprob_, model.transmat_, emissions)
    smoothed, pairs = marginals_of(paths, joint, count)
    assert_allclose(model.predict_proba(x), smoothed, atol=1e-10)
    assert_allclose(model.pairwise_proba(x)[1:], pairs, atol=1e-10)

    score, path = model.decode(x)
    assert_allclose([score, joint[(paths == path).all(axis=1)].item()], joint.max(), atol=1e-9)

    tracker, filtered, totals = model.tracker(), model.filter(x), np.cumsum(model.score_samples(x))
    for t in range(len(x)):
        prefixes = enumerate_paths(model.startprob_, model.transmat_, emissions[: t + 1])
        expected = marginals_of(*prefixes, count)[0][-1]
        assert_allclose([filtered[t], tracker.update(x[t])], [expected] * 2, atol=1e-10)
        assert_allclose([totals[t], tracker.log_likelihood], logsumexp(prefixes[1]), atol=1e-9)

    seen = ~np.isnan(x)
    means = model.means_.ravel()
    filled, std = model.impute(x, return_std=True)
    assert_allclose(filled[~seen], smoothed[~seen] @ means, atol=1e-8)
    assert_allclose(std[~seen] ** 2, 1 + smoothed[~seen] @ means**2 - filled[~seen] ** 2, atol=1e-6)
    if seen.any():
        fitted, moves = one_step(model, [x[:, None]] * count), pairs.sum(axis=0)
        used, left = smoothed[seen].sum(axis=0) > 1e-6, moves.sum(axis=1) > 1e-6
        assert_allclose(fitted.startprob_, smoothed[0], atol=1e-10)
        assert_allclose(
            fitted.transmat_[left], moves[left] / moves[left].sum(axis=1)[:, None], atol=1e-9
        )
        expected = x[seen] @ smoothed[seen][:, used] / smoothed[seen][:, used].sum(axis=0)
        assert_allclose(fitted.means_[used, 0], expected, atol=1e-7)


def test_paths_are_drawn_from_their_posterior():
    model = gaussian([0.6, 0.4, 0], [[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.3, 0, 0.7]], [0, 1, 2])
    x = np.array([0.3, np.nan, 1.7, 0.9])
    paths, joint = enumerate_paths(model.startprob_, model.transmat_, emissions_of(model, x))
    expected = np.exp(joint - logsumexp(joint))
    for drawn in model.sample_states([x, x], 20_000, random_state=0):
        shares = np.bincount(drawn @ 3 ** np.arange(3, -1, -1), minlength=len(paths)) / 20_000
        assert_allclose(shares, expected, atol=0.01)
        assert not shares[expected == 0].any()


LONG = {
    "forgets": ([0.5, 0.3, 0.2], [[0.8, 0.1, 0.1], [0.2, 0.8, 0], [0.1, 0.3, 0.6]], [0, 1, 2]),
    "forgets slowly": ([0.5, 0.5], [[0.9999, 0.0001], [0.0002, 0.9998]], [0, 0.05]),
    "never forgets": ([0.5, 0.5], np.eye(2), [0, 0.01]),
    "periodic": ([0.3, 0.7], [[0, 1], [1, 0]], [0, 0.01]),
    "left to right": ([1, 0, 0], [[0.9996, 0.0004, 0], [0, 0.9996, 0.0004], [0, 0, 1]], [0, 3, 0]),
    "far apart": ([1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]], [0, 60, 120]),
}


@pytest.mark.parametrize("values", LONG.values(), ids=LONG)
def test_a_sequence_that_is_cut_into_pieces(values):
    model = gaussian(*values)
    x = model.sample(9000, random_state=0)[0][:, 0]
    x[4400:4700] = np.nan  # across a cut
    emissions = emissions_of(model, x)
    steps, filtered, smoothed, moves = forward_backward(
        model.startprob_, model.transmat_, emissions
    )
    parts = [x[:5], x, x[:1]]
    assert_allclose(model.score_samples(parts)[1], steps, atol=1e-10)
    assert_allclose(model.filter(parts)[1], filtered, atol=1e-10)
    assert_allclose(model.predict_proba(parts)[1], smoothed, atol=1e-9)
    assert_allclose(one_step(model, x).transmat_, moves / moves.sum(axis=1)[:, None], atol=1e-9)
    assert_allclose(
        model.forecast(parts).state_probs[1, 0], filtered[-1] @ model.transmat_, atol=1e-10
    )
    score, path = model.decode(x)
    own = log(model.startprob_[path[0]]) + log(model.transmat_[path[:-1], path[1:]]).sum()
    own += emissions[np.arange(len(x)), path].sum()
    assert_allclose([score, own], viterbi_score(model.startprob_, model.transmat_, emissions))


def test_a_state_that_underflows_and_then_wins_is_not_lost():
    """State 1 falls e^-1800 behind, gains e^5400, and falls back by e^-1800."""
    model = gaussian([0.5, 0.5], np.eye(2), [0, 6])
    x = np.repeat([0.0, 6.0, 0.0], [100, 300, 100])
    assert_allclose(model.log_likelihood(x), np.log(0.5) + stats.norm.logpdf(x, 6).sum())
    assert_allclose(model.predict_proba(x)[:, 1], 1)
    assert model.predict(x).all()
    assert_allclose(model.tracker(past=x[:100]).update(6.0), [1, 0])


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e100])
def test_an_outlier_costs_the_other_steps_nothing(outlier):
    model = gaussian([1, 0], [[0.9, 0.1], [0, 1]], [0, 3])
    x = np.array([outlier, 0.1, -0.2, 2.9, 3.3])
    blank = np.append(np.nan, x[1:])
    assert_allclose(model.score_samples(x)[0], stats.norm.logpdf(outlier))
    assert_allclose(model.score_samples(x)[1:], model.score_samples(blank)[1:])
    assert_allclose(model.predict_proba(x), model.predict_proba(blank), atol=1e-12)
    assert_array_equal(model.predict(x), [0, 0, 0, 1, 1])


@pytest.mark.parametrize("values", [LONG["forgets"], LONG["left to right"]])
def test_a_fit_holds_nothing_for_each_step(values):
    model = gaussian(*values)
    X = model.sample(3_000_000, random_state=0)[0]
    one_step(model, X[:9000])
    fit = lt.HiddenMarkovModel(3, model.family, init=model.parameters_, max_iter=1, n_jobs=2).fit
    tracemalloc.start()
    fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
