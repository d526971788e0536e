from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import latently as lt
from latently.inference.starts import _joined


def plain_lloyd(X, weights, centres, steps):
    for _ in range(steps):
        labels = cdist(X, centres).argmin(axis=1)
        if len(set(labels)) < len(centres):
            return None
        centres = np.array(
            [np.average(X[labels == k], 0, weights[labels == k]) for k in range(len(centres))]
        )
    return centres


@given(
    st.tuples(st.integers(40, 900), st.integers(1, 20), st.integers(1, 13)),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([0, 3e3]),
    st.sampled_from([1e-25, 1.0, 1e25]),
)
def test_steps_are_exactly_lloyds(shape, dtype, separation, unit):
    (n, d, count), rng = shape, np.random.default_rng(shape)
    X = ((rng.normal(size=(n, d)) + separation * rng.integers(3, size=(n, 1))) * unit).astype(dtype)
    weights = rng.random(n)
    expected = plain_lloyd(X.astype(float), weights, X[:count].astype(float), 12)
    model = lt.KMeans(count, init=X[:count], max_iter=12, tol=0).fit(X, sample_weight=weights)
    if expected is not None:
        assert_allclose(model.cluster_centers_ / unit, expected / unit, atol=1e-9)
    distances = cdist(X.astype(float), model.cluster_centers_)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), distances, rtol=1e-6)
    assert_allclose(
        [model.inertia_, -model.score(X, sample_weight=weights)],
        weights @ distances.min(axis=1) ** 2,
    )


@pytest.mark.parametrize("n_rows", [3000, 60_000])
def test_defaults_find_every_one_of_many_clusters(n_rows):
    rng = np.random.default_rng(0)
    groups = rng.integers(40, size=n_rows)
    X = rng.normal(size=(n_rows, 12)) + 3.5 * rng.normal(size=(40, 12))[groups]
    for seed in range(3):
        model = lt.KMeans(40, random_state=seed).fit(X)
        assert adjusted_rand_score(groups, model.labels_) > 0.99
        assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_a_distant_cluster_does_not_end_the_fit_of_the_near_ones():
    X = np.append(np.random.default_rng(0).random(2000), [1e9] * 50)[:, None]
    centres = lt.KMeans(3, init=[[0.0], [0.01], [1e9]]).fit(X).cluster_centers_
    assert_allclose(centres.ravel(), [0.25, 0.75, 1e9], atol=0.02)


def test_an_empty_cluster_takes_the_farthest_row():
    model = lt.KMeans(2, init=[[0.0], [500.0]]).fit([0.0, 1.0, 2.0, 9.0])
    assert_allclose(model.cluster_centers_.ravel(), [1, 9])


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(lt.ConvergenceWarning, match="Only 2 of 3"):
        assert lt.KMeans(3, random_state=0).fit([1.0, 1.0, 2.0, 2.0]).inertia_ == 0


def test_gaps_are_refused_with_a_way_out():
    with pytest.raises(ValueError, match=r"Column 1, row 2, is missing.*impute"):
        lt.KMeans(2).fit([[0, 0], [1, 1], [2, np.nan]])


