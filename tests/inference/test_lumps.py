"""Clusters so evident that one start serves, and look-alikes that still get a search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import jarque_bera, norm

import latently as lt
from latently.inference import search
from latently.inference.lumps import Lumps, _abnormality

GROUPS = np.arange(900) % 3
CENTRES = np.array([[0, 0, 0], [9, 0, 9], [0, 9, -9]])


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(900, 3))


def cigars():
    """The first group is two long clusters, side by side along no column."""
    rows = noise() * [0.05, 1, 1]
    rows[:, 0] += (GROUPS == 0) * (np.arange(900) % 2 - 0.5)
    return rows @ np.linalg.qr(noise(1)[:3])[0] + CENTRES[GROUPS]


@pytest.fixture
def searches(monkeypatch):
    def searches(model, X, **arguments):
        races, race = [], search.race
        monkeypatch.setattr(search, "race", lambda *given: races.append(1) or race(*given))
        model.set_params(random_state=0).fit(X, **arguments)
        return bool(races)

    return searches


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("seed", range(3))
def test_one_start_on_evident_clusters_ends_where_a_whole_search_does(searches, form, seed):
    X = 1e6 + 1e-3 * (noise(seed) + CENTRES[GROUPS])
    quick, thorough = lt.GaussianMixture(3, form), lt.GaussianMixture(3, form, n_init=36)
    assert not searches(quick, X)
    assert searches(thorough, X)
    assert_allclose(quick.history_[-1], thorough.history_[-1], atol=1e-3)


def test_weights_a_constant_column_and_a_subsample_leave_clusters_evident(searches):
    X, weights = noise() + CENTRES[GROUPS], 1 + np.arange(900) % 2
    assert not searches(lt.Mixture(3), np.c_[X, np.full(900, 0.5)], sample_weight=weights * 1e-4)
    many = np.vstack([noise(seed) + CENTRES[GROUPS] for seed in range(10)])
    model = lt.GaussianMixture(3)
    assert not searches(model, many)
    assert_allclose(model.weights_, 1 / 3, atol=1e-3)


@pytest.mark.parametrize(
    ("count", "X"),
    [
        pytest.param(2, noise() + CENTRES[GROUPS], id="too few components"),
        pytest.param(4, noise() + CENTRES[GROUPS], id="too many"),
        pytest.param(3, noise() + CENTRES[GROUPS] / 9, id="overlapping"),
        pytest.param(3, cigars(), id="cigars"),
        pytest.param(3, noise() * np.resize([1, 0.1], (900, 1)) + CENTRES[GROUPS], id="nested"),
        pytest.param(3, np.exp(noise() / 2) + CENTRES[GROUPS], id="skewed"),
        pytest.param(3, (noise() + CENTRES[GROUPS])[:, 2:], id="one column"),
        pytest.param(3, (noise() + CENTRES[GROUPS])[:24], id="few rows"),
    ],
)
def test_anything_less_plain_is_searched(searches, count, X):
    assert searches(lt.GaussianMixture(count), X)


@pytest.mark.parametrize(
    ("rows", "forms"),
    [
        pytest.param(noise() + noise(1)[:, :1], {"diag", "spherical"}, id="tilted"),
        pytest.param(noise() * [1, 1, 0.5], {"spherical"}, id="flattened"),
        pytest.param(noise() / (1 + GROUPS[:, None]), {"tied"}, id="of unlike sizes"),
    ],
)
def test_clusters_that_the_form_cannot_follow_are_searched(searches, rows, forms):
    X, every = rows + 2 * CENTRES[GROUPS], ["full", "tied", "diag", "spherical"]
    assert {form for form in every if searches(lt.GaussianMixture(3, form), X)} == forms


def test_rows_that_k_means_leaves_astray_go_back_to_their_lumps():
    X = noise() + np.array([[0, 0, 0], [12, 0, 0], [60, 9, 0]])[GROUPS]
    astray = np.where(np.arange(900) < 9, (GROUPS + 1) % 3, GROUPS)
    assert (Lumps(X, np.ones(900), astray, 3).tidied().clusters == GROUPS).all()


def test_clusters_that_cross_are_searched(searches):
    along, signs = noise(1)[:, 0], np.resize([1, -1], 900)
    X = np.c_[noise() + CENTRES[GROUPS], along, signs * along + noise(2)[:, 0] / 20]
    assert searches(lt.GaussianMixture(3), X)


def test_a_family_whose_spread_is_not_free_is_searched(searches):
    counts = np.random.default_rng(0).poisson(1000 + 30 * CENTRES[GROUPS])
    assert searches(lt.Mixture(3, lt.Poisson()), counts)


def test_a_series_is_searched_if_its_noise_has_memory(searches):
    model = lt.HiddenMarkovModel(3, lt.Gaussian())
    assert not searches(model, noise() + CENTRES[GROUPS])
    assert_allclose(model.transmat_.max(axis=1), 1, atol=1e-6)
    assert searches(model, lfilter([0.8], [1, -0.6], noise(), axis=0) + CENTRES[GROUPS])


def test_the_cheapest_join_is_the_loss_of_likelihood_along_the_line_between_two_centres():
    X = noise() + CENTRES[GROUPS] / 3
    losses = []
    for pair in [(0, 1), (0, 2), (1, 2)]:
        first, second = (X[k == GROUPS] for k in pair)
        line = first.mean(axis=0) - second.mean(axis=0)
        both = np.r_[first, second] @ line
        apart = sum(norm(*norm.fit(rows @ line)).pdf(both) / 2 for rows in (first, second))
        losses.append(np.log(apart).sum() - norm(*norm.fit(both)).logpdf(both).sum())
    assert_allclose(Lumps(X, np.ones(900), GROUPS, 3)._cheapest_join(), min(losses))


def test_abnormality_is_jarque_and_beras_statistic_with_weights_as_repeated_rows():
    weights = 1 + GROUPS
    X = np.exp(noise() / 5)
    X -= np.average(X, axis=0, weights=weights)
    expected = (jarque_bera(X.repeat(weights, axis=0), axis=0).statistic / 2 - 1).sum()
    assert_allclose(_abnormality(X, weights * 1.0, np.zeros((3, 3))), expected)
