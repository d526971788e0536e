"""Sparse input gives what dense input gives, without being made dense."""

import numpy as np
import pytest
import scipy.sparse

import latently as lt
from latently._core.schema import Schema
from latently._core.sparse import sparse_blocks
from latently._core.table import Table
from latently.neural.scaling import Spread

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 12)) * (RNG.random((150, 12)) < 0.3)
X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0, 7, X[:, 2] > 0, 5 + RNG.random(150)
Y = (X[:, 4:7] + 0.2 * RNG.normal(size=(150, 3))).argmax(axis=1)
WEIGHTS = RNG.random(150) * (RNG.random(150) < 0.8)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_scaling_is_the_dense_one(weights):
    rows, expected = scipy.sparse.csr_array(X), Spread.of(X, weights).scaling()
    np.testing.assert_allclose(Spread.of_sparse(rows, weights).scaling(), expected, rtol=1e-12)
    first, rest = (
        Spread.of_sparse(rows[part], None if weights is None else weights[part])
        for part in (slice(3), slice(3, None))
    )
    np.testing.assert_allclose((first + rest).scaling(), expected, rtol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("has_rare_column", [False, True])
def test_some_rows_give_the_scaling_unless_they_miss_a_column(container, has_rare_column):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 1400)) * (rng.random((300, 1400)) < 0.2)
    rows[::2, 0] *= not has_rare_column
    model = lt.Perceptron(max_iter=1, tol=None).fit(container(rows), np.arange(300) % 2)
    used = rows if has_rare_column else rows[::2]
    np.testing.assert_allclose(model.mean_, used.mean(axis=0), atol=1e-14)


@pytest.mark.parametrize("y", [Y, Y > 0])
@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"average": True},
        {"multi_class": "ovr", "fit_intercept": False},
        {"shuffle": False, "average": True},
        {"penalty": "l2"},
        {"early_stopping": True},
    ],
)
def test_the_weights_are_the_dense_ones(y, offset, given):
    dense = X + offset * np.eye(12)[3]
    ours, expected = (
        lt.Perceptron(max_iter=4, tol=None, **given).fit(data, y, WEIGHTS)
        for data in (scipy.sparse.csr_array(dense), dense)
    )
    assert ours.mistakes_ == expected.mistakes_
    np.testing.assert_allclose(ours.coef_, expected.coef_, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, expected.intercept_, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", [lt.Perceptron, lt.LogisticRegression])
def test_cells_that_are_stored_twice_and_out_of_order_add_up(kind):
    rows, columns = np.nonzero(np.tile(X[:, ::-1], 2))
    starts, columns = np.searchsorted(rows, np.arange(151)), 11 - columns % 12
    halves = scipy.sparse.csr_array((X[rows, columns] / 2, columns.copy(), starts), X.shape)
    found, expected = (kind().fit(data, Y).decision_function(data) for data in (halves, X))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(halves.indices, columns)


def test_blocks_of_sparse_rows_are_views():
    rows, names = scipy.sparse.csr_array(X), tuple(range(12))
    blocks = sparse_blocks(Table(Schema(names, names), rows, WEIGHTS), 100)
    assert len(blocks) > 2
    for block in blocks:
        assert np.shares_memory(block.X.data, rows.data)
        np.testing.assert_array_equal(block.X.toarray(), X[block.rows])
        np.testing.assert_array_equal(block.weights, WEIGHTS[block.rows])


def test_no_row_is_made_dense(monkeypatch):
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
    data = scipy.sparse.csr_array(X)
    assert lt.Perceptron(average=True).fit(data, Y).score(data, Y) > 0.6


@pytest.mark.parametrize("cell", [np.nan, np.inf])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_bad_cell_is_named(cell, standardize):
    bad = X.copy()
    bad[9, 5] = cell
    with pytest.raises(lt.ColumnError, match="row 9"):
        lt.Perceptron(standardize=standardize).fit(scipy.sparse.csr_array(bad), Y)
