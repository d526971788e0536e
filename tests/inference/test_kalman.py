"""The recursions' fast paths: sizes compiled in, settled covariances, and work in pieces."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latently.inference.kalman import passes
from latently.inference.kalman.system import root
from tests.statespace.case import TRUTH, data, model_of, random_values, textbook, with_gaps


def assert_matches_textbook(values, parts):
    model = model_of(values)
    smoothed, truths = model.smooth(parts), [textbook(values, y) for y in parts]
    assert_allclose(model.log_likelihood(parts), sum(truth[0] for truth in truths), rtol=1e-11)
    for s, (_, mean, cov, lag_cov) in enumerate(truths):
        assert_allclose(smoothed.mean[s], mean, atol=1e-10)
        assert_allclose(smoothed.cov[s], cov, atol=1e-10)
        assert_allclose(smoothed.lag_cov[s][1:], lag_cov.reshape(cov[1:].shape), atol=1e-10)
        assert not smoothed.lag_cov[s][0].any()
        assert_allclose(model.filter(parts).cov[s][-1], cov[-1], atol=1e-10)


def settling_parts(rng, p):
    """Long runs of one pattern of gaps, and short sequences."""
    y = rng.normal(size=(400, p))
    y[120:200, 0], y[200:260], y[330] = np.nan, np.nan, np.nan
    return [y, y[:1], with_gaps(y[:30], 0.3), y[:100], y[:100]]


@pytest.mark.parametrize(("n", "p"), [(1, 1), (4, 4), (7, 2), (9, 8), (2, 21), (19, 3), (33, 16)])
def test_sizes_on_each_side_of_a_vector(n, p):
    rng = np.random.default_rng(n)
    values = random_values(rng, n, p)
    values["transition"] *= 0.8 / abs(np.linalg.eigvals(values["transition"])).max()
    assert_matches_textbook(values, settling_parts(rng, p))


@pytest.mark.parametrize("n", [3, 11, 23])
@pytest.mark.parametrize("drift", [1e-2, 1e-6, 1e-14])
def test_a_season_whose_next_state_all_but_fixes_the_last(n, drift):
    rng, first = np.random.default_rng(n), np.eye(1, n)
    values = random_values(rng, n, 1) | {
        "transition": np.eye(n, k=-1) - first.T,
        "observation": first,
        "transition_cov": drift * first.T @ first,
    }
    assert_matches_textbook(values, settling_parts(rng, 1))


@pytest.mark.parametrize(
    ("name", "value"),
    [("_WORTH_UNROLLING", 1), ("_MOST_PIECE_STEPS", 67), ("_MOST_PIECE_STEPS", 1)],
)
def test_unrolled_and_in_pieces(monkeypatch, name, value):
    monkeypatch.setattr(passes, name, value)
    assert_matches_textbook(TRUTH, settling_parts(np.random.default_rng(0), 3))


@pytest.mark.parametrize("blank", [slice(0), slice(35_000, 70_000)], ids=["forgets", "remembers"])
def test_a_long_sequence_in_stretches(blank):
    """A long gap before a cut leaves a random walk's state unknown to the run-up."""
    values = TRUTH | {"transition": np.diag([1.0, 0.5])}
    y = data(90_000, 0.1)
    y[blank] = np.nan
    one, two = (model_of(values, n_jobs=n_jobs) for n_jobs in (1, 2))
    whole, smoothed = one.smooth([y, y[:1]]), two.smooth(y)
    assert_allclose(smoothed.mean, whole.mean[0], atol=1e-10)
    assert_allclose(smoothed.cov, whole.cov[0], rtol=1e-10, atol=1e-12)
    assert_allclose(two.score_samples(y), one.score_samples([y, y[:1]])[0], atol=1e-10)
    assert one.log_likelihood(y) == two.log_likelihood(y)


def test_covariances_that_shrink_slowly_are_never_taken_for_settled():
    model = model_of({"transition": 1, "observation": 1, "transition_cov": 0, "observation_cov": 1})
    y = np.random.default_rng(0).normal(size=9000)
    smoothed = model.smooth(y)
    assert_allclose(smoothed.mean, y.mean(), rtol=1e-9)
    assert_allclose(smoothed.cov, 1 / len(y), rtol=1e-9)


def test_the_likelihood_takes_memory_independent_of_the_length():
    model, peaks = model_of(TRUTH, n_jobs=1), []  # with more, the peak depends on how they overlap
    for n_rows in (100_000, 100_000, 800_000):
        y = np.asfortranarray(data(n_rows, 0.1), "f4")
        tracemalloc.start()
        model.log_likelihood(y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1] + 100_000


@pytest.mark.parametrize("share", [0.03, 0.2])
def test_sparse_moves_that_vary(share):
    """Their zeros are skipped, so each step's must be found anew."""
    rng = np.random.default_rng(0)
    values = random_values(rng, 27, 2)
    values["transition"] = 0.9 * np.eye(27, k=-1) + values["transition"] * (
        rng.random((27, 27)) < share
    )
    values["observation"][:, 3:] = 0.0
    y = with_gaps(rng.normal(size=(40, 2)), 0.2)
    assert_matches_textbook(values, [y])
    moves = np.array([values["transition"]] * 20 + [values["transition"].T] * 20)
    whole, halfway = model_of(values, transition=moves).filter(y), model_of(values).filter(y[:20])
    start = {"initial_mean": halfway.mean[-1], "initial_cov": halfway.cov[-1]}
    rest = textbook(values | start | {"transition": moves[-1]}, np.vstack([[np.nan] * 2, y[20:]]))
    assert_allclose(whole.mean[-1], rest[1][-1], atol=1e-10)


def test_a_root_keeps_the_rank_in_any_units():
    factor = np.random.default_rng(0).normal(size=(2, 4)) * [1e-9, 1, 1e9, 3]
    L = root(factor.T @ factor)
    assert L.any(axis=1).sum() == 2
    assert_allclose(L.T @ L, factor.T @ factor, rtol=1e-12)
