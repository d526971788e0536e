"""Learning batch by batch."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import latently as lt
from tests.contract.families import FAMILIES
from tests.partitioned.cases import assert_same_parameters, clusters, fit, mixed_frame, visits

EXPONENTIAL = [name for name in FAMILIES if not name.startswith(("student", "mixture"))]


def in_batches(model, X, cuts, **arguments):
    model, rows = clone(model), getattr(X, "iloc", X)
    for start, stop in zip([0, *cuts], [*cuts, len(X)], strict=True):
        model.partial_fit(rows[start:stop], **arguments)
    return model


@pytest.mark.parametrize("name", EXPONENTIAL)
def test_an_exponential_family_is_exact(name):
    case = FAMILIES[name]
    X = case.data(300, 0.0)
    assert_same_parameters(in_batches(case.family, X, [60, 61, 62, 200]), fit(case.family, X))


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_one_row_at_a_time_in_any_unit(scale):
    X = np.column_stack([scale * np.array([1, 3, 2, 2, 9, 4, 3.5]), np.zeros(7)])
    with warnings.catch_warnings(action="ignore", category=lt.CollapseWarning):
        model = in_batches(lt.Gaussian("diag"), X, range(1, 7))
    np.testing.assert_allclose(model.covariances_, lt.Gaussian("diag").fit(X).covariances_)
    assert model.n_samples_seen_ == 7


def test_a_prior_counts_once():
    counts, family = np.arange(40.0) % 7, lt.Poisson(prior=lt.GammaPrior(5.0, 2.0))
    assert_same_parameters(in_batches(family, counts, [3, 20]), fit(family, counts))


STEPWISE = {
    "gaussian": (lt.GaussianMixture(3, random_state=0), lambda: clusters(20_000)),
    "mixed": (
        lt.Mixture(2, random_state=0),
        lambda: mixed_frame(20_000).sample(frac=1, random_state=0),
    ),
    "student": (lt.StudentT(), lambda: np.random.default_rng(0).standard_t(3, size=(20_000, 1))),
    "students": (
        lt.Mixture(2, lt.StudentT(), random_state=0),
        lambda: (
            np.random.default_rng(0).standard_t(4, size=(20_000, 1))
            + np.tile([[0], [9]], (10_000, 1))
        ),
    ),
}


@pytest.mark.parametrize("name", STEPWISE)
def test_stepwise_em_nears_the_maximum(name):
    model, data = STEPWISE[name]
    X = data()
    best, first = fit(model, X).score(X), fit(model, X[:100]).score(X)
    reached = in_batches(model, X, range(100, len(X), 100)).score(X)
    assert best - reached < min((best - first) / 5, 3e-3)


def test_components_keep_their_order_and_a_batch_keeps_its_share():
    X = clusters(9000)
    model = lt.GaussianMixture(3, random_state=0).fit(X[:8990])
    means = model.means_
    np.testing.assert_allclose(model.partial_fit(X[8990:]).means_, means, rtol=0, atol=0.05)


def test_a_model_from_parameters_goes_on_from_them():
    X = clusters() - 1e6
    start = lt.GaussianMixture(3, random_state=0).fit(X[:200]).parameters_
    model = lt.GaussianMixture.from_params(**start).partial_fit(X)
    one_step = lt.GaussianMixture(3, init=start, max_iter=1, tol=0, accelerate=False)
    assert_same_parameters(model, fit(one_step, X))


def test_kmeans_centres_are_the_means_of_their_rows():
    X = clusters() + 30 * np.eye(3)[np.arange(6000) % 3]
    model = lt.KMeans(3, random_state=0)
    parted, whole = in_batches(model, X, [50, 51, 3000]), fit(model, X)
    np.testing.assert_allclose(*(np.sort(m.cluster_centers_, 0) for m in (parted, whole)), 1e-13)
    assert parted.cluster_sizes_.sum() == 6000


@pytest.mark.parametrize("order", [1, 2])
def test_a_chain_is_exact_over_sequences_and_within_one(order):
    frame, model = visits()[["who", "mood"]], lt.MarkovChain(order)
    cuts = np.flatnonzero(frame["who"] != frame["who"].shift())[[10, 11, 40]]
    parted = in_batches(model, frame, cuts, sequence_ids="who")
    assert_same_parameters(parted, fit(model, frame, sequence_ids="who"))
    moods = frame[["mood"]]
    parted = fit(model, moods[:500]).partial_fit(moods[500:], past=moods[490:500])
    assert_same_parameters(parted, fit(model, moods))


def test_a_network_is_exact_on_complete_rows():
    frame = mixed_frame()[["town", "grade"]].sample(frac=1, random_state=0)
    for prior in ("weak", None):
        model = lt.BayesianNetwork([("town", "grade")], prior=prior)
        assert_same_parameters(in_batches(model, frame, [40, 41, 900]), fit(model, frame))


def test_a_network_with_gaps_nears_the_maximum():
    frame = mixed_frame(12_000)[["town", "grade"]].sample(frac=1, random_state=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    model = lt.BayesianNetwork([("town", "grade")])
    parted = in_batches(model, frame, range(200, len(frame), 200))
    assert fit(model, frame).score(frame) - parted.score(frame) < 1e-3


@pytest.mark.parametrize(
    ("model", "names", "arguments"),
    [
        (lt.HiddenMarkovModel(2, random_state=0), ["x"], {}),
        (lt.StateSpaceModel(1, random_state=0), ["walk", "dose"], {"controls": ["dose"]}),
    ],
)
def test_sequence_models_near_the_maximum(model, names, arguments):
    frame = visits(400)[["who", *names]]
    cuts = np.flatnonzero(frame["who"] != frame["who"].shift())[4::4]
    arguments = {"sequence_ids": "who", **arguments}
    best = fit(model, frame, **arguments).score(frame)
    first = fit(model, frame[: cuts[0]], **arguments).score(frame)
    assert best - in_batches(model, frame, cuts, **arguments).score(frame) < (best - first) / 5


def test_a_failed_batch_leaves_the_model_as_it_was():
    frame = mixed_frame(500)
    model = lt.Mixture(2, random_state=0).fit(frame)
    before = model.score(frame), model.n_samples_seen_
    with pytest.raises(ValueError, match="unseen label 'Vik'"):
        model.partial_fit(pd.DataFrame({"a": [1.0], "b": [0.0], "town": ["Vik"], "grade": [1]}))
    assert (model.score(frame), model.n_samples_seen_) == before
