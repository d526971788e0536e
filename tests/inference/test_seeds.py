import numpy as np
import pytest

from latently.inference import seeds


def greedy_plus_plus(X, weights, count, rng, trials):
    chosen, nearest = [], np.full(len(X), np.inf)
    for k in range(count):
        pull = np.cumsum(weights * nearest if k else weights)
        picks = np.searchsorted(pull, rng.random(trials if k else 1) * pull[-1], "right")
        options = [np.minimum(((X - X[pick]) ** 2).sum(axis=1), nearest) for pick in picks]
        best = np.argmin([weights @ option for option in options])
        chosen.append(picks[best])
        nearest = options[best]
    return chosen


@pytest.mark.parametrize(("n_rows", "n_columns", "trials"), [(37, 1, 1), (64, 5, 2), (101, 30, 3)])
@pytest.mark.parametrize("call_work", [1, 2**28])
def test_seeds_follow_the_definition(monkeypatch, n_rows, n_columns, trials, call_work):
    monkeypatch.setattr(seeds, "_CALL_WORK", call_work)
    X, weights = np.random.default_rng(0).normal(size=(n_rows, n_columns)), np.arange(n_rows) % 3
    found = seeds.spread_seeds(X, weights, 6, np.random.default_rng(1), trials)
    assert found.tolist() == greedy_plus_plus(X, weights, 6, np.random.default_rng(1), trials)


def test_rows_without_weight_are_never_seeds_even_when_the_others_run_out():
    X, weights = np.arange(5.0)[:, None], np.array([0.0, 1.0, 0.0, 2.0, 0.0])
    assert set(seeds.spread_seeds(X, weights, 4, np.random.default_rng(0))) == {1, 3}
