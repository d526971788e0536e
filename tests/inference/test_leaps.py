import numpy as np

import latently as lt
from latently.inference.diagnostics import ess_bulk
from latently.inference.leaps import Proposal
from tests.inference.calibration import assert_mean_is

POOR = Proposal(np.array([0.7]), np.array([[1.3]]))


def log_exponential(points):
    return np.where(points[:, 0] > 0, -points[:, 0], np.nan)


def test_every_draw_of_a_leap_is_exact_however_poor_the_proposal():
    rng = np.random.default_rng(0)
    starts = rng.exponential(size=(6000, 1))
    draws = np.array([POOR.leap(log_exponential, x, 3, 1, rng)[0][:, 0] for x in starts])
    assert_mean_is(np.stack([draws, draws**2 / 2, np.e * (draws > 1)], axis=-1)[None], 1.0)


def test_the_effective_draws_of_leaps_are_not_overstated():
    rng, means, sizes = np.random.default_rng(0), [], []
    for _ in range(300):
        point, rounds = rng.exponential(size=1), []
        for _ in range(4):
            rounds.append(POOR.leap(log_exponential, point, 100, 1, rng)[0])
            point = rounds[-1][50]
        draws = np.concatenate(rounds).T < 1
        means.append(draws.mean())
        sizes.append(ess_bulk(draws))
    assert np.mean(sizes) < 1.25 * (1 - 1 / np.e) / np.e / np.var(means)


def test_every_chain_leaps_when_clusters_are_of_one_size():
    x = np.random.default_rng(0).normal(size=2000) + np.repeat([0, 20], 1000)
    for seed in range(3):
        weights = lt.Mixture(2).sample_posterior(x, random_state=seed).draws["weights"]
        assert min(len(np.unique(chain)) for chain in weights[:, :, 0]) > 300
