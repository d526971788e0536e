import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import latently as lt

RNG = np.random.default_rng(0)
GROUPS = np.repeat([0, 1, 2], [50, 150, 100])
X = RNG.normal(size=(300, 2)) + np.array([[0, 0], [7, 0], [0, 7]])[GROUPS]


def test_components_come_by_falling_weight_unless_init_orders_them():
    assert_allclose(lt.Mixture(3, random_state=0).fit(X).weights_ * 300, [150, 100, 50], atol=0.1)
    placed = lt.Mixture(3, init={"means": [[1, 1], [5, 1], [1, 5]]}).fit(X)
    assert_array_equal(placed.predict(X), GROUPS)


def test_warm_start_goes_on_and_keeps_the_order():
    model = lt.Mixture(3, init={"means": [[1, 1], [5, 1], [1, 5]]}, warm_start=True).fit(X)
    model.set_params(init=None).fit(X[::2])
    assert_array_equal(model.predict(X), GROUPS)
    assert model.n_iter_ < 10


def test_the_same_seed_gives_the_same_fit():
    fits = [lt.Mixture(4, random_state=seed).fit(X) for seed in (5, 5, np.random.default_rng(5))]
    assert fits[0].history_.tolist() == fits[1].history_.tolist() == fits[2].history_.tolist()


@pytest.mark.parametrize(
    ("names", "unknown"),
    [([2, 0, 1], -1), ([2.0, 0.0, 1.0], np.nan), (["x", "c", "m"], None), ([10, 30, 20], None)],
)
def test_a_few_known_labels_name_the_components(names, unknown):
    truth = np.array(names)[GROUPS]
    labels = [label if row % 50 == 0 else unknown for row, label in enumerate(truth.tolist())]
    assert_array_equal(lt.Mixture(3, random_state=0).fit_predict(X, labels=labels), truth)


def test_labels_are_believed_over_the_data():
    labels = RNG.integers(2, size=300)
    model = lt.GaussianMixture(2).fit(X, labels=labels)
    assert_allclose(model.means_, [X[labels == k].mean(axis=0) for k in (0, 1)])
    assert_allclose(model.weights_[1], labels.mean())


def test_a_class_with_no_known_row_is_still_found():
    labels = np.where(np.arange(300) < 5, "seen", None)
    found = lt.Mixture(3, random_state=0).fit_predict(X, labels=labels)
    assert set(found[:50]) == {"seen"}
    assert adjusted_rand_score(GROUPS, found.astype(str)) == 1


def test_large_data_finds_many_clusters_a_rare_one_and_a_rare_label():
    groups = np.append(RNG.integers(15, size=60_000), [15] * 12)
    centres = np.vstack([RNG.normal(size=(15, 6)) * 6, np.full(6, 300)])
    frame = pd.DataFrame(RNG.normal(size=(len(groups), 6)) + centres[groups])
    frame["mark"] = np.where(np.arange(len(groups)) == 77, "rare", "usual")
    family = lt.Independent(
        {"place": (lt.Gaussian("diag"), range(6)), "mark": (lt.Categorical(), "mark")}
    )
    found = lt.Mixture(16, family, random_state=0).fit_predict(frame)
    assert adjusted_rand_score(groups, found) > 0.995
    assert_array_equal(found == 15, groups == 15)


@pytest.mark.parametrize("criterion", ["bic", "aic", "heldout"])
def test_each_criterion_finds_the_clusters(criterion):
    frame = (
        pd.DataFrame(X)
        .mask(RNG.random(X.shape) < 0.05)
        .assign(tag=["once"] + ["a", "b", "b"] * 99 + ["a"] * 2)
    )
    selection = lt.select_components(
        lt.Mixture(random_state=0), frame, range(1, 4), criterion=criterion
    )
    assert selection.n_components == len(selection.best.weights_) == 3
    assert str(selection).splitlines()[-1].endswith("chosen")
    if criterion != "heldout":
        assert selection.scores[3] == getattr(selection.best, criterion)(frame)


def test_groups_report_their_columns_and_parameters():
    frame = pd.DataFrame({"kind": np.array(["p", "q", "r"])[GROUPS], "x": X[:, 0], "y": X[:, 1]})
    model = lt.Mixture(3, random_state=0).fit(frame)
    assert model.families_["numeric"].columns == ["x", "y"]
    assert_array_equal(model.families_["numeric"].means_, model.numeric__means_)
    assert model.n_parameters_ == 2 + 3 * (2 + 3 + 2)
    assert model.summary().splitlines()[3].split() == ["kind=q", "100%", "0%", "0%"]
    rebuilt = lt.Mixture.from_params(
        family=model.family_, categories=model.categories_, **model.parameters_
    )
    assert_allclose(rebuilt.score(frame), model.score(frame))


