"""Starts that step together, and the choice among them."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import latently as lt
from latently._core.progress import silent
from latently._core.workers import Workers
from latently.distributions import components
from latently.inference.climb import Climb
from latently.inference.race import race
from latently.inference.search import Search

HMM = lt.HiddenMarkovModel
RNG = np.random.default_rng(0)
GROUPS = np.arange(150) % 3
POINTS = RNG.normal(size=(150, 2)) + 3 * GROUPS[:, None]
GAPPY = np.where(RNG.random(POINTS.shape) < 0.1, np.nan, POINTS)
COUNTS = RNG.poisson(1 + 3 * GROUPS[:, None], (150, 2))


@pytest.fixture
def problem_of(monkeypatch):
    def problem_of(model, X, **arguments):
        seen, em = [], components.em
        monkeypatch.setattr(components, "em", lambda p, **given: seen.append(p) or em(p, **given))
        model.set_params(n_init=1, tol=1.0, random_state=0).fit(X, **arguments)
        return seen[0]

    return problem_of


@pytest.mark.parametrize(
    ("model", "X", "arguments"),
    [
        (lt.GaussianMixture(3), GAPPY, {}),
        (lt.GaussianMixture(3, "spherical"), POINTS, {"sample_weight": 1 + GROUPS}),
        (lt.GaussianMixture(3, prior="weak"), POINTS, {}),
        (lt.GaussianMixture(3, "tied", prior="weak"), GAPPY, {}),
        (lt.GaussianMixture(2, "tied_spherical"), GAPPY, {"sample_weight": 1 + GROUPS}),
        (lt.Mixture(3, lt.StudentT()), POINTS, {}),
        (lt.Mixture(2, lt.MixtureOf(lt.Poisson())), COUNTS, {}),
        (lt.Mixture(3, categorical=[2]), np.column_stack([GAPPY, COUNTS[:, 0] > 3]), {}),
        (HMM(3), GAPPY, {}),
        (HMM(2, lt.Gaussian("tied")), POINTS, {}),
        (HMM(2, lt.Gaussian("diag"), prior="weak", sticky=5), [POINTS[:1], GAPPY, POINTS[:40]], {}),
        (HMM(9, lt.Poisson()), COUNTS[:141], {}),
    ],
)
def test_without_momentum_each_start_takes_its_own_steps(problem_of, model, X, arguments):
    problem, places = problem_of(model, X, **arguments), range(18)  # more than one vector of them
    field = problem.field(np.random.default_rng(0), range(19), None)
    field.step(0.7, is_scored=False)
    field.keep(np.arange(18, 0, -1))
    before, log_priors = [field.params(place) for place in places], field.log_priors()
    totals = field.step(0.0, is_scored=True) @ field.row_weights
    assert_allclose(log_priors, [problem.log_prior(params) for params in before])
    for place, params in enumerate(before):
        statistics, total = problem.measure(params, Workers(1), True)
        alone, abreast = problem.m_step(statistics, params), field.params(place)
        assert_allclose(totals[place], total)
        assert_allclose(abreast.weights, alone.weights)
        assert_allclose(*map(problem.to_coordinates, (abreast, alone)), atol=1e-9)


def test_starts_that_meet_end_a_race_early(problem_of, monkeypatch):
    problem, sizes = problem_of(lt.GaussianMixture(2), POINTS + 9 * (GROUPS[:, None] > 0)), []
    field = problem.field
    monkeypatch.setattr(problem, "field", lambda *a: sizes.append(len(a[1])) or field(*a))
    for may_end_early, tried in [(True, 6), (False, 36)]:
        sizes.clear()
        assert len(race(problem, np.random.default_rng(0), 36, may_end_early)) == 1
        assert sum(sizes) == tried


def test_the_petals_reach_an_optimum_that_kmeans_never_starts_near():
    petals = load_iris().data[:, 2:]
    fits = [lt.GaussianMixture(3, random_state=seed).fit(petals) for seed in range(12)]
    assert sum(fit.history_[-1] > -134.14 for fit in fits) >= 11


def test_a_search_among_few_wide_rows_does_not_end_in_a_fit_to_the_noise():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(150, 20)) + rng.normal(size=(3, 20))[GROUPS]
        labels = lt.GaussianMixture(3, random_state=0).fit_predict(X)
        assert adjusted_rand_score(GROUPS, labels) > 0.85


@pytest.mark.parametrize(("form", "shape"), [("full", (240, 16)), ("diag", (40, 30))])
def test_few_wide_rows_end_as_high_as_scikit_learn(form, shape):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=shape) + rng.normal(size=(4, shape[1]))[np.arange(shape[0]) % 4]
        peer = sklearn.mixture.GaussianMixture(4, covariance_type=form, random_state=0).fit(X)
        if peer.weights_.min() > 0.12:
            assert (
                lt.GaussianMixture(4, form, random_state=0).fit(X).score(X) > peer.score(X) - 1e-6
            )


def test_all_the_rows_choose_among_starts_that_a_subsample_cannot_part(problem_of):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 8)) + 0.6 * rng.normal(size=(6, 8))[np.arange(12_000) % 6]
    problem = problem_of(lt.GaussianMixture(6), X)

    def begin(where, params):
        return Climb(where, params, Workers(1), True, silent)

    for seed in range(3):
        search = Search(problem, begin, np.random.default_rng(seed), "auto", 1e-8, 100)
        first, *others = (climb.objective for climb in search)
        assert first >= max(others)


@pytest.mark.parametrize("seed", [4, 9, 16, 29, 77, 114, 161, 193, 230, 290])
def test_two_clusters_joined_and_one_split_do_not_win_by_their_small_covariances(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 20)) + rng.normal(size=(3, 20))[GROUPS]
    labels = lt.GaussianMixture(3, random_state=seed // 6).fit_predict(X)
    assert adjusted_rand_score(GROUPS, labels) > 0.85
