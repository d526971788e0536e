"""Results for each row come back lazily."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import latently as lt
from tests.partitioned.cases import (
    as_chunks,
    as_dask,
    clusters,
    gathered,
    mixed_frame,
    pieces,
    visits,
)

either = pytest.mark.parametrize("spread", [as_chunks, as_dask])


@either
@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_rows_keep_their_order(spread, method):
    frame = mixed_frame(600)
    ask = getattr(lt.Mixture(2, random_state=0).fit(frame), method)
    np.testing.assert_allclose(gathered(ask(spread(frame))), ask(frame), atol=1e-12)


@either
def test_imputation_gives_frames(spread):
    frame = mixed_frame(600)
    model = lt.Mixture(2, random_state=0).fit(frame)
    lazy = model.impute(spread(frame), return_std=True)
    for ours, expected in zip(lazy, model.impute(frame, return_std=True), strict=True):
        pd.testing.assert_frame_equal(gathered(ours), expected, check_dtype=False)


def test_only_the_first_partition_is_read_until_the_result_is_asked_for():
    X, read = clusters(600), []
    model = lt.GaussianMixture(3, random_state=0).fit(X)

    def note(block, block_id=None):
        read.append(block_id[0])
        return block

    result = model.predict_proba(da.from_array(X, (100, 3)).map_blocks(note, meta=X[:0]))
    assert (read, result.shape) == ([0], (600, 3))
    expected = model.predict_proba(X)
    model.set_params(n_components=2).fit(X)
    np.testing.assert_allclose(result.compute(), expected, atol=1e-12)


@either
def test_a_path_is_decoded_over_whole_sequences(spread):
    frame = visits()[["who", "x"]]
    model = lt.HiddenMarkovModel(2, random_state=0).fit(frame, sequence_ids="who")
    path = model.predict(spread(frame))
    np.testing.assert_array_equal(gathered(path), model.predict(frame))
    lengths = tuple(map(len, path)) if spread is as_chunks else path.chunks[0]
    assert lengths == tuple(map(len, pieces(frame)))


def test_three_axes_give_a_path_for_each_sequence():
    X = clusters(600).reshape(20, 30, 3) - 1e6
    model = lt.HiddenMarkovModel(2, n_init=1, random_state=0).fit(X)
    paths = model.predict(da.from_array(X, (7, 11, 3)))
    np.testing.assert_array_equal(paths.compute(), model.predict(X))


def test_an_imputed_frame_keeps_its_index_and_has_the_types_that_it_declares():
    frame = mixed_frame(300).astype({"grade": "Int64"})
    frame["count"] = pd.array(np.arange(300) ** 2 % 97, "Int64")
    frame["flag"] = (frame["b"] > 0).astype(object)
    frame.loc[:99, "grade"] = frame.loc[250, "count"] = None
    frame.index = 2 * frame.index + 5
    with dask.config.set({"dataframe.convert-string": False}):
        parts = dd.from_pandas(frame, npartitions=3)
    model = lt.Mixture(2, n_init=1, random_state=0).fit(frame)
    filled, expected = model.impute(parts), model.impute(frame)
    pd.testing.assert_frame_equal(filled.compute(), expected)
    pd.testing.assert_series_equal(filled.dtypes, expected.dtypes)
    assert filled.divisions == parts.divisions
    assert filled[["a"]].values.sum().compute() == pytest.approx(expected["a"].sum())
    alone = lt.Gaussian().fit(frame["a"])
    pd.testing.assert_series_equal(alone.impute(parts["a"]).compute(), alone.impute(frame["a"]))


@either
def test_scores_read_weights_and_targets_as_in_memory(spread):
    frame = mixed_frame(300)
    X, family = frame[["b"]], lt.Gaussian().fit(frame[["b"]])
    assert family.score(spread(X), sample_weight=2.0) == pytest.approx(family.score(X))
    with pytest.raises(ValueError, match="takes them as counts"):
        family.bic(spread(X), np.full(300, 1 / 300))
    Y = frame[["grade"]].assign(twice=2 * frame["b"])
    line = lt.LinearRegression().fit(X, Y)
    assert line.score(spread(X), Y.iloc[:, ::-1]) == pytest.approx(line.score(X, Y))
    Y.loc[250, "twice"] = np.nan
    with pytest.raises(ValueError, match="'twice', row 250, is missing"):
        line.score(spread(X), Y)


@either
def test_what_needs_all_the_rows_says_so(spread):
    frame = visits()[["who", "walk"]]
    model = lt.StructuralTimeSeries().fit(frame, sequence_ids="who")
    with pytest.raises(TypeError, match="needs its data in memory"):
        model.forecast(spread(frame))


@either
@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_states_come_lazily(spread, method):
    frame = visits()[["who", "walk"]]
    ask = getattr(lt.StructuralTimeSeries("linear").fit(frame, sequence_ids="who"), method)
    lazy, whole = ask(spread(frame)), ask(frame)
    for name in ("mean", "cov", "std"):
        np.testing.assert_allclose(gathered(getattr(lazy, name)), getattr(whole, name))


@either
@pytest.mark.parametrize("model", [lt.PCA(2), lt.KMeans(2, random_state=0)])
def test_set_output_keeps_a_result_lazy(spread, model):
    frame = pd.DataFrame(clusters(300) - 1e6, index=np.arange(300) * 2, columns=list("abc"))
    model = clone(model).set_output(transform="pandas")
    lazy = model.fit_transform(spread(frame))
    pd.testing.assert_frame_equal(gathered(lazy), model.transform(frame))
    with pytest.raises(TypeError, match="needs its rows in memory"):
        lt.plot(model, spread(frame))


def test_a_covariance_of_all_the_rows_is_not_cut_into_partitions():
    X = clusters(60) - 1e6
    model = lt.GaussianProcessRegressor(noise_variance=1.0, optimize=False).fit(X, X[:, 0])
    with pytest.raises(TypeError, match="needs X in memory"):
        model.predict(as_dask(X), return_cov=True)
