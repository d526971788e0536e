"""A user's subclass of one of our families is fitted and scored by its own methods."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latently as lt

PARENTS = [
    *(lt.Gaussian, lt.StudentT, lt.Poisson, lt.Bernoulli),
    *(lt.Exponential, lt.Gamma, lt.Categorical, lt.Multinomial),
]


class Lowered:
    def log_density(self, params, X):
        return super().log_density(params, X) - 1


@pytest.mark.filterwarnings("ignore:EM had not converged")
@pytest.mark.parametrize("parent", PARENTS)
@pytest.mark.parametrize("is_mixed_in", [False, True])
def test_every_fit_is_scored_by_the_subclass(parent, is_mixed_in):
    class Direct(parent):
        def log_density(self, params, X):
            return super().log_density(params, X) - 1

    kind = type("Mixed", (Lowered, parent), {}) if is_mixed_in else Direct
    X = np.random.default_rng(0).integers(1, 9, size=(60, 2))
    X, y = X % 2 if parent is lt.Bernoulli else X, np.arange(60) % 2
    settings = {"max_iter": 3, "tol": 0, "n_init": 1, "random_state": 0, "accelerate": False}
    fits = [
        lambda family: family.fit(X),
        lambda family: lt.GenerativeClassifier(family).fit(X, y),
        lambda family: lt.Mixture(2, family, **settings).fit(X),
        lambda family: lt.HiddenMarkovModel(2, family, **settings).fit(X),
    ]
    for fit in fits:
        assert_allclose(fit(kind()).history_[-1], fit(parent()).history_[-1] - len(X), rtol=1e-5)


class Truncated(lt.Poisson):
    """Counts that are seen only when above zero."""

    def log_density(self, params, X):
        return super().log_density(params, X) - np.log1p(-np.exp(-params.rates)).sum(axis=1)

    def estimate(self, statistics, current, fixed):
        plain = super().estimate(statistics, current, fixed)
        if current is None or "rates" in fixed:
            return plain
        return replace(plain, rates=plain.rates * -np.expm1(-current.rates))  # one step of EM


def truncated_counts(rates):
    counts = np.random.default_rng(0).poisson(np.repeat(rates, 1000))
    return counts[counts > 0, None]


def truncated_chances(counts, rates):
    return stats.poisson.pmf(counts, rates) / stats.poisson.sf(0, rates)


def best(chances, low, high):
    return optimize.minimize_scalar(lambda x: -np.log(chances(x)).sum(), bounds=(low, high)).x


def test_a_mixture_shares_out_rows_by_the_subclass():
    X, init = truncated_counts([0.5, 4]), {"rates": [[0.5], [4]]}
    model = lt.Mixture(2, Truncated(), init=init, fixed=("rates",)).fit(X)
    share = best(lambda w: truncated_chances(X, [0.5, 4]) @ [w, 1 - w], 0, 1)
    assert_allclose(model.weights_[0], share, atol=1e-3)


def test_an_estimate_that_takes_steps_is_run_to_its_end():
    X = truncated_counts([0.8])
    rate = best(lambda rate: truncated_chances(X, rate), 0.1, 3)
    assert_allclose(Truncated().fit(X).rates_, rate, atol=5e-3)


def test_batches_stay_exact_under_an_estimate_of_ones_own():
    class Capped(lt.Poisson):
        def estimate(self, statistics, current, fixed):
            plain = super().estimate(statistics, current, fixed)
            return replace(plain, rates=plain.rates.clip(max=100))

    X, y = np.arange(60)[:, None], np.arange(60) % 2
    model = lt.GenerativeClassifier(Capped())
    for rows in np.split(np.arange(60), 6):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert_allclose(model.rates_, [[29], [30]])
