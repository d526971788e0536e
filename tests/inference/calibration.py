"""Proofs that a sampler draws from the posterior that it claims."""

import numpy as np
from scipy import stats

from latently.inference.diagnostics import mcse


def geweke_scores(draw_prior, draw_data, sweep, statistics, n_draws=2000, seed=0):
    """Geweke's joint-distribution test: a z-score for each statistic, near N(0, 1) if all is right.

    Independent draws of (state, data) are set against a chain that alternates `sweep(state, data,
    rng) -> state` with `draw_data(state, rng)`. `statistics(state, data)` gives a vector. Use a
    firm prior and a few rows, so that the chain mixes and the statistics have a variance.
    """
    rng = np.random.default_rng(seed)
    independent, chained = [], []
    for _ in range(n_draws):
        state = draw_prior(rng)
        independent.append(np.hstack(statistics(state, draw_data(state, rng))))
    for _ in range(n_draws):
        data = draw_data(state, rng)
        state = sweep(state, data, rng)
        chained.append(np.hstack(statistics(state, data)))
    independent, chained = np.array(independent, float), np.array(chained, float)
    error = np.hypot(independent.std(axis=0) / np.sqrt(n_draws), mcse(chained[None]))
    return (chained.mean(axis=0) - independent.mean(axis=0)) / error


def assert_geweke(*args, **settings):
    scores = geweke_scores(*args, **settings)
    assert np.all(abs(scores) < 4), scores.round(1)


def calibration_p_values(simulate, sample, n_trials=100, seed=0):
    """Simulation-based calibration: a p-value for each cell, uniform if all is right.

    `simulate(rng)` gives (true vector, data) from the prior, and `sample(data, rng)` gives nearly
    independent posterior draws of that vector, (draws, size). The truth's rank among them is
    uniform. Its location and its spread are both tested.
    """
    rng = np.random.default_rng(seed)
    ranks = []
    for _ in range(n_trials):
        truth, data = simulate(rng)
        draws = np.asarray(sample(data, rng))
        below, tied = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
        ranks.append((below + rng.random(np.shape(below)) * (tied + 1)) / (len(draws) + 1))
    scores = stats.norm.ppf(ranks)
    spread = stats.chi2.cdf((scores**2).sum(axis=0), n_trials)
    location = stats.norm.cdf(scores.sum(axis=0) / np.sqrt(n_trials))
    return 4 * np.min([spread, 1 - spread, location, 1 - location], axis=0)


def assert_calibrated(*args, **settings):
    p_values = calibration_p_values(*args, **settings)
    assert np.all(p_values > 0.001 / np.size(p_values)), p_values


def assert_mean_is(draws, exact):
    """The mean of draws (chain, draw, ...) is within 4.5 Monte Carlo errors of the exact one."""
    draws = np.asarray(draws, float)
    gap, error = abs(draws.mean(axis=(0, 1)) - exact), mcse(draws)
    assert np.all(gap <= 4.5 * error + 1e-12 * abs(np.asarray(exact))), (gap, error)
