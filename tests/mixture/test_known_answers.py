"""Published optima, and inputs that other libraries get wrong."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import latently as lt
from latently.distributions import scales

GROUPS = np.repeat([0, 1], 100)
X = np.random.default_rng(0).normal(size=200) + 8 * GROUPS
FORMS = ["full", "tied", "diag", "spherical", "tied_spherical"]
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


@pytest.mark.parametrize(
    ("name", "unit", "model", "best"),
    [
        ("faithful", 1, lt.GaussianMixture(2), -1130.263960),
        ("faithful", 1, lt.GaussianMixture(2, "tied"), -1140.186759),
        ("faithful", 1, lt.GaussianMixture(2, "diag"), -1147.806353),
        ("faithful", 1, lt.GaussianMixture(2, "spherical"), -1709.529282),
        ("galaxies", 1000, lt.Mixture(3), -203.179228),
        ("carcinoma", 1, lt.Mixture(2), -317.256837),
        ("carcinoma", 1, lt.Mixture(3), -293.704979),
        ("carcinoma", 1, lt.Mixture(4), -289.285849),
    ],
)
def test_defaults_reach_the_best_known_optimum(table, name, unit, model, best):
    data = table(name) / unit
    reached = [model.set_params(random_state=s).fit(data).log_likelihood(data) for s in range(20)]
    assert np.isclose(reached, best, atol=2e-6, rtol=0).sum() >= 19


def test_published_parameters(table):
    assert_allclose(
        lt.Mixture(2, random_state=0).fit(table("faithful")).weights_,
        [0.644127, 0.355873],
        atol=1e-6,
    )
    means = lt.Mixture(3, random_state=0).fit(table("galaxies") / 1000).means_
    assert_allclose(means.ravel(), [21.400099, 9.710140, 33.044377], atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("data", "unit", "rtol"),
    [
        (X * 1e-4, 1e-8, 2e-6),
        (X + 1.7e9, 1, 2e-6),
        ((X + 1e4).astype("f4"), 1, 1e-4),
        (X + 1e7 * GROUPS, 1, 2e-6),
    ],
)
def test_units_offsets_and_distance_leave_the_variances_alone(form, data, unit, rtol):
    variances = np.sort(lt.GaussianMixture(2, form, random_state=0).fit(data).covariances_.ravel())
    assert_allclose(
        variances / unit, [0.919531] if "tied" in form else [0.913366, 0.925695], rtol=rtol
    )


def test_a_tight_cluster_beside_a_broad_one_is_not_floored():
    data = np.concatenate([X[:100] * 1e-7, X[100:]])
    variances = np.sort(lt.GaussianMixture(2, random_state=0).fit(data).covariances_.ravel())
    assert_allclose(variances, [data[:100].var(), data[100:].var()], rtol=1e-6)


@pytest.mark.parametrize("extra", ["year", "is_male"])
def test_a_shared_value_neither_collapses_a_component_nor_decides_k(table, extra, monkeypatch):
    birds = table("penguins").dropna()
    data = birds.assign(is_male=birds.sex == "male")[[*MEASURES, extra]].astype(float)
    chosen = lt.select_components(lt.GaussianMixture(random_state=0), data, range(1, 7)).best
    assert chosen.covariances_[:, -1, -1].min() > 0.1
    assert adjusted_rand_score(birds.species, chosen.predict(data)) > 0.9
    monkeypatch.setattr(scales, "_FLOOR", 1e-5)
    again = lt.select_components(lt.GaussianMixture(random_state=0), data, range(1, 7))
    assert again.n_components == chosen.n_components


@pytest.mark.parametrize("size", [(40, 1), (60, 2), (100, 4)])
def test_chance_slivers_do_not_pass_for_clusters(size):
    noise = (np.random.default_rng(seed).normal(size=size) for seed in range(8))
    chosen = [
        lt.select_components(lt.GaussianMixture(random_state=0), x, [1, 2]).n_components
        for x in noise
    ]
    assert chosen.count(1) >= 7


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("extra", [np.full(200, 7.0), 3 * X - 1])
def test_a_constant_or_collinear_column_leaves_a_usable_model(form, extra):
    data = np.column_stack([X, extra])
    model = lt.GaussianMixture(2, form, random_state=0).fit(data)
    assert adjusted_rand_score(GROUPS, model.predict(data)) == 1
    assert model.converged_
    assert not model.collapsed_


@pytest.mark.parametrize("family", [lt.Gaussian(), lt.Gaussian("diag"), lt.StudentT(), lt.Gamma()])
def test_more_components_than_distinct_rows(family):
    data = np.repeat([[1.0, 5.0], [2.0, 3.0]], 10, axis=0)
    with pytest.warns(lt.CollapseWarning):
        model = lt.Mixture(4, family, random_state=0).fit(data)
    assert np.isfinite(model.score_samples(data + 0.5)).all()
    assert adjusted_rand_score(data[:, 0], model.predict(data)) == 1
    with pytest.raises(ValueError, match="more than the rows"):
        model.fit(data[:3])


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
@pytest.mark.parametrize("form", FORMS[:4])
def test_plain_steps_are_scikit_learns(form):
    data = np.random.default_rng(0).normal(size=(3000, 11)) + np.arange(3000)[:, None] % 3
    peer = sklearn.mixture.GaussianMixture(5, covariance_type=form, max_iter=1, random_state=0).fit(
        data
    )
    given = {"covariance_type": form, "weights_init": peer.weights_, "means_init": peer.means_}
    given |= {"precisions_init": peer.precisions_, "max_iter": 7, "tol": 0, "reg_covar": 0.01}
    ours = lt.GaussianMixture(5, accelerate=False, **given).fit(data)
    peer = sklearn.mixture.GaussianMixture(5, **given).fit(data)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-10)
    assert_allclose(ours.bic(data), peer.bic(data))


@pytest.mark.filterwarnings("ignore::latently.ConvergenceWarning")
def test_em_with_a_vanishing_shared_variance_is_kmeans():
    data = np.random.default_rng(0).normal(size=(300, 2))
    init = {"means": data[:4], "weights": [0.25] * 4, "covariances": 1e-9}
    held = ("weights", "covariances")
    soft = lt.GaussianMixture(
        4, "tied_spherical", init=init, fixed=held, max_iter=5, tol=0, accelerate=False
    )
    hard = lt.KMeans(4, init=data[:4], max_iter=5, tol=0).fit(data)
    assert_allclose(soft.fit(data).means_, hard.cluster_centers_, atol=1e-12)
    assert_array_equal(soft.predict(data), hard.labels_)


@pytest.mark.filterwarnings("ignore::latently.CollapseWarning")
@pytest.mark.parametrize("seed", [1, 2])
def test_a_collapse_is_seen_in_a_column_whose_few_values_a_sample_misses(seed):
    rng, flag = np.random.default_rng(seed), np.zeros(50_000)
    flag[rng.choice(50_000, 10, replace=False)] = 1
    data = np.column_stack([rng.normal(size=50_000) + 6 * (np.arange(50_000) % 2), flag])
    model = lt.GaussianMixture(3, random_state=0).fit(data)
    assert model.collapsed_ == (model.covariances_[:, 1, 1].min() < 2e-6)


def test_a_small_tight_cluster_apart_from_the_rest_is_no_collapse():
    rng = np.random.default_rng(0)
    data = np.vstack([rng.normal(size=(200, 10)), 10 + 0.05 * rng.normal(size=(25, 10))])
    assert lt.select_components(lt.GaussianMixture(random_state=0), data, [1, 2]).n_components == 2


def test_a_choice_forced_by_collapse_says_so():
    data = np.append(X, -999)
    with pytest.warns(lt.CollapseWarning, match="StudentT"):
        lt.select_components(lt.GaussianMixture(random_state=0), data, [1, 2, 3])
    assert (
        lt.select_components(
            lt.Mixture(family=lt.StudentT(), random_state=0), data, [1, 2]
        ).n_components
        == 2
    )


@pytest.mark.parametrize("distance", [0, 100, 1e5])
def test_a_weak_prior_is_weak_however_far_apart_clusters_lie(distance):
    data = X + distance * GROUPS
    weak = lt.GaussianMixture(2, prior="weak", random_state=0).fit(data)
    assert_allclose(weak.covariances_, 0.92, rtol=0.08)
    waits = np.random.default_rng(0).exponential(1 + (100 + distance) * GROUPS)
    rates = [
        np.sort(lt.Mixture(2, lt.Exponential(), prior=p, random_state=0).fit(waits).rates_.ravel())
        for p in ("weak", None)
    ]
    assert_allclose(*rates, rtol=0.03)


def test_held_weights_go_to_the_clusters_that_suit_them():
    data = np.random.default_rng(0).normal(size=200) + 8 * np.repeat([0, 1, 2], [20, 120, 60])
    for seed in range(10):
        model = lt.GaussianMixture(
            3, weights_init=[0.1, 0.3, 0.6], fixed=("weights",), random_state=seed
        )
        assert_allclose(model.fit(data).means_.ravel(), [0, 16, 8], atol=0.5)


@pytest.mark.parametrize("family", [lt.Gaussian(), lt.Gamma(shape=3)])
def test_rows_without_weight_do_not_shape_the_weak_prior(family):
    rows, wild = X + 10, np.random.default_rng(0).lognormal(0, 9, 400)
    model = lt.Mixture(2, family, prior="weak", random_state=0)
    alone = model.fit(rows).history_[-1]
    model.fit(np.append(rows, wild), sample_weight=np.arange(600) < 200)
    assert_allclose(model.history_[-1], alone)
