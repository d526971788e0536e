import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import latently as lt

# Death notices a day of women over 80 in The Times (Hasselblad, 1969): a famously slow EM.
DEATHS, DAYS = np.arange(10), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
START = {"weights": [0.3, 0.7], "rates": [[1.0], [2.5]]}


class Censored(lt.EMProblem):
    """An exponential rate, from waiting times that are cut off at 1."""

    def __init__(self, times):
        self.blocks, self.n_rows = np.array_split(np.minimum(times, 1), 5), len(times)

    def start(self, rng, attempt):
        return rng.uniform(1, 9)

    def e_step(self, rate, times):
        cut = np.count_nonzero(times == 1)
        expected = np.array([len(times), times.sum() + cut / rate])
        return expected, (len(times) - cut) * np.log(rate) - rate * times.sum()

    def m_step(self, sums, rate):
        return sums[0] / sums[1]


class FasterCensored(Censored):
    def to_coordinates(self, rate):
        return np.log([rate])

    def from_coordinates(self, coordinates, like):
        return np.exp(coordinates[0])


def test_a_users_own_problem_reaches_its_closed_form(capsys):
    times = np.random.default_rng(0).exponential(20, 1000)
    answer = (times < 1).sum() / np.minimum(times, 1).sum()
    plain = lt.em(Censored(times), random_state=0, n_init=3, verbose=True)
    faster = lt.em(FasterCensored(times), random_state=0)
    assert_allclose([plain.params, faster.params], answer, rtol=1e-4)
    assert plain.converged
    assert faster.n_iter < plain.n_iter / 3
    assert "steps" in capsys.readouterr().err


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_slow_climb_is_not_taken_for_convergence(accelerate):
    def loss(z):
        parts = stats.poisson.logpmf(DEATHS[:, None], np.exp(z[1:])) + special.log_expit(
            [z[0], -z[0]]
        )
        return -DAYS @ special.logsumexp(parts, axis=1)

    best = -optimize.minimize(loss, [0, 0, 1], method="Nelder-Mead", tol=1e-11).fun
    model = lt.Mixture(2, lt.Poisson(), init=START, accelerate=accelerate, tol=1e-8, max_iter=5000)
    model.fit(DEATHS, sample_weight=DAYS)
    assert best - model.history_[-1] < 2 * 1e-8 * DAYS.sum()
    assert model.n_iter_ < 60 if accelerate else np.diff(model.history_)[-500] < 1e-8 * DAYS.sum()


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_start_beside_a_saddle_leaves_it(accelerate):
    x = np.random.default_rng(0).normal(size=400) + np.repeat([-3, 3], [100, 300])
    init = {"weights": [0.5, 0.5], "means": [1.5, 1.501], "covariances": [7.7, 7.7]}
    model = lt.GaussianMixture(2, init=init, accelerate=accelerate, max_iter=20_000).fit(x)
    assert_allclose(np.sort(model.means_.ravel()), [-3, 3], atol=0.2)


def test_the_bound_is_short_of_the_likelihood_by_the_divergence():
    model = lt.Mixture.from_params(family=lt.Poisson(), **START)
    joint = stats.poisson.logpmf(DEATHS[:, None], [1.0, 2.5]) + np.log(START["weights"])
    posterior = model.predict_proba(DEATHS)
    for q in (np.random.default_rng(0).dirichlet([1, 1], 10), posterior):
        bound = (q * (joint - np.log(q))).sum()
        assert_allclose(bound + special.rel_entr(q, posterior).sum(), model.log_likelihood(DEATHS))


def test_the_cap_is_reported():
    with pytest.warns(lt.ConvergenceWarning, match="max_iter=2"):
        model = lt.Mixture(2, lt.Poisson(), max_iter=2).fit(DEATHS.repeat(DAYS))
    assert (model.converged_, model.n_iter_, len(model.history_)) == (False, 2, 2)


@pytest.mark.parametrize("setting", [{"max_iter": 0}, {"tol": -1}, {"n_init": 1.5}, {"n_jobs": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        lt.em(Censored(np.ones(9) / 2), **setting)


def test_a_wrong_m_step_is_reported():
    class Wrong(Censored):
        def m_step(self, sums, rate):
            return (rate + 9) / 2

    with pytest.warns(lt.ConvergenceWarning, match="objective fell"):
        lt.em(Wrong(np.full(10, 0.5)), init=2.0)


class Hills(lt.EMProblem):
    """Each start moves straight to the top of its own hill."""

    blocks = (None,)

    def __init__(self, heights):
        self.heights, self.tried = heights, 0

    def usual_starts(self):
        return len(self.heights)

    def start(self, rng, attempt):
        self.tried += 1
        return self.heights[attempt], 1.0 + attempt

    def e_step(self, params, block):
        return 0, params[0] - params[1]

    def m_step(self, statistics, params):
        return params[0], 0.0


@pytest.mark.parametrize(
    ("heights", "tried"),
    [
        ([5] * 20, 6),
        ([5, -80, 5, 5, -90] + [5] * 15, 8),
        ([5, 5, 5.5] + [5] * 17, 20),  # a better optimum that is seldom found
        ([5, -80.5, -90.25] * 8, 24),  # the best is too rare to rule a rarer one out
    ],
)
def test_a_search_ends_early_only_when_most_starts_share_the_lead(heights, tried):
    problem = Hills(heights)
    assert lt.em(problem).params[0] == max(heights)
    assert problem.tried == tried


def test_a_long_bending_climb_ends_at_the_top_in_few_steps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5)) + 0.7 * rng.normal(size=(4, 5))[np.arange(2000) % 4]
    model = lt.GaussianMixture(4, n_init=1, tol=1e-7, random_state=0).fit(X)
    plain = lt.GaussianMixture(4, init=model.parameters_, tol=1e-10, accelerate=False).fit(X)
    assert np.diff(model.history_).min() >= 0
    assert plain.history_[-1] - model.history_[-1] < 3 * 1e-7 * len(X)
    plain.set_params(init=None, n_init=1, tol=1e-7, random_state=0, max_iter=10_000)
    assert model.n_iter_ < plain.fit(X).n_iter_ / 8