def test_an_edited_parameter_takes_effect():
    model = lt.GaussianMixture(3, random_state=0).fit(X)
    before = model.score(X)
    model.means_ += 100
    assert_allclose(model.score(X + 100), before)
    model.weights_ = [1, 1, 1]
    with pytest.raises(ValueError, match="weights must be probabilities"):
        model.score(X)


def test_an_impossible_row_scores_minus_infinity_and_has_no_posterior():
    model = lt.Mixture.from_params(
        family=lt.Categorical(), weights=[0.5, 0.5], probs=[[0.5, 0.5, 0], [1, 0, 0]]
    )
    assert model.log_likelihood([0, 2]) == -np.inf
    with pytest.raises(lt.ImpossibleEvidenceError, match="Row 1"):
        model.predict([0, 2])


def test_a_far_outlier_keeps_its_likelihood():
    model = lt.GaussianMixture.from_params(weights=[0.5, 0.5], means=[0, 1], covariances=[1, 1])
    assert_allclose(
        model.score([1e6]), np.log(0.5) - (1e6 - 1) ** 2 / 2 - np.log(2 * np.pi) / 2, rtol=1e-15
    )
    assert_array_equal(model.predict_proba([1e6]), [[0, 1]])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_components": 0}, "n_components"),
        ({"family": "gaussian"}, "family must be a Family"),
        ({"init": {"mean": [[0, 0]]}}, "unknown parameter 'mean'.*'means'"),
        ({"init": {"means": [0, 0, 0]}}, r"means must have shape \(1, 2\)"),
        ({"init": {"covariances": [[1, 2], [2, 1]]}}, "positive definite"),
        ({"fixed": ("means",)}, "init gives no value"),
        ({"prior": lt.Beta()}, "prior must be"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        lt.Mixture(**settings).fit(X)


def test_hopeless_sizes_are_refused_at_once():
    with pytest.raises(lt.TooLargeError, match="diag"):
        lt.GaussianMixture(2).fit(np.eye(3, 100_000))
    with pytest.raises(lt.TooLargeError):
        lt.Gaussian().fit(X).sample(10**13)


def test_warm_start_follows_changed_settings():
    model = lt.GaussianMixture(3, warm_start=True, random_state=0).fit(X)
    assert model.set_params(reg_covar=2).fit(X).covariances_[:, 0, 0].min() > 2
    with pytest.raises(ValueError, match="covariances must have shape"):
        model.set_params(covariance_type="diag").fit(X)


def test_weights_that_are_no_counts_cannot_choose_k():
    with pytest.raises(ValueError, match="counts of rows"):
        lt.select_components(lt.Mixture(), X, sample_weight=np.ones(300) / 300)


def test_the_choice_of_k_starts_at_the_number_of_known_classes():
    selection = lt.select_components(lt.Mixture(random_state=0), X, [1, 2, 3], labels=GROUPS)
    assert list(selection.scores) == [3]


@pytest.mark.parametrize("family", [None, lt.Gaussian("diag"), lt.Poisson()])
def test_an_id_is_refused_whichever_family_would_model_it(family):
    frame = pd.DataFrame({"id": np.arange(60), "visits": np.arange(60) % 13})
    with pytest.raises(ValueError, match="'id'"):
        lt.Mixture(2, family).fit(frame)


def test_one_column_may_be_named_bare():
    model = lt.Mixture.from_params(weights=[1], means=0, covariances=1, columns="size")
    assert list(model.feature_names_in_) == ["size"]


@pytest.mark.parametrize("form", ["full", "tied"])
def test_fewer_rows_than_a_covariance_needs_take_one_start_and_are_named(form):
    X = np.random.default_rng(0).normal(size=(30, 40))
    fits = []
    for n_init in ("auto", 1):
        with pytest.warns(lt.CollapseWarning, match="30 rows are too few.*diag"):
            fits.append(lt.Mixture(3, lt.Gaussian(form), n_init=n_init, random_state=0).fit(X))
    assert_allclose(fits[0].means_, fits[1].means_)


def test_a_summary_shows_a_tight_cluster_beside_a_wide_one():
    covariances = [[[0.049**2]], [[29.0**2]]]
    given = {"weights": [0.9998, 0.0002], "means": [[0.347], [120]], "covariances": covariances}
    text = lt.Mixture.from_params(**given).summary()
    assert "0.347 ± 0.049" in text
    assert "0.020%" in text
