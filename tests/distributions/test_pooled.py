"""A tied covariance over many columns and components, against SciPy and plain sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import latently as lt
from latently._core.moments import Moments

pytestmark = pytest.mark.filterwarnings("ignore:EM had not converged")

COUNT, SIZE = 9, 20
ONE_STEP = {"max_iter": 1, "tol": 0, "accelerate": False}


def tied_case(spread, offset=0.0, n_rows=600):
    rng = np.random.default_rng(0)
    root = np.eye(SIZE) + 0.1 * rng.normal(size=(SIZE, SIZE))
    means = offset + spread * rng.normal(size=(COUNT, SIZE))
    X = means[rng.integers(COUNT, size=n_rows)] + rng.normal(size=(n_rows, SIZE)) @ root
    return X, {"weights": np.full(COUNT, 1 / COUNT), "means": means, "covariances": root.T @ root}


def log_joint(X, values):
    each = [multivariate_normal(mean, values["covariances"]).logpdf(X) for mean in values["means"]]
    return np.transpose(each) + np.log(values["weights"])


@pytest.mark.parametrize("fixed", [(), ("means",)])
@pytest.mark.parametrize(("spread", "offset"), [(0.3, 0), (0.3, 1e7), (8, 0), (25, 0), (1e7, 0)])
def test_a_step_keeps_its_digits_however_far_apart_the_means_lie(spread, offset, fixed):
    X, values = tied_case(spread, offset)
    weights = np.random.default_rng(1).integers(3, size=len(X))
    joint = log_joint(X, values)
    ready = lt.Mixture.from_params(family=lt.Gaussian("tied"), **values)
    assert_allclose(ready.score_samples(X), logsumexp(joint, axis=1), rtol=1e-11)
    shares = softmax(joint, axis=1) * weights[:, None]
    gaps = X[:, None] - values["means"]
    moves = np.einsum("nk,nki->ki", shares, gaps) / shares.sum(axis=0)[:, None] * (not fixed)
    expected = np.einsum("nk,nki,nkj->ij", shares, gaps - moves, gaps - moves) / weights.sum()
    model = lt.Mixture(COUNT, lt.Gaussian("tied"), init=values, fixed=fixed, **ONE_STEP)
    model.fit(X, sample_weight=weights)
    assert_allclose(model.means_, values["means"] + moves, rtol=1e-14, atol=1e-12)
    assert_allclose(model.covariances_, expected, atol=1e-11)


@pytest.mark.parametrize("family", [lt.Gaussian("tied", prior="weak"), lt.StudentT("tied")])
def test_blocks_with_and_without_gaps_merge_in_any_order(family):
    X, values = tied_case(0.5, n_rows=12_000)
    X[:40, 3] = np.nan
    init = {"means": values["means"]}
    start = lt.Mixture(COUNT, family, init=init, random_state=0, **ONE_STEP).fit(X).parameters_
    order = np.random.default_rng(0).permutation(len(X))  # which leaves a gap in every block
    first, second = (
        lt.Mixture(COUNT, family, init=start, **ONE_STEP).fit(r) for r in (X, X[order])
    )
    for name, value in first.parameters_.items():
        assert_allclose(second.parameters_[name], value, rtol=1e-5, atol=1e-7)


def test_constant_and_collinear_columns_are_no_collapse():
    X, _ = tied_case(1.0)
    X[:, 0], X[:, 1] = 0.1, X[:, 2] - 3 * X[:, 3]
    model = lt.GaussianMixture(COUNT, covariance_type="tied", random_state=0).fit(X)
    assert model.converged_
    assert not model.collapsed_
    assert (model.means_[:, 0] == 0.1).all()


def test_kept_statistics_have_a_matrix_for_each_component_and_go_on():
    X, values = tied_case(1.0)
    model = lt.Mixture(COUNT, lt.Gaussian("tied"), init=values).fit(X)
    assert model.statistics_["values"]["components"]["scatter"].shape == (COUNT, SIZE, SIZE)
    before = model.covariances_
    assert_allclose(model.partial_fit(X).covariances_, before, atol=1e-5)


def test_pooled_moments_merge_as_the_sum_of_separate_ones():
    rng = np.random.default_rng(0)
    roots, weights = rng.normal(size=(2, 3, 4, 4)), np.array([[2.0, 0, 5], [1, 3, 0]])
    left, right = (
        Moments(weight, rng.normal(size=(3, 4)), root @ root.mT)
        for weight, root in zip(weights, roots, strict=True)
    )
    whole = left + right
    for merged in (left.pooled() + right, left + right.pooled(), left.pooled().unpooled() + right):
        assert_allclose(merged.scatter.sum(axis=0), whole.scatter.sum(axis=0))
        assert_allclose(merged.mean, whole.mean)
