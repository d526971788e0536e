"""One pass for the mean and scatter, against sums in extended precision."""

import numpy as np
import pytest

from latently._core.moments import Moments
from latently._core.scatter import block_moments, class_moments, table_moments
from latently._core.schema import Schema
from latently._core.table import Table
from latently._core.workers import Workers
from tests.devices import on_device

SHAPES = [(1, 1), (30, 3), (20_001, 1), (3001, 7), (1000, 21), (60, 330)]


def assert_right(moments, rows, weights=None, tolerance=1e-13):
    rows = rows.astype(np.longdouble)
    weights = np.ones(len(rows)) if weights is None else weights
    origin = rows[np.argmax(weights)]
    shift = np.average(rows - origin, axis=0, weights=weights)
    centred = rows - origin - shift
    scatter = ((centred.T * weights) @ centred).astype(float)
    sizes = np.outer(*[np.sqrt(scatter.diagonal())] * 2)
    assert moments.weight == pytest.approx([weights.sum()])
    mean, spread = (origin + shift).astype(float), np.sqrt(scatter.diagonal() / weights.sum())
    assert np.all(abs(moments.mean[0] - mean) <= np.spacing(abs(mean)) + 1e-14 * spread)
    assert np.all(abs(moments.scatter[0] - scatter) <= tolerance * sizes)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.float32, np.fliplr])
def test_every_layout_and_size(shape, layout):
    rng = np.random.default_rng(0)
    X, y = layout(rng.normal(size=shape)), rng.normal(size=(shape[0], 2))
    weights = np.append(1.0, rng.integers(3, size=shape[0] - 1))
    X.flags.writeable = False
    assert_right(block_moments(X), X)
    assert_right(block_moments(X, weights, y), np.hstack([X, y]), weights)


@pytest.mark.parametrize("shape", [(30, 3), (1000, 21), (60, 330)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_class_has_the_moments_of_its_rows(shape, layout, is_weighted):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=shape), rng.choice([0, 1, 3], shape[0])
    X[:, 0] += 1e8 * codes
    X[:, 1], X[-1, 2] = 0.1 * codes, 1e9
    weights = np.arange(shape[0]) % 4 * 0.7 if is_weighted else None
    found = class_moments(layout(X), codes, weights, 4)
    assert found.weight[2] == found.scatter[2].max() == found.scatter[:, 1].max() == 0
    for k in (0, 1, 3):
        own = Moments(found.weight[[k]], found.mean[[k]], found.scatter[[k]])
        assert_right(own, X[codes == k], weights[codes == k] if is_weighted else None, 1e-12)


@pytest.mark.parametrize("n_rows", [50, 10_000])
def test_offsets_outliers_and_constants_cost_no_digits(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 4)) * [1, 1e-100, 0, 1] + [1e8, 0, 0.1, 0]
    X[:: n_rows // 32 + 1, 3] += 1e9  # the very rows from which the mean is guessed
    assert_right(block_moments(X), X, tolerance=1e-12)
    weights = np.append(0.0, np.full(n_rows - 1, 0.3))
    X[0] = 1e30
    moments = block_moments(X, weights)
    assert_right(moments, X, weights, tolerance=1e-12)
    assert moments.mean[0, 2] == 0.1


@pytest.mark.parametrize("n_rows", [50, 10_000])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_shows_in_its_column_even_without_weight(n_rows, bad):
    X, weights = np.random.default_rng(0).normal(size=(n_rows, 3)), np.ones(n_rows)
    X[7, 1], weights[7] = bad, 0.0
    assert np.isfinite(block_moments(X, weights).scatter[0].diagonal()).tolist() == [1, 0, 1]


@pytest.mark.parametrize("place", [np.asarray, on_device])
def test_a_table_merges_its_blocks(place):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120_000, 5)) + 5, rng.normal(size=(120_000, 1))
    weights = (np.arange(len(X)) > 70_000) * rng.random(len(X))
    table = Table(Schema(tuple(range(5)), tuple(range(5))), place(X), weights, targets=y)
    with Workers(2) as workers:
        assert_right(table_moments(table, workers), X, weights)