@pytest.mark.parametrize("method", ["predict", "score"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("cell", "cause"), [(np.nan, "missing"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
def test_the_assignment_itself_notices_a_bad_cell(method, dtype, cell, cause):
    X = np.random.default_rng(0).normal(size=(100, 3)).astype(dtype)
    for count in (1, 5):
        model, spoiled = lt.KMeans(count, random_state=0).fit(X), X.copy()
        spoiled[77, 1] = cell
        with pytest.raises(ValueError, match=cause) as caught:
            getattr(model, method)(spoiled)
        assert "77" in str(caught.value)


def test_a_distant_row_is_assigned_and_an_enormous_one_refused():
    model = lt.KMeans.from_params(cluster_centers=[[0.0], [1e110]])
    assert_array_equal(model.predict([[1.0], [1e120]]), [0, 1])
    assert_allclose(model.score([[1.0], [1e120]], sample_weight=[1, 2]), -2e240)
    with pytest.raises(ValueError, match="past the limit"):
        model.predict([[1.0], [1e150]])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-90, 0), (1e90, 0), (1, 1e8)])
def test_clusters_that_many_noisy_columns_hide_are_found(unit, offset):
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=1200)
    X = 0.25 * rng.normal(size=(6, 600))[labels] + rng.normal(size=(1200, 600))
    truth = sum(((X[labels == k] - X[labels == k].mean(axis=0)) ** 2).sum() for k in range(6))
    for seed in range(3):
        model = lt.KMeans(6, random_state=seed).fit(unit * X + offset)
        assert model.inertia_ / unit**2 < truth * (1 + 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_rows_that_repeat_keep_every_centre_among_them(dtype):
    X = np.repeat([[5.0], [7.0]], [3, 2], axis=0) * np.ones(200, dtype)
    with pytest.warns(lt.ConvergenceWarning, match="Only 2 of 3"):
        model = lt.KMeans(3, random_state=0).fit(X.astype(dtype))
    assert set(model.cluster_centers_.round(9).ravel()) == {5.0, 7.0}


@pytest.mark.parametrize(
    ("dtype", "unit", "offset"),
    [(np.float32, 1, 1e4), (np.float32, 1e25, 0), (np.float32, 1e-30, 0), (np.float64, 1, 1e8)],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_distances_keep_their_digits(dtype, unit, offset, order):
    rng = np.random.default_rng(0)
    X = np.array(unit * rng.normal(size=(30_011, 5)) + offset, dtype, order=order)
    centres = X[:7].astype(float)
    exact = np.linalg.norm(X[:, None].astype(float) - centres, axis=2)
    found = lt.KMeans.from_params(cluster_centers=centres).transform(X)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, exact, rtol=4 * np.finfo(dtype).eps)


def test_the_summary_tells_centres_apart_despite_an_offset():
    model = lt.KMeans.from_params(cluster_centers=1e8 + np.array([[0.25], [2.5]]))
    assert model.summary().split()[-2:] == ["100000000.25", "100000002.5"]


@pytest.mark.parametrize("jitter", [0, 1e-3])
@pytest.mark.parametrize("seed", range(3))
def test_rare_large_values_in_columns_of_their_own_get_centres(jitter, seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.gamma(4, 10, (100_000, 3)), jitter * rng.normal(size=(100_000, 3))])
    for column in (3, 4, 5):
        X[rng.choice(len(X), 15, replace=False), column] = rng.normal(5000, 500, 15)
    centres = lt.KMeans(8, random_state=seed).fit(X).cluster_centers_
    assert (centres[:, 3:].max(axis=0) > 4000).all()


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_mostly_repeat_cluster_about_as_well_as_their_counts(seed):
    rng, odds = np.random.default_rng(0), np.arange(1, 301) ** -2.0
    X = rng.normal(size=(300, 3))[rng.choice(300, 50_000, p=odds / odds.sum())]
    distinct, counts = np.unique(X, axis=0, return_counts=True)
    model = lt.KMeans(100, random_state=seed)
    assert model.fit(X).inertia_ < 1.1 * model.fit(distinct, sample_weight=counts).inertia_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_one_at_a_time_get_the_labels_of_the_whole_table(dtype):
    X = (np.random.default_rng(0).normal(size=(300, 20)) + 1e4).astype(dtype)
    model = lt.KMeans(40, random_state=0).fit(X)
    alone, whole = np.concatenate([model.predict(row[None]) for row in X]), model.predict(X)
    assert_array_equal(alone, whole, strict=True)
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X[:1] * np.inf)


@pytest.mark.parametrize("count", [3, 12, 70])
def test_spare_centres_are_joined_in_the_order_of_their_cost(count):
    rng, n_pairs = np.random.default_rng(count), (count + 3) // 4
    centres, sizes = rng.normal(size=(count + n_pairs, 6)), rng.uniform(1, 50, count + n_pairs)
    costs = cdist(centres, centres) ** 2 / (1 / sizes[:, None] + 1 / sizes)
    expected, used = dict(enumerate(centres)), set()
    for a, b in sorted(combinations(range(len(sizes)), 2), key=lambda pair: costs[pair]):
        if len(expected) > count and not used & {a, b}:
            expected[a] = np.average([expected[a], expected.pop(b)], 0, sizes[[a, b]])
            used |= {a, b}
    found = _joined(centres, sizes, count)
    assert_allclose(np.sort(found, axis=0), np.sort(list(expected.values()), axis=0), atol=1e-12)
