"""Fits on few rows, where the evidence alone misleads."""

import numpy as np
import pytest

import latently as lt


@pytest.mark.parametrize("n_columns", [1, 2])
def test_a_season_on_a_steep_trend_is_not_taken_for_noise(n_columns):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 44, (400, n_columns))
    y = 1.4 * X[:, 0] + 3 * np.sin(2 * np.pi * X[:, 0]) + 0.3 * rng.normal(size=400)
    assert lt.GaussianProcessRegressor().fit(X, y).noise_variance_ < 1


def test_bands_from_five_columns_and_twenty_rows_cover():
    covered = []
    for rng in map(np.random.default_rng, range(8)):
        X = rng.normal(size=(300, 5))
        y = 0.4 * X.sum(axis=1) + rng.normal(size=300)
        model = lt.GaussianProcessRegressor().fit(X[:20], y[:20])
        mean, std = model.predict(X[20:], return_std=True)
        covered.append(np.mean(abs(y[20:] - mean) < 1.96 * std))
    assert np.mean(covered) > 0.85


def test_a_classifier_keeps_many_weak_columns_that_few_rows_cannot_rank():
    y = np.arange(500) % 2
    X = np.random.default_rng(0).normal(size=(500, 20)) + 0.8 * y[:, None]
    assert lt.GaussianProcessClassifier().fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.9
