"""Reading targets and batches, and turning labels into indicators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.metrics import r2_score

import latently as lt
from latently._core.design import Design
from latently._core.supervised import Classifier, Regressor

FRAME = pd.DataFrame(
    {"size": [1.5, 2.0, 4.0, 3.0], "city": list("bcbd"), "flag": [True, False, True, True]}
)


class Reader:
    """Keeps what it reads."""

    def __init__(self, class_weight=None):
        self.class_weight = class_weight

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def partial_fit(self, X, y, sample_weight=None, **options):
        table, fitted = self._read_batch(X, y, sample_weight, **options)
        self._publish(table.schema, fitted | {"table_": table})
        return self


class Numbers(Reader, Regressor):
    def predict(self, X):
        return self.table_.targets * 0.9


class Labels(Reader, Classifier):
    def predict(self, X):
        return self.classes_[[0, 0, 0, 0]]


@pytest.mark.parametrize("frame", [FRAME, pl.from_pandas(FRAME)])
def test_a_named_target_leaves_the_columns(frame):
    model = Labels().partial_fit(frame, "city")
    assert model.column_types_ == {"size": "numeric", "city": "ignored", "flag": "numeric"}
    assert model.classes_[model.table_.targets].tolist() == list("bcbd")
    assert model.score(frame, "city") == 0.5
    assert model.score(frame, list("bzzb"), sample_weight=[1, 1, 1, 5]) == 0.75


def test_outputs_are_scored_and_matched_by_name():
    y, weights = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [9.0, 2, 4, 4]}), [1, 0, 2, 1]
    model = Numbers().partial_fit(FRAME, y).partial_fit(FRAME, y[["b", "a"]])
    assert model.target_names_ == ["a", "b"]
    np.testing.assert_array_equal(model.table_.targets, y)
    expected = r2_score(y, y * 0.9, sample_weight=weights)
    assert model.score(FRAME, y[["b", "a"]], weights) == pytest.approx(expected)
    with pytest.raises(ValueError, match="y has 1 outputs, but the fit had 2"):
        model.partial_fit(FRAME, y["a"])


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Numbers(), [1, np.nan, 2, 3], "'y', row 1, is missing"),
        (Numbers(), "city", "holds 'b', but the model needs numbers"),
        (Numbers(), [1, 2], "inconsistent numbers of samples"),
        (Numbers(), "price", "unknown column 'price'"),
        (Labels(), ["a", "b", None, "a"], "row 2, is missing"),
        (Labels(), "size", "continuous"),
    ],
)
def test_unusable_targets_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.partial_fit(FRAME, y)


def test_batches_keep_their_classes():
    model = Labels().partial_fit(FRAME, [7, 7, 9, 9], classes=[9, 3, 7])
    assert model.partial_fit(FRAME, [9, 3, 3, 3]).table_.targets.tolist() == [2, 0, 0, 0]
    with pytest.raises(ValueError, match="y holds 4, but the classes are 3, 7, 9"):
        model.partial_fit(FRAME, [4, 3, 3, 3])
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(FRAME, [3, 3, 3, 3], classes=[3, 7])


def test_class_weights_multiply_the_rows_own():
    def weights(setting):
        model = Labels(setting).partial_fit(FRAME, list("aaab"), [1, 1, 4, 2])
        return model._weigh_classes(model.table_, model.classes_).weights

    assert weights({"b": 3}).tolist() == [1, 1, 4, 6]
    assert weights("balanced") == pytest.approx([2 / 3, 2 / 3, 8 / 3, 4])
    with pytest.raises(ValueError, match="class_weight names 'B'"):
        weights({"B": 3})


@pytest.mark.parametrize(("bad", "words"), [(np.nan, "is missing"), (np.inf, "holds infinity")])
def test_a_bad_sparse_cell_is_named(bad, words):
    X = scipy.sparse.coo_matrix(([1.0, bad], ([0, 2], [0, 3])), shape=(4, 5))
    with pytest.raises(lt.ColumnError, match=f"Column 3, row 2, {words}"):
        Numbers().partial_fit(X, [1, 2, 3, 4])


@pytest.mark.parametrize("drop_first", [False, True])
def test_indicators(drop_first):
    table = Numbers().partial_fit(FRAME, [1, 2, 3, 4]).table_
    design = Design(table.schema, drop_first)
    expected = pd.get_dummies(FRAME, prefix_sep="=", drop_first=drop_first)[design.names]
    np.testing.assert_array_equal(design.expand(table.values), expected.astype(float))
    gap = np.array([[1.0, np.nan, 0.0]])
    assert np.isnan(design.expand(gap)[0, 1:-1]).all()
    assert design.expand(gap, np.full(design.width, 0.25))[0, :3].tolist() == [1, 0.25, 0.25]


@pytest.mark.parametrize("drop_first", [False, True])
def test_features_carry_over_to_more_labels(drop_first):
    model = Numbers().partial_fit(FRAME, [1, 2, 3, 4])
    earlier, rows = Design(model._schema, drop_first), model.table_.values
    model.partial_fit(FRAME.assign(city=list("azbb")), [1, 2, 3, 4], new_labels=True)
    later = Design(model._schema, drop_first)
    assert model.categories_["city"].tolist() == list("abcdz")
    matrix, offset = later.derive(earlier)
    expected = later.expand(model._read_new(FRAME).values)
    np.testing.assert_array_equal(earlier.expand(rows) @ matrix + offset, expected)


def _houses():
    area = np.linspace(30, 90, 20)
    return pd.DataFrame({"area": area, "price": 2 * area + np.sin(area), "dear": area > 60})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_target_that_is_also_a_column_is_no_feature(convert):
    frame = convert(_houses())
    assert lt.LinearRegression().fit(frame, frame["price"]).coef_names_ == ["area", "dear"]
    assert lt.LogisticRegression().fit(frame, frame["dear"]).coef_names_ == ["area", "price"]
    assert lt.Ridge().fit(frame, frame[["price", "dear"]]).coef_names_ == ["area"]
    assert "price" in lt.Ridge().fit(frame, frame["price"] + 1).coef_names_


def test_a_column_with_gaps_is_not_the_target_that_fills_them():
    frame = _houses().assign(kind=pd.array(["a", None] + ["b"] * 18, "string"))
    with pytest.raises(ValueError, match="Column 'kind', row 1, is missing"):
        lt.LogisticRegression().fit(frame, frame.kind.fillna("a"))


def test_mistakes_about_the_target_name_it():
    frame = _houses()
    with pytest.raises(ValueError, match=r"pass them as X\[y\]"):
        lt.Ridge().fit(frame, ["price", "dear"])
    with pytest.raises(ValueError, match="Column 'y', row 19"):
        lt.Ridge().fit(frame, pd.Series([*range(19), None]))


def test_summaries_show_the_spread_beside_an_offset():
    frame = _houses()[["area", "price"]] + 1e8
    assert "100000060" in lt.MLPRegressor(2, solver="lbfgs", tol=9).fit(frame, "price").summary()
    assert "100000090" in lt.GaussianBasis().fit(frame[["area"]]).summary()
    assert (
        "100000000."
        in lt.LinearRegression().fit(frame[["area"]] - 1e8, frame.price + 0.5).summary()
    )


def test_class_weights_may_be_a_series(tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = pd.Series(np.where(X[:, 0] > 1, "ill", "well"))
    weights = 10 / y.value_counts()
    model = lt.LogisticRegression(class_weight=weights).fit(X, y)
    expected = lt.LogisticRegression().fit(X, y, sample_weight=y.map(weights))
    lt.save(model, tmp_path / "model.ltm")
    np.testing.assert_allclose(lt.load(tmp_path / "model.ltm").fit(X, y).coef_, expected.coef_)
