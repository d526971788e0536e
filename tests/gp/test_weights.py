"""Weighted rows, against the same rows repeated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latently as lt
from tests.devices import on_device
from tests.gp.oracle import K, surface
from tests.partitioned.cases import as_chunks

GP = lt.GaussianProcessRegressor
X, Y = surface(40, outputs=2)
X, NEW = X[:, :1], np.linspace(-1, 1, 5)
COUNTS = np.random.default_rng(0).integers(0, 4, 40)
COPIES = X.repeat(COUNTS, axis=0), Y.repeat(COUNTS, axis=0)
solvers = pytest.mark.parametrize(
    "solver",
    [{}, {"solver": "state_space"}, {"inducing_points": X[:9]}],
    ids=["dense", "state_space", "inducing"],
)


def held(**settings):
    return GP(K.Matern(0.7, 2.0), optimize=False, **{"noise_variance": 0.1} | settings)


def assert_same_answers(ours, theirs, rtol=1e-8):
    assert_allclose(*(m.predict(NEW, return_std=True) for m in (ours, theirs)), rtol)
    assert ours.log_evidence_ == pytest.approx(theirs.log_evidence_, rtol)


@solvers
@pytest.mark.parametrize("mean", [None, np.sin])
def test_with_all_else_held_a_weight_is_copies_of_the_row(solver, mean, tmp_path):
    weighted = held(mean=mean, **solver).fit(X, Y, COUNTS)
    lt.save(weighted, tmp_path / "model.ltm")
    loaded = lt.load(tmp_path / "model.ltm", **{"mean": mean} if mean else {})
    for model in (weighted, loaded):
        assert_same_answers(model, held(mean=mean, **solver).fit(*COPIES))


@solvers
def test_a_fit_and_its_evidence_elsewhere_are_those_of_the_copies(solver):
    weighted, repeated = GP(**solver).fit(X, Y, COUNTS), GP(**solver).fit(*COPIES)
    assert_same_answers(weighted, repeated, 1e-6)
    assert weighted.summary() == repeated.summary()
    theta = repeated.theta_ + 0.3
    expected = np.hstack(repeated.log_marginal_likelihood(theta, True, X=COPIES[0], y=COPIES[1]))
    given = {"X": X, "y": Y, "sample_weight": COUNTS}
    for rows in (given, given if "inducing_points" in solver else {}):
        found = weighted.log_marginal_likelihood(theta, True, **rows)
        assert_allclose(np.hstack(found), expected, 1e-5)


@solvers
@pytest.mark.parametrize("is_weighted", [(True, False), (False, True), (True, True)])
def test_points_are_added_with_or_without_weights(solver, is_weighted):
    first, second = np.arange(40).reshape(2, 20)
    counts = np.where(np.repeat(is_weighted, 20), COUNTS, 1)
    model = held(**solver).fit(X[first], Y[first], counts[first] if is_weighted[0] else None)
    model.add_points(X[second], Y[second], sample_weight=counts[second] if is_weighted[1] else None)
    assert_same_answers(model, held(**solver).fit(X.repeat(counts, 0), Y.repeat(counts, 0)))


def test_halves_of_a_row_add_up():
    halves = held().fit(X.repeat(2, axis=0), Y.repeat(2, axis=0), 0.5)
    assert_same_answers(halves, held().fit(X, Y))


def test_a_row_is_left_out_with_all_its_weight():
    counts = COUNTS + 1
    mean, std, _ = held().fit(X, Y, counts).leave_one_out()
    others = held().fit(X[:-1], Y[:-1], counts[:-1])
    assert_allclose([mean[-1:], std[-1:]], others.predict(X[-1:], return_std=True))


def test_without_noise_weights_only_drop_rows():
    model, kept = held(noise_variance=0).fit(X, Y, COUNTS), COUNTS > 0
    assert_same_answers(model, held(noise_variance=0).fit(X[kept], Y[kept]), 1e-4)


def test_partitions_take_weights():
    counts = COUNTS * (np.arange(40) > 20)
    ours, whole = (GP(inducing_points=X[:9], mean=np.sin) for _ in range(2))
    assert_same_answers(ours.fit(as_chunks(X), Y, counts), whole.fit(X, Y, counts))


def test_a_device_takes_weights():
    there = GP().fit(on_device(X), Y, COUNTS)
    assert_same_answers(there, GP().fit(X, Y, COUNTS), 1e-6)


def test_noise_by_row_takes_no_weights():
    with pytest.raises(ValueError, match="Divide that by the weights"):
        GP(noise_variance=np.ones(40)).fit(X, Y, COUNTS)
